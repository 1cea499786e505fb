"""The service of a scratch install, and the decorator's processes there."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

from installs import DECORATOR, ENVIRONMENT, PREFIX
from support import PATIENCE, wait_until

SOCKET = PREFIX / "var/run/tlssep/socket"
ROLES = ("spawner", "keeper", "worker")


def processes(install, role=""):
    """The ids of the live processes called tlssep-ROLE in this install, and in no other."""
    namespace = os.readlink(install.outside("/").parent / "ns/mnt")
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            named = (process / "comm").read_bytes().startswith(f"tlssep-{role}".encode())
            if named and os.readlink(process / "ns/mnt") == namespace:
                found.append(int(process.name))
    return found


def await_none(install):
    """Decorators end a moment after their callers."""
    wait_until(lambda: not any(processes(install, role) for role in ROLES), "decorators to end")


def spare(install, listener, other_than=None):
    """Waits for the listener's spare to be ready, and gives its id."""

    def ready():
        for pid in processes(install, "spare"):
            with contextlib.suppress(OSError):
                if pid != other_than and status(pid)["PPid"] == [str(listener.pid)]:
                    return pid
        return None

    return wait_until(ready, "a spare")


def status(pid):
    """/proc/PID/status, with each value as a list of words."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name.rstrip(":"): words for name, *words in map(str.split, lines)}


def connect(install, path=SOCKET):
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    sock.settimeout(PATIENCE)
    try:
        sock.connect(str(install.outside(path)))
    except OSError:
        sock.close()
        raise
    return sock


@contextlib.contextmanager
def listening(install, *arguments, path=SOCKET, stale=False, launcher=(), stderr=None):
    """Runs the service for the length of the block. With stale, its socket stays behind."""

    def ready():
        assert process.poll() is None, f"the service exited with {process.returncode}"
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            with connect(install, path) as sock:
                sock.shutdown(socket.SHUT_WR)
                return sock.recv(4096)
        return False

    install.mkdir(path.parent)
    command = [*launcher, *install.command(DECORATOR, "--listen", path, *arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stderr": stderr}
    with subprocess.Popen(command, env=ENVIRONMENT, **streams) as process:
        try:
            wait_until(ready, "the service")
            yield process
        finally:
            process.terminate()
            if not stale:
                install.outside(path).unlink(missing_ok=True)
