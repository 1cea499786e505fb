"""Names as people type them, or cut them from a URL."""

import contextlib

import pytest
from cryptography import x509

from conversation import GREETING, Link, fails, ours, serving
from peers import Client, Server
from support import run
from tlssep import Status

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
