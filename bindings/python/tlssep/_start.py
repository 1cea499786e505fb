"""What sockets and asyncio share: the decorator, and a connection's options and facts."""

from __future__ import annotations

import socket

from . import _native

TYPE_CHECKING = False  # Importing typing would slow every program's start.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal, TypedDict

    class Keywords(TypedDict, total=False):
        alpn: Sequence[str]
        identity: str | None
        client_certificate: Literal["required", "optional"] | None
        require_tls13: bool
        ca: bytes | None
        crl: bytes | None
        pins: Sequence[str]
        handshake_timeout: float


# The flags of tlssep_options_t.
SERVER = 1 << 0
CLIENT_CERTIFICATE = {None: 0, "required": 1 << 2, "optional": 1 << 3}
TLS13 = 1 << 5

_chosen: tuple[str | None, int] = (None, 0)


def init(*, profile: str | None = None, lanes: int = 1) -> None:
    """Starts the decorator now, with the process's present rights."""
    global _chosen
    if _native.is_running():
        raise RuntimeError("the decorator is already running: call init() before any connection")
    _chosen = (profile, lanes)
    need_decorator()


def need_decorator() -> None:
    if not _native.is_running():
        _native.init(*_chosen)


def milliseconds(seconds: float) -> int:
    """Rounds up, because 0 means the default, or no waiting."""
    return int(min(seconds * 1000 + 1, 2**31 - 1))


def join(separator: str, items: Sequence[str]) -> str | None:
    if isinstance(items, str):
        raise TypeError(f"{items!r} must be in a list")
    if any(not item or separator in item for item in items):
        raise ValueError(f"an item of {items!r} is empty or contains {separator!r}")
    return separator.join(items) or None


class Options:
    def __init__(
        self,
        server_side: bool,
        *,
        alpn: Sequence[str] = (),
        identity: str | None = None,
        client_certificate: Literal["required", "optional"] | None = None,
        require_tls13: bool = False,
        ca: bytes | None = None,
        crl: bytes | None = None,
        pins: Sequence[str] = (),
        handshake_timeout: float = 30,
    ) -> None:
        if client_certificate not in CLIENT_CERTIFICATE:
            raise ValueError('client_certificate is "required", "optional" or None')
        if not handshake_timeout > 0:
            raise ValueError("handshake_timeout must be positive")
        flags = CLIENT_CERTIFICATE[client_certificate]
        if server_side:
            flags |= SERVER
        if require_tls13:
            flags |= TLS13
        limit = milliseconds(handshake_timeout)
        self._fields = (flags, limit, join(",", alpn), identity, join(";", pins), ca, crl)
        self._identity = identity
        # A stuck worker wakes nobody. After this long, the library itself reports the time-out.
        self.patience = handshake_timeout + 2

    def check_identity(self) -> None:
        """Lets a server with no usable key fail as it starts."""
        need_decorator()
        _native.check_identity(self._identity)

    def start(
        self, sock: socket.socket, name: str | None, set: object = None, key: int = 0
    ) -> _native.Connection:
        """Takes the socket, and begins a handshake with the peer of that name."""
        if name is not None and not name.isascii():
            name = name.encode("idna").decode()  # as the socket module does to look it up
        need_decorator()
        connection = _native.Connection()
        connection.start(sock, name, set, key, *self._fields)
        return connection


def peer_address(sock: socket.socket) -> Any:
    """A peer that has already reset has none. The handshake reports that."""
    try:
        return sock.getpeername()
    except OSError:
        return None


class Facts:
    """What the handshake has established. The numbers are those of tlssep_info_t."""

    def __init__(self, connection: _native.Connection) -> None:
        def text(fact: int) -> str | None:
            return connection.info(fact).decode(errors="surrogateescape") or None

        self.version = text(0)
        self.cipher = text(1)
        self.group = text(2)
        self.alpn = text(3)
        self.server_name = text(4)
        self.peer_name = text(5)
        self.methods = text(6)
        self.resumed = text(7) == "yes"
        self.mode = text(10)
        self.peer_chain = connection.info(11)
        self.channel_binding = connection.info(12)
        self.peer_subject = text(14)
        self.peer_common_name = text(15)
        self.peer_serial = text(16)
        self.peer_names = (text(17) or "").split("\n")[:-1]

    def __repr__(self) -> str:
        return f"<tlssep.Facts {vars(self)}>"
