"""tlssep serve, and the listener of tlssep connect."""

import concurrent.futures
import contextlib
import os
import random
import re
import select
import signal
import socket
import ssl
import struct
import subprocess
from pathlib import Path

import pytest
from test_command import NETWORK, OTHER, SETUP, USAGE, check_failure

import installs
import peers
from conversation import GREETING
from proxy import (
    check_both_ways,
    check_cut,
    connect_to,
    fields,
    full_listener,
    is_listening,
    read_all,
    read_proxy_header,
    unix_listener,
)
from support import PATIENCE, decorator_processes, run, wait_until

# Start-up


@pytest.mark.parametrize(
    "words, code, pattern",
    [
        ("serve", USAGE, "usage: tlssep serve"),
        ("serve PORT", USAGE, "usage: tlssep serve"),
        ("serve PORT --", USAGE, "usage: tlssep serve"),
        ("serve PORT PORT -- cat", USAGE, "usage: tlssep serve"),
        ("serve PORT PORT PORT", USAGE, "usage: tlssep serve"),
        ("serve 0 PORT", USAGE, "from 1 to 65535"),
        ("serve PORT 65536", USAGE, "from 1 to 65535"),
        ("serve localhost PORT", USAGE, "no port was given for localhost"),
        (f"serve /{'x' * 108} PORT", USAGE, "a socket's path has"),
        ("serve [::1%nowhere]:1 PORT", NETWORK, "cannot resolve"),
        ("serve --lanes 65 PORT PORT", USAGE, "--lanes takes a number from 1 to 64"),
        ("serve --grace 0 PORT PORT", USAGE, "--grace takes seconds"),
        ("serve --allow *.a.test PORT PORT", USAGE, "one whole name"),
        ("serve --allow * PORT PORT", USAGE, "one whole name"),
        ("serve --allow a.test/* PORT PORT", USAGE, "one whole name"),
        ("serve --allow spiffe://* PORT PORT", USAGE, "a URI that ends in"),
        ("serve --allow spiffe:///* PORT PORT", USAGE, "a URI that ends in"),
        ("serve --allow spiffe://a.test* PORT PORT", USAGE, "a URI that ends in"),
        ("serve --allow spiffe://a.test/*/db/* PORT PORT", USAGE, "a URI that ends in"),
        ("serve --idle-timeout 0 PORT PORT", USAGE, "--idle-timeout takes seconds"),
        ("serve --proxy-protocol=3 PORT PORT", USAGE, "versions 1 and 2"),
        ("serve --route a.test PORT", USAGE, "--route takes NAME"),
        ("serve --route a.test=PORT", USAGE, "usage: tlssep serve"),
        ("serve --route a.test=PORT PORT -- cat", USAGE, "is for a socket"),
        ("serve --route a.*.test=PORT PORT", USAGE, "holds a wildcard"),
        ("serve --route 127.0.0.1=PORT PORT", USAGE, "the SNI holds no address"),
        ("serve --route a.test,=PORT PORT", USAGE, "a protocol in --route has"),
        ("serve --route a.test,h2=PORT --alpn h2c PORT", USAGE, "--alpn does not list"),
        ("serve --route a.test=PORT --route A.test.=PORT PORT", USAGE, "for the same clients"),
        ("serve --route *=PORT PORT PORT", USAGE, "for the same clients"),
        ("serve PORT [::1%nowhere]:1", NETWORK, "cannot resolve"),
        ("serve systemd PORT", USAGE, "systemd passed no socket"),
        ("connect --allow-anyone localhost:PORT", USAGE, "need --listen"),
        ("connect --allow-user root localhost:PORT", USAGE, "need --listen"),
        ("connect --allow-user 0 --allow-anyone --listen PORT localhost:PORT", USAGE, "not both"),
        ("connect --allow-user no-one --listen PORT localhost:PORT", USAGE, 'no user "no-one"'),
        ("connect --allow-user -1 --listen PORT localhost:PORT", USAGE, "no user"),
        ("connect --allow-user 4294967296 --listen PORT localhost:PORT", USAGE, "no user"),
        ("connect --name a..test --listen PORT localhost:PORT", USAGE, r"a\.\.test"),
        ("serve --allow= PORT PORT", USAGE, "one whole name"),
        ("serve --alpn a,,b PORT PORT", USAGE, "alpn takes names"),
        ("serve --proxy-protocol PORT -- cat", USAGE, "is for a socket"),
        ("serve --max-commands 1 PORT PORT", USAGE, "is for a command"),
        ("serve --identity shop PORT PORT", SETUP, 'no identity named "shop"'),
        ("serve --profile lab PORT PORT", SETUP, 'no profile "lab"'),
        ("serve PORT PORT", OTHER, r"cannot listen on \d+: Address already in use"),
        ("connect --lanes 2 localhost:PORT", USAGE, "need --listen"),
        ("connect --listen PORT PORT", USAGE, "no host name"),
        ("connect --listen PORT --identity me localhost:PORT", SETUP, 'no identity named "me"'),
    ],
)
def test_refusals_at_start(tlssep, link, words, code, pattern):
    check_failure(tlssep(*words.replace("PORT", str(link.port)).split()), code, pattern)


