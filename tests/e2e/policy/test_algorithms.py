"""min_version, ciphers and key_exchange narrow the system's policy, and nothing widens it."""

import re
import ssl

import pytest

from conversation import GREETING, fails, ours, serving
from peers import Client, Server
from support import run
from tlssep import Status

AES128 = "ECDHE-ECDSA-AES128-GCM-SHA256"
AES256 = "ECDHE-ECDSA-AES256-GCM-SHA384"

STRICTER = f"""
[openssl_init]
ssl_conf = stricter_ssl
[stricter_ssl]
system_default = stricter
[stricter]
SignatureAlgorithms = ECDSA+SHA256
Groups = P-384:P-256
CipherString = {AES256}
Ciphersuites = TLS_AES_256_GCM_SHA384
"""


@pytest.fixture(params=["client", "server"])
def against(request, link, init, ca, leaf):
    """against(policy)(peer's options) gives our outcome, with us on either side."""

    def against(identity=leaf, **policy):
        context = init(capath=ca.certpath, **identity.as_server, **policy)
        if request.param == "client":
            return lambda **peer: link.meet(ours(context, "a.test"), Server(identity, **peer))[0]
        return lambda **peer: link.meet(Client(ca, **peer), serving(context))[1]

    return against


def nothing_in_common(outcome):
    """A server says so itself; a client hears it as an alert."""
    assert outcome.received == b""
    assert outcome.error.status in (Status.PROTOCOL, Status.REFUSED), str(outcome.error)
    return re.search("version|cipher|group|key share|handshake failure", outcome.error.detail)


def test_min_version(against):
    meet = against(min_version="1.3")
    assert meet(version="1.3").ok
    assert nothing_in_common(meet(version="1.2"))


def test_newest_version_is_preferred(against):
    assert against(min_version="1.2")().version == "TLSv1.3"


@pytest.mark.parametrize("spelling", [AES128, "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"])
def test_tls12_cipher(against, spelling):
    meet = against(ciphers=spelling)
    assert meet().cipher == "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
    assert nothing_in_common(meet(version="1.2", ciphers=AES256))
    assert nothing_in_common(meet(version="1.3"))


def test_tls13_cipher(against):
    meet = against(ciphers="TLS_CHACHA20_POLY1305_SHA256")
    assert meet().cipher == "TLS_CHACHA20_POLY1305_SHA256"
    assert nothing_in_common(meet(version="1.2"))


def test_key_exchange(against, version):
    meet = against(key_exchange=["P-384", "P-256"])
    assert meet(version=version, group="prime256v1").group in ("secp256r1", "P-256")
    assert nothing_in_common(meet(version=version, group="secp521r1"))


def test_key_exchange_is_best_first(link, init, ca, leaf):
    for groups, best in [(["X25519", "P-384"], "x25519"), (["P-384", "X25519"], "secp384r1")]:
        context = init(capath=ca.certpath, key_exchange=groups, **leaf.as_server)
        assert link.succeeds(ours(context, "a.test"), serving(context))[0].group == best


def test_floor_is_forward_secrecy_and_aead(against, ca):
    meet = against(ca.issue("a.test", key="same rsa"))
    assert meet(version="1.2", ciphers="ECDHE-RSA-AES128-GCM-SHA256").ok
    for weak in ("AES128-GCM-SHA256", "ECDHE-RSA-AES128-SHA256", "ECDHE-RSA-AES256-SHA"):
        assert nothing_in_common(meet(version="1.2", ciphers=weak))


def test_server_never_chooses_dhe(link, init, ca):
    """OpenSSL 4 would, for a client that names a finite-field group."""
    context = init(**ca.issue("a.test", key="same rsa").as_server)
    priority = "NONE:+VERS-TLS1.2:+DHE-RSA:+ECDHE-RSA:+AES-128-GCM:+AEAD:+SIGN-ALL:+COMP-NULL"
    priority += ":+GROUP-FFDHE2048:+GROUP-SECP256R1"
    if b"TLS_DHE_RSA" not in run("gnutls-cli", "--list", "--priority", priority).stdout:
        pytest.skip("the system's policy has no DHE")
    served = link.serve(serving(context))
    words = ["--priority", priority, "--x509cafile", ca.certpath, "--verify-hostname", "a.test"]
    run("gnutls-cli", *words, "--port", link.port, "127.0.0.1", input=GREETING)
    assert served.result().cipher == "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("min_version", "1.1"),
        ("ciphers", "AES128-GCM-SHA256"),
        ("ciphers", "ECDHE-ECDSA-AES128-SHA"),
        ("ciphers", "ALL:@SECLEVEL=0"),
        ("ciphers", "NO-SUCH-SUITE"),
        ("key_exchange", "no-such-group"),
        ("key_exchange", "P-256:P-384"),
    ],
)
def test_setting_cannot_go_below_the_floor(init, setting, value):
    with fails(Status.CONFIG, rf"\.cfg:2: .*({setting}|{value})"):
        init(**{setting: value})


class TestStricterSystem:
    """The install's namespace sees an OpenSSL configuration with a few more restrictions."""

    @pytest.fixture
    def restrict(self, install, cleanup):
        path = install.outside("/etc/ssl/openssl.cnf")
        original = path.read_text()
        cleanup.callback(path.write_text, original)
        return lambda *lines: path.write_text(original + STRICTER + "\n".join(lines) + "\n")

    def client(self, install, ca, **policy):
        install.configure(capath=install.anchor(ca), **policy)
        return install.app("alice").client("a.test")

    def test_min_version_is_not_lowered(self, link, install, restrict, ca, leaf):
        restrict("MinProtocol = TLSv1.3")
        client = self.client(install, ca, min_version="1.2")
        link.succeeds(client, Server(leaf, "1.3"))
        assert nothing_in_common(link.meet(client, Server(leaf, "1.2"))[0])

    def test_cipher_is_not_brought_back(self, link, install, restrict, ca, leaf):
        restrict()
        tls13 = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384"]
        for policy in ({}, {"ciphers": [AES128, AES256, *tls13]}):
            client = self.client(install, ca, **policy)
            link.succeeds(client, Server(leaf, "1.2", ciphers=AES256))
            assert nothing_in_common(link.meet(client, Server(leaf, "1.2", ciphers=AES128))[0])
            server = Server(leaf, "1.3")
            server.context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
            assert link.succeeds(client, server)[0].cipher == "TLS_AES_256_GCM_SHA384"

    def test_nothing_left_is_an_error(self, link, install, restrict, ca, leaf):
        restrict()
        for policy, message in [
            ({"ciphers": AES128}, "suite"),
            ({"key_exchange": "P-521"}, "group"),
        ]:
            client = self.client(install, ca, **policy)
            link.client_refuses(
                client, Server(leaf), Status.CONFIG, f"no {message} that the system"
            )

    def test_a_system_that_allows_nothing_fails_init(self, install, restrict, ca):
        restrict("MaxProtocol = TLSv1.1")
        with fails(Status.CONFIG, "no suite that the system"):
            self.client(install, ca)

    def test_group_is_not_brought_back(self, link, install, restrict, ca, leaf):
        restrict()
        for policy in ({}, {"key_exchange": ["P-521", "P-384"]}):
            client = self.client(install, ca, **policy)
            link.succeeds(client, Server(leaf, "1.3", group="secp384r1"))
            assert nothing_in_common(link.meet(client, Server(leaf, "1.3", group="secp521r1"))[0])
