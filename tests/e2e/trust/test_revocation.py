"""CRLs, staples that we check, and staples that we send."""

import re
import select
import socket

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import ocsp
from cryptography.x509.oid import AuthorityInformationAccessOID

import pki
from conversation import explain, fails, ours, serving
from peers import Client, Server, s_server
from pki import DAY
from support import outlive, replace, run, wait_until
from tlssep import CLIENT_CERT, OPTIONAL_CERT, Info, Status

MUST_STAPLE = [(x509.TLSFeature([x509.TLSFeatureType.status_request]), False)]


@pytest.fixture
def saved(tmp_path):
    def saved(data, name="list.crl"):
        replace(tmp_path / name, data)
        return tmp_path / name

    return saved


@pytest.fixture(params=["server", "client"])
def judge(request, link, init, ca, leaf, saved):
    """judge(crl, ...)(identity) gives our outcome with a peer that has this identity."""

    def judge(*lists):
        paths = [saved(data, f"{number}.crl") for number, data in enumerate(lists)]
        if request.param == "server":
            client = ours(init(capath=ca.certpath, crlpath=paths), "a.test")
            return lambda identity, version=None: link.meet(client, Server(identity, version))[0]
        context = init(client_capath=ca.certpath, client_crlpath=paths, **leaf.as_server)
        server = serving(context, OPTIONAL_CERT)
        return lambda identity, version=None: link.meet(Client(ca, version, identity), server)[1]

    return judge


def refused(outcome, message, status=Status.UNTRUSTED):
    assert outcome.received == b""
    with fails(status, message):
        if outcome.error:
            raise outcome.error


