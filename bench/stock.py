"""What the provider costs stock servers, and other programs. The servers never run as root."""

import importlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from measure import Failure, Sample, await_daemon, running
from plan import Command, Daemon, free_ports
from policy import GROUP, SOURCE, SUITE_13, cleanups, make_keys, quoted
from rows import Row

CLIENT = "bench/workload-handshakes"

# These are copied, because the user "nobody" may not be able to reach the build.
COPIED = (CLIENT, "provider/tlssep.so", "decorator/tlssep-decorator")
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
PIN = "1234"
ENGINE_CONFIG = """.include "{system}"
openssl_init::engines = engines
engines::pkcs11 = pkcs11
pkcs11::MODULE_PATH = {module}
pkcs11::init = 1
"""


def unprivileged(*argv: object, **environment: object) -> Command:
    words = [*(AS_NOBODY if os.geteuid() == 0 else []), *map(str, argv)]
    return Command(words, {name: str(value) for name, value in environment.items()})


def call(command: Command) -> str:
    environment = os.environ | command.environment
    result = subprocess.run(command.argv, env=environment, capture_output=True, text=True, cwd="/")
    if result.returncode != 0:
        raise Failure(f"{command} failed: {result.stderr.strip()}")
    return result.stdout


@contextmanager
def serving(command: Command, port: int | None = None) -> Iterator[None]:
    """Asks the server to stop, because a kill would leave its children behind."""
    with running(command, subprocess.DEVNULL) as process:
        try:
            if port:
                await_daemon(Daemon(command, port), process)
            yield
        finally:
            process.terminate()
            process.wait()


@cache
def make_home(build: Path, files: Path, kind: str) -> Path:
    """A directory with the product, a key of that kind, a policy for it and its reference."""
    sys.path.append(str(SOURCE / "tests/harness"))
    references = importlib.import_module("references")
    home = Path(cleanups.enter_context(tempfile.TemporaryDirectory(prefix="tlssep-bench-")))
    for name in COPIED:
        (home / name).parent.mkdir()
        shutil.copy(build / name, home / name)
    for name in ("openssl.cnf", "provider.cnf"):
        shutil.copy(build / "provider" / name, home / "provider")
    references.openssl_config(home, home)

    keys = make_keys(files, kind)
    shutil.copy(keys.cert, home / "chain")
    shutil.copy(keys.key, home / "key")
    (home / "reference").write_bytes(references.pem(references.der()))
    (home / "reference").chmod(0o600)
    (home / "tlssep.cfg").write_text(
        f"certpath = {quoted(home / 'chain')}; privkeypath = {quoted(home / 'key')};"
        " signing = true;\n"
    )
    if os.geteuid() == 0:
        call(Command(["chown", "-R", "nobody:", str(home)], {}))
    return home


def key_for(home: Path, contestant: str) -> tuple[Path, dict[str, object]]:
    """The key file, and the environment that it needs."""
    if contestant != "tlssep":
        return home / "key", {}
    return home / "reference", {
        "OPENSSL_CONF": home / "openssl.cnf",
        "TLSSEP_CONFIG": home / "tlssep.cfg",
        "TLSSEP_DECORATOR": home / "decorator/tlssep-decorator",
    }


def library(name: str) -> Path:
    return next(Path("/usr/lib").glob(f"*/{name}"))


@cache
def make_token(home: Path) -> Path:
    """Puts the key into SoftHSM, and gives SoftHSM's configuration."""
    config = home / "softhsm.conf"
    config.write_text(f"directories.tokendir = {home}/tokens\n")
    call(unprivileged("mkdir", home / "tokens"))
    for arguments in (
        f"--init-token --free --label bench --so-pin {PIN}",
        f"--import {home}/key --token bench --label key --id 01",
    ):
        call(unprivileged("softhsm2-util", *arguments.split(), "--pin", PIN, SOFTHSM2_CONF=config))

    system = subprocess.check_output(["openssl", "version", "-d"], text=True).split('"')[1]
    module = library("pkcs11/p11-kit-client.so")
    text = ENGINE_CONFIG.format(system=f"{system}/openssl.cnf", module=module)
    (home / "engine.cnf").write_text(text)
    return config


