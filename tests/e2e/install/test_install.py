"""The installed, setuid decorator: who may use a key, and which files it believes."""

import stat
import time
from pathlib import Path

import pytest

import installs
from config import render
from conversation import fails
from installs import CONFIG, DROP_INS, SYSCONFDIR, USERS
from peers import Client, Server
from pki import Certificate
from support import RELOAD_TIME, wait_until
from tlssep import Mode, Status

KEY = SYSCONFDIR / "tlssep/www.key"
CERTIFICATE = SYSCONFDIR / "tlssep/www.pem"
NOT_GRANTED = "users|grant|may not"


@pytest.fixture
def www(install, leaf):
    return install.identity(leaf)


@pytest.fixture
def serves(link, ca, leaf):
    def serves(app):
        app.check_identity()
        client, server = link.succeeds(Client(ca), app.server())
        assert (client.certificate, server.mode) == (leaf.der, "setuid")

    return serves


@pytest.fixture
def cannot_serve(link, ca):
    def cannot_serve(app, status, message):
        with fails(status, message):
            app.check_identity()
        link.server_refuses(Client(ca), app.server(), status, message)

    return cannot_serve


def test_modes_and_owners(install):
    listing = install.run("stat", "--format=%a %U:%G", installs.DECORATOR).stdout.split()
    assert listing[1] == b"tlssep:tlssep"
    mode = int(listing[0], 8)
    assert mode & stat.S_ISUID
    assert mode & stat.S_ISGID
    assert not mode & (stat.S_IWGRP | stat.S_IWOTH)
    others = install.run("find", installs.PREFIX, "-type", "f", "-perm", "/6022").stdout
    assert others.split() == [bytes(installs.DECORATOR)]


def test_listed_user_serves_with_a_key_that_it_cannot_read(install, www, serves):
    install.configure(users="alice", **www)
    attempt = install.run("cat", KEY, user="alice", check=False)
    assert (attempt.stdout, b"Permission denied" in attempt.stderr) == (b"", True)
    app = install.app("alice")
    assert app.mode() == Mode.SETUID
    serves(app)


@pytest.mark.parametrize(
    ("grant", "user"),
    [
        ({"users": ["nobody-here", "alice"]}, "alice"),
        ({"users": str(USERS["alice"])}, "alice"),
        ({"groups": "alice"}, "alice"),
        ({"groups": "web"}, "carol"),
        ({"groups": str(installs.WEB_GID)}, "carol"),
        ({"users": "alice"}, "root"),
        ({}, "root"),
    ],
    ids=str,
)
def test_grant(install, www, serves, cannot_serve, grant, user):
    install.configure(**grant, **www)
    serves(install.app(user))
    cannot_serve(install.app("bob"), Status.DENIED, NOT_GRANTED)


@pytest.mark.parametrize(
    "grant",
    [{"users": "web"}, {"groups": "tlssep"}, {"users": "tlssep"}, {"users": "61003x"}],
    ids=str,
)
def test_near_miss_grants_nothing(install, www, cannot_serve, grant):
    install.configure(**grant, **www)
    cannot_serve(install.app("carol"), Status.DENIED, NOT_GRANTED)


def test_uid_that_would_wrap_grants_nothing(install, www, cannot_serve):
    install.configure(users=str(2**32 + USERS["bob"]), **www)
    cannot_serve(install.app("bob"), Status.DENIED, NOT_GRANTED)


def test_refusal_is_logged_with_the_user(install, www, cannot_serve):
    install.configure(users="alice", **www)
    cannot_serve(install.app("bob"), Status.DENIED, NOT_GRANTED)
    install.log.wait_for(rf"(bob|{USERS['bob']})")


def test_client_key_needs_a_grant_too(link, install, ca, leaf):
    identity = install.identity(leaf, prefix="client_")
    install.configure(users="alice", capath=install.anchor(ca), **identity)
    server = Server(leaf, client_ca=ca)
    link.succeeds(install.app("alice").client("a.test"), server)
    bob = install.app("bob").client("a.test")
    link.client_refuses(bob, server, Status.DENIED, NOT_GRANTED)
    link.succeeds(bob, Server(leaf))


def test_grants_stay_beside_their_keys(install, www, leaf, serves, cannot_serve):
    stanzas = [
        {"profile": "inherits"},
        {"profile": "bobs", "users": "bob", **install.identity(leaf, "bobs")},
        {"profile": "roots", **install.identity(leaf, "roots")},
    ]
    install.configure(users="alice", programs=stanzas, **www)
    serves(install.app("alice", profile="inherits"))
    serves(install.app("bob", profile="bobs"))
    for user, profile in [("bob", "inherits"), ("alice", "bobs"), ("alice", "roots")]:
        cannot_serve(install.app(user, profile=profile), Status.DENIED, NOT_GRANTED)


