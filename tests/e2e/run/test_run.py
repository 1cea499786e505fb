"""Debian's own clients under tlssep run."""

import base64
import contextlib
import hashlib
import os
import pty
import select
import signal
import socket
import ssl
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import installs
import memory_scan
import peers
from pki import Certificate, hashed_directory
from run_clients import PAGE, SCRIPTS, fetch, script
from support import PATIENCE, decorator_processes, wait_until

pytest_plugins = ["run_clients"]

CLIENTS = ["curl", "wget", "git", "socat", "urllib", "asyncio"]
ONE_OF_EACH = ["curl", "wget"]  # libssl and GnuTLS


def assert_refused(result, why=b""):
    assert 0 < result.returncode <= 128
    assert PAGE not in result.stdout
    assert why in result.stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_the_stanzas_ca_needs_no_flag(client, under, site, leaf):
    result = under(*fetch(client, site(leaf).port))
    assert result.stdout.endswith(PAGE)
    assert b"tlssep" not in result.stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_switching_checks_off_does_not_weaken_the_policy(client, under, site, other_ca):
    server = site(other_ca.issue("localhost"))
    result = under(*fetch(client, server.port, lax=True), check=False)
    assert_refused(result, b"tlssep: certificate for localhost comes from an unknown CA")
    assert isinstance(server.outcome(), OSError)


@pytest.mark.parametrize("client", ["curl", "wget", "git", "urllib"])
def test_an_address_is_verified_though_no_name_is_sent(client, under, site, ca):
    def attempt(name):
        command = fetch(client, site(ca.issue(name)).port, host="127.0.0.1", lax=True)
        return under(*command, check=False)

    assert attempt("127.0.0.1").stdout == PAGE
    assert_refused(attempt("localhost"), b"127.0.0.1")


@pytest.mark.parametrize(("client", "host"), [("curl", "[::1]"), ("asyncio", "::1")])
def test_an_ipv6_address(client, host, under, site, ca):
    try:
        server = site(ca.issue("::1"), address="::1")
    except OSError as error:
        pytest.skip(f"no IPv6 loopback: {error}")
    assert under(*fetch(client, server.port, host=host)).stdout.endswith(PAGE)


@pytest.mark.skipif(not Path("/proc/net/if_inet6").exists(), reason="no IPv6")
def test_an_ipv4_server_of_a_dual_stack_socket(under, site, ca):
    assert under(*script("dual_stack", site(ca.issue("127.0.0.1")).port)).stdout.endswith(PAGE)


@pytest.mark.parametrize("client", ONE_OF_EACH)
def test_a_verdict_that_needs_no_ca_stands_too(client, version, launcher, site, tmp_path):
    port = site(Certificate(tmp_path, "localhost"), version=version).port
    assert launcher(verification="self-signed")(*fetch(client, port)).stdout == PAGE


def test_openssl_s_client(under, site, leaf):
    target = f"127.0.0.1:{site(leaf).port}"
    command = ["openssl", "s_client", "-quiet", "-verify_return_error", target]
    assert under(*command, input=b"GET /page HTTP/1.0\r\n\r\n").stdout.endswith(PAGE)


@pytest.mark.parametrize("trusted", [True, False])
def test_irssi(trusted, under, site, leaf, other_ca, tmp_path):
    def chat(tls):
        tls.sendall(b":a.test 001 tester :Welcome\r\nPING :token\r\n")
        return next(line for line in tls.makefile("rb") if line.startswith(b"PONG"))

    server = site(leaf if trusted else other_ca.issue("localhost"), chat)
    (tmp_path / "config").write_text(f"""
        servers = ({{ address = "localhost"; port = "{server.port}"; autoconnect = "yes";
                      use_tls = "yes"; tls_verify = "{"yes" if trusted else "no"}"; }});
        settings = {{ core = {{ nick = "tester"; user_name = "tester"; real_name = "Test"; }}; }};
    """)
    screen, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(under.command("irssi", f"--home={tmp_path}"), **streams) as irssi:
        try:
            outcome = server.outcome()
        finally:
            irssi.kill()
            os.close(screen)
            os.close(terminal)
    assert ("token" if trusted else "UNKNOWN_CA") in str(outcome)


