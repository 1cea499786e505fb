"""tlssep check, and tlssep identity add."""

import concurrent.futures
import os
import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from test_command import OTHER, SETUP, USAGE, check_failure

import installs
import peers
from config import render
from pki import CLIENT_AUTH, DAY, Certificate, hashed_directory
from support import run, wait_until

SOUND, WARNING, ERROR, UNCHECKED = range(4)
TLS12_RSA = "ECDHE-RSA-AES128-GCM-SHA256"
LABELS = ["note", "warning", "error", "unchecked"]


def check_sound(result):
    assert (result.returncode, result.stderr) == (SOUND, b"")
    assert re.fullmatch(rb"ok: .*\n", result.stdout), result.stdout


def check_finding(result, severity, pattern):
    """There is that finding, and no other."""
    assert (result.returncode, result.stderr) == (severity, b""), result.stdout
    line = result.stdout.decode().removesuffix("ok: the policy and all that it names are sound\n")
    assert re.fullmatch(f"{LABELS[severity]}: [ -~]+\n", line), line
    assert re.search(pattern, line), line


@pytest.fixture
def check(build, configure, ca):
    def check(*options, text="", **settings):
        config = configure(text, **{"capath": ca.certpath, **settings})
        return run(build.command, "check", *options, env=config.env, check=False)

    return check


