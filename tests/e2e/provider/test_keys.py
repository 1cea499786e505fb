"""Programs on OpenSSL load a key reference, and make handshakes with it and nothing else."""

import contextlib
import socket
import subprocess
import sys
import types

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

import peers
import references
from support import run, wait_until

ALL_SIGNATURES = "ECDSA+SHA256:ECDSA+SHA384:RSA-PSS+SHA256:ed25519:ed448"

# Python loads with SSL_CTX_use_PrivateKey_file, and the openssl command with OSSL_STORE.
PYTHON_SERVER = """
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(*sys.argv[2:])
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with context.wrap_socket(listener.accept()[0], server_side=True) as tls:
        tls.recv(1)
"""


def signing(identity):
    return identity.as_server | {"signing": True}


def presented(ca, port, version=None, ciphers=None):
    client = peers.Client(ca, version, ciphers=ciphers)
    with client.wrap(socket.create_connection(("127.0.0.1", port))) as tls:
        return tls.getpeercert(binary_form=True)


@contextlib.contextmanager
def python_server(env, *files):
    with peers.reserved_port() as port:
        with peers.daemon([sys.executable, "-c", PYTHON_SERVER, port, *files], port, env=env):
            yield port


@pytest.fixture
def s_server(openssl_command, cleanup, tmp_path):
    """s_server(setup, certificate, ...) gives the port. Its errors go to tmp_path/errors."""

    def s_server(setup, certificate, *options):
        port = cleanup.enter_context(peers.reserved_port())
        command = [openssl_command, "s_server", "-www", "-accept", f"127.0.0.1:{port}"]
        command += ["-cert", certificate.certpath, "-key", setup.reference, *options]
        errors = cleanup.enter_context(open(tmp_path / "errors", "w"))
        popen = {"env": setup.env, "stdout": subprocess.DEVNULL, "stderr": errors}
        cleanup.enter_context(peers.daemon(command, port, **popen))
        return port

    return s_server


@pytest.mark.parametrize("key", ["p256", "p384", "same rsa", "ed25519", "ed448"])
def test_a_server_signs_with_each_type_of_key(provider, s_server, ca, key):
    identity = ca.issue("a.test", key=key)
    port = s_server(provider(**signing(identity)), identity, "-sigalgs", ALL_SIGNATURES)
    for version in ("1.2", "1.3"):
        client = ["openssl", "s_client", "-connect", f"127.0.0.1:{port}", "-CAfile", ca.certpath]
        client += ["-verify_return_error", "-sigalgs", ALL_SIGNATURES]
        output = run(*client, f"-tls{version.replace('.', '_')}").stdout
        assert identity.pem in output and f"New, TLSv{version}".encode() in output


def test_rsa_also_signs_with_the_old_padding(provider, s_server, ca):
    identity = ca.issue("a.test", key="same rsa")
    port = s_server(provider(**signing(identity)), identity, "-sigalgs", "RSA+SHA384")
    assert presented(ca, port, "1.2") == identity.der


def test_a_key_that_is_only_for_pss_signs(provider, s_server, tmp_path):
    identity = types.SimpleNamespace(certpath=tmp_path / "cert", keypath=tmp_path / "key")
    request = "req -x509 -noenc -subj /CN=a.test -newkey rsa-pss -addext basicConstraints=CA:false"
    run("openssl", *request.split(), "-out", identity.certpath, "-keyout", identity.keypath)
    setup = provider(certpath=identity.certpath, privkeypath=identity.keypath, signing=True)
    client = ["openssl", "s_client", "-connect", f"127.0.0.1:{s_server(setup, identity)}"]
    assert b"New, TLSv1.3" in run(*client).stdout


@pytest.mark.parametrize("layout", ["chain, key", "key, chain", "text, chain, key with CRLF"])
def test_one_file_holds_the_chain_and_the_reference(provider, ca, layout):
    identity = ca.intermediate().issue("a.test")
    setup = provider(**signing(identity))
    reference = setup.reference.read_bytes()
    parts = {"chain": identity.chain_pem, "key": reference, "text": b"Some words\n"}
    parts["key with CRLF"] = reference.replace(b"\n", b"\r\n")
    setup.reference.write_bytes(b"".join(parts[name] for name in layout.split(", ")))

    with python_server(setup.env, setup.reference) as port:
        assert presented(ca, port) == identity.der
    public = setup.openssl("pkey", "-in", setup.reference, "-pubout", "-outform", "DER").stdout
    assert public == identity.spki


