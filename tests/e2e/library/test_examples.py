"""The programs in examples/, and tlssep.cfg.example, against other TLS implementations."""

import contextlib
import http.client
import os
import random
import re
import resource
import select
import socket
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import pytest

import peers
from conversation import Link
from support import LONG, PATIENCE, SOURCE, replace, run, wait_until
from tlssep import Mode

PAGE = b"<p>a page</p>\n"
LARGE = random.Random(1).randbytes((3 << 20) + 17)


@pytest.fixture
def examples(build):
    return build.directory / "examples"


@pytest.fixture
def trusting(configure, ca):
    return configure(capath=ca.certpath)


@pytest.fixture
def serving(configure, ca, leaf):
    return configure(client_capath=ca.certpath, **leaf.as_server)


@pytest.fixture
def spawn(cleanup):
    def spawn(*command, config=None, **popen):
        env = os.environ | (config.env if config else {})
        process = subprocess.Popen(
            list(map(str, command)), env=env, stdout=subprocess.PIPE, **popen
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return spawn


@pytest.fixture
def serve(examples, spawn, serving, cleanup, tmp_path):
    """Starts an example server. Gives its pid, address, port, and log()."""

    def serve(name, *arguments, config=serving, prefix=()):
        log = tmp_path / "server.log"
        cleanup.callback(lambda: sys.stderr.write(log.read_text()))
        with log.open("w") as stderr:
            process = spawn(*prefix, examples / name, *arguments, config=config, stderr=stderr)
        address, port = re.fullmatch(r"Listening on (\S+) port (\d+)\n", line_of(process)).groups()
        return types.SimpleNamespace(
            pid=process.pid, address=address, port=int(port), log=log.read_text
        )

    return serve


def line_of(process):
    assert select.select([process.stdout], [], [], PATIENCE)[0], "no output"
    return process.stdout.readline().decode()


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    path = tmp_path_factory.mktemp("big") / "big"
    path.write_bytes(random.Random(2).randbytes(100_000_000))
    yield path
    path.unlink()


# The client


def test_client_fetches_100_mb_from_nginx(examples, trusting, leaf, big, version):
    with peers.nginx(big.parent, leaf, version) as port:
        output = run(examples / "client", f"localhost:{port}", "/big", env=trusting.env).stdout
    header, _, body = output.partition(b"\r\n\r\n")
    assert header.startswith(b"HTTP/1.1 200 ")
    intact = body == big.read_bytes()  # Not in the assert, which would diff them.
    assert intact


def test_client_fetches_100_mb_from_gnutls(examples, trusting, leaf, big):
    with peers.gnutls_serv(leaf, "--quiet", "--http", f"--httpdata={big}") as port:
        output = run(examples / "client", f"127.0.0.1:{port}", "/", env=trusting.env).stdout
    header, _, body = output.partition(b"\r\n\r\n")
    assert header.startswith(b"HTTP/1.0 200 ")
    intact = body == big.read_bytes()
    assert intact


def test_client_refuses_an_impostor(examples, trusting, other_ca, link):
    served = link.serve(peers.Server(other_ca.issue("127.0.0.1")))
    result = run(examples / "client", f"127.0.0.1:{link.port}", "/", env=trusting.env, check=False)
    assert (result.returncode, result.stdout, served.result().received) == (1, b"", b"")
    assert b"certificate" in result.stderr


@pytest.mark.parametrize(
    "path, message",
    [("/\r\nCookie:x", b"usage"), ("/ x", b"usage"), ("/" * 20000, b"too long")],
    ids=["line break", "space", "long"],
)
def test_client_refuses_a_path_that_would_break_its_request(
    examples, trusting, link, path, message
):
    result = run(examples / "client", f"127.0.0.1:{link.port}", path, env=trusting.env, check=False)
    assert result.returncode == 2
    assert message in result.stderr


def test_select_reads_whichever_server_answers_first(examples, trusting, leaf, link, spawn):
    release = threading.Event()

    def answer(size, held):
        def side(sock):
            with peers.Server(leaf).wrap(sock) as tls:
                assert tls.recv(1024).startswith(b"GET / ")
                assert not held or release.wait(PATIENCE)
                tls.sendall(bytes(size))
                tls.unwrap()

        return side

    with contextlib.closing(Link()) as fast:
        served = [link.serve(answer(7, held=True)), fast.serve(answer(300_000, held=False))]
        hosts = [f"127.0.0.1:{link.port}", f"127.0.0.1:{fast.port}"]
        process = spawn(examples / "select", *hosts, config=trusting)
        assert line_of(process) == f"{hosts[1]} sent 300000 bytes\n"
        release.set()
        assert line_of(process) == f"{hosts[0]} sent 7 bytes\n"
        assert process.wait(PATIENCE) == 0
        for future in served:
            future.result()


# What is, and is not, in the program


def loaded_libraries(program):
    names = {
        Path(line.split()[0]).name for line in run("ldd", program).stdout.decode().splitlines()
    }
    return {name.split(".")[0] for name in names if not name.startswith(("ld", "linux-"))}


@pytest.mark.parametrize("name", ["client", "server", "greeter", "select", "fileserver"])
def test_examples_load_no_openssl(examples, name):
    assert loaded_libraries(examples / name) == {"libtlssep", "libc"}


def test_library_needs_libc_alone(build):
    assert loaded_libraries(build.library) == {"libc"}


def tcp_sockets(pid):
    """The (local, remote) ports of the TCP sockets in a process's descriptor table."""
    held = set()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add(os.readlink(fd))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {
        tuple(int(address[-4:], 16) for address in row[1:3])
        for row in rows
        if f"socket:[{row[9]}]" in held
    }


def test_client_holds_no_network_socket(examples, trusting, leaf, link, spawn):
    process = spawn(examples / "client", f"127.0.0.1:{link.port}", "/", config=trusting)
    with peers.Server(leaf).wrap(link.listener.accept()[0]) as tls:
        assert tls.recv(1024).startswith(b"GET / ")
        assert (link.port, tls.getpeername()[1]) in tcp_sockets(os.getpid())
        assert tcp_sockets(process.pid) == set()


# The small servers


def curl(port, ca, version, identity):
    command = ["curl", "-q", "--silent", "--show-error", "--include", "--noproxy", "*"]
    command += ["--cacert", ca.certpath, f"--tlsv{version}", "--tls-max", version]
    if identity:
        command += ["--cert", identity.certpath, "--key", identity.keypath]
    return run(*command, f"https://localhost:{port}/", check=False)


def gnutls_cli(port, ca, version, identity):
    command = ["gnutls-cli", "--x509cafile", ca.certpath, "--port", port]
    command += ["--priority", peers.gnutls_priority(version)]
    if identity:
        command += ["--x509certfile", identity.certpath, "--x509keyfile", identity.keypath]
    return run(*command, "127.0.0.1", input=b"GET / HTTP/1.0\r\n\r\n", check=False)


@pytest.mark.parametrize("fetch", [curl, gnutls_cli])
@pytest.mark.parametrize("name", ["server", "fileserver"])
def test_servers_answer_with_and_without_a_certificate(serve, site, ca, name, fetch, version):
    server = serve(name, 0, *([site] if name == "fileserver" else []))
    assert server.address == "127.0.0.1"
    for identity in (None, ca.issue("alice.test")):
        result = fetch(server.port, ca, version, identity)
        assert result.returncode == 0
        assert b" 200 OK\r\nContent-Type: text/html\r\n" in result.stdout
        assert b"<p>" in result.stdout


@pytest.mark.parametrize("fetch", [curl, gnutls_cli])
def test_greeter_greets_only_verified_clients(serve, ca, other_ca, fetch, version):
    server = serve("greeter", 0)
    for identity in (None, other_ca.issue("alice.test")):
        seen = len(server.log())
        result = fetch(server.port, ca, version, identity)
        assert result.returncode != 0
        assert b"Hello," not in result.stdout
        wait_until(lambda n=seen: "certificate" in server.log()[n:], "the refusal's cause")
    result = fetch(server.port, ca, version, ca.issue("alice.test"))
    assert result.returncode == 0
    assert b"\r\n\r\nHello, alice.test.\n" in result.stdout


def test_server_is_not_held_up_by_a_browsers_spare_connection(serve, ca):
    server = serve("server", 0)
    with dial(server, ca) as spare:
        assert curl(server.port, ca, "1.3", None).returncode == 0
        spare.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert spare.recv(1024).startswith(b"HTTP/1.0 200 ")


@pytest.mark.parametrize("command", [["server", 0], ["greeter", 0], ["fileserver", 0, SOURCE]])
def test_servers_do_not_start_without_an_identity(examples, trusting, command):
    result = run(examples / command[0], *command[1:], env=trusting.env, check=False)
    assert (result.returncode, result.stdout) == (1, b"")
    assert re.search(b"identity|certpath", result.stderr)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["server"], b"usage"),
        (["server", "65536"], b"0 to 65535"),
        (["server", ""], b"0 to 65535"),
        (["server", "0", "300.1.1.1"], b"bad address"),
        (["fileserver", "-t", "0", "0", SOURCE], b"usage"),
    ],
)
def test_servers_refuse_bad_arguments(examples, serving, arguments, message):
    result = run(examples / arguments[0], *arguments[1:], env=serving.env, check=False)
    assert result.returncode == 2
    assert message in result.stderr


