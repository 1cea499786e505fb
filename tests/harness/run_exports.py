"""The functions of libssl and GnuTLS that take a session, and their classes in calls.txt."""

import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support import SOURCE

SESSION = re.compile(r"\b(SSL|SSL_SESSION|struct ssl_st) \*(?!\*)|\bgnutls_session_t\b")
ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)")

# For each pkg-config name: the shared object, and the public headers.
LIBRARIES = {
    "libssl": ("libssl.so", ["openssl/ssl.h", "openssl/ech.h", "openssl/quic.h"]),
    "gnutls": ("libgnutls.so", ["gnutls/*.h"]),
}
OTHER_LIBRARIES_HEADERS = {"gnutlsxx.h", "openssl.h", "dane.h"}


@dataclass
class Function:
    name: str
    result: str
    parameters: list[str]


def _output(*command, text=None):
    return subprocess.check_output([str(word) for word in command], input=text, text=True)


def _directory(library, variable):
    return Path(_output("pkg-config", f"--variable={variable}", library).strip())


def shared_object(library):
    return (_directory(library, "libdir") / LIBRARIES[library][0]).resolve()


def exported_functions(path):
    symbols = (line.split() for line in _output("nm", "-D", "--defined-only", path).splitlines())
    return {name.partition("@")[0] for _, kind, name in symbols if kind == "T"}


def _parameters(text):
    """Splits what follows a function's opening bracket, at the commas outside other brackets."""
    parameters, depth = [""], 0
    for character in text:
        if depth == 0 and character == ")":
            break
        if depth == 0 and character == ",":
            parameters.append("")
            continue
        depth += {"(": 1, ")": -1}.get(character, 0)
        parameters[-1] += character
    return [parameter.strip() for parameter in parameters]


@functools.cache
def declared_functions(library):
    """Those of the library's exports that its headers declare, by name."""
    includes = _directory(library, "includedir")
    headers = [path for pattern in LIBRARIES[library][1] for path in sorted(includes.glob(pattern))]
    source = "".join(
        f'#include "{path}"\n' for path in headers if path.name not in OTHER_LIBRARIES_HEADERS
    )
    text = _output("cc", "-E", "-P", f"-I{includes}", "-xc", "-", text=source)
    text = ATTRIBUTE.sub("", re.sub(r'"[^"\n]*"', "", text))
    exported = exported_functions(shared_object(library))
    functions = {}
    for statement in re.split(r"[;{}]", text):
        statement = re.sub(r"(\w) ?\*", r"\1 *", " ".join(statement.split()))
        for word in re.finditer(r"(\w+) ?\(", statement):
            if word[1] in exported:
                result, rest = statement[: word.start()].strip(), statement[word.end() :]
                functions.setdefault(word[1], Function(word[1], result, _parameters(rest)))
                break
    return functions


def session_functions(library):
    def is_session(parameter):
        return "(" not in parameter and SESSION.search(parameter)

    functions = declared_functions(library).values()
    return [function for function in functions if any(map(is_session, function.parameters))]


def classes():
    """The class of each name in the table."""
    table, current = {}, None
    for word in re.sub(r"#.*", "", (SOURCE / "preload/calls.txt").read_text()).split():
        if word.startswith("["):
            current = word.strip("[]")
        else:
            assert word not in table, f"{word} is listed twice"
            table[word] = current
    return table
