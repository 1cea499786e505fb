"""The streams and the transport."""

import asyncio
import contextvars
import gc
import logging
import os
import signal
import socket
import ssl

import pytest
from common import LOOPBACK, read_to_end, ssl_server

import tlssep
import tlssep.aio
from proxy import stopped
from support import PATIENCE, decorator_processes

pytestmark = pytest.mark.usefixtures("policy")
MIB = 1 << 20


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def connect(**options):
    """Gives the reader and writer of a client, and those of its server."""
    accepted = asyncio.Queue()
    server = await tlssep.aio.start_server(lambda *ends: accepted.put(ends), *LOOPBACK, **options)
    client = await tlssep.aio.open_connection(*server.sockets[0].getsockname(), **options)
    server.close()
    return *client, *await accepted.get()


async def echo(reader, writer):
    while data := await reader.read(MIB):
        writer.write(data)
        await writer.drain()
    writer.close()


def test_many_clients_with_half_close():
    async def client(address, size):
        data = os.urandom(size)
        reader, writer = await tlssep.aio.open_connection(*address)
        writer.write(data)
        writer.write_eof()
        with pytest.raises(RuntimeError):
            writer.write(b"late")
        assert await reader.read() == data
        writer.close()
        await writer.wait_closed()

    async def main():
        async with await tlssep.aio.start_server(echo, *LOOPBACK, backlog=400) as server:
            address = server.sockets[0].getsockname()
            await asyncio.gather(*(client(address, size) for size in [*range(300), 16 * MIB]))

    run(main())


def test_facts():
    async def main():
        _, client, _, server = await connect(alpn=["h2"])
        assert client.get_extra_info("tlssep").peer_name == "127.0.0.1"
        assert server.get_extra_info("tlssep").alpn == "h2"
        assert client.get_extra_info("peername") == server.get_extra_info("sockname")

    run(main())


@pytest.mark.parametrize("sender", ["client", "server"])
def test_a_reader_that_lags_stops_the_writer(sender):
    async def main():
        ends = await connect()
        reader, writer = (ends[2], ends[1]) if sender == "client" else (ends[0], ends[3])
        block, blocks = bytearray(MIB), 0
        with pytest.raises(TimeoutError):
            while blocks < 200:
                block[:] = bytes([blocks]) * MIB  # What was written must not change with it.
                blocks += 1
                writer.write(block)
                await asyncio.wait_for(writer.drain(), 0.5)
        assert blocks < 64
        assert 0 < writer.transport.get_write_buffer_size() <= 2 * MIB

        drained = asyncio.create_task(writer.drain())
        for number in range(blocks):
            assert await reader.readexactly(MIB) == bytes([number]) * MIB
        await drained
        assert writer.transport.get_write_buffer_size() == 0

    run(main())


def test_close_sends_the_backlog_and_ends_cleanly(leaf):
    async def main(address):
        _, writer = await tlssep.aio.open_connection(*address)
        writer.write(bytes(32 * MIB))
        writer.close()
        await writer.wait_closed()

    with ssl_server(leaf, read_to_end) as (address, outcome):
        run(main(address))
        assert len(outcome.result(PATIENCE)) == 32 * MIB


def test_a_cut_stream_is_an_error_after_its_data(leaf):
    async def main(address):
        reader, writer = await tlssep.aio.open_connection(*address)
        with pytest.raises(tlssep.TruncatedError):
            await writer.wait_closed()
        assert await reader.readline() == b"one\n"
        assert await reader.read(100) == b"tw"
        assert not reader.at_eof()
        for read in (reader.read, reader.readline, lambda: reader.read(1)):
            with pytest.raises(tlssep.TruncatedError):
                await read()

    with ssl_server(leaf, lambda tls: tls.sendall(b"one\ntw")) as (address, _):
        run(main(address))


@pytest.mark.parametrize("cause", ["the peer's abort", "our own close"])
def test_a_cut_wakes_a_waiting_reader(cause):
    async def main():
        reader, ours, _, writer = await connect()
        reading = asyncio.create_task(reader.read())
        writer.write(b"part")
        await asyncio.sleep(0)
        if cause == "our own close":
            ours.close()
        else:
            writer.transport.abort()
        with pytest.raises(tlssep.TruncatedError):
            await reading

    run(main())


def test_a_failed_read_leaves_the_data_before_the_cut():
    async def main():
        reader, _client_writer, _, writer = await connect()
        reading = asyncio.create_task(reader.readline())
        writer.write(b"part")
        await asyncio.sleep(0.05)
        writer.transport.abort()
        with pytest.raises(tlssep.TruncatedError):
            await reading
        assert await reader.read(100) == b"part"

    run(main())


