"""The programs of run_programs.py that call GnuTLS through ctypes."""

import contextlib
import ctypes
import hashlib
import json
import os
import select
import socket
import threading

from run_words import Library, WatchedSockets, signed

AGAIN = -28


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
        while signed(gnutls.gnutls_bye(session, 0)) == AGAIN:  # after a ticket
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
        os.write(1, b"done\n")
        os._exit(0)


def gnutls_refusals():
    """Prints each call that does not fail for good, and whether anything reached the socket."""
    gnutls = Library("libgnutls.so.30")
    sockets = WatchedSockets()

    def fresh(flags=2):
        return gnutls_session(gnutls, sockets.new(), flags)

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
    print("sent" if sockets.any_sent() else "silent")


class Datum(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_uint))

    def hex(self):
        return ctypes.string_at(self.data, self.size).hex()


def gnutls_details(port):
    """Prints the facts that the library's own object cannot know, as JSON."""
    gnutls = Library("libgnutls.so.30")
    client, server, binding, end_point = Datum(), Datum(), Datum(), Datum()
    with gnutls_connect(gnutls, port) as (_, session):
        gnutls.gnutls_session_get_random(session, ctypes.byref(client), ctypes.byref(server))
        gnutls.gnutls_session_channel_binding(session, 1, ctypes.byref(end_point))
        gnutls.gnutls_session_channel_binding(session, 2, ctypes.byref(binding))
        facts = {
            "client_random": client.hex(),
            "server_random": server.hex(),
            "binding": binding.hex(),
            "leaf": end_point.hex(),
            "description": ctypes.string_at(gnutls.gnutls_session_get_desc(session)).decode(),
            "empty_read": gnutls.gnutls_record_recv(session, b"", 0),
        }
        print(json.dumps(facts))


def gnutls_limits(port, handshake=0, record=0):
    """Prints the errors of the handshake and of a read, with these limits in milliseconds."""
    gnutls = Library("libgnutls.so.30")
    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        session = gnutls_session(gnutls, plain.fileno())
        gnutls.gnutls_handshake_set_timeout(session, int(handshake))
        gnutls.gnutls_record_set_timeout(session, int(record))
        result = signed(gnutls.gnutls_handshake(session))
        if result == 0:
            print("connected")
            result = gnutls.gnutls_record_recv(session, ctypes.create_string_buffer(1), 1)
        print(ctypes.string_at(gnutls.gnutls_strerror_name(result)).decode())


def passes_with(gnutls, credentials, port):
    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        session = gnutls_session(gnutls, plain.fileno())
        gnutls.gnutls_credentials_set(session, 1, credentials)
        gnutls.gnutls_session_set_verify_cert(session, None, 0)
        return signed(gnutls.gnutls_handshake(session)) == 0


def gnutls_trust_list(port, added=None):
    """Prints whether a trust list of the system's CAs, and any added, accepts the server."""
    gnutls = Library("libgnutls.so.30")
    credentials, trust = ctypes.c_long(), ctypes.c_long()
    gnutls.gnutls_certificate_allocate_credentials(ctypes.byref(credentials))
    gnutls.gnutls_x509_trust_list_init(ctypes.byref(trust), 0)
    gnutls.gnutls_x509_trust_list_add_system_trust(trust, 0, 0)
    if added:
        gnutls.gnutls_x509_trust_list_add_trust_file(trust, added.encode(), None, 1, 0, 0)
    gnutls.gnutls_certificate_set_trust_list(credentials, trust, 0)
    print(passes_with(gnutls, credentials, port))


def gnutls_send_file(port, path):
    """Sends a file but for its first 10 bytes: up to 50,000 from an offset, and then the rest."""
    gnutls = Library("libgnutls.so.30")
    offset = ctypes.c_long(10)
    with gnutls_connect(gnutls, port) as (_, session), open(path, "rb", buffering=0) as file:
        sent = gnutls.gnutls_record_send_file(session, file.fileno(), ctypes.byref(offset), 49_990)
        print(sent, offset.value, file.tell())
        file.seek(offset.value)
        print(gnutls.gnutls_record_send_file(session, file.fileno(), None, 1 << 30), file.tell())
        gnutls.gnutls_bye(session, 0)


def gnutls_own_transport(port):
    """Prints a page. Its transport copies what it is given, and sends that only before a read."""
    gnutls = Library("libgnutls.so.30")
    transfer = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_long, ctypes.c_void_p, ctypes.c_size_t)
    queued, buffer = bytearray(), ctypes.create_string_buffer(1000)

    @transfer
    def push(_, data, size):
        queued.extend(ctypes.string_at(data, size))
        return size

    @transfer
    def pull(_, data, size):
        if queued:
            plain.sendall(queued)
            queued.clear()
        received = plain.recv(size)
        ctypes.memmove(data, received, len(received))
        return len(received)

    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        session = gnutls_session(gnutls, -1)
        gnutls.gnutls_server_name_set(session, 1, b"localhost", 9)
        gnutls.gnutls_transport_set_push_function(session, push)
        gnutls.gnutls_transport_set_pull_function(session, pull)
        if signed(gnutls.gnutls_handshake(session)) < 0:
            return
        request = b"GET /page HTTP/1.0\r\n\r\n"
        gnutls.gnutls_record_send(session, request, len(request))
        while (
            size := gnutls.gnutls_record_recv(session, buffer, len(buffer))
        ) > 0 or size == AGAIN:
            os.write(1, buffer.raw[: max(size, 0)])
        gnutls.gnutls_bye(session, 1)  # GNUTLS_SHUT_WR
        plain.sendall(queued)


def gnutls_bundle_in_memory(port, path):
    """Prints whether the server passes against a bundle that the program has read by itself."""
    gnutls = Library("libgnutls.so.30")
    credentials, text = ctypes.c_long(), Datum()
    gnutls.gnutls_load_file(path.encode(), ctypes.byref(text))
    gnutls.gnutls_certificate_allocate_credentials(ctypes.byref(credentials))
    gnutls.gnutls_certificate_set_x509_trust_mem(credentials, ctypes.byref(text), 1)
    print(passes_with(gnutls, credentials, port))
