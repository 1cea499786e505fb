"""A peer's alert is often vague. Our error names the cause."""

import ssl
import subprocess

import pytest

from conversation import check_error, fails, ours, serving
from peers import Server, daemon, reserved_port, s_server
from support import PATIENCE, run
from tlssep import READ, Status


@pytest.fixture
def context(shared, ca):
    return shared(capath=ca.certpath)


def test_renegotiation_that_we_decline(context, leaf):
    with reserved_port() as port:
        command = ["openssl", "s_server", "-tls1_2", "-accept", f"127.0.0.1:{port}"]
        command += ["-cert", leaf.certpath, "-key", leaf.keypath]
        with daemon(command, port, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            connection = context.dial("127.0.0.1", port)
            connection.settimeout(READ, PATIENCE * 1000)
            connection.write(b"ready\n")
            assert b"ready\n" in server.stdout
            server.stdin.write(b"r\n")
            server.stdin.flush()
            with fails(Status.REFUSED, "asked to renegotiate, which we never do"), connection:
                connection.read()


@pytest.mark.parametrize("suite", ["ECDHE-RSA-AES256-SHA384", "AES256-GCM-SHA384"])
def test_server_with_old_suites(link, context, ca, suite):
    server = Server(ca.issue("a.test", key="same rsa"), "1.2", ciphers=suite)
    link.client_refuses(ours(context, "a.test"), server, Status.REFUSED, "no cipher suite.*AEAD")


def test_server_without_our_site(link, context, leaf):
    server = Server(leaf)
    server.context.sni_callback = lambda *_: ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
    link.client_refuses(ours(context, "a.test"), server, Status.REFUSED, "no site for the name")


def test_server_without_our_protocol(context, leaf):
    with s_server(leaf, "-alpn", "imap") as port:
        with fails(Status.REFUSED, "none of our application protocols"):
            context.dial("127.0.0.1", port, alpn="h2")


def test_server_that_hangs_up_on_the_hello(link, context):
    link.serve(lambda sock: sock.recv(65536))
    with fails(Status.TRUNCATED, "share no version or cipher suite"):
        context.connect(link.connect(), "a.test")


def test_client_that_takes_no_signature_of_ours(link, shared, leaf):
    served = link.serve(serving(shared(**leaf.as_server)))
    words = ["-connect", f"127.0.0.1:{link.port}", "-tls1_3", "-sigalgs", "RSA-PSS+SHA256"]
    run("openssl", "s_client", *words, check=False)
    check_error(served.result().error, Status.PROTOCOL, "offers no signature algorithm")
