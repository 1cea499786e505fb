import os
import re
import types
from pathlib import Path

import pytest

import references
from support import run


@pytest.fixture(scope="session")
def openssl_command(build):
    """The command of the OpenSSL that the provider was built for."""
    libraries = run("ldd", build.directory / "provider/tlssep.so").stdout.decode()
    beside = Path(re.search(r"=> (\S+)/libcrypto", libraries)[1]).parent / "bin/openssl"
    return beside if beside.exists() else "openssl"


@pytest.fixture
def provider(build, configure, openssl_command, tmp_path):
    """
    provider(certpath=...) gives an environment with that policy and the provider, a reference to
    the default identity, and openssl(...), which runs that command in the environment.
    """

    def provider(reference=None, **settings):
        config = configure(**settings)
        env = config.env | {
            "OPENSSL_CONF": str(references.openssl_config(build.directory, tmp_path))
        }
        path = config.path.with_suffix(".ref")
        path.write_bytes(references.pem(reference or references.der()))

        def openssl(*arguments, **options):
            return run(openssl_command, *arguments, env=env, cwd=tmp_path, **options)

        return types.SimpleNamespace(
            config=config, env=os.environ | env, reference=path, openssl=openssl
        )

    return provider
