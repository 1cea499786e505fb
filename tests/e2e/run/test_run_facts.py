"""What a program learns about its connection under tlssep run, and the limits that it sets."""

import hashlib
import hmac
import json
import os
import socket
import time
from pathlib import Path

import pytest

from pki import Certificate
from run_clients import PAGE, fetch, script
from support import LONG, PATIENCE

pytest_plugins = ["run_clients"]

OWN_CHECK = b", but the program's own check does not: "


def wait_for_the_end(tls):
    return tls.recv(1)


def expand_label(secret, label, context, size):
    """HKDF-Expand-Label of RFC 8446, with SHA-384 and for up to one block."""
    label = b"tls13 " + label
    info = size.to_bytes(2, "big") + bytes([len(label)]) + label + bytes([len(context)]) + context
    return hmac.digest(secret, info + b"\1", "sha384")[:size]


def channel_binding(keylog, client_random, server_random):
    """The value of RFC 9266, from the server's log of secrets. The suite's hash is SHA-384."""
    label = b"EXPORTER-Channel-Binding"
    lines = [line.split() for line in keylog.read_text().splitlines() if line[0] != "#"]
    secrets = {kind: bytes.fromhex(secret) for kind, random, secret in lines}
    if "EXPORTER_SECRET" in secrets:
        empty = hashlib.sha384().digest()
        derived = expand_label(secrets["EXPORTER_SECRET"], label, empty, 48)
        return expand_label(derived, b"exporter", empty, 32)
    master, seed = secrets["CLIENT_RANDOM"], label + client_random + server_random + b"\0\0"
    return hmac.digest(master, hmac.digest(master, seed, "sha384") + seed, "sha384")[:32]


@pytest.mark.parametrize("program", ["libssl_facts", "gnutls_details"])
def test_randoms_binding_and_leaf_are_the_servers(program, version, under, site, leaf, tmp_path):
    # With this group the server must ask for a second hello.
    server = site(
        leaf, wait_for_the_end, version=version, ciphers="ECDHE+AES256+AESGCM", group="secp521r1"
    )
    hellos = {}

    def note(_tls, _direction, _version, content, kind, data):
        if content == 22 and kind in (1, 2):
            hellos[kind] = data[6:38]

    server.peer.context._msg_callback = note
    server.peer.context.keylog_filename = tmp_path / "keys"
    facts = json.loads(under(*script(program, server.port)).stdout)
    server.outcome()

    assert (facts["client_random"], facts["server_random"]) == (hellos[1].hex(), hellos[2].hex())
    assert facts["binding"] == channel_binding(tmp_path / "keys", hellos[1], hellos[2]).hex()
    assert facts["leaf"] == hashlib.sha256(leaf.der).hexdigest()
    if program == "libssl_facts":
        assert facts["early_random"] is None
        assert facts["group"] == "secp521r1"
    else:
        assert facts["description"] == f"(TLS{version})-(ECDHE-SECP521R1)-(AES-256-GCM)"
        assert facts["empty_read"] == -50  # GNUTLS_E_INVALID_REQUEST


def test_the_information_callback_hears_of_the_start_and_the_end(under, site, ca):
    port = site(ca.issue("localhost"), wait_for_the_end).port
    assert under(*script("libssl_events", port)).stdout == b"start 0\ndone 1\n"


def test_gnutls_sends_a_file(under, site, leaf, tmp_path):
    def receive(tls):
        data = tls.makefile("rb").read()
        tls.unwrap()
        return data

    data = os.urandom(100_000)
    (tmp_path / "file").write_bytes(data)
    server = site(leaf, receive, version="1.2")
    result = under(*script("gnutls_send_file", server.port, tmp_path / "file"))
    assert result.stdout == b"49990 50000 0\n50000 100000\n"
    assert server.outcome() == data[10:]


