"""
usage: seed.py DIRECTORY BUILD_DIRECTORY

Makes a home for the fuzz targets: new keys, a policy, and each target's first inputs in
corpus/TARGET. An input whose name begins with "good" must get all the way through, and any other
must be refused. Add one here for each fault that the fuzzers find.
"""

import base64
import hashlib
import re
import ssl
import struct
import sys
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PrivateFormat,
    PublicFormat,
    pkcs7,
)
from cryptography.x509 import ocsp

SOURCE = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(SOURCE / "tests/harness"))

import references  # noqa: E402
import signatures  # noqa: E402
from config import render  # noqa: E402
from pki import Certificate  # noqa: E402


def enumeration(path, name, prefix=""):
    """The values of a C enum that counts from 0."""
    text = re.sub(r"/\*.*?\*/", "", (SOURCE / path).read_text(), flags=re.S)
    members = re.findall(r"\w+", re.search(rf"enum {name} {{(.*?)}}", text, re.S)[1])
    return {member.removeprefix(f"{prefix}_"): value for value, member in enumerate(members)}


REQUEST = enumeration("channel/requests.h", "request", "REQUEST")
ASK = enumeration("decorator/rpc/questions.h", "question", "ASK")
STEP = enumeration("tests/fuzz/worker.c", "step", "STEP")
KIND = enumeration("tests/fuzz/files.c", "kind")
DESCRIPTOR = enumeration("tests/fuzz/lane.c", "descriptor")
ACT = enumeration("tests/fuzz/connection.c", "act", "ACT")
FINALE = enumeration("tests/fuzz/connection.c", "finale", "FINALE")
USE = enumeration("tests/fuzz/connection/application.h", "use", "USE")
VERSION = int(re.search(r"_VERSION (\d+)", (SOURCE / "channel/protocol.h").read_text())[1])
FLAG_BITS = int(re.search(r"FLAG_BITS = (\d+)", (SOURCE / "channel/ring.h").read_text())[1])
SERVER, CLIENT_CERT, NO_SOCKET, EXPLAIN = 1, 4, 16, 64


def message(*fields):
    """As channel/message.h puts them: a number, a string or None, or counted bytes."""
    encoded = b""
    for field in fields:
        if isinstance(field, int):
            encoded += struct.pack("=I", field)
        else:
            field = field.encode() + b"\0" if isinstance(field, str) else field or b""
            encoded += struct.pack("=I", len(field)) + field
    return encoded


def part(data):
    return struct.pack(">H", len(data)) + data


