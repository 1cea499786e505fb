"""A ctypes binding of tlssep.h. A call that does not give OK raises Error."""

import contextlib
import ctypes
import enum
import os
import socket
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

MAX_NAME_SIZE = 256
MAX_SUPPLIED = 500000
SERVER, NONBLOCK, CLIENT_CERT, OPTIONAL_CERT, NO_SOCKET, TLS13, EXPLAIN = (1 << n for n in range(7))
READ, WRITE, CLOSE = (1 << bit for bit in range(3))
NO_IDENTITY = 1 << 7
NAMELESS = 1 << 8
TIED = 1 << 9
FEED_END = -1
KEY_CLIENT, KEY_PSS = 1 << 0, 1 << 1
MAX_SIGNATURE_SIZE = 2048

Status = enum.IntEnum(
    "Status",
    "OK AGAIN TIMEOUT TRUNCATED CLOSED UNTRUSTED REFUSED PROTOCOL NETWORK NAME CONFIG IDENTITY "
    "DENIED ISOLATION FILE LIMIT DIED LOST VERSION FORKED ABSENT INVALID SYSTEM CANCELLED",
    start=0,
)
Mode = enum.IntEnum("Mode", "SETUID SERVICE SAME_USER")
PREFER_SERVICE = 1
Info = enum.IntEnum(
    "Info",
    "VERSION CIPHER GROUP ALPN SERVER_NAME PEER_NAME METHODS RESUMED LOCAL_ADDRESS PEER_ADDRESS "
    "MODE PEER_CHAIN CHANNEL_BINDING EXPLANATION PEER_SUBJECT PEER_COMMON_NAME PEER_SERIAL "
    "PEER_NAMES",
    start=0,
)


class Error(Exception):
    def __init__(self, status, detail):
        super().__init__(status, detail)
        self.status = status
        self.detail = detail

    def __str__(self):
        return f"{self.status.name}: {self.detail}"


class _ContextOptions(ctypes.Structure):
    _fields_ = (
        ("profile", c_char_p),
        ("lanes", c_uint),
        ("program", c_char_p),
        ("timeout", ctypes.c_ulong),
        ("log_socket", ctypes.POINTER(c_int)),
        ("flags", ctypes.c_ulong),
        ("reserved", c_void_p * 2),
    )


class _Bytes(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("size", c_size_t))


class _Options(ctypes.Structure):
    _fields_ = (
        ("flags", c_uint),
        ("handshake_timeout", c_uint),
        ("expected_name", c_char_p),
        ("server_name", c_char_p),
        ("alpn", c_char_p),
        ("identity", c_char_p),
        ("ca", _Bytes),
        ("crl", _Bytes),
        ("certificate", _Bytes),
        ("key", _Bytes),
        ("pins", c_char_p),
        ("idle_timeout", ctypes.c_ulong),
        ("resume", c_void_p),
        ("reserved", c_void_p * 6),
    )


class _Desc(ctypes.Structure):
    _fields_ = (("notificationfd", c_int), ("opaque", c_void_p))


_library = None


def load(path):
    global _library
    _library = ctypes.CDLL(str(path))
    _library.tlssep_detail.restype = c_char_p
    _library.tlssep_strerror.restype = c_char_p


def strerror(status):
    return _library.tlssep_strerror(int(status)).decode("ascii")


def _encode(value):
    return value.encode() if isinstance(value, str) else value


def _options(fields):
    fields = {name: _encode(value) for name, value in fields.items() if value is not None}
    for name, kind in _Options._fields_:
        if kind is _Bytes and name in fields:
            fields[name] = _Bytes(fields[name], len(fields[name]))
    return byref(_Options(**fields))


def _call(name, *arguments, allow=Status.OK):
    status = Status(getattr(_library, f"tlssep_{name}")(*map(_encode, arguments)))
    if status not in (Status.OK, allow):
        raise Error(status, _library.tlssep_detail().decode("ascii"))
    return status


