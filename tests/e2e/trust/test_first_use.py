"""The method first-use, and its store."""

import collections
import concurrent.futures
import contextlib
import hashlib
import os
import random
import re
import select
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

import installs
import pki
from conversation import GREETING, Link, explain, ours
from peers import VERSIONS, Server, first_flight
from pki import DAY, Certificate
from support import LONG, PATIENCE, RELOAD_TIME, Watch, decorator_processes, wait_until
from tlssep import Status

CHANGED = "changed"
SYSTEM_STATE = installs.PREFIX / "var/lib/tlssep"


def entry_name(host, port):
    return hashlib.sha256(f"{host} {port}".encode()).hexdigest()


def entries(store):
    return {path.name: path.read_bytes() for path in store.glob("[!.]*")}


@pytest.fixture
def config(configure):
    return configure(verification="first-use")


@pytest.fixture
def store(config):
    return Path(f"{config.path}.state/pins-{os.getuid()}")


@pytest.fixture(scope="module")
def first(ca):
    return Certificate(ca.directory, "a.test", "b.test", "*.a.test", "::1")


@pytest.fixture(scope="module")
def second(ca):
    return Certificate(ca.directory, "a.test", "b.test", "*.a.test", "::1")


def test_first_key_is_kept_and_another_is_refused(link, init, config, first, second, version):
    client = ours(init(config), "a.test")
    assert link.succeeds(client, Server(first, version))[0].methods == "first-use"
    config.log.wait_for(rf"a\.test.*{re.escape(first.pin)}|{re.escape(first.pin)}.*a\.test")
    renewed = Certificate(first.directory, "a.test", key=first.key)
    for later in (client, ours(init(config), "A.Test.")):
        outcome, _ = link.client_refuses(later, Server(second, version), Status.UNTRUSTED, CHANGED)
        assert second.pin in outcome.error.detail
        link.succeeds(later, Server(renewed, version))


def test_entry_is_as_documented_and_precedes_any_data(link, init, config, store, first):
    link.serve(Server(first))
    before = int(time.time())
    with init(config).connect(link.connect(), "A.Test."):
        ((name, line),) = entries(store).items()
    assert name == entry_name("a.test", link.port)
    head, seconds = re.fullmatch(r"(.*) (\d+)\n", line.decode()).groups()
    assert head == f"tlssep-pin 1 a.test {link.port} {first.pin}"
    assert before - 1 <= int(seconds) <= time.time()
    assert store.stat().st_mode & 0o022 == 0


def test_format_1_always_opens(link, init, config, store, ca, second):
    """Stores in the field hold this. It must pass unchanged in every later release."""
    name = "5417e94ba185341ad8752f043be57df43cace5ad4566a483b006802ada20174a"
    line = b"tlssep-pin 1 a.test 443 "
    line += b"sha256//oFCDfYUHBYLM9zlLCYiEfMMSy4glm4lImfbyOc8XkaU= 1798761600\n"
    store.mkdir(0o700, parents=True)
    (store / name).write_bytes(line)
    key = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
    client = ours(init(config), "a.test:443")
    link.client_refuses(client, Server(second), Status.UNTRUSTED, CHANGED)
    link.succeeds(client, Server(ca.issue("a.test", key=key)))
    assert entries(store) == {name: line}


def test_each_host_and_port_has_its_own(link, init, config, store, first, second):
    context = init(config)
    link.succeeds(ours(context, "a.test:443"), Server(first))
    for name in ("a.test:444", "b.test:443", "a.test", "[0::1]:443"):
        link.succeeds(ours(context, name), Server(second))
    left, right = socket.socketpair()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        threads.submit(Server(first), right)
        assert ours(context, "a.test")(left).ok
    places = [("a.test", port) for port in (443, 444, link.port, 0)]
    places += [("b.test", 443), ("::1", 443)]
    assert set(entries(store)) == {entry_name(*place) for place in places}


def test_changed_key_is_not_outvoted(link, init, ca, leaf):
    context = init(verification=["ca", "first-use"], enough=1, capath=ca.certpath)
    link.succeeds(ours(context, "a.test"), Server(leaf))
    server = Server(ca.issue("a.test"))
    link.client_refuses(ours(context, "a.test"), server, Status.UNTRUSTED, CHANGED)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("b.test", {}, r"not for a\.test"),
        ("a.test", {"end": -60}, "expired"),
        ("a.test", {"start": DAY}, "not valid until"),
        ("a.test", {"purposes": [pki.CLIENT_AUTH]}, "purpose"),
    ],
)
def test_unfit_certificate_is_not_stored(link, init, config, store, ca, name, shape, message):
    server = Server(ca.issue(name, **shape))
    link.client_refuses(ours(init(config), "a.test"), server, Status.UNTRUSTED, message)
    assert entries(store) == {}


