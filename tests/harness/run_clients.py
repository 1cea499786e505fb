"""
A plug-in for the tests of tlssep run: servers, and the command lines of Debian's clients.

PYTEST_DONT_REWRITE
"""

import contextlib
import hashlib
import http.server
import os
import queue
import socket
import socketserver
import sys
import threading
from pathlib import Path

import pytest

import peers
from support import PATIENCE, run

PAGE = b"the page\n"
SCRIPTS = Path(__file__).with_name("run_programs.py")
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C", "TERM": "vt100"}


class Site(socketserver.ThreadingTCPServer):
    """
    Calls converse(tls) for each client. What it returns, or the error that ended the conversation,
    comes from outcome(). Other arguments are as for peers.Server.
    """

    daemon_threads = True

    def __init__(self, identity, converse, address="127.0.0.1", **arguments):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, 0), None)
        self.port = self.server_address[1]
        self.url = f"https://localhost:{self.port}"
        self.peer = peers.Server(identity, **arguments)
        self.peer.context._msg_callback = None
        self._converse = converse
        self._outcomes = queue.Queue()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.process_request(*self.get_request())

    def finish_request(self, request, client_address):
        try:
            with self.peer.wrap(request) as tls:
                self._outcomes.put(self._converse(tls))
        except OSError as error:
            self._outcomes.put(error)

    def outcome(self):
        return self._outcomes.get(timeout=PATIENCE)

    def close(self):
        self.socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self.server_close()


class _Web(http.server.SimpleHTTPRequestHandler):
    def do_PUT(self):  # noqa: N802
        body = self.rfile.read(int(self.headers["Content-Length"]))
        digest = hashlib.sha256(body).hexdigest().encode()
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 64\r\n\r\n" + digest)

    def log_message(self, *_):
        pass


def web(root):
    """A conversation that serves files. Its outcome is the client's certificate, or b""."""

    def converse(tls):
        _Web(tls, ("", 0), None, directory=str(root))
        certificate = tls.getpeercert(binary_form=True) or b""
        with contextlib.suppress(OSError):
            tls.unwrap()
        return certificate

    return converse


def script(name, *arguments, path=SCRIPTS):
    """The command for one function of run_programs.py."""
    return [sys.executable, "-I", "-S", "-B", path, name, *arguments]


def fetch(client, port, host="localhost", lax=False, ca=None, identity=None, scripts=SCRIPTS):
    """
    A command that prints PAGE. lax switches the program's own checks off. ca and identity are
    pki.Certificate objects for it to use as its own.
    """
    url = f"https://{host}:{port}"
    files = [ca and ca.certpath, identity and identity.certpath, identity and identity.keypath]

    def options(off, *names):
        pairs = zip(names, files, strict=True)
        return [off] * lax + [f"{name}{file}" for name, file in pairs if file]

    if client == "curl":
        chosen = options("-k", "--cacert ", "--cert ", "--key ")
        words = [word for option in chosen for word in option.split(" ", 1)]
        return ["curl", "-qsS", *words, f"{url}/page"]
    if client == "wget":
        names = ["--ca-certificate=", "--certificate=", "--private-key="]
        chosen = options("--no-check-certificate", *names)
        return ["wget", "--no-config", "--no-hsts", "-nv", "-t1", "-O-", *chosen, f"{url}/page"]
    if client == "git":
        names = ["http.sslCAInfo=", "http.sslCert=", "http.sslKey="]
        chosen = [f"--config={option}" for option in options("http.sslVerify=false", *names)]
        clone = 'cd "$(mktemp -d)" && git clone -q "$@" . && cat page'
        return ["sh", "-c", clone, "sh", *chosen, f"{url}/.git"]
    if client == "socat":
        chosen = options("verify=0", "cafile=", "cert=", "key=")
        address = ",".join([f"OPENSSL:{host}:{port}", *chosen])
        ask = r'printf "GET /page HTTP/1.0\r\n\r\n" | socat -t 30 - "$0"'
        return ["sh", "-c", ask, address]
    return script(client, host, port, *options("lax=1", "ca=", "cert=", "key="), path=scripts)


class Launcher:
    """Runs commands under the build's tlssep run, with nothing from our own environment."""

    def __init__(self, build, config, home):
        self.config = config
        self._tlssep = build.command
        self._environment = ENVIRONMENT | config.env | {"HOME": home, "TMPDIR": home}

    def command(self, *command, options=(), env=None):
        settings = [f"{name}={value}" for name, value in (self._environment | (env or {})).items()]
        words = ["env", "-i", *settings, self._tlssep, "run", *options, "--", *command]
        return [str(word) for word in words]

    def __call__(self, *command, options=(), env=None, **arguments):
        """Like support.run()."""
        arguments.setdefault("timeout", PATIENCE)
        return run(*self.command(*command, options=options, env=env), **arguments)


def pinned_ports(under):
    """The ports for which a Launcher's first-use store has a key."""
    entries = Path(f"{under.config.path}.state").glob("pins-*/[0-9a-f]*")
    return {int(entry.read_text().split()[3]) for entry in entries}


@pytest.fixture(scope="session")
def web_root(tmp_path_factory):
    """Holds "page", and is a repository that holds it too."""
    root = tmp_path_factory.mktemp("web")
    (root / "page").write_bytes(PAGE)
    git = ["git", "-C", root, "-c", "user.name=Test", "-c", "user.email=test@a.test"]
    for arguments in ("init -q", "add page", "commit -qm Page", "gc -q", "update-server-info"):
        run(*git, *arguments.split(), env={"GIT_CONFIG_GLOBAL": os.devnull})
    return root


@pytest.fixture
def site(cleanup, web_root):
    """site(identity) starts a Site, which serves web_root unless it is given a conversation."""

    def site(identity, converse=None, **arguments):
        started = Site(identity, converse or web(web_root), **arguments)
        return cleanup.enter_context(contextlib.closing(started))

    return site


@pytest.fixture
def launcher(build, configure, tmp_path):
    """launcher(capath=...) gives a Launcher with that policy."""
    return lambda **settings: Launcher(build, configure(**settings), tmp_path)


@pytest.fixture
def under(launcher, ca):
    """A Launcher whose policy trusts ca alone."""
    return launcher(capath=ca.certpath)
