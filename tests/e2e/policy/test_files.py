"""Certificate and key files as they are met in the field."""

import itertools
import os
import pty
import re
import select
import textwrap

import pytest
from cryptography.hazmat.primitives.asymmetric import x25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from app_process import App, app_command
from conversation import fails, ours, serving
from peers import Client, Server
from pki import Certificate
from support import run
from tlssep import Status


@pytest.fixture(scope="module")
def www(ca):
    """Two intermediates, so that a chain can be cut short or put out of order."""
    return ca.intermediate().intermediate().issue("a.test")


@pytest.fixture
def pair(tmp_path):
    """Gives the settings for files of these contents."""

    def pair(certificate, key):
        paths = {"certpath": tmp_path / "www.crt", "privkeypath": tmp_path / "www.key"}
        paths["certpath"].write_bytes(certificate)
        paths["privkeypath"].write_bytes(key)
        return paths

    return pair


@pytest.fixture
def presented(link, init, ca):
    """The chain that a server with these settings sends."""

    def presented(settings):
        context = init(capath=ca.certpath, **settings)
        context.check_identity()
        return link.succeeds(ours(context, "a.test"), serving(context))[0].peer_chain

    return presented


@pytest.fixture
def unusable(link, init, ca):
    """Init succeeds; the check and the handshake fail alike."""

    def unusable(settings, message):
        context = init(**settings)
        with fails(Status.IDENTITY, message):
            context.check_identity()
        link.server_refuses(Client(ca), serving(context), Status.IDENTITY, message)

    return unusable


def rewrap(pem, width):
    def body(match):
        return "\n".join(textwrap.wrap(match[0].replace("\n", ""), width)) + "\n"

    return re.sub(r"(?m)(^[^-\n]+\n)+", body, pem.decode()).encode()


DAMAGE_THAT_DOES_NOT_MATTER = {
    "CRLF": lambda pem: pem.replace(b"\n", b"\r\n"),
    "bare CR": lambda pem: pem.replace(b"\n", b"\r"),
    "one bare-CR block": lambda pem: pem.replace(
        b"\n", b"\r", pem.count(b"\n", 0, pem.index(b"-END")) + 1
    ),
    "no final newline": bytes.rstrip,
    "joined without newlines": lambda pem: pem.replace(b"-\n-", b"--"),
    "byte order mark": lambda pem: b"\xef\xbb\xbf" + pem,
    "a mark on each block": lambda pem: pem.replace(b"-----BEGIN", b"\xef\xbb\xbf-----BEGIN"),
    "indented": lambda pem: b"".join(b" \t " + line for line in pem.splitlines(True)),
    "trailing spaces": lambda pem: pem.replace(b"\n", b"  \n"),
    "blank lines": lambda pem: pem.replace(b"\n", b"\n\n"),
    "one long line": lambda pem: rewrap(pem, 100_000),
    "lines of 76": lambda pem: rewrap(pem, 76),
    "newlines turned into spaces": lambda pem: pem.replace(b"\n", b" "),
    "CRLF twice over": lambda pem: pem.replace(b"\n", b"\r\r\n"),
    "in a Markdown fence": lambda pem: b"```pem\n" + pem + b"```\n",
    "in quotes": lambda pem: b'"' + pem.rstrip() + b'"',
    "end-of-file marks": lambda pem: pem + b"\x1a\0",
    "text around": lambda pem: pem.replace(b"-----BEGIN", b"# caf\xe9 --\n-----BEGIN") + b"end\n",
}


@pytest.mark.parametrize("damage", DAMAGE_THAT_DOES_NOT_MATTER)
def test_every_block_loads(link, init, pair, ca, www, tmp_path, damage):
    change = DAMAGE_THAT_DOES_NOT_MATTER[damage]
    roots = [Certificate.root(ca.directory) for _ in range(3)]
    bundle = tmp_path / "bundle.pem"
    bundle.write_bytes(change(b"".join(root.pem for root in [ca, *roots])))
    context = init(capath=bundle, **pair(change(www.chain_pem), change(www.key_pem)))
    client = ours(context, "a.test")
    assert link.succeeds(client, serving(context))[0].peer_chain == www.chain_der
    for root in roots:
        link.succeeds(client, Server(root.issue("a.test")))


