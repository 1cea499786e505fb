"""Service mode: callers without setuid, limits for each user, and sockets bound to a profile."""

import contextlib
import os
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

import service
from conversation import GREETING, fails
from installs import COMMAND, DECORATOR, ENVIRONMENT, LIBRARY, SYSCONFDIR, USERS
from peers import Client, Server, reserved_port
from proxy import Proxy, check_both_ways, check_cut
from service import SOCKET, listening
from support import PATIENCE, run, wait_until
from tlssep import Error, Mode, Status

PRIVATE = SYSCONFDIR / "private"
BOUND = PRIVATE / "shop/socket"


@pytest.fixture
def www(install, leaf):
    return install.identity(leaf)


@pytest.fixture
def serves(link, ca):
    def serves(app, identity, **options):
        client, server = link.succeeds(Client(ca), app.server(**options))
        assert (client.certificate, server.mode) == (identity.der, "service")

    return serves


@pytest.fixture
def slow(link, cleanup):
    """A socket whose close lingers. So does that of a UNIX socket in which it waits to be read."""
    slow = link.connect()
    cleanup.enter_context(link.listener.accept()[0])
    slow.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while slow.send(bytes(1 << 20)):
            pass
    slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 4 * PATIENCE))
    return slow


class TestNoNewPrivs:
    def test_listed_user_serves_and_no_other(self, install, www, leaf, serves):
        install.configure(users="alice", groups="web", require_isolation=True, **www)
        with listening(install):
            serves(install.app("alice", no_new_privs=True), leaf)
            serves(install.app("carol", no_new_privs=True), leaf)
            with fails(Status.DENIED, "this user may not"):
                install.app("bob", no_new_privs=True).check_identity()
            install.log.wait_for(f"uid {USERS['alice']}, .*using the key")
            assert install.app("alice").mode() == Mode.SETUID

    @pytest.mark.parametrize("stale", [False, True], ids=["no socket", "a stale socket"])
    def test_without_a_service_the_cause_is_named(self, install, cleanup, www, stale):
        cleanup.callback(install.outside(SOCKET).unlink, missing_ok=True)
        with listening(install, stale=stale):
            pass
        cause = "no_new_privs.*service is not running"
        install.configure(users="alice", **www)
        with fails(Status.ISOLATION, cause):
            install.app("alice", no_new_privs=True).check_identity()
        install.configure(require_isolation=True)
        with fails(Status.ISOLATION, f"require_isolation.*{cause}"):
            install.app("alice", no_new_privs=True)

    @pytest.mark.parametrize("change", [("chown", "bob"), ("chmod", "g+w"), ("chmod", "o+w")])
    def test_socket_that_others_could_replace_is_not_used(self, install, cleanup, change):
        with listening(install):
            cleanup.callback(install.run, "install", "-d", "-oroot", "-m755", SOCKET.parent)
            install.run(*change, SOCKET.parent)
            assert install.app("alice", no_new_privs=True).mode() == Mode.SAME_USER

    def test_named_socket_never_falls_back(self, install):
        with fails(Status.LOST, f"cannot reach the service at {BOUND}"):
            install.app("alice", env={"TLSSEP_SOCKET": str(BOUND)})


def test_contexts_outlive_the_listener(install, www, leaf, serves):
    install.configure(users="alice", **www)
    with listening(install):
        app = install.app("alice", no_new_privs=True)
    serves(app, leaf, fork=True)


def test_listener_on_standard_input(install, cleanup, www, leaf, serves):
    """As a service manager starts it: already as tlssep, and with no_new_privs."""
    install.configure(users="alice", **www)
    path = SYSCONFDIR / "socket"
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    listener.bind(str(install.outside(path)))
    listener.listen()
    install.outside(path).chmod(0o666)
    command = install.command(DECORATOR, "--listen", "-", user="tlssep", no_new_privs=True)
    process = cleanup.enter_context(subprocess.Popen(command, stdin=listener, env=ENVIRONMENT))
    cleanup.callback(process.terminate)
    serves(install.app("alice", env={"TLSSEP_SOCKET": str(path)}), leaf)


