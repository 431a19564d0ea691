"""MCP tool calls, over each transport."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import peers
from harness import (
    ECHO_MODULE,
    GENERATOR_CORE,
    ROOT,
    SERVER_CORE,
    free_port,
    loadline,
    measure,
    nginx,
    process,
    row,
    serve,
    table,
)
from instant_mcp import result
from peers import CONNECTIONS
from speed import ROUNDS, SHORT, compare, per_cpu_second, run, succeeded
from website import show_size

SDK_PYTHON = ROOT / "target/python/mcp2/bin/python"
CALL = ["--mcp-tool", "web_search", "--mcp-args", '{"query":"x"}']
STATELESS, SESSIONS = "2026-07-28", "2025-11-25"


@contextmanager
def instant_nginx(size: int) -> Iterator[str]:
    """Gives every request the one result, under its id: as an event in a session, and otherwise as JSON."""
    # nginx reads at most 4 kB in one word.
    text = result(size)
    pieces = " ".join(f"echo -n -- '{text[at : at + 4000]}';" for at in range(0, len(text), 4000))
    reply = f"""echo -n '{{"jsonrpc":"2.0","id":$id,"result":'; {pieces} echo '}}';"""
    locations = f"""
        location / {{
            if ($request_method != POST) {{ return 405; }}
            if ($http_mcp_protocol_version != {STATELESS}) {{ rewrite ^ /session last; }}
            default_type application/json; echo_read_request_body; {reply}
        }}
        location /session {{
            default_type text/event-stream; add_header mcp-session-id one;
            echo_read_request_body; echo -n 'event: message\\ndata: '; {reply} echo;
        }}"""
    ids = """map $request_body $id { '~"id":([0-9]+)' $1; default null; } postpone_output 64k;"""
    with nginx(locations, ids, ECHO_MODULE) as url:
        yield url


def calls(url: str, revision: str, *flags: str) -> float:
    return per_cpu_second(run(url, "max", *CALL, "--mcp-protocol-version", revision, *flags, seconds=SHORT))


def calls_over_stdio(server: list[str]) -> float:
    """By the report's own CPU time, since GNU time would add the server's."""
    load = ["--rate", "max", "--duration", f"{SHORT}s"]
    ran = loadline("run", "--mcp-command", " ".join(server), *CALL, *load, pin=GENERATOR_CORE)
    return succeeded(ran) / float(ran.json()["generators"][0]["cpu_seconds"])


def posts_by_oha(url: str) -> float:
    """A stateless call's bytes. oha sends one id every time, and reads no reply."""
    meta = {"protocolVersion": STATELESS, "clientCapabilities": {}, "clientInfo": {"name": "oha", "version": "1"}}
    params = {"name": "web_search", "arguments": {"query": "x"}}
    params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, separators=(",", ":"))
    flags = ["-m", "POST", "-d", body, "-T", "application/json", "-A", "application/json, text/event-stream"]
    for header in (f"mcp-protocol-version: {STATELESS}", "mcp-method: tools/call", "mcp-name: web_search"):
        flags += ["-H", header]
    return peers.oha(url, "-c", str(CONNECTIONS), *flags, seconds=SHORT)[0]


def mcp_transports() -> None:
    table("MCP tool calls per CPU-second", "Loadline", "Peer", "Ratio")
    for size in (500, 5000):
        shown, port = show_size(size), free_port()
        server = [*SERVER_CORE, sys.executable, str(Path(__file__).with_name("instant_mcp.py")), str(size)]
        with instant_nginx(size) as url, process([*server, str(port)], port):
            pairs = [(calls(url, STATELESS), posts_by_oha(url)) for _ in range(ROUNDS)]
            compare(f"Streamable HTTP, stateless, {shown}", "oha", pairs)
            for name, rates in (
                ("Streamable HTTP, pooled sessions", [calls(url, SESSIONS) for _ in range(ROUNDS)]),
                (
                    "A session for each call",
                    [calls(url, SESSIONS, "--mcp-sessions", "per-call") for _ in range(ROUNDS)],
                ),
                (
                    "Legacy HTTP+SSE",
                    [calls(f"http://127.0.0.1:{port}/", SESSIONS, "--mcp-transport", "sse") for _ in range(ROUNDS)],
                ),
                ("stdio", [calls_over_stdio(server) for _ in range(ROUNDS)]),
            ):
                row(f"{name}, {shown}", f"{median(rates):,.0f}", "", "")


def mcp() -> None:
    if not SDK_PYTHON.exists():
        sys.exit("this benchmark needs the Python SDK; run .ci/python")
    table("MCP tool calls per CPU-second", "Loadline", "Peer", "Ratio")
    with (
        instant_nginx(500) as instant,
        serve("fixture", SERVER_CORE) as fixture,
        serve(f"gateway --fixture {fixture}", SERVER_CORE) as gateway,
    ):
        for name, url in (("nginx", instant), ("rmcp", f"{gateway}mcp/http")):
            client = [*GENERATOR_CORE, str(SDK_PYTHON), str(Path(__file__).with_name("sdk_client.py")), url]
            sdk = [float(measure(client).stdout) for _ in range(ROUNDS)]
            for revision in (STATELESS, SESSIONS):
                ours = [calls(url, revision) for _ in range(ROUNDS)]
                compare(f"{name}, {revision}", "Python SDK", list(zip(ours, sdk, strict=True)))
