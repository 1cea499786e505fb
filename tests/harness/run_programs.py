"""
Programs for tlssep run: run_programs.py FUNCTION ARGUMENT... [NAME=VALUE...]

They know nothing of libtlssep. Those here use Python's ssl module. Those whose names begin with a
library's name call it through ctypes, and are in run_libssl.py and run_gnutls.py.
"""

import contextlib
import hashlib
import importlib
import itertools
import os
import select
import socket
import ssl
import sys
import threading

REQUEST = b"GET /page HTTP/1.0\r\n\r\n"


def context(lax=None, ca=None, cert=None, key=None):
    made = ssl.create_default_context(cafile=ca)
    if lax:
        made.check_hostname = False
        made.verify_mode = ssl.CERT_NONE
    if cert:
        made.load_cert_chain(cert, key)
    return made


def connect(port, made=None, **arguments):
    plain = socket.create_connection(("127.0.0.1", int(port)))
    return (made or context()).wrap_socket(plain, server_hostname="localhost", **arguments)


def emit(data):
    os.write(1, data)


def urllib(host, port, **options):
    from urllib.request import urlopen

    emit(urlopen(f"https://{host}:{port}/page", context=context(**options)).read())


def asyncio(host, port, **options):
    from asyncio import open_connection, run

    async def get():
        reader, writer = await open_connection(host, int(port), ssl=context(**options))
        writer.write(REQUEST)
        emit(await reader.read())
        writer.close()
        await writer.wait_closed()

    run(get())


def dual_stack(port):
    plain = socket.create_connection(("::ffff:127.0.0.1", int(port)))
    with context(lax=True).wrap_socket(plain) as tls:
        tls.sendall(REQUEST)
        emit(tls.makefile("rb").read())


def facts(port, minimum="TLSv1_2", ciphers=None):
    made = context()
    made.set_alpn_protocols(["one", "two"])
    made.minimum_version = ssl.TLSVersion[minimum]
    if ciphers:
        made.set_ciphers(ciphers)
    for _ in range(2):
        with connect(port, made) as tls:
            tls.recv(1)
            leaf = hashlib.sha256(tls.getpeercert(binary_form=True)).hexdigest()
            agreed = tls.version(), tls.cipher()[0], tls.selected_alpn_protocol()
            print(*agreed, leaf, tls.session_reused)


def poll_then_read(port, size, half):
    """Trusts the socket to announce every record and the end."""
    received = b""
    with connect(port) as tls:
        tls.pending()  # only once, as libpq does when a blocking call comes before the others
        tls.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, int(half))
        select.select([tls], [], [])  # until several records are there
        tls.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        tls.setblocking(False)
        while select.select([tls], [], []):
            with contextlib.suppress(ssl.SSLWantReadError):
                if not (data := tls.recv(int(size))):
                    break
                received += data
                if len(received) == int(half):
                    tls.send(b"!")
    emit(received)


def leave_tls(port, size):
    with connect(port) as tls:
        left = int(size)
        while left:
            left -= len(tls.recv(100_000))
        emit(tls.unwrap().makefile("rb").read())


def write_against_pressure(port, size):
    """Tells standard output when the socket is full, and then the digest of all that it wrote."""
    data = memoryview(os.urandom(int(size)))
    with connect(port) as tls:
        tls.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        tls.setblocking(False)
        sent, refusals = 0, 0
        while sent < len(data):
            try:
                sent += tls.send(data[sent:])
            except ssl.SSLWantWriteError:
                if (refusals := refusals + 1) == 1:
                    emit(b"full\n")
                select.select([], [tls], [])
        tls.setblocking(True)
        tls.unwrap()
    print(hashlib.sha256(data).hexdigest())


def write_less_after_a_refusal(port):
    with connect(port) as tls:
        tls.setblocking(False)
        with contextlib.suppress(ssl.SSLWantWriteError):
            while True:
                tls.send(bytes(100_000))
        emit(b"full\n")
        tls.setblocking(True)
        try:
            print(tls.send(b"QUIT"))
        except ssl.SSLError as error:
            print(error.reason)


def echo_in_two_threads(port, size):
    data = os.urandom(int(size))
    with connect(port) as tls:
        writer = threading.Thread(target=tls.sendall, args=(data,))
        writer.start()
        print(tls.makefile("rb").read(len(data)) == data)
        writer.join()


