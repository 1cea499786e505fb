"""tlssep status: the table, the JSON, stopped decorators and upgrades."""

import os
import resource
import shutil
import socket
import time

import pytest

import peers
from admin import Admin, accept_one, close_quietly
from pki import DAY
from proxy import stopped
from support import LONG, decorator_processes, replace, run, wait_until
from tlssep import NONBLOCK, SERVER


def test_context_and_connection(init, configure, build, cleanup, link, ca, leaf, tmp_path):
    replace(tmp_path / "crl", ca.crl(end=3 * DAY))
    config = configure(
        client_capath=ca.certpath,
        client_crlpath=tmp_path / "crl",
        require_client_cert=True,
        programs=[{"profile": "web"}],
        **leaf.as_server,
    )
    admin = Admin.of(build, config)
    assert admin.contexts() == []
    context = init(config, profile="web", program="/usr/sbin/webd")
    client = peers.Client(ca, "1.3", ca.issue("alice.test"), group="prime256v1")
    connection, peer = accept_one(cleanup, link, context, client)

    (row,) = admin.contexts("--connections")
    (key,), (crls,), (live,) = row["keys"], row["crls"], row["connections"]
    assert (row["program"], row["profile"], row["mode"]) == ("/usr/sbin/webd", "web", "same-user")
    assert (row["pid"], row["uid"]) == (os.getpid(), os.getuid())
    assert row["answering"] and not row["restart_due"] and row["connection_count"] == 1
    assert (key["certpath"], key["role"]) == (str(leaf.certpath), "server")
    assert 29 * DAY < key["expires"] - time.time() <= 30 * DAY
    assert 2 * DAY < crls["expires"] - time.time() <= 3 * DAY
    assert live["address"] == "{}:{}".format(*peer.getsockname())
    assert (live["peer"], live["version"], live["group"]) == ("alice.test", "TLSv1.3", "secp256r1")
    assert (live["role"], live["received"], live["sent"]) == ("server", 4, 5)

    lines = [line.split() for line in admin.text("status", "--connections").splitlines()]
    assert lines[1][:2] + lines[1][3:] == [
        "/usr/sbin/webd",
        str(os.getpid()),
        "web",
        "same-user",
        "1",
        "ok",
    ]
    assert lines[2][:3] == ["server", "key", f"{leaf.certpath},"]
    assert lines[-1][1:4] == ["server", live["address"], "alice.test"]

    metrics = admin.metrics()
    metrics.check_with_promtool()
    assert metrics("connections", program="/usr/sbin/webd", profile="web") == 1
    assert metrics("certificate_expiry_timestamp_seconds") == key["expires"]
    assert metrics("crl_expiry_timestamp_seconds") == crls["expires"]

    connection.close()
    assert admin.connections() == []
    peer.close()
    context.terminate()
    wait_until(lambda: admin.contexts() == [], "the context to go")


def test_hostile_program_stays_text(init, config, admin):
    name = b'/a b"\\\n\x1b]0;x\x07\xff\xc2\x9b\xf0\x9f\x98\x80"} 1\ntlssep_forged{a="'
    init(config, program=os.fsdecode(name)).check_identity()
    (row,) = admin.contexts()
    assert row["program"] == name.decode(errors="replace")

    table = admin.text("status").splitlines()
    assert len(table) == 3 and all(line.isprintable() for line in table)
    assert table[1].split()[1] == str(os.getpid())
    metrics = admin.metrics()
    metrics.check_with_promtool()
    assert metrics("contexts") == 1 and metrics("forged") == 0


@pytest.mark.parametrize("role", ["keeper", "worker"])
def test_stopped_decorator_is_a_marked_row(init, config, admin, role):
    init(config, program="/stopped").check_identity()
    (pid,) = decorator_processes(config.path, role)
    init(config, program="/running").check_identity()
    with stopped(pid):
        table = admin.text("status")
    assert f"its {role}, pid {pid}, does not answer" in table
    rows = [line.split() for line in table.splitlines()[1:] if not line.startswith(" ")]
    assert sorted((row[-1], row[0] == "/running") for row in rows) == [
        ("not-answering", False),
        ("ok", True),
    ]
    assert all(row["answering"] for row in admin.contexts())