def test_key_that_the_rest_of_the_policy_refuses_is_not_stored(link, init, ca, leaf, first):
    client = ours(init(verification=["ca", "first-use"], capath=ca.certpath), "a.test")
    link.client_refuses(client, Server(first), Status.UNTRUSTED, "self-signed")
    link.succeeds(client, Server(leaf))


@pytest.mark.parametrize("fault", ["bad signature", "no finish"])
def test_key_is_stored_only_once_it_is_proved(link, init, config, store, first, fault):
    def change(flight):
        flight = bytearray(flight)
        flight[-10] ^= fault == "bad signature"  # before the nine bytes of ServerHelloDone
        return flight

    outcome, _ = link.meet(ours(init(config), "a.test"), first_flight(first, change))
    assert outcome.error.status == Status["PROTOCOL" if fault == "bad signature" else "TRUNCATED"]
    assert entries(store) == {}


def test_explaining_stores_nothing(link, init, config, store, first, second):
    context = init(config)
    assert explain(link, context, Server(second)).votes == {"first-use": "pass"}
    assert entries(store) == {}
    link.succeeds(ours(context, "a.test"), Server(first))
    assert explain(link, context, Server(second)).votes == {"first-use": "veto"}


def test_concurrent_first_connections_agree(cleanup, init, config, store, first, second):
    contexts = [init(config, lanes=2) for _ in range(2)]
    links = [cleanup.enter_context(contextlib.closing(Link())) for _ in range(8)]
    identities = [first, first, second, second] * 2
    for number in range(100 if LONG else 5):
        name = f"h{number}.a.test"
        # Every handshake has begun before any server answers.
        connections = [
            context.start(link.connect(), expected_name=f"{name}:443")
            for context, link in zip(contexts * 4, links, strict=True)
        ]
        served = [link.serve(Server(key)) for link, key in zip(links, identities, strict=True)]
        with concurrent.futures.ThreadPoolExecutor(8) as threads:
            errors = [threads.submit(greet, connection) for connection in connections]
        stored = (store / entry_name(name, 443)).read_text()
        for identity, error, seen in zip(identities, errors, served, strict=True):
            if identity.pin in stored:
                assert (error.exception(), seen.result().ok) == (None, True)
            else:
                assert CHANGED in error.exception().detail
                assert seen.result().received == b""
        assert first.pin in stored or second.pin in stored


def greet(connection):
    with connection:
        connection.write(GREETING)
        assert connection.read() == GREETING


def test_kills_during_writes_lose_nothing(link, cleanup, init, config, store, first, second):
    genuine, impostor = Server(first), Server(second)
    context = init(config)
    link.succeeds(ours(context, "a.test:443"), genuine)
    watch = Watch(store, Watch.CREATE)
    cleanup.callback(watch.events.close)
    delays, tally, known = random.Random(1), collections.Counter(), ["a.test"]

    for number in range(200 if LONG else 10):
        before, name = entries(store), f"h{number}.a.test"
        (keeper,) = decorator_processes(str(config.path), "keeper")
        watch.take()
        with concurrent.futures.ThreadPoolExecutor() as threads:
            meeting = threads.submit(link.meet, ours(context, f"{name}:443"), genuine)
            assert select.select([watch.events], [], [], PATIENCE)[0]
            if number % 2:
                time.sleep(delays.random() / 1000)
            os.kill(keeper, signal.SIGKILL)
        context.terminate()
        wait_until(lambda: not decorator_processes(str(config.path), "keeper"), "its end")

        after = entries(store)
        stored = after.pop(entry_name(name, 443), None)
        assert after == before
        talked = meeting.result()[1].received != b""
        assert stored or not talked
        tally["stored" if stored else "not stored", "data" if talked else "no data"] += 1
        context = init(config)
        known += [name] * bool(stored)
        for host in {known[0], known[-1]}:
            link.client_refuses(ours(context, f"{host}:443"), impostor, Status.UNTRUSTED, CHANGED)
    print(tally, "unfinished:", len(list(store.glob(".*"))))


