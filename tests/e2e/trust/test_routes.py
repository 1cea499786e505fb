"""The search for a valid path, policy constraints, and the cause that a refusal names."""

import itertools
import json
import random
import time
import types

import pytest
from cryptography import x509
from cryptography.x509.oid import AuthorityInformationAccessOID, ExtensionOID

from conversation import check_error, ours, serving
from peers import Client, Server
from pki import CLIENT_AUTH, DAY, KEY_TYPES, OCSP_SIGNING, Certificate
from support import run
from tlssep import CLIENT_CERT, Status

ANY_SIGNATURE = "DEFAULT:@SECLEVEL=0"


def extension(value, critical=True):
    return {"extensions": [(value, critical)]}


def raw(oid, der):
    return extension(x509.UnrecognizedExtension(oid, der), False)


# The shape of a broken issuer, and what its refusal says.
FAULTS = {
    "expired": ({"start": -9 * DAY, "end": -DAY}, "expired on"),
    "not yet valid": ({"start": DAY}, "not valid until"),
    "wrong purpose": ({"purposes": [OCSP_SIGNING]}, "wrong purpose"),
    "name constraint": (extension(x509.NameConstraints([x509.DNSName("b.test")], None)), "subtree"),
    "not a CA": ({"ca": False}, "not a CA"),
    "strict rule": (raw(ExtensionOID.NAME_CONSTRAINTS, b"0\0"), "constraints that are empty"),
    "forged": ({"signer": KEY_TYPES["p256"]()}, "signature failure"),
    "weak signature": ({}, "too weak"),
    "revoked": ({}, "is revoked$"),
}
FAULTS_OF_ANCHORS = ["expired", "wrong purpose", "name constraint", "strict rule"]


def certify(subject, issuer, fault=None, **shape):
    """Another certificate for the name and key of a CA. With no issuer it is self-signed."""
    shape = {"ca": True, **(FAULTS[fault][0] if fault else {}), **shape}
    made = Certificate(
        subject.directory, issuer=issuer, subject=subject.subject, key=subject.key, **shape
    )
    if fault == "weak signature":
        command = ["openssl", "x509", "-in", subject.certpath, "-clrext", "-extfile", "/dev/stdin"]
        command += ["-sha1", "-CA", issuer.certpath, "-CAkey", issuer.keypath]
        command += ["-set_serial", str(made.x509.serial_number)]
        made.pem = run(*command, input=b"basicConstraints = CA:TRUE\n").stdout
    made.fault, made.path_length = fault, shape.get("path_length")
    return made


def authorities(directory, count):
    return [Certificate.root(directory, f"CA {number}") for number in range(count)]


def pems(certificates):
    return b"".join(certificate.pem for certificate in certificates)


def crls_of(cas, certificates):
    revoked = [each for each in certificates if each.fault == "revoked"]
    return b"".join(ca.crl(*(each for each in revoked if each.issuer is ca)) for ca in cas)


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()

    def saved(data):
        path = tmp_path / f"file-{next(numbers)}"
        path.write_bytes(data)
        return path

    return saved


@pytest.fixture
def verdict(link, shared):
    """Our outcome with a server that sends these certificates, under a program's own trust."""
    context = shared(verification="application")

    def verdict(leaf, sent, anchors, **options):
        server = Server(leaf.sending(*sent), ciphers=ANY_SIGNATURE)
        return link.meet(ours(context, "a.test", ca=pems(anchors), **options), server)[0]

    return verdict


@pytest.mark.parametrize("fault", FAULTS)
def test_one_broken_route(link, init, ca, other_ca, leaf, saved, tmp_path, fault):
    (issuer,) = authorities(tmp_path, 1)
    broken, sound = certify(issuer, ca, fault), certify(issuer, other_ca)
    dead_end = certify(issuer, Certificate.root(tmp_path))
    policy = {"capath": saved(ca.pem + other_ca.pem)}
    policy["crlpath"] = saved(crls_of([issuer, ca], [broken]))
    policy |= {f"client_{name}": path for name, path in policy.items()}
    context = init(**policy, **leaf.as_server)
    client, server = ours(context, "a.test"), serving(context, CLIENT_CERT)
    peer = issuer.issue("a.test")

    for sent in ([broken, sound], [dead_end, sound, broken], [broken, broken, dead_end, sound]):
        link.succeeds(client, Server(peer.sending(*sent), ciphers=ANY_SIGNATURE))
        link.succeeds(Client(ca, identity=peer, ciphers=ANY_SIGNATURE), server)
    # The route that reaches an anchor tells more than the one that OpenSSL tries first.
    impostor = Server(peer.sending(dead_end, broken), ciphers=ANY_SIGNATURE)
    link.client_refuses(client, impostor, Status.UNTRUSTED, FAULTS[fault][1])


