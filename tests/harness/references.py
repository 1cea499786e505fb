"""Key references, written here from their documented format, and the provider of a build tree."""

import base64
import re


def _element(tag, content):
    size = len(content)
    if size < 128:
        return bytes([tag, size]) + content
    length = size.to_bytes((size.bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 + len(length)]) + length + content


def der(profile="", identity="", client=False, version=1):
    fields = [
        _element(0x0C, b"tlssep key reference"),
        _element(0x02, bytes([version])),
        _element(0x0A, bytes([client])),
        _element(0x0C, profile.encode()),
        _element(0x0C, identity.encode()),
    ]
    return _element(0x30, b"".join(fields))


def pem(data):
    label = b"TLSSEP KEY REFERENCE-----\n"
    return b"-----BEGIN " + label + base64.encodebytes(data) + b"-----END " + label


def openssl_config(build_directory, directory):
    """Copies openssl.cnf and provider.cnf there, with the paths of the build. Gives the first."""
    built = build_directory / "provider"
    for name in ("openssl.cnf", "provider.cnf"):
        text = (built / name).read_text()
        text = re.sub(r'"[^"\n]*/tlssep\.so"', f'"{built}/tlssep.so"', text)
        text = re.sub(r'"[^"\n]*/provider\.cnf"', f'"{directory}/provider.cnf"', text)
        (directory / name).write_text(text)
    return directory / "openssl.cnf"
