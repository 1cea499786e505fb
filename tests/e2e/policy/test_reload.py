"""A change affects only what rests on it, and a fault in one file only that file."""

import ctypes
import os
import time
from pathlib import Path

import pytest

import memory_scan
import service
from config import render
from conversation import fails, ours, serving
from installs import CONFIG, DROP_INS
from peers import Client, Server
from pki import Certificate, hashed_directory
from support import LONG, RELOAD_TIME, Watch, decorator_processes, replace, wait_until
from tlssep import Error, Status

PAST_CLOCK_TICK = 0.05  # A file that is younger than a clock tick is read once more.
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="reading a decorator's memory needs root")


def pair(path, identity):
    replace(path, identity.pem + identity.key_pem)
    return {"certpath": path, "privkeypath": path}


def stanzas(*programs):
    return render({"programs": list(programs)})


def refusal(app):
    """The text of the error that keeps an app from serving, or None."""
    try:
        app.check_identity()
    except Error as error:
        return str(error)
    return None


def test_a_change_ends_no_other_session_and_opens_no_other_file(link, init, ca, tmp_path):
    home = tmp_path / "sites"
    home.mkdir()
    leaves = {name: ca.issue(f"{name}.test") for name in ("renewed", "stapled", "touched", "other")}
    sites = {
        name: {"hosts": f"{name}.test", **pair(home / name, leaf)} for name, leaf in leaves.items()
    }
    sites["stapled"]["ocsppath"] = home / "staple"
    replace(home / "staple", leaves["stapled"].staple())
    replace(home / "ca", ca.pem)
    replace(home / "crl", ca.crl())
    trust = {"client_capath": home / "ca", "client_crlpath": home / "crl"}
    policy = {"identities": list(sites.values()), "require_client_cert": True, **trust}
    time.sleep(PAST_CLOCK_TICK)
    context, client = init(**policy), Client(ca, identity=ca.issue("me.test"))

    def visit(name, session=None):
        return link.succeeds(client.asking(f"{name}.test", session), serving(context))[0]

    sessions = {name: visit(name).session for name in leaves}
    successor = ca.issue("renewed.test")
    pair(home / "touched", leaves["touched"])
    replace(home / "staple", leaves["stapled"].staple(start=-60))
    context.config.write(**policy, programs=[{"profile": "another", "min_version": "1.3"}])
    pair(home / "renewed", successor)
    opened = Watch(home, Watch.OPEN)

    wait_until(lambda: visit("renewed").certificate == successor.der, "the renewal")
    context.config.log.wait_for("reloaded")
    resumed = {name for name in leaves if visit(name, sessions[name]).resumed}
    assert resumed == {"stapled", "touched", "other"}
    assert opened.take() <= {"renewed", "staple", "touched"}
    assert len(context.config.log.matching("using the key")) == len(leaves) + 1


@pytest.mark.parametrize("shape", ["file", "directory"])
def test_a_session_ends_with_the_content_of_its_own_anchors(
    link, init, ca, other_ca, leaf, tmp_path, shape
):
    def anchors(name):
        directory = hashed_directory(tmp_path / name, ca)
        file = directory / ca.certpath.name
        return file, file if shape == "file" else directory

    (same_file, same), (changed_file, changed) = anchors("same"), anchors("changed")
    context = init(capath=same, programs=[{"host": "localhost", "capath": changed}])
    server = Server(leaf)
    for host in ("a.test", "localhost"):
        link.succeeds(ours(context, host), server)

    replace(same_file, ca.pem)
    changed_file.write_bytes(ca.pem + other_ca.pem)
    wait_until(lambda: not link.succeeds(ours(context, "localhost"), server)[1].resumed, "a change")
    assert link.succeeds(ours(context, "a.test"), server)[1].resumed


