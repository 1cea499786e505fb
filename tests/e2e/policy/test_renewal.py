"""Changed files apply with no signal or restart, and a bad change leaves the last good state."""

import os
import re
import resource
import time

import pytest

import pki
from conversation import GREETING, ours, serving
from peers import Client, Server
from pki import Certificate
from support import RELOAD_TIME, decorator_processes, outlive, replace, wait_until
from tlssep import CLIENT_CERT, Error, Status

UNKNOWN_CA = "unknown|not trusted"


class Site:
    """A server whose certificate and key are files that a test changes."""

    def __init__(self, link, init, ca, directory, identity):
        directory.mkdir()
        self.certpath, self.keypath = directory / "cert.pem", directory / "key.pem"
        self.install(identity)
        self.context = init(certpath=self.certpath, privkeypath=self.keypath)
        self.shown = lambda: link.succeeds(Client(ca), serving(self.context))[0].certificate
        assert self.shown() == identity.der

    def install(self, identity):
        replace(self.certpath, identity.chain_pem)
        replace(self.keypath, identity.key_pem)


@pytest.fixture
def site(link, init, ca, leaf, tmp_path):
    return lambda name: Site(link, init, ca, tmp_path / name.replace(" ", "-"), leaf)


def test_new_pair_applies_however_it_arrives(link, site, ca, leaf, tmp_path):
    """The sites change together, so that the test waits once."""
    renewed = ca.issue("a.test")
    renamed, rewritten, linked, same_key = map(site, ["renamed", "rewritten", "linked", "same key"])
    served = link.serve(serving(renamed.context))
    live = Client(ca).wrap(link.connect())

    renamed.install(renewed)
    for path, data in [(rewritten.certpath, renewed.pem), (rewritten.keypath, renewed.key_pem)]:
        before = path.stat()
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as cp -p and rsync do
    for path, target in [(linked.certpath, renewed.certpath), (linked.keypath, renewed.keypath)]:
        path.unlink()
        path.symlink_to(target)
    extended = ca.issue("a.test", key=leaf.key)
    replace(same_key.certpath, extended.pem)
    time.sleep(RELOAD_TIME)

    assert renamed.shown() == rewritten.shown() == linked.shown() == renewed.der
    assert same_key.shown() == extended.der
    with live:
        live.sendall(GREETING)
        assert live.recv() == GREETING
        live.unwrap()
    assert served.result().ok


def test_half_finished_renewal_keeps_the_last_good_pair(site, ca, leaf, syslog):
    renewed, expired = ca.issue("a.test"), ca.issue("a.test", end=-60)

    def dangle(site):
        site.certpath.unlink()
        site.certpath.symlink_to("absent")

    # Each change, and what the log says about it.
    changes = {
        "certificate": (lambda site: replace(site.certpath, renewed.pem), "match|belong"),
        "key": (lambda site: replace(site.keypath, renewed.key_pem), "match|belong"),
        "empty": (lambda site: site.certpath.write_bytes(b""), "empty|no certificate"),
        "cut": (lambda site: site.certpath.write_bytes(renewed.pem[:300]), "END|damaged"),
        "removed": (lambda site: site.keypath.unlink(), "No such file"),
        "dangling": (dangle, "does not exist"),
        "expired": (lambda site: site.install(expired), "expired"),
    }
    sites = {name: site(name) for name in changes}
    for name, (change, _) in changes.items():
        change(sites[name])
    time.sleep(RELOAD_TIME)

    for name, (_, cause) in changes.items():
        assert sites[name].shown() == leaf.der, name
        syslog.wait_for(f"{sites[name].certpath.parent}/.*({cause})")
        sites[name].install(renewed)
    for name, finished in sites.items():
        wait_until(lambda site=finished: site.shown() == renewed.der, f"the renewal after {name}")


