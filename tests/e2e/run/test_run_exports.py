"""Every function of libssl and GnuTLS that takes a session does what preload/calls.txt says."""

import json
import re
import sys

import pytest

import run_exports
from run_clients import SCRIPTS
from support import run

pytest_plugins = ["run_clients"]

HOOKED = {"served", "refused"}
HARMLESS = {"absent", "ignored", "same"}

# The served calls whose results differ from the library's own, for the arguments that we make.
DIFFERENT = {
    # The decorator resumes by itself.
    "SSL_session_reused",
    "gnutls_session_is_resumed",
    # These say less. test_run_facts.py checks what they do say.
    "gnutls_session_get_desc",
    "gnutls_session_get_flags",
    "gnutls_session_channel_binding",
    "SSL_export_keying_material",
    "gnutls_prf_rfc5705",
    "gnutls_record_can_use_length_hiding",
    # A saved session is a short token, and any other is ignored.
    "gnutls_session_get_data",
    "gnutls_session_set_data",
    # Alerts and second handshakes are the decorator's.
    "gnutls_alert_get",
    "gnutls_alert_send",
    "gnutls_alert_send_appropriate",
    "gnutls_handshake",
    # These set their count to 0 when they fail.
    "SSL_peek_ex",
    "SSL_read_ex",
    # The result depends on how soon the server closes, and on what standard input is.
    "gnutls_bye",
    "gnutls_record_send_file",
}

library = pytest.mark.parametrize("library", run_exports.LIBRARIES)


def names_of(library):
    return {function.name for function in run_exports.session_functions(library)}


@library
def test_every_export_is_classified(library):
    exported = run_exports.exported_functions(run_exports.shared_object(library))
    public = {name for name in exported if re.match("SSL_|DTLS|gnutls_", name)}
    assert public - set(run_exports.declared_functions(library)) == set()

    classes = run_exports.classes()
    assert set(classes.values()) == HOOKED | HARMLESS
    assert len(names_of(library)) > 150
    assert names_of(library) - set(classes) == set()


@library
def test_the_preload_defines_exactly_the_served_and_the_refused(library, build):
    defined = run_exports.exported_functions(build.directory / "preload/libtlssep-preload.so")
    classes = run_exports.classes()
    names = names_of(library)
    assert names & defined == {name for name in names if classes.get(name) in HOOKED}


def echo(tls):
    while data := tls.recv(100):
        tls.sendall(data)


@library
def test_each_call_on_a_live_connection(library, version, under, site, ca, leaf):
    functions = run_exports.session_functions(library)
    classes = run_exports.classes()
    agreed = {"alpn": ["echo"], "ciphers": "ECDHE+AESGCM", "group": "prime256v1"}
    port = site(leaf, echo, version=version, **agreed).port
    command = [sys.executable, "-E", "-S", "-B", SCRIPTS.with_name("run_sweep.py"), library]
    command += [run_exports.shared_object(library), port, ca.certpath, leaf.certpath, leaf.keypath]

    def listed(chosen):
        return json.dumps([[each.name, each.result, each.parameters] for each in chosen]).encode()

    def outcomes(result):
        lines = (line.split(b" ", 1) for line in result.stdout.splitlines())
        return {name.decode(): json.loads(outcome) for name, outcome in lines}

    usable = [each for each in functions if classes[each.name] != "refused"]
    alone = outcomes(run(*command, input=listed(usable)))
    result = under(*command, input=listed(functions))
    ours = outcomes(result)
    assert set(ours) == names_of(library)

    complained = set(re.findall(r"calling (\w+)\ntlssep: ", result.stderr.decode()))
    faults = []
    for name, outcome in ours.items():
        kind = classes[name]
        usual = {"echoes": True} if kind == "refused" else alone[name]
        must_agree = kind in ("same", "ignored", "served") and name not in DIFFERENT
        if must_agree and any(outcome[part] != usual[part] for part in ("result", "filled")):
            faults.append(f"{name} gives {outcome}, and alone {usual}")
        if usual["echoes"] and not outcome["echoes"]:
            faults.append(f"{name} breaks the connection")
        if kind == "refused" and (name not in complained or (outcome["result"] or 0) > 0):
            faults.append(f"{name} is not refused")
        if kind in HARMLESS and name in complained:
            faults.append(f"{name} prints a line")
    assert faults == []