class TestCrl:
    def test_listed_certificate_is_refused(self, judge, ca, leaf, version):
        revoked = ca.issue("a.test")
        meet = judge(ca.crl(revoked))
        assert meet(leaf, version).ok
        refused(meet(revoked, version), "is revoked$")

    def test_list_must_be_there_current_and_signed(self, judge, ca, other_ca, leaf):
        refused(judge(other_ca.crl())(leaf), "unable to get certificate CRL")
        refused(judge(ca.crl(start=-2 * DAY, end=-60))(leaf), "CRL has expired")
        refused(judge(ca.crl(start=3600))(leaf), "CRL is not yet valid")
        refused(judge(ca.crl(signer=other_ca.key))(leaf), "CRL signature")

    def test_cas_further_up_are_checked_if_they_have_one(self, judge, ca, other_ca):
        issuer = ca.intermediate()
        leaf = issuer.issue("a.test")
        assert judge(issuer.crl())(leaf).ok
        assert judge(issuer.crl(), ca.crl())(leaf).ok
        refused(judge(ca.crl())(leaf), "CRL")
        refused(judge(issuer.crl(), ca.crl(issuer))(leaf), "is revoked$")
        refused(judge(issuer.crl(), ca.crl(start=-2 * DAY, end=-60))(leaf), "CRL")
        refused(judge(issuer.crl(), ca.crl(signer=other_ca.key))(leaf), "CRL")

    def test_newest_list_counts(self, judge, ca, leaf):
        old, new = ca.crl(start=-2 * DAY), ca.crl(leaf)
        for data in (old + new, new + old):
            refused(judge(data)(leaf), "is revoked$")

    def test_as_people_save_them(self, judge, ca, other_ca, leaf):
        revoked = ca.issue("a.test")
        pem = other_ca.crl() + ca.crl(revoked)
        for data in (
            ca.crl(revoked, encoding=Encoding.DER),
            b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"),
            pem.replace(b"-\n-", b"--").rstrip(),
            ca.pem + b"Revoked in January:\n" + pem,
        ):
            meet = judge(data)
            assert meet(leaf).ok
            refused(meet(revoked), "is revoked$")

    def test_unusable_file_fails_the_handshake(self, judge, ca, leaf):
        for data, cause in [
            (b"", "empty"),
            (ca.pem, "no CRL"),
            (ca.crl() + ca.crl()[:99], "END"),
            (ca.pem.replace(b"CERTIFICATE", b"X509 CRL"), "not a valid CRL"),
        ]:
            refused(judge(ca.crl(), data)(leaf), rf"1\.crl.*{cause}", Status.CONFIG)

    def test_large_list(self, judge, ca, leaf):
        builder = x509.CertificateRevocationListBuilder(
            ca.subject,
            ca.x509.not_valid_before,
            ca.x509.not_valid_after,
            revoked_certificates=[
                x509.RevokedCertificateBuilder(serial, ca.x509.not_valid_before).build()
                for serial in [*range(1 << 150, (1 << 150) + 30_000), leaf.x509.serial_number]
            ],
        )
        meet = judge(builder.sign(ca.key, hashes.SHA256()).public_bytes(Encoding.DER))
        assert meet(ca.issue("a.test")).ok
        refused(meet(leaf), "is revoked$")

    def test_each_side_has_its_own(self, link, init, ca, leaf, saved):
        both = {"capath": ca.certpath, "client_capath": ca.certpath, **leaf.as_server}
        path = saved(ca.crl(leaf))
        link.succeeds(ours(init(client_crlpath=path, **both), "a.test"), Server(leaf))
        link.succeeds(Client(ca, identity=leaf), serving(init(crlpath=path, **both), CLIENT_CERT))

    def test_revocation_is_not_outvoted(self, link, init, ca, leaf, saved):
        policy = {"verification": ["ca", "pin"], "enough": 1, "pins": leaf.pin}
        context = init(capath=ca.certpath, crlpath=saved(ca.crl(leaf)), **policy)
        link.client_refuses(ours(context, "a.test"), Server(leaf), Status.UNTRUSTED, "is revoked$")
        assert explain(link, context, Server(leaf)).votes["revocation"] == "veto"

    def test_revoked_key_cannot_come_back_without_an_issuer(self, link, init, ca, leaf, saved):
        stanza = {"host": "own.test", "crlpath": []}
        top = {"verification": "pin", "pins": leaf.pin, "crlpath": saved(ca.crl(leaf))}
        context = init(programs=[stanza], **top)
        rewrapped = Server(pki.Certificate(ca.directory, "a.test", "own.test", key=leaf.key))
        for server, message in [(Server(leaf), "is revoked$"), (rewrapped, "without an issuer")]:
            link.client_refuses(ours(context, "a.test"), server, Status.UNTRUSTED, message)
        link.succeeds(ours(context, "own.test"), rewrapped)

    def test_no_session_outlives_a_list(self, link, init, ca, leaf, saved):
        """One list is replaced, one removed, and one runs out."""

        def primed(name, data):
            path = saved(data, name)
            policy = {"capath": ca.certpath, "crlpath": path}
            policy |= {f"client_{name}": value for name, value in policy.items()}
            context = init(**policy, **leaf.as_server)
            client, server = ours(context, "a.test"), Server(leaf)
            gate, visitor = serving(context, CLIENT_CERT), Client(ca, identity=leaf)
            link.succeeds(client, server)
            visitor = visitor.asking(session=link.succeeds(visitor, gate)[0].session)
            assert link.succeeds(client, server)[1].resumed
            assert link.succeeds(visitor, gate)[0].resumed
            return client, server, visitor, gate

        replaced, removed = primed("replaced", ca.crl()), primed("removed", ca.crl())
        saved(ca.crl(leaf), "replaced").with_name("removed").unlink()
        lapsed = outlive(lambda life: primed(f"lasts-{life}", ca.crl(end=life)))

        for (client, server, visitor, gate), status, message in [
            (replaced, Status.UNTRUSTED, "is revoked$"),
            (removed, Status.CONFIG, "No such file"),
            (lapsed, Status.UNTRUSTED, "CRL has expired"),
        ]:
            link.client_refuses(client, server, status, message)
            link.server_refuses(visitor, gate, status, message)


def test_no_url_is_fetched(link, init, ca, saved):
    with socket.create_server(("127.0.0.1", 0)) as web:
        url = x509.UniformResourceIdentifier(f"http://127.0.0.1:{web.getsockname()[1]}/")
        kinds = [AuthorityInformationAccessOID.OCSP, AuthorityInformationAccessOID.CA_ISSUERS]
        extensions = [
            (
                x509.AuthorityInformationAccess([x509.AccessDescription(k, url) for k in kinds]),
                False,
            ),
            (x509.CRLDistributionPoints([x509.DistributionPoint([url], None, None, None)]), False),
        ]
        leaf = ca.intermediate().issue("a.test", extensions=extensions)
        client = ours(init(capath=ca.certpath), "a.test")
        link.succeeds(client, Server(leaf))
        strict = ours(init(capath=ca.certpath, crlpath=saved(ca.crl())), "a.test")
        link.client_refuses(strict, Server(leaf), Status.UNTRUSTED, "CRL")
        link.client_refuses(client, Server(leaf.sending()), Status.UNTRUSTED, "incomplete chain")
        assert not select.select([web], [], [], 0)[0]