@pytest.mark.parametrize(
    ("user", "arguments", "message"),
    [
        ("alice", ["--listen", SYSCONFDIR / "socket"], "only root or the tlssep user"),
        ("root", ["--listen", "-"], "standard input is not a listening"),
        ("root", ["--listen", SYSCONFDIR / "absent/socket"], "No such file"),
        ("root", ["--listen", SYSCONFDIR / ("x" * 108)], "1 to 107 bytes"),
        ("root", ["--listen", SYSCONFDIR / "socket", "--profile", "p"], "to every user"),
        ("root", ["--listen", SYSCONFDIR / "socket", "--processes-per-user", "2"], "usage"),
        ("root", ["--listen", SYSCONFDIR / "socket", "--processes-per-user", "9x"], "usage"),
        ("root", ["--profile", "p"], "usage"),
        ("root", ["--listen"], "usage"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_service_refuses_to_start(install, user, arguments, message):
    result = install.run(DECORATOR, *arguments, user=user, check=False, timeout=PATIENCE)
    assert (result.returncode, message in result.stderr.decode()) == (1, True)


def test_neither_a_live_socket_nor_a_file_is_replaced(install):
    file = install.put(SYSCONFDIR / "file", "precious")
    with listening(install):
        for path in (SOCKET, file):
            result = install.run(DECORATOR, "--listen", path, check=False, timeout=PATIENCE)
            assert (result.returncode, b"already in use" in result.stderr) == (1, True)
        assert install.app("alice", no_new_privs=True).mode() == Mode.SERVICE
    assert install.outside(file).read_text() == "precious"


class TestLimits:
    def test_one_user_at_its_limit_leaves_room_for_another(self, install, www, leaf, serves):
        install.configure(users=["alice", "bob"], **www)

        def start(user):
            return install.app(user, no_new_privs=True)

        def room_again():
            with contextlib.suppress(Error):
                second.check_identity()
                return True

        with listening(install, "--processes-per-user", "5"):
            # A spawner and a keeper each, and one worker.
            first, second = start("alice"), start("alice")
            serves(first, leaf)
            with fails(Status.LIMIT, f"limit of 5 processes for user {USERS['alice']}"):
                start("alice")
            with fails(Status.LIMIT, "limit of processes"):
                second.check_identity()
            serves(start("bob"), leaf)

            # The listener learns of the end of a context by itself, with no new caller.
            first.close()
            wait_until(room_again, "the first context's share")
            serves(second, leaf)

    def test_silent_callers_hold_up_nobody(self, install, cleanup, www, leaf, serves):
        install.configure(users="alice", **www)
        with listening(install, "--processes-per-user", "8"):
            for _ in range(100):
                cleanup.enter_context(service.connect(install))
            serves(install.app("alice", no_new_privs=True), leaf)

    def test_refused_caller_cannot_make_the_listener_linger(
        self, install, cleanup, slow, www, leaf, serves
    ):
        install.configure(users="alice", **www)
        with listening(install, "--processes-per-user", "3") as listener:
            service.await_none(install)
            cleanup.enter_context(service.connect(install))
            wait_until(lambda: service.processes(install, "keeper"), "root's one context")
            listener.send_signal(signal.SIGSTOP)
            with service.connect(install) as refused, slow:
                socket.send_fds(refused, [b"x"], [slow.fileno()])
            listener.send_signal(signal.SIGCONT)
            serves(install.app("alice", no_new_privs=True), leaf)

    def test_listener_that_cannot_fork_says_so_and_does_not_linger(self, install, slow):
        with listening(install, launcher=["prlimit", "--nproc=1"]) as listener:
            listener.send_signal(signal.SIGSTOP)
            with service.connect(install) as refused, slow:
                socket.send_fds(refused, [b"x"], [slow.fileno()])
            listener.send_signal(signal.SIGCONT)
            with fails(Status.LIMIT, "the service cannot start a decorator: too many processes"):
                install.app("alice", no_new_privs=True)


class TestBoundSocket:
    @pytest.fixture
    def shop(self, install, ca, www):
        """The identity of the profile "shop". Its users and groups list nobody."""
        shop, other = ca.issue("shop.test"), ca.issue("other.test")
        stanzas = [
            {"profile": "shop", **install.identity(shop, "shop")},
            {"profile": "other", "users": "alice", **install.identity(other, "other")},
            {"profile": "keyless"},
        ]
        install.configure(users="alice", capath=install.anchor(ca), programs=stanzas, **www)
        install.mkdir(BOUND.parent)
        install.outside(PRIVATE).chmod(0o700)
        return shop

    def app(self, install, **options):
        return install.app("root", env={"TLSSEP_SOCKET": str(BOUND)}, **options)

    def test_socket_serves_only_its_profile(self, install, shop, serves):
        with listening(install, "--profile", "shop", path=BOUND):
            serves(self.app(install), shop)
            serves(self.app(install, profile="shop"), shop)
            with fails(Status.DENIED, 'only the profile "shop"'):
                self.app(install, profile="other")
            with fails(Status.LOST, "Permission denied"):
                install.app("alice", env={"TLSSEP_SOCKET": str(BOUND)})

    @pytest.mark.usefixtures("shop")
    def test_root_gains_no_inherited_key(self, install, link, leaf):
        with listening(install, "--profile", "keyless", path=BOUND):
            app = self.app(install)
            with fails(Status.DENIED, "this socket may not"):
                app.check_identity()
            link.succeeds(app.client("a.test"), Server(leaf))

    def test_root_with_only_a_program_the_library_and_the_socket(
        self, install, cleanup, build, ca, shop
    ):
        """As in a container: the socket's directory is mounted, and the uid is nobody's."""
        root = PRIVATE / "root"
        program = build.directory / "examples/server"
        install.put(root / "server", program.read_bytes(), 0o755)
        install.put(root / "lib/libtlssep.so.1", install.outside(LIBRARY).read_bytes())
        for library in re.findall(r"\s(/\S+) \(", run("ldd", program).stdout.decode()):
            if "libtlssep" not in library:
                install.put(Path(f"{root}{library}"), Path(library).read_bytes(), 0o755)
        install.mkdir(root / "tls")
        install.run("mount", "--bind", "--read-only", BOUND.parent, root / "tls")
        cleanup.callback(install.run, "umount", "--lazy", root / "tls")

        def start():
            command = install.command("chroot", "--userspec=61999:61999", root, "/server", "0")
            env = ENVIRONMENT | {"TLSSEP_SOCKET": "/tls/socket"}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            server = cleanup.enter_context(subprocess.Popen(command, env=env, **pipes))
            cleanup.callback(server.kill)
            return server.stdout.readline().decode()

        def fetch(announcement):
            port = int(re.findall(r"\d+", announcement)[-1])
            with Client(ca).wrap(socket.create_connection(("127.0.0.1", port))) as tls:
                assert tls.getpeercert(binary_form=True) == shop.der
                tls.sendall(GREETING)
                assert tls.recv(100).startswith(b"HTTP/1.0 200")

        with listening(install, "--profile", "shop", path=BOUND, stale=True):
            before = start()
            fetch(before)
        fetch(before)
        assert "cannot reach the service at /tls/socket" in start()
        with listening(install, "--profile", "shop", path=BOUND):
            fetch(before)
            fetch(start())


def test_with_no_syslog_the_service_logs_to_standard_error(install, link, ca, leaf, tmp_path):
    identity = install.identity(leaf) | {"users": ["alice"]}
    install.configure(log_socket="/dev/none", log_peers=True, **identity)
    log = tmp_path / "stderr"
    with open(log, "w") as stderr, listening(install, stderr=stderr):
        app = install.app("alice", no_new_privs=True)
        link.succeeds(Client(ca), app.server())
        wait_until(lambda: "admitted client" in log.read_text(), "the line")
        for worker in service.processes(install, "worker"):
            assert os.readlink(f"/proc/{worker}/fd/1") == "/dev/null"
    assert "uid 61001" in log.read_text() and "using the key of" in log.read_text()


def test_a_user_who_loses_the_grant_is_cut(install, www, link, ca, cleanup):
    """Alice's proxy is setuid, and Bob's and Carol's use the service."""

    def served_by(user):
        port = cleanup.enter_context(reserved_port())
        words = COMMAND, "serve", port, "--", "cat"
        command = install.command(*words, user=user, no_new_privs=user != "alice")
        log = install.outside(SYSCONFDIR / user)
        tls = Proxy(cleanup, command, ENVIRONMENT, ("127.0.0.1", port), log).tls(Client(ca))
        check_both_ways(tls, tls)
        return tls

    install.configure(users=list(USERS), **www)
    with listening(install):
        alice, bob, carol = map(served_by, USERS)
        install.configure(groups=["web"], **www)
        check_cut(alice)
        check_cut(bob)
        check_both_ways(carol, carol)
    install.log.wait_for("uid 61001.* cut the connection .* no longer grants it to this user")