@pytest.mark.parametrize("client", ["curl", "wget", "git", "socat", "urllib"])
def test_the_programs_own_ca_must_pass_as_well(client, launcher, site, leaf, ca, other_ca):
    under = launcher(capath=[ca.certpath, other_ca.certpath])
    port = site(leaf).port
    assert under(*fetch(client, port, ca=ca)).stdout.endswith(PAGE)
    assert_refused(under(*fetch(client, port, ca=other_ca), check=False))


def test_cas_in_a_directory_or_the_environment_must_pass(under, site, leaf, ca, other_ca, tmp_path):
    port = site(leaf).port
    for anchor in (ca, other_ca):
        directory = hashed_directory(tmp_path / anchor.certpath.stem, anchor)
        results = [
            under(*fetch("curl", port), "--capath", directory, check=False),
            under(*fetch("socat", port), env={"SSL_CERT_DIR": directory}, check=False),
            under(*fetch("socat", port), env={"SSL_CERT_FILE": anchor.certpath}, check=False),
        ]
        assert [result.stdout.endswith(PAGE) for result in results] == [anchor is ca] * 3


@pytest.mark.parametrize("client", ONE_OF_EACH)
def test_the_programs_own_ca_widens_only_by_policy(client, under, launcher, site, ca, other_ca):
    command = fetch(client, site(other_ca.issue("localhost")).port, ca=other_ca)
    assert_refused(under(*command, check=False), b"tlssep: ")
    generous = launcher(capath=ca.certpath, verification=["ca", "application"], enough=1)
    assert generous(*command).stdout == PAGE


@pytest.mark.parametrize("client", ONE_OF_EACH)
def test_the_programs_own_pin_must_pass_as_well(client, under, site, leaf, ca):
    def pinned(certificate):
        key = certificate.key.public_key()
        digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
        pin = "sha256//" + base64.b64encode(digest.digest()).decode()
        return under(*fetch(client, site(leaf).port), "--pinnedpubkey", pin, check=False)

    assert pinned(leaf).stdout == PAGE
    assert_refused(pinned(ca), b"pinned public key")


@pytest.mark.parametrize(("client", "option"), [("curl", "--crlfile"), ("wget", "--crl-file")])
def test_the_programs_own_crl_is_never_ignored(client, option, under, site, leaf, ca, tmp_path):
    revoked = ca.issue("localhost")
    start, end = (moment.replace(tzinfo=None) for moment in (ca.not_before, ca.not_after))
    entry = x509.RevokedCertificateBuilder(revoked.x509.serial_number, start).build()
    crl = x509.CertificateRevocationListBuilder(ca.subject, start, end, [], [entry])
    path = tmp_path / "crl.pem"
    path.write_bytes(crl.sign(ca.key, hashes.SHA256()).public_bytes(Encoding.PEM))

    assert under(*fetch(client, site(leaf).port, ca=ca), option, path).stdout == PAGE
    for own in (ca, None):
        assert_refused(under(*fetch(client, site(revoked).port, ca=own), option, path, check=False))


@pytest.mark.parametrize("client", ONE_OF_EACH)
def test_the_programs_own_key_is_used_only_by_policy(client, under, launcher, site, leaf, ca):
    own = ca.intermediate().issue("client.test")
    server = site(leaf, client_ca=ca)
    command = fetch(client, server.port, ca=ca, identity=own)
    generous = launcher(capath=ca.certpath, verification=["ca", "application"], enough=1)
    assert generous(*command).stdout == PAGE
    assert server.outcome() == own.der
    assert_refused(under(*command, check=False), b"application")


