"""Choosing among identities: by SNI, by name and by key type."""

import pytest

from conversation import GREETING, fails, ours, serving
from peers import Client, Server
from support import Watch, run
from tlssep import Status


def entry(certificate, **selectors):
    return selectors | certificate.as_server


@pytest.fixture
def shown(link, ca):
    """The certificate that a client with this SNI is shown."""

    def shown(context, server_name, version=None, **options):
        client = Client(ca, version).asking(server_name)
        return link.succeeds(client, serving(context, **options))[0].certificate

    return shown


def test_sni_prefers_exact_then_wildcard_then_default(init, shown, ca, leaf, version):
    exact, wildcard = ca.issue("www.shop.test"), ca.issue("*.shop.test")
    identities = [
        entry(wildcard, hosts="*.shop.test"),
        entry(exact, hosts=["shop.test", "WWW.Shop.Test"]),
    ]
    context = init(identities=identities, **leaf.as_server)
    for server_name, expected in [
        ("www.shop.test", exact),
        (b"WWW.SHOP.TEST", exact),
        (b"shop.test.", exact),
        ("x.shop.test", wildcard),
        ("y.x.shop.test", leaf),
        ("xshop.test", leaf),
        (None, leaf),
    ]:
        assert shown(context, server_name, version) == expected.der, server_name


def test_no_match_and_no_default_is_refused(link, init, ca, leaf, version):
    context = init(identities=[entry(leaf, hosts="a.test"), entry(leaf, name="named")])
    for server_name, message in [("b.test", r"b\.test"), (None, "default|no name|no server name")]:
        client = Client(ca, version).asking(server_name)
        link.server_refuses(client, serving(context), Status.IDENTITY, message)


def test_hostile_sni_stays_text(link, init, ca, leaf, syslog):
    context = init(identities=[entry(leaf, hosts="a.test")])
    _, server = link.meet(Client(ca).asking(b"x\n\x1b[2J%n.test"), serving(context))
    assert server.error.detail.isprintable()
    assert all(line.isprintable() for line in syslog.lines)


def test_named_identity_outranks_the_sni(link, init, shown, ca, leaf):
    admin = ca.issue("admin.test")
    context = init(identities=[entry(leaf, hosts="a.test"), entry(admin, name="admin")])
    assert shown(context, "a.test", identity="admin") == admin.der
    server = serving(context, identity="absent")
    link.server_refuses(Client(ca).asking("a.test"), server, Status.IDENTITY, "absent")


def test_broken_identity_has_no_fallback_and_harms_no_other(link, init, shown, ca, leaf):
    broken = entry(leaf, hosts="b.test") | {"privkeypath": "/no/such.key"}
    context = init(identities=[broken], **leaf.as_server)
    client = Client(ca).asking("b.test")
    link.server_refuses(client, serving(context), Status.IDENTITY, "/no/such")
    assert shown(context, "a.test") == leaf.der


@pytest.mark.parametrize("selectors", [{}, {"hosts": "*.test.test"}], ids=["default", "by host"])
def test_rsa_and_ecdsa_side_by_side(link, init, ca, version, selectors):
    by_algorithm = {
        "ecdsa_secp256r1_sha256": ca.intermediate().issue("a.test.test"),
        "rsa_pss_rsae_sha256": ca.intermediate().issue("a.test.test", key="same rsa"),
        "ed25519": ca.issue("a.test.test", key="ed25519"),
    }
    context = init(identities=[entry(leaf, **selectors) for leaf in by_algorithm.values()])
    command = ["openssl", "s_client", "-ign_eof", "-showcerts", f"-tls{version.replace('.', '_')}"]
    command += ["-connect", f"127.0.0.1:{link.port}", "-servername", "a.test.test"]
    command += ["-CAfile", ca.certpath, "-verify_return_error"]
    for algorithm, leaf in by_algorithm.items():
        served = link.serve(serving(context))
        output = run(*command, "-sigalgs", algorithm).stdout
        assert served.result().error is None
        assert GREETING in output
        assert all(certificate.pem in output for certificate in leaf.chain)
        assert output.count(b"BEGIN CERTIFICATE") == len(leaf.chain)


def test_two_keys_of_one_type_are_ambiguous(link, init, ca, leaf):
    context = init(identities=[entry(leaf), entry(ca.issue("a.test"))])
    link.server_refuses(Client(ca), serving(context), Status.CONFIG, "same type of key")


def test_no_more_than_four_apply(link, init, ca, leaf):
    context = init(identities=[entry(leaf)] * 5)
    link.server_refuses(Client(ca), serving(context), Status.CONFIG, "more than 4 identities")


def test_client_identity_by_host_and_by_name(link, init, ca):
    exact, wildcard, named, default = (ca.issue("me.test") for _ in range(4))
    identities = [
        entry(wildcard, hosts="*.a.test"),
        entry(exact, hosts="x.a.test"),
        entry(named, name="admin"),
    ]
    context = init(capath=ca.certpath, client_identities=identities, **default.as_client)
    server = Server(ca.issue("a.test", "*.a.test"), client_ca=ca)
    for client, expected in [
        (ours(context, "X.a.test"), exact),
        (ours(context, "y.a.test"), wildcard),
        (ours(context, "a.test", server_name="x.a.test"), default),
        (ours(context, "x.a.test", identity="admin"), named),
    ]:
        assert link.succeeds(client, server)[1].certificate == expected.der
    client = ours(context, "a.test", identity="absent")
    link.client_refuses(client, server, Status.IDENTITY, "absent")


def test_client_identity_is_kept_from_other_hosts(link, init, ca, leaf):
    context = init(capath=ca.certpath, client_identities=[entry(leaf, hosts="b.test")])
    _, server = link.meet(ours(context, "a.test"), Server(leaf, client_ca=ca))
    assert "PEER_DID_NOT_RETURN_A_CERTIFICATE" in str(server.error)


def test_thousand_identities_are_read_only_when_needed(init, shown, cleanup, ca, leaf, tmp_path):
    directory = tmp_path / "sites"
    directory.mkdir()
    wanted = ca.issue("site777.test")
    identities = []
    for number in range(1000):
        certificate = wanted if number == 777 else leaf
        path = directory / f"{number}.pem"
        path.write_bytes(certificate.pem + certificate.key_pem)
        identities.append({"hosts": f"site{number}.test", "certpath": path, "privkeypath": path})
    opens = Watch(directory, Watch.OPEN)
    cleanup.callback(opens.events.close)

    context = init(identities=identities)
    assert opens.take() == set()
    assert shown(context, "site777.test") == wanted.der
    assert opens.take() == {"777.pem"}


def test_check_identity(init, ca, leaf):
    rsa = ca.issue("a.test", key="same rsa", end=-60)
    identities = [entry(leaf, name="good"), entry(leaf, name="half"), entry(rsa, name="half")]
    context = init(identities=identities, **leaf.as_server)
    context.check_identity()
    context.check_identity("good")
    with fails(Status.IDENTITY, f"{rsa.certpath}.*expired"):
        context.check_identity("half")
    with fails(Status.IDENTITY, "absent"):
        context.check_identity("absent")
    with fails(Status.IDENTITY, "certpath|identity"):
        init().check_identity()
