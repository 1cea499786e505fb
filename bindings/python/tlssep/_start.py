"""What sockets and asyncio share: the decorator, the options of a connection, and its facts."""

from __future__ import annotations

import socket

from . import _native

# Importing typing would add milliseconds to the start of every program.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Literal, TypedDict

    class Keywords(TypedDict, total=False):
        """The keywords of Options, which every function that makes connections takes."""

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

MAX_MILLISECONDS = 2**31 - 1

_chosen: tuple[str | None, int] = (None, 0)


def init(*, profile: str | None = None, lanes: int = 1) -> None:
    """Starts the process's decorator now, with the rights that the process has now."""
    global _chosen
    if _native.is_running():
        raise RuntimeError("the decorator is already running: call init() before any connection")
    _chosen = (profile, lanes)
    _native.init(profile, lanes)


def terminate() -> None:
    """Cuts open connections, waits until all that was written has been sent, and ends the rest."""
    _native.terminate()


def need_decorator() -> None:
    if not _native.is_running():
        _native.init(*_chosen)


def milliseconds(seconds: float) -> int:
    """Rounds up, because the library takes 0 for its default and poll for no waiting."""
    return int(min(seconds * 1000 + 1, MAX_MILLISECONDS))


def join(what: str, separator: str, items: Sequence[str]) -> str | None:
    if isinstance(items, str):
        raise TypeError(f"{what} is a list of strings, not one string")
    if any(not item or separator in item for item in items):
        raise ValueError(f"an item of {what} is empty or contains {separator!r}")
    return separator.join(items) or None


class Options:
    """How to make connections. docs/python.md describes the keywords."""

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
        self.flags = CLIENT_CERTIFICATE[client_certificate]
        if server_side:
            self.flags |= SERVER
        if require_tls13:
            self.flags |= TLS13
        self.alpn = join("alpn", ",", alpn)
        self.pins = join("pins", ";", pins)
        self.identity, self.ca, self.crl = identity, ca, crl
        self.handshake_timeout = handshake_timeout

    def check_identity(self) -> None:
        """Lets a server with no usable key fail as it starts, and not at each client."""
        need_decorator()
        _native.check_identity(self.identity)

    def start(
        self, sock: socket.socket, name: str | None, set: _native.Set | None = None, key: int = 0
    ) -> _native.Connection:
        """Takes the socket, and begins a handshake with a peer that must have that name."""
        if name is not None and not name.isascii():
            name = name.encode("idna").decode()  # as the socket module does to look it up
        need_decorator()
        limit = milliseconds(self.handshake_timeout)
        trust = (self.pins, self.ca, self.crl)
        return _native.start(
            sock, self.flags, limit, name, self.alpn, self.identity, *trust, set, key
        )


class Facts:
    """What the handshake has established. A fact that the connection lacks is None, or empty."""

    def __init__(self, connection: _native.Connection) -> None:
        def raw(fact: int) -> bytes:
            return connection.info(fact) or b""

        def text(fact: int) -> str | None:
            return raw(fact).decode(errors="surrogateescape") or None

        # The numbers are those of tlssep_info_t.
        self.version = text(0)
        self.cipher = text(1)
        self.group = text(2)
        self.alpn = text(3)
        self.server_name = text(4)
        self.peer_name = text(5)
        self.methods = text(6)
        self.resumed = text(7) == "yes"
        self.mode = text(10)
        self.peer_chain = raw(11)
        self.channel_binding = raw(12)
        self.peer_subject = text(14)
        self.peer_common_name = text(15)
        self.peer_serial = text(16)
        self.peer_names = (text(17) or "").split("\n")[:-1]

    def __repr__(self) -> str:
        return f"<tlssep.Facts {vars(self)}>"
