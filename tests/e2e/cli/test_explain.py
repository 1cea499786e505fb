"""tlssep explain, and tlssep pins."""

import hashlib
import json
import os
import re
import shutil
import threading
from pathlib import Path

import pytest
from cryptography import x509
from test_command import NETWORK, OTHER, PEER, SETUP, UNTRUSTED, USAGE, check_failure

import installs
import peers
from pki import CLIENT_AUTH, Certificate
from support import run


@pytest.fixture
def config(configure, ca):
    return configure(capath=ca.certpath)


@pytest.fixture
def tlssep(build, config):
    return lambda *words: run(build.command, *words, env=config.env, check=False)


@pytest.fixture
def server(link, leaf):
    """Answers every connection to self.target as self.side."""

    class Server:
        side, target = peers.Server(leaf), f"localhost:{link.port}"

        def show(self, identity, **options):
            self.side = peers.Server(identity, **options)
            return identity

        def answer(self):
            while (sock := link.listener.accept()[0]) and self.side:
                with sock:
                    self.side(sock)
            sock.close()

    server = Server()
    link.listener.settimeout(None)
    thread = threading.Thread(target=server.answer)
    thread.start()
    yield server
    server.side = None
    link.connect().close()
    thread.join()


@pytest.fixture
def explain(tlssep, server):
    def explain(*options, code=UNTRUSTED):
        result = tlssep("explain", "--json", *options, server.target)
        assert (result.returncode, result.stderr) == (code, b"")
        return json.loads(result.stdout)

    return explain


def votes(report):
    return {vote["method"]: vote["result"] for vote in report["votes"]}


def test_explain_shows_stanza_chain_votes_and_verdict(explain, tlssep, server, config, ca):
    issuer = ca.intermediate("Middle")
    leaf = server.show(issuer.issue("localhost", "::1"))
    stanza = {"verification": ["ca", "self-signed"], "enough": 1, "required": ["ca"]}
    config.write(capath=ca.certpath, programs=[{"host": "localhost", **stanza}])

    report = explain(code=0)
    assert (report["verdict"], report["reason"], report["suggestion"]) == ("trusted", None, None)
    assert (report["stanza"], report["enough"]) == (f"{config.path}:3", 1)
    assert report["required"] == ["ca"]
    assert votes(report).items() >= {"ca": "pass", "self-signed": "fail"}.items()
    assert report["chain"][0] == {
        "subject": leaf.subject.rfc4514_string(),
        "names": "DNS:localhost, IP Address:0:0:0:0:0:0:0:1",
        "issuer": issuer.subject.rfc4514_string(),
        "not_before": f"{leaf.not_before:%F %T}Z",
        "not_after": f"{leaf.not_after:%F %T}Z",
        "pin": leaf.pin,
    }
    assert [link["pin"] for link in report["chain"]] == [leaf.pin, issuer.pin]

    text = tlssep("explain", server.target).stdout.decode()
    for pattern in ["CN=Middle", r"\.cfg:3\n", "self-signed: fail: .*not self-signed"]:
        assert re.search(pattern, text), text
    assert text.endswith(" trusted\n")


@pytest.mark.parametrize("kind", ["other CA", "self-signed", "wants a client certificate"])
def test_the_suggestion_admits_that_server_alone(
    explain, tlssep, server, config, link, ca, other_ca, kind
):
    leaf = other_ca.issue("localhost", "127.0.0.1")
    if kind == "self-signed":
        leaf = Certificate(ca.directory, "localhost", "127.0.0.1")
    server.show(leaf, version="1.2", client_ca=ca if "client" in kind else None)
    report = explain()
    assert (report["verdict"], votes(report)["ca"]) == ("refused", "fail")
    assert "self-signed" not in report["suggestion"]
    assert tlssep("explain", server.target).stdout.decode().endswith(report["suggestion"])

    config.write(report["suggestion"], capath=ca.certpath, **ca.issue("me.test").as_client)
    assert tlssep("connect", server.target).returncode == 0
    assert tlssep("connect", f"127.0.0.1:{link.port}").returncode == UNTRUSTED
    server.show(other_ca.issue("localhost"))
    assert tlssep("connect", server.target).returncode == UNTRUSTED


def test_explain_judges_and_suggests_for_the_given_name(explain, server, ca, other_ca):
    server.show(ca.issue("db.test"))
    assert explain("--name", "db.test", code=0)["verdict"] == "trusted"
    assert explain()["verdict"] == "refused"
    server.show(other_ca.issue("db.test"))
    assert 'host = "db.test"' in explain("--name", "db.test")["suggestion"]