def test_a_caller_cannot_keep_a_replaced_key_by_using_up_descriptors(link, site, ca, syslog):
    site, renewed = site("short"), ca.issue("a.test")
    time.sleep(RELOAD_TIME)  # The keeper reads a policy that was just written once more.
    (keeper,) = decorator_processes(site.context.config.path, "keeper")
    limits = resource.prlimit(keeper, resource.RLIMIT_NOFILE)
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, (3, limits[1]))
    site.install(renewed)
    link.server_refuses(Client(ca), serving(site.context), Status.LIMIT, str(site.certpath))
    syslog.wait_for(f"refusing handshakes until a key reloads: .*{site.certpath}")

    resource.prlimit(keeper, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: link.meet(Client(ca), serving(site.context))[1].ok, "the renewal")
    assert site.shown() == renewed.der


def test_identity_that_was_missing_at_first_is_found(link, init, ca, leaf, tmp_path):
    path = tmp_path / "late.pem"
    server = serving(init(certpath=path, privkeypath=path))
    link.server_refuses(Client(ca), server, Status.IDENTITY, "No such file")
    replace(path, leaf.pem + leaf.key_pem)
    wait_until(lambda: link.meet(Client(ca), server)[1].ok, "the identity")


def test_client_identity_is_renewed(link, init, ca, leaf, tmp_path):
    path = tmp_path / "me.pem"
    replace(path, leaf.pem + leaf.key_pem)
    client = ours(init(capath=ca.certpath, client_certpath=path, client_privkeypath=path), "a.test")
    server = Server(leaf, client_ca=ca)
    assert link.succeeds(client, server)[1].certificate == leaf.der
    renewed = ca.issue("me.test")
    replace(path, renewed.pem + renewed.key_pem)
    wait_until(lambda: link.succeeds(client, server)[1].certificate == renewed.der, "the renewal")


def test_anchors_come_and_go(link, init, ca, other_ca, leaf, tmp_path):
    """One server throughout, so that a session could resume if it were allowed to."""
    server, newcomer = Server(leaf), Server(other_ca.issue("a.test"))
    bundle, deleted, damaged, staff = (tmp_path / f"{name}.pem" for name in "abcd")
    for path in (bundle, deleted, damaged, staff):
        path.write_bytes(ca.pem)
    directory = pki.hashed_directory(tmp_path / "hashed", ca)
    clients = {
        path: ours(init(capath=path), "a.test") for path in (bundle, deleted, damaged, directory)
    }
    for client in clients.values():
        assert not link.meet(client, newcomer)[0].ok
        link.succeeds(client, server)
    gate = serving(init(client_capath=staff, **leaf.as_server), CLIENT_CERT)
    visitor = Client(ca, identity=leaf)
    session = link.succeeds(visitor, gate)[0].session

    replace(bundle, other_ca.pem)
    replace(staff, other_ca.pem)
    deleted.unlink()
    damaged.write_bytes(ca.pem[:200])
    (directory / ca.certpath.name).unlink()
    pki.hashed_directory(directory, other_ca)
    time.sleep(RELOAD_TIME)

    for path in (bundle, directory):
        link.client_refuses(clients[path], server, Status.UNTRUSTED, UNKNOWN_CA)
        link.succeeds(clients[path], newcomer)
    for path in (deleted, damaged):
        link.client_refuses(clients[path], server, Status.CONFIG, str(path))
    link.server_refuses(visitor.asking(session=session), gate, Status.UNTRUSTED, UNKNOWN_CA)


def test_policy_changes_apply(link, init, ca, leaf):
    lax = {"verification": "self-signed"}
    homemade = Server(Certificate(ca.directory, "a.test"))
    tightened, loosened = init(**lax), init()
    withdrawn = init(**leaf.as_server)
    orphaned = init(profile="p", programs=[{"profile": "p"}], **lax)
    served = link.serve(homemade)
    live = tightened.connect(link.connect(), "a.test")
    link.succeeds(Client(ca), serving(withdrawn))
    link.succeeds(ours(orphaned, "a.test"), homemade)

    tightened.config.write()
    loosened.config.write(programs=[{"host": "a.test", **lax}])
    withdrawn.config.write()
    orphaned.config.write(**lax)
    time.sleep(RELOAD_TIME)

    link.client_refuses(ours(tightened, "a.test"), homemade, Status.UNTRUSTED, "self-signed")
    link.succeeds(ours(loosened, "a.test"), homemade)
    link.server_refuses(Client(ca), serving(withdrawn), Status.IDENTITY, "certpath|identity")
    link.client_refuses(ours(orphaned, "a.test"), homemade, Status.CONFIG, "profile")
    with live:
        live.write(GREETING)
        assert live.read() == GREETING
    assert served.result().ok


