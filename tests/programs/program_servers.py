"""
Servers for scripts/test-programs. Each takes a directory of its own and a pki.Certificate, and
gives its port for the length of a block. Those with STARTTLS also serve clients that do not use it,
so that a client that falls back to clear text succeeds and is found out.
"""

import contextlib
import os
import pwd
import shutil
import subprocess
from pathlib import Path

import peers
from run_clients import PAGE, Site, web
from run_guard import Recorder
from support import run, wait_until


def unprivileged(directory):
    """Arguments for Popen. Some servers refuse to run as root, so it gives them to nobody."""
    if os.geteuid() != 0:
        return {"cwd": directory}
    user = pwd.getpwnam("nobody")
    for path in (directory, *directory.rglob("*")):
        os.chown(path, user.pw_uid, user.pw_gid)
    return {"cwd": directory, "user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def copy_identity(directory, identity):
    certificate = Path(shutil.copy(identity.certpath, directory / "certificate.pem"))
    key = Path(shutil.copy(identity.keypath, directory / "key.pem"))
    key.chmod(0o600)
    return certificate, key


@contextlib.contextmanager
def https(directory, identity):
    """Its files are a page, a git repository that holds it, and a Go module."""
    (directory / "page").write_bytes(PAGE)
    git = ["git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@a.test"]
    for arguments in ("init -q", "add page", "commit -qm Page", "update-server-info"):
        run(*git, *arguments.split(), env={"GIT_CONFIG_GLOBAL": os.devnull})
    module = directory / "a.test/page/@v"
    module.mkdir(parents=True)
    (module / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (module / "v1.0.0.mod").write_text("module a.test/page\n")
    with contextlib.closing(Site(identity, web(directory))) as site:
        yield site.port


@contextlib.contextmanager
def postgresql(directory, identity):
    certificate, key = copy_identity(directory, identity)
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    popen = unprivileged(directory)
    initdb = [programs / "initdb", "--no-sync", "--no-locale", "-Atrust", "-Utest", "data"]
    subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **popen)
    with peers.reserved_port() as port:
        command = [programs / "postgres", "-Ddata", "-h127.0.0.1", f"-p{port}", "-k.", "-l"]
        command += [f"--ssl_cert_file={certificate}", f"--ssl_key_file={key}"]
        with peers.daemon(command, port, **popen) as server:
            ready = [programs / "pg_isready", "-qh127.0.0.1", f"-p{port}", "-Utest", "-dpostgres"]
            wait_until(lambda: run(*ready, check=False).returncode == 0, "PostgreSQL")
            try:
                yield port
            finally:
                server.terminate()  # A kill would leave its shared memory behind.
                server.wait()


@contextlib.contextmanager
def mariadb(directory, identity):
    certificate, key = copy_identity(directory, identity)
    with peers.reserved_port() as port:
        command = ["/usr/sbin/mariadbd", "--no-defaults", "--skip-grant-tables", "--skip-innodb"]
        command += ["--default-storage-engine=memory", f"--datadir={directory}", "--socket=socket"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--skip-name-resolve"]
        command += [f"--ssl-cert={certificate}", f"--ssl-key={key}"]
        with peers.daemon(command, port, **unprivileged(directory)):
            yield port


@contextlib.contextmanager
def redis(directory, identity):
    with peers.reserved_port() as port:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", "0", "--tls-port", port]
        command += ["--tls-cert-file", identity.certpath, "--tls-key-file", identity.keypath]
        with peers.daemon([*command, "--tls-auth-clients", "no"], port, cwd=directory):
            yield port


@contextlib.contextmanager
def ldap(directory, identity):
    certificate, key = copy_identity(directory, identity)
    (directory / "conf").write_text(
        f"TLSCertificateFile {certificate}\nTLSCertificateKeyFile {key}\n"
    )
    with peers.reserved_port() as port:
        command = ["/usr/sbin/slapd", "-d0", "-fconf", f"-hldap://127.0.0.1:{port}"]
        with peers.daemon(command, port, **unprivileged(directory)):
            yield port


@contextlib.contextmanager
def ftp(directory, identity):
    """Like any vsftpd by default, it wants the control connection's session on the data port."""
    certificate, key = copy_identity(directory, identity)
    (directory / "page").write_bytes(PAGE)
    with peers.reserved_port() as port:
        settings = "listen=YES listen_address=127.0.0.1 run_as_launching_user=YES ssl_enable=YES"
        settings += f" allow_anon_ssl=YES seccomp_sandbox=NO listen_port={port}"
        settings += f" anon_root={directory} rsa_cert_file={certificate} rsa_private_key_file={key}"
        (directory / "conf").write_text(settings.replace(" ", "\n") + "\n")
        with peers.daemon(["/usr/sbin/vsftpd", "./conf"], port, **unprivileged(directory)):
            yield port


@contextlib.contextmanager
def mqtt(directory, identity):
    certificate, key = copy_identity(directory, identity)
    with peers.reserved_port() as port:
        (directory / "conf").write_text(
            f"listener {port} 127.0.0.1\nallow_anonymous true\n"
            f"certfile {certificate}\nkeyfile {key}\n"
        )
        with peers.daemon(["/usr/sbin/mosquitto", "-c", "conf"], port, **unprivileged(directory)):
            yield port


@contextlib.contextmanager
def smtp(_directory, identity):
    peer = peers.Server(identity)

    def converse(sock):
        sock.sendall(b"220 localhost\r\n")
        while command := sock.recv(65536)[:4]:
            if command == b"EHLO":
                sock.sendall(b"250-localhost\r\n250 STARTTLS\r\n")
            elif command == b"STAR":
                sock.sendall(b"220 Begin\r\n")
                sock = peer.wrap(sock.dup())
            elif command == b"DATA":
                sock.sendall(b"354 Go on\r\n")
                next(line for line in sock.makefile("rb") if line == b".\r\n")
                sock.sendall(b"250 Taken\r\n")
            else:
                sock.sendall(b"221 Bye\r\n" if command == b"QUIT" else b"250 OK\r\n")

    with contextlib.closing(Recorder(converse)) as server:
        yield server.port
