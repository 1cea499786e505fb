"""Programs that try the service before the setuid decorator."""

import contextlib
import signal
import socket
import sys

import pytest

import service
from conversation import fails
from installs import COMMAND, DECORATOR, SYSCONFDIR
from peers import Server
from service import SOCKET, listening
from support import PATIENCE
from tlssep import PREFER_SERVICE, Mode, Status

CLIENT = """
import socket, ssl, sys
sock = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
ssl._create_unverified_context().wrap_socket(sock, server_hostname="a.test").recv(1)
"""


def preferring(install, **options):
    return install.app("alice", flags=PREFER_SERVICE, **options)


def test_only_a_program_that_asks_prefers_the_service(install):
    with listening(install):
        assert preferring(install).mode() == Mode.SERVICE
        assert install.app("alice").mode() == Mode.SETUID


def test_an_unknown_flag_is_refused(install):
    with fails(Status.INVALID, "unknown flag"):
        install.app("alice", flags=PREFER_SERVICE << 1)


def test_a_caller_that_names_its_policy_or_decorator_gets_that(install):
    own = install.put(SYSCONFDIR / "own.cfg", "")
    with listening(install):
        assert preferring(install, env={"TLSSEP_CONFIG": str(own)}).mode() == Mode.SAME_USER
        assert preferring(install, env={"TLSSEP_DECORATOR": str(DECORATOR)}).mode() == Mode.SETUID


@pytest.mark.parametrize("stale", [False, True], ids=["no socket", "a stale socket"])
def test_without_a_service_setuid_is_used(install, cleanup, stale):
    cleanup.callback(install.outside(SOCKET).unlink, missing_ok=True)
    with listening(install, stale=stale) as listener:
        pass
    listener.wait(PATIENCE)
    assert preferring(install).mode() == Mode.SETUID


def test_a_service_that_does_not_answer_is_passed_over(install):
    with listening(install) as listener:
        listener.send_signal(signal.SIGSTOP)
        try:
            assert preferring(install).mode() == Mode.SETUID
        finally:
            listener.send_signal(signal.SIGCONT)


def test_a_service_that_is_full_is_passed_over(install):
    with listening(install, "--processes-per-user", "3"):
        assert preferring(install).mode() == Mode.SERVICE
        assert preferring(install).mode() == Mode.SETUID


def test_a_socket_that_others_could_replace_is_not_preferred(install, cleanup):
    with listening(install):
        cleanup.callback(install.run, "chown", "root", SOCKET.parent)
        install.run("chown", "bob", SOCKET.parent)
        assert preferring(install).mode() == Mode.SETUID


@pytest.mark.parametrize("command", ["run", "connect"])
def test_the_commands_prefer_the_service(install, link, ca, leaf, command):
    """Only a decorator that the service has started is a child of the listener."""
    install.configure(capath=install.anchor(ca))
    words = {
        "run": ["--", sys.executable, "-BS", "-c", CLIENT, link.port],
        "connect": ["--name", "a.test", f"127.0.0.1:{link.port}"],
    }
    parents = []

    def look_and_serve(sock):
        sock.recv(1, socket.MSG_PEEK)
        for spawner in service.processes(install, "spawner"):
            parents.append(int(service.status(spawner)["PPid"][0]))
        with Server(leaf).context.wrap_socket(sock, server_side=True) as tls:
            tls.sendall(b"x")
            with contextlib.suppress(OSError):
                tls.unwrap()

    with listening(install) as listener:
        service.await_none(install)
        served = link.serve(look_and_serve)
        install.run(COMMAND, command, *words[command], user="alice", input=b"")
        served.result(PATIENCE)
    assert parents == [listener.pid]
