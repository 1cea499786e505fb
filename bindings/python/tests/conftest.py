"""Fixtures for the tests of the Python package, which scripts/test-python runs."""

import os
import sys
from pathlib import Path

import pytest

# The C library's harness has a module called tlssep too, which these tests do not use. Importing
# the installed package first gives it the name.
import tlssep

sys.path.append(str(Path(__file__).resolve().parents[3]))

from tests.conftest import (  # noqa: F401
    build,
    ca,
    cleanup,
    configure,
    install,
    leaf,
    other_ca,
    session_install,
    shared_tmp,
    syslog,
)


@pytest.fixture
def policy(configure, ca, leaf, monkeypatch):  # noqa: F811
    """This process and its children trust ca and serve as leaf. policy(...) changes settings."""

    def policy(**settings):
        tlssep.terminate()
        config = configure(**{"capath": ca.certpath, **leaf.as_server, **settings})
        for name, value in config.env.items():
            monkeypatch.setenv(name, value)
        return config

    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name == "TLSSEP_PROFILE":
            monkeypatch.delenv(name)
    policy()
    yield policy
    tlssep.terminate()
