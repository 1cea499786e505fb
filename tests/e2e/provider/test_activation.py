"""Activating the provider changes nothing for a program that loads no reference."""

import re
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

import installs
import peers
import references
from conversation import GREETING
from support import PATIENCE, run

WRONG_ORDER = """
openssl_conf = start
start::providers = providers
providers::tlssep = tlssep
providers::default = ordinary
tlssep::module = {module}
tlssep::activate = 1
ordinary::activate = 1
"""

# Makes keys for ECDHE, and signs and verifies, with keys that are in memory.
HANDSHAKES = """
import socket, ssl, sys, threading
for files in zip(sys.argv[2::2], sys.argv[3::2]):
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(*files)
    server.set_ecdh_curve("prime256v1")
    near, far = socket.socketpair()
    accepted = []
    threading.Thread(target=lambda: accepted.append(server.wrap_socket(far, True))).start()
    client = ssl.create_default_context(cafile=sys.argv[1])
    connected = client.wrap_socket(near, server_hostname="a.test")
    print(connected.version())
"""


@pytest.fixture(params=["the right order", "the wrong order"])
def setup(request, provider, build, leaf, tmp_path):
    """Its decorator only leaves the file "started" behind."""
    setup = provider(**leaf.as_server, signing=True)
    if request.param == "the wrong order":
        module = build.directory / "provider/tlssep.so"
        Path(setup.env["OPENSSL_CONF"]).write_text(WRONG_ORDER.format(module=module))
    decorator = tmp_path / "decorator"
    decorator.write_text(f"#!/bin/sh\n: >{tmp_path}/started\n")
    decorator.chmod(0o755)
    setup.env["TLSSEP_DECORATOR"] = str(decorator)
    return setup


def test_other_keys_work_and_nothing_starts(setup, openssl_command, ca, tmp_path):
    def openssl(line):
        return run(openssl_command, *line.split(), env=setup.env, cwd=tmp_path)

    assert b"tlssep" in openssl("list -providers").stdout
    for kind in ("ec -pkeyopt ec_paramgen_curve:P-256", "rsa:1024", "ed25519"):
        made = openssl(f"req -x509 -noenc -subj /CN=a -newkey {kind} -keyout key -out cert")
        assert b"error" not in made.stderr
        openssl("verify -check_ss_sig -auth_level 0 -CAfile cert cert")

    identities = [ca.issue("a.test", key=key) for key in ("p256", "same rsa")]
    files = [path for identity in identities for path in (identity.certpath, identity.keypath)]
    result = run(sys.executable, "-c", HANDSHAKES, ca.certpath, *files, env=setup.env)
    assert result.stdout.split() == [b"TLSv1.3"] * 2
    assert not (tmp_path / "started").exists()


def test_other_key_files_load_as_before(provider, leaf, tmp_path):
    setup = provider()
    for form, data in [
        ("PEM", leaf.chain_pem + leaf.key_pem),
        ("PEM", leaf.key_pem + setup.reference.read_bytes()),
        ("PEM", leaf.key_bytes(form=PrivateFormat.TraditionalOpenSSL, password=b"secret")),
        ("PEM", leaf.key_bytes(password=b"secret")),
        ("DER", leaf.key_bytes(Encoding.DER)),
    ]:
        (tmp_path / "key").write_bytes(data)
        read = f"pkey -in key -inform {form} -passin pass:secret -pubout -outform DER"
        result = setup.openssl(*read.split())
        assert (result.stdout, result.stderr) == (leaf.spki, b"")


@pytest.mark.parametrize("setup", ["the wrong order"], indirect=True)
def test_a_reference_is_refused_in_the_wrong_order(setup, openssl_command):
    result = run(openssl_command, "pkey", "-in", setup.reference, env=setup.env, check=False)
    assert b"must activate the provider default before the provider tlssep" in result.stderr


def test_programs_go_on_without_a_module_that_they_cannot_load(provider, leaf, tmp_path):
    setup = provider()
    config = tmp_path / "provider.cnf"
    config.write_text(config.read_text().replace("/tlssep.so", "/absent.so"))
    result = setup.openssl("pkey", "-in", leaf.keypath, "-pubout", "-outform", "DER")
    assert (result.stdout, result.stderr) == (leaf.spki, b"")


SYSTEM_POLICY = """
openssl_conf = openssl_init
[openssl_init]
providers = provider_sect
ssl_conf = ssl_sect
[provider_sect]
base = base_sect
[base_sect]
activate = 1
[ssl_sect]
system_default = strict
[strict]
CipherString = ECDHE-ECDSA-AES256-GCM-SHA384
Ciphersuites = TLS_AES_256_GCM_SHA384
"""


def test_the_systems_policy_and_providers_stay(provider, tmp_path):
    setup = provider()
    (tmp_path / "system.cnf").write_text(SYSTEM_POLICY)
    ours = Path(setup.env["OPENSSL_CONF"])
    ours.write_text(re.sub(r'".*/openssl\.cnf"', f'"{tmp_path}/system.cnf"', ours.read_text()))

    suites = setup.openssl("ciphers").stdout
    assert suites == b"TLS_AES_256_GCM_SHA384:ECDHE-ECDSA-AES256-GCM-SHA384\n"
    listed = setup.openssl("list", "-providers").stdout
    assert sorted(re.findall(rb"^  (\w+)$", listed, re.M)) == [b"base", b"default", b"tlssep"]


def test_this_machines_policy_stays(provider, openssl_command):
    assert provider().openssl("ciphers").stdout == run(openssl_command, "ciphers").stdout


@pytest.fixture
def whole_machine(install):
    """Activates the provider as the manual says, in the install's own copy of /etc."""
    path = Path("/etc/ssl/openssl.cnf")
    before = install.outside(path).read_text()
    install.put(path, f"{before}\n.include {installs.PREFIX}/share/tlssep/provider.cnf\n")
    yield
    install.put(path, before)


@pytest.mark.usefixtures("whole_machine")
def test_for_the_whole_machine(install, link, ca, leaf):
    """The decorator then has the provider too, and must never follow a reference itself."""
    reference = install.put(installs.SYSCONFDIR / "reference", references.pem(references.der()))
    settings = install.identity(leaf) | {"signing": True, "users": "alice"}
    install.configure(**settings)
    load = ["openssl", "pkey", "-in", reference, "-pubout", "-outform", "DER"]
    assert install.run(*load, user="alice").stdout == leaf.spki
    served = link.serve(install.app("alice").server())
    with peers.Client(ca).wrap(link.connect()) as tls:
        assert tls.getpeercert(binary_form=True) == leaf.der
        assert tls.recv(100) == GREETING
        tls.unwrap()
    served.result(PATIENCE)

    relabelled = references.pem(references.der()).replace(b"TLSSEP KEY REFERENCE", b"PRIVATE KEY")
    for data in (references.pem(references.der()), references.der(), relabelled):
        install.put(settings["privkeypath"], data, 0o640, "root:tlssep")
        refused = install.run(*load, user="alice", check=False)
        assert refused.returncode == 1 and b"www.key" in refused.stderr
