"""The setuid decorator, started in states that its caller arranged."""

import signal
import sys
from pathlib import Path

import pytest

import service
from conversation import fails
from installs import DECORATOR, SYSCONFDIR
from peers import Client
from tlssep import Status

# The library starts $TLSSEP_DECORATOR, so this stands between it and the real one. It runs as the
# caller, and changes only itself.
LAUNCHER = """#!{python} -BS
import ctypes, os, resource, signal
from resource import *
libc = ctypes.CDLL(None)
argv, env = [b"tlssep-decorator"], []
def limit(which, value):
    setrlimit(which, (value, value))
vector = lambda words: (ctypes.c_char_p * (len(words) + 1))(*words)
{state}
libc.execve(b"{decorator}", vector(argv), vector(env))
"""
IGNORED = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ}
TIMERS = """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF])
for timer in signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF:
    signal.setitimer(timer, 0.001, 0.001)
"""

USUAL = {
    "nothing odd": "",
    "no arguments": "argv = []",
    "a name full of escapes": r'argv = [b"\x1b[2J%n%s\n" * 1000]',
    "closed standard descriptors": "os.closerange(0, 3)",
    "closed standard error": "os.close(2)",
    "standard descriptors on the channel": "for fd in range(3): os.dup2(3, fd)",
    "many descriptors": "for fd in range(4, 900): os.dup2(0, fd)",
    "umask 0": "os.umask(0)",
    "umask 777": "os.umask(0o777)",
    "a directory that is gone": "os.mkdir(d := '/dev/shm/gone'); os.chdir(d); os.rmdir(d)",
    "signals ignored": "for number in range(1, 65): libc.signal(number, ctypes.c_void_p(1))",
    "signals blocked and pending": """
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    os.kill(os.getpid(), number)
""",
    "timers": TIMERS,
    "a low soft limit on descriptors": "setrlimit(RLIMIT_NOFILE, (8, 1024))",
    "few descriptors": "limit(RLIMIT_NOFILE, 16)",
    "no file size": "limit(RLIMIT_FSIZE, 0)",
    "no locked memory": "limit(RLIMIT_MEMLOCK, 0)",
    "no queued signals": "limit(RLIMIT_SIGPENDING, 0)",
    "a small stack": "limit(RLIMIT_STACK, 256 << 10)",
    "core dumps": "limit(RLIMIT_CORE, getrlimit(RLIMIT_CORE)[1])",
    "no address randomisation": "libc.personality(0x0040000 | 0x0400000)",
}

REFUSED = {
    "a library to preload": ('env = [b"LD_PRELOAD=absent.so", b"A=1"]', "INVALID", "environment"),
    "AES-NI masked": ('env = [b"OPENSSL_ia32cap=0"]', "INVALID", "empty environment"),
    "another OpenSSL policy": ('env = [b"OPENSSL_CONF=/dev/null"]', "INVALID", "environment"),
    "a variable with no value": ('env = [b"x", b""]', "INVALID", "empty environment"),
    "an option with no value": ('argv += [b"--config"]', "LOST", "without a word"),
    "too few descriptors": ("limit(RLIMIT_NOFILE, 8)", "LIMIT", "RLIMIT_NOFILE of 16"),
    "no processes": ("limit(RLIMIT_NPROC, 0)", "LIMIT", "cannot start the decorator"),
    "too little memory to load": ("limit(RLIMIT_AS, 2 << 20)", "LOST", "without a word"),
}


@pytest.fixture
def start(install, leaf):
    install.configure(users="alice", **install.identity(leaf))
    service.await_none(install)

    def start(state):
        text = LAUNCHER.format(python=sys.executable, state=state, decorator=DECORATOR)
        launcher = install.put(SYSCONFDIR / "launcher", text, 0o755)
        return install.app("alice", env={"TLSSEP_DECORATOR": str(launcher)})

    return start


def signals(mask):
    """Without the two that the C library keeps for itself."""
    return {number for number in signal.valid_signals() if int(mask[0], 16) >> number - 1 & 1}


@pytest.mark.parametrize("state", USUAL.values(), ids=USUAL)
def test_behaves_as_usual(install, link, ca, start, state):
    app = start(state)
    assert link.succeeds(Client(ca), app.server())[1].mode == "setuid"

    pids = service.processes(install)
    assert len(pids) == 3
    for pid in pids:
        facts = service.status(pid)
        assert facts["Umask"] == ["0077"]
        assert (signals(facts["ShdPnd"]), signals(facts["SigIgn"])) == (set(), IGNORED)
        assert signals(facts["SigBlk"]) <= {signal.SIGCHLD}
        process = Path(f"/proc/{pid}")
        assert [(process / f"fd/{fd}").readlink().name for fd in range(3)] == ["null"] * 3
        assert len(list((process / "fd").iterdir())) < 16
        assert str((process / "cwd").readlink()) == "/"
        assert (process / "personality").read_text() == "00000000\n"
        assert "Max core file size 0 0" in " ".join((process / "limits").read_text().split())


@pytest.mark.parametrize(("state", "status", "message"), REFUSED.values(), ids=REFUSED)
def test_exits_with_an_error(install, start, state, status, message):
    with fails(Status[status], message):
        start(state)
    service.await_none(install)


@pytest.mark.parametrize("redirection", ["", "3</dev/null", "<&- >&- 3<&-"])
def test_run_by_hand_it_says_what_it_is(install, redirection):
    result = install.run("sh", "-c", f"exec {DECORATOR} {redirection}", user="alice", check=False)
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"libtlssep starts this program itself" in result.stderr
