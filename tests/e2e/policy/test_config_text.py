"""A fault in the configuration's text fails init, with file, line and cause."""

import re

import pytest

from config import render
from conversation import fails, ours
from peers import Server
from pki import Certificate
from tlssep import Status

PAIR = 'certpath = "/c.pem"; privkeypath = "/k.pem";'
PIN = "sha256//" + "A" * 43 + "="

# The text, in which the faulty line ends with "#!", and the cause.
FAULTS = {
    "syntax": ("enough = = 1; #!", "syntax"),
    "unclosed comment": ('enough = 1;\n/* strict: #!\nmin_version = "1.3";', "comment"),
    "stray quote": ('enough = 1;\n" #!\nrequire_client_cert = true;', "quot|string"),
    "unclosed list": ('programs = ( { profile = "a"; }\nenough = 1; #!', "syntax"),
    "NUL byte": ('enough = 1; \0 min_version = "1.3"; #!', "NUL"),
    "escaped NUL": ('capath = "/a\\x00b"; #!', "backslash"),
    "include": ('@include "/etc/hostname" #!', "@include"),
    "include of a directory": ('  @include "/" #!', "@include"),
    "missing comma": ('verification = ( "ca" "self-signed" ); #!', "comma"),
    "missing comma in paths": ('capath = ( "/a.pem" "/b.pem" ); #!', "comma"),
    "curly quotes": ("capath = “/a.pem”; #!", "quot"),
    "no-break space": ("enough =\u00a01; #!", "ASCII|space"),
    "integer that wraps to 1": ("enough = 4294967297; #!", "enough|number"),
    "hexadecimal that wraps to 1": ("enough = 0x100000001; #!", "enough|number"),
    "long integer": ("enough = 4294967297L; #!", "enough|number"),
    "negative": ("enough = -1; #!", "enough|number"),
    "fraction": ("enough = 1.0; #!", "enough|number"),
    "number in quotes": ('enough = "1"; #!', "enough.*number"),
    "enough of none": ("enough = 0; #!", "enough"),
    "enough of too many": ('verification = "ca";\nenough = 2; #!', "enough"),
    "version without quotes": ("min_version = 1.3; #!", "min_version"),
    "boolean in quotes": ('require_client_cert = "true"; #!', "require_client_cert.*true"),
    "uid without quotes": (PAIR + "\nusers = ( 1000 ); #!", "users"),
    "group for a list": ('verification = { a = "ca"; }; #!', "verification"),
    "string for stanzas": ('programs = "a"; #!', "programs"),
    "string for a stanza": ('programs = ( "a" ); #!', "programs|stanza"),
    "unknown setting": ('verfication = "ca"; #!', "unknown.*verfication"),
    "wrong case": ('CAPath = "system"; #!', "unknown.*CAPath"),
    "unknown in a stanza": ('programs = ({ profile = "a";\nenugh = 1; #!\n});', "unknown.*enugh"),
    "unknown in an identity": ("identities = ({" + PAIR + '\nhost = "a"; #!\n});', "host"),
    "selector at the top": ('profile = "a"; #!', "profile"),
    "top-level setting in a stanza": (
        'programs = ({ profile = "a";\nrequire_isolation = true; #!\n});',
        "require_isolation",
    ),
    "unknown method": ('verification = ( "ca", "none" ); #!', "method|verification"),
    "no method": ("verification = ( ); #!", "verification.*empty"),
    "no anchors": ("capath = [ ]; #!", "capath.*empty"),
    "repeated setting": ("enough = 1;\nenough = 1; #!", "duplicate|twice"),
    "repeated method": ('verification = ( "ca", "ca" ); #!', "duplicate|twice"),
    "repeated stanza": (
        'programs = ({ host = "a.test"; },\n{ host = "A.Test."; }); #!',
        "same selectors",
    ),
    "stanza without a selector": ("programs = ({ enough = 1; }); #!", "path.*profile.*host"),
    "bad host": ('programs = ({ host = "w*.a.test"; }); #!', "host"),
    "relative capath": ('capath = "ca.pem"; #!', "absolute"),
    "relative key": ('certpath = "/c.pem";\nprivkeypath = "~/k.pem"; #!', "absolute"),
    "relative program": ('programs = ({ path = "wget"; }); #!', "absolute"),
    "certificate without a key": ('certpath = "/c.pem"; #!', "privkeypath"),
    "key without a certificate": ('client_privkeypath = "/k.pem"; #!', "client_certpath"),
    "public roots for clients": ('client_capath = "system"; #!', "client_capath.*system"),
    "number for text": ("capath = 1; #!", "capath takes text"),
    "empty text": ('programs = ({ profile = ""; }); #!', "profile is empty"),
    "space before a path": ('capath = " /a.pem"; #!', "space"),
    "space after a user": (PAIR + '\nusers = "alice "; #!', "space"),
    "leading zero": ("enough = 01; #!", "leading zero"),
    "single quotes": ("capath = '/a.pem'; #!", "syntax"),
    "no quotes": ("verification = ( ca ); #!", "syntax"),
    "host with a port": ('programs = ({ host = "a.test:443"; }); #!', "no port"),
    "host with a zone": ('programs = ({ host = "fe80::1%eth0"; }); #!', "no zone"),
    "wildcard on an address": ('programs = ({ host = "*.127.0.0.1"; }); #!', "no wildcard"),
    "identity without files": ('identities = ({ name = "a"; }); #!', "certpath and privkeypath"),
    "policy in an identity": ("identities = ({" + PAIR + "enough = 1; }); #!", "in an identity"),
    "demand without anchors": (
        'programs = ({ profile = "a"; require_client_cert = true; }); #!',
        "needs client_capath",
    ),
    "required but not listed": ('required = "pin"; #!', "required names a method"),
    "inherited enough of too many": ('programs = ({ host = "a";\nenough = 2; #!\n});', "enough"),
    "pins without the method": (f'pins = "{PIN}"; #!', "pins would be ignored"),
    "method without pins": ('programs = ({ host = "a"; verification = "pin"; }); #!', "no pins"),
    "pin without its prefix": (f'pins = "{PIN[8:]}"; #!', "a pin is"),
    "pin in hex": (f'pins = "sha256//{"ab" * 32}"; #!', "a pin is"),
    "pin without padding": (f'pins = "{PIN[:-1]}"; #!', "a pin is"),
    "pin with spare bits": (f'pins = "{PIN[:-2]}B="; #!', "a pin is"),
    "pins joined as for curl": (f'pins = "{PIN};{PIN}"; #!', "a pin is"),
    "resolver by name": ('dane_resolvers = "ns.test"; #!', "ADDRESS@PORT"),
    "resolver with a colon": ('dane_resolvers = "127.0.0.1:53"; #!', "ADDRESS@PORT"),
    "resolver with a bad port": ('dane_resolvers = "127.0.0.1@65536"; #!', "ADDRESS@PORT"),
    "relative CRL": ('crlpath = ( "/a.crl", "b.crl" ); #!', "absolute"),
    "staple without an identity": ('identities = ({ ocsppath = "/o"; }); #!', "certpath"),
    "PIN for a file": ("identities = ({" + PAIR + 'pinpath = "/p"; }); #!', "hardware key"),
    "demand beside a host": (
        'programs = ({ require_client_cert = true; #!\nhost = "a"; client_capath = "/c"; });',
        "require_client_cert is for servers",
    ),
    "identity beside a host": ('programs = ({ host = "a";' + PAIR + "}); #!", "for servers"),
    "user at the top": ('user = "alice"; #!', "user is not allowed"),
    "grant without keys": (
        PAIR + '\nprograms = ({ profile = "a"; users = "alice"; }); #!',
        "users|key",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault(init, configure, fault):
    text, cause = FAULTS[fault]
    config = configure(text.replace(" #!", ""))
    line = 2 + text[: text.index("#!")].count("\n")
    with fails(Status.CONFIG, rf"^{re.escape(str(config.path))}:{line}: .*({cause})"):
        init(config)


def test_file_that_is_cut_short(init, configure):
    with fails(Status.CONFIG, r"\.cfg:[23]: syntax"):
        init(configure('programs = ( { profile = "a"; }'))


def test_syntax_error_does_not_quote_the_file(init, configure, leaf):
    with fails(Status.CONFIG, r"\.cfg:\d+: ") as caught:
        init(configure(leaf.key_pem.decode()))
    assert not any(line[:16] in caught.error.detail for line in leaf.key_pem.decode().split()[3:-3])


def test_missing_configuration_is_no_fallback(init, configure):
    config = configure()
    config.path.unlink()
    with fails(Status.CONFIG, f"{config.path}.*No such file"):
        init(config)
    config.path.mkdir()
    with fails(Status.CONFIG, f"{config.path}.*(directory|regular)"):
        init(config)


def test_missing_decorator_is_no_fallback(init, configure, tmp_path):
    config = configure()
    config.env["TLSSEP_DECORATOR"] = tmp_path / "absent"
    with fails(Status.LOST, f"{tmp_path}/absent.*No such file"):
        init(config)


@pytest.fixture
def large(build, configure):
    """Like configure. libconfig grows its lists in a way that takes ASan many seconds."""

    def large(text=""):
        config = configure(text)
        config.env["TLSSEP_DECORATOR"] = build.directory / "decorator/tlssep-decorator"
        return config

    return large


def test_size_limit(init, large):
    config = large()
    head = config.path.read_bytes()
    config.path.write_bytes(head.ljust(16 << 20, b"\n"))
    init(config)
    config.path.write_bytes(head.ljust((16 << 20) + 1, b"\n"))
    with fails(Status.CONFIG, f"{config.path}.*(16 MiB|large)"):
        init(config)


def test_stanza_limit(init, large):
    stanzas = [f'{{profile="p{number}";}}' for number in range(100_001)]
    init(large(f"programs = ({','.join(stanzas[:-1])});"), profile="p99999")
    with fails(Status.CONFIG, "100,?000"):
        init(large(f"programs = ({','.join(stanzas)});"))


def test_identity_limit(init, large):
    identities = ",".join(f'{{name="i{number}";{PAIR}}}' for number in range(100_001))
    with fails(Status.CONFIG, "100,?000"):
        init(large(f"identities = ({identities});"))


def test_deep_nesting(init, configure):
    with fails(Status.CONFIG, r"\.cfg:2: "):
        init(configure("programs = " + "(" * 100_000 + ")" * 100_000))


# Comments hold what would be a fault elsewhere. Only the last setting lets the server in.
SAMPLE = """\
# a "quote, a /* and an @include, in café
verification = ( "ca", "self-signed" ); // and “these”
/* "ca" "pin"
   # */
programs = ( { profile = "a // b"; min_version = "1.3"; } );
enough = 1; # the end
"""

EDITORS = {
    "as written": lambda text: text.encode(),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "bare CR": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "trailing commas": lambda text: text.replace(" );", ", );").encode(),
    "arrays": lambda text: text.replace('( "ca", "self-signed" )', '["ca","self-signed"]').encode(),
    "Latin-1": lambda text: text.encode("latin-1", "ignore"),
    "colons, no semicolons": lambda text: text.replace(" = ", ": ").replace(";", "").encode(),
    "indented, with blank lines at the end": lambda text: (
        text.replace("\n", "  \n    ") + "\n\n"
    ).encode(),
    "mixed line ends": lambda text: text.replace(";\n", ";\r\n").encode(),
    "tabs": lambda text: text.replace(" = ", "\t=\t").encode(),
}


@pytest.mark.parametrize("editor", EDITORS)
def test_however_it_is_saved_it_means_the_same(link, init, configure, ca, editor):
    config = configure()
    text = config.path.read_text() + SAMPLE
    config.path.write_bytes(EDITORS[editor](text))
    client = ours(init(config, profile="a // b"), "a.test")
    identity = Certificate(ca.directory, "a.test")
    assert link.succeeds(client, Server(identity))[0].methods == "self-signed"
    assert not link.meet(client, Server(identity, "1.2"))[0].ok

    config.path.write_bytes(EDITORS[editor](text.replace("enough", "enugh")))
    with fails(Status.CONFIG, r"\.cfg:7: .*enugh"):
        init(config)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_named(init, configure, encoding):
    config = configure(SAMPLE)
    config.path.write_bytes(config.path.read_text().encode(encoding))
    with fails(Status.CONFIG, r"\.cfg:1: .*UTF-(16|8)"):
        init(config)


def test_paths_may_hold_any_character(link, init, configure, ca, leaf, tmp_path):
    path = tmp_path / 'caf\u00e9 "#1" \\ %s,).pem'
    path.write_bytes(ca.pem)
    link.succeeds(ours(init(configure(render({"capath": path}))), "a.test"), Server(leaf))


def test_relative_path_in_the_environment(configure, init, ca, monkeypatch):
    config = configure(capath=ca.certpath)
    monkeypatch.chdir(config.path.parent)
    config.env = config.env | {"TLSSEP_CONFIG": config.path.name}
    init(config)
    config.path.write_text("nonsense = 1;")
    with fails(Status.CONFIG, f"^{config.path}:1: unknown setting"):
        init(config)


@pytest.mark.parametrize("resolver", ["localhost", "127.0.0.1:53", "127.0.0.1@0", "::1@65536"])
def test_resolver_that_is_no_address(init, resolver):
    with fails(Status.CONFIG, r":\d+: a resolver is"):
        init(dane_resolvers=[resolver])


def test_pin_for_a_key_in_a_file(init, leaf):
    with fails(Status.CONFIG, "pinpath is for a hardware key"):
        init(**leaf.as_server, pinpath="/pin")