class Home:
    def __init__(self, path):
        self.path = path
        for name in ("files", "state"):
            (path / name).mkdir(parents=True)
        self.ca = Certificate.root(path, end=3650 * 86400)
        self.leaf = self.ca.issue("a.test", "*.a.test", "::1", cn="a", end=3650 * 86400)
        # With the issuer, which the CRL needs where no method builds a chain.
        self.leaf.certpath.write_bytes(self.leaf.pem + self.ca.pem)
        spki = self.leaf.key.public_key().public_bytes(
            Encoding.DER, PublicFormat.SubjectPublicKeyInfo
        )
        self.key_hash = hashlib.sha256(spki).digest()
        self.pin = "sha256//" + base64.b64encode(self.key_hash).decode()

        start, end = (time.replace(tzinfo=None) for time in (self.ca.not_before, self.ca.not_after))
        entry = x509.RevokedCertificateBuilder(999999, start).build()
        self.crl = x509.CertificateRevocationListBuilder(
            self.ca.subject, start, end, [], [entry]
        ).sign(self.ca.key, hashes.SHA256())
        good = ocsp.OCSPCertStatus.GOOD
        self.staple = (
            ocsp.OCSPResponseBuilder()
            .add_response(self.leaf.x509, self.ca.x509, hashes.SHA1(), good, start, end, None, None)
            .responder_id(ocsp.OCSPResponderEncoding.HASH, self.ca.x509)
            .sign(self.ca.key, hashes.SHA256())
            .public_bytes(Encoding.DER)
        )

    def write(self, name, data):
        (self.path / name).write_bytes(data)
        return self.path / name

    def policy(self, dane):
        """No resolver ever runs: the input plays its part."""
        stanzas = [
            {"host": "pin.a.test", "verification": ["ca", "pin"], "pins": self.pin},
            {"host": "first.a.test", "verification": "first-use"},
            {"host": "own.a.test", "verification": ["ca", "application"], "enough": 1},
            {"host": "narrow.a.test", "ciphers": "ECDHE-ECDSA-AES128-GCM-SHA256"},
            {"host": "group.a.test", "min_version": "1.3", "key_exchange": ["P-256", "X25519"]},
        ]
        stanzas += [{"profile": name, "min_version": "1.3"} for name in ("bound", "other")]
        stanzas += [{"path": self.write("program", b""), "min_version": "1.3"}]
        stanzas += [{"host": "dane.a.test", "verification": "dane"}] * dane
        return render(
            {
                "log_socket": self.path / "no-log",
                "state_directory": self.path / "state",
                "dane_anchors": self.write("anchors", b"test. DS 1 13 2 00\n"),
                "debug": True,
                "signing": True,
                "capath": self.ca.certpath,
                "client_capath": self.ca.certpath,
                "crlpath": self.write("crl", self.crl.public_bytes(Encoding.PEM)),
                "ocsppath": self.write("staple", self.staple),
                **self.leaf.as_server,
                **self.leaf.as_client,
                "identities": [{"name": "shop", "hosts": "*.shop.test", **self.leaf.as_server}],
                "programs": stanzas,
            }
        ).encode()


def config_inputs(home):
    stanza = {"profile": "p", "user": "0", "path": "/bin/x", "users": "u", "groups": ["g", "1"]}
    stanza |= {"certpath": "/c", "privkeypath": "handle:1", "pinpath": "/p", "required": "ca"}
    yield "good-empty", b""
    yield "good-home", home.policy(False)
    yield "good-example", (SOURCE / "tlssep.cfg.example").read_bytes()
    yield "good-drop-in", b'devices = "/dev/a";\f' + render({"programs": [stanza]}).encode()
    yield "good-lexical", b'\xef\xbb\xbf# a\r\n/* b */ enough : 1 // c\ncapath = ["/a", "/\\"",]'
    yield "good-resolvers", b'dane_resolvers = ( "127.0.0.1@5353", "::1" );'
    yield "include", b'@include "absent"\n'
    yield "nested", b"programs = " + b"(" * 100
    yield "no-votes", b"verification = ( ); enough = 4294967297L;"
    yield "stray-string", b'devices "/a";'
    yield "stray-empty-string", b'devices "";'
    yield "nul", b'capath = "/a\0b";'


def names_inputs(home):
    for number, host in enumerate(["A.test.:443", "[fe80::1%eth0]:1", "192.0.2.1", "xn--a_b.test"]):
        yield f"good-host-{number}", host.encode()
    for number, host in enumerate(["", "a..b", "a" * 64 + ".test", "1.2.3", "[::1", "a:65536"]):
        yield f"host-{number}", host.encode()
    others = [x509.RFC822Name("a@a.test"), x509.UniformResourceIdentifier("spiffe://a/b")]
    yield "good-wildcard", b"www.a.test\0" + home.leaf.der
    yield "good-address", b"[::1]\0" + home.leaf.der
    yield "good-common-name", b"\0" + home.ca.issue(cn="zo\u00eb").der
    yield "good-uri", b"spiffe://a/b\0" + home.ca.issue(*others).der
    yield "other-host", b"b.test\0" + home.leaf.der
    yield "two-common-names", b"\0" + home.ca.issue(cn=["a", "b"]).der


def provider_inputs(home):
    reference = references.der("web", "a.test")
    yield "good-reference", references.pem(reference)
    yield "good-longest", references.pem(references.der("p" * 255, "i" * 255, client=True))
    yield "good-after-chain", home.leaf.chain_pem + references.pem(reference)
    yield "key", home.leaf.chain_pem + home.leaf.key_pem
    yield "bare", reference
    yield "too-long", references.pem(references.der("p" * 256))
    yield "later-format", references.pem(references.der(version=2))
    yield "no-end", references.pem(reference)[:-10]
    for size in range(1, len(reference), 5):
        yield f"cut-{size}", references.pem(reference[:size])


