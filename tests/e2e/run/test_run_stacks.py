"""Clients that reach libssl or GnuTLS in less usual ways, under tlssep run."""

import os
import sys

import pytest

from run_clients import PAGE, pinned_ports, script
from support import run

pytest_plugins = ["run_clients"]

UNKNOWN_CA = b"comes from an unknown CA"
PHP_CURL = "$c = curl_init($argv[1]); curl_exec($c);"


def with_site_packages(command):
    return [word for word in command if word != "-S"]


def command_for(client, port):
    url = f"https://localhost:{port}/page"
    if client == "php":
        return ["php", "-n", "-d", "extension=curl", "-r", PHP_CURL, url]
    if client == "gio":
        return with_site_packages(script("gio", port))
    if client == "soup":
        return with_site_packages(script("soup", url))
    if client == "own transport":
        return script("gnutls_own_transport", port)
    return script("libssl_bio", port, client)


BIOS = ["pushed", "adopted", "connecting", "buffered", "nonblocking"]


@pytest.mark.parametrize("client", ["php", "gio", "soup", "own transport", *BIOS])
def test_the_policy_decides(client, under, site, leaf, other_ca):
    server = site(leaf)
    result = under(*command_for(client, server.port))
    assert result.stdout.endswith(PAGE) and b"tlssep" not in result.stderr
    assert server.outcome() == b""

    impostor = site(other_ca.issue("localhost", "127.0.0.1"))
    result = under(*command_for(client, impostor.port), check=False)
    assert result.stdout == b"" and result.returncode >= 0 and UNKNOWN_CA in result.stderr


def test_an_ssl_bio_lives_like_libssls_own(under, site, leaf):
    def converse(tls):
        tls.sendall(b"hello")
        tls.recv(1)
        tls.unwrap().sendall(b"clear")

    command = script("libssl_bio_life", site(leaf, converse).port)
    assert under(*command).stdout == run(*command).stdout == b"he 3\n1\nhello\nhello\n''\nclear\n"


def test_the_decorator_learns_the_port_behind_glib(launcher, site, leaf):
    under, port = launcher(verification="first-use"), site(leaf).port
    under(*command_for("gio", port))
    assert pinned_ports(under) == {port}


def test_libsoup_takes_a_large_page_and_names_the_suite(under, site, leaf):
    data = os.urandom(3_000_000)

    def converse(tls):
        tls.recv(65536)
        tls.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data))
        return tls.cipher()[0]

    server = site(leaf, converse, version="1.3")
    result = under(*command_for("soup", server.port))
    assert result.stdout == data
    assert server.outcome().encode() in result.stderr


def directory(tls):
    """Answers an LDAP bind and a search, each with success and nothing else."""
    for number, response in ((1, 0x61), (2, 0x65)):
        tls.recv(65536)
        tls.sendall(bytes([0x30, 12, 2, 1, number, response, 7, 10, 1, 0, 4, 0, 4, 0]))
    tls.recv(65536)


def test_ldapsearch(under, site, leaf, other_ca):
    def search(identity):
        url = f"ldaps://127.0.0.1:{site(identity, directory).port}"
        return under("ldapsearch", "-x", "-H", url, check=False)

    assert b"result: 0 Success" in search(leaf).stdout
    assert UNKNOWN_CA in search(other_ca.issue("127.0.0.1")).stderr


def test_a_function_from_dlsym_is_the_hook(under):
    find = (
        "import ctypes; own = ctypes.CDLL('{0}'); anywhere = ctypes.CDLL(None);"
        "address = lambda function: ctypes.cast(function, ctypes.c_void_p).value;"
        "print(address(own.{1}) == address(anywhere.{1}), hasattr(own, '{2}'))"
    )
    for names in (
        ("libssl.so.3", "SSL_connect", "gnutls_handshake"),
        ("libgnutls.so.30", "gnutls_handshake", "SSL_connect"),
    ):
        assert under(sys.executable, "-ISc", find.format(*names)).stdout == b"True False\n"


def test_dlopen_and_dlsym_still_know_their_caller(under, tmp_path):
    """The plug-in is found through the program's RUNPATH, and has no function after its own."""
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugin.c").write_text("""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int is_last(void) { return dlsym(RTLD_NEXT, "is_last") == 0; }
    """)
    (tmp_path / "main.c").write_text("""
        #include <dlfcn.h>
        int main(void)
        {
            void *plugin = dlopen("plugin.so", RTLD_NOW | RTLD_GLOBAL);
            int (*is_last)(void) = plugin ? dlsym(plugin, "is_last") : 0;
            return is_last && is_last() ? 0 : 1;
        }
    """)
    run("cc", "-shared", "-fPIC", "-o", "plugins/plugin.so", "plugin.c", cwd=tmp_path)
    run("cc", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins", "-o", "main", "main.c", cwd=tmp_path)
    assert under(tmp_path / "main", check=False).returncode == 0