DAMAGE = {
    "empty": lambda line: b"",
    "zeros": lambda line: bytes(len(line)),
    "cut in the pin": lambda line: line[:-30],
    "cut in the time": lambda line: line[:-3],
    "two lines": lambda line: line * 2,
    "long": lambda line: line + b"x" * 5000,
    "later format": lambda line: line.replace(b"pin 1", b"pin 2"),
    "another host": lambda line: line.replace(b"a.test", b"b.test"),
    "another port": lambda line: line.replace(b" 443 ", b" 444 "),
    "bad base64": lambda line: re.sub(rb"//.", b"//*", line, count=1),
}


def test_damaged_entry_is_never_a_first_use(link, init, config, store, first, second):
    link.succeeds(ours(init(config), "a.test:443"), Server(first))
    path = store / entry_name("a.test", 443)
    line = path.read_bytes()

    def check(damage):
        context = init(config)
        for identity in (first, second):
            outcome, seen = link.meet(ours(context, "a.test:443"), Server(identity))
            assert seen.received == b"", damage
            assert re.search("damaged|first-use store", outcome.error.detail), damage
        link.succeeds(ours(context, "b.test"), Server(first))

    for damage, change in DAMAGE.items():
        path.write_bytes(change(line))
        check(damage)
        assert path.read_bytes() == change(line)
    path.unlink()
    for make, remove in [
        (path.mkdir, path.rmdir),
        (lambda: os.mkfifo(path), path.unlink),
        (lambda: path.symlink_to("absent"), path.unlink),
    ]:
        make()
        check(path.lstat())
        remove()


def test_damaged_entry_is_not_outvoted(link, init, ca, leaf):
    context = init(verification=["ca", "first-use"], enough=1, capath=ca.certpath)
    link.succeeds(ours(context, "a.test"), Server(leaf))
    (path,) = Path(f"{context.config.path}.state").glob("*/[!.]*")
    path.write_bytes(b"")
    outcome, seen = link.meet(ours(init(context.config), "a.test"), Server(ca.issue("a.test")))
    assert ("damaged" in outcome.error.detail, seen.received) == (True, b"")


def test_forgotten_key_is_a_first_use_again(link, init, config, store, first, second):
    client = ours(init(config), "a.test:443")
    link.succeeds(client, Server(first))
    link.succeeds(client, Server(first))
    (store / entry_name("a.test", 443)).unlink()
    wait_until(lambda: link.meet(client, Server(second))[0].ok, "the new key")
    link.client_refuses(client, Server(first), Status.UNTRUSTED, CHANGED)


def test_no_session_outlives_its_entry(link, init, config, store, first, second):
    trials = [(ours(init(config), "a.test:443"), Server(first, version)) for version in VERSIONS]
    for client, server in trials:
        assert [link.succeeds(client, server)[1].resumed for _ in range(3)][-1]
    (store / entry_name("a.test", 443)).unlink()
    link.succeeds(ours(init(config), "a.test:443"), Server(second))
    time.sleep(RELOAD_TIME)
    for client, server in trials:
        link.client_refuses(client, server, Status.UNTRUSTED, CHANGED)


def test_store_that_is_gone_or_late_is_no_empty_store(link, init, config, store, first, second):
    late = init()
    late.config.write(verification="first-use")
    client = ours(init(config), "a.test")
    store.parent.rmdir()
    link.client_refuses(client, Server(first), Status.SYSTEM, "first-use store.*No such file")
    store.parent.mkdir()
    store.touch()
    client = ours(init(config), "a.test")
    link.client_refuses(client, Server(first), Status.SYSTEM, "first-use store.*Not a directory")

    def refusal():
        return link.meet(ours(late, "a.test"), Server(second))[0].error

    wait_until(lambda: refusal().status == Status.CONFIG, "the new policy")
    assert "not there when the program started" in refusal().detail


@pytest.mark.skipif(not LONG, reason="makes 100,000 files; set TLSSEP_TEST_LONG=1")
def test_full_store_keeps_what_it_has(link, init, config, store, first):
    link.succeeds(ours(init(config), "a.test"), Server(first))
    directory = os.open(store, os.O_RDONLY)
    for number in range(100_000 - 2):
        # Links are the cheapest files to make, but a file can have only so many.
        if number % 1000:
            os.link(str(number - 1), str(number), src_dir_fd=directory, dst_dir_fd=directory)
        else:
            (store / str(number)).touch()
    os.close(directory)
    context = init(config)
    link.succeeds(ours(context, "last.a.test"), Server(first))
    link.client_refuses(ours(context, "b.test"), Server(first), Status.LIMIT, "100000 entries")
    link.succeeds(ours(context, "a.test"), Server(first))
    shutil.rmtree(store)


