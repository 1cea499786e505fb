"""
Programs for tlssep run: run_programs.py FUNCTION ARGUMENT... [NAME=VALUE...]

They know nothing of libtlssep. Calls that Python's ssl module lacks are made through ctypes, and
found in the way that the loader finds them for a C program.
"""

import contextlib
import ctypes
import hashlib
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


def unhooked_write(libssl, tls):
    """Calls libssl's own SSL_write, which dlvsym() finds in spite of the preload."""
    address = libssl.dlvsym(libssl.handle, b"SSL_write", b"OPENSSL_3.0.0")
    write = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_long, ctypes.c_char_p, ctypes.c_int)(address)
    return write(tls, b"secret", 6)


def signed(word):
    return ctypes.c_int(word).value


def libssl_client(libssl, fd, method="TLS_client_method"):
    made = libssl.SSL_CTX_new(getattr(libssl, method)())
    libssl.SSL_CTX_set_default_verify_paths(made)
    tls = libssl.SSL_new(made)
    libssl.SSL_set_fd(tls, fd)
    libssl.SSL_set_connect_state(tls)
    return made, tls


def libssl_callback(port, kind, verdict):
    """Prints the depths that the callback was shown, and the handshake's result."""
    libssl = Library("libssl.so.3")
    depths = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_long)
    def each(passed, verifier):
        depths.append(signed(libssl.X509_STORE_CTX_get_error_depth(verifier)))
        return passed and int(verdict)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_long, ctypes.c_long)
    def whole(verifier, _):
        depths.append("all")
        return signed(libssl.X509_verify_cert(verifier)) and int(verdict)

    staple = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: int(verdict))

    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        made, tls = libssl_client(libssl, plain.fileno())
        libssl.SSL_set_verify(tls, 1, each if kind == "each" else None)
        if kind == "whole":
            libssl.SSL_CTX_set_cert_verify_callback(made, whole, None)
        if kind == "staple":
            libssl.SSL_CTX_callback_ctrl(made, 63, staple)  # SSL_CTX_set_tlsext_status_cb
            libssl.SSL_ctrl(tls, 65, 1, None)  # SSL_set_tlsext_status_type
        result = signed(libssl.SSL_connect(tls))
        print(*depths, result)


def libssl_session(port):
    """Asks about the session without a test for NULL, as is safe after a handshake."""
    libssl = Library("libssl.so.3")
    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        _, tls = libssl_client(libssl, plain.fileno())
        libssl.SSL_connect(tls)
        session = libssl.SSL_get_session(tls)
        print(
            signed(libssl.SSL_SESSION_get_protocol_version(session)) == libssl.SSL_version(tls),
            libssl.SSL_SESSION_get0_cipher(session) == libssl.SSL_get_current_cipher(tls),
            signed(libssl.SSL_SESSION_is_resumable(session)),
            libssl.SSL_get_verify_result(tls),
        )


def libssl_reuse(*ports):
    """Connects one object to each port in turn, and prints the results."""
    libssl = Library("libssl.so.3")
    _, tls = libssl_client(libssl, 0)
    libssl.SSL_set_verify(tls, 1, None)
    for port in ports:
        with socket.create_connection(("127.0.0.1", int(port))) as plain:
            libssl.SSL_set_fd(tls, plain.fileno())
            libssl.SSL_set_connect_state(tls)
            print(signed(libssl.SSL_connect(tls)))


def libssl_read_nothing(port):
    """Reads no bytes, to learn how many there are."""
    libssl = Library("libssl.so.3")
    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        _, tls = libssl_client(libssl, plain.fileno())
        print(signed(libssl.SSL_read(tls, None, 0)), signed(libssl.SSL_pending(tls)))


def libssl_read_after_a_reset(port):
    """Prints what two reads give, and what the second one's failure is."""
    libssl = Library("libssl.so.3")
    buffer = ctypes.create_string_buffer(100_000)
    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        _, tls = libssl_client(libssl, plain.fileno())
        libssl.SSL_set_options(tls, int(ssl.OP_IGNORE_UNEXPECTED_EOF))
        libssl.SSL_write(tls, b"!", 1)
        poller = select.poll()
        poller.register(plain, select.POLLHUP)
        poller.poll()
        results = [signed(libssl.SSL_read(tls, buffer, len(buffer))) for _ in range(2)]
        print(*results, ssl.SSLErrorNumber(signed(libssl.SSL_get_error(tls, results[1]))).name)


