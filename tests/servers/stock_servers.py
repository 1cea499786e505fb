"""
Debian's servers, unmodified, in a real install. Each takes a Home and a Grant, and gives a Running
for the length of a block. Where the server guide has a recipe, they run the guide's own text.
"""

import contextlib
import dataclasses
import functools
import imaplib
import itertools
import os
import re
import shutil
import smtplib
import socket
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path

import peers
import service
from installs import COMMAND, ENVIRONMENT, PREFIX, SYSCONFDIR, Install
from support import PATIENCE, SOURCE, wait_until

OPENSSL_CONF = {"OPENSSL_CONF": str(PREFIX / "share/tlssep/openssl.cnf")}
SUITES = "ECDHE+AESGCM:ECDHE+CHACHA20"

_numbers = itertools.count(1)


class Grant:
    """An identity, added with the guide's commands."""

    def __init__(self, install, name, certificate, users, options=("--signing",)):
        self.install = install
        self.name = name
        self.chain = SYSCONFDIR / f"tlssep/identities/{name}.crt"
        self.key = SYSCONFDIR / f"tlssep/identities/{name}.pem"
        self.add(certificate, *options, *(word for user in users for word in ("--user", user)))
        self.reference = SYSCONFDIR / f"tlssep/{name}.ref"
        install.put(self.reference, install.run(COMMAND, "identity", "reference", name).stdout)

    def add(self, certificate, *options):
        pair = self.install.put(
            Path("/run/incoming.pem"), certificate.chain_pem + certificate.key_pem, 0o600
        )
        files = ["--cert", pair, "--key", pair]
        self.install.run(COMMAND, "identity", "add", self.name, *files, *options)

    def recipe(self, tag):
        """The guide's block with that tag, for this identity and this install."""
        guide = (SOURCE / "docs/guides/server.md").read_text()
        text = re.search(rf"^```{tag}\n(.*?)^```$", guide, re.M | re.S)[1]
        text = text.replace("/etc/tlssep/", f"{SYSCONFDIR}/tlssep/")
        return text.replace("/usr/share/", f"{PREFIX}/share/").replace("www.example.org", self.name)


@dataclasses.dataclass
class Running:
    """talk(context) has an ssl.SSLContext use the server, and gives the certificate that it saw."""

    install: Install
    process: subprocess.Popen
    port: int
    talk: Callable


class Home:
    """A directory in the install for one server, with a port and a log."""

    def __init__(self, install, port):
        self.install = install
        self.port = port
        self.path = Path(f"/run/server-{next(_numbers)}")
        self.log = install.put(self.path / "log", "", 0o666)

    def put(self, name, text):
        return self.install.put(self.path / name, text)

    def logged(self):
        return self.install.outside(self.log).read_text() + "\n".join(self.install.log.lines)

    @contextlib.contextmanager
    def start(self, *command, talk, user="root", env=OPENSSL_CONF):
        command = self.install.command(*command, user=user)
        with self.install.outside(self.log).open("a") as log:
            popen = {"env": ENVIRONMENT | env, "stdout": log, "stderr": log}
            with peers.daemon(command, self.port, start_new_session=True, **popen) as process:
                try:
                    talk_here = functools.partial(talk, self.port)
                    yield Running(self.install, process, self.port, talk_here)
                finally:
                    process.terminate()  # A kill would leave its children behind.
                    process.wait(PATIENCE)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


def exchange(sock, context, request, answer, name="a.test"):
    with sock, context.wrap_socket(sock, server_hostname=name) as tls:
        tls.sendall(request)
        assert answer in tls.recv(4096)
        return tls.getpeercert(binary_form=True)


def talk_http(port, context):
    return exchange(connect(port), context, b"GET /page HTTP/1.0\r\nHost: a.test\r\n\r\n", b" 200 ")


def talk_redis(port, context):
    return exchange(connect(port), context, b"PING\r\n", b"+PONG")


