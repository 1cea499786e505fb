"""Keys in a TPM, by configuration alone: tpm2-openssl and a software TPM on /dev/tpmrm0."""

import concurrent.futures
import contextlib
import subprocess
import types
from pathlib import Path

import pytest

import memory_scan
import service
from app_process import App, app_command
from conversation import fails, serving
from installs import COMMAND, ENVIRONMENT, LIBRARY, PREFIX, SYSCONFDIR
from peers import Client, Server
from support import PATIENCE, wait_until
from tlssep import Status
from tpm import Tpm

DEVICE = Path("/dev/tpmrm0")
STATE = PREFIX / "var/lib/tlssep"
PIN, PIN_FILE = "pin-that-nobody-may-see", SYSCONFDIR / "tpm.pin"
PROVIDERS = """
openssl_conf = init
[init]
providers = providers
[providers]
default = active
tpm2 = active
[active]
activate = 1
"""

# Without its device, the provider looks for a simulator on the network. There must be none to find.
OFFLINE = ["unshare", "--net"]


@pytest.fixture(scope="module")
def tpm(session_install, ca):
    install, devpts = session_install, Path("/dev/tpm-pts")
    uid = int(install.run("id", "-u", "tlssep").stdout)
    with contextlib.ExitStack() as stack:
        install.mkdir(devpts)
        install.run("mount", "-t", "devpts", "-o", f"uid={uid},mode=600", "devpts", devpts)
        stack.callback(install.run, "umount", "--lazy", devpts)
        install.outside(DEVICE).symlink_to(devpts / "0")
        stack.callback(install.outside(DEVICE).unlink)

        tpm = stack.enter_context(contextlib.closing(Tpm(install.outside(devpts))))
        tpm.ec = ca.issue("tpm.test", key=tpm.make_key("ecc256:null:null", PIN))
        tpm.rsa = ca.issue("tpm.test", key=tpm.make_key("rsa2048:null:null"))
        yield tpm


@pytest.fixture
def hardware(install):
    """Gives the settings of an identity whose key is in the TPM."""

    def hardware(identity, pin=PIN, prefix=""):
        certpath = install.put(SYSCONFDIR / "tpm.pem", identity.chain_pem)
        settings = {"certpath": certpath, "privkeypath": identity.key.uri}
        if "?pass" in identity.key.uri and pin:
            settings["pinpath"] = install.put(PIN_FILE, pin + "\n", 0o640, "root:tlssep")
        return {prefix + name: value for name, value in settings.items()}

    return hardware


@pytest.fixture
def start(install, cleanup):
    """Writes the configuration, with the provider in it, and gives an app in setuid mode."""

    def start(user="alice", **settings):
        service.await_none(install)
        provider_config = install.put(SYSCONFDIR / "tpm.cnf", PROVIDERS)
        usual = {"provider_config": provider_config, "devices": DEVICE, "users": "alice"}
        install.configure(**usual | {"debug": True} | settings)
        script = app_command(LIBRARY, None, PREFIX / "tests/app_process.py")
        app = App([*OFFLINE, *install.command(*script, user=user)], ENVIRONMENT)
        return cleanup.enter_context(contextlib.closing(app))

    return start


def assert_discreet(install, *texts):
    """Of the PIN, right or wrong, and of the URI, which may hold one."""
    for text in (*texts, *install.log.lines):
        assert PIN[:8] not in text
        assert "0x81" not in text


@pytest.mark.parametrize("kind", ["ec", "rsa"])
def test_server(install, link, ca, tpm, hardware, start, kind, version):
    identity = getattr(tpm, kind)
    app = start(**hardware(identity))
    app.check_identity()
    for _ in range(2):
        tpm.signing.clear()
        assert link.succeeds(Client(ca, version), app.server())[0].certificate == identity.der
        assert tpm.signing.is_set()
    install.log.wait_for("using the key")
    assert_discreet(install)


def test_client(install, link, ca, leaf, tpm, hardware, start, version):
    app = start(capath=install.anchor(ca), **hardware(tpm.ec, prefix="client_"))
    server = link.succeeds(app.client("a.test"), Server(leaf, version, client_ca=ca))[1]
    assert server.certificate == tpm.ec.der


def test_pin_reaches_no_process_but_the_keeper(install, link, ca, tpm, hardware, start):
    app = start(**hardware(tpm.ec))
    link.succeeds(Client(ca), app.server())
    (keeper,) = service.processes(install, "keeper")
    everyone = [app._process.pid, *service.processes(install)]
    assert [pid for pid in everyone if memory_scan.scan(pid, [PIN.encode()])] == [keeper]


