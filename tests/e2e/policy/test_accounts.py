"""Users and groups that come from a service, which may fail or be slow."""

import contextlib
import select
import time

import pytest

import installs
from app_process import App, app_command
from conversation import fails
from peers import Client, Server, daemon, reserved_port
from proxy import check_both_ways, check_cut, connect_to
from support import PATIENCE, replace, wait_until
from tlssep import Error, Status
from userdb import UserDatabase

DAVE, STAFF = 60123, 60124
AS_DAVE = ["setpriv", f"--reuid={DAVE}", f"--regid={DAVE}", f"--groups={STAFF}"]
CUT_TIME = 5  # seconds, as documented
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
        app = App(install.command(*AS_DAVE, *script), installs.ENVIRONMENT)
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

    error = wait_until(lambda: refusal("1.3"), "the reload's limit")
    # A worker takes CONFIG for a fault that lasts until a file changes, and would not ask again.
    assert error.status == Status.TIMEOUT and "waited too long" in str(error)
    database.may_answer.set()
    wait_until(lambda: not refusal("1.3"), "the reload to end")
    assert refusal("1.2")


@pytest.fixture
def proxy_of_dave(install, cleanup):
    """Runs tlssep serve or connect --listen, and gives its address."""

    def start(words, *rest):
        port = cleanup.enter_context(reserved_port())
        command = install.command(*AS_DAVE, installs.COMMAND, *words, port, *rest)
        cleanup.enter_context(daemon(command, port, env=installs.ENVIRONMENT))
        return "127.0.0.1", port

    return start


def test_a_slow_look_up_delays_no_revocation(install, database, proxy_of_dave, cleanup, ca, leaf):
    crl = install.put(installs.SYSCONFDIR / "crl", ca.crl())
    trust = {"client_capath": install.anchor(ca), "client_crlpath": crl}
    install.configure(users="dave", require_client_cert=True, **trust, **install.identity(leaf))
    address = proxy_of_dave(["serve"], "--", "cat")
    alice, mallory = ca.issue("alice"), ca.issue("mallory")
    bystander, revoked = (
        cleanup.enter_context(Client(ca, identity=each).wrap(connect_to(address)))
        for each in (alice, mallory)
    )
    for tls in bystander, revoked:
        check_both_ways(tls, tls)

    database.may_answer.clear()
    replace(install.outside(crl), ca.crl(mallory))
    assert select.select([revoked], [], [], CUT_TIME)[0]
    check_cut(revoked)
    check_both_ways(bystander, bystander)


def test_a_late_request_for_our_certificate_delays_no_revocation(
    link, install, database, proxy_of_dave, cleanup, ca, leaf
):
    crl = install.put(installs.SYSCONFDIR / "crl", ca.crl())
    me = install.identity(ca.issue("dave"), "me", "client_")
    install.configure(users="dave", capath=install.anchor(ca), crlpath=crl, **me)
    server = Server(leaf, "1.3", client_ca=ca)
    server.context.post_handshake_auth = True
    address = proxy_of_dave(["connect", "--allow-anyone", "--listen"], f"127.0.0.1:{link.port}")
    plain = cleanup.enter_context(connect_to(address))
    tls = cleanup.enter_context(server.wrap(link.listener.accept()[0]))
    check_both_ways(plain, tls)

    time.sleep(1.1)  # The worker remembers for a second that the identity is granted.
    database.asked.clear()
    database.may_answer.clear()
    tls.verify_client_post_handshake()
    tls.do_handshake()
    assert database.asked.wait(PATIENCE)
    replace(install.outside(crl), ca.crl(leaf))
    assert select.select([plain], [], [], CUT_TIME)[0]
    check_cut(plain)
