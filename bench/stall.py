"""The worst round trip of an established connection, while tlssep serve is busy with handshakes."""

import multiprocessing
import os
import signal
import socket
import ssl
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from measure import TIME_LIMIT, Failure, Sample, descendants, running
from plan import Command
from policy import make_keys, tlssep_config
from rows import Row

PAUSE = 0.002  # seconds between round trips


def connect_when_listening(path: Path) -> socket.socket:
    deadline = time.monotonic() + TIME_LIMIT
    while time.monotonic() < deadline:
        sock = socket.socket(socket.AF_UNIX)
        if sock.connect_ex(str(path)) == 0:
            sock.settimeout(TIME_LIMIT)
            return sock
        sock.close()
        time.sleep(0.01)
    raise Failure("tlssep serve does not listen")


def send_hello(client: ssl.SSLContext, path: Path) -> ssl.SSLSocket:
    tls = client.wrap_socket(connect_when_listening(path), do_handshake_on_connect=False)
    tls.setblocking(False)
    with suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    tls.settimeout(TIME_LIMIT)
    return tls


def shake_hands_at_once(client: ssl.SSLContext, path: Path, count: int) -> None:
    for tls in [send_hello(client, path) for _ in range(count)]:
        tls.do_handshake()


def shake_hands_slowly(client: ssl.SSLContext, path: Path, row: Row, keeper: int) -> None:
    """The keeper is stopped for each handshake. To the worker, that is a slow key."""
    for _ in range(row.number("count")):
        os.kill(keeper, signal.SIGSTOP)
        try:
            tls = send_hello(client, path)
            time.sleep(row.number("delay") / 1000)
        finally:
            os.kill(keeper, signal.SIGCONT)
        tls.do_handshake()


def find_keeper(config: Path) -> int:
    for pid in descendants():
        with suppress(OSError):
            is_keeper = Path(f"/proc/{pid}/comm").read_text() == "tlssep-keeper\n"
            if is_keeper and bytes(config) in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
    raise Failure("the keeper cannot be found")


def round_trip(tls: ssl.SSLSocket, plain: socket.socket) -> float:
    began = time.perf_counter()
    tls.sendall(b"x")
    plain.sendall(plain.recv(1))
    if tls.recv(1) != b"x":
        raise Failure("the established connection has ended")
    return time.perf_counter() - began


def measure_stall(build: Path, files: Path, row: Row) -> Sample:
    keys = make_keys(files, row.key)
    config = tlssep_config(files, row, keys, "")
    client = ssl.create_default_context(cafile=keys.ca)
    client.check_hostname = False
    path = files / "stall.socket"
    environment = {
        "TLSSEP_CONFIG": str(config),
        "TLSSEP_DECORATOR": str(build / "decorator/tlssep-decorator"),
    }

    with ExitStack() as stack:
        # The other clients stay in the backlog of this listener.
        backend = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
        backend.settimeout(TIME_LIMIT)
        target = f"127.0.0.1:{backend.getsockname()[1]}"
        argv = [str(build / "cli/tlssep"), "serve", str(path), target]
        stack.enter_context(running(Command(argv, environment)))
        tls = stack.enter_context(client.wrap_socket(connect_when_listening(path)))
        plain = stack.enter_context(backend.accept()[0])
        round_trip(tls, plain)

        processes = multiprocessing.get_context("fork")
        if row.has("delay"):
            slowly = (client, path, row, find_keeper(config))
            others = processes.Process(target=shake_hands_slowly, args=slowly)
        else:
            at_once = (client, path, row.number("count"))
            others = processes.Process(target=shake_hands_at_once, args=at_once)
        others.start()
        worst = round_trip(tls, plain)
        while others.is_alive():
            worst = max(worst, round_trip(tls, plain))
            time.sleep(PAUSE)
        if others.exitcode != 0:
            raise Failure("a handshake failed")
    return Sample(worst, None)
