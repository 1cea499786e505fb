"""What the proxies live through: probes, crowds, signals, dead peers and a stopped decorator."""

import contextlib
import fcntl
import os
import re
import resource
import signal
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest
from test_command import TIMEOUT, check_failure

import peers
from conversation import GREETING
from proxy import (
    check_both_ways,
    check_cut,
    connect_to,
    full_listener,
    has_client,
    is_listening,
    read_all,
    reset,
    stopped,
    unix_listener,
)
from support import LONG, PATIENCE, decorator_processes, run, wait_until

# Dead peers


def keep_alive_seconds(sock):
    """When the other end of this connection will next probe it, or None if it never will."""
    ports = f":{sock.getpeername()[1]:04X} \\w+:{sock.getsockname()[1]:04X}"
    timer = re.search(ports + r" 01 \S+ 02:(\w+)", Path("/proc/net/tcp").read_text())
    return timer and int(timer[1], 16) / os.sysconf("SC_CLK_TCK")


def test_every_socket_is_kept_alive(
    serve, listen, link, accept, client, leaf, build, config, cleanup
):
    ends = [serve(link.port).tls(client), accept()]
    ends.append(listen(f"localhost:{link.port}").plain())
    ends.append(cleanup.enter_context(peers.Server(leaf).wrap(accept())))

    command = [build.command, "connect", f"localhost:{link.port}"]
    plain = subprocess.Popen(command, env=os.environ | config.env, stdin=subprocess.PIPE)
    cleanup.enter_context(plain)
    cleanup.callback(plain.kill)
    ends.append(accept())
    for end in ends:
        assert 60 < wait_until(lambda end=end: keep_alive_seconds(end), "a timer") <= 120


@pytest.mark.parametrize("kind", ["socket", "command", "listener"])
def test_idle_timeout_cuts_only_what_is_idle(serve, listen, link, accept, client, leaf, kind):
    limit = "--idle-timeout", 1
    if kind == "listener":
        near = listen(*limit, f"localhost:{link.port}").plain()
        far = peers.Server(leaf).wrap(accept())
    elif kind == "socket":
        near, far = serve(*limit, link.port).tls(client), accept()
    else:
        near = far = serve(*limit, "--", "cat").tls(client)
    with far:
        # Being busy for longer than the limit is the slow half, so one kind shows it.
        for _ in range(15 if kind == "socket" else 1):
            check_both_ways(near, far)
            time.sleep(0.1)
        check_cut(near)
        if far is not near:
            check_cut(far)


# Load balancers' probes


@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_probes_reach_no_backend_and_no_log(serve, link, accept, client, config, sockets, kind):
    proxy = serve(link.port, host=sockets / "s" if kind == "unix" else None)
    idle = proxy.descriptors()
    for leave in socket.socket.close, reset:
        for _ in range(20):
            leave(proxy.plain())
        # These are accepted before they leave, and are more than get a head start.
        lingering = [proxy.plain() for _ in range(20)]
        check_both_ways(proxy.tls(client), accept())
        for probe in lingering:
            leave(probe)
    wait_until(lambda: proxy.descriptors() == idle, "the probes to be closed")
    assert proxy.log == "" and not config.log.matching("failed")
    assert not has_client(link.listener)


def test_a_client_that_leaves_in_its_hello_is_no_probe(serve, link):
    proxy = serve(link.port)
    with proxy.plain() as plain:
        plain.sendall(b"\x16\x03")
    proxy.wait_for(r"127\.0\.0\.1:\d+: ")


def test_a_probe_that_resets_the_listener_of_connect_reaches_no_server(listen, link, accept, leaf):
    proxy = listen(f"localhost:{link.port}")
    with stopped(proxy.process.pid):
        for _ in range(20):
            reset(proxy.plain())
        plain = proxy.plain()
    with peers.Server(leaf).wrap(accept()) as tls:
        check_both_ways(plain, tls)
    assert proxy.log == "" and not has_client(link.listener)


