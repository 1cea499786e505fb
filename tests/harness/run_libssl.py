"""The programs of run_programs.py that call libssl or libcrypto through ctypes."""

import ctypes
import json
import os
import select
import socket
import ssl

from run_words import Library, WatchedSockets, signed


def unhooked_write(libssl, tls):
    """Calls libssl's own SSL_write, which dlvsym() finds in spite of the preload."""
    address = libssl.dlvsym(libssl.handle, b"SSL_write", b"OPENSSL_3.0.0")
    write = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_long, ctypes.c_char_p, ctypes.c_int)(address)
    return write(tls, b"secret", 6)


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
    sockets = WatchedSockets()

    def fresh(method="TLS_client_method"):
        return libssl_client(libssl, sockets.new(), method)[1]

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
    print("sent" if sockets.any_sent() else "silent")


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


def libssl_facts(port):
    """Prints the facts that the library's own object cannot know, as JSON."""
    libssl = Library("libssl.so.3")
    buffer = ctypes.create_string_buffer(32)
    label = b"EXPORTER-Channel-Binding"

    def filled(call, *arguments):
        return buffer.raw.hex() if signed(call(tls, buffer, len(buffer), *arguments)) > 0 else None

    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        _, tls = libssl_client(libssl, plain.fileno())
        early_random = filled(libssl.SSL_get_client_random)
        libssl.SSL_connect(tls)
        leaf = libssl.SSL_SESSION_get0_peer(libssl.SSL_get_session(tls))
        group = signed(libssl.SSL_ctrl(tls, 134, 0, None))  # SSL_get_negotiated_group
        facts = {
            "early_random": early_random,
            "client_random": filled(libssl.SSL_get_client_random),
            "server_random": filled(libssl.SSL_get_server_random),
            "binding": filled(libssl.SSL_export_keying_material, label, len(label), b"", 0, 1),
            "group": ctypes.string_at(libssl.OBJ_nid2sn(group)).decode(),
        }
        libssl.X509_digest(leaf, libssl.EVP_sha256(), buffer, None)
        print(json.dumps(facts | {"leaf": buffer.raw.hex()}))


def libssl_events(port):
    """Names the server in the information callback, as Twisted does, and prints its events."""
    libssl = Library("libssl.so.3")
    names = {0x10: "start", 0x20: "done"}

    @ctypes.CFUNCTYPE(None, ctypes.c_long, ctypes.c_int, ctypes.c_int)
    def informed(tls, event, _):
        if names.get(event) == "start":
            libssl.SSL_ctrl(tls, 55, 0, b"localhost")  # SSL_set_tlsext_host_name
        print(names[event], signed(libssl.SSL_is_init_finished(tls)))

    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        made, tls = libssl_client(libssl, plain.fileno())
        libssl.SSL_CTX_set_info_callback(made, informed)
        libssl.SSL_connect(tls)
        libssl.SSL_write(tls, b"!", 1)


def libssl_check_afterwards(port, ca, then):
    """Lets the handshake pass, looks at the verdict of its own CA, and then writes or leaves."""
    libssl = Library("libssl.so.3")
    with socket.create_connection(("127.0.0.1", int(port))) as plain:
        made, tls = libssl_client(libssl, plain.fileno())
        libssl.SSL_CTX_load_verify_file(made, ca.encode())
        print(signed(libssl.SSL_connect(tls)), libssl.SSL_get_verify_result(tls) == 0)
        if then == "write":
            libssl.SSL_write(tls, b"!", 1)
        libssl.SSL_free(tls)


def libssl_bio(port, way):
    """Prints a page that it reads through an SSL BIO. The first write makes the handshake."""
    libssl = Library("libssl.so.3")
    made = libssl.SSL_CTX_new(libssl.TLS_client_method())
    libssl.SSL_CTX_set_default_verify_paths(made)
    libssl.SSL_CTX_set_verify(made, 1, None)
    if way in ("pushed", "adopted"):
        fd = socket.create_connection(("127.0.0.1", int(port))).detach()
        tls, bio = libssl.SSL_new(made), libssl.BIO_new(libssl.BIO_f_ssl())
        libssl.SSL_set_connect_state(tls)
        if way == "adopted":
            libssl.SSL_set_fd(tls, fd)
        libssl.BIO_ctrl(bio, 109, 1, tls)  # BIO_set_ssl
        if way == "pushed":
            libssl.BIO_push(bio, libssl.BIO_new_socket(fd, 1))
    else:
        make = (
            libssl.BIO_new_buffer_ssl_connect if way == "buffered" else libssl.BIO_new_ssl_connect
        )
        bio = make(made)
        libssl.BIO_ctrl(bio, 100, 0, f"127.0.0.1:{port}".encode())  # BIO_set_conn_hostname
        libssl.BIO_ctrl(bio, 102, int(way == "nonblocking"), None)  # BIO_set_nbio

    def repeat(call, *arguments):
        while (result := signed(call(bio, *arguments))) <= 0:
            if not signed(libssl.BIO_test_flags(bio, 8)):  # BIO_should_retry
                break
            fd = signed(libssl.BIO_ctrl(bio, 105, 0, None))  # BIO_get_fd
            reading = signed(libssl.BIO_test_flags(bio, 1))  # BIO_should_read
            select.select([fd] if reading else [], [] if reading else [fd], [])
        return result

    buffer = ctypes.create_string_buffer(100)
    repeat(libssl.BIO_puts, b"GET /page HTTP/1.0\r\n\r\n")
    repeat(libssl.BIO_ctrl, 11, 0, None)  # BIO_flush
    while (size := repeat(libssl.BIO_read, buffer, len(buffer))) > 0:
        os.write(1, buffer.raw[:size])
    libssl.BIO_free_all(bio)


def libssl_bio_life(port):
    """Copies, resets, shuts down and takes apart a chain of BIOs. Prints what each step gives."""
    libssl = Library("libssl.so.3")
    buffer = ctypes.create_string_buffer(100)

    def aim(bio):
        libssl.BIO_ctrl(bio, 100, 0, f"127.0.0.1:{port}".encode())  # BIO_set_conn_hostname

    def read(bio, size):
        count = signed(libssl.BIO_read(bio, buffer, size))
        return buffer.raw[: max(count, 0)].decode()

    original = libssl.BIO_new_ssl_connect(libssl.SSL_CTX_new(libssl.TLS_client_method()))
    copy = libssl.BIO_dup_chain(original)
    aim(original)
    print(read(original, 2), libssl.BIO_ctrl(original, 10, 0, None))  # BIO_pending
    print(signed(libssl.BIO_ssl_copy_session_id(copy, original)))
    libssl.BIO_ctrl(original, 1, 0, None)  # BIO_reset
    print(read(original, 100))
    libssl.BIO_free_all(original)

    aim(copy)
    print(read(copy, 100))
    libssl.BIO_ssl_shutdown(copy)
    print(repr(read(copy, 100)))
    plain = libssl.BIO_pop(copy)
    libssl.BIO_free(copy)
    print(read(plain, 100))
    libssl.BIO_free(plain)
