"""Puts http.client, urllib and httpx on libtlssep."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack

from ._socket import wrap_socket

if TYPE_CHECKING:
    from ._start import Keywords

__all__ = ["SSLContext"]

# Settings that would narrow what the ssl module accepts. Ignoring one would weaken a program.
_NOT_OURS = {"minimum_version", "maximum_version", "verify_flags"}


class SSLContext(ssl.SSLContext):
    """For an HTTP/1.1 client that takes an ssl.SSLContext. It always verifies the server."""

    def __new__(cls, **options: Unpack[Keywords]) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, **options: Unpack[Keywords]) -> None:
        self._options = options
        self._options.setdefault("alpn", ["http/1.1"])

    def wrap_socket(  # type: ignore[override]
        self, sock: socket.socket, *, server_hostname: str | None = None
    ) -> Any:
        return wrap_socket(sock, server_hostname, **self._options)

    def set_alpn_protocols(self, alpn_protocols: Iterable[str]) -> None:
        """Does nothing: httpx could not see that HTTP/2 was chosen, so it must not be offered."""

    def load_verify_locations(
        self, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> None:
        """The server must then satisfy this file as well as the policy."""
        if capath is not None or cadata is not None:
            raise NotImplementedError("tlssep takes a program's CAs only as one file")
        self._options["ca"] = Path(cafile).read_bytes()

    def load_cert_chain(self, *args: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("the policy holds the keys: choose one with identity=")

    def set_ciphers(self, ciphers: str, /) -> NoReturn:
        raise NotImplementedError("the policy chooses the ciphers")

    def wrap_bio(self, *args: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(
            "this context needs a plain socket: it has no TLS inside TLS, and asyncio needs"
            " tlssep.aio"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _NOT_OURS:
            raise NotImplementedError(f"the policy decides on {name}")
        if name == "options" and value & (ssl.OP_NO_TLSv1_2 | ssl.OP_NO_TLSv1_3):
            raise NotImplementedError("the policy decides on the versions; see require_tls13")
        super().__setattr__(name, value)
