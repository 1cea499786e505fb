"""The library's failures as exceptions."""

import errno


class Error(OSError):
    """strerror is the cause, and status is the name of a TLSSEP_STATUS_ value, such as "DENIED"."""

    status: str


class Timeout(Error, TimeoutError):
    """A time limit ran out."""

    status = "TIMEOUT"


class TruncatedError(Error, ConnectionResetError):
    """The stream was cut, so what has been read may be incomplete."""

    status = "TRUNCATED"


class ClosedError(Error, BrokenPipeError):
    """Nothing more can be written."""


class UntrustedError(Error):
    """The peer's certificate is missing or fails the policy."""


# In the order of tlssep_status_t.
STATUSES: list[tuple[str, type[Error], int]] = [
    ("OK", Error, 0),
    ("AGAIN", Error, errno.EAGAIN),
    ("TIMEOUT", Timeout, errno.ETIMEDOUT),
    ("TRUNCATED", TruncatedError, errno.ECONNRESET),
    ("CLOSED", ClosedError, errno.EPIPE),
    ("UNTRUSTED", UntrustedError, errno.EACCES),
    ("REFUSED", Error, errno.ECONNABORTED),
    ("PROTOCOL", Error, errno.EPROTO),
    ("NETWORK", Error, errno.EHOSTUNREACH),
    ("NAME", Error, errno.EINVAL),
    ("CONFIG", Error, errno.EINVAL),
    ("IDENTITY", Error, errno.ENOKEY),
    ("DENIED", Error, errno.EACCES),
    ("ISOLATION", Error, errno.EPERM),
    ("FILE", Error, errno.EIO),
    ("LIMIT", Error, errno.ENOBUFS),
    ("DIED", Error, errno.ECONNABORTED),
    ("LOST", Error, errno.ECONNABORTED),
    ("VERSION", Error, errno.EPROTO),
    ("FORKED", Error, errno.EBADF),
    ("ABSENT", Error, errno.ENODATA),
    ("INVALID", Error, errno.EINVAL),
    ("SYSTEM", Error, errno.EIO),
    ("CANCELLED", Error, errno.ECANCELED),
]


def make_error(status: int, cause: str) -> Error:
    """The extension calls this. A newer library may have a status that is not in the table."""
    name, kind, number = str(status), Error, errno.EIO
    if status < len(STATUSES):
        name, kind, number = STATUSES[status]
    error = kind(number, cause)
    error.status = name
    return error
