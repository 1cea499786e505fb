"""What goes to syslog: who did what, at a limited rate, and never raw bytes from a peer."""

import os
import re
import socket
import time

import pytest

from conversation import ours, serving
from peers import Client, Server
from support import wait_until
from tlssep import CLIENT_CERT, Status

AUTHPRIV = 10
WHO = f"uid {os.getuid()}, program {re.escape(os.readlink('/proc/self/exe'))}"
DEBUG = f"^<{AUTHPRIV << 3 | 7}>"


def test_refusals_name_user_program_and_peer(link, init, ca, leaf, syslog):
    policy = {"capath": ca.certpath, "client_capath": ca.certpath, "programs": [{"profile": "p"}]}
    context = init(profile="p", **policy, **leaf.as_server)
    link.meet(ours(context, "b.test"), Server(leaf))
    line = syslog.wait_for(rf"{WHO}, profile p: .*not for b\.test")
    assert f"127.0.0.1:{link.port}" in line
    assert int(re.match(r"<(\d+)>tlssep\[\d+\]: ", line)[1]) >> 3 == AUTHPRIV

    seen, _ = link.meet(Client(ca, "1.3"), serving(context, CLIENT_CERT))
    line = syslog.wait_for(f"{WHO}.*sent no certificate")
    assert "{}:{}".format(*seen.local_address) in line


def test_key_is_logged_once_and_success_not_at_all(link, init, ca, leaf, syslog):
    context = init(capath=ca.certpath, **leaf.as_server)
    for _ in range(3):
        link.succeeds(Client(ca), serving(context))
        link.succeeds(ours(context, "a.test"), Server(leaf))
    link.meet(ours(context, "last.test"), Server(leaf))
    syslog.wait_for(r"last\.test")
    assert len(syslog.lines) == 2
    assert re.search(f"{WHO}: .*key of {leaf.certpath} as a server", syslog.lines[0])


def test_flood_is_limited_counted_and_hides_no_reload(link, init, ca, leaf, syslog):
    context, server = init(capath=ca.certpath), Server(leaf)
    sent, began = 0, time.monotonic()

    def refuse(name):
        nonlocal sent
        sent += 1
        link.client_refuses(ours(context, name), server, Status.UNTRUSTED, name)

    def allowance():
        return 51 + 5 * (time.monotonic() - began)

    while sent < min(allowance() + 20, 1000):
        refuse("flood.test")
    context.config.write("enough = ;")
    wait_until(lambda: refuse("flood.test") or syslog.matching("syntax"), "the failed reload")
    time.sleep(0.5)
    refuse("last.test")
    syslog.wait_for(r"last\.test")

    lines = syslog.matching("not for")
    dropped = sum(map(int, re.findall(r"(\d+) earlier lines dropped", "".join(lines))))
    assert 50 <= len(lines) <= allowance()
    assert (dropped > 0, len(lines) + dropped) == (True, sent)


def test_text_from_others_stays_text(link, init, ca, leaf, syslog):
    policy = {"capath": ca.certpath, "programs": [{"profile": "p\x1b[2J"}], "debug": True}
    context = init(profile="p\x1b[2J", program="/bin/a\n<0>b", **policy, **leaf.as_server)
    issuer = ca.root(ca.directory, "Zo\u00eb\u202e %n")
    link.meet(ours(context, "a.test"), Server(issuer.issue("a.test")))
    link.meet(Client(ca, alpn=["\n\x1b]0;x"]).asking(b"x\n\x1b[2J.test"), serving(context))
    link.meet(ours(context, "last.test"), Server(leaf))
    syslog.wait_for(r"not for last\.test")
    syslog.wait_for(r"a\\x0a<0>b.*p\\x1b\[2J.*Zo\\xc3\\xab\\xe2\\x80\\xae %n")
    assert all(line.isascii() and line.isprintable() for line in syslog.lines)


@pytest.mark.parametrize("listening", [False, True], ids=["absent", "stalled"])
def test_log_never_holds_up_a_connection(
    link, cleanup, init, configure, ca, leaf, syslog, listening
):
    path = syslog.path.with_name("other")
    if listening:
        cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(str(path))
        filler = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        with pytest.raises(BlockingIOError):
            for _ in range(100_000):
                filler.sendto(b"x", socket.MSG_DONTWAIT, str(path))
    context = init(log_socket=path, capath=ca.certpath, **leaf.as_server)
    link.client_refuses(ours(context, "b.test"), Server(leaf), Status.UNTRUSTED, r"b\.test")
    link.succeeds(Client(ca), serving(context))


class TestDebug:
    def test_offer_choice_and_alert(self, link, init, ca, leaf, syslog, version):
        context = init(debug=True, capath=ca.certpath, **leaf.as_server)
        _, facts = link.succeeds(Client(ca, version).asking("a.test"), serving(context))
        syslog.wait_for(f"{DEBUG}.*offer")
        syslog.wait_for(f"{DEBUG}.*{facts.version}.*{facts.cipher}")
        link.meet(ours(context, "a.test"), Server(ca.issue("a.test", end=-60), version))
        syslog.wait_for(f"{DEBUG}.*alert.*expired")

    def test_holds_no_secret(self, link, init, ca, leaf, syslog, tmp_path, version):
        context = init(debug=True, capath=ca.certpath, **leaf.as_server)
        client = Client(ca, version)
        client.context.keylog_filename = tmp_path / "secrets"
        link.succeeds(client, serving(context))
        link.meet(ours(context, "last.test"), Server(leaf))
        syslog.wait_for(r"not for last\.test")
        secrets = re.findall(r"(?m) ([0-9a-f]{16})[0-9a-f]+$", (tmp_path / "secrets").read_text())
        assert secrets and syslog.matching(DEBUG)
        log = re.sub("[ :]", "", "".join(syslog.lines).lower())
        assert not any(secret in log for secret in secrets)

    def test_is_switched_on_by_stanza_with_no_restart(self, link, init, ca, leaf, syslog):
        context = init(capath=ca.certpath)
        link.succeeds(ours(context, "a.test"), Server(leaf))
        assert not syslog.matching(DEBUG)
        context.config.write(capath=ca.certpath, programs=[{"host": "a.test", "debug": True}])

        def debugged():
            for name in ("localhost", "a.test"):
                link.succeeds(ours(context, name), Server(leaf))
            return syslog.matching(DEBUG)

        wait_until(debugged, "a debug line")
        syslog.wait_for("reloaded")
        assert not syslog.matching("localhost")