def talk_postgresql(port, context):
    sock = connect(port)
    sock.sendall(struct.pack(">II", 8, 80877103))
    assert sock.recv(1) == b"S"
    startup = struct.pack(">I", 3 << 16) + b"user\0postgres\0\0"
    authenticated = b"R" + struct.pack(">II", 8, 0)
    return exchange(sock, context, struct.pack(">I", 4 + len(startup)) + startup, authenticated)


def talk_smtp(port, context):
    with smtplib.SMTP("127.0.0.1", port, "client.test", PATIENCE) as client:
        client.starttls(context=context)
        assert client.ehlo()[0] == 250
        return client.sock.getpeercert(binary_form=True)


def talk_imap(port, context):
    with imaplib.IMAP4("127.0.0.1", port, PATIENCE) as client:
        client.starttls(context)
        assert client.noop()[0] == "OK"
        return client.sock.getpeercert(binary_form=True)


def nginx(home, *grants):
    listen = f"listen 127.0.0.1:{home.port}"
    sites = "".join(grant.recipe("nginx").replace("listen 443", listen) for grant in grants)
    home.put("page", "Hello\n")
    config = home.put(
        "nginx.conf",
        f"""daemon off; user www-data; worker_processes 2; pid {home.path}/pid;
        error_log {home.log} notice;
        events {{}}
        http {{
            access_log off; root {home.path};
            ssl_session_tickets off;
            {sites}
        }}""",
    )
    return home.start("nginx", "-e", home.log, "-c", config, talk=talk_http)


def apache(home, grant):
    home.put("page", "Hello\n")
    modules = "".join(
        f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"
        for name in ("mpm_event", "authz_core", "ssl")
    )
    config = home.put(
        "apache.conf",
        f"""{modules}
        ServerName a.test
        Listen 127.0.0.1:{home.port}
        User www-data
        Group www-data
        PidFile {home.path}/pid
        ErrorLog {home.log}
        DocumentRoot {home.path}
        SSLEngine on
        SSLCipherSuite {SUITES}
        SSLCertificateFile {grant.chain}
        SSLCertificateKeyFile {grant.reference}
        """,
    )
    return home.start("apache2", "-d", home.path, "-f", config, "-DFOREGROUND", talk=talk_http)


def haproxy(home, grant):
    """It takes the chain and the reference from one file, and serves from an empty chroot."""
    both = b"".join(
        home.install.outside(path).read_bytes() for path in (grant.chain, grant.reference)
    )
    home.install.mkdir(home.path / "empty")
    config = home.put(
        "haproxy.cfg",
        f"""global
            chroot {home.path}/empty
            user haproxy
            group haproxy
            maxconn 100
            log stderr local0
        frontend web
            mode http
            timeout client 30s
            log global
            error-log-format "%ci %[fc_err_str] %[ssl_fc_err_str]"
            bind 127.0.0.1:{home.port} ssl crt {home.put("both.pem", both)} ciphers {SUITES}
            http-request return status 200\n""",
    )
    return home.start("haproxy", "-W", "-db", "-f", config, talk=talk_http)


@contextlib.contextmanager
def postgresql(home, grant):
    install = home.install
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    data = Path("/run/cluster")
    if not install.outside(data).exists():
        install.run("install", "-d", "-o", "postgres", data)
        install.run(
            programs / "initdb", "--no-sync", "--no-locale", "-Atrust", data, user="postgres"
        )
    install.put(data / "postgresql.conf", grant.recipe("postgresql"))
    install.run("chown", "root:postgres", grant.reference)
    install.run("chmod", "640", grant.reference)

    command = [programs / "postgres", "-D", data, "-h127.0.0.1", f"-p{home.port}", "-k", data]
    with home.start(*command, talk=talk_postgresql, user="postgres") as running:
        wait_until(lambda: "ready to accept" in home.logged(), "PostgreSQL")
        yield running


