"""What a stop does to a proxy's connections, and where the decorator's lines go."""

import contextlib
import fcntl
import os
import re
import socket
import subprocess

import pytest

import peers
import tlssep
from conversation import fails
from proxy import check_both_ways, check_cut, connect_to, is_listening
from support import PATIENCE, wait_until


@pytest.mark.parametrize("kind", ["command", "listener", "killed"])
def test_no_connection_outlives_its_proxy(serve, listen, link, accept, client, leaf, config, kind):
    other = serve(link.port)
    bystander = other.tls(client), accept()
    if kind == "command":
        proxy = serve("--grace", 0.05, "--", "cat")
        ends = [proxy.tls(client)] * 2
    else:
        proxy = listen("--grace", 0.05, f"localhost:{link.port}")
        ends = [proxy.plain(), proxy.cleanup.enter_context(peers.Server(leaf).wrap(accept()))]
    check_both_ways(*ends)
    if kind == "killed":
        proxy.process.kill()
    else:
        proxy.process.terminate()
        proxy.wait_for("the last connections are cut")
    for end in set(ends):
        check_cut(end)
    config.log.wait_for("cut the connection with .*: its program has stopped")
    check_both_ways(*bystander)


def test_each_admitted_peer_is_logged(serve, link, accept, config, ca, leaf, client):
    stanza = {"profile": "audited", "log_peers": True}
    config.write(client_capath=ca.certpath, programs=[stanza], **leaf.as_server)
    check_both_ways(serve(link.port).tls(client), accept())
    assert not config.log.matching("admitted")

    proxy = serve("--profile", "audited", "--client-cert", link.port)
    alice = ca.issue("alice")
    known, count = peers.Client(ca, identity=alice), 120  # more than the rate limit's burst
    for _ in range(count):
        with proxy.tls(known), accept():
            pass
    serial = f"0?{alice.x509.serial_number:X}"
    line = rf"^<86>.* admitted client 127.0.0.1:\d+, TLSv1.3, serial {serial}, name alice$"
    wait_until(lambda: len(config.log.matching(line)) == count, "every line")


def without_syslog(config, leaf, path):
    config.write(log_socket=path, log_peers=True, **leaf.as_server)


def test_with_no_syslog_a_proxy_logs_to_standard_error(serve, link, client, config, leaf, sockets):
    without_syslog(config, leaf, "/dev/null")
    silent = serve("--", "cat")
    check_both_ways(*[silent.tls(client)] * 2)

    without_syslog(config, leaf, sockets / "none")
    proxy = serve(link.port)
    proxy.tls(client)
    proxy.wait_for(r"(?m)^tlssep\[\d+\]: uid .* admitted client .*, no certificate\n")
    assert "using the key of" in proxy.log and "using the key" not in silent.log


def test_a_full_stderr_holds_up_nothing(build, cleanup, link, client, config, leaf, sockets):
    without_syslog(config, leaf, sockets / "none")
    address = sockets / "s"
    command = [build.command, "serve", address, str(link.port)]
    process = subprocess.Popen(command, env=os.environ | config.env, stderr=subprocess.PIPE)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
    wait_until(lambda: is_listening(address), "listening")

    def visit():
        with client.wrap(connect_to(address)) as tls, link.listener.accept()[0] as backend:
            check_both_ways(tls, backend)

    for _ in range(350):
        visit()
    os.set_blocking(process.stderr.fileno(), False)

    def loss_is_counted():
        visit()
        return re.search(rb"\(\d+ earlier lines dropped\)", process.stderr.read() or b"")

    wait_until(loss_is_counted, "the count of lost lines")
    process.terminate()
    assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("kind", ["file", "stream", "service"])
def test_the_decorator_logs_only_to_a_socket_pair(build, config, cleanup, sockets, kind):
    tlssep.load(build.library)
    if kind == "file":
        given = open(sockets / "file", "w")  # noqa: SIM115
    elif kind == "stream":
        given, other = socket.socketpair()
        cleanup.enter_context(other)
    else:
        service = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        service.bind(str(sockets / "service"))
        service.listen()
        given = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        given.connect(str(sockets / "service"))
    with contextlib.closing(given), fails(tlssep.Status.INVALID, "log_socket is not one end"):
        tlssep.Context(config.env, log_socket=given.fileno())
