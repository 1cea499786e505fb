"""usage: client.py tlssep|ssl PORT CA

For bench/python.py: trusts the system's CAs and one more, and prints the time of the first byte.
"""

import socket
import sys
import time

stack, port, ca = sys.argv[1:]
address = ("127.0.0.1", int(port))
sock: "ssl.SSLSocket | tlssep.Socket"

if stack == "tlssep":
    import tlssep

    sock = tlssep.create_connection(address)
else:
    import ssl

    context = ssl.create_default_context()
    context.load_verify_locations(ca)
    sock = context.wrap_socket(socket.create_connection(address), server_hostname=address[0])

sock.sendall(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")
if sock.recv(1) == b"H":
    print(f"done clock={time.monotonic()}", flush=True)