@contextmanager
def remote_token(home: Path) -> Iterator[tuple[str, dict[str, object]]]:
    """Like key_for(), for SoftHSM behind p11-kit server, which nginx reaches through libp11."""
    address, module = home / "p11-kit", library("softhsm/libsofthsm2.so")
    address.unlink(missing_ok=True)
    server = ["/usr/libexec/p11-kit/p11-kit-server", "-f", "--provider", module, "-n", address]
    with serving(unprivileged(*server, "pkcs11:token=bench", SOFTHSM2_CONF=make_token(home))):
        deadline = time.monotonic() + 10
        while not address.exists():
            if time.monotonic() > deadline:
                raise Failure("p11-kit server does not listen")
            time.sleep(0.005)
        yield f"engine:pkcs11:pkcs11:token=bench;object=key;pin-value={PIN}", {
            "OPENSSL_CONF": home / "engine.cnf",
            "P11_KIT_SERVER_ADDRESS": f"unix:path={address}",
        }


def nginx_config(home: Path, key: object, port: int) -> Path:
    """With no tickets and no cache, each handshake is a full one."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = home / "nginx.conf"
    config.write_text(f"""
        daemon off; worker_processes auto; pid nginx.pid; error_log stderr crit;
        env P11_KIT_SERVER_ADDRESS;
        events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port} ssl reuseport;
                ssl_protocols TLSv1.3; ssl_ecdh_curve {GROUP}; ssl_session_tickets off;
                ssl_conf_command Ciphersuites {SUITE_13};
                ssl_certificate chain; ssl_certificate_key "{key}";
                return 200;
            }}
        }}""")
    return config


def time_nginx(home: Path, row: Row, contestant: str) -> float:
    (port,) = free_ports(1)
    with ExitStack() as stack:
        key: object
        if contestant == "softhsm":
            key, environment = stack.enter_context(remote_token(home))
        else:
            key, environment = key_for(home, contestant)
        config = nginx_config(home, key, port)
        nginx = ["/usr/sbin/nginx", "-e", "stderr", "-p", home, "-c", config]
        stack.enter_context(serving(unprivileged(*nginx, **environment), port))
        return float(call(Command([str(home / CLIENT), str(port), str(row.number("count"))], {})))


def time_postgresql(home: Path, row: Row, contestant: str) -> float:
    (port,), data = free_ports(1), home / "cluster"
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    if not data.exists():
        call(unprivileged(programs / "initdb", "--no-sync", "--no-locale", "-Atrust", "-Ub", data))
        (home / "query").write_text("select 1\n")

    key, environment = key_for(home, contestant)
    server = [programs / "postgres", "-D", data, "-h127.0.0.1", f"-p{port}", "-k", data, "-l"]
    server += [f"--ssl_cert_file={home}/chain", f"--ssl_key_file={key}"]
    server += ["--log_min_messages=panic"]
    target = f"host=127.0.0.1 port={port} user=b dbname=postgres sslmode=require gssencmode=disable"
    with serving(unprivileged("env", "-C", home, *server, **environment), port):
        while "ready" not in (data / "postmaster.pid").read_text().split():
            time.sleep(0.005)
        load = ["-nC", f"-t{row.number('count')}", f"-f{home}/query", target]
        report = call(Command([str(programs / "pgbench"), *load], {}))
    latency = re.search(r"latency average = ([\d.]+) ms", report)
    if not latency:
        raise Failure(f"pgbench gave no time:\n{report}")
    return float(latency[1]) / 1000


def time_start(home: Path, row: Row, contestant: str) -> float:
    """The program loads no reference."""
    argv = ["openssl", *str(row.settings["command"]).split()]
    environment = dict(os.environ)
    if contestant == "tlssep":
        environment["OPENSSL_CONF"] = str(home / "openssl.cnf")
    times = []
    for _ in range(row.number("count")):
        began = time.monotonic()
        subprocess.run(argv, env=environment, stdout=subprocess.DEVNULL, check=True, cwd=home)
        times.append(time.monotonic() - began)
    return statistics.median(times)


def measure_stock(build: Path, files: Path, row: Row, contestant: str) -> Sample:
    timers = {"nginx": time_nginx, "postgresql": time_postgresql, "openssl": time_start}
    timer = timers[str(row.settings["program"])]
    return Sample(timer(make_home(build, files, row.key), row, contestant), None)
