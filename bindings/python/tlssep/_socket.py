"""Connections and listeners that behave like those of the socket module."""

from __future__ import annotations

import errno
import socket
import time
from select import POLLIN, POLLOUT

from ._errors import Timeout
from ._start import Facts, Options, milliseconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self, TypeVar, Unpack

    from _typeshed import ReadableBuffer, WriteableBuffer

    from ._start import Keywords

    T = TypeVar("T")

# The decorator enforces the limit on a handshake. We step in this many seconds later.
HANDSHAKE_GRACE = 1


def deadline_in(seconds: float | None) -> float:
    if seconds is None:
        return float("inf")
    return time.monotonic() + seconds


class Socket:
    """
    One TLS connection. It is no socket.socket, so that no inherited method can reach the network
    without TLS.
    """

    def __init__(self, sock: socket.socket, options: Options, name: str | None) -> None:
        with sock:
            self.family, self.type = sock.family, sock.type
            self._timeout = sock.gettimeout()
            self._local_address = sock.getsockname()
            self._peer_address = peer_address(sock)
            self._connection = options.start(sock, name)
        self._handshake_deadline = deadline_in(options.handshake_timeout + HANDSHAKE_GRACE)
        self._established = False
        self._closed = False
        self._io_refs = 0  # counts the files of makefile(), which keep the connection open

    def _repeat(self, events: int, deadline: float, call: Callable[..., T | None], *args: Any) -> T:
        """Makes a non-blocking call until it has a result, and waits in between."""
        while True:
            if self.fileno() < 0:
                raise OSError(errno.EBADF, "the socket is closed")
            result = call(*args)
            if result is not None:
                return result
            if self._timeout == 0:
                raise BlockingIOError(errno.EAGAIN, "the call would block")
            until = deadline
            if not self._established:
                if self._connection.handshake() is not None:
                    self._established = True
                    continue
                until = min(deadline, self._handshake_deadline)
            left = until - time.monotonic()
            if left <= 0:
                raise Timeout(errno.ETIMEDOUT, "timed out")
            self._connection.wait(events, milliseconds(left))

    def _call(self, events: int, call: Callable[..., T | None], *args: Any) -> T:
        return self._repeat(events, deadline_in(self._timeout), call, *args)

    def do_handshake(self) -> None:
        """Waits for the handshake. Every call that needs it does so too."""
        self._call(POLLIN, self._connection.handshake)

    def facts(self) -> Facts:
        self.do_handshake()
        return Facts(self._connection)

    def selected_alpn_protocol(self) -> str | None:
        return self.facts().alpn

    def recv(self, size: int) -> bytes:
        """Gives b"" only at a clean end. A cut stream raises TruncatedError."""
        if size < 0:
            raise ValueError("negative buffersize in recv")
        if size == 0:
            return b""
        return self._call(POLLIN, self._connection.recv, size)

    def recv_into(self, buffer: WriteableBuffer, nbytes: int = 0) -> int:
        with memoryview(buffer).cast("B") as whole:
            if not 0 <= nbytes <= len(whole):
                raise ValueError("nbytes is negative, or larger than the buffer")
            if not whole:
                return 0
            with whole[: nbytes or None] as part:
                return self._call(POLLIN, self._connection.recv_into, part)

    def send(self, data: ReadableBuffer) -> int:
        return self._call(POLLOUT, self._connection.send, data)

    def sendall(self, data: ReadableBuffer) -> None:
        """The time-out is for the whole call."""
        deadline = deadline_in(self._timeout)
        with memoryview(data).cast("B") as whole:
            sent = 0
            while sent < len(whole):
                with whole[sent:] as rest:
                    sent += self._repeat(POLLOUT, deadline, self._connection.send, rest)

    def flush(self) -> None:
        """Waits until all that was sent has reached the kernel, and raises if it cannot."""
        self._call(POLLOUT, self._connection.flush)

    def shutdown(self, how: int) -> None:
        """Ends our half cleanly. SHUT_RDWR also makes calls fail, those that are blocked too."""
        if how not in (socket.SHUT_WR, socket.SHUT_RDWR):
            raise OSError(errno.EOPNOTSUPP, "TLS can shut down only SHUT_WR or SHUT_RDWR")
        if how == socket.SHUT_WR:
            self._call(POLLOUT, self._connection.shutdown)
            return
        try:
            self._connection.shutdown()
        finally:
            self._connection.cancel()

    def close(self) -> None:
        """Ends the stream cleanly and returns at once. The decorator sends what is left."""
        self._closed = True
        if self._io_refs == 0:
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
        """For select, poll and selectors. Never read, write or close it."""
        return self._connection.fileno()

    def settimeout(self, seconds: float | None) -> None:
        if seconds is not None and not seconds >= 0:
            raise ValueError("Timeout value out of range")
        self._timeout = seconds

    def gettimeout(self) -> float | None:
        return self._timeout

    def setblocking(self, blocking: bool) -> None:
        self.settimeout(None if blocking else 0.0)

    def getblocking(self) -> bool:
        return self._timeout != 0

    def getsockname(self) -> Any:
        return self._local_address

    def getpeername(self) -> Any:
        return self._peer_address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """After an exception, the peer must not take what it has for the whole."""
        if kind is None:
            self.close()
        else:
            self.abort()


def peer_address(sock: socket.socket) -> Any:
    """A peer that has already reset has none. The handshake reports that."""
    try:
        return sock.getpeername()
    except OSError:
        return None


class Listener:
    """Accepts TLS connections on socket, which is an ordinary listening socket."""

    def __init__(self, sock: socket.socket, **options: Unpack[Keywords]) -> None:
        self._options = Options(True, **options)
        self._options.check_identity()
        self.socket = sock

    def accept(self) -> tuple[Socket, Any]:
        """Does not wait for the handshake, so a slow or hostile client holds up no other."""
        sock, address = self.socket.accept()
        return Socket(sock, self._options, None), address

    def fileno(self) -> int:
        return self.socket.fileno()

    def getsockname(self) -> Any:
        return self.socket.getsockname()

    def settimeout(self, seconds: float | None) -> None:
        self.socket.settimeout(seconds)

    def setblocking(self, blocking: bool) -> None:
        self.socket.setblocking(blocking)

    def close(self) -> None:
        self.socket.close()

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
    """Takes over a connected socket and its time-out. A blocking client waits for the handshake."""
    if not isinstance(sock, socket.socket) or hasattr(sock, "do_handshake"):
        raise TypeError("wrap_socket takes a plain socket.socket: there is no TLS inside TLS")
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
    """Connects to (host, port), and verifies the server as server_hostname or else as host."""
    if timeout is None:
        timeout = socket.getdefaulttimeout()
    host: Any = address[0]
    if server_hostname is None:
        server_hostname = host
    if host.isascii():
        host = host.encode()  # A str would load the IDNA codec, which takes milliseconds.
    with socket.create_connection((host, address[1]), timeout, source_address) as sock:
        return wrap_socket(sock, server_hostname, **options)


def create_server(
    address: tuple[str, int],
    *,
    family: int = socket.AF_INET,
    backlog: int | None = None,
    reuse_port: bool = False,
    dualstack_ipv6: bool = False,
    **options: Unpack[Keywords],
) -> Listener:
    """Like socket.create_server(). The policy supplies the certificate and the key."""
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
