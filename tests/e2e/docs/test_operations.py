"""Follows docs/operations.md on a real install. Only journalctl and systemctl are stand-ins."""

import contextlib
import re

import peers
from installs import COMMAND, DECORATOR, DROP_INS, ENVIRONMENT, PREFIX, SYSCONFDIR
from pki import Certificate
from proxy import Proxy, check_both_ways, check_cut
from support import SOURCE, wait_until

HOME = SYSCONFDIR / "home"
STAND_INS = f"""
    journalctl() {{ cat {HOME}/journal; }}
    systemctl() {{ echo "$@" >>{HOME}/units; }}
    PATH={PREFIX}/bin:$PATH
    cd {HOME}
"""


class Reader:
    """Takes the page's blocks in order, as tests/packages/follow.py does for the guides."""

    def __init__(self, install, port):
        text = (SOURCE / "docs/operations.md").read_text()
        text = text.replace("/etc/tlssep", f"{SYSCONFDIR}/tlssep").replace("8443", str(port))
        self.install = install
        self.blocks = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S)

    def shell(self, script, **more):
        self.install.put(HOME / "journal", "".join(f"{line}\n" for line in self.install.log.lines))
        return self.install.run("sh", "-ec", STAND_INS + script, **more).stdout.decode()

    def shows(self, command, lines):
        patterns = [".*".join(map(re.escape, line.split("..."))) for line in lines]
        output = []

        def is_shown():
            output[:] = [self.shell(command, check=False)]
            return all(re.search(f"^{pattern}$", output[0], re.M) for pattern in patterns)

        with contextlib.suppress(AssertionError):
            wait_until(is_shown, command, 8)
            return
        raise AssertionError(f"{command} printed\n{output[0]}and not {lines}")

    def follow(self, count):
        for _ in range(count):
            tag, text = self.blocks.pop(0)
            if tag == "cfg":
                self.install.put(HOME / text.split()[1], text)
            elif tag == "sh":
                self.shell(text)
            else:
                for part in re.split(r"^\$ ", text, flags=re.M)[1:]:
                    command, *lines = part.splitlines()
                    self.shows(command, lines)


def test_each_task_works_as_written(install, cleanup, tmp_path):
    old, new = Certificate.root(tmp_path, "Old"), Certificate.root(tmp_path, "New")
    people = {name: old.issue(f"{name}.corp.example") for name in ("alice", "bob", "mallory")}
    renewed = new.issue("www.example.org")
    files = {"clients.crl": old.crl(people["mallory"]), "new-ca.crl": new.crl()}
    files |= {"new-ca.pem": new.pem, "www-new.pem": renewed.pem, "www-new.key": renewed.key_pem}
    for name, data in files.items():
        install.put(HOME / name, data)
    install.anchor(old, "clients-ca")
    install.put(SYSCONFDIR / "tlssep/clients.crl", old.crl())
    install.mkdir(DROP_INS)
    port = cleanup.enter_context(peers.reserved_port())
    reader = Reader(install, port)
    reader.follow(1)
    www = old.issue("www.example.org")
    for name in "www", "old-shop":
        pair = f"--cert {www.certpath} --key {www.keypath}"
        reader.shell(f"tlssep identity add {name} {pair} --user www-data")

    def start():
        words = COMMAND, "serve", "--profile", "www", "--client-cert", port, "--", "cat"
        command = install.command(*words, user="www-data")
        return Proxy(cleanup, command, ENVIRONMENT, ("127.0.0.1", port), tmp_path / "stderr")

    def visit(identity):
        client = peers.Client(old, identity=identity)
        client.context.load_verify_locations(new.certpath)
        with contextlib.suppress(OSError, AssertionError):
            tls = proxy.tls(client)
            check_both_ways(tls, tls)
            return tls
        return None

    proxy = start()
    alice, bob, mallory = map(visit, people.values())
    assert not visit(old.issue("late.corp.example", end=-60))
    reader.follow(4)

    reader.follow(5)
    check_cut(mallory)
    check_cut(bob)
    assert not visit(people["mallory"]) and visit(people["bob"])

    reader.follow(2)
    newcomer = new.issue("alice.corp.example")
    wait_until(lambda: visit(newcomer), "the new CA to count")
    check_both_ways(alice, alice)
    reader.follow(1)
    check_cut(alice)
    assert not visit(people["alice"]) and visit(newcomer)

    reader.follow(3)

    reader.shell(f"cp -a {DECORATOR} {DECORATOR}.new; mv {DECORATOR}.new {DECORATOR}")
    reader.follow(2)
    assert "restart www.service" in install.outside(HOME / "units").read_text()
    proxy.process.kill()
    proxy.process.wait()
    proxy = start()
    reader.follow(1)
    assert visit(newcomer) and not reader.blocks
