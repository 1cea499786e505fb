"""The files of dist/, as installed. scripts/test-packages runs the units under a real systemd."""

import re
import shlex
import subprocess

import pytest

import service
from installs import COMMAND, ENVIRONMENT, PREFIX, SYSCONFDIR
from peers import Client
from support import PATIENCE, SOURCE, run, wait_until

UNITS = PREFIX / "lib/systemd/system"
HOOK = PREFIX / "share/tlssep/certbot-deploy-hook"
EXAMPLE = PREFIX / "share/doc/tlssep/examples/tlssep-example.service"


def test_systemd_understands_every_line(install):
    units = [EXAMPLE, UNITS / "tlssep.service", UNITS / "tlssep.socket"]
    units += [UNITS / "tlssep@shop.service", UNITS / "tlssep@shop.socket"]
    result = install.run("systemd-analyze", "verify", "--man=no", *units)
    assert not re.search(b"tlssep", result.stdout + result.stderr)


def test_unit_serves_its_socket_and_a_stop_cuts_nothing(install, cleanup, link, ca, leaf):
    def setting(unit, name):
        return re.search(f"^{name}=(.*)", install.outside(UNITS / unit).read_text(), re.M)[1]

    install.configure(users="alice", **install.identity(leaf))
    path = setting("tlssep.socket", "ListenSequentialPacket")
    command = ["systemd-socket-activate", "--seqpacket", "--inetd", f"--listen={path}"]
    command += ["setpriv", "--reuid=tlssep", "--regid=tlssep", "--clear-groups", "--no-new-privs"]
    command += shlex.split(setting("tlssep.service", "ExecStart"))
    install.mkdir(service.SOCKET.parent)
    listener = cleanup.enter_context(subprocess.Popen(install.command(*command), env=ENVIRONMENT))
    cleanup.callback(install.outside(path).unlink, missing_ok=True)
    cleanup.callback(listener.kill)
    wait_until(install.outside(path).exists, "the socket")
    install.outside(path).chmod(int(setting("tlssep.socket", "SocketMode"), 8))

    alice = install.app("alice", no_new_privs=True)
    assert setting("tlssep.service", "KillMode") == "process"
    listener.terminate()
    listener.wait(PATIENCE)
    assert link.succeeds(Client(ca), alice.server())[1].mode == "service"


def test_certbot_hook_renews_only_what_was_added(install, link, ca):
    def issue(name):
        certificate, lineage = ca.issue("a.test"), SYSCONFDIR / "live" / name
        install.put(lineage / "fullchain.pem", certificate.chain_pem)
        install.put(lineage / "privkey.pem", certificate.key_pem, 0o600)
        return certificate, lineage

    def deploy(name):
        certificate, lineage = issue(name)
        install.run(HOOK, env={"RENEWED_LINEAGE": lineage})
        return certificate

    lineage = issue("a.test")[1]
    pair = ["--cert", lineage / "fullchain.pem", "--key", lineage / "privkey.pem"]
    install.run(COMMAND, "identity", "add", "a.test", "--user", "alice", *pair)
    renewed = deploy("a.test")
    deploy("--other name")
    assert len([*install.outside(SYSCONFDIR / "tlssep/identities").glob("*.pem")]) == 1
    server = install.app("alice", profile="a.test").server()
    assert link.succeeds(Client(ca), server)[0].certificate == renewed.der
    assert b"RENEWED_LINEAGE" in install.run(HOOK, check=False).stderr


class TestCompletion:
    @pytest.fixture
    def complete(self, build):
        script = """
            . "$0"
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _tlssep
            echo "${COMPREPLY[@]}"
        """
        command = ["bash", "-c", script, SOURCE / "dist/completion.bash", build.command]
        return lambda *words: set(run(*command, *words).stdout.decode().split())

    def test_commands(self, complete):
        commands = {
            "connect",
            "serve",
            "run",
            "disconnect",
            "status",
            "explain",
            "check",
            "identity",
            "pins",
            "dev",
        }
        assert complete("") == commands | {"--help", "--version"}
        assert complete("con") == {"connect"}

    def test_verbs(self, complete):
        assert complete("identity", "") == {"add", "list", "reference", "remove"}
        assert complete("pins", "") == {"list", "show", "forget"}

    def test_options(self, complete):
        assert complete("connect", "--al") == {"--allow-anyone", "--allow-user", "--alpn"}
        assert complete("connect", "a.test:1", "--") >= {"--alpn", "--timeout", "--help"}
        assert complete("dev", "-") == {"--help"}

    def test_arguments_and_other_programs_are_left_to_the_shell(self, complete):
        assert complete("dev", "") == complete("identity", "add", "") == set()
        assert complete("serve", "1", "--", "cat", "--") == set()