def test_faulty_policy_leaves_the_last_good_one(link, init, ca, other_ca, leaf, syslog):
    context = init(capath=ca.certpath)
    client, server = ours(context, "a.test"), Server(leaf)
    context.config.write("enough = ;", capath=other_ca.certpath)
    complaint = f"{context.config.path}:3: .*syntax"

    def complained():
        link.succeeds(client, server)
        return syslog.matching(complaint)

    wait_until(complained, "a complaint")
    for _ in range(5):
        complained()
    context.config.write(capath=other_ca.certpath)
    wait_until(lambda: link.meet(client, server)[0].error, "the mended policy")
    assert len(syslog.matching(complaint)) == 1


def test_post_dated_renewal_waits_for_its_date(site, ca, leaf, syslog):
    def prepare(life):
        early, renewed = site(f"early-{life}"), ca.issue("a.test", start=life + 1)
        early.install(renewed)
        kept = f"keeping the last good .*{early.certpath} is not valid until"
        wait_until(lambda: early.shown() != leaf.der or syslog.matching(kept), "a reload")
        assert syslog.matching(kept)
        return early, renewed

    early, renewed = outlive(prepare)
    wait_until(lambda: early.shown() == renewed.der, "the renewal")


def test_program_keeps_its_stanza_when_a_link_is_turned(link, init, ca, other_ca, leaf, tmp_path):
    old, new, current = (tmp_path / name for name in ("old", "new", "current"))
    old.touch()
    new.touch()
    current.symlink_to(old)
    policy = {"capath": ca.certpath, "programs": [{"path": current, "capath": other_ca.certpath}]}
    context = init(program=old, **policy)
    current.unlink()
    current.symlink_to(new)
    context.config.write(min_version="1.3", **policy)
    client, before = ours(context, "a.test"), Server(other_ca.issue("a.test"), "1.2")
    wait_until(lambda: link.meet(client, before)[0].error, "the reload")
    link.client_refuses(client, Server(leaf), Status.UNTRUSTED, UNKNOWN_CA)


def test_withdrawn_key_stops_even_if_the_reload_fails(link, init, configure, ca, leaf, tmp_path):
    """Each lane takes one of the keeper's descriptors, until it has none to read the file with."""
    config, launcher, lanes = configure(**leaf.as_server), tmp_path / "launcher", 13
    launcher.write_text(f'#!/bin/sh\nulimit -n 16\nexec "{config.env["TLSSEP_DECORATOR"]}" "$@"\n')
    launcher.chmod(0o755)
    config.env["TLSSEP_DECORATOR"] = launcher
    context = init(config, lanes=lanes)
    link.succeeds(Client(ca), serving(context))
    refusals = set()
    for _ in range(lanes - 1):
        try:
            context.check_identity()
        except Error as error:
            refusals.add(error.status)
            assert re.search("descriptor|open files", error.detail), error
    assert refusals == {Status.LIMIT}
    config.write()
    time.sleep(RELOAD_TIME)
    assert not any(link.meet(Client(ca), serving(context))[0].ok for _ in range(lanes))
    config.log.wait_for("refusing handshakes until the policy reloads")


def test_first_host_stanza_never_yields_to_the_new_top_level(init, link, ca, other_ca, leaf):
    """
    No version of the policy trusts this server. Only the new top level would, if it stood in for
    the new stanza, so every handshake from before the change until after it must be refused.
    """
    context = init(capath=other_ca.certpath)
    client, server = ours(context, "a.test"), Server(leaf)

    def has_changed():
        link.client_refuses(client, server, Status.UNTRUSTED, "unknown CA")
        return link.meet(ours(context, "localhost"), server)[0].ok

    assert not has_changed()
    stanza = {"host": "a.test", "capath": other_ca.certpath}
    context.config.write(capath=ca.certpath, programs=[stanza])
    wait_until(has_changed, "the new top level")
    assert has_changed()
