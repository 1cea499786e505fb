"""
The asyncio functions of the same names, over TLS.

Keywords that are not options of TLS go to asyncio, which connects or listens as it always does.
"""

from __future__ import annotations

import asyncio
import errno
import inspect
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ._errors import TruncatedError
from ._start import Options
from ._transport import Transport

__all__ = ["create_connection", "create_server", "open_connection", "start_server"]

P = TypeVar("P", bound=asyncio.BaseProtocol)
Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None] | None]

_STREAM_LIMIT = 64 * 1024
_OPTION_NAMES = set(inspect.signature(Options).parameters)
_log = logging.getLogger("tlssep")


def _take_options(server_side: bool, keywords: dict[str, Any]) -> Options:
    if "ssl" in keywords:
        raise TypeError("tlssep does the TLS, so there is no ssl argument")
    ours = keywords.keys() & _OPTION_NAMES
    return Options(server_side, **{name: keywords.pop(name) for name in ours})


class _Handover(asyncio.Protocol):
    """Takes a new socket away from asyncio, which has not yet read from it."""

    def __init__(
        self, start: Callable[[socket.socket], None], on_failure: Callable[[Exception], None]
    ) -> None:
        self._start = start
        self._on_failure = on_failure

    def connection_made(self, transport: Any) -> None:
        try:
            with transport.get_extra_info("socket").dup() as sock:
                transport.abort()
                self._start(sock)
        except Exception as error:
            transport.abort()
            self._on_failure(error)


async def create_connection(
    protocol_factory: Callable[[], P],
    host: str | None = None,
    port: int | None = None,
    *,
    server_hostname: str | None = None,
    **keywords: Any,
) -> tuple[asyncio.Transport, P]:
    """Connects, and verifies the server as server_hostname or else as host."""
    loop = asyncio.get_running_loop()
    options = _take_options(False, keywords)
    name = host if server_hostname is None else server_hostname
    if not name:
        raise ValueError("a client needs the server_hostname to verify")
    protocol = protocol_factory()
    outcome: asyncio.Future[Exception | None] = loop.create_future()
    transports: list[Transport] = []

    def on_handshake(error: Exception | None) -> None:
        if not outcome.done():
            outcome.set_result(error)

    def start(sock: socket.socket) -> None:
        if not outcome.done():
            transports.append(Transport(sock, options, name, lambda: protocol, on_handshake))

    try:
        address: Any = (host, port)
        await loop.create_connection(lambda: _Handover(start, on_handshake), *address, **keywords)
        error = await outcome
    except BaseException:
        outcome.cancel()
        for transport in transports:
            transport.abort()
        raise
    if error is not None:
        raise error
    return transports[0], protocol


async def create_server(
    protocol_factory: Callable[[], asyncio.BaseProtocol],
    host: Any = None,
    port: Any = None,
    **keywords: Any,
) -> asyncio.Server:
    """Makes a protocol for each client whose handshake succeeds, and logs the others."""
    options = _take_options(True, keywords)
    options.check_identity()

    def on_handshake(error: Exception | None) -> None:
        if error is not None:
            _log.info("a client's handshake failed: %s", error)

    def on_failure(error: Exception) -> None:
        _log.error("cannot begin a client's handshake: %s", error)

    def start(sock: socket.socket) -> None:
        Transport(sock, options, None, protocol_factory, on_handshake)

    loop = asyncio.get_running_loop()
    return await loop.create_server(lambda: _Handover(start, on_failure), host, port, **keywords)


class _Reader(asyncio.StreamReader):
    """
    Raises a failure only after the data that came before it, which asyncio's own reader drops.
    Many servers send a whole answer and then cut the stream.
    """

    _failure: Exception | None = None
    _waiter: asyncio.Future[None] | None
    _transport: Transport

    def feed_eof(self) -> None:
        """asyncio calls this after our own close too, which says nothing of the peer's data."""
        if self._transport.peer_has_ended:
            super().feed_eof()
        else:
            self.set_exception(TruncatedError(errno.ECONNRESET, "closed before the peer had ended"))

    def set_exception(self, exc: Exception) -> None:
        self._failure = exc
        if self._waiter is not None:
            super().set_exception(exc)

    def exception(self) -> Any:
        return self._failure

    def _wait_for_data(self, caller: str) -> Any:
        if self._failure is not None:
            raise self._failure
        return super()._wait_for_data(caller)  # type: ignore[misc]


async def open_connection(
    host: str | None = None, port: int | None = None, *, limit: int = _STREAM_LIMIT, **keywords: Any
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    reader = _Reader(limit)
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await create_connection(lambda: protocol, host, port, **keywords)
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


async def start_server(
    client_connected_cb: Handler,
    host: Any = None,
    port: Any = None,
    *,
    limit: int = _STREAM_LIMIT,
    **keywords: Any,
) -> asyncio.Server:
    """If the callback fails, its client sees a cut stream."""

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            result = client_connected_cb(reader, writer)
            if inspect.isawaitable(result):
                await result
        except BaseException:
            if not writer.is_closing():
                writer.transport.abort()
            raise

    def make_protocol() -> asyncio.StreamReaderProtocol:
        return asyncio.StreamReaderProtocol(_Reader(limit), handle)

    return await create_server(make_protocol, host, port, **keywords)
