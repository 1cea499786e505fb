"""FTPS servers demand that a data connection resumes the session of its control connection."""

import contextlib
import socket
import socketserver
import threading

import pytest

import peers
from run_clients import PAGE, pinned_ports, script
from support import PATIENCE

pytest_plugins = ["run_clients"]

REPLIES = {"USER": "230 welcome", "PWD": '257 "/"', "QUIT": "221 goodbye"}
UNKNOWN_COMMANDS = {"FEAT", "SIZE", "MDTM", "SYST", "LIST"}


class Conversation(socketserver.BaseRequestHandler):
    """
    As in vsftpd, each control connection has ticket keys of its own, so only its own session can be
    resumed on its data connections. As in ProFTPD, those may get no new tickets.
    """

    def handle(self):
        self.peer = peers.Server(self.server.identity, self.server.version)
        self.control = self.request
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", 0)) as self.data:
            self.data.settimeout(PATIENCE)
            self.say("220 ready")
            while command := self.read_command():
                self.answer(command)

    def say(self, line):
        self.control.sendall(line.encode() + b"\r\n")

    def read_command(self):
        line = b""
        while not line.endswith(b"\n") and (byte := self.control.recv(1)):
            line += byte
        return line.decode().partition(" ")[0].strip()

    def answer(self, command):
        if command == "AUTH":
            self.say("234 go ahead")
            self.control = self.peer.wrap(self.control)
            if not self.server.renews:
                self.peer.context.num_tickets = 0
        elif command == "EPSV":
            self.say(f"229 listening (|||{self.data.getsockname()[1]}|)")
        elif command == "PASV":
            self.say(
                "227 listening (127,0,0,1,{},{})".format(*divmod(self.data.getsockname()[1], 256))
            )
        elif command == "RETR":
            self.say("150 sending")
            self.say("226 sent" if self.send_page() else "522 session reuse required")
        else:
            self.say(
                "502 unknown" if command in UNKNOWN_COMMANDS else REPLIES.get(command, "200 fine")
            )

    def send_page(self):
        with self.peer.wrap(self.data.accept()[0]) as tls:
            reused = tls.session_reused
            if reused:
                tls.sendall(PAGE)
            with contextlib.suppress(OSError):
                tls.unwrap()
        return reused


@pytest.fixture
def ftps(cleanup, leaf):
    """ftps(version) starts a server, and gives its port."""

    def ftps(version, renews=True):
        server = cleanup.enter_context(
            socketserver.ThreadingTCPServer(("127.0.0.1", 0), Conversation)
        )
        vars(server).update(identity=leaf, version=version, renews=renews, daemon_threads=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        cleanup.callback(server.shutdown)
        return server.server_address[1]

    return ftps


def fetch_three(client, port):
    url = f"ftp://localhost:{port}"
    if client == "curl":
        return ["curl", "-qsS", "--ssl-reqd", f"{url}/[1-3]"]
    if client == "wget":
        urls = [f"ftps://localhost:{port}/{name}" for name in "123"]
        return ["wget", "--no-config", "-nv", "-t1", "-O-", *urls]
    settings = "set ftp:ssl-force yes; set ftp:ssl-protect-data yes; set net:max-retries 1"
    return ["lftp", "--norc", "-c", f"{settings}; open -u alice,secret {url}; cat 1 2 3"]


@pytest.mark.parametrize("client", ["curl", "wget", "lftp"])
def test_data_connections_resume(client, version, under, ftps):
    result = under(*fetch_three(client, ftps(version)))
    assert result.stdout == 3 * PAGE and b"tlssep" not in result.stderr


def test_a_server_need_not_give_new_tickets(under, ftps):
    assert under(*fetch_three("curl", ftps("1.3", renews=False))).stdout == 3 * PAGE


def test_each_data_connection_resumes_its_own_control_connection(version, under, ftps):
    assert under(*script("ftps", ftps(version), "one", "two")).stdout == 4 * PAGE


def test_first_use_holds_data_connections_to_the_control_ports_key(version, launcher, ftps):
    under, port = launcher(verification="first-use"), ftps(version)
    assert under(*fetch_three("curl", port)).stdout == 3 * PAGE
    assert pinned_ports(under) == {port}


def test_an_impostor_on_the_data_port_gets_no_first_use(launcher, site, ca):
    def greet(tls):
        tls.sendall(b"!")
        tls.recv(1)

    under = launcher(verification="first-use")
    ports = [site(ca.issue("localhost"), greet).port for _ in range(2)]
    result = under(*script("resume_elsewhere", *ports, "open"), check=False)
    assert result.stdout == b"" and b"tlssep: " in result.stderr
    assert pinned_ports(under) == {ports[0]}

    # Once the first connection has ended, its session says nothing about another port.
    assert under(*script("resume_elsewhere", *ports, "closed")).stdout == b"!"
    assert pinned_ports(under) == set(ports)
