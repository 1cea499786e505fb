"""tlssep serve, HAProxy and hitch, each between wrk and the same nginx."""

import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

from measure import Failure, Sample, await_daemon, cpu_since, cpu_times, descendants, running
from plan import Command, Daemon, free_ports, make_download, our_tunnel
from policy import GROUP, SUITE_13, make_keys
from rows import Row

SECONDS = 2  # of each run


def backend(files: Path, port: int) -> Daemon:
    config = files / "backend.conf"
    config.write_text(f"""
        daemon off; master_process off; pid backend.pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; sendfile on; keepalive_requests 100000000; root .;
            client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
            uwsgi_temp_path .; scgi_temp_path .;
            server {{ listen 127.0.0.1:{port}; }}
        }}""")
    argv = ["/usr/sbin/nginx", "-e", "stderr", "-p", str(files), "-c", str(config)]
    return Daemon(Command(argv, {}), port)


def key_and_certificate(files: Path, row: Row) -> Path:
    keys, both = make_keys(files, row.key), files / "both.pem"
    both.write_bytes(keys.key.read_bytes() + keys.cert.read_bytes())
    return both


def haproxy(files: Path, row: Row, accept: int, connect: int) -> Daemon:
    """It passes bytes, as the others do, and has a thread for each core."""
    config, identity = files / "haproxy.cfg", key_and_certificate(files, row)
    config.write_text(f"""
        global
            maxconn 2000
        listen bench
            mode tcp
            timeout connect 10s
            timeout client 10s
            timeout server 10s
            bind 127.0.0.1:{accept} ssl crt "{identity}" ciphersuites {SUITE_13} curves {GROUP}
            server backend 127.0.0.1:{connect}
        \n""")
    return Daemon(Command(["/usr/sbin/haproxy", "-q", "-db", "-f", str(config)], {}), accept)


def hitch(files: Path, row: Row, accept: int, connect: int) -> Daemon:
    """It has a worker for each core, and refuses to run those as root."""
    config = files / "hitch.conf"
    config.write_text(f"""
        frontend = "[127.0.0.1]:{accept}"
        backend = "[127.0.0.1]:{connect}"
        pem-file = "{key_and_certificate(files, row)}"
        ciphersuites = "{SUITE_13}"
        ecdh-curve = "{GROUP}"
        workers = {len(os.sched_getaffinity(0))}
        ocsp-dir = ""
        {'user = "nobody"' if os.geteuid() == 0 else ""}
        """)
    return Daemon(Command(["/usr/sbin/hitch", "--quiet", f"--config={config}"], {}), accept)


def read_wrk_report(report: str) -> tuple[float, int]:
    """Gives the seconds for each request, and their number."""
    rate = re.search(r"Requests/sec:\s+([\d.]+)", report)
    count = re.search(r"(\d+) requests in", report)
    if not rate or not count or count[1] == "0" or re.search("errors|Non-2xx", report):
        raise Failure(f"wrk met errors:\n{report}")
    return 1 / float(rate[1]), int(count[1])


def run_wrk(row: Row, url: str) -> tuple[float, int]:
    argv = ["wrk", "-t1", f"-c{row.number('connections')}", f"-d{SECONDS}", url]
    if row.has("close"):
        argv += ["-H", "Connection: close"]
    return read_wrk_report(subprocess.run(argv, capture_output=True, text=True).stdout)


def measure_proxy(build: Path, files: Path, row: Row, contestant: str) -> Sample:
    """The CPU time is the proxy's alone."""
    accept, connect = free_ports(2)
    page, nginx = make_download(files, row.number("size")), backend(files, connect)
    if contestant == "haproxy":
        proxy = haproxy(files, row, accept, connect)
    elif contestant == "hitch":
        proxy = hitch(files, row, accept, connect)
    else:
        proxy = our_tunnel(build, files, row, "server", accept, connect)

    with ExitStack() as stack:
        await_daemon(nginx, stack.enter_context(running(nginx.command)))
        others = descendants()
        process = stack.enter_context(running(proxy.command))
        stack.callback(process.wait)
        stack.callback(process.terminate)  # SIGKILL would leave hitch's workers behind.
        await_daemon(proxy, process)
        before = cpu_times(descendants() - others)
        seconds, count = run_wrk(row, f"https://127.0.0.1:{accept}/{page.name}")
        cpu = cpu_since(before, descendants() - others)
    units = row.number("size") if row.unit == "MB/s" else 1
    return Sample(seconds / units, cpu / count / units)
