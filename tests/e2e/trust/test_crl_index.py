"""The index of CRLs that the workers share, and the kinds of CRL that are refused."""

import concurrent.futures
import os
import re
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from conversation import Link, check_error, ours
from peers import Server
from pki import Certificate
from support import decorator_processes, replace, run, wait_until
from tlssep import Status


def crl_of(ca, serials=(), extensions=(), entry_extensions=()):
    """In DER. The extensions are critical, except for an entry's reason."""
    start = ca.not_before.replace(tzinfo=None)
    of_entry = [
        x509.Extension(value.oid, not isinstance(value, x509.CRLReason), value)
        for value in entry_extensions
    ]
    builder = x509.CertificateRevocationListBuilder(
        ca.subject,
        start,
        ca.not_after.replace(tzinfo=None),
        [x509.Extension(value.oid, value.oid != NUMBER.oid, value) for value in extensions],
        [x509.RevokedCertificateBuilder(serial, start, of_entry).build() for serial in serials],
    )
    edwards = "Ed25519" in type(ca.key).__name__
    return builder.sign(ca.key, None if edwards else hashes.SHA256()).public_bytes(Encoding.DER)


def scope(url=None, users=False, cas=False, reasons=None, indirect=False):
    names = url and [x509.UniformResourceIdentifier(url)]
    return x509.IssuingDistributionPoint(names, None, users, cas, reasons, indirect, False)


NUMBER = x509.CRLNumber(2)
OTHER_ISSUER = x509.CertificateIssuer([x509.DirectoryName(x509.Name([]))])
UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999.1"), b"\5\0")
COMPROMISE = frozenset([x509.ReasonFlags.key_compromise])

UNSUPPORTED = {
    "delta": ([NUMBER, x509.DeltaCRLIndicator(1)], [], "a delta CRL"),
    "indirect": ([scope(indirect=True)], [], "an indirect CRL"),
    # OpenSSL 4 will not even decode this one.
    "entry of another issuer": ([], [OTHER_ISSUER], "(an indirect CRL|no CRL)"),
    "some reasons": ([scope(reasons=COMPROMISE)], [], "split by reason"),
    "unknown entry": ([], [UNKNOWN], "critical extension in an entry"),
}


@pytest.fixture
def verdict(link, shared):
    """Our outcome with this server, under a program's own CA and CRL."""
    context = shared(verification="application")

    def verdict(leaf, crl):
        return link.meet(ours(context, "a.test", ca=leaf.issuer.pem, crl=crl), Server(leaf))[0]

    return verdict


@pytest.mark.parametrize("kind", UNSUPPORTED)
def test_unsupported_kind_is_refused_with_its_cause(
    build, link, init, verdict, ca, leaf, tmp_path, kind
):
    extensions, entry_extensions, cause = UNSUPPORTED[kind]
    data = crl_of(ca) + crl_of(ca, [1 << 100], extensions, entry_extensions)
    replace(tmp_path / "odd.crl", data)
    context = init(capath=ca.certpath, crlpath=tmp_path / "odd.crl")

    link.client_refuses(ours(context, "a.test"), Server(leaf), Status.CONFIG, f"odd.crl .*{cause}")
    check_error(verdict(leaf, data).error, Status.INVALID, f"program's crl .*{cause}")
    result = run(build.command, "check", env=context.config.env, check=False)
    assert result.returncode == 2
    assert re.search(cause, result.stdout.decode())


@pytest.mark.parametrize("key", ["p256", "same rsa", "ed25519"])
def test_signature_covers_the_entries(verdict, tmp_path, key):
    ca = Certificate.root(tmp_path, key=key)
    leaf = ca.issue("a.test")
    genuine = crl_of(ca, [int.from_bytes(b"a serial", "big")])
    assert verdict(leaf, genuine).ok
    altered = genuine.replace(b"a serial", b"b serial")
    for _ in range(2):  # The second time, the answer is the one that was kept.
        check_error(verdict(leaf, altered).error, Status.UNTRUSTED, "CRL signature failure")


