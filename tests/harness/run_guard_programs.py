"""Programs for the tests of the guard of tlssep run. The first argument names a function."""

import contextlib
import ctypes
import errno
import os
import socket
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)
SECRET = b"PASSWORD\n"
AT_EMPTY_PATH = 0x1000


def outcome(action):
    """Gives "ok", or the name of the error."""
    try:
        action()
    except OSError as error:
        return "tls" if type(error).__module__ == "ssl" else errno.errorcode[error.errno]
    return "ok"


def lax_context():
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


# Clear text after a refusal


def shake_in_memory(sock, name):
    """As asyncio does it: the TLS library never sees the socket."""
    import ssl

    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = lax_context().wrap_bio(incoming, outgoing, server_hostname=name)
    while True:
        try:
            tls.do_handshake()
            sock.sendall(outgoing.read())
            return
        except ssl.SSLWantReadError:
            sock.sendall(outgoing.read())
            if data := sock.recv(65536):
                incoming.write(data)
            else:
                incoming.write_eof()


def shake_on_socket(sock, name, context=None, read=False):
    """Leaves the socket open whatever happens, as a C program would."""
    borrowed = socket.socket(fileno=sock.fileno())
    context = context or lax_context()
    tls = context.wrap_socket(borrowed, server_hostname=name, do_handshake_on_connect=False)
    try:
        tls.do_handshake()
        if read:
            tls.recv(1)
    finally:
        tls.detach()


def shake_too_old(sock, name):
    import ssl

    context = lax_context()
    context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    context.maximum_version = ssl.TLSVersion.TLSv1_1
    shake_on_socket(sock, name, context)


def shake_and_read(sock, name):
    shake_on_socket(sock, name, read=True)


def shake_foreign(sock, _name):
    sock.sendall(HELLO)


def send_through_stdio(sock):
    libc.fdopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fdopen(os.dup(sock.fileno()), b"w"))
    libc.fputs(SECRET, stream)
    if libc.fclose(stream) != 0:
        raise OSError(ctypes.get_errno(), "fclose")


def fall_back(host, port, way="on_socket", starttls="", other_port=None):
    """After a handshake, tries clear text in each way that a client has, and prints the results."""
    shake = globals()[f"shake_{way}"]
    addresses = [entry[4] for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]

    def dial(address):
        sock = socket.socket()
        sock.connect(address)
        return sock

    first = dial(addresses[0])
    if starttls:
        first.sendall(b"STARTTLS\n")
        first.recv(3)
    print("handshake", outcome(lambda: shake(first, host)))
    print("same", outcome(lambda: first.sendall(SECRET)))
    for address in addresses:
        print("new", outcome(lambda: dial(address).sendall(SECRET)))  # noqa: B023
    if starttls == "stdio":
        print("same", outcome(lambda: send_through_stdio(first)))
        print("new", outcome(lambda: send_through_stdio(dial(addresses[0]))))
    if other_port:
        print("other", outcome(lambda: dial(("127.0.0.1", int(other_port))).sendall(SECRET)))
        ctypes.c_int.in_dll(libc, "seconds_ahead").value = 11
        print("later", outcome(lambda: dial(addresses[0]).sendall(b"later")))


def shake_with_each(port, *names):
    for name in names:
        with socket.create_connection(("127.0.0.1", port)) as sock:
            print(outcome(lambda: shake_on_socket(sock, name)))  # noqa: B023


def proxy_messages(kind, host):
    """What a client writes to ask for port 25, one item for each write."""
    name, port = host.encode(), struct.pack(">H", 25)
    line = b"CONNECT %b:25 HTTP/1.1\r\n" % name
    if kind == "http":
        return [line + b"Host: x\r\n\r\n"]
    if kind == "http-by-line":
        return [line, b"Host: x\r\n", b"\r\n"]
    if kind == "socks4a":
        return [b"\4\1" + port + b"\0\0\0\1user\0" + name + b"\0"]
    if kind == "socks5":
        return [b"\5\1\2", b"\1\1u\1p", b"\5\1\0\3" + bytes([len(name)]) + name + port]
    address = socket.inet_aton({"bad.test": "127.0.0.3", "good.test": "127.0.0.4"}[host])
    if kind == "socks4":
        return [b"\4\1" + port + address + b"\0"]
    return [b"\5\1\0", b"\5\1\0\1" + address + port]


