"""Replays the fuzz targets' first inputs, in the same build as the decorator under test."""

import sys

import pytest

from support import SOURCE, run

TARGETS = sorted({path.stem for path in SOURCE.glob("tests/fuzz/*.c")} - {"fuzz", "replay"})


@pytest.fixture(scope="module")
def home(build, tmp_path_factory):
    home = tmp_path_factory.mktemp("fuzz")
    run(sys.executable, "-B", SOURCE / "tests/fuzz/seed.py", home, build.decorator.parents[1])
    return home


@pytest.mark.parametrize("target", TARGETS)
def test_corpus(build, home, target):
    program = build.decorator.parents[1] / f"tests/fuzz/fuzz-{target}"
    inputs = sorted((home / "corpus" / target).iterdir())
    verdicts = {path: "accepted" if path.name.startswith("good") else "refused" for path in inputs}
    assert set(verdicts.values()) == {"accepted", "refused"}
    output = run(program, *inputs, env={"TLSSEP_FUZZ_HOME": home}).stdout.decode()
    assert output.splitlines() == [f"{verdict} {path}" for path, verdict in verdicts.items()]
