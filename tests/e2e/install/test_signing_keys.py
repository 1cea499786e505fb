"""Signing under a real install: who is granted it, and what tlssep identity does for it."""

import base64
import contextlib
import os
import signal
import time

import pytest

import service
from installs import COMMAND, DROP_INS, PREFIX, SYSCONFDIR, USERS
from peers import Client
from pki import DAY
from proxy import stopped
from signatures import assert_signs, has_stopped, refusal
from support import RELOAD_TIME, wait_until
from tlssep import KEY_CLIENT, Mode

IDENTITIES = SYSCONFDIR / "tlssep/identities"
REPLACED = IDENTITIES / "www.pem.replaced-1"
HOOK = PREFIX / "share/tlssep/certbot-deploy-hook"


@pytest.fixture
def add(install):
    def add(leaf, *options, name="www", check=True):
        files = ["--cert", leaf.certpath, "--key", leaf.keypath]
        result = install.run(COMMAND, "identity", "add", name, *files, *options, check=check)
        assert check or result.returncode != 0
        return (result.stdout + result.stderr).decode()

    return add


def reference(install, *words, user="root"):
    first, *lines, last = install.run(
        COMMAND, "identity", "reference", *words, user=user
    ).stdout.splitlines()
    assert first == b"-----BEGIN TLSSEP KEY REFERENCE-----"
    assert last == b"-----END TLSSEP KEY REFERENCE-----"
    return base64.b64decode(b"".join(lines))


def format_1(role, profile, identity):
    """Users store these bytes, so they must never change."""
    fields = b"\x0c\x14tlssep key reference\x02\x01\x01\x0a\x01" + bytes([role])
    for text in (profile, identity):
        fields += bytes([0x0C, len(text)]) + text
    return bytes([0x30, len(fields)]) + fields


def test_only_the_listed_user_signs(install, add, leaf):
    add(leaf, "--signing", "--user", "alice")
    assert install.run("cat", IDENTITIES / "www.crt", user="bob").stdout == leaf.chain_pem
    assert reference(install, "www", user="bob") == format_1(0, b"www", b"")
    assert install.run(COMMAND, "check", check=False).returncode == 0

    alice, bob = (install.app(user, profile="www") for user in ("alice", "bob"))
    assert alice.mode() == Mode.SETUID
    assert alice.open_key() == leaf.chain_der
    assert_signs(alice, leaf)
    assert refusal(bob.open_key).startswith("DENIED: this user may not use the key")
    assert refusal(bob.open_key, public_key=leaf.spki).startswith("DENIED")

    add(leaf, "--user", "alice")
    assert "signing = true" in wait_until(lambda: has_stopped(alice), "the end", RELOAD_TIME)
    result = install.run(COMMAND, "identity", "reference", "www", check=False)
    assert (result.stdout, b"--signing" in result.stderr) == (b"", True)


def test_a_client_key_through_the_service(install, add, leaf):
    add(leaf, "--signing", "--client", "--group", "web")
    assert reference(install, "www") == format_1(1, b"www", b"")
    with service.listening(install):
        carol = install.app("carol", profile="www", no_new_privs=True)
        assert carol.mode() == Mode.SERVICE
        carol.open_key(flags=KEY_CLIENT)
        assert_signs(carol, leaf, "client")
        bob = install.app("bob", profile="www", no_new_privs=True)
        assert refusal(bob.open_key, flags=KEY_CLIENT).startswith("DENIED")


