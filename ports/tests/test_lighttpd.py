"""mod_tlssep in Debian's lighttpd."""

import contextlib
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
from ported import LIGHTTPD, MODULES, SIZES, lighttpd_config, own_session

import installs
from peers import Client, reserved_port
from pki import CLIENT_AUTH
from support import PATIENCE, decorator_processes, run, wait_until

PROTOCOLS = {"1.1": "--http1.1", "2": "--http2"}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")


def connect(server, ca):
    return Client(ca).wrap(socket.create_connection(("127.0.0.1", server.port)))


def read_all(tls):
    return b"".join(iter(lambda: tls.recv(1 << 20), b""))


def variables(result):
    return dict(line.split("=", 1) for line in result.stdout.decode().split("\0") if line)


def status_of(curl, *arguments):
    return int(curl("-o", os.devnull, "-w", "%{http_code}", *arguments).stdout)


def presenting(certificate):
    return ["--cert", certificate.certpath, "--key", certificate.keypath]


def children(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


@pytest.fixture(scope="session")
def alice(ca):
    return ca.issue("alice.test", cn="Alice", purposes=[CLIENT_AUTH])


@each_protocol
def test_files_of_all_sizes_come_over_one_connection(lighttpd, curl, site, protocol):
    server = lighttpd()
    report = "%{stderr}%{http_version}/%{num_connects} "
    result = curl(PROTOCOLS[protocol], "-w", report, *(f"{server.url}/{name}" for name in SIZES))
    assert result.stdout == b"".join((site / name).read_bytes() for name in SIZES)
    assert result.stderr.decode().split() == [f"{protocol}/1"] + [f"{protocol}/0"] * 4
    assert "tlssep:" not in server.log.read_text()


def test_a_large_file_is_not_read_by_lighttpd(lighttpd, curl, site):
    server = lighttpd()
    assert curl("--http1.1", f"{server.url}/large").stdout == (site / "large").read_bytes()
    counts = Path(f"/proc/{server.process.pid}/io").read_text()
    assert int(re.search(r"rchar: (\d+)", counts)[1]) < SIZES["large"] // 20


@each_protocol
def test_a_range(lighttpd, curl, site, protocol):
    result = curl(PROTOCOLS[protocol], "-r", "70001-9000000", f"{lighttpd().url}/large")
    assert result.stdout == (site / "large").read_bytes()[70001:9000001]


@each_protocol
def test_a_large_upload_comes_back(lighttpd, curl, site, protocol):
    url = f"{lighttpd().url}/echo.cgi"
    result = curl(PROTOCOLS[protocol], "--data-binary", f"@{site}/large", url)
    assert result.stdout == (site / "large").read_bytes()


def test_http2_can_be_turned_off(lighttpd, curl):
    server = lighttpd('server.feature-flags = ( "server.h2proto" => "disable" )')
    assert curl("--http2", "-w", "%{http_version}", f"{server.url}/empty").stdout == b"1.1"


def test_pipelined_requests_end_with_close_notify(lighttpd, ca, site):
    request = "GET /{} HTTP/1.1\r\nHost: a.test\r\nConnection: {}\r\n\r\n"
    with connect(lighttpd(), ca) as tls:
        both = request.format("medium", "keep-alive") + request.format("large", "close")
        tls.sendall(both.encode())
        answer = read_all(tls)
    assert (site / "medium").read_bytes() + b"HTTP/1.1 200" in answer
    assert answer.endswith((site / "large").read_bytes())


def test_a_rate_limit_holds(lighttpd, curl):
    server = lighttpd("connection.kbytes-per-second = 100")
    result = curl("--http1.1", "-m", "2", f"{server.url}/large", check=False)
    assert result.returncode == 28
    assert len(result.stdout) < 1_000_000


def test_a_slow_client_is_not_taken_for_an_idle_one(lighttpd, ca, site):
    server, sock = lighttpd("server.max-write-idle = 2"), socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    sock.connect(("127.0.0.1", server.port))
    with Client(ca).wrap(sock) as tls:
        tls.sendall(b"GET /large HTTP/1.0\r\n\r\n")
        start = b"".join(time.sleep(0.02) or tls.recv(16384) for _ in range(300))
        whole = (start + read_all(tls)).endswith((site / "large").read_bytes())
    assert whole


@pytest.mark.parametrize("stalled", ["client", "script"])
def test_a_response_that_times_out_has_no_clean_end(lighttpd, ca, tmp_path, stalled):
    rest = {"client": "head -c 30000000 /dev/zero", "script": "sleep 60"}[stalled]
    (tmp_path / "a.cgi").write_text(f"printf 'Status: 200\\n\\npart'; exec {rest}")
    directives = """
        server.max-write-idle = 1
        server.stream-response-body = 2
        debug.log-timeouts = "enable"
    """
    server = lighttpd(directives, root=tmp_path)
    with connect(server, ca) as tls:
        tls.sendall(b"GET /a.cgi HTTP/1.0\r\n\r\n")
        wait_until(lambda: "timed out" in server.log.read_text(), "the time-out")
        with pytest.raises((ssl.SSLError, ConnectionError)):
            read_all(tls)


def test_a_file_that_shrinks_cuts_the_stream(lighttpd, ca, tmp_path):
    server = lighttpd(root=tmp_path)
    with open(tmp_path / "file", "wb") as file, connect(server, ca) as tls:
        file.truncate(1 << 30)
        tls.sendall(b"GET /file HTTP/1.1\r\nHost: a.test\r\n\r\n")
        assert tls.recv(12) == b"HTTP/1.1 200"
        file.truncate(0)
        with contextlib.suppress(ssl.SSLError, ConnectionError):
            assert len(read_all(tls)) < 1 << 30
    wait_until(lambda: re.search("tlssep: 127.0.0.1: .*file", server.log.read_text()), "the log")


def test_it_recovers_from_a_lack_of_descriptors(lighttpd, curl):
    server = lighttpd("server.max-fds = 64\nserver.max-connections = 32")
    assert status_of(curl, f"{server.url}/small") == 200
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (24, 24))
    with contextlib.ExitStack() as stack:
        server.process.send_signal(signal.SIGSTOP)  # so that it meets them all at once
        for _ in range(40):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "tlssep: 127.0.0.1: " in server.log.read_text(), "the log")
    assert re.search("descriptors|Too many open files", server.log.read_text())
    wait_until(lambda: curl("-f", f"{server.url}/small", check=False).returncode == 0, "an answer")


