"""usage: server.py tlssep|ssl protocol|streams BODY_SIZE CERTIFICATE KEY

An HTTP server for bench/python.py. It prints its port.
"""

import asyncio
import ssl
import sys
from typing import Any

import tlssep.aio

stack, interface, size, certificate, key = sys.argv[1:]
ANSWER = f"HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(int(size))


class Responder(asyncio.Protocol):
    """wrk sends each request in one record, and the next one only after the answer."""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.transport.write(ANSWER)


async def respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            await reader.readuntil(b"\r\n\r\n")
            writer.write(ANSWER)
            await writer.drain()
    except (OSError, asyncio.IncompleteReadError):
        writer.close()


async def listen() -> asyncio.Server:
    if stack == "tlssep" and interface == "protocol":
        return await tlssep.aio.create_server(Responder, "127.0.0.1", 0)
    if stack == "tlssep":
        return await tlssep.aio.start_server(respond, "127.0.0.1", 0)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    if interface == "streams":
        return await asyncio.start_server(respond, "127.0.0.1", 0, ssl=context)
    return await asyncio.get_running_loop().create_server(Responder, "127.0.0.1", 0, ssl=context)


async def main() -> None:
    server = await listen()
    print(f"listening port={server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


asyncio.run(main())
