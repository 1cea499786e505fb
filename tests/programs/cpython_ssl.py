"""
cpython_ssl.py BUILD_DIRECTORY [WORD...]

Runs the client cases of CPython's test_ssl under tlssep run, each in a process of its own, or only
those whose names hold one of the words. Their echo servers are moved into another process, outside
tlssep run. Prints each case that passes alone and not under it. Many must differ, because they test
what the policy takes over. The exit status is 1 if a case crashes or hangs.
"""

import collections
import concurrent.futures
import contextlib
import functools
import multiprocessing.connection
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from test import test_ssl

# The other classes make no handshake, or need the Internet.
CLASSES = [
    "SSLErrorTests",
    "SSLObjectTests",
    "SimpleBackgroundTests",
    "ThreadedTests",
    "TestPostHandshakeAuth",
    "TestSSLDebug",
    "TestPreHandshakeClose",
]
PATIENCE = 120  # seconds for one case

# What it takes to make a server's context again in another process.
SETTERS = [
    "load_cert_chain",
    "load_verify_locations",
    "load_dh_params",
    "set_ciphers",
    "set_alpn_protocols",
    "set_ecdh_curve",
]
ATTRIBUTES = ["check_hostname", "verify_mode", "verify_flags", "options", "post_handshake_auth"]
VERSIONS = ["minimum_version", "maximum_version"]
RESULTS = ["conn_errors", "selected_alpn_protocols", "shared_ciphers"]


# In the process of a case


def record_calls(name):
    method = getattr(ssl.SSLContext, name)

    def recording(context, *arguments, **named):
        method(context, *arguments, **named)
        vars(context).setdefault("calls", []).append((name, arguments, named))

    setattr(ssl.SSLContext, name, recording)


class RemoteServer(test_ssl.ThreadedEchoServer):
    """Takes the echo server's place, and has the real one run at the other end of the channel."""

    channel = None

    def ask(self, *request):
        self.channel.send(request)
        return self.channel.recv()

    def start(self, flag=None):
        self.sock.close()
        settings = {name: int(getattr(self.context, name)) for name in ATTRIBUTES + VERSIONS}
        calls = vars(self.context).get("calls", [])
        self.port = self.ask("start", self.context.protocol, settings, calls, self.starttls_server)
        self.flag = flag
        if flag:
            flag.set()

    def join(self):
        for name, values in self.ask("stop", self.port).items():
            getattr(self, name)[:] = values


def run_case(name, channel_fd):
    for setter in SETTERS:
        record_calls(setter)
    RemoteServer.channel = multiprocessing.connection.Connection(int(channel_fd))
    test_ssl.ThreadedEchoServer = RemoteServer
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromName(name, test_ssl).run(result)
    for _, trace in (result.errors + result.failures)[:1]:
        print(next(line for line in trace.splitlines()[1:] if not line.startswith(" ")))
    os._exit(0 if result.wasSuccessful() else 1)


# Outside tlssep run


def start_server(protocol, settings, calls, starttls):
    context = ssl.SSLContext(protocol)
    for name, value in settings.items():
        if getattr(context, name) != value:
            setattr(context, name, value)
    for name, arguments, named in calls:
        getattr(context, name)(*arguments, **named)
    server = test_ssl.ThreadedEchoServer(context=context, chatty=False, starttls_server=starttls)
    return server.__enter__()


def stop_server(server):
    server.stop()
    with contextlib.suppress(AttributeError, OSError):
        server.sock.shutdown(socket.SHUT_RDWR)  # ends its wait for a client
    server.join(PATIENCE)
    return {name: getattr(server, name) for name in RESULTS}


def serve(channel):
    """Answers a case's requests until it ends. Raises TimeoutError if it falls silent."""
    servers = {}
    with contextlib.suppress(EOFError, ConnectionError):
        while channel.poll(PATIENCE):
            verb, *arguments = channel.recv()
            if verb == "start":
                server = start_server(*arguments)
                servers[server.port] = server
                channel.send(server.port)
            else:
                channel.send(stop_server(servers.pop(*arguments)))
        raise TimeoutError


def attempt(name, launcher, environment):
    """Gives "passes", "fails", "crashes" or "hangs", and the lines that say why."""
    ours, theirs = multiprocessing.Pipe()
    command = [*launcher, sys.executable, "-B", "-Wignore", "-u", __file__, "--case", name]
    with ours, tempfile.TemporaryFile("w+") as output:
        case = subprocess.Popen(
            [*command, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env=environment,
            stdout=output,
            stderr=output,
        )
        theirs.close()
        try:
            serve(ours)
        except TimeoutError:
            case.kill()
            case.wait()
            return "hangs", []
        status = case.wait()
        output.seek(0)
        lines = output.read().splitlines()
    reasons = [line for line in lines if line.startswith("tlssep: ")][-1:] + lines[-1:]
    return {0: "passes", 1: "fails"}.get(status, "crashes"), reasons


def compare(name, build, environment):
    outcome, reasons = attempt(name, [build / "cli/tlssep", "run", "--"], environment)
    if any("the server's side of TLS" in reason for reason in reasons) and outcome == "fails":
        return "has a server of its own in its process", []
    if outcome == "fails" and attempt(name, [], environment)[0] != "passes":
        return "fails without tlssep run too, once its server is elsewhere", []
    return outcome, reasons


def main(build, *words):
    build = Path(build).resolve()
    loader = unittest.defaultTestLoader
    names = [
        f"{group}.{case}"
        for group in CLASSES
        for case in loader.getTestCaseNames(getattr(test_ssl, group))
        if not words or any(word in case for word in words)
    ]
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as home, concurrent.futures.ThreadPoolExecutor(2) as pool:
        # As generous as a policy can be: each of the suite's certificates passes one method.
        Path(home, "tlssep.cfg").write_text(f"""
            log_socket = "{home}/log";
            capath = "{test_ssl.SIGNING_CA}";
            verification = ( "ca", "self-signed", "application" );
            enough = 1;
        """)
        environment = os.environ | {
            "TLSSEP_CONFIG": f"{home}/tlssep.cfg",
            "TLSSEP_DECORATOR": str(build / "decorator/tlssep-decorator"),
        }
        outcomes = pool.map(functools.partial(compare, build=build, environment=environment), names)
        for name, (outcome, reasons) in zip(names, outcomes, strict=True):
            counts[outcome] += 1
            if outcome in ("fails", "crashes", "hangs"):
                print(f"{name} {outcome}", *reasons, sep="\n    ", flush=True)
    for outcome, count in counts.most_common():
        print(f"{count:4} {outcome}")
    return 1 if counts["crashes"] or counts["hangs"] else 0


if __name__ == "__main__":
    if sys.argv[1] == "--case":
        run_case(*sys.argv[2:])
    sys.exit(main(*sys.argv[1:]))