# The file server


@pytest.fixture
def site(tmp_path):
    root = tmp_path / "site"
    (root / "sub dir").mkdir(parents=True)
    (root / "index.html").write_bytes(PAGE)
    (root / "sub dir/large").write_bytes(LARGE)
    (root / "empty").touch()
    return root


def dial(server, ca, client=None):
    sock = socket.create_connection((server.address, server.port))
    return (client or peers.Client(ca)).wrap(sock)


def request(target, method="GET", fields=""):
    return f"{method} {target} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n".encode()


def response(stream, head=False):
    """Gives the status and the body."""
    line = stream.readline()
    if not line:
        raise ConnectionError("no response")
    length = int(http.client.parse_headers(stream)["Content-Length"])
    return int(line.split()[1]), stream.read(0 if head else length)


def get(tls, target="/"):
    tls.sendall(request(target))
    with tls.makefile("rb") as stream:
        return response(stream)


def test_fileserver_answers_pipelined_requests_in_order(serve, site, ca):
    server = serve("fileserver", 0, site)
    cases = [("/", 200, PAGE), ("/sub%20dir/large?x=1", 200, LARGE), ("/empty", 200, b"")]
    cases += [("/missing", 404, b""), ("/index.html", 200, PAGE)] * 200
    with dial(server, ca) as tls, tls.makefile("rb") as stream:
        tls.sendall(b"".join(request(target) for target, _, _ in cases))
        for target, *expected in cases:
            correct = response(stream) == tuple(expected)
            assert correct, target
        for byte in request("/", "HEAD") + request("/", fields="Connection: close\r\n"):
            tls.sendall(bytes([byte]))
        assert response(stream, head=True) == (200, b"")
        assert response(stream) == (200, PAGE)
        assert stream.read() == b""
    assert tcp_sockets(server.pid) == {(server.port, 0)}
    assert server.log() == ""


