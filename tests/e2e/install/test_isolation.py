"""Where the secrets are during a live connection, and who can get at those processes."""

import contextlib
import resource
import sys
import types

import pytest

import memory_scan
import service
from conversation import GREETING
from installs import DECORATOR, USERS
from peers import Client
from support import PATIENCE, wait_until
from tlssep import Error, Mode

# Each attempt on each process, as "ATTEMPT ERRNO". Signal 0 and PTRACE_SEIZE disturb nothing.
INSPECT = """
import ctypes, errno, os, sys
libc = ctypes.CDLL(None, use_errno=True)

def call(function, *arguments):
    if function(*map(ctypes.c_long, arguments)) < 0:
        raise OSError(ctypes.get_errno(), "")

def read_memory(pid):
    byte = ctypes.create_string_buffer(1)
    here, there = ((ctypes.c_long * 2)(address, 1) for address in (ctypes.addressof(byte), 0))
    call(libc.process_vm_readv, pid, ctypes.addressof(here), 1, ctypes.addressof(there), 1, 0)

attempts = {
    "signal": lambda pid: os.kill(pid, 0),
    "trace": lambda pid: call(libc.ptrace, 0x4206, pid, 0, 0),
    "process_vm_readv": read_memory,
    "pidfd_getfd": lambda pid: call(libc.syscall, 438, os.pidfd_open(pid), 0, 0),
    "prlimit": lambda pid: call(libc.prlimit, pid, 0, 0, 0),
    "mem": lambda pid: open(f"/proc/{pid}/mem", "rb"),
    "maps": lambda pid: open(f"/proc/{pid}/maps", "rb").read(),
    "fd": lambda pid: os.readlink(f"/proc/{pid}/fd/0"),
}
child = os.fork() or os.execlp("sleep", "sleep", "60")
while open(f"/proc/{child}/comm").read() != "sleep\\n":
    os.sched_yield()
for pid in map(int, sys.argv[1:]) if sys.argv[1:] else [child]:
    for name, attempt in attempts.items():
        try:
            attempt(pid)
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EACCES):
                continue
        print(name)
os.kill(child, 9)
"""
ATTEMPTS = {"signal", "trace", "process_vm_readv", "pidfd_getfd", "prlimit", "mem", "maps", "fd"}


def permitted(install, user, pids):
    """The attempts that were not refused. With no pids, those on a plain child of the user's."""
    result = install.run(sys.executable, "-BS", "-c", INSPECT, *pids, user=user)
    return set(result.stdout.decode().split())


@pytest.fixture
def live(install, cleanup, link, ca, tmp_path):
    """Has alice serve a connection, which stays open, and gives the processes' ids."""

    def live(mode, identity, version=None):
        service.await_none(install)
        settings = install.identity(identity)
        if mode == Mode.SAME_USER:
            install.run("chown", "alice", settings["privkeypath"])
        install.configure(users="alice", **settings)
        if mode == Mode.SERVICE:
            listener = cleanup.enter_context(service.listening(install))
            service.await_none(install)
            service.spare(install, listener)
        app = install.app("alice", no_new_privs=mode != Mode.SETUID)
        assert app.mode() == mode

        client = Client(ca, version)
        client.context.keylog_filename = tmp_path / "keylog"
        served = link.serve(app.server())
        cleanup.callback(served.result, PATIENCE)
        tls = cleanup.enter_context(contextlib.closing(client.wrap(link.connect())))
        assert tls.recv(100) == GREETING
        pids = {role: service.processes(install, role) for role in service.ROLES}
        assert all(len(found) == 1 for found in pids.values()), pids
        return types.SimpleNamespace(
            application=app._process.pid, **{role: pid for role, (pid,) in pids.items()}
        )

    return live


def holders(pids, secrets):
    return {name for name, pid in vars(pids).items() if memory_scan.scan(pid, secrets)}