def test_the_suggestion_has_the_selectors_that_were_given(
    explain, server, config, ca, other_ca, tmp_path
):
    program = tmp_path / 'a "b" \\ é'
    program.touch()
    (tmp_path / "link").symlink_to(program)
    server.show(other_ca.issue("localhost"))
    lab = 'programs = ({ profile = "lab"; }, {'
    config.write(lab + 'host = "a.test"; });', capath=ca.certpath)
    options = ["--program", tmp_path / "link", "--profile", "lab", "--user", os.getuid()]
    suggestion = explain(*options)["suggestion"]
    assert f'user = "{os.getuid()}"' in suggestion and f"outranks {config.path}:3" in suggestion

    config.write(suggestion.replace("programs = ({", lab), capath=ca.certpath)
    assert votes(explain(*options, code=0))["pin"] == "pass"
    assert "pin" not in votes(explain(*options[2:]))


def test_the_suggestion_outranks_the_stanza_in_force(explain, tlssep, server, config, build):
    ours = f'programs = ({{ path = "{build.command}"; }}, {{'
    config.write(ours + 'profile = "unused"; });')
    report = explain()
    assert report["stanza"] == f"{config.path}:2"
    config.write(report["suggestion"].replace("programs = ({", ours))
    assert tlssep("connect", server.target).returncode == 0


def test_a_changed_key_comes_with_a_warning(explain, config, ca):
    config.write(programs=[{"host": "localhost", "verification": "pin", "pins": ca.issue().pin}])
    report = explain()
    assert votes(report)["pin"] == "veto"
    assert re.search(rf"attack.*replaces {config.path}:2", report["suggestion"], re.DOTALL)


@pytest.mark.parametrize(
    "names, shape, pattern",
    [
        (["localhost"], {"end": -60}, "expired"),
        (["localhost"], {"purposes": [CLIENT_AUTH]}, "purpose"),
        (["b.test"], {}, "not for localhost"),
    ],
)
def test_no_suggestion_that_would_not_work(
    explain, tlssep, server, other_ca, names, shape, pattern
):
    server.show(other_ca.issue(*names, **shape))
    assert explain()["suggestion"] is None
    text = tlssep("explain", server.target).stdout.decode()
    assert re.search(f"No stanza is suggested: .*{pattern}", text)


def test_only_a_devices_own_certificate_is_excused_its_name(
    explain, tlssep, server, config, ca, other_ca
):
    for misfit in (other_ca.issue(cn="printer"), Certificate(ca.directory, "b.test")):
        server.show(misfit)
        assert explain()["suggestion"] is None
    server.show(Certificate(ca.directory, cn="printer", end=-60))
    config.write(explain()["suggestion"])
    assert tlssep("connect", server.target).returncode == 0


def test_no_pin_is_suggested_for_a_uri(tlssep, server):
    text = tlssep("explain", "--name", "spiffe://a.test/db", server.target).stdout.decode()
    assert re.search("No stanza is suggested: .*not for one URI", text)


def test_no_suggestion_against_revocation(explain, config, ca, other_ca, leaf, tmp_path):
    (tmp_path / "crl").write_bytes(ca.crl(leaf))
    config.write(capath=ca.certpath, crlpath=tmp_path / "crl")
    report = explain()
    assert (votes(report)["revocation"], report["suggestion"]) == ("veto", None)

    # The vote fails first, but a stanza would inherit crlpath.
    config.write(capath=other_ca.certpath, crlpath=tmp_path / "crl")
    assert explain()["suggestion"] is None


def test_a_servers_text_stays_text(explain, tlssep, server, other_ca):
    hostile = '"}\\\n\x1b[2J\u009b'
    name = x509.UniformResourceIdentifier(hostile[:-1])
    server.show(other_ca.intermediate(hostile).issue("localhost", name, cn=hostile))
    assert explain()["chain"][0]["names"] == 'DNS:localhost, URI:"}\\\\x0a\\x1b[2J'
    assert re.fullmatch(rb"[ -~\n]+", tlssep("explain", server.target).stdout)


def test_explain_without_a_verdict(tlssep, explain, server, config):
    with peers.reserved_port() as port:
        check_failure(tlssep("explain", f"localhost:{port}"), NETWORK, "refused")
    server.side = lambda sock: sock.recv(4096) and sock.sendall(b"HTTP/1.1 400 No\r\n\r\n")
    report = explain(code=PEER)
    assert (report["verdict"], report["chain"], report["suggestion"]) == ("failed", [], None)
    config.write("capth = 1;")
    assert "capth" in explain(code=SETUP)["reason"]


@pytest.mark.parametrize(
    "words, pattern",
    [
        (["explain"], "usage: tlssep explain"),
        (["explain", "localhost"], "no port"),
        (["explain", "--user", "no-such-user", "localhost"], "there is no user"),
        (["explain", "--program", "/no/such", "localhost"], "cannot find the program"),
        (["explain", "--profile", "a\nb", "localhost"], "control character"),
        (["explain", "--profile", "a\udcff", "localhost"], "not UTF-8"),
        (["pins"], "usage: tlssep pins"),
        (["pins", "drop"], "usage: tlssep pins"),
        (["pins", "list", "a.test:1"], "usage: tlssep pins"),
        (["pins", "forget"], "usage: tlssep pins"),
        (["pins", "forget", "a.test"], "no port"),
        (["pins", "show", "../x:1"], "no host name"),
        (["pins", "list", "--user", "no-such-user"], "there is no user"),
        (["pins", "list", "--user", "0", "--profile", "a"], "not both"),
    ],
)
def test_bad_usage(tlssep, words, pattern):
    check_failure(tlssep(*words), USAGE, pattern)


