"""Under tlssep run, a failed handshake never leads to clear text, and a server has a name."""

import contextlib
import socket
import struct

import pytest

import peers
from run_guard import Recorder, program, surroundings
from run_guard_programs import SECRET

pytest_plugins = ["run_clients"]

BARRED, REFUSED = "ECONNABORTED", "ECONNREFUSED"
PROXIES = ["http", "http-by-line", "socks4", "socks4a", "socks5", "socks5-address"]


@pytest.fixture(scope="module")
def resolving(tmp_path_factory):
    return surroundings(tmp_path_factory.mktemp("surroundings"))


@pytest.fixture
def serve(cleanup):
    """serve(identity) gives a Recorder that speaks TLS at once or after a line "STARTTLS"."""

    def serve(identity, hang_up=False, client_ca=None, **where):
        peer = peers.Server(identity, client_ca=client_ca)

        def opening(sock):
            seen = b""
            while sock.recv(1, socket.MSG_PEEK) not in (b"", b"\x16"):
                seen += sock.recv(1)
                server.clear_text += seen[-1:]
                if seen.endswith(b"STARTTLS\n"):
                    sock.sendall(b"OK\n")
            if hang_up:
                sock.shutdown(socket.SHUT_WR)
            else:
                with contextlib.suppress(OSError):
                    peer.wrap(sock.dup()).close()

        server = Recorder(opening, **where)
        server.clear_text = b""
        return cleanup.enter_context(contextlib.closing(server))

    return serve


def heard(server):
    return server.received() + server.clear_text


def results(result):
    return result.stdout.decode().splitlines()


@pytest.mark.parametrize("starttls", ["", "yes"])
@pytest.mark.parametrize("way", ["on_socket", "in_memory"])
@pytest.mark.parametrize("cause", ["untrusted", "hang-up", "no decorator", "bad policy"])
def test_no_clear_text_follows(cause, way, starttls, launcher, ca, other_ca, serve, resolving):
    under = launcher(capath=ca.certpath, verification="nonsense" if cause == "bad policy" else "ca")
    env = {"TLSSEP_DECORATOR": "/absent"} if cause == "no decorator" else {}
    identity = other_ca.issue("two.test")
    first = serve(identity, hang_up=cause == "hang-up")
    second = serve(identity, address="127.0.0.2", port=first.port)

    arguments = ["two.test", first.port, f"--way={way}", f"--starttls={starttls}"]
    result = under(*resolving, *program("fall_back", *arguments), env=env)
    assert results(result)[:2] == ["handshake tls", f"same {BARRED}"]
    assert results(result)[2:] in ([f"new {BARRED}"] * 2, [f"new {REFUSED}"] * 2)
    assert SECRET not in heard(first) + heard(second)
    assert b"tlssep: no clear text to 127.0.0.2 port %d: " % first.port in result.stderr


@pytest.mark.parametrize(
    ("way", "error"), [("on_socket", "tls"), ("too_old", "tls"), ("foreign", BARRED)]
)
def test_nor_through_stdio(way, error, under, other_ca, serve):
    server = serve(other_ca.issue("127.0.0.1"))
    arguments = ["127.0.0.1", server.port, f"--way={way}", "--starttls=stdio"]
    seen = results(under(*program("fall_back", *arguments)))
    assert seen[:3] == [f"handshake {error}", f"same {BARRED}", f"new {REFUSED}"]
    assert seen[3] in ("same EPIPE", "same ECONNRESET") and seen[4] == f"new {REFUSED}"
    assert SECRET not in heard(server)


def test_nor_when_the_server_refuses_after_the_handshake(under, ca, leaf, serve):
    server = serve(leaf, client_ca=ca)
    arguments = ["127.0.0.1", server.port, "--way=and_read", "--starttls=yes"]
    seen = results(under(*program("fall_back", *arguments)))
    assert seen == ["handshake tls", f"same {BARRED}", f"new {REFUSED}"]