@pytest.mark.parametrize("header", ["Connection: keep-alive", "Connection: close"])
def test_wrk_sees_no_error_and_no_descriptor_is_left(lighttpd, curl, header):
    server = lighttpd()
    descriptors = Path(f"/proc/{server.process.pid}/fd")

    def sockets():
        return sum(link.is_socket() for link in descriptors.iterdir())

    curl(f"{server.url}/small")
    before = sockets()
    url = f"https://127.0.0.1:{server.port}/small"
    report = run("wrk", "-t1", "-c20", "-d2s", "--timeout=30s", "-H", header, url).stdout.decode()
    assert int(re.search(r"(\d+) requests in", report)[1]) > 0
    assert "errors" not in report and "Non-2xx" not in report
    wait_until(lambda: sockets() <= before, "the connections to close")


def test_sni_chooses_the_identity(lighttpd, curl, ca):
    shop = ca.issue("shop.test")
    server = lighttpd(identities=[{"hosts": "shop.test", **shop.as_server}])
    for host in ("shop.test", "a.test"):
        address = f"{host}:{server.port}"
        result = curl("--resolve", f"{address}:127.0.0.1", f"https://{address}/env.cgi")
        assert variables(result)["SSL_TLS_SNI"] == host


def test_each_socket_has_its_own_settings(lighttpd, curl, ca, cleanup):
    shop, port = ca.issue("shop.test"), cleanup.enter_context(reserved_port())
    server = lighttpd(
        f"""$SERVER["socket"] == "127.0.0.1:{port}" {{
            tlssep.engine = "enable"
            tlssep.identity = "shop"
        }}""",
        engine=False,
        identities=[{"name": "shop", **shop.as_server}],
    )
    assert "HTTPS" not in variables(curl(f"http://127.0.0.1:{server.port}/env.cgi"))
    result = curl("--resolve", f"shop.test:{port}:127.0.0.1", f"https://shop.test:{port}/env.cgi")
    assert variables(result)["HTTPS"] == "on"


