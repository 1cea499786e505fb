"""Signing for a program's own TLS: the grant, what is signed, renewals, forks and a dead keeper."""

import contextlib
import hashlib
import os
import resource
import signal
import socket
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pki import DAY
from signatures import (
    assert_signs,
    certificate_verify,
    client_transcript,
    has_stopped,
    refusal,
    server_key_exchange,
    verify,
)
from support import LONG, PATIENCE, RELOAD_TIME, SOURCE, decorator_processes, replace, wait_until
from tlssep import KEY_CLIENT, KEY_PSS

OPEN, SIGN = 0x100, 0x101  # as in channel/signing.h
SIGNING_SOCKET = 1


@pytest.fixture
def context(shared, leaf):
    return shared(**leaf.as_server, **leaf.as_client, signing=True)


@pytest.mark.parametrize(
    ("kind", "digest", "flags"),
    [
        ("p256", "SHA256", 0),
        ("same rsa", "SHA256", 0),
        ("same rsa", "SHA256", KEY_PSS),
        ("ed25519", None, 0),
    ],
)
def test_chain_and_signatures(init, ca, kind, digest, flags):
    leaf = ca.intermediate().issue("a.test", key=kind)
    context = init(**leaf.as_server, signing=True)
    key = context.open_key()
    assert key.chain() == leaf.chain_der
    for message in (certificate_verify(), server_key_exchange()):
        verify(leaf, key.sign(message, digest, flags), message, pss=flags == KEY_PSS)
    assert not decorator_processes(context.config.path, "worker")


def test_client_key(context, leaf):
    key = context.open_key(flags=KEY_CLIENT)
    for message in (certificate_verify("client"), client_transcript(100000)):
        verify(leaf, key.sign(message), message)
    for message in (certificate_verify("server"), server_key_exchange()):
        assert "in the key's own role" in refusal(key.sign, message)
    assert refusal(key.sign, client_transcript(200000)).startswith("LIMIT")


def test_only_handshakes_are_signed(context, leaf):
    key = context.open_key()
    number = struct.pack(">H", 256) + b"\xff" * 256
    dhe_parameters = bytes(64) + number + b"\0\1\2" + number
    for message in (
        b"",
        hashlib.sha256(b"a hash").digest(),
        leaf.x509.tbs_certificate_bytes,
        certificate_verify("client"),
        certificate_verify() + b"\0",
        client_transcript(),
        dhe_parameters,
    ):
        assert refusal(key.sign, message).startswith("DENIED: the keeper signs only TLS handshakes")
    for digest in ("SHA1", "MD5", None):
        assert "does not sign with that digest" in refusal(key.sign, certificate_verify(), digest)
    assert_signs(key, leaf)


def test_bad_arguments(context, ca):
    key, message = context.open_key(), certificate_verify()
    assert refusal(key.sign, message, room=8).startswith("LIMIT: the signature needs")
    assert refusal(key.sign, message, flags=KEY_CLIENT).startswith("INVALID")
    assert refusal(key.sign, message, "S" * 2000).startswith("INVALID")
    assert refusal(context.open_key, flags=KEY_PSS).startswith("INVALID")
    assert refusal(context.open_key, "x" * 256).startswith("INVALID")
    assert refusal(context.open_key, public_key=b"").startswith("INVALID")
    assert 'no identity named "other"' in refusal(context.open_key, "other")
    assert "is not for the key of" in refusal(context.open_key, public_key=ca.spki)
    key.close()
    assert refusal(key.sign, message) == "INVALID: the key is not open"


def test_signing_is_a_grant_of_its_own(init, syslog, leaf, ca):
    site = ca.issue("b.test")
    sites = [{"name": "site", "hosts": ["b.test"], **site.as_server, "signing": True}]
    context = init(**leaf.as_server, identities=sites)
    context.check_identity()
    cause = f"the key of {leaf.certpath} does not sign for a program's own TLS"
    assert refusal(context.open_key).startswith(f"DENIED: {cause}")
    assert cause in refusal(context.open_key, public_key=leaf.spki)
    wait_until(lambda: syslog.matching("does not sign for"), "the refusal in the log")
    assert "no default client identity" in refusal(context.open_key, flags=KEY_CLIENT)
    assert "is not for the key of" in refusal(context.open_key, "site", public_key=leaf.spki)

    key = context.open_key("site")
    assert_signs(key, site)
    context.config.write(signing=True, identities=[sites[0] | {"signing": False}])
    assert "signing = true" in wait_until(lambda: has_stopped(key), "the end", RELOAD_TIME)