def has_valid_path(issuer, unused, anchors, below=0):
    """Tries every path, with no bound. below is the number of intermediates so far."""
    for certificate in [*anchors, *unused]:
        if certificate.subject != issuer.subject or certificate.fault:
            continue
        if certificate.path_length is not None and below > certificate.path_length:
            continue
        if certificate in anchors:
            return True
        rest = [other for other in unused if other is not certificate]
        if has_valid_path(certificate.issuer, rest, anchors, below + 1):
            return True
    return False


@pytest.mark.parametrize("seed", range(2))
def test_random_graphs_get_the_verdict_of_an_exhaustive_search(verdict, tmp_path, seed):
    chance = random.Random(seed)
    cas = authorities(tmp_path, 6)
    leaf = cas[0].issue("a.test")
    expectations = []

    def made(subject, issuer, faults):
        fault = chance.choice(faults) if chance.random() < 0.35 else None
        return certify(subject, issuer, fault, path_length=chance.choice([None] * 5 + [0, 1, 2]))

    def made_up():
        subject = chance.choice([cas[0], *cas[:5]])
        issuer = chance.choice([ca for ca in cas if ca is not subject])
        if chance.random() < 0.04:
            return certify(subject, issuer, "not a CA")
        return made(subject, issuer, [fault for fault in FAULTS if fault != "not a CA"])

    for number in range(50):
        sent = [made_up() for _ in range(chance.randint(6, 15))]
        anchors = [made(ca, None, FAULTS_OF_ANCHORS) for ca in chance.choices(cas[4:], k=3)]
        outcome = verdict(leaf, sent, anchors, crl=crls_of(cas, sent))
        expected = has_valid_path(cas[0], sent, anchors)
        assert outcome.ok == expected, (number, outcome.error)
        assert expected or outcome.error.status == Status.UNTRUSTED
        expectations.append(expected)
    assert min(expectations.count(True), expectations.count(False)) >= 10


def test_loops_and_look_alikes_end_quickly(verdict, ca, tmp_path):
    a, b = authorities(tmp_path, 2)
    leaf = a.issue("a.test")
    loop = [certify(a, b) for _ in range(7)] + [certify(b, a) for _ in range(7)]
    forged = [certify(a, ca, "forged") for _ in range(15)]
    too_short = certify(a, ca, path_length=0)
    below = certify(b, a)

    started = time.monotonic()
    assert verdict(leaf, [*loop, certify(b, ca)], [ca]).ok
    assert verdict(leaf, [*forged[1:], certify(a, ca)], [ca]).ok
    for peer, sent, message in [
        (leaf, loop, "unknown CA"),
        (leaf, forged, "signature failure$"),
        (leaf, [*loop, certify(b, ca, "expired")], "expired on [-0-9]+$"),
        (b.issue("a.test"), [below, *loop[1:], too_short], "path length.*too many other routes"),
    ]:
        check_error(verdict(peer, sent, [ca]).error, Status.UNTRUSTED, message)
    assert time.monotonic() - started < 5


def test_one_fault_is_not_paid_for_on_each_route(verdict, tmp_path):
    """There are 243 routes, and the valid one comes last."""
    cas = authorities(tmp_path, 6)
    for fault in ("name constraint", "forged", "strict rule", "revoked"):
        sent = [
            certify(subject, issuer, each)
            for subject, issuer in itertools.pairwise(cas)
            for each in (fault, fault, None)
        ]
        assert verdict(cas[0].issue("a.test"), sent, cas[5:], crl=crls_of(cas, sent)).ok, fault


def test_no_route_gets_round_a_distrusted_ca(link, init, ca, other_ca, saved, tmp_path):
    (issuer,) = authorities(tmp_path, 1)
    distrusted, twin = certify(issuer, ca), certify(issuer, other_ca)
    marked = run("openssl", "x509", "-addreject", "serverAuth", input=distrusted.pem).stdout
    client = ours(init(capath=saved(ca.pem + other_ca.pem + marked)), "a.test")
    for sent in ([distrusted], [twin, distrusted]):
        server = Server(issuer.issue("a.test").sending(*sent))
        link.client_refuses(client, server, Status.UNTRUSTED, "rejected")