def test_root_holds_no_more_than_the_user_it_becomes(install, ca, leaf):
    roots = install.identity(ca.issue("root.test"), "roots", "client_")
    stanza = {"profile": "www", **install.identity(leaf), "groups": "web", "signing": True}
    stanzas = [stanza, stanza | {"profile": "drops", "root_becomes": "carol"}]
    stanzas += [stanza | {"profile": "wrong", "root_becomes": "bob"}]
    install.configure(**roots, signing=True, programs=stanzas)
    install.app("root", profile="www").open_key(flags=KEY_CLIENT)

    reloads = len(install.log.matching("reloaded"))
    server = install.app("root", profile="drops")
    assert refusal(server.open_key, flags=KEY_CLIENT).startswith("DENIED: this user may not")
    server.open_key()
    assert_signs(server, leaf)
    assert not install.log.matching("reloaded")[reloads:]
    wrong = install.app("root", profile="wrong")
    assert refusal(wrong.open_key).startswith("DENIED")
    assert refusal(wrong.check_identity).startswith("DENIED")
    assert refusal(install.app("bob", profile="drops").open_key).startswith("DENIED")
    assert b'root becomes "bob", and' in install.run(COMMAND, "check", check=False).stdout

    install.configure(programs=[stanza | {"root_becomes": "nemo"}])
    assert '"nemo", who is not known' in refusal(install.app, "root", profile="www")
    assert b'"nemo", who is not known' in install.run(COMMAND, "check", check=False).stdout
    rival = {"user": "root", "profile": "www", "root_becomes": "bob"}
    install.configure(programs=[stanza | {"root_becomes": "carol"}, rival])
    assert "root_becomes differs" in refusal(install.app, "root", profile="www")


@pytest.mark.parametrize("confined", [False, True])
def test_after_setuid_and_the_keepers_death(install, add, leaf, confined):
    service.await_none(install)
    add(leaf, "--signing", "--user", "alice")
    server = install.app("root", profile="www")
    server.open_key()
    if confined:
        install.mkdir(SYSCONFDIR / "empty")
        server.confine(str(SYSCONFDIR / "empty"))
    server.become(USERS["alice"])
    assert_signs(server, leaf)

    os.kill(*service.processes(install, "keeper"), signal.SIGKILL)
    service.await_none(install)
    if confined:
        assert "is gone, and this process cannot start another" in has_stopped(server)
    else:
        assert_signs(server, leaf)


def test_renewals_keep_old_keys_until_they_are_dropped(install, add, ca):
    first, second, third = (ca.issue("a.test") for _ in range(3))
    add(first, "--signing", "--user", "alice")
    before = reference(install, "www")
    running = install.app("alice", profile="www")
    running.open_key()
    for renewed in (second, third):
        assert "signs for one more day" in add(renewed, "--renew")
        assert_signs(running, first)
    assert reference(install, "www") == before
    assert install.outside(IDENTITIES / "www.crt").read_bytes() == third.chain_pem
    kept = sorted(install.outside(REPLACED).iterdir())
    assert [path.stat().st_mode & 0o777 for path in kept] == [0o640, 0o640]

    late = install.app("alice", profile="www")
    for shown in (third, first, second):
        assert late.open_key(public_key=shown.spki) == shown.chain_der
        assert_signs(late, shown)
    bob = install.app("bob", profile="www")
    assert refusal(bob.open_key, public_key=first.spki).startswith("DENIED")

    os.utime(kept[0], (0, time.time() - DAY - 1))
    assert "unchanged" in add(third)
    assert sorted(install.outside(REPLACED).iterdir()) == kept[1:]

    running.open_key()
    fourth = ca.issue("a.test")
    add(fourth, "--renew", "--drop-old-keys")
    assert not any(install.outside(REPLACED).iterdir())
    for server in (running, late):
        cause = wait_until(lambda: has_stopped(server), "the end", RELOAD_TIME)  # noqa: B023
        assert "reload the program" in cause
    assert running.open_key() == fourth.chain_der
    assert "Reload the server now" in add(ca.issue("a.test", key="ed25519"), "--renew")


def test_a_removed_key_stops_though_its_name_is_added_again_unseen(install, add, ca):
    old, new = ca.issue("a.test"), ca.issue("a.test")
    add(old, "--signing", "--user", "alice")
    running = install.app("alice", profile="www")
    running.open_key()
    with contextlib.ExitStack() as stack:
        for keeper in service.processes(install, "keeper"):
            stack.enter_context(stopped(keeper))
        install.run(COMMAND, "identity", "remove", "www")
        add(new, "--signing", "--user", "alice")
    wait_until(lambda: has_stopped(running), "the end", RELOAD_TIME)


def test_no_old_key_is_kept_without_signing(install, add, ca):
    add(ca.issue("a.test"))
    add(ca.issue("a.test"))
    assert not install.outside(IDENTITIES / "www.crt").exists()
    add(ca.issue("a.test"), "--signing")
    assert not install.outside(REPLACED).exists()
    install.put(IDENTITIES / "www.crt", ca.issue("a.test").pem)
    assert b"www.crt is not the chain of" in install.run(COMMAND, "check", check=False).stdout