@pytest.mark.parametrize("name", ["tlssep-decorator", "libssl"])
def test_restart_is_due_after_an_upgrade(init, config, admin, build, tmp_path, name):
    libraries = run("ldd", build.decorator).stdout.decode().split()
    libssl = next(word for word in libraries if "/libssl.so" in word)
    copies = {
        "tlssep-decorator": shutil.copy(build.decorator, tmp_path),
        "libssl": shutil.copy(libssl, tmp_path),
    }
    launcher = tmp_path / "launcher"
    launcher.write_text(
        f'#!/bin/sh\nLD_LIBRARY_PATH={tmp_path} exec {copies["tlssep-decorator"]} "$@"\n'
    )
    launcher.chmod(0o755)
    config.env["TLSSEP_DECORATOR"] = str(launcher)
    init(config)
    (row,) = admin.contexts()
    assert not row["restart_due"]

    os.replace(shutil.copy(copies[name], tmp_path / "new"), copies[name])
    (row,) = admin.contexts()
    assert row["restart_due"] and row["replaced"] == copies[name]
    assert "restart-due" in admin.text("status")
    assert admin.metrics()("contexts_restart_due") == 1


def test_a_policy_behind_a_changing_link(init, config, admin, tmp_path):
    config.path.rename(tmp_path / "first")
    config.path.symlink_to("first")
    init(config)
    config.path.unlink()
    config.path.symlink_to(shutil.copy(tmp_path / "first", tmp_path / "second"))
    assert len(admin.contexts()) == 1


def test_more_workers_than_the_keeper_queues_requests(init, config, admin):
    context = init(config, lanes=48)
    for _ in range(48):
        context.check_identity()
    assert len(decorator_processes(config.path, "worker")) == 48
    assert admin.contexts()[0]["answering"]
    assert admin.text("disconnect", "--peer", "a.test") == "cut 0 connections\n"


def connect_to_itself(cleanup, context, count, name="a.test"):
    for _ in range(count):
        one, other = socket.socketpair()
        server = context.start(one, flags=SERVER | NONBLOCK)
        client = context.start(other, expected_name=name)
        cleanup.callback(close_quietly, server)
        cleanup.callback(close_quietly, client)
        client.write(b"x")


def test_connections_past_one_page(init, configure, build, ca, cleanup):
    """With names this long, a worker's first page is full before the last connection."""
    name = ".".join(["n" * 60] * 4)
    identity = ca.issue(name)
    config = configure(
        capath=ca.certpath,
        client_capath=ca.certpath,
        require_client_cert=True,
        **identity.as_server,
        **identity.as_client,
    )
    context = init(config)
    connect_to_itself(cleanup, context, 120, name)
    admin = Admin.of(build, config)
    wait_until(lambda: admin.contexts()[0]["connection_count"] == 240, "the handshakes")
    assert [live["peer"] for live in admin.connections()] == [name] * 240


@pytest.mark.skipif(not LONG, reason="set TLSSEP_TEST_LONG=1")
def test_many_contexts_in_half_a_second(init, config, admin, cleanup):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 10000:
        pytest.skip("8,000 connections need a higher RLIMIT_NOFILE")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    for _ in range(200):
        connect_to_itself(cleanup, init(config), 20)
    wait_until(lambda: len(admin.connections()) == 8000, "the handshakes")

    for options in ([], ["--connections"], ["--connections", "--json"], ["--prometheus"]):
        times = []
        for _ in range(5):
            began = time.monotonic()
            admin.command("status", *options)
            times.append(time.monotonic() - began)
        median = sorted(times)[2]
        print(f"status {options}: {median:.3f} s")
        assert median < 0.5


@pytest.mark.parametrize(
    "words", [["x"], ["--prometheus", "--json"], ["--prometheus", "--connections"]]
)
def test_bad_usage(tlssep, words):
    assert tlssep("status", *words).returncode == 2
