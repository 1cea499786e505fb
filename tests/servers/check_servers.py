"""
Stock servers keep their own TLS, with keys that they cannot read. scripts/test-servers runs this
file, whose name keeps it out of scripts/test.
"""

import concurrent.futures
import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
import stock_servers
from stock_servers import OPENSSL_CONF, SERVERS, Grant, Home, dovecot, haproxy, nginx, postgresql

import memory_scan
import peers
import service
from installs import SYSCONFDIR
from support import RELOAD_TIME, run, wait_until

RENEWALS = 20


@pytest.fixture
def new_home(install, cleanup):
    """A server's log is shown with a test that fails."""
    install.configure()

    def new_home():
        home = Home(install, cleanup.enter_context(peers.reserved_port()))
        cleanup.callback(lambda: print(home.logged()[-4000:]))
        return home

    return new_home


def client(ca, version=None, ciphers=None):
    return peers.Client(ca, version, ciphers=ciphers).context


def children(running):
    """The server's own, without a decorator."""
    pid = running.process.pid
    found = set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return found - set(service.processes(running.install))


def reload_to(running, ca, certificate):
    running.process.send_signal(signal.SIGHUP)
    wait_until(lambda: running.talk(client(ca)) == certificate.der, "the new certificate")


@pytest.mark.parametrize("key", ["same rsa", "p256"])
@pytest.mark.parametrize("server", SERVERS, ids=lambda server: server.__name__)
def test_it_serves_with_a_key_that_it_cannot_read(install, new_home, ca, server, key):
    certificate = ca.intermediate().issue("a.test", key=key)
    grant = Grant(install, "a.test", certificate, [SERVERS[server]])
    denied = install.run("cat", grant.key, user=SERVERS[server], check=False)
    assert b"Permission denied" in denied.stderr

    with server(new_home(), grant) as running:
        for version in ("1.2", "1.3", "1.3"):
            assert running.talk(client(ca, version)) == certificate.der


def test_postfix_and_dovecot_share_a_key_as_in_the_guide(install, new_home, ca, leaf):
    grant = Grant(install, "a.test", leaf, ["postfix", "dovenull"])
    for server in (stock_servers.postfix, dovecot):
        with server(new_home(), grant) as running:
            assert running.talk(client(ca)) == leaf.der


def test_psql_verifies_postgresql(install, new_home, ca, leaf):
    with postgresql(new_home(), Grant(install, "a.test", leaf, ["postgres"])) as running:
        target = f"host=127.0.0.1 port={running.port} user=postgres sslmode=verify-full"
        query = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"
        assert run("psql", "-XAtc", query, f"{target} sslrootcert={ca.certpath}").stdout == b"t\n"


def test_nginx_has_two_sites_http2_and_no_key(install, new_home, ca):
    sites = {"a.test": ca.issue("a.test", key="same rsa"), "b.test": ca.issue("b.test")}
    grants = [Grant(install, name, sites[name], ["www-data"]) for name in sites]

    def fetch_both():
        for name in sites:
            curl = ["curl", "-qsS", "--noproxy", "*", "--http2", "--cacert", ca.certpath]
            curl += ["--resolve", f"{name}:{running.port}:127.0.0.1", "-w", "%{http_version}"]
            assert run(*curl, f"https://{name}:{running.port}/page").stdout == b"Hello\n2"

    with nginx(new_home(), *grants) as running:
        fetch_both()
        keepers, old = service.processes(install, "keeper"), children(running)
        running.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(children(running) - old) == 2, "new workers")
        wait_until(lambda: not children(running) & old, "the old ones to end")
        fetch_both()
        assert set(service.processes(install, "keeper")) <= set(keepers)

        processes = {running.process.pid} | children(running)
        assert len(processes) == 3
        for certificate in sites.values():
            secrets = memory_scan.key_secrets(certificate)
            keepers = service.processes(install, "keeper")
            assert any(memory_scan.scan(keeper, secrets) for keeper in keepers)
            assert not any(memory_scan.scan(process, secrets) for process in processes)


def test_an_unlisted_user_is_refused(install, new_home, leaf):
    port = new_home().port
    grant = Grant(install, "a.test", leaf, ["www-data"])
    command = ["redis-server", "--port", "0", "--bind", "127.0.0.1", "--tls-port", port]
    command += ["--tls-cert-file", grant.chain, "--tls-key-file", grant.reference]
    result = install.run(
        *command, "--tls-auth-clients", "no", user="redis", env=OPENSSL_CONF, check=False
    )
    assert result.returncode == 1 and b"this use of the key is not granted" in result.stdout

    load = ["openssl", "pkey", "-pubout", "-in", grant.reference]
    assert install.run(*load, user="www-data", env=OPENSSL_CONF).stdout
    result = install.run(*load, user="bob", env=OPENSSL_CONF, check=False)
    assert b"this user may not use the key" in result.stderr


def test_a_key_without_signing_is_refused(install, new_home, leaf):
    home = new_home()
    grant = Grant(install, "a.test", leaf, ["www-data"])
    for stanza in install.outside(SYSCONFDIR / "tlssep.d").glob("*.cfg"):
        stanza.write_text(stanza.read_text().replace("signing = true", "signing = false"))
    with pytest.raises(AssertionError, match="exited with 1"), nginx(home, grant):
        pass
    assert re.search(r"\[emerg\].*tlssep: .*signing", home.logged())