def test_fileserver_is_not_held_up_by_a_stalled_reader(serve, site, ca):
    server = serve("fileserver", 0, site)
    with dial(server, ca) as stalled, stalled.makefile("rb") as stream, dial(server, ca) as other:
        stalled.sendall(request("/sub%20dir/large") * 8)
        stream.peek(1)
        assert get(other) == (200, PAGE)
        assert tcp_sockets(server.pid) == {(server.port, 0)}
        intact = [response(stream) == (200, LARGE) for _ in range(8)]
        assert all(intact)


def test_fileserver_serves_only_regular_files_beneath_its_directory(serve, site, ca):
    outside = site.parent / "outside"
    outside.write_bytes(b"secret")
    (site / "relative").symlink_to("../outside")
    (site / "absolute").symlink_to(outside)
    (site / "inside").symlink_to("index.html")
    os.mkfifo(site / "fifo")
    targets = ["/../outside", "/%2e%2e%2foutside", "/sub%20dir/../../outside", f"/{outside}"]
    targets += ["/relative", "/absolute", "/fifo", "/sub%20dir"]
    with dial(serve("fileserver", 0, site), ca) as tls:
        assert [get(tls, target) for target in targets] == [(404, b"")] * len(targets)
        assert get(tls, "/inside") == (200, PAGE)


def test_fileserver_ends_the_connection_after_a_request_it_cannot_follow(serve, site, ca):
    server = serve("fileserver", 0, site)
    for sent, expected in [
        (b"\r\n\r\n", 400),
        (b"GET /\r\n\r\n", 400),
        (b"GET /\0 HTTP/1.1\r\n\r\n", 400),
        (request("index.html"), 400),
        (request("/index.html%00"), 400),
        (request("/%4"), 400),
        (request("/" + "a" * 5000), 400),
        (request("/", fields="Cookie: " + "a" * 9000 + "\r\n"), 431),
        (request("/", "PUT"), 501),
        (request("/", fields="content-length: 35\r\n"), 200),
        (request("/", fields="Transfer-Encoding: chunked\r\n"), 200),
    ]:
        with dial(server, ca) as tls, tls.makefile("rb") as stream:
            tls.sendall(sent + request("/"))
            assert response(stream)[0] == expected, sent
            assert stream.read() == b""


def test_fileserver_closes_idle_connections(serve, site, ca):
    with dial(serve("fileserver", "-t", 1, 0, site), ca) as tls:
        assert tls.recv(1) == b""


def test_fileserver_survives_a_decorator_that_runs_out_of_descriptors(serve, site, ca):
    server = serve("fileserver", 0, site, prefix=["prlimit", "--nofile=100"])
    client = peers.Client(ca)
    with contextlib.ExitStack() as stack:
        held = []
        with pytest.raises(OSError) as refusal:
            while len(held) < 100:
                held.append(stack.enter_context(dial(server, ca, client)))
        assert not isinstance(refusal.value, TimeoutError)
        assert len(held) > 20
        wait_until(lambda: re.search("descriptors|open files", server.log()), "the cause")
        assert [get(tls) for tls in held] == [(200, PAGE)] * len(held)
        for tls in held:
            tls.unwrap()

    def recovered():
        with contextlib.suppress(OSError), dial(server, ca, client) as tls:
            return get(tls) == (200, PAGE)

    wait_until(recovered, "a new connection to work")