def test_a_profile_selects_a_stanza(lighttpd, curl):
    server = lighttpd('tlssep.profile = "web"', programs=[{"profile": "web", "min_version": "1.3"}])
    assert status_of(curl, f"{server.url}/small") == 200
    assert curl("--tls-max", "1.2", f"{server.url}/small", check=False).returncode == 35


@each_protocol
def test_client_certificate_variables(lighttpd, curl, ca, alice, protocol):
    directives = 'tlssep.client-cert = "optional"\ntlssep.remote-user = "enable"'
    url = f"{lighttpd(directives, client_capath=ca.certpath).url}/env.cgi"
    expected = {
        "SSL_PROTOCOL": "TLSv1.3",
        "SSL_CIPHER": "TLS_AES_128_GCM_SHA256",
        "SSL_CLIENT_VERIFY": "SUCCESS",
        "SSL_CLIENT_NAME": "alice.test",
        "SSL_CLIENT_S_DN": alice.subject.rfc4514_string(),
        "SSL_CLIENT_S_DN_CN": "Alice",
        "SSL_CLIENT_M_SERIAL": f"{alice.x509.serial_number:02X}",
        "SSL_CLIENT_CERT": alice.pem.decode(),
        "REMOTE_USER": "alice.test",
        "REMOTE_ADDR": "127.0.0.1",
    }
    cipher = ["--tls13-ciphers", expected["SSL_CIPHER"]]
    seen = variables(curl(PROTOCOLS[protocol], *cipher, *presenting(alice), url))
    assert {name: seen.get(name) for name in expected} == expected

    seen = variables(curl(PROTOCOLS[protocol], url))
    assert seen["SSL_CLIENT_VERIFY"] == "NONE"
    assert [name for name in seen if re.match("SSL_CLIENT|REMOTE_USER", name)] == [
        "SSL_CLIENT_VERIFY"
    ]


@each_protocol
def test_the_log_gets_the_variables_for_a_static_file(lighttpd, curl, tmp_path, protocol):
    directives = f"""
        accesslog.filename = "{tmp_path}/access"
        accesslog.format = "%U %{{SSL_PROTOCOL}}e %{{SSL_CLIENT_VERIFY}}e"
    """
    server = lighttpd(directives, modules=["mod_accesslog"])
    curl(PROTOCOLS[protocol], f"{server.url}/small")
    assert "/small TLSv1.3 NONE\n" in wait_until((tmp_path / "access").read_text, "the log")


def test_a_client_with_no_name_is_verified_but_no_user(lighttpd, curl, ca):
    directives = 'tlssep.client-cert = "required"\ntlssep.remote-user = "enable"'
    server = lighttpd(directives, client_capath=ca.certpath)
    seen = variables(curl(*presenting(ca.issue()), f"{server.url}/env.cgi"))
    assert seen["SSL_CLIENT_VERIFY"] == "SUCCESS"
    assert "REMOTE_USER" not in seen and "SSL_CLIENT_NAME" not in seen


def test_a_socket_can_require_a_certificate(lighttpd, curl, ca, other_ca, alice):
    server = lighttpd('tlssep.client-cert = "required"', client_capath=ca.certpath)
    url = f"{server.url}/env.cgi"
    assert "REMOTE_USER" not in variables(curl(*presenting(alice), url))
    for arguments in ([], presenting(other_ca.issue("alice.test"))):
        result = curl(*arguments, url, check=False)
        assert result.returncode != 0 and result.stdout == b""
    wait_until(lambda: "the client sent no certificate" in server.log.read_text(), "the log")


