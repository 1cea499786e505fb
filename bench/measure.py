"""Runs a plan, and samples the CPU time and memory of all the processes that it starts."""

import ctypes
import os
import re
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from plan import Command, Daemon, Plan
from policy import GROUP, SUITE_13
from rows import WEIGHED, Row

PR_SET_CHILD_SUBREAPER = 36
TIME_LIMIT = 120  # seconds for one process
SETTLE = 11  # seconds after their last byte, by which connections have given their pages back
WATCH = 1  # seconds for which their CPU time is then measured

Process = subprocess.Popen[str]


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    """Per byte, request or connection. For idle rows: bytes, and the share of a core for all."""

    cost: float  # seconds
    cpu: float | None
    resumed: float | None = None
    client_cpu: float | None = None  # these two are parts of cpu, in rows about a tunnel
    tunnel_cpu: float | None = None


def adopt_orphans() -> None:
    """A decorator detaches. This keeps it among our descendants, where it can be found."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "PR_SET_CHILD_SUBREAPER")


def reap_orphans(patience: float) -> None:
    deadline = time.monotonic() + patience
    with suppress(ChildProcessError):
        while (pid := os.waitpid(-1, os.WNOHANG)[0]) or time.monotonic() < deadline:
            if not pid:
                time.sleep(0.01)


def descendants() -> set[int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    found: set[int] = set()
    generation = {os.getpid()}
    while generation := {pid for pid, parent in parents.items() if parent in generation}:
        found |= generation
    return found


def cpu_times(pids: set[int]) -> dict[int, float]:
    """By the clocks that clock_getcpuclockid(3) names: exact, and with threads that have ended."""
    times = {}
    for pid in pids:
        with suppress(OSError):
            times[pid] = time.clock_gettime(~pid << 3 | 2)
    return times


def cpu_since(before: dict[int, float], pids: set[int]) -> float:
    return sum(now - before.get(pid, 0) for pid, now in cpu_times(pids).items())


def memory(pids: set[int]) -> int:
    """Proportional set size plus page tables, in bytes."""
    total = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            text = "".join(Path(f"/proc/{pid}/{f}").read_text() for f in ("smaps_rollup", "status"))
            total += sum(map(int, re.findall(r"^(?:Pss|VmPTE):\s+(\d+) kB", text, re.MULTILINE)))
    return total * 1024


deadlines: dict[Process, float] = {}


@cache
def start_watchdog() -> None:
    """One for all: a thread that started beside each process would take a core from it."""

    def watch() -> None:
        while True:
            time.sleep(5)
            for process, deadline in deadlines.copy().items():
                if time.monotonic() > deadline:
                    process.kill()

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def running(command: Command, output: int = subprocess.PIPE) -> Iterator[Process]:
    """Linux may share the cores out by session. A decorator has its own, so everything gets one."""
    start_watchdog()
    inherited = {name: value for name, value in os.environ.items() if "TLSSEP_" not in name}
    with subprocess.Popen(
        command.argv,
        env=inherited | command.environment,
        stdin=subprocess.PIPE,
        stdout=output,
        text=True,
        start_new_session=True,
    ) as process:
        deadlines[process] = time.monotonic() + TIME_LIMIT
        try:
            yield process
        finally:
            del deadlines[process]
            process.kill()


@contextmanager
def placed(one_core: bool) -> Iterator[None]:
    """What we start meanwhile inherits the place."""
    cores = os.sched_getaffinity(0)
    if one_core:
        os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def expect(process: Process, word: str) -> dict[str, float]:
    assert process.stdout
    words = process.stdout.readline().split()
    if words[:1] != [word]:
        raise Failure(f"a process ended with status {process.wait()} before it was {word}")
    return {name: float(value) for name, value in (each.split("=") for each in words[1:])}


def release(process: Process) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):
        os.write(process.stdin.fileno(), b"\n")


def finish(process: Process) -> None:
    release(process)
    if process.wait() != 0:
        raise Failure(f"a process ended with status {process.returncode}")


def await_daemon(daemon: Daemon, process: Process) -> None:
    """Connecting to it would reach the server behind it."""
    while f":{daemon.port:04X} 00000000:0000 0A " not in Path("/proc/net/tcp").read_text():
        if process.poll() is not None:
            raise Failure(f"{daemon.command.argv[0]} ended with status {process.returncode}")
        time.sleep(0.005)


def check_stunnels(plan: Plan, row: Row) -> int:
    """What workloads.c checks for the other contestants. Returns the resumed handshakes."""
    resumed = 0
    for log in (daemon.stunnel_log.read_text() for daemon in plan.daemons if daemon.stunnel_log):
        terms = set(re.findall(r"(?:ciphersuite|temporary key): (\w+)", log))
        resumed = max(resumed, log.count("previous session reused"))
        if terms != {SUITE_13, GROUP}:
            raise Failure(f"unequal terms: stunnel used {sorted(terms)}")
    if resumed and row.has("fresh"):
        raise Failure("a handshake that should be full was resumed")
    return resumed


def time_work(plan: Plan, row: Row, others: set[int], server: set[int]) -> Sample:
    with running(plan.client) as client:
        expect(client, "ready")
        before = cpu_times(descendants() - others)
        release(client)
        done = expect(client, "done")
        client_cpu, server_cpu = cpu_since(before, {client.pid}), cpu_since(before, server)
        rest_cpu = cpu_since(before, descendants() - others - server - {client.pid})
        servers = before.keys() - {client.pid}
        busiest = max((cpu_since(before, {pid}) for pid in servers), default=0)
        finish(client)
    cost = {"time": done["seconds"], "application": server_cpu, "busiest": busiest}[row.clock]
    cpu = client_cpu + server_cpu + rest_cpu
    units = row.number("count") * row.number("threads")
    units *= row.number("size") if row.workload == "stream" else 1
    resumed = max(done["resumed"], check_stunnels(plan, row))
    return Sample(
        cost / units,
        None if row.workload == "contexts" else cpu / units,  # those decorators are gone by now
        resumed / units if row.workload == "connects" else None,
        client_cpu / units if row.tunnel else None,
        rest_cpu / units if row.tunnel and plan.daemons else None,
    )


def time_processes(plan: Plan, row: Row, others: set[int]) -> Sample:
    """Times whole client processes. Of several, the first only warms the server up."""
    times, cpus = [], []
    for _ in range(row.number("runs")):
        before = cpu_times(descendants() - others)
        began = time.monotonic()
        with running(plan.client) as client:
            done = expect(client, "done")
            times.append(done["clock"] - began)
            cpus.append(cpu_since(before, descendants() - others) + done["reaped"])
            finish(client)
    return Sample(statistics.median(times[1:] or times), statistics.median(cpus[1:] or cpus))


def weigh_idle(plan: Plan, row: Row, others: set[int]) -> Sample:
    """Counts everything but the client program, which is plain OpenSSL unless overridden."""
    with running(plan.client) as client:
        expect(client, "ready")
        others = others | {client.pid}
        empty = memory(descendants() - others)
        release(client)
        expect(client, "done")
        time.sleep(SETTLE)
        pids = descendants() - others
        before = cpu_times(pids)
        time.sleep(WATCH)
        cpu = cpu_since(before, pids)
        full = memory(pids)
        finish(client)
    check_stunnels(plan, row)
    return Sample((full - empty) / row.number("connections"), cpu / WATCH)


def check_download(client: Command, expected: Path) -> None:
    with running(client) as process:
        if subprocess.run(["cmp", "-", str(expected)], stdin=process.stdout).returncode != 0:
            raise Failure(f"{client.argv[0]} printed the wrong bytes")
        finish(process)


def time_downloads(plan: Plan, row: Row) -> Sample:
    """Times whole programs. Their decorators end with them, so their CPU time cannot be read."""
    times = []
    for _ in range(row.number("runs")):
        with ExitStack() as stack:
            began = time.monotonic()
            clients = [
                stack.enter_context(running(plan.client, subprocess.DEVNULL))
                for _ in range(row.number("parallel"))
            ]
            for client in clients:
                finish(client)
            times.append(time.monotonic() - began)
    return Sample(statistics.median(times), None)


def measure(plan: Plan, row: Row, first: bool) -> Sample:
    """Before its first round, a program that cannot check its bytes has them checked for it."""
    idle = row.workload in WEIGHED
    reap_orphans(5 if idle else 0)  # One that ended later would change the shares of shared pages.
    with ExitStack() as stack:
        busy_loop = Command(["sh", "-c", "while kill -0 $PPID; do :; done"], {})
        for _ in os.sched_getaffinity(0) if row.busy else ():
            stack.enter_context(running(busy_loop))
        others = descendants()
        server = stack.enter_context(running(plan.server)) if plan.server else None
        if server:
            expect(server, "listening")
        for daemon in plan.daemons:
            await_daemon(daemon, stack.enter_context(running(daemon.command)))
        if plan.download and first:
            check_download(plan.client, plan.download)
        if plan.download:
            sample = time_downloads(plan, row)
        elif idle:
            sample = weigh_idle(plan, row, others)
        elif row.has("cold"):
            sample = time_processes(plan, row, others)
        else:
            sample = time_work(plan, row, others, {server.pid} if server else set())
        if server:
            finish(server)
    return sample
