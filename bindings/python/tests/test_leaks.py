"""Connections that end in every way leave nothing behind in the interpreter."""

import asyncio
import collections
import gc
import os
import re
import socket
import sys
from pathlib import Path

import pytest
from common import LOOPBACK

import tlssep
import tlssep.aio
from support import LONG

PAIRS = 50_000 if LONG else 600  # of a client and its server
AT_ONCE = 20


@pytest.fixture(autouse=True)
def cheap_handshakes(policy, syslog):
    policy(key_exchange=["X25519"])
    syslog.lines = collections.deque(maxlen=10)  # It gathers the refusals in this very process.


def holdings():
    """Descriptors, Python's blocks, and private memory in KiB, which includes malloc's."""
    gc.collect()
    sys._clear_type_cache()  # It keeps up to 4,096 names of methods.
    private = re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return len(os.listdir("/proc/self/fd")), sys.getallocatedblocks(), int(private)


def assert_no_leak(make_pairs):
    make_pairs(PAIRS // 5 + 80)  # The allocators take thousands of pairs to reach their peak.
    before = holdings()
    make_pairs(PAIRS)
    after = holdings()
    print(f"before: {before}, after: {after}")
    assert after[0] == before[0]
    assert after[1] - before[1] < 200
    assert after[2] - before[2] < 1024


def test_sockets():
    def make_pairs(count):
        for number in range(count):
            ours, theirs = socket.socketpair()
            server = tlssep.wrap_socket(theirs, server_side=True)
            if number % 20 == 0:
                with server, pytest.raises(tlssep.UntrustedError):
                    tlssep.wrap_socket(ours, "b.test")
                continue
            client = tlssep.wrap_socket(ours, "a.test")
            client.sendall(b"request")
            assert server.recv(100) == b"request"
            assert server.facts().version
            if number % 3 == 0:
                client.close()
                server.close()
            elif number % 3 == 1:
                client.abort()
                with pytest.raises(tlssep.TruncatedError):
                    server.recv_into(bytearray(1))

    assert_no_leak(make_pairs)


def test_asyncio():
    async def serve(reader, writer):
        if await reader.read(100) == b"close":
            writer.close()
        else:
            writer.transport.abort()

    async def client(address, number):
        if number == 0:
            with pytest.raises(tlssep.UntrustedError):
                await tlssep.aio.open_connection(*address, server_hostname="b.test")
            return
        reader, writer = await tlssep.aio.open_connection(*address)
        if number % 2 == 0:
            writer.write(b"close")
            assert await reader.read() == b""
        else:
            writer.write(b"abort")
            with pytest.raises(tlssep.TruncatedError):
                await reader.read()
        writer.close()

    async def make_pairs(count):
        for _ in range(count // AT_ONCE):
            await asyncio.gather(*(client(address, number) for number in range(AT_ONCE)))

    with asyncio.Runner() as runner:
        server = runner.run(tlssep.aio.start_server(serve, *LOOPBACK))
        address = server.sockets[0].getsockname()
        assert_no_leak(lambda count: runner.run(make_pairs(count)))
        server.close()
