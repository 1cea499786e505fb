"""The decorator that tlssep run starts ahead of the program: who gets it, and what is left over."""

import os
import sys

import pytest

from run_clients import PAGE, script
from support import decorator_processes, run, wait_until

pytest_plugins = ["run_clients"]

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

PROGRAM = """
import ctypes, os, select, socket, struct, sys, threading, time

def now():
    return time.monotonic() * 1000

def address():
    deadline = int(os.environ["TLSSEP_HEAD_START"])
    files = [os.stat(os.environ[name]) for name in ("TLSSEP_DECORATOR", "TLSSEP_CONFIG")]
    words = [f"{os.getpid():x}", f"{deadline:x}", *(f"{f.st_dev:x}.{f.st_ino:x}" for f in files)]
    return f"\\0tlssep-{'-'.join(words)}".ljust(108, "\\0")

def claim(name):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as holder:
        try:
            holder.connect(name)
            return len(socket.recv_fds(holder, 1, 1)[1])
        except ConnectionError:
            return 0

def in_child(function):
    if os.fork() == 0:
        os._exit(function())
    return os.waitstatus_to_exitcode(os.wait()[1])

def add_a_filter(libc):
    allow_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
    assert libc.prctl(22, 2, struct.pack("HP", 1, ctypes.addressof(allow_all)), 0, 0) == 0

def as_another_user(function):
    os.seteuid(1)
    function()
    os.seteuid(0)

def report(*results):
    print(*results, "late" if now() > int(os.environ["TLSSEP_HEAD_START"]) else "")
"""


def in_time(under, code, **arguments):
    """What the code reports, from a run that a busy machine has not held up past the deadline."""

    def attempt():
        words = under(sys.executable, "-I", "-S", "-c", PROGRAM + code, **arguments).stdout.split()
        return b"late" not in words and words

    return [int(word) for word in wait_until(attempt, "a run that is in time")]


def test_the_program_gets_it_once(under):
    assert in_time(under, "report(claim(address()), claim(address()))") == [1, 0]


def test_another_process_does_not_get_it(under):
    code = "name = address(); report(in_child(lambda: claim(name)), claim(name))"
    assert in_time(under, code) == [0, 1]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param("os.setresuid(1, 0, 0)", marks=as_root),
        pytest.param("os.setresgid(1, 0, 0)", marks=as_root),
        pytest.param("os.setgroups([1])", marks=as_root),
        pytest.param("os.chroot('/usr')", marks=as_root),
        pytest.param("assert libc.prctl(24, 1, 0, 0, 0) == 0  # PR_CAPBSET_DROP", marks=as_root),
        pytest.param("assert libc.unshare(0x20000) == 0  # CLONE_NEWNS", marks=as_root),
        pytest.param("assert libc.unshare(0x10000000) == 0  # CLONE_NEWUSER", marks=as_root),
        pytest.param("add_a_filter(libc)", marks=as_root),
        "assert libc.prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS",
    ],
)
def test_a_program_that_has_changed_its_standing_does_not_get_it(under, change):
    code = f"name, libc = address(), ctypes.CDLL(None)\n{change}\nreport(claim(name))"
    assert in_time(under, code) == [0]


def test_it_is_given_up_at_the_deadline(under):
    code = "time.sleep(max(0, int(os.environ['TLSSEP_HEAD_START']) - now()) / 1000 + 0.1)\n"
    code += "print(claim(address()))"
    assert under(sys.executable, "-I", "-S", "-c", PROGRAM + code).stdout == b"0\n"


HANDSHAKE = """
import ssl
try:
    tls = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), False, "a.test")
    tls.do_handshake()
except ssl.SSLWantReadError:
    began = 1
except ssl.SSLError:
    began = 0
"""


def test_the_first_handshake_takes_it(under):
    assert in_time(under, HANDSHAKE + "report(began, claim(address()))") == [1, 0]


def test_a_program_that_asks_for_another_policy_leaves_it(under, configure):
    code = f"name = address(); os.environ['TLSSEP_CONFIG'] = '{configure().env['TLSSEP_CONFIG']}'"
    assert in_time(under, code + HANDSHAKE + "report(began, claim(name))") == [1, 1]


@pytest.mark.parametrize(
    ("listen", "greeted"),
    [("{}()", 1), ("in_child({})", 0), pytest.param("as_another_user({})", 0, marks=as_root)],
)
def test_only_a_socket_that_the_process_made_is_believed(under, listen, greeted):
    """What the listener gives hangs up, so even a program that believes it must start its own."""
    code = f"""
os.environ["TLSSEP_HEAD_START"] = str(int(now()) + 30000)
listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
listener.bind(address())
{listen.format("(lambda: listener.listen() or 0)")}
ours, gift = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
ours.shutdown(socket.SHUT_WR)
def give():
    socket.send_fds(listener.accept()[0], [b"x"], [gift.fileno()])
threading.Thread(target=give, daemon=True).start()
{HANDSHAKE}
report(began, len(select.select([ours], [], [], 0)[0]))
"""
    assert in_time(under, code) == [1, greeted]


@pytest.mark.parametrize(
    ("before", "made"),
    [
        ("pass", True),
        ("os.close(0)", True),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", False),
        ("ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER", False),
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])", False),
        ("resource.setrlimit(resource.RLIMIT_NPROC, (999, 999))", False),
        pytest.param("sys.argv[1:1] = ['unshare', '--pid', '--fork']", False, marks=as_root),
    ],
)
def test_none_is_made_where_it_would_show_or_not_pay(under, before, made):
    code = (
        f"import ctypes, os, resource, signal, sys\n{before}\nos.execvp(sys.argv[1], sys.argv[1:])"
    )
    output = run(sys.executable, "-c", code, *under.command("env")).stdout
    assert (b"TLSSEP_HEAD_START=" in output) == made


def test_the_program_finds_no_child_and_no_descriptor_of_ours(under):
    look = [
        "sh",
        "-c",
        "read -r children </proc/$$/task/$$/children; echo $children; ls /proc/$$/fd",
    ]
    assert under(*look).stdout == run(*look).stdout


def test_nothing_outlives_a_program_without_tls(under):
    under("true")
    marker = under.config.env["TLSSEP_CONFIG"]
    wait_until(lambda: not decorator_processes(marker), "the decorator to end")


def test_a_fault_in_the_policy_is_told_at_the_first_handshake(launcher, site, leaf):
    broken = launcher(verification="nonsense")
    assert broken("true").stderr == b""
    result = broken(*script("urllib", "localhost", site(leaf).port), check=False)
    assert PAGE not in result.stdout and b"nonsense" in result.stderr
