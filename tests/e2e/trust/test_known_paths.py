"""A path that a worker remembers hides no change. Each Server is new, so nothing is resumed."""

from conversation import ours, serving
from peers import Client, Server
from pki import SERVER_AUTH, Certificate
from support import outlive, replace, run, wait_until
from tlssep import CLIENT_CERT, Status


def test_changed_files_take_effect(link, init, ca, other_ca, tmp_path):
    issuer = ca.intermediate()
    leaf = issuer.issue("a.test")

    def rejected(certificate):
        return run("openssl", "x509", "-addreject", "serverAuth", input=certificate.pem).stdout

    changes = [
        ("capath", other_ca.pem, "unknown CA"),
        ("capath", rejected(ca), "rejected"),
        ("capath", ca.pem + rejected(issuer), "rejected"),
        ("crlpath", issuer.crl(leaf), "a.test is revoked$"),
        ("crlpath", issuer.crl() + ca.crl(issuer), "issuer .* is revoked$"),
    ]
    clients = []
    for number, (setting, data, message) in enumerate(changes):
        policy = {name: tmp_path / f"{name}-{number}" for name in ("capath", "crlpath")}
        replace(policy["capath"], ca.pem)
        replace(policy["crlpath"], issuer.crl())
        client = ours(init(**policy), "a.test")
        link.succeeds(client, Server(leaf))
        link.succeeds(client, Server(leaf))
        replace(policy[setting], data)
        clients.append((client, message))

    for client, message in clients:
        wait_until(lambda c=client: not link.meet(c, Server(leaf))[0].ok, "the change")
        link.client_refuses(client, Server(leaf), Status.UNTRUSTED, message)


def test_expiry_takes_effect(link, init, ca):
    client = ours(init(capath=ca.certpath), "a.test")

    def prepare(life):
        leaf = ca.intermediate(end=life).issue("a.test")
        link.succeeds(client, Server(leaf))
        return leaf

    leaf = outlive(prepare)
    link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "expired on")


def test_revoked_path_gives_way_to_another(link, init, ca):
    first = ca.intermediate()
    second = ca.intermediate(subject=first.subject, key=first.key)
    leaf = first.issue("a.test").sending(first, second)
    context = init(capath=ca.certpath)
    link.succeeds(ours(context, "a.test"), Server(leaf))
    link.succeeds(ours(context, "a.test", crl=first.crl() + ca.crl(first)), Server(leaf))


def test_path_serves_no_other_name_role_or_trust(link, init, ca, other_ca, leaf):
    peer = ca.issue("a.test", purposes=[SERVER_AUTH])
    context = init(capath=ca.certpath, client_capath=ca.certpath, **leaf.as_server)
    link.succeeds(ours(context, "a.test"), Server(peer))

    link.client_refuses(ours(context, "b.test"), Server(peer), Status.UNTRUSTED, r"b\.test")
    narrowed = ours(context, "a.test", ca=other_ca.pem)
    link.client_refuses(narrowed, Server(peer), Status.UNTRUSTED, "unknown CA")
    server = serving(context, CLIENT_CERT)
    link.server_refuses(Client(ca, identity=peer), server, Status.UNTRUSTED, "purpose")


def test_path_to_a_pin_is_not_taken_for_a_strict_one(link, init, ca):
    odd = Certificate(ca.directory, ca=None)
    leaf = odd.issue("a.test").sending(odd)
    stanza = {"host": "a.test", "verification": "pin", "pins": odd.pin}
    context = init(programs=[stanza])
    link.succeeds(ours(context, "a.test"), Server(leaf))
    strict = ours(context, "a.test", ca=odd.pem)
    link.client_refuses(strict, Server(leaf), Status.UNTRUSTED, "basic constraints")