def test_serve_needs_a_current_identity(tlssep, config, ca, link):
    config.write(**ca.issue("a.test", end=-60).as_server)
    check_failure(tlssep("serve", link.port, link.port), SETUP, "expired")


def test_a_bare_port_is_loopback(serve, listen, link):
    for proxy in serve(link.port), listen(f"localhost:{link.port}"):
        assert (
            f" 0100007F:{proxy.address[1]:04X} 00000000:0000 0A"
            in Path("/proc/net/tcp").read_text()
        )


def test_only_a_stale_socket_is_replaced(serve, tlssep, sockets, link, cleanup):
    (sockets / "file").write_text("mine")
    unix_listener(cleanup, sockets / "live")
    for name in "file", "live":
        check_failure(tlssep("serve", sockets / name, link.port), OTHER, "already in use")
    assert (sockets / "file").read_text() == "mine" and is_listening(sockets / "live")

    unix_listener(cleanup, sockets / "stale").close()
    proxy = serve(link.port, host=sockets / "stale")
    proxy.process.terminate()
    assert proxy.process.wait(PATIENCE) == 0 and not (sockets / "stale").exists()


# Sockets


def test_serve_relays_and_ends_cleanly(serve, link, accept, ca, version):
    tls = serve(link.port).tls(peers.Client(ca, version))
    backend = accept()
    check_both_ways(tls, backend)
    backend.close()
    assert tls.recv(1) == b""


def test_no_byte_passes_through_the_command(serve, link, accept, client):
    proxy = serve(link.port)
    idle = proxy.descriptors()
    tls, backend = proxy.tls(client), accept()
    wait_until(lambda: proxy.descriptors() == idle, "the hand-over")
    proxy.process.send_signal(signal.SIGSTOP)
    check_both_ways(tls, backend)


@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_a_tunnel_passes_bulk_and_half_closes(serve, listen, link, accept, sockets, cleanup, kind):
    listener = link.listener if kind == "tcp" else unix_listener(cleanup, sockets / "back")
    far = serve(link.port if kind == "tcp" else sockets / "back")
    near = listen(f"localhost:{far.address[1]}", host=sockets / "near" if kind == "unix" else None)
    data = random.Random(1).randbytes(8 << 20)

    def pass_data(sender, receiver):
        with concurrent.futures.ThreadPoolExecutor() as threads:
            received = threads.submit(read_all, receiver)
            sender.sendall(data)
            sender.shutdown(socket.SHUT_WR)
            return received.result() == data

    for order in 1, -1:
        ends = [near.plain(), accept(listener)][::order]
        assert pass_data(*ends) and pass_data(*ends[::-1])
    assert near.log == far.log == ""


def test_cuts_and_resets_pass_through(serve, link, accept, client):
    proxy = serve(link.port)
    tls, backend = proxy.tls(client), accept()
    check_both_ways(tls, backend)
    tls.close()
    check_cut(backend)

    tls, backend = proxy.tls(client), accept()
    check_both_ways(tls, backend)
    backend.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    backend.close()
    check_cut(tls)


def test_an_absent_backend_cuts_the_client(serve, client, cleanup, sockets):
    port = cleanup.enter_context(peers.reserved_port())
    for backend, cause in (port, "Connection refused"), (sockets / "none", "No such file"):
        proxy = serve(backend)
        check_cut(proxy.tls(client))
        assert re.fullmatch(
            rf"tlssep: 127\.0\.0\.1:\d+: cannot connect to {backend}: {cause}.*\n", proxy.log
        )


def test_lanes_are_workers(serve, link, accept, client, config):
    proxy = serve("--lanes", 3, link.port)
    for _ in range(3):
        check_both_ways(proxy.tls(client), accept())
    assert len(decorator_processes(config.path, "worker")) == 3


