"""The keys, configuration files and commands for one run of a row."""

import os
import shlex
import socket
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rows import End, Row

GROUP = "X25519"
SUITE_13 = "TLS_AES_128_GCM_SHA256"
SUITE_12 = "ECDHE-ECDSA-AES128-GCM-SHA256"
KEY_OPTIONS = {"ecdsa": "ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "rsa:2048"}


@dataclass(frozen=True)
class Command:
    argv: list[str]
    environment: dict[str, str]

    def __str__(self) -> str:
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*variables, shlex.join(self.argv)])


@dataclass(frozen=True)
class Tunnel:
    command: Command
    pid_file: Path  # appears once it listens
    log: Path


@dataclass(frozen=True)
class Plan:
    tunnels: list[Tunnel]
    server: Command
    client: Command


@dataclass(frozen=True)
class Keys:
    ca: Path
    cert: Path
    key: Path


@cache
def make_keys(files: Path, kind: str) -> Keys:
    """A CA and a server identity. The wildcard gives each full handshake a name of its own."""
    for request in (
        f"-subj /CN=bench-ca -out {kind}-ca.pem -keyout {kind}-ca.key"
        " -addext basicConstraints=critical,CA:true -addext keyUsage=critical,keyCertSign",
        f"-subj /CN=bench -out {kind}.pem -keyout {kind}.key"
        f" -CA {kind}-ca.pem -CAkey {kind}-ca.key -addext extendedKeyUsage=serverAuth"
        " -addext subjectAltName=DNS:*.bench.test,IP:127.0.0.1",
    ):
        line = f"openssl req -config /dev/null -x509 -nodes -newkey {KEY_OPTIONS[kind]} {request}"
        subprocess.run(line.split(), cwd=files, check=True, capture_output=True)
    return Keys(files / f"{kind}-ca.pem", files / f"{kind}.pem", files / f"{kind}.key")


def quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


def another(path: Path, number: int) -> str:
    """The same file under a name of its own, as each of many identities or programs would have."""
    link = path.with_name(f"{number}-{path.name}")
    if not link.exists():
        os.link(path, link)
    return quoted(link)


def tlssep_config(files: Path, row: Row, keys: Keys) -> Path:
    program = files / "program"
    program.touch()
    identities = [
        f'{{ hosts = "h{i}.test"; certpath = {another(keys.cert, i)};'
        f" privkeypath = {another(keys.key, i)}; }}"
        for i in range(row.identities)
    ]
    selectors = [
        f'host = "h{i}.test"' if i % 2 else f"path = {another(program, i)}"
        for i in range(row.stanzas)
    ]
    stanzas = [f'{{ {selector}; min_version = "1.3"; }}' for selector in selectors]
    # TLS 1.2 takes the curves that a certificate may have from the client's list of groups.
    groups = f'"{GROUP}", "P-256"' if row.has("tls12") else f'"{GROUP}"'
    lines = [
        f'ciphers = ( "{SUITE_13}", "{SUITE_12}" );',
        f"key_exchange = ( {groups} );",
        f"certpath = {quoted(keys.cert)};",
        f"privkeypath = {quoted(keys.key)};",
        "" if row.system_trust else f"capath = {quoted(keys.ca)};",
        "identities = (\n" + ",\n".join(identities) + "\n);" if identities else "",
        "programs = (\n" + ",\n".join(stanzas) + "\n);" if stanzas else "",
    ]
    path = files / f"{row.name}.cfg"
    text = "\n".join(lines) + "\n"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path


def stunnel(files: Path, row: Row, keys: Keys, end: End, accept: int, connect: int) -> Tunnel:
    config, pid_file, log = (files / f"stunnel-{end}.{kind}" for kind in ("conf", "pid", "log"))
    pid_file.unlink(missing_ok=True)
    log.unlink(missing_ok=True)
    lines = [
        "foreground = quiet",
        "syslog = no",
        "debug = info",  # the least that names the cipher and group; nothing is logged per record
        f"pid = {pid_file}",
        f"output = {log}",
        "[bench]",
        f"accept = 127.0.0.1:{accept}",
        f"connect = 127.0.0.1:{connect}",
        "socket = l:TCP_NODELAY=1",
        "socket = r:TCP_NODELAY=1",
        f"ciphersuites = {SUITE_13}",
        f"curves = {GROUP}",
    ]
    if end == "server":
        lines += [f"cert = {keys.cert}", f"key = {keys.key}"]
    else:
        lines += ["client = yes", "verifyChain = yes", f"CAfile = {keys.ca}"]
        lines += ["checkHost = n0.bench.test", "sni = n0.bench.test"]
        lines += ["sessionResume = no"] if row.has("fresh") else []
    config.write_text("\n".join(lines) + "\n")
    return Tunnel(Command(["stunnel", str(config)], {}), pid_file, log)


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def program_of(contestant: str) -> str:
    return f"bench/workload-{'tcp' if contestant == 'stunnel' else contestant}"


def make_plan(build: Path, files: Path, row: Row, contestants: dict[End, str]) -> Plan:
    keys = make_keys(files, row.key)
    wire, behind_server, behind_client = free_ports(3)
    tunnels: list[Tunnel] = []

    def command(end: End) -> Command:
        contestant, port, environment = contestants[end], wire, {}
        if contestant == "stunnel":
            port = behind_server if end == "server" else behind_client
            accept, connect = (wire, port) if end == "server" else (port, wire)
            tunnels.append(stunnel(files, row, keys, end, accept, connect))
        elif contestant == "tlssep":
            environment["TLSSEP_DECORATOR"] = str(build / "decorator/tlssep-decorator")
            environment["TLSSEP_CONFIG"] = str(tlssep_config(files, row, keys))
        settings: dict[str, object] = {
            **row.settings,
            "port": port,
            "ca": "system" if row.system_trust else keys.ca,
            "cert": keys.cert,
            "key": keys.key,
        }
        argv = [str(build / program_of(contestant)), end, row.workload]
        return Command(argv + [f"{name}={value}" for name, value in settings.items()], environment)

    return Plan(tunnels, command("server"), command("client"))


def as_script(plan: Plan, row: Row) -> str:
    lines = []
    for number, tunnel in enumerate(plan.tunnels):
        lines += [f"{tunnel.command} &", f"tunnel{number}=$!"]
    lines += [f"{plan.server} </dev/null &", "sleep 1"]
    lines += [f"{plan.client} </dev/null"] * row.number("runs")
    lines += [f'kill "$tunnel{number}"' for number in range(len(plan.tunnels))]
    return "\n".join([*lines, "wait"])
