"""
TLS with the keys and the verification outside the program.

This module has the sockets. See also tlssep.aio, tlssep.http and tlssep.requests.
"""

try:
    from . import _native  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"tlssep cannot load libtlssep ({error}). Install or upgrade the packages libtlssep1 and"
        " tlssep. If you have installed libtlssep from its source, run ldconfig."
    ) from error

from ._errors import ClosedError, Error, Timeout, TruncatedError, UntrustedError
from ._socket import Listener, Socket, create_connection, create_server, wrap_socket
from ._start import Facts, init, terminate

__all__ = [
    "ClosedError",
    "Error",
    "Facts",
    "Listener",
    "Socket",
    "Timeout",
    "TruncatedError",
    "UntrustedError",
    "create_connection",
    "create_server",
    "init",
    "terminate",
    "wrap_socket",
]
