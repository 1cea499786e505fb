"""The C library's fixtures, for the tests of the Go module that scripts/test-go runs."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[3]))

from tests.conftest import (  # noqa: F401
    build,
    ca,
    install,
    leaf,
    other_ca,
    session_install,
    shared_tmp,
)
