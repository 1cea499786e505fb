"""When a worker runs short of descriptors or slots, it cuts first what costs least."""

import contextlib
import resource
import select
import shlex
import socket
import time

import pytest

import tlssep
from conversation import GREETING
from peers import Server
from proxy import check_both_ways
from support import wait_until

REASONS = [
    "the oldest handshake that waits for its client",
    "the oldest relay that has never carried a byte",
    "last bytes have been stalled for longest",
]


@contextlib.contextmanager
def few_slots():
    """A lane that is made meanwhile has about thirty."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (45 << 20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def give_few_descriptors(config, launcher):
    decorator = shlex.quote(config.env["TLSSEP_DECORATOR"])
    launcher.write_text(f'#!/bin/sh\nexec prlimit --nofile=80:80 {decorator} "$@"\n')
    launcher.chmod(0o755)
    config.env["TLSSEP_DECORATOR"] = str(launcher)


def is_cut(far_end):
    """A UNIX socket shows that at once, even with bytes unread."""
    poller = select.poll()
    poller.register(far_end, select.POLLHUP)
    return bool(poller.poll(0))


class Crowd:
    """Opens connections of each kind, and gives their far ends."""

    def __init__(self, context, leaf, cleanup):
        self.context, self.server, self.cleanup = context, Server(leaf), cleanup

    def start(self, **options):
        ours, theirs = socket.socketpair()
        connection = self.context.start(ours, **options)
        self.cleanup.callback(self.close, connection)
        return connection, self.cleanup.enter_context(theirs)

    @staticmethod
    def close(connection):
        with contextlib.suppress(tlssep.Error):
            connection.setnonblock()
            connection.close()

    def live(self):
        connection, theirs = self.start(expected_name="a.test")
        tls = self.cleanup.enter_context(self.server.wrap(theirs))
        connection.handshake()
        return connection, tls

    def relay(self):
        connection, tls = self.live()
        return self.cleanup.enter_context(connection.detach()), tls

    def silent(self):
        return self.start(flags=tlssep.SERVER)[1]

    def unused(self):
        return self.relay()[1]

    def stalled(self):
        connection, tls = self.live()
        connection.write(bytes(500_000))
        self.close(connection)
        return tls


@pytest.mark.parametrize("shortage", ["descriptors", "slots"])
def test_the_order_of_cuts(configure, init, cleanup, ca, leaf, tmp_path, shortage):
    config = configure(capath=ca.certpath, **leaf.as_server)
    if shortage == "descriptors":
        give_few_descriptors(config, tmp_path / "launcher")
    context = init(config)
    with few_slots() if shortage == "slots" else contextlib.nullcontext():
        context.check_identity()
    crowd = Crowd(context, leaf, cleanup)

    # The oldest of all are a connection that has been quiet, and a relay that has been used.
    quiet, quiet_peer = crowd.live()
    used = crowd.relay()
    check_both_ways(*used)
    kinds = [crowd.stalled, crowd.unused, crowd.silent]
    older = {kind: [kind()] for kind in kinds}
    time.sleep(1.1)
    newer = {kind: [kind(), kind()] for kind in kinds}
    time.sleep(2.3)  # A stall is seen after a second, and nothing is cut that has lasted less.

    ranks = [age[kind] for kind in reversed(kinds) for age in (older, newer)]
    victims = [far_end for rank in ranks for far_end in rank]
    assert not any(map(is_cut, victims))
    while not all(map(is_cut, victims)):
        crowd.live()
        for earlier, later in zip(ranks, ranks[1:], strict=False):
            if any(map(is_cut, later)):
                assert all(map(is_cut, earlier))

    for reason in REASONS:
        config.log.wait_for(f"dropped to make room: the worker is short of {shortage}.*{reason}")
    check_both_ways(*used)
    quiet.write(GREETING)
    assert quiet_peer.recv(100) == GREETING


def test_room_is_made_after_a_burst_with_no_further_event(configure, init, cleanup, leaf, tmp_path):
    config = configure(**leaf.as_server)
    give_few_descriptors(config, tmp_path / "launcher")
    crowd = Crowd(init(config), leaf, cleanup)
    for _ in range(32):
        crowd.silent()
    wait_until(lambda: config.log.matching(REASONS[0]), "a cut", patience=10)
