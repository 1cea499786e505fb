"""The keys, and libtlssep's configuration for a row."""

import base64
import hashlib
import importlib
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rows import Row

SOURCE = Path(__file__).resolve().parent.parent
GROUP = "X25519"
SUITE_13 = "TLS_AES_128_GCM_SHA256"
SUITE_12 = "ECDHE-ECDSA-AES128-GCM-SHA256"
KEY_OPTIONS = {
    "ecdsa": "ec -pkeyopt ec_paramgen_curve:P-256",
    "rsa": "rsa:2048",
    "chain": "ec -pkeyopt ec_paramgen_curve:P-256",  # the server sends three certificates
    "rsa4096": "rsa:4096",
}

cleanups = ExitStack()  # for what outlives a run


@dataclass(frozen=True)
class Keys:
    ca: Path
    cert: Path
    key: Path


@cache
def make_keys(files: Path, kind: str) -> Keys:
    """A CA and a server identity. The wildcard gives each full handshake a name of its own."""
    algorithm = KEY_OPTIONS[kind]

    def issue(name: str, issuer: str | None, extensions: list[str]) -> None:
        line = f"openssl req -config /dev/null -x509 -nodes -newkey {algorithm} -subj /CN={name}"
        line += f" -out {name}.pem -keyout {name}.key"
        line += f" -CA {issuer}.pem -CAkey {issuer}.key" if issuer else ""
        line += "".join(f" -addext {extension}" for extension in extensions)
        subprocess.run(line.split(), cwd=files, check=True, capture_output=True)

    between = ["chain-upper", "chain-lower"] if kind == "chain" else []
    issuer = None
    for name in (f"{kind}-ca", *between):
        issue(name, issuer, ["basicConstraints=critical,CA:true", "keyUsage=critical,keyCertSign"])
        issuer = name
    names = "subjectAltName=DNS:*.bench.example,IP:127.0.0.1"
    issue(kind, issuer, ["extendedKeyUsage=serverAuth", names])
    with (files / f"{kind}.pem").open("a") as chain:
        chain.writelines((files / f"{name}.pem").read_text() for name in reversed(between))
    return Keys(files / f"{kind}-ca.pem", files / f"{kind}.pem", files / f"{kind}.key")


def quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


def another(path: Path, number: int) -> str:
    """The same file under a name of its own, as each of many identities or programs would have."""
    link = path.with_name(f"{number}-{path.name}")
    if not link.exists():
        os.link(path, link)
    return quoted(link)


@cache
def key_digest(keys: Keys) -> bytes:
    command = ["openssl", "pkey", "-in", str(keys.key), "-pubout", "-outform", "DER"]
    return hashlib.sha256(subprocess.run(command, check=True, capture_output=True).stdout).digest()


@cache
def signed_zone(files: Path, keys: Keys) -> list[str]:
    """Serves the key's TLSA record for every port, and gives the settings for it."""
    sys.path.append(str(SOURCE / "tests/harness"))
    record = f"*._tcp.n0.bench TLSA 3 1 1 {key_digest(keys).hex()}"
    zone = importlib.import_module("dns_zone").Zone(files, [record], [], str)
    cleanups.callback(zone.close)
    return [f"{name} = {quoted(value)};" for name, value in zone.settings.items()]


def trust(files: Path, keys: Keys, method: str) -> list[str]:
    lines = [f'verification = ( "ca", "{method}" );'] if method else []
    if method == "pin":
        lines.append(f'pins = "sha256//{base64.b64encode(key_digest(keys)).decode()}";')
    return lines + (signed_zone(files, keys) if method == "dane" else [])


def tlssep_config(files: Path, row: Row, keys: Keys, method: str) -> Path:
    program = files / "program"
    program.touch()
    identities = [
        f'{{ hosts = "h{i}.test"; certpath = {another(keys.cert, i)};'
        f" privkeypath = {another(keys.key, i)}; }}"
        for i in range(row.identities)
    ]
    selectors = [
        f'host = "h{i}.test"' if i % 2 else f"path = {another(program, i)}"
        for i in range(row.stanzas)
    ]
    stanzas = [f'{{ {selector}; min_version = "1.3"; }}' for selector in selectors]
    # TLS 1.2 takes the curves that a certificate may have from the client's list of groups.
    groups = f'"{GROUP}", "P-256"' if row.has("tls12") else f'"{GROUP}"'
    anchors = ['"system"'] if row.system_trust else []
    if not row.system_trust or row.workload == "curl":
        anchors.append(quoted(keys.ca))
    lines = [
        f'ciphers = ( "{SUITE_13}", "{SUITE_12}" );',
        f"key_exchange = ( {groups} );",
        f"certpath = {quoted(keys.cert)};",
        f"privkeypath = {quoted(keys.key)};",
        f"capath = ( {', '.join(anchors)} );",
        *trust(files, keys, method),
        "identities = (\n" + ",\n".join(identities) + "\n);" if identities else "",
        "programs = (\n" + ",\n".join(stanzas) + "\n);" if stanzas else "",
    ]
    path = files / f"{row.name}-{method or 'ca'}.cfg"
    text = "\n".join(lines) + "\n"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path
