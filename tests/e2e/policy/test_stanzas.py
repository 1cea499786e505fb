"""Which stanza applies to a connection, and what it takes from the top level."""

import itertools
import os
import pwd
from pathlib import Path

import pytest

import installs
from app_process import App, app_command
from config import render
from conversation import fails, ours, serving
from peers import Client, Server
from pki import Certificate
from tlssep import CLIENT_CERT, Status

THIS_PROGRAM = os.readlink("/proc/self/exe")

# Figure 6 of the paper, as printed.
FIGURE_6 = """\
certpath = "/etc/pki/tls/certs/cert.pem";
privkeypath = "/etc/pki/tls/certs/key.pem";
verification = ( "ca" );

programs = ({
    path = "/usr/bin/my-prototype";
    verification = ( "ca", "self-signed" );
    enough = 1;
})
"""


def check_figure_6(link, ca, start):
    """start(text, named) gives an app under that policy: the program it names, or another."""
    server = Server(Certificate(ca.directory, "a.test"))
    named, other = start(FIGURE_6, True), start(FIGURE_6, False)
    assert link.succeeds(named.client("a.test"), server)[0].methods == "self-signed"
    link.client_refuses(other.client("a.test"), server, Status.UNTRUSTED, "self-signed")
    for is_named in (True, False):
        app = start(FIGURE_6.replace("enough = 1", "enough = 2"), is_named)
        link.client_refuses(app.client("a.test"), server, Status.UNTRUSTED, "self-signed")


def test_figure_6_as_printed(link, install, ca):
    def start(text, named):
        install.put(installs.CONFIG, text)
        return install.app("alice", program=Path("/usr/bin/my-prototype") if named else None)

    check_figure_6(link, ca, start)


def test_figure_6_without_root(link, app, configure, ca, tmp_path):
    def start(text, named):
        config = configure(text.replace("/usr/bin", str(tmp_path)))
        return app(config, program=tmp_path / "my-prototype" if named else None)

    check_figure_6(link, ca, start)


@pytest.fixture
def chosen(link, init, ca):
    """Gives the index of the stanza that applies, by the client certificate that it presents."""
    server = Server(ca.issue("a.test", "*.a.test", "*.x.a.test", "::1"), client_ca=ca)

    def chosen(selectors, name="x.a.test", profile=None):
        identities = [ca.issue("client.test") for _ in range(len(selectors) + 1)]
        stanzas = [selector | identities[i].as_client for i, selector in enumerate(selectors)]
        policy = {"capath": ca.certpath, "programs": stanzas, **identities[-1].as_client}
        outcome, seen = link.meet(ours(init(profile=profile, **policy), name), server)
        if outcome.error:
            raise outcome.error
        index = [identity.der for identity in identities].index(seen.certificate)
        return index if index < len(selectors) else "top level"

    return chosen


PATH = {"path": THIS_PROGRAM}
PROFILE = {"profile": "p"}
EXACT = {"host": "x.a.test"}
USER = {"user": str(os.getuid())}
WILDCARD = {"host": "*.a.test"}


@pytest.mark.parametrize(
    "ladder",
    [
        [PATH, PROFILE, PROFILE | PATH],
        [WILDCARD, EXACT, PATH | EXACT],
        [PROFILE, PROFILE | WILDCARD, PROFILE | EXACT, PROFILE | PATH | EXACT],
        [EXACT, USER | EXACT, USER | PATH | EXACT],
        [USER, USER | WILDCARD],
    ],
    ids=["program", "host", "both", "user", "user and host"],
)
def test_more_specific_stanza_wins_in_either_order(chosen, ladder):
    for weaker, stronger in itertools.pairwise(ladder):
        assert chosen([weaker, stronger, {"profile": "p", "host": "b.test"}], profile="p") == 1
        assert chosen([stronger, weaker, {"profile": "p", "host": "b.test"}], profile="p") == 0


def test_conflict_fails_only_the_connections_that_it_concerns(chosen):
    with fails(Status.CONFIG, r"\.cfg:3\b.*:7\b|\.cfg:7\b.*:3\b"):
        chosen([PROFILE, EXACT], profile="p")
    assert chosen([PROFILE, EXACT], "y.a.test", "p") == 0
    assert chosen([PROFILE, EXACT, PROFILE | EXACT], profile="p") == 2


