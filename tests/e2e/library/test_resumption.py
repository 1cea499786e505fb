"""Sessions resume with no help from the program, and never across a boundary."""

import contextlib
import itertools
import random
import struct
import time

import pytest

from conversation import Link, fails, ours, serving
from peers import VERSIONS, Client, Server
from support import RELOAD_TIME, outlive, replace
from tlssep import CLIENT_CERT, OPTIONAL_CERT, SERVER, Status

NEW_SESSION_TICKET, KEY_UPDATE = 4, 24
EARLY_DATA = 42
BRIEF_TICKET_LIFE, BRIEF_REKEY_BYTES = 4, 1 << 20


@pytest.fixture
def other_link(cleanup):
    return cleanup.enter_context(contextlib.closing(Link()))


def resumes(link, client, server):
    """Whether our client resumed, by both sides' account."""
    outcome, seen = link.succeeds(client, server)
    assert outcome.resumed == ("yes" if seen.resumed else "no")
    return seen.resumed


def primed(link, client, server):
    """Leaves our client with a session that is known to work."""
    assert [resumes(link, client, server) for _ in range(3)] == [False, True, True]


class Visitor:
    """A client that offers the session of its first visit, whatever has changed since."""

    def __init__(self, link, client, server, server_name="a.test"):
        self.link, self.client, self.server, self.server_name = link, client, server, server_name
        self.session = link.succeeds(client.asking(server_name), server)[0].session
        assert self.resumes()

    def side(self, server_name=None):
        return self.client.asking(server_name or self.server_name, self.session)

    def resumes(self, server=None, link=None, server_name=None):
        link = link or self.link
        seen, outcome = link.succeeds(self.side(server_name), server or self.server)
        assert outcome.resumed == ("yes" if seen.resumed else "no")
        return seen.resumed


class TestClient:
    """The server would resume any of its sessions, so each boundary is the client's own."""

    @pytest.fixture
    def context(self, init, ca, leaf):
        identities = [{"name": name, **ca.issue(name).as_server} for name in ("alice", "bob")]
        return init(capath=ca.certpath, client_identities=identities)

    def test_facts_survive(self, link, context, ca, version):
        client = ours(context, "x.a.test")
        server = Server(ca.intermediate().issue("*.a.test"), version)
        full, resumed = (link.succeeds(client, server)[0] for _ in range(2))
        assert (full.resumed, resumed.resumed) == ("no", "yes")
        for fact in ("peer_name", "peer_chain", "methods", "server_name", "version", "cipher"):
            assert getattr(full, fact) == getattr(resumed, fact), fact

    def test_name(self, link, context, leaf, version):
        server = Server(leaf, version)
        primed(link, ours(context, "a.test"), server)
        assert not resumes(link, ours(context, "localhost", server_name="a.test"), server)
        assert not resumes(link, ours(context, "a.test", server_name="front.test"), server)
        impostor = ours(context, "b.test", server_name="a.test")
        link.client_refuses(impostor, server, Status.UNTRUSTED, r"b\.test")
        assert resumes(link, ours(context, "A.Test."), server)

    def test_port(self, link, other_link, context, leaf, version):
        client, server = ours(context, "a.test"), Server(leaf, version)
        primed(link, client, server)
        assert not resumes(other_link, client, server)

    def test_identity(self, link, context, ca, leaf, version):
        server = Server(leaf, version, client_ca=ca)
        primed(link, ours(context, "a.test", identity="alice"), server)
        assert not resumes(link, ours(context, "a.test", identity="bob"), server)
        assert not link.meet(ours(context, "a.test"), server)[1].ok

    def test_stanza(self, link, init, configure, ca, leaf, version):
        config = configure(capath=ca.certpath, programs=[{"profile": "p"}, {"profile": "q"}])
        server = Server(leaf, version)
        primed(link, ours(init(config, "p"), "a.test"), server)
        assert not resumes(link, ours(init(config, "q"), "a.test"), server)

    def test_user(self, link, install, ca, leaf):
        install.configure(capath=install.anchor(ca))
        alice, bob = (install.app(user).client("a.test") for user in ("alice", "bob"))
        for version in VERSIONS:
            server = Server(leaf, version)
            primed(link, alice, server)
            assert not resumes(link, bob, server)

    def test_server_that_has_forgotten_is_verified_afresh(self, link, context, ca, leaf, version):
        client = ours(context, "a.test")
        primed(link, client, Server(leaf, version))
        link.client_refuses(client, Server(ca.issue("b.test"), version), Status.UNTRUSTED, "b.test")


