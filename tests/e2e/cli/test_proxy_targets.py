"""Targets that come, move and go, as the services of a cluster do."""

import os
import random
import socket
import struct
import subprocess
import threading
import time

import pytest
from test_command import TIMEOUT, check_failure

import peers
from proxy import check_both_ways, check_cut, has_client
from support import LONG, PATIENCE, run, wait_until

FRESH_FOR = 1.1  # seconds, a little more than the proxy keeps an answer
NO_ERROR, SERVER_FAILURE, NO_SUCH_NAME = 0, 2, 3
TYPE_A = 1
long = pytest.mark.skipif(not LONG, reason="waits out a limit: set TLSSEP_TEST_LONG=1")

PRIVATE_RESOLVER = """
    mount --bind "$0/resolv.conf" /etc/resolv.conf
    mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf
    exec "$@"
"""


class NameServer:
    """Gives self.answer for every name: a list of addresses, an error code, or None for silence."""

    def __init__(self, directory):
        self.answer, self.questions = NO_SUCH_NAME, 0
        address = f"127.53.{random.randrange(256)}.{random.randrange(1, 255)}"
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((address, 53))
        (directory / "resolv.conf").write_text(f"nameserver {address}\noptions timeout:30\n")
        (directory / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: dns\n")
        # Put these words before a command, and it asks this server alone.
        self.before = ["unshare", "--mount", "sh", "-ec", PRIVATE_RESOLVER, directory]
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        while True:
            question, asker = self._socket.recvfrom(512)
            if not question:
                return
            self.questions += 1
            answer = self.answer
            if answer is not None:
                self._socket.sendto(self._reply(question, answer), asker)

    @staticmethod
    def _reply(question, answer):
        code, addresses = (answer, []) if isinstance(answer, int) else (NO_ERROR, answer)
        if struct.unpack("!H", question[-4:-2])[0] != TYPE_A:
            addresses = []
        header = question[:2] + struct.pack("!5H", 0x8180 | code, 1, len(addresses), 0, 0)
        record = struct.pack("!3HIH", 0xC00C, TYPE_A, 1, 0, 4)
        return header + question[12:] + b"".join(record + socket.inet_aton(a) for a in addresses)

    def change(self, answer):
        """Returns once the proxy's last answer is stale."""
        self.answer = answer
        time.sleep(FRESH_FOR)

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()


@pytest.fixture
def dns(cleanup, tmp_path):
    probe = [
        "unshare",
        "--mount",
        "test",
        "-e",
        "/etc/resolv.conf",
        "-a",
        "-e",
        "/etc/nsswitch.conf",
    ]
    if os.geteuid() != 0 or subprocess.run(probe, check=False).returncode:
        pytest.skip("a private resolver needs root and a mount namespace")
    server = NameServer(tmp_path)
    cleanup.callback(server.close)
    return server


@pytest.fixture
def elsewhere(link, cleanup):
    """The port of link, on 127.0.0.2."""
    listener = cleanup.enter_context(socket.create_server(("127.0.0.2", link.port)))
    listener.settimeout(PATIENCE)
    return listener


def test_a_backend_comes_moves_and_goes(serve, dns, link, elsewhere, accept, client):
    proxy = serve(f"back.test:{link.port}", before=dns.before)
    proxy.wait_for(r"cannot resolve back\.test .*; will try again")
    check_cut(proxy.tls(client))

    dns.change(["127.0.0.1"])
    first = proxy.tls(client), accept()
    check_both_ways(*first)

    # The old address still answers, but is another service's by now.
    dns.change(["127.0.0.2"])
    check_both_ways(proxy.tls(client), accept(elsewhere))

    dns.change(NO_SUCH_NAME)
    check_cut(proxy.tls(client))
    assert not has_client(link.listener) and not has_client(elsewhere)
    check_both_ways(*first)


def test_the_server_of_a_listener_may_come_later(listen, dns, link, accept, leaf):
    proxy = listen(f"a.test:{link.port}", before=dns.before)
    proxy.wait_for(r"cannot resolve a\.test")
    dns.change(["127.0.0.1"])
    plain = proxy.plain()
    with peers.Server(leaf).wrap(accept()) as tls:
        check_both_ways(plain, tls)


@pytest.mark.parametrize(
    "fault", [SERVER_FAILURE, pytest.param(None, marks=long)], ids=["failing", "silent"]
)
def test_the_last_addresses_outlast_a_broken_resolver(serve, dns, link, accept, client, fault):
    dns.answer = ["127.0.0.1"]
    proxy = serve("--grace", 0.1, f"back.test:{link.port}", before=dns.before)
    check_both_ways(proxy.tls(client), accept())
    dns.change(fault)
    for _ in range(3):
        check_both_ways(proxy.tls(client), accept())
    assert proxy.log.count("using its last addresses") == (1 if fault else 0)
    proxy.process.terminate()
    assert proxy.process.wait(20) == 0


def test_a_crowd_of_clients_is_few_questions(serve, dns, link, accept, client):
    dns.answer = ["127.0.0.1"]
    began = time.monotonic()
    proxy = serve(f"back.test:{link.port}", before=dns.before)
    for _ in range(30):
        check_both_ways(proxy.tls(client), accept())
    # Each look-up asks for both kinds of address.
    assert dns.questions <= 2 * (1 + time.monotonic() - began)


@long
def test_a_silent_resolver_holds_up_only_its_own_clients(serve, dns, link, accept, client):
    dns.answer = None
    route = f"slow.test=back.test:{link.port}"
    proxy = serve("--timeout", 2, "--route", route, link.port, before=dns.before)
    wait_until(lambda: dns.questions, "the first question")
    waiting = proxy.tls(client, server_hostname="slow.test")
    check_both_ways(proxy.tls(client), accept())
    check_cut(waiting)
    assert "timed out resolving back.test" in proxy.log


@long
def test_the_timeout_of_connect_covers_a_silent_resolver(build, config, dns, link):
    dns.answer = None
    command = [*dns.before, build.command, "connect", "--timeout", 0.1, f"a.test:{link.port}"]
    check_failure(run(*command, env=config.env, check=False, timeout=20), TIMEOUT, "resolving")