@pytest.mark.parametrize(
    ("selector", "name", "applies"),
    [
        ({"host": "a.test"}, "A.Test.:443", True),
        ({"host": "A.TEST."}, "a.test", True),
        ({"host": "0:0::1"}, "[::1]", True),
        ({"host": "a.test"}, "x.a.test", False),
        (WILDCARD, "x.a.test", True),
        (WILDCARD, "a.test", False),
        (WILDCARD, "y.x.a.test", False),
        (PATH, "a.test", True),
        ({"path": "/bin/sh"}, "a.test", False),
        ({"path": "/no/such/program"}, "a.test", False),
        (PATH | {"host": "b.test"}, "a.test", False),
        (PATH | PROFILE, "a.test", False),
        (USER, "a.test", True),
        ({"user": pwd.getpwuid(os.getuid()).pw_name}, "a.test", True),
        ({"user": str(os.getuid() + 1)}, "a.test", False),
        ({"user": str(os.getuid() + 2**32)}, "a.test", False),
        ({"user": "nobody-here"}, "a.test", False),
    ],
    ids=str,
)
def test_selector(chosen, selector, name, applies):
    assert chosen([selector], name) == (0 if applies else "top level")


@pytest.mark.parametrize("rival", [EXACT, PATH, {"user": pwd.getpwuid(os.getuid()).pw_name}])
def test_user_outranks_nothing_else(chosen, rival):
    with fails(Status.CONFIG, "both apply"):
        chosen([USER, rival])


def test_user_selects_and_grants_nothing(link, install, ca, leaf):
    stanza = {"user": "alice", "verification": "self-signed", **install.identity(leaf)}
    install.configure(programs=[stanza])
    alice, server = install.app("alice"), Server(Certificate(ca.directory, "a.test"))
    link.succeeds(alice.client("a.test"), server)
    link.server_refuses(Client(ca), alice.server(), Status.DENIED, "may not use")
    for other in ("bob", "root"):
        client = install.app(other).client("a.test")
        link.client_refuses(client, server, Status.UNTRUSTED, "self-signed")


def test_program_may_name_another(link, init, configure, ca, tmp_path):
    (tmp_path / "other").touch()
    config = configure(programs=[{"path": tmp_path / "other", "verification": "self-signed"}])
    server = Server(Certificate(ca.directory, "a.test"))
    link.succeeds(ours(init(config, program=tmp_path / "other"), "a.test"), server)
    link.client_refuses(ours(init(config), "a.test"), server, Status.UNTRUSTED, "self-signed")
    with fails(Status.INVALID, "absolute"):
        init(config, program="other")


def test_path_is_matched_through_links(chosen, tmp_path):
    (tmp_path / "alias").symlink_to(THIS_PROGRAM)
    assert chosen([{"path": tmp_path / "alias"}]) == 0


def test_path_is_matched_through_a_linked_directory(chosen, tmp_path):
    directory, name = os.path.split(THIS_PROGRAM)
    (tmp_path / "bin").symlink_to(directory)
    (tmp_path / name).touch()
    assert chosen([{"path": tmp_path / name}, {"path": tmp_path / "bin" / name}]) == 1


