"""What the calls of libssl and GnuTLS do under tlssep run."""

import contextlib
import hashlib
import os
import re
import shutil
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from pki import SERVER_AUTH
from run_clients import fetch, script
from support import PATIENCE

pytest_plugins = ["run_clients"]

RECORD = 16384
CODE_SIGNING = "1.3.6.1.5.5.7.3.3"


def greet(tls):
    tls.sendall(b"!")
    return tls.recv(100)


def test_facts_are_those_of_the_decorators_connection(version, under, site, leaf):
    def converse(tls):
        tls.sendall(b"!")
        return tls.cipher()[0]

    server = site(leaf, converse, version=version, alpn=["two"])
    lines = under(*script("facts", server.port)).stdout.decode().splitlines()
    leaf_digest = hashlib.sha256(leaf.der).hexdigest()
    assert [line.split()[:4] for line in lines] == [
        [f"TLSv{version}", server.outcome(), "two", leaf_digest] for _ in range(2)
    ]
    assert [line.split()[4] for line in lines] == ["False", "True"]


def test_the_programs_minimum_version_and_ciphers_hold(under, site, leaf):
    port = site(leaf, greet, version="1.2", ciphers="ECDHE+CHACHA20").port
    assert under(*script("facts", port, "minimum=TLSv1_3"), check=False).stdout == b""
    result = under(*script("facts", port, "ciphers=ECDHE+AESGCM"), check=False)
    assert result.stdout == b"" and b"ruled out" in result.stderr

    for priority, works in [("", True), (":-VERS-TLS1.2", False), (":-CHACHA20-POLY1305", False)]:
        result = under(*script("gnutls_checks", port, f"priority=NORMAL{priority}"))
        assert result.stdout == f"{works}\n".encode()


@pytest.mark.parametrize(
    ("kind", "verdict", "expected"),
    [
        ("each", 1, "1 0 1"),
        ("each", 0, "1 -1"),
        ("whole", 1, "all 1"),
        ("whole", 0, "all -1"),
        ("staple", 1, "1"),
        ("staple", 0, "-1"),
    ],
)
def test_libssl_callbacks_must_pass(kind, verdict, expected, under, site, ca):
    port = site(ca.intermediate().issue("127.0.0.1"), greet).port
    assert under(*script("libssl_callback", port, kind, verdict)).stdout.split() == [
        word.encode() for word in expected.split()
    ]


def test_a_callback_is_not_shown_an_issuer_that_was_only_appended(under, site, ca):
    identity = ca.issue("127.0.0.1")
    identity.certpath.write_bytes(identity.pem + ca.intermediate().pem)
    port = site(identity, greet).port
    assert under(*script("libssl_callback", port, "each", 1)).stdout == b"0 1\n"


def test_a_server_that_the_program_rejects_never_sees_our_certificate(launcher, site, leaf, ca):
    under = launcher(capath=ca.certpath, **ca.issue("client.test").as_client)
    server = site(leaf, lambda tls: tls.getpeercert(), version="1.3", client_ca=ca)
    under(*script("libssl_callback", server.port, "whole", 0))
    assert isinstance(server.outcome(), OSError)


@pytest.mark.parametrize(
    ("check", "works"),
    [
        ("verdict=1", True),
        ("verdict=0", False),
        (f"purpose={SERVER_AUTH.dotted_string}", True),
        (f"purpose={CODE_SIGNING}", False),
    ],
)
def test_gnutls_callbacks_and_demands_must_pass(check, works, under, site, ca):
    port = site(ca.issue("localhost", "127.0.0.1", purposes=[SERVER_AUTH]), greet).port
    assert under(*script("gnutls_checks", port, check)).stdout == f"{works}\n".encode()


@pytest.mark.parametrize(("library", "complaints"), [("libssl", 10), ("gnutls", 6)])
def test_unsupported_calls_fail_and_send_nothing(library, complaints, under):
    result = under(*script(f"{library}_refusals"))
    assert result.stdout == b"silent\n"
    assert result.stderr.count(b"is not supported under tlssep run\n") == complaints


def test_a_second_copy_of_libssl_is_refused(under, tmp_path):
    loaded = re.search(r"/\S*/libssl\.so\.3", Path("/proc/self/maps").read_text())[0]
    result = under(*script("libssl_copy", shutil.copy(loaded, tmp_path / "libssl-copy.so")))
    assert result.stdout == b"0\n" and b"a second copy of libssl" in result.stderr


def test_a_server_is_refused(under, leaf):
    result = under(*script("serve", leaf.certpath, leaf.keypath), check=False)
    assert result.returncode != 0 and b"the server's side of TLS is not supported" in result.stderr


def test_a_connection_with_no_name_and_no_address_is_refused(under):
    result = under(*script("nameless"), check=False)
    assert result.returncode != 0 and b"no name or address" in result.stderr


def test_libssl_itself_writes_nothing_after_our_handshake(under, site, leaf):
    def rest(tls):
        with socket.socket(fileno=os.dup(tls.fileno())) as plain:
            plain.settimeout(PATIENCE)
            return plain.recv(100)

    server = site(leaf, rest, version="1.2")
    assert under(*script("libssl_write_behind_the_hooks", server.port)).stdout == b"1 0\nFalse\n"
    assert server.outcome() == b""


@pytest.mark.parametrize("size", [RECORD, 5 * RECORD])
def test_the_socket_announces_all_data_and_the_end(size, under, site, leaf):
    half = os.urandom(3 * RECORD)

    def converse(tls):
        tls.sendall(half)
        tls.recv(1)
        tls.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # so that records arrive together
        tls.sendall(half)
        tls.unwrap()  # keeps the socket open until the client has left

    result = under(*script("poll_then_read", site(leaf, converse).port, size, len(half)))
    assert result.stdout == half + half


