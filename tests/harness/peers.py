"""The other ends: Python's ssl, nginx, gnutls-serv, s_server, and a syslog."""

import contextlib
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from pathlib import Path

from conversation import GREETING, Outcome
from support import PATIENCE, wait_until

VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}
HANDSHAKE_RECORD = 22


class _Python:
    """A side for conversation.Link. self.context is the ssl.SSLContext, for anything unusual."""

    def __init__(self, protocol, identity, version, alpn, ciphers, group):
        self.context = ssl.SSLContext(protocol)
        self.context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        if version:
            self.context.minimum_version = self.context.maximum_version = VERSIONS[version]
        if ciphers:
            self.context.set_ciphers(ciphers)
        if identity:
            self.context.load_cert_chain(identity.certpath, identity.keypath)
        if alpn:
            self.context.set_alpn_protocols(alpn)
        if group:
            self.context.set_ecdh_curve(group)
        # The (type, body) of each handshake message received in the latest conversation.
        self.messages = []
        self.context._msg_callback = self._record

    def _record(self, _connection, direction, _version, content, kind, data):
        if direction == "read" and content == HANDSHAKE_RECORD:
            self.messages.append((int(kind), data[4:]))

    def _converse(self, sock, **arguments):
        outcome = Outcome()
        self.messages = []
        try:
            with self.wrap(sock, **arguments) as tls:
                vars(outcome).update(
                    version=tls.version(),
                    cipher=tls.cipher()[0],
                    alpn=tls.selected_alpn_protocol(),
                    resumed=tls.session_reused,
                    certificate=tls.getpeercert(binary_form=True),
                    local_address=tls.getsockname(),
                    peer_address=tls.getpeername(),
                )
                tls.sendall(GREETING)
                while data := tls.recv(65536):
                    outcome.received += data
                outcome.session = tls.session
                tls.unwrap()
        except OSError as error:
            outcome.error = error
        return outcome

    def wrap(self, sock, **arguments):
        """Does the handshake, and gives the ssl.SSLSocket."""
        sock.settimeout(PATIENCE)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server_side = self.context.protocol == ssl.PROTOCOL_TLS_SERVER
        return self.context.wrap_socket(sock, server_side, suppress_ragged_eofs=False, **arguments)


class Server(_Python):
    """With client_ca it demands a client certificate. Its outcomes have the server_name."""

    def __init__(self, identity, version=None, client_ca=None, alpn=None, ciphers=None, group=None):
        super().__init__(ssl.PROTOCOL_TLS_SERVER, identity, version, alpn, ciphers, group)
        if client_ca:
            self.context.verify_mode = ssl.CERT_REQUIRED
            self.context.load_verify_locations(client_ca.certpath)
        self.context.sni_callback = self._note_name
        self._server_name = None

    def _note_name(self, _connection, name, _context):
        self._server_name = name

    def __call__(self, sock):
        self._server_name = None
        outcome = self._converse(sock)
        outcome.server_name = self._server_name
        return outcome


class Client(_Python):
    """Verifies the chain against ca, but no name: tests look at the certificate itself."""

    def __init__(self, ca, version=None, identity=None, alpn=None, ciphers=None, group=None):
        super().__init__(ssl.PROTOCOL_TLS_CLIENT, identity, version, alpn, ciphers, group)
        self.context.check_hostname = False
        self.context.load_verify_locations(ca.certpath)

    def __call__(self, sock):
        return self._converse(sock)

    def asking(self, server_name=None, session=None):
        """The side that sends this SNI, and offers the session of an earlier outcome."""
        return lambda sock: self._converse(sock, server_hostname=server_name, session=session)


def first_flight(identity, change):
    """A TLS 1.2 server's side that sends change(its first flight), and leaves at the reply."""

    def side(sock):
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = Server(identity, "1.2").context.wrap_bio(incoming, outgoing, server_side=True)
        sock.settimeout(PATIENCE)
        while not outgoing.pending and (data := sock.recv(65536)):
            incoming.write(data)
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
        sock.sendall(change(outgoing.read()))
        with contextlib.suppress(ConnectionResetError):
            sock.recv(65536)

    return side