@pytest.fixture
def file(tmp_path):
    def file(data, name="file"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return file


def test_a_sound_policy(check, ca, leaf, file, tmp_path):
    shop = [
        {"hosts": ["*.shop.test"], **ca.issue("*.shop.test", key=key).as_server}
        for key in ("p256", "ed25519")
    ]
    programs = [
        {"profile": "a", "identities": shop, **ca.intermediate().issue("me").as_client},
        {"host": "a.test", "verification": ["ca", "self-signed", "first-use"]},
        {"profile": "a", "host": "a.test", "capath": hashed_directory(tmp_path / "cas", ca)},
    ]
    files = {"crlpath": file(ca.crl()), "ocsppath": file(leaf.staple(), "staple")}
    check_sound(check(**leaf.as_server, **files, programs=programs))


def test_what_dev_writes_is_sound(build, tmp_path):
    run(build.command, "dev", tmp_path)
    check_sound(run(build.command, "check", env={"TLSSEP_CONFIG": "tlssep.cfg"}, cwd=tmp_path))


@pytest.mark.parametrize(
    "settings, severity, pattern",
    [
        ({"capth": 1}, ERROR, r"\.cfg:3: unknown setting"),
        ({"ciphers": "none"}, ERROR, "none"),
        ({"require_isolation": True}, ERROR, "require_isolation"),
        ({"capath": "/no/such"}, ERROR, r"\.cfg:2: cannot read /no/such"),
        ({"client_capath": "/no/\x1b"}, ERROR, r"/no/\\x1b"),
        ({"client_crlpath": "/no/such"}, ERROR, "/no/such"),
        ({"certpath": "/no/cert", "privkeypath": "/no/key"}, ERROR, "/no/cert"),
        ({"verification": "first-use", "state_directory": "/no/such"}, ERROR, "/no/such"),
        ({"verification": "dane", "dane_anchors": "/no/such"}, ERROR, "/no/such|dane=disabled"),
        ({"verification": ["ca", "self-signed"], "enough": 1}, WARNING, "top level admits a self"),
        ({"verification": ["ca", "application"], "enough": 1}, WARNING, "every program choose"),
        ({"debug": True, "programs": [{"profile": "a"}]}, WARNING, "top level has debug"),
        ({"programs": [{"profile": "a", "verification": "self-signed"}]}, WARNING, ":3: this st"),
        ({"programs": [{"profile": "a", "capath": "/no/such"}]}, ERROR, ":5: .*/no/such"),
        ({"programs": [{"path": "/no/such"}]}, WARNING, "matches nothing: /no/such"),
        ({"programs": [{"user": "no-such-user"}]}, WARNING, "there is no user"),
        ({"log_socket": "/no/such"}, WARNING, "nothing will be logged: .*/no/such"),
        ({"require_client_cert": True}, WARNING, "admits no client"),
        ({"verification": ["ca", "pin"]}, WARNING, "admits no server"),
        ({"min_version": "1.3", "ciphers": TLS12_RSA}, ERROR, "leave no suite"),
        ({"programs": [{"profile": "a"}, {"host": "*.a.test"}]}, WARNING, "both apply"),
        ({"programs": [{"profile": "a"}, {"user": "0"}]}, WARNING, "both apply"),
    ],
)
def test_findings_in_the_policy(check, settings, severity, pattern):
    check_finding(check(**settings), severity, pattern)


@pytest.mark.parametrize(
    "shape, severity, pattern",
    [
        ({"end": -60}, ERROR, "expired on"),
        ({"start": DAY}, ERROR, "not valid until"),
        ({"end": 13 * DAY}, WARNING, "certificate 1 of .* expires on"),
        ({"key": "rsa1024"}, ERROR, "too weak"),
        ({"purposes": [CLIENT_AUTH]}, ERROR, "not for a TLS server"),
    ],
)
def test_findings_in_a_certificate(check, ca, shape, severity, pattern):
    identity = ca.issue("a.test", **shape).as_server
    check_finding(check(**identity, programs=[{"profile": "heir"}]), severity, pattern)


def test_findings_in_pairs_and_chains(check, ca, other_ca, leaf, file):
    check_finding(check(certpath=leaf.certpath, privkeypath=ca.keypath), ERROR, "does not match")
    check_finding(check(**ca.issue(cn="a.test").as_server), WARNING, "no alternative names")
    hosts = [{"hosts": ["127.0.0.1", "a.test", "*.a.test"], **leaf.as_server}]
    check_finding(check(identities=hosts), WARNING, r"not for \*\.a\.test")
    twins = [leaf.as_server, ca.issue("a.test").as_server]
    check_finding(check(identities=twins), ERROR, "same type of key")
    check_finding(check(**leaf.as_server, ocsppath=file(leaf.staple(end=-600))), WARNING, "current")

    old = ca.intermediate(end=-60).issue("a.test")
    check_finding(check(**old.as_client), WARNING, "certificate 2 of .* expired")
    bare = ca.intermediate().issue("a.test").sending()
    check_finding(check(**bare.as_server), SOUND, "is an intermediate missing")
    check_finding(check(**bare.sending(other_ca).as_server), WARNING, "2 is not the issuer")


def test_findings_that_only_a_handshake_shows(check, ca, leaf, tmp_path):
    check_finding(check(**leaf.as_server, ciphers=TLS12_RSA), ERROR, "no handshake can use")
    odd = ca.issue("a.test", key=ec.generate_private_key(ec.SECP256K1()))
    check_finding(check(**odd.as_server), ERROR, "no handshake can use")
    (tmp_path / "loop").symlink_to("loop")
    check_finding(check(programs=[{"path": tmp_path / "loop"}]), ERROR, "cannot resolve")


def test_findings_in_anchors_and_crls(check, ca, file, tmp_path):
    check_finding(check(crlpath=file(ca.crl(start=3600))), ERROR, "not valid until")
    check_finding(check(crlpath=file(ca.crl(end=-60))), ERROR, "stale since")
    for end, severity in (DAY, WARNING), (-60, ERROR):
        old = Certificate.root(ca.directory, end=end)
        check_finding(check(capath=old.certpath), severity, "lasts beyond")
    check_sound(check(capath=file(old.pem + ca.pem)))
    directory = hashed_directory(tmp_path / "cas", ca)
    (directory / "0123abcd.0").write_text("damaged")
    check_finding(check(capath=directory), ERROR, "0123abcd.0")


def test_days_sets_the_horizon_and_the_worst_finding_counts(check, ca):
    identity = ca.issue("a.test", end=5 * DAY).as_server
    check_sound(check("--days", 4, **identity))
    check_finding(check("--days", 6, **identity), WARNING, "expires")
    result = check(**identity, crlpath="/no/such")
    assert (result.returncode, len(result.stdout.splitlines())) == (ERROR, 2)


def test_a_candidate_stands_in_for_the_main_file(check, file, ca):
    check_sound(check("--candidate", file(render({"capath": ca.certpath})), text="broken"))
    check_finding(check("--candidate", file("\nbroken = 1;")), ERROR, "/file:2: unknown")
    check_failure(check("--candidate", "/no/such"), UNCHECKED, "cannot read /no/such")
    check_failure(check(*["--candidate", file("")] * 2), USAGE, "one file")
    check_failure(check("--drop-in", file("")), USAGE, "no drop-ins")
    check_failure(check(file("")), USAGE, "--candidate")
    check_failure(check("--days", "-1"), USAGE, "--days takes")


# check in a real install


@pytest.fixture
def tlssep(install):
    def tlssep(*words, **keywords):
        return install.run(installs.COMMAND, *words, check=False, **keywords)

    return tlssep


@pytest.fixture
def policy(install, ca):
    def policy(**settings):
        install.configure(capath=install.anchor(ca), **settings)

    return policy


def test_check_sees_what_the_tlssep_user_sees(install, tlssep, policy, leaf):
    identity = install.identity(leaf)
    policy(**identity, users=["alice", "root"], groups=["web"])
    check_sound(tlssep("check"))
    check_finding(tlssep("check", user="alice"), UNCHECKED, "needs root")
    for mode, owner, pattern in [
        (0o600, "root:root", "denies access to the tlssep user"),
        (0o660, "root:tlssep", "writable by its group"),
    ]:
        install.put(identity["privkeypath"], leaf.key_pem, mode, owner)
        check_finding(tlssep("check"), ERROR, pattern)


def test_check_finds_who_can_read_a_key(install, tlssep, policy, leaf, cleanup):
    identity = install.identity(leaf)
    install.put(identity["privkeypath"], leaf.key_pem, 0o640, "tlssep:web")
    for grant, severity, pattern in [
        ({"users": ["alice", "carol"]}, WARNING, 'user "carol" can read .*www.key directly'),
        ({"users": ["no-such-user"]}, WARNING, "there is no user"),
        ({"groups": ["no-such-group"]}, WARNING, "there is no group"),
    ]:
        policy(programs=[{"profile": "a", **identity, **grant}])
        check_finding(tlssep("check"), severity, pattern)
    policy(**identity, groups=["web"])
    found = re.findall(rb'(\w+ "\w+") can read', tlssep("check").stdout)
    assert found == [b'group "web"', b'user "carol"']


def test_check_notices_a_decorator_that_is_not_setuid(install, tlssep, policy, cleanup, add, leaf):
    cleanup.callback(install.outside(installs.DECORATOR).chmod, 0o6555)
    install.outside(installs.DECORATOR).chmod(0o555)
    policy()
    check_finding(tlssep("check"), WARNING, "no key is isolated")
    check_failure(add(leaf, "--user", "alice"), SETUP, "no key can be granted")
    assert add(leaf).returncode == 0
    assert install.run("stat", "-c", "%U %a", PAIR).stdout == b"root 600\n"


def test_check_tries_a_drop_in_among_the_others(install, tlssep, policy):
    policy()
    stanza = render({"programs": [{"profile": "a"}]})
    install.put(installs.DROP_INS / "a.cfg", stanza)
    for name in "a.cfg", "b.cfg":
        install.put(Path("/run/drafts", name), stanza, 0o600, "alice")
    check_sound(tlssep("check", "--drop-in", "/run/drafts/a.cfg"))
    check_finding(tlssep("check", "--drop-in", "/run/drafts/b.cfg"), ERROR, "same selectors")
    check_finding(tlssep("check", "--candidate", "/run/drafts/b.cfg"), ERROR, "same selectors")


def test_check_reports_each_faulty_stanza_of_a_drop_in(install, tlssep, policy):
    policy()
    faulty = [{"profile": "a", "capth": "/x"}, {"profile": "b", "ciphers": "none"}]
    install.put(installs.DROP_INS / "a.cfg", render({"programs": faulty}))
    result = tlssep("check")
    assert (result.returncode, len(result.stdout.splitlines())) == (ERROR, 2)


def test_check_minds_the_mode_of_an_installed_file(install, tlssep, policy):
    policy()
    path = install.put(installs.DROP_INS / "a.cfg", "", 0o600)
    for options in [], ["--drop-in", path]:
        check_finding(tlssep("check", *options), ERROR, "a.cfg denies access to the tlssep user")
    install.put(path, "", 0o640, "root:tlssep")
    check_finding(tlssep("check"), WARNING, "not everyone can read .*a.cfg")
    policy(require_isolation=True)
    check_sound(tlssep("check"))
    install.outside(installs.CONFIG).chmod(0o600)
    check_finding(tlssep("check", "--candidate", installs.CONFIG), ERROR, "denies access")


# identity add

PAIR = installs.SYSCONFDIR / "tlssep/identities/www.pem"
DROP_IN = installs.DROP_INS / "identity-www.cfg"


@pytest.fixture
def add(tlssep):
    def add(leaf, *options, name="www", **keywords):
        files = ["--cert", leaf.certpath, "--key", leaf.keypath]
        return tlssep("identity", "add", *files, *options, "--", name, **keywords)

    return add


@pytest.fixture
def snapshot(install):
    def snapshot():
        paths = install.outside(installs.SYSCONFDIR).rglob("*")
        return {p: p.read_bytes() for p in paths if p.is_file() and p.name != ".lock"}

    return snapshot


def test_add_grants_a_key_that_nobody_can_read(install, tlssep, add, link, ca, policy):
    leaf = ca.intermediate().issue("a.test")
    previous = os.umask(0o077)
    result = add(leaf, "--user", "alice", "--group", "web")
    os.umask(previous)
    assert result.returncode == 0 and b'profile = "www"' in result.stdout
    modes = install.run("stat", "-c", "%U:%G %a", PAIR, DROP_IN, PAIR.parent, DROP_IN.parent)
    assert modes.stdout == b"root:tlssep 640\nroot:root 644\nroot:root 755\nroot:root 755\n"
    policy()
    check_sound(tlssep("check"))

    for user in "alice", "carol":
        outcome, _ = link.succeeds(peers.Client(ca), install.app(user, profile="www").server())
        assert outcome.certificate == leaf.der
    _, outcome = link.meet(peers.Client(ca), install.app("bob", profile="www").server())
    assert "may not use the key" in outcome.error.detail


def test_add_for_a_client_program_and_host(install, tlssep, add, link, ca, leaf, policy):
    policy()
    me = ca.issue("me.test")
    me.keypath.write_bytes(me.key_bytes(Encoding.DER))
    selectors = ["--program", installs.COMMAND, "--host", "localhost"]
    assert add(me, "--client", *selectors, "--user", "61001").returncode == 0
    for host, certificate in ("localhost", me.der), ("127.0.0.1", None):
        served = link.serve(peers.Server(leaf, client_ca=ca))
        tlssep("connect", f"{host}:{link.port}", user="alice")
        assert getattr(served.result(), "certificate", None) == certificate


def test_a_selector_stays_text(install, add, leaf):
    profile = 'a"; users = "bob"; # \\ é'
    assert add(leaf, "--profile", profile, "--user", "alice").returncode == 0
    install.app("alice", profile=profile).check_identity()


def test_renewals_keep_the_grant_and_fail_no_handshake(install, add, link, ca):
    leaves = [ca.issue("a.test") for _ in range(7)]
    add(leaves[0], "--user", "alice")
    stanza = install.outside(DROP_IN).read_bytes()
    server, client = install.app("alice", profile="www").server(), peers.Client(ca)

    def shown():
        return link.succeeds(client, server)[0].certificate

    assert shown() == leaves[0].der
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        renewals = [threads.submit(add, leaf) for leaf in leaves[1:-1]]
        wait_until(lambda: shown() and all(r.done() for r in renewals), "the renewals")
    assert {renewal.result().returncode for renewal in renewals} == {0}
    assert add(leaves[-1], "--renew").returncode == 0
    wait_until(lambda: shown() == leaves[-1].der, "the last certificate")
    assert install.outside(DROP_IN).read_bytes() == stanza
    assert not install.log.matching("keeping the last good")


def test_options_replace_the_stanza(install, add, leaf):
    add(leaf, "--user", "alice")
    add(leaf, "--user", "bob")
    assert re.findall("alice|bob", install.outside(DROP_IN).read_text()) == ["bob"]


def edit(install, old, new):
    text = install.outside(DROP_IN).read_text()
    assert old in text
    install.put(DROP_IN, text.replace(old, new))


def test_adding_again_changes_nothing(install, add, leaf, snapshot):
    add(leaf, "--user", "alice")
    edit(install, '"alice"', '"alice", "carol"')
    edit(install, "});", '    min_version = "1.3";\n});')
    before, inode = snapshot(), install.outside(PAIR).stat().st_ino
    for options in ["--user", "alice"], [], ["--renew"]:
        result = add(leaf, *options)
        assert (result.returncode, b"unchanged" in result.stdout) == (0, True)
    assert (snapshot(), install.outside(PAIR).stat().st_ino) == (before, inode)

    install.outside(PAIR).chmod(0o644)
    assert b"Installed" in add(leaf).stdout


@pytest.mark.parametrize("has_record", [True, False], ids=["with a record", "without"])
def test_other_options_keep_added_settings(install, add, link, ca, leaf, has_record):
    add(leaf, "--user", "alice")
    if not has_record:
        install.put(DROP_IN, re.sub("# Options.*\n", "", install.outside(DROP_IN).read_text()))
    strict = f'    require_client_cert = true; client_capath = "{install.anchor(ca)}";\n'
    edit(install, "    certpath", strict + "    certpath")
    assert b"unchanged" in add(leaf, "--user", "alice").stdout
    assert add(leaf, "--user", "bob").returncode == 0
    server = install.app("bob", profile="www").server()
    link.succeeds(peers.Client(ca, identity=leaf), server)
    assert "no certificate" in link.meet(peers.Client(ca), server)[1].error.detail


@pytest.mark.parametrize(
    "old, new",
    [
        ('"alice"', '"alice", "carol"'),
        ("});", '    debug = true; groups = "web";\n});'),
        ("});", '}, { user = "bob";\n});'),
    ],
)
def test_other_options_undo_no_edit(install, add, leaf, snapshot, old, new):
    add(leaf, "--user", "alice")
    edit(install, old, new)
    before = snapshot()
    check_failure(add(leaf, "--user", "bob"), SETUP, "would undo an edit")
    assert snapshot() == before


def test_renew_refuses_another_sites_certificate(add, ca, snapshot):
    add(ca.issue("www.a.test", "old.test"))
    before = snapshot()
    for stranger in ca.issue("b.test"), ca.issue(cn="b.test"):
        check_failure(add(stranger, "--renew"), SETUP, "shares no name")
    assert snapshot() == before
    for names in ["www.a.test", "new.test"], ["*.a.test"], ["shop.a.test"]:
        assert add(ca.issue(*names), "--renew").returncode == 0

    nameless = ca.issue(cn="device")
    assert add(nameless).returncode == 0
    check_failure(add(ca.issue(cn="another"), "--renew"), SETUP, "shares no name")
    assert add(ca.issue(subject=nameless.subject), "--renew").returncode == 0


@pytest.mark.parametrize("name", ["www", "*.a.test", "../../tlssep/ca"])
def test_renew_does_nothing_for_an_unknown_name(add, leaf, policy, snapshot, name):
    policy()
    add(leaf, name="other")
    before = snapshot()
    result = add(leaf, "--renew", name=name)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert snapshot() == before


def test_a_fault_elsewhere_stops_a_new_stanza_but_no_renewal(install, add, ca, leaf, snapshot):
    add(leaf)
    install.put(installs.DROP_INS / "z.cfg", "broken")
    before = snapshot()
    check_failure(add(leaf, name="shop"), SETUP, r"nothing was changed: .*z\.cfg")
    assert snapshot() == before
    renewed = ca.issue("a.test")
    assert add(renewed, "--renew").returncode == 0
    assert renewed.pem in install.outside(PAIR).read_bytes()


@pytest.mark.parametrize(
    "options, keywords, code, pattern",
    [
        ([], {"name": "../x"}, USAGE, "a name is"),
        ([], {"name": ".x"}, USAGE, "a name is"),
        ([], {"name": "x" * 201}, USAGE, "a name is"),
        (["extra"], {}, USAGE, "usage: tlssep identity"),
        (["--user", "no-such-user"], {}, USAGE, "there is no user"),
        (["--group", "no-such-group"], {}, USAGE, "there is no group"),
        (["--profile", "a\nb"], {}, USAGE, "control character"),
        (["--host", "a.test"], {}, USAGE, "needs --client"),
        (["--renew", "--user", "bob"], {}, USAGE, "--renew takes only"),
        (["--client", "--host", "a..test"], {}, SETUP, "no host name"),
        (["--profile", "www"], {"name": "twin"}, SETUP, "same selectors"),
        (["--key", "/no/such"], {}, SETUP, "cannot read /no/such"),
        (["--cert", "/no/such", "--renew"], {}, SETUP, "cannot read /no/such"),
        ([], {"user": "alice"}, SETUP, "needs root"),
        ([], {"env": {"TLSSEP_CONFIG": "/x"}}, USAGE, "TLSSEP_CONFIG is set"),
    ],
)
def test_a_refused_add_changes_nothing(add, ca, leaf, snapshot, options, keywords, code, pattern):
    add(leaf)
    before = snapshot()
    check_failure(add(ca.issue("a.test"), *options, **keywords), code, pattern)
    assert snapshot() == before != {}


def test_add_refuses_an_unfit_pair(tlssep, add, ca, leaf, snapshot, file):
    add(leaf)
    before = snapshot()
    check_failure(add(leaf, "--key", ca.keypath), SETUP, "does not match")
    check_failure(add(leaf, "--key", file(leaf.key_bytes(password=b"x"))), SETUP, "encrypted")
    check_failure(add(ca.issue("a.test", end=-60), "--renew"), SETUP, "expired")
    check_failure(tlssep("identity", "add", "www", "--cert", leaf.certpath), USAGE, "--key")
    check_failure(tlssep("identity", "rename", "www"), USAGE, "usage: tlssep identity")
    assert snapshot() == before


def test_add_overrides_no_stanza_that_sets_trust(install, add, leaf, snapshot):
    pinned = {"host": "*.corp.test", "verification": ["ca", "pin"], "pins": [leaf.pin]}
    install.configure(programs=[pinned])
    assert add(leaf, "--client", "--host", "db.other.test").returncode == 0
    before = snapshot()
    result = add(leaf, "--client", "--host", "db.corp.test")
    check_failure(result, SETUP, r"tlssep.cfg:\d+: the new stanza would override this one")
    assert snapshot() == before


def test_add_refuses_an_unfit_place(install, add, ca, leaf, snapshot):
    add(leaf)
    install.put(DROP_IN, "# Mine.\n")
    before, other = snapshot(), ca.issue("a.test")
    check_failure(add(other, "--user", "bob"), SETUP, "not written by this command")

    files = ["--cert", other.certpath, "--key", other.keypath]
    small = ["sh", "-c", 'trap "" XFSZ; exec prlimit --fsize=300 "$@"', "sh", installs.COMMAND]
    result = install.run(*small, "identity", "add", "www", *files, check=False)
    check_failure(result, OTHER, "File too large")

    install.outside(PAIR.parent.parent).chmod(0o700)
    check_failure(add(other), SETUP, "denies access to the tlssep user")
    assert snapshot() == before
