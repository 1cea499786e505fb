"""Waiting, running programs, and finding a decorator's processes."""

import contextlib
import ctypes
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PATIENCE = 30  # seconds; only a failing test waits this long
RELOAD_TIME = 2  # seconds within which a change must apply to new handshakes
LONG = os.environ.get("TLSSEP_TEST_LONG") == "1"


def wait_until(condition, what, patience=PATIENCE):
    """Gives the first true value of condition()."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def outlive(prepare):
    """
    Calls prepare(life), which uses things that last that many seconds, and waits until they have
    run out. Gives its result. If they ran out under it, as on a busy machine, it gets longer.
    """
    for life in (2, 8, PATIENCE):
        began = time.time()
        try:
            result = prepare(life)
        except Exception:
            if time.time() < began + life - 1 or life == PATIENCE:
                raise
        else:
            time.sleep(life + 1)
            return result


def run(*command, env=None, input=b"", check=True, timeout=4 * PATIENCE, cwd=None):
    """Runs a program with env added to ours. Its stderr is repeated, for sanitizer reports."""
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        input=input,
        capture_output=True,
        check=False,
        timeout=timeout,
        cwd=cwd,
    )
    sys.stderr.write(result.stderr.decode(errors="replace"))
    if check:
        output = result.stdout[-4000:].decode(errors="replace")
        assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{output}"
    return result


def replace(path, data):
    """Changes a file in one step, as a careful administrator does."""
    fresh = path.with_name(path.name + ".new")
    fresh.write_bytes(data.encode() if isinstance(data, str) else data)
    fresh.replace(path)


class Watch:
    """The names of the files in a directory that any process opens or creates, from inotify."""

    OPEN, CREATE = 0x20, 0x100

    def __init__(self, directory, events):
        libc = ctypes.CDLL(None)
        self.events = open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0)
        assert libc.inotify_add_watch(self.events.fileno(), bytes(directory), events) >= 0

    def take(self):
        data, names = self.events.read() or b"", set()
        while data:
            end = 16 + struct.unpack_from("iIII", data)[3]
            names.add(data[16:end].rstrip(b"\0").decode())
            data = data[end:]
        return names - {""}


def decorator_processes(marker, role=""):
    """The ids of the processes called tlssep-ROLE whose command line holds marker, a path."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            named = (process / "comm").read_bytes().startswith(f"tlssep-{role}".encode())
            if named and os.fsencode(marker) in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    return found
