"""Fixtures for the tests of tlssep serve and tlssep connect --listen."""

import tempfile
from pathlib import Path

import pytest

import installs
import peers
from admin import Admin
from proxy import Proxy
from support import PATIENCE, run


@pytest.fixture
def config(configure, ca, leaf):
    return configure(capath=ca.certpath, client_capath=ca.certpath, **leaf.as_server)


@pytest.fixture
def client(ca):
    return peers.Client(ca)


@pytest.fixture
def sockets(cleanup):
    """A directory whose path is short enough for a socket's."""
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory()))


@pytest.fixture
def start(build, config, cleanup, tmp_path):
    """host is where to listen: None for a bare port, or an address, or a Path."""

    def start(words, rest, host=None, before=(), env=None):
        port = cleanup.enter_context(peers.reserved_port())
        listen, address = f"{host}:{port}" if host else port, ("127.0.0.1", port)
        if host == "[::1]":
            address = ("::1", port)
        if isinstance(host, Path):
            listen = address = host
        command = [*before, build.command, *words, listen, *rest]
        return Proxy(cleanup, command, config.env | (env or {}), address, tmp_path / f"{port}.log")

    return start


@pytest.fixture
def serve(start):
    return lambda *rest, **keywords: start(["serve"], rest, **keywords)


@pytest.fixture
def listen(start):
    return lambda *rest, **keywords: start(["connect", "--listen"], rest, **keywords)


@pytest.fixture
def accept(link, cleanup):
    """The next connection that reaches link, which is the backend or the far server."""

    def accept(listener=link.listener):
        sock = cleanup.enter_context(listener.accept()[0])
        sock.settimeout(PATIENCE)
        return sock

    return accept


@pytest.fixture
def tlssep(build, config):
    return lambda *words: run(build.command, *words, env=config.env, check=False, timeout=PATIENCE)


@pytest.fixture
def installed(install, cleanup, tmp_path):
    def installed(user, *rest):
        port = cleanup.enter_context(peers.reserved_port())
        command = install.command(installs.COMMAND, "serve", port, *rest, user=user)
        return Proxy(cleanup, command, installs.ENVIRONMENT, ("127.0.0.1", port), tmp_path / "log")

    return installed


@pytest.fixture
def admin(build, config):
    return Admin.of(build, config)