def test_the_certbot_hook_reloads_the_units(install, add, ca):
    add(ca.issue("a.test"), "--signing", "--reload", "broken", "--reload", "pg@15-main.service")
    renewed, lineage, calls = ca.issue("a.test"), SYSCONFDIR / "live/www", SYSCONFDIR / "calls"
    install.put(lineage / "fullchain.pem", renewed.chain_pem)
    install.put(lineage / "privkey.pem", renewed.key_pem, 0o600)
    script = f'#!/bin/sh\necho "$*" >>{calls}\n[ "$3" != broken ]\n'
    install.put(SYSCONFDIR / "bin/systemctl", script, 0o755)
    env = {"RENEWED_LINEAGE": lineage, "PATH": f"{SYSCONFDIR}/bin:/usr/bin:/bin"}

    assert install.run(HOOK, env=env, check=False).returncode == 1
    assert install.outside(IDENTITIES / "www.crt").read_bytes() == renewed.chain_pem
    assert install.outside(calls).read_text().splitlines() == [
        "try-reload-or-restart -- broken",
        "try-reload-or-restart -- pg@15-main.service",
    ]


def test_several_sites_behind_one_profile(install, add, link, ca):
    a, b = ca.issue("a.test", "www.a.test"), ca.issue("b.test")
    shared = ["--profile", "web", "--user", "alice"]
    add(a, *shared, "--site", "www.a.test", name="a")
    add(b, *shared, "--site", "b.test", "--signing", name="b")
    add(a, *shared, "--site", "a.test", "--site", "www.a.test", name="a")
    assert "unchanged" in add(b, *shared, "--site", "b.test", "--signing", name="b")
    assert "unchanged" in add(b, name="b")
    drop_in = install.outside(DROP_INS / "sites-web.cfg")
    assert list(drop_in.parent.iterdir()) == [drop_in]
    assert 'root_becomes = "alice";' in drop_in.read_text()
    assert reference(install, "b") == format_1(0, b"web", b"b")

    server = install.app("alice", profile="web")
    server.check_identity()
    for host, leaf in (("a.test", a), ("b.test", b)):
        assert link.succeeds(Client(ca).asking(host), server.server())[0].certificate == leaf.der
    assert server.open_key("b") == b.chain_der
    assert refusal(server.open_key, "a").startswith("DENIED")

    drop_in.write_text(drop_in.read_text().replace("true;", 'true; ocsppath = "/staple";'))
    before = drop_in.read_text()
    site = ["--profile", "web", "--site", "b.test"]
    assert "would undo an edit" in add(b, *site, "--user", "alice", name="b", check=False)
    for grant in ([], ["--user", "bob"], ["--user", "alice", "--group", "web"]):
        assert "share their grant" in add(b, *site, *grant, name="c", check=False)
    assert drop_in.read_text() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--signing", "--client", "--host", "a.test"], "--signing cannot go with --host"),
        (["--site", "a.test"], "--site needs --profile"),
        (["--site", "a.test", "--profile", "../web"], "spelt like a name"),
        (["--site", 'a"test', "--profile", "web"], "nothing was changed"),
        (["--reload=--force"], "no name of a systemd unit"),
    ],
)
def test_refused_options(install, add, leaf, options, cause):
    assert cause in add(leaf, *options, check=False)
    assert not install.outside(IDENTITIES / "www.pem").exists()


def test_references_to_a_policy_written_by_hand(install, leaf):
    site = {"name": "shop", **install.identity(leaf), "signing": True}
    stanzas = [{"profile": profile, "identities": [site]} for profile in ("one", "two")]
    install.configure(programs=stanzas)
    assert reference(install, "shop", "--profile", "two") == format_1(0, b"two", b"shop")
    for words, cause in (
        (["shop"], b"choose one with --profile"),
        (["other"], b"no sound stanza has"),
        (["shop", "--signing"], b"takes only NAME"),
    ):
        result = install.run(COMMAND, "identity", "reference", *words, check=False)
        assert (result.returncode != 0, result.stdout, cause in result.stderr) == (True, b"", True)
