"""Calls into a C library, found in the way that the loader finds them for a C program."""

import ctypes
import select
import socket


class Library:
    """Every argument and result is a machine word. Use signed() on one that is an int."""

    def __init__(self, name):
        self.handle = ctypes.CDLL(name, ctypes.RTLD_GLOBAL)._handle

    def __getattr__(self, name):
        function = ctypes.CDLL(None)[name]
        function.restype = ctypes.c_long
        return lambda *arguments: function(
            *(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
        )


def signed(word):
    return ctypes.c_int(word).value


class WatchedSockets:
    """Gives each call a socket of its own, since the preload closes one whose handshake fails."""

    def __init__(self):
        self._pairs = []

    def new(self):
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._pairs.append((ours, theirs))
        return ours.fileno()

    def any_sent(self):
        ready = select.select([theirs for _, theirs in self._pairs], [], [], 0)[0]
        return any(theirs.recv(1) for theirs in ready)
