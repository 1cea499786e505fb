"""A program's own CAs, pins, CRLs and keys: it can always narrow, and widens only where allowed."""

import re

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

import pki
from conversation import ours, serving
from peers import Client, Server
from pki import Certificate
from tlssep import CLIENT_CERT, MAX_SUPPLIED, TLS13, Status

OPEN = {"verification": ["ca", "application"], "enough": 1}


@pytest.fixture
def closed(shared, ca, other_ca, leaf):
    both = [ca.certpath, other_ca.certpath]
    return shared(capath=both, client_capath=both, **leaf.as_server)


@pytest.fixture
def opened(shared, ca, leaf):
    return shared(capath=ca.certpath, client_capath=ca.certpath, **OPEN, **leaf.as_server)


@pytest.fixture(scope="module")
def own_ca(ca):
    return Certificate.root(ca.directory, "The program's")


def own(identity):
    return {"certificate": identity.chain_pem, "key": identity.key_pem}


class TestNarrowing:
    @pytest.fixture(params=["ca", "pins", "crl"])
    def narrowing(self, request, ca, other_ca, leaf):
        """Options that admit leaf, one that they refuse though the policy would not, and why."""
        excluded = other_ca.issue("a.test")
        return {
            "ca": ({"ca": ca.pem}, excluded, "unknown CA"),
            "pins": ({"pins": f"{ca.issue().pin};{leaf.pin}"}, excluded, re.escape(excluded.pin)),
            "crl": ({"crl": ca.crl() + other_ca.crl(excluded)}, excluded, "is revoked$"),
        }[request.param]

    def test_of_servers(self, link, closed, leaf, narrowing, version):
        options, excluded, message = narrowing
        client, server = ours(closed, "a.test", **options), Server(excluded, version)
        assert link.succeeds(client, Server(leaf, version))[0].methods == "ca"
        link.succeeds(ours(closed, "a.test"), server)  # leaves a session
        link.client_refuses(client, server, Status.UNTRUSTED, message)

    def test_of_clients(self, link, closed, ca, leaf, narrowing, version):
        options, excluded, message = narrowing
        server, visitor = serving(closed, CLIENT_CERT, **options), Client(ca, version, excluded)
        link.succeeds(Client(ca, version, leaf), server)
        session = link.succeeds(visitor, serving(closed, CLIENT_CERT))[0].session
        link.server_refuses(visitor.asking(session=session), server, Status.UNTRUSTED, message)

    def test_is_not_outvoted(self, link, init, ca, other_ca, narrowing):
        options, excluded, message = narrowing
        client = ours(init(capath=other_ca.certpath, **OPEN), "a.test", **options)
        link.client_refuses(client, Server(excluded), Status.UNTRUSTED, message)

    def test_ca_and_pins_must_both_hold(self, link, opened, ca, other_ca, leaf):
        for options in (
            {"ca": ca.pem, "pins": other_ca.pin},
            {"ca": other_ca.pem, "pins": leaf.pin},
        ):
            client = ours(opened, "a.test", **options)
            link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "pin|unknown CA")

    def test_server_cannot_narrow_what_it_does_not_ask_for(self, link, closed, ca, narrowing):
        """Else a program that forgot the flag would admit anyone, and believe otherwise."""
        server = serving(closed, **narrowing[0])
        link.server_refuses(Client(ca), server, Status.INVALID, "must ask for a client certificate")

    def test_tls13(self, link, closed, ca, leaf):
        client, server = ours(closed, "a.test", flags=TLS13), serving(closed, TLS13)
        link.succeeds(client, Server(leaf, "1.3"))
        link.succeeds(Client(ca, "1.3"), server)
        old = Server(leaf, "1.2")
        link.succeeds(ours(closed, "a.test"), old)
        link.client_refuses(client, old, Status.REFUSED, "versions")
        link.server_refuses(Client(ca, "1.2"), server, Status.PROTOCOL, "version")