def test_path_that_cannot_be_resolved_is_a_fault(init, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with fails(Status.CONFIG, r"\.cfg:2: cannot resolve the path"):
        init(programs=[{"path": tmp_path / "loop"}])


def test_program_without_proc_cannot_slip_past_its_stanza(install):
    hidden = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs /proc; exec "$@"', "sh"]
    command = install.command(*hidden, *app_command(installs.LIBRARY))
    App(command, installs.ENVIRONMENT).close()
    install.configure(programs=[PATH])
    with fails(Status.CONFIG, "selects by path.*/proc/self/exe"):
        App(command, installs.ENVIRONMENT)


def test_host_is_the_expected_name_and_not_the_sni(link, init, ca):
    context = init(programs=[{"host": "dev.test", "verification": "self-signed"}])
    server = Server(Certificate(ca.directory, "a.test", "dev.test"))
    link.succeeds(ours(context, "dev.test", server_name="a.test"), server)
    client = ours(context, "a.test", server_name="dev.test")
    link.client_refuses(client, server, Status.UNTRUSTED, "self-signed")


def test_client_cannot_choose_a_servers_stanza(link, init, ca, leaf):
    stanza = {"host": "a.test", "min_version": "1.2"}
    context = init(min_version="1.3", programs=[stanza], **leaf.as_server)
    client = Client(ca, "1.2").asking("a.test")
    link.server_refuses(client, serving(context), Status.PROTOCOL, "version")


def test_profile_from_the_environment_yields_to_the_programs(chosen, monkeypatch):
    monkeypatch.setenv("TLSSEP_PROFILE", "q")
    assert chosen([PROFILE, {"profile": "q"}]) == 1
    assert chosen([PROFILE, {"profile": "q"}], profile="p") == 0


def test_missing_profile_fails_init(init, monkeypatch):
    with fails(Status.CONFIG, "profile.*billing"):
        init(profile="billing", programs=[PROFILE])
    monkeypatch.setenv("TLSSEP_PROFILE", "payroll")
    with fails(Status.CONFIG, "profile.*payroll"):
        init(programs=[PROFILE])


class TestInheritance:
    def test_unset_settings_come_from_the_top(self, link, init, ca, leaf):
        top = {"capath": ca.certpath, "client_capath": ca.certpath, "min_version": "1.3"}
        context = init(profile="p", programs=[PROFILE], **top, **leaf.as_server, **leaf.as_client)
        link.succeeds(ours(context, "a.test"), serving(context, CLIENT_CERT))
        link.server_refuses(Client(ca, "1.2"), serving(context), Status.PROTOCOL, "version|1.3")

    def test_lists_are_replaced_and_not_joined(self, link, init, ca, other_ca, leaf):
        stanza = PROFILE | {"capath": other_ca.certpath}
        client = ours(init(profile="p", capath=ca.certpath, programs=[stanza]), "a.test")
        link.succeeds(client, Server(other_ca.issue("a.test")))
        link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "unknown|not trusted")

    def test_own_methods_do_not_inherit_enough(self, link, init, ca):
        methods = {"verification": ["ca", "self-signed"]}
        config = {"enough": 1, "programs": [PROFILE | methods, {"profile": "q"}], **methods}
        server = Server(Certificate(ca.directory, "a.test"))
        link.succeeds(ours(init(profile="q", **config), "a.test"), server)
        client = ours(init(profile="p", **config), "a.test")
        link.client_refuses(client, server, Status.UNTRUSTED, "self-signed")

    def test_own_methods_do_not_inherit_required(self, link, init, ca):
        lax = {"verification": ["ca", "self-signed"], "enough": 1}
        config = {"required": "ca", "programs": [PROFILE | lax, {"profile": "q"}], **lax}
        server = Server(Certificate(ca.directory, "a.test"))
        link.succeeds(ours(init(profile="p", **config), "a.test"), server)
        client = ours(init(profile="q", **config), "a.test")
        link.client_refuses(client, server, Status.UNTRUSTED, "self-signed")

    def test_own_identity_inherits_no_other(self, init, leaf):
        stanza = PROFILE | {"identities": [{"name": "own", **leaf.as_server}]}
        top = {"identities": [{"name": "top", **leaf.as_server}], **leaf.as_server}
        context = init(profile="p", programs=[stanza], **top)
        context.check_identity("own")
        for name in ("top", None):
            with fails(Status.IDENTITY, name or "default|certpath"):
                context.check_identity(name)

    def test_own_server_identity_keeps_the_client_identity(self, link, init, ca, leaf):
        top = {"capath": ca.certpath, **ca.issue("me.test").as_client}
        context = init(profile="p", programs=[PROFILE | leaf.as_server], **top)
        link.succeeds(ours(context, "a.test"), Server(leaf, client_ca=ca))


class TestDropIns:
    LAX = render({"programs": [PROFILE | {"verification": "self-signed"}]})

    @pytest.mark.parametrize("main_file", [True, False])
    def test_stanza_applies(self, link, install, ca, main_file):
        if main_file:
            install.configure()
        install.put(installs.DROP_INS / "lax.cfg", self.LAX)
        server = Server(Certificate(ca.directory, "a.test"))
        link.succeeds(install.app("alice", profile="p").client("a.test"), server)
        client = install.app("alice").client("a.test")
        link.client_refuses(client, server, Status.UNTRUSTED, "self-signed")

    def test_other_files_are_passed_over(self, install):
        for name in ("lax.cfg~", "lax.cfg.dpkg-old", ".#lax.cfg", "README"):
            install.put(installs.DROP_INS / name, self.LAX)
        with fails(Status.CONFIG, "profile"):
            install.app("alice", profile="p")

    def test_only_stanzas(self, install):
        install.put(installs.DROP_INS / "top.cfg", '\nverification = "self-signed";')
        with fails(Status.CONFIG, r"tlssep\.d/top\.cfg:2: .*(programs|verification)"):
            install.app("alice")

    def test_directory_that_is_a_file(self, install):
        install.put(installs.DROP_INS, self.LAX)
        with fails(Status.CONFIG, r"cannot list .*tlssep\.d"):
            install.app("alice")

    def test_same_selectors_in_two_files(self, install):
        for name in ("a.cfg", "b.cfg"):
            install.put(installs.DROP_INS / name, self.LAX)
        with fails(Status.CONFIG, r"b\.cfg:1: .*a\.cfg:1"):
            install.app("alice", profile="p")
        install.app("alice")

    def test_none_beside_a_named_configuration(self, init, configure, tmp_path):
        config = configure()
        for directory in (tmp_path / "tlssep.d", config.path.with_suffix(".d")):
            directory.mkdir()
            (directory / "lax.cfg").write_text(self.LAX)
        with fails(Status.CONFIG, "profile"):
            init(config, profile="p")