def test_pinned_issuer_is_reached_by_another_route(link, init, ca, tmp_path):
    (issuer,) = authorities(tmp_path, 1)
    peer = issuer.issue("a.test").sending(certify(issuer, ca, "not a CA"), certify(issuer, ca), ca)
    link.succeeds(ours(init(verification="pin", pins=ca.pin), "a.test"), Server(peer))


def test_revoked_route_is_not_hidden_by_a_longer_one(link, init, ca, other_ca, saved, tmp_path):
    """The policy's CA and the program's each have one route, and both must hold."""
    issuer, middle = authorities(tmp_path, 2)
    sent = [certify(issuer, ca, "revoked"), certify(issuer, middle), certify(middle, other_ca)]
    crlpath = saved(crls_of([issuer, ca], sent))
    server = Server(issuer.issue("a.test").sending(*sent))
    for policy, own in itertools.permutations([ca, other_ca]):
        client = ours(init(capath=policy.certpath, crlpath=crlpath), "a.test", ca=own.pem)
        link.client_refuses(client, server, Status.UNTRUSTED, "is revoked$")


def test_policy_constraints(verdict, ca):
    def policies(*oids):
        listed = [x509.PolicyInformation(x509.ObjectIdentifier(oid), None) for oid in oids]
        return (x509.CertificatePolicies(listed), False)

    one, two, any_policy = policies("2.999.1"), policies("2.999.2"), policies("2.5.29.32.0")
    required = (x509.PolicyConstraints(0, None), True)
    unmapped = (x509.PolicyConstraints(0, 0), True)
    no_any = (x509.InhibitAnyPolicy(0), True)
    pair = bytes.fromhex("300c 300a 0603883701 0603883702")
    one_to_two = (x509.UnrecognizedExtension(ExtensionOID.POLICY_MAPPINGS, pair), True)

    # The extensions of each certificate, from the top down.
    for valid, *chain in [
        (True, [], [one]),
        (True, [one], [two]),
        (True, [one, required], [one]),
        (True, [any_policy, required], [two]),
        (True, [one, required], [any_policy]),
        (True, [one, required], [one, one_to_two], [two]),
        (False, [one, required], []),
        (False, [one, required], [two]),
        (False, [one, required, no_any], [any_policy]),
        (False, [one, required], [one, one_to_two], [one]),
        (False, [one, unmapped], [one, one_to_two], [two]),
    ]:
        issuer = ca
        for extensions in chain[:-1]:
            issuer = issuer.intermediate(extensions=extensions)
        outcome = verdict(issuer.issue("a.test", extensions=chain[-1]), issuer.chain, [ca])
        assert outcome.ok == valid, (chain, outcome.error)
        if not valid:
            check_error(outcome.error, Status.UNTRUSTED, "policy constraint")


def test_fault_of_the_leaf_is_named_whatever_the_routes(verdict, ca, tmp_path):
    (issuer,) = authorities(tmp_path, 1)
    sent = [certify(issuer, ca, "forged"), certify(issuer, ca)]
    for shape, message in [({"end": -60}, "expired"), ({"purposes": [CLIENT_AUTH]}, ".*purpose")]:
        outcome = verdict(issuer.issue("a.test", **shape), sent, [ca])
        check_error(outcome.error, Status.UNTRUSTED, f"CA, certificate for a.test {message}")


def test_missing_intermediate_is_named_and_gets_no_pin(build, configure, link, ca):
    def explain(leaf):
        link.serve(Server(leaf.sending()))
        command = [build.command, "explain", "--json", f"localhost:{link.port}"]
        report = run(*command, env=configure(capath=ca.certpath).env, check=False).stdout
        return types.SimpleNamespace(**json.loads(report))

    place = x509.UniformResourceIdentifier("http://127.0.0.1:1/middle.der")
    access = [x509.AccessDescription(AuthorityInformationAccessOID.CA_ISSUERS, place)]
    shape = extension(x509.AuthorityInformationAccess(access), False)
    leaf = ca.intermediate("Middle").issue("localhost", **shape)
    link.serve(Server(leaf.sending()))  # for the trial of a stanza, if one were suggested
    report = explain(leaf)
    link.connect().close()
    assert 'did not send the intermediate certificate "Middle"' in report.reason
    assert ("unknown CA" in report.reason, report.suggestion) == (False, None)


def test_issuer_that_may_be_either_is_named_as_both(verdict, ca):
    outcome = verdict(ca.intermediate("Middle").issue("a.test"), [], [ca])
    check_error(outcome.error, Status.UNTRUSTED, 'unknown CA, "Middle" .*intermediate')
