"""A TLS 1.3 server asks for the client's certificate after the handshake, as Apache does."""

import contextlib
import ctypes
import hashlib
import random
import socket
import ssl
import threading

import pytest

from conversation import GREETING, Fed, fails
from peers import Server
from support import PATIENCE, wait_until
from tlssep import NO_IDENTITY, NO_SOCKET, READ, WRITE, Info, Status

CERTIFICATE, FINISHED = 11, 20


@pytest.fixture(scope="module")
def alice(ca):
    return ca.intermediate().issue("alice.test")


@pytest.fixture
def context(shared, ca, alice):
    return shared(capath=ca.certpath, **alice.as_client)


@pytest.fixture
def server(ca, leaf):
    server = Server(leaf, "1.3", client_ca=ca)
    server.context.post_handshake_auth = True
    return server


def whom(certificate):
    return hashlib.sha256(certificate or b"").digest()


def count(server, message):
    return [kind for kind, _ in server.messages].count(message)


def ask(server, tls):
    """Returns when the answer has come, with no data from the client to push it along."""
    before = count(server, FINISHED)
    tls.verify_client_post_handshake()
    tls.do_handshake()
    tls.setblocking(False)

    def answered():
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.recv(1)
        return count(server, FINISHED) > before

    wait_until(answered, "the client's answer")
    tls.settimeout(PATIENCE)


def telling(server, asks=1):
    """The side that hears a greeting, asks, and then says whom it takes the client for."""

    def side(sock):
        with server.wrap(sock) as tls:
            assert tls.recv(100) == GREETING
            for _ in range(asks):
                ask(server, tls)
            tls.sendall(whom(tls.getpeercert(binary_form=True)))
            assert tls.recv(1) == b""
            tls.unwrap()

    return side


def greet(link, context, **options):
    connection = context.start(link.connect(), expected_name="a.test", **options)
    connection.settimeout(READ | WRITE, PATIENCE * 1000)
    connection.write(GREETING)
    return connection


def visit(link, context, side, **options):
    link.serve(side)
    with greet(link, context, **options) as connection:
        return connection.read()


@pytest.mark.parametrize("asks", [1, 5])
def test_identity_is_shown(link, context, server, alice, asks):
    assert visit(link, context, telling(server, asks)) == whom(alice.der)
    assert count(server, CERTIFICATE) == asks


@pytest.mark.parametrize("flags", [0, NO_IDENTITY])
def test_without_an_identity(link, init, ca, server, flags):
    context = init(capath=ca.certpath)
    with fails(Status.REFUSED, "demands a client certificate"):
        visit(link, context, telling(server), flags=flags)
    server.context.verify_mode = ssl.CERT_OPTIONAL
    assert visit(link, context, telling(server), flags=flags) == whom(None)


def test_identity_is_refused(link, init, ca, other_ca, server):
    context = init(capath=ca.certpath, **other_ca.issue("alice.test").as_client)
    with fails(Status.REFUSED, "refused our certificate"):
        visit(link, context, telling(server))


def test_through_a_relay(link, context, server, alice):
    served = link.serve(telling(server))
    plain, other_end = socket.socketpair()
    connection = context.connect(link.connect(), "a.test")
    connection.relay(other_end)
    with plain:
        plain.settimeout(PATIENCE)
        plain.sendall(GREETING)
        assert plain.recv(100) == whom(alice.der)
        plain.shutdown(socket.SHUT_WR)
        served.result()


def test_through_feed(link, context, server, alice):
    served = link.serve(telling(server))
    connection = context.start(None, flags=NO_SOCKET, expected_name="a.test")
    with link.connect() as sock, connection:
        fed = Fed(connection, sock)
        fed.complete(connection.handshake)
        connection.write(GREETING)
        assert fed.read() == whom(alice.der)
        fed.finish()
        served.result()


def test_beside_data_in_both_directions(link, context, server, alice):
    data = random.Random(1).randbytes(4 << 20)

    def echo(sock):
        with server.wrap(sock) as tls:
            while chunk := tls.recv(65536):
                try:
                    tls.verify_client_post_handshake()
                except ssl.SSLError as error:
                    assert error.reason == "REQUEST_SENT"
                tls.sendall(chunk)
            return tls.getpeercert(binary_form=True)

    served = link.serve(echo)
    with context.connect(link.connect(), "a.test").detach() as plain:
        plain.settimeout(PATIENCE)
        writer = threading.Thread(target=plain.sendall, args=[data])
        writer.start()
        with plain.makefile("rb") as stream:
            assert stream.read(len(data)) == data
        writer.join()
        plain.sendall(b".")
        assert plain.recv(1) == b"."
    assert served.result() == alice.der


def test_no_session_stands_for_a_withdrawn_identity(link, init, ca, alice, server):
    context = init(capath=ca.certpath, **alice.as_client)
    link.serve(telling(server))
    with greet(link, context) as first:
        assert first.read() == whom(alice.der)
        context.config.write(capath=ca.certpath)
        context.config.log.wait_for("reloaded")
        # The server sent tickets both before and after it asked.
        for resume in [ctypes.addressof(first.desc), *[None] * 5]:
            assert visit(link, context, telling(server, asks=0), resume=resume) == whom(None)


def test_no_identity_is_denied_before_any_byte_where_the_policy_has_one(link, context):
    heard = link.serve(lambda sock: sock.recv(1))
    with fails(Status.DENIED, "has a client identity for a.test"):
        greet(link, context, flags=NO_IDENTITY)
    assert heard.result() == b""


def test_no_identity_holds_when_one_is_granted_later(link, init, ca, alice, server):
    context = init(capath=ca.certpath)
    server.context.verify_mode = ssl.CERT_OPTIONAL
    link.serve(telling(server))
    with context.start(link.connect(), expected_name="a.test", flags=NO_IDENTITY) as connection:
        connection.handshake()
        assert connection.info(Info.PEER_NAMES) is None
        context.config.write(capath=ca.certpath, **alice.as_client)
        context.config.log.wait_for("reloaded")
        connection.write(GREETING)
        assert connection.read() == whom(None)