def test_a_site_can_be_opened_as_soon_as_it_is_added(init, leaf):
    context = init(**leaf.as_server, signing=True)
    for name in ("first", "second", "third"):
        context.config.write(identities=[{"name": name, **leaf.as_server}], signing=True)
        assert context.open_key(name).chain() == leaf.chain_der


def test_signing_is_not_inherited_by_other_keys(init, leaf, ca):
    stanza = {"profile": "p", **ca.issue("b.test").as_server}
    context = init(profile="p", **leaf.as_server, signing=True, programs=[stanza])
    assert refusal(context.open_key).startswith("DENIED")


@pytest.mark.parametrize("by_host", [False, True])
def test_signing_where_it_would_be_ignored(init, leaf, by_host):
    stanza = {"host": "a.test", **leaf.as_client} if by_host else {"profile": "p"}
    cause = refusal(init, programs=[stanza | {"signing": True}])
    assert "signing needs a stanza that names keys" in cause


def own_sockets():
    found = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                found.add(int(name))
    return found


def test_many_threads_share_a_few_sockets(init, leaf):
    before = own_sockets()
    context = init(**leaf.as_server, signing=True)
    key = context.open_key()
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda _: assert_signs(key, leaf), range(400)))
    assert len(own_sockets() - before) <= 17
    context.terminate()
    assert own_sockets() <= before


def fork(function):
    """Gives a function that waits for the child, and checks that it raised nothing."""
    child = os.fork()
    if child == 0:
        code = 1
        try:
            function()
            code = 0
        finally:
            os._exit(code)

    def join():
        assert os.waitpid(child, 0)[1] == 0

    return join


def test_children_and_their_parent_sign_at_once(context, leaf):
    key = context.open_key()

    def work():
        for _ in range(50):
            assert_signs(key, leaf)

    children = [fork(work) for _ in range(3)]
    work()
    for join in children:
        join()


def test_a_keeper_that_is_out_of_descriptors_says_so(init, leaf):
    context = init(**leaf.as_server, signing=True)
    key = context.open_key()
    (keeper,) = decorator_processes(context.config.path, "keeper")
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, (24, 24))

    def hold_sockets_until_refused(depth):
        assert depth < 24
        cause = has_stopped(key)
        if cause:
            assert cause.startswith("LIMIT")
            assert "RLIMIT_NOFILE" in cause
            return
        fork(lambda: hold_sockets_until_refused(depth + 1))()

    fork(lambda: hold_sockets_until_refused(0))()
    fork(lambda: wait_until(lambda: not has_stopped(key), "room in the keeper"))()


def full_socket_pair():
    full, unread = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with contextlib.suppress(BlockingIOError):
        while True:
            full.send(bytes(4096), socket.MSG_DONTWAIT)
    return full, unread


def test_the_keeper_does_not_wait_to_refuse_a_signing_socket(init, leaf):
    """It would hold up the notices that cut the connections of a withdrawn identity."""
    before = own_sockets()
    context = init(**leaf.as_server, signing=True)
    (fd,) = own_sockets() - before
    context.open_key()  # The spawner takes no socket until the keeper has finished its start.
    (keeper,) = decorator_processes(context.config.path, "keeper")
    protocol = (SOURCE / "channel/protocol.h").read_text()
    version = int(protocol.split("#define PROTOCOL_VERSION ")[1].split()[0])
    limits = resource.prlimit(keeper, resource.RLIMIT_NOFILE)
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, (24, limits[1]))

    with contextlib.ExitStack() as stack:
        spawner = stack.enter_context(socket.socket(fileno=os.dup(fd)))

        def hand_over(end):
            socket.send_fds(spawner, [struct.pack("=II", version, SIGNING_SOCKET)], [end.fileno()])
            wait_until(lambda: not os.get_blocking(end.fileno()), "the spawner to take it")
            os.set_blocking(end.fileno(), True)

        os.kill(keeper, signal.SIGSTOP)
        try:
            for _ in range(24):
                full, _ = map(stack.enter_context, full_socket_pair())
                hand_over(full)
            pair = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            last, ours = map(stack.enter_context, pair)
            hand_over(last)
        finally:
            os.kill(keeper, signal.SIGCONT)
        ours.settimeout(PATIENCE)
        assert b"RLIMIT_NOFILE" in ours.recv(4096)


