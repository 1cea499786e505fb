"""What is measured, among whom, and against which targets. bench.h explains the settings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

KIB, MIB, MB = 1 << 10, 1 << 20, 10**6

LABELS = {
    "tlssep": "libtlssep",
    "openssl": "plain OpenSSL",
    "tuned": "tuned OpenSSL",
    "openssl-1": "plain OpenSSL on one core",
    "tuned-1": "tuned OpenSSL on one core",
    "haproxy": "HAProxy",
    "hitch": "hitch",
    "go": "crypto/tls",
    "libtls": "LibreTLS (libtls on OpenSSL)",
    "stunnel": "stunnel",
    "tcp": "bare TCP",
    "ca": "libtlssep with a bare policy",
    "alone": "the program alone",
    "worker": "libtlssep with the key in the worker",
    "softhsm": "SoftHSM behind p11-kit server",
}
OURS = ("tlssep", "ca", "worker")
BEST = "best"  # stands for the fastest of a row's rivals
ONE_CORE = "-1"  # ends the name of a contestant whose two ends share a core
PAIR = ("tlssep", "openssl")
LIBRARIES = (*PAIR, "tuned", "libtls")
TLS = (*LIBRARIES, "stunnel")
ALL = (*TLS, "tcp")
TUNNELS = ("tlssep", "stunnel", "openssl", "tcp")
TIMED = ("stream", "requests", "connects", "facts", "contexts")  # workloads of workloads.c
WEIGHED = ("idle", "stalled")  # and those of them whose cost is memory
PROGRAMS = ("wget", "curl")  # workloads in which these download from lighttpd

SYSTEM_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")

Key = Literal["ecdsa", "rsa", "rsa4096", "chain"]
End = Literal["server", "client"]
ENDS: tuple[End, End] = ("server", "client")


@dataclass(frozen=True)
class Goal:
    """A target for libtlssep.

    speed:  at least `limit` times as fast as the contestant `other`
    growth: a cost of at most `limit` times that of the contestant, or in the row, `other`
    adds:   at most `limit` ms more than that
    share:  adds to plain OpenSSL at most `limit` times what the contestant `other` adds
    spends: at most `limit` times the CPU time of the contestant `other`
    keeps:  a ratio to the baseline of at least `limit` times that in the row `other`
    memory: at most `limit` KB
    time:   at most `limit` ms
    cpu:    at most `limit` percent of a core
    A goal without a limit is only shown.
    """

    kind: Literal["speed", "growth", "adds", "share", "spends", "keeps", "memory", "time", "cpu"]
    limit: float | None
    other: str = BEST


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    workload: str
    settings: dict[str, int | str]
    goals: tuple[Goal, ...] = ()
    ends: End | Literal["both"] = "both"  # any other end is plain OpenSSL
    contestants: tuple[str, ...] = ALL  # ratios are taken against the second, or see rivals
    key: Key = "ecdsa"
    system_trust: bool = False
    identities: int = 0
    stanzas: int = 0
    method: str = ""  # that libtlssep applies beside ca
    tunnel: bool = False  # libtlssep is tlssep serve or connect, in front of bare TCP
    install: str = ""  # libtlssep is installed, and its mode is "service" or "setuid"
    busy: bool = False  # with a busy loop for each core
    # In place of the time: the CPU time of the server's own thread, or of its busiest.
    clock: Literal["time", "application", "busiest"] = "time"
    rounds: int | None = None  # in place of the usual five

    def number(self, setting: str) -> int:
        return int(self.settings.get(setting, 1))

    def has(self, switch: str) -> bool:
        return bool(self.settings.get(switch))

    def scaled(self, scale: float) -> "Row":
        sizes = {
            name: max(1, round(self.number(name) * scale))
            for name in ("count", "connections")
            if self.number(name) > 1
        }
        if self.workload in PROGRAMS:
            sizes["size"] = max(1, round(self.number("size") * scale))
        return replace(self, settings={**self.settings, **sizes})

    @property
    def rivals(self) -> tuple[str, ...]:
        """The baseline is the fastest of these."""
        if self.workload == "wrk":
            return self.contestants[1:]
        if self.workload not in TIMED or self.contestants[1:2] != ("openssl",):
            return self.contestants[1:2]
        kinds = ("openssl",) if self.has("nonblock") else ("openssl", "tuned")
        return (*kinds, *(kind + ONE_CORE for kind in kinds))

    @property
    def field(self) -> list[str]:
        return list(dict.fromkeys((*self.contestants, *self.rivals)))

    @property
    def essential(self) -> set[str]:
        """The contestants without which there is no ratio, or no verdict on a target."""
        others = {goal.other for goal in self.goals if goal.kind in ("speed", "share")}
        return {"tlssep", *self.rivals} | others

    @property
    def unit(self) -> str:
        if self.has("cold") or self.workload in (*PROGRAMS, "stall"):
            return "ms"
        if self.workload == "stream" or self.has("bulk"):
            return "MB/s"
        return "KB" if self.workload in WEIGHED else "µs"


def speed(limit: float, stunnel: float | None = None) -> tuple[Goal, ...]:
    return (Goal("speed", limit),) + ((Goal("speed", stunnel, "stunnel"),) if stunnel else ())


def stream(size: int, total: int, **more: int | str) -> dict[str, int | str]:
    return {"size": size, "count": total // size, **more}


def requests(connections: int, count: int, wait: str = "set") -> dict[str, int | str]:
    return {"size": 256, "connections": connections, "count": count, "wait": wait}


def in_bytes(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size:,} B"


BULK = stream(16 * KIB, 400 * MIB)
SMALL = stream(256, 64 * MIB)
TRIP: dict[str, int | str] = {"size": 64, "count": 10_000}
FULL: dict[str, int | str] = {"count": 200, "fresh": 1}
REPEAT: dict[str, int | str] = {"count": 200}
NGINX_KEYS: list[tuple[Key, str, float]] = [("rsa", "RSA-2048", 0.95), ("ecdsa", "P-256", 0.9)]
LAUNCH: dict[str, int | str] = {"cold": 1, "runs": 6}
IDLE = (Goal("memory", 24), Goal("cpu", 0.1))  # "no CPU", with room for a last tidying up
KEYS: dict[Literal["ecdsa", "rsa"], str] = {"ecdsa": "ECDSA P-256", "rsa": "RSA-2048"}

# fmt: off
PAPER_PORTS: list[tuple[str, str, int, End | Literal["both"], tuple[Goal, ...]]] = [
    ("ports-one", "3: wget gets 1,000 MB from lighttpd, both ported", 1, "both", speed(1)),
    ("ports-one-wget", "3: the same, only wget ported", 1, "client", ()),
    ("ports-one-lighttpd", "3: the same, only lighttpd ported", 1, "server", ()),
    ("ports-three", "4: three such downloads at once, both ported", 3, "both", speed(0.9)),
    ("ports-three-lighttpd", "4: the same, only lighttpd ported", 3, "server", ()),
]

TARGETS = [
    Row("bulk", "Bulk, both ends", "stream", BULK, speed(1.1, stunnel=2)),
    Row("bulk-send", "Bulk, sending only", "stream", BULK, speed(1.1), "server", TLS),
    Row("bulk-receive", "Bulk, receiving only", "stream", BULK, speed(1), "client", TLS),
    Row("file", "Sending a file", "stream", stream(64 * MIB, 384 * MIB, send="file"),
        speed(1.1), "server", TLS),
    Row("small", "256-byte writes, both ends", "stream", SMALL, speed(1.1, stunnel=2)),
    Row("small-receive", "Receiving a plain peer's 256-byte records", "stream",
        stream(256, 32 * MIB), speed(0.95), "client", TLS),
    Row("trip", "64-byte round trip, both ends", "requests", TRIP,
        (*speed(0.8, stunnel=2), Goal("spends", 2))),
    Row("requests", "Requests over 1,000 busy connections, server side", "requests",
        requests(1000, 60_000), speed(1), "server", TLS, rounds=3),
    *(Row(f"requests-{count}", f"The same over {count} connections", "requests",
          requests(count, 40_000), speed(0.9), "server", PAIR, rounds=3) for count in (10, 100)),
    Row("requests-thread", "The application thread's CPU for a request, 1,000 connections",
        "requests", requests(1000, 60_000), (Goal("growth", 0.1),), "server", PAIR,
        clock="application", rounds=3),
    Row("requests-work", "The busiest thread's CPU for a request with 20 µs of work", "requests",
        requests(1000, 30_000) | {"work": 20}, speed(1.5), "server", PAIR, clock="busiest",
        rounds=3),
    *(Row(f"full-{key}-server", f"Full handshakes, {title}, server side", "connects", FULL,
          speed(0.9), "server", TLS, key) for key, title in KEYS.items()),
    *(Row(f"full-{key}", f"Full handshakes, {title}, both ends", "connects", FULL,
          speed(0.9), key=key) for key, title in KEYS.items()),
    Row("full-chain", "Full handshakes, a chain of three, both ends", "connects", FULL,
        (*speed(1.25), Goal("spends", 1.1)), contestants=PAIR, key="chain"),
    *(Row(f"keeper-{key}", f"Full handshakes, {title}, server side, cost of the keeper", "connects",
          FULL, (Goal("speed", 0.9, "worker"),), "server", ("tlssep", "worker"), key)
      for key, title in KEYS.items()),
    Row("repeat-client", "Repeat connections, RSA-2048, as client", "connects", REPEAT,
        speed(1), "client", TLS, "rsa"),
    Row("repeat", "Repeat connections, RSA-2048, both ends", "connects", REPEAT,
        speed(1), key="rsa"),
    Row("verdict", "Process start to first verdict, system trust store", "connects", LAUNCH,
        (), "client", LIBRARIES, system_trust=True),

    Row("paper-connects", "Paper, Table 2a: serial connections for one byte", "connects", FULL,
        (), "client", TLS, "rsa"),
    *(Row(f"paper-{size}", f"Paper, Table 2b: a process downloads {size:,} MB", "stream",
          stream(MB, size * MB, read=MIB, cold=1, runs=runs), (), "client", LIBRARIES, "rsa")
      for size, runs in ((10, 4), (100, 1), (1000, 1))),

    Row("idle-800", "Idle server connection, one of 800, after 256 bytes each way", "idle",
        {"size": 256, "connections": 800}, IDLE, "server", TLS, rounds=1),
    Row("idle-8000", "Idle server connection, one of 8,000, after 256 bytes each way", "idle",
        {"size": 256, "connections": 8000}, (*IDLE, Goal("growth", 1.25, "idle-800")),
        "server", PAIR, rounds=1),
    Row("idle-bulk", "Idle server connection, one of 400, after 1 MiB each way", "idle",
        {"size": MIB, "connections": 400}, IDLE, "server", TLS, rounds=1),
    Row("stalled", "Server connection whose peer does not read, one of 400", "stalled",
        {"size": 256, "connections": 400, "buffers": 64 * KIB}, (Goal("memory", 96),), "server",
        PAIR, rounds=1),
    Row("requests-800", "Requests over 800 busy connections, server side", "requests",
        requests(800, 40_000), (), "server", PAIR, rounds=3),
    Row("requests-8000", "Requests over 8,000 busy connections, server side", "requests",
        requests(8000, 40_000), (Goal("growth", 1.25, "requests-800"),), "server", PAIR,
        rounds=3),

    Row("busy-bulk", "Bulk, both ends, every core taken", "stream", BULK,
        (Goal("keeps", 1, "bulk"),), contestants=PAIR, busy=True),
    Row("busy-trip", "64-byte round trip, both ends, every core taken", "requests",
        TRIP | {"count": 5000}, (Goal("keeps", 1, "trip"),), contestants=PAIR, busy=True),

    *(Row(f"start-{mode}", f"Process start to first byte, one CA, in {mode} mode", "connects",
          LAUNCH, speed(limit), "client", PAIR, install=mode)
      for mode, limit in (("service", 1.5), ("setuid", 0.7))),
    Row("start", "Process start to first byte, one CA", "connects", LAUNCH, (), "client", PAIR),
    Row("start-identities", "The same, with 1,000 identities", "connects", LAUNCH,
        (Goal("growth", None, "ca"),), "client", ("tlssep", "ca"), identities=1000),
    *(Row(f"start-{count}", f"The same, with {count:,} stanzas", "connects", LAUNCH,
          (Goal("adds", limit, "ca"),), "client", ("tlssep", "ca"), stanzas=count)
      for count, limit in ((400, 3), (4000, 30))),
    *(Row(f"trust-{method}", f"Full handshakes with {title} beside ca, as client", "connects",
          {"count": 300, "forget": 1}, (Goal("growth", 1.05, "ca"),), "client", ("tlssep", "ca"),
          method=method, rounds=15)
      for method, title in (("pin", "pin"), ("first-use", "a repeat first-use"),
                            ("dane", "a cached dane"))),

    Row("detach-bulk", "tlssep_detach, bulk, both ends", "stream", BULK | {"detach": 1},
        contestants=PAIR, rounds=3),
    Row("feed-bulk", "tlssep_feed, bulk, both ends", "stream", stream(16 * KIB, 128 * MIB, feed=1),
        speed(0.8), contestants=PAIR, rounds=3),
    Row("flush", "A flush after each write of 256 bytes", "stream",
        stream(256, 256 * 30_000, send="flush"), speed(0.8), "server", PAIR, rounds=3),
    Row("small-file", "Sending files of 1 KiB", "stream", stream(KIB, 64 * MIB, send="file"),
        speed(0.8), "server", PAIR, rounds=3),

    *(Row(f"serve-{name}", f"tlssep serve, {title}", workload, settings,
          () if workload == "connects" else speed(2), "server", TUNNELS, tunnel=True, rounds=3)
      for name, title, workload, settings in (
          ("bulk", "bulk", "stream", BULK),
          ("trip", "64-byte round trip", "requests", TRIP | {"count": 5000}),
          ("connects", "connections with full handshakes", "connects", FULL),
          ("crowd", "the same from 16 clients at once", "connects",
           FULL | {"count": 50, "threads": 16}))),
    *(Row(f"wrk-{name}", f"tlssep serve under wrk, {title}", "wrk", {**settings}, speed(limit),
          "server", ("tlssep", "haproxy", "hitch"), rounds=3)
      for name, title, settings, limit in (
          ("requests", "1 KiB answers on 64 connections", {"size": KIB, "connections": 64}, 1.1),
          ("bulk", "8 MiB answers", {"size": 8 * MIB, "connections": 4, "bulk": 1}, 2),
          ("connects", "a connection for each request",
           {"size": KIB, "connections": 16, "close": 1}, 1.05))),

    Row("stall-burst", "tlssep serve, worst round trip during 500 RSA-4096 handshakes", "stall",
        {"count": 500}, (Goal("time", 50),), contestants=("tlssep",), key="rsa4096", rounds=3),
    Row("stall-slow-key", "The same beside handshakes for which the keeper takes 300 ms", "stall",
        {"count": 5, "delay": 300}, (Goal("time", 50),), contestants=("tlssep",), rounds=3),

    *(Row(name, f"Paper, Table {title}", "wget", {"size": 1000 * MB, "parallel": parallel},
          goals, ends, PAIR, "rsa", rounds=3)
      for name, title, parallel, ends, goals in PAPER_PORTS),

    *(Row(name, f"curl under tlssep run fetches 1 KiB, {title}", "curl", {"size": KIB, "runs": 10},
          (Goal("adds", 5),), "client", PAIR, system_trust=system, rounds=15)
      for name, title, system in (("run-fetch", "system trust store", True),
                                  ("run-fetch-cacert", "--cacert with one CA", False))),
    Row("run-bulk", "curl under tlssep run downloads 1,000 MB", "curl", {"size": 1000 * MB},
        speed(0.8), "client", PAIR, rounds=3),
    Row("run-write", "A program under tlssep run writes 64 bytes to a file", "guard",
        {"call": "write", "count": 200_000}, (Goal("growth", 1.03, "alone"),),
        contestants=("tlssep", "alone"), rounds=15),
    Row("run-exec", "A program under tlssep run starts /bin/true", "guard",
        {"call": "exec", "count": 200}, (Goal("adds", 0.5, "alone"),),
        contestants=("tlssep", "alone"), rounds=15),
    *(Row(f"sign-nginx-{key}", f"Full handshakes of stock nginx with the provider, {title}",
          "stock", {"program": "nginx", "count": 250},
          (Goal("speed", limit), Goal("share", 0.5, "softhsm")), "server", (*PAIR, "softhsm"), key)
      for key, title, limit in NGINX_KEYS),
    Row("sign-postgresql", "A new connection to stock PostgreSQL with the provider", "stock",
        {"program": "postgresql", "count": 100}, (Goal("adds", 0.5),), "server", PAIR),
    Row("sign-start", "Another OpenSSL program starts with the provider active", "stock",
        {"program": "openssl", "command": "dgst /dev/null", "count": 40},
        (Goal("adds", 0.3),), contestants=PAIR, rounds=9),
    Row("sign-start-cas", "The same, and reads the system's bundle of CAs", "stock",
        {"program": "openssl", "command": f"crl2pkcs7 -nocrl -certfile {SYSTEM_BUNDLE}",
         "count": 5}, (Goal("adds", None),), contestants=PAIR),
]

# Plain OpenSSL has no detach, feed, dial or lanes, and does the same work on its own sockets.
SWEEP = [replace(row, contestants=PAIR, rounds=3) for row in (
    *(Row(f"write-{size}", f"tlssep_write of {in_bytes(size)}", "stream",
          stream(size, min(size * 100_000, 256 * MIB)))
      for size in (1, 16, 256, 4 * KIB, 16 * KIB, 16 * KIB + 1, 64 * KIB, MIB, 16 * MIB)),
    *(Row(f"read-{size}", f"tlssep_read of {in_bytes(size)}", "stream",
          stream(16 * KIB, min(size * MIB, 256 * MIB), read=size))
      for size in (1, 256, 4 * KIB, MIB)),
    *(Row(f"peek-{size}", f"tlssep_peek and tlssep_read of {in_bytes(size)}", "stream",
          stream(16 * KIB, min(size * MIB, 256 * MIB), read=size, peek=1))
      for size in (16, 16 * KIB)),
    *(Row(f"nonblock-{size}", f"Non-blocking writes of {in_bytes(size)} and reads, poll", "stream",
          stream(size, min(size * 100_000, 256 * MIB), nonblock=1)) for size in (256, 16 * KIB)),
    *(Row(f"flush-{size}", f"tlssep_write of {in_bytes(size)} and tlssep_flush", "stream",
          stream(size, size * 10_000, send="flush")) for size in (256, 16 * KIB)),
    *(Row(f"sendfile-{size}", f"tlssep_sendfile of {in_bytes(size)}", "stream",
          stream(size, min(size * 10_000, 256 * MIB), send="file"))
      for size in (KIB, 64 * KIB, 16 * MIB)),
    Row("detach-trip", "tlssep_detach, round trip", "requests",
        TRIP | {"count": 5000, "detach": 1}),
    Row("feed-trip", "tlssep_feed, round trip", "requests", TRIP | {"count": 3000, "feed": 1}),
    Row("feed-full", "tlssep_feed, full handshakes", "connects", FULL | {"feed": 1}),
    Row("info", "tlssep_info, four facts", "facts", {"count": 100_000}, ends="client"),
    Row("dial", "tlssep_dial, repeat connections", "connects", REPEAT | {"dial": 1}, ends="client"),
    Row("init", "tlssep_init and tlssep_terminate", "contexts", {"count": 50}, ends="client"),
    *(Row(f"wait-{wait}", f"Round trip, {title}", "requests", requests(1, 5000, wait))
      for wait, title in (("block", "blocking"), ("library", "tlssep_poll"),
                          ("select", "select"), ("epoll", "epoll"))),
    *(Row(f"{wait}-{count}", f"Requests over {count} connections, {wait}", "requests",
          requests(count, 20_000, wait))
      for wait in ("select", "epoll", "set") for count in (10, 100)),
    *(Row(f"tls1{minor}-{name}-{end}", f"TLS 1.{minor}, {name}, {end} side", workload,
          settings | {"tls12": int(minor == 2)}, ends=end)
      for name, workload, settings in (("bulk", "stream", BULK), ("full", "connects", FULL),
                                       ("repeat", "connects", REPEAT))
      for end in ENDS for minor in (2, 3)
      if (name, end) != ("repeat", "server")),  # a plain client never resumes
    *(Row(f"threads-{name}-{lanes}", f"Four threads, {name}, lanes: {lanes}", workload,
          settings | {"threads": 4, "lanes": lanes})
      for name, workload, settings in (("bulk", "stream", stream(16 * KIB, 64 * MIB)),
                                       ("trip", "requests", TRIP | {"count": 3000}),
                                       ("full", "connects", FULL | {"count": 50}))
      for lanes in (1, 2, 4)),
)] + [
    Row(f"tunnel-{name}", f"tlssep connect to tlssep serve, {name}", workload, settings,
        contestants=TUNNELS, tunnel=True, rounds=3)
    for name, workload, settings in (("bulk", "stream", BULK), ("trip", "requests", TRIP))
]
# fmt: on
