"""Whom tlssep connect --listen lends its client identity to."""

import contextlib
import os
import pwd
import socket
import subprocess
from pathlib import Path

import pytest
from test_command import OTHER, USAGE, check_failure

import installs
import peers
from conversation import GREETING
from proxy import Proxy, check_both_ways, check_cut, has_client, reset, stopped
from support import PATIENCE, wait_until

FRIEND, STRANGER = 61002, 61003
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")


@contextlib.contextmanager
def acting_as(user):
    before = os.geteuid()
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(before)


@pytest.fixture
def alice(ca):
    return ca.issue("alice.test")


@pytest.fixture
def config(configure, ca, alice):
    return configure(capath=ca.certpath, client_identities=[{"name": "me", **alice.as_server}])


@pytest.fixture
def check_admitted(accept, leaf, ca, alice):
    def check_admitted(plain):
        with peers.Server(leaf, client_ca=ca).wrap(accept()) as tls:
            check_both_ways(plain, tls)
            assert tls.getpeercert(True) == alice.der

    return check_admitted


def call_as(user, proxy):
    with acting_as(user):
        return proxy.plain()


def check_turned_away(user, proxy):
    """A TCP client is reset, perhaps before connect() has returned. A UNIX one sees an end."""
    with contextlib.suppress(ConnectionResetError):
        plain = call_as(user, proxy)
        if plain.family == socket.AF_UNIX:
            assert plain.recv(1) == b""
        else:
            check_cut(plain)
    proxy.wait_for(f"user {user} may not use this listener without --allow-user")


@pytest.fixture(params=[None, "[::1]", "[::ffff:127.0.0.1]", "unix"])
def host(request, sockets):
    sockets.chmod(0o755)
    return sockets / "s" if request.param == "unix" else request.param


def open_to_all(proxy):
    if isinstance(proxy.address, Path):
        proxy.address.chmod(0o666)
    return proxy


def test_our_own_user_is_admitted(listen, link, check_admitted, host):
    check_admitted(listen("--identity", "me", f"localhost:{link.port}", host=host).plain())


@needs_root
def test_other_users_must_be_named(listen, link, check_admitted, host):
    target = ["--identity", "me", f"localhost:{link.port}"]
    proxy = open_to_all(
        listen("--allow-user", FRIEND, "--allow-user", "daemon", *target, host=host)
    )
    check_turned_away(STRANGER, proxy)
    assert not has_client(link.listener)
    check_admitted(call_as(FRIEND, proxy))
    check_admitted(call_as(pwd.getpwnam("daemon").pw_uid, proxy))


@needs_root
def test_by_default_another_user_is_turned_away(listen, link, host):
    proxy = open_to_all(listen("--identity", "me", f"localhost:{link.port}", host=host))
    check_turned_away(STRANGER, proxy)
    assert not has_client(link.listener)


@needs_root
def test_an_identity_that_the_policy_gains_is_not_lent(
    listen, link, accept, config, check_admitted, ca, alice, leaf
):
    proxy = listen(f"localhost:{link.port}")

    def stranger_is_served():
        with contextlib.suppress(ConnectionResetError):
            call_as(STRANGER, proxy)
        server = accept()
        if not server.recv(1, socket.MSG_PEEK):
            return False
        peers.Server(leaf).wrap(server).close()
        return True

    assert stranger_is_served()
    config.write(capath=ca.certpath, **alice.as_client)
    wait_until(lambda: not stranger_is_served(), "the reload")
    proxy.wait_for(f"user {STRANGER} may not use this listener")
    check_admitted(proxy.plain())


