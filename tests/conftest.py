"""
Fixtures for the end-to-end tests: TLSSEP_BUILD=build python3 -m pytest tests

TLSSEP_TEST_DECORATOR replaces the build's decorator, as with one built under a sanitizer.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import sys
import types
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).with_name("harness")))
pytest.register_assert_rewrite("admin", "proxy", "conversation")

import installs  # noqa: E402
import tlssep  # noqa: E402
from admin import status_directory  # noqa: E402
from app_process import App, app_command  # noqa: E402
from config import Config, render  # noqa: E402
from conversation import Link  # noqa: E402
from peers import Syslog  # noqa: E402
from pki import Certificate  # noqa: E402
from support import decorator_processes, wait_until  # noqa: E402

FORBIDDEN_CALL = "made the forbidden system call"
FINDING = re.compile(rf"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: |{FORBIDDEN_CALL}")

# scripts/test runs these as an ordinary user, in a copy of the checkout.
UNPRIVILEGED_FOLDERS = {"cli", "library", "trust"}
# But not these, which make namespaces or read what lies outside that copy.
PRIVILEGED_FILES = {"test_abi.py", "test_chains.py", "test_proxy_targets.py"}


def assert_no_forbidden_call(log):
    """Under ASan such a call also ends its process, but other builds only log it."""
    assert not log.matching(FORBIDDEN_CALL)


def pytest_configure(config):
    config.addinivalue_line("markers", "unprivileged: scripts/test runs it as an ordinary user")
    if "TLSSEP_BUILD" not in os.environ:
        raise pytest.UsageError("set TLSSEP_BUILD to the build directory")
    for name in ("TLSSEP_CONFIG", "TLSSEP_PROFILE", "TLSSEP_SOCKET", "TLSSEP_DECORATOR"):
        os.environ.pop(name, None)


def needs_root(item):
    reasons = [mark.kwargs.get("reason", "") for mark in item.iter_markers("skipif")]
    if any("root" in reason for reason in reasons):
        return True
    return "session_install" in item.fixturenames or item.path.name in PRIVILEGED_FILES


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in UNPRIVILEGED_FOLDERS and not needs_root(item):
            item.add_marker("unprivileged")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call):
    """A decorator is nobody's child, so its stderr is all that tells of a finding in it."""
    report = (yield).get_result()
    stderr = dict(report.sections).get(f"Captured stderr {call.when}", "")
    if FINDING.search(stderr) and not report.failed:
        report.outcome = "failed"
        report.longrepr = "a finding, from this test or one just before it:\n" + stderr


@pytest.fixture(scope="session", autouse=True)
def decorators_end(tmp_path_factory):
    """Also keeps the capture open for reports made at exit."""
    ours = f"{tmp_path_factory.getbasetemp()}/"
    yield
    wait_until(lambda: not decorator_processes(ours), "the decorators to end")
    for policy in tmp_path_factory.getbasetemp().rglob("*.cfg"):
        if policy.is_file():
            shutil.rmtree(status_directory(policy), ignore_errors=True)


@pytest.fixture(scope="session")
def build():
    """The paths of what was built."""
    directory = Path(os.environ["TLSSEP_BUILD"]).resolve()
    built = directory / "decorator/tlssep-decorator"
    decorator = Path(os.environ.get("TLSSEP_TEST_DECORATOR") or built).resolve()
    brief = decorator.with_name("tlssep-decorator-brief")
    return types.SimpleNamespace(
        directory=directory,
        library=directory / "lib/libtlssep.so",
        command=directory / "cli/tlssep",
        decorator=decorator,
        brief_decorator=brief if brief.exists() else built.with_name(brief.name),
    )


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    """A root: ca.issue("a.test") gives a leaf. See pki.Certificate."""
    return Certificate.root(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="session")
def other_ca(ca):
    return Certificate.root(ca.directory, "Other root")


@pytest.fixture(scope="session")
def leaf(ca):
    """A server certificate for a.test, localhost and the loopback addresses."""
    return ca.issue("a.test", "localhost", "127.0.0.1", "::1")


@pytest.fixture(params=["1.2", "1.3"])
def version(request):
    return request.param


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def link(cleanup):
    return cleanup.enter_context(contextlib.closing(Link()))


@pytest.fixture
def syslog(cleanup):
    log = Syslog()
    cleanup.callback(assert_no_forbidden_call, log)
    return cleanup.enter_context(contextlib.closing(log))


@pytest.fixture
def configure(build, syslog, tmp_path):
    """configure(capath=...) writes a new config.Config, whose env is for programs to run with."""
    numbers = itertools.count(1)

    def configure(text="", brief=False, **settings):
        path = tmp_path / f"tlssep-{next(numbers)}.cfg"
        decorator = build.brief_decorator if brief else build.decorator
        return Config(path, syslog, decorator).write(text, **settings)

    return configure


@pytest.fixture
def init(build, cleanup, configure):
    """init(capath=...) or init(config) gives a tlssep.Context, with its Config as .config."""
    tlssep.load(build.library)

    def init(config=None, profile=None, lanes=0, program=None, **settings):
        config = config or configure(**settings)
        context = tlssep.Context(config.env, profile, lanes, program)
        context.config = config
        cleanup.callback(context.terminate)
        return context

    return init


@pytest.fixture(scope="module")
def shared(build, tmp_path_factory):
    """Like init, but a module's tests share one context for each policy, and there is no log."""
    tlssep.load(build.library)
    contexts = {}

    def shared(**settings):
        text = render(settings)
        if text not in contexts:
            home = tmp_path_factory.mktemp("shared")
            nowhere = types.SimpleNamespace(path=home / "log")
            config = Config(home / "tlssep.cfg", nowhere, build.decorator).write(text)
            contexts[text] = tlssep.Context(config.env)
        return contexts[text]

    yield shared
    for context in contexts.values():
        context.terminate()


@pytest.fixture
def app(build, cleanup):
    """app(config) gives an app_process.App. program is where to put its executable."""

    def app(config, profile=None, program=None):
        if program and not program.exists():
            shutil.copy(sys.executable, program)
        started = App(app_command(build.library, program), os.environ | config.env, profile)
        return cleanup.enter_context(contextlib.closing(started))

    return app


@pytest.fixture(scope="session")
def shared_tmp(tmp_path_factory):
    """A directory that all the processes of one pytest-xdist run share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


def prefix_of(directory):
    options = json.loads((directory / "meson-info/intro-buildoptions.json").read_text())
    return next(Path(option["value"]) for option in options if option["name"] == "prefix")


@pytest.fixture(scope="session")
def session_install(shared_tmp, build):
    try:
        install = installs.Install()
    except installs.Unavailable as reason:
        pytest.skip(str(reason))
    with contextlib.closing(install):
        if prefix_of(build.directory) == installs.PREFIX:
            install.install(build.directory)
        else:
            install.install(installs.build(shared_tmp / "scratch-build", installs.PREFIX))
        yield install


@pytest.fixture
def install(session_install):
    """A installs.Install with no configuration. Undo any change outside its SYSCONFDIR."""
    yield session_install
    try:
        assert_no_forbidden_call(session_install.log)
    finally:
        session_install.reset()
