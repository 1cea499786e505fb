"""What a TLS handshake has a key sign, and checks of the signatures."""

import os

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

import tlssep


def certificate_verify(role="server"):
    return b" " * 64 + f"TLS 1.3, {role} CertificateVerify\0".encode() + os.urandom(32)


def server_key_exchange():
    return bytes(64) + bytes([3, 0, 29, 32]) + os.urandom(32)


def client_transcript(padding_size=0):
    hello = b"\x01" + padding_size.to_bytes(3, "big") + bytes(padding_size)
    return hello + bytes([13, 0, 0, 0, 16, 0, 0, 0])


def verify(certificate, signature, message, pss=False):
    """Raises unless the certificate's key made the signature, with SHA-256 if it takes a hash."""
    public, sha256 = certificate.key.public_key(), hashes.SHA256()
    if isinstance(public, ec.EllipticCurvePublicKey):
        public.verify(signature, message, ec.ECDSA(sha256))
    elif not isinstance(public, rsa.RSAPublicKey):
        public.verify(signature, message)
    elif pss:
        public.verify(signature, message, padding.PSS(padding.MGF1(sha256), 32), sha256)
    else:
        public.verify(signature, message, padding.PKCS1v15(), sha256)


def assert_signs(signer, certificate, role="server"):
    """signer is a tlssep.Key or an app_process.App."""
    message = certificate_verify(role)
    verify(certificate, signer.sign(message), message)


def refusal(call, *arguments, **keywords):
    """The tlssep.Error that the call must raise, as text: "DENIED: the cause"."""
    try:
        call(*arguments, **keywords)
    except tlssep.Error as error:
        return str(error)
    raise AssertionError(f"{call.__name__} was not refused")


def has_stopped(signer):
    try:
        signer.sign(certificate_verify())
    except tlssep.Error as error:
        return str(error)
    return None