class TestWidening:
    @pytest.fixture(params=["PEM", "DER", "pins"])
    def widening(self, request, own_ca):
        identity = own_ca.issue("a.test")
        forms = {"PEM": {"ca": own_ca.pem}, "DER": {"ca": own_ca.der}}
        return forms.get(request.param, {"pins": identity.pin}), identity

    def test_for_servers(self, link, closed, opened, widening, version):
        options, identity = widening
        server = Server(identity, version)
        assert link.succeeds(ours(opened, "a.test", **options), server)[0].methods == "application"
        link.client_refuses(ours(opened, "a.test"), server, Status.UNTRUSTED, "unknown CA")
        link.client_refuses(ours(closed, "a.test", **options), server, Status.DENIED, "application")

    def test_for_clients(self, link, closed, opened, ca, widening, version):
        options, identity = widening
        client = Client(ca, version, identity)
        seen, outcome = link.succeeds(client, serving(opened, CLIENT_CERT, **options))
        assert (outcome.methods, outcome.peer_name) == ("application", "a.test")
        again = client.asking(session=seen.session)
        link.server_refuses(again, serving(opened, CLIENT_CERT), Status.UNTRUSTED, "unknown CA")
        server = serving(closed, CLIENT_CERT, **options)
        link.server_refuses(client, server, Status.DENIED, "application")

    def test_clients_need_no_client_capath(self, link, init, ca, leaf, own_ca):
        server = serving(init(**OPEN, **leaf.as_server), CLIENT_CERT, ca=own_ca.pem)
        link.succeeds(Client(ca, identity=own_ca.issue("alice.test")), server)
        link.server_refuses(Client(ca, identity=leaf), server, Status.UNTRUSTED, "unknown CA")

    def test_clients_are_denied_with_neither(self, link, init, ca, leaf):
        server = serving(init(**leaf.as_server), CLIENT_CERT, ca=ca.pem)
        link.server_refuses(Client(ca, identity=leaf), server, Status.DENIED, "application")

    def test_supplying_nothing_casts_no_vote(self, link, init, opened, ca, leaf):
        assert link.succeeds(ours(opened, "a.test"), Server(leaf))[0].methods == "ca"
        client = ours(init(verification="application", capath=ca.certpath), "a.test", crl=ca.crl())
        link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "program")

    def test_name_dates_and_purpose_still_count(self, link, opened, own_ca):
        for identity, message in [
            (own_ca.issue("b.test"), r"not for a\.test"),
            (own_ca.issue("a.test", end=-60), "expired"),
            (own_ca.issue("a.test", purposes=[pki.CLIENT_AUTH]), "purpose"),
        ]:
            for options in ({"ca": own_ca.pem}, {"pins": identity.pin}):
                client = ours(opened, "a.test", **options)
                link.client_refuses(client, Server(identity), Status.UNTRUSTED, message)

    def test_policys_vetoes_still_count(self, link, init, own_ca, leaf, tmp_path):
        identity = own_ca.issue("a.test")
        (tmp_path / "crl").write_bytes(own_ca.crl(identity))
        for policy, message in [
            ({"verification": ["pin", "application"], "pins": leaf.pin}, "pin"),
            ({"crlpath": tmp_path / "crl"}, "is revoked$"),
        ]:
            client = ours(init(**OPEN | policy), "a.test", ca=own_ca.pem)
            link.client_refuses(client, Server(identity), Status.UNTRUSTED, message)

    def test_only_in_the_stanza_that_lists_it(self, link, init, own_ca):
        context = init(programs=[{"host": "a.test", "verification": "application"}])
        server = Server(own_ca.issue("a.test", "b.test"))
        link.succeeds(ours(context, "a.test", ca=own_ca.pem), server)
        client = ours(context, "b.test", ca=own_ca.pem)
        link.client_refuses(client, server, Status.DENIED, "application")