@contextlib.contextmanager
def redis(home, grant):
    """Debian's unit sets NoNewPrivileges=, so it uses the service."""
    command = ["redis-server", "--bind", "127.0.0.1", "--port", "0", "--tls-port", home.port]
    command += ["--tls-cert-file", grant.chain, "--tls-key-file", grant.reference]
    command += ["--tls-auth-clients", "no", "--tls-ciphers", SUITES, "--save", ""]
    with service.listening(home.install):
        with home.start("setpriv", "--nnp", *command, talk=talk_redis, user="redis") as running:
            yield running


def postfix(home, grant):
    """Its services run in a chroot, as Debian has them."""
    home.put(
        "etc/master.cf",
        f"127.0.0.1:{home.port} inet n - y - - smtpd\n"
        "tlsmgr unix - - y 1000? 1 tlsmgr\n"
        "anvil unix - - y - 1 anvil\n"
        "proxymap unix - - n - - proxymap\n",
    )
    config = home.put(
        "etc/main.cf",
        "compatibility_level = 3.6\nmyhostname = a.test\ninet_protocols = ipv4\n"
        "alias_maps =\nlocal_recipient_maps =\nsmtpd_peername_lookup = no\n"
        f"queue_directory = {home.path}/queue\ndata_directory = {home.path}/data\n"
        + grant.recipe("postfix"),
    )
    home.install.mkdir(home.path / "queue/pid")
    directories = [home.path / name for name in ("data", "queue/private", "queue/public")]
    home.install.run("install", "-d", "-o", "postfix", "-m", "700", *directories)
    master = ["/usr/lib/postfix/sbin/master", "-s", "-c", config.parent]
    return home.start(*master, talk=talk_smtp, env={})


@contextlib.contextmanager
def service_in_chroot(install, root):
    """Does what BindReadOnlyPaths= does in the guide."""
    directory = service.SOCKET.parent
    inside = root / directory.relative_to("/")
    with service.listening(install):
        install.mkdir(inside)
        install.run("mount", "--bind", "--read-only", directory, inside)
        try:
            yield
        finally:
            install.run("umount", inside)


@contextlib.contextmanager
def dovecot(home, grant):
    """As by default, each connection gets a login process, which loads the key in a chroot."""
    config = home.put(
        "dovecot.conf",
        f"""base_dir = {home.path}/run
        state_dir = {home.path}/state
        log_path = {home.log}
        protocols = imap
        shutdown_clients = no
        listen = 127.0.0.1
        passdb {{
            driver = passwd-file
            args = {home.put("users", "")}
        }}
        service imap-login {{
            inet_listener imap {{
                port = {home.port}
            }}
            inet_listener imaps {{
                port = 0
            }}
        }}
        {grant.recipe("dovecot")}""",
    )
    with service_in_chroot(home.install, home.path / "run/login"):
        with home.start("dovecot", "-F", "-c", config, talk=talk_imap, env={}) as running:
            yield running


def python(home, grant):
    home.put("page", "Hello\n")
    script = home.put(
        "server.py",
        f"""import functools, http.server as web, ssl
context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
context.load_cert_chain("{grant.chain}", "{grant.reference}")
handler = functools.partial(web.SimpleHTTPRequestHandler, directory="{home.path}")
server = web.ThreadingHTTPServer(("127.0.0.1", {home.port}), handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
""",
    )
    return home.start("/usr/bin/python3", script, talk=talk_http, user="www-data")


def node(home, grant):
    script = home.put(
        "server.js",
        f"""const read = require("fs").readFileSync;
        const files = {{ cert: read("{grant.chain}"), key: read("{grant.reference}") }};
        require("https").createServer(files, (request, response) => response.end("Hello"))
            .listen({home.port}, "127.0.0.1");""",
    )
    program = shutil.which("node", path=f"{ENVIRONMENT['PATH']}:{os.environ['PATH']}")
    return home.start(program, script, talk=talk_http, user="www-data")


# Each server, and the user that it serves as.
SERVERS = {
    nginx: "www-data",
    apache: "www-data",
    haproxy: "haproxy",
    postgresql: "postgres",
    redis: "redis",
    postfix: "postfix",
    dovecot: "dovenull",
    python: "www-data",
    node: "www-data",
}
