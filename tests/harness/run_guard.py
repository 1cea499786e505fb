"""For the tests of the guard of tlssep run: small programs, and servers that record their input."""

import contextlib
import socket
import socketserver
import threading
from pathlib import Path

from run_clients import script
from support import PATIENCE, run, wait_until

MAIN = b'int puts(const char *); int main(void) { puts("ran"); }'
PROGRAMS = Path(__file__).with_name("run_guard_programs.py")

# A resolver with fixed answers, and a clock that the program can put forward.
SURROUNDINGS = b"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>
#include <time.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int seconds_ahead;

int clock_gettime(clockid_t clock, struct timespec *now)
{
	int result = NEXT(clock_gettime)(clock, now);

	now->tv_sec += seconds_ahead;
	return result;
}

int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **list)
{
	if (!strstr(name, ".test") && !strstr(name, ".TEST"))
		return NEXT(getaddrinfo)(name, port, hints, list);
	if (strncmp(name, "filler", 6) == 0)
		return NEXT(getaddrinfo)("127.0.0.9", port, hints, list);

	int result = NEXT(getaddrinfo)("127.0.0.1", port, hints, list);
	if (strcmp(name, "alias.test") == 0)
		(*list)->ai_canonname = strdup("target.test");
	if (strcmp(name, "two.test") == 0)
		NEXT(getaddrinfo)("127.0.0.2", port, hints, &(*list)->ai_next);
	return result;
}
"""


def compile_c(path, *flags, source=MAIN):
    run("cc", "-xc", "-", "-o", path, *flags, input=source)
    return path


def executable(path, data, mode=0o755):
    path.write_bytes(data)
    path.chmod(mode)
    return path


def program(name, *arguments):
    """The command for one function of run_guard_programs.py."""
    return script(name, *arguments, path=PROGRAMS)


def surroundings(directory):
    """The start of a command that runs the rest with SURROUNDINGS behind the preload."""
    library = compile_c(directory / "surroundings.so", "-shared", "-fPIC", source=SURROUNDINGS)
    return ["sh", "-c", 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"', library]


class Recorder(socketserver.ThreadingTCPServer):
    """Keeps all that clients send. Before that, calls opening(socket) for each."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, opening=None, address="127.0.0.1", port=0):
        super().__init__((address, port), None)
        self.port = self.server_address[1]
        self._opening = opening
        self._received = b""
        self._finished = []
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                request = self.get_request()
                self._finished.append(False)
                self.process_request(*request)

    def finish_request(self, request, client_address):
        request.settimeout(PATIENCE)
        with contextlib.suppress(OSError):
            if self._opening:
                self._opening(request)
            while data := request.recv(65536):
                self._received += data
        self._finished[self._finished.index(False)] = True

    def received(self):
        """Call it once the clients have ended. A last one makes sure that all were accepted."""
        with socket.create_connection(self.server_address, PATIENCE) as last:
            last.shutdown(socket.SHUT_WR)
            while last.recv(65536):
                pass
        wait_until(lambda: all(self._finished), "the conversations to end")
        return self._received

    def close(self):
        self.socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self.server_close()
