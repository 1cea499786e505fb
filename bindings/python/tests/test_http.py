"""HTTP clients on libtlssep, against nginx. Only the policy trusts its CA."""

import asyncio
import os
import socket
import ssl

import httpx
import pytest
import requests
from common import LOOPBACK, example, in_thread, ssl_server

import tlssep.http
import tlssep.requests
from peers import Server, nginx
from support import PATIENCE

pytestmark = pytest.mark.usefixtures("policy")
BODY = os.urandom(3 << 20)
CLIENTS = ["http.client", "urllib", "requests", "httpx"]


@pytest.fixture(scope="module")
def port(tmp_path_factory, leaf):
    root = tmp_path_factory.mktemp("www")
    (root / "index.html").write_bytes(BODY)
    with nginx(root, leaf) as port:
        yield port


@pytest.fixture
def url(port):
    return f"https://localhost:{port}/"


def fetch(client, port):
    """Runs that client's example from the documentation."""
    names = {}
    exec(example(client).replace("example.org", f"localhost:{port}"), names)
    return names["body"]


@pytest.mark.parametrize("client", CLIENTS)
def test_fetch(client, port):
    assert fetch(client, port) == BODY


@pytest.mark.parametrize("client", CLIENTS)
def test_the_policy_decides(policy, other_ca, client, port):
    policy(capath=other_ca.certpath)
    with pytest.raises((OSError, httpx.ConnectError)) as caught:
        fetch(client, port)
    assert "[Errno 13]" in str(caught.value) or "UntrustedError" in str(caught.value)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_body_that_is_cut_is_an_error(leaf, client):
    def answer(tls):
        tls.recv(10_000)
        tls.sendall(b"HTTP/1.0 200 OK\r\n\r\nthe first half")

    failures = (tlssep.TruncatedError, requests.exceptions.ChunkedEncodingError, httpx.ReadError)
    with ssl_server(leaf, answer) as (address, _), pytest.raises(failures):
        fetch(client, address[1])


def test_requests_keeps_its_connection(url):
    with tlssep.requests.Session() as session:
        sockets = set()
        for _ in range(2):
            response = session.get(url, stream=True)
            sockets.add(response.raw.connection.sock)
            assert response.content == BODY
        assert [type(sock) for sock in sockets] == [tlssep.Socket]


@pytest.fixture
def proxy(cleanup, port):
    """proxy(wrap) gives the port of a proxy that tunnels one client to nginx."""

    def copy(source, target):
        while data := source.recv(65536):
            target.sendall(data)

    def serve(wrap):
        with wrap(listener.accept()[0]) as client:
            client.makefile("rb").read1()
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as server:
                in_thread(copy, server, client)
                copy(client, server)

    def proxy(wrap):
        in_thread(serve, wrap)
        return listener.getsockname()[1]

    listener = cleanup.enter_context(socket.create_server(LOOPBACK))
    return proxy


def test_requests_through_a_proxy(url, proxy):
    proxies = {"https": f"http://127.0.0.1:{proxy(lambda sock: sock)}"}
    with tlssep.requests.Session() as session:
        assert session.get(url, proxies=proxies, timeout=PATIENCE).content == BODY


def test_there_is_no_tls_inside_tls(url, proxy, ca, leaf):
    proxies = {"https": f"https://127.0.0.1:{proxy(Server(leaf).wrap)}"}
    with tlssep.requests.Session() as session, pytest.raises(NotImplementedError):
        session.get(url, proxies=proxies, verify=str(ca.certpath), timeout=PATIENCE)


def test_the_cas_of_a_program_narrow_the_policy(url, ca, other_ca):
    with tlssep.requests.Session() as session:
        assert session.get(url, verify=str(ca.certpath)).content == BODY
        with pytest.raises(requests.ConnectionError, match="UntrustedError"):
            session.get(url, verify=str(other_ca.certpath))
        assert session.get(url).content == BODY


def test_what_cannot_be_honoured_is_refused(url, leaf):
    with tlssep.requests.Session() as session:
        with pytest.raises(ValueError, match="always verifies"):
            session.get(url, verify=False)
        with pytest.raises(NotImplementedError, match="identity="):
            session.get(url, cert=(str(leaf.certpath), str(leaf.keypath)))
    context = tlssep.http.SSLContext()
    with pytest.raises(NotImplementedError, match="minimum_version"):
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    with pytest.raises(NotImplementedError, match="versions"):
        context.options |= ssl.OP_NO_TLSv1_2
    with pytest.raises(NotImplementedError, match="ciphers"):
        context.set_ciphers("AES256")
    with pytest.raises(NotImplementedError, match="one file"):
        context.load_verify_locations(capath=leaf.directory)
    with pytest.raises(NotImplementedError, match="tlssep.aio"):
        asyncio.run(httpx.AsyncClient(verify=context).get(url))
