"""scripts/check-modules, on small trees that are right and wrong."""

import json
import sys

import pytest

from support import SOURCE, run

RIGHT = {
    "decorator/main.c": '#include "decorator/worker/a.h"\nvoid main_(void) { a(); }',
    "decorator/worker/a.h": "void a(void);",
    "decorator/worker/a.c": "void b(void (*)(void)); void a(void) { b(a); }",
    "decorator/worker/b.c": "void c(void); void b(void (*back)(void)) { back(); c(); }",
    "decorator/worker/c.c": "void c(void) {}",
}
WRONG = {
    "two call each other": (
        {"decorator/worker/b.c": "void a(void); void b(void) { a(); }"},
        "a circle: decorator/worker/a.c uses b of decorator/worker/b.c; "
        "decorator/worker/b.c uses a of decorator/worker/a.c",
    ),
    "three call in a circle": (
        {"decorator/worker/c.c": "void a(void); void c(void) { a(); }"},
        "decorator/worker/b.c uses c of decorator/worker/c.c; decorator/worker/c.c uses a of",
    ),
    "an include from below": (
        {"decorator/worker/tls/d.h": '#include "decorator/worker/a.h"'},
        "decorator/worker/tls/d.h includes decorator/worker/a.h, which is not below it",
    ),
    "a relative include from below": (
        {"decorator/worker/tls/d.h": '#include "../a.h"'},
        "decorator/worker/tls/d.h includes decorator/worker/a.h",
    ),
    "a call from below with no include": (
        {"channel/d.c": "void c(void); void d(void) { c(); }"},
        "channel/d.c uses c of decorator/worker/c.c",
    ),
    "another process's header": (
        {"decorator/keeper/d.h": '#include "decorator/worker/a.h"'},
        "decorator/keeper/d.h includes decorator/worker/a.h",
    ),
    "the library's header": (
        {"channel/d.h": '#include "lib/internal.h"'},
        "channel/d.h includes lib/internal.h",
    ),
    "a file in no layer": ({"decorator/new/d.h": ""}, "decorator/new/d.h is in no layer"),
}


def check(source, files):
    build = source / "build"
    (build / "meson-info").mkdir(parents=True)
    information = {"directories": {"source": str(source)}}
    (build / "meson-info/meson-info.json").write_text(json.dumps(information))
    for name, text in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text + "\n")

    sources = sorted(source.glob("**/*.c"))
    run("cc", "-c", f"-I{source}", *sources, cwd=build)
    commands = [{"file": str(file), "output": f"{file.stem}.o"} for file in sources]
    (build / "compile_commands.json").write_text(json.dumps(commands))
    return run(sys.executable, SOURCE / "scripts/check-modules", build, check=False)


def test_calls_downwards_and_callbacks_pass(tmp_path):
    result = check(tmp_path, RIGHT)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(("change", "fault"), WRONG.values(), ids=WRONG)
def test_fault_is_named(tmp_path, change, fault):
    result = check(tmp_path, RIGHT | change)
    assert result.returncode == 1
    assert fault in result.stderr.decode()
