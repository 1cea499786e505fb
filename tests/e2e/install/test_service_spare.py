"""The decorator that the service keeps ready for its next caller."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import service
from conversation import fails
from installs import DECORATOR, SYSCONFDIR
from peers import Client
from service import listening
from support import PATIENCE, run, wait_until
from tlssep import Mode, Status


def caller(install, user="alice"):
    return install.app(user, no_new_privs=True)


def name(pid):
    return service.status(pid)["Name"][0]


def layout(pid):
    return Path(f"/proc/{pid}/auxv").read_bytes()


def test_each_caller_gets_a_new_spare_from_a_new_exec(install, link, ca, leaf):
    install.configure(users="alice", **install.identity(leaf))
    with listening(install) as listener:
        first = service.spare(install, listener)
        alice = caller(install)
        second = service.spare(install, listener, other_than=first)
        bob = caller(install, "bob")
        assert name(first) == name(second) == "tlssep-spawner"
        assert len({layout(pid) for pid in (listener.pid, first, second)}) == 3

        link.succeeds(Client(ca), alice.server())
        with fails(Status.DENIED, "this user may not"):
            bob.check_identity()
        alice.close()
        wait_until(lambda: not Path(f"/proc/{first}").exists(), "the used spare to end")


def test_a_burst_is_served_beyond_the_spare(install):
    with listening(install) as listener, ThreadPoolExecutor(6) as pool:
        service.await_none(install)
        service.spare(install, listener)
        listener.send_signal(signal.SIGSTOP)
        apps = [pool.submit(caller, install) for _ in range(6)]
        silent = [service.connect(install) for _ in range(6)]
        listener.send_signal(signal.SIGCONT)
        assert [app.result(PATIENCE).mode() for app in apps] == [Mode.SERVICE] * 6
        wait_until(lambda: len(service.processes(install, "keeper")) == 12, "a keeper for each")
        for sock in silent:
            sock.close()


def test_a_spare_that_died_is_replaced(install):
    with listening(install) as listener:
        dead = service.spare(install, listener)
        os.kill(dead, signal.SIGKILL)
        fresh = service.spare(install, listener, other_than=dead)
        assert caller(install).mode() == Mode.SERVICE
        assert name(fresh) == "tlssep-spawner"


def test_the_spare_holds_no_socket_of_the_service_and_ends_with_it(install):
    with listening(install) as listener:
        spare = service.spare(install, listener)
        held = {os.readlink(fd) for fd in Path(f"/proc/{spare}/fd").iterdir()}
        assert os.readlink(f"/proc/{listener.pid}/fd/0") not in held
    wait_until(lambda: spare not in service.processes(install), "the spare to end")


def test_a_policy_changed_while_the_spare_waited_applies(install, leaf):
    www = install.identity(leaf)
    install.configure(users="alice", **www)
    with listening(install) as listener:
        spare = service.spare(install, listener)
        install.configure(users="bob", **www)
        with fails(Status.DENIED, "this user may not"):
            caller(install).check_identity()
        assert name(spare) == "tlssep-spawner"


def test_an_openssl_configuration_changed_while_the_spare_waited_applies(
    install, cleanup, link, ca, leaf
):
    directory = run("openssl", "version", "-d").stdout.decode().split('"')[1]
    path = Path(directory, "openssl.cnf").resolve()
    only_chacha = "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\n"
    only_chacha += "Ciphersuites = TLS_CHACHA20_POLY1305_SHA256\n"
    install.configure(users="alice", **install.identity(leaf))
    with listening(install) as listener:
        service.spare(install, listener)
        install.run("mount", "--bind", install.put(SYSCONFDIR / "openssl.cnf", only_chacha), path)
        cleanup.callback(install.run, "umount", path)
        served = link.serve(caller(install).server())
        with Client(ca).wrap(link.connect()) as tls:
            suite = tls.cipher()[0]
        served.result(PATIENCE)
    assert suite == "TLS_CHACHA20_POLY1305_SHA256"


def test_the_workers_of_one_spare_share_no_random_state(install, link, ca):
    def hello(sock):
        return sock.recv(43, socket.MSG_WAITALL)[11:]

    install.configure(capath=install.anchor(ca))
    randoms = set()
    with listening(install) as listener:
        service.spare(install, listener)
        app = caller(install)
        for _ in range(3):
            _, random = link.meet(app.client("a.test", fork=True), hello)
            randoms.add(random)
    assert [len(random) for random in randoms] == [32] * 3


def test_a_spare_counts_against_its_user_and_keeps_the_sockets_profile(install):
    path = SYSCONFDIR / "private/shop/socket"
    install.configure(programs=[{"profile": "shop"}, {"profile": "other"}])
    install.mkdir(path.parent)
    install.outside(path.parent.parent).chmod(0o700)
    env = {"TLSSEP_SOCKET": str(path)}
    arguments = "--profile", "shop", "--processes-per-user", "3"
    with listening(install, *arguments, path=path) as listener:
        service.await_none(install)
        spare = service.spare(install, listener)
        with fails(Status.DENIED, 'only the profile "shop"'):
            install.app("root", env=env, profile="other")
        wait_until(lambda: not Path(f"/proc/{spare}").exists(), "the used spare to end")

        spare = service.spare(install, listener)
        install.app("root", env=env)
        service.spare(install, listener, other_than=spare)
        with fails(Status.LIMIT, "limit of 3 processes for user 0"):
            install.app("root", env=env)


@pytest.mark.parametrize(
    ("user", "message"),
    [("alice", "only the service"), ("root", "only the service"), ("tlssep", "usage")],
)
def test_only_the_service_starts_a_spare(install, user, message):
    result = install.run(DECORATOR, "--spare", "shop", user=user, check=False, timeout=PATIENCE)
    assert (result.returncode, message in result.stderr.decode()) == (1, True)