def test_rights_are_those_at_init(link, install, www, ca):
    install.configure(**www)
    daemon = install.app("root")
    daemon.become(USERS["bob"])
    link.succeeds(Client(ca), daemon.server(fork=True))


def test_own_configuration_reaches_no_system_key(install, www, cannot_serve):
    install.configure(users="bob", **www)
    text = render({"log_socket": "/dev/log", "users": "bob", **www})
    for owner in ("bob", "root"):
        own = install.put(SYSCONFDIR / "own.cfg", text, owner=owner)
        app = install.app("bob", env={"TLSSEP_CONFIG": str(own)})
        assert app.mode() == Mode.SAME_USER
        cannot_serve(app, Status.IDENTITY, f"{KEY} denies access to this user")


def test_own_configuration_is_read_with_the_callers_rights(install, www):
    with fails(Status.CONFIG, f"{KEY} denies access to this user"):
        install.app("bob", env={"TLSSEP_CONFIG": str(KEY)})


def test_withdrawn_grant_stops_working(link, install, www, ca, leaf, serves, cannot_serve):
    stanza = {"profile": "p", "users": "bob", **www}
    install.configure(users=["alice", "carol"], **www)
    install.put(DROP_INS / "p.cfg", render({"programs": [stanza]}))
    alice, carol = install.app("alice"), install.app("carol")
    bob = install.app("bob", profile="p")
    serves(bob)
    client = Client(ca)
    session = link.succeeds(client, alice.server())[0].session

    install.configure(users="carol", **www)
    install.put(DROP_INS / "p.cfg", render({"programs": [stanza | {"users": "carol"}]}))
    time.sleep(RELOAD_TIME)

    link.server_refuses(client.asking(session=session), alice.server(), Status.DENIED, NOT_GRANTED)
    cannot_serve(alice, Status.DENIED, NOT_GRANTED)
    cannot_serve(bob, Status.DENIED, NOT_GRANTED)
    serves(carol)


def test_no_configuration_means_the_systems_cas_and_no_keys(
    link, install, cleanup, cannot_serve, ca
):
    root = Certificate.root(ca.directory)
    server = Server(root.issue("a.test"))
    app = install.app("alice")
    link.client_refuses(app.client("a.test"), server, Status.UNTRUSTED, "unknown|not trusted")
    cannot_serve(app, Status.IDENTITY, "certpath|identity")

    subject_hash = install.run("openssl", "x509", "-noout", "-hash", input=root.pem).stdout
    anchor = install.put(Path(f"/etc/ssl/certs/{subject_hash.decode().strip()}.0"), root.pem)
    cleanup.callback(install.outside(anchor).unlink)
    link.succeeds(install.app("alice").client("a.test"), server)


def test_callers_environment_adds_no_anchor(link, install, ca, leaf):
    env = {"SSL_CERT_FILE": str(install.anchor(ca))}
    client = install.app("alice", env=env).client("a.test")
    link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "unknown|not trusted")


UNSAFE = [
    (["chown", "alice"], "belong|own"),
    (["chown", "tlssep"], "belong|own"),
    (["chmod", "g+w"], "writable"),
    (["chmod", "o+w"], "writable"),
]


@pytest.mark.parametrize(("change", "cause"), UNSAFE, ids=lambda value: "".join(value))
class TestUnsafe:
    @pytest.mark.parametrize("path", [CONFIG, SYSCONFDIR, DROP_INS, DROP_INS / "a.cfg"], ids=str)
    def test_configuration(self, install, change, cause, path):
        install.configure()
        install.put(DROP_INS / "a.cfg", render({"programs": [{"profile": "p"}]}))
        install.run(*change, path)
        with fails(Status.CONFIG, rf"{path}[: ].*({cause})"):
            install.app("alice")

    @pytest.mark.parametrize("path", [CERTIFICATE, KEY.parent], ids=str)
    def test_identity(self, install, www, serves, cannot_serve, change, cause, path):
        install.configure(users="alice", **www)
        install.run(*change, path)
        if change == ["chown", "tlssep"]:
            serves(install.app("alice"))
        else:
            cannot_serve(install.app("alice"), Status.IDENTITY, rf"{path}[: ].*({cause})")

    def test_anchors(self, link, install, ca, leaf, change, cause):
        path = install.anchor(ca)
        install.configure(capath=path)
        install.run(*change, path)
        client = install.app("alice").client("a.test")
        link.client_refuses(client, Server(leaf), Status.CONFIG, rf"{path}[: ].*({cause})")


