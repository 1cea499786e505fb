"""Trying a change first, identity list and remove, and the output for scripts."""

import json
import os

import pytest
from test_command import OTHER, SETUP, USAGE, check_failure

import installs
import peers
from config import render
from conversation import ours
from installs import COMMAND, DROP_INS, SYSCONFDIR

HOSTILE = 'a"\\\x1b[2J'
IDENTITIES = SYSCONFDIR / "tlssep/identities"


def decoded(result):
    assert all(byte >= 0x20 for byte in result.stdout.rstrip(b"\n"))
    return json.loads(result.stdout.decode("ascii"))


def notes(result):
    lines = result.stdout.decode().splitlines()
    return [line.split(")", 1)[1].strip() for line in lines if line.startswith("note: pid")]


def test_check_as_json(tlssep, config, ca, leaf, tmp_path):
    assert decoded(tlssep("check", "--json")) == {"findings": [], "status": 0}
    odd = tmp_path / HOSTILE
    stanzas = [{"profile": "a", "debug": True}, {"profile": "b", "capath": tmp_path / 'no"ne'}]
    odd.write_text(render({"capath": ca.certpath, "programs": stanzas}))
    result = tlssep("check", "--json", "--candidate", odd)
    report = decoded(result)
    assert result.returncode == report["status"] == 2
    warning, error = report["findings"]
    assert (warning["severity"], warning["file"], warning["line"]) == ("warning", str(odd), 2)
    assert error["severity"] == "error" and 'no"ne' in error["text"]


def test_pins_as_json(tlssep, config, init, link, leaf, tmp_path):
    config.write(verification=["first-use"], state_directory=tmp_path / "state")
    assert decoded(tlssep("pins", "--json", "list")) == {"pins": []}
    context = init(config)
    for name in "a.test", "localhost":
        link.succeeds(ours(context, name), peers.Server(leaf))
    pins = decoded(tlssep("pins", "--json", "list"))["pins"]
    assert sorted((pin["host"], pin["port"], pin["pin"]) for pin in pins) == [
        (name, link.port, leaf.pin) for name in ("a.test", "localhost")
    ]
    (gone,) = decoded(tlssep("pins", "--json", "forget", f"a.test:{link.port}"))["pins"]
    assert gone in pins and gone["host"] == "a.test"


def test_identity_list(tlssep, config, leaf, tmp_path):
    missing = {"client_certpath": tmp_path / "none", "client_privkeypath": tmp_path / "none"}
    named = {"name": 'a"\\\u202e', "hosts": ["a.test"], **leaf.as_server}
    config.write(identities=[named], programs=[{"host": "b.test", "users": ["0"], **missing}])
    server, client = decoded(tlssep("identity", "list", "--json"))["identities"]
    assert (server["name"], server["sites"]) == (named["name"], ["a.test"])
    assert server["expires"] == f"{leaf.not_after:%Y-%m-%d}"
    assert (client["host"], client["users"], client["expires"]) == ("b.test", ["0"], None)
    assert "cannot read" in client["fault"]
    assert tlssep("identity", "list").stdout.decode("ascii").count("certificate ") == 2
    for words in ["list", "x"], ["list", "--client"], ["remove"], ["remove", "x", "--json"]:
        check_failure(tlssep("identity", *words), USAGE, "usage|takes only")


def test_a_candidate_is_tried_and_its_effect_listed(tlssep, config, init, link, ca, leaf, tmp_path):
    me = ca.issue("me")
    others = [{"profile": "idle"}]
    config.write(programs=[{"profile": "www", **leaf.as_server}, {"profile": "gone"}, *others])
    for profile in "www", "gone", "idle":
        init(config, profile)
    towards = {"profile": "www", "host": "localhost", "capath": ca.certpath, **me.as_client}
    candidate = tmp_path / "candidate"
    candidate.write_text(render({"programs": [towards, {"profile": "www"}, *others]}))
    result = tlssep("check", "--candidate", candidate)
    assert result.returncode == 0 and f"pid {os.getpid()} ".encode() in result.stdout
    assert sorted(notes(result)) == sorted(
        [
            f"would lose the server key of {leaf.certpath}",
            f", towards localhost would come under the stanza at {candidate}:1",
            f", towards localhost would gain the client key of {me.certpath}",
            "would fail its handshakes: its profile is not in the policy",
        ]
    )

    words = "explain", "--json", "--profile", "www", f"localhost:{link.port}"
    link.serve(peers.Server(leaf))
    assert decoded(tlssep(*words, "--candidate", candidate))["verdict"] == "trusted"
    for _ in range(2):  # It connects again to try its suggestion.
        link.serve(peers.Server(leaf))
    assert decoded(tlssep(*words))["verdict"] == "refused"
    check_failure(tlssep(*words, "--drop-in", candidate), USAGE, "has no drop-ins")


