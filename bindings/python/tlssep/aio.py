"""The asyncio functions of the same names, over TLS. asyncio still connects and listens."""

from __future__ import annotations

import asyncio
import errno
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ._errors import TruncatedError
from ._start import Options
from ._transport import Transport

P = TypeVar("P", bound=asyncio.BaseProtocol)
Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None] | None]


def _take_options(server_side: bool, keywords: dict[str, Any]) -> Options:
    if "ssl" in keywords:
        raise TypeError("tlssep does the TLS, so there is no ssl argument")
    ours = keywords.keys() & inspect.signature(Options).parameters.keys()
    return Options(server_side, **{name: keywords.pop(name) for name in ours})


class _Handover(asyncio.Protocol):
    """Takes a new socket away from asyncio, which has not yet read from it."""

    transport: Transport | None = None

    def __init__(self, options: Options, name: str | None, factory: Callable[[], Any]) -> None:
        self._arguments = (options, name, factory)
        self.outcome: asyncio.Future[Exception | None] = asyncio.Future()

    def connection_made(self, plain: Any) -> None:
        try:
            if not self.outcome.cancelled():
                with plain.get_extra_info("socket").dup() as sock:
                    self.transport = Transport(sock, *self._arguments, self.outcome)
        except Exception as error:
            self.outcome.set_result(error)
        plain.abort()

    def log_failure(self, _: object) -> None:
        if self.outcome.result() is not None:
            level = logging.INFO if self.transport else logging.ERROR  # Then the fault is ours.
            logging.getLogger("tlssep").log(level, "a handshake failed: %s", self.outcome.result())


async def create_connection(
    protocol_factory: Callable[[], P],
    host: Any = None,
    port: Any = None,
    *,
    server_hostname: str | None = None,
    **keywords: Any,
) -> tuple[asyncio.Transport, P]:
    """Verifies the server as server_hostname, or else as host."""
    name = host if server_hostname is None else server_hostname
    if not name:
        raise ValueError("a client needs a server_hostname")
    protocol = protocol_factory()
    handover = _Handover(_take_options(False, keywords), name, lambda: protocol)
    try:
        await asyncio.get_running_loop().create_connection(lambda: handover, host, port, **keywords)
        error = await handover.outcome
    except BaseException:
        handover.outcome.cancel()
        if handover.transport:
            handover.transport.abort()
        raise
    if error is not None:
        raise error
    assert handover.transport
    return handover.transport, protocol


async def create_server(
    protocol_factory: Callable[[], asyncio.BaseProtocol],
    host: Any = None,
    port: Any = None,
    **keywords: Any,
) -> asyncio.Server:
    """Makes a protocol for each client whose handshake succeeds, and logs the others."""
    options = _take_options(True, keywords)
    options.check_identity()

    def accept() -> _Handover:
        handover = _Handover(options, None, protocol_factory)
        handover.outcome.add_done_callback(handover.log_failure)
        return handover

    return await asyncio.get_running_loop().create_server(accept, host, port, **keywords)


class _Reader(asyncio.StreamReader):
    """Raises a failure only after the data before it, which asyncio's own reader drops."""

    _failure: Exception | None = None
    _waiter: asyncio.Future[None] | None
    _transport: Transport

    def feed_eof(self) -> None:
        """asyncio calls this after our own close too, which is no clean end of the peer's data."""
        if self._transport.peer_has_ended:
            super().feed_eof()
        else:
            self.set_exception(TruncatedError(errno.ECONNRESET, "closed before the peer had ended"))

    def set_exception(self, exc: Exception) -> None:
        self._failure = exc
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_exception(exc)

    def exception(self) -> Any:
        return self._failure

    def _wait_for_data(self, caller: str) -> Any:
        if self._failure is not None:
            raise self._failure
        return super()._wait_for_data(caller)  # type: ignore[misc]


class _Writer(asyncio.StreamWriter):
    _transport: Transport
    _loop: asyncio.AbstractEventLoop

    def __del__(self, warnings: Any = None) -> None:
        """Nobody has said that the stream is complete. asyncio would end it cleanly."""
        if not self.is_closing() and not self._loop.is_closed():
            self._transport.ends_cleanly = False
            self.close()


async def open_connection(
    host: Any = None, port: Any = None, *, limit: int = 2**16, **keywords: Any
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    reader = _Reader(limit)
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await create_connection(lambda: protocol, host, port, **keywords)
    return reader, _Writer(transport, protocol, reader, asyncio.get_running_loop())


async def start_server(
    handler: Handler, host: Any = None, port: Any = None, *, limit: int = 2**16, **keywords: Any
) -> asyncio.Server:
    """If the handler fails, its client sees a cut stream."""

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.__class__ = _Writer  # asyncio has no way to choose the class.
        try:
            result = handler(reader, writer)
            if inspect.isawaitable(result):
                await result
        except BaseException:
            if not writer.is_closing():
                writer.transport.abort()
            raise

    def make_protocol() -> asyncio.StreamReaderProtocol:
        return asyncio.StreamReaderProtocol(_Reader(limit), handle)

    return await create_server(make_protocol, host, port, **keywords)