def test_reused_descriptors_are_left_alone(init, leaf):
    before = own_sockets()
    context = init(**leaf.as_server, signing=True)
    key = context.open_key()
    ours = own_sockets() - before

    def serve_clients_on_those_numbers():
        os.environ.update(context.config.env)
        server, client = socket.socketpair()
        for fd in ours:
            os.dup2(server.fileno(), fd)
        assert_signs(key, leaf)
        for fd in ours:
            os.write(fd, b"x")
        assert client.recv(100) == b"x" * len(ours)

    fork(serve_clients_on_those_numbers)()


@pytest.mark.parametrize("victim", ["keeper", "spawner"])
def test_a_dead_decorator_is_replaced(app, configure, leaf, victim):
    config = configure(programs=[{"profile": "p", **leaf.as_server, "signing": True}])
    server = app(config, profile="p")
    server.open_key()
    for _ in range(2):
        wait_until(lambda: len(decorator_processes(config.path)) == 2, "one decorator")
        (process,) = decorator_processes(config.path, victim)
        os.kill(process, signal.SIGKILL)
        wait_until(lambda: not decorator_processes(config.path), "its end")
        assert_signs(server, leaf)


def test_a_decorator_that_cannot_be_replaced(init, leaf, monkeypatch):
    context = init(**leaf.as_server, signing=True)
    key = context.open_key()
    monkeypatch.setenv("TLSSEP_CONFIG", str(context.config.path))
    monkeypatch.setenv("TLSSEP_DECORATOR", "/nonexistent")
    os.kill(*decorator_processes(context.config.path, "keeper"), signal.SIGKILL)
    cause = wait_until(lambda: has_stopped(key), "the keeper's end")
    assert cause.startswith("LOST: the decorator that held the key is gone")
    assert "/nonexistent" in cause
    monkeypatch.setenv("TLSSEP_DECORATOR", context.config.env["TLSSEP_DECORATOR"])
    wait_until(lambda: not has_stopped(key), "the next try")
    assert_signs(key, leaf)


@pytest.mark.skipif(not LONG, reason="it waits for 30 seconds")
def test_a_stopped_keeper_is_not_waited_for(init, leaf):
    context = init(**leaf.as_server, signing=True)
    key = context.open_key()
    (keeper,) = decorator_processes(context.config.path, "keeper")
    os.kill(keeper, signal.SIGSTOP)
    try:
        state = Path(f"/proc/{keeper}/status")
        wait_until(lambda: "(stopped)" in state.read_text(), "the keeper to stop")
        assert "TIMEOUT: the decorator's keeper does not answer" in has_stopped(key)
    finally:
        os.kill(keeper, signal.SIGCONT)
    assert_signs(key, leaf)


class Pair:
    """An identity in one file, which the test renews."""

    def __init__(self, path, certificate):
        self.path = path
        self.replaced = path.with_name(path.name + ".replaced-1")
        self.settings = {"certpath": path, "privkeypath": path, "signing": True}
        self.write(path, certificate)

    def write(self, path, certificate):
        replace(path, certificate.key_pem + certificate.chain_pem)
        path.chmod(0o600)

    def keep(self, certificate):
        self.replaced.mkdir(exist_ok=True)
        path = self.replaced / hashlib.sha256(certificate.spki).hexdigest()
        self.write(path, certificate)
        return path