@contextlib.contextmanager
def reserved_port():
    """A port that only a server that sets SO_REUSEADDR and asks for it by number can take."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def daemon(command, port, **popen):
    """Runs a server for the length of the block, which begins once it listens. Gives the Popen."""

    def listening():
        assert process.poll() is None, f"{command} exited with {process.returncode}"
        # Connecting would use up a server that accepts only once.
        tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
        return re.search(f":{port:04X} 0+:0000 0A ", tables)

    popen.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen([str(word) for word in command], **popen) as process:
        try:
            wait_until(listening, f"{command[0]} to listen")
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def nginx(root, identity, version=None, client_ca=None, directives=""):
    """Serves the files in root over HTTPS, and gives the port."""
    protocols = f"TLSv{version}" if version else "TLSv1.2 TLSv1.3"
    if client_ca:
        directives += f'ssl_verify_client on; ssl_client_certificate "{client_ca.certpath}";'
    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"):
        directives += f"{kind}_temp_path {kind};"
    with tempfile.TemporaryDirectory() as home, reserved_port() as port:
        Path(home, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{}}
            http {{
                access_log off;
                server {{
                    listen 127.0.0.1:{port} ssl;
                    root "{root}";
                    ssl_protocols {protocols};
                    ssl_certificate "{identity.certpath}";
                    ssl_certificate_key "{identity.keypath}";
                    {directives}
                }}
            }}""")
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        with daemon([program, "-e", "stderr", "-p", home, "-c", "nginx.conf"], port):
            yield port


def gnutls_priority(version):
    return f"NORMAL:-VERS-ALL:+VERS-TLS{version}" if version else "NORMAL"


@contextlib.contextmanager
def gnutls_serv(identity, *arguments, version=None, client_ca=None, priority=None, **popen):
    """Gives the port. arguments are gnutls-serv's own, such as --echo or --http."""
    command = ["gnutls-serv", "--priority", priority or gnutls_priority(version), *arguments]
    command += ["--x509certfile", identity.certpath, "--x509keyfile", identity.keypath]
    if client_ca:
        command += ["--require-client-cert", "--verify-client-cert"]
        command += ["--x509cafile", client_ca.certpath]
    else:
        command += ["--disable-client-cert"]
    with reserved_port() as port, daemon([*command, "--port", port], port, **popen):
        yield port


@contextlib.contextmanager
def s_server(identity, *arguments):
    """openssl s_server, which sends each line back reversed. Gives the port."""
    command = ["openssl", "s_server", "-rev", "-cert", identity.certpath, "-key", identity.keypath]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with reserved_port() as port:
        with daemon([*command, *arguments, "-accept", f"127.0.0.1:{port}"], port, **quiet):
            yield port


class Syslog:
    """Collects in self.lines the datagrams sent to self.path."""

    def __init__(self, path=None):
        # A directory of its own, because pytest's can be too long for a socket address.
        self._home = None if path else tempfile.TemporaryDirectory(prefix="tlssep-log-")
        self.path = path or Path(self._home.name, "log")
        self.lines = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(self.path))
        self.path.chmod(0o666)
        self._thread = threading.Thread(target=self._collect, daemon=True)
        self._thread.start()

    def _collect(self):
        while datagram := self._socket.recv(65536):
            self.lines.append(datagram.decode(errors="backslashreplace"))

    def matching(self, pattern):
        return [line for line in self.lines if re.search(pattern, line)]

    def wait_for(self, pattern):
        try:
            return wait_until(lambda: self.matching(pattern), f"{pattern!r} in the log")[0]
        except AssertionError as error:
            raise AssertionError(f"{error}, which has {self.lines}") from None

    def close(self):
        self._socket.shutdown(socket.SHUT_RD)
        self._thread.join()
        self._socket.close()
        if self._home:
            self._home.cleanup()
