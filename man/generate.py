#!/usr/bin/env python3
"""
Makes the manual pages from tlssep.h and docs/, so that nothing is written twice.

usage: generate.py HEADER                    prints "PAGE [OTHER_NAME...]" for each page of calls
       generate.py HEADER VERSION CMARK OUTPUT [DOCUMENT...]
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

SUMMARIES = {
    "tlssep.1": "make and serve TLS connections, and manage their policy",
    "libtlssep.3": "TLS with the keys and the verification outside the program",
    "tlssep.cfg.5": "whom programs trust, and who may use which key",
    "tlssep-operations.7": "see who uses a key, lock someone out, and roll out changes",
    "tlssep-decorator.8": "the processes that do TLS for programs",
}
PAGE_OF_DOCUMENT = {
    "command": "tlssep(1)",
    "run": "tlssep(1)",
    "configuration": "tlssep.cfg(5)",
    "trust": "tlssep.cfg(5)",
    "operations": "tlssep-operations(7)",
    "decorator": "tlssep-decorator(8)",
    "service": "tlssep-decorator(8)",
}
COMMENT = re.compile(r"^/\*(.*?)\*/\n", re.M | re.S)
CODE_BLOCK = re.compile(r"(^```.*?^```\n)", re.M | re.S)


def calls(code: str) -> list[str]:
    return re.findall(r"^\w.*\b(tlssep_\w+)\(", code, re.M)


def block(code: str) -> str:
    return f"```\n{code.strip().expandtabs(4)}\n```\n\n" if code.strip() else ""


def prose(comment: str) -> str:
    """A comment is plain text, so nothing in it may count as Markdown."""
    text = re.sub(r"^ \*( |$)", "", comment, flags=re.M).strip()
    text = re.sub(r"[][<>*`&#+\\-]", r"\\\g<0>", text)
    return re.sub(r"\b(tlssep|TLSSEP)_\w+", r"`\g<0>`", text) + "\n\n"


def declarations(code: str) -> str:
    """Shows each declaration, followed by the comment that stands above it in the header."""
    first, *rest = COMMENT.split(code)
    text = block(first)
    for comment, following in zip(rest[::2], rest[1::2], strict=True):
        declared, _, others = following.partition("\n\n")
        text += block(declared) + prose(comment) + block(others)
    return text


def split_header(header: str) -> tuple[str, dict[str, str]]:
    """Gives the opening, and the sections by title. A title is a comment that stands alone."""
    header = re.sub(r"^#ifdef __cplusplus\n.*\n#endif\n", "", header, flags=re.M)
    header = re.sub(r"^#(ifndef|include|endif|define TLSSEP_H$).*\n", "", header, flags=re.M)
    opening, *rest = re.split(r"^\n/\* (.*) \*/\n\n", header, flags=re.M)
    return opening, dict(zip(rest[::2], rest[1::2], strict=True))


def library_page(name: str, header: str) -> tuple[str, str, str]:
    """Gives the names, the summary and the body."""
    opening, sections = split_header(header)
    synopsis = "# Synopsis\n\n" + block("#include <tlssep.h>")
    synopsis += "Build with `pkg-config --cflags --libs tlssep`.\n\n"
    for title, code in sections.items():
        if calls(code)[0] == name:
            body = f"{synopsis}# Description\n\n{declarations(code)}"
            return ", ".join(calls(code)), title.lower(), body

    _, introduction, types = COMMENT.split(opening, maxsplit=1)
    introduction = introduction.split("\n *\n", 1)[1]  # Its first line is the summary.
    index = "".join(
        f"| {title} | " + ", ".join(f"`{call}`(3)" for call in calls(code)) + " |\n"
        for title, code in sections.items()
    )
    body = f"{synopsis}# Description\n\n{prose(introduction)}"
    body += f"# Calls\n\n| Topic | Calls |\n|---|---|\n{index}\n# Types\n\n{declarations(types)}"
    return name, SUMMARIES[f"{name}.3"], body


def tagged_list(table: re.Match[str]) -> str:
    """A table is too wide for a terminal, so its first column tags a paragraph of the rest."""
    heads, _, *rows = (
        [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in table[0].splitlines()
    )
    text = ""
    for tag, *cells in rows:
        columns = sorted(zip(heads[1:], cells, strict=True), key=lambda pair: pair[0] == "Default")
        facts = [
            f"{head}: {cell}" if len(heads) > 2 and head not in ("", "Meaning") else cell
            for head, cell in columns
            if cell
        ]
        text += f"@TAG {tag}\n\n" + " ".join(f"{fact.rstrip('.')}." for fact in facts) + "\n\n"
    return text


def reference(link: re.Match[str], own_page: str) -> str:
    target = link[2].partition("#")[0]
    page = PAGE_OF_DOCUMENT.get(Path(target).stem, target)
    return link[1] if page in ("", own_page) else f"{link[1]} (see {page})"


def adapt(text: str, own_page: str) -> str:
    text = re.sub(r"\[([^]]+)\]\(([^)]+)\)", lambda link: reference(link, own_page), text)
    text = re.sub(r"^#+ .*", lambda heading: heading[0].replace("`", ""), text, flags=re.M)
    text = re.sub(r"^##? (.*)", lambda heading: f"# {heading[1].upper()}", text, flags=re.M)
    return re.sub(r"(^\|.*\n)+", tagged_list, text, flags=re.M)


def one_line(text: str) -> str:
    return text.replace("\n", " ")


def roff(markdown: str, own_page: str, cmark: str) -> str:
    parts = CODE_BLOCK.split(markdown)
    parts[::2] = (adapt(part, own_page) for part in parts[::2])
    command = [cmark, "--to", "man", "--width", "78"]
    text = subprocess.check_output(command, input="".join(parts), encoding="utf-8")
    # cmark may leave dots at the start of a line, where roff would take them for a request.
    text = re.sub(r"^\.\.", r"\\&..", text, flags=re.M)
    flags = re.M | re.S
    text = re.sub(
        r"^\.PP\n@TAG (.*?)\n\.PP\n", lambda tag: f".TP 7\n{one_line(tag[1])}\n", text, flags=flags
    )
    text = re.sub(r"^(\.S[HS])\n(.*?)\n(\.PP\n)?", r"\1 \2\n", text, flags=flags)
    # A terminal has no typewriter font: examples are plain, and code within a line is bold.
    text = re.sub(
        r"^\.IP\n\.nf\n\\f\[CR?\]\n(.*?)\\f\[\]\n\.fi", r'.IP "" 2\n.EX\n\1.EE', text, flags=flags
    )
    return re.sub(r"\\f\[CR?\]", r"\\f[B]", text)


def write_page(header: Path, version: str, cmark: str, output: Path, documents: list[Path]) -> None:
    name, section = output.stem, output.suffix[1:]
    if documents:
        names, summary = name, SUMMARIES[output.name]
        body = "\n".join(document.read_text("utf-8") for document in documents)
        body = re.sub(r"^# .*", "# Description", body, count=1)
    else:
        names, summary, body = library_page(name, header.read_text("utf-8"))
    others = [Path(page) for page in SUMMARIES if page != output.name]
    body += "\n# See also\n\n" + ", ".join(f"`{page.stem}`({page.suffix[1:]})" for page in others)

    changed = max(source.stat().st_mtime for source in documents or [header])
    date = time.strftime("%F", time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH", changed))))
    title = f'.nr HY 0\n.TH {name.upper()} {section} {date} "libtlssep {version}"\n.ad l\n'
    text = roff(f"# Name\n\n{names} - {summary}\n\n{body}\n", f"{name}({section})", cmark)
    output.write_text(title + text, "utf-8")


def main(header: str, *arguments: str) -> None:
    if arguments:
        version, cmark, output, *documents = arguments
        write_page(Path(header), version, cmark, Path(output), [*map(Path, documents)])
    else:
        for code in split_header(Path(header).read_text("utf-8"))[1].values():
            print(*calls(code))


if __name__ == "__main__":
    main(*sys.argv[1:])
