"""The tlssep command."""

import os
import pty
import random
import re
import socket
import stat
import subprocess
import time

import pytest
from cryptography import x509

import peers
from conversation import GREETING, ours, serving
from support import PATIENCE, SOURCE, run

OTHER, USAGE, SETUP, NETWORK, UNTRUSTED, PEER, CUT, TIMEOUT = range(1, 9)
FILES = ["ca.pem", "client.key", "client.pem", "localhost.key", "localhost.pem", "tlssep.cfg"]


@pytest.fixture
def config(configure, ca):
    return configure(capath=ca.certpath)


@pytest.fixture
def tlssep(build, config, tmp_path):
    def tlssep(*arguments, **keywords):
        return run(build.command, *arguments, env=config.env, check=False, cwd=tmp_path, **keywords)

    return tlssep


@pytest.fixture
def connect(tlssep, link):
    """Runs the command against a side. Gives the command's result and the side's."""

    def connect(side, *options, input=GREETING):
        served = link.serve(side)
        result = tlssep("connect", *options, f"127.0.0.1:{link.port}", input=input)
        return result, served.result(PATIENCE)

    return connect


@pytest.fixture
def session(build, config, link, leaf, cleanup):
    """Starts the command, by default on pipes. Gives its Popen and the server's ssl socket."""

    def session(*options, **streams):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        command = [build.command, "connect", *options, f"127.0.0.1:{link.port}"]
        process = subprocess.Popen(command, env=os.environ | config.env, bufsize=0, **streams)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process, cleanup.enter_context(peers.Server(leaf).wrap(link.listener.accept()[0]))

    return session


def finished(process):
    code = process.wait(PATIENCE)
    return subprocess.CompletedProcess(process.args, code, b"", process.stderr.read())


def check_failure(result, code, pattern, stdout=b""):
    assert (result.returncode, result.stdout) == (code, stdout)
    assert re.fullmatch(rb"tlssep: [ -~]+\n", result.stderr)
    assert re.search(pattern, result.stderr.decode()), result.stderr


# Usage


def test_version_is_the_projects(tlssep):
    version = re.search(r"\bversion\s*: '(.*?)'", (SOURCE / "meson.build").read_text())[1]
    assert tlssep("--version").stdout == f"tlssep {version}\n".encode()


def test_help_and_manual_agree(tlssep):
    manual = (SOURCE / "docs/command.md").read_text()
    commands = re.findall(r"^  (\w+) ", tlssep("--help").stdout.decode(), re.MULTILINE)
    assert commands == re.findall(r"^## tlssep (\w+)", manual, re.MULTILINE)
    sections = re.split(r"^## ", manual, flags=re.MULTILINE)[1:]
    for command, section in zip(commands, sections, strict=False):
        result = tlssep(command, "--help")
        assert result.returncode == 0
        assert result.stdout.startswith(f"usage: tlssep {command} ".encode())
        options = re.findall(r"^  (--[\w-]+)", result.stdout.decode(), re.MULTILINE)
        assert options == re.findall(r"^\| `(--[\w-]+)", section, re.MULTILINE)


@pytest.mark.parametrize(
    "arguments, pattern",
    [
        ([], "no command"),
        (["frob\x1b[2J\n"], r'unknown command "frob\\x1b\[2J\\x0a"'),
        (["connect"], "usage: tlssep connect"),
        (["connect", "localhost:1", "localhost:2"], "usage: tlssep connect"),
        (["connect", "--insecure"], "unknown option --insecure"),
        (["connect", "-kv"], "unknown option -k"),
        (["connect", "--alpn"], "--alpn needs a value"),
        *(
            (["connect", "--timeout", bad], "takes seconds")
            for bad in ["", "0", "5s", "nan", "1e7"]
        ),
        (["connect", "localhost"], "port"),
        (["connect", "a..test:443"], r"a\.\.test"),
        (["dev"], "usage: tlssep dev"),
        (["dev", "--force", "keys"], "unknown option --force"),
    ],
)
def test_bad_usage(tlssep, arguments, pattern):
    check_failure(tlssep(*arguments), USAGE, pattern)


def test_lost_output_is_a_failure(build):
    result = run("sh", "-c", '"$0" --version >/dev/full', build.command, check=False)
    check_failure(result, OTHER, "standard output: No space")


# connect


def test_connect_half_closes_and_reads_the_reply(connect, init, leaf):
    context = init(**leaf.as_server)

    def side(sock):
        with context.accept(sock) as connection:
            received = b"".join(iter(connection.read, b""))
            connection.write(received.upper())

    result, _ = connect(side, input=b"question")
    assert (result.returncode, result.stdout, result.stderr) == (0, b"QUESTION", b"")


