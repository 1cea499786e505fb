"""The asyncio transport. Each event loop has one set, and watches only that set's descriptor."""

from __future__ import annotations

import asyncio
import contextvars
import errno
import socket
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import Error, Timeout
from ._socket import HANDSHAKE_GRACE, peer_address
from ._start import Facts, Options

READ_SIZE = 256 * 1024
HIGH_WATER = 64 * 1024


class Poller:
    """The loop keeps this alive through its reader, so closing the loop frees the set."""

    _by_loop: weakref.WeakValueDictionary[int, Poller] = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, loop: asyncio.AbstractEventLoop) -> Poller:
        poller = cls._by_loop.get(id(loop))
        if poller is None:
            # A process has few sets, so those of closed loops cannot wait for the collector.
            for reference in cls._by_loop.valuerefs():
                other = reference()
                if other is not None and other.loop.is_closed():
                    other._discard()
            poller = cls(loop)
            cls._by_loop[id(loop)] = poller
        return poller

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.set = _native.open_set()
        self.transports: dict[int, Transport] = {}
        self._turn_due = False
        loop.add_reader(self.set.fileno(), self._serve)

    def _discard(self) -> None:
        for transport in list(self.transports.values()):
            transport._connection.cancel()
            transport._connection.close()
        self.transports.clear()
        self.set.close()

    def _serve(self) -> None:
        """The set wakes us only once we have found it empty. Until then we take turns."""
        keys = self.set.take()
        if keys and not self._turn_due:
            self._turn_due = True
            self.loop.call_soon(self._take_turn)
        find = self.transports.get
        try:
            for key in keys:
                transport = find(key)
                if transport is not None:
                    transport._context.run(transport._on_ready)
        except BaseException:
            # The loop may run again after Ctrl-C, and the set would not repeat these events.
            for transport in filter(None, map(find, keys)):
                transport._call_soon(transport._on_ready)
            raise

    def _take_turn(self) -> None:
        self._turn_due = False
        self._serve()