@pytest.mark.parametrize("key_first", [True, False])
def test_key_and_chain_in_one_file(presented, www, tmp_path, key_first):
    both = tmp_path / "both.pem"
    both.write_bytes(www.key_pem + www.chain_pem if key_first else www.chain_pem + www.key_pem)
    assert presented({"certpath": both, "privkeypath": both}) == www.chain_der


def test_chain_in_any_order_and_with_repeats(presented, pair, www):
    for order in [*itertools.permutations(www.chain), www.chain + www.chain[1:]]:
        assert presented(pair(b"".join(link.pem for link in order), www.key_pem)) == www.chain_der


def test_renewal_appended_to_the_old_certificate(presented, pair, ca):
    old = ca.issue("a.test", end=-60)
    new = ca.issue("a.test", key=old.key)
    assert presented(pair(old.pem + new.pem, old.key_pem)).startswith(new.der)


def test_anchor_that_is_commented_out(link, init, ca, other_ca, leaf, tmp_path):
    commented = b"".join(b"# " + line for line in ca.pem.splitlines(True))
    (tmp_path / "ca.pem").write_bytes(commented + other_ca.pem)
    client = ours(init(capath=tmp_path / "ca.pem"), "a.test")
    link.succeeds(client, Server(other_ca.issue("a.test")))
    link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "unknown CA")


def test_anchor_with_trust_settings(link, init, ca, leaf, tmp_path):
    for option in ("-addtrust", "-addreject"):
        run("openssl", "x509", option, "serverAuth", "-out", tmp_path / option, input=ca.pem)
    link.succeeds(ours(init(capath=tmp_path / "-addtrust"), "a.test"), Server(leaf))
    client = ours(init(capath=tmp_path / "-addreject"), "a.test")
    link.client_refuses(client, Server(leaf), Status.UNTRUSTED, "rejected")


def test_only_the_configured_chain_is_sent(link, init, ca, www, pair):
    context = init(capath=www.issuer.certpath, **pair(www.pem, www.key_pem))
    assert link.succeeds(ours(context, "a.test"), serving(context))[0].peer_chain == www.der


@pytest.mark.parametrize("key", ["p256", "same rsa"])
@pytest.mark.parametrize("encoding", [Encoding.PEM, Encoding.DER], ids=["PEM", "DER"])
def test_key_formats(presented, pair, ca, key, encoding):
    leaf = ca.issue("a.test", key=key)
    for form in (PrivateFormat.PKCS8, PrivateFormat.TraditionalOpenSSL):
        assert presented(pair(leaf.pem, leaf.key_bytes(encoding, form))) == leaf.der


def test_curve_parameters_before_the_key(presented, pair, www):
    parameters = run("openssl", "ecparam", "-name", "prime256v1").stdout
    key = parameters + www.key_bytes(form=PrivateFormat.TraditionalOpenSSL)
    assert presented(pair(www.chain_pem, key)) == www.chain_der


def test_der_certificates(link, init, presented, pair, ca, www, tmp_path):
    assert presented(pair(www.chain_der, www.key_pem)) == www.chain_der
    (tmp_path / "ca.der").write_bytes(ca.der)
    link.succeeds(ours(init(capath=tmp_path / "ca.der"), "a.test"), Server(www))


def pkcs12(identity, *options):
    files = ["-in", identity.certpath, "-inkey", identity.keypath]
    return run("openssl", "pkcs12", "-export", *files, *options).stdout


def test_output_of_pkcs12_nodes(presented, pair, www):
    archive = pkcs12(www, "-passout", "pass:")
    text = run("openssl", "pkcs12", "-nodes", "-passin", "pass:", input=archive).stdout
    assert b"Bag Attributes" in text
    assert presented(pair(text, text)) == www.chain_der


@pytest.mark.parametrize("options", [[], ["-legacy"]], ids=["current", "legacy"])
def test_pkcs12_is_named_with_the_conversion(unusable, pair, www, options):
    archive = pkcs12(www, "-passout", "pass:secret", *options)
    unusable(pair(archive, www.key_pem), r"www\.crt.*PKCS ?#12.*openssl pkcs12")
    unusable(pair(www.chain_pem, archive), r"www\.key.*PKCS ?#12.*openssl pkcs12")