def through_proxy(kind, port):
    def tunnel(host):
        sock = socket.create_connection(("127.0.0.1", port))
        for message in proxy_messages(kind, host):
            sock.sendall(message)
        return sock

    def starttls(host):
        sock = tunnel(host)
        sock.sendall(b"STARTTLS\n")
        sock.recv(3)
        shake_on_socket(sock, host)

    print(outcome(lambda: starttls("bad.test")))
    print(outcome(lambda: tunnel("bad.test").sendall(SECRET)))
    print(outcome(lambda: starttls("good.test")))
    print(outcome(lambda: tunnel("good.test").sendall(b"harmless")))


# Names


def nameless(port, *questions):
    """Asks the resolver, connects to 127.0.0.1, and gives the TLS library no name."""
    for question in questions:
        how, _, name = question.partition(":")
        if how == "reverse":
            socket.getnameinfo((name, 0), 0)
        elif how == "many":
            for number in range(int(name)):
                socket.getaddrinfo(b"filler%d.test" % number, port, type=socket.SOCK_STREAM)
        elif how == "getaddrinfo":
            socket.getaddrinfo(name.encode(), port, 0, socket.SOCK_STREAM, 0, socket.AI_CANONNAME)
        else:
            family = [socket.AF_INET] if "2" in how else []
            room = [ctypes.create_string_buffer(size) for size in (64, 4096, 8, 4)]
            reentrant = [room[0], room[1], ctypes.c_size_t(4096), room[2], room[3]]
            getattr(libc, how)(name.encode(), *family, *(reentrant if how.endswith("_r") else []))
    with socket.socket() as sock:
        sock.connect(("127.0.0.1", int(port)))
        print(outcome(lambda: shake_on_socket(sock, None)))


def nameless_through_proxy(port, host):
    with socket.create_connection(("localhost", port)) as sock:
        sock.sendall(proxy_messages("http", host)[0])
        sock.sendall(b"STARTTLS\n")
        sock.recv(3)
        print(outcome(lambda: shake_on_socket(sock, None)))


# Foreign handshakes

HELLO = b"\x16\3\1\0\x2f" + b"\1\0\0\x2b\3\3" + bytes(range(32)) + b"\0\0\2\x13\1\1\0\0\0"
DATAGRAMS = {
    "dtls": b"\x16\xfe\xfd" + bytes(8) + b"\0\x40\1" + bytes(63),
    "quic": b"\xc3\0\0\0\1" + bytes(1200),
    "quic2": b"\xd3\x6b\x33\x43\xcf" + bytes(1200),
    "other": b"\xc3\0\0\0\2" + bytes(1200),
}


def sendmmsg(sock, data):
    buffer = ctypes.create_string_buffer(data)
    part = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(buffer), len(data)))
    message = struct.pack("PIPNPNi0PI0P", 0, 0, ctypes.addressof(part), 1, 0, 0, 0, 0)
    if libc.sendmmsg(sock.fileno(), ctypes.create_string_buffer(message), 1, 0) < 0:
        raise OSError(ctypes.get_errno(), "sendmmsg")


def foreign(port, *ways):
    pieces = [b"", HELLO[:3], HELLO[3:]]
    writers = {
        "write": lambda sock: os.write(sock.fileno(), HELLO),
        "send": lambda sock: sock.send(HELLO),
        "sendto": lambda sock: sock.sendto(HELLO, sock.getpeername()),
        "writev": lambda sock: os.writev(sock.fileno(), pieces),
        "sendmsg": lambda sock: sock.sendmsg(pieces),
        "sendmmsg": lambda sock: sendmmsg(sock, HELLO),
        "header": lambda sock: sock.send(HELLO[:5]),
        "copy": lambda sock: sock.dup().send(HELLO),
    }
    # They all connect first, so that the first refusal does not decide for the rest.
    sockets = [socket.create_connection(("127.0.0.1", port)) for _ in ways]
    for way, sock in zip(ways, sockets, strict=True):
        print(outcome(lambda: writers[way](sock)))  # noqa: B023