class TestServer:
    @pytest.fixture
    def settings(self, ca, leaf):
        identities = [{"name": "admin", **ca.issue("a.test").as_server}]
        return {"client_capath": ca.certpath, "identities": identities, **leaf.as_server}

    def test_facts_survive(self, link, init, settings, ca, version):
        alice = ca.intermediate().issue("alice.test")
        visitor = Visitor(link, Client(ca, version, alice), serving(init(**settings), CLIENT_CERT))
        _, facts = link.succeeds(visitor.side(), visitor.server)
        assert (facts.resumed, facts.server_name, facts.methods) == ("yes", "a.test", "ca")
        assert (facts.peer_name, facts.peer_chain) == ("alice.test", alice.chain_der)

    def test_server_name(self, link, init, settings, ca, version):
        visitor = Visitor(link, Client(ca, version), serving(init(**settings)))
        assert not visitor.resumes(server_name="localhost")

    def test_expected_name(self, link, init, settings, ca, version):
        context = init(**settings)
        client = Client(ca, version, ca.issue("alice.test"))
        visitor = Visitor(link, client, serving(context, expected_name="alice.test"))
        server = serving(context, expected_name="bob.test")
        link.server_refuses(visitor.side(), server, Status.UNTRUSTED, r"bob\.test")

    @pytest.mark.parametrize("flags", [0, OPTIONAL_CERT], ids=["unasked", "optional"])
    def test_demand_for_a_certificate(self, link, init, settings, ca, version, flags):
        context = init(**settings)
        visitor = Visitor(link, Client(ca, version), serving(context, flags))
        server = serving(context, CLIENT_CERT)
        link.server_refuses(visitor.side(), server, Status.UNTRUSTED, "no certificate")

    def test_port(self, link, other_link, init, settings, ca, version):
        visitor = Visitor(link, Client(ca, version), serving(init(**settings)))
        assert not visitor.resumes(link=other_link)

    def test_identity(self, link, init, settings, ca, version):
        context = init(**settings)
        visitor = Visitor(link, Client(ca, version), serving(context))
        assert not visitor.resumes(serving(context, identity="admin"))

    def test_stanza(self, link, init, configure, settings, ca, version):
        config = configure(programs=[{"profile": "p"}, {"profile": "q"}], **settings)
        visitor = Visitor(link, Client(ca, version), serving(init(config, "p")))
        assert not visitor.resumes(serving(init(config, "q")))

    def test_user(self, link, install, ca, leaf):
        install.configure(users=["alice", "bob"], **install.identity(leaf))
        alice, bob = (install.app(user).server() for user in ("alice", "bob"))
        for version in VERSIONS:
            assert not Visitor(link, Client(ca, version), alice).resumes(bob)

    def test_forked_workers_resume_each_others_tickets(self, link, app, configure, ca, leaf):
        parent = app(configure(**leaf.as_server))
        for version in VERSIONS:
            visitor = Visitor(link, Client(ca, version), parent.server(fork=True))
            assert visitor.resumes(parent.server())

    def test_tickets_allow_no_early_data(self, link, init, settings, ca):
        client = Client(ca, "1.3")
        link.succeeds(client, serving(init(**settings)))
        tickets = [body for kind, body in client.messages if kind == NEW_SESSION_TICKET]
        assert tickets
        assert all(EARLY_DATA not in ticket_extensions(ticket) for ticket in tickets)


def ticket_extensions(ticket):
    """The extension types of a NewSessionTicket: RFC 8446, section 4.6.1."""
    offset = 9 + ticket[8]
    offset += 2 + struct.unpack_from("!H", ticket, offset)[0] + 2
    while offset < len(ticket):
        kind, size = struct.unpack_from("!HH", ticket, offset)
        yield kind
        offset += 4 + size


# The tests below cover both versions and both sides at once, so that each waits only once.


def test_no_session_crosses_a_change(link, init, ca, leaf, tmp_path):
    pair, anchors = tmp_path / "pair.pem", tmp_path / "anchors.pem"
    replace(pair, leaf.pem + leaf.key_pem)
    replace(anchors, ca.pem)
    plain = {"capath": ca.certpath, "client_capath": ca.certpath}
    plain |= leaf.as_server | leaf.as_client
    contexts = {
        "nothing": init(**plain),
        "policy": init(**plain),
        "identity": init(**plain | dict.fromkeys(leaf.as_server | leaf.as_client, pair)),
        "anchors": init(**plain | {"capath": anchors, "client_capath": anchors}),
    }
    trials = []
    for change, context in contexts.items():
        for version, name in zip(VERSIONS, ("a.test", "localhost"), strict=True):
            client, server = ours(context, name), Server(leaf, version, client_ca=ca)
            primed(link, client, server)
            visitor = Visitor(link, Client(ca, version, leaf), serving(context, CLIENT_CERT))
            trials.append((change, client, server, visitor))

    renewed = ca.issue("a.test")
    contexts["policy"].config.write(min_version="1.2", **plain)
    replace(pair, renewed.pem + renewed.key_pem)
    replace(anchors, ca.pem + ca.intermediate().pem)
    time.sleep(RELOAD_TIME)

    for change, client, server, visitor in trials:
        assert resumes(link, client, server) == (change == "nothing"), change
        assert visitor.resumes() == (change == "nothing"), change