def test_connect_is_full_duplex(connect, leaf, version):
    """The echo is larger than all the buffers on its way."""
    data = random.Random(1).randbytes(20 << 20)

    def echo(sock):
        with peers.Server(leaf, version).wrap(sock) as tls:
            while chunk := tls.recv(65536):
                tls.sendall(chunk)
            tls.unwrap()

    result, _ = connect(echo, input=data)
    intact = result.stdout == data  # Not in the assert, which would diff them.
    assert result.returncode == 0 and intact


def test_connect_sends_while_its_output_is_not_read(session):
    process, tls = session()
    tls.sendall(bytes(100_000))
    assert process.stdout.read(1) == b"\0"
    for _ in range(50):
        process.stdin.write(b"x")
        assert tls.recv(1) == b"x"


def test_connect_sends_all_its_input_after_the_peers_end(connect, init, leaf):
    data = random.Random(2).randbytes(5 << 20)
    context = init(**leaf.as_server)

    def side(sock):
        with context.accept(sock) as connection:
            connection.shutdown()
            return b"".join(iter(connection.read, b""))

    result, received = connect(side, input=data)
    intact = received == data
    assert result.returncode == 0 and intact


def test_connect_on_a_terminal_ends_with_the_peer(session, cleanup):
    ends = [cleanup.enter_context(open(fd, "rb")) for fd in pty.openpty()]
    process, tls = session(stdin=ends[1])
    tls.unwrap()
    assert process.wait(PATIENCE) == 0


def test_connect_prints_a_cut_stream_and_fails(session):
    process, tls = session()
    tls.sendall(GREETING)
    tls.shutdown(socket.SHUT_WR)
    check_failure(finished(process), CUT, "close_notify")
    assert process.stdout.read() == GREETING


def test_connect_fails_if_the_peer_leaves_before_the_inputs_end(session):
    with open("/dev/zero", "rb") as endless:
        process, tls = session(stdin=endless)
    tls.recv(1)
    tls.close()
    check_failure(finished(process), CUT, "peer")


def test_connect_cuts_the_stream_when_its_input_fails(session, cleanup, tmp_path):
    directory = os.open(tmp_path, os.O_RDONLY)
    cleanup.callback(os.close, directory)
    with pytest.raises(OSError) as cut:
        _, tls = session(stdin=directory, stderr=cleanup.enter_context(open(tmp_path / "log", "w")))
        tls.recv(1)
    assert not isinstance(cut.value, TimeoutError)
    assert (tmp_path / "log").read_text() == "tlssep: standard input: Is a directory\n"


def test_connect_fails_when_its_output_does(session):
    with open("/dev/full", "wb") as full:
        process, tls = session(stdout=full)
    tls.sendall(GREETING)
    check_failure(finished(process), OTHER, "standard output: No space")


@pytest.mark.parametrize("name, expected", [("Front.test", "front.test"), ("", None)])
def test_connect_sends_alpn_and_server_name(connect, leaf, name, expected):
    server = peers.Server(leaf, alpn=["http/1.1"])
    result, outcome = connect(server, "--alpn", "h2,http/1.1", "--server-name", name)
    assert (result.returncode, result.stdout) == (0, GREETING)
    assert (outcome.ok, outcome.alpn, outcome.server_name) == (True, "http/1.1", expected)


def test_connect_verifies_the_host_and_not_the_server_name(connect, ca):
    result, outcome = connect(peers.Server(ca.issue("front.test")), "--server-name", "front.test")
    check_failure(result, UNTRUSTED, r"127\.0\.0\.1")
    assert outcome.received == b""


def test_connect_verifies_a_name_apart_from_the_address(connect, ca):
    result, outcome = connect(peers.Server(ca.issue("db.test")), "--name", "DB.test")
    assert (result.returncode, result.stdout, outcome.server_name) == (0, GREETING, "db.test")

    result, outcome = connect(peers.Server(ca.issue("127.0.0.1")), "--name", "db.test")
    check_failure(result, UNTRUSTED, r"not for db\.test")
    assert outcome.received == b""


def test_connect_takes_a_profile(connect, tlssep, config, link, ca, other_ca):
    config.write(capath=ca.certpath, programs=[{"profile": "lab", "capath": other_ca.certpath}])
    server = peers.Server(other_ca.issue("127.0.0.1"))
    assert connect(server, "--profile", "lab")[0].returncode == 0
    check_failure(connect(server)[0], UNTRUSTED, "certificate")
    check_failure(tlssep("connect", "--profile", "lob", f"127.0.0.1:{link.port}"), SETUP, "lob")


def test_connect_shows_the_named_identity(connect, config, ca, leaf, version):
    alice = ca.issue("alice.test")
    config.write(capath=ca.certpath, client_identities=[{"name": "alice", **alice.as_server}])
    server = peers.Server(leaf, version, client_ca=ca)
    result, outcome = connect(server, "--identity", "alice")
    assert (result.returncode, outcome.certificate) == (0, alice.der)
    check_failure(connect(server)[0], PEER, "refused|alert")
    check_failure(connect(server, "--identity", "bob")[0], SETUP, "bob")


