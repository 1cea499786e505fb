"""Client certificates: demanding, naming and presenting them, and being refused late."""

import ssl
import threading
import time

import pytest
from cryptography import x509

import pki
import tlssep
from conversation import GREETING, Outcome, converse, fails, ours, serving
from peers import Client, Server, s_server
from pki import DAY, Certificate
from support import PATIENCE
from tlssep import CLIENT_CERT, OPTIONAL_CERT, Status

MISSING = "no certificate"
FOREIGN = "unknown|not trusted"


@pytest.fixture(scope="module")
def staff(ca):
    return Certificate.root(ca.directory, "Staff")


@pytest.fixture(scope="module")
def alice(staff):
    return staff.issue("alice.test", "laptop.test", cn="Alice", purposes=[pki.CLIENT_AUTH])


@pytest.fixture
def context(shared, ca, leaf, staff):
    return shared(capath=ca.certpath, client_capath=staff.certpath, **leaf.as_server)


def accepting(context, expected_name=None, want_name=True):
    """The server's side by tlssep_accept(). Its outcome has the returned name."""

    def side(sock):
        outcome = Outcome()
        try:
            with context.accept(sock, expected_name, want_name) as connection:
                outcome.name = connection.name
                converse(connection, outcome)
        except tlssep.Error as error:
            outcome.error = error
        return outcome

    return side


def test_client_capath_alone_demands_nothing(link, context, ca, alice, version):
    for identity in (None, alice):
        client = Client(ca, version, identity)
        _, server = link.succeeds(client, accepting(context, want_name=False))
        assert (server.peer_name, server.peer_chain, server.methods) == (None, None, None)


@pytest.mark.parametrize("by", ["name buffer", "expected name", "flag", "policy", "despite option"])
def test_demand(link, shared, context, ca, leaf, staff, alice, version, by):
    def strict():
        return shared(require_client_cert=True, client_capath=staff.certpath, **leaf.as_server)

    server = {
        "name buffer": lambda: accepting(context),
        "expected name": lambda: accepting(context, "alice.test", want_name=False),
        "flag": lambda: serving(context, CLIENT_CERT),
        "policy": lambda: accepting(strict(), want_name=False),
        "despite option": lambda: serving(strict(), OPTIONAL_CERT),
    }[by]()
    _, outcome = link.succeeds(Client(ca, version, alice), server)
    assert (outcome.peer_name, outcome.peer_chain) == ("alice.test", alice.der)
    link.server_refuses(Client(ca, version), server, Status.UNTRUSTED, MISSING)


def test_optional_admits_none(link, context, ca, alice, version):
    server = serving(context, OPTIONAL_CERT)
    assert link.succeeds(Client(ca, version), server)[1].peer_name is None
    assert link.succeeds(Client(ca, version, alice), server)[1].peer_name == "alice.test"


@pytest.mark.parametrize("flag", [CLIENT_CERT, OPTIONAL_CERT], ids=["demanded", "optional"])
def test_bad_certificate_is_refused(link, context, ca, other_ca, staff, version, flag):
    for identity, message in [
        (other_ca.issue("alice.test"), FOREIGN),
        (ca.issue("alice.test"), FOREIGN),  # capath is for servers
        (Certificate(ca.directory, "alice.test"), "self-signed"),
        (staff.issue("alice.test", end=-60), "expired"),
        (staff.issue("alice.test", start=DAY), "not valid (before|until)"),
        (staff.issue("alice.test", purposes=[pki.SERVER_AUTH]), "purpose"),
        (staff.issue("bob.test").issue("alice.test"), "not a CA"),
    ]:
        client = Client(ca, version, identity)
        link.server_refuses(client, serving(context, flag), Status.UNTRUSTED, message)


def test_self_signed_policy_does_not_extend_to_clients(link, init, ca, leaf, staff):
    context = init(verification="self-signed", client_capath=staff.certpath, **leaf.as_server)
    client = Client(ca, identity=Certificate(ca.directory, "alice.test"))
    link.server_refuses(client, accepting(context), Status.UNTRUSTED, "self-signed")


def test_demand_without_client_capath_fails(link, init, ca, leaf):
    context = init(capath=ca.certpath, **leaf.as_server)
    client = Client(ca, identity=ca.issue("alice.test"))
    link.server_refuses(client, accepting(context), Status.CONFIG, "client_capath")
    server = serving(init(require_client_cert=True, **leaf.as_server))
    link.server_refuses(client, server, Status.CONFIG, "client_capath")