@pytest.mark.parametrize(
    ("owner", "mode", "cause"),
    [
        ("root:tlssep", 0o644, "readable"),
        ("root:tlssep", 0o660, "writable"),
        ("alice:tlssep", 0o640, "belong|own"),
        ("root:root", 0o600, "tlssep"),
        ("root:bob", 0o640, "tlssep"),
    ],
)
def test_unsafe_or_unreadable_key(install, www, leaf, cannot_serve, owner, mode, cause):
    install.configure(users="carol", **www)
    install.put(KEY, leaf.key_pem, mode, owner)
    cannot_serve(install.app("carol"), Status.IDENTITY, rf"{KEY}[: ].*({cause})")


def test_key_may_belong_to_tlssep(install, www, leaf, serves):
    install.configure(users="alice", **www)
    install.put(KEY, leaf.key_pem, 0o400, "tlssep:tlssep")
    serves(install.app("alice"))


def test_key_by_uri_is_checked_like_any_other(install, www, leaf, serves, cannot_serve):
    install.configure(users="alice", **www | {"privkeypath": f"file:{KEY}"})
    serves(install.app("alice"))
    install.put(KEY, leaf.key_pem, 0o644)
    cannot_serve(install.app("alice"), Status.IDENTITY, "readable by everyone")


def test_configuration_that_an_editor_has_moved_away_stays_in_force(link, install, ca, leaf):
    path, anchor = install.outside(CONFIG), install.anchor(ca)
    for _ in range(10):
        install.configure(capath=anchor)
        client, server = install.app("alice").client("a.test"), Server(leaf)
        time.sleep(0.6)  # so that the handshake makes the keeper look
        began = time.monotonic()
        path.rename(f"{path}~")
        outcome, _ = link.meet(client, server)
        if outcome.ok or time.monotonic() - began < 0.18:  # else no editor would be so slow
            break
    assert outcome.ok
    wait_until(lambda: link.meet(client, server)[0].error, "its absence to count")


def test_links(install, www, serves, cannot_serve):
    shared = SYSCONFDIR / "shared"
    install.run("mkdir", "--mode=1777", shared)
    install.run("ln", "-s", KEY, shared / "link")
    install.configure(users="alice", **www | {"privkeypath": shared / "link"})
    serves(install.app("alice"))
    install.run("chown", "--no-dereference", "alice", shared / "link")
    cannot_serve(install.app("alice"), Status.IDENTITY, rf"{shared}/link[: ].*(belong|own)")
    install.run("chown", "--no-dereference", "root", shared / "link")
    install.run("chmod", "777", KEY.parent)
    cannot_serve(install.app("alice"), Status.IDENTITY, rf"{KEY.parent}[: ].*writable")


def test_certbot_layout_names_each_obstacle(install, leaf, serves, cannot_serve):
    live, archive = SYSCONFDIR / "letsencrypt/live", SYSCONFDIR / "letsencrypt/archive"
    install.put(archive / "x/fullchain1.pem", leaf.chain_pem)
    install.put(archive / "x/privkey1.pem", leaf.key_pem, 0o600)
    install.mkdir(live / "x")
    for name in ("fullchain", "privkey"):
        install.run("ln", "-s", f"../../archive/x/{name}1.pem", live / f"x/{name}.pem")
    install.run("chmod", "700", live, archive)
    paths = {"certpath": live / "x/fullchain.pem", "privkeypath": live / "x/privkey.pem"}
    install.configure(users="alice", **paths)

    for obstacle, mode in [(live, "710"), (archive, "710"), (paths["privkeypath"], "640")]:
        message = f"/{obstacle.name} denies access to the tlssep user"
        cannot_serve(install.app("alice"), Status.IDENTITY, message)
        install.run("chgrp", "tlssep", obstacle)
        install.run("chmod", mode, obstacle)
    serves(install.app("alice"))


class TestNoNewPrivs:
    def test_client_goes_on_under_the_system_policy(self, link, install, ca, other_ca, leaf):
        install.configure(capath=install.anchor(ca))
        client = install.app("alice", no_new_privs=True).client("a.test")
        assert link.succeeds(client, Server(leaf))[0].mode == "same-user"
        impostor = Server(other_ca.issue("a.test"))
        link.client_refuses(client, impostor, Status.UNTRUSTED, "unknown|not trusted")

    def test_key_is_out_of_reach_and_the_cause_is_named(self, install, www, cannot_serve):
        install.configure(users="alice", **www)
        app = install.app("alice", no_new_privs=True)
        cannot_serve(app, Status.ISOLATION, "no_new_privs|NoNewPrivileges")

    def test_require_isolation(self, install):
        install.configure(require_isolation=True)
        assert install.app("alice").mode() == Mode.SETUID
        with fails(Status.ISOLATION, "require_isolation") as caught:
            install.app("alice", no_new_privs=True)
        assert "no_new_privs" in caught.error.detail
