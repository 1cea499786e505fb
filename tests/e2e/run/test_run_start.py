"""Until its first handshake, a program under tlssep run has no decorator."""

from run_clients import PAGE, script
from support import run

pytest_plugins = ["run_clients"]


def test_the_program_finds_no_child_and_no_descriptor_of_ours(under):
    look = [
        "sh",
        "-c",
        "read -r children </proc/$$/task/$$/children; echo $children; ls /proc/$$/fd",
    ]
    assert under(*look).stdout == run(*look).stdout


def test_a_fault_in_the_policy_is_told_at_the_first_handshake(launcher, site, leaf):
    broken = launcher(verification="nonsense")
    assert broken("true").stderr == b""
    result = broken(*script("urllib", "localhost", site(leaf).port), check=False)
    assert PAGE not in result.stdout and b"nonsense" in result.stderr
