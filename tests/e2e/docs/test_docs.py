"""
What the documents show must work. A block of C is compiled, and one of configuration is loaded.

scripts/test-packages also follows the guides, command by command.
"""

import re
import textwrap

import pytest

from support import SOURCE, run

PLACES = ("*.md", "*/README.md", "docs/**/*.md")
DOCUMENTS = sorted(document for place in PLACES for document in SOURCE.glob(place))
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)

# What a block of statements may take for granted.
SURROUNDINGS = """
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <tlssep.h>
#include <unistd.h>
extern tlssep_context_t context;
extern tlssep_desc_t desc;
extern int fd;
void check(tlssep_status_t);
"""


def language(tag, text):
    """A block that has no tag does not escape."""
    if not tag and re.search(r"^#include|\btlssep_\w+\(.*;", text, re.M):
        return "c"
    return "cfg" if not tag and re.search(r"^\s*[a-z_]+ = [\"(\dtf]", text, re.M) else tag


def blocks(wanted):
    for document in DOCUMENTS:
        content = document.read_text()
        for block in FENCED.finditer(content):
            if language(block[2], block[3]) == wanted:
                line = content.count("\n", 0, block.start()) + 1
                where = f"{document.relative_to(SOURCE)}:{line}"
                yield pytest.param(textwrap.dedent(block[3]), id=where)


@pytest.mark.parametrize("code", list(blocks("c")))
def test_code_compiles(build, tmp_path, code):
    flags = ["-Wall", "-Werror", f"-I{SOURCE}/include", "-o", tmp_path / "output"]
    if not re.search(r"^#include", code, re.M):
        code = f"{SURROUNDINGS}int main(void) {{\n{code}}}"
        flags += ["-Wno-unused", "-c"]
    elif not re.search(r"^int main\(", code, re.M):
        flags += ["-Wno-unused", "-c"]
    link = [] if "-c" in flags else ["-xnone", build.library]
    run("cc", *flags, "-xc", "-", *link, input=code.encode())


@pytest.mark.parametrize("text", list(blocks("cfg")))
def test_configuration_loads(init, configure, text):
    init(configure(text))


@pytest.mark.parametrize("script", list(blocks("sh")))
def test_shell_syntax(script):
    run("sh", "-n", input=script.encode())


def anchors(document):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", document.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for document in DOCUMENTS:
        for link in re.findall(r"\]\(([^):]+)\)", FENCED.sub("", document.read_text())):
            path, _, anchor = link.partition("#")
            target = document.parent / path if path else document
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{document.relative_to(SOURCE)}: {link}")
    assert broken == []