def test_a_reference_selects_its_profile_and_identity(provider, ca, leaf):
    named = ca.issue("b.test")
    stanza = {"profile": "web", "identities": [signing(named) | {"name": "b"}]}
    setup = provider(references.der("web", "b"), **signing(leaf), programs=[stanza])
    with python_server(setup.env, named.certpath, setup.reference) as port:
        assert presented(ca, port) == named.der


def test_a_client_signs(provider, ca, leaf, version):
    identity = ca.issue("client.test")
    setup = provider(references.der(client=True), **identity.as_client, signing=True)
    demand = ["-Verify", "1", "-verify_return_error", "-CAfile", ca.certpath, "-www"]
    with peers.reserved_port() as port:
        server = ["openssl", "s_server", "-accept", f"127.0.0.1:{port}", *demand]
        with peers.daemon([*server, "-cert", leaf.certpath, "-key", leaf.keypath], port):
            client = ["s_client", "-quiet", "-connect", f"127.0.0.1:{port}"]
            client += ["-cert", identity.certpath, "-key", setup.reference]
            page = setup.openssl(
                *client, f"-tls{version.replace('.', '_')}", input=b"GET /\r\n\r\n"
            )
    assert identity.pem in page.stdout


@pytest.mark.parametrize(
    "command",
    [
        "req -new -subj /CN=a.test -key",
        "req -x509 -subj /CN=a.test -key",
        "dgst -sha256 -sign",
        "pkeyutl -sign -inkey",
        "pkeyutl -sign -rawin -in provider.cnf -digest sha256 -inkey",
    ],
)
def test_it_signs_nothing_but_handshakes(provider, ca, command):
    setup = provider(**signing(ca.issue("a.test", key="same rsa")))
    result = setup.openssl(*command.split(), setup.reference, input=b"x" * 32, check=False)
    assert b"the keeper signs only TLS handshakes" in result.stderr
    assert result.returncode != 0 and not result.stdout


def test_rsa_key_transport_is_refused(provider, s_server, ca, tmp_path):
    identity = ca.issue("a.test", key="same rsa")
    port = s_server(provider(**signing(identity)), identity, "-cipher", "ALL")
    with pytest.raises(OSError):
        presented(ca, port, "1.2", "AES128-GCM-SHA256")
    wait_until(lambda: "never decrypts" in (tmp_path / "errors").read_text(), "the cause")
    assert presented(ca, port, "1.2") == identity.der


def test_the_key_cannot_be_written_out(provider, leaf):
    setup = provider(**signing(leaf))
    result = setup.openssl("pkey", "-in", setup.reference, check=False)
    assert result.returncode != 0 and not result.stdout


def test_another_certificate_does_not_match(provider, ca, leaf):
    setup = provider(**signing(leaf))
    arguments = [0, ca.issue("a.test").certpath, setup.reference]
    result = run(sys.executable, "-c", PYTHON_SERVER, *arguments, env=setup.env, check=False)
    assert result.returncode != 0 and b"KEY_VALUES_MISMATCH" in result.stderr


def test_a_key_under_the_label_of_a_reference_is_refused(provider, leaf):
    setup = provider(leaf.key_bytes(Encoding.DER))
    result = setup.openssl("pkey", "-in", setup.reference, "-pubout", check=False)
    assert result.returncode == 1 and b"this is no tlssep key reference" in result.stderr


FAULTS = {
    "no grant": (references.der(), {"signing": False}, "signing"),
    "no such profile": (references.der("absent"), {}, "absent"),
    "no such identity": (references.der(identity="absent"), {}, "absent"),
    "a later format": (references.der(version=2), {}, "the key reference has format 2"),
    "cut short": (references.der("web")[:-2], {}, "the key reference is damaged"),
    "trailing bytes": (references.der() + b"\0" * 2000, {}, "the key reference is damaged"),
    "something else": (b"\x30\x00", {}, "this is no tlssep key reference"),
    "a format string": (references.der("%s%n\n"), {}, "tlssep: "),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_refusal_has_its_cause(provider, leaf, fault):
    reference, settings, cause = FAULTS[fault]
    setup = provider(reference, **signing(leaf) | settings)
    result = setup.openssl("pkey", "-in", setup.reference, "-pubout", check=False)
    assert result.returncode == 1 and not result.stdout
    assert any("tlssep: " in line and cause in line for line in result.stderr.decode().split("\n"))
