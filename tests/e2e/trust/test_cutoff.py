"""
Trust that ends, ends the connection, and nothing else does.

A withdrawal takes seconds to count, so each test opens many connections and waits once.
"""

import contextlib
import os
import select
import time
import types
from pathlib import Path

import pytest

import peers
import tlssep
from admin import close_quietly
from conversation import GREETING, fails
from proxy import check_both_ways, check_cut
from support import LONG, PATIENCE, decorator_processes, replace, wait_until
from tlssep import Status

LIMIT = 5  # seconds, as documented


class Pair(types.SimpleNamespace):
    """A live connection: ours is a tlssep.Connection, and theirs an ssl.SSLSocket."""

    def check_alive(self):
        self.ours.write(GREETING)
        assert self.theirs.recv(100) == GREETING
        self.theirs.sendall(GREETING)
        assert self.ours.read() == GREETING

    def check_cut(self, status, cause):
        with fails(status, cause):
            self.ours.read()
        with fails(status, cause):
            self.ours.write(GREETING)
        check_cut(self.theirs)


@pytest.fixture
def meet(link, cleanup):
    """meet(context, peer) gives a Pair. We take the side that the peer does not."""

    def meet(context, peer, wrapping=None, **options):
        if isinstance(peer, peers.Client):
            options["flags"] = options.get("flags", 0) | tlssep.SERVER
            far, near = link.connect(), link.listener.accept()[0]
        else:
            options.setdefault("expected_name", "a.test")
            near, far = link.connect(), link.listener.accept()[0]
        ours = context.start(near, **options)
        cleanup.callback(close_quietly, ours)
        pair = Pair(ours=ours, theirs=cleanup.enter_context(peer.wrap(far, **wrapping or {})))
        ours.settimeout(tlssep.READ | tlssep.WRITE, PATIENCE * 1000)
        pair.check_alive()
        return pair

    return meet


def await_cut(pair):
    assert select.select([pair.ours], [], [], LIMIT)[0], f"not cut within {LIMIT} seconds"


def test_a_revoked_client_is_cut(init, meet, link, cleanup, ca, leaf, version, tmp_path):
    branch = ca.intermediate()
    mallory, alice, clerk = ca.issue("mallory"), ca.issue("alice"), branch.issue("clerk")
    crls = tmp_path / "crls"
    crls.write_bytes(ca.crl() + branch.crl())
    context = init(client_capath=ca.certpath, client_crlpath=crls, **leaf.as_server)

    def admit(client, **wrapping):
        return meet(context, client, wrapping, flags=tlssep.CLIENT_CERT)

    clients = [peers.Client(ca, version, identity) for identity in (mallory, clerk)]
    direct, by_issuer = map(admit, clients)
    resumed = admit(clients[0], session=direct.theirs.session)
    resumed_by_issuer = admit(clients[1], session=by_issuer.theirs.session)
    assert resumed.theirs.session_reused and resumed_by_issuer.theirs.session_reused
    detached, relayed = admit(clients[0]), admit(clients[0])
    plain = cleanup.enter_context(detached.ours.detach())
    plain.settimeout(PATIENCE)
    relayed.ours.relay(link.connect())
    backend = cleanup.enter_context(link.listener.accept()[0])
    backend.settimeout(PATIENCE)
    check_both_ways(backend, relayed.theirs)
    bystanders = [admit(peers.Client(ca, version, alice)), meet(context, peers.Client(ca))]

    replace(crls, ca.crl(mallory, branch) + branch.crl())
    await_cut(direct)
    for pair in direct, resumed:
        pair.check_cut(Status.UNTRUSTED, "^the peer's certificate has been revoked")
    for pair in by_issuer, resumed_by_issuer:
        pair.check_cut(Status.UNTRUSTED, "^an issuer of the peer's certificate has been revoked")
    for end in plain, detached.theirs, backend, relayed.theirs:
        check_cut(end)
    for pair in bystanders:
        pair.check_alive()
    context.config.log.wait_for("cut the connection with 127.0.0.1:.* has been revoked")


