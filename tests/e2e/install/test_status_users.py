"""tlssep status and tlssep disconnect on a real install: root reaches all, and a user their own."""

import contextlib
import sys

import pytest

import peers
import service
from admin import Admin
from installs import COMMAND, DECORATOR, ENVIRONMENT, PREFIX, USERS
from proxy import Proxy, check_both_ways, check_cut
from support import PATIENCE, SOURCE, wait_until

PLACE = PREFIX / "var/lib/tlssep/status"

# Greets a decorator as the command does, and sends one request that the command never would.
RAW_REQUEST = """
import os, socket, struct, subprocess, sys
decorator, version, control, user, name = sys.argv[1:]

def string(text):
    return struct.pack("I", len(text) + 1) + text.encode() + b"\\0"

ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
subprocess.run(["sh", "-c", "exec env -i $0 3<&0", decorator], stdin=theirs, check=True)
ours.send(struct.pack("I", int(version)) + string("/dev/null/agent") + bytes(4))
assert ours.recv(1000)[:4] == bytes(4)
answers, answerer = socket.socketpair(type=socket.SOCK_SEQPACKET)
request = struct.pack("II", int(control), int(user)) + string(name) + bytes(16)
socket.send_fds(ours, [request], [answerer.fileno()])
answerer.close()
sys.stdout.buffer.write(answers.recv(60000) or ours.recv(1000))
"""
DESCRIBE = 2


def admin_as(install, user, no_new_privs=False):
    return Admin(
        lambda *words, **more: install.run(
            COMMAND, *words, user=user, no_new_privs=no_new_privs, **more
        )
    )


@pytest.fixture
def talk(install, cleanup, link, ca, leaf, tmp_path):
    """talk(user) has that user serve one connection, and gives its two far ends."""
    install.configure(users=["alice", "bob"], **install.identity(leaf))
    cleanup.callback(service.await_none, install)

    def talk(user, no_new_privs=False):
        port = cleanup.enter_context(peers.reserved_port())
        words = [COMMAND, "serve", port, f"127.0.0.1:{link.port}"]
        command = install.command(*words, user=user, no_new_privs=no_new_privs)
        proxy = Proxy(cleanup, command, ENVIRONMENT, ("127.0.0.1", port), tmp_path / user)
        ends = proxy.tls(peers.Client(ca)), cleanup.enter_context(link.listener.accept()[0])
        ends[1].settimeout(PATIENCE)
        check_both_ways(*ends)
        return ends

    return talk


@pytest.mark.parametrize("mode", ["setuid", "service"])
def test_root_reaches_all_and_a_user_their_own(install, talk, mode):
    confined = mode == "service"
    with service.listening(install) if confined else contextlib.nullcontext():
        root, bob = admin_as(install, "root", confined), admin_as(install, "bob", confined)
        before = root.metrics()
        alices, bobs = talk("alice", confined), talk("bob", confined)
        assert [(row["user"], row["mode"]) for row in root.contexts()] == [
            ("alice", mode),
            ("bob", mode),
        ]
        assert [row["user"] for row in bob.contexts()] == ["bob"]
        assert admin_as(install, "carol", confined).contexts() == []

        after = root.metrics()
        for uid in (str(USERS["alice"]), str(USERS["bob"])):
            labels = {"uid": uid, "result": "ok"}
            assert after("handshakes_total", **labels) == before("handshakes_total", **labels) + 1
        assert {labels["uid"] for _, labels, _ in bob.metrics().samples} == {str(USERS["bob"])}

        refused = bob.command("disconnect", "--user", "alice", check=False)
        assert refused.returncode == 3 and b"only root" in refused.stderr
        assert bob.disconnect("--pid", root.contexts()[0]["pid"]) == 0
        assert bob.disconnect("--identity", "www") == 1
        check_cut(bobs[0])
        check_both_ways(*alices)
        assert root.disconnect("--user", "alice") == 1
        check_cut(alices[0])


def test_a_lying_user_reaches_no_other(install, talk):
    talk("alice")
    talk("bob")
    alice, bob = USERS["alice"], USERS["bob"]
    (socket,) = wait_until(
        lambda: list(install.outside(PLACE / str(alice)).glob("keeper-*")), "a socket"
    )
    protocol = (SOURCE / "channel/protocol.h").read_text()
    version = protocol.split("#define PROTOCOL_VERSION ")[1].split()[0]

    def ask(user, *request):
        return install.run(
            sys.executable, "-c", RAW_REQUEST, DECORATOR, version, *request, user=user
        ).stdout

    assert bytes(COMMAND) in ask("alice", DESCRIBE, alice, socket.name)
    assert b"only root may reach" in ask("bob", DESCRIBE, alice, socket.name)
    assert b"has ended" in ask("bob", DESCRIBE, bob, f"../{alice}/{socket.name}")
    assert b"is malformed" in ask("bob", 99, bob, socket.name)
    assert install.run("ls", PLACE, user="alice", check=False).returncode != 0


def test_a_socket_for_a_profile_tells_nothing(install):
    path = PREFIX / "private/socket"
    install.mkdir(path.parent)
    install.outside(path.parent).chmod(0o700)
    with service.listening(install, "--profile", "web", path=path):
        refused = install.run(COMMAND, "status", env={"TLSSEP_SOCKET": path}, check=False)
    assert refused.returncode == 3 and b"bound to a profile" in refused.stderr


def test_it_says_when_isolated_programs_are_out_of_reach(install):
    said = install.run(COMMAND, "status", user="alice", no_new_privs=True).stderr
    assert b"programs in setuid mode are out of reach" in said
