"""
Once a sender has closed, a slow reader still gets all its bytes, on every route that they can take.

A test sends on all the routes at once, since its time goes into waiting.
"""

import concurrent.futures
import contextlib
import os
import random
import select
import socket
import ssl
import time

import pytest

import peers
from proxy import unix_listener
from support import LONG, PATIENCE, decorator_processes, wait_until

STALL_TIMEOUT = 2
DATA = random.Random(1).randbytes(16 << 20)
RING_LOAD = 450_000  # more than the sockets below hold, and less than a ring


def narrow(sock):
    """With small buffers, bytes stay with the worker, and a slow reader's progress shows soon."""
    for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
        sock.setsockopt(socket.SOL_SOCKET, option, 16384)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 4096)
    sock.settimeout(PATIENCE)
    return sock


def fill_and_close(plain):
    """Sends until the path is full, and gives how much that took."""
    sent = 0
    plain.settimeout(0.1)
    with plain, contextlib.suppress(TimeoutError):
        while sent < len(DATA):
            sent += plain.send(DATA[sent : sent + 65536])
    return sent


def send_and_notify(tls, size):
    tls.sendall(DATA[:size])
    assert select.select([], [tls], [], PATIENCE)[1], "no room for close_notify"
    tls.setblocking(False)
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.unwrap()
    return size


class Routes:
    """Each route gives the socket of the reader, and how much was sent before the close."""

    def __init__(self, request):
        self.fixture = request.getfixturevalue
        self.cleanup, self.link = self.fixture("cleanup"), self.fixture("link")
        self.server = peers.Server(self.fixture("leaf"))
        self.context = self.fixture("init")(self.fixture("config"))
        self.sockets = self.fixture("sockets")
        self.proxies = []
        narrow(self.link.listener)

    def keep(self, sock):
        sock.settimeout(PATIENCE)
        return self.cleanup.enter_context(sock)

    def connect(self, address):
        sock = narrow(socket.socket())
        sock.connect(address)
        return sock

    def accept_tls(self):
        return self.keep(self.server.wrap(self.link.listener.accept()[0]))

    def open(self):
        connection = self.context.start(self.connect(self.link.address), expected_name="a.test")
        return connection, self.accept_tls()

    def close(self):
        connection, tls = self.open()
        connection.write(DATA[:RING_LOAD])
        connection.setnonblock()
        connection.close()
        return tls, RING_LOAD

    def exit(self):
        if (child := os.fork()) == 0:
            try:
                connection = self.context.connect(self.connect(self.link.address), "a.test")
                connection.write(DATA[:RING_LOAD])
            finally:
                os._exit(0)
        tls = self.accept_tls()
        os.waitpid(child, 0)
        return tls, RING_LOAD

    def detached(self):
        connection, tls = self.open()
        return tls, self.keep(connection.detach())

    def relayed(self):
        connection, tls = self.open()
        ours, theirs = socket.socketpair()
        connection.relay(theirs)
        return tls, self.keep(ours)

    def served(self):
        path = self.sockets / f"backend-{len(self.proxies)}"
        backend = unix_listener(self.cleanup, path)
        self.proxies.append(self.fixture("serve")(path))
        tls = self.fixture("client").wrap(self.connect(self.proxies[-1].address))
        return self.keep(tls), self.keep(backend.accept()[0])

    def tunnelled(self):
        path = self.sockets / f"listener-{len(self.proxies)}"
        self.proxies.append(self.fixture("listen")(f"127.0.0.1:{self.link.port}", host=path))
        plain = self.proxies[-1].plain()
        return self.accept_tls(), plain

    def inwards(self, route):
        tls, plain = route()
        # A detached socket holds more than the others, so it needs more to leave some behind.
        spare = plain.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) * 3 // 4
        return plain, send_and_notify(tls, RING_LOAD + spare)

    def outwards(self, route):
        tls, plain = route()
        return tls, fill_and_close(plain)

    def each(self):
        """Opens the routes one by one, and gives each with its name."""
        for route in (self.served, self.tunnelled, self.detached, self.relayed):
            yield f"{route.__name__}, inwards", *self.inwards(route)
            yield f"{route.__name__}, outwards", *self.outwards(route)
        yield "close", *self.close()
        yield "exit", *self.exit()


def receive(reader, size):
    received = bytearray()
    while len(received) < size and (data := reader.recv(size - len(received))):
        received += data
    return bytes(received)


def check_all_arrives(routes, pauses):
    """Each reader takes a little after each pause, and then the rest."""

    def read(name, reader, size):
        received = b""
        for pause in pauses:
            time.sleep(pause)
            received += receive(reader, 20_000)
        received += receive(reader, size - len(received))
        assert len(received) == size, name
        assert received == DATA[:size], name
        if name == "exit":
            with pytest.raises(ssl.SSLError):
                reader.recv(1)
        else:
            assert reader.recv(1) == b"", name

    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        for reading in [threads.submit(read, *transfer) for transfer in routes.each()]:
            reading.result()


@pytest.fixture
def impatient(config, ca, leaf):
    return config.write(capath=ca.certpath, stall_timeout=STALL_TIMEOUT, **leaf.as_server)


def test_progress_renews_the_stall_timeout(impatient, request):
    check_all_arrives(Routes(request), [0.25] * 18)
    assert not impatient.log.matching("cut the connection")


@pytest.mark.skipif(not LONG, reason="waits 40 seconds; set TLSSEP_TEST_LONG=1")
def test_a_long_pause_loses_nothing(request):
    check_all_arrives(Routes(request), [40])


def test_a_stall_is_cut_and_logged(impatient, request):
    routes = Routes(request)
    transfers = list(routes.each())
    line = rf"cut the connection with .* none was taken for {STALL_TIMEOUT} seconds .stall_timeout"
    wait_until(lambda: len(impatient.log.matching(line)) == len(transfers), "each cut in the log")

    # The readers still hold their sockets, and that keeps no process alive.
    routes.context.terminate()
    for proxy in routes.proxies:
        proxy.process.terminate()
    wait_until(lambda: not decorator_processes(impatient.path), "the decorators to end")
    for name, reader, size in transfers:
        if isinstance(reader, ssl.SSLSocket) or name.startswith("detached"):
            with pytest.raises((ssl.SSLError, ConnectionResetError)):
                receive(reader, size + 1)
