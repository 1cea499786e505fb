"""Names as people type them, or cut them from a URL."""

import contextlib
import struct

import pytest
from cryptography import x509
from cryptography.x509 import UniformResourceIdentifier as URI

from conversation import GREETING, Link, fails, ours, serving
from peers import Client, Server
from support import run
from tlssep import CLIENT_CERT, Status

ENCRYPTED_EXTENSIONS = 8
SERVER_NAME = 0
LONGEST = ".".join(["a" * 63] * 3 + ["b" * 61])


@pytest.fixture
def context(shared, ca):
    return shared(capath=ca.certpath)


@pytest.mark.parametrize(
    ("typed", "certified", "plain", "sni"),
    [
        ("a.test", "a.test", "a.test", "a.test"),
        ("a.test.", "a.test", "a.test", "a.test"),
        ("A.Test", "a.test", "a.test", "a.test"),
        ("a.test", "A.TEST", "a.test", "a.test"),
        (" a.test\r\n", "a.test", "a.test", "a.test"),
        ("-x.a.test", "-x.a.test", "-x.a.test", "-x.a.test"),
        ("a.test:8443", "a.test", "a.test", "a.test"),
        ("A.Test.:443", "a.test", "a.test", "a.test"),
        ("x.a.test", "*.a.test", "x.a.test", "x.a.test"),
        ("1.a.test", "1.a.test", "1.a.test", "1.a.test"),
        ("x_y.a.test", "x_y.a.test", "x_y.a.test", "x_y.a.test"),
        ("xn--bcher-kva.test",) * 4,
        pytest.param(*(LONGEST,) * 4, id="253 bytes"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1", None),
        ("127.0.0.1:443", "127.0.0.1", "127.0.0.1", None),
        ("::1", "::1", "::1", None),
        ("0:0:0:0:0:0:0:1", "::1", "::1", None),
        ("[::1]", "::1", "::1", None),
        ("[::1]:443", "::1", "::1", None),
        ("FE80::1%eth0", "fe80::1", "fe80::1", None),
        ("[fe80::1%25eth0]:443", "fe80::1", "fe80::1", None),
    ],
)
def test_name_matches(link, context, ca, typed, certified, plain, sni):
    served = link.serve(Server(ca.issue("other.test", certified)))
    with context.connect(link.connect(), typed) as connection:
        assert connection.name == plain
        assert connection.read() == GREETING
    assert served.result().server_name == sni


@pytest.mark.parametrize(
    ("typed", "certified"),
    [
        ("wrong.test.", "a.test"),
        ("a.test", "x.a.test"),
        ("x.a.test", "a.test"),
        ("a.test", "*.a.test"),
        ("y.x.a.test", "*.a.test"),
        ("a.test", "*.test"),
        ("www.a.test", "w*.a.test"),
        ("x.y.a.test", "x.*.a.test"),
        ("127.0.0.1", "127.0.0.2"),
        ("127.0.0.1", x509.DNSName("127.0.0.1")),
        ("127.0.0.1", "*.0.0.1"),
        ("::1", "127.0.0.1"),
        ("a.test", x509.UniformResourceIdentifier("https://a.test/")),
    ],
    ids=str,
)
def test_name_does_not_match(link, context, ca, typed, certified):
    server = Server(ca.issue(certified))
    link.client_refuses(ours(context, typed), server, Status.UNTRUSTED, typed.rstrip("."))


@pytest.mark.parametrize("names", [[], ["127.0.0.1"], ["b.test"]], ids=str)
def test_common_name_does_not_count(link, context, ca, names):
    server = Server(ca.issue(*names, cn="a.test"))
    link.client_refuses(ours(context, "a.test"), server, Status.UNTRUSTED, r"a\.test")


def test_wildcard_refuses_an_underscore_and_says_so(link, context, ca):
    server = Server(ca.issue("*.a.test"))
    link.client_refuses(ours(context, "x_y.a.test"), server, Status.UNTRUSTED, "underscore")


def test_names_from_the_peer_stay_text(link, context, ca):
    for name, message in [("\x1b[2J\n.test", "control character"), ("%s%n.test", "%s%n")]:
        server = Server(ca.issue(name))
        link.client_refuses(ours(context, "a.test"), server, Status.UNTRUSTED, message)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("", "empty"),
        (".", "empty"),
        ("a.test..", "empty"),
        (".test", "empty"),
        ("x..test", "empty"),
        ("*.a.test", "wildcard|character"),
        ("bücher.test", "xn--"),
        ("alice@a.test", "host alone"),
        ("a\n.test", "character"),
        ("a .test", "character"),
        ("https://a.test/", "host alone"),
        ("a.test:", "port"),
        ("a.test:65536", "port"),
        ("[::1", "bracket|address"),
        ("[a.test]", "address"),
        ("127.1", "address"),
        ("127.0.0.256", "address"),
        ("2130706433", "address"),
        pytest.param("a" * 64 + ".test", "63|long", id="label of 64"),
        pytest.param(LONGEST + "b", "253|long", id="254 bytes"),
        pytest.param("a." * 500 + "test", "253|long", id="1,000 bytes"),
    ],
)
def test_no_name_at_all_is_refused_before_any_byte(link, context, typed, message):
    heard = link.serve(lambda sock: sock.recv(1))
    with fails(Status.NAME, message):
        context.connect(link.connect(), typed)
    assert heard.result() == b""


def test_name_that_fits_no_request_is_refused(link, context):
    with fails(Status.INVALID, "too long"):
        context.connect(link.connect(), "a." * 5000 + "test")


def test_client_cannot_leave_the_name_out(link, context):
    heard = link.serve(lambda sock: sock.recv(1))
    with fails(Status.NAME, "name"):
        context.connect(link.connect(), None)
    assert heard.result() == b""


