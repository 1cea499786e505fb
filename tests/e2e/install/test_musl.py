"""The library alone, built with musl as for a container, and served by the usual decorator."""

import shutil
import sysconfig
from pathlib import Path

import pytest

from peers import Server
from support import SOURCE, run

pytestmark = pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-gcc")


@pytest.fixture
def environment(tmp_path):
    """musl-gcc sees none of the system's headers, so it is given the kernel's alone."""
    system, kernel = Path("/usr/include"), tmp_path / "kernel"
    kernel.mkdir()
    for name in ("linux", "asm-generic", "asm"):
        places = [system / name, system / sysconfig.get_config_var("MULTIARCH") / name]
        (kernel / name).symlink_to(next(place for place in places if place.exists()))
    return {"CC": "musl-gcc", "CFLAGS": f"-isystem {kernel}", "LDFLAGS": ""}


def test_client_on_musl(tmp_path, environment, configure, link, ca, leaf):
    build, prefix, client = tmp_path / "build", tmp_path / "prefix", tmp_path / "client"
    options = ["-Ddecorator=false", "-Dwerror=true", "-Doptimization=0", "--libdir=lib"]
    run("meson", "setup", *options, f"--prefix={prefix}", build, SOURCE, env=environment)
    run("meson", "install", "-C", build)
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltlssep"]
    run("musl-gcc", "-o", client, SOURCE / "examples/client.c", *flags)
    assert b"ld-musl" in client.read_bytes()
    body = bytes(range(256)) * 4096

    def answer(sock):
        with Server(leaf).wrap(sock) as tls:
            request = tls.recv(4096)
            tls.sendall(body)
            tls.unwrap()
        return request

    served, config = link.serve(answer), configure(capath=ca.certpath)
    assert run(client, f"127.0.0.1:{link.port}", "/", env=config.env).stdout == body
    assert served.result().startswith(b"GET / ")

    missing = config.env | {"TLSSEP_DECORATOR": tmp_path / "missing"}
    result = run(client, f"127.0.0.1:{link.port}", "/", env=missing, check=False)
    assert b"missing: No such file or directory" in result.stderr


def test_decorator_is_refused_on_musl(tmp_path, environment):
    result = run("meson", "setup", tmp_path / "build", SOURCE, env=environment, check=False)
    assert b"the decorator needs glibc; build the library alone" in result.stdout
