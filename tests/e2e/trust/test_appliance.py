"""In a stanza for one exact host, a pinned or first-use key stands for the name and the dates."""

import pytest
from cryptography.x509 import UniformResourceIdentifier as URI

import pki
from conversation import ours
from peers import Server
from pki import DAY, Certificate
from tlssep import Status

HOST = "printer.a.test"
SHAPES = {
    "no name": ([], {"cn": "printer"}),
    "another name": (["b.test"], {}),
    "expired": ([HOST], {"end": -60}),
    "post-dated": ([HOST], {"start": DAY}),
}
FAULT = "not for|expired|not valid until"


@pytest.fixture(params=SHAPES)
def device(request, ca):
    names, shape = SHAPES[request.param]
    return Certificate(ca.directory, *names, **shape)


def pinning(certificate, **settings):
    return {"host": HOST, "verification": "pin", "pins": certificate.pin} | settings


def test_pinned_key(link, init, ca, device):
    client = ours(init(programs=[pinning(device)]), HOST)
    outcome, _ = link.succeeds(client, Server(device))
    assert (outcome.peer_name, outcome.methods) == (HOST, "pin")
    link.client_refuses(client, Server(Certificate(ca.directory, HOST)), Status.UNTRUSTED, "pins")


def test_first_use_key(link, init, ca, device):
    wide = {"host": "*.a.test", "verification": "first-use"}
    context = init(programs=[wide, wide | {"host": HOST}])
    for _ in range(2):
        assert link.succeeds(ours(context, HOST), Server(device))[0].methods == "first-use"
    impostor = Server(Certificate(ca.directory, HOST))
    link.client_refuses(ours(context, HOST), impostor, Status.UNTRUSTED, "changed")
    link.client_refuses(ours(context, "x.a.test"), Server(device), Status.UNTRUSTED, FAULT)


def test_pins_that_several_hosts_share_stand_for_nothing(link, init, device):
    for policy in (
        {"programs": [pinning(device, host="*.a.test")]},
        {"verification": "pin", "pins": device.pin, "programs": [{"host": HOST}]},
    ):
        link.client_refuses(ours(init(**policy), HOST), Server(device), Status.UNTRUSTED, FAULT)


def test_other_methods_still_need_the_name_and_the_dates(link, init, device):
    both = init(programs=[pinning(device, verification=["pin", "self-signed"])])
    link.client_refuses(ours(both, HOST), Server(device), Status.UNTRUSTED, FAULT)
    own = ours(init(programs=[pinning(device)]), HOST, pins=device.pin)
    link.client_refuses(own, Server(device), Status.UNTRUSTED, FAULT)


def test_a_pinned_issuer_stands_for_nothing(link, init, ca):
    issuer = ca.intermediate()
    client = ours(init(programs=[pinning(issuer)]), HOST)
    for identity in (issuer.issue("b.test"), issuer.issue(HOST, end=-60)):
        link.client_refuses(client, Server(identity), Status.UNTRUSTED, FAULT)


def test_the_purpose_is_still_checked(link, init, ca):
    device = Certificate(ca.directory, purposes=[pki.CLIENT_AUTH])
    client = ours(init(programs=[pinning(device)]), HOST)
    link.client_refuses(client, Server(device), Status.UNTRUSTED, "purpose")


def test_the_key_does_not_stand_for_a_uri(link, init, ca):
    device = Certificate(ca.directory, URI(f"spiffe://{HOST}/a"))
    context = init(programs=[pinning(device)])
    link.succeeds(ours(context, f"spiffe://{HOST}/a"), Server(device))
    link.client_refuses(ours(context, f"spiffe://{HOST}/b"), Server(device), Status.UNTRUSTED, "/b")
