"""A zone signed by ldns and served by nsd, behind a relay that notes and can drop questions."""

import contextlib
import re
import shutil
import socket
import subprocess
import threading

from peers import daemon, reserved_port
from support import run

ORIGIN = "example"
UNSIGNED = f"plain.{ORIGIN}"


def _zone_text(origin, records):
    lines = [f"@ SOA ns.{ORIGIN}. root.{ORIGIN}. 1 3600 3600 3600 300", f"@ NS ns.{ORIGIN}."]
    return "\n".join([f"$ORIGIN {origin}.", "$TTL 300", *lines, *records, ""])


def _question(packet):
    labels, at = [], 12
    while size := packet[at]:
        labels.append(packet[at + 1 : at + 1 + size].decode().lower())
        at += 1 + size
    return ".".join(labels)


def new_key(directory):
    """Gives the file of a new DNSKEY record for ORIGIN."""
    name = run("ldns-keygen", "-a", "ECDSAP256SHA256", "-k", ORIGIN, cwd=directory).stdout
    return directory / f"{name.decode().strip()}.key"


class Zone:
    """
    records and unsigned are lines of the zones ORIGIN and UNSIGNED. tamper changes the signed text.
    settings point a decorator here. asked lists the names, and those in dropped get no answer.
    """

    def __init__(self, directory, records, unsigned, tamper):
        self.asked, self.dropped = [], set()
        key = new_key(directory)
        records = ["ns A 127.0.0.1", f"{UNSIGNED}. NS ns.{ORIGIN}.", *records]
        (directory / "zone").write_text(_zone_text(ORIGIN, records))
        (directory / "plain").write_text(_zone_text(UNSIGNED, unsigned))
        signed = run("ldns-signzone", "-f", "-", "zone", key.stem, cwd=directory).stdout
        (directory / "signed").write_text(tamper(signed.decode()))

        with contextlib.ExitStack() as stack:
            self._port = stack.enter_context(reserved_port())
            self._start(stack, directory)
            self._socket = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            self._socket.bind(("127.0.0.1", 0))
            self._stack = stack.pop_all()
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self._thread.start()
        address = "{}@{}".format(*self._socket.getsockname())
        self.settings = {"dane_resolvers": address, "dane_anchors": key}
        # The relay carries only UDP. These settings go round it, to nsd itself.
        self.direct_settings = self.settings | {"dane_resolvers": f"127.0.0.1@{self._port}"}

    def _start(self, stack, directory):
        files = ["username", "pidfile", "database", "xfrdfile", "zonelistfile"]
        text = f"""
            server:
                ip-address: 127.0.0.1@{self._port}
                zonesdir: "{directory}"
                xfrdir: "{directory}"
                {" ".join(f'{name}: ""' for name in files)}
            remote-control:
                control-enable: no
            zone:
                name: {ORIGIN}
                zonefile: signed
            zone:
                name: {UNSIGNED}
                zonefile: plain
            """
        (directory / "nsd.conf").write_text(re.sub(r"(?m)^ {12}", "", text))
        command = [shutil.which("nsd") or "/usr/sbin/nsd", "-d", "-c", directory / "nsd.conf"]
        nsd = stack.enter_context(daemon(command, self._port, stderr=subprocess.DEVNULL))
        # Killed outright, it would leave its children behind.
        stack.callback(nsd.wait)
        stack.callback(nsd.terminate)

    def _relay(self):
        while True:
            packet, sender = self._socket.recvfrom(65536)
            if not packet:
                return
            self.asked.append(_question(packet))
            if self.asked[-1] in self.dropped:
                continue
            with socket.socket(type=socket.SOCK_DGRAM) as upstream, contextlib.suppress(OSError):
                upstream.settimeout(5)
                upstream.sendto(packet, ("127.0.0.1", self._port))
                self._socket.sendto(upstream.recv(65536), sender)

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._stack.close()
