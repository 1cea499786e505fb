"""The method dane, against a signed zone on a name server of our own."""

import concurrent.futures
import contextlib
import functools
import hashlib
import os
import re
import select
import signal
import socket
import time
import types

import pytest

import dns_zone
import installs
import pki
from conversation import GREETING, Fed, Link, explain, fails, ours
from peers import Server
from pki import Certificate
from support import decorator_processes, wait_until
from tlssep import NO_SOCKET, Info, Status

ANY = ("*.x.example", "*.plain.example", "127.0.0.1")
MISMATCH = "TLSA records .* do not match"
BOGUS = "bogus"
BRIEF_TTL = 1


def tlsa(usage, selector, matching, certificate):
    data = certificate.spki if selector else certificate.der
    digest = [bytes.hex, sha("sha256"), sha("sha512")][matching]
    return f"TLSA {usage} {selector} {matching} {digest(data)}"


def sha(name):
    return lambda data: hashlib.new(name, data).hexdigest()


@pytest.fixture(scope="module")
def world(tmp_path_factory, ca):
    """public leads to ca, which the tests trust, and private to a CA that they do not."""
    private_ca = Certificate.root(ca.directory, "Private")
    w = types.SimpleNamespace(
        public=ca.intermediate().issue(*ANY),
        rival=ca.issue(*ANY),
        private=private_ca.issue(*ANY).sending(private_ca),
        misnamed=private_ca.issue("b.test").sending(private_ca),
        lapsed=private_ca.issue(*ANY, end=-60).sending(private_ca),
        for_clients=private_ca.issue(*ANY, purposes=[pki.CLIENT_AUTH]).sending(private_ca),
        unfit=Certificate(ca.directory, "b.test", end=-60, purposes=[pki.CLIENT_AUTH]),
        target=private_ca.issue("usage2.x.example").sending(private_ca),
        link=Link(),
    )
    good = tlsa(3, 1, 1, w.public)
    hosts = {
        "usage0": [tlsa(0, 1, 1, w.public.issuer), tlsa(0, 1, 1, private_ca)],
        "usage0-root": [tlsa(0, 0, 1, ca)],
        "usage1": [tlsa(1, 1, 1, w.public), tlsa(1, 1, 1, w.private)],
        "usage2": [tlsa(2, 1, 1, private_ca)],
        "usage2-key": [tlsa(2, 1, 0, private_ca)],
        "usage3": [good, tlsa(3, 1, 1, w.private), tlsa(3, 1, 1, w.unfit)],
        "any-name": [tlsa(3, 1, 1, w.private), tlsa(3, 1, 1, w.misnamed)],
        "stale": [tlsa(3, 1, 1, w.unfit), tlsa(2, 1, 1, private_ca)],
        "unusable": ["TLSA 4 1 1 " + "00" * 32, "TLSA 3 1 9 00", "TLSA 3 1 1 00"],
        "partly-usable": ["TLSA 4 1 1 " + "00" * 32, good],
        "alias": ["CNAME _443._tcp.usage3.x"],
        "no-data": ['TXT "nothing"'],
        "orphan": [good],
        "fed": [good],
        "brief": [f"{BRIEF_TTL} {good}"],
        **{name: [good] for name in ("cached", "slow", "altered", "stripped", "hidden")},
        **{f"form{s}{m}": [tlsa(3, s, m, w.private)] for s in (0, 1) for m in (0, 1, 2)},
    }
    records = [f"_443._tcp.{host}.x {line}" for host, lines in hosts.items() for line in lines]
    aliases = {
        "www": "hop.x",
        "hop": "usage3.x",
        "shop": "usage2.x",
        "bare": "nowhere.x",
        "forged": "altered.x",
    }
    records += [f"{alias}.x CNAME {target}" for alias, target in aliases.items()]
    records += ["usage3.x A 127.0.0.1", "nowhere.x A 127.0.0.1"]
    records += [f"_443._tcp.{alias}.x {tlsa(3, 1, 1, w.rival)}" for alias in ("hop", "bare")]
    records.append(f"_{w.link.port}._tcp.socket.x {good}")

    def tamper(text):
        digest = tlsa(3, 1, 1, w.rival).split()[-1]
        text = re.sub(
            r"(?m)^(_443\._tcp\.altered\.\S+\s+\d+\s+IN\s+TLSA.* )\w+$", rf"\g<1>{digest}", text
        )
        text = re.sub(r"(?m)^_443\._tcp\.stripped\..*RRSIG\s+TLSA.*\n", "", text)
        return re.sub(r"(?m)^_443\._tcp\.hidden\.\S+\s+\d+\s+IN\s+(RRSIG\s+)?TLSA.*\n", "", text)

    directory = tmp_path_factory.mktemp("zone")
    unsigned = [f"_443._tcp.a {tlsa(3, 1, 1, w.private)}", "alias CNAME usage3.x.example."]
    w.zone = dns_zone.Zone(directory, records, unsigned, tamper)
    with contextlib.closing(w.zone), contextlib.closing(w.link):
        yield w