def test_a_session_ends_with_its_crl_and_its_pins(link, init, ca, leaf, tmp_path):
    crl, spare = tmp_path / "crl", ca.issue("a.test")
    replace(crl, ca.crl())
    hosts = ("revoked.test", "pinned.test", "other.test")
    identity = ca.issue(*hosts)

    def policy(*pins):
        pinned = {"host": "pinned.test", "verification": ["ca", "pin"], "pins": pins}
        stanzas = [{"host": "revoked.test", "crlpath": crl}, pinned]
        clients = {"client_capath": ca.certpath, "client_crlpath": crl}
        return {"capath": ca.certpath, "programs": stanzas, **clients, **leaf.as_server}

    context = init(**policy(identity.pin, spare.pin))
    servers = {host: Server(identity) for host in hosts}
    for host in hosts:
        primed(link, ours(context, host), servers[host])
    known = Visitor(link, Client(ca, identity=identity), serving(context, CLIENT_CERT))
    anonymous = Visitor(link, Client(ca), serving(context))

    replace(crl, ca.crl(identity))
    context.config.write(**policy(spare.pin))
    time.sleep(RELOAD_TIME)

    for host, cause in [("revoked.test", "revoked (on|by|at)|is revoked"), ("pinned.test", "pins")]:
        link.client_refuses(ours(context, host), servers[host], Status.UNTRUSTED, cause)
    link.server_refuses(known.side(), known.server, Status.UNTRUSTED, "revoked")
    assert resumes(link, ours(context, "other.test"), servers["other.test"])
    assert anonymous.resumes()


def test_no_session_outlives_a_certificate(link, init, ca, leaf):
    contexts = [
        init(capath=ca.certpath, client_capath=ca.certpath, **leaf.as_server) for _ in range(4)
    ]

    def prepare(life):
        fleeting = [ca.issue("a.test", end=life), ca.intermediate(end=life).issue("a.test")]
        own = serving(init(**fleeting[0].as_server))
        trials = []
        for context, (identity, version) in zip(
            contexts, itertools.product(fleeting, VERSIONS), strict=True
        ):
            client, server = ours(context, "a.test"), Server(identity, version)
            primed(link, client, server)
            visitor = Visitor(link, Client(ca, version, identity), serving(context, CLIENT_CERT))
            trials.append((client, server, visitor, Visitor(link, Client(ca, version), own)))
        return trials

    for client, server, visitor, own_visitor in outlive(prepare):
        link.client_refuses(client, server, Status.UNTRUSTED, "expired")
        link.server_refuses(visitor.side(), visitor.server, Status.UNTRUSTED, "expired")
        link.server_refuses(own_visitor.side(), own_visitor.server, Status.REFUSED, "expired")


def test_ticket_keys_rotate(link, init, ca, leaf):
    brief, normal = (serving(init(brief=brief, **leaf.as_server)) for brief in (True, False))
    expiring = [Visitor(link, Client(ca, version), brief) for version in VERSIONS]
    lasting = Visitor(link, Client(ca), normal)
    time.sleep(BRIEF_TICKET_LIFE + 0.1)
    assert not any(visitor.resumes() for visitor in expiring)
    assert lasting.resumes()
    assert Visitor(link, Client(ca), brief).resumes()


@pytest.mark.parametrize("side", ["client", "server"])
def test_keys_are_updated_before_they_wear_out(link, init, ca, leaf, side):
    context = init(brief=True, capath=ca.certpath, **leaf.as_server)
    data = random.Random(1).randbytes(5 * BRIEF_REKEY_BYTES + 1000)
    peer = Server(leaf, "1.3") if side == "client" else Client(ca, "1.3")
    heard = link.serve(peer)
    options = {"expected_name": "a.test"} if side == "client" else {"flags": SERVER}
    with context.start(link.connect(), **options) as connection:
        connection.write(data)
    assert heard.result().received == data
    assert 5 <= [kind for kind, _ in peer.messages].count(KEY_UPDATE) <= 10


def test_a_key_that_cannot_be_updated_is_not_worn_out(link, init, ca, leaf):
    context = init(brief=True, capath=ca.certpath, ciphers="ECDHE-ECDSA-AES128-GCM-SHA256")
    heard = link.serve(Server(leaf, "1.2"))
    with fails(Status.LIMIT, "TLS 1.2 cannot change keys"):
        with context.connect(link.connect(), "a.test") as connection:
            connection.write(bytes(3 * BRIEF_REKEY_BYTES))
    assert heard.result().error
    assert len(heard.result().received) <= 2 * BRIEF_REKEY_BYTES