# Clients' names


@pytest.mark.parametrize("name", ["bob.test", "alice.test.evil", "x.alice.test", None])
def test_allow_admits_only_the_names(serve, link, accept, ca, version, name):
    proxy = serve("--allow", "carol.test", "--allow", "alice.test", link.port)
    with pytest.raises(OSError) as refusal:
        tls = proxy.tls(peers.Client(ca, version, name and ca.issue(name)))
        tls.sendall(b"intruder")
        tls.recv(1)
    assert not isinstance(refusal.value, TimeoutError)
    proxy.wait_for(f'"{name}" is not among' if name else "certificate")
    check_both_ways(proxy.tls(peers.Client(ca, version, ca.issue("alice.test"))), accept())


@pytest.mark.parametrize("option", [["--client-cert"], ["--allow", "alice.test"]])
def test_a_name_from_another_ca_is_refused(serve, link, accept, ca, other_ca, option):
    proxy = serve(*option, link.port)
    with pytest.raises(ssl.SSLError, match="ALERT"):
        proxy.tls(peers.Client(ca, identity=other_ca.issue("alice.test"))).recv(1)
    check_both_ways(proxy.tls(peers.Client(ca, identity=ca.issue("alice.test"))), accept())


@pytest.mark.parametrize(
    "host, family", [(None, 0x11), ("[::ffff:127.0.0.1]", 0x11), ("[::1]", 0x21), ("unix", 0)]
)
def test_proxy_header(serve, link, accept, ca, sockets, host, family):
    options = ["--proxy-protocol", "--client-cert", "--alpn", "h2"]
    proxy = serve(*options, link.port, host=sockets / "s" if host == "unix" else host)
    client = peers.Client(ca, "1.3", ca.issue("alice.test"), alpn=["h2"])
    session = None
    for flags in 7, 5:
        tls = proxy.tls(client, server_hostname="a.test", session=session)
        tls.sendall(b"early")
        backend = accept()
        addresses = b""
        if family:
            ends = tls.getsockname(), tls.getpeername()
            addresses = b"".join(socket.inet_pton(tls.family, end[0]) for end in ends)
            addresses += struct.pack("!HH", ends[0][1], ends[1][1])
        seen_family, rest = read_proxy_header(backend)
        assert (seen_family, rest[: len(addresses)]) == (family, addresses)
        outer = fields(rest[len(addresses) :])
        inner = outer.pop(0x20)
        assert outer == {1: b"h2", 2: b"a.test"}
        assert inner[:5] == bytes([flags, 0, 0, 0, 0])
        cipher = tls.cipher()[0].encode()
        assert fields(inner[5:]) == {0x21: b"TLSv1.3", 0x22: b"alice.test", 0x23: cipher}
        assert backend.recv(5) == b"early"
        check_both_ways(tls, backend)
        session = tls.session


def test_proxy_header_claims_no_certificate_without_one(serve, link, accept, client):
    serve("--proxy-protocol", link.port).tls(client)
    inner = fields(read_proxy_header(accept())[1][12:])[0x20]
    assert inner[:5] == bytes([1, 0, 0, 0, 1]) and 0x22 not in fields(inner[5:])


@pytest.mark.parametrize(
    "host, line",
    [
        (None, "TCP4 127.0.0.1 127.0.0.1"),
        ("[::ffff:127.0.0.1]", "TCP4 127.0.0.1 127.0.0.1"),
        ("[::1]", "TCP6 ::1 ::1"),
        ("unix", "UNKNOWN"),
    ],
)
def test_proxy_header_of_version_1(serve, link, accept, client, sockets, host, line):
    proxy = serve("--proxy-protocol=1", link.port, host=sockets / "s" if host == "unix" else host)
    tls = proxy.tls(client)
    tls.sendall(b"early")
    if host != "unix":
        line += f" {tls.getsockname()[1]} {proxy.address[1]}"
    expected = f"PROXY {line}\r\nearly".encode()
    with accept().makefile("rb") as backend:
        assert backend.read(len(expected)) == expected