def test_connect_names_a_fault_in_the_configuration(tlssep, config, link):
    config.write("capth = 1;")
    check_failure(tlssep("connect", f"127.0.0.1:{link.port}"), SETUP, r"\.cfg:2\b.*capth")


def test_connect_to_a_closed_port(tlssep):
    with peers.reserved_port() as port:
        check_failure(tlssep("connect", f"127.0.0.1:{port}"), NETWORK, "refused")


def test_connect_to_a_server_that_speaks_no_tls(connect):
    def side(sock):
        sock.recv(4096)
        sock.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    check_failure(connect(side)[0], PEER, "TLS")


def test_timeout_limits_the_handshake(tlssep, link):
    result = tlssep("connect", "--timeout", "0.2", f"127.0.0.1:{link.port}", timeout=20)
    check_failure(result, TIMEOUT, "handshake|connect")


def test_timeout_counts_idle_time_only(session):
    process, tls = session("--timeout", "2")
    for _ in range(25):
        tls.sendall(b"x")
        assert process.stdout.read(1) == b"x"
        time.sleep(0.1)
    check_failure(finished(process), TIMEOUT, "nothing moved for 2 s")


def test_idle_timeout_takes_the_place_of_timeout_once_connected(session):
    process, _ = session("--timeout", "1000", "--idle-timeout", "0.1")
    check_failure(finished(process), TIMEOUT, r"nothing moved for 0\.1 s")


# dev


@pytest.mark.parametrize("name", ["keys", "a \"b\" 'c' \\n $(false) # %s é"])
def test_dev_gives_a_working_client_and_server(tlssep, config, init, link, tmp_path, name):
    result = tlssep("dev", name)
    assert result.returncode == 0
    path = run("sh", "-c", 'eval "$0"; printf %s "$TLSSEP_CONFIG"', result.stdout.decode()).stdout
    assert path.decode() == str(tmp_path / name / "tlssep.cfg")

    with open(path, "a") as file:
        file.write(f'log_socket = "{config.log.path}";\n')
    config.env["TLSSEP_CONFIG"] = path.decode()
    context = init(config)
    for host in ("localhost", "127.0.0.1", "::1"):
        _, server = link.succeeds(ours(context, host), serving(context, expected_name="client"))
        assert server.peer_name == "client"


def test_dev_writes_sound_certificates_and_private_keys(tlssep, tmp_path):
    assert tlssep("dev", "one").returncode == tlssep("dev", "two").returncode == 0
    one, two = tmp_path / "one", tmp_path / "two"
    assert sorted(os.listdir(one)) == FILES
    private = [name for name in FILES if b"PRIVATE KEY" in (one / name).read_bytes()]
    assert private == ["client.key", "localhost.key"]
    assert {stat.S_IMODE((one / name).stat().st_mode) for name in private} == {0o600}

    def verifies(ca, name, purpose):
        command = [
            "openssl",
            "verify",
            "-x509_strict",
            "-purpose",
            purpose,
            "-trusted",
            ca / "ca.pem",
        ]
        return run(*command, one / name, check=False).returncode == 0

    assert verifies(one, "localhost.pem", "sslserver") and verifies(one, "client.pem", "sslclient")
    assert not verifies(one, "client.pem", "sslserver")
    assert not verifies(two, "localhost.pem", "sslserver")
    roots = [x509.load_pem_x509_certificate((d / "ca.pem").read_bytes()) for d in (one, two)]
    assert roots[0].subject != roots[1].subject


@pytest.mark.parametrize("name", FILES)
def test_dev_overwrites_nothing(tlssep, tmp_path, name):
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys" / name).write_text("mine")
    check_failure(tlssep("dev", "keys"), OTHER, f"keys/{name}: File exists")
    assert {file.name: file.read_text() for file in tmp_path.glob("keys/*")} == {name: "mine"}


def test_dev_follows_no_link(tlssep, tmp_path):
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/client.key").symlink_to(tmp_path / "elsewhere")
    check_failure(tlssep("dev", "keys"), OTHER, "client.key: File exists")
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    "name, code, pattern",
    [
        ("missing/keys", OTHER, "missing/keys: No such file"),
        ("file", OTHER, "file: Not a directory"),
        ("a\nb", USAGE, r"a\\x0ab has a control character"),
    ],
)
def test_dev_refuses_an_unfit_directory(tlssep, tmp_path, name, code, pattern):
    (tmp_path / "file").touch()
    before = set(tmp_path.iterdir())
    check_failure(tlssep("dev", name), code, pattern)
    assert set(tmp_path.iterdir()) == before


def test_dev_leaves_nothing_after_a_failed_write(build, tmp_path):
    command = ["sh", "-c", 'trap "" XFSZ; exec prlimit --fsize=300 "$@"', "sh", build.command]
    check_failure(run(*command, "dev", tmp_path / "keys", check=False), OTHER, "File too large")
    assert not (tmp_path / "keys").exists()
