"""
Reproduces the table of programs in docs/run.md. scripts/test-programs runs this file, whose name
keeps it out of scripts/test.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from program_clients import CLIENTS

from run_clients import ENVIRONMENT
from support import SOURCE, run

pytest_plugins = ["run_clients"]

PATH = f"{ENVIRONMENT['PATH']}:{os.environ['PATH']}"


def documented():
    """The last two cells of each row, by its first."""
    section = (SOURCE / "docs/run.md").read_text().split("## Tested programs")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]
    return {row[0]: row[-2:] for row in rows}


@pytest.fixture(scope="module")
def port_of():
    """port_of(server, issuer) starts that server once, with a certificate that has only a name."""
    ports = {}

    def port_of(server, issuer):
        if (server, issuer) not in ports:
            # Unlike pytest's directories, this one can be reached by another user.
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            identity = issuer.issue("localhost", os.uname().nodename)
            ports[server, issuer] = stack.enter_context(server(directory, identity))
        return ports[server, issuer]

    with contextlib.ExitStack() as stack:
        yield port_of


@pytest.fixture
def attempt(under, port_of, tmp_path):
    """Runs a client in a new directory, and says what happened in the words of the table."""

    def attempt(client, issuer, lax, alone=False, options=()):
        home = Path(tempfile.mkdtemp(dir=tmp_path))
        source = home / f"Fetch{client.suffix}"
        source.write_text(client.source)
        source.chmod(0o755)
        port = port_of(client.server, issuer)
        env = {"PATH": PATH, "HOME": home, "SOURCE": source, "CA": issuer.certpath, "PORT": port}
        env |= {"URL": f"https://localhost:{port}/page", "LAX": client.lax if lax else ""}

        command = ["sh", "-c", client.command]
        if alone:
            settings = [f"{name}={value}" for name, value in env.items()]
            result = run("env", "-i", *settings, *command, cwd=home, check=False)
        else:
            result = under(*command, env=env, options=options, cwd=home, check=False)

        answered = client.success in result.stdout.decode()
        complained = b"tlssep: " in result.stderr
        if result.returncode == 0 and answered and not complained:
            return "works"
        if result.returncode != 0 and not answered and complained:
            return "refused"
        return f"status {result.returncode}, output {result.stdout[-300:]!r}"

    return attempt


def skip_if_on_libssl(name):
    if name == "Node.js" and b"libssl" in run("ldd", shutil.which("node", path=PATH)).stdout:
        pytest.skip("this Node.js links the system's libssl, unlike the builds of nodejs.org")


def test_the_table_lists_these_programs():
    assert list(documented()) == list(CLIENTS)


@pytest.mark.parametrize("name", CLIENTS)
def test_row(name, attempt, ca, other_ca):
    skip_if_on_libssl(name)
    client = CLIENTS[name]
    assert attempt(client, other_ca, lax=True, alone=True) == "works"
    seen = [attempt(client, ca, lax=False), attempt(client, other_ca, lax=True)]
    assert seen == documented()[name]


@pytest.mark.parametrize(("name", "program"), [("Java", "java"), ("Node.js", "node"), ("Go", "go")])
def test_a_refused_program_works_once_it_is_exempt(name, program, attempt, ca):
    skip_if_on_libssl(name)
    assert attempt(CLIENTS[name], ca, lax=False, options=["--exempt", program]) == "works"
