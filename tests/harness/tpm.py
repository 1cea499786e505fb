"""A software TPM, behind a device file as the real one is."""

import contextlib
import ctypes
import os
import socket
import subprocess
import tempfile
import threading
import tty
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_pem_public_key

from support import PATIENCE, run, wait_until

HEADER = 10  # a tag, the whole size, and a command or a result
SIGN = 0x15D


class Key:
    """Stands in for a private key where pki.Certificate wants one."""

    def __init__(self, public, uri):
        self._public, self.uri = public, uri

    def public_key(self):
        return self._public

    def private_bytes(self, *_):
        return b""


class Tpm:
    """
    Answers on terminal 0 of a new devpts file system, mounted at the given path.

    A signature adds to self.signatures, sets self.signing, and waits until self.may_sign is set.
    """

    def __init__(self, devpts):
        self.signing, self.may_sign = threading.Event(), threading.Event()
        self.may_sign.set()
        self.signatures = 0
        self._handle = 0x81000010
        self._stack = stack = contextlib.ExitStack()
        self._home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tlssep-tpm-")))
        self._socket = self._home / "socket"
        command = ["swtpm", "socket", "--tpm2", "--flags=not-need-init,startup-clear"]
        command += [f"--tpmstate=dir={self._home}", f"--server=type=unixio,path={self._socket}"]
        command += [f"--ctrl=type=unixio,path={self._socket}.ctrl", f"--log=file={self._home}/log"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        wait_until(lambda: len(list(self._home.glob("socket*"))) == 2, "swtpm")

        master = os.open(devpts / "ptmx", os.O_RDWR | os.O_NOCTTY)
        assert ctypes.CDLL(None).unlockpt(master) == 0
        slave = os.open(devpts / "0", os.O_RDWR | os.O_NOCTTY)
        tty.setraw(slave)
        threading.Thread(target=self._relay, args=[master], daemon=True).start()
        stack.callback(os.close, slave)

    def close(self):
        self._stack.close()

    def make_key(self, algorithm, pin=""):
        self._handle += 1
        handle, context, public = hex(self._handle), self._home / "key", self._home / "key.pem"
        attributes = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|sign|noda"
        self._tool("createprimary", "-G", algorithm, "-a", attributes, "-p", pin, "-c", context)
        self._tool("evictcontrol", "-c", context, handle)
        self._tool("flushcontext", "--transient-object")
        self._tool("readpublic", "-c", handle, "-f", "pem", "-o", public)
        uri = f"handle:{handle}" + ("?pass" if pin else "")
        return Key(load_pem_public_key(public.read_bytes()), uri)

    def _tool(self, name, *arguments):
        run("tpm2", name, f"--tcti=swtpm:path={self._socket}", *arguments)

    def _relay(self, master):
        with open(master, "rb") as commands, contextlib.suppress(OSError):
            while command := _read_packet(commands):
                if int.from_bytes(command[6:HEADER], "big") == SIGN:
                    self.signatures += 1
                    self.signing.set()
                    self.may_sign.wait(2 * PATIENCE)
                with socket.socket(socket.AF_UNIX) as tpm, tpm.makefile("rb") as responses:
                    tpm.connect(str(self._socket))
                    tpm.sendall(command)
                    os.write(master, _read_packet(responses))


def _read_packet(stream):
    header = stream.read(HEADER)
    return header and header + stream.read(int.from_bytes(header[2:6], "big") - HEADER)
