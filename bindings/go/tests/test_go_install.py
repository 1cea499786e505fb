"""The examples of docs/go.md, in a module outside the checkout and with a real setuid install."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from installs import ENVIRONMENT, PREFIX, SYSCONFDIR
from peers import daemon, nginx, reserved_port
from support import SOURCE, run

PAGE = (SOURCE / "docs/go.md").read_text()
PROGRAM = Path("/run/programs/program")
FINDS_LIBRARY = {"PKG_CONFIG_PATH": PREFIX / "lib/pkgconfig", "LD_RUN_PATH": PREFIX / "lib"}


@pytest.fixture
def go_build(install, tmp_path):
    """Builds an example, with one text replaced, as PROGRAM. It needs no download."""
    module = tmp_path / "module"
    module.mkdir()
    (module / "go.mod").write_text("module user\n\ngo 1.26.0\n")
    edit = re.search(r"^go mod edit .*", PAGE, re.MULTILINE)[0]
    # Go's cache knows nothing of a copy, so pkg-config is asked again.
    ours = shlex.quote(str(shutil.copytree(SOURCE / "bindings/go", tmp_path / "ours")))
    run(*shlex.split(edit.replace("/path/to/bindings/go", ours)), cwd=module)
    install.mkdir(PROGRAM.parent)

    def go_build(name, old="", new="", env=FINDS_LIBRARY, check=True):
        example = re.search(rf"```go\n(// {name}\n.*?)```", PAGE, re.DOTALL)[1]
        assert old in example
        (module / name).write_text(example.replace(old, new))
        command = install.command("go", "build", "-C", module, "-o", PROGRAM)
        return run(*command, env=env | {"GOPROXY": "off"}, check=check, timeout=300)

    return go_build


def test_the_client_fetches_from_nginx(go_build, install, ca, other_ca, leaf, tmp_path):
    (tmp_path / "index.html").write_text("from nginx")
    with nginx(tmp_path, leaf) as port:
        go_build("client.go", "example.org", f"localhost:{port}")
        install.configure(capath=install.anchor(ca))
        assert install.run(PROGRAM, user="alice").stdout == b"from nginx"
        install.configure(capath=install.anchor(other_ca))
        refusal = install.run(PROGRAM, user="alice", check=False)
        assert (refusal.returncode, refusal.stdout) == (1, b"")
        assert b"tlssep: certificate" in refusal.stderr


@pytest.mark.parametrize("name", ["server.go", "keyless.go"])
def test_a_server_uses_a_key_that_it_cannot_read(go_build, install, ca, leaf, name):
    install.configure(users=["alice"], signing=name == "keyless.go", **install.identity(leaf))
    refusal = install.run("cat", SYSCONFDIR / "tlssep/www.key", user="alice", check=False)
    assert b"Permission denied" in refusal.stderr
    with reserved_port() as port:
        go_build(name, ":8443", f"127.0.0.1:{port}")
        command = install.command(PROGRAM, user="alice")
        with daemon(command, port, env=ENVIRONMENT, stdout=subprocess.DEVNULL):
            curl = ["curl", "-sS", "--noproxy", "*", f"https://127.0.0.1:{port}/"]
            assert run(*curl, check=False).returncode != 0  # The server outlives this refusal.
            curl += ["--cacert", ca.certpath]
            assert run(*curl, "--http2").stdout == b"hello over HTTP/2.0\n"
            assert run(*curl, "--http1.1").stdout == b"hello over HTTP/1.1\n"


def test_building_without_the_library_says_what_to_install(go_build, tmp_path):
    env = {"PKG_CONFIG_PATH": "", "PKG_CONFIG_LIBDIR": tmp_path}
    result = go_build("client.go", env=env, check=False)
    assert result.returncode != 0
    assert b"install-the-package-libtlssep-dev" in result.stderr


def test_building_without_cgo_says_what_to_install():
    result = run("go", "build", env={"CGO_ENABLED": "0"}, cwd=SOURCE / "bindings/go", check=False)
    assert result.returncode != 0
    assert b"install gcc and libtlssep-dev" in result.stderr