def test_nor_when_it_answers_with_a_reset(under, cleanup):
    def reset(sock):
        sock.recv(65536)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.close()

    server = cleanup.enter_context(contextlib.closing(Recorder(reset)))
    seen = results(under(*program("fall_back", "127.0.0.1", server.port)))
    assert seen == ["handshake ECONNRESET", f"same {BARRED}", f"new {BARRED}"]


def test_other_ports_work_and_so_does_that_one_later(under, other_ca, serve, resolving):
    server, other = serve(other_ca.issue("a.test")), serve(other_ca.issue("a.test"))
    arguments = ["a.test", server.port, "--starttls=yes", f"--other_port={other.port}"]
    result = under(*resolving, *program("fall_back", *arguments))
    assert results(result)[2:] == [f"new {REFUSED}", "other ok", "later ok"]
    assert SECRET in heard(other) and b"later" in heard(server)


def test_a_handshake_that_succeeds_forbids_nothing(under, leaf, serve):
    result = under(*program("fall_back", "127.0.0.1", serve(leaf).port, "--starttls=yes"))
    assert results(result)[::2] == ["handshake ok", "new ok"] and result.stderr == b""


def test_tls_may_be_tried_again_at_once(under, leaf, serve):
    names = ["b.test", "a.test", "b.test", "localhost"]
    result = under(*program("shake_with_each", serve(leaf).port, *names))
    assert results(result) == ["tls", "ok", "tls", "ok"]


@pytest.mark.parametrize("kind", PROXIES)
def test_behind_a_proxy_only_the_refused_host_is_barred(kind, under, ca, serve):
    proxy = serve(ca.issue("good.test"))
    result = under(*program("through_proxy", kind, proxy.port))
    assert results(result) == ["tls", BARRED, "ok", "ok"]
    assert SECRET not in heard(proxy) and b"harmless" in heard(proxy)


# The name of a server that the program does not name


@pytest.fixture
def nameless(under, ca, serve, resolving):
    """nameless(the certificate's name, questions...) gives the error output, which may be empty."""

    def nameless(name, *questions):
        result = under(*resolving, *program("nameless", serve(ca.issue(name)).port, *questions))
        assert results(result) == ["tls" if result.stderr else "ok"]
        return result.stderr.decode()

    return nameless


@pytest.mark.parametrize(
    "how", ["getaddrinfo", "gethostbyname", "gethostbyname2", "gethostbyname_r", "gethostbyname2_r"]
)
def test_it_is_the_name_that_was_looked_up(how, nameless):
    assert nameless("localhost", f"{how}:localhost") == ""


def test_the_address_no_longer_does_for_it(nameless):
    assert "a.test" in nameless("127.0.0.1", "getaddrinfo:a.test")


def test_it_is_never_the_target_of_a_cname(nameless):
    assert nameless("alias.test", "getaddrinfo:alias.test") == ""
    assert "alias.test" in nameless("target.test", "getaddrinfo:alias.test")


def test_it_is_never_from_a_reverse_look_up(nameless):
    assert "127.0.0.1" in nameless("localhost", "reverse:127.0.0.1")
    confirmed = ["getaddrinfo:127.0.0.1", "reverse:127.0.0.1", "getaddrinfo:localhost"]
    assert "several that lead to 127.0.0.1" in nameless("localhost", *confirmed)


def test_several_names_for_the_address_are_refused(nameless):
    both = ["getaddrinfo:b.test", "getaddrinfo:a.test"]
    assert "several that lead to 127.0.0.1" in nameless("a.test", *both)
    assert "several that lead to 127.0.0.1" in nameless("a.test", *both, "many:1023")
    assert nameless("a.test", "getaddrinfo:a.test", "getaddrinfo:A.TEST.", "many:1000") == ""


def test_an_address_that_was_asked_for_last_is_what_the_program_means(nameless):
    assert nameless("127.0.0.1", "getaddrinfo:a.test", "getaddrinfo:127.0.0.1") == ""


def test_behind_a_proxy_it_is_the_host_that_the_proxy_was_asked_for(under, ca, serve):
    for name, expected in (("good.test", "ok"), ("localhost", "tls")):
        command = program("nameless_through_proxy", serve(ca.issue(name)).port, "good.test")
        assert results(under(*command)) == [expected]
