"""tlssep serve in front of several sites, and on the sockets of systemd."""

import concurrent.futures
import os
import socket
import ssl
import subprocess
import sys
import threading

import pytest
from test_command import SETUP, USAGE, check_failure

import peers
from proxy import Proxy, check_both_ways, check_cut, connect_to, read_all, unix_listener
from support import PATIENCE

# Puts the descriptors of its first argument at 3 and up, as systemd does, and runs the rest.
ACTIVATE = """
import fcntl, os, sys
given = list(map(int, sys.argv[1].split(",")))
copies = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100) for fd in given]
for fd in given:
    os.set_inheritable(fd, False)
for number, fd in enumerate(copies, 3):
    os.dup2(fd, number)
os.environ.setdefault("LISTEN_PID", str(os.getpid()))
os.environ.update(LISTEN_FDS=str(len(given)), LISTEN_FDNAMES="www")
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.mark.parametrize("order", [1, -1])
def test_the_closest_route_wins(serve, accept, ca, sockets, cleanup, order):
    routes = ["A.test", "a.test,h2", "x.b.test", "*.b.test", "*.b.test,http/1.1", "*,h2", "rest"]
    paths = {route: sockets / str(number) for number, route in enumerate(routes)}
    backends = {route: unix_listener(cleanup, path) for route, path in paths.items()}
    options = [f"--route={route}={paths[route]}" for route in routes[:-1]][::order]
    proxy = serve("--alpn", "h2,http/1.1", *options, paths["rest"])
    for name, protocol, route in [
        ("a.test", None, "A.test"),
        ("A.TEST", "http/1.1", "A.test"),
        ("a.test", "h2", "a.test,h2"),
        ("x.b.test", "http/1.1", "x.b.test"),
        ("y.b.test", "h2", "*.b.test"),
        ("y.b.test", "http/1.1", "*.b.test,http/1.1"),
        ("b.test", "h2", "*,h2"),
        (None, "h2", "*,h2"),
        ("z.y.b.test", "http/1.1", "rest"),
        (None, None, "rest"),
    ]:
        tls = proxy.tls(peers.Client(ca, alpn=protocol and [protocol]), server_hostname=name)
        check_both_ways(tls, accept(backends[route]))


def test_a_client_with_no_route_is_cut(serve, link, accept, client):
    proxy = serve("--route", f"a.test={link.port}")
    check_cut(proxy.tls(client, server_hostname="b.test"))
    assert 'no --route takes the SNI "b.test"' in proxy.log
    check_both_ways(proxy.tls(client, server_hostname="a.test"), accept())


def test_a_session_of_one_site_does_not_lead_to_its_backend_from_another(
    serve, link, accept, ca, version, sockets, cleanup
):
    other = unix_listener(cleanup, sockets / "b")
    proxy = serve("--route", f"a.test={link.port}", "--route", f"b.test={sockets}/b")
    client = peers.Client(ca, version)
    first = proxy.tls(client, server_hostname="a.test")
    check_both_ways(first, accept())
    second = proxy.tls(client, server_hostname="b.test", session=first.session)
    check_both_ways(second, accept(other))


def test_sites_need_no_default_identity(serve, tlssep, config, link, accept, client, ca):
    expired = {"hosts": ["old.test"], **ca.issue("old.test", end=-60).as_server}
    site = ca.issue("*.b.test")
    config.write(identities=[expired])
    check_failure(tlssep("serve", link.port, link.port), SETUP, "expired")
    config.write(identities=[{"name": "site", **site.as_server}])
    check_failure(tlssep("serve", link.port, link.port), SETUP, "no default server identity")

    config.write(identities=[expired, {"hosts": ["*.b.test"], **site.as_server}])
    proxy = serve(link.port)
    tls = proxy.tls(client, server_hostname="x.b.test")
    check_both_ways(tls, accept())
    assert tls.getpeercert(True) == site.der
    for name in None, "c.test":
        with pytest.raises(ssl.SSLError, match="ALERT|UNRECOGNIZED"):
            proxy.tls(client, server_hostname=name)
    proxy.wait_for("none for c.test")


def activation(build, listeners, *words):
    numbers = ",".join(str(listener.fileno()) for listener in listeners)
    return [sys.executable, "-c", ACTIVATE, numbers, build.command, *words]


@pytest.fixture
def activate(build, config, cleanup, tmp_path):
    def activate(listeners, *words):
        command = activation(build, listeners, *words)
        fds = [listener.fileno() for listener in listeners]
        address = listeners[0].getsockname()
        return Proxy(cleanup, command, config.env, address, tmp_path / "log", pass_fds=fds)

    return activate


@pytest.fixture
def held(cleanup):
    """A listener that outlives the proxy."""
    return cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))


def test_every_socket_of_systemd_is_served_and_left_in_place(
    activate, held, client, sockets, cleanup
):
    listeners = [held, unix_listener(cleanup, sockets / "s")]
    script = "ls /proc/$$/fd; env | grep ^LISTEN_"
    proxy = activate(listeners, "serve", "systemd", "--", "sh", "-c", script)
    for listener in listeners:
        with client.wrap(connect_to(listener.getsockname())) as tls:
            assert read_all(tls) == b"0\n1\n2\n"
    proxy.process.terminate()
    assert proxy.process.wait(PATIENCE) == 0 and (sockets / "s").is_socket()


def test_connect_takes_the_sockets_of_systemd_too(activate, held, link, accept, leaf):
    plain = activate([held], "connect", "--listen", "systemd", f"localhost:{link.port}").plain()
    with peers.Server(leaf).wrap(accept()) as tls:
        check_both_ways(plain, tls)


def test_restarts_turn_no_client_away(activate, held, client):
    served, done = threading.Semaphore(0), threading.Event()

    def keep_calling():
        while not done.is_set():
            with client.wrap(connect_to(held.getsockname())) as tls:
                assert read_all(tls) == b"hello\n"
            served.release()

    with concurrent.futures.ThreadPoolExecutor() as threads:
        callers = [threads.submit(keep_calling) for _ in range(2)]
        try:
            for _ in range(3):
                proxy = activate([held], "serve", "systemd", "--", "echo", "hello")
                while served.acquire(blocking=False):
                    pass
                for _ in range(5):
                    assert served.acquire(timeout=PATIENCE)
                proxy.process.terminate()
                assert (proxy.process.wait(PATIENCE), proxy.log) == (0, "")
            activate([held], "serve", "systemd", "--", "echo", "hello")
        finally:
            done.set()
        for caller in callers:
            caller.result()


def test_unfit_sockets_from_systemd_are_refused(build, config, held, link, cleanup):
    def attempt(listeners, **env):
        command = activation(build, listeners, "serve", "systemd", link.port)
        fds = [listener.fileno() for listener in listeners]
        return subprocess.run(
            list(map(str, command)),
            env=os.environ | config.env | env,
            pass_fds=fds,
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )

    connected = cleanup.enter_context(connect_to(held.getsockname()))
    check_failure(attempt([held, connected]), USAGE, "descriptor 4 from systemd is not a listening")
    check_failure(attempt([held] * 17), USAGE, "the limit is 16")
    check_failure(attempt([held], LISTEN_PID="1"), USAGE, "no socket to this process")