def files_inputs(home):
    leaf, ca = home.leaf, home.ca
    entry = f"tlssep-pin 1 a.test 443 {home.pin} 1700000000\n".encode()
    crl = home.crl.public_bytes(Encoding.DER)

    def index(header=crl, body=home.crl.tbs_certlist_bytes, serials=bytes(64)):
        return b"".join(struct.pack("=I", len(field)) + field for field in (header, body, serials))

    for name, kind, data in [
        ("good-pem", "CERTIFICATES", b"# a\n" + leaf.pem + b"  " + ca.pem.replace(b"\n", b"\r\n")),
        ("good-der", "CERTIFICATES", leaf.der + ca.der),
        ("good-pkcs7", "CERTIFICATES", pkcs7.serialize_certificates([ca.x509], Encoding.PEM)),
        ("good-chain", "CHAIN", ca.pem + leaf.key_pem + leaf.pem),
        ("good-key", "KEY", leaf.key_pem),
        ("good-key-der", "KEY", leaf.key_bytes(Encoding.DER, PrivateFormat.TraditionalOpenSSL)),
        ("good-crls", "CRLS", 2 * home.crl.public_bytes(Encoding.PEM)),
        ("good-crl-der", "CRLS", crl),
        ("good-index", "CRL_INDEX", index() + index(serials=b"")),
        ("good-index-no-body", "CRL_INDEX", index(body=b"")),
        ("cut-index", "CRL_INDEX", index()[:-1]),
        ("cut-index-header", "CRL_INDEX", index(header=crl[:-1])),
        ("cut-index-serial", "CRL_INDEX", index(serials=bytes(33))),
        ("empty-index", "CRL_INDEX", b""),
        ("good-staple", "STAPLE", home.staple),
        ("good-entry", "PIN_ENTRY", entry),
        ("good-anchors", "DNS_ANCHORS", b"; a\n. 60 IN DS 1 13 2 00\n"),
        ("good-bundle", "BUNDLE", leaf.pem + ca.pem),
        ("cut-bundle", "BUNDLE", leaf.pem[:-20]),
        ("no-anchors", "DNS_ANCHORS", b"; . DS 1 13 2 00\n"),
        ("cut-pem", "CERTIFICATES", leaf.pem[:-20]),
        ("utf-16", "CERTIFICATES", b"\0".join(bytes([c]) for c in b"-----BEGIN ")),
        ("foreign-chain", "CHAIN", ca.pem),
        ("encrypted", "KEY", leaf.key_bytes(password=b"secret")),
        ("two-keys", "KEY", 2 * leaf.key_pem),
        ("cut-staple", "STAPLE", home.staple[:-1]),
        ("empty-entry", "PIN_ENTRY", b""),
        ("other-entry", "PIN_ENTRY", entry.replace(b" 443 ", b" 444 ")),
    ]:
        yield name, bytes([KIND[kind]]) + data


