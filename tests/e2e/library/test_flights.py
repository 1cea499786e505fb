"""What a server has of a flight leaves without waiting for the rest."""

import contextlib
import ssl

import tlssep
from admin import accept_one
from peers import Client
from proxy import stopped
from support import PATIENCE, decorator_processes, wait_until


def hello_of(client):
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        client.context.wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


def test_the_certificate_does_not_wait_for_the_signature(init, cleanup, link, ca, leaf, version):
    context, client = init(**leaf.as_server), Client(ca, version)
    size = len(ssl.PEM_cert_to_DER_cert(leaf.pem.decode()))

    def comes_while_the_keeper_is_stopped():
        # For a second after a handshake, the worker needs the keeper only to sign.
        accept_one(cleanup, link, context, client)
        with stopped(decorator_processes(context.config.path, "keeper")[0]), link.connect() as sock:
            cleanup.callback(context.start(link.listener.accept()[0], flags=tlssep.SERVER).close)
            sock.sendall(hello_of(client))
            sock.settimeout(PATIENCE / 10)
            with contextlib.suppress(TimeoutError), sock.makefile("rb") as flight:
                return len(flight.read(size)) == size

    wait_until(comes_while_the_keeper_is_stopped, "the certificate")