@pytest.mark.parametrize("option", ["--proxy-protocol", "--proxy-protocol=1"])
def test_nginx_reads_the_proxy_header(serve, client, leaf, sockets, cleanup, option):
    directives = f"""listen unix:{sockets}/nginx proxy_protocol;
        return 200 "<$proxy_protocol_addr $proxy_protocol_port>";"""
    cleanup.enter_context(peers.nginx(sockets, leaf, directives=directives))
    wait_until(lambda: is_listening(sockets / "nginx"), "nginx")
    tls = serve(option, sockets / "nginx").tls(client)
    tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert read_all(tls).endswith(f"<127.0.0.1 {tls.getsockname()[1]}>".encode())


# Commands


def test_a_command_gets_the_facts(serve, ca):
    def environment(tls):
        lines = read_all(tls).decode().splitlines()
        return dict(line.split("=", 1) for line in lines if line.startswith("TLSSEP_"))

    name = "$(false) é; x=y"
    proxy = serve("--client-cert", "--alpn", "h2", "--", "env")
    tls = proxy.tls(peers.Client(ca, "1.3", ca.issue(cn=name), ["h2"]), server_hostname="a.test")
    expected = {
        "TLSSEP_PEER_NAME": name,
        "TLSSEP_PEER_ADDRESS": f"127.0.0.1:{tls.getsockname()[1]}",
        "TLSSEP_LOCAL_ADDRESS": f"127.0.0.1:{proxy.address[1]}",
        "TLSSEP_SERVER_NAME": "a.test",
        "TLSSEP_ALPN": "h2",
        "TLSSEP_TLS_VERSION": "TLSv1.3",
        "TLSSEP_CIPHER": tls.cipher()[0],
    }
    assert expected.items() <= environment(tls).items()

    seen = environment(serve("--", "env", env={"TLSSEP_PEER_NAME": "root"}).tls(peers.Client(ca)))
    assert "TLSSEP_CIPHER" in seen and "TLSSEP_PEER_NAME" not in seen


def test_a_command_inherits_nothing_of_the_loop(serve, client):
    script = "ls /proc/$$/fd; ulimit -n; exec grep -E '^Sig(Blk|Ign)' /proc/self/status"
    proxy = serve("--", "sh", "-c", script, before=["prlimit", "--nofile=200:300"])
    proxy.plain()
    *words, _, blocked, _, ignored = read_all(proxy.tls(client)).decode().split()
    assert words == ["0", "1", "2", "200"]
    assert int(blocked, 16) == int(ignored, 16) & 1 << signal.SIGPIPE - 1 == 0


def test_a_command_sees_the_end_of_input(serve, build, config):
    port = serve("--", "wc", "-c").address[1]
    result = run(
        build.command, "connect", f"localhost:{port}", env=config.env, input=bytes(1 << 20)
    )
    assert result.stdout == b"1048576\n"


def test_connect_passes_an_end_to_a_socket_that_is_also_its_input(serve, build, client):
    far = serve("--", "echo", "hello")
    near = serve("--", build.command, "connect", f"localhost:{far.address[1]}")
    assert read_all(near.tls(client)) == b"hello\n"


def test_a_command_sees_a_cut_as_an_error(serve, client):
    proxy = serve("--", "cat", env={"LC_ALL": "C"})
    tls = proxy.tls(client)
    check_both_ways(tls, tls)
    tls.close()
    proxy.wait_for("cat: .*reset by peer")


def test_a_missing_command_cuts_the_client(serve, client, tmp_path):
    proxy = serve("--", tmp_path / "none")
    check_cut(proxy.tls(client))
    proxy.wait_for("cannot run .*none: No such file")


def test_commands_wait_their_turn_whatever_other_child_ends(serve, client):
    adopt = ["sh", "-c", 'sleep 30 & CHILD=$! exec "$@"', "sh"]
    command = ["sh", "-c", "[ -e /proc/$CHILD ] && kill $CHILD; printf .; exec head -n1"]
    proxy = serve("--max-commands", 1, "--timeout", 2, "--", *command, before=adopt)
    first = proxy.tls(client)
    assert first.recv(1) == b"."
    check_cut(proxy.tls(client))
    assert "limit of --max-commands" in proxy.log
    third = proxy.tls(client)
    for tls in third, first:
        tls.sendall(GREETING)
    assert b"." + read_all(first) == read_all(third) == b"." + GREETING


