"""The asyncio transport. Each event loop has one set, and watches only that."""

from __future__ import annotations

import asyncio
import contextvars
import socket
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import Error
from ._start import Facts, Options, peer_address

READ_SIZE = 256 * 1024

# By the id of the loop, whose reader keeps each alive.
pollers: weakref.WeakValueDictionary[int, Poller] = weakref.WeakValueDictionary()


class Poller:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.set, fd = _native.open_set()
        self.transports: dict[int, Transport] = {}
        self._turn_due = False
        loop.add_reader(fd, self._serve)

    def discard(self) -> None:
        for transport in self.transports.values():
            transport.connection.cancel()
            transport.connection.close()
        self.set = None

    def _serve(self) -> None:
        """The set wakes us only once we have found it empty. Until then we take turns."""
        keys = _native.take_ready(self.set)
        if keys and not self._turn_due:
            self._turn_due = True
            self.loop.call_soon(self._take_turn)
        try:
            for key in keys:
                transport = self.transports.get(key)
                if transport is not None:
                    transport.context.run(transport.on_ready)
        except BaseException:
            # The loop may run again after Ctrl-C, and the set would not repeat these events.
            for transport in self.transports.values():
                transport.call_soon(transport.on_ready)
            raise

    def _take_turn(self) -> None:
        self._turn_due = False
        self._serve()


def poller_of(loop: asyncio.AbstractEventLoop) -> Poller:
    poller = pollers.get(id(loop))
    if poller is None:
        # A process has few sets, so those of closed loops cannot wait for the collector.
        for reference in pollers.valuerefs():
            other = reference()
            if other is not None and other.loop.is_closed():
                other.discard()
        poller = Poller(loop)
        pollers[id(loop)] = poller
    return poller


class Transport(asyncio.transports._FlowControlMixin):
    """Makes its protocol once the peer is verified. outcome then gets None, or else the failure."""

    _protocol: Any = None

    # These come from the base class, which keeps the limits of the write buffer.
    _loop: asyncio.AbstractEventLoop
    _extra: dict[str, Any]
    _maybe_pause_protocol: Callable[[], None]
    _maybe_resume_protocol: Callable[[], None]

    def __init__(
        self,
        sock: socket.socket,
        options: Options,
        name: str | None,
        make_protocol: Callable[[], asyncio.BaseProtocol],
        outcome: asyncio.Future[Exception | None],
    ) -> None:
        loop = outcome.get_loop()
        super().__init__({"peername": peer_address(sock), "sockname": sock.getsockname()}, loop)
        self.context = contextvars.copy_context()
        self._make_protocol = make_protocol
        self._outcome = outcome

        self._reading = False  # The protocol wants data now.
        self._writing = True  # Neither write_eof() nor close() has been called.
        self._closing = False  # close() has been called, or the connection has ended.
        self._closed = False
        self.peer_has_ended = False
        self.ends_cleanly = True  # or else close() cuts the stream after the last byte
        self._backlog: deque[memoryview] = deque()  # The library has had no room for this.
        self._backlog_size = 0

        self._poller = poller_of(loop)
        self.connection = options.start(sock, name, self._poller.set, id(self))
        self._poller.transports[id(self)] = self
        # This asks for the result of the handshake even if the worker is stuck.
        self._timer = loop.call_later(options.patience, self.on_ready, context=self.context)

    def call_soon(self, callback: Callable[..., object], *args: object) -> None:
        self._loop.call_soon(callback, *args, context=self.context)

    def on_ready(self) -> None:
        try:
            if self._protocol is None:
                self._finish_handshake()
            if self._backlog:
                self._send_backlog()
            # The set reports us again only after a read has found nothing. Two reads are our share.
            for _ in range(2):
                if not self._reading or not self._read():
                    return
            self.call_soon(self.on_ready)
        except Exception as error:
            if not isinstance(error, Error):
                report = {"message": "a protocol's callback failed", "exception": error}
                self._loop.call_exception_handler(report)
            self._end(error)

    def _finish_handshake(self) -> None:
        if self._closed or self._outcome.cancelled() or self.connection.handshake() is None:
            return
        self._timer.cancel()
        self._extra["tlssep"] = Facts(self.connection)
        self.set_protocol(self._make_protocol())
        self._reading = True
        self._outcome.set_result(None)
        self._protocol.connection_made(self)

    def _read(self) -> bool:
        """Returns whether there was data."""
        count: int | None = None
        if self._fills_buffers:
            count = self.connection.recv_into(self._protocol.get_buffer(-1))
            if count:
                self._protocol.buffer_updated(count)
        elif (data := self.connection.recv(READ_SIZE)) is not None:
            count = len(data)
            if count:
                self._protocol.data_received(data)
        if count == 0:
            self._reading = False
            self.peer_has_ended = True
            if not self._protocol.eof_received():
                self.close()
        return bool(count)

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
            self.connection.cancel()
        self.connection.close()
        if self._protocol is not None:
            self.call_soon(self._protocol.connection_lost, error)
            self.call_soon(self.set_protocol, asyncio.Protocol())  # This breaks the cycle.
        elif not self._outcome.done():
            self._outcome.set_result(error)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._closing:
            return
        if not self._writing:
            raise RuntimeError("Cannot call write() after write_eof()")
        if type(data) is not bytes:
            data = memoryview(data).tobytes()  # The caller may change its buffer.
        sent = 0
        try:
            if not self._backlog:
                sent = self.connection.send(data) or 0
        except Error as error:
            self._end(error)
            return
        if sent < len(data):
            self._backlog.append(memoryview(data)[sent:])
            self._backlog_size += len(data) - sent
            self._maybe_pause_protocol()

    def _send_backlog(self) -> None:
        while self._backlog:
            sent = self.connection.send(self._backlog[0])
            if sent is None:
                break
            self._backlog_size -= sent
            rest = self._backlog.popleft()[sent:]
            if rest:
                self._backlog.appendleft(rest)
        self._finish_writing()
        self._maybe_resume_protocol()

    def _finish_writing(self) -> None:
        if self._writing or self._backlog:
            return
        if self._closing:
            self._end(None, clean=self.ends_cleanly)
            return
        try:
            self.connection.shutdown()
        except Error as error:
            self._end(error)

    def write_eof(self) -> None:
        self._writing = False
        self._finish_writing()

    def close(self) -> None:
        self._closing = True
        self._reading = False
        self.write_eof()

    def abort(self) -> None:
        self._end(None)

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        if not (self._reading or self.peer_has_ended or self._closing):
            self._reading = True
            self.call_soon(self.on_ready)

    def is_reading(self) -> bool:
        return self._reading

    def is_closing(self) -> bool:
        return self._closing

    def can_write_eof(self) -> bool:
        return True

    def get_write_buffer_size(self) -> int:
        return self._backlog_size

    def get_protocol(self) -> Any:
        return self._protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol
        self._fills_buffers = isinstance(protocol, asyncio.BufferedProtocol)