def test_checked_signature_does_not_vouch_for_another_key(link, shared, ca):
    twin = Certificate.root(ca.directory, subject=ca.subject)
    trust = {"ca": ca.pem + twin.pem, "crl": crl_of(ca, [1 << 100])}
    client = ours(shared(verification="application"), "a.test", **trust)
    link.succeeds(client, Server(ca.issue("a.test")))
    link.client_refuses(client, Server(twin.issue("a.test")), Status.UNTRUSTED, "CRL signature")


def test_each_entry_is_found_and_no_other(verdict, ca):
    leaves = [ca.issue("a.test") for _ in range(8)]
    crl = crl_of(ca, [(1 << 159) - 1, *(leaf.x509.serial_number for leaf in leaves[::2]), 1 << 64])
    assert [verdict(leaf, crl).ok for leaf in leaves] == [False, True] * 4


def test_reason_of_an_entry(verdict, ca, leaf):
    def listed(reason):
        return crl_of(ca, [leaf.x509.serial_number], entry_extensions=[x509.CRLReason(reason)])

    assert verdict(leaf, listed(x509.ReasonFlags.remove_from_crl)).ok
    outcome = verdict(leaf, listed(x509.ReasonFlags.certificate_hold))
    check_error(outcome.error, Status.UNTRUSTED, "is revoked$")


def test_scope_and_extensions_of_the_header_hold(verdict, ca, leaf):
    assert verdict(leaf, crl_of(ca, [1 << 100], [scope(users=True)])).ok
    for peer, extension, message in [
        (ca.issue("a.test", ca=True), scope(users=True), "scope"),
        (leaf, scope(cas=True), "scope"),
        (leaf, scope("http://127.0.0.1:1/part-2.crl"), "scope"),
        (leaf, UNKNOWN, "critical CRL extension"),
    ]:
        outcome = verdict(peer, crl_of(ca, [1 << 100], [extension]))
        check_error(outcome.error, Status.UNTRUSTED, message)


def mapped_indexes(config):
    """For each worker, the inodes of the indexes that it has mapped."""
    found = []
    for worker in decorator_processes(config.path, "worker"):
        lines = Path(f"/proc/{worker}/maps").read_text().splitlines()
        found.append([line.split()[4] for line in lines if "tlssep-crls" in line])
    return found


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may read a worker's maps")
def test_workers_share_one_index_and_drop_the_old_one(link, init, ca, leaf, tmp_path):
    def all_have_one_index(other_than):
        link.succeeds(client, Server(leaf))
        indexes = mapped_indexes(context.config)
        return len(indexes) == 2 and indexes[0] == indexes[1] not in ([], other_than)

    replace(tmp_path / "crl", crl_of(ca, [1 << 100]))
    context = init(capath=ca.certpath, crlpath=tmp_path / "crl", lanes=2)
    client = ours(context, "a.test")
    wait_until(lambda: all_have_one_index(None), "both workers to map the index")
    first = mapped_indexes(context.config)[0]
    replace(tmp_path / "crl", crl_of(ca, [1 << 101]))
    wait_until(lambda: all_have_one_index(first), "both workers to map the new index")
    assert len(first) == len(mapped_indexes(context.config)[0]) == 1


def test_replacing_a_list_refuses_no_valid_peer(link, init, cleanup, ca, leaf, tmp_path):
    """Handshakes go on in three threads, while each new list is seen to take effect."""

    def keep_connecting():
        own_link = Link()
        cleanup.callback(own_link.close)
        while not done:
            own_link.succeeds(client, Server(leaf))

    serials = list(range(1 << 100, (1 << 100) + 2000))
    replace(tmp_path / "crl", crl_of(ca, serials))
    client = ours(init(capath=ca.certpath, crlpath=tmp_path / "crl", lanes=2), "a.test")
    done = False
    with concurrent.futures.ThreadPoolExecutor() as threads:
        running = [threads.submit(keep_connecting) for _ in range(3)]
        try:
            for revoked in (ca.issue("a.test"), ca.issue("a.test")):
                replace(tmp_path / "crl", crl_of(ca, [*serials, revoked.x509.serial_number]))
                server = Server(revoked)
                wait_until(lambda s=server: not link.meet(client, s)[0].ok, "the new list")
        finally:
            done = True
    for thread in running:
        thread.result()