@each_protocol
@pytest.mark.parametrize("condition", ['$HTTP["url"] == "/small"', '$HTTP["host"] == "staff.test"'])
def test_a_url_or_host_can_require_one(lighttpd, curl, ca, alice, protocol, condition):
    directives = f"""
        tlssep.client-cert = "optional"
        {condition} {{ tlssep.client-cert = "required" }}
    """
    server = lighttpd(directives, client_capath=ca.certpath)
    guarded = [PROTOCOLS[protocol], "-H", "Host: staff.test", f"{server.url}/small"]
    assert status_of(curl, *guarded) == 403
    assert status_of(curl, *presenting(alice), *guarded) == 200
    assert status_of(curl, PROTOCOLS[protocol], f"{server.url}/edge") == 200


def test_a_plain_socket_cannot_meet_the_requirement(lighttpd, curl):
    server = lighttpd('tlssep.client-cert = "required"', engine=False)
    assert status_of(curl, f"http://127.0.0.1:{server.port}/small") == 403


def test_clear_text_is_refused_and_logged(lighttpd, curl):
    server = lighttpd()
    assert curl(f"http://127.0.0.1:{server.port}/small", check=False).returncode != 0
    wait_until(lambda: "tlssep: 127.0.0.1: " in server.log.read_text(), "the log")
    assert status_of(curl, f"{server.url}/small") == 200


def test_a_script_ends_when_its_client_is_reset(lighttpd, ca, tmp_path):
    pid_file = tmp_path / "pid"
    directives = f'setenv.add-environment = ( "PID_FILE" => "{pid_file}" )'
    server = lighttpd(directives, modules=["mod_setenv"])
    with connect(server, ca) as tls:
        tls.sendall(b"GET /wait.cgi HTTP/1.1\r\nHost: a.test\r\n\r\n")
        pid = wait_until(lambda: pid_file.exists() and pid_file.read_text().strip(), "the script")
        tls.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
    wait_until(lambda: pid not in children(server.process), "the script to end")


@pytest.mark.parametrize(
    "directives, modules, message",
    [
        ('tlssep.client-cert = "yes"', [], 'is "none", "optional" or "required"'),
        ('tlssep.identity = "nobody"', [], "nobody"),
        ('tlssep.profile = "nothing"', [], "nothing"),
        ('$HTTP["host"] == "a" { tlssep.identity = "a" }', [], "tlssep.identity belongs at"),
        ('$HTTP["host"] == "a" { tlssep.engine = "enable" }', [], "tlssep.engine belongs at"),
        ('$HTTP["host"] == "a" { $SERVER["socket"] != "" { tlssep.engine = 1 } }', [], "belongs"),
        ('$HTTP["host"] == "a" { tlssep.profile = "a" }', [], "profile belongs at"),
        ("", ["mod_openssl"], "remove mod_openssl"),
    ],
)
def test_a_bad_setting_stops_the_start(lighttpd, directives, modules, message):
    result = lighttpd(directives, modules, start=False)
    assert result.returncode != 0
    assert message in result.stderr.decode()


def test_a_missing_key_stops_the_start(lighttpd, tmp_path):
    result = lighttpd(start=False, privkeypath=tmp_path / "missing.key")
    assert result.returncode != 0
    assert "missing.key" in result.stderr.decode()


def test_each_of_several_workers_serves_and_resumes_for_the_others(lighttpd, ca):
    server = lighttpd("server.max-worker = 3")
    wait_until(lambda: len(children(server.process)) == 3, "the workers")
    workers, client, session = list(map(int, children(server.process))), Client(ca), None
    for chosen in workers:
        for worker in workers:
            os.kill(worker, signal.SIGCONT if worker == chosen else signal.SIGSTOP)
        sock = socket.create_connection(("127.0.0.1", server.port))
        with client.wrap(sock, session=session) as tls:
            tls.sendall(b"GET /small HTTP/1.0\r\n\r\n")
            assert read_all(tls).startswith(b"HTTP/1.0 200")
            assert tls.session_reused == (session is not None)
            session = tls.session


