"""Blocking and non-blocking sockets, against the ssl module and against each other."""

import errno
import os
import re
import select
import selectors
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
from common import LOOPBACK, in_thread, read_to_end, ssl_server

import tlssep
from peers import Client
from proxy import stopped
from support import PATIENCE, SOURCE, decorator_processes, run, wait_until

pytestmark = pytest.mark.usefixtures("policy")


@pytest.fixture
def connect(cleanup):
    """connect() gives a client and its server."""

    def connect(client=None, **server):
        with tlssep.create_server(LOOPBACK, **server) as listener:
            accepted = in_thread(listener.accept)
            ours = tlssep.create_connection(listener.getsockname(), PATIENCE, **(client or {}))
            theirs = accepted.result(PATIENCE)[0]
        theirs.settimeout(PATIENCE)
        cleanup.callback(ours.abort)
        cleanup.callback(theirs.abort)
        return ours, theirs

    return connect


def is_polling(task):
    return "poll" in Path(f"/proc/{task}/wchan").read_text()


def blocked(function, *arguments):
    """Gives the Future of a call in another thread, once that is asleep."""
    before = set(os.listdir("/proc/self/task"))
    future = in_thread(function, *arguments)
    (thread,) = set(os.listdir("/proc/self/task")) - before
    wait_until(lambda: is_polling(thread), "the call to block")
    return future


def test_the_numbers_are_those_of_the_header():
    header = (SOURCE / "include/tlssep.h").read_text()
    statuses = re.findall(r"^\tTLSSEP_STATUS_(\w+)", header, re.M)
    assert [name for name, _, _ in tlssep._errors.STATUSES] == statuses


def test_facts_of_a_server(leaf):
    def addresses(tls):
        tls.recv(1)
        return tls.getsockname(), tls.getpeername()

    with ssl_server(leaf, addresses, alpn=["h2"], group="secp384r1") as (address, outcome):
        with tlssep.create_connection(address, server_hostname="A.test", alpn=["x", "h2"]) as sock:
            facts = sock.facts()
            assert sock.selected_alpn_protocol() == "h2"
        assert outcome.result(PATIENCE) == (sock.getpeername(), sock.getsockname())
    assert (facts.version, facts.peer_name, facts.server_name) == ("TLSv1.3", "a.test", "a.test")
    assert (facts.methods, facts.mode, facts.resumed) == ("ca", "same-user", False)
    assert facts.cipher.startswith("TLS_") and facts.group == "secp384r1"
    assert facts.peer_chain == ssl.PEM_cert_to_DER_cert(leaf.pem.decode())


def test_facts_of_a_client(policy, ca, connect):
    alice = ca.issue("alice.test", "other.test", cn="Alice")
    policy(client_capath=ca.certpath, **alice.as_client)
    client, server = connect(client_certificate="required")
    facts = server.facts()
    assert facts.peer_names == ["alice.test", "other.test"]
    assert facts.peer_common_name == "Alice"
    assert facts.peer_subject == alice.x509.subject.rfc4514_string()
    assert int(facts.peer_serial, 16) == alice.x509.serial_number
    assert len(facts.channel_binding) == 32
    assert facts.channel_binding == client.facts().channel_binding
    assert facts.alpn is None


def test_a_required_client_certificate_is_required(policy, ca, connect):
    policy(client_capath=ca.certpath)
    assert connect(client_certificate="optional")[1].facts().peer_name is None
    with pytest.raises(tlssep.UntrustedError):
        connect(client_certificate="required")[1].recv(1)


def test_refusals_carry_their_cause(leaf, ca, other_ca):
    def refusal(identity, version=None, **options):
        with ssl_server(identity, read_to_end, version=version) as (address, _):
            with pytest.raises(tlssep.Error) as caught:
                tlssep.create_connection(address, **options)
        return caught.value

    wrong_name = refusal(leaf, server_hostname="b.test")
    assert isinstance(wrong_name, OSError) and wrong_name.errno == errno.EACCES
    assert "b.test" in wrong_name.strerror
    assert refusal(other_ca.issue("127.0.0.1")).status == "UNTRUSTED"
    assert refusal(leaf, ca=other_ca.pem).status == "UNTRUSTED"
    assert refusal(leaf, crl=ca.crl(leaf)).status == "UNTRUSTED"
    assert refusal(leaf, pins=["sha256//" + "A" * 43 + "="]).status == "UNTRUSTED"
    assert refusal(leaf, "1.2", require_tls13=True).status in ("REFUSED", "PROTOCOL")