def test_a_writer_that_is_dropped_cuts_its_stream_after_its_data():
    async def main():
        _, writer, reader, _server_writer = await connect()
        writer.write(bytes(8 * MIB))
        del writer
        assert await reader.readexactly(8 * MIB) == bytes(8 * MIB)
        with pytest.raises(tlssep.TruncatedError):
            await reader.read()

    run(main())


class Failing(asyncio.Protocol):
    def data_received(self, data):
        raise KeyError


@pytest.mark.parametrize("kind", ["streams", "protocol"])
def test_a_server_that_fails_cuts_its_stream(kind):
    async def fail(reader, writer):
        await reader.read(1)
        raise KeyError

    async def main():
        if kind == "streams":
            server = await tlssep.aio.start_server(fail, *LOOPBACK)
        else:
            server = await tlssep.aio.create_server(Failing, *LOOPBACK)
        async with server:
            reader, writer = await tlssep.aio.open_connection(*server.sockets[0].getsockname())
            writer.write(b"x")
            with pytest.raises(tlssep.TruncatedError):
                await reader.read()

    run(main())


def test_the_death_of_the_worker_is_an_error(policy):
    async def main():
        reader, *others = await connect()
        for worker in decorator_processes(config.path, "worker"):
            os.kill(worker, signal.SIGKILL)
        with pytest.raises(tlssep.Error) as caught:
            await reader.read()
        assert caught.value.status == "DIED"

    config = policy()
    run(main())


def test_failed_handshakes_reach_no_protocol(caplog):
    async def main():
        made = []
        async with await tlssep.aio.create_server(lambda: made.append(1), *LOOPBACK) as server:
            address = server.sockets[0].getsockname()
            with pytest.raises(tlssep.UntrustedError, match="b.test"):
                await tlssep.aio.open_connection(*address, server_hostname="b.test")
            while "handshake failed" not in caplog.text:
                await asyncio.sleep(0.01)
            assert made == []

            with pytest.raises(TypeError, match="ssl"):
                await tlssep.aio.open_connection(*address, ssl=ssl.SSLContext)
            with pytest.raises(ValueError, match="server_hostname"):
                await tlssep.aio.open_connection(*address, server_hostname="")
            with pytest.raises(tlssep.Error, match="empty"):
                await tlssep.aio.open_connection(*address, ca=b"")

    caplog.set_level(logging.INFO)
    run(main())


def test_a_server_that_cannot_begin_a_handshake_logs_an_error(caplog):
    async def main():
        async with await tlssep.aio.create_server(asyncio.Protocol, *LOOPBACK, ca=b"") as server:
            with pytest.raises(tlssep.Error):
                await tlssep.aio.open_connection(*server.sockets[0].getsockname())

    run(main())
    assert [(each.levelname, "empty" in each.message) for each in caplog.records] == [
        ("ERROR", True)
    ]


def test_a_handshake_times_out_or_is_cancelled():
    async def main(address):
        with pytest.raises(tlssep.Timeout):
            await tlssep.aio.open_connection(*address, handshake_timeout=0.1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(tlssep.aio.open_connection(*address), 0.2)

    with socket.create_server(LOOPBACK) as mute:
        run(main(mute.getsockname()))
        for _ in range(2):
            with mute.accept()[0] as sock:
                sock.settimeout(10)
                read_to_end(sock)  # It ends, so the client has let go of its socket.


def test_a_handshake_times_out_beside_a_stopped_worker(policy):
    config = policy()
    with tlssep.create_server(LOOPBACK) as listener:
        with stopped(decorator_processes(config.path, "worker")[0]), pytest.raises(tlssep.Timeout):
            run(tlssep.aio.open_connection(*listener.getsockname(), handshake_timeout=0.1))


def test_buffered_protocols_each_have_their_own_context():
    variable = contextvars.ContextVar("received", default=b"")

    class Collector(asyncio.BufferedProtocol):
        buffer = bytearray(3)

        def connection_made(self, transport):
            self.transport = transport

        def get_buffer(self, hint):
            return self.buffer

        def buffer_updated(self, count):
            variable.set(variable.get() + self.buffer[:count])

        def eof_received(self):
            self.transport.write(variable.get())

    async def main():
        async with await tlssep.aio.create_server(Collector, *LOOPBACK) as server:
            for message in (b"the first message", b"the second"):
                reader, writer = await tlssep.aio.open_connection(*server.sockets[0].getsockname())
                writer.write(message)
                writer.write_eof()
                assert await reader.read() == message

    run(main())


def test_closed_loops_give_their_sets_back(cleanup):
    """A process has 64 sets. These loops even leave their connections open."""
    gc.disable()
    cleanup.callback(gc.enable)
    for _ in range(70):
        run(connect())
