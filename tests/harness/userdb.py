"""A user database such as systemd-homed serves, for the real libnss-systemd to ask."""

import contextlib
import json
import shutil
import socketserver
import threading
from pathlib import Path

from support import PATIENCE

DIRECTORY = Path("/run/systemd/userdb")
SERVICE = "test.tlssep.Accounts"
INTERFACE = "io.systemd.UserDatabase"


class UserDatabase:
    """
    Serves users and groups, each a dict of numbers by name, in an install's namespace.

    While self.broken is set, every answer is an error. A question sets self.asked, and waits until
    self.may_answer is set.
    """

    def __init__(self, install, users, groups):
        self.users, self.groups, self.broken = users, groups, False
        self.asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        self._stack = stack = contextlib.ExitStack()

        switch = install.outside("/etc/nsswitch.conf")
        stack.callback(switch.write_bytes, switch.read_bytes())
        switch.write_text("passwd: files systemd\ngroup: files systemd\n")
        install.mkdir(DIRECTORY)
        stack.callback(shutil.rmtree, install.outside(DIRECTORY))

        path = install.outside(DIRECTORY / SERVICE)
        server = socketserver.ThreadingUnixStreamServer(str(path), self._converse)
        server.daemon_threads = True
        stack.enter_context(server)
        path.chmod(0o666)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(server.shutdown)
        stack.callback(self.may_answer.set)

    def close(self):
        self._stack.close()

    def _converse(self, sock, *_):
        """Varlink: each message is JSON, and ends with a NUL."""
        received = b""
        with contextlib.suppress(OSError):
            while chunk := sock.recv(4096):
                *calls, received = (received + chunk).split(b"\0")
                for call in calls:
                    sock.sendall(json.dumps(self._answer(json.loads(call))).encode() + b"\0")

    def _answer(self, call):
        self.asked.set()
        self.may_answer.wait(PATIENCE)
        if self.broken:
            return {"error": f"{INTERFACE}.ServiceNotAvailable"}
        table, name_field, id_field = {
            f"{INTERFACE}.GetUserRecord": (self.users, "userName", "uid"),
            f"{INTERFACE}.GetGroupRecord": (self.groups, "groupName", "gid"),
        }.get(call["method"], ({}, None, None))
        wanted = call.get("parameters", {})
        for name, number in table.items():
            if wanted.get(name_field) == name or wanted.get(id_field) == number:
                record = {name_field: name, id_field: number, "gid": number, "service": SERVICE}
                return {"parameters": {"record": record, "incomplete": False}}
        return {"error": f"{INTERFACE}.NoRecordFound"}
