"""DNS answers that are too large for UDP, which the resolver must fetch over TCP."""

import contextlib
import hashlib
import socket
import struct

import pytest

import dns_zone
from conversation import ours
from peers import Server
from support import PATIENCE
from tlssep import Status

NAME = "_443._tcp.large.example"
TLSA, IN, TRUNCATED = 52, 1, 0x0200


@pytest.fixture
def zone(tmp_path, ca):
    server = ca.issue("large.example")
    keys = [server.spki, *(bytes([number]) for number in range(70))]
    records = [f"{NAME}. TLSA 3 1 2 {hashlib.sha512(key).hexdigest()}" for key in keys]
    with contextlib.closing(dns_zone.Zone(tmp_path, records, [], lambda text: text)) as zone:
        zone.server = server
        yield zone


def is_truncated_over_udp(resolver):
    """Asks with room for 4,096 bytes, which is more than any resolver offers."""
    host, port = resolver.split("@")
    name = b"".join(bytes([len(label)]) + label.encode() for label in NAME.split("."))
    question = struct.pack("!6H", 1, 0, 1, 0, 0, 1) + name + struct.pack("!BHH", 0, TLSA, IN)
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.settimeout(PATIENCE)
        sock.sendto(question + struct.pack("!BHHIH", 0, 41, 4096, 0, 0), (host, int(port)))
        return struct.unpack_from("!H", sock.recv(65536), 2)[0] & TRUNCATED


def test_answer_that_needs_tcp(link, init, ca, zone):
    assert is_truncated_over_udp(zone.direct_settings["dane_resolvers"])
    client = ours(init(verification="dane", **zone.direct_settings), "large.example:443")
    assert link.succeeds(client, Server(zone.server))[0].methods == "dane"
    link.client_refuses(client, Server(ca.issue("large.example")), Status.UNTRUSTED, "do not match")
