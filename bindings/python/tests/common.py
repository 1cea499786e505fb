"""What several of the test files use."""

import concurrent.futures
import contextlib
import re
import socket
import threading

from peers import Server
from support import PATIENCE, SOURCE

LOOPBACK = ("127.0.0.1", 0)


def in_thread(function, *arguments):
    """Gives a Future. A thread that hangs does not keep the tests from ending."""
    future = concurrent.futures.Future()

    def work():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


@contextlib.contextmanager
def ssl_server(identity, conversation, **terms):
    """Has the ssl module serve one client. Gives the address, and the conversation's Future."""

    def serve():
        with Server(identity, **terms).wrap(listener.accept()[0]) as tls:
            return conversation(tls)

    with socket.create_server(LOOPBACK) as listener:
        listener.settimeout(PATIENCE)
        yield listener.getsockname(), in_thread(serve)


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(1 << 20), b""))


def example(name):
    """The block of docs/python.md whose first line is the comment "# NAME"."""
    page = (SOURCE / "docs/python.md").read_text()
    return re.search(rf"^```python\n(# {name}\n.*?)^```$", page, re.M | re.S)[1]