class TestStaple:
    @pytest.fixture
    def stapler(self, cleanup, init, ca, saved):
        """stapler(identity)(staple) dials an s_server that sends it, and gives the connection."""

        def stapler(identity, version="1.3", resuming=False, **policy):
            arguments = ["-status_file", saved(b"", "staple"), f"-tls{version.replace('.', '_')}"]
            arguments += [] if resuming else ["-no_ticket", "-no_cache", "-num_tickets", "0"]
            if identity.issuer.issuer:
                arguments += ["-cert_chain", identity.issuer.certpath]
            port = cleanup.enter_context(s_server(identity, *arguments))
            context = init(capath=ca.certpath, **policy)

            def dial(staple):
                saved(staple, "staple")
                with context.dial("127.0.0.1", port, expected_name="a.test") as connection:
                    connection.write(b"ab\n")
                    assert connection.read() == b"ba\n"
                    return connection.info(Info.RESUMED)

            return dial

        return stapler

    @pytest.mark.parametrize("depth", ["root", "intermediate"])
    def test_signed_answers(self, stapler, ca, version, depth):
        issuer = ca if depth == "root" else ca.intermediate()
        leaf = issuer.issue("a.test", extensions=MUST_STAPLE)
        dial = stapler(leaf, version)

        dial(leaf.staple())
        dial(leaf.staple(digest=hashes.SHA256))
        dial(leaf.staple(responder=issuer.issue(purposes=[pki.OCSP_SIGNING])))
        dial(leaf.staple(start=-6 * DAY, end=None))
        dial(leaf.staple(start=-20 * DAY))

        leaf = issuer.issue("a.test")
        dial = stapler(leaf, version)
        for staple, message in [
            (leaf.staple("REVOKED"), "is revoked$"),
            (leaf.staple("REVOKED", start=-90 * DAY, end=-80 * DAY), "is revoked$"),
            (leaf.staple("UNKNOWN"), "is unknown$"),
        ]:
            with fails(Status.UNTRUSTED, message):
                dial(staple)

    @pytest.mark.parametrize("depth", ["root", "intermediate"])
    def test_useless_staple_counts_as_none(self, stapler, ca, other_ca, version, depth):
        issuer = ca if depth == "root" else ca.intermediate()
        ordinary, strict = issuer.issue("a.test"), issuer.issue("a.test", extensions=MUST_STAPLE)

        dial = stapler(ordinary, version)
        for staple, _ in useless_staples(ordinary, other_ca):
            dial(staple)
        dial = stapler(strict, version)
        for staple, message in useless_staples(strict, other_ca):
            with fails(Status.UNTRUSTED, f"{message}.*must-staple"):
                dial(staple)

    def test_revocation_is_not_outvoted(self, stapler, leaf):
        dial = stapler(leaf, verification=["ca", "pin"], enough=1, pins=leaf.pin)
        with fails(Status.UNTRUSTED, "is revoked$"):
            dial(leaf.staple("REVOKED"))

    def test_checked_under_a_pin_alone(self, stapler, ca):
        leaf = ca.intermediate().issue("a.test")
        dial = stapler(leaf, verification="pin", pins=leaf.pin)
        dial(leaf.staple())
        with fails(Status.UNTRUSTED, "is revoked$"):
            dial(leaf.staple("REVOKED"))

    def test_must_staple(self, link, init, stapler, ca, version):
        leaf = ca.issue("a.test", extensions=MUST_STAPLE)
        stapler(leaf, version)(leaf.staple())
        client = ours(init(capath=ca.certpath), "a.test")
        link.client_refuses(client, Server(leaf, version), Status.UNTRUSTED, "staple")

    def test_must_staple_needs_the_issuer(self, stapler, other_ca):
        leaf = other_ca.issue("a.test", extensions=MUST_STAPLE)
        with fails(Status.UNTRUSTED, "without the issuer"):
            stapler(leaf, verification="pin", pins=leaf.pin)(leaf.staple())

    def test_no_session_outlives_its_staple(self, stapler, leaf):
        dial = stapler(leaf, resuming=True)

        def prepare(life):
            staple = leaf.staple(end=life)
            assert [dial(staple) for _ in range(2)][-1] == "yes"

        outlive(prepare)
        with fails(Status.UNTRUSTED, "is revoked$"):
            dial(leaf.staple("REVOKED"))


def useless_staples(leaf, other_ca):
    """Responses that prove nothing about this leaf, each with its fault."""
    issuer = leaf.issuer
    sibling = issuer.issue("a.test")
    signing = {"purposes": [pki.OCSP_SIGNING]}
    failure = ocsp.OCSPResponseBuilder.build_unsuccessful(ocsp.OCSPResponseStatus.TRY_LATER)
    dates, signature = "not current", "not signed by"
    return [
        (leaf.staple(start=-2 * DAY, end=-3600), dates),
        (leaf.staple("UNKNOWN", start=-2 * DAY, end=-3600), dates),
        (leaf.staple(start=3600), dates),
        (leaf.staple(start=-8 * DAY, end=None), dates),
        (sibling.staple("REVOKED"), "another certificate"),
        (leaf.staple("REVOKED", responder=sibling), signature),
        (leaf.staple(responder=leaf), signature),
        (leaf.staple(responder=other_ca.issue(**signing)), signature),
        (leaf.staple(responder=issuer.issue(end=-60, **signing)), signature),
        (leaf.staple(responder=issuer.intermediate().issue(**signing)), signature),
        (flip_last(leaf.staple()), signature),
        (failure.public_bytes(Encoding.DER), "not a successful"),
    ]