def test_an_international_name_is_verified_as_it_is_looked_up(ca):
    with ssl_server(ca.issue("xn--bcher-kva.test"), read_to_end) as (address, _):
        with tlssep.create_connection(address, server_hostname="bücher.test") as sock:
            assert sock.facts().peer_name == "xn--bcher-kva.test"


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"server_hostname": None}, ValueError),
        ({"server_hostname": "a.test\0.b.test"}, ValueError),
        ({"server_side": True}, ValueError),
        ({"alpn": "h2"}, TypeError),
        ({"alpn": ["h2,h3"]}, ValueError),
        ({"client_certificate": True}, ValueError),
        ({"handshake_timeout": 0}, ValueError),
        ({"verify": False}, TypeError),
        ({"ca": b""}, tlssep.Error),
    ],
)
def test_bad_arguments(arguments, kind):
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(kind):
        tlssep.wrap_socket(ours, **{"server_hostname": "a.test", **arguments})


def test_bad_calls(connect):
    client, _ = connect()
    with pytest.raises(TypeError):
        tlssep.wrap_socket(client, "a.test")
    with pytest.raises(ValueError):
        client.recv_into(bytearray(1), 2)
    with pytest.raises(ValueError):
        client.settimeout(-1)
    with pytest.raises(OSError, match="SHUT_WR"):
        client.shutdown(socket.SHUT_RD)
    with pytest.raises(RuntimeError, match="already running"):
        tlssep.init()
    client.close()
    assert client.fileno() == -1
    with pytest.raises(OSError, match="closed"):
        client.recv(1)


def test_a_server_with_no_key_fails_as_it_starts(policy):
    with pytest.raises(tlssep.Error, match="nobody"):
        tlssep.create_server(LOOPBACK, identity="nobody")


def test_a_profile_selects_a_stanza(policy, other_ca, leaf):
    policy(programs=[{"profile": "other", "capath": other_ca.certpath}])
    script = (
        "import sys, tlssep; tlssep.init(profile='other');"
        " tlssep.create_connection(('127.0.0.1', int(sys.argv[1])))"
    )
    with ssl_server(leaf, read_to_end) as (address, _):
        result = run(sys.executable, "-c", script, address[1], check=False)
    assert b"UntrustedError" in result.stderr


def test_a_silent_client_holds_up_no_other(ca):
    with tlssep.create_server(LOOPBACK, handshake_timeout=0.2) as listener:
        with socket.create_connection(listener.getsockname()), listener.accept()[0] as silent:
            with pytest.raises(TimeoutError):
                silent.recv(1)


def test_a_handshake_times_out_beside_a_stopped_worker(policy):
    config = policy()
    with tlssep.create_server(LOOPBACK) as listener:
        with stopped(decorator_processes(config.path, "worker")[0]), pytest.raises(tlssep.Timeout):
            tlssep.create_connection(listener.getsockname(), handshake_timeout=0.1)


def test_time_outs(connect):
    client, server = connect()
    client.settimeout(0.1)
    began = time.monotonic()
    with pytest.raises(socket.timeout):
        client.recv(1)
    assert time.monotonic() - began >= 0.1
    server.sendall(b"still usable")
    client.settimeout(PATIENCE)
    assert client.recv(100) == b"still usable"
    client.settimeout(0.1)
    with pytest.raises(socket.timeout):
        client.sendall(bytes(64 << 20))

    with socket.create_server(LOOPBACK) as mute, pytest.raises(socket.timeout):
        tlssep.create_connection(mute.getsockname(), 0.1)


def test_files_keep_the_connection_open(connect):
    client, server = connect()
    with client.makefile("rw") as file:
        client.close()
        file.write("one\ntwo\n")
    assert client.fileno() == -1
    with server.makefile("rb") as file:
        assert list(file) == [b"one\n", b"two\n"]


def test_selectors(connect):
    client, server = connect()
    client.setblocking(False)
    with selectors.DefaultSelector() as selector:
        selector.register(client, selectors.EVENT_READ)
        assert selector.select(0) == []
        server.sendall(b"ab")
        for byte in (b"a", b"b"):  # Unlike with the ssl module, no data hides from the selector.
            assert selector.select(PATIENCE)
            assert client.recv(1) == byte
        assert selector.select(0) == []
        with pytest.raises(BlockingIOError):
            client.recv(1)

        selector.modify(client, selectors.EVENT_WRITE)
        sent = 0
        while selector.select(0.2):
            sent += client.send(bytes(1 << 20))
        received = in_thread(read_to_end, server)
        assert selector.select(PATIENCE)
    client.close()
    assert len(received.result(PATIENCE)) == sent


def test_a_handshake_that_does_not_block(leaf):
    with ssl_server(leaf, read_to_end) as (address, outcome):
        sock = socket.create_connection(address)
        sock.setblocking(False)
        with tlssep.wrap_socket(sock, "a.test") as wrapped:
            assert sock.fileno() == -1
            assert select.select([], [wrapped], [], PATIENCE)[1]
            assert wrapped.send(b"hello") == 5
        assert outcome.result(PATIENCE) == b"hello"