def datagram(*kinds):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        for kind in kinds:
            print(outcome(lambda: sock.sendto(DATAGRAMS[kind], sock.getsockname())))  # noqa: B023


def hello_as_data():
    os.write(1, HELLO)


# Children


def strings(words):
    return (ctypes.c_char_p * (len(words) + 1))(*words, None)


def start(way, path, *words):
    """Clears the environment, and starts a program with the function of that name."""
    path = os.fsencode(path)
    directory, name = os.path.split(path)
    words = [name, *map(os.fsencode, words)]
    argv, envp, pid = strings(words), strings([b"KEPT=1"]), ctypes.c_int()
    libc.clearenv()
    libc.setenv(b"KEPT", b"1", 1)
    libc.setenv(b"PATH", b"/absent:" + directory, 1)
    command = b" ".join(b"'%b'" % word.replace(b"'", b"'\\''") for word in [path, *words[1:]])

    def spawn(function, program, actions=None):
        if error := function(ctypes.byref(pid), program, actions, None, argv, envp):
            sys.exit(errno.errorcode[error])
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid.value, 0)[1]))

    def spawn_elsewhere():
        actions = ctypes.create_string_buffer(256)
        libc.posix_spawn_file_actions_init(actions)
        libc.posix_spawn_file_actions_addchdir_np(actions, directory)
        spawn(libc.posix_spawn, b"./" + name, actions)

    def popen():
        libc.popen.restype = ctypes.c_void_p
        stream = ctypes.c_void_p(libc.popen(command, b"w"))
        sys.exit(os.waitstatus_to_exitcode(libc.pclose(stream)))

    def vfork():
        import subprocess

        sys.exit(subprocess.call([path, *words[1:]], env={"KEPT": "1"}))

    def opened(what):
        return os.open(what, os.O_PATH)

    {
        "execve": lambda: libc.execve(path, argv, envp),
        "execv": lambda: libc.execv(path, argv),
        "execvp": lambda: libc.execvp(name, argv),
        "execvpe": lambda: libc.execvpe(name, argv, envp),
        "execl": lambda: libc.execl(path, *words, None),
        "execlp": lambda: libc.execlp(name, *words, None),
        "execle": lambda: libc.execle(path, *words, None, envp),
        "fexecve": lambda: libc.fexecve(opened(path), argv, envp),
        "execveat": lambda: libc.execveat(opened(directory), name, argv, envp, 0),
        "execveat-empty": lambda: libc.execveat(opened(path), b"", argv, envp, AT_EMPTY_PATH),
        "posix_spawn": lambda: spawn(libc.posix_spawn, path),
        "posix_spawnp": lambda: spawn(libc.posix_spawnp, name),
        "posix_spawn-chdir": spawn_elsewhere,
        "system": lambda: sys.exit(os.waitstatus_to_exitcode(libc.system(command))),
        "popen": popen,
        "vfork": vfork,
    }[way]()
    sys.exit(errno.errorcode[ctypes.get_errno()])


def start_without_preload(how, path):
    if how == "chroot":
        os.chroot(os.path.dirname(path))
        path = "/" + os.path.basename(path)
    else:
        os.setregid(1, 0)
    with contextlib.suppress(PermissionError):
        os.execv(path, [path])
    print("refused", os.system("true"))


if __name__ == "__main__":
    named = dict(word[2:].split("=", 1) for word in sys.argv[2:] if word.startswith("--"))
    globals()[sys.argv[1]](*(word for word in sys.argv[2:] if not word.startswith("--")), **named)
