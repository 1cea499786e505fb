"""Without root: an install under a home directory gives a working client and server."""

import os
import re
import select
import shutil
import subprocess
import types
from pathlib import Path

import pytest

from support import PATIENCE, SOURCE, run

SET_UP = """
    quick="-Doptimization=0 -Ddebug=false -Dman=disabled -Dpreload=disabled"
    meson setup --prefix="$HOME/.local" --libdir=lib $quick build checkout
    ninja -C build decorator/tlssep-decorator cli/tlssep cli/admin/tlssep-admin provider/tlssep.so
    meson install -C build --no-rebuild
    rm -r build checkout
    for name in client server; do
        cc -o $name src/$name.c $(pkg-config --cflags --libs tlssep)
    done
    tlssep dev dev >dev.sh
    echo "log_socket = \\"$1\\";" >>dev/tlssep.cfg
"""
PROLOGUE = """
    cd "$HOME"
    export PATH="$HOME/.local/bin:$PATH"
    export PKG_CONFIG_PATH="$HOME/.local/lib/pkgconfig" LD_LIBRARY_PATH="$HOME/.local/lib"
"""


@pytest.fixture
def user(request, tmp_path):
    """Ourselves or, since root's install is another thing, a user of the scratch namespace."""
    if os.geteuid() != 0:
        log = request.getfixturevalue("syslog").path
        return types.SimpleNamespace(home=tmp_path, files=tmp_path, launcher=[], log=log)
    install = request.getfixturevalue("install")
    home = Path("/run/home/alice")
    install.mkdir(home)
    launcher = install.command("sh", "-c", f'chown -R alice {home} && exec "$@"', "sh")
    launcher += ["setpriv", "--reuid=alice", "--regid=alice", "--clear-groups"]
    return types.SimpleNamespace(
        home=home, files=install.outside(home), launcher=launcher, log="/dev/log"
    )


def test_client_and_server_outside_the_checkout(user, cleanup):
    def shell(script, *arguments):
        environment = ["env", "-i", f"HOME={user.home}", "PATH=/usr/local/bin:/usr/bin:/bin"]
        return [*user.launcher, *environment, "sh", "-ec", PROLOGUE + script, "sh", *arguments]

    unneeded = shutil.ignore_patterns(".*", "build", "build-*")
    shutil.copytree(SOURCE, user.files / "checkout", ignore=unneeded)
    shutil.copytree(SOURCE / "examples", user.files / "src")
    run(*shell(SET_UP, user.log))
    assert run("find", f"{user.files}/", "-type", "f", "-perm", "/6000").stdout == b""

    server = subprocess.Popen(shell(". ./dev.sh; exec ./server 0"), stdout=subprocess.PIPE)
    cleanup.enter_context(server)
    cleanup.callback(server.kill)
    assert select.select([server.stdout], [], [], PATIENCE)[0]
    address = "localhost:" + re.search(r"port (\d+)", server.stdout.readline().decode())[1]

    page = run(*shell('. ./dev.sh; ./client "$1" /', address)).stdout
    assert page.startswith(b"HTTP/1.0 200 OK")
    request = b"GET / HTTP/1.0\r\n\r\n"
    assert run(*shell('. ./dev.sh; tlssep connect "$1"', address), input=request).stdout == page
