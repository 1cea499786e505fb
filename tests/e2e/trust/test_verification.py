"""A client accepts a server only if chain, dates, purpose and name satisfy the policy."""

import contextlib
import socket
import subprocess

import pytest
from cryptography import x509

import peers
import pki
from conversation import GREETING, check_error, fails, ours, serving
from peers import Client, Server
from pki import DAY, Certificate
from tlssep import CLIENT_CERT, Status


def self_signed(ca, name="a.test", **shape):
    return Certificate(ca.directory, name, **shape)


def forged(ca):
    return ca.issue("a.test", signer=pki.KEY_TYPES["p256"]())


def under(issuer):
    return issuer.issue("a.test")


ONLY_B = x509.NameConstraints([x509.DNSName("b.test")], None)
UNKNOWN_EXTENSION = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999.1"), b"\x05\x00")

# How to make each from the trusted root, and what its refusal says.
IMPOSTORS = {
    "wrong name": (lambda ca: ca.issue("b.test"), r"b\.test"),
    "expired": (lambda ca: ca.issue("a.test", start=-9 * DAY, end=-DAY), "expired on"),
    "not yet valid": (lambda ca: ca.issue("a.test", start=DAY), "not valid (before|until)"),
    "unknown CA": (lambda ca: under(Certificate.root(ca.directory)), "unknown|not trusted"),
    "self-signed": (self_signed, "self-signed"),
    "issued by a leaf": (lambda ca: under(ca.issue("b.test")), "not a CA"),
    "wrong purpose": (lambda ca: ca.issue("a.test", purposes=[pki.CLIENT_AUTH]), "purpose"),
    "NUL in the name": (lambda ca: ca.issue("a.test\0.b.test"), "NUL"),
    "bad signature": (forged, "signature"),
    "expired intermediate": (lambda ca: under(ca.intermediate(end=-60)), "expired on"),
    "path too long": (
        lambda ca: under(ca.intermediate(path_length=0).intermediate()),
        "path length",
    ),
    "outside name constraints": (
        lambda ca: under(ca.intermediate(extensions=[(ONLY_B, True)])),
        "subtree|constraint",
    ),
    "unknown critical extension": (
        lambda ca: ca.issue("a.test", extensions=[(UNKNOWN_EXTENSION, True)]),
        "critical",
    ),
}


@pytest.fixture
def client(shared, ca):
    return ours(shared(capath=ca.certpath), "a.test")


@pytest.mark.parametrize("key", ["p256", "p384", "same rsa", "ed25519"])
def test_good_server_is_accepted(link, client, ca, version, key):
    leaf = ca.intermediate().issue("a.test", key=key, purposes=[pki.SERVER_AUTH])
    outcome, _ = link.succeeds(client, Server(leaf, version))
    assert (outcome.version, outcome.peer_name) == (f"TLSv{version}", "a.test")


@pytest.mark.parametrize("fault", IMPOSTORS)
def test_impostor_is_refused(link, client, ca, version, fault):
    make, message = IMPOSTORS[fault]
    _, server = link.client_refuses(client, Server(make(ca), version), Status.UNTRUSTED, message)
    assert "ALERT" in str(server.error)


def test_each_refusal_has_its_own_message(link, client, ca):
    outcomes = [link.meet(client, Server(make(ca)))[0] for make, _ in IMPOSTORS.values()]
    assert len({outcome.error.detail for outcome in outcomes}) == len(IMPOSTORS)


def test_refusal_gives_the_date(link, client, ca):
    expired = ca.issue("a.test", start=-90 * DAY, end=-40 * DAY)
    message = f"certificate for a.test expired on {expired.not_after:%Y-%m-%d}"
    link.client_refuses(client, Server(expired), Status.UNTRUSTED, message)
    early = ca.issue("a.test", start=10 * DAY)
    link.client_refuses(client, Server(early), Status.UNTRUSTED, f"{early.not_before:%Y-%m-%d}")


def test_connect_itself_refuses(link, init, ca, version):
    served = link.serve(Server(ca.issue("b.test"), version))
    with fails(Status.UNTRUSTED, r"a\.test"):
        init(capath=ca.certpath).connect(link.connect(), "a.test")
    assert served.result().received == b""


