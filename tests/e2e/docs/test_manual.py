"""The manual pages, which man/generate.py makes from the header and the documents."""

import json
import re
import sys
from pathlib import Path

import pytest

from support import SOURCE, run


@pytest.fixture(scope="module")
def installed(build):
    """The built file of each page, by the name under which it is installed."""
    places = json.loads((build.directory / "meson-info/intro-installed.json").read_text())
    pages = {Path(to).name: Path(built) for built, to in places.items() if "/man/man" in to}
    assert pages, "no manual pages were built: install cmark"
    return pages


def words(text):
    return set(re.findall(r"[a-z0-9_]+", text.lower()))


def shown(page):
    text = run("mandoc", "-Tascii", "-Owidth=999", page).stdout.decode()
    return re.sub(".\b", "", text)


def test_mandoc_has_no_warning(build, installed):
    pages = [page for page in installed.values() if page.is_absolute()]
    result = run("mandoc", "-Tlint", "-Wwarning", *pages, check=False)
    assert (result.returncode, result.stdout) == (0, b"")
    for page in pages:
        assert not re.search(r"@TAG|```|\]\(|^ *\|.*\|$", shown(page), re.M), page


def test_every_call_has_a_page(installed):
    header = SOURCE / "include/tlssep.h"
    calls = re.findall(r"\b(tlssep_\w+)\(", run("cc", "-E", "-P", header).stdout.decode())
    assert {f"{call}.3" for call in calls} | {"libtlssep.3"} == {
        name for name in installed if name.endswith(".3")
    }
    listing = run(sys.executable, SOURCE / "man/generate.py", header).stdout.decode()
    for first, *others in map(str.split, listing.splitlines()):
        text = shown(installed[f"{first}.3"])
        assert all(f"{call}(" in text for call in [first, *others])


def test_no_word_of_the_header_is_lost(installed):
    pages = [page for name, page in installed.items() if name.endswith(".3") and page.is_absolute()]
    header = re.sub(r"^(#|extern).*", "", (SOURCE / "include/tlssep.h").read_text(), flags=re.M)
    assert words(header) - words("".join(map(shown, pages))) == set()


@pytest.mark.parametrize(
    ("page", "documents"),
    [
        ("tlssep.1", ["command", "run"]),
        ("tlssep.cfg.5", ["configuration", "trust"]),
        ("tlssep-operations.7", ["operations"]),
        ("tlssep-decorator.8", ["decorator", "service"]),
    ],
)
def test_no_word_of_a_document_is_lost(installed, page, documents):
    text = "".join((SOURCE / f"docs/{name}.md").read_text() for name in documents)
    titles_and_markup = r"^# .*|^\|.*\n\|-.*|^```.*|\]\(.*?\)"
    text = re.sub(titles_and_markup, "", text, flags=re.M)
    assert words(text) - words(shown(installed[page])) == set()
