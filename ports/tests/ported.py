"""Fixtures that run the ports, on top of those in tests/conftest.py."""

import contextlib
import os
import signal
import types

import pytest

from conftest import *  # noqa: F403
from peers import daemon, reserved_port
from support import SOURCE, run

PORTS = SOURCE / "build/ports"
WGET = PORTS / "wget/tlssep/src/wget"
LIGHTTPD = PORTS / "lighttpd/root/usr/sbin/lighttpd"
MODULES = PORTS / "lighttpd/root/usr/lib/lighttpd"

# Around the sizes at which the module stops copying a file, and hands it over in several parts.
SIZES = {"empty": 0, "small": 1000, "edge": 65536, "medium": 300_001, "large": 21_000_001}
SCRIPTS = {
    "env.cgi": "printf 'Content-Type: text/plain\\n\\n'; exec env -0",
    "echo.cgi": "printf 'Content-Type: text/plain\\n\\n'; exec cat",
    "wait.cgi": 'echo $$ >"$PID_FILE"; exec sleep 60',
}


@pytest.fixture(scope="session", autouse=True)
def plain_environment(build):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(LD_LIBRARY_PATH=str(build.library.parent), LC_ALL="C")


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for name, size in SIZES.items():
        (root / name).write_bytes(os.urandom(size))
    for name, script in SCRIPTS.items():
        (root / name).write_text(script + "\n")
    return root


def lighttpd_config(port, root, text, modules=()):
    listed = "".join(f'"{name}", ' for name in ("mod_tlssep", *modules))
    return f"""
        server.compat-module-load = "disable"
        server.modules = ( {listed} "mod_staticfile" )
        server.bind = "127.0.0.1"
        server.port = {port}
        server.document-root = "{root}"
        {text}
    """


@contextlib.contextmanager
def own_session(command, port, **popen):
    """lighttpd signals its whole process group, and its workers must end with it."""
    with daemon(command, port, start_new_session=True, **popen) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def lighttpd(cleanup, configure, leaf, site, tmp_path):
    """
    lighttpd(directives, **policy) serves site over TLS, as leaf unless the policy has a certpath.
    With start=False it gives the result of a lighttpd that should end by itself.
    """

    def lighttpd(directives="", modules=(), engine=True, start=True, root=site, **policy):
        config = configure(**(leaf.as_server | policy))
        port = cleanup.enter_context(reserved_port())
        path, log = tmp_path / f"{port}.conf", tmp_path / f"{port}.log"
        text = f"""
            cgi.assign = ( ".cgi" => "/bin/sh" )
            server.upload-dirs = ( "{tmp_path}" )
            {'tlssep.engine = "enable"' if engine else ""}
            {directives}
        """
        path.write_text(lighttpd_config(port, root, text, (*modules, "mod_cgi")))
        command = [LIGHTTPD, "-D", "-m", MODULES, "-f", path]
        if not start:
            return run("setsid", "--wait", *command, env=config.env, check=False)
        with open(log, "w") as errors:
            server = own_session(command, port, env=os.environ | config.env, stderr=errors)
            process = cleanup.enter_context(server)
        url = f"https://localhost:{port}"
        return types.SimpleNamespace(port=port, url=url, process=process, config=config, log=log)

    return lighttpd


@pytest.fixture
def curl(ca):
    def curl(*arguments, **options):
        return run("curl", "-q", "-sS", "-m", "60", "--cacert", ca.certpath, *arguments, **options)

    return curl


@pytest.fixture
def wget(ca, configure, tmp_path):
    """wget(*arguments, **policy) writes to stdout, and trusts ca unless the policy has a capath."""

    def wget(*arguments, **policy):
        config = configure(**({"capath": ca.certpath} | policy))
        usual = ["--no-config", "--no-hsts", "--tries=1", "-O", "-"]
        return run(WGET, *usual, *arguments, env=config.env, check=False, cwd=tmp_path)

    return wget