@pytest.fixture
def start(init, ca, world):
    def start(verification="dane", **policy):
        policy = {"capath": ca.certpath, **world.zone.settings, **policy}
        return init(verification=verification, **policy)

    return start


@pytest.fixture
def either(common):
    return common(verification=["ca", "dane"], enough=1)


@pytest.fixture
def common(shared, ca, world):
    """Like start, for the tests that do not mind what has been looked up before."""
    return functools.partial(shared, capath=ca.certpath, **world.zone.settings)


def to(context, host):
    return ours(context, f"{host}.x.example:443")


@pytest.mark.parametrize(
    ("host", "accepted", "refused"),
    [
        ("usage0", ["public"], ["rival", "private"]),
        ("usage0-root", ["public", "rival"], ["private"]),
        ("usage1", ["public"], ["rival", "private"]),
        ("usage2", ["private"], ["public", "misnamed", "lapsed", "for_clients"]),
        ("usage2-key", ["private"], ["public"]),
        ("usage3", ["public", "private", "unfit"], ["rival", "misnamed"]),
        ("stale", ["private"], ["public", "misnamed"]),
        ("partly-usable", ["public"], ["rival"]),
        ("alias", ["private"], ["rival"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_records(link, common, world, version, host, accepted, refused):
    client = to(common(verification="dane"), host)
    for name in accepted:
        assert link.succeeds(client, Server(getattr(world, name), version))[0].methods == "dane"
    for name in refused:
        server = Server(getattr(world, name), version)
        link.client_refuses(client, server, Status.UNTRUSTED, f"{MISMATCH}|not for")


def test_selectors_and_matching_types(link, start, world):
    context = start()
    for form in ("00", "01", "02", "10", "11", "12"):
        client = to(context, f"form{form}")
        link.succeeds(client, Server(world.private))
        link.client_refuses(client, Server(world.public), Status.UNTRUSTED, MISMATCH)


def test_mismatch_is_not_outvoted(link, either, world):
    assert link.succeeds(to(either, "usage3"), Server(world.public))[0].methods == "ca,dane"
    assert link.succeeds(to(either, "usage3"), Server(world.private))[0].methods == "dane"
    link.client_refuses(to(either, "usage3"), Server(world.rival), Status.UNTRUSTED, MISMATCH)
    judged = explain(link, either, Server(world.rival), "usage3.x.example:443")
    assert judged.votes == {"ca": "pass", "dane": "veto"}


def test_usage_3_lends_no_name_to_another_method(link, start, world):
    context = start(["dane", "self-signed"])
    link.client_refuses(to(context, "usage3"), Server(world.unfit), Status.UNTRUSTED, "not for")


def test_usage_3_does_not_excuse_the_name_from_the_programs_own_ca(link, common, world):
    context = common(verification="dane")
    client = ours(context, "any-name.x.example:443", ca=world.private.issuer.pem)
    link.succeeds(client, Server(world.private))
    link.succeeds(to(context, "any-name"), Server(world.misnamed))
    link.client_refuses(client, Server(world.misnamed), Status.UNTRUSTED, "not for any-name")


@pytest.mark.parametrize(
    "name",
    ["absent.x.example", "no-data.x.example", "unusable.x.example", "a.plain.example", "127.0.0.1"],
)
def test_no_vote(link, common, either, world, name):
    name += ":443"
    assert link.succeeds(ours(either, name), Server(world.public))[0].methods == "ca"
    link.client_refuses(ours(either, name), Server(world.private), Status.UNTRUSTED, "unknown CA")
    # Left to itself, OpenSSL would fall back to the CAs, and one CA would count twice.
    both = ours(common(verification=["ca", "dane"]), name)
    link.client_refuses(both, Server(world.public), Status.UNTRUSTED, "no usable TLSA record")


@pytest.mark.parametrize("host", ["altered", "stripped", "hidden"])
def test_bogus_answer_is_a_veto(link, either, world, host):
    for identity in (world.public, world.rival):
        link.client_refuses(to(either, host), Server(identity), Status.UNTRUSTED, BOGUS)


def test_wrong_trust_anchor_is_a_veto(link, start, world, tmp_path):
    context = start(["ca", "dane"], enough=1, dane_anchors=dns_zone.new_key(tmp_path))
    link.client_refuses(to(context, "usage3"), Server(world.public), Status.UNTRUSTED, BOGUS)


@pytest.mark.parametrize("contents", [None, "", "no DNSKEY at all\n", "; . IN DS 1 8 2 00\n"])
def test_unusable_trust_anchors_are_not_outvoted(link, start, world, tmp_path, contents):
    path = tmp_path / "root.key"
    if contents is not None:
        path.write_text(contents)
    context = start(["ca", "dane"], enough=1, dane_anchors=path)
    link.client_refuses(
        to(context, "usage3"), Server(world.rival), Status.CONFIG, "anchor|root.key"
    )


@pytest.mark.parametrize("alias", ["www", "hop"])
def test_the_target_of_a_signed_alias_comes_first(link, either, world, alias):
    ours_saw, server = link.succeeds(to(either, alias), Server(world.private))
    assert (ours_saw.methods, ours_saw.peer_name) == ("dane", f"{alias}.x.example")
    assert server.server_name == "usage3.x.example"
    link.client_refuses(to(either, alias), Server(world.rival), Status.UNTRUSTED, "_tcp.usage3.x")


def test_the_targets_name_counts_for_dane_alone(link, common, world):
    context = common(verification="dane")
    for identity in (world.target, world.private):
        link.succeeds(to(context, "shop"), Server(identity))
    link.client_refuses(to(context, "shop"), Server(world.misnamed), Status.UNTRUSTED, "not for")
    client = ours(context, "shop.x.example:443", ca=world.target.issuer.pem)
    link.client_refuses(client, Server(world.target), Status.UNTRUSTED, "not for shop")


def test_an_alias_keeps_its_own_records_if_the_target_has_none(link, either, world):
    assert link.succeeds(to(either, "bare"), Server(world.rival))[1].server_name == "bare.x.example"
    link.client_refuses(to(either, "bare"), Server(world.public), Status.UNTRUSTED, MISMATCH)


def test_bogus_records_at_the_target_are_a_veto(link, either, world):
    link.client_refuses(to(either, "forged"), Server(world.rival), Status.UNTRUSTED, BOGUS)


def test_an_unsigned_alias_is_not_followed(link, either, world):
    client = ours(either, "alias.plain.example:443")
    link.client_refuses(client, Server(world.private), Status.UNTRUSTED, "no usable TLSA record")


def test_a_uri_has_no_records(link, common, world):
    client = ours(common(verification="dane"), "spiffe://usage3.x.example:443/db")
    assert not link.meet(client, Server(world.private))[0].ok


def test_port_is_the_sockets_unless_the_name_has_one(link, start, world):
    context, server = start(), Server(world.public)
    world.link.succeeds(ours(context, "Socket.X.Example."), server)
    link.succeeds(ours(context, f"socket.x.example:{world.link.port}"), server)
    assert not link.meet(ours(context, "socket.x.example"), server)[0].ok
    assert not world.link.meet(to(context, "socket"), server)[0].ok


def test_socket_without_a_port_needs_one_in_the_name(start):
    left, right = socket.socketpair()
    with right, fails(Status.NAME, "dane needs the server's port"):
        start().connect(left, "usage3.x.example")


def test_failing_name_server_is_a_veto(link, either, ca):
    """Ours refuses all that lies outside its zones."""
    client = ours(either, "a.test:443")
    link.client_refuses(client, Server(ca.issue("a.test")), Status.UNTRUSTED, "failed to answer")


def test_resolver_that_dies_fails_its_look_ups_and_is_replaced(link, start, world):
    either = start(["ca", "dane"], enough=1)
    question = "_443._tcp.orphan.x.example"
    world.zone.dropped.add(question)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        client, server = to(either, "orphan"), Server(world.public)
        refusal = threads.submit(link.client_refuses, client, server, Status.DIED, "resolver")
        wait_until(lambda: question in world.zone.asked, "the question")
        (resolver,) = decorator_processes(str(either.config.path), "resolver")
        os.kill(resolver, signal.SIGKILL)
        refusal.result()
    link.succeeds(to(either, "usage3"), server)


def test_late_answer_is_a_veto_and_holds_up_no_other(link, cleanup, start, world):
    """Once a name server has been quick, libunbound may give up on it before we do."""
    silent = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    silent.bind(("127.0.0.1", 0))
    deaf = start(["ca", "dane"], enough=1, dane_resolvers="{}@{}".format(*silent.getsockname()))
    either, question = start(["ca", "dane"], enough=1), "_443._tcp.slow.x.example"
    world.zone.dropped.add(question)
    served = [link.serve(Server(world.public)) for _ in range(2)]
    name = {"expected_name": "slow.x.example:443"}
    unheard, slow = (context.start(link.connect(), **name) for context in (deaf, either))
    wait_until(lambda: question in world.zone.asked, "the question")

    world.link.succeeds(to(either, "usage3"), Server(world.public))
    assert not select.select([slow], [], [], 0)[0]
    for connection, message in [(unheard, "timed out"), (slow, "timed out|failed to answer")]:
        with fails(Status.UNTRUSTED, message), connection:
            connection.handshake()
    assert [outcome.result().received for outcome in served] == [b"", b""]


def test_answers_are_kept_for_their_ttl(link, start, world):
    """One server throughout, so that a session could resume past the records' end."""
    context, server = start(), Server(world.public)

    def questions(host):
        link.succeeds(to(context, host), server)
        return world.zone.asked.count(f"_443._tcp.{host}.x.example")

    brief, cached = questions("brief"), questions("cached")
    time.sleep(BRIEF_TTL + 1.1)
    assert questions("brief") > brief > 0
    link.succeeds(to(context, "cached"), Server(world.public))
    assert questions("cached") == cached > 0


def test_resolver_starts_at_the_first_look_up(link, start, world):
    context = start("ca", programs=[{"host": "usage3.x.example", "verification": "dane"}])
    marker = str(context.config.path)
    link.succeeds(to(context, "unlisted"), Server(world.public))
    assert decorator_processes(marker, "resolver") == []
    assert not any("unlisted" in name for name in world.zone.asked)
    link.succeeds(to(context, "usage3"), Server(world.public))
    assert len(decorator_processes(marker, "resolver")) == 1
    context.terminate()
    wait_until(lambda: not decorator_processes(marker), "the resolver to end")


def test_installed(link, install, world):
    key = world.zone.settings["dane_anchors"]
    anchors = install.put(installs.SYSCONFDIR / "root.key", key.read_bytes())
    install.configure(verification="dane", **world.zone.settings | {"dane_anchors": anchors})
    client = install.app("alice").client("usage3.x.example:443")
    link.succeeds(client, Server(world.private))
    link.client_refuses(client, Server(world.rival), Status.UNTRUSTED, MISMATCH)


def test_feeding_does_not_wait_for_the_look_up(link, start, world):
    question = "_443._tcp.fed.x.example"
    world.zone.dropped.add(question)
    served = link.serve(Server(world.public))
    options = {"flags": NO_SOCKET, "expected_name": "fed.x.example:443"}
    with link.connect() as sock, start().start(None, **options) as connection:
        # A call that waited could only end with the look-up's failure, and so with no AGAIN.
        assert connection.feed(b"") == (0, b"", True)
        wait_until(lambda: question in world.zone.asked, "the question")
        assert connection.feed(b"") == (0, b"", True)

        world.zone.dropped.remove(question)
        fed = Fed(connection, sock)
        assert fed.read() == GREETING
        assert connection.info(Info.METHODS) == "dane"
        connection.write(GREETING)
        fed.finish()
        assert served.result().ok


@pytest.mark.parametrize("host", ["usage0-root", "usage2"])
def test_record_is_reached_by_another_route(link, common, world, ca, other_ca, host):
    root = ca if host == "usage0-root" else world.private.issuer
    sound = root.intermediate()
    same = {"subject": sound.subject, "key": sound.key}
    others = [other_ca.intermediate(**same), root.intermediate(purposes=[pki.CLIENT_AUTH], **same)]
    client, peer = to(common(verification="dane"), host), sound.issue(*ANY)
    link.succeeds(client, Server(peer.sending(*others, sound, root)))
    link.client_refuses(client, Server(peer.sending(*others, root)), Status.UNTRUSTED, "purpose")