def test_a_revoked_server_is_cut_by_a_crl_that_is_named_later(init, meet, ca, version, tmp_path):
    """The server sends no intermediate, and the policy also names files that are of no use."""
    branch = ca.intermediate()
    bad, good = branch.issue("a.test").sending(), ca.issue("a.test")
    (tmp_path / "cas").write_bytes(ca.pem + branch.pem)
    (tmp_path / "crl").write_bytes(branch.crl(bad))
    (tmp_path / "damaged").write_bytes(ca.crl(good)[:-100])
    context = init(capath=tmp_path / "cas")
    server = peers.Server(bad, version)
    full, resumed = meet(context, server), meet(context, server)
    assert resumed.theirs.session_reused
    bystander = meet(context, peers.Server(good, version))

    files = [tmp_path / name for name in ("missing", "damaged", "crl")]
    context.config.write(capath=tmp_path / "cas", crlpath=files)
    await_cut(full)
    for pair in full, resumed:
        pair.check_cut(Status.UNTRUSTED, "has been revoked")
    bystander.check_alive()


def ask_late(meet, context, ca, leaf, host):
    """A client that shows its identity only after the handshake."""
    server = peers.Server(leaf, "1.3", client_ca=ca)
    server.context.post_handshake_auth = True
    pair = meet(context, server, expected_name=host)
    assert pair.theirs.getpeercert() is None
    pair.theirs.verify_client_post_handshake()
    pair.check_alive()
    wait_until(lambda: pair.check_alive() or pair.theirs.getpeercert(), "the certificate")
    return pair


def test_withdrawals_cut_and_other_changes_do_not(init, configure, meet, ca, leaf, tmp_path):
    cuts, bystanders, changes = [], {}, []
    site, me = ca.issue("shop.test"), ca.issue("me")

    def policy(before, afterwards, profile=None):
        context = init(configure(**before), profile)
        changes.append(lambda: context.config.write(**afterwards))
        return context

    # A server loses one of its sites.
    sites = {"identities": [{"hosts": ["shop.test"], **site.as_server}]}
    context = policy(leaf.as_server | sites, leaf.as_server)
    for version in "1.2", "1.3":
        client, wrapping = peers.Client(ca, version), {"server_hostname": "shop.test"}
        first = meet(context, client, wrapping)
        again = meet(context, client, wrapping | {"session": first.theirs.session})
        assert again.theirs.session_reused
        cuts += [(first, "for other names"), (again, "for other names")]
    bystanders["another site"] = meet(context, peers.Client(ca))

    # A client loses the stanza of one host, while another's names the same identity.
    both = [{"host": host, **me.as_client} for host in ("a.test", "localhost")]
    trust = {"capath": ca.certpath}
    context = policy(trust | {"programs": both}, trust | {"programs": both[1:]})
    strict = peers.Server(leaf, client_ca=ca)
    first, again = meet(context, strict), meet(context, strict)
    assert again.theirs.session_reused
    late = ask_late(meet, context, ca, leaf, "a.test")
    cuts += [(pair, "no longer names it") for pair in (first, again, late)]
    bystanders["another host"] = meet(context, strict, expected_name="localhost")
    bystanders["never asked"] = meet(context, peers.Server(leaf))

    www = {"programs": [{"profile": "www", **leaf.as_server}]}
    cuts.append((meet(policy(www, {}, "www"), peers.Client(ca)), "this program's profile"))

    def survives(name, afterwards):
        bystanders[name] = meet(policy(leaf.as_server, afterwards), peers.Client(ca))

    names = "a.test", "localhost", "127.0.0.1", "::1"
    survives("a renewal elsewhere", ca.issue(*names, subject=leaf.subject).as_server)
    survives("a new key that is missing", leaf.as_server | {"privkeypath": tmp_path / "none"})
    survives("a faulty policy", {"no_such_setting": True})
    rivals = [{"user": str(os.getuid())}, {"path": os.path.realpath("/proc/self/exe")}]
    survives("stanzas that conflict", {"programs": rivals})

    def survives_in_place(name, change):
        own, crl = ca.issue("a.test"), tmp_path / name
        crl.write_bytes(ca.crl())
        settings = {"client_capath": ca.certpath, "client_crlpath": crl, **own.as_server}
        context = policy(settings, settings | {"stall_timeout": 5})
        bystanders[name] = meet(context, peers.Client(ca, identity=me), flags=tlssep.CLIENT_CERT)
        changes.append(lambda: change(own, crl))

    def renew(own, _):
        fresh = ca.issue("a.test", "b.test")
        replace(own.certpath, fresh.pem)
        own.keypath.write_bytes(fresh.key_pem)

    survives_in_place("a renewal", renew)
    survives_in_place("a missing key", lambda own, _: own.keypath.unlink())
    survives_in_place("a faulty key", lambda own, _: own.keypath.write_text("nonsense"))
    survives_in_place("a missing CRL", lambda _, crl: crl.unlink())
    survives_in_place("a stale CRL", lambda _, crl: replace(crl, ca.crl(end=-60)))
    survives_in_place("a cut-off CRL", lambda _, crl: replace(crl, ca.crl(me)[:-100]))
    survives_in_place("a forged CRL", lambda _, crl: replace(crl, ca.crl(me, signer=site.key)))

    brief = ca.issue("a.test", end=3)
    context = init(client_capath=ca.certpath, **brief.as_server)
    client = peers.Client(ca, identity=brief)
    bystanders["an expiry"] = meet(context, client, flags=tlssep.CLIENT_CERT)

    # An editor leaves the policy empty until the keeper has seen that.
    edited = init(**leaf.as_server)
    bystanders["an editor"] = meet(edited, peers.Client(ca))
    edited.config.write()
    began = time.monotonic()
    for change in changes:
        change()
    wait_until(lambda: not has_identity(edited), "the keeper to see the empty policy")
    time.sleep(1)  # for the keeper's timer, which tells the worker
    edited.config.write(**leaf.as_server)

    for pair, cause in cuts:
        await_cut(pair)
        assert 2 < time.monotonic() - began < LIMIT
        pair.check_cut(Status.DENIED, f"^our identity has been withdrawn: .*{cause}")
    # All keepers tick once a second, so by then a wrong cut would have come too.
    connections = {pair.ours: name for name, pair in bystanders.items()}
    assert [connections[cut] for cut in select.select(list(connections), [], [], 1.2)[0]] == []
    for pair in bystanders.values():
        pair.check_alive()


