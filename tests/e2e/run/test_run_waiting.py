"""Under tlssep run, a wait for a DNS look-up neither stops an event loop nor hangs."""

import contextlib
import hashlib
import select
import subprocess

import pytest

import dns_zone
from run_clients import script
from support import PATIENCE, wait_until

pytest_plugins = ["run_clients"]

NAME = f"a.{dns_zone.ORIGIN}"


@pytest.mark.parametrize("trigger", ["level", "edge", "blocking"])
def test_a_slow_look_up(trigger, launcher, site, other_ca, cleanup, tmp_path):
    identity = other_ca.issue(NAME)
    port = site(identity, lambda tls: tls.sendall(b"!")).port
    question = f"_{port}._tcp.{NAME}"
    record = f"{question}. TLSA 3 1 1 {hashlib.sha256(identity.spki).hexdigest()}"
    zone = cleanup.enter_context(contextlib.closing(dns_zone.Zone(tmp_path, [record], [], str)))
    zone.dropped.add(question)

    under = launcher(verification="dane", **zone.settings)
    command = under.command(*script("event_loop", port, NAME, trigger))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        try:
            wait_until(lambda: question in zone.asked, "the look-up")
            if trigger != "blocking":
                assert select.select([client.stdout], [], [], PATIENCE)[0]
                assert client.stdout.readline() == b"turning\n"
            zone.dropped.clear()
            assert client.communicate(timeout=PATIENCE)[0] == b"!"
        finally:
            client.kill()