def test_state_directory(link, init, tmp_path, first):
    context = init(verification="first-use", state_directory=tmp_path / "state")
    link.succeeds(ours(context, "a.test"), Server(first))
    assert len(entries(tmp_path / f"state/pins-{os.getuid()}")) == 1
    assert not Path(f"{context.config.path}.state").exists()


def test_no_directory_is_made_unless_it_is_listed(link, init, ca, leaf):
    context = init(capath=ca.certpath)
    link.succeeds(ours(context, "a.test"), Server(leaf))
    assert not Path(f"{context.config.path}.state").exists()


class TestInstalled:
    @pytest.fixture(autouse=True)
    def policy(self, install):
        install.configure(verification="first-use")
        yield
        install.run("find", SYSTEM_STATE, "-mindepth", "1", "-delete")

    def test_each_user_has_a_store_that_it_cannot_touch(self, link, install, first, second):
        alice, bob = (install.app(user).client("a.test") for user in ("alice", "bob"))
        link.succeeds(alice, Server(first))
        link.succeeds(bob, Server(second))
        store = SYSTEM_STATE / f"pins-{installs.USERS['alice']}"
        entry = store / entry_name("a.test", link.port)
        assert first.pin in install.outside(entry).read_text()
        for attempt in (["rm", "-f", entry], ["truncate", "-s0", entry], ["mv", store, "/dev/shm"]):
            assert install.run(*attempt, user="alice", check=False).returncode != 0
        alice = install.app("alice").client("a.test")
        link.client_refuses(alice, Server(second), Status.UNTRUSTED, CHANGED)
        link.client_refuses(bob, Server(first), Status.UNTRUSTED, CHANGED)

    def test_fallback_to_same_user_is_an_error(self, link, install, first):
        client = install.app("alice", no_new_privs=True).client("a.test")
        link.client_refuses(client, Server(first), Status.ISOLATION, "no_new_privs")

    def test_unsafe_state_directory(self, link, install, cleanup, first):
        cleanup.callback(install.run, "chmod", "o-w", SYSTEM_STATE)
        install.run("chmod", "o+w", SYSTEM_STATE)
        client = install.app("alice").client("a.test")
        link.client_refuses(client, Server(first), Status.CONFIG, f"{SYSTEM_STATE} is unsafe")

    def test_unsafe_way_to_the_state_directory(self, link, install, first):
        parent = installs.SYSCONFDIR / "var"
        install.mkdir(parent / "state")
        install.run("chown", "tlssep", parent / "state")
        install.configure(verification="first-use", state_directory=parent / "state")
        link.succeeds(install.app("alice").client("a.test"), Server(first))
        install.run("chown", "alice", parent)
        client = install.app("alice").client("a.test")
        link.client_refuses(client, Server(first), Status.CONFIG, f"{parent} does not belong")

    def test_full_disk(self, link, install, cleanup, first, second):
        owner = install.outside(SYSTEM_STATE).stat()
        options = f"size=256k,mode=700,uid={owner.st_uid},gid={owner.st_gid}"
        install.run("mount", "-t", "tmpfs", "-o", options, "tmpfs", SYSTEM_STATE)
        cleanup.callback(install.run, "umount", "--lazy", SYSTEM_STATE)
        alice = install.app("alice")
        link.succeeds(alice.client("a.test"), Server(first))
        store = install.outside(SYSTEM_STATE / f"pins-{installs.USERS['alice']}")
        before, filler = entries(store), install.outside(SYSTEM_STATE / "filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(1 << 20))

        outcome, seen = link.meet(alice.client("b.test"), Server(first))
        assert ("No space" in outcome.error.detail, seen.received) == (True, b"")
        assert (entries(store), list(store.glob(".*"))) == (before, [])
        link.succeeds(alice.client("a.test"), Server(first))
        link.client_refuses(alice.client("a.test"), Server(second), Status.UNTRUSTED, CHANGED)
        filler.unlink()
        link.succeeds(alice.client("b.test"), Server(second))
