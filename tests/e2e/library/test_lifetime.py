"""The decorator at the ends of its life: on an old kernel, and after its context has ended."""

import contextlib
import sys

from conversation import ours
from peers import Server
from support import decorator_processes, wait_until
from tlssep import Error


def gone(context):
    return not decorator_processes(str(context.config.path))


def test_unread_data_is_intact_after_terminate(link, init, ca, leaf):
    """Enough connections that some lie in the slots whose memory the worker gives back."""
    context, server, data = init(capath=ca.certpath), Server(leaf), b"A" * 30_000

    def send(sock):
        tls = server.wrap(sock)
        tls.sendall(data)
        return tls

    pairs = []
    for _ in range(12):
        served = link.serve(send)
        pairs.append((context.connect(link.connect(), "a.test"), served.result()))
    wait_until(lambda: all(connection.peek() == data for connection, _ in pairs), "the data")
    context.terminate()
    for _, peer in pairs:
        peer.close()
    wait_until(lambda: gone(context), "the decorator to end")
    for connection, _ in pairs:
        assert connection.read() == data
        with contextlib.suppress(Error):
            connection.close()


WITHOUT_CLOSE_RANGE = """
import ctypes, errno, os, sys
ALLOW, ERRNO = 0x7FFF0000, 0x50000
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
call = seccomp.seccomp_syscall_resolve_name(b"close_range")
assert seccomp.seccomp_rule_add(rules, ERRNO | errno.ENOSYS, call, 0) == 0
assert seccomp.seccomp_load(rules) == 0
os.execv(DECORATOR, sys.argv)
"""


def test_kernel_without_close_range(link, init, configure, ca, leaf, tmp_path):
    config, launcher = configure(capath=ca.certpath), tmp_path / "launcher"
    head = f"#!{sys.executable} -IS\nDECORATOR = {config.env['TLSSEP_DECORATOR']!r}"
    launcher.write_text(head + WITHOUT_CLOSE_RANGE)
    launcher.chmod(0o755)
    config.env["TLSSEP_DECORATOR"] = launcher
    link.succeeds(ours(init(config), "a.test"), Server(leaf))
