"""pip, the examples of docs/python.md and a real setuid install, as an unprivileged user."""

import subprocess
import sys
from pathlib import Path

import pytest
from common import example

from installs import ENVIRONMENT, LIBRARY, PREFIX, SYSCONFDIR
from peers import daemon, nginx, reserved_port
from support import SOURCE, run

HOME = Path("/run/alice")
PYTHON = HOME / "venv/bin/python"
PIP = [PYTHON, "-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-index", "--find-links", HOME / "tools"]
FINDS_LIBRARY = {"PKG_CONFIG_PATH": PREFIX / "lib/pkgconfig"}
URL = f"git+file://{HOME}/repository#subdirectory=bindings/python"


@pytest.fixture(scope="module")
def alice(session_install):
    """Runs a command as a user who has a venv, the build tools' wheels and a repository."""

    def alice(*command, env=None, **arguments):
        env = {"HOME": HOME, "TMPDIR": HOME} | (env or {})
        return session_install.run(*command, user="alice", env=env, **arguments)

    session_install.mkdir(HOME / "repository/bindings")
    session_install.run("cp", "-r", SOURCE / "bindings/python", HOME / "repository/bindings")
    session_install.run("cp", "-r", Path(sys.prefix, "wheels"), HOME / "tools")
    session_install.run("chown", "-R", "alice:", HOME)
    git = ["git", "-C", HOME / "repository", "-c", "user.name=A", "-c", "user.email=a@a.test"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "The package"]):
        alice(*git, *command)
    alice("/usr/bin/python3", "-m", "venv", HOME / "venv")
    return alice


@pytest.fixture(scope="module", params=["wheel", "git"])
def package(request, alice):
    source = URL
    if request.param == "wheel":
        directory = HOME / "repository/bindings/python"
        alice(*PIP, "wheel", *OFFLINE, "--wheel-dir", HOME / "dist", directory, env=FINDS_LIBRARY)
        source = HOME / "dist" / alice("ls", HOME / "dist").stdout.decode().strip()
        assert "-abi3-" in source.name
    env = FINDS_LIBRARY if request.param == "git" else {}
    alice(*PIP, "install", "--force-reinstall", *OFFLINE, source, env=env)


def put_example(install, name, old, new):
    assert old in example(name)
    return install.put(HOME / name, example(name).replace(old, new))


@pytest.mark.parametrize("name", ["client.py", "async_client.py"])
def test_a_client_fetches_from_nginx(package, alice, install, ca, leaf, tmp_path, name):
    install.configure(capath=install.anchor(ca))
    (tmp_path / "index.html").write_text("from nginx")
    with nginx(tmp_path, leaf) as port:
        script = put_example(install, name, '"example.org", 443', f'"localhost", {port}')
        assert alice(PYTHON, script).stdout.strip().endswith(b"from nginx")


@pytest.mark.parametrize("name", ["server.py", "async_server.py"])
def test_a_server_uses_a_key_that_it_cannot_read(package, alice, install, ca, leaf, name):
    install.configure(users=["alice"], **install.identity(leaf))
    refusal = alice("cat", SYSCONFDIR / "tlssep/www.key", check=False)
    assert b"Permission denied" in refusal.stderr
    with reserved_port() as port:
        script = put_example(install, name, '"", 8443', f'"127.0.0.1", {port}')
        command = install.command(PYTHON, script, user="alice")
        with daemon(command, port, env=ENVIRONMENT, stdout=subprocess.DEVNULL):
            curl = ["curl", "-sS", "--noproxy", "*", f"https://127.0.0.1:{port}/"]
            assert run(*curl, check=False).returncode != 0  # The server outlives this refusal.
            assert run(*curl, "--cacert", ca.certpath).stdout == b"hello\n"


def test_importing_without_the_library_says_what_to_install(package, alice, install, cleanup):
    library = install.outside(LIBRARY.with_name("libtlssep.so.1"))
    cleanup.callback(library.rename(library.with_name("away")).rename, library)
    result = alice(PYTHON, "-c", "import tlssep", check=False)
    assert b"Install or upgrade the packages libtlssep1 and tlssep" in result.stderr


def test_building_without_the_library_says_what_to_install(alice):
    result = alice(*PIP, "install", *OFFLINE, URL, env={"PKG_CONFIG_LIBDIR": HOME}, check=False)
    assert result.returncode != 0
    assert b"Install the packages libtlssep-dev" in result.stderr
