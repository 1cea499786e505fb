"""What the guard of tlssep run costs a program that does no TLS. guard.c does the work."""

from pathlib import Path

from measure import Sample, expect, finish, running
from plan import Command
from rows import Row

PROGRAM = "bench/workload-guard"


def measure_guard(build: Path, files: Path, row: Row, contestant: str) -> Sample:
    """The exec row includes loading the preload into each child."""
    call, count = str(row.settings["call"]), row.number("count")
    target = files / "written" if call == "write" else Path("/bin/true")
    argv = [str(build / PROGRAM), call, str(count), str(target)]
    if contestant == "tlssep":
        argv = [str(build / "cli/tlssep"), "run", "--", *argv]

    with running(Command(argv, {})) as process:
        done = expect(process, "done")
        finish(process)
    return Sample(done["seconds"] / count, None)
