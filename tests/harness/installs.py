"""
Real installs, setuid bit and all, that leave nothing behind.

Each lives in a private mount namespace, in which /etc is an overlay and the prefix, /run, /dev
and the system's logs are fresh. The namespace goes when its last process does.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from app_process import App, app_command
from config import render
from peers import Syslog
from support import SOURCE, run

PREFIX = Path("/run/scratch")
SYSCONFDIR = PREFIX / "etc"
CONFIG = SYSCONFDIR / "tlssep.cfg"
DROP_INS = SYSCONFDIR / "tlssep.d"
DECORATOR = PREFIX / "libexec/tlssep-decorator"
LIBRARY = PREFIX / "lib/libtlssep.so"
COMMAND = PREFIX / "bin/tlssep"
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}

# Each has a group of its own name. Only carol is also in the group "web".
USERS = {"alice": 61001, "bob": 61002, "carol": 61003}
WEB_GID = 61010

_MOUNTS = """
    mount -t tmpfs -o mode=755 tmpfs /run
    for directory in /etc /usr/bin; do
        layers=/run/layers$directory
        mkdir -p $layers/upper $layers/work
        mount -t overlay -o lowerdir=$directory,upperdir=$layers/upper,workdir=$layers/work \\
            overlay $directory
    done
    for directory in /var/log /var/cache; do
        mount -t tmpfs -o mode=755 tmpfs $directory
    done
    mkdir /run/dev
    mount -t tmpfs -o mode=755 tmpfs /run/dev
    for device in null zero full random urandom; do
        touch /run/dev/$device
        mount --bind /dev/$device /run/dev/$device
    done
    ln -s /proc/self/fd /run/dev/fd
    mkdir -m 1777 /run/dev/shm
    mount --rbind /run/dev /dev
    echo ready
    read -r _
"""


class Unavailable(Exception):
    pass


def build(directory, prefix):
    """Builds for a prefix, once: other processes that ask meanwhile wait."""
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "build.ninja").exists():
            paths = [f"--prefix={prefix}", "--libdir=lib", "--libexecdir=libexec"]
            paths += [f"--sysconfdir={prefix}/etc", f"--localstatedir={prefix}/var"]
            run("meson", "setup", *paths, "-Doptimization=0", "-Ddebug=false", directory, SOURCE)
        targets = json.loads(run("meson", "introspect", "--targets", directory).stdout)
        installed = [Path(target["filename"][0]) for target in targets if target["installed"]]
        run("ninja", "-C", directory, *(path.relative_to(directory) for path in installed))
    return directory


class Install:
    """
    Methods take paths as the namespace sees them. self.log is the namespace's /dev/log.

    Raises Unavailable without the right to make the namespace.
    """

    def __init__(self):
        if os.geteuid() != 0:
            raise Unavailable("a real install needs root")
        self._apps = []
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation=private", "sh", "-ec", _MOUNTS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            umask=0o022,
        )
        if (answer := self._holder.stdout.readline()) != b"ready\n":
            self._holder.communicate()
            raise Unavailable(f"no private mount namespace: {answer.decode().strip()}")
        self.log = Syslog(self.outside("/dev/log"))

    def install(self, build_directory):
        self.run("meson", "install", "--no-rebuild", "-C", build_directory)
        self._prepend("/etc/group", f"web:x:{WEB_GID}:carol")
        for name, uid in USERS.items():
            self._prepend("/etc/passwd", f"{name}:x:{uid}:{uid}::/:/bin/sh")
            self._prepend("/etc/group", f"{name}:x:{uid}:")
        for name in ("app_process.py", "support.py", "conversation.py", "tlssep.py"):
            self.put(PREFIX / "tests" / name, (SOURCE / "tests/harness" / name).read_bytes())
        self.reset()

    def _prepend(self, table, entry):
        """Ahead of any namesake that the machine has."""
        self.outside(table).write_text(f"{entry}\n{self.outside(table).read_text()}")

    def reset(self):
        """Ends the apps, and goes back to no configuration and an empty log."""
        while self._apps:
            self._apps.pop().close()
        shutil.rmtree(self.outside(SYSCONFDIR), ignore_errors=True)
        self.mkdir(SYSCONFDIR)
        self.log.lines.clear()

    def close(self):
        self.log.close()
        self._holder.communicate()

    def outside(self, path):
        """The way to a path from the test's own process. Absolute links in it lead astray."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def mkdir(self, path):
        if not self.outside(path).exists():
            self.mkdir(path.parent)
            self.outside(path).mkdir()
            self.outside(path).chmod(0o755)

    def put(self, path, data, mode=0o644, owner=None):
        """Writes a file in one step. owner is as for chown(1)."""
        self.mkdir(path.parent)
        fresh = path.with_name(path.name + ".new")
        self.outside(fresh).write_bytes(data.encode() if isinstance(data, str) else data)
        if owner:
            self.run("chown", owner, fresh)
        self.outside(fresh).chmod(mode)
        self.outside(fresh).replace(self.outside(path))
        return path

    def configure(self, **settings):
        self.put(CONFIG, render({"log_socket": "/dev/log", **settings}))

    def identity(self, certificate, name="www", prefix=""):
        """Installs a pair as the documentation advises, and gives its settings."""
        certpath = self.put(SYSCONFDIR / f"tlssep/{name}.pem", certificate.chain_pem)
        keypath = SYSCONFDIR / f"tlssep/{name}.key"
        self.put(keypath, certificate.key_pem, 0o640, "root:tlssep")
        return {f"{prefix}certpath": certpath, f"{prefix}privkeypath": keypath}

    def anchor(self, certificate, name="ca"):
        return self.put(SYSCONFDIR / f"tlssep/{name}.pem", certificate.pem)

    def command(self, *command, user="root", no_new_privs=False):
        """The command line that runs a command in the namespace."""
        ids = [f"--reuid={user}", f"--regid={user}", "--init-groups"]
        ids += ["--no-new-privs"] if no_new_privs else []
        enter = ["nsenter", f"--target={self._holder.pid}", "--mount"]
        return [*enter, "setpriv", *ids, "--", *command]

    def run(self, *command, user="root", no_new_privs=False, env=None, **arguments):
        """Like support.run()."""
        command = self.command(*command, user=user, no_new_privs=no_new_privs)
        return run(*command, env=ENVIRONMENT | (env or {}), **arguments)

    def app(self, user, env=None, profile=None, program=None, no_new_privs=False, flags=0):
        """An app_process.App on the installed library. program is where to put its executable."""
        if program:
            self.put(program, Path(sys.executable).read_bytes(), 0o755)
        script = app_command(LIBRARY, program, PREFIX / "tests/app_process.py")
        command = self.command(*script, user=user, no_new_privs=no_new_privs)
        self._apps.append(App(command, ENVIRONMENT | (env or {}), profile, flags))
        return self._apps[-1]
