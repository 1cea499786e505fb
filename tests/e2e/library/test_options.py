"""The options of a connection, and its facts as compared with the peer's own view."""

import re
import socket

import pytest

import peers
import tlssep
from conversation import GREETING, fails, ours, serving
from peers import Client, Server
from support import run
from tlssep import Info, Mode, Status

IANA_NAMES = {"ECDHE-ECDSA-AES256-GCM-SHA384": "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"}


@pytest.fixture
def context(shared, ca, leaf):
    return shared(capath=ca.certpath, client_capath=ca.certpath, **leaf.as_server)


class TestAlpn:
    @pytest.mark.parametrize(
        ("offered", "accepted", "agreed"),
        [
            ("h2,http/1.1", ["http/1.1"], "http/1.1"),
            ("h2,http/1.1", ["h2", "http/1.1"], "h2"),
            ("h2", None, None),
            (None, ["h2"], None),
        ],
    )
    def test_client(self, link, context, leaf, version, offered, accepted, agreed):
        client = ours(context, "a.test", alpn=offered)
        outcomes = link.succeeds(client, Server(leaf, version, alpn=accepted))
        assert [outcome.alpn for outcome in outcomes] == [agreed, agreed]

    @pytest.mark.parametrize(
        ("offered", "accepted", "agreed"),
        [
            (["http/1.1", "h2"], "h2,http/1.1", "h2"),
            (["h2c", "http/1.1"], "h2,http/1.1", "http/1.1"),
            (None, "h2", None),
            (["h2"], None, None),
        ],
    )
    def test_server(self, link, context, ca, version, offered, accepted, agreed):
        outcomes = link.succeeds(Client(ca, version, alpn=offered), serving(context, alpn=accepted))
        assert [outcome.alpn for outcome in outcomes] == [agreed, agreed]

    def test_nothing_in_common(self, link, context, version, ca):
        server = serving(context, alpn="h2")
        message = "ALPN|application protocol"
        link.server_refuses(Client(ca, version, alpn=["imap"]), server, Status.PROTOCOL, message)
        link.client_refuses(ours(context, "a.test", alpn="imap"), server, Status.REFUSED, message)

    @pytest.mark.parametrize("alpn", [",", "h2,", "h2,,h3", "x" * 256], ids=lambda alpn: alpn[:8])
    def test_malformed(self, link, context, leaf, alpn):
        client = ours(context, "a.test", alpn=alpn)
        link.client_refuses(client, Server(leaf), Status.INVALID, "(?i)alpn")


class TestServerName:
    @pytest.mark.parametrize(("option", "sent"), [("Front.Test.", "front.test"), ("", None)])
    def test_apart_from_the_expected_name(self, link, context, leaf, option, sent):
        client, server = link.succeeds(ours(context, "a.test", server_name=option), Server(leaf))
        assert client.server_name == server.server_name == sent
        assert client.peer_name == "a.test"

    def test_is_never_what_is_verified(self, link, context, leaf):
        client = ours(context, "b.test", server_name="a.test")
        link.client_refuses(client, Server(leaf), Status.UNTRUSTED, r"b\.test")
        client = ours(context, None, server_name="a.test")
        link.client_refuses(client, Server(leaf), Status.NAME, "name")

    def test_must_be_a_name(self, link, context, leaf):
        client = ours(context, "a.test", server_name="a..test")
        link.client_refuses(client, Server(leaf), Status.NAME, r"a\.\.test")


def test_unknown_flag_is_refused(link, context, leaf):
    client = ours(context, "a.test", flags=1 << 20)
    link.client_refuses(client, Server(leaf), Status.INVALID, "flag")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flags": tlssep.SERVER, "server_name": "a.test"}, "server_name is for clients"),
        ({"flags": tlssep.SERVER | tlssep.CLIENT_CERT | tlssep.OPTIONAL_CERT}, "both optional"),
        ({"flags": tlssep.SERVER | tlssep.OPTIONAL_CERT, "expected_name": "a"}, "both optional"),
        ({"flags": tlssep.SERVER | tlssep.EXPLAIN}, "TLSSEP_EXPLAIN is for clients"),
        ({"flags": tlssep.CLIENT_CERT, "expected_name": "a.test"}, "only a server"),
    ],
)
def test_options_that_contradict(link, context, leaf, options, message):
    link.client_refuses(ours(context, **options), Server(leaf), Status.INVALID, message)


