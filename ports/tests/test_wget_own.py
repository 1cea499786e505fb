"""wget's own HTTPS tests, unchanged. docs/porting.md explains those that differ."""

import os
import shutil

import pytest
from ported import PORTS, WGET

from support import run

SOURCE = PORTS / "wget/source"
TESTS = sorted(
    str(path.relative_to(SOURCE))
    for pattern in ("tests/Test*https*.px", "testenv/Test*https*.py", "testenv/Test-hsts.py")
    for path in SOURCE.glob(pattern)
)

# What wget must say in each test that does not pass.
DIFFERENCES = {}

# They want fixed ports and a host name of their own.
PRIVATE = """
    ip link set lo up
    echo 127.0.0.1 localhost WgetTestingServer >hosts
    mount --bind hosts /etc/hosts
    exec "$@"
"""


def test_all_were_found():
    assert len(TESTS) >= 20 and set(DIFFERENCES) <= set(TESTS)


@pytest.mark.skipif(os.geteuid() != 0, reason="a private network needs root")
@pytest.mark.parametrize("name", TESTS)
def test_own(configure, tmp_path, name):
    directory, script = name.split("/")
    here = shutil.copytree(SOURCE / directory, tmp_path / directory)
    config = configure(verification=["ca", "application"], enough=1)
    env = {"WGET_PATH": WGET, "srcdir": here, "SSL_TESTS": 1, "WGETRC": os.devnull, "HOME": here}
    program = ["perl", "-I."] if script.endswith(".px") else ["/usr/bin/python3", "-B"]
    private = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*private, "sh", "-ec", PRIVATE, "sh", *program, script]
    result = run(*command, env=config.env | env, cwd=here, check=False)
    output = (result.stdout + result.stderr).decode(errors="replace")
    if name in DIFFERENCES:
        assert result.returncode not in (0, 77) and DIFFERENCES[name] in output, output
    else:
        assert result.returncode == 0, output