def test_a_cut_stream_is_an_error_after_its_data(leaf):
    with ssl_server(leaf, lambda tls: tls.sendall(b"part")) as (address, _):
        with tlssep.create_connection(address, PATIENCE) as sock:
            assert sock.recv(100) == b"part"
            for read in (lambda: sock.recv(1), sock.makefile("rb").read):
                with pytest.raises(tlssep.TruncatedError):
                    read()


@pytest.mark.parametrize("ending", ["close", "shutdown", "both", "abort", "exception", "forget"])
def test_only_a_deliberate_end_is_clean(ca, ending):
    with tlssep.create_server(LOOPBACK) as listener:
        sock = socket.create_connection(listener.getsockname())
        server = listener.accept()[0]
    with Client(ca).wrap(sock) as client:
        server.sendall(b"data")
        server.flush()
        if ending == "forget":
            del server
        elif ending == "exception":
            with pytest.raises(KeyError), server:
                raise KeyError
        elif ending in ("shutdown", "both"):
            server.shutdown(socket.SHUT_WR if ending == "shutdown" else socket.SHUT_RDWR)
        else:
            getattr(server, ending)()
        assert client.recv(100) == b"data"
        if ending in ("close", "shutdown", "both"):
            assert client.recv(1) == b""
        else:
            with pytest.raises((ssl.SSLError, ConnectionResetError)):
                client.recv(1)


@pytest.mark.parametrize(
    "call", ["sock.recv(1)", "sock.sendall(bytes(64 << 20))", "tlssep.create_connection(address)"]
)
def test_ctrl_c_ends_a_blocking_call(cleanup, call):
    script = f"""if True:
        import signal, sys, tlssep
        signal.signal(signal.SIGINT, signal.default_int_handler)
        address = ("127.0.0.1", int(sys.argv[1]))
        sock = tlssep.create_connection(address)
        print(flush=True)
        {call}"""
    listener = cleanup.enter_context(tlssep.create_server(LOOPBACK))
    listener.settimeout(PATIENCE)
    command = [sys.executable, "-c", script, str(listener.getsockname()[1])]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    cleanup.callback(child.kill)
    cleanup.callback(listener.accept()[0].abort)
    child.stdout.readline()
    wait_until(lambda: is_polling(child.pid), "the call to block")
    child.send_signal(signal.SIGINT)
    assert child.wait(10) == -signal.SIGINT


def test_threads_read_and_write_at_once(connect):
    def echo(sock):
        with sock:
            while data := sock.recv(100_000):
                sock.sendall(data)

    def converse():
        client, server = connect()
        data = os.urandom(8 << 20)
        in_thread(echo, server)
        received = in_thread(read_to_end, client)
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return received.result(PATIENCE) == data

    # No decorator runs yet, so the threads also race to start it.
    assert all(each.result(PATIENCE) for each in [in_thread(converse) for _ in range(4)])


def test_closing_wakes_another_thread(connect):
    client, server = connect()
    descriptor = client.fileno()
    reader = blocked(client.recv, 1)
    client.sendall(b"last")
    client.close()
    assert reader.exception(PATIENCE).errno == errno.EBADF
    assert not os.path.exists(f"/proc/self/fd/{descriptor}")
    assert read_to_end(server) == b"last"


@pytest.mark.parametrize("ending", ["close", "shutdown", "time-out"])
def test_half_a_message_never_ends_cleanly(connect, ending):
    client, server = connect()
    if ending == "time-out":
        client.settimeout(0.1)
        with pytest.raises(tlssep.Timeout):
            client.sendall(bytes(64 << 20))
    else:
        writer = blocked(client.sendall, bytes(64 << 20))
        if ending == "shutdown":
            client.shutdown(socket.SHUT_RDWR)
            assert writer.exception(PATIENCE).status == "CANCELLED"
    client.close()
    with pytest.raises(tlssep.TruncatedError):
        read_to_end(server)


def test_a_child_makes_its_own_connections_and_spares_its_parents(connect):
    client, server = connect()
    reader = blocked(client.recv, 100)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            with pytest.raises(tlssep.Error, match="fork"):
                client.send(b"x")
            client.close()
            server.abort()
            ours, theirs = connect()
            ours.sendall(b"child")
            assert theirs.recv(100) == b"child"
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    server.sendall(b"parent")
    assert reader.result(PATIENCE) == b"parent"


def test_a_decorator_that_was_killed_is_replaced(policy, connect):
    config = policy()
    client, _ = connect()
    processes = decorator_processes(config.path)
    assert processes
    for process in processes:
        os.kill(process, signal.SIGKILL)
    with pytest.raises(tlssep.Error):
        client.recv(1)
    wait_until(lambda: not tlssep._native.is_running(), "the decorator to end")
    client, server = connect()
    client.sendall(b"again")
    assert server.recv(100) == b"again"
