"""
The example client as an unprivileged user, under each limit from too low to enough.

Whichever process meets the limit first, the error must name what ran out.
"""

import contextlib
import hashlib
import itertools
import os
import re
import socket
import socketserver
import ssl
import subprocess
import threading

import pytest

import dns_zone
import service
from config import render
from installs import ENVIRONMENT, PREFIX, SYSCONFDIR
from peers import Server
from support import LONG, PATIENCE, SOURCE

CLIENT = PREFIX / "bin/example-client"
HOST = "short.example"
KIB, MIB = 1 << 10, 1 << 20
STEP = 32 * KIB if LONG else 256 * KIB

# RLIMIT_NPROC counts a user's processes and zombies everywhere, so each run has a user of its own.
UIDS = itertools.count(1_000_000_000 + os.getpid() % 100_000 * 10_000)

# For each of prlimit's options: the values to try, and the words that name the shortage.
MEMORY = "memory|address space"
LIMITS = {
    "as": (range(8 * MIB, 64 * MIB, STEP), MEMORY),
    "data": (range(512 * KIB, 32 * MIB, STEP), MEMORY),
    "nproc": (range(1, 32), "processes"),
    "nofile": (range(4, 64), "open files|descriptors|RLIMIT_NOFILE"),
}


@pytest.fixture(scope="module")
def client(session_install):
    flags = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-ltlssep"]
    session_install.run("cc", "-o", CLIENT, SOURCE / "examples/client.c", *flags)
    session_install.run("sh", "-c", f"echo 127.0.0.1 {HOST} >>/etc/hosts")
    return CLIENT


@pytest.fixture(scope="module")
def identity(ca):
    return ca.issue(HOST)


@pytest.fixture(scope="module")
def port(ca, identity):
    """A server that asks for a certificate, and answers each request with "served"."""
    tls = Server(identity, client_ca=ca)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(OSError, ssl.SSLError), tls.wrap(self.request) as peer:
                peer.recv(4096)
                peer.sendall(b"served")
                peer.unwrap()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture(scope="module")
def zone(tmp_path_factory, identity, port):
    record = f"_{port}._tcp.{HOST}. TLSA 3 1 1 {hashlib.sha256(identity.spki).hexdigest()}"
    zone = dns_zone.Zone(tmp_path_factory.mktemp("zone"), [record], [], lambda text: text)
    with contextlib.closing(zone):
        yield zone


@pytest.mark.parametrize("method", ["ca", "dane"])
@pytest.mark.parametrize("limit", LIMITS)
def test_error_names_what_ran_out(install, ca, client, port, zone, limit, method):
    settings = install.identity(ca.issue("client.test"), prefix="client_")
    anchors = install.put(SYSCONFDIR / "anchors", zone.settings["dane_anchors"].read_bytes())
    settings |= zone.direct_settings | {"dane_anchors": anchors, "capath": install.anchor(ca)}
    config = install.put(SYSCONFDIR / "own.cfg", render(settings | {"verification": method}))

    values, words = LIMITS[limit]
    errors = {}
    for value in values:
        uid = next(UIDS)
        os.chown(install.outside(settings["client_privkeypath"]), uid, uid)
        as_user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        command = [*as_user, "prlimit", f"--{limit}={value}", client, f"{HOST}:{port}", "/"]
        result = subprocess.run(
            [str(word) for word in install.command(*command)],
            env=ENVIRONMENT | {"TLSSEP_CONFIG": str(config)},
            capture_output=True,
            text=True,
            check=False,
            timeout=PATIENCE / 2,
        )
        if result.stdout == "served":
            break
        # The loader may have had its say before the library's line.
        errors[value] = (result.stderr.splitlines() or [f"status {result.returncode}"])[-1]
    else:
        pytest.fail(f"no value was enough: {errors[value]}")
    service.await_none(install)

    print(f"--{limit}={value} is enough")
    assert errors, "the lowest value was enough"
    misleading = {text: value for value, text in errors.items() if not re.search(words, text)}
    assert not misleading
