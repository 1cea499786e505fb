"""wget's own HTTPS tests, unchanged. docs/porting.md explains those that differ."""

import os
import shlex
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
DIFFERENCES = {
    "tests/Test-https-selfsigned.px": "--no-check-certificate: libtlssep always verifies",
    "tests/Test-proxied-https-auth.px": "--no-check-certificate: libtlssep always verifies",
    "tests/Test-proxied-https-auth-keepalive.px": "--no-check-certificate: libtlssep always",
    "tests/Test-https-tlsv1.px": "--secure-protocol: libtlssep speaks nothing below",
    "tests/Test-https-tlsv1x.px": "--secure-protocol: libtlssep speaks nothing below",
    "testenv/Test-pinnedpubkey-pem-fail-https.py": "it is no public key",
}

SKIPS_ITSELF = "tests/Test-https-weboftrust.px"  # Its certificates have expired.
SKIPPED = 77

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
def test_own(build, configure, tmp_path, name):
    directory, script = name.split("/")
    here = shutil.copytree(SOURCE / directory, tmp_path / directory)
    config = configure(verification=["ca", "application"], enough=1)
    # Some of them clear wget's environment.
    wrapper, kept = tmp_path / "wget", config.env | {"LD_LIBRARY_PATH": build.library.parent}
    words = ["env", *(f"{variable}={value}" for variable, value in kept.items()), str(WGET)]
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    wrapper.chmod(0o755)
    env = {"WGET_PATH": wrapper, "srcdir": here, "SSL_TESTS": 1, "WGETRC": "", "HOME": here}
    program = ["perl", "-I."] if script.endswith(".px") else ["/usr/bin/python3", "-B"]
    private = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*private, "sh", "-ec", PRIVATE, "sh", *program, script]
    result = run(*command, env=env, cwd=here, check=False)
    output = (result.stdout + result.stderr).decode(errors="replace")
    if name in DIFFERENCES:
        assert result.returncode not in (0, SKIPPED) and DIFFERENCES[name] in output, output
    else:
        assert result.returncode == (SKIPPED if name == SKIPS_ITSELF else 0), output