def test_fileserver_needs_no_descriptor_for_a_connection(serve, site, ca):
    server = serve("fileserver", 0, site)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (32, 32))
    client = peers.Client(ca)
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(dial(server, ca, client)) for _ in range(100)]
        assert [get(tls) for tls in held] == [(200, PAGE)] * len(held)


def test_fileserver_pauses_when_it_cannot_even_accept(serve, site, ca):
    server = serve("fileserver", 0, site)
    with dial(server, ca) as tls:
        assert get(tls) == (200, PAGE)
        limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        started = time.monotonic()
        with socket.create_connection((server.address, server.port)) as waiting:
            wait_until(lambda: "accept: Too many open files" in server.log(), "the cause")
            assert get(tls) == (503, b"")
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
            with peers.Client(ca).wrap(waiting) as admitted:
                assert get(admitted) == (200, PAGE)
    assert server.log().count("accept") <= time.monotonic() - started + 2


def keep_silent(server, silent):
    """Replaces those of the silent peers whose handshakes have run out of time."""
    poller = select.poll()
    for sock in silent:
        poller.register(sock, select.POLLIN)
    dropped = dict(poller.poll(0))
    for index, sock in enumerate(silent):
        if sock.fileno() in dropped:
            sock.close()
            silent[index] = socket.create_connection((server.address, server.port))


def test_fileserver_under_load(serve, spawn, configure, cleanup, site, ca, tmp_path):
    """Holds many connections, and serves wrk, through renewals and past silent peers."""
    count, seconds = (8000, 60) if LONG else (300, 3)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    paths = {"certpath": tmp_path / "live.pem", "privkeypath": tmp_path / "live.key"}

    def renew():
        certificate = ca.issue("127.0.0.1")
        replace(paths["certpath"], certificate.chain_pem)
        replace(paths["privkeypath"], certificate.key_pem)
        return certificate.der

    def presented():
        with dial(server, ca, client) as tls:
            assert get(tls) == (200, PAGE)
            return tls.getpeercert(binary_form=True)

    renew()
    # The low soft limit is for the server to raise.
    low_limit = ["prlimit", "--nofile=64:"]
    arguments = ["-t", 3600, 0, site]
    server = serve("fileserver", *arguments, config=configure(**paths), prefix=low_limit)
    client = peers.Client(ca)
    held = [cleanup.enter_context(dial(server, ca, client)) for _ in range(count)]
    assert all(get(tls) == (200, PAGE) for tls in held)
    silent = [socket.create_connection((server.address, server.port)) for _ in range(100)]
    cleanup.callback(lambda: [sock.close() for sock in silent])

    # One run keeps its connections, and one shakes hands for each request.
    wrk = [
        "wrk",
        "-t1",
        f"-d{seconds}",
        f"--timeout={PATIENCE}",
        f"https://127.0.0.1:{server.port}/",
    ]
    runs = [spawn(*wrk, "-c32"), spawn(*wrk, "-c4", "-H", "Connection: close")]
    while runs[0].poll() is None:
        due = time.monotonic() + 2
        latest = renew()
        wait_until(lambda latest=latest: presented() == latest, "the new certificate")
        keep_silent(server, silent)
        with contextlib.suppress(subprocess.TimeoutExpired):
            runs[0].wait(max(0, due - time.monotonic()))

    for process in runs:
        report = process.communicate(timeout=PATIENCE)[0].decode()
        print(report)
        assert process.returncode == 0
        assert int(re.search(r"(\d+) requests in", report)[1]) > 0
        assert "Socket errors" not in report and "Non-2xx" not in report
    assert all(get(tls) == (200, PAGE) for tls in held)
    assert [line for line in server.log().splitlines() if not re.search("time", line)] == []


# tlssep.cfg.example


def example_configuration(switched_on):
    text = (SOURCE / "tlssep.cfg.example").read_text()
    # require_isolation would refuse the same-user mode that the test runs in.
    setting = r"^#(?!require_isolation)(?=[a-z}]|    )"
    return re.sub(setting, "", text, flags=re.MULTILINE) if switched_on else text


@pytest.mark.parametrize("switched_on", [False, True])
def test_example_configuration_loads(init, configure, switched_on):
    config = configure(example_configuration(switched_on))
    # The profile exists only in a stanza that starts out as a comment.
    assert init(config, profile="billing" if switched_on else None).mode() == Mode.SAME_USER
