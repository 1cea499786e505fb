"""The library's failures as exceptions."""

import errno


class Error(OSError):
    """strerror is the cause, and status names a TLSSEP_STATUS_ value, such as "DENIED"."""

    status: str


class Timeout(Error, TimeoutError):
    status = "TIMEOUT"


class TruncatedError(Error, ConnectionResetError):
    status = "TRUNCATED"


class ClosedError(Error, BrokenPipeError):
    status = "CLOSED"


class UntrustedError(Error):
    status = "UNTRUSTED"


# In the order of tlssep_status_t.
STATUSES = """OK AGAIN TIMEOUT TRUNCATED CLOSED UNTRUSTED REFUSED PROTOCOL NETWORK NAME CONFIG
    IDENTITY DENIED ISOLATION FILE LIMIT DIED LOST VERSION FORKED ABSENT INVALID SYSTEM
    CANCELLED""".split()

KINDS: dict[str, tuple[type[Error], int]] = {
    "TIMEOUT": (Timeout, errno.ETIMEDOUT),
    "TRUNCATED": (TruncatedError, errno.ECONNRESET),
    "CLOSED": (ClosedError, errno.EPIPE),
    "UNTRUSTED": (UntrustedError, errno.EACCES),
}


def make_error(status: int, cause: str) -> Error:
    """The extension calls this. A newer library may have more statuses."""
    name = STATUSES[status] if status < len(STATUSES) else str(status)
    kind, number = KINDS.get(name, (Error, errno.EIO))
    error = kind(number, cause)
    error.status = name
    return error