@pytest.mark.parametrize("form", ["PEM", "DER"])
def test_pkcs7_bundle(presented, pair, www, form):
    bundle = run("openssl", "crl2pkcs7", "-nocrl", "-certfile", www.certpath, "-outform", form)
    assert presented(pair(bundle.stdout, www.key_pem)) == www.chain_der


@pytest.mark.parametrize(
    ("encoding", "form"),
    [
        (Encoding.PEM, PrivateFormat.PKCS8),
        (Encoding.PEM, PrivateFormat.TraditionalOpenSSL),
        (Encoding.DER, PrivateFormat.PKCS8),
    ],
    ids=["PKCS#8", "traditional", "DER"],
)
def test_encrypted_key_is_named_with_the_conversion(unusable, pair, www, encoding, form):
    key = www.key_bytes(encoding, form, b"secret")
    unusable(pair(www.chain_pem, key), r"www\.key.*encrypted.*openssl pkey")


def test_encrypted_key_leaves_the_terminal_alone(build, cleanup, configure, pair, www):
    config = configure(**pair(www.chain_pem, www.key_bytes(password=b"secret")))
    keyboard, terminal = pty.openpty()
    cleanup.callback(os.close, keyboard)
    cleanup.callback(os.close, terminal)
    os.write(keyboard, b"secret\n")
    assert select.select([keyboard], [], [], 30)[0]  # the echo
    # The first terminal that a session leader opens becomes its own.
    shell = ["setsid", "sh", "-c", 'exec "$@" 1<>"$0"', os.ttyname(terminal)]
    app = App([*shell, *app_command(build.library)], os.environ | config.env)
    cleanup.callback(app.close)
    with fails(Status.IDENTITY, "encrypted"):
        app.check_identity()
    assert os.read(keyboard, 100) == b"secret\r\n"
    assert os.read(terminal, 100) == b"secret\n"


def test_damaged_block_never_gives_a_shorter_chain(unusable, pair, www):
    leaf, first, second = (link.pem for link in www.chain)
    line = leaf.count(b"\n") + 1
    lines = first.splitlines(True)
    for damaged in (
        b"".join(lines[:3]),
        b"".join(lines[:2] + lines[3:]),
        b"".join([*lines[:2], b"*" + lines[2][1:], *lines[3:]]),
    ):
        for rest in (second, b""):
            unusable(pair(leaf + damaged + rest, www.key_pem), rf"www\.crt:{line}: ")


def test_wrong_contents(unusable, pair, ca, www):
    unusable(pair(b"", www.key_pem), r"www\.crt.*(empty|no certificate)")
    unusable(pair(www.chain_pem, b""), r"www\.key.*(empty|no private key)")
    unusable(pair(www.key_pem, www.chain_pem), r"www\.crt.*no certificate|www\.key.*no private key")
    unusable(pair(www.chain_pem, ca.key_pem), r"www\.key.*www\.crt|www\.crt.*www\.key")
    unusable(pair(www.chain_pem.decode().encode("utf-16"), www.key_pem), r"www\.crt.*UTF-16")


def test_each_wrong_file_is_named_with_its_cause(unusable, pair, ca, www):
    request = run("openssl", "req", "-new", "-key", www.keypath, "-subj", "/CN=a.test").stdout
    key_lines = www.key_pem.splitlines(True)
    for certificate, cause in [
        (request, " holds a certificate request"),
        (www.chain_der + b"junk", " has something else after"),
        (www.chain_pem[1:], r":\d+: .*BEGIN line is missing or damaged"),
        (www.chain_pem.replace(b"-----", "\u2014\u2013".encode()), ":1: .*BEGIN line"),
        (www.pem.replace(b"CERTIFICATE-----", b"CERTIFICATE", 1), ":1: the BEGIN line is damaged"),
        (www.key_pem.replace(b"PRIVATE KEY", b"CERTIFICATE"), ":1: .*not a valid certificate"),
        (www.chain_pem.replace(b"\n", b"\\n"), ":1: .*base64"),
        (www.chain_pem.replace(b"\n", b"\n> "), ":1: .*base64"),
        (b"".join(www.pem.splitlines(True)[1:-1]), " holds no certificate"),
        (b"<html>404</html>", " holds no certificate"),
    ]:
        unusable(pair(certificate, www.key_pem), rf"www\.crt{cause}")
    exchange_key = x25519.X25519PrivateKey.generate()
    for key, cause in [
        (www.key_bytes(form=PrivateFormat.OpenSSH), " is an OpenSSH key.*ssh-keygen"),
        (www.key_pem + ca.key_pem, rf":{len(key_lines) + 1}: a second private key"),
        (b"".join(key_lines[:2] + key_lines[3:]), " holds a private key that is damaged"),
        (run("openssl", "pkey", "-pubout", input=www.key_pem).stdout, " holds no private key"),
        (
            exchange_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
            " is not RSA",
        ),
    ]:
        unusable(pair(www.chain_pem, key), rf"www\.key{cause}")
    unusable(ca.issue("a.test", key="rsa1024").as_server, "too weak, with 1024 bits")


