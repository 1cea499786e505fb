"""Sockets with the keys and the verification outside the program. See also aio, http, requests."""

try:
    from ._native import terminate
except ImportError as error:
    raise ImportError(
        f"tlssep cannot load libtlssep ({error}). Install or upgrade the packages libtlssep1 and"
        " tlssep. If you have installed libtlssep from its source, run ldconfig."
    ) from error

from ._errors import ClosedError, Error, Timeout, TruncatedError, UntrustedError
from ._socket import Listener, Socket, create_connection, create_server, wrap_socket
from ._start import Facts, init

__all__ = [
    "ClosedError", "Error", "Facts", "Listener", "Socket", "Timeout", "TruncatedError",
    "UntrustedError", "create_connection", "create_server", "init", "terminate", "wrap_socket",
]  # fmt: skip
