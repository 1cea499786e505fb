"""The commands for one run of a row."""

import os
import shlex
import socket
from dataclasses import dataclass, replace
from pathlib import Path

from policy import GROUP, SOURCE, SUITE_13, Keys, make_keys, quoted, tlssep_config
from rows import MIB, OURS, PROGRAMS, SYSTEM_BUNDLE, End, Row

PORTS = SOURCE / "build/ports"
LIGHTTPD = PORTS / "lighttpd/root/usr"


@dataclass(frozen=True)
class Command:
    argv: list[str]
    environment: dict[str, str]

    def __str__(self) -> str:
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*variables, shlex.join(self.argv)])


@dataclass(frozen=True)
class Daemon:
    """A tunnel or a web server. It is ready once it listens, and runs until it is killed."""

    command: Command
    port: int
    stunnel_log: Path | None = None


@dataclass(frozen=True)
class Plan:
    daemons: list[Daemon]
    server: Command | None
    client: Command
    download: Path | None = None  # what the client should print


def stunnel(files: Path, row: Row, keys: Keys, end: End, accept: int, connect: int) -> Daemon:
    config, log = files / f"stunnel-{end}.conf", files / f"stunnel-{end}.log"
    log.unlink(missing_ok=True)
    lines = [
        "foreground = quiet",
        "syslog = no",
        "debug = info",  # the least that names the cipher and group; nothing is logged per record
        "pid =",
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
        lines += ["checkHost = n0.bench.example", "sni = n0.bench.example"]
        lines += ["sessionResume = no"] if row.has("fresh") else []
    config.write_text("\n".join(lines) + "\n")
    return Daemon(Command(["stunnel", str(config)], {}), accept, log)


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def is_tunnel(row: Row, contestant: str) -> bool:
    return contestant == "stunnel" or (contestant == "tlssep" and row.tunnel)


def program_of(row: Row, contestant: str) -> str:
    name = "tcp" if is_tunnel(row, contestant) else "tlssep" if contestant in OURS else contestant
    return f"bench/workload-{name}"


def tlssep_environment(build: Path, files: Path, row: Row, method: str = "") -> dict[str, str]:
    return {
        "TLSSEP_DECORATOR": str(build / "decorator/tlssep-decorator"),
        "TLSSEP_CONFIG": str(tlssep_config(files, row, make_keys(files, row.key), method)),
    }


def our_tunnel(build: Path, files: Path, row: Row, end: End, accept: int, connect: int) -> Daemon:
    words = ["serve"] if end == "server" else ["connect", "--listen"]
    argv = [str(build / "cli/tlssep"), *words, str(accept), f"127.0.0.1:{connect}"]
    return Daemon(Command(argv, tlssep_environment(build, files, row)), accept)


def plan_workload(build: Path, files: Path, row: Row, contestants: dict[End, str]) -> Plan:
    keys = make_keys(files, row.key)
    wire, behind_server, behind_client = free_ports(3)
    tunnels: list[Daemon] = []

    def command(end: End) -> Command:
        contestant, port, environment = contestants[end], wire, {}
        method = {"tlssep": row.method, "worker": "application"}.get(contestant, "")
        if is_tunnel(row, contestant):
            port = behind_server if end == "server" else behind_client
            accept, connect = (wire, port) if end == "server" else (port, wire)
            if contestant == "stunnel":
                tunnels.append(stunnel(files, row, keys, end, accept, connect))
            else:
                tunnels.append(our_tunnel(build, files, row, end, accept, connect))
        elif contestant in OURS:
            bare = replace(row, name=f"{row.name}-bare", identities=0, stanzas=0)
            policy = bare if contestant == "ca" else row
            environment = tlssep_environment(build, files, policy, method)
        settings: dict[str, object] = {
            **row.settings,
            "port": port,
            "ca": "system" if row.system_trust else keys.ca,
            "cert": keys.cert,
            "key": keys.key,
            "methods": f"ca,{method}" if method else "ca",
            "own_key": int(contestant == "worker"),
        }
        argv = [str(build / program_of(row, contestant)), end, row.workload]
        return Command(argv + [f"{name}={value}" for name, value in settings.items()], environment)

    return Plan(tunnels, command("server"), command("client"))


def make_download(files: Path, size: int) -> Path:
    """Its period is odd, so that a lost or repeated record shows."""
    path, block = files / f"download-{size}", os.urandom(MIB + 1)
    if not path.exists():
        with path.open("wb") as file:
            for done in range(0, size, len(block)):
                file.write(block[: size - done])
            os.fsync(file.fileno())  # now, and not during a run
    return path


def lighttpd(files: Path, keys: Keys, ported: bool, port: int) -> list[str]:
    """Either way it takes only the common cipher and group, so its clients need not be told."""
    lines = [
        'server.compat-module-load = "disable"',
        f'server.modules = ( "mod_{"tlssep" if ported else "openssl"}", "mod_staticfile" )',
        f"server.document-root = {quoted(files)}",
        f"server.errorlog = {quoted(files / 'lighttpd.log')}",
        'server.bind = "127.0.0.1"',
        f"server.port = {port}",
    ]
    if ported:
        lines += ['tlssep.engine = "enable"']
    else:
        lines += [
            'ssl.engine = "enable"',
            f"ssl.pemfile = {quoted(keys.cert)}",
            f"ssl.privkey = {quoted(keys.key)}",
            'ssl.openssl.ssl-conf-cmd = ( "MinProtocol" => "TLSv1.3",',
            f'    "Ciphersuites" => "{SUITE_13}", "Groups" => "{GROUP}" )',
        ]
    config, modules = files / "lighttpd.conf", LIGHTTPD / "lib/lighttpd"
    config.write_text("\n".join(lines) + "\n")
    return [str(LIGHTTPD / "sbin/lighttpd"), "-D", "-m", str(modules), "-f", str(config)]


def downloader(build: Path, row: Row, keys: Keys, contestant: str) -> list[str]:
    if row.workload == "curl":
        run = [str(build / "cli/tlssep"), "run", "--"] if contestant == "tlssep" else []
        curl = [*run, "curl", "-qfsS", "--noproxy", "*", "--http1.1"]
        if not row.system_trust:
            return [*curl, "--cacert", str(keys.ca)]
        # The system's bundle, as if our CA had been installed in it.
        bundle = keys.ca.with_name("bundle.pem")
        bundle.write_bytes(SYSTEM_BUNDLE.read_bytes() + keys.ca.read_bytes())
        return curl if run else [*curl, "--cacert", str(bundle)]
    options = ["--no-config", "--no-hsts", "--no-proxy", "--no-http-keep-alive", "-t1", "-qO-"]
    ca = [] if contestant == "tlssep" else [f"--ca-certificate={keys.ca}"]
    return [str(PORTS / f"wget/{contestant}/src/wget"), *options, *ca]


def plan_download(build: Path, files: Path, row: Row, contestants: dict[End, str]) -> Plan:
    keys, (port,) = make_keys(files, row.key), free_ports(1)
    download = make_download(files, row.number("size"))
    ours = tlssep_environment(build, files, row)
    if row.workload == "wget":
        ours["LD_LIBRARY_PATH"] = str(build / "lib")  # for the ports
    # wget on OpenSSL would load the system's CAs too, which ours is not asked to.
    theirs = {"SSL_CERT_FILE": str(keys.ca)}

    def command(end: End, argv: list[str]) -> Command:
        return Command(argv, ours if contestants[end] == "tlssep" else theirs)

    server = command("server", lighttpd(files, keys, contestants["server"] == "tlssep", port))
    url = f"https://127.0.0.1:{port}/{download.name}"
    client = command("client", [*downloader(build, row, keys, contestants["client"]), url])
    return Plan([Daemon(server, port)], None, client, download)


def make_plan(build: Path, files: Path, row: Row, contestants: dict[End, str]) -> Plan:
    planner = plan_download if row.workload in PROGRAMS else plan_workload
    return planner(build, files, row, contestants)


def as_script(plan: Plan, row: Row) -> str:
    lines = []
    for number, daemon in enumerate(plan.daemons):
        lines += [f"{daemon.command} &", f"daemon{number}=$!"]
    lines += [f"{plan.server} </dev/null &"] if plan.server else []
    client = f"{plan.client} {'>' if plan.download else '<'}/dev/null"
    run = f"({' & '.join([client] * row.number('parallel'))}; wait)"
    lines += ["sleep 1", *[run] * row.number("runs")]
    lines += [f'kill "$daemon{number}"' for number in range(len(plan.daemons))]
    return "\n".join([*lines, "wait"])