def test_only_an_unchanged_system_trust_list_yields_to_the_policy(under, site, leaf, ca, other_ca):
    def accepts(*added):
        return under(*script("gnutls_trust_list", site(leaf, wait_for_the_end).port, *added)).stdout

    assert accepts() == b"True\n"
    assert accepts(ca.certpath) == b"True\n"
    assert accepts(other_ca.certpath) == b"False\n"


def test_the_systems_bundle_is_known_in_memory_too(under, site, leaf, other_ca, tmp_path):
    def accepts(path):
        port = site(leaf, wait_for_the_end).port
        return under(*script("gnutls_bundle_in_memory", port, path)).stdout

    system = Path("/etc/ssl/certs/ca-certificates.crt")
    (tmp_path / "changed").write_bytes(system.read_bytes() + other_ca.pem)
    assert accepts(system) == b"True\n"
    assert accepts(tmp_path / "changed") == b"False\n"


# Refusals by the program's own checks


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Has none of our CAs, and so many others that the policy is not shown it."""
    roots = [Certificate.root(tmp_path_factory.mktemp("root"), f"Root {n}") for n in range(33)]
    roots[0].certpath.write_bytes(b"".join(root.pem for root in roots))
    return roots[0]


@pytest.mark.parametrize("client", ["curl", "wget", "git", "socat", "urllib", "asyncio"])
def test_a_refusal_by_the_programs_own_bundle_has_a_line(client, under, site, leaf, bundle):
    result = under(*fetch(client, site(leaf).port, ca=bundle), check=False)
    lines = [line for line in result.stderr.splitlines() if b"tlssep: " in line]
    assert PAGE not in result.stdout and len(lines) == 1
    assert b"the policy accepts localhost" in lines[0] and OWN_CHECK in lines[0]
    assert b"issuer" in lines[0]


@pytest.mark.parametrize(
    ("program", "arguments", "reason"),
    [
        ("libssl_callback", ["whole", 0], b"its callback refused"),
        ("libssl_callback", ["staple", 0], b"it demands an OCSP staple"),
        ("gnutls_checks", ["verdict=0"], b"its callback refused"),
    ],
)
def test_a_refusal_by_a_callback_has_a_line(program, arguments, reason, under, site, leaf):
    port = site(leaf, wait_for_the_end).port
    assert OWN_CHECK + reason in under(*script(program, port, *arguments)).stderr


@pytest.mark.parametrize("then", ["write", "leave"])
def test_a_failed_check_has_a_line_only_if_it_is_heeded(then, under, site, leaf, bundle):
    port = site(leaf, wait_for_the_end).port
    result = under(*script("libssl_check_afterwards", port, bundle.certpath, then))
    assert result.stdout == b"1 False\n"
    assert (OWN_CHECK in result.stderr) == (then == "leave")


@pytest.mark.parametrize("client", ["curl", "wget", "git", "urllib"])
def test_a_program_that_checks_nothing_gets_no_line(client, under, site, leaf):
    result = under(*fetch(client, site(leaf).port, lax=True))
    assert result.stdout == PAGE and b"tlssep" not in result.stderr


# Time limits


def test_the_time_limits_of_gnutls_hold(under, site, leaf):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = under(*script("gnutls_limits", silent.getsockname()[1], "handshake=200"))
    assert result.stdout == b"GNUTLS_E_TIMEDOUT\n"
    port = site(leaf, wait_for_the_end, version="1.2").port
    assert (
        under(*script("gnutls_limits", port, "record=50")).stdout
        == b"connected\nGNUTLS_E_TIMEDOUT\n"
    )


@pytest.mark.skipif(not LONG, reason="takes 35 seconds")
def test_a_handshake_may_take_as_long_as_the_program_allows(under, site, leaf):
    server = site(leaf)
    wrap = server.peer.wrap

    def late(sock):
        time.sleep(35)
        return wrap(sock)

    server.peer.wrap = late
    command = [*fetch("curl", server.port), "--connect-timeout", 120]
    assert under(*command, timeout=2 * PATIENCE).stdout == PAGE