def keeper_inputs(home):
    def ask(question, *fields):
        return part(message(ASK[question], 0, *fields))

    client, server = 1, 2  # the keys' numbers
    rule, identities = ask("RULE", "a.test"), ask("IDENTITIES", 1, "a.test", None, 1)
    verify = b" " * 64 + b"TLS 1.3, server CertificateVerify\0" + bytes(32)
    exchange = bytes(64) + bytes([3, 0, 29, 32]) + bytes(32)
    transcript = bytes([1, 0, 0, 1, 0, 13, 0, 0, 0, 16, 0, 0, 0])
    yield "good-log", ask("LOG", 6, "a line") + rule
    yield "good-rule", ask("RULE", None) + ask("RULE", "pin.a.test")
    yield "good-anchors", rule + ask("ANCHORS", 0, 0)
    yield "good-crls", rule + ask("CRLS", 0)
    yield "good-chain", rule + ask("IDENTITIES", 1, "www.shop.test", "shop", 0)
    yield "good-staple", rule + identities
    yield "good-verify", ask("SIGN", server, "SHA256", 0, verify)
    yield "good-exchange", ask("SIGN", server, "SHA384", 0, exchange)
    yield "good-transcript", ask("SIGN", client, "SHA256", 0, transcript)
    yield "good-pin", ask("PIN", "first.a.test", 443, home.pin)
    yield "der-exchange", ask("SIGN", server, "SHA256", 0, b"\x30\x62\x04\x60" + exchange[4:])
    yield "other-role", ask("SIGN", client, "SHA256", 0, verify)
    yield "unlisted-pin", ask("PIN", "a.test", 443, None)
    yield "unlisted-dane", ask("RESOLVER", "dane.a.test") + ask("RESOLVER", "a.test")


def signer_inputs(home):
    def open_key(identity=None, public_key=b"", client=0):
        return part(message(0x100, client, identity, public_key))

    def sign(text, client=0, digest="SHA256", public_key=home.leaf.spki):
        return part(message(0x101, client, None, public_key, digest, 0, text))

    yield "good-default", open_key() + sign(signatures.certificate_verify())
    yield "good-named", open_key("shop", home.leaf.spki)
    yield "good-exchange", sign(signatures.server_key_exchange(), digest="SHA384")
    yield "good-transcript", open_key(client=1) + sign(signatures.client_transcript(), client=1)
    yield "other-role", sign(signatures.certificate_verify("client"))
    yield "other-key", open_key(public_key=home.ca.spki)
    yield "no-key", sign(signatures.certificate_verify(), public_key=b"")
    yield "no-such-name", open_key("other")
    yield "long-name", open_key("x" * 256)
    yield "workers-question", part(message(ASK["RULE"], 0, "a.test"))


def greeting_inputs(home):
    free, bound, program = b"\0", b"\1", str(home.path / "program")
    yield "good-plain", free + message(VERSION, "/a", None)
    yield "good-program", free + message(VERSION, program, None)
    yield "good-profile", free + message(VERSION, "/a", "other")
    yield "good-bound", bound + message(VERSION, None, None)
    yield "good-bound-named", bound + message(VERSION, program, "bound")
    yield "bound-other", bound + message(VERSION, "/a", "other")
    yield "unknown-profile", free + message(VERSION, "/a", "\x1b[2J\n")
    yield "version", free + message(VERSION + 1, "/a", None)
    yield "unterminated", free + message(VERSION, b"/a", None)
    yield "trailing", free + message(VERSION, "/a", None, 0)


def lane_inputs(home):
    def packet(fields, *descriptors):
        return part(message(*fields)) + part(bytes(DESCRIPTOR[name] for name in descriptors))

    request, set_up = packet([VERSION], "PACKETS"), packet([2], "SEALED", "EVENTFD", "PIDFD")
    yield "good-usual", request + set_up
    yield "good-no-pidfd", request + packet([2], "SEALED", "EVENTFD")
    yield "version", packet([VERSION + 1], "PACKETS") + set_up
    yield "stream", packet([VERSION], "STREAM") + set_up
    yield "signing", packet([VERSION, 1], "PACKETS") + set_up
    yield "unknown-kind", packet([VERSION, 2], "PACKETS") + set_up
    yield "two-sockets", packet([VERSION], "PACKETS", "PACKETS") + set_up
    yield "no-set-up", request
    yield "no-slots", request + packet([0], "SEALED", "EVENTFD")
    yield "wrong-size", request + packet([3], "SEALED", "EVENTFD")
    yield "unsealed", request + packet([2], "UNSEALED", "EVENTFD")
    yield "doorbell", request + packet([2], "SEALED", "PIPE")