def libssl_refusals():
    """Prints each call's result, and whether anything reached the socket."""
    libssl = Library("libssl.so.3")
    count = ctypes.byref(ctypes.c_size_t())
    buffer = ctypes.create_string_buffer(32)
    ours, theirs = socket.socketpair()
    ours.setblocking(False)

    def fresh(method="TLS_client_method"):
        return libssl_client(libssl, ours.fileno(), method)[1]

    def after(setting):
        tls = fresh()
        setting(tls)
        return libssl.SSL_connect(tls)

    agree = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1)
    results = {
        "accept": libssl.SSL_accept(fresh("TLS_server_method")),
        "dtls": libssl.SSL_connect(fresh("DTLS_client_method")),
        "early": libssl.SSL_write_early_data(fresh(), b"secret", 6, count),
        "sendfile": libssl.SSL_sendfile(fresh(), 0, 0, 1, 0),
        "renegotiate": libssl.SSL_renegotiate(fresh()),
        "export": libssl.SSL_export_keying_material(fresh(), buffer, 32, b"a", 1, None, 0, 0),
        "old": after(lambda tls: libssl.SSL_ctrl(tls, 124, 0x302, None)),  # the newest version
        "transparency": after(lambda tls: libssl.SSL_enable_ct(tls, 1)),
        "security": after(lambda tls: libssl.SSL_set_security_callback(tls, agree)),
        "alpn": libssl.SSL_set_alpn_protos(fresh(), b"\3a,b", 4) == 0,
        "unhooked": unhooked_write(libssl, fresh()),
    }
    print(*(name for name, result in results.items() if signed(result) > 0), end="")
    print("sent" if select.select([theirs], [], [], 0)[0] else "silent")


def libssl_copy(path):
    libssl = Library("libssl.so.3")
    method = ctypes.CDLL(path).TLS_client_method
    method.restype = ctypes.c_long
    print(libssl.SSL_CTX_new(method()))


def libssl_write_behind_the_hooks(port):
    libssl = Library("libssl.so.3")
    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        _, tls = libssl_client(libssl, plain.fileno())
        print(signed(libssl.SSL_connect(tls)), signed(libssl.SSL_in_init(tls)))
        print(unhooked_write(libssl, tls) > 0)


def libcrypto_verify(path):
    """Verifies a certificate against the default CAs, as a program that checks signatures does."""
    libcrypto = Library("libcrypto.so.3")
    file = libcrypto.BIO_new_file(path.encode(), b"r")
    certificate = libcrypto.PEM_read_bio_X509(file, None, None, None)
    store, verifier = libcrypto.X509_STORE_new(), libcrypto.X509_STORE_CTX_new()
    libcrypto.X509_STORE_set_default_paths(store)
    libcrypto.X509_STORE_set_flags(store, 0x200000)  # X509_V_FLAG_NO_CHECK_TIME
    libcrypto.X509_STORE_CTX_init(verifier, store, certificate, None)
    print(signed(libcrypto.X509_verify_cert(verifier)))


def gnutls_session(gnutls, fd, flags=2):
    session, credentials = ctypes.c_long(), ctypes.c_long()
    gnutls.gnutls_init(ctypes.byref(session), flags)
    gnutls.gnutls_certificate_allocate_credentials(ctypes.byref(credentials))
    gnutls.gnutls_certificate_set_x509_system_trust(credentials)
    gnutls.gnutls_credentials_set(session, 1, credentials)
    gnutls.gnutls_set_default_priority(session)
    gnutls.gnutls_transport_set_int2(session, fd, fd)
    return session


def gnutls_checks(port, verdict=None, purpose=None, priority=None):
    """Prints whether the handshake succeeds with a callback, a demand or a priority string."""

    class Demand(ctypes.Structure):
        _fields_ = (("type", ctypes.c_int), ("data", ctypes.c_char_p), ("size", ctypes.c_uint))

    gnutls = Library("libgnutls.so.30")
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_long)(lambda _: 1 - int(verdict))
    demands = (Demand * 2)((1, b"localhost", 0), (2, (purpose or "").encode(), 0))
    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        session = gnutls_session(gnutls, plain.fileno())
        if verdict:
            gnutls.gnutls_session_set_verify_function(session, callback)
        if purpose:
            gnutls.gnutls_session_set_verify_cert2(session, demands, 2, 0)
        if priority:
            gnutls.gnutls_priority_set_direct(session, priority.encode(), None)
        print(signed(gnutls.gnutls_handshake(session)) == 0)


