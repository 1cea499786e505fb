"""Certificates of any shape, sound or not, each written to files of its own."""

import base64
import datetime
import functools
import hashlib
import ipaddress
import itertools
import subprocess

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509 import ocsp
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

DAY = 86400
SERVER_AUTH = ExtendedKeyUsageOID.SERVER_AUTH
CLIENT_AUTH = ExtendedKeyUsageOID.CLIENT_AUTH
OCSP_SIGNING = ExtendedKeyUsageOID.OCSP_SIGNING

KEY_TYPES = {
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "p384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
    "rsa1024": lambda: rsa.generate_private_key(65537, 1024),
    "rsa2052": lambda: rsa.generate_private_key(65537, 2052),
    "dsa": lambda: dsa.generate_private_key(2048),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
    "ed448": ed448.Ed448PrivateKey.generate,
}
KEY_TYPES["same rsa"] = functools.cache(KEY_TYPES["rsa"])  # a new one takes long to make

_serials = itertools.count(1)


def _general_name(name):
    if isinstance(name, x509.GeneralName):
        return name
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _moment(seconds):
    now = datetime.datetime.now(datetime.timezone.utc).replace(microsecond=0, tzinfo=None)
    return now + datetime.timedelta(seconds=seconds)


def _key_usage(ca):
    return x509.KeyUsage(True, False, not ca, False, False, ca, ca, False, False)


class Certificate:
    """
    A certificate and its key. certpath holds it and its intermediates, and keypath the key.

    names       alternative names: host names, addresses or x509.GeneralName objects
    issuer      a Certificate, which need not be a CA; None for self-signed
    ca          None leaves the basic constraints out, but allows signing certificates
    cn          a common name, or a list of them
    key         one of KEY_TYPES, or a key to use again
    start, end  the validity, in seconds from now
    purposes    extended key usages; none leaves the extension out
    extensions  more (extension, critical) pairs
    signer      a key to sign with in place of the issuer's, for a bad signature
    subject     an x509.Name, and authority an x509.AuthorityKeyIdentifier, in place of the usual
    """

    def __init__(
        self,
        directory,
        *names,
        issuer=None,
        cn=None,
        key="p256",
        ca=False,
        path_length=None,
        start=-DAY,
        end=30 * DAY,
        purposes=(),
        extensions=(),
        signer=None,
        subject=None,
        authority=None,
    ):
        serial = next(_serials)
        self.directory = directory
        self.issuer = issuer
        self.key = KEY_TYPES[key]() if isinstance(key, str) else key
        common_names = [cn] if isinstance(cn, str) else cn or []
        self.subject = x509.Name(
            [x509.NameAttribute(NameOID.ORGANIZATION_NAME, f"Test {serial}")]
            + [x509.NameAttribute(NameOID.COMMON_NAME, name) for name in common_names]
        )
        if subject is not None:
            self.subject = subject
        now = datetime.datetime.now(datetime.timezone.utc).replace(microsecond=0)
        self.not_before = now + datetime.timedelta(seconds=start)
        self.not_after = now + datetime.timedelta(seconds=end)

        parent = issuer or self
        parent_key = parent.key.public_key()
        builder = x509.CertificateBuilder(
            parent.subject,
            self.subject,
            self.key.public_key(),
            serial,
            self.not_before.replace(tzinfo=None),
            self.not_after.replace(tzinfo=None),
        )
        extensions = [
            *([] if ca is None else [(x509.BasicConstraints(ca, path_length), True)]),
            (_key_usage(ca is not False), True),
            (x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()), False),
            (authority or x509.AuthorityKeyIdentifier.from_issuer_public_key(parent_key), False),
            *extensions,
        ]
        if names:
            extensions.append((x509.SubjectAlternativeName(map(_general_name, names)), False))
        if purposes:
            extensions.append((x509.ExtendedKeyUsage(purposes), False))
        for extension, critical in extensions:
            builder = builder.add_extension(extension, critical)
        signer = signer or parent.key
        edwards = isinstance(signer, (ed25519.Ed25519PrivateKey, ed448.Ed448PrivateKey))
        self.x509 = builder.sign(signer, None if edwards else hashes.SHA256())

        self.pem = self.x509.public_bytes(Encoding.PEM)
        self.der = self.x509.public_bytes(Encoding.DER)
        self.chain = [self] + (issuer.chain if issuer and issuer.issuer else [])
        self.chain_pem = b"".join(link.pem for link in self.chain)
        self.chain_der = b"".join(link.der for link in self.chain)
        self.key_pem = self.key_bytes()
        public = self.key.public_key()
        self.spki = public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self.pin = "sha256//" + base64.b64encode(hashlib.sha256(self.spki).digest()).decode()
        self.certpath = directory / f"cert-{serial}.pem"
        self.keypath = directory / f"key-{serial}.pem"
        self.certpath.write_bytes(self.chain_pem)
        self.keypath.touch(0o600)
        self.keypath.write_bytes(self.key_pem)

    @classmethod
    def root(cls, directory, cn="Root", **shape):
        return cls(directory, cn=cn, ca=True, **shape)

    def issue(self, *names, **shape):
        return Certificate(self.directory, *names, issuer=self, **shape)

    def intermediate(self, cn="Intermediate", **shape):
        return self.issue(cn=cn, ca=True, **shape)

    def key_bytes(self, encoding=Encoding.PEM, form=PrivateFormat.PKCS8, password=None):
        encryption = serialization.NoEncryption()
        if password:
            encryption = serialization.BestAvailableEncryption(password)
        return self.key.private_bytes(encoding, form, encryption)

    def crl(self, *revoked, start=-DAY, end=DAY, signer=None, encoding=Encoding.PEM):
        """The bytes of this CA's list."""
        builder = x509.CertificateRevocationListBuilder(self.subject, _moment(start), _moment(end))
        for certificate in revoked:
            entry = x509.RevokedCertificateBuilder(certificate.x509.serial_number, _moment(start))
            builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(signer or self.key, hashes.SHA256()).public_bytes(encoding)

    def staple(self, status="GOOD", start=-3600, end=DAY, responder=None, digest=hashes.SHA1):
        """The bytes of an OCSP response about this certificate. end may be None."""
        builder = ocsp.OCSPResponseBuilder().add_response(
            self.x509,
            self.issuer.x509,
            digest(),
            ocsp.OCSPCertStatus[status],
            _moment(start),
            end and _moment(end),
            _moment(start) if status == "REVOKED" else None,
            None,
        )
        if responder:
            builder = builder.certificates([responder.x509])
        responder = responder or self.issuer
        builder = builder.responder_id(ocsp.OCSPResponderEncoding.HASH, responder.x509)
        return builder.sign(responder.key, hashes.SHA256()).public_bytes(Encoding.DER)

    def sending(self, *others):
        """From now on, certpath holds these certificates after this one."""
        self.certpath.write_bytes(b"".join(link.pem for link in (self, *others)))
        return self

    @property
    def as_server(self):
        """The settings that make this a server's identity."""
        return {"certpath": self.certpath, "privkeypath": self.keypath}

    @property
    def as_client(self):
        return {"client_certpath": self.certpath, "client_privkeypath": self.keypath}


def hashed_directory(path, *anchors):
    path.mkdir(exist_ok=True)
    for anchor in anchors:
        (path / anchor.certpath.name).write_bytes(anchor.pem)
    subprocess.run(["openssl", "rehash", path], check=True)
    return path
