"""Measures libtlssep against other ways to do TLS, in turns, and prints Markdown tables."""

import argparse
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatchcase
from pathlib import Path

import go
import guard
import proxies
import python
import report
import stall
import start
import stock
from measure import Failure, adopt_orphans, measure, placed, reap_orphans
from plan import as_script, make_plan, program_of
from policy import GROUP, SOURCE, SUITE_13, cleanups
from rows import (
    BEST,
    ENDS,
    LABELS,
    ONE_CORE,
    PAIR,
    PROGRAMS,
    SWEEP,
    TARGETS,
    TLS,
    WEIGHED,
    End,
    Row,
)

BUILD = SOURCE / "build/bench"
# These workloads have modules of their own, and no plan.
UNPLANNED = ("go", "guard", "python", "stall", "stock", "wrk")


def parse_options() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="names or patterns, such as bulk or 'full-*'")
    add("--sweep", action="store_true", help="time each call, in place of the rows with targets")
    add("--list", action="store_true", help="only list the rows")
    add("--contestants", default=",".join(LABELS), metavar="A,B", help="default: %(default)s")
    add("--server", choices=TLS, help="use this server with every contestant")
    add("--client", choices=TLS, help="use this client with every contestant")
    add("--quick", action="store_true", help="one round, of the contestants that targets need")
    add("--rounds", type=int, help="default: 5 for most rows")
    add("--scale", type=float, default=1, help="multiplies messages, connections and downloads")
    add("--build", type=Path, default=BUILD, metavar="DIR", help="reused; default: build/bench")
    add("--svg", type=Path, metavar="FILE", help="also draw a chart")
    add("--commands", action="store_true", help="only print each run as a script, for profiling")
    options = parser.parse_args()

    options.contestants = options.contestants.split(",")
    if unknown := set(options.contestants) - set(LABELS):
        parser.error(f"no such contestant: {', '.join(sorted(unknown))}")
    if not options.scale > 0 or (options.rounds is not None and options.rounds < 1):
        parser.error("--scale and --rounds must be positive")
    options.rounds = options.rounds or (1 if options.quick else None)
    targets = TARGETS + python.ROWS + go.ROWS
    rows = SWEEP if options.sweep else targets + SWEEP if options.rows else targets
    for pattern in options.rows:
        if not any(fnmatchcase(row.name, pattern) for row in rows):
            parser.error(f"no row matches {pattern!r}; see --list")
    patterns = options.rows or ["*"]
    rows = [row for row in rows if any(fnmatchcase(row.name, p) for p in patterns)]
    if options.commands and any(row.method == "dane" for row in rows):
        parser.error("--commands cannot give trust-dane its name server")
    unported = {options.server, options.client} - {None, *PAIR}
    if unported and any(row.workload in PROGRAMS for row in rows):
        parser.error("wget, curl and lighttpd come only as tlssep and openssl")
    return options, rows


def compile_programs(build: Path, rows: list[Row], options: argparse.Namespace) -> None:
    def run(*command: object) -> bytes:
        words, environment = [str(word) for word in command], {"TLSSEP_BUILD": str(build)}
        return subprocess.run(
            words, check=True, capture_output=True, env=os.environ | environment
        ).stdout

    print("Building", file=sys.stderr)
    if not (build / "build.ninja").exists():
        run("meson", "setup", "--buildtype=debugoptimized", build, SOURCE)
    run("ninja", "-C", build, "build.ninja")
    targets = json.loads(run("meson", "introspect", "--targets", build))
    wanted = {os.path.relpath(each["filename"][0], build) for each in targets if each["installed"]}
    for row in rows:
        if row.workload == "guard":
            wanted.add(guard.PROGRAM)
        if row.workload == "stock":
            wanted.add(stock.CLIENT)
        if row.workload in UNPLANNED:
            continue
        for ends in entrants(row, options).values():
            wanted |= {program_of(row, name) for name in ends.values()}
    run("ninja", "-C", build, *sorted(wanted))

    workloads = {row.workload for row in rows}
    if workloads & set(PROGRAMS):
        run(SOURCE / "ports/lighttpd/build")
    for backend in PAIR if "wget" in workloads else ():
        run(SOURCE / "ports/wget/build", backend)


def describe(build: Path, options: argparse.Namespace) -> str:
    listed = json.loads((build / "meson-info/intro-buildoptions.json").read_text())
    built = {option["name"]: option["value"] for option in listed}
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    openssl = subprocess.check_output(["openssl", "version"], text=True).split()[1]
    fixed = "".join(f" Every {end}: {who}." for end in ENDS if (who := getattr(options, end)))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine},"
        f" Linux {os.uname().release}, OpenSSL {openssl}, loopback, {SUITE_13}, {GROUP}.\n"
        f"libtlssep in same-user mode, -O{built['optimization']},"
        f" sanitizers: {built['b_sanitize']}. Scale: {options.scale:g}.{fixed}\n"
    )