def test_libssl_completes_its_own_chain_from_its_cas(launcher, site, leaf, ca, tmp_path):
    own = ca.intermediate().issue("client.test")
    own.certpath.write_bytes(own.x509.public_bytes(Encoding.PEM))
    cas = tmp_path / "cas.pem"
    cas.write_bytes(ca.pem + own.issuer.x509.public_bytes(Encoding.PEM))
    server = site(leaf, client_ca=ca)
    generous = launcher(capath=ca.certpath, verification=["ca", "application"], enough=1)
    assert generous(*fetch("curl", server.port, identity=own), "--cacert", cas).stdout == PAGE
    assert server.outcome() == own.der


@pytest.mark.parametrize("client", ONE_OF_EACH)
def test_a_missing_client_certificate_is_an_error(client, under, site, leaf, ca):
    result = under(*fetch(client, site(leaf, client_ca=ca).port), check=False)
    assert_refused(result)


@pytest.mark.parametrize("client", ["curl", "wget", "git"])
def test_the_decorator_learns_the_port(client, launcher, site, leaf):
    under = launcher(verification="first-use")
    port = site(leaf).port
    under(*fetch(client, port))
    (entry,) = Path(f"{under.config.path}.state").glob("pins-*/[0-9a-f]*")
    assert entry.read_text().split()[2:4] == ["localhost", str(port)]


def test_the_profile_and_each_programs_path_select_stanzas(launcher, site, leaf, ca, other_ca):
    stanzas = [
        {"profile": "inside", "capath": ca.certpath},
        {"path": "/usr/bin/curl", "capath": ca.certpath},
    ]
    under = launcher(capath=other_ca.certpath, programs=stanzas)
    port = site(leaf).port
    assert under("sh", "-c", '"$@"', "sh", *fetch("curl", port)).stdout == PAGE
    assert_refused(under(*fetch("wget", port), check=False))
    assert under(*fetch("wget", port), options=["--profile", "inside"]).stdout == PAGE
    result = under(*fetch("curl", port), options=["--profile", "absent"], check=False)
    assert_refused(result, b"absent")


def test_large_transfers(under, site, leaf, tmp_path):
    data = os.urandom(6_000_001)
    (tmp_path / "large").write_bytes(data)
    with (
        peers.reserved_port() as http2,
        peers.nginx(tmp_path, leaf, directives=f"listen 127.0.0.1:{http2} ssl http2;") as port,
    ):
        url = f"https://localhost:{port}/large"
        versions = ["-w%{http_version}", url, f"https://localhost:{http2}/large"]
        assert under("curl", "-qsS", *versions).stdout == data + b"1.1" + data + b"2"
        assert under("wget", "--no-hsts", "-qO-", url, url).stdout == data + data
    upload = under("curl", "-qsS", "-HExpect:", "-T", tmp_path / "large", site(leaf).url)
    assert upload.stdout.decode() == hashlib.sha256(data).hexdigest()


def test_curl_through_an_https_proxy(under, site, leaf, ca):
    target = site(ca.issue("a.test"))

    def proxy(tls):
        request = tls.recv(65536)
        tls.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", target.port)) as onward:
            tls.setblocking(False)
            with contextlib.suppress(OSError):
                while ready := select.select([tls, onward], [], [], PATIENCE)[0]:
                    with contextlib.suppress(ssl.SSLWantReadError):
                        if not (data := ready[0].recv(65536)):
                            break
                        (onward if ready[0] is tls else tls).sendall(data)
        return request

    middle = site(leaf, proxy)
    assert under("curl", "-qsS", "--proxy", middle.url, "https://a.test/page").stdout == PAGE
    assert middle.outcome().startswith(b"CONNECT a.test:443 ")


