"""An MCP server that does no work: `instant_mcp.py SIZE` over stdio, or with a port after it over legacy HTTP+SSE."""

import asyncio
import json
import os
import re
import sys
from typing import cast

ID = re.compile(rb'"id":(\d+)')
LENGTH = re.compile(rb"content-length: (\d+)")
STREAMS: list[asyncio.Transport] = []


def result(size: int) -> str:
    """One result that suits every request, with this many bytes of text."""
    return json.dumps(
        {
            "content": [{"type": "text", "text": "some hits " * (size // 10)}],
            "tools": [{"name": "web_search", "inputSchema": {"type": "object"}}],
            "capabilities": {"tools": {}},
            "protocolVersion": "2025-11-25",
            "serverInfo": {"name": "instant", "version": "1"},
            "supportedVersions": ["2026-07-28"],
            "resultType": "complete",
            "ttlMs": 0,
            "cacheScope": "private",
        }
    )


def over_stdio(reply: bytes) -> None:
    rest = b""
    while data := os.read(0, 1 << 16):
        lines, _, rest = (rest + data).rpartition(b"\n")
        sys.stdout.buffer.write(b"".join(reply % number for number in ID.findall(lines)))
        sys.stdout.buffer.flush()


class Legacy(asyncio.Protocol):
    def __init__(self, reply: bytes) -> None:
        self.event, self.unread = b"event: message\ndata: " + reply + b"\n", b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.unread += data
        head, has_ended, body = self.unread.partition(b"\r\n\r\n")
        if not has_ended or any(len(body) < int(length) for length in LENGTH.findall(head)):
            return
        self.unread = b""
        method, path, _ = head.split(b" ", 2)
        if method == b"GET":
            self.transport.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            self.transport.write(b"event: endpoint\ndata: /%d\n\n" % len(STREAMS))
            STREAMS.append(self.transport)
            return
        self.transport.write(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n")
        for number in ID.findall(body):
            STREAMS[int(path[1:])].write(self.event % number)


async def over_http(reply: bytes, port: int) -> None:
    server = await asyncio.get_running_loop().create_server(lambda: Legacy(reply), "127.0.0.1", port)
    await server.serve_forever()


def main(size: int, port: int | None = None) -> None:
    reply = b'{"jsonrpc":"2.0","id":%b,"result":' + result(size).encode() + b"}\n"
    if port is None:
        over_stdio(reply)
    else:
        asyncio.run(over_http(reply, port))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
