"""Process start to first byte with an installed decorator: setuid, or behind the service."""

import ctypes
import importlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from measure import Sample, descendants, expect, finish, running, time_processes
from plan import Command, make_plan
from policy import GROUP, SOURCE, SUITE_13, cleanups, make_keys
from rows import End, Row

CLIENT = "bench/workload-tlssep"
PAUSE = 0.1  # seconds before each start, in which the service makes its next spare
CLONE_FS, CLONE_NEWNS = 0x200, 0x20000


def harness(module: str) -> Any:
    if (directory := str(SOURCE / "tests/harness")) not in sys.path:
        sys.path.append(directory)
    return importlib.import_module(module)


@cache
def install_privately(build: Path) -> Any:
    """The tests' install in a private mount namespace. It needs a build for its own prefix."""
    installs, tree = harness("installs"), (build / "installed").resolve()
    if not (tree / "build.ninja").exists():
        paths = [f"--prefix={installs.PREFIX}", "--libdir=lib", "--libexecdir=libexec"]
        paths += [f"--sysconfdir={installs.SYSCONFDIR}", f"--localstatedir={installs.PREFIX}/var"]
        setup = ["meson", "setup", "--buildtype=debugoptimized", *paths, str(tree), str(SOURCE)]
        subprocess.run(setup, check=True, capture_output=True)
    installs.build(tree, installs.PREFIX)
    subprocess.run(["ninja", "-C", str(tree), CLIENT], check=True, capture_output=True)
    install = installs.Install()
    cleanups.callback(install.close)
    install.install(tree)
    return install


@contextmanager
def inside(root: Path) -> Iterator[None]:
    """This thread enters the mount namespace itself, since nsenter would add to the times."""
    libc, directory = ctypes.CDLL(None, use_errno=True), Path.cwd()

    def enter(namespace: int) -> None:
        if libc.unshare(CLONE_FS) != 0 or libc.setns(namespace, CLONE_NEWNS) != 0:
            raise OSError(ctypes.get_errno(), "cannot enter a mount namespace")

    with open("/proc/self/ns/mnt") as ours, open(root.parent / "ns/mnt") as theirs:
        enter(theirs.fileno())
        try:
            yield
        finally:
            enter(ours.fileno())
            os.chdir(directory)


def measure_start(build: Path, files: Path, row: Row, contestants: dict[End, str]) -> Sample:
    """Every contestant starts in the namespace, and after the same pause."""
    install, service = install_privately(build), harness("service")
    plan = make_plan(build, files, row, contestants)
    anchor = harness("installs").SYSCONFDIR / "ca.pem"
    install.configure(
        capath=install.put(anchor, make_keys(files, row.key).ca.read_bytes()),
        ciphers=[SUITE_13],
        key_exchange=[GROUP],
        require_isolation=True,
    )
    server_command = plan.server
    assert server_command

    with ExitStack() as stack:
        if contestants["client"] == "tlssep":
            argv = [str(build / "installed" / CLIENT), *plan.client.argv[1:]]
            environment = {}
            if row.install == "service":
                stack.enter_context(service.listening(install))
                environment["TLSSEP_SOCKET"] = str(service.SOCKET)
            plan = replace(plan, client=Command(argv, environment))
        others = descendants()
        server = stack.enter_context(running(server_command))
        expect(server, "listening")

        once = replace(row, settings=row.settings | {"runs": 1})
        times = []
        with inside(install.outside("/")):
            for _ in range(row.number("runs")):
                time.sleep(PAUSE)
                times.append(time_processes(plan, once, others).cost)
        finish(server)
    # The first start only warms the server up. No CPU time is given, as a spare's comes earlier.
    return Sample(statistics.median(times[1:]), None)
