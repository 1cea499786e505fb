"""
One short conversation, in which each side sends a greeting and then reads to the end.

A side is a function from a connected socket to an Outcome. ours() and serving() make one from a
context, and peers.py makes them from Python's ssl.
"""

import concurrent.futures
import contextlib
import re
import socket
import types

import tlssep
from support import PATIENCE

GREETING = b"hello\n"


class Outcome(types.SimpleNamespace):
    """error (or None), the bytes received, and the facts that the side knows, by name."""

    def __init__(self, **facts):
        super().__init__(**{"error": None, "received": b"", **facts})

    @property
    def ok(self):
        return self.error is None and self.received == GREETING


def ours(context, expected_name=None, **options):
    """The client's side, by tlssep_start(). It tries to move data whatever the handshake gave."""

    def side(sock):
        outcome = Outcome()
        try:
            with context.start(sock, expected_name=expected_name, **options) as connection:
                converse(connection, outcome)
        except tlssep.Error as error:
            outcome.error = error
        return outcome

    return side


def serving(context, flags=0, **options):
    return ours(context, flags=flags | tlssep.SERVER, **options)


def converse(connection, outcome):
    connection.settimeout(tlssep.READ | tlssep.WRITE | tlssep.CLOSE, PATIENCE * 1000)
    try:
        connection.write(GREETING)
        vars(outcome).update(connection.facts())
        connection.shutdown()
    except tlssep.Error:
        with contextlib.suppress(tlssep.Error):
            outcome.received = connection.read()
        raise
    while data := connection.read():
        outcome.received += data


def explain(link, context, server, expected_name="a.test", **options):
    """A TLSSEP_EXPLAIN handshake: its error, chain, lines (as lists) and votes (by method)."""
    served = link.serve(server)
    outcome = Outcome()
    options |= {"expected_name": expected_name, "flags": tlssep.EXPLAIN}
    with context.start(link.connect(), **options) as trial:
        try:
            trial.handshake()
        except tlssep.Error as error:
            outcome.error = error
        outcome.chain = trial.info(tlssep.Info.PEER_CHAIN)
        text = trial.info(tlssep.Info.EXPLANATION).decode("ascii")
        with contextlib.suppress(tlssep.Error):
            trial.close()
    assert served.result().received == b""
    outcome.lines = [line.split("\t") for line in text.splitlines()]
    outcome.votes = {line[1]: line[2] for line in outcome.lines if line[0] == "vote"}
    return outcome


class Fed:
    """Carries the ciphertext of a NO_SOCKET connection over a blocking socket."""

    def __init__(self, connection, sock):
        self.connection, self.sock = connection, sock
        sock.settimeout(PATIENCE)

    def feed(self, data=b""):
        again = True
        while again:
            consumed, produced, again = self.connection.feed(data)
            data = data[consumed:]
            if produced:
                self.sock.sendall(produced)

    def complete(self, call):
        """Feeds until the call no longer gives AGAIN."""
        self.feed()
        while True:
            try:
                return call()
            except tlssep.Error as error:
                if error.status != tlssep.Status.AGAIN:
                    raise
            data = self.sock.recv(65536)
            assert data, "the peer closed its socket"
            self.feed(data)

    def read(self):
        return self.complete(self.connection.read)

    def finish(self):
        """Sends close_notify, and waits for the peer's."""
        try:
            self.connection.shutdown()
        except tlssep.Error as error:
            assert error.status == tlssep.Status.AGAIN
        assert self.read() == b""


class Link:
    """A loopback port on which two sides meet."""

    def __init__(self, host="127.0.0.1"):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.listener = socket.create_server((host, 0), family=family)
        self.listener.settimeout(PATIENCE)
        self.address = self.listener.getsockname()[:2]
        self.port = self.address[1]
        self._threads = concurrent.futures.ThreadPoolExecutor()

    def close(self):
        self._threads.shutdown()
        self.listener.close()

    def connect(self):
        return socket.create_connection(self.address)

    def serve(self, side):
        """Gives the next connection to side, in the background. Returns a future."""

        def accept():
            with self.listener.accept()[0] as sock:
                return side(sock)

        return self._threads.submit(accept)

    def meet(self, client, server):
        """Gives the client's outcome and the server's."""
        served = self.serve(server)
        with self.connect() as sock:
            outcome = client(sock)
        return outcome, served.result(2 * PATIENCE)

    def succeeds(self, client, server):
        outcomes = self.meet(client, server)
        assert all(outcome.ok for outcome in outcomes), [(o.error, o.received) for o in outcomes]
        return outcomes

    def client_refuses(self, client, server, status, pattern):
        """Our client fails as stated, and no byte of application data moves either way."""
        outcomes = self.meet(client, server)
        _check_refusal(outcomes[0], outcomes[1], status, pattern)
        return outcomes

    def server_refuses(self, client, server, status, pattern):
        outcomes = self.meet(client, server)
        _check_refusal(outcomes[1], outcomes[0], status, pattern)
        return outcomes


def _check_refusal(refuser, other, status, pattern):
    check_error(refuser.error, status, pattern)
    assert other.error is not None
    assert (refuser.received, other.received) == (b"", b"")


def check_error(error, status, pattern):
    assert error is not None, f"expected {status.name}, but it succeeded"
    assert error.status == status, str(error)
    assert re.search(pattern, error.detail), f"{error.detail!r} does not match {pattern!r}"
    assert error.detail.isprintable()


@contextlib.contextmanager
def fails(status, pattern):
    """The block must raise tlssep.Error with this status and a detail that matches."""
    caught = Outcome()
    try:
        yield caught
    except tlssep.Error as error:
        caught.error = error
    check_error(caught.error, status, pattern)
