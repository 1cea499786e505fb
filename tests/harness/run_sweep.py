"""
run_sweep.py LIBRARY SHARED_OBJECT PORT CA CERTIFICATE KEY < FUNCTIONS

Calls each function on a new connection to an echo server, with arguments made from their types.
FUNCTIONS is JSON: a list of [name, result type, parameters]. For each, prints its name, and then
as JSON what it returned, which of its outputs it filled, and whether the echo still works.
"""

import ctypes
import json
import os
import re
import socket
import sys

from run_words import Library, signed

CALLBACK = re.compile(r"\(|_(cb|func|function|fn|callback|CB)\b.|\bGEN_SESSION_CB\b")
SIZE = re.compile(r"(len|length|size)$")
WIDE = re.compile(r"\b(long|size_t|ssize_t|ossl_ssize_t|uint64_t|time_t)\b")
ROOM = 32  # what a function is told of each buffer
PEM = 1

# No echo can come after these, given the arguments that we make.
FREEING = {"SSL_free", "gnutls_deinit"}
NO_ECHO = FREEING | {"SSL_set0_wbio", "gnutls_record_cork", "gnutls_transport_set_pull_function"}


class Libssl:
    # These use the part of an object that only DTLS has, without looking whether it is there.
    NEED_DTLS = {"DTLS_get_data_mtu", "DTLS_set_timer_cb"}

    def __init__(self, library, ca, certificate, key):
        self.library, self.certificate, self.key = library, certificate, key
        self.context = library.SSL_CTX_new(library.TLS_client_method())
        library.SSL_CTX_load_verify_file(self.context, ca)

    def connect(self, fd):
        tls = self.library.SSL_new(self.context)
        self.library.SSL_set_fd(tls, fd)
        self.library.SSL_ctrl(tls, 55, 0, b"localhost")  # SSL_set_tlsext_host_name
        self.library.SSL_set1_host(tls, b"localhost")
        self.library.SSL_set_alpn_protos(tls, b"\4echo", 5)
        self.library.SSL_set_verify(tls, 1, None)
        assert signed(self.library.SSL_connect(tls)) == 1
        return tls

    def echoes(self, tls):
        buffer = ctypes.create_string_buffer(100)
        self.library.ERR_clear_error()
        if signed(self.library.SSL_write(tls, b"!", 1)) != 1:
            return False
        return signed(self.library.SSL_read(tls, buffer, len(buffer))) > 0

    def close(self, tls):
        self.library.SSL_free(tls)

    def _read(self, reader, path):
        return reader(self.library.BIO_new_file(path, b"r"), None, None, None)

    def object_for(self, name, parameter, tls):
        """An object of the parameter's type, 0 where NULL will do, or None if it is no object."""
        library = self.library
        if name in self.NEED_DTLS and "SSL *" in parameter:
            return library.SSL_new(library.SSL_CTX_new(library.DTLS_client_method()))
        makers = {
            "SSL": lambda: tls,
            "SSL_SESSION": lambda: library.SSL_get1_session(tls),
            "SSL_CTX": lambda: self.context,
            "SSL_CIPHER": lambda: library.SSL_get_current_cipher(tls),
            "SSL_METHOD": library.TLS_client_method,
            "SSL_CONF_CTX": library.SSL_CONF_CTX_new,
            "BIO": lambda: library.BIO_new(library.BIO_s_null()),
            "BIO_ADDR": library.BIO_ADDR_new,
            "FILE": lambda: library.fopen(os.devnull.encode(), b"w"),
            "X509": lambda: self._read(library.PEM_read_bio_X509, self.certificate),
            "EVP_PKEY": lambda: self._read(library.PEM_read_bio_PrivateKey, self.key),
            "X509_VERIFY_PARAM": library.X509_VERIFY_PARAM_new,
            "OSSL_ECHSTORE": lambda: library.OSSL_ECHSTORE_new(None, None),
        }
        kind = re.match(r"(?:const )?(?:struct )?(\w+) \*(?!\*)", parameter)
        if kind and kind[1] in makers:
            return makers[kind[1]]()
        if kind and kind[1].startswith("stack_st_"):
            return library.OPENSSL_sk_new_null()
        if kind and kind[1] in ("RSA", "BIGNUM"):
            return 0
        return None