def test_faulty_files_keep_their_own_text_and_nothing_else(install, leaf):
    """Each fault has a file and a program, so that the test waits once."""
    www = install.identity(leaf)

    def grant(profile, user="alice", **more):
        return {"profile": profile, "users": user, **www, **more}

    def drop_in(name, text, mode=0o644):
        install.put(DROP_INS / f"{name}.cfg", text, mode)

    kept = ["syntax", "stanza", "unreadable", "twin", "main"]
    withdrawn = ["edited", "deleted", "neighbour"]
    install.configure(programs=[grant("main")])
    for name in {*kept, *withdrawn} - {"main"}:
        drop_in(name, stanzas(grant(name)))
    apps = {name: install.app("alice", profile=name) for name in kept + withdrawn}
    assert [refusal(app) for app in apps.values()] == [None] * len(apps)

    drop_in("syntax", stanzas(grant("syntax", "bob")) + "oops")
    drop_in("stanza", stanzas(grant("stanza", "bob", oops=1)))
    drop_in("unreadable", stanzas(grant("unreadable", "bob")), 0o600)
    drop_in("twin-copy", stanzas(grant("twin", "bob")))
    install.put(CONFIG, "oops")
    drop_in("edited", stanzas(grant("edited", "bob")))
    drop_in("neighbour", stanzas(grant("neighbour", "bob"), {"profile": "x", "oops": 1}))
    install.outside(DROP_INS / "deleted.cfg").unlink()

    time.sleep(RELOAD_TIME)

    assert [name for name, app in apps.items() if refusal(app)] == withdrawn
    for cause in ("syntax.cfg", "stanza.cfg", "unreadable.cfg", "same selectors", "tlssep.cfg"):
        install.log.wait_for(f"keeping the last good .*{cause}")

    # What failed is tried again, also where only another file has changed.
    install.outside(DROP_INS / "unreadable.cfg").chmod(0o644)
    install.outside(DROP_INS / "twin.cfg").unlink()
    for name in ("unreadable", "twin"):
        assert "may not use" in wait_until(lambda name=name: refusal(apps[name]), name)


def test_a_faulty_stanza_stops_only_what_it_selects(link, install, ca, leaf):
    install.configure(capath=install.anchor(ca), programs=[{"profile": "sound"}])
    faulty = [
        {"profile": "typo", "capth": "/x"},
        {"profile": "suite", "ciphers": "none"},
        {"profile": "sound", "host": "localhost", "enough": 2},
        {"user": "bob", "debug": "yes"},
    ]
    install.put(DROP_INS / "a.cfg", stanzas(*faulty))
    for user, profile, cause in [
        ("alice", "typo", "capth"),
        ("alice", "suite", "AEAD"),
        ("bob", None, "true or false"),
    ]:
        with fails(Status.CONFIG, rf"a\.cfg:\d+: .*{cause}"):
            install.app(user, profile=profile)
    app = install.app("alice", profile="sound")
    link.succeeds(app.client("a.test"), Server(leaf))
    link.client_refuses(app.client("localhost"), Server(leaf), Status.CONFIG, "enough is 2")

    for unknowable in ({"porfile": "x"}, {"profile": "x", "host": "a..test"}):
        install.put(DROP_INS / "a.cfg", stanzas(unknowable))
        with fails(Status.CONFIG, r"a\.cfg:"):
            install.app("alice")


def test_a_renewal_refused_for_a_directorys_mode_is_taken_up_after_chmod(link, install, ca, leaf):
    www, renewed = install.identity(leaf), ca.issue("a.test")
    install.configure(users="alice", **www)
    server = install.app("alice").server()

    def shown():
        return link.succeeds(Client(ca), server)[0].certificate

    assert shown() == leaf.der
    directory = install.outside(www["certpath"].parent)
    directory.chmod(0o775)
    install.identity(renewed)
    wait_until(lambda: shown() and install.log.matching("last good .*writable"), "the refusal")
    assert shown() == leaf.der
    directory.chmod(0o755)
    wait_until(lambda: shown() == renewed.der, "the renewal")


