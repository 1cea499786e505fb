"""A running tlssep serve or tlssep connect --listen, and checks on its sockets."""

import contextlib
import os
import re
import select
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from conversation import GREETING
from support import PATIENCE, wait_until


def connect_to(address):
    if isinstance(address, tuple):
        return socket.create_connection(address, PATIENCE)
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(PATIENCE)
    sock.connect(str(address))
    return sock


def is_listening(address):
    """Without connecting, which the backend would see."""
    if isinstance(address, tuple):
        tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
        return re.search(f":{address[1]:04X} 0+:0000 0A ", tables)
    return re.search(f" 00010000 .* {address}$", Path("/proc/net/unix").read_text(), re.MULTILINE)


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def has_client(listener):
    return bool(select.select([listener], [], [], 0)[0])


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "a process to stop")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 20), b""))


def check_cut(sock):
    """Nothing comes, and neither does a clean end."""
    with pytest.raises(OSError) as cut:
        sock.recv(1)
    assert not isinstance(cut.value, TimeoutError)


def check_both_ways(one, other):
    for sender, receiver in [(one, other), (other, one)]:
        sender.sendall(GREETING)
        assert receiver.recv(100) == GREETING


class Proxy:
    """A running command. It listens at self.address, and its stderr is self.log."""

    def __init__(self, cleanup, command, env, address, log, **popen):
        self.cleanup, self.address, self._log = cleanup, address, log
        with open(log, "w") as stderr:
            self.process = subprocess.Popen(
                list(map(str, command)), env=os.environ | env, stderr=stderr, **popen
            )
        cleanup.callback(self._end)
        wait_until(lambda: is_listening(address) or self.process.poll() is not None, "listening")
        assert self.process.poll() is None, self.log

    def _end(self):
        self.process.kill()
        self.process.wait()
        assert "Sanitizer" not in self.log and "runtime error" not in self.log

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        wait_until(lambda: re.search(pattern, self.log), f"{pattern!r} on stderr")

    def plain(self):
        return self.cleanup.enter_context(connect_to(self.address))

    def tls(self, client, **arguments):
        return self.cleanup.enter_context(client.wrap(self.plain(), **arguments))

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


def unix_listener(cleanup, path, backlog=16):
    listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=backlog)
    listener.settimeout(PATIENCE)
    return cleanup.enter_context(listener)


def full_listener(cleanup):
    """Drops every SYN until its one queued connection has been accepted."""
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    listener.settimeout(PATIENCE)
    cleanup.enter_context(connect_to(listener.getsockname()))
    return listener


def fields(data):
    found = {}
    while data:
        kind, size = struct.unpack("!BH", data[:3])
        found[kind], data = data[3 : 3 + size], data[3 + size :]
    return found


def read_proxy_header(sock):
    """Gives the family and the rest."""
    signature, command, family, size = struct.unpack("!12sBBH", sock.recv(16))
    assert (signature, command) == (b"\r\n\r\n\0\r\nQUIT\n", 0x21)
    return family, sock.recv(size)