class Gnutls:
    def __init__(self, library, ca, certificate, key):
        self.library = library
        self.credentials, self.priority = ctypes.c_long(), ctypes.c_long()
        library.gnutls_certificate_allocate_credentials(ctypes.byref(self.credentials))
        library.gnutls_certificate_set_x509_trust_file(self.credentials, ca, PEM)
        library.gnutls_priority_init(ctypes.byref(self.priority), b"NORMAL", None)

    def connect(self, fd):
        library, session = self.library, ctypes.c_long()
        protocol = ctypes.create_string_buffer(b"echo")
        library.gnutls_init(ctypes.byref(session), 2)  # GNUTLS_CLIENT
        library.gnutls_credentials_set(session, 1, self.credentials)
        library.gnutls_priority_set(session, self.priority)
        library.gnutls_server_name_set(session, 1, b"localhost", 9)
        library.gnutls_alpn_set_protocols(
            session, (ctypes.c_long * 2)(ctypes.addressof(protocol), 4), 1, 0
        )
        library.gnutls_session_set_verify_cert(session, b"localhost", 0)
        library.gnutls_transport_set_int2(session, fd, fd)
        assert signed(library.gnutls_handshake(session)) == 0
        return session.value

    def echoes(self, session):
        again, buffer = -28, ctypes.create_string_buffer(100)
        if self.library.gnutls_record_send(session, b"!", 1) != 1:
            return False
        for _ in range(5):  # Each ticket ends a read.
            result = self.library.gnutls_record_recv(session, buffer, len(buffer))
            if result != again:
                break
        return result > 0

    def close(self, session):
        self.library.gnutls_deinit(session)

    def object_for(self, name, parameter, session):
        if re.search(r"gnutls_session_t(?! \*)", parameter):
            return session
        if "gnutls_priority_t" in parameter:
            return self.priority
        if name == "gnutls_credentials_set" and "*" in parameter:
            return self.credentials
        return None


def arguments_for(stack, name, parameters, session):
    """Gives the arguments, and those of them that are buffers for the function to fill."""
    arguments, outputs = [], []
    for parameter in parameters:
        known = 0 if CALLBACK.search(parameter) else stack.object_for(name, parameter, session)
        if known is not None:
            arguments.append(known)
        elif parameter.startswith("gnutls_datum_t") and "*" not in parameter:
            arguments += [0, 0]
        elif "*" not in parameter and "[" not in parameter:
            after_buffer = arguments and isinstance(arguments[-1], ctypes.Array)
            arguments.append(ROOM if after_buffer and SIZE.search(parameter) else 0)
        else:
            buffer = ctypes.create_string_buffer(4096)
            if parameter.startswith("size_t *"):
                buffer[0] = ROOM
            if not parameter.startswith("const") or "**" in parameter:
                outputs.append((buffer, buffer.raw))
            arguments.append(buffer)
    return arguments, outputs


def plain_result(kind, word):
    if kind == "void":
        return None
    if kind.endswith("char *") and "unsigned" not in kind and word:
        return ctypes.string_at(word).decode().strip()
    if "*" in kind or CALLBACK.search(kind + " "):
        return word != 0
    if kind == "uint8_t":
        return word & 0xFF
    return word if WIDE.search(kind) else signed(word)


def main(library_name, path, port, *files):
    library = Library(path)
    stack_type = Gnutls if library_name == "gnutls" else Libssl
    stack = stack_type(library, *(file.encode() for file in files))
    kept = []  # A function may keep a pointer to its argument.
    for name, result_type, parameters in json.load(sys.stdin):
        with socket.create_connection(("127.0.0.1", int(port))) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            session = stack.connect(plain.fileno())
            assert stack.echoes(session)
            arguments, outputs = arguments_for(stack, name, parameters, session)
            kept.append(arguments)

            print(name, end=" ", flush=True)
            print("calling", name, file=sys.stderr, flush=True)
            plain.setblocking(False)
            result = plain_result(result_type, getattr(library, name)(*arguments))
            plain.setblocking(True)
            filled = [buffer.raw != before for buffer, before in outputs]

            alive = name not in NO_ECHO and stack.echoes(session)
            print(json.dumps({"result": result, "filled": filled, "echoes": alive}), flush=True)
            if name not in FREEING:
                stack.close(session)


if __name__ == "__main__":
    main(*sys.argv[1:])