@needs_root
def test_an_idle_server_wipes_a_withdrawn_key(link, init, ca):
    identity = ca.issue("a.test", key="ed25519")
    context = init(**identity.as_server)
    link.succeeds(Client(ca), serving(context))
    (keeper,) = decorator_processes(context.config.path, "keeper")
    secrets = memory_scan.key_secrets(identity)
    assert memory_scan.scan(keeper, secrets)
    context.config.write()
    wait_until(lambda: not memory_scan.scan(keeper, secrets), "the key to be wiped")


def nanoseconds_on_cpu(pid):
    """Of the whole process, with the threads that have ended."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime_ns(clock.value)


def assert_idle(pid):
    before = nanoseconds_on_cpu(pid)
    time.sleep(10)
    share = (nanoseconds_on_cpu(pid) - before) / 10e9
    print(f"the idle keeper used {share:.4%} of a core")
    assert 0 < share < 0.002


@pytest.mark.parametrize(("count", "brief"), [(200, True), *([(10000, False)] if LONG else [])])
def test_more_keys_than_the_secure_heap_holds(link, init, configure, ca, tmp_path, count, brief):
    """The brief decorator's heap has room for about a hundred of these."""
    identity, last = ca.issue("a.test", key="same rsa"), ca.issue("a.test", key="rsa")
    sites = [{"name": f"i{i}", **pair(tmp_path / f"i{i}", identity)} for i in range(count)]
    pair(tmp_path / f"i{count - 1}", last)
    context = init(configure(brief=brief, identities=sites))
    for site in sites:
        context.check_identity(site["name"])

    def shown(name):
        return link.succeeds(Client(ca), serving(context, identity=name))[0].certificate

    assert (shown("i0"), shown(f"i{count - 1}")) == (identity.der, last.der)
    (keeper,) = decorator_processes(context.config.path, "keeper")
    if os.geteuid() == 0:
        assert not memory_scan.scan(keeper, memory_scan.key_secrets(last))
    renewed = ca.issue("a.test", key="same rsa")
    pair(tmp_path / "i0", renewed)
    wait_until(lambda: shown("i0") == renewed.der, "a renewal while the heap is full")

    if not brief:
        assert_idle(keeper)


@pytest.mark.skipif(not LONG, reason="measuring takes ten seconds")
def test_thousands_of_drop_ins_keep_no_idle_keeper_busy(install, leaf):
    www = install.identity(leaf)
    service.await_none(install)
    for number in range(2000):
        install.put(DROP_INS / f"{number}.cfg", stanzas({"profile": f"p{number}", **www}))
    time.sleep(PAST_CLOCK_TICK)
    install.app("root", profile="p0").check_identity()
    assert_idle(*service.processes(install, "keeper"))


def test_a_hashed_file_does_not_hide_the_systems_bundle(link, install, cleanup, ca):
    hashed, bundled, unknown = (Certificate.root(ca.directory) for _ in range(3))
    openssl = Path(install.run("openssl", "version", "-d").stdout.decode().split('"')[1])
    install.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/etc/ssl/certs")
    cleanup.callback(install.run, "umount", "--lazy", "/etc/ssl/certs")
    bundle = install.run("readlink", "-m", openssl / "cert.pem").stdout.decode().strip()
    if not bundle.startswith("/etc/ssl/certs/"):
        pytest.skip("this system keeps its bundle elsewhere")
    install.put(Path(bundle), ca.pem + bundled.pem)
    subject_hash = install.run("openssl", "x509", "-noout", "-hash", input=hashed.pem).stdout
    install.put(Path(f"/etc/ssl/certs/{subject_hash.decode().strip()}.0"), hashed.pem)

    client = install.app("alice").client("a.test")
    for root in (hashed, bundled):
        link.succeeds(client, Server(root.issue("a.test")))
    link.client_refuses(client, Server(unknown.issue("a.test")), Status.UNTRUSTED, "unknown")