def resolver_inputs(home):
    def look_up(name, *records, flags=3, rcode=0):
        return part(name) + part(bytes([flags, rcode]) + b"".join(map(part, records)))

    settings = part(message("/anchors", message("127.0.0.1@53", "::1")))
    name, record = message("a.test", 443), bytes([3, 1, 1]) + home.key_hash
    yield "good-secure", settings + look_up(name, record, record)
    yield "good-system", part(message("/anchors", b"")) + look_up(name, flags=1, rcode=3)
    yield "good-insecure", settings + look_up(name, record, flags=2)
    yield "good-bogus", settings + look_up(name, record, flags=7) + look_up(name, flags=8)
    yield "good-alias", settings + look_up(name, record, flags=19) + look_up(name, flags=17)
    yield "good-failing", settings + look_up(name, rcode=2)
    yield "long-name", settings + look_up(message("a" * 4000, 443))
    yield "wide-port", settings + look_up(message("a.test", 1 << 16))
    yield "no-anchors", part(message(None, b""))
    yield "cut-servers", part(message("/anchors", message("::1")[:-1]))
    yield "long-settings", part(message("/anchors", b"", 0))
    yield "no-name", settings + look_up(message(None, 443))
    yield "unterminated-name", settings + look_up(message(b"a.test", 443))
    yield "two-names", settings + look_up(name + name)


def library_inputs(home):
    def patch(offset, data):
        return part(struct.pack(">H", offset) + data)

    def worker(tail, facts=b"", end=b"", reply=(0, 1, 0), established=1):
        rings = patch(0, struct.pack("=Q", tail)) + patch(7 * 64 + 8, message(established))
        return part(message(0, 1, *reply)) + part(facts) + part(end) + rings

    data, ended = 100 << FLAG_BITS, 2
    yield "good-data", worker(data, message(b"a.test", None, b"\0\xff"))
    yield "good-end", worker(ended)
    yield "good-long-fact", worker(data, message(2**32 - 1))
    yield "cut", worker(ended, end=message(3) + b"\x1b" * 2000)
    yield "unknown-status", worker(ended, end=message(999) + b"a", established=0)
    yield "wild-tail", worker(1 << 40)
    yield "refusal", worker(data, reply=(5, "\x1b[2J"))
    yield "no-cause", worker(ended, end=message(3), reply=(5, ""))
    yield "cut-reply", worker(data, reply=(5, b"a"))


def program_inputs(home):
    def elf(segment, title, symbol):
        strings = b"\0" + title + b"\0" + symbol + b"\0"
        symbols = struct.pack("=IBBHQQ", len(title) + 2, 0, 0, 1, 0, 0)
        body = 64 + 56 + 2 * 64
        header = Path(sys.executable).read_bytes()[:32]
        header += struct.pack("=QQIHHHHHH", 64, 64 + 56, 0, 64, 56, 1, 64, 2, 0)
        sections = struct.pack("=IIQQQQ24x", 1, 3, 0, 0, body + len(symbols), len(strings))
        sections += struct.pack("=IIQQQQ24x", 0, 11, 0, 0, body, len(symbols))
        return header + struct.pack("=I52x", segment) + sections + symbols + strings

    yield "good-dynamic", elf(3, b".dynstr", b"main")
    yield "good-script", b"#! /bin/sh -e\n"
    yield "static", elf(1, b".dynstr", b"main")
    yield "go", elf(3, b".go.buildinfo", b"main")
    yield "own-tls", elf(3, b".dynstr", b"SSL_do_handshake")
    yield "no-interpreter", b"#!" + b"a" * 300
    yield "text", b"echo\n"


def status_inputs():
    """The first byte picks a request, a worker's page or a stored record."""
    last = 0xFFFFFFFF
    yield "good-request", b"\0" + message(2, 0, "keeper-1-00000000", 1, 0, 0, "a.test")
    yield "unknown-request", b"\0" + message(99, 0, "keeper-1-00000000", 1, 0, 0, None)
    yield "no-keeper", b"\0" + message(2, 0, None, 1, 0, 0, None)
    connection = message(1, "[::1]:443", "a \x1b\n", "TLSv1.3", "x25519", 5) + bytes(16)
    yield "good-page", b"\1" + message(2, last, connection * 2)
    yield "short-connection", b"\1" + message(1, last, connection[:-1])
    yield "no-progress", b"\1" + message(1, 0, connection)
    yield "too-many", b"\1" + message(last, last, b"")
    yield "good-record", b"\2" + message(0, 1) + b"\xff" * 1280
    yield "unknown-ledger", b"\2" + message(0, 2) + bytes(1280)