def read_to_the_end(port):
    made = context()
    made.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    with connect(port, made, suppress_ragged_eofs=False) as tls:
        while data := tls.recv(100):
            emit(data)


def forks(port):
    def get(tls):
        with tls:
            tls.sendall(REQUEST)
            return tls.makefile("rb").read().splitlines()[-1]

    inherited = connect(port)
    if os.fork() == 0:
        try:
            inherited.sendall(REQUEST)
        except ssl.SSLError:
            emit(b"child cannot use it\n")
        inherited.detach()
        os.closerange(3, 1000)
        emit(b"child has " + get(connect(port)) + b"\n")
        os._exit(0)
    os.wait()
    emit(b"parent has " + get(inherited) + b"\n")


def frees_in_a_child(port):
    """The child closes all descriptors, opens its own, and only then drops the connection."""
    inherited = connect(port)
    if os.fork() == 0:
        inherited.detach()
        os.closerange(3, 1000)
        own = [os.open(os.devnull, os.O_RDONLY) for _ in range(30)]
        del inherited
        emit(b"%d lost\n" % sum(not os.path.exists(f"/proc/self/fd/{fd}") for fd in own))
        os._exit(0)
    os.wait()


def serve(cert, key):
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    made.load_cert_chain(cert, key)
    made.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True).do_handshake()


def nameless():
    context(lax=True).wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO()).do_handshake()


def event_loop(port, name, trigger):
    """Shakes hands under epoll, or by blocking. Says when the loop has turned ten times."""
    plain = socket.create_connection(("127.0.0.1", int(port)))
    tls = context().wrap_socket(plain, server_hostname=name, do_handshake_on_connect=False)
    tls.setblocking(trigger == "blocking")
    # An edge-triggered loop asks for both events once, and never changes that.
    poller = select.epoll()
    poller.register(tls, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
    for turn in itertools.count(1):
        try:
            tls.do_handshake()
            break
        except ssl.SSLWantReadError:
            wanted = select.EPOLLIN
        except ssl.SSLWantWriteError:
            wanted = select.EPOLLOUT
        if trigger == "level":
            poller.modify(tls, wanted)
        if turn == 10:
            emit(b"turning\n")
        poller.poll()
    tls.setblocking(True)
    emit(tls.recv(1))


def ftps(port, *names):
    """Opens a control connection for each name, and then fetches a file on each in turn, twice."""
    import ftplib

    class Reusing(ftplib.FTP_TLS):
        def ntransfercmd(self, command, rest=None):
            plain, size = ftplib.FTP.ntransfercmd(self, command, rest)
            return connect_like(self.sock, plain), size

    def connect_like(control, plain):
        return made.wrap_socket(plain, server_hostname="localhost", session=control.session)

    made = context()
    controls = [Reusing(context=made) for _ in names]
    for control in controls:
        control.connect("localhost", int(port))
        control.login()
        control.prot_p()
    for _ in range(2):
        for control, name in zip(controls, names, strict=True):
            control.retrbinary(f"RETR {name}", emit)


def resume_elsewhere(port, other_port, first):
    """Offers one server's session to another, with the first connection "open" or "closed"."""
    made = context()
    tls = connect(port, made)
    tls.recv(1)
    session = tls.session
    if first == "closed":
        tls.close()
        del tls
    with connect(other_port, made, session=session) as other:
        emit(other.recv(1))


def gio(port):
    from gi.repository import Gio

    connection = Gio.SocketClient(tls=True).connect_to_host("localhost", int(port))
    connection.get_output_stream().write_all(REQUEST)
    while data := connection.get_input_stream().read_bytes(100_000).get_data():
        emit(data)


def soup(url):
    import gi

    gi.require_version("Soup", "3.0")
    from gi.repository import Soup

    message = Soup.Message.new("GET", url)
    sys.stdout.buffer.write(Soup.Session().send_and_read(message).get_data())
    print(message.get_tls_ciphersuite_name(), file=sys.stderr)


def find(name):
    if name in globals():
        return globals()[name]
    sys.path.insert(0, os.path.dirname(__file__))
    module = "run_gnutls" if name.startswith("gnutls_") else "run_libssl"
    return getattr(importlib.import_module(module), name)


if __name__ == "__main__":
    named = dict(word.split("=", 1) for word in sys.argv[2:] if "=" in word)
    find(sys.argv[1])(*(word for word in sys.argv[2:] if "=" not in word), **named)