def test_refusal_leaves_other_connections_alone(link, init, ca, leaf, version):
    context = init(capath=ca.certpath)
    served = link.serve(Server(leaf, version))
    with context.connect(link.connect(), "a.test") as connection:
        impostor = Server(forged(ca), version)
        link.client_refuses(ours(context, "a.test"), impostor, Status.UNTRUSTED, "signature")
        connection.write(GREETING)
        assert connection.read() == GREETING
    assert served.result().ok


def test_weak_key_is_refused(init, ca):
    weak = ca.issue("a.test", key="rsa1024")
    with peers.gnutls_serv(weak, "--echo") as port, fails(Status.UNTRUSTED, "weak|small"):
        init(capath=ca.certpath).dial("127.0.0.1", port, expected_name="a.test")


@pytest.mark.parametrize("old", ["1.0", "1.1"])
def test_old_server_is_refused(init, ca, leaf, old):
    with peers.gnutls_serv(leaf, "--echo", version=old) as port:
        with fails(Status.REFUSED, "handshake failure|versions"):
            init(capath=ca.certpath).dial("127.0.0.1", port)


@pytest.mark.parametrize("old", ["1.0", "1.1"])
def test_old_client_is_refused(link, init, ca, leaf, old):
    served = link.serve(serving(init(**leaf.as_server)))
    command = ["gnutls-cli", "--priority", peers.gnutls_priority(old), "--x509cafile", ca.certpath]
    command += [f"--port={link.port}", "127.0.0.1"]
    client = subprocess.run(command, input=GREETING, capture_output=True, check=False, timeout=60)
    with fails(Status.PROTOCOL, r"TLS 1\.2|version"):
        raise served.result().error
    assert served.result().received == b""
    assert client.returncode != 0
    assert GREETING not in client.stdout


def test_chain_limits(link, init, client, ca, leaf):
    extra = [ca.issue() for _ in range(16)]
    link.succeeds(client, Server(ca.issue("a.test").sending(*extra[1:])))
    server = Server(ca.issue("a.test").sending(*extra))
    link.client_refuses(client, server, Status.UNTRUSTED, "more than 16")

    def of_size(kib):
        return ca.issue("a.test", *(f"{n:057}.test" for n in range(kib * 16)))

    link.succeeds(client, Server(of_size(95)))
    link.client_refuses(client, Server(of_size(101)), Status.PROTOCOL, "too large")
    gate = serving(init(client_capath=ca.certpath, **leaf.as_server), CLIENT_CERT)
    link.succeeds(Client(ca, identity=of_size(29)), gate)
    link.server_refuses(Client(ca, identity=of_size(31)), gate, Status.PROTOCOL, "too large")


def test_malformed_names_are_refused(link, client, ca):
    for der, message in [
        (b"0\5\x87\3abc", "an address .* is malformed"),
        (b"0\2\x82\0", "empty"),
        (b"0\x08\x81\6a.test", "wrong kind of name"),
    ]:
        names = x509.UnrecognizedExtension(x509.SubjectAlternativeName.oid, der)
        server = Server(ca.issue(extensions=[(names, False)]))
        link.client_refuses(client, server, Status.UNTRUSTED, message)


def test_names_that_cannot_be_decoded_are_refused(link, client, ca):
    """No server will load these, so they are spoiled on the way."""
    server = peers.first_flight(
        ca.issue("a.test"), lambda flight: flight.replace(b"\x82\6a.test", b"\x16\6a.test")
    )
    error = link.meet(client, server)[0].error
    check_error(error, Status.UNTRUSTED, "alternative names .* are malformed")


def test_plain_text_client_is_refused(link, init, leaf):
    def plain(sock):
        sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            return sock.recv(65536)

    heard, outcome = link.meet(plain, serving(init(**leaf.as_server)))
    check_error(outcome.error, Status.PROTOCOL, "does not speak TLS")
    assert GREETING not in (heard or b"")


def test_server_that_closes_tls_at_once(link, client):
    def closing(sock):
        sock.sendall(b"\x15\3\3\0\2\1\0")
        while sock.recv(65536):
            pass

    check_error(link.meet(client, closing)[0].error, Status.REFUSED, "closed TLS|close notify")


def test_plain_text_server_is_refused(link, client):
    def plain(sock):
        sock.sendall(b"220 mail.test ESMTP\r\n")
        sock.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: sock.recv(65536), b""))

    outcome, heard = link.meet(client, plain)
    with fails(Status.PROTOCOL, "TLS"):
        raise outcome.error
    assert outcome.received == b""
    assert GREETING not in heard