def flip_last(data):
    return data[:-1] + bytes([data[-1] ^ 1])


class TestStapling:
    @pytest.fixture
    def stapled(self, link, ca):
        """The serial number that s_client sees a staple for, or None."""

        def stapled(context, *arguments):
            served = link.serve(serving(context))
            command = ["openssl", "s_client", "-status", "-ign_eof", "-CAfile", ca.certpath]
            output = run(*command, *arguments, "-connect", f"127.0.0.1:{link.port}").stdout
            assert served.result().error is None
            serial = re.search(rb"Serial Number: (\w+)", output)
            return serial and int(serial[1], 16)

        return stapled

    def test_each_identity_sends_its_own(self, init, stapled, ca, leaf, saved, version):
        edwards, shop = ca.issue("a.test", key="ed25519"), ca.issue("shop.test")
        identities = [
            {"ocsppath": saved(edwards.staple(), "edwards"), **edwards.as_server},
            {"hosts": "shop.test", "ocsppath": saved(shop.staple(), "shop"), **shop.as_server},
            {"hosts": "bare.test", **ca.issue("bare.test").as_server},
        ]
        context = init(ocsppath=saved(leaf.staple()), identities=identities, **leaf.as_server)
        tls = f"-tls{version.replace('.', '_')}"
        assert stapled(context, tls, "-sigalgs", "ECDSA+SHA256") == leaf.x509.serial_number
        assert stapled(context, tls, "-sigalgs", "ed25519") == edwards.x509.serial_number
        assert stapled(context, tls, "-servername", "shop.test") == shop.x509.serial_number
        assert stapled(context, tls, "-servername", "bare.test") is None

    def test_unfit_response_is_logged_and_left_out(self, init, stapled, ca, leaf, saved, syslog):
        for path in (
            saved(leaf.staple(start=-2 * DAY, end=-3600), "stale"),
            saved(ca.issue("a.test").staple(), "foreign"),
            saved(leaf.staple()[:-9], "cut"),
            saved(b"", "empty"),
            saved(b"").with_name("absent"),
        ):
            assert stapled(init(ocsppath=path, **leaf.as_server)) is None, path.name
            syslog.wait_for(str(path))

    def test_response_is_renewed_and_satisfies_must_staple(self, link, init, ca, saved):
        leaf = ca.issue("a.test", extensions=MUST_STAPLE)
        path = saved(leaf.staple(start=-2 * DAY, end=-3600))
        context = init(capath=ca.certpath, ocsppath=path, **leaf.as_server)
        client, server = ours(context, "a.test"), serving(context)
        link.client_refuses(client, server, Status.UNTRUSTED, "staple")
        assert explain(link, context, server).votes == {"ca": "pass", "revocation": "veto"}
        replace(path, leaf.staple())
        wait_until(lambda: link.meet(client, server)[0].ok, "the new response")
        assert explain(link, context, server).votes == {"ca": "pass", "revocation": "pass"}


@pytest.mark.parametrize("method", ["pin", "first-use"])
def test_a_stolen_key_cannot_be_its_own_issuer(init, link, ca, leaf, tmp_path, method):
    (tmp_path / "crl").write_bytes(ca.crl(leaf))
    pins = {"pins": [leaf.pin]} if method == "pin" else {}
    context = init(verification=[method], crlpath=tmp_path / "crl", **pins)
    again = pki.Certificate(tmp_path, "a.test", key=leaf.key, ca=True)
    again.sending(pki.Certificate(tmp_path, key=leaf.key, ca=True, subject=again.subject))
    link.client_refuses(
        ours(context, "a.test"), Server(again), Status.UNTRUSTED, "cannot tell whether"
    )


def test_a_programs_ca_does_not_waive_the_policys_crl(init, link, ca, leaf, tmp_path):
    (tmp_path / "crl").write_bytes(ca.crl(leaf))
    context = init(verification=["pin"], pins=[leaf.pin], crlpath=tmp_path / "crl")
    again = pki.Certificate(tmp_path, "a.test", key=leaf.key)
    client = ours(context, "a.test", ca=again.pem)
    link.client_refuses(client, Server(again), Status.UNTRUSTED, "without an issuer")
