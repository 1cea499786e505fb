"""
Looking for secrets in the memory of a process that a test started.

A decorator is undumpable, so reading one needs root. Show that a scan can succeed, by finding the
secret where it belongs, before believing that it is absent anywhere else.
"""

import errno
import re
from pathlib import Path

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

SHADOW = 1 << 30  # only a sanitizer's shadow is this large, and it holds none of the program's data
KERNEL_PAGES = ("[vvar", "[vsyscall]")


def key_secrets(certificate):
    """The private parts of a pki.Certificate's key: as numbers in both byte orders, and as PEM."""
    key = certificate.key
    if isinstance(key, rsa.RSAPrivateKey):
        private = key.private_numbers()
        parts = [_bytes(number)[:32] for number in (private.d, private.p, private.q)]
    elif isinstance(key, ec.EllipticCurvePrivateKey):
        parts = [_bytes(key.private_numbers().private_value)]
    else:
        parts = [key.private_bytes(Encoding.Raw, PrivateFormat.Raw, NoEncryption())]
    return parts + [part[::-1] for part in parts] + pem_secrets(certificate)


def pem_secrets(certificate):
    """The lines of the key's file."""
    return [line for line in certificate.key_pem.splitlines() if len(line) == 64]


def traffic_secrets(keylog):
    """From the file that a peer's SSLContext.keylog_filename names: secrets, and TLS 1.3 keys."""
    found = []
    for line in Path(keylog).read_text().splitlines():
        label, *fields = line.split()
        if label == "CLIENT_RANDOM":
            found.append(bytes.fromhex(fields[1]))
        elif label.endswith("_TRAFFIC_SECRET_0"):
            secret = bytes.fromhex(fields[1])
            found += [secret, _traffic_key(secret, 16), _traffic_key(secret, 32)]
    assert found, f"{keylog} holds no secret"
    return found


def scan(pid, secrets, unlocked_only=False):
    """The names, as in /proc/PID/maps, of the mappings that hold any of the secrets."""
    assert secrets and min(map(len, secrets)) >= 16
    for tries_left in reversed(range(5)):
        searched = mappings(pid, unlocked_only)
        try:
            return {name for name, data in searched if any(secret in data for secret in secrets)}
        except OSError as error:
            # A mapping can go while we read the others, as the stack of a thread that ends does.
            if error.errno != errno.EIO or not tries_left:
                raise


def mappings(pid, unlocked_only=False):
    """Gives (name, bytes) for each readable mapping, but for files that it cannot have changed."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        table = Path(f"/proc/{pid}/smaps").read_text()
        for line, flags in re.findall(r"^([0-9a-f]+-.*)\n(?:.*\n)*?VmFlags:(.*)", table, re.M):
            span, rights, _, _, inode, *name = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split("-"))
            name = name[0] if name else "[anonymous]"
            constant = inode != "0" and rights.startswith("r-") and rights.endswith("p")
            if rights[0] != "r" or constant or name.startswith(KERNEL_PAGES):
                continue
            if end - start < SHADOW and not (unlocked_only and "lo" in flags.split()):
                memory.seek(start)
                yield name, memory.read(end - start)


def _bytes(number):
    return number.to_bytes((number.bit_length() + 7) // 8, "big")


def _traffic_key(secret, size):
    """RFC 8446, 7.3."""
    digest = hashes.SHA256() if len(secret) == 32 else hashes.SHA384()
    return HKDFExpand(digest, size, size.to_bytes(2, "big") + b"\x09tls13 key\0").derive(secret)
