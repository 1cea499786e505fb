"""The wget back end, against the lighttpd module and against servers on Python's ssl."""

import base64
import contextlib
import datetime
import hashlib
import socket
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from ported import SIZES, WGET

from peers import Server
from pki import hashed_directory
from support import PATIENCE, run

BAD_USAGE, NETWORK, UNTRUSTED = 1, 4, 5  # wget's exit statuses
APPLICATION = {"verification": ["ca", "application"], "enough": 1}
ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"


def read_request(sock):
    request = b""
    while not request.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
        request += byte
    return request


def public_key(certificate, encoding):
    return certificate.key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)


def pin(certificate):
    digest = hashlib.sha256(public_key(certificate, Encoding.DER)).digest()
    return "sha256//" + base64.b64encode(digest).decode()


@pytest.fixture
def serve(cleanup):
    """serve(*handlers) gives a port. Each gets one connection, which stays open afterwards."""

    def serve(*handlers):
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        kept = []

        def accept():
            with contextlib.suppress(OSError):
                for handler in handlers:
                    kept.append(listener.accept()[0])
                    kept.append(handler(kept[-1]))

        thread = threading.Thread(target=accept, daemon=True)
        thread.start()
        cleanup.callback(lambda: [sock.close() for sock in kept if sock])
        cleanup.callback(thread.join, PATIENCE)
        cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
        return listener.getsockname()[1]

    return serve


def answering(identity, answer=ANSWER, end=None, **options):
    def handle(sock):
        tls = Server(identity, **options).wrap(sock)
        read_request(tls)
        tls.sendall(answer)
        return end(tls) if end else tls

    return handle


@pytest.fixture
def url(serve, leaf):
    """Gives the address of a new server that answers once."""
    return lambda *how, **options: f"https://localhost:{serve(answering(leaf, *how, **options))}/"


def assert_fetched(result):
    assert (result.returncode, result.stdout) == (0, b"hello")


def assert_failed(result, status, message):
    assert (result.returncode, result.stdout) == (status, b"")
    assert message in result.stderr.decode()


def test_it_links_no_tls_library():
    assert b"+ssl/tlssep" in run(WGET, "--version").stdout
    libraries = run("ldd", WGET).stdout.decode()
    assert not any(name in libraries for name in ("libssl", "libcrypto", "libgnutls"))


def test_from_the_lighttpd_module_over_one_connection(wget, lighttpd, site):
    server = lighttpd()
    result = wget(*(f"{server.url}/{name}" for name in SIZES))
    assert result.returncode == 0
    assert result.stdout == b"".join((site / name).read_bytes() for name in SIZES)
    assert result.stderr.count(b"Reusing existing connection") == len(SIZES) - 1


def test_to_the_lighttpd_module(wget, lighttpd, site):
    result = wget(f"--post-file={site}/large", f"{lighttpd().url}/echo.cgi")
    assert (result.returncode, result.stdout) == (0, (site / "large").read_bytes())


def test_a_warc_file_has_the_real_address(wget, url, tmp_path):
    assert_fetched(wget("--warc-file=log", "--no-warc-compression", url()))
    assert b"WARC-IP-Address: 127.0.0.1" in (tmp_path / "log.warc").read_bytes()


def test_an_untrusted_server_is_refused(wget, url, other_ca):
    assert_failed(wget(url(), capath=other_ca.certpath), UNTRUSTED, "libtlssep: ")


def test_another_name_is_refused(wget, serve, ca):
    port = serve(answering(ca.issue("b.test")))
    assert_failed(wget(f"https://localhost:{port}/"), UNTRUSTED, "localhost")


def test_a_body_with_no_length_needs_a_clean_end(wget, url):
    answer = b"HTTP/1.0 200 OK\r\n\r\nhello"
    assert_fetched(wget(url(answer, lambda tls: tls.unwrap())))
    assert wget(url(answer, lambda tls: tls.close())).returncode == NETWORK


def test_a_connection_with_bytes_left_over_is_not_used_again(wget, serve, leaf):
    stale = ANSWER + ANSWER.replace(b"hello", b"stale")
    address = f"https://localhost:{serve(answering(leaf, stale), answering(leaf))}/"
    result = wget(address, address)
    assert (result.returncode, result.stdout) == (0, b"hellohello")