@pytest.mark.parametrize("attempt", range(5))
def test_a_newcomer_does_not_pass_a_waiting_client(serve, client, attempt):
    """The newcomer's chance lasts only until the proxy's next sweep, so it gets several."""
    proxy = serve("--max-commands", 1, "--", "sh", "-c", "echo $$; exec head -n1")
    first = proxy.tls(client)
    command = Path(f"/proc/{int(first.recv(100))}")
    newcomer, waiting = proxy.plain(), proxy.tls(client)
    # A client's handshake ends before the proxy hears of it. Once the proxy has logged a later
    # client's failure, it has also queued this one.
    proxy.plain().sendall(b"This is not a hello.")
    wait_until(lambda: proxy.log, "the failure to be logged")

    first.sendall(GREETING)
    wait_until(lambda: not command.exists(), "the proxy to reap the command")
    proxy.cleanup.enter_context(client.wrap(newcomer))
    assert waiting.recv(100)


# Nobody holds up anybody else


def test_a_silent_client_holds_up_nobody_and_times_out(serve, link, accept, client):
    proxy = serve(link.port)
    for _ in range(5):
        proxy.plain().sendall(b"\x16\x03")
    check_both_ways(proxy.tls(client), accept())
    assert proxy.log == ""

    proxy = serve("--timeout", 0.1, link.port)
    proxy.plain()
    proxy.wait_for("handshake")


def test_a_slow_backend_holds_up_nobody(serve, accept, client, cleanup, sockets):
    local = unix_listener(cleanup, sockets / "back", backlog=0)
    cleanup.enter_context(connect_to(sockets / "back"))
    remote = full_listener(cleanup)
    for listener, target in (local, sockets / "back"), (remote, remote.getsockname()[1]):
        proxy = serve(target)
        idle = proxy.descriptors()
        proxy.tls(client).sendall(GREETING)
        proxy.tls(client).sendall(GREETING)
        assert proxy.descriptors() > idle
        listener.listen(16)
        accept(listener)
        assert accept(listener).recv(100) == accept(listener).recv(100) == GREETING


def test_a_slow_backend_times_out(serve, client, cleanup):
    proxy = serve("--timeout", 2, full_listener(cleanup).getsockname()[1])
    check_cut(proxy.tls(client))
    assert "timed out" in proxy.log


def test_silent_clients_give_way_when_descriptors_are_short(serve, link, accept, client):
    proxy = serve("--timeout", 1000, link.port, before=["prlimit", "--nofile=128"])
    for _ in range(50):
        proxy.plain()
    check_both_ways(proxy.tls(client), accept())
    assert "dropped to make room" in proxy.log and "open files" not in proxy.log


@pytest.mark.parametrize("spare", [0, 1])
def test_it_outlives_a_shortage_of_descriptors(serve, link, accept, client, spare):
    proxy = serve(link.port)
    limit = ["prlimit", f"--pid={proxy.process.pid}"]
    used = set(map(int, os.listdir(f"/proc/{proxy.process.pid}/fd")))
    run(*limit, f"--nofile={sorted(set(range(100)) - used)[spare]}:")
    proxy.plain()
    proxy.wait_for("Too many open files")
    run(*limit, "--nofile=100:")
    check_both_ways(proxy.tls(client), accept())


def test_a_flood_of_failures_is_few_lines(serve, link):
    proxy = serve(link.port)

    def fail():
        with connect_to(proxy.address) as sock, contextlib.suppress(ConnectionError):
            sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
            read_all(sock)

    for _ in range(100):
        fail()
    wait_until(lambda: fail() or "earlier lines dropped" in proxy.log, "a count of dropped lines")
    assert len(proxy.log.splitlines()) < 100


# Stopping


@pytest.mark.parametrize("kind", ["socket", "command"])
def test_a_stop_waits_for_every_client(serve, link, accept, client, kind):
    target = [link.port] if kind == "socket" else ["--", "cat"]
    proxy = serve("--grace", 1000, *target)
    late = proxy.plain()
    ends = [proxy.tls(client)]
    backends = [accept()] if kind == "socket" else []
    proxy.process.terminate()
    wait_until(lambda: not is_listening(proxy.address), "the listener to close")

    ends.append(proxy.cleanup.enter_context(client.wrap(late)))
    backends += [accept()] if kind == "socket" else []
    for tls, backend in zip(ends, backends or ends, strict=True):
        check_both_ways(tls, backend)
        with pytest.raises(subprocess.TimeoutExpired):
            proxy.process.wait(0.1)
        if backends:
            backend.close()
        tls.unwrap().close()
    assert (proxy.process.wait(PATIENCE), proxy.log) == (0, "")


