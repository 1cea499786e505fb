"""No descendant of tlssep run completes a handshake that the policy has not judged."""

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import installs
from run_clients import PAGE, fetch
from run_guard import Recorder, compile_c, executable, program
from run_guard_programs import HELLO
from support import SOURCE, run
from tlssep import Error, Status

pytest_plugins = ["run_clients"]

SETUP = 3
PYTHON = Path(sys.executable).resolve()
WAYS = """execve execv execvp execvpe execl execlp execle fexecve execveat execveat-empty
    posix_spawn posix_spawnp posix_spawn-chdir system popen vfork""".split()
WRITERS = ["write", "send", "sendto", "writev", "sendmsg", "sendmmsg", "header", "copy"]
IN_A_CHILD = ["sh", "-c", '"$@"', "sh"]

# Prints its arguments, the kinds of socket that it can make, and two of its variables.
PROBE = b"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		printf("%s|", argv[i]);
	if (socket(AF_INET, SOCK_STREAM, 0) >= 0 || socket(AF_INET6, SOCK_DGRAM, 0) >= 0)
		printf("ip ");
	if (socket(AF_UNIX, SOCK_STREAM, 0) >= 0)
		printf("unix");
	if (getenv("KEPT"))
		printf(" kept");
	if (getenv("TLSSEP_LAUNCH"))
		printf(" launcher");
	puts("");
}
"""
GO_MARK = b'__attribute__((section(".go.buildinfo"))) char mark[] = "Go buildinf:";'


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("static") / "static", "-static", source=PROBE)


@pytest.fixture(scope="module")
def set_id(tmp_path_factory):
    path = compile_c(tmp_path_factory.mktemp("set-id") / "set-id", source=PROBE)
    path.chmod(0o4755)
    return path


@pytest.fixture
def recorder(cleanup):
    return cleanup.enter_context(contextlib.closing(Recorder()))


def assert_advises(result, why, path):
    advice = f"to allow it, use --exempt {path} or a stanza with exempt_from_run"
    assert re.fullmatch(f"(tlssep: .*{why}.*; {re.escape(advice)}\n)+", result.stderr.decode())


# The environment


@pytest.mark.parametrize("way", WAYS)
def test_a_cleared_environment_gets_the_preload_and_the_policy_back(way, under):
    options = ["--profile", "it's $a", "--exempt", "/usr/bin/true"]
    lines = under(*program("start", way, "/usr/bin/env"), options=options).stdout.decode()
    found = dict(line.split("=", 1) for line in lines.splitlines())
    assert re.fullmatch("/[^:]*/libtlssep-preload.so", found["LD_PRELOAD"])
    expected = {"KEPT": "1", "TLSSEP_PROFILE": "it's $a", "TLSSEP_EXEMPT": "/usr/bin/true"}
    assert found.items() >= (under.config.env | expected).items()
    assert "HOME" not in found


def test_curl_without_an_environment_is_still_judged(under, site, leaf, other_ca):
    def attempt(identity):
        return under("env", "-i", *fetch("curl", site(identity).port, lax=True), check=False)

    assert attempt(leaf).stdout == PAGE
    refused = attempt(other_ca.issue("localhost"))
    assert refused.stdout == b"" and b"tlssep: certificate for localhost" in refused.stderr


def test_what_a_child_is_given_stays(under):
    given = ["LD_PRELOAD=libm.so.6", "TLSSEP_SOCKET=/a", "TLSSEP_PROFILE=b"]
    output = under("env", "-i", *given, "env", "env", options=["--profile", "a"]).stdout.decode()
    assert len(re.findall("LD_PRELOAD=", output)) == 1
    assert re.search("^LD_PRELOAD=libm.so.6:/[^:]*/libtlssep-preload.so$", output, re.M)
    assert set(given[1:]) <= set(output.split()) and "TLSSEP_CONFIG" not in output


def test_a_list_of_preloads_that_is_too_long_is_an_error(under):
    result = under("env", "LD_PRELOAD=" + ":" * 5000, "true", check=False)
    assert result.returncode == 126 and b"too long" in result.stderr


def test_the_decorator_gets_no_environment(under, site, leaf, tmp_path):
    source = b"""
        #include <stdio.h>
        int main(int argc, char **argv, char **envp) { fprintf(stderr, "[%d]", !!envp[0]); }
    """
    env = {"TLSSEP_DECORATOR": compile_c(tmp_path / "decorator", source=source)}
    result = under("env", "-i", *fetch("curl", site(leaf).port), env=env, check=False)
    assert b"[0]" in result.stderr and b"[1]" not in result.stderr


@pytest.mark.parametrize("way", ["execve", "execvp", "posix_spawn", "posix_spawnp"])
def test_errors_are_those_of_the_c_library(way, under, tmp_path):
    executable(tmp_path / "data", b"", 0o644)
    executable(tmp_path / "text", b"echo ran\n")
    executable(tmp_path / "orphan", b"#!/absent\n")
    for name in ("absent", "data", "text", "orphan"):
        command = program("start", way, tmp_path / name)
        ours, theirs = under(*command, check=False), run(*command, check=False)
        assert (ours.stdout, ours.stderr) == (theirs.stdout, theirs.stderr)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize(("how", "why"), [("chroot", "cannot be read"), ("ids", "IDs differ")])
def test_no_child_starts_where_the_loader_would_skip_the_preload(how, why, under, static):
    command = program("start_without_preload", how, static)
    result = under(*command)
    assert result.stdout == b"refused -1\n"
    named = sys.executable if how == "chroot" else PYTHON  # The chroot has no /proc.
    assert_advises(result, why, named)
    assert under(*command, options=["--exempt", named]).stdout == b"ip unix\n"


# Children that the hooks cannot see


@pytest.mark.parametrize("way", WAYS)
def test_a_static_child_runs_without_ip_sockets(way, under, static):
    result = under(*program("start", way, static, "a 'b'", ""))
    assert result.stdout == b"a 'b'||unix kept\n"
    assert_advises(result, "get no network: it is statically linked", static)


def test_so_does_a_go_child_and_a_static_pie(under, tmp_path):
    go = compile_c(tmp_path / "go", source=PROBE + GO_MARK)
    pie = compile_c(tmp_path / "pie", "-static-pie", source=PROBE)
    for child, why in ((go, "a Go program"), (pie, "statically linked")):
        result = under(*IN_A_CHILD, child)
        assert result.stdout == b"unix\n"
        assert_advises(result, why, child)


def test_so_does_the_interpreter_of_a_script(under, static, tmp_path):
    direct = executable(tmp_path / "direct", f"#!{static}\n".encode())
    by_env = executable(tmp_path / "by-env", b"#!/usr/bin/env static\n")
    env = {"PATH": f"{static.parent}:/usr/bin"}
    for command in ([*IN_A_CHILD, direct], [by_env]):
        result = under(*command, env=env)
        assert result.stdout == f"{command[-1]}|unix\n".encode()
        assert_advises(result, "statically linked", static)


def test_so_does_a_child_that_cannot_be_read(under, tmp_path):
    child = compile_c(tmp_path / "hidden", source=PROBE)
    child.chmod(0o111)
    bound = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    result = under(*(bound if os.geteuid() == 0 else []), *IN_A_CHILD, child)
    assert result.stdout == b"unix\n"
    assert_advises(result, "it cannot be read", child)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the program is for x86")
def test_so_does_a_32_bit_child(under, tmp_path):
    """Its status counts the sockets that it gets, from socket(2) and from socketcall(2)."""
    source = rb"""
        static int call(int number, int a, long b)
        {
            __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(0) : "memory");
            return number;
        }

        void _start(void)
        {
            long arguments[] = { 2, 1, 0 };

            call(1, (call(359, 2, 1) >= 0) + (call(102, 1, (long)arguments) >= 0), 0);
        }
    """
    child = compile_c(tmp_path / "small", "-m32", "-static", "-nostdlib", source=source)
    if run(*IN_A_CHILD, child, check=False).returncode != 2:
        pytest.skip("this kernel runs no 32-bit programs")
    assert_advises(under(*IN_A_CHILD, child), "another architecture", child)


def test_only_that_child_loses_the_network(under, static, site, leaf):
    command = ["sh", "-c", '"$0" && "$@"', static, *fetch("curl", site(leaf).port)]
    assert under(*command).stdout == b"unix\n" + PAGE


def test_the_loader_is_no_static_program(under):
    result = under("ldd", "/usr/bin/true")
    assert b"libc.so" in result.stdout
    # ldd also tries the loaders of other architectures, where those are installed.
    assert all(b"another architecture" in line for line in result.stderr.splitlines())


@pytest.mark.parametrize("way", ["execve", "fexecve", "posix_spawn", "system"])
def test_a_set_id_child_is_refused(way, under, set_id):
    result = under(*program("start", way, set_id), check=False)
    assert (result.returncode, result.stdout) == (SETUP, b"")
    assert_advises(result, "set-user-ID", set_id)


def test_a_path_stays_text_in_the_message(under, static, tmp_path):
    odd = shutil.copy(static, tmp_path / "a\n\x1b[2J")
    assert_advises(under(*IN_A_CHILD, odd), "statically linked", rf"{tmp_path}/a\x0a\x1b[2J")


# Foreign handshakes


def test_a_foreign_client_hello_is_stopped_in_each_call(under, recorder):
    result = under(*IN_A_CHILD, *program("foreign", recorder.port, *WRITERS))
    assert result.stdout.split() == [b"ECONNABORTED"] * len(WRITERS)
    assert recorder.received() == b""
    assert_advises(result, "the policy cannot judge", PYTHON)


def test_so_is_one_of_dtls_or_quic(under):
    result = under(*program("datagram", "dtls", "quic", "quic2", "other"))
    assert result.stdout.split() == [b"ECONNABORTED"] * 3 + [b"ok"]
    assert_advises(result, "the policy cannot judge", PYTHON)


def test_the_same_bytes_may_go_to_a_pipe(under):
    result = under(*program("hello_as_data"))
    assert (result.stdout, result.stderr) == (HELLO, b"")


def test_our_second_client_hello_is_not_foreign(under, site, leaf):
    """The server accepts no group that the first has a key for, and so asks for another."""
    assert under(*fetch("asyncio", site(leaf, group="secp384r1").port)).stdout.endswith(PAGE)


def test_a_program_that_feeds_libtlssep_itself_is_not_foreign(under, build, recorder, tmp_path):
    source = rb"""
        #include <arpa/inet.h>
        #include <stdlib.h>
        #include <tlssep.h>
        #include <unistd.h>

        int main(int argc, char **argv)
        {
            struct sockaddr_in server = { AF_INET, htons(atoi(argv[1])), { htonl(0x7f000001) } };
            tlssep_options_t options = { .flags = TLSSEP_NO_SOCKET, .expected_name = "a.test" };
            tlssep_context_t context;
            tlssep_desc_t desc;
            char hello[4096];
            int size = 0, fd = socket(AF_INET, SOCK_STREAM, 0);

            if (connect(fd, (void *)&server, sizeof server) < 0 || tlssep_init(&context) ||
                tlssep_start(&context, -1, &options, &desc))
                return 1;
            while (size == 0)
                if (tlssep_feed(&desc, 0, 0, 0, hello, sizeof hello, &size) > TLSSEP_STATUS_AGAIN)
                    return 1;
            return write(fd, hello, size) != size;
        }
    """
    link = [f"-I{SOURCE}/include", "-xnone", build.library, f"-Wl,-rpath,{build.library.parent}"]
    under(compile_c(tmp_path / "feeder", *link, source=source), recorder.port)
    assert b"a.test" in recorder.received()


# Exemptions


@pytest.fixture(params=["option", "stanza"])
def exempting(request, launcher, ca, tmp_path):
    """exempting(path) gives a function like a Launcher. The path is named by a symbolic link."""

    def exempting(path):
        link = tmp_path / "link"
        link.symlink_to(path)
        if request.param == "stanza":
            stanza = {"path": link, "exempt_from_run": True}
            return launcher(capath=ca.certpath, programs=[stanza])
        under = launcher(capath=ca.certpath)
        options = ["--exempt", "true", "--exempt", link]
        return lambda *command, **arguments: under(*command, options=options, **arguments)

    return exempting


@pytest.mark.parametrize("kind", ["static", "set_id"])
def test_an_exempt_program_starts_as_it_is(kind, exempting, request):
    path = request.getfixturevalue(kind)
    under = exempting(path)
    for before in ([], ["env", "-i"]):
        result = under(*before, path)
        assert (result.stdout, result.stderr) == (b"ip unix\n", b"")


def test_an_exempt_program_may_send_a_client_hello(exempting, recorder):
    result = exempting(PYTHON)("env", "-i", *program("foreign", recorder.port, "send"))
    assert (result.stdout, result.stderr) == (b"ok\n", b"")
    assert recorder.received() == HELLO


def test_an_exemption_covers_neither_children_nor_libssl(exempting, static, site, other_ca):
    under = exempting(PYTHON)
    assert under(*program("start", "execve", static)).stdout == b"unix kept\n"
    command = fetch("urllib", site(other_ca.issue("localhost")).port, lax=True)
    assert b"tlssep: certificate for localhost" in under(*command, check=False).stderr


def test_an_installed_guard_serves_an_ordinary_user(install, static):
    child = install.put(installs.SYSCONFDIR / "static", static.read_bytes(), mode=0o755)
    command = [installs.COMMAND, "run", "--", "env", "-i", child]
    install.configure()
    assert install.run(*command, user="alice").stdout == b"unix\n"
    install.configure(programs=[{"path": child, "user": "alice", "exempt_from_run": True}])
    assert install.run(*command, user="alice").stdout == b"ip unix\n"
    assert install.run(*command, user="bob").stdout == b"unix\n"


def test_without_a_decorator_no_stanza_exempts(launcher, static):
    under = launcher(programs=[{"path": static, "exempt_from_run": True}])
    assert under(*IN_A_CHILD, static, env={"TLSSEP_DECORATOR": "/absent"}).stdout == b"unix\n"


def test_an_exemption_that_would_match_nothing_is_bad_usage(under, static, tmp_path):
    for name, why in (
        ("absent", b"cannot find"),
        (tmp_path, b"not a regular file"),
        (executable(tmp_path / "script", b"#!/bin/sh\n"), b"is a script"),
        (shutil.copy(static, tmp_path / "a:b"), b"holds a ':'"),
    ):
        result = under("true", options=["--exempt", name], check=False)
        assert result.returncode == 2 and why in result.stderr


def test_the_library_tells_whether_a_stanza_exempts(init, static, set_id):
    stanzas = [
        {"path": static, "exempt_from_run": True},
        {"path": static, "profile": "strict", "exempt_from_run": False},
        {"path": set_id, "min_version": "1.3"},
    ]
    init(program=static, programs=stanzas).check_exempt()
    for who in ({}, {"program": set_id}, {"program": static, "profile": "strict"}):
        with pytest.raises(Error, match="no stanza sets exempt_from_run") as refusal:
            init(programs=stanzas, **who).check_exempt()
        assert refusal.value.status == Status.DENIED


@pytest.mark.parametrize("selectors", [{"profile": "a"}, {"path": PYTHON, "host": "a.test"}])
def test_only_a_stanza_for_a_whole_program_can_exempt(selectors, init):
    with pytest.raises(Error, match="exempt_from_run needs a stanza that selects by path"):
        init(profile=selectors.get("profile"), programs=[selectors | {"exempt_from_run": True}])


def test_the_top_level_cannot_exempt(init):
    with pytest.raises(Error, match="exempt_from_run"):
        init(exempt_from_run=True)