def test_an_open_key_outlives_a_renewal_by_hand(init, ca, tmp_path):
    old, new = ca.issue("a.test"), ca.issue("a.test")
    pair = Pair(tmp_path / "pair.pem", old)
    context = init(**pair.settings)
    key = context.open_key()
    pair.write(pair.path, new)
    assert context.open_key().chain() == new.chain_der
    assert_signs(context.open_key(public_key=old.spki), old)
    assert_signs(key, old)
    assert "reload the program" in refusal(init(**pair.settings).open_key, public_key=old.spki)
    pair.replaced.mkdir()
    assert "reload the program" in wait_until(lambda: has_stopped(key), "the end", RELOAD_TIME)


def test_a_caller_cannot_keep_a_dropped_key_by_using_up_descriptors(init, ca, tmp_path):
    old, new = ca.issue("a.test"), ca.issue("a.test")
    pair = Pair(tmp_path / "pair.pem", old)
    context = init(**pair.settings)
    key = context.open_key()
    time.sleep(0.05)  # The keeper reads a policy again at each look, until it is 20 ms old.
    refusal(context.open_key, "other")
    (keeper,) = decorator_processes(context.config.path, "keeper")
    limits = resource.prlimit(keeper, resource.RLIMIT_NOFILE)
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, (3, limits[1]))

    pair.write(pair.path, new)
    pair.replaced.mkdir()
    cause = wait_until(lambda: has_stopped(key), "the end", RELOAD_TIME)
    assert cause.startswith("LIMIT")
    assert str(pair.path) in cause

    resource.prlimit(keeper, resource.RLIMIT_NOFILE, limits)
    assert_signs(context.open_key(), new)
    assert "reload the program" in has_stopped(key)


def test_a_replaced_key_signs_for_a_day(init, ca, tmp_path):
    old, new = ca.issue("a.test"), ca.issue("a.test", key="p384")
    pair = Pair(tmp_path / "pair.pem", new)
    kept = pair.keep(old)
    os.utime(kept, (0, time.time() - DAY + 2 * PATIENCE))
    context = init(**pair.settings)
    key = context.open_key(public_key=old.spki)
    assert key.chain() == old.chain_der
    assert_signs(key, old)

    os.utime(kept, (0, time.time() - DAY - 1))
    assert "reload the program" in wait_until(lambda: has_stopped(key), "the end", RELOAD_TIME)
    os.utime(kept, (0, time.time() + DAY))
    assert "reload the program" in refusal(context.open_key, public_key=old.spki)
    assert_signs(context.open_key(), new)


def test_a_replaced_key_needs_the_grant(init, ca, tmp_path):
    old = ca.issue("a.test")
    pair = Pair(tmp_path / "pair.pem", ca.issue("a.test"))
    pair.keep(old)
    context = init(**pair.settings | {"signing": False})
    assert refusal(context.open_key, public_key=old.spki).startswith("DENIED")


def counted(data):
    return struct.pack("=I", len(data)) + data


@pytest.mark.parametrize(
    "packet",
    [
        b"\0",
        struct.pack("=III", 0, 1, 0),  # a worker's question for its rule
        struct.pack("=IIII", OPEN, 0, 0, 0) + b"\0",
        struct.pack("=IIII", OPEN, 0, 0, 1000),
        struct.pack("=II", OPEN, 0) + counted(b"no end") + counted(b""),
        struct.pack("=II", OPEN, 0) + counted(b"x" * 256 + b"\0") + counted(b""),
        struct.pack("=IIIIIII", SIGN, 0, 0, 0, 0, 0, 0),
        struct.pack("=III", SIGN + 1, 0, 0) + counted(b"key") + struct.pack("=III", 0, 0, 0),
        struct.pack("=III", OPEN, 0, 0) + counted(bytes(170000)),
    ],
    ids=range(9),
)
def test_a_malformed_question_gets_no_answer(init, leaf, packet):
    context = init(**leaf.as_server, signing=True)
    before = own_sockets()
    key = context.open_key()
    (fd,) = own_sockets() - before
    (keeper,) = decorator_processes(context.config.path, "keeper")
    with socket.socket(fileno=os.dup(fd)) as line:
        line.settimeout(PATIENCE)
        line.send(packet)
        assert line.recv(4096) == b""
    assert_signs(key, leaf)
    assert decorator_processes(context.config.path, "keeper") == [keeper]