def test_own_certificate_out_of_its_dates_is_reported_and_left_to_the_peer(link, init, ca, syslog):
    expired, early = ca.issue("a.test", end=-60), ca.issue("a.test", start=3600)
    for identity, message in [
        (expired, f"{expired.certpath} expired on {expired.not_after:%Y-%m-%d}"),
        (early, f"{early.certpath} is not valid until {early.not_before:%Y-%m-%d}"),
    ]:
        context = init(**identity.as_server)
        with fails(Status.IDENTITY, message):
            context.check_identity()
        link.server_refuses(Client(ca), serving(context), Status.REFUSED, "our certificate")
        syslog.wait_for(message)


def test_what_is_no_file(unusable, www, tmp_path):
    (tmp_path / "dangling").symlink_to("absent")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "directory").mkdir()
    os.mkfifo(tmp_path / "fifo")
    for name, cause in [
        ("absent", "No such file"),
        ("dangling", "link to a file that does not exist"),
        ("loop", "links"),
        ("directory", "regular|directory"),
        ("fifo", "regular"),
    ]:
        unusable(www.as_server | {"privkeypath": tmp_path / name}, f"{name}.*({cause})")
    unusable(www.as_server | {"privkeypath": "/x" * 3000}, "cannot read /x/x")


def test_chain_limit(presented, unusable, ca):
    issuer = ca
    for _ in range(15):
        issuer = issuer.intermediate()
    longest = issuer.issue("a.test")
    assert presented(longest.as_server) == longest.chain_der
    unusable(issuer.intermediate().issue("a.test").as_server, r"\b16\b")
    unusable(ca.issue(*(f"{'x' * 50}{n}.test" for n in range(1200))).as_server, "64 KiB|large")


def test_chain_with_a_weak_issuer_is_not_sent(link, init, ca):
    server = serving(init(**ca.intermediate(key="rsa1024").issue("a.test").as_server))
    link.server_refuses(Client(ca), server, Status.IDENTITY, "cannot use our certificate.*small")


def test_unusable_client_identity_is_no_reason_to_go_without(link, init, ca, leaf, pair):
    paths = {f"client_{key}": path for key, path in pair(leaf.pem, ca.key_pem).items()}
    client = ours(init(capath=ca.certpath, **paths), "a.test")
    link.client_refuses(client, Server(leaf, client_ca=ca), Status.IDENTITY, r"www\.key")


def test_unusable_anchors_fail_only_their_handshakes(link, init, ca, leaf, tmp_path):
    (tmp_path / "empty.pem").touch()
    (tmp_path / "unhashed").mkdir()
    (tmp_path / "unhashed/ca.pem").write_bytes(ca.pem)
    (tmp_path / "cut.pem").write_bytes(ca.pem + ca.pem[:200])
    for name, cause in [
        ("absent", "No such file"),
        ("empty.pem", "empty|no cert"),
        ("cut.pem", "END"),
        ("unhashed", "openssl rehash"),
    ]:
        stanza = {"host": "a.test", "capath": tmp_path / name}
        context = init(capath=ca.certpath, programs=[stanza])
        link.client_refuses(
            ours(context, "a.test"), Server(leaf), Status.CONFIG, f"{name}.*({cause})"
        )
        link.succeeds(ours(context, "localhost"), Server(leaf))