@contextlib.contextmanager
def paused_download(site, leaf, command, version=None):
    """Once the request has come, gives the client, the traffic secrets and an Event to resume."""
    asked, resume = threading.Event(), threading.Event()

    def converse(tls):
        tls.recv(65536)
        asked.set()
        resume.wait(PATIENCE)
        tls.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(PAGE), PAGE))

    server = site(leaf, converse, version=version)
    with tempfile.NamedTemporaryFile() as keylog:
        server.peer.context.keylog_filename = keylog.name
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command(server.port), **pipes) as client:
            try:
                assert asked.wait(PATIENCE)
                yield client, memory_scan.traffic_secrets(keylog.name), resume
            finally:
                resume.set()
                client.kill()


@pytest.mark.parametrize("client", ONE_OF_EACH)
def test_no_traffic_secret_is_in_the_program(client, version, under, site, leaf, ca):
    def holders(wrap):
        def command(port):
            return [str(word) for word in wrap(*fetch(client, port, ca=ca))]

        with paused_download(site, leaf, command, version) as (process, secrets, resume):
            found = memory_scan.scan(process.pid, secrets)
            resume.set()
            assert process.communicate(timeout=PATIENCE)[0] == PAGE
        return found

    assert holders(lambda *command: ["env", "-i", *command]), "the scan cannot succeed"
    assert not holders(under.command)


@pytest.mark.parametrize("client", ONE_OF_EACH)
def test_a_dead_worker_is_an_error(client, under, site, leaf):
    def command(port):
        return under.command(*fetch(client, port))

    with paused_download(site, leaf, command) as (process, _, resume):
        (worker,) = decorator_processes(under.config.path, "worker")
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: not decorator_processes(under.config.path, "worker"), "its death")
        resume.set()
        output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode != 0 and not output and b"tlssep: " in errors


def test_other_verification_still_has_the_systems_cas(under):
    anchor = next(Path("/etc/ssl/certs").glob("*.0"))
    verify = script("libcrypto_verify", anchor)
    assert under(*verify).stdout == b"1\n"


# A real install


def installed(install, *command, user="alice", **arguments):
    return install.run(installs.COMMAND, "run", "--", *command, user=user, **arguments)


@pytest.mark.parametrize("client", ["curl", "git", "urllib"])
def test_the_verdict_replaces_the_system_store(client, install, site, leaf, ca, other_ca):
    scripts = install.put(installs.SYSCONFDIR / SCRIPTS.name, SCRIPTS.read_bytes())
    env = {"TMPDIR": "/dev/shm", "HOME": "/"}
    public = fetch(client, site(other_ca.issue("localhost")).port, scripts=scripts)
    private = fetch(client, site(leaf).port, scripts=scripts)
    install.configure(capath=install.anchor(ca))

    bundle = Path("/etc/ssl/certs/ca-certificates.crt")
    before = install.outside(bundle).read_bytes()
    install.put(bundle, other_ca.pem)
    try:
        assert install.run(*public, user="alice", env=env).stdout == PAGE
        assert_refused(installed(install, *public, env=env, check=False), b"tlssep: ")
        assert installed(install, *private, env=env).stdout == PAGE
    finally:
        install.put(bundle, before)


def test_a_launch_with_mixed_ids_is_refused(install):
    mixed = ["setpriv", "--egid=alice", "--keep-groups"]
    result = install.run(*mixed, installs.COMMAND, "run", "true", check=False)
    assert result.returncode == 3 and b"real and effective IDs differ" in result.stderr


def test_curl_presents_a_certificate_whose_key_its_user_cannot_read(install, site, leaf, ca):
    identity = ca.issue("alice.test")
    settings = install.identity(identity, "alice", "client_")
    stanza = {"path": "/usr/bin/curl", "users": "alice", **settings}
    install.configure(capath=install.anchor(ca), programs=[stanza])
    server = site(leaf, client_ca=ca)

    assert install.run("cat", settings["client_privkeypath"], user="alice", check=False).returncode
    assert installed(install, *fetch("curl", server.port)).stdout == PAGE
    assert server.outcome() == identity.der
    assert_refused(installed(install, *fetch("curl", server.port), user="bob", check=False))
