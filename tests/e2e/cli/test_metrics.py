"""tlssep status --prometheus: exact counters that outlive their programs, and the alert rules."""

import os
import re
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import peers
from admin import Admin, accept_one, status_directory
from conversation import ours, serving
from support import LONG, SOURCE, decorator_processes, run, wait_until
from tlssep import SERVER

RULES = SOURCE / "dist/prometheus-rules.yml"


def test_each_counter(init, config, admin, link, ca, other_ca, leaf):
    context = init(config, program="/server")
    old = peers.Client(ca, "1.2")
    first, served = link.succeeds(old, serving(context))
    assert link.succeeds(old.asking(session=first.session), serving(context))[0].resumed
    link.succeeds(peers.Client(ca, "1.3"), serving(context))
    link.meet(peers.Client(other_ca, "1.3"), serving(context))
    link.meet(
        lambda sock: sock.sendall(b"GET / HTTP/1.0\r\n\r\n") or sock.recv(1), serving(context)
    )
    link.meet(lambda sock: sock.close(), serving(context))
    silent, ours_end = socket.socketpair()
    with silent:
        context.start(ours_end, flags=SERVER).__exit__(True)
    context.terminate()

    metrics = admin.metrics()
    metrics.check_with_promtool()
    causes = {labels["cause"]: value for _, labels, value in metrics.samples if "cause" in labels}
    assert causes == {"refused": 1, "protocol": 1, "truncated": 1}
    assert metrics("handshakes_total", result="cancelled") == 1
    assert metrics("handshakes_total", program="/server", result="failed") == 3
    assert metrics("handshakes_total", uid=str(os.getuid()), result="ok") == 3
    assert metrics("resumptions_total") == 1
    assert metrics("version_handshakes_total", version="1.2") == 2
    assert metrics("version_handshakes_total", version="1.3") == 1
    assert metrics("signatures_total", certpath=str(leaf.certpath)) == 3
    assert metrics("received_bytes_total") == 3 * len(served.received)
    assert metrics("sent_bytes_total") == 3 * len(first.received)


def test_post_quantum(init, config, admin, link):
    context = init(config)
    client, _ = link.succeeds(ours(context, "a.test"), serving(context))
    expected = 2 if "MLKEM" in client.group else 0
    assert admin.metrics()("post_quantum_handshakes_total") == expected


def test_reload_failures(init, config, admin):
    init(config)
    config.write("not a policy")
    config.log.wait_for("keeping the last good configuration")
    wait_until(lambda: admin.metrics()("reload_failures_total") == 1, "the count")


CLIENT = """
import socket, sys, tlssep
tlssep.load(sys.argv[1])
context = tlssep.Context(program="/short")
for number in range(20):
    sock = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
    try:
        with context.connect(sock, "a.test" if number % 10 else "wrong.test") as connection:
            connection.write(b"four")
            assert connection.read() == b"four"
    except tlssep.Error as error:
        assert error.status == tlssep.Status.UNTRUSTED, error
"""


def test_exact_after_many_short_programs(build, config, admin, serve, link):
    """Each program makes 20 handshakes, of which it refuses 2, and exits without terminating."""
    programs = 500 if LONG else 6

    def echo(sock):
        sock.sendall(sock.recv(4))

    def backend():
        for _ in range(18 * programs):
            with link.listener.accept()[0] as sock:
                echo(sock)

    def client(_):
        env = config.env | {"PYTHONPATH": SOURCE / "tests/harness"}
        run(sys.executable, "-BS", "-c", CLIENT, build.library, server.address[1], env=env)

    server = serve(f"127.0.0.1:{link.port}")
    with ThreadPoolExecutor(4) as threads:
        echoing = threads.submit(backend)
        list(threads.map(client, range(programs)))
        echoing.result()

    metrics = admin.metrics()
    for program, cause in [("/short", "untrusted"), (str(build.command), "refused")]:
        assert metrics("handshakes_total", program=program, result="ok") == 18 * programs
        assert metrics("handshakes_total", program=program, result="failed") == 2 * programs
        assert metrics("handshake_failures_total", program=program, cause=cause) == 2 * programs
        assert metrics("resumptions_total", program=program) == 17 * programs
        assert metrics("sent_bytes_total", program=program) == 4 * 18 * programs
    assert metrics("signatures_total") == 3 * programs


def test_a_killed_worker_loses_no_count(init, config, admin, cleanup, link, client):
    accept_one(cleanup, link, init(config), client)
    (worker,) = decorator_processes(config.path, "worker")
    os.kill(worker, signal.SIGKILL)
    metrics = admin.metrics()
    assert metrics("handshakes_total") == 1 and metrics("received_bytes_total") == 4


def test_killed_keepers_take_nothing_back(init, config, admin, cleanup, link, client):
    for count in range(1, 4):
        accept_one(cleanup, link, init(config), client)
        assert admin.metrics()("handshakes_total") == count
        (row,) = admin.contexts()
        os.kill(row["keeper_pid"], signal.SIGKILL)
        wait_until(lambda: admin.contexts() == [], "the keeper to go")
        assert admin.metrics()("handshakes_total") == count

    for left in status_directory(config.path).glob("keeper-*"):
        os.utime(left, (0, time.time() - 60))
    admin.contexts()
    assert not list(status_directory(config.path).glob("keeper-*"))


def test_counts_are_saved_unasked(init, config, cleanup, link, client):
    accept_one(cleanup, link, init(config), client)
    wait_until((status_directory(config.path) / "programs.1").exists, "the keeper's tick")


@pytest.mark.parametrize("damage", ["lost", "garbled", "blocked"])
def test_damaged_counters_fail_no_handshake(init, config, admin, link, client, damage):
    context = init(config)
    link.succeeds(client, serving(context))
    assert admin.metrics()("handshakes_total") == 1
    ledger = status_directory(config.path) / "programs.1"
    ledger.unlink()
    if damage == "garbled":
        ledger.write_bytes(b"\xff" * 3000)
    if damage == "blocked":
        ledger.mkdir()

    link.succeeds(client, serving(context))
    if damage == "blocked":
        failed = admin.command("status", "--prometheus", check=False)
        assert failed.returncode and not failed.stdout and b"stored counters" in failed.stderr
        ledger.rmdir()
    metrics = admin.metrics()
    metrics.check_with_promtool()
    assert metrics("handshakes_total", program=os.readlink("/proc/self/exe")) == 1


def test_a_full_ledger_counts_the_rest_together(init, config, admin, link, client):
    init(config)
    record = b"/taken".ljust(3 * 256 + 64 * 8, b"\0")
    ledger = status_directory(config.path) / "programs.1"
    ledger.write_bytes(record * 512)
    for program in ("/one", "/another"):
        link.succeeds(client, serving(init(config, program=program)))
    metrics = admin.metrics()
    metrics.check_with_promtool()
    assert metrics("handshakes_total", program="(other)") == 2
    assert ledger.stat().st_size == 513 * len(record)


def test_an_unsafe_directory_is_not_used(init, config, admin, link, client):
    init(config).terminate()
    status_directory(config.path).chmod(0o777)
    link.succeeds(client, serving(init(config)))
    config.log.wait_for("tlssep status will not show this program: .* is unsafe")
    refused = admin.command("status", check=False)
    assert refused.returncode == 3 and b"is unsafe" in refused.stderr


def test_alert_rules(build, config):
    run("promtool", "check", "rules", RULES)
    offered = re.findall(r"# TYPE (\w+)", Admin.of(build, config).metrics().text)
    assert set(re.findall(r"tlssep_\w+", RULES.read_text())) <= set(offered)
