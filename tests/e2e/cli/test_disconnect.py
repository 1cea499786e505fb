"""tlssep disconnect: who is cut, who is not, and what becomes of their sessions."""

import os
import signal

import pytest

import peers
from admin import Admin, accept_one, check_alive
from conversation import fails, ours
from proxy import check_both_ways, check_cut, stopped
from signatures import assert_signs, certificate_verify, refusal
from support import LONG, PATIENCE, decorator_processes, wait_until
from tlssep import Status


def check_disconnected(connection, peer):
    with fails(Status.DENIED, "cut by tlssep disconnect"):
        connection.read()
    check_cut(peer)


@pytest.fixture
def mutual(config, ca, leaf):
    return config.write(client_capath=ca.certpath, require_client_cert=True, **leaf.as_server)


@pytest.mark.parametrize("name", ["alice.test", "Second.Alice.test"])
def test_peer(init, mutual, admin, cleanup, link, ca, version, name):
    context = init(mutual)
    alice = peers.Client(ca, version, ca.issue("alice.test", "second.alice.test"))
    first = accept_one(cleanup, link, context, alice)
    session = {"session": first[1].session}
    resumed = accept_one(cleanup, link, context, alice, session)
    assert resumed[1].session_reused
    bystander = accept_one(cleanup, link, context, peers.Client(ca, version, ca.issue("bob.test")))

    assert admin.disconnect("--peer", name) == 2
    check_disconnected(*first)
    check_disconnected(*resumed)
    check_alive(*bystander)
    assert not accept_one(cleanup, link, context, alice, session)[1].session_reused
    mutual.log.wait_for("cut the connection with 127.0.0.1:.* tlssep disconnect")


def test_a_client_forgets_its_sessions(init, config, admin, cleanup, link, leaf, version):
    context, server = init(config), peers.Server(leaf, version)
    link.succeeds(ours(context, "a.test"), server)
    assert link.succeeds(ours(context, "a.test"), server)[1].resumed
    served = link.serve(lambda sock: check_cut(server.wrap(sock)))
    connection = cleanup.enter_context(context.connect(link.connect(), "a.test"))
    assert admin.disconnect("--peer", "b.test") == 0
    assert admin.disconnect("--peer", "A.test.") == 1
    with fails(Status.DENIED, "cut by tlssep disconnect"), connection:
        connection.read()
    served.result()
    assert not link.succeeds(ours(context, "a.test"), server)[1].resumed


@pytest.mark.parametrize("by", ["name", "path", "file"])
def test_identity(init, config, admin, cleanup, link, ca, client, by):
    shop, blog = ca.issue("shop.test"), ca.issue("blog.test")
    config.write(
        identities=[{"name": "shop", **shop.as_server}, {"name": "blog", **blog.as_server}]
    )
    context = init(config)
    first = accept_one(cleanup, link, context, client, identity="shop")
    resumed = accept_one(
        cleanup, link, context, client, {"session": first[1].session}, identity="shop"
    )
    assert resumed[1].session_reused
    bystander = accept_one(cleanup, link, context, client, identity="blog")
    names = {"name": "shop", "path": shop.certpath, "file": shop.certpath.stem}
    assert admin.disconnect("--identity", names[by]) == 2
    check_disconnected(*first)
    check_disconnected(*resumed)
    check_alive(*bystander)


def test_identity_through_a_renewal(init, config, admin, cleanup, link, ca, client):
    old, new = ca.issue("a.test"), ca.issue("a.test", end=1000)
    context = init(config.write(**old.as_server))
    before = accept_one(cleanup, link, context, client)
    expiry = admin.metrics()("certificate_expiry_timestamp_seconds")
    new.keypath.replace(old.keypath)
    new.certpath.replace(old.certpath)

    def is_renewed():
        context.check_identity()
        return admin.metrics()("certificate_expiry_timestamp_seconds") < expiry

    wait_until(is_renewed, "the renewal")
    assert admin.disconnect("--identity", old.certpath) == 1
    check_disconnected(*before)