def client_hello():
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    try:
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="www.shop.test").do_handshake()
    except ssl.SSLWantReadError:
        return sent.read()


def worker_inputs(home, dane):
    def step(kind, data):
        return bytes([STEP[kind]]) + part(data)

    def request(kind, slot, *fields):
        return step("REQUEST", message(REQUEST[kind], slot, 0, *fields))

    def opening(slot, name=None, flags=0, pins=None, supplied=(b"",) * 4, resume=0):
        fields = [flags, 30000, 0, 0, name, None, "h2, http/1.1", None, pins]
        fields += [*map(len, supplied), resume]
        return step("SUPPLY", bytes([slot]) + b"".join(supplied)) + request("OPEN", slot, *fields)

    def pair(name, flags=0, first=0, **client):
        return opening(first, flags=SERVER | flags) + opening(first + 1, name, **client)

    usual = pair("a.test:443")
    out_tail = bytes([0, 3 * 64 // 4])
    yield "good-resumed", usual + pair("a.test:443", first=2)
    yield "good-borrowed", usual + pair("a.test:443", first=2, resume=2)
    yield "good-mutual", pair("a.test", CLIENT_CERT) + request("CHECK", 0, "shop")
    for host in ("pin", "first", "narrow", "group"):
        yield f"good-{host}", pair(f"{host}.a.test:443")
    own = [home.ca.der, home.crl.public_bytes(Encoding.DER), home.leaf.pem, home.leaf.key_pem]
    yield "good-supplied", pair("own.a.test", CLIENT_CERT, pins=home.pin, supplied=own)
    ending = step("HEADERS", bytes([0, 6 * 64 // 4]) + message(3, 1, 1000))
    file = step("REQUEST", message(REQUEST["FILE"], 0, 0) + struct.pack("=QQ", 1, 70000))
    fed = opening(0, flags=SERVER | NO_SOCKET) + opening(1, "a.test") + request("FEED", 0, 0)
    yield "good-fed", fed
    data = step("HEADERS", out_tail + struct.pack("=Q", 100 << FLAG_BITS))
    yield "good-data", usual + data + file + ending + step("TIME", b"\x40")
    yield "good-relay", usual + data + request("RELAY", 0, 0) + request("RELAY", 1, 1)
    if dane:
        for usage in (1, 3):
            record = bytes([usage, 1, 1]) + home.key_hash
            answer = message(0, "dane.a.test", 443, "dane.a.test", 60, None, message(record))
            yield f"good-dane-{usage}", pair("dane.a.test:443") + step("RESOLVER", answer)
        # On another port, or it would resume a session of those above.
        yield "late-dane", pair("dane.a.test:444") + step("TIME", b"\6")
    yield "explained", opening(0, flags=SERVER) + opening(1, "b.test", EXPLAIN)
    yield "hello", opening(0, flags=SERVER) + step("PEER", client_hello()) + step("TIME", b"\x40")
    yield "wild-tail", usual + step("HEADERS", out_tail + struct.pack("=Q", 1 << 40))
    yield "oversupplied", request("OPEN", 0, 0, 1, 0, 0, "a.test", *[None] * 4, 1, 500000, 0, 0, 0)
    yield "wrong-state", usual + opening(0, "a.test")


def connection_inputs():
    def story(use, finale, *events, handshake_first=True):
        head = bytes([USE[use], 2 if handshake_first else 0, FINALE[finale]])
        return head + b"".join(bytes([ACT[act], amount]) for act, amount in events)

    talk = [("WRITE", 100), ("HAND_OVER", 0), ("PEER_WRITE", 255), ("WRITE", 255)]
    unread = [("WRITE", 200), ("HAND_OVER", 0), ("PEER_WRITE", 100)]
    paused = [("PAUSE_KEEPER", 0), ("WAIT", 0)]
    for use in ("RINGS", "FEED", "RELAY", "DETACH"):
        name = use.lower()
        yield f"good-{name}", story(use, "BOTH_READ", *talk)
        yield f"good-{name}-file", story(use, "BOTH_READ", ("SEND_FILE", 150), *talk)
        yield f"{name}-stalled", story(use, "APPLICATION_LEAVES", *unread)
        yield f"{name}-damaged", story(use, "PEER_LEAVES", *unread, ("PEER_DAMAGE", 0))
        yield f"{name}-cancelled", story(use, "APPLICATION_LEAVES", *paused, handshake_first=False)


def answers_inputs():
    def packet(data, descriptor=False):
        return part(bytes([descriptor]) + data)

    def notice(changes=0, hosts_matter=1):
        return packet(message(2**32 - 1, 0, changes, 0, 3, hosts_matter) + bytes(160))

    def asked(question, *packets):
        return bytes([ASK[question]]) + notice() + b"".join(packets)

    digest, again, denied = bytes(32), 1, 12
    trust = message(1, 1, 0, 0, 0, b"", b"", b"") + digest + message(0, b"", b"")
    rule = message(0, 0, "/a.cfg", 1, 0, 0, 900) + trust
    identities = message(0, 0, 0, 0, 1, 7, 0, 0, b"chain", b"")
    yield "good-rule", asked("RULE", packet(rule))
    yield "good-outdated", asked("RULE", notice(changes=1), packet(rule))
    yield "good-again", asked("RULE", packet(message(0, again, "name the host")), packet(rule))
    yield "good-identities", asked("IDENTITIES", packet(identities))
    yield "good-anchors", asked("ANCHORS", packet(message(0, 0) + digest + message(b"a")))
    yield "good-crls", asked("CRLS", packet(message(0, 0) + digest, descriptor=True))
    yield "good-signature", asked("SIGN", packet(message(16, 0, b"signature")))
    yield "good-pin", asked("PIN", packet(message(0, 0, "a" * 500)))
    yield "good-resolver", asked("RESOLVER", packet(message(0, 0), descriptor=True))
    yield "too-large", asked("LOG")
    yield "no-notice", bytes([ASK["RULE"]]) + packet(rule)
    yield "cut-notice", asked("RULE", packet(message(2**32 - 1, 0, 1)), packet(rule))
    yield "unknown-id", asked("RULE", packet(message(1000, 0)), packet(rule))
    yield "unasked-id", asked("RULE", packet(message(5, 0)), packet(rule))
    yield "trailing", asked("RULE", packet(rule + b"a", descriptor=True))
    yield "refusal", asked("RULE", packet(message(0, denied, "\x1b[2J")))
    yield "many-identities", asked("IDENTITIES", packet(message(0, 0, 0, 0, 1000)))
    yield "no-pin", asked("PIN", packet(message(0, 0, None)))
    yield "no-resolver", asked("RESOLVER", packet(message(0, 0)))


def make(path, build):
    """build is the build directory, which tells whether the decorator has DANE."""
    dane = "WITH_DANE 1" in (build / "paths.h").read_text()
    home = Home(path.resolve())
    home.write("tlssep.cfg", home.policy(dane))
    for target, inputs in {
        "answers": answers_inputs(),
        "config": config_inputs(home),
        "connection": connection_inputs(),
        "files": files_inputs(home),
        "greeting": greeting_inputs(home),
        "keeper": keeper_inputs(home),
        "lane": lane_inputs(home),
        "library": library_inputs(home),
        "names": names_inputs(home),
        "program": program_inputs(home),
        "provider": provider_inputs(home),
        "resolver": resolver_inputs(home),
        "status": status_inputs(),
        "signer": signer_inputs(home),
        "worker": worker_inputs(home, dane),
    }.items():
        (path / "corpus" / target).mkdir(parents=True)
        for name, data in inputs:
            home.write(f"corpus/{target}/{name}", data)


if __name__ == "__main__":
    make(*map(Path, sys.argv[1:]))
