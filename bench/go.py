"""A net/http server under wrk: on crypto/tls, on libtlssep, or with only its key in the keeper."""

import os
import subprocess
from functools import cache
from pathlib import Path

from measure import Sample, await_daemon, cpu_since, cpu_times, descendants, running
from plan import Command, Daemon, free_ports
from policy import SOURCE, make_keys, tlssep_config
from proxies import run_wrk
from rows import KIB, Row, speed

# fmt: off
ROWS = [
    Row("go-requests", "Go's net/http under wrk, 1 KiB answers on 64 connections", "go",
        {"size": KIB, "connections": 64}, speed(0.8), "server", ("tlssep", "go"), rounds=3),
    Row("go-keeper", "Full handshakes of crypto/tls, with only the key in the keeper", "go",
        {"size": KIB, "connections": 16, "close": 1, "keeper": 1}, speed(0.9), "server",
        ("tlssep", "go"), rounds=3),
]
# fmt: on


@cache
def build_server(build: Path) -> Path:
    tools = subprocess.check_output([SOURCE / "scripts/need-go"], text=True).strip()
    program = build / "bench/go-server"
    finds_library = {
        "PKG_CONFIG_PATH": str(build / "meson-private"),
        "C_INCLUDE_PATH": str(SOURCE / "include"),
        "LIBRARY_PATH": str(build / "lib"),
    }
    subprocess.run(
        [f"{tools}/go", "build", "-o", str(program), "./internal/benchserver"],
        cwd=SOURCE / "bindings/go",
        env=os.environ | finds_library,
        check=True,
        capture_output=True,
    )
    return program


def measure_go(build: Path, files: Path, row: Row, contestant: str) -> Sample:
    """The CPU time is that of the server and its decorator."""
    keys = make_keys(files, row.key)
    config = tlssep_config(files, row, keys, "")
    kind = contestant
    if contestant == "tlssep" and row.has("keeper"):
        kind = "keeper"
        config.write_text(config.read_text() + "signing = true;\n")
    (port,) = free_ports(1)
    argv = [str(build_server(build)), kind, f"127.0.0.1:{port}", str(row.number("size"))]
    environment = {
        "LD_LIBRARY_PATH": str(build / "lib"),
        "TLSSEP_CONFIG": str(config),
        "TLSSEP_DECORATOR": str(build / "decorator/tlssep-decorator"),
    }
    server = Daemon(Command([*argv, str(keys.cert), str(keys.key)], environment), port)

    others = descendants()
    with running(server.command) as process:
        await_daemon(server, process)
        before = cpu_times(descendants() - others)
        seconds, count = run_wrk(row, f"https://127.0.0.1:{port}/")
        cpu = cpu_since(before, descendants() - others)
    return Sample(seconds, cpu / count)