def entrants(row: Row, options: argparse.Namespace) -> dict[str, dict[End, str]]:
    """Who runs each end, for each contestant in the row."""
    return {
        name: {
            end: getattr(options, end)
            or (
                name.removesuffix(ONE_CORE)
                if row.ends in (end, "both") or name == "tcp"
                else "openssl"
            )
            for end in ENDS
        }
        for name in row.field
        if name in options.contestants
        and (name in row.essential or not options.quick)
        and (name != "tcp" or not (options.server or options.client))
    }


def run_row(row: Row, build: Path, files: Path, options: argparse.Namespace) -> report.Results:
    """A contestant that fails in any round has no result."""
    ends = entrants(row, options)
    results: report.Results = {(row.name, name): [] for name in ends}
    order = list(ends)
    for turn in range(options.rounds or row.rounds or 5):
        order = order[1:] + order[:1]  # so that nobody always runs first
        for name in list(order):
            try:
                if row.workload == "guard":
                    sample = guard.measure_guard(build, files, row, name)
                elif row.workload == "wrk":
                    sample = proxies.measure_proxy(build, files, row, name)
                elif row.workload == "go":
                    sample = go.measure_go(build, files, row, name)
                elif row.workload == "python":
                    sample = python.measure_python(build, files, row, name)
                elif row.workload == "stall":
                    sample = stall.measure_stall(build, files, row)
                elif row.workload == "stock":
                    sample = stock.measure_stock(build, files, row, name)
                elif row.install:
                    with placed(one_core=name.endswith(ONE_CORE)):
                        sample = start.measure_start(build, files, row, ends[name])
                else:
                    plan = make_plan(build, files, row, ends[name])
                    with placed(one_core=name.endswith(ONE_CORE)):
                        sample = measure(plan, row, first=turn == 0)
                results[row.name, name].append(sample)
            except Failure as failure:
                print(f"{row.name}, {name}: {failure}", file=sys.stderr)
                order.remove(name)
                del results[row.name, name]
    if best := report.best_rival(results, row):
        results[row.name, BEST] = results[row.name, best]
    return results


def run_rows(rows: list[Row], build: Path, files: Path, options: argparse.Namespace) -> int:
    results: report.Results = {}
    began = time.monotonic()
    for row in rows:
        print(f"{time.monotonic() - began:3.0f} s  {row.name}: {row.title}", file=sys.stderr)
        results |= run_row(row.scaled(options.scale), build, files, options)
    print(describe(build, options))
    print(report.markdown(rows, results), end="")
    if options.svg:
        options.svg.write_text(report.chart(rows, results))
    runs = [(row.name, name) for row in rows for name in entrants(row, options)]
    if failed := [" ".join(run) for run in runs if run not in results]:
        print(f"\nFailed: {', '.join(failed)}.")
    return 1 if failed else 0


def print_commands(rows: list[Row], build: Path, options: argparse.Namespace) -> None:
    for row in (row.scaled(options.scale) for row in rows if row.workload not in UNPLANNED):
        for name, ends in entrants(row, options).items():
            files = Path(tempfile.mkdtemp(prefix=f"{row.name}-", dir=build / "bench"))
            print(f"# {row.name}, {name}\n{as_script(make_plan(build, files, row, ends), row)}")


def main() -> int:
    options, rows = parse_options()
    if options.list:
        print("\n".join(f"{row.name:22}{row.title}" for row in rows))
        return 0
    build = options.build.resolve()
    compile_programs(build, rows, options)
    if options.commands:
        print_commands(rows, build, options)
        return 0
    if os.geteuid() != 0 and any(row.workload in WEIGHED for row in rows):
        print("Skipping the rows about memory: only root can weigh a decorator.", file=sys.stderr)
        rows = [row for row in rows if row.workload not in WEIGHED]
    if os.geteuid() != 0 and any(row.install for row in rows):
        print("Skipping the rows that need an install: only root can make one.", file=sys.stderr)
        rows = [row for row in rows if not row.install]
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="tlssep-bench-") as files:
        with cleanups:
            status = run_rows(rows, build, Path(files), options)
        reap_orphans(5)
    return status


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error}\n{(error.stdout + error.stderr).decode(errors='replace')}")
    except KeyboardInterrupt:
        sys.exit(130)
