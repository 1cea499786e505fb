"""Connections and listeners that behave like those of the socket module."""

from __future__ import annotations

import errno
import socket
import time
from select import POLLIN, POLLOUT

from ._errors import Timeout
from ._start import Facts, Options, milliseconds, peer_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self, TypeVar, Unpack

    from _typeshed import ReadableBuffer, WriteableBuffer

    from ._start import Keywords

    T = TypeVar("T")


class Socket:
    """It is no socket.socket, so that no inherited method can bypass TLS."""

    def __init__(self, sock: socket.socket, options: Options, name: str | None) -> None:
        with sock:
            self.family, self.type = sock.family, sock.type
            self._timeout = sock.gettimeout()
            self._local, self._peer = sock.getsockname(), peer_address(sock)
            self._connection = options.start(sock, name)
        self._patience = options.patience
        self._closed = False
        self._mid_message = False  # A sendall() has sent only a part.
        self._io_refs = 0  # The files of makefile() keep the connection open.

    def _repeat(
        self, events: int, call: Callable[..., T | None], *args: Any, began: float | None = None
    ) -> T:
        """Makes a call until it has a result, and waits in between."""
        if began is None:
            began = time.monotonic()
        while self.fileno() >= 0:
            result = call(*args)
            if result is not None:
                return result
            if self._timeout == 0:
                raise BlockingIOError(errno.EAGAIN, "the call would block")
            left = self._patience
            if self._timeout is not None:
                left = min(left, began + self._timeout - time.monotonic())
            if left <= 0:
                raise Timeout(errno.ETIMEDOUT, "timed out")
            self._connection.wait(events, milliseconds(left))
        raise OSError(errno.EBADF, "the socket is closed")

    def do_handshake(self) -> None:
        self._repeat(POLLIN | POLLOUT, self._connection.handshake)

    def facts(self) -> Facts:
        self.do_handshake()
        return Facts(self._connection)

    def selected_alpn_protocol(self) -> str | None:
        return self.facts().alpn

    def recv(self, size: int) -> bytes:
        """Gives b"" only at a clean end. A cut stream raises TruncatedError."""
        if size < 0:
            raise ValueError("negative buffersize in recv")
        return self._repeat(POLLIN, self._connection.recv, size) if size else b""

    def recv_into(self, buffer: WriteableBuffer, nbytes: int = 0) -> int:
        with memoryview(buffer).cast("B") as whole:
            if not 0 <= nbytes <= len(whole):
                raise ValueError("nbytes is negative, or larger than the buffer")
            with whole[: nbytes or None] as part:
                return self._repeat(POLLIN, self._connection.recv_into, part) if part else 0

    def send(self, data: ReadableBuffer) -> int:
        return self._repeat(POLLOUT, self._connection.send, data)

    def sendall(self, data: ReadableBuffer) -> None:
        began, sent = time.monotonic(), 0
        with memoryview(data).cast("B") as whole:
            while sent < len(whole):
                with whole[sent:] as rest:
                    sent += self._repeat(POLLOUT, self._connection.send, rest, began=began)
                self._mid_message = sent < len(whole)

    def flush(self) -> None:
        self._repeat(POLLOUT, self._connection.flush)

    def shutdown(self, how: int) -> None:
        """SHUT_RDWR also makes blocked and later calls fail."""
        if how == socket.SHUT_WR:
            self._repeat(POLLOUT, self._connection.shutdown)
        elif how == socket.SHUT_RDWR:
            try:
                if not self._mid_message:
                    self._connection.shutdown()
            finally:
                self._connection.cancel()
        else:
            raise OSError(errno.EOPNOTSUPP, "TLS can shut down only SHUT_WR or SHUT_RDWR")

    def close(self) -> None:
        """Ends the stream cleanly, unless the peer would take half a message for a whole."""
        self._closed = True
        if self._io_refs > 0:
            return
        if self._mid_message:
            self._connection.cancel()
        self._connection.close()

    def abort(self) -> None:
        """Closes, so that the peer sees a cut stream."""
        self._connection.cancel()
        self._connection.close()

    makefile = socket.socket.makefile

    def _decref_socketios(self) -> None:
        """A file of makefile() calls this as it closes."""
        self._io_refs -= 1
        if self._closed:
            self.close()

    def fileno(self) -> int:
        """For select and poll. Never read, write or close it."""
        return self._connection.fileno()

    def settimeout(self, seconds: float | None) -> None:
        if seconds is not None and not seconds >= 0:
            raise ValueError("Timeout value out of range")
        self._timeout = seconds

    def gettimeout(self) -> float | None:
        return self._timeout

    def setblocking(self, blocking: bool) -> None:
        self._timeout = None if blocking else 0.0

    def getblocking(self) -> bool:
        return self._timeout != 0

    def getsockname(self) -> Any:
        return self._local

    def getpeername(self) -> Any:
        return self._peer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """After an exception, the peer must not take a part for the whole."""
        if kind is None:
            self.close()
        else:
            self.abort()


class Listener:
    """Accepts TLS connections on socket, which is an ordinary listening socket."""

    def __init__(self, sock: socket.socket, **options: Unpack[Keywords]) -> None:
        self._options = Options(True, **options)
        self._options.check_identity()
        self.socket = sock
        self.close, self.fileno, self.getsockname = sock.close, sock.fileno, sock.getsockname
        self.setblocking, self.settimeout = sock.setblocking, sock.settimeout

    def accept(self) -> tuple[Socket, Any]:
        """Does not wait for the handshake, so a slow client holds up no other."""
        sock, address = self.socket.accept()
        return Socket(sock, self._options, None), address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def wrap_socket(
    sock: socket.socket,
    server_hostname: str | None = None,
    *,
    server_side: bool = False,
    **options: Unpack[Keywords],
) -> Socket:
    """Takes over a connected socket. A blocking client waits for the handshake."""
    if not isinstance(sock, socket.socket) or hasattr(sock, "do_handshake"):
        raise TypeError("wrap_socket takes a plain socket: there is no TLS inside TLS")
    if server_side and server_hostname is not None:
        raise ValueError("server_hostname is only for a client")
    if not server_side and not server_hostname:
        raise ValueError("a client needs the server_hostname to verify")
    wrapped = Socket(sock, Options(server_side, **options), server_hostname)
    if not server_side and wrapped.getblocking():
        try:
            wrapped.do_handshake()
        except BaseException:
            wrapped.abort()
            raise
    return wrapped


def create_connection(
    address: tuple[str, int],
    timeout: float | None = None,
    source_address: tuple[str, int] | None = None,
    *,
    server_hostname: str | None = None,
    **options: Unpack[Keywords],
) -> Socket:
    """Verifies the server as server_hostname, or else as the host."""
    host, port = address
    if timeout is None:
        timeout = socket.getdefaulttimeout()
    node: Any = host.encode() if host.isascii() else host  # A str loads the slow IDNA codec.
    with socket.create_connection((node, port), timeout, source_address) as sock:
        return wrap_socket(sock, host if server_hostname is None else server_hostname, **options)


def create_server(
    address: tuple[str, int],
    *,
    family: int = socket.AF_INET,
    backlog: int | None = None,
    reuse_port: bool = False,
    dualstack_ipv6: bool = False,
    **options: Unpack[Keywords],
) -> Listener:
    sock = socket.create_server(
        address,
        family=family,
        backlog=backlog,
        reuse_port=reuse_port,
        dualstack_ipv6=dualstack_ipv6,
    )
    try:
        return Listener(sock, **options)
    except BaseException:
        sock.close()
        raise
