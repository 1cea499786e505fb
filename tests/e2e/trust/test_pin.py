"""The method pin."""

import re

import pytest

import pki
from conversation import ours
from peers import Server
from pki import DAY, Certificate
from support import run
from tlssep import Status


@pytest.fixture
def pinned(init):
    def pinned(*certificates, name="a.test", verification="pin", **policy):
        pins = [certificate.pin for certificate in certificates]
        return ours(init(verification=verification, pins=pins, **policy), name)

    return pinned


def test_self_signed_server_with_no_ca(link, pinned, ca, version):
    right, wrong = (Certificate(ca.directory, "a.test") for _ in range(2))
    client = pinned(right)
    assert link.succeeds(client, Server(right, version))[0].methods == "pin"
    link.client_refuses(client, Server(wrong, version), Status.UNTRUSTED, re.escape(wrong.pin))


@pytest.mark.parametrize("key", ["p256", "same rsa", "ed25519"])
def test_pin_is_the_one_from_the_documented_command(link, init, ca, key):
    leaf = ca.issue("a.test", key=key)
    command = """openssl x509 -pubkey -noout | openssl pkey -pubin -outform DER |
        openssl dgst -sha256 -binary | base64"""
    pin = "sha256//" + run("sh", "-c", command, input=leaf.pem).stdout.decode().strip()
    link.succeeds(ours(init(verification="pin", pins=pin), "a.test"), Server(leaf))


def test_rotation_and_renewal(link, pinned, ca):
    current, following = ca.issue("a.test"), ca.issue("a.test")
    client = pinned(current, following)
    for identity in (current, following, ca.issue("a.test", key=current.key)):
        link.succeeds(client, Server(identity))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("b.test", {}, r"not for a\.test"),
        ("a.test", {"end": -60}, "expired"),
        ("a.test", {"start": DAY}, "not valid until"),
        ("a.test", {"purposes": [pki.CLIENT_AUTH]}, "purpose"),
    ],
)
def test_pinned_certificate_is_still_checked(link, pinned, ca, name, shape, message):
    issuer = ca.intermediate()
    leaf = issuer.issue(name, **shape)
    for anchor in (leaf, issuer):
        link.client_refuses(pinned(anchor), Server(leaf), Status.UNTRUSTED, message)


def test_pinned_intermediate(link, pinned, ca, leaf, version):
    issuer = ca.intermediate()
    client = pinned(issuer)
    link.succeeds(client, Server(issuer.issue("a.test"), version))
    link.succeeds(client, Server(issuer.intermediate().issue("a.test"), version))
    link.client_refuses(client, Server(leaf, version), Status.UNTRUSTED, re.escape(leaf.pin))


def test_pinned_certificate_that_is_merely_sent_along(link, pinned, ca):
    issuer = ca.intermediate()
    genuine = issuer.issue("a.test")
    forged = issuer.issue("a.test", signer=pki.KEY_TYPES["p256"]())
    for anchor in (issuer, genuine):
        client = pinned(anchor, verification=["ca", "pin"], enough=1, capath=ca.certpath)
        for impostor in (ca.issue("a.test"), forged):
            server = Server(impostor.sending(genuine, issuer))
            link.client_refuses(client, server, Status.UNTRUSTED, "pin|signature|unknown CA")


def test_pinned_root_must_be_sent_or_be_in_capath(link, pinned, ca, other_ca, leaf):
    link.client_refuses(pinned(ca), Server(leaf), Status.UNTRUSTED, "pin")
    link.succeeds(pinned(ca), Server(ca.issue("a.test").sending(ca)))
    client = pinned(ca, verification=["ca", "pin"], capath=[ca.certpath, other_ca.certpath])
    assert link.succeeds(client, Server(leaf))[0].methods == "ca,pin"
    link.client_refuses(client, Server(other_ca.issue("a.test")), Status.UNTRUSTED, "pin")


def test_pin_and_ca_must_both_pass_by_default(link, pinned, ca, other_ca):
    foreign = other_ca.issue("a.test")
    policy = {"verification": ["ca", "pin"], "capath": ca.certpath}
    link.client_refuses(pinned(foreign, **policy), Server(foreign), Status.UNTRUSTED, "unknown CA")
    assert link.succeeds(pinned(foreign, enough=1, **policy), Server(foreign))[0].methods == "pin"


def test_pins_by_host_in_any_spelling(link, init, ca, leaf):
    stanza = {"host": "a.test", "pins": leaf.pin}
    context = init(verification=["ca", "pin"], enough=1, capath=ca.certpath, programs=[stanza])
    other = Server(ca.issue("a.test", "b.test"))
    assert link.succeeds(ours(context, "b.test"), other)[0].methods == "ca"
    for name in ("a.test", "A.Test.", "a.test:8443"):
        assert link.succeeds(ours(context, name), Server(leaf))[0].methods == "ca,pin"
        link.client_refuses(ours(context, name), other, Status.UNTRUSTED, "pin")


def test_more_pins_than_fit(link, init, leaf):
    pins = [f"sha256//{number:042}A=" for number in range(20_000)]
    client = ours(init(verification="pin", pins=[*pins[:1000], leaf.pin]), "a.test")
    link.succeeds(client, Server(leaf))
    client = ours(init(verification="pin", pins=[*pins, leaf.pin]), "a.test")
    link.client_refuses(client, Server(leaf), Status.LIMIT, "policy .* exceeds")


def test_pin_with_no_pins_admits_nobody(link, init, leaf):
    client = ours(init(verification="pin"), "a.test")
    link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "pin")
