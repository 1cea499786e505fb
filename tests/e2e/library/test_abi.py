"""What a program that was built against one release may expect of every later one."""

import json
import re

import pytest

from support import SOURCE, run

HEADER = SOURCE / "include/tlssep.h"

# In pointers and ints, so that they hold on every architecture. Add to these, but change none.
POINTER, INT = "sizeof(void *)", "sizeof(int)"
LAYOUT = {
    "sizeof(tlssep_context_t)": POINTER,
    "sizeof(tlssep_desc_t)": f"2 * {POINTER}",
    "offsetof(tlssep_desc_t, notificationfd)": "0",
    "sizeof(tlssep_key_t)": POINTER,
    "sizeof(tlssep_bytes_t)": f"2 * {POINTER}",
    "sizeof(tlssep_context_options_t)": f"8 * {POINTER}",
    "offsetof(tlssep_context_options_t, program)": f"2 * {POINTER}",
    "sizeof(tlssep_options_t)": f"2 * {INT} + 21 * {POINTER}",
    "offsetof(tlssep_options_t, identity)": f"2 * {INT} + 3 * {POINTER}",
    "offsetof(tlssep_options_t, pins)": f"2 * {INT} + 12 * {POINTER}",
    "TLSSEP_MAX_NAME_SIZE": "256",
    "TLSSEP_STATUS_OK": "0",
    "TLSSEP_STATUS_SYSTEM": "22",
    "TLSSEP_MODE_SAME_USER": "3",
    "TLSSEP_INFO_EXPLANATION": "13",
}


def readelf(option, path):
    return run("readelf", "--wide", option, path, env={"LC_ALL": "C"}).stdout.decode()


def declared_calls():
    code = run("cc", "-E", "-P", HEADER).stdout.decode()
    return set(re.findall(r"\b(tlssep_\w+)\(", code))


def test_exports_are_the_headers_calls(build):
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", build.library).stdout
    exported = set(symbols.decode().split()) - {"TLSSEP_1"}
    assert exported == {f"{call}@@TLSSEP_1" for call in declared_calls()}
    assert 11 <= len(exported) < 40


def test_soname_and_nothing_but_the_c_library(build):
    dynamic = readelf("--dynamic", build.library)
    assert re.findall(r"\(SONAME\).*\[(.*)\]", dynamic) == ["libtlssep.so.1"]
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert [name for name in needed if not name.startswith("ld-")] == ["libc.so.6"]


def test_layout():
    checks = [f'_Static_assert({what} == {value}, "{what}");' for what, value in LAYOUT.items()]
    run("cc", "-fsyntax-only", "-include", HEADER, "-xc", "-", input="\n".join(checks).encode())


@pytest.mark.parametrize("compiler", ["cc -xc -std=c99", "c++ -xc++ -std=c++11"])
def test_header_stands_alone_and_links(build, tmp_path, compiler):
    source = b"""
        #include <tlssep.h>
        #include <tlssep.h>
        #include <stdio.h>
        int main(void) { return puts(tlssep_strerror(TLSSEP_STATUS_TIMEOUT)) < 0; }
    """
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{HEADER.parent}"]
    link = ["-xnone", build.library, f"-Wl,-rpath,{build.library.parent}"]
    run(*compiler.split(), *flags, "-o", tmp_path / "program", "-", *link, input=source)
    assert b"time" in run(tmp_path / "program").stdout


def test_installed_binaries_are_hardened(build):
    targets = json.loads((build.directory / "meson-info/intro-targets.json").read_text())
    binaries = [t for t in targets if t["installed"] and t["type"] != "custom"]
    assert {"tlssep", "tlssep-decorator"} <= {target["name"] for target in binaries}
    for path in (target["filename"][0] for target in binaries):
        segments, dynamic = readelf("--segments", path), readelf("--dynamic", path)
        assert "Elf file type is DYN" in segments, path
        assert "GNU_RELRO" in segments, path
        assert re.search(r"GNU_STACK.* RW ", segments), path
        assert "BIND_NOW" in dynamic, path
        assert "TEXTREL" not in dynamic, path
        assert "__stack_chk_fail" in readelf("--dyn-syms", path), path
    symbols = readelf("--dyn-syms", build.directory / "decorator/tlssep-decorator")
    assert re.search(r"__\w+printf_chk", symbols)