@pytest.fixture
def root(install):
    return lambda *words, **more: install.run(COMMAND, *words, check=False, **more)


def test_candidates_for_the_system_policy(install, root, link, ca, leaf, tmp_path):
    www = install.identity(leaf)
    install.configure(groups=["web"], **www)
    install.put(DROP_INS / "kept.cfg", render({"programs": [{"host": "localhost"}]}))
    for user in "alice", "bob", "carol":
        install.app(user)
    candidate = tmp_path / "main"
    candidate.write_text(render({"capath": install.anchor(ca), "users": ["alice"], **www}))
    said = root("check", "--candidate", candidate).stdout.decode()
    assert "user alice, profile -) would gain the server key" in said
    assert "user carol, profile -) would lose the server key" in said and "user bob" not in said

    before = install.outside(installs.CONFIG).read_text()
    words = "explain", "--json", "--candidate", candidate, f"localhost:{link.port}"
    link.serve(peers.Server(leaf))
    report = decoded(root(*words, "--user", "bob"))
    assert (report["verdict"], report["stanza"]) == ("trusted", f"{DROP_INS}/kept.cfg:1")
    assert install.outside(installs.CONFIG).read_text() == before
    assert os.listdir(install.outside(DROP_INS)) == ["kept.cfg"]
    check_failure(root(*words, "--drop-in", candidate), USAGE, "ends in .cfg")
    words = "explain", "--drop-in", DROP_INS / "kept.cfg", f"localhost:{link.port}"
    check_failure(root(*words, user="bob"), SETUP, "needs root with the right to mount")


def test_identity_remove(install, root, leaf):
    def add(name, *options):
        pair = "--cert", leaf.certpath, "--key", leaf.keypath
        assert root("identity", "add", name, *pair, *options).returncode == 0

    def listed():
        rows = decoded(root("identity", "list", "--json"))["identities"]
        return {row["name"]: row["role"] for row in rows}

    install.configure()
    add("www", "--user", "alice", "--signing", "--reload", "nginx", "--drop-old-keys")
    for site in "a", "b":
        add(site, "--profile", "shop", "--site", f"{site}.test", "--user", "alice")
    check_failure(root("identity", "remove", "www", user="alice"), SETUP, "needs root")
    check_failure(root("identity", "remove", "nobody"), OTHER, "no identity has been added")
    check_failure(root("identity", "remove", "../www"), USAGE, "a name is")

    # Nothing that was written by hand is lost, and no stanza is left without its files.
    path = DROP_INS / "identity-www.cfg"
    written = install.outside(path).read_text()
    install.put(path, written.replace("});", '    min_version = "1.3";\n});'))
    check_failure(root("identity", "remove", "www"), SETUP, "identity-www.cfg names this identity")
    install.put(path, written)
    install.configure(certpath=IDENTITIES / "www.pem", privkeypath=IDENTITIES / "www.pem")
    check_failure(root("identity", "remove", "www"), SETUP, "tlssep.cfg names this identity")
    install.configure()
    faulty = install.put(DROP_INS / "x.cfg", render({"programs": [{"profile": "x", "oops": 1}]}))
    check_failure(root("identity", "remove", "www"), SETUP, "nothing was changed: .*x.cfg")
    install.outside(faulty).unlink()
    assert listed() == {"www": "server", "a": "server", "b": "server"}

    add("spare")
    install.outside(DROP_INS / "identity-spare.cfg").unlink()
    for name in "www", "a":
        assert root("identity", "remove", name).returncode == 0
    assert listed() == {"b": "server", "spare": "unused"}
    for name in "b", "spare":
        assert root("identity", "remove", name).returncode == 0
    assert os.listdir(install.outside(DROP_INS)) == []
    left = install.outside(IDENTITIES).rglob("*")
    assert sorted(path.name for path in left) == [".lock", "www.pem.replaced-1"]
