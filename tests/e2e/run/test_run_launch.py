"""What tlssep run starts, and what it refuses to."""

import os
import re
import shutil
import struct
from pathlib import Path

import pytest

from run_clients import fetch
from run_guard import MAIN, compile_c, executable
from support import run

pytest_plugins = ["run_clients"]

SETUP = 3


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("programs") / "ordinary")


def assert_refused(under, program, why, status=SETUP):
    result = under(program, check=False)
    assert (result.returncode, result.stdout) == (status, b"")
    assert re.fullmatch(f"tlssep: .*{why}.*\n", result.stderr.decode())


def test_arguments_and_the_exit_status_are_the_programs(build):
    words = ["sh", "-c", 'echo "$TLSSEP_PROFILE" "$@"; exit 42', "sh", "--profile", "b", "--help"]
    for separator in ([], ["--"]):
        result = run(build.command, "run", "--profile", "a", *separator, *words, check=False)
        assert (result.returncode, result.stdout) == (42, b"a --profile b --help\n")


@pytest.mark.parametrize("words", [[], ["--"], ["--profile"], ["--profile=", "true"], ["-x", "sh"]])
def test_bad_usage(words, build):
    assert run(build.command, "run", *words, check=False).returncode == 2


def test_a_program_without_tls_gains_no_tls_library_and_needs_no_decorator(under):
    result = under("cat", "/proc/self/maps", env={"TLSSEP_DECORATOR": "/absent"})
    assert b"libtlssep-preload" in result.stdout and result.stderr == b""
    assert not re.search(b"libssl|libcrypto|libgnutls", result.stdout)


def test_a_missing_decorator_is_told_at_the_first_handshake(under, site, leaf, web_root):
    env = {"TLSSEP_DECORATOR": "/absent"}
    assert under("curl", "-qsS", f"file://{web_root}/page", env=env).stderr == b""
    result = under(*fetch("curl", site(leaf).port, lax=True), env=env, check=False)
    assert result.returncode != 0 and b"cannot start the decorator /absent" in result.stderr


def test_other_preloads_stay(under):
    result = under("sh", "-c", "echo $LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert re.fullmatch(b"libm.so.6:/.*/libtlssep-preload.so\n", result.stdout)


def test_a_static_program_is_refused_also_behind_a_script(under, ordinary, tmp_path):
    static = compile_c(tmp_path / "static", "-static")
    assert_refused(under, static, "statically linked")
    inner = executable(tmp_path / "inner", f"#! {static} -x\n".encode())
    assert_refused(under, executable(tmp_path / "outer", f"#!{inner}".encode()), "statically")
    assert under(executable(tmp_path / "fine", f"#!{ordinary}\n".encode())).stdout == b"ran\n"


def test_a_go_program_is_refused_even_if_it_is_dynamic(under, tmp_path):
    mark = b'__attribute__((section(".go.buildinfo"))) char mark[] = "Go buildinf:";'
    assert_refused(under, compile_c(tmp_path / "go", source=MAIN + mark), "a Go program")


def test_a_program_with_its_own_libssl_is_refused(under, tmp_path):
    source = MAIN + b"int SSL_do_handshake(void) { return 1; }"
    assert_refused(under, compile_c(tmp_path / "own", "-rdynamic", source=source), "built in")


def test_a_program_on_another_libssl_is_stopped(under, tmp_path):
    source = b"int SSL_connect(void *ssl) { return 1; }"
    library = compile_c(tmp_path / "libssl.so.1.1", "-shared", "-fPIC", source=source)
    source = b"int SSL_connect(void *); int main(void) { return !SSL_connect(0); }"
    program = compile_c(tmp_path / "old", "-xnone", library, source=source)
    assert_refused(under, program, "TLS library is not lib")


@pytest.mark.parametrize("mode", [0o4755, 0o2755])
def test_a_set_id_program_is_refused(mode, under, ordinary, tmp_path):
    assert_refused(under, executable(tmp_path / "set-id", ordinary.read_bytes(), mode), "set-user")


def test_a_program_with_capabilities_is_refused(under, ordinary, tmp_path):
    program = shutil.copy(ordinary, tmp_path)
    try:
        os.setxattr(program, "security.capability", struct.pack("<5I", 2 << 24, 1 << 10, 0, 0, 0))
    except OSError as error:
        pytest.skip(f"cannot set a file capability: {error}")
    assert_refused(under, program, "file capabilities")


def test_files_that_are_no_program_of_ours_are_refused(under, ordinary, tmp_path):
    image = ordinary.read_bytes()
    other_class = image[:4] + bytes([3 - image[4]]) + image[5:]
    assert_refused(under, executable(tmp_path / "foreign", other_class), "another architecture")
    assert_refused(under, executable(tmp_path / "text", b"echo ran\n"), "neither an ELF")
    assert_refused(under, executable(tmp_path / "cut", image[:70]), "cannot intercept")
    assert_refused(under, executable(tmp_path / "loop", b"#!%b/loop" % tmp_path), "levels", 1)
    assert_refused(under, executable(tmp_path / "data", image, 0o644), "Permission denied", 1)
    assert_refused(under, tmp_path, "not a regular file", 1)
    assert_refused(under, tmp_path / "absent", "No such file", 1)
    assert_refused(under, "absent\n", r"cannot find absent\\x0a in PATH", 1)


def test_a_preload_that_the_loader_would_skip_is_an_error(under, build, tmp_path):
    directory = tmp_path / "a space"
    (directory / "tlssep").mkdir(parents=True)
    shutil.copy(build.library, directory / "libtlssep.so.1")
    env = {"LD_LIBRARY_PATH": directory}
    assert b"cannot find libtlssep-preload.so" in under("true", env=env, check=False).stderr
    shutil.copy(Path(build.directory, "preload/libtlssep-preload.so"), directory / "tlssep")
    result = under("true", env=env, check=False)
    assert result.returncode == SETUP and b"holds a space" in result.stderr
