"""Replays the fuzz targets' first inputs, in the same build as the decorator under test."""

import random
import sys

import pytest
from seed import ACT

from support import LONG, SOURCE, run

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


@pytest.mark.parametrize("use", ["rings", "feed", "relay", "detach"])
def test_a_connection_keeps_its_promises_through_random_events(build, home, tmp_path, use):
    """connection.c lists the promises and checks them. It stops at the seed that fails."""
    first_byte = (home / f"corpus/connection/good-{use}").read_bytes()[:1]
    inputs = [tmp_path / f"seed-{seed}" for seed in range(1000 if LONG else 80)]
    for seed, path in enumerate(inputs):
        path.write_bytes(first_byte + random_story(random.Random(f"{use} {seed}")))
    program = build.decorator.parents[1] / "tests/fuzz/fuzz-connection"
    output = run(program, *inputs, env={"TLSSEP_FUZZ_HOME": home}).stdout.decode()
    verdicts = [line.split()[0] for line in output.splitlines()]
    assert len(verdicts) == len(inputs)
    # The stories would test little if they all ended alike.
    assert min(verdicts.count("accepted"), verdicts.count("refused")) >= len(inputs) // 20


def random_story(chance):
    """Each story has its own mix of events, so that in many of them no end comes early."""
    moving = [ACT[name] for name in ("WRITE", "READ", "HAND_OVER", "PEER_WRITE", "PEER_READ")]
    acts = 2 * moving + chance.sample(range(ACT["ACTS"]), chance.randrange(6))
    options = chance.randrange(2) + chance.choice([0, 2, 2, 2])
    story = [options, chance.randrange(3)]
    for _ in range(chance.randrange(30)):
        pace = chance.choice([0, 0, 0, 1, 2, 3])
        story += [64 * pace + chance.choice(acts), chance.randrange(chance.choice([16, 256]))]
    return bytes(story)