@pytest.mark.parametrize("grace", [0.05, 1000])
def test_the_grace_or_a_second_signal_ends_the_wait(serve, link, accept, client, config, grace):
    proxy = serve("--grace", grace, link.port)
    ends = proxy.tls(client), accept()
    check_both_ways(*ends)
    proxy.process.send_signal(signal.SIGINT)
    if grace > 1:
        wait_until(lambda: not is_listening(proxy.address), "the listener to close")
        proxy.process.terminate()
    assert proxy.process.wait(PATIENCE) == 0 and "without waiting" in proxy.log
    for end in ends:
        check_cut(end)
    config.log.wait_for("cut the connection with 127.0.0.1:.*: its program has stopped")


@pytest.mark.parametrize("role", ["spawner", "keeper"])
def test_a_lost_decorator_is_a_failure(serve, link, config, role):
    proxy = serve(link.port)
    os.kill(decorator_processes(config.path, role)[0], signal.SIGKILL)
    assert proxy.process.wait(PATIENCE) == SETUP and "decorator is gone" in proxy.log


def test_a_dead_worker_cuts_its_connections_and_is_replaced(serve, link, accept, client, config):
    proxy = serve(link.port)
    tls, backend = proxy.tls(client), accept()
    check_both_ways(tls, backend)
    os.kill(decorator_processes(config.path, "worker")[0], signal.SIGKILL)
    check_cut(tls)
    check_cut(backend)
    check_both_ways(proxy.tls(client), accept())


# connect --listen


def test_the_listener_uses_the_options(listen, link, accept, config, ca, leaf):
    alice = ca.issue("alice.test")
    config.write(capath=ca.certpath, client_identities=[{"name": "me", **alice.as_server}])
    proxy = listen("--identity", "me", "--alpn", "h2", f"localhost:{link.port}")
    plain = proxy.plain()
    with peers.Server(leaf, client_ca=ca, alpn=["h2"]).wrap(accept()) as tls:
        check_both_ways(plain, tls)
        assert (tls.getpeercert(True), tls.selected_alpn_protocol()) == (alice.der, "h2")


def test_the_listener_resets_its_client_for_a_bad_server(listen, link, ca, other_ca):
    proxy = listen(f"localhost:{link.port}")
    for identity in other_ca.issue("localhost"), ca.issue("127.0.0.1"):
        served = link.serve(peers.Server(identity))
        # The reset can come before connect() has returned.
        with contextlib.suppress(ConnectionResetError):
            check_cut(proxy.plain())
        assert served.result(PATIENCE).error
    assert proxy.log.count("certificate") >= 2


def test_the_listener_resets_a_waiting_client_when_it_exits(listen, link, accept):
    proxy = listen("--grace", 0.01, f"localhost:{link.port}")
    plain, _ = proxy.plain(), accept()
    proxy.process.terminate()
    check_cut(plain)


def test_a_slow_server_holds_up_no_other_client(listen, link, accept, leaf):
    proxy = listen(f"localhost:{link.port}")
    proxy.plain(), accept()
    plain = proxy.plain()
    with peers.Server(leaf).wrap(accept()) as tls:
        check_both_ways(plain, tls)


# A real install


def test_serve_uses_a_key_that_its_user_cannot_read(install, installed, leaf, client, link):
    identity = install.identity(leaf)
    install.configure(**identity, users=["alice"])
    proxy = installed("alice", "--", "sh", "-c", 'cat "$0" 2>&1', identity["privkeypath"])
    assert read_all(proxy.tls(client)).endswith(b"Permission denied\n")
    result = install.run(installs.COMMAND, "serve", link.port, link.port, user="bob", check=False)
    check_failure(result, SETUP, "may not use the key")


def test_a_backend_that_moves_is_found_again(install, installed, leaf, client, accept, cleanup):
    def set_hosts(*addresses):
        lines = "".join(f"{address} back.test\n" for address in addresses)
        install.put(Path("/etc/hosts"), lines)

    cleanup.callback(install.put, Path("/etc/hosts"), Path("/etc/hosts").read_text())
    port = cleanup.enter_context(peers.reserved_port())
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", port)))
    listener.settimeout(PATIENCE)
    install.configure(**install.identity(leaf))
    set_hosts("::1")
    proxy = installed("root", f"back.test:{port}")
    check_cut(proxy.tls(client))

    def arrives():
        tls = proxy.tls(client)
        ready = select.select([listener], [], [], 0.2)[0]
        return ready and (tls, accept(listener))

    set_hosts("::1", "127.0.0.1")
    check_both_ways(*wait_until(arrives, "the new address"))