def test_a_missing_admin_executable_is_named(build, tmp_path):
    (tmp_path / "cli").mkdir()
    shutil.copy(build.command, tmp_path / "cli")
    env = {"LD_LIBRARY_PATH": build.library.parent}
    result = run(tmp_path / "cli/tlssep", "check", env=env, check=False)
    check_failure(result, SETUP, "cannot run .*tlssep-admin")


def test_the_command_itself_loads_no_openssl(build):
    needed = run("ldd", build.command).stdout
    assert b"libtlssep" in needed and b"libcrypto" not in needed


# pins


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture
def store(config):
    """store(name, host, port, pin) writes an entry by hand, and gives its path."""

    def store(name, host, port, pin):
        path = Path(f"{config.path}.state", name, sha256(f"{host} {port}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"tlssep-pin 1 {host} {port} {pin} 86400\n")
        return path

    return store


def test_forgetting_admits_a_changed_key(tlssep, explain, config, server, ca, leaf):
    config.write(verification="first-use")
    explain(code=0)
    assert tlssep("pins", "list").stdout == b""
    assert tlssep("connect", server.target).returncode == 0
    line = tlssep("pins", "list").stdout.decode()
    assert line.split()[:2] == [server.target, leaf.pin]
    assert tlssep("pins", "show", server.target.upper()).stdout.decode() == line

    server.show(ca.issue("localhost"))
    assert tlssep("connect", server.target).returncode == UNTRUSTED
    assert tlssep("pins", "forget", server.target).stdout.decode() == f"forgot {line}"
    check_failure(tlssep("pins", "forget", server.target), OTHER, "no key is stored")
    assert tlssep("connect", server.target).returncode == 0


def test_pins_keeps_stores_and_ports_apart(tlssep, store, leaf):
    assert tlssep("pins", "list").returncode == 0
    profile = f"profile-{sha256('shop')}"
    mine, other = store("pins-61234", "::1", 443, leaf.pin), store("pins-0", "::1", 443, leaf.pin)
    shops = store(f"pins-{profile}", "a.test", 0, leaf.pin)
    (mine.parent / ".new-1").touch()
    assert tlssep("pins", "list").stdout.decode().splitlines() == [
        f"[::1]:443 {leaf.pin} 1970-01-02 root",
        f"[::1]:443 {leaf.pin} 1970-01-02 61234",
        f"a.test:0 {leaf.pin} 1970-01-02 {profile}",
    ]
    assert tlssep("pins", "list", "--user", "61235").stdout == b""
    check_failure(tlssep("pins", "forget", "[::1]:444"), OTHER, "no key is stored")
    assert tlssep("pins", "forget", "--user", "61234", "[::1]:443").returncode == 0
    assert tlssep("pins", "forget", "--profile", "shop", "a.test:0").returncode == 0
    assert [path.exists() for path in (mine, other, shops)] == [False, True, False]


def test_a_damaged_entry_is_reported_and_can_be_forgotten(tlssep, store, leaf):
    damaged = store("pins-0", "a.test", 1, "\x1b[2J")
    store("pins-0", "b.test", 1, leaf.pin)
    good = f"b.test:1 {leaf.pin} 1970-01-02 root\n".encode()
    check_failure(tlssep("pins", "list"), OTHER, f"{damaged.name} .* is damaged", good)
    assert tlssep("pins", "forget", "a.test:1").returncode == 0 and not damaged.exists()


# A real install


@pytest.fixture
def installed(install):
    return lambda *words, user="root": install.run(installs.COMMAND, *words, user=user, check=False)


def test_root_explains_for_another_user(install, installed, server, ca):
    install.configure(programs=[{"user": "alice", "capath": install.anchor(ca)}])
    assert installed("explain", "--user", "alice", server.target).returncode == 0
    result = installed("explain", "--user", "alice", server.target, user="bob")
    check_failure(result, SETUP, "only root")

    result = installed("explain", "--json", "--user", "bob", server.target)
    install.put(installs.DROP_INS / "a.cfg", json.loads(result.stdout)["suggestion"])
    assert installed("connect", server.target, user="bob").returncode == 0
    assert installed("connect", server.target, user="carol").returncode == UNTRUSTED


def test_only_root_forgets_in_the_systems_store(install, installed, server, leaf):
    install.configure(verification="first-use")
    for user in "alice", "bob":
        assert installed("connect", server.target, user=user).returncode == 0
    check_failure(installed("pins", "forget", server.target, user="alice"), SETUP, "needs root")
    lines = installed("pins", "forget", server.target).stdout.decode().splitlines()
    assert [(words[2], words[4]) for words in map(str.split, lines)] == [
        (leaf.pin, "alice"),
        (leaf.pin, "bob"),
    ]
    assert installed("pins", "show", server.target).returncode == OTHER
