"""Users and groups that come from a service, which may fail or be slow."""

import contextlib
import time

import pytest

import installs
from app_process import App, app_command
from conversation import fails
from peers import Client, Server
from support import PATIENCE, wait_until
from tlssep import Error, Status
from userdb import UserDatabase

DAVE, STAFF = 60123, 60124
PINNED = {"verification": "pin", "pins": "sha256//" + "A" * 43 + "="}


@pytest.fixture
def database(install, cleanup):
    database = UserDatabase(install, {"dave": DAVE}, {"dave": DAVE, "homed": STAFF})
    cleanup.enter_context(contextlib.closing(database))
    assert install.run("id", "-u", "dave").stdout == b"%d\n" % DAVE, "is libnss-systemd installed?"
    return database


@pytest.fixture
def dave(install, cleanup):
    """Starts an app by numbers, which needs no look-up."""

    def dave():
        script = app_command(installs.LIBRARY, None, installs.PREFIX / "tests/app_process.py")
        ids = ["setpriv", f"--reuid={DAVE}", f"--regid={DAVE}", f"--groups={STAFF}"]
        app = App(install.command(*ids, *script), installs.ENVIRONMENT)
        return cleanup.enter_context(contextlib.closing(app))

    return dave


def test_a_users_stanza_applies_or_stops_that_user(link, install, database, dave, ca, leaf):
    install.configure(capath=install.anchor(ca), programs=[{"user": "dave", **PINNED}])
    link.client_refuses(dave().client("a.test"), Server(leaf), Status.UNTRUSTED, "pin")
    database.broken = True
    with fails(Status.CONFIG, r'tlssep\.cfg:\d+: cannot look up the user "dave"'):
        dave()
    link.succeeds(install.app("alice").client("a.test"), Server(leaf))


def test_no_such_user_matches_nothing(link, install, database, dave, ca, leaf):
    install.configure(capath=install.anchor(ca), programs=[{"user": "erin", **PINNED}])
    link.succeeds(dave().client("a.test"), Server(leaf))


def test_a_failed_look_up_is_tried_again(link, install, database, dave, ca, leaf):
    stanza = {"user": "dave", "host": "a.test", "verification": "ca"}
    install.configure(capath=install.anchor(ca), programs=[stanza])
    database.broken = True
    app, server = dave(), Server(leaf)
    link.client_refuses(app.client("a.test"), server, Status.CONFIG, "cannot look up")
    link.succeeds(app.client("localhost"), server)
    database.broken = False
    wait_until(lambda: link.meet(app.client("a.test"), server)[0].ok, "the next look-up")


@pytest.mark.parametrize(
    ("grant", "cause"),
    [({"users": "dave"}, 'cannot look up the user "dave"'), ({"groups": "homed"}, '"homed"')],
    ids=["users", "groups"],
)
def test_a_grant_waits_for_the_database(install, database, dave, leaf, grant, cause):
    install.configure(**grant, **install.identity(leaf))
    database.broken = True
    app = dave()
    with pytest.raises(Error, match=f"may not use the key .*{cause}"):
        app.check_identity()
    database.broken = False
    app.check_identity()


def test_an_unreadable_database_is_not_an_empty_one(install, cleanup, leaf):
    stanza = {"user": "alice", "host": "a.test"}
    install.configure(users="alice", programs=[stanza], **install.identity(leaf))
    switch, passwd = install.outside("/etc/nsswitch.conf"), install.outside("/etc/passwd")
    cleanup.callback(switch.write_bytes, switch.read_bytes())
    cleanup.callback(passwd.chmod, 0o644)
    switch.write_text("passwd: files\ngroup: files\n")
    passwd.chmod(0o600)

    with fails(Status.SYSTEM, 'cannot look up the user "alice": Permission denied'):
        install.app("alice").check_identity()
    result = install.run(installs.COMMAND, "check", check=False)
    assert result.returncode == 2
    assert b'cannot look up the user "alice"' in result.stdout


def test_a_slow_look_up_holds_up_nothing_and_then_fails_closed(
    link, install, database, dave, ca, leaf
):
    policy = {"users": str(DAVE), **install.identity(leaf)}
    install.configure(**policy)
    app = dave()
    database.asked.clear()
    database.may_answer.clear()
    install.configure(**policy, programs=[{"user": "dave", "min_version": "1.3"}])
    assert database.asked.wait(PATIENCE)
    link.succeeds(Client(ca, "1.2"), app.server())

    def refusal(version):
        time.sleep(0.1)
        return link.meet(Client(ca, version), app.server())[1].error

    assert "waited too long" in str(wait_until(lambda: refusal("1.3"), "the reload's limit"))
    database.may_answer.set()
    wait_until(lambda: not refusal("1.3"), "the reload to end")
    assert refusal("1.2")