def has_identity(context):
    with contextlib.suppress(tlssep.Error):
        context.check_identity()
        return True
    return False


def run_time(pid):
    """In seconds."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


@pytest.mark.skipif(not LONG, reason="set TLSSEP_TEST_LONG=1")
def test_the_cost_does_not_grow_with_connections_times_entries(init, meet, ca, leaf, tmp_path):
    mallory, alice = ca.issue("mallory"), ca.issue("alice")
    others = [
        types.SimpleNamespace(x509=types.SimpleNamespace(serial_number=10**9 + n))
        for n in range(20000)
    ]
    crl = tmp_path / "crl"
    crl.write_bytes(ca.crl(*others))
    context = init(client_capath=ca.certpath, client_crlpath=crl, **leaf.as_server)
    clients = [peers.Client(ca, identity=identity) for identity in (mallory, alice)]
    pairs = [meet(context, clients[n % 2], flags=tlssep.CLIENT_CERT) for n in range(300)]
    (worker,) = decorator_processes(context.config.path, "worker")
    revoking = ca.crl(mallory, *others)

    def sleeps_through_two_seconds():
        before = run_time(worker)
        time.sleep(2)
        return run_time(worker) == before

    # Idle rings first give their pages back.
    wait_until(sleeps_through_two_seconds, "the worker to be idle")
    (keeper,) = decorator_processes(context.config.path, "keeper")
    before = run_time(keeper)
    assert sleeps_through_two_seconds()
    print(f"the idle keeper took {run_time(keeper) - before:.4f} s in two seconds")
    assert run_time(keeper) - before < 0.01

    before = run_time(worker)
    replace(crl, revoking)
    for pair in pairs[::2]:
        pair.check_cut(Status.UNTRUSTED, "revoked")
    print(f"the worker took {run_time(worker) - before:.3f} s")
    assert run_time(worker) - before < 0.25
    for pair in pairs[1::2]:
        pair.check_alive()
