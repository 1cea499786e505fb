"""How votes add up, and how TLSSEP_EXPLAIN shows them."""

import ctypes
import itertools

import pytest

from conversation import GREETING, check_error, explain, fails, ours
from peers import Server
from pki import Certificate
from support import SOURCE, run
from tlssep import EXPLAIN, Info, Status

METHODS = ["ca", "pin", "first-use", "dane", "application", "self-signed"]


def subsets(items):
    return [set(some) for n in range(len(items) + 1) for some in itertools.combinations(items, n)]


def trusted(votes, enough, required):
    """docs/trust.md, first paragraph. votes has those of the listed methods."""
    passed = {method for method, vote in votes.items() if vote == "pass"}
    return "veto" not in votes.values() and len(passed) >= enough and required <= passed


def test_every_combination(tmp_path):
    source = SOURCE / "decorator/policy/vote.c"
    run("cc", "-shared", "-fPIC", f"-I{SOURCE}", "-o", tmp_path / "vote.so", source)
    policy = ctypes.CDLL(str(tmp_path / "vote.so"))
    policy.verdict.restype = ctypes.c_bool
    bits = {method: 1 << policy.method_named(method.encode()) for method in METHODS}
    assert sum(bits.values()) == (1 << policy.method_named(b"none")) - 1

    def mask(methods):
        return sum(bits[method] for method in methods)

    checked = 0
    for listed in subsets(METHODS)[1:]:
        quorums = [
            (enough, required, (ctypes.c_uint * 3)(mask(listed), enough, mask(required)))
            for enough in range(1, len(listed) + 1)
            for required in subsets(listed)
        ]
        unlisted = mask(set(METHODS) - listed)
        for cast in itertools.product(["pass", "fail", "veto"], repeat=len(listed)):
            votes = dict(zip(listed, cast, strict=True))
            passed, vetoed = (mask(m for m in votes if votes[m] == v) for v in ("pass", "veto"))
            for enough, required, quorum in quorums:
                # A method that is not listed, as when a program narrows, can veto but not pass.
                verdict = policy.verdict(quorum, passed | unlisted, vetoed)
                assert verdict == trusted(votes, enough, required), (votes, enough, required)
                assert not (verdict and unlisted and policy.verdict(quorum, passed, unlisted))
                checked += 1
    assert checked == 6 * 6 * 7**5


@pytest.mark.parametrize("enough", [1, 2, 3, None])
def test_combinations_over_handshakes(link, init, ca, enough):
    methods = ["ca", "pin", "self-signed"]
    servers, pins, capath = [], [], [ca.certpath]
    for by_ca, pinned, by_itself in itertools.product([True, False], repeat=3):
        issuer = None if by_itself else ca if by_ca else Certificate.root(ca.directory)
        identity = Certificate(ca.directory, "*.a.test", issuer=issuer)
        capath += [identity.certpath] * (by_ca and by_itself)
        pins += [identity.pin] * pinned
        cast = ["pass" if by_ca else "fail", "pass" if pinned else "veto"]
        cast += ["pass" if by_itself else "fail"]
        servers.append((Server(identity), dict(zip(methods, cast, strict=True))))
    stanzas = [
        {"host": f"h{number}.a.test"} | ({"required": sorted(required)} if required else {})
        for number, required in enumerate(subsets(methods))
    ]
    top = {"verification": methods, "pins": pins, "capath": capath}
    context = init(programs=stanzas, **top, **({"enough": enough} if enough else {}))

    for stanza, (server, votes) in itertools.product(stanzas, servers):
        client = ours(context, stanza["host"])
        if trusted(votes, enough or 3, set(stanza.get("required", []))):
            passed = ",".join(method for method in methods if votes[method] == "pass")
            assert link.succeeds(client, server)[0].methods == passed
        else:
            link.client_refuses(client, server, Status.UNTRUSTED, stanza["host"])


class TestExplain:
    def test_stanza_quorum_votes_and_chain(self, link, init, ca, version):
        leaf = ca.intermediate().issue("a.test")
        stanza = {"host": "a.test", "verification": ["ca", "pin", "self-signed"], "pins": leaf.pin}
        context = init(capath=ca.certpath, programs=[stanza | {"enough": 2, "required": "pin"}])
        judged = explain(link, context, Server(leaf, version))
        assert (judged.error, judged.chain) == (None, leaf.chain_der)
        head = [["stanza", f"{context.config.path}:3"], ["enough", "2"], ["required", "pin"]]
        assert judged.lines[:3] == head
        assert judged.votes == {"ca": "pass", "pin": "pass", "self-signed": "fail"}

        rival = ca.issue("a.test")
        judged = explain(link, context, Server(rival, version))
        check_error(judged.error, Status.UNTRUSTED, "pins")
        assert judged.chain == rival.der
        assert judged.votes == {"ca": "pass", "pin": "veto", "self-signed": "fail"}
        assert ["vote", "pin", "veto", judged.error.detail] in judged.lines

    def test_peer_cannot_add_a_field_or_a_line(self, link, init, ca):
        issuer = Certificate.root(ca.directory, "x\nvote\tpin\tpass\t\u00e9")
        judged = explain(link, init(capath=ca.certpath), Server(issuer.issue("a.test")))
        assert judged.votes == {"ca": "fail"}
        assert len(judged.lines[-1]) == 4
        assert all(field.isprintable() for line in judged.lines for field in line)

    def test_resumes_nothing_and_leaves_no_session(self, link, init, ca, leaf, version):
        context, server = init(capath=ca.certpath), Server(leaf, version)
        explain(link, context, server)
        resumed = [link.succeeds(ours(context, "a.test"), server)[1].resumed for _ in range(2)]
        assert resumed == [False, True]
        assert explain(link, context, server).votes == {"ca": "pass"}

    def test_carries_no_data(self, link, init, ca, leaf):
        served = link.serve(Server(leaf))
        trial = init(capath=ca.certpath).dial("127.0.0.1", link.port, flags=EXPLAIN)
        with fails(Status.CLOSED, "carries no data"), trial:
            assert trial.read() == b""
            trial.write(GREETING)
        assert served.result().received == b""

    def test_dial_leaves_the_verdict_to_the_handshake(self, link, init, ca, other_ca):
        link.serve(Server(other_ca.issue("127.0.0.1")))
        trial = init(capath=ca.certpath).dial("127.0.0.1", link.port, flags=EXPLAIN)
        with fails(Status.UNTRUSTED, "unknown CA"), trial:
            trial.handshake()

    def test_other_connections_have_no_explanation(self, link, init, ca, leaf):
        link.serve(Server(leaf))
        with init(capath=ca.certpath).dial("127.0.0.1", link.port) as connection:
            assert connection.info(Info.EXPLANATION) is None