def test_no_command_is_run_for_a_client_that_has_left_the_queue(serve, client, tmp_path):
    command = ["sh", "-c", 'echo ran >>"$0"; printf .; exec head -n1', tmp_path / "runs"]
    proxy = serve("--max-commands", 1, "--", *command)
    first = proxy.tls(client)
    assert first.recv(1) == b"."
    leaver = proxy.tls(client)
    leaver.shutdown(socket.SHUT_WR)
    last = proxy.tls(client)
    first.sendall(GREETING)
    assert last.recv(1) == b"."
    assert (tmp_path / "runs").read_text() == "ran\nran\n"


def talk_nonsense(address):
    with connect_to(address) as sock, contextlib.suppress(ConnectionError):
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        read_all(sock)


def test_a_flood_of_bad_clients_does_not_hide_a_failed_backend(serve, client, sockets):
    proxy = serve(sockets / "none")
    for _ in range(100):
        talk_nonsense(proxy.address)
    check_cut(proxy.tls(client))
    assert "cannot connect to" in proxy.log


def test_a_log_that_nobody_reads_holds_up_no_client(build, config, link, accept, client, cleanup):
    port = cleanup.enter_context(peers.reserved_port())
    command = [build.command, "serve", str(port), str(link.port)]
    process = subprocess.Popen(command, env=os.environ | config.env, stderr=subprocess.PIPE)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    size = fcntl.fcntl(process.stderr, fcntl.F_GETPIPE_SZ)
    Path(f"/proc/self/fd/{process.stderr.fileno()}").write_bytes(bytes(size))
    wait_until(lambda: is_listening(("127.0.0.1", port)), "listening")

    talk_nonsense(("127.0.0.1", port))
    with client.wrap(connect_to(("127.0.0.1", port))) as tls:
        check_both_ways(tls, accept())


# Crowds


@pytest.fixture
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def unless_cut(attempt):
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        return attempt()
    return None


@pytest.mark.parametrize("greeting", [b"", b"\x16\x03"], ids=["silent", "stalled"])
@pytest.mark.parametrize("kind", ["socket", "command"])
@pytest.mark.parametrize("limit, live, silent", [(256, 50, 150), (4096, 800, 1300)])
def test_silent_clients_lock_nobody_out_beside_live_ones(
    many_descriptors, serve, link, accept, client, kind, limit, live, silent, greeting
):
    if not LONG and (limit > 256 or kind == "command"):
        pytest.skip("set TLSSEP_TEST_LONG=1")
    target = [link.port] if kind == "socket" else ["--max-commands", 1000, "--", "cat"]
    proxy = serve("--timeout", 1000, *target, before=["prlimit", f"--nofile={limit // 4}:{limit}"])

    def newcomer():
        tls = proxy.tls(client)
        ends = tls, accept() if kind == "socket" else tls
        check_both_ways(*ends)
        return ends

    connections = [newcomer() for _ in range(live)]
    for _ in range(silent):
        proxy.plain().sendall(greeting)
    if greeting:
        # These are the worker's, which turns newcomers away until they have had their second.
        wait_until(lambda: unless_cut(newcomer), "room in the worker")
    connections += [newcomer() for _ in range(20)]
    for ends in connections:
        check_both_ways(*ends)


def test_silent_clients_of_connect_give_way_and_live_ones_stay(serve, listen, config):
    far = serve("--", "cat")
    near = listen(f"localhost:{far.address[1]}", before=["prlimit", "--nofile=32:128"])

    def newcomer():
        plain = near.plain()
        check_both_ways(plain, plain)
        return plain

    live = [newcomer() for _ in range(20)]

    def one_more_brings_a_cut():
        unless_cut(near.plain)
        return config.log.matching("never carried a byte")

    wait_until(one_more_brings_a_cut, "the worker to run short")
    time.sleep(1.1)  # Nothing is cut that has lasted less than a second.
    live.append(wait_until(lambda: unless_cut(newcomer), "room in the worker"))
    live += [newcomer() for _ in range(10)]
    for plain in live:
        check_both_ways(plain, plain)