def test_a_silent_handshake_times_out(wget, serve):
    port = serve(lambda sock: None)
    assert_failed(wget("--timeout=0.5", f"https://localhost:{port}/"), NETWORK, "timed out")


@pytest.mark.parametrize("progress", ["dot", "bar:force"])
@pytest.mark.parametrize("answer", [b"", ANSWER[:-2]], ids=["header", "body"])
def test_a_silent_server_times_out(wget, url, answer, progress):
    result = wget("--read-timeout=2", f"--progress={progress}", url(answer))
    assert result.returncode == NETWORK
    assert b"Connection timed out" in result.stderr


def test_a_server_that_takes_nothing_times_out(wget, url, site):
    result = wget("--read-timeout=2", f"--post-file={site}/large", url(b""))
    assert result.returncode == NETWORK


def tunnelling(identity, requests):
    def handle(sock):
        requests.append(read_request(sock).split(b"\r\n")[0])
        sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return answering(identity)(sock)

    return handle


def test_a_proxy_tunnel_verifies_the_origin(wget, serve, leaf):
    requests = []
    proxy = f"https_proxy=http://127.0.0.1:{serve(*[tunnelling(leaf, requests)] * 2)}"
    assert_fetched(wget("-e", proxy, "https://a.test:8443/"))
    assert_failed(wget("-e", proxy, "https://b.test/"), UNTRUSTED, "b.test")
    assert requests == [b"CONNECT a.test:8443 HTTP/1.1", b"CONNECT b.test:443 HTTP/1.1"]


def test_first_use_behind_a_proxy_stores_the_origin(wget, serve, leaf, tmp_path):
    proxy = f"https_proxy=http://127.0.0.1:{serve(tunnelling(leaf, []))}"
    assert_fetched(wget("-e", proxy, "https://a.test:8443/", verification="first-use"))
    (entry,) = tmp_path.glob("*.state/pins-*/[0-9a-f]*")
    assert " a.test 8443 " in entry.read_text()


def test_ftps_resumes_on_the_data_connection(wget, serve, leaf):
    server, resumed = Server(leaf), threading.Event()

    def data(sock):
        tls = server.wrap(sock)
        if tls.session_reused:
            resumed.set()
        tls.sendall(b"hello")
        tls.unwrap().close()

    port = serve(data)
    replies = {
        b"USER": "230 In",
        b"SYST": "215 UNIX Type: L8",
        b"PWD": '257 "/"',
        b"SIZE": "213 5",
        b"PASV": f"227 (127,0,0,1,{port >> 8},{port & 255})",
        b"RETR": "150 Here\r\n226 Done",
    }

    def control(sock):
        sock.sendall(b"220 Hello\r\n")
        sock.recv(100)
        sock.sendall(b"234 TLS\r\n")
        with server.wrap(sock) as tls, tls.makefile("rb") as lines:
            for line in lines:
                tls.sendall(replies.get(line.split()[0], "200 OK").encode() + b"\r\n")

    assert_fetched(wget(f"ftps://localhost:{serve(control)}/file"))
    assert resumed.is_set()


def test_its_own_ca_narrows(wget, url, ca, other_ca):
    assert_fetched(wget(f"--ca-certificate={ca.certpath}", url()))
    assert_failed(wget(f"--ca-certificate={other_ca.certpath}", url()), UNTRUSTED, "libtlssep: ")


def test_its_own_ca_widens_only_where_the_policy_allows(wget, url, ca, other_ca):
    option = f"--ca-certificate={ca.certpath}"
    assert_failed(wget(option, url(), capath=other_ca.certpath), UNTRUSTED, "application")
    assert_fetched(wget(option, url(), capath=other_ca.certpath, **APPLICATION))


def test_a_directory_of_cas(wget, url, ca, other_ca, tmp_path):
    both = hashed_directory(tmp_path / "both", ca, other_ca)
    (both / "00000000.0").symlink_to("a removed CA")
    assert_fetched(wget(f"--ca-directory={both}", url()))
    other = hashed_directory(tmp_path / "other", other_ca)
    assert_failed(wget(f"--ca-directory={other}", url()), UNTRUSTED, "libtlssep: ")
    assert_fetched(wget(f"--ca-directory={other}", f"--ca-certificate={ca.certpath}", url()))


