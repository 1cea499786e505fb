"""The names that the proxies judge: several to a certificate, URIs, and those of devices."""

import ssl

import pytest
from cryptography import x509
from cryptography.x509 import UniformResourceIdentifier as URI
from cryptography.x509.name import _ASN1Type
from cryptography.x509.oid import NameOID

import peers
import tlssep
from conversation import serving
from proxy import check_both_ways, check_cut, fields, has_client, read_all, read_proxy_header


@pytest.fixture
def judge(link, accept, ca):
    """Checks whether a proxy admits a client with these alternative names."""

    def judge(proxy, names, admitted, **shape):
        tls = proxy.tls(peers.Client(ca, identity=ca.issue(*names, **shape)))
        if admitted:
            check_both_ways(tls, accept())
        else:
            check_cut(tls)
            assert not has_client(link.listener)

    return judge


def test_allow_matches_any_alternative_name(serve, link, judge):
    wanted = ["b.test", "spiffe://a.test/web", "ops@a.test", "192.0.2.1"]
    proxy = serve(*(f"--allow={name}" for name in wanted), link.port)
    many = [f"host-{number}.first.test" for number in range(300)]
    for name in "b.test", URI(wanted[1]), x509.RFC822Name(wanted[2]), "192.0.2.1":
        judge(proxy, [*many, name, "last.test"], True)
    judge(proxy, ["first.test", "xb.test", "b.test.evil", URI("spiffe://a.test/web/x")], False)
    proxy.wait_for('"first.test" is not among those of --allow, by any of its names')

    # A common name counts only alone, and no kind of name passes for another.
    judge(proxy, [], True, cn="b.test")
    judge(proxy, ["first.test"], False, cn="b.test")
    judge(proxy, ["first.test", x509.DNSName(wanted[1]), URI("b.test")], False)


def test_allow_holds_for_a_resumed_session(serve, link, accept, ca, version):
    proxy = serve("--allow", "b.test", link.port)
    client = peers.Client(ca, version, ca.issue("first.test", "b.test"))
    first = proxy.tls(client)
    check_both_ways(first, accept())
    second = proxy.tls(client, session=first.session)
    check_both_ways(second, accept())
    assert second.session_reused


def test_a_star_stands_for_the_paths_below(serve, link, judge):
    proxy = serve("--allow", "spiffe://a.test/ns/*", "--allow", "spiffe://b.test/*", link.port)
    for uri in "a.test/ns/web", "a.test/ns/x/sa/web", "a.test/ns/a..b", "b.test/db":
        judge(proxy, ["first.test", URI(f"spiffe://{uri}")], True)
    for uri in [
        "a.test/ns",
        "a.test/ns/",
        "a.test/nsx/web",
        "a.test/db",
        "a.test/ns/../db",
        "a.test/ns/x/../..",
        "a.test/ns/..?x",
        "a.test/ns/%2E%2e/db",
        "b.test.evil/db",
        "b.test@evil.test/db",
        "evil.test/spiffe://b.test/db",
    ]:
        judge(proxy, ["first.test", URI(f"spiffe://{uri}")], False)


def subject(*attributes):
    return x509.Name([x509.NameAttribute(*attribute) for attribute in attributes])


SERIAL = (NameOID.SERIAL_NUMBER, "PID:X1 SN:42")
HARDWARE = x509.OtherName(x509.ObjectIdentifier("1.3.6.1.5.5.7.8.4"), b"\x30\x00")
DEVICES = {
    "a MAC address": ([], subject((NameOID.COMMON_NAME, "00:1A:2B:3C:4D:5E"))),
    "punctuation": ([], subject((NameOID.COMMON_NAME, 'Meter, "7" + x=y/z'), SERIAL)),
    "UTF-16": ([], subject((NameOID.COMMON_NAME, "Zähler 7", _ASN1Type.BMPString))),
    "a hardware module": ([HARDWARE], subject((NameOID.COMMON_NAME, "sensor"), SERIAL)),
    "no common name": ([URI("urn:dev:mac:1")], subject(SERIAL)),
    "an empty subject": ([URI("urn:dev:mac:1")], subject()),
}


@pytest.mark.parametrize("kind", DEVICES)
def test_a_device_is_known_by_its_name(serve, ca, kind):
    names, name = DEVICES[kind]
    common = name.get_attributes_for_oid(NameOID.COMMON_NAME)
    expected = (common or names)[0].value
    script = 'printf "%s\n%s" "$TLSSEP_PEER_NAME" "$TLSSEP_PEER_SUBJECT"'
    proxy = serve("--allow", expected, "--", "sh", "-c", script)
    tls = proxy.tls(peers.Client(ca, identity=ca.issue(*names, subject=name)))
    seen, seen_subject = read_all(tls).decode().split("\n")
    assert seen == expected
    has_serial = bool(name.get_attributes_for_oid(NameOID.SERIAL_NUMBER))
    assert ("serialNumber=PID:X1 SN:42" in seen_subject) == has_serial


NAMELESS = {
    "only a serial number": subject(SERIAL),
    "two common names": subject((NameOID.COMMON_NAME, "Users"), (NameOID.COMMON_NAME, "a.test")),
}


@pytest.mark.parametrize("kind", NAMELESS)
def test_a_device_with_no_name_passes_client_cert_alone(serve, link, accept, ca, other_ca, kind):
    device = peers.Client(ca, identity=ca.issue(subject=NAMELESS[kind]))
    proxy = serve("--client-cert", "--proxy-protocol", link.port)
    proxy.tls(device)
    inner = fields(read_proxy_header(accept())[1][12:])[0x20]
    assert inner[:5] == bytes([7, 0, 0, 0, 0]) and 0x22 not in fields(inner[5:])

    forged = peers.Client(ca, identity=other_ca.issue(subject=NAMELESS[kind]))
    strict = serve("--allow", "a.test", link.port)
    for refuser, client in (proxy, forged), (strict, device):
        with pytest.raises(ssl.SSLError, match="ALERT"):
            refuser.tls(client).recv(1)
    strict.wait_for("has no name|more than one common name")


def test_a_nameless_session_is_not_resumed_where_a_name_is_needed(link, init, ca, leaf):
    context = init(client_capath=ca.certpath, **leaf.as_server)
    device = peers.Client(ca, identity=ca.issue(subject=subject(SERIAL)))
    lenient = serving(context, tlssep.CLIENT_CERT | tlssep.NAMELESS)
    first, _ = link.succeeds(device, lenient)
    again = device.asking(session=first.session)
    assert link.succeeds(again, lenient)[0].resumed
    strict = serving(context, tlssep.CLIENT_CERT)
    link.server_refuses(again, strict, tlssep.Status.UNTRUSTED, "has no name")


def test_the_listener_verifies_a_name_apart_from_the_address(listen, link, accept, ca):
    plain = listen("--name", "db.test", f"127.0.0.1:{link.port}").plain()
    with peers.Server(ca.issue("db.test")).wrap(accept()) as tls:
        check_both_ways(plain, tls)