@pytest.mark.parametrize(
    ("host", "address"), [("localhost", "127.0.0.1"), ("127.0.0.1", "127.0.0.1"), ("[::1]", "::1")]
)
def test_dial_verifies_the_host_that_it_resolves(cleanup, context, ca, leaf, host, address):
    try:
        link = cleanup.enter_context(contextlib.closing(Link(address)))
    except OSError:
        pytest.skip(f"{address} is not configured")
    link.serve(Server(leaf))
    with context.dial(f"{host}:{link.port}") as connection:
        assert connection.facts()["peer_name"] == host.strip("[]")
        assert connection.facts()["peer_address"].endswith(f":{link.port}")
    link.serve(Server(ca.issue("a.test")))
    with fails(Status.UNTRUSTED, host.strip("[]")):
        context.dial(host, link.port)


def test_server_takes_an_address_in_sni_as_none(link, init, ca, leaf):
    context = init(**leaf.as_server)
    sender = ours(init(capath=ca.certpath), "a.test", server_name="")
    assert link.succeeds(sender, serving(context))[1].server_name is None

    # Python will not send an address as SNI.
    served = link.serve(serving(context))
    command = ["openssl", "s_client", "-quiet", "-servername", "127.0.0.1", "-verify_return_error"]
    output = run(*command, "-CAfile", ca.certpath, "-connect", f"127.0.0.1:{link.port}").stdout
    assert output == GREETING
    assert served.result().server_name is None


def test_server_gives_the_sni_in_lower_case(link, init, ca, leaf):
    _, server = link.succeeds(Client(ca).asking(b"A.Test"), serving(init(**leaf.as_server)))
    assert server.server_name == "a.test"


DB = "spiffe://a.test/ns/prod/db"
LONG_URI = URI("urn:" + "x" * 300)


def test_a_name_that_is_too_long_spoils_no_other(link, shared, context, ca, leaf):
    identity = ca.issue(LONG_URI, "a.test")
    link.succeeds(ours(context, "a.test"), Server(identity))
    link.client_refuses(ours(context, "b.test"), Server(identity), Status.UNTRUSTED, "not for b")
    servers = shared(client_capath=ca.certpath, **leaf.as_server)
    for expected in (None, "a.test"):
        server = serving(servers, CLIENT_CERT, expected_name=expected)
        _, seen = link.succeeds(Client(ca, identity=identity), server)
        assert (seen.peer_name, seen.peer_names) == ("a.test", "a.test\n")


def extension_types(body):
    offset = 2
    while offset < len(body):
        kind, size = struct.unpack_from("!HH", body, offset)
        yield kind
        offset += 4 + size


def test_server_acknowledges_the_sni(link, shared, ca, leaf):
    client, server = Client(ca, "1.3"), serving(shared(**leaf.as_server))
    for name in ("a.test", None):
        link.succeeds(client.asking(name), server)
        sent = extension_types(dict(client.messages)[ENCRYPTED_EXTENSIONS])
        assert (SERVER_NAME in sent) == bool(name)


def test_client_expects_a_uri(link, context, ca, version):
    server = Server(ca.issue("b.test", URI("spiffe://a.test/other"), URI(DB)), version)
    for resumed in ("no", "yes"):
        outcome, seen = link.succeeds(ours(context, DB), server)
        assert (outcome.peer_name, outcome.resumed, seen.server_name) == (DB, resumed, None)
    link.client_refuses(ours(context, DB + "2"), server, Status.UNTRUSTED, "not for spiffe")
    assert link.succeeds(ours(context, DB, server_name="b.test"), server)[1].server_name == "b.test"


@pytest.mark.parametrize(
    "name",
    [URI(DB + "/"), URI(DB[:-1]), URI(DB.upper()), x509.DNSName(DB), "a.test", None],
    ids=["longer", "shorter", "case", "kind", "its host", "common name"],
)
def test_a_uri_matches_exactly(link, context, ca, name):
    server = Server(ca.issue(name) if name else ca.issue(cn=DB))
    link.client_refuses(ours(context, DB), server, Status.UNTRUSTED, "not for spiffe")


@pytest.mark.parametrize(
    ("uri", "message"),
    [("spiffe:///db", "empty"), (DB + " 2", "space"), (DB + "x" * 255, "255"), ("a://*/", "wild")],
    ids=["no host", "space", "long", "wildcard"],
)
def test_bad_uri_is_refused(link, context, uri, message):
    with fails(Status.NAME, message):
        context.connect(link.connect(), uri)


def test_a_uri_gets_the_stanza_of_its_host(link, init, ca, other_ca):
    context = init(capath=ca.certpath, programs=[{"host": "a.test", "capath": other_ca.certpath}])
    link.succeeds(ours(context, DB), Server(other_ca.issue(URI(DB))))
    link.client_refuses(ours(context, DB), Server(ca.issue(URI(DB))), Status.UNTRUSTED, "unknown")


def test_first_use_casts_no_vote_on_a_uri(link, init, ca):
    client = ours(init(verification="first-use"), DB)
    link.client_refuses(client, Server(ca.issue(URI(DB))), Status.UNTRUSTED, "not of URIs")


def test_connect_takes_a_uri_for_its_name(build, link, configure, ca):
    env = configure(capath=ca.certpath).env
    for name, admitted in [(DB, True), (DB + "2", False)]:
        link.serve(Server(ca.issue(URI(DB))))
        words = ["connect", "--name", name, f"localhost:{link.port}"]
        result = run(build.command, *words, env=env, input=GREETING, check=False)
        assert (result.returncode == 0, result.stdout == GREETING) == (admitted, admitted)