def test_nginx_logs_why_rsa_key_transport_fails(install, new_home, ca):
    home = new_home()
    grant = Grant(install, "a.test", ca.issue("a.test", key="same rsa"), ["www-data"])
    recipe = grant.recipe("nginx")
    grant.recipe = lambda _: recipe.replace(stock_servers.SUITES, "ALL")
    with nginx(home, grant) as running:
        with pytest.raises(OSError):
            running.talk(client(ca, "1.2", "AES128-GCM-SHA256"))
        wait_until(lambda: "the keeper never decrypts" in home.logged(), "the cause")


@contextlib.contextmanager
def handshakes(running, ca):
    """Makes one after another for the length of the block. Any failure is raised at its end."""
    stop = threading.Event()

    def keep_talking():
        context, count = client(ca), 0
        while not stop.wait(0.02):
            running.talk(context)
            count += 1
        return count

    with concurrent.futures.ThreadPoolExecutor() as pool:
        made = pool.submit(keep_talking)
        try:
            yield
        finally:
            stop.set()
        assert made.result() >= RENEWALS


@contextlib.contextmanager
def wrk(running):
    """Each request has a connection of its own."""
    command = ["wrk", "-t1", "-c4", "-d170", "--timeout", "30", "-H", "Connection: close"]
    url = f"https://127.0.0.1:{running.port}/page"
    with subprocess.Popen([*command, url], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)
        report = process.communicate()[0]
    print(report)
    assert int(re.search(r"(\d+) requests in", report)[1]) >= RENEWALS
    assert "Non-2xx" not in report and "Socket errors" not in report


@pytest.mark.parametrize("key", ["p256", "rsa"])
@pytest.mark.parametrize("server", [nginx, dovecot], ids=["nginx", "dovecot"])
def test_renewals_with_late_reloads_fail_no_handshake(install, new_home, ca, server, key):
    """The server reloads only after every fifth, and shows an old certificate until then."""
    home, shown = new_home(), ca.issue("a.test", key=key)
    grant = Grant(install, "a.test", shown, [SERVERS[server]])
    with server(home, grant) as running, contextlib.ExitStack() as load:
        if server is nginx:
            load.enter_context(wrk(running))
        load.enter_context(handshakes(running, ca))
        previous = shown
        for number in range(1, RENEWALS + 1):
            renewed = ca.issue("a.test", key=key)
            grant.add(renewed, "--renew")
            # For a moment after a reload, the old workers answer beside the new ones.
            assert running.talk(client(ca)) in (shown.der, previous.der)
            if number % 5 == 0:
                time.sleep(RELOAD_TIME)  # By now, every keeper has seen the renewal.
                assert running.talk(client(ca)) == shown.der
                reload_to(running, ca, renewed)
                previous, shown = shown, renewed
    # Dovecot also logs errors about its own sockets, which it makes anew at each reload.
    fatal = r"Fatal: (?!Error reading configuration: .*/run/config\b)"
    failure = rf"(?:\[(?:crit|alert|emerg)\]|{fatal}|Error: .*(?:SSL|TLS)).*"
    assert not re.findall(failure, home.logged())


def test_dropping_the_old_key_stops_it_at_once(install, new_home, ca, leaf):
    home, renewed = new_home(), ca.issue("a.test")
    grant = Grant(install, "a.test", leaf, ["www-data"])

    def is_refused():
        with contextlib.suppress(OSError):
            return not running.talk(client(ca))
        return True

    with nginx(home, grant) as running:
        grant.add(renewed, "--renew", "--drop-old-keys")
        wait_until(is_refused, "a refusal", patience=5)
        wait_until(lambda: re.search(r"\[crit\].*tlssep: ", home.logged()), "the cause")
        running.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not is_refused(), "the reload")


def test_postgresql_logs_why_it_cannot_have_the_key(install, new_home, leaf):
    home = new_home()
    with pytest.raises(AssertionError, match="exited with 1"):
        with postgresql(home, Grant(install, "a.test", leaf, ["www-data"])):
            pass
    assert re.search(r"FATAL.*tlssep: this use of the key is not granted", home.logged())


def kill_keepers(install):
    keepers = service.processes(install, "keeper")
    assert keepers
    for keeper in keepers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not service.processes(install, "keeper"), "the keepers to end")


@pytest.mark.parametrize("server", [nginx, postgresql], ids=["nginx", "postgresql"])
def test_it_recovers_from_a_dead_keeper(install, new_home, ca, leaf, server):
    with server(new_home(), Grant(install, "a.test", leaf, [SERVERS[server]])) as running:
        running.talk(client(ca))
        kill_keepers(install)
        for _ in range(4):
            assert running.talk(client(ca)) == leaf.der


def test_in_a_chroot_it_logs_a_dead_keeper_and_recovers_at_a_reload(install, new_home, ca, leaf):
    home = new_home()
    with haproxy(home, Grant(install, "a.test", leaf, ["haproxy"])) as running:
        running.talk(client(ca))
        kill_keepers(install)
        with pytest.raises(OSError):
            running.talk(client(ca))
        wait_until(lambda: "tlssep: the keeper is gone" in home.logged(), "the cause")

        old = children(running)
        running.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: children(running) and not children(running) & old, "a new worker")
        assert running.talk(client(ca)) == leaf.der