def test_client_facts(link, context, ca, version):
    leaf = ca.intermediate().issue("*.a.test")
    server = Server(leaf, version, ciphers=":".join(IANA_NAMES), group="prime256v1")
    client, seen = link.succeeds(ours(context, "x.a.test"), server)
    check_shared_facts(client, seen)
    assert (client.server_name, client.peer_name) == (seen.server_name, "x.a.test")
    assert (client.peer_chain, client.methods) == (leaf.chain_der, "ca")


def test_server_facts(link, context, ca, version):
    alice = ca.intermediate().issue("alice.test")
    client = Client(ca, version, alice, ciphers=":".join(IANA_NAMES), group="prime256v1")
    seen, server = link.succeeds(client.asking("a.test"), serving(context, tlssep.CLIENT_CERT))
    check_shared_facts(server, seen)
    assert (server.server_name, server.peer_name) == ("a.test", "alice.test")
    assert (server.peer_chain, server.methods) == (alice.chain_der, "ca")


def test_subject_of_a_client(link, context, ca, leaf, version):
    alice = ca.issue("alice.test", cn="Zo\u00eb, admin")
    client, server = Client(ca, version, alice), serving(context, tlssep.CLIENT_CERT)
    command = ["openssl", "x509", "-noout", "-subject", "-serial", "-nameopt", "RFC2253"]
    seen, full = link.succeeds(client, server)
    _, resumed = link.succeeds(client.asking(session=seen.session), server)
    assert resumed.resumed == "yes"
    for facts in (full, resumed):
        expected = f"subject={facts.peer_subject}\nserial={facts.peer_serial}\n"
        assert run(*command, input=alice.pem).stdout.decode() == expected
        assert facts.peer_common_name == "Zo\u00eb, admin"
    assert link.succeeds(Client(ca, version), serving(context))[1].peer_subject is None


def check_shared_facts(facts, seen):
    assert facts.version == seen.version
    assert facts.cipher == IANA_NAMES.get(seen.cipher, seen.cipher)
    assert facts.group == "secp256r1"
    assert (facts.resumed, seen.resumed) == ("no", False)
    assert facts.local_address == "{}:{}".format(*seen.peer_address)
    assert facts.peer_address == "{}:{}".format(*seen.local_address)
    assert facts.mode == "same-user"


def test_mode(context):
    assert context.mode() == Mode.SAME_USER


def test_channel_binding_is_the_one_that_gnutls_derives(link, context, ca, version):
    served = link.serve(serving(context))
    command = ["gnutls-cli", "--verbose", "--priority", peers.gnutls_priority(version)]
    command += ["--x509cafile", ca.certpath, f"--port={link.port}", "127.0.0.1"]
    output = run(*command, input=GREETING).stdout.decode()
    assert served.result().channel_binding.hex() == re.search(r"'tls-exporter': (\w+)", output)[1]


def test_channel_binding_is_shared_and_fresh(link, context):
    first, second = (link.succeeds(ours(context, "a.test"), serving(context)) for _ in range(2))
    assert first[0].channel_binding == first[1].channel_binding != second[0].channel_binding
    assert second[0].channel_binding == second[1].channel_binding


def test_no_channel_binding_without_extended_master_secret(context, leaf):
    """RFC 9266, section 3: the value would not be unique to the connection."""
    priority = peers.gnutls_priority("1.2") + ":%NO_SESSION_HASH"
    with peers.gnutls_serv(leaf, "--echo", priority=priority) as port:
        with context.dial("127.0.0.1", port) as connection:
            assert connection.info(Info.CHANNEL_BINDING) is None


def test_fact_needs_room_and_a_handshake(link, context, leaf):
    with context.start(link.connect(), expected_name="a.test") as connection:
        with fails(Status.AGAIN, ""):
            connection.info(Info.VERSION)
        link.serve(Server(leaf))
        connection.handshake()
        assert connection.info(Info.PEER_NAME, size=len("a.test") + 1) == "a.test"
        with fails(Status.LIMIT, "buffer|bytes"):
            connection.info(Info.PEER_NAME, size=len("a.test"))
        with fails(Status.INVALID, "fact"):
            connection.info(99)


def test_unix_socket_has_no_addresses(context):
    left, right = socket.socketpair()
    with context.start(left, flags=tlssep.SERVER) as server:
        with context.connect(right, "a.test") as client:
            server.handshake()
            for connection in (client, server):
                assert connection.info(Info.LOCAL_ADDRESS) is None
                assert connection.info(Info.PEER_ADDRESS) is None
            server.shutdown()