def test_clear_text_after_close_notify_is_left_alone(version, under, site, leaf):
    def converse(tls):
        tls.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        tls.sendall(bytes(2 * RECORD))
        tls.setblocking(False)
        with contextlib.suppress(OSError):
            tls.unwrap()
        os.write(tls.fileno(), b"clear text")
        socket.socket.shutdown(tls, socket.SHUT_WR)
        tls.setblocking(True)
        os.read(tls.fileno(), 100)

    port = site(leaf, converse, version=version).port
    assert under(*script("leave_tls", port, 2 * RECORD)).stdout == b"clear text"


def test_a_write_that_must_wait_loses_and_repeats_nothing(under, site, leaf):
    full = threading.Event()

    def converse(tls):
        full.wait(PATIENCE)
        digest = hashlib.sha256(tls.makefile("rb").read()).hexdigest()
        tls.unwrap()
        return digest

    server = site(leaf, converse)
    command = under.command(*script("write_against_pressure", server.port, 8_000_000))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"full\n"
        full.set()
        assert client.stdout.read().decode().strip() == server.outcome()


def test_one_thread_reads_while_another_writes(under, site, leaf):
    def echo(tls):
        while data := tls.recv(RECORD):
            tls.sendall(data)

    port = site(leaf, echo).port
    assert under(*script("echo_in_two_threads", port, 16_000_000)).stdout == b"True\n"


def test_a_cut_stream_is_not_a_clean_end(under, site, leaf):
    def cut(tls):
        tls.sendall(b"HTTP/1.0 200 OK\r\n\r\nhalf")
        socket.socket.shutdown(tls, socket.SHUT_WR)
        tls.setblocking(True)
        while os.read(tls.fileno(), 1000):
            pass

    port = site(leaf, cut).port
    result = under(*script("read_to_the_end", port), check=False)
    assert result.stdout.endswith(b"half") and b"EOF" in result.stderr and result.returncode != 0
    result = under(*fetch("wget", port), "--verbose", check=False)
    assert result.stdout == b"half" and b"non-properly terminated" in result.stderr


def test_a_server_that_speaks_no_tls_is_an_error(under):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = under.command(*fetch("curl", listener.getsockname()[1]))
        with subprocess.Popen(command, stderr=subprocess.PIPE) as curl:
            listener.settimeout(PATIENCE)
            with listener.accept()[0] as connection:
                connection.sendall(b"220 a.test ready\r\n")
                assert b"tlssep: " in curl.communicate(timeout=PATIENCE)[1]
    assert curl.returncode == 35


def test_fork(under, site, leaf):
    assert under(*script("forks", site(leaf).port)).stdout.splitlines() == [
        b"child cannot use it",
        b"child has the page",
        b"parent has the page",
    ]


def test_a_child_that_frees_a_connection_keeps_its_own_descriptors(under, site, leaf):
    assert under(*script("frees_in_a_child", site(leaf).port)).stdout == b"0 lost\n"


def test_a_shorter_write_after_a_refusal_is_an_error(under, site, leaf):
    full = threading.Event()
    server = site(leaf, lambda tls: full.wait(PATIENCE) and tls.makefile("rb").read())
    command = under.command(*script("write_less_after_a_refusal", server.port))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"full\n"
        full.set()
        assert client.stdout.read() == b"BAD_LENGTH\n"


def test_a_reset_behind_a_record_is_not_a_clean_end(under, site, ca):
    def reset(tls):
        tls.recv(1)
        tls.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tls.sendall(bytes(2000))
        os.write(tls.fileno(), b"\x17\3\3\x10\0")  # the next record's header
        tls.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    result = under(*script("libssl_read_after_a_reset", site(ca.issue("127.0.0.1"), reset).port))
    assert result.stdout == b"2000 -1 SSL_ERROR_SYSCALL\n"


def test_libssl_has_a_session_after_the_handshake(version, under, site, ca):
    port = site(ca.issue("127.0.0.1"), greet, version=version).port
    assert under(*script("libssl_session", port)).stdout == b"True True 0 0\n"


def test_an_object_that_is_used_again_shakes_hands_again(under, site, ca, other_ca):
    good, bad = (site(issuer.issue("127.0.0.1"), greet).port for issuer in (ca, other_ca))
    assert under(*script("libssl_reuse", good, bad, good)).stdout == b"1\n-1\n1\n"


def test_a_read_of_no_bytes_makes_a_record_pending(under, site, ca):
    port = site(ca.issue("127.0.0.1"), greet).port
    assert under(*script("libssl_read_nothing", port)).stdout == b"0 1\n"


def test_gnutls_gives_facts_but_no_key_and_no_second_handshake(version, under, site, ca):
    port = site(ca.issue("127.0.0.1"), greet, version=version).port
    assert under(*script("gnutls_facts", port)).stdout == b"1\nTrue\nTrue\nTrue\n"


def test_corked_data_is_all_sent(under, site, ca):
    def converse(tls):
        digest = hashlib.sha256(tls.makefile("rb").read()).hexdigest()
        tls.unwrap()
        return digest

    server = site(ca.issue("127.0.0.1"), converse)
    words = under(*script("gnutls_cork", server.port, 500_000)).stdout.decode().split()
    assert words == ["500000", "500000", "500000", "3", server.outcome()]


def test_a_reader_never_waits_to_send_for_the_writer(under, site, ca):
    def echo(tls):
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            tls.setsockopt(socket.SOL_SOCKET, option, 32768)
        while data := tls.recv(RECORD):
            tls.sendall(data)

    port = site(ca.issue("127.0.0.1"), echo).port
    assert under(*script("gnutls_echo", port, 16_000_000)).stdout == b"done\n"