def test_an_unprivileged_listener_admits_its_user_and_root(
    install, link, check_admitted, ca, alice, cleanup, tmp_path
):
    identity = install.identity(alice, prefix="client_")
    install.configure(capath=install.anchor(ca), users=["alice"], **identity)
    port = cleanup.enter_context(peers.reserved_port())
    words = [installs.COMMAND, "connect", "--listen", port, f"localhost:{link.port}"]
    command = install.command(*words, user="alice")
    proxy = Proxy(cleanup, command, installs.ENVIRONMENT, ("127.0.0.1", port), tmp_path / "log")
    check_admitted(call_as(installs.USERS["alice"], proxy))
    check_admitted(proxy.plain())
    check_turned_away(installs.USERS["bob"], proxy)
    with link.listener.accept()[0] as server:
        assert server.recv(1) == b""


@needs_root
def test_allow_anyone(listen, link, check_admitted):
    proxy = listen("--allow-anyone", "--identity", "me", f"localhost:{link.port}")
    check_admitted(call_as(STRANGER, proxy))


@needs_root
def test_with_no_identity_all_are_admitted_unless_users_are_named(listen, link, accept, leaf):
    plain = call_as(STRANGER, listen(f"localhost:{link.port}"))
    with peers.Server(leaf).wrap(accept()) as tls:
        check_both_ways(plain, tls)
    check_turned_away(STRANGER, listen("--allow-user", FRIEND, f"localhost:{link.port}"))


def test_a_closed_socket_does_not_pass_for_roots(listen, link):
    proxy = listen("--identity", "me", f"localhost:{link.port}")
    with stopped(proxy.process.pid), proxy.plain() as plain:
        plain.sendall(GREETING)
    proxy.wait_for("unknown user needs --allow-anyone: it has already closed its socket")
    assert not has_client(link.listener)


def test_a_listener_on_the_clients_port_does_not_pass_for_the_client(listen, link, cleanup):
    proxy = listen("--identity", "me", f"localhost:{link.port}")
    port = cleanup.enter_context(peers.reserved_port())
    with stopped(proxy.process.pid), socket.socket() as plain:
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        plain.bind(("127.0.0.1", port))
        plain.connect(proxy.address)
        plain.sendall(GREETING)
        reset(plain)
        cleanup.enter_context(socket.create_server(("127.0.0.1", port)))
    proxy.wait_for("unknown user needs --allow-anyone: it has no open socket on this machine")
    assert not has_client(link.listener)


def test_a_client_that_has_only_ended_its_half_is_known(listen, link, accept, leaf):
    proxy = listen("--identity", "me", f"localhost:{link.port}")
    with stopped(proxy.process.pid):
        plain = proxy.plain()
        plain.sendall(GREETING)
        plain.shutdown(socket.SHUT_WR)
    with peers.Server(leaf).wrap(accept()) as tls:
        assert tls.recv(100) == GREETING


@needs_root
def test_users_outside_our_namespace_do_not_pass_for_nobody(listen, link):
    before = ["unshare", "--map-user=65534", "--map-group=65534"]
    if subprocess.run([*before, "true"], check=False, timeout=PATIENCE).returncode:
        pytest.skip("no user namespaces")
    proxy = listen("--identity", "me", f"localhost:{link.port}", before=before)
    with contextlib.suppress(ConnectionResetError):
        check_cut(call_as(STRANGER, proxy))
    proxy.wait_for("outside our user namespace")


@pytest.mark.parametrize("address", ["0.0.0.0", "[::]"])
def test_a_listener_off_loopback_needs_an_option(tlssep, config, link, ca, alice, address):
    """The port is taken, so nothing listens there even where there is no refusal."""

    def start(*options):
        listen = ["--listen", f"{address}:{link.port}"]
        return tlssep("connect", *options, *listen, f"localhost:{link.port}")

    check_failure(start(), OTHER, "already in use")
    check_failure(start("--identity", "me"), USAGE, "give --allow-anyone")
    config.write(capath=ca.certpath, **alice.as_client)
    check_failure(start(), USAGE, "give --allow-anyone")
    check_failure(start("--allow-anyone"), OTHER, "already in use")
    check_failure(start("--allow-user", FRIEND), OTHER, "already in use")