@contextlib.contextmanager
def gnutls_connect(gnutls, port):
    """Gives a socket with small buffers, and its session after the handshake."""
    with socket.socket() as plain:
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            plain.setsockopt(socket.SOL_SOCKET, option, 32768)
        plain.connect(("127.0.0.1", int(port)))
        session = gnutls_session(gnutls, plain.fileno())
        gnutls.gnutls_handshake(session)
        yield plain, session


def gnutls_facts(port):
    gnutls = Library("libgnutls.so.30")
    key = ctypes.create_string_buffer(32)
    with gnutls_connect(gnutls, port) as (_, session):
        print(signed(gnutls.gnutls_auth_get_type(session)))
        print(signed(gnutls.gnutls_prf_rfc5705(session, 1, b"a", 0, None, 32, key)) < 0)
        print(signed(gnutls.gnutls_prf(session, 1, b"a", 0, 0, None, 32, key)) < 0)
        print(signed(gnutls.gnutls_handshake(session)) < 0)


def gnutls_cork(port, size):
    """A corked send takes everything, even if the socket is full, so its result is not needed."""
    gnutls = Library("libgnutls.so.30")
    data = os.urandom(int(size))
    with gnutls_connect(gnutls, port) as (plain, session):
        plain.setblocking(False)
        for flags in (0, 1):  # GNUTLS_RECORD_WAIT
            gnutls.gnutls_record_cork(session)
            gnutls.gnutls_record_send(session, data[:10], 10)
            gnutls.gnutls_record_send(session, data[10:], len(data) - 10)
            print(gnutls.gnutls_record_check_corked(session))
            while (result := signed(gnutls.gnutls_record_uncork(session, flags))) < 0:
                select.select([], [plain], [])
        plain.setblocking(True)
        print(result, gnutls.gnutls_record_send(session, b"end", 3))
        while signed(gnutls.gnutls_bye(session, 0)) == -28:  # GNUTLS_E_AGAIN, after a ticket
            pass
    print(hashlib.sha256(data + data + b"end").hexdigest())


def gnutls_echo(port, size):
    """One thread reads while another writes, on a socket that blocks."""
    gnutls = Library("libgnutls.so.30")
    data, buffer = bytes(1 << 20), ctypes.create_string_buffer(4096)

    def move(call, *arguments):
        left = int(size)
        while left > 0:
            left -= max(call(session, *arguments), 0)

    with gnutls_connect(gnutls, port) as (_, session):
        arguments = gnutls.gnutls_record_send, data, len(data)
        threading.Thread(target=move, args=arguments, daemon=True).start()
        move(gnutls.gnutls_record_recv, buffer, len(buffer))
        emit(b"done\n")
        os._exit(0)


def gnutls_refusals():
    """Prints each call that does not fail for good, and whether anything reached the socket."""
    gnutls = Library("libgnutls.so.30")
    ours, theirs = socket.socketpair()
    ours.setblocking(False)

    def fresh(flags=2):
        return gnutls_session(gnutls, ours.fileno(), flags)

    old = fresh()
    gnutls.gnutls_priority_set_direct(old, b"NORMAL:-VERS-ALL:+VERS-TLS1.1", None)
    anonymous = fresh()
    gnutls.gnutls_credentials_clear(anonymous)
    results = {
        "server": gnutls.gnutls_handshake(fresh(1)),
        "dtls": gnutls.gnutls_handshake(fresh(2 | 4)),
        "old": gnutls.gnutls_handshake(old),
        "anonymous": gnutls.gnutls_handshake(anonymous),
        "early": gnutls.gnutls_record_send_early_data(fresh(), b"secret", 6),
        "padded": gnutls.gnutls_record_send2(fresh(), b"secret", 6, 0, 0),
        "unready": gnutls.gnutls_record_send(fresh(), b"secret", 6),
    }
    for name, result in results.items():
        if not signed(gnutls.gnutls_error_is_fatal(result)):
            print(name)
    print("sent" if select.select([theirs], [], [], 0)[0] else "silent")


if __name__ == "__main__":
    named = dict(word.split("=", 1) for word in sys.argv[2:] if "=" in word)
    globals()[sys.argv[1]](*(word for word in sys.argv[2:] if "=" not in word), **named)
