"""
The Python package against the ssl module, which is the contestant "openssl" here.

The servers and the client are in bindings/python/bench.
"""

import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from measure import Sample, cpu_since, cpu_times, descendants, expect, running
from plan import Command
from policy import GROUP, SOURCE, SUITE_13, make_keys, tlssep_config
from proxies import read_wrk_report
from rows import MIB, PAIR, Goal, Row, speed

PROGRAMS = SOURCE / "bindings/python/bench"


def row_of(name: str, title: str, goals: tuple[Goal, ...], **settings: int | str) -> Row:
    return Row(f"python-{name}", title, "python", settings, goals, contestants=PAIR, rounds=3)


# fmt: off
ROWS = [
    row_of("requests", "asyncio protocol under wrk, small requests", speed(1.5)),
    row_of("cpu", "The same, the interpreter's CPU", (Goal("growth", 0.333),), cpu=1),
    row_of("streams", "asyncio streams under wrk, small requests", speed(1.5), streams=1),
    row_of("streams-cpu", "The same, the interpreter's CPU", (Goal("growth", None),),
           streams=1, cpu=1),
    row_of("bulk", "asyncio streams under wrk, answers of 1 MiB", speed(1), streams=1, size=MIB),
    replace(row_of("start", "Python's start to first byte, system trust store", speed(2), cold=1,
                   runs=8), system_trust=True),
]
# fmt: on


@cache
def interpreter(build: Path) -> str:
    subprocess.run([SOURCE / "scripts/build-python", build], check=True)
    return str(build / "venv/bin/python")


def command(build: Path, files: Path, row: Row, contestant: str, name: str, *words: str) -> Command:
    # As for curl, the policy is to trust the server's CA beside the system's.
    config = tlssep_config(files, replace(row, workload="curl"), make_keys(files, row.key), "")
    decorator = build / "decorator/tlssep-decorator"
    stack = "tlssep" if contestant == "tlssep" else "ssl"
    return Command(
        [interpreter(build), str(PROGRAMS / name), stack, *words],
        {"TLSSEP_CONFIG": str(config), "TLSSEP_DECORATOR": str(decorator)},
    )


@contextmanager
def server(build: Path, files: Path, row: Row, contestant: str) -> Iterator[tuple[int, int]]:
    """Gives its process id and its port."""
    keys = make_keys(files, row.key)
    interface = "streams" if row.has("streams") else "protocol"
    words = (interface, str(row.settings.get("size", 64)), str(keys.cert), str(keys.key))
    with running(command(build, files, row, contestant, "server.py", *words)) as process:
        yield process.pid, int(expect(process, "listening")["port"])


def wrk(files: Path, port: int, connections: int) -> Command:
    """It offers one suite and one group, so that both servers work on the same terms."""
    terms = files / "wrk.cnf"
    terms.write_text(
        "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = terms\n"
        f"[terms]\nCiphersuites = {SUITE_13}\nGroups = {GROUP}:P-256\n"
    )
    argv = ["wrk", "-t1", f"-c{connections}", "-d2s", f"https://127.0.0.1:{port}/"]
    return Command(argv, {"OPENSSL_CONF": str(terms)})


def measure_server(build: Path, files: Path, row: Row, contestant: str) -> Sample:
    """The sample's CPU time is that of the server and its decorator, without wrk."""
    others = descendants()
    with server(build, files, row, contestant) as (pid, port):
        before = cpu_times(descendants() - others)
        with running(wrk(files, port, 8 if row.has("size") else 64)) as client:
            output = client.communicate()[0]
        python_cpu = cpu_since(before, {pid})
        all_cpu = cpu_since(before, descendants() - others)
    seconds, requests = read_wrk_report(output)
    return Sample(python_cpu / requests if row.has("cpu") else seconds, all_cpu / requests)


def measure_client(build: Path, files: Path, row: Row, contestant: str) -> Sample:
    """The first run only warms the server up."""
    ca = str(make_keys(files, row.key).ca)
    times = []
    with server(build, files, row, "openssl") as (_, port):
        client = command(build, files, row, contestant, "client.py", str(port), ca)
        for _ in range(row.number("runs")):
            began = time.monotonic()
            with running(client) as process:
                times.append(expect(process, "done")["clock"] - began)
    return Sample(statistics.median(times[1:]), None)


def measure_python(build: Path, files: Path, row: Row, contestant: str) -> Sample:
    if row.has("cold"):
        return measure_client(build, files, row, contestant)
    return measure_server(build, files, row, contestant)
