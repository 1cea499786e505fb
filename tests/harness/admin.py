"""Running tlssep status and tlssep disconnect, and reading what they print."""

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path

import tlssep
from support import run

SAMPLE = re.compile(r"tlssep_(\w+)\{(.*)\} (\d+)")
LABEL = re.compile(r'(\w+)="([^"]*)"')


def status_directory(policy):
    """Where the keepers of a same-user policy have their sockets and counters."""
    name = hashlib.sha256(bytes(policy.parent.resolve() / policy.name)).hexdigest()[:16]
    return Path(f"/tmp/tlssep-{os.geteuid()}") / name


class Metrics:
    def __init__(self, text):
        self.text = text
        lines = [line for line in text.splitlines() if not line.startswith("#")]
        self.samples = [
            (name, dict(LABEL.findall(labels)), int(value))
            for name, labels, value in (SAMPLE.fullmatch(line).groups() for line in lines)
        ]

    def __call__(self, name, **wanted):
        """The sum of the samples that have these labels."""
        return sum(
            value
            for found, labels, value in self.samples
            if found == name and wanted.items() <= labels.items()
        )

    def check_with_promtool(self):
        run("promtool", "check", "metrics", input=self.text.encode())
        series = [(name, *labels.items()) for name, labels, _ in self.samples]
        assert len(set(series)) == len(series)


class Admin:
    """command(*words, check=...) runs tlssep as support.run() would."""

    def __init__(self, command):
        self.command = command

    @classmethod
    def of(cls, build, config):
        return cls(lambda *words, **more: run(build.command, *words, env=config.env, **more))

    def text(self, *words):
        return self.command(*words).stdout.decode("ascii")

    def contexts(self, *options):
        return json.loads(self.text("status", "--json", *options))["contexts"]

    def connections(self):
        contexts = self.contexts("--connections")
        return [connection for context in contexts for connection in context["connections"]]

    def metrics(self):
        return Metrics(self.text("status", "--prometheus"))

    def disconnect(self, *options):
        """Gives how many connections it cut."""
        said = self.text("disconnect", *options)
        return int(re.search(r"^cut (\d+) connections?\n\Z", said, re.MULTILINE)[1])


def accept_one(cleanup, link, context, client, arguments=None, **options):
    """Gives a live tlssep.Connection as the server, and its Python client's socket."""
    sock = link.connect()
    connection = context.start(link.listener.accept()[0], flags=tlssep.SERVER, **options)
    cleanup.callback(close_quietly, connection)
    peer = cleanup.enter_context(client.wrap(sock, **(arguments or {})))
    connection.handshake()
    check_alive(connection, peer)
    return connection, peer


def check_alive(connection, peer):
    peer.sendall(b"ping")
    assert connection.read() == b"ping"
    connection.write(b"pong!")
    assert peer.recv(100) == b"pong!"


def close_quietly(connection):
    with contextlib.suppress(tlssep.Error):
        connection.close()
