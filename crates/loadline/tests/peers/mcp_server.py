"""An MCP server on the official Python SDK, version 1 or 2, as a peer for tests.

Usage: mcp_server.py stdio|http|sse

Over HTTP it prints its URL, and serves until its standard input closes.
"""

import importlib
import os
import socket
import sys
import threading
from importlib.metadata import version
from typing import Annotated, Any

import uvicorn
from pydantic import Field

# The two versions name these differently, and no environment has both.
IS_VERSION_1 = version("mcp").startswith("1.")
sdk = importlib.import_module("mcp.server." + ("fastmcp" if IS_VERSION_1 else "mcpserver"))
server = (sdk.FastMCP if IS_VERSION_1 else sdk.MCPServer)("python-peer", log_level="CRITICAL")


def echo(text: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Text"})]) -> str:
    """Returns its text, which the stateless revision also demands in a header."""
    return text


def fail() -> str:
    """Always fails."""
    raise ValueError("private words")


async def ping(context: Any) -> str:
    """Returns only when the client has answered a ping."""
    await context.session.send_ping()
    return "answered"


def note(name: str) -> str:
    return f"The note called {name}"


def greet(name: str) -> str:
    return f"Say hello to {name}"


def exit_when_input_closes() -> None:
    sys.stdin.read()
    os._exit(0)


def main(transport: str) -> None:
    # The SDK finds the context parameter by its annotation.
    ping.__annotations__["context"] = sdk.Context
    for tool in (echo, fail, ping):
        server.add_tool(tool)
    server.resource("notes://all/{name}")(note)
    server.prompt()(greet)
    if transport == "stdio":
        server.run()
        return
    app = server.sse_app() if transport == "sse" else server.streamable_http_app()
    listener = socket.create_server(("127.0.0.1", 0))
    # As uvicorn's own listener has it. Otherwise a reply in two writes waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    path = "sse" if transport == "sse" else "mcp"
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/{path}", flush=True)
    threading.Thread(target=exit_when_input_closes, daemon=True).start()
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main(sys.argv[1])
