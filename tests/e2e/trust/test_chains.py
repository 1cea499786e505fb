"""What is refused beyond OpenSSL's defaults, and what must never be: docs/chains.md."""

import json
import os
import ssl
import types
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtensionOID

from conversation import ours, serving
from peers import Client, Server
from pki import Certificate
from support import SOURCE, run
from tlssep import CLIENT_CERT, Status

LIMBO = os.environ.get("TLSSEP_LIMBO")


def constraints(permitted=None, excluded=None):
    lists = (names and [x509.DNSName(name) for name in names] for names in (permitted, excluded))
    return {"extensions": [(x509.NameConstraints(*lists), True)]}


def raw(oid, der):
    return {"extensions": [(x509.UnrecognizedExtension(oid, der), False)]}


def openssl_accepts(link, anchors, name, server):
    client = Client(types.SimpleNamespace(certpath=anchors))
    client.context.check_hostname = True
    client.context._host_flags = 0  # Python's own are stricter than OpenSSL's
    link.serve(server)
    try:
        client.wrap(link.connect(), server_hostname=name).close()
    except ssl.SSLCertVerificationError:
        return False
    return True


# The shapes of the issuer and of the leaf, the leaf's other names, and what the refusal says.
RULES = {
    "no basic constraints": ({"ca": None}, {}, [], 'issuer "Odd" .*basic constraints'),
    "DSA": ({"key": "dsa"}, {}, [], 'issuer "Odd" .*DSA'),
    "odd RSA": ({"key": "rsa2052"}, {}, [], 'issuer "Odd" .*multiple of 8'),
    "empty constraints": (raw(ExtensionOID.NAME_CONSTRAINTS, b"0\0"), {}, [], '"Odd" .*empty'),
    "wildcard": (constraints(excluded=["X.b.test"]), {}, ["*.B.test"], '"Odd" .*wildcard'),
    "leading dot": (constraints(["test"]), {}, [".b.test"], '"Odd" .*empty label'),
    "two dots": (constraints(["test"]), {}, ["b..test"], '"Odd" .*empty label'),
    "constrained leaf": ({}, constraints(["a.test"]), [], 'certificate "Leaf" .*not a CA'),
    "malformed AIA": (
        {},
        raw(ExtensionOID.AUTHORITY_INFORMATION_ACCESS, b"\5\0"),
        [],
        'certificate "Leaf" .*malformed',
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_rule_holds_for_servers_and_clients(link, init, ca, leaf, rule):
    issuer_shape, leaf_shape, names, message = RULES[rule]
    root = Certificate(ca.directory, cn="Odd", **{"ca": True, **issuer_shape})
    odd = root.issue("a.test", *names, cn="Leaf", **leaf_shape)
    assert openssl_accepts(link, root.certpath, "a.test", Server(odd))

    context = init(capath=root.certpath, client_capath=root.certpath, **leaf.as_server)
    link.client_refuses(ours(context, "a.test"), Server(odd), Status.UNTRUSTED, message)
    server = serving(context, CLIENT_CERT)
    link.server_refuses(Client(ca, identity=odd), server, Status.UNTRUSTED, message)


def test_anchor_need_not_be_a_root_but_must_be_sound(link, init, ca):
    rollover = ca.intermediate(subject=ca.subject)
    link.succeeds(ours(init(capath=rollover.certpath), "a.test"), Server(rollover.issue("a.test")))
    for shape, message in [
        ({"subject": x509.Name([])}, "has no name"),
        ({"authority": x509.AuthorityKeyIdentifier(b"other", None, None)}, "key identifier"),
    ]:
        root = Certificate.root(ca.directory, **shape)
        client = ours(init(capath=root.certpath), "a.test")
        link.client_refuses(client, Server(root.issue("a.test")), Status.UNTRUSTED, message)


@pytest.mark.parametrize("excluded", ["x.c.test", "y.x.b.test", "x.b.test.x", "xb.test", "b"])
def test_wildcard_that_is_clear_of_the_exclusion(link, init, ca, excluded):
    issuer = ca.intermediate(**constraints(excluded=[excluded]))
    link.succeeds(ours(init(capath=ca.certpath), "x.b.test"), Server(issuer.issue("*.b.test")))


def test_every_system_root_may_be_an_issuer(build, tmp_path):
    """We hold none of their keys, so this calls the rules as the worker does."""
    roots = sorted(Path("/etc/ssl/certs").glob("*.0"))
    if len(roots) < 50:
        pytest.skip("no public roots in /etc/ssl/certs")
    (tmp_path / "main.c").write_text(r"""
        #include "decorator/worker/verify/strict.h"
        #include <openssl/pem.h>

        int main(void)
        {
            X509 *leaf = PEM_read_X509(stdin, NULL, NULL, NULL), *root;
            while ((root = PEM_read_X509(stdin, NULL, NULL, NULL))) {
                certificates *chain = sk_X509_new_null();
                struct error error;
                X509 *culprit;
                sk_X509_push(chain, leaf);
                sk_X509_push(chain, root);
                if (X509_check_ca(root))
                    puts(chain_strict(chain, &culprit, &error) ? "ok" : error.text);
            }
        }""")
    flags = ["-D_GNU_SOURCE", f"-I{SOURCE}", f"-I{SOURCE}/include", f"-I{build.directory}"]
    sources = [SOURCE / "decorator/worker/verify" / name for name in ("strict.c", "names.c")]
    sources += [SOURCE / "channel/error.c"]
    flags += ["-ffunction-sections", "-Wl,--gc-sections"]  # so that only label_of() is linked
    run("cc", *flags, "main.c", *sources, "-lcrypto", cwd=tmp_path)
    bad = Certificate(tmp_path, ca=None)
    pems = [Certificate(tmp_path, "a.test").pem, *(root.read_bytes() for root in roots), bad.pem]
    *verdicts, last = run(tmp_path / "a.out", input=b"\n".join(pems)).stdout.splitlines()
    print(len(verdicts), "roots")
    assert (set(verdicts), len(verdicts) >= 50) == ({b"ok"}, True)
    assert b"basic constraints" in last


PROLOGUE = """
    new='-noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256'
    san=subjectAltName=DNS:a.test
    request() { openssl req $new -keyout leaf.key -out leaf.csr -subj "$@"; }
    root() { openssl req -x509 $new -keyout ca.key -out ca.pem -subj '/CN=Home CA' "$@"; }
    sign() { openssl x509 -req -in leaf.csr -CA ca.pem -CAkey ca.key -out leaf.pem "$@"; }
    echo $san >leaf.ext
"""

RECIPES = {
    "extfile, with a label": "root; request '/CN=My web server'; sign -extfile leaf.ext",
    "another host as common name": "root; request /CN=b.test; sign -extfile leaf.ext",
    "copied extensions": "root; request /CN=A.TEST -addext $san; sign -copy_extensions copy",
    "no subject": "root; request / -addext $san; sign -copy_extensions copy",
    "critical names": """
        root; request /CN=web -addext subjectAltName=critical,DNS:a.test
        sign -copy_extensions copy""",
    "req -CA, whose leaf is a CA": """
        root; openssl req $new -x509 -CA ca.pem -CAkey ca.key -subj /CN=web -addext $san \\
            -keyout leaf.key -out leaf.pem""",
    "root from x509 -signkey": """
        openssl req $new -keyout ca.key -subj /CN=Old | openssl x509 -req -signkey ca.key >ca.pem
        request /CN=web
        if openssl x509 -in ca.pem -text | grep -q 'Version: 3'; then root; fi
        sign -extfile leaf.ext""",
    "constraint with a leading dot": """
        root -addext 'nameConstraints=critical,permitted;DNS:.test'
        request /CN=web; sign -extfile leaf.ext""",
    "bare intermediate": """
        root; cp ca.pem root.pem; request /CN=Issuing; echo basicConstraints=CA:TRUE >ca.ext
        sign -extfile ca.ext; mv leaf.pem ca.pem; mv leaf.key ca.key
        request /CN=web; sign -extfile leaf.ext; cat ca.pem >>leaf.pem; mv root.pem ca.pem""",
    "its own anchor": "root -addext $san; cp ca.pem leaf.pem; cp ca.key leaf.key",
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_private_ca_from_ordinary_commands(link, init, tmp_path, recipe):
    run("sh", "-ec", PROLOGUE + RECIPES[recipe], cwd=tmp_path)
    pair = {"certpath": tmp_path / "leaf.pem", "privkeypath": tmp_path / "leaf.key"}
    pair |= {f"client_{name}": path for name, path in pair.items()}
    context = init(capath=tmp_path / "ca.pem", client_capath=tmp_path / "ca.pem", **pair)
    link.succeeds(ours(context, "a.test"), serving(context, expected_name="a.test"))


def test_version_1_client_certificate(link, init, ca, leaf, tmp_path):
    """What openssl x509 -req makes, before 3.2, when it is given no extensions."""
    run("sh", "-ec", PROLOGUE + "root; request /CN=alice; sign", cwd=tmp_path)
    alice = types.SimpleNamespace(certpath=tmp_path / "leaf.pem", keypath=tmp_path / "leaf.key")
    server = serving(init(client_capath=tmp_path / "ca.pem", **leaf.as_server), CLIENT_CERT)
    assert link.succeeds(Client(ca, identity=alice), server)[1].peer_name == "alice"


@pytest.mark.skipif(not LIMBO, reason="TLSSEP_LIMBO names no file of cases")
def test_x509_limbo(build, link, init, tmp_path):
    cases = json.loads(Path(LIMBO).read_text())
    stanzas = [{"profile": case["id"], "capath": tmp_path / case["id"]} for case in cases]
    served = types.SimpleNamespace(certpath=tmp_path / "chain.pem", keypath=tmp_path / "key.pem")
    right, right_by_default, tried = set(), set(), set()

    for case, stanza in zip(cases, stanzas, strict=True):
        stanza["capath"].write_text("".join(case["trusted"]))
        served.certpath.write_text(case["leaf"] + "".join(case["intermediates"]))
        served.keypath.write_text(case["leaf_key"])
        try:
            server = Server(served, ciphers="DEFAULT:@SECLEVEL=0")
        except ssl.SSLError:
            continue
        tried.add(case["id"])
        expected = case["expected"] == "accept"

        context = init(profile=case["id"], programs=[stanza])
        outcome = link.meet(ours(context, case["name"]), server)[0]
        context.terminate()
        assert outcome.ok or outcome.error.status == Status.UNTRUSTED, case["id"]
        if outcome.ok == expected:
            right.add(case["id"])

        if openssl_accepts(link, stanza["capath"], case["name"], server) == expected:
            right_by_default.add(case["id"])

    print(f"{len(right)} right of {len(tried)}; OpenSSL's defaults: {len(right_by_default)}")
    print("wrong:", *sorted(tried - right), sep="\n")
    # The defaults are those of Python's OpenSSL. OpenSSL 4.0 itself refuses these two.
    if b"libssl.so.4" in build.decorator.read_bytes():
        right_by_default -= {
            "pathlen::self-issued-certs-pathlen",
            "rfc5280::nc::permitted-self-issued",
        }
    assert right_by_default - right == set()
    assert len(right) >= 92