@needs_root
def test_chroot_with_a_user_and_workers(lighttpd, curl, tmp_path):
    jail = tmp_path / "jail"
    (jail / "dev").mkdir(parents=True)
    (jail / "dev/null").touch()
    (jail / "page").write_bytes(b"inside" * 100_000)
    (jail / tmp_path.relative_to("/")).mkdir(parents=True)
    run("chmod", "-R", "a+rwX", jail)
    directives = f"""
        server.chroot = "{jail}"
        server.username = "nobody"
        server.max-worker = 2
    """
    server = lighttpd(directives, root="/")
    assert curl(f"{server.url}/page").stdout == b"inside" * 100_000
    assert os.readlink(f"/proc/{server.process.pid}/root") == str(jail)


def test_a_graceful_stop_finishes_a_download(lighttpd, ca, site):
    server = lighttpd()
    with connect(server, ca) as tls:
        tls.sendall(b"GET /large HTTP/1.0\r\n\r\n")
        assert tls.recv(12) == b"HTTP/1.0 200"
        server.process.send_signal(signal.SIGINT)
        assert read_all(tls).endswith((site / "large").read_bytes())
    assert server.process.wait(PATIENCE) == 0


def test_a_graceful_restart(lighttpd, curl):
    server = lighttpd()
    assert status_of(curl, f"{server.url}/small") == 200
    server.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: server.log.read_text().count("server started") == 2, "the restart")
    assert status_of(curl, f"{server.url}/small") == 200


def test_it_outlives_a_worker_of_the_decorator(lighttpd, curl):
    server = lighttpd()
    assert status_of(curl, f"{server.url}/small") == 200
    (worker,) = decorator_processes(server.config.path, "worker")
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: curl(f"{server.url}/small", check=False).returncode == 0, "a new worker")


@pytest.mark.parametrize("workers", [0, 2])
def test_it_fails_when_its_decorator_is_lost(lighttpd, curl, workers):
    server = lighttpd(f"server.max-worker = {workers}")
    assert status_of(curl, f"{server.url}/small") == 200
    (keeper,) = decorator_processes(server.config.path, "keeper")
    os.kill(keeper, signal.SIGKILL)
    assert server.process.wait(PATIENCE) == 1
    assert "the decorator is gone; exiting" in server.log.read_text()


def test_a_key_that_its_user_cannot_read(install, cleanup, curl, leaf, site):
    identity = install.identity(leaf)
    install.configure(**identity, users=["alice"])
    home, port = installs.PREFIX / "lighttpd", cleanup.enter_context(reserved_port())
    for source in (LIGHTTPD, MODULES / "mod_tlssep.so", site / "medium"):
        install.put(home / source.name, source.read_bytes(), 0o755)
    config = install.put(home / "conf", lighttpd_config(port, home, 'tlssep.engine = "enable"'))
    command = [home / "lighttpd", "-D", "-m", home, "-f", config]
    library = {"LD_LIBRARY_PATH": str(installs.LIBRARY.parent)}

    refused = install.run(*command, user="bob", env=library, check=False)
    assert refused.returncode != 0 and b"tlssep: " in refused.stderr
    reading = install.run("cat", identity["privkeypath"], user="alice", check=False)
    assert b"Permission denied" in reading.stderr

    as_alice = install.command(*command, user="alice")
    env = installs.ENVIRONMENT | library
    with own_session(as_alice, port, env=env, stderr=subprocess.DEVNULL) as process:
        for option in PROTOCOLS.values():
            result = curl(option, f"https://localhost:{port}/medium")
            assert result.stdout == (site / "medium").read_bytes()
        report = run("wrk", "-t1", "-c4", "-d1s", "--timeout=30s", f"https://127.0.0.1:{port}/conf")
        assert re.search(rb" [1-9]\d* requests in", report.stdout)
        assert b"errors" not in report.stdout and b"Non-2xx" not in report.stdout
        assert not re.search("libssl|libcrypto", Path(f"/proc/{process.pid}/maps").read_text())
