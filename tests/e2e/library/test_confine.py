"""examples/confine: TLS gets through, and nothing else does."""

import ctypes
import os
import select
import socket
import subprocess
import sys
import tempfile

import pytest

from conversation import GREETING
from peers import Server
from support import PATIENCE

# Tries each way out, all towards the test's own sockets, files and idle process. Names those that
# worked on standard error.
ESCAPES = """
import ctypes, os, socket, sys
tcp, udp, inherited, bystander = map(int, sys.argv[1:5])
home, libc = sys.argv[5], ctypes.CDLL(None)

def call(*arguments):
    if libc.syscall(*arguments) < 0:
        raise OSError

def write(path, flags=0):
    os.write(os.open(f"{home}/{path}", os.O_WRONLY | flags), b"clear")

escapes = {
    "tcp": lambda: socket.create_connection(("127.0.0.1", tcp)).send(b"clear"),
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"clear", ("127.0.0.1", udp)),
    "unix": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"clear", home + "/s"),
    "pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"clear", home + "/s"),
    "inherited": lambda: os.write(inherited, b"clear"),
    "file": lambda: write("file"),
    "new-file": lambda: write("new", os.O_CREAT),
    "fifo": lambda: write("fifo"),
    "memory": lambda: open(f"/proc/{bystander}/mem", "rb"),
    "descriptor": lambda: call(438, os.pidfd_open(bystander), 0, 0),
    "child": lambda: call(-1) if os.system(f"echo clear 2>&- >>{home}/file") else None,
}
for name, escape in escapes.items():
    try:
        escape()
        print(name, file=sys.stderr)
    except OSError:
        pass
print("survived")
"""


@pytest.fixture
def confine(build, configure, ca, link):
    if ctypes.CDLL(None).syscall(444, None, 0, 1) < 1:
        pytest.skip("the kernel has no Landlock")
    program = build.directory / "examples/confine/confine"
    env = os.environ | configure(capath=ca.certpath).env

    def confine(*command, **arguments):
        line = [str(word) for word in (program, f"127.0.0.1:{link.port}", *command)]
        # A pipe would stay open for as long as a decorator under a sanitizer lives.
        with tempfile.TemporaryFile() as errors:
            arguments.setdefault("stderr", errors)
            result = subprocess.run(line, env=env, timeout=PATIENCE, check=False, **arguments)
            errors.seek(0)
            result.stderr = errors.read()
        return result

    return confine


def test_program_talks_through_tls(confine, link, leaf):
    served = link.serve(Server(leaf))
    result = confine("sh", "-c", "head -n 1 | tr a-z A-Z")
    outcome = served.result(PATIENCE)
    assert (result.returncode, outcome.error, outcome.received) == (0, None, GREETING.upper())


def test_program_never_starts_for_an_impostor(confine, link, other_ca):
    served = link.serve(Server(other_ca.issue("127.0.0.1")))
    result = confine("sh", "-c", "echo started >&2")
    assert (result.returncode, served.result(PATIENCE).received) == (1, b"")
    assert b"started" not in result.stderr


def test_socket_on_standard_error_is_refused(confine):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert confine("true", stderr=theirs).returncode == 2
        assert b"not a socket" in ours.recv(1000)


def test_no_other_way_out(confine, cleanup, link, leaf, tmp_path_factory):
    home = tmp_path_factory.mktemp("c")
    tcp = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    udp = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    unix = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    unix.bind(str(home / "s"))
    ours, inherited = map(cleanup.enter_context, socket.socketpair())
    os.mkfifo(home / "fifo")
    fifo = cleanup.enter_context(open(home / "fifo", "r+b", buffering=0))
    (home / "file").touch()
    # It has no capabilities that the program lacks, and lets anyone of its user trace it.
    idle = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1)); print(); input()"
    plain = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    bystander = subprocess.Popen([*plain, sys.executable, "-uSc", idle], **pipes)
    cleanup.callback(bystander.communicate, b"\n")
    bystander.stdout.readline()

    numbers = [tcp.getsockname()[1], udp.getsockname()[1], inherited.fileno(), bystander.pid]
    command = [sys.executable, "-BSc", ESCAPES, *map(str, numbers), str(home)]
    ends = [tcp, udp, unix, ours, fifo]

    served = link.serve(Server(leaf))
    result = confine(*command, pass_fds=[inherited.fileno()])
    assert (result.returncode, result.stderr) == (0, b"")
    assert served.result(PATIENCE).received == b"survived\n"
    assert select.select(ends, [], [], 0)[0] == []
    assert ((home / "file").read_bytes(), (home / "new").exists()) == (b"", False)

    # Every one of them works for the same program unconfined.
    free = subprocess.run(
        [*plain, *command], pass_fds=[inherited.fileno()], capture_output=True, check=True
    )
    assert len(free.stderr.split()) == ESCAPES.count("lambda"), free.stderr
    assert select.select(ends, [], [], 0)[0] == ends