class Transport(asyncio.Transport):
    """
    Makes its protocol once the peer is verified. on_handshake then gets None, or else the failure.
    """

    _protocol: Any = None

    def __init__(
        self,
        sock: socket.socket,
        options: Options,
        name: str | None,
        protocol_factory: Callable[[], asyncio.BaseProtocol],
        on_handshake: Callable[[Exception | None], None],
    ) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._poller = Poller.of(self._loop)
        self._context = contextvars.copy_context()
        self._info = {"peername": peer_address(sock), "sockname": sock.getsockname()}
        self._protocol_factory = protocol_factory
        self._on_handshake = on_handshake
        self._fills_buffers = False

        self._reading = False  # the protocol wants data now
        self.peer_has_ended = False
        self._writing = True  # neither write_eof() nor close() has been called
        self._closing = False
        self._closed = False

        self._backlog: deque[memoryview] = deque()  # what the library has had no room for
        self._backlog_size = 0
        self._low_water, self._high_water = HIGH_WATER // 4, HIGH_WATER
        self._writing_paused = False

        self._connection = options.start(sock, name, self._poller.set, id(self))
        self._poller.transports[id(self)] = self
        self._timer = self._loop.call_later(
            options.handshake_timeout + HANDSHAKE_GRACE,
            self._end,
            Timeout(errno.ETIMEDOUT, "the handshake timed out"),
        )

    def _on_ready(self) -> None:
        """Every request passes through here, so the usual case takes few steps."""
        try:
            if self._protocol is None and not self._closed:
                self._finish_handshake()
            if self._backlog:
                self._send_backlog()

            # The set reports us again only once a read has found nothing. If two reads both
            # find data, the other connections get their turn first.
            for _ in (1, 2):
                if not self._reading:
                    return
                if self._fills_buffers:
                    if not self._read_into_buffer():
                        return
                    continue
                data = self._connection.recv(READ_SIZE)
                if data is None:
                    return
                if data:
                    self._protocol.data_received(data)
                else:
                    self._on_clean_end()
            self._call_soon(self._on_ready)
        except Error as error:
            self._end(error)
        except Exception as error:
            message = "a protocol's callback failed"
            self._loop.call_exception_handler(
                {"message": message, "exception": error, "protocol": self._protocol}
            )
            self._end(error)

    def _call_soon(self, callback: Callable[..., object], *args: object) -> None:
        self._loop.call_soon(callback, *args, context=self._context)

    def _finish_handshake(self) -> None:
        if self._connection.handshake() is None:
            return
        self._timer.cancel()
        self._info["tlssep"] = Facts(self._connection)
        self.set_protocol(self._protocol_factory())
        self._reading = True
        self._on_handshake(None)
        self._protocol.connection_made(self)

    def _end(self, error: Exception | None, *, clean: bool = False) -> None:
        if self._closed:
            return
        self._closing = self._closed = True
        self._reading = self._writing = False
        self._backlog.clear()
        self._backlog_size = 0
        self._timer.cancel()
        self._poller.transports.pop(id(self), None)
        if not clean:
            self._connection.cancel()
        self._connection.close()
        if self._protocol is None:
            self._on_handshake(error or ConnectionAbortedError("the handshake was aborted"))
        else:
            self._call_soon(self._report_end, error)

    def _report_end(self, error: Exception | None) -> None:
        protocol, self._protocol = self._protocol, asyncio.Protocol()  # breaks the cycle
        protocol.connection_lost(error)

    # Reading

    def _read_into_buffer(self) -> bool:
        count = self._connection.recv_into(self._protocol.get_buffer(-1))
        if count is None:
            return False
        if count > 0:
            self._protocol.buffer_updated(count)
        else:
            self._on_clean_end()
        return True

    def _on_clean_end(self) -> None:
        self._reading = False
        self.peer_has_ended = True
        if not self._protocol.eof_received():
            self.close()

    def is_reading(self) -> bool:
        return self._reading

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        if not (self._reading or self.peer_has_ended or self._closing):
            self._reading = True
            self._call_soon(self._on_ready)

    # Writing

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._writing:
            if self._closing:
                return
            raise RuntimeError("Cannot call write() after write_eof()")
        if type(data) is not bytes:
            data = memoryview(data).cast("B")
        sent = 0
        if not self._backlog:
            try:
                sent = self._connection.send(data) or 0
            except Error as error:
                self._end(error)
                return
        if sent < len(data):
            self._keep(memoryview(data)[sent:])

    def _keep(self, rest: memoryview) -> None:
        if not isinstance(rest.obj, bytes):
            rest = memoryview(bytes(rest))  # The caller may change its buffer.
        self._backlog.append(rest)
        self._backlog_size += len(rest)
        self._pause_if_full()

    def _pause_if_full(self) -> None:
        if self._backlog_size > self._high_water and not self._writing_paused:
            self._writing_paused = True
            self._protocol.pause_writing()

    def _send_backlog(self) -> None:
        while self._backlog:
            sent = self._connection.send(self._backlog[0])
            if sent is None:
                break
            self._backlog_size -= sent
            rest = self._backlog.popleft()[sent:]
            if rest:
                self._backlog.appendleft(rest)
        if not self._backlog and not self._writing:
            self._finish_writing()
        if self._writing_paused and self._backlog_size <= self._low_water:
            self._writing_paused = False
            self._protocol.resume_writing()

    def _finish_writing(self) -> None:
        if self._closing:
            self._end(None, clean=True)
            return
        try:
            self._connection.shutdown()
        except Error as error:
            self._end(error)

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        if self._writing:
            self._writing = False
            if not self._backlog:
                self._finish_writing()

    def get_write_buffer_size(self) -> int:
        return self._backlog_size

    def get_write_buffer_limits(self) -> tuple[int, int]:
        return self._low_water, self._high_water

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        if high is None:
            high = HIGH_WATER if low is None else 4 * low
        if low is None:
            low = high // 4
        if not high >= low >= 0:
            raise ValueError(f"high ({high}) must be >= low ({low}) must be >= 0")
        self._low_water, self._high_water = low, high
        self._pause_if_full()

    # The rest of the interface

    def close(self) -> None:
        """Sends all that was written, and ends the stream cleanly."""
        self._closing = True
        self._reading = self._writing = False
        if not self._backlog:
            self._finish_writing()

    def abort(self) -> None:
        """The peer sees a cut stream."""
        self._end(None)

    def is_closing(self) -> bool:
        return self._closing

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._info.get(name, default)

    def get_protocol(self) -> asyncio.BaseProtocol:
        protocol: asyncio.BaseProtocol = self._protocol
        return protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol
        self._fills_buffers = isinstance(protocol, asyncio.BufferedProtocol)