def test_default_policy_does_not_trust_a_private_ca(link, init, leaf):
    link.client_refuses(
        ours(init(), "a.test"), Server(leaf), Status.UNTRUSTED, IMPOSTORS["unknown CA"][1]
    )


def test_root_sent_by_the_server_is_no_anchor(link, client, other_ca):
    leaf = other_ca.issue("a.test")
    leaf.certpath.write_bytes(leaf.pem + other_ca.pem)
    link.client_refuses(client, Server(leaf), Status.UNTRUSTED, IMPOSTORS["unknown CA"][1])


def test_namesake_of_an_anchor_is_no_anchor(link, init, ca):
    """Anchors are found by subject, and a subject is anyone's to copy."""
    context = init(capath=ca.certpath)
    namesake = Certificate.root(ca.directory)
    namesake.subject = ca.subject
    server = Server(namesake.issue("a.test"))
    link.client_refuses(ours(context, "a.test"), server, Status.UNTRUSTED, "a.test")


def test_intermediate_can_be_the_anchor(link, init, ca, leaf):
    intermediate = ca.intermediate()
    client = ours(init(capath=intermediate.certpath), "a.test")
    link.succeeds(client, Server(under(intermediate)))
    link.client_refuses(client, Server(leaf), Status.UNTRUSTED, IMPOSTORS["unknown CA"][1])


def test_expired_anchor_is_refused(link, init, ca):
    root = Certificate.root(ca.directory, end=-60)
    client = ours(init(capath=root.certpath), "a.test")
    link.client_refuses(client, Server(under(root)), Status.UNTRUSTED, "expired")


def test_capath_joins_files_and_directories(link, init, ca, other_ca, tmp_path):
    third = Certificate.root(ca.directory)
    directory = pki.hashed_directory(tmp_path / "anchors", other_ca, third)
    client = ours(init(capath=["system", ca.certpath, directory]), "a.test")
    for root in (ca, other_ca, third):
        link.succeeds(client, Server(under(root)))


class TestVoting:
    @pytest.fixture
    def voter(self, shared, ca):
        return lambda **policy: ours(shared(**{"capath": ca.certpath, **policy}), "a.test")

    def test_one_vote_of_two(self, link, voter, ca, other_ca, leaf, version):
        client = voter(verification=["ca", "self-signed"], enough=1)
        assert link.succeeds(client, Server(leaf, version))[0].methods == "ca"
        assert link.succeeds(client, Server(self_signed(ca), version))[0].methods == "self-signed"
        link.client_refuses(client, Server(under(other_ca), version), Status.UNTRUSTED, "a.test")

    @pytest.mark.parametrize("enough", [{}, {"enough": 2}], ids=["unset", "2"])
    def test_all_votes(self, link, voter, ca, leaf, version, enough):
        anchored = self_signed(ca)
        capath = [ca.certpath, anchored.certpath]
        client = voter(verification=["ca", "self-signed"], capath=capath, **enough)
        assert link.succeeds(client, Server(anchored, version))[0].methods == "ca,self-signed"
        for one_vote in (leaf, self_signed(ca)):
            link.client_refuses(client, Server(one_vote, version), Status.UNTRUSTED, "self-signed")

    def test_self_signed_alone_ignores_the_anchors(self, link, voter, leaf):
        client = voter(verification="self-signed")
        link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "self-signed")

    @pytest.mark.parametrize(
        ("shape", "fault"),
        [
            ({"name": "b.test"}, "wrong name"),
            ({"end": -60}, "expired"),
            ({"start": DAY}, "not yet valid"),
            ({"purposes": [pki.CLIENT_AUTH]}, "wrong purpose"),
        ],
    )
    def test_self_signed_is_still_checked(self, link, voter, ca, version, shape, fault):
        client = voter(verification=["ca", "self-signed"], enough=1)
        server = Server(self_signed(ca, **shape), version)
        link.client_refuses(client, server, Status.UNTRUSTED, IMPOSTORS[fault][1])

    def test_self_signed_needs_its_own_signature(self, link, voter, ca):
        server = Server(self_signed(ca, signer=pki.KEY_TYPES["p256"]()))
        link.client_refuses(voter(verification="self-signed"), server, Status.UNTRUSTED, "sign")

    def test_policy_that_admits_anyone_is_logged(self, link, init, ca, syslog):
        client = ours(init(verification=["ca", "self-signed"], enough=1), "a.test")
        link.succeeds(client, Server(self_signed(ca)))
        syslog.wait_for("accepted a.test on a self-signed")