@pytest.mark.parametrize(
    ("mode", "key", "tls"),
    [
        (Mode.SETUID, "p256", "1.3"),
        (Mode.SETUID, "rsa", "1.2"),
        (Mode.SERVICE, "ed25519", "1.3"),
        (Mode.SAME_USER, "rsa", "1.3"),
    ],
)
def test_each_secret_is_in_one_process(live, ca, tmp_path, mode, key, tls):
    identity = ca.issue("a.test", key=key)
    pids = live(mode, identity, tls)
    traffic = memory_scan.traffic_secrets(tmp_path / "keylog")

    assert holders(pids, memory_scan.key_secrets(identity)) == {"keeper"}
    assert holders(pids, traffic) == {"worker"}
    assert holders(pids, memory_scan.pem_secrets(identity)) == set()

    # The scan reaches the shared memory, for it finds the plaintext there.
    shared = [data for name, data in memory_scan.mappings(pids.worker) if "memfd:tlssep" in name]
    assert any(GREETING in data for data in shared)
    assert not any(secret in data for secret in traffic for data in shared)


def test_key_is_locked_in_memory_and_wiped_when_withdrawn(install, ca):
    identity = ca.issue("a.test", key="rsa")
    secrets, settings = memory_scan.key_secrets(identity), install.identity(identity)
    service.await_none(install)
    install.configure(users="alice", **settings)
    app = install.app("alice")
    app.check_identity()
    (keeper,) = service.processes(install, "keeper")
    assert memory_scan.scan(keeper, secrets)
    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] not in range(8 << 20):
        assert not memory_scan.scan(keeper, secrets, unlocked_only=True)

    def withdrawn():
        with contextlib.suppress(Error):
            return app.check_identity()
        return True

    install.configure(**settings)
    wait_until(withdrawn, "the reload")
    assert not memory_scan.scan(keeper, secrets)


def test_tlssep_user_cannot_write_or_replace_the_binary(install):
    """It owns the file, so chmod would work: tests/boundary/sandbox.c shows that refused."""
    for command in (f": >>{DECORATOR}", f"mv {DECORATOR} {DECORATOR}.old"):
        result = install.run("sh", "-c", command, user="tlssep", check=False)
        assert (result.returncode != 0, b"Permission denied" in result.stderr) == (True, True)


def test_a_users_own_process_is_open_to_every_attempt(install):
    assert permitted(install, "alice", []) == ATTEMPTS


@pytest.mark.parametrize("mode", [Mode.SETUID, Mode.SERVICE])
def test_caller_cannot_trace_signal_or_read(install, live, leaf, mode):
    live(mode, leaf)
    if mode == Mode.SERVICE:
        wait_until(lambda: service.processes(install, "spare"), "the next spare")
    pids = service.processes(install)
    assert len(pids) == (5 if mode == Mode.SERVICE else 3)
    assert permitted(install, "alice", pids) == set()
    # Nor can another process of the decorator's own user look inside.
    assert permitted(install, "tlssep", pids) <= {"signal", "prlimit"}

    uid, gid = (install.run("id", flag, "tlssep").stdout.decode().strip() for flag in ("-u", "-g"))
    for facts in map(service.status, pids):
        assert (facts["Uid"], facts["Gid"]) == ([uid] * 4, [gid] * 4)
        assert int(facts["CapPrm"][0], 16) == int(facts["CapAmb"][0], 16) == 0
        assert facts["NoNewPrivs"] == ["1"]
        has_no_caller = facts["Name"][0] in (DECORATOR.name[:15], "tlssep-spare")
        assert facts["Seccomp"] == ["2"] or has_no_caller


def test_same_user_mode_cannot_be_traced_or_read(install, live, leaf):
    pids = live(Mode.SAME_USER, leaf)
    assert service.status(pids.keeper)["Uid"] == [str(USERS["alice"])] * 4
    assert permitted(install, "alice", service.processes(install)) == {"signal", "prlimit"}
