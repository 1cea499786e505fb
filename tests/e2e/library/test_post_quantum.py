"""The hybrid key exchange arrives with OpenSSL 3.5, and no program or policy has to ask for it."""

import json
from pathlib import Path

import pytest

from conversation import GREETING, ours, serving
from peers import Client, Server, daemon, reserved_port
from support import run

HYBRID = "X25519MLKEM768"
CLIENT_HELLO = 1


@pytest.fixture(scope="module")
def openssl(build):
    """The command of the OpenSSL that the decorator was built with."""
    dependencies = json.loads((build.directory / "meson-info/intro-dependencies.json").read_text())
    libssl = next(dependency for dependency in dependencies if dependency["name"] == "libssl")
    if [int(part) for part in libssl["version"].split(".")[:2]] < [3, 5]:
        pytest.skip(f"OpenSSL {libssl['version']} has no ML-KEM; see scripts/test-openssl")
    library = Path(next(word for word in libssl["link_args"] if word.endswith("libssl.so")))
    return library.parent.parent / "bin/openssl" if library.parent.name == "lib" else "openssl"


@pytest.fixture
def context(openssl, init, ca, leaf):
    return init(capath=ca.certpath, **leaf.as_server)


def test_both_ends_prefer_it(link, context):
    outcomes = link.succeeds(ours(context, "a.test"), serving(context))
    assert [outcome.group for outcome in outcomes] == [HYBRID, HYBRID]


def test_unchanged_example_reaches_a_server_that_takes_nothing_else(build, openssl, context, leaf):
    with reserved_port() as port:
        server = [openssl, "s_server", "-accept", f"127.0.0.1:{port}", "-www", "-tls1_3"]
        server += ["-groups", HYBRID, "-cert", leaf.certpath, "-key", leaf.keypath]
        with daemon(server, port):
            client = build.directory / "examples/client"
            page = run(client, f"127.0.0.1:{port}", "/", env=context.config.env).stdout
    assert f"Shared groups: {HYBRID}\n".encode() in page


def test_server_agrees_with_openssl(link, openssl, context):
    served = link.serve(serving(context))
    command = [openssl, "s_client", "-connect", f"127.0.0.1:{link.port}", "-ign_eof"]
    report = run(*command, input=GREETING).stdout
    assert f"Negotiated TLS1.3 group: {HYBRID}\n".encode() in report
    assert served.result().group == HYBRID


def test_peer_without_it_still_connects(link, context, ca, leaf):
    classic = {"version": "1.3", "group": "prime256v1"}
    assert link.succeeds(ours(context, "a.test"), Server(leaf, **classic))[0].group == "secp256r1"
    assert link.succeeds(Client(ca, **classic), serving(context))[1].group == "secp256r1"


@pytest.mark.parametrize("offer", [f"X25519:{HYBRID}", f"*X25519:*{HYBRID}"])
def test_policys_order_outranks_the_clients_keys(link, openssl, init, leaf, offer):
    served = link.serve(serving(init(key_exchange=[HYBRID, "X25519"], **leaf.as_server)))
    command = [openssl, "s_client", "-connect", f"127.0.0.1:{link.port}", "-ign_eof"]
    run(*command, "-groups", offer, input=GREETING)
    assert served.result().group == HYBRID


def test_naming_it_costs_an_older_server_no_round_trip(link, openssl, init, ca, leaf):
    server = Server(leaf, "1.3")
    link.succeeds(ours(init(capath=ca.certpath, key_exchange=[HYBRID, "X25519"]), "a.test"), server)
    assert [kind for kind, _ in server.messages].count(CLIENT_HELLO) == 1


@pytest.mark.parametrize("groups", [[HYBRID, "X25519"], ["X25519", HYBRID]])
def test_policy_can_name_it(link, openssl, init, ca, leaf, groups):
    context = init(capath=ca.certpath, key_exchange=groups, **leaf.as_server)
    outcome = link.succeeds(ours(context, "a.test"), serving(context))[0]
    assert outcome.group.lower() == groups[0].lower()
