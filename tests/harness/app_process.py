"""
A context in another process, which may have another user, executable or root directory.

App is the test's end. The same file, run as a program, is the other: it takes requests, and
the sockets to converse on, from its standard input.
"""

import os
import pickle
import socket
import subprocess
import sys

import tlssep
from conversation import ours
from support import PATIENCE

MESSAGE_SIZE = 1 << 17


def app_command(library, program=None, script=__file__):
    """program is a copy of the interpreter, and script one of this file."""
    return [program or sys.executable, "-BS", script, library]


class App:
    """command is app_command(), perhaps behind a launcher. Raises what init raises."""

    def __init__(self, command, env, profile=None, flags=0):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(2 * PATIENCE)
        with theirs:
            self._process = subprocess.Popen(
                [str(word) for word in command], stdin=theirs, env=env, cwd="/"
            )
        try:
            self._ask("init", {"profile": profile, "flags": flags})
        except BaseException:
            self.close()
            raise

    def close(self):
        self._socket.close()
        try:
            self._process.wait(PATIENCE)
        finally:
            self._process.kill()

    def _ask(self, verb, arguments, *socks):
        fds = [sock.fileno() for sock in socks]
        socket.send_fds(self._socket, [pickle.dumps((verb, arguments))], fds)
        for sock in socks:
            sock.close()
        answer = pickle.loads(self._socket.recv(MESSAGE_SIZE))
        if isinstance(answer, tlssep.Error):
            raise answer
        return answer

    def mode(self):
        return self._ask("mode", {})

    def check_identity(self, identity=None):
        self._ask("check_identity", {"identity": identity})

    def become(self, uid):
        """Drops root, as a daemon does after init."""
        self._ask("become", {"uid": uid})

    def confine(self, directory):
        self._ask("confine", {"directory": directory})

    def open_key(self, identity=None, **arguments):
        """Gives the chain. sign() uses this key from now on."""
        return self._ask("open_key", {"identity": identity, **arguments})

    def sign(self, message):
        return self._ask("sign", {"message": message})

    def client(self, expected_name=None, fork=False, **options):
        """A side for conversation.Link. With fork, a new child has the conversation."""
        arguments = {"expected_name": expected_name, **options}
        return lambda sock: self._ask("fork" if fork else "talk", arguments, sock)

    def server(self, flags=0, **options):
        return self.client(flags=flags | tlssep.SERVER, **options)


def main():
    tlssep.load(sys.argv[1])
    channel = socket.socket(fileno=0)
    context = key = None
    while True:
        request, fds, _, _ = socket.recv_fds(channel, MESSAGE_SIZE, 1)
        if not request:
            break
        verb, arguments = pickle.loads(request)
        socks = [socket.socket(fileno=fd) for fd in fds]
        if verb == "fork" and (child := os.fork()):
            socks[0].close()
            os.waitpid(child, 0)
            continue
        answer = None
        try:
            if verb == "init":
                context = tlssep.Context(**arguments)
            elif verb == "become":
                os.setuid(arguments["uid"])
            elif verb == "confine":
                os.chroot(arguments["directory"])
            elif verb == "open_key":
                key = context.open_key(**arguments)
                answer = key.chain()
            elif verb == "sign":
                answer = key.sign(**arguments)
            elif socks:
                answer = ours(context, **arguments)(socks[0])
            else:
                answer = getattr(context, verb)(**arguments)
        except tlssep.Error as error:
            answer = error
        channel.send(pickle.dumps(answer))
        if verb == "fork":
            os._exit(0)
    if context:
        context.terminate()


if __name__ == "__main__":
    main()