@contextlib.contextmanager
def _environment(variables):
    saved = dict(os.environ)
    os.environ.update({name: str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update({name: saved[name] for name in variables if name in saved})


class Context:
    """Calls that take a socket.socket detach it. Keyword options are tlssep_options_t's fields."""

    def __init__(self, env=None, profile=None, lanes=0, program=None, log_socket=None, flags=0):
        """env holds variables, such as TLSSEP_CONFIG, to set while the decorator starts."""
        self._handle = byref(c_void_p())
        with _environment(env or {}):
            if profile is None and program is None and log_socket is None and not (lanes or flags):
                _call("init", self._handle)
            else:
                options = _ContextOptions(_encode(profile), lanes, program and os.fsencode(program))
                options.flags = flags
                if log_socket is not None:
                    options.log_socket = ctypes.pointer(c_int(log_socket))
                _call("init_with", self._handle, byref(options))

    def mode(self):
        mode = c_int()
        _call("mode", self._handle, byref(mode))
        return Mode(mode.value)

    def check_identity(self, identity=None):
        _call("check_identity", self._handle, identity)

    def check_exempt(self):
        _call("check_exempt", self._handle)

    def open_key(self, identity=None, flags=0, public_key=None):
        key = Key()
        wanted = None if public_key is None else byref(_Bytes(public_key, len(public_key)))
        _call("key_open", self._handle, identity, flags, wanted, key.handle)
        return key

    def terminate(self):
        if self._handle:
            handle, self._handle = self._handle, None
            _call("terminate", handle)

    def connect(self, sock, expected_name):
        return self._open("connect", sock, expected_name, want_name=True)

    def accept(self, sock, expected_name=None, want_name=False):
        return self._open("accept", sock, expected_name, want_name)

    def _open(self, call, sock, expected_name, want_name):
        connection = Connection()
        name = ctypes.create_string_buffer(MAX_NAME_SIZE) if want_name else None
        _call(call, self._handle, sock.detach(), expected_name, name, byref(connection.desc))
        connection.name = name.value.decode() if want_name else None
        return connection

    def dial(self, host, port=None, **options):
        connection = Connection()
        port = None if port is None else str(port)
        _call("dial", self._handle, host, port, _options(options), byref(connection.desc))
        return connection

    def start(self, sock, **options):
        """sock is None with NO_SOCKET."""
        connection = Connection()
        fd = -1 if sock is None else sock.detach()
        _call("start", self._handle, fd, _options(options), byref(connection.desc))
        return connection


class Key:
    def __init__(self):
        self.handle = byref(c_void_p())

    def __del__(self):
        self.close()

    def chain(self):
        chain = (c_void_p * 2)()
        _call("key_chain", self.handle, chain)
        return ctypes.string_at(chain[0], chain[1])

    def sign(self, message, digest="SHA256", flags=0, room=MAX_SIGNATURE_SIZE):
        signature, length = ctypes.create_string_buffer(room), c_size_t()
        sized = (message, c_size_t(len(message)), signature, c_size_t(room))
        _call("key_sign", self.handle, digest, flags, *sized, byref(length))
        return signature[: length.value]

    def close(self):
        _call("key_close", self.handle)


class Connection:
    """As a context manager it closes at the end, where an earlier error outranks close's own."""

    def __init__(self):
        self.desc = _Desc()
        self.name = None

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with contextlib.suppress(Error if failure else ()):
            self.close()

    def _call(self, name, *arguments, **keywords):
        return _call(name, byref(self.desc), *arguments, **keywords)

    def fileno(self):
        return self.desc.notificationfd

    def handshake(self):
        self._call("handshake")

    def read(self, size=65536):
        return self._receive("read", size)

    def peek(self, size=65536):
        return self._receive("peek", size)

    def _receive(self, call, size):
        buffer, count = ctypes.create_string_buffer(size), c_int()
        self._call(call, buffer, size, byref(count))
        return buffer[: count.value]

    def write(self, data):
        count = c_int()
        self._call("write", data, len(data), byref(count))
        return count.value

    def sendfile(self, fd, offset, length):
        self._call("sendfile", fd, c_uint64(offset), c_uint64(length))

    def flush(self):
        self._call("flush")

    def shutdown(self):
        self._call("shutdown")

    def close(self):
        self._call("close")

    def feed(self, data, room=65536):
        """data is None at the end of the transport. Gives (consumed, produced, work is left)."""
        out, consumed, produced = ctypes.create_string_buffer(room), c_int(), c_int()
        size = FEED_END if data is None else len(data)
        status = self._call(
            "feed", data, size, byref(consumed), out, room, byref(produced), allow=Status.AGAIN
        )
        return consumed.value, out[: produced.value], status == Status.AGAIN

    def detach(self):
        """Gives the socket.socket that carries the plaintext."""
        fd = c_int()
        self._call("detach", byref(fd))
        return socket.socket(fileno=fd.value)

    def relay(self, sock):
        self._call("relay", sock.detach())

    def setnonblock(self):
        self._call("setnonblock")

    def settimeout(self, calls, timeout):
        self._call("settimeout", calls, timeout)

    def poll(self, timeout):
        """Tells whether a read would not block."""
        return self._call("poll", c_uint(timeout), allow=Status.TIMEOUT) == Status.OK

    def wait(self, events, timeout):
        ready = c_uint()
        self._call("wait", events, timeout, byref(ready))
        return ready.value

    def info(self, fact, size=1 << 17):
        """Text as str, the facts that are bytes as bytes, and an absent fact as None."""
        buffer, length = ctypes.create_string_buffer(size), c_size_t()
        status = self._call(
            "info", int(fact), buffer, c_size_t(size), byref(length), allow=Status.ABSENT
        )
        if status == Status.ABSENT:
            return None
        value = buffer[: length.value]
        return value if Info.PEER_CHAIN <= fact <= Info.EXPLANATION else value.decode()

    def facts(self):
        return {fact.name.lower(): self.info(fact) for fact in Info if fact != Info.EXPLANATION}