def test_a_crl(wget, url, ca, leaf, tmp_path):
    now, day = datetime.datetime.utcnow(), datetime.timedelta(days=1)

    def listing(serial):
        revoked = x509.RevokedCertificateBuilder(serial, now - day).build()
        builder = x509.CertificateRevocationListBuilder(ca.subject, now - day, now + day)
        crl = builder.add_revoked_certificate(revoked).sign(ca.key, hashes.SHA256())
        (tmp_path / "crl").write_bytes(crl.public_bytes(Encoding.PEM))
        return "--crl-file=crl"

    assert_fetched(wget(listing(1 << 40), url()))
    assert_failed(wget(listing(leaf.x509.serial_number), url()), UNTRUSTED, "revoked")


@pytest.mark.parametrize("form", ["hash", "PEM", "DER"])
def test_a_pinned_key(wget, url, leaf, other_ca, tmp_path, form):
    def pinning(certificate):
        if form == "hash":
            return f"--pinnedpubkey={pin(other_ca)};{pin(certificate)}"
        (tmp_path / "key").write_bytes(public_key(certificate, Encoding[form]))
        return "--pinnedpubkey=key"

    assert_fetched(wget(pinning(leaf), url()))
    assert_failed(wget(pinning(other_ca), url()), UNTRUSTED, pin(leaf))


def test_a_pin_alone_needs_the_policy(wget, url, leaf, other_ca):
    options = ["--no-check-certificate", f"--pinnedpubkey={pin(leaf)}"]
    assert_failed(wget(*options, url(), capath=other_ca.certpath), UNTRUSTED, "application")
    assert_fetched(wget(*options, url(), capath=other_ca.certpath, **APPLICATION))


def test_a_client_key_from_the_policy(wget, url, ca):
    assert wget(url(client_ca=ca)).returncode == NETWORK
    assert_fetched(wget(url(client_ca=ca), **ca.issue("me.test").as_client))


def test_its_own_client_key_needs_the_policy(wget, url, ca, tmp_path):
    me = ca.issue("me.test")
    options = [f"--certificate={me.certpath}", f"--private-key={me.keypath}"]
    assert_failed(wget(*options, url(client_ca=ca)), UNTRUSTED, "application")
    assert_fetched(wget(*options, url(client_ca=ca), **APPLICATION))
    (tmp_path / "both").write_bytes(me.pem + me.key_pem)
    assert_fetched(wget("--certificate=both", url(client_ca=ca), **APPLICATION))


def test_a_minimum_version(wget, url):
    assert_fetched(wget("--secure-protocol=TLSv1_2", url(version="1.2")))
    assert_fetched(wget("--secure-protocol=TLSv1_3", url(version="1.3")))
    assert_failed(wget("--secure-protocol=TLSv1_3", url(version="1.2")), NETWORK, "libtlssep: ")


@pytest.mark.parametrize(
    "option, message",
    [
        ("--no-check-certificate", "always verifies"),
        ("--check-certificate=quiet", "always verifies"),
        ("--ciphers=ALL", "only tlssep.cfg chooses"),
        ("--secure-protocol=SSLv3", "below TLS 1.2"),
        ("--secure-protocol=TLSv1_1", "below TLS 1.2"),
        ("--ca-certificate=missing", "No such file"),
        ("--ca-certificate=empty", "it is empty"),
        ("--crl-file=huge", "too much"),
        ("--ca-directory=missing", "No such file"),
        ("--ca-directory=.", "no certificates"),
        ("--pinnedpubkey=text", "no public key"),
        ("--pinnedpubkey=", "--pinnedpubkey"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_an_error(wget, url, tmp_path, option, message):
    for name, size in (("empty", 0), ("text", 10), ("huge", 600_000)):
        (tmp_path / name).write_text("x" * size)
    (tmp_path / "00000000.0").symlink_to("a removed CA")
    assert_failed(wget(option, url()), BAD_USAGE, message)


def test_a_fault_in_the_policy_is_shown(wget, url):
    assert_failed(wget(url(), verification="nonsense"), BAD_USAGE, "nonsense")