def test_profile_user_and_both(init, config, admin, cleanup, link, leaf, client):
    config.write(programs=[{"profile": "web"}, {"profile": "mail"}], **leaf.as_server)
    web = accept_one(cleanup, link, init(config, profile="web"), client)
    mail = accept_one(cleanup, link, init(config, profile="mail"), client)
    assert admin.text("disconnect", "--profile", "ftp").startswith("no live context matches")
    assert admin.disconnect("--profile", "web", "--peer", "nobody.test") == 0
    assert admin.disconnect("--profile", "web") == 1
    check_disconnected(*web)
    check_alive(*mail)
    assert admin.disconnect("--user", os.getuid()) == 1
    check_disconnected(*mail)


def test_pid(serve, admin, link, accept, client):
    proxies = [serve(f"127.0.0.1:{link.port}") for _ in range(2)]
    doomed, bystander = ((proxy.tls(client), accept()) for proxy in proxies)
    check_both_ways(*doomed)

    assert admin.disconnect("--pid", proxies[0].process.pid) == 1
    check_cut(doomed[0])
    check_cut(doomed[1])
    check_both_ways(*bystander)


@pytest.fixture
def orphan(init, config, cleanup, link, client):
    """The peer and the plain socket of a detached connection, whose context has been terminated."""
    context = init(config)
    connection, peer = accept_one(cleanup, link, context, client)
    plain = cleanup.enter_context(connection.detach())
    plain.settimeout(PATIENCE)
    context.terminate()
    check_both_ways(peer, plain)
    return peer, plain


def test_a_connection_that_has_outlived_its_context(admin, orphan):
    assert admin.disconnect("--pid", os.getpid()) == 1
    for end in orphan:
        check_cut(end)


def test_a_worker_that_does_not_obey_is_ended(config, admin, orphan):
    """Its context has been terminated, and the spawner must be listening still."""
    peer, _ = orphan
    (worker,) = decorator_processes(config.path, "worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        said = admin.text("disconnect", "--pid", os.getpid())
        assert f"ended the worker with pid {worker}" in said
        check_cut(peer)
    except BaseException:
        os.kill(worker, signal.SIGCONT)
        raise
    config.log.wait_for(f"ending worker {worker}")


@pytest.mark.skipif(not LONG, reason="set TLSSEP_TEST_LONG=1")
def test_a_stopped_keeper_is_a_failure(init, config, admin):
    init(config)
    (keeper,) = decorator_processes(config.path, "keeper")
    with stopped(keeper):
        result = admin.command("disconnect", "--peer", "a.test", check=False)
    assert result.returncode == 1 and f"pid {keeper}".encode() in result.stderr


def test_a_program_that_only_signs(init, config, build, leaf):
    config.write(signing=True, programs=[{"profile": "web"}], **leaf.as_server)
    admin = Admin.of(build, config)
    key, bystander = init(config, profile="web").open_key(), init(config).open_key()
    assert_signs(key, leaf)
    assert "can be neither listed nor cut" in admin.text("status")
    assert admin.metrics()("signatures_total", profile="web") == 1

    assert "can be neither listed nor cut" in admin.text("disconnect", "--peer", "alice.test")
    assert_signs(key, leaf)
    assert "stopped new signatures with 1 key" in admin.text("disconnect", "--profile", "web")
    assert "tlssep disconnect has stopped this key" in refusal(key.sign, certificate_verify())
    assert_signs(bystander, leaf)
    assert "its signatures have been stopped" in admin.text("status")


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--peer", "a", "b"],
        ["--peer", ""],
        ["--peer", "a" * 256],
        ["--peer", "a", "--peer", "b"],
        ["--pid", "0"],
        ["--pid", "1x"],
        ["--user", "no-such-user"],
    ],
)
def test_bad_usage(tlssep, words):
    assert tlssep("disconnect", *words).returncode == 2