def test_silent_clients_push_out_none_that_waits_for_a_slow_backend(
    serve, accept, client, cleanup, sockets
):
    backend = unix_listener(cleanup, sockets / "back", backlog=0)
    cleanup.enter_context(connect_to(sockets / "back"))
    proxy = serve("--timeout", 1000, sockets / "back", before=["prlimit", "--nofile=128"])
    patient = proxy.tls(client)
    for _ in range(60):
        proxy.plain()
    last = proxy.tls(client)
    assert "dropped to make room" in proxy.log
    patient.sendall(b"patient")
    last.sendall(b"last")
    accept(backend)
    assert {accept(backend).recv(100), accept(backend).recv(100)} == {b"patient", b"last"}


def test_a_slow_backend_locks_out_no_client_of_another(serve, link, accept, client, cleanup):
    slow = f"slow.test={full_listener(cleanup).getsockname()[1]}"
    proxy = serve("--timeout", 1000, "--route", slow, link.port, before=["prlimit", "--nofile=64"])
    for _ in range(15):
        proxy.tls(client, server_hostname="slow.test")
    check_both_ways(proxy.tls(client), accept())
    assert "dropped to make room" in proxy.log and "open files" not in proxy.log


def test_stuck_handshakes_with_a_server_give_way_to_new_clients(listen, link, accept, leaf):
    proxy = listen("--timeout", 1000, f"localhost:{link.port}", before=["prlimit", "--nofile=64"])
    for _ in range(15):
        proxy.plain(), accept()
    plain = proxy.plain()
    with peers.Server(leaf).wrap(accept()) as tls:
        check_both_ways(plain, tls)
    assert "dropped to make room" in proxy.log and "open files" not in proxy.log


# Signals


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_to_reload_does_no_harm(serve, listen, link, accept, client, number):
    far = serve(link.port)
    near = listen(f"localhost:{far.address[1]}")
    ends = near.plain(), accept()
    for proxy in near, far:
        proxy.process.send_signal(number)
    check_both_ways(*ends)
    check_both_ways(near.plain(), accept())
    assert near.log == far.log == ""


# A stopped decorator


@pytest.mark.parametrize("role", ["worker", "keeper"])
def test_a_stop_is_obeyed_beside_a_stopped_decorator(serve, link, config, role):
    proxy = serve("--grace", 0.1, link.port)
    with stopped(decorator_processes(config.path, role)[0]):
        for _ in range(400):
            proxy.plain().sendall(b"\x16\x03")
        proxy.process.terminate()
        assert proxy.process.wait(PATIENCE) == 0


def test_the_limit_on_a_handshake_holds_beside_a_stopped_worker(serve, link, config):
    proxy = serve("--timeout", 0.1, link.port)
    with stopped(decorator_processes(config.path, "worker")[0]):
        assert proxy.plain().recv(1) == b""
        assert "timed out" in proxy.log


@pytest.fixture
def mute_service(build, cleanup, sockets):
    """A service's socket that nobody answers on, and the environment that leads to it."""
    service = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    service.bind(str(sockets / "service"))
    service.listen()
    return service, {"TLSSEP_SOCKET": str(sockets / "service")}


def test_timeout_holds_beside_a_stopped_service(build, link, mute_service):
    command = [build.command, "connect", "--timeout", 0.1, f"localhost:{link.port}"]
    check_failure(run(*command, env=mute_service[1], check=False, timeout=20), TIMEOUT, "")


def test_a_stop_is_obeyed_while_starting(build, link, mute_service, cleanup):
    service, env = mute_service
    command = [build.command, "serve", "--grace", "1000", str(link.port), str(link.port)]
    process = cleanup.enter_context(subprocess.Popen(command, env=os.environ | env))
    cleanup.callback(process.kill)
    wait_until(lambda: has_client(service), "its call")
    process.terminate()
    assert process.wait(20) == 0


def test_timeout_holds_when_the_worker_stops_before_the_close(
    build, config, link, accept, leaf, cleanup
):
    command = [build.command, "connect", "--timeout", "1", "--idle-timeout", "1000"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command.append(f"localhost:{link.port}")
    process = subprocess.Popen(command, env=os.environ | config.env, **pipes)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    with peers.Server(leaf).wrap(accept()) as tls:
        tls.sendall(GREETING)
        tls.setblocking(False)
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.unwrap()
        assert process.stdout.read() == GREETING
        with stopped(decorator_processes(config.path, "worker")[0]):
            process.stdin.close()
            assert process.wait(PATIENCE) == TIMEOUT