@pytest.mark.parametrize(
    ("names", "cn", "returned"),
    [
        (["alice.test", "b.test"], "Alice", "alice.test"),
        ([x509.RFC822Name("alice@a.test"), "b.test"], None, "alice@a.test"),
        ([x509.UniformResourceIdentifier("spiffe://a.test/db")], None, "spiffe://a.test/db"),
        (["192.0.2.1"], None, "192.0.2.1"),
        ([], "Alice Example", "Alice Example"),
        ([], "Zoë", "Zoë"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_returned_name(link, context, ca, staff, names, cn, returned):
    client = Client(ca, identity=staff.issue(*names, cn=cn))
    for expected in (None, returned):
        _, server = link.succeeds(client, accepting(context, expected))
        assert server.name == server.peer_name == returned


@pytest.mark.parametrize(
    ("names", "cn", "message"),
    [
        (["alice.test\0.b.test"], None, "NUL|control"),
        (["alice.test\0.b.test", "b.test"], "Alice", "NUL|control"),
        ([], "alice\0bob", "NUL|control"),
        ([], "alice\nadmin", "control"),
        ([], "alice\x9b2J", "control"),
        ([], ["alice", "bob"], "more than one|several|two"),
        ([], None, "no name"),
        ([x509.UniformResourceIdentifier("urn:" + "x" * 252)], None, "long"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_name_that_could_mislead_is_refused(link, context, ca, staff, names, cn, message):
    client = Client(ca, identity=staff.issue(*names, cn=cn))
    link.server_refuses(client, accepting(context), Status.UNTRUSTED, message)


def test_constrained_ca_cannot_name_a_client_by_another_kind_of_name(link, context, ca, staff):
    only_lab = x509.NameConstraints([x509.DNSName("lab.test")], None)
    issuer = staff.intermediate(extensions=[(only_lab, True)])
    link.succeeds(Client(ca, identity=issuer.issue("x.lab.test")), accepting(context))
    for identity, message in [
        (issuer.issue("admin.corp.test"), "subtree"),
        (issuer.issue(cn="admin.corp.test"), "subtree"),
        (issuer.issue(x509.UniformResourceIdentifier("admin.corp.test")), "form of its kind"),
        (issuer.issue(x509.RFC822Name("admin.corp.test")), "form of its kind"),
        (issuer.issue(x509.RFC822Name("admin.corp.test"), "x.lab.test"), "not for admin"),
    ]:
        server = accepting(context, "admin.corp.test")
        link.server_refuses(Client(ca, identity=identity), server, Status.UNTRUSTED, message)


def test_expected_name(link, context, ca, staff, alice, version):
    client = Client(ca, version, alice)
    link.succeeds(client, accepting(context, "laptop.test"))
    link.succeeds(client, accepting(context, "ALICE.test"))
    for other in ("bob.test", "alice", "Alice", ".test"):
        link.server_refuses(client, accepting(context, other), Status.UNTRUSTED, other)


def test_empty_expected_name_does_not_switch_the_check_off(link, context, ca, alice):
    link.server_refuses(Client(ca, identity=alice), accepting(context, ""), Status.NAME, "empty")


@pytest.mark.parametrize("key", ["p256", "same rsa", "ed25519"])
def test_client_presents_its_chain(link, init, ca, leaf, staff, version, key):
    identity = staff.intermediate().issue("alice.test", key=key)
    client = ours(init(capath=ca.certpath, **identity.as_client), "a.test")
    _, server = link.succeeds(client, Server(leaf, version, client_ca=staff))
    assert server.certificate == identity.der


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("by", ["algorithm", "issuer"])
def test_client_presents_the_identity_that_suits(init, ca, other_ca, leaf, version, order, by):
    right = ca.issue("alice.test")
    wrong = (ca if by == "algorithm" else other_ca).issue("alice.test", key="same rsa")
    identities = [right.as_server, wrong.as_server][::order]
    context = init(capath=ca.certpath, client_identities=identities)
    demand = ["-Verify", "1", "-verify_return_error", "-CAfile", ca.certpath]
    algorithms = "ECDSA+SHA256" if by == "algorithm" else "RSA-PSS+SHA256:ECDSA+SHA256"
    demand += ["-client_sigalgs", algorithms, "-tls" + version.replace(".", "_")]
    with s_server(leaf, *demand) as port, context.dial("localhost", port) as connection:
        connection.write(b"ab\n")
        assert connection.read() == b"ba\n"


@pytest.mark.parametrize(
    ("names", "cn", "listed"),
    [
        (["a.test", "::1", x509.RFC822Name("b@a.test")], "Alice", "a.test\n::1\nb@a.test\n"),
        ([x509.UniformResourceIdentifier("admin.test"), "a.test"], None, "a.test\n"),
        ([], "Alice", "Alice\n"),
    ],
    ids=["each kind", "a lookalike", "common name"],
)
def test_all_names(link, context, ca, staff, version, names, cn, listed):
    client, server = Client(ca, version, staff.issue(*names, cn=cn)), serving(context, CLIENT_CERT)
    first, full = link.succeeds(client, server)
    _, resumed = link.succeeds(client.asking(session=first.session), server)
    assert (full.peer_names, resumed.peer_names, resumed.resumed) == (listed, listed, "yes")
    assert link.succeeds(Client(ca, version), serving(context, OPTIONAL_CERT))[1].peer_names is None


OTHER_NAME = x509.OtherName(x509.ObjectIdentifier("2.999.2"), b"\x0c\x01x")


@pytest.mark.parametrize(
    ("names", "cn"), [([], None), ([OTHER_NAME], None), ([], ["a", "b"])], ids=["O", "other", "CNs"]
)
def test_device_with_no_name_is_verified_all_the_same(link, context, ca, staff, names, cn):
    client = Client(ca, identity=staff.issue(*names, cn=cn))
    _, seen = link.succeeds(client, serving(context, CLIENT_CERT | tlssep.NAMELESS))
    assert (seen.methods, seen.peer_name, seen.peer_names) == ("ca", None, None)
    link.server_refuses(client, accepting(context), Status.UNTRUSTED, "no name|more than one")


def test_no_identity_cannot_go_with_a_key(link, context, alice):
    options = {"flags": tlssep.NO_IDENTITY, "certificate": alice.pem, "key": alice.key_pem}
    with fails(Status.INVALID, "not both"):
        with context.start(link.connect(), expected_name="a.test", **options) as connection:
            connection.handshake()


def test_identities_keep_to_their_side(link, init, ca, leaf, version):
    client = ours(init(capath=ca.certpath, **leaf.as_server), "a.test")
    _, server = link.meet(client, Server(leaf, version, client_ca=ca))
    assert "PEER_DID_NOT_RETURN_A_CERTIFICATE" in str(server.error)
    server = serving(init(**leaf.as_client))
    link.server_refuses(Client(ca, version), server, Status.IDENTITY, "certpath|identity")


def test_refusal_in_tls12_fails_the_handshake(link, init, ca, leaf, staff):
    link.serve(Server(leaf, "1.2", client_ca=staff))
    with fails(Status.REFUSED, "demands a client certificate, and we have none"):
        init(capath=ca.certpath).connect(link.connect(), "a.test")


@pytest.mark.parametrize("data", [GREETING, b""], ids=["write", "close"])
def test_while_a_large_ticket_is_half_received(link, init, ca, leaf, data):
    """A ticket holds the client's certificate, and so may span records."""
    padding = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999.1"), bytes(20_000))
    large = ca.issue("alice.test", extensions=[(padding, False)])
    half_sent = threading.Event()

    def server(sock):
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = Server(leaf, "1.3", client_ca=ca).context.wrap_bio(incoming, outgoing, True)

        def complete(call):
            while True:
                try:
                    return call()
                except ssl.SSLWantReadError:
                    sock.sendall(outgoing.read())
                    assert incoming.write(sock.recv(65536))

        complete(tls.do_handshake)
        header = outgoing.read(5)
        sock.sendall(header + outgoing.read(int.from_bytes(header[3:], "big")))
        half_sent.set()
        time.sleep(0.3)
        return b"".join(iter(lambda: complete(tls.read), b""))

    served = link.serve(server)
    context = init(capath=ca.certpath, **large.as_client)
    with context.connect(link.connect(), "a.test") as connection:
        assert half_sent.wait(PATIENCE)
        assert not connection.poll(100)
        if data:
            connection.write(data)
            connection.flush()
    assert served.result() == data


class TestLateRefusal:
    """In TLS 1.3 the client's handshake is over before the server has seen its certificate."""

    @pytest.fixture(params=["missing", "foreign"])
    def refused(self, request, link, init, ca, other_ca, leaf, staff):
        """A connection that the server has refused and closed, and the alert's wording."""
        identity = other_ca.issue("alice.test").as_client if request.param == "foreign" else {}
        served = link.serve(Server(leaf, "1.3", client_ca=staff))
        connection = init(capath=ca.certpath, **identity).connect(link.connect(), "a.test")
        assert served.result().error
        return connection, "(?i)unknown ca" if identity else "certificate required"

    def test_from_read(self, refused):
        connection, message = refused
        for _ in range(2):
            with fails(Status.REFUSED, message):
                connection.read()
        with fails(Status.REFUSED, message):
            connection.close()

    def test_from_write(self, refused):
        connection, message = refused
        assert connection.poll(30000)
        with fails(Status.REFUSED, message), connection:
            connection.write(GREETING)

    def test_from_close(self, refused):
        connection, message = refused
        with fails(Status.REFUSED, message):
            connection.close()

    def test_from_write_and_close_at_once(self, link, init, ca, leaf, staff):
        """Nothing waits for the server here, so the alert races with both calls."""
        context = init(capath=ca.certpath)
        for _ in range(20):
            served = link.serve(Server(leaf, "1.3", client_ca=staff))
            connection = context.connect(link.connect(), "a.test")
            with fails(Status.REFUSED, "certificate required"), connection:
                connection.write(GREETING)
            assert served.result().received == b""