def test_grant_holds_and_the_device_is_closed_to_the_user(install, tpm, hardware, start):
    with fails(Status.DENIED, "may not use") as caught:
        start("bob", **hardware(tpm.ec)).check_identity()
    assert_discreet(install, caught.error.detail)
    assert install.run("test", "-w", DEVICE, user="alice", check=False).returncode == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pin": PIN + "-not"}, "cannot sign"),
        ({"pin": None}, "pinpath|PIN"),
        ({"privkeypath": f"handle:0x81000099?pin-value={PIN}"}, "tpm.pem"),
        ({"privkeypath": f"pkcs11:object=www?pin-value={PIN}"}, "tpm.pem"),
        ({"privkeypath": "handle:0x81000012"}, "does not match"),
        ({"devices": "/dev/null"}, "tpm.pem|tpm.cnf"),
    ],
    ids=["wrong PIN", "no PIN", "no such key", "no such scheme", "another key", "unlisted device"],
)
def test_failure_names_its_cause_and_no_secret(
    install, link, ca, tpm, hardware, start, change, cause
):
    change = dict(change)
    app = start(**hardware(tpm.ec, change.pop("pin", PIN)) | change)
    server = link.server_refuses(Client(ca), app.server(), Status.IDENTITY, cause)[1]
    install.log.wait_for("handshake with .* failed")
    assert_discreet(install, server.error.detail)


def test_pin_that_everyone_can_read_is_refused(install, tpm, hardware, start):
    app = start(**hardware(tpm.ec))
    install.outside(PIN_FILE).chmod(0o644)
    with fails(Status.IDENTITY, f"{PIN_FILE}.*readable"):
        app.check_identity()


def test_slow_signature_holds_up_only_its_own_handshake(
    install, cleanup, link, init, ca, leaf, tpm, hardware, start
):
    slow = {"name": "slow", **hardware(tpm.ec)}
    start(identities=[slow], **install.identity(leaf)).close()
    cleanup.enter_context(service.listening(install, launcher=OFFLINE))
    socket = {"TLSSEP_SOCKET": install.outside(service.SOCKET)}
    context = init(types.SimpleNamespace(env=socket), lanes=1)

    tpm.signing.clear()
    tpm.may_sign.clear()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        try:
            held = threads.submit(link.succeeds, Client(ca), serving(context, identity="slow"))
            assert tpm.signing.wait(PATIENCE)
            assert link.succeeds(Client(ca), serving(context))[0].certificate == leaf.der
            assert not held.done()
        finally:
            tpm.may_sign.set()
        assert held.result()[0].certificate == tpm.ec.der


def test_faulty_provider_configuration(install, tpm, hardware, start):
    broken = install.put(SYSCONFDIR / "broken.cnf", "[unclosed\n")
    app = start(**hardware(tpm.ec), provider_config=broken)
    with fails(Status.CONFIG, "cannot load the providers in .*broken.cnf"):
        app.check_identity()


def test_wrong_pin_is_tried_once_for_each_change(install, link, ca, tpm, hardware, start):
    settings = hardware(tpm.ec, PIN + "-not")
    before = tpm.signatures

    def refuse(app):
        link.server_refuses(Client(ca), app.server(), Status.IDENTITY, "refused its PIN")

    for _ in range(2):
        with contextlib.closing(start(**settings)) as app:
            refuse(app)
            refuse(app)
    result = install.run(*OFFLINE, COMMAND, "check", check=False)
    assert (result.returncode, b"refused its PIN" in result.stdout) == (2, True)
    assert tpm.signatures == before + 1

    # The same wrong PIN in a new file gets a marker of its own, so no marker comes from the PIN.
    markers = set(install.outside(STATE).glob("wrong-pin-1-*"))
    app = start(**hardware(tpm.ec, PIN + "-not"))
    refuse(app)
    assert len(set(install.outside(STATE).glob("wrong-pin-1-*")) - markers) == 1
    assert tpm.signatures == before + 2

    hardware(tpm.ec)
    wait_until(lambda: link.meet(Client(ca), app.server())[1].ok, "the right PIN")


def test_check_tries_the_pin_and_the_device(install, tpm, hardware, start):
    for change, code in [({}, 0), ({"devices": "/dev/null"}, 2), ({"pin": PIN + "-not"}, 2)]:
        settings = hardware(tpm.ec, change.pop("pin", PIN))
        start(**settings | change, debug=False).close()
        result = install.run(*OFFLINE, COMMAND, "check", check=False)
        assert result.returncode == code, result.stdout
        assert_discreet(install, result.stdout.decode())


BUS = """<busconfig>
    <listen>unix:path=/run/dbus/system_bus_socket</listen>
    <policy context="default">
        <allow user="*"/> <allow own="*"/> <allow send_destination="*"/> <allow receive_sender="*"/>
    </policy>
</busconfig>"""


def test_beside_a_system_bus(install, cleanup, link, ca, tpm, hardware, start):
    """libtss2-tcti-tabrmd is tried before the device, and runs GLib's threads in the keeper."""
    install.mkdir(Path("/run/dbus"))
    config = install.put(SYSCONFDIR / "bus.conf", BUS)
    command = install.command("dbus-daemon", f"--config-file={config}", "--print-address")
    bus = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    cleanup.callback(bus.terminate)
    assert bus.stdout.readline()
    link.succeeds(Client(ca), start(**hardware(tpm.ec)).server())