class TestIdentity:
    @pytest.mark.parametrize("key", ["p256", "same rsa", "ed25519"])
    def test_on_either_side(self, link, opened, ca, leaf, version, key):
        identity = ca.intermediate().issue("a.test", key=key)
        seen, _ = link.succeeds(Client(ca, version), serving(opened, **own(identity)))
        assert seen.certificate == identity.der
        der = {"certificate": identity.chain_der, "key": identity.key_bytes(Encoding.DER)}
        _, seen = link.succeeds(ours(opened, "a.test", **der), Server(leaf, version, client_ca=ca))
        assert seen.certificate == identity.der

    def test_denied_elsewhere(self, link, closed, ca, leaf):
        link.server_refuses(Client(ca), serving(closed, **own(leaf)), Status.DENIED, "application")
        client = ours(closed, "a.test", **own(leaf))
        link.client_refuses(client, Server(leaf), Status.DENIED, "application")

    def test_no_session_crosses_identities(self, link, opened, ca, leaf, version):
        alice, bob = ca.issue("alice.test"), ca.issue("bob.test")
        server = Server(leaf, version, client_ca=ca)
        for identity, resumed in [(alice, False), (alice, True), (bob, False)]:
            _, seen = link.succeeds(ours(opened, "a.test", **own(identity)), server)
            assert (seen.certificate, seen.resumed) == (identity.der, resumed)
        client = Client(ca, version)
        session = link.succeeds(client, serving(opened, **own(alice)))[0].session
        for identity, resumed in [(alice, True), (bob, False)]:
            seen, _ = link.succeeds(
                client.asking(session=session), serving(opened, **own(identity))
            )
            assert (seen.certificate, seen.resumed) == (identity.der, resumed)


def test_bad_input_is_an_error_and_never_ignored(link, opened, ca, other_ca, leaf):
    for options, message in [
        ({"ca": b"/etc/ssl/certs/ca-certificates.crt"}, "no certificate"),
        ({"ca": ca.pem + other_ca.pem[:200]}, "END"),
        ({"crl": ca.pem}, "CRL"),
        ({"pins": ""}, "pin"),
        ({"pins": leaf.pin + ";"}, "pin"),
        ({"pins": leaf.pin[:-2]}, "pin"),
        ({"pins": leaf.pin.replace("sha256", "sha512")}, "pin"),
        ({"certificate": leaf.pem}, "key"),
        ({"key": leaf.key_pem}, "certificate"),
        ({"certificate": leaf.pem, "key": ca.key_pem}, "match"),
        ({"certificate": leaf.pem, "key": leaf.key_bytes(password=b"secret")}, "encrypted"),
        (own(ca.issue("a.test", key="rsa1024")), "weak|small"),
        ({"identity": "named", **own(leaf)}, "identity"),
    ]:
        outcome, seen = link.meet(ours(opened, "a.test", **options), Server(leaf, client_ca=ca))
        assert outcome.error and seen.received == b"", options
        assert outcome.error.status in (Status.INVALID, Status.IDENTITY), str(outcome.error)
        assert re.search(message, outcome.error.detail), str(outcome.error)


@pytest.mark.parametrize("option", ["ca", "crl"])
def test_empty_bytes_are_an_error(link, closed, leaf, option):
    """A program that has read an empty file means to narrow trust, and must not be ignored."""
    client = ours(closed, "a.test", **{option: b""})
    link.client_refuses(client, Server(leaf), Status.INVALID, "empty")


def test_size_limit(link, opened, own_ca):
    server = Server(own_ca.issue("a.test"))
    link.succeeds(ours(opened, "a.test", ca=own_ca.pem.rjust(MAX_SUPPLIED, b"\n")), server)
    client = ours(opened, "a.test", ca=own_ca.pem.rjust(MAX_SUPPLIED + 1, b"\n"))
    link.client_refuses(client, server, Status.LIMIT, "500000 bytes")
