"""Plans, data files, MCP and idle sessions."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import peers
from harness import GENERATOR_CORE, LOADLINE, ROOT, SERVER_CORE, Json, loadline, measure, nginx, row, serve, table
from speed import ROUNDS, compare, per_cpu_second, run

ORDER = """location / { default_type application/json; return 200 '{"success":true,"id":12345,"items":[1,2,3]}'; }"""
SDK_PYTHON = ROOT / "target/python/mcp2/bin/python"


def write_plan(directory: str, url: str, rows: int) -> tuple[str, Path]:
    data, plan = Path(directory, "users.csv"), Path(directory, "plan.yaml")
    data.write_text("name,term\n" + "".join(f"user{n},search term {n}\n" for n in range(rows)))
    plan.write_text(f"""
data:
  users: {{file: users.csv}}
operations:
  order:
    http:
      method: POST
      url: "{url}orders?q={{{{ users.term }}}}"
      json: {{user: "{{{{ users.name }}}}", term: "{{{{ users.term }}}}"}}
    check: {{json: {{"$.success": true}}}}
""")
    return str(plan), data


def templates() -> None:
    table("Requests per CPU-second", "Loadline", "Peer", "Ratio")
    with nginx(ORDER) as url, tempfile.TemporaryDirectory() as directory:
        plan, data = write_plan(directory, url, 10_000)
        setup = f"""
            import {{ SharedArray }} from 'k6/data';
            import execution from 'k6/execution';
            const users = new SharedArray('users', () => open('{data}').trim().split('\\n').slice(1).map(l => l.split(',')));"""
        body = f"""
            const [user, term] = users[execution.scenario.iterationInTest % users.length];
            const params = {{ headers: {{ 'content-type': 'application/json' }}, tags: {{ name: 'order' }} }};
            const reply = http.post('{url}orders?q=' + encodeURIComponent(term), JSON.stringify({{ user, term }}), params);
            check(reply, {{ ok: r => r.status === 200 && r.json('success') === true }});"""
        ours, constant, k6 = [], [], []
        for _ in range(ROUNDS):
            ours.append(per_cpu_second(run(plan, "max")))
            constant.append(per_cpu_second(run(url, "max")))
            k6.append(peers.k6(body, 10_000, setup))
        compare("templated POST, data file, JSON check", "a constant GET", list(zip(ours, constant, strict=True)))
        compare("the same", "k6 at 10,000/s", list(zip(ours, k6, strict=True)))

        plan, data = write_plan(directory, url, 1_000_000)
        probes = [measure([LOADLINE, "probe", plan]) for _ in range(ROUNDS)]
        added = median(probe.peak_mib for probe in probes) - measure([LOADLINE, "probe", url]).peak_mib
        table("Data file", "Start to first reply", "Memory added")
        size = f"1,000,000 rows, {data.stat().st_size / 2**20:.1f} MiB"
        row(size, f"{median(probe.seconds for probe in probes):.2f} s", f"{added:.1f} MiB")


@contextmanager
def instant_mcp_server() -> Iterator[str]:
    """nginx, giving every request one result that suits them all, under its id: as an event in a session, else as JSON."""
    tools = [{"name": "web_search", "inputSchema": {"type": "object"}}]
    result: Json = {"content": [{"type": "text", "text": "a hit " * 50}], "tools": tools, "capabilities": {"tools": {}}}
    result |= {"protocolVersion": "2025-11-25", "serverInfo": {"name": "nginx", "version": "1"}}
    result |= {"supportedVersions": ["2026-07-28"], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    reply = f'{{"jsonrpc":"2.0","id":$id,"result":{json.dumps(result)}}}'
    locations = f"""
        location / {{
            if ($request_method != POST) {{ return 405; }}
            if ($http_mcp_protocol_version != 2026-07-28) {{ rewrite ^ /session last; }}
            default_type application/json; echo_read_request_body; echo '{reply}';
        }}
        location /session {{
            default_type text/event-stream; add_header mcp-session-id one;
            echo_read_request_body; echo 'event: message\\ndata: {reply}\\n';
        }}"""
    ids = """map $request_body $id { '~"id":([0-9]+)' $1; default null; }"""
    with nginx(locations, ids, "load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;") as url:
        yield url


def mcp() -> None:
    if not SDK_PYTHON.exists():
        sys.exit("this benchmark needs the Python SDK; run .ci/python")
    table("MCP tool calls per CPU-second", "Loadline", "Peer", "Ratio")
    with (
        instant_mcp_server() as instant,
        serve("fixture", SERVER_CORE) as fixture,
        serve(f"gateway --fixture {fixture}", SERVER_CORE) as gateway,
    ):
        for name, url in (("nginx", instant), ("rmcp", f"{gateway}mcp/http")):
            call = ["--mcp-tool", "web_search", "--mcp-args", '{"query":"x"}', "--mcp-protocol-version"]
            client = [*GENERATOR_CORE, str(SDK_PYTHON), str(Path(__file__).with_name("sdk_client.py")), url]
            sdk = [float(measure(client).stdout) for _ in range(ROUNDS)]
            for revision in ("2026-07-28", "2025-11-25"):
                ours = [per_cpu_second(run(url, "max", *call, revision, seconds=5)) for _ in range(ROUNDS)]
                compare(f"{name}, {revision}", "Python SDK", list(zip(ours, sdk, strict=True)))


def endurance() -> None:
    table("Over time", "Measured")
    with serve("gateway") as gateway:
        ran = loadline("run", f"{gateway}mcp/sse", "--idle", "--rate", "10000", "--duration", "20s")
        row(
            f"generator memory with {ran.json()['requests']['succeeded']:,} idle SSE sessions",
            f"{ran.peak_mib:.1f} MiB",
        )
    for name, flag in (("leaks 10,000 bytes a call", "--leak 10000"), ("does not leak", "")):
        with serve(f"queue --slots 100 {flag}") as url:
            drift = loadline("run", url, "--profile", "soak", "--rate", "200", "--duration", "30s").json()["drift"]
        memory = drift["memory"]["target"]
        row(f"a target that {name}", f"leak: {memory['leak']}, {memory['bytes_per_operation']:,.0f} bytes a call")
