"""Plans, data files, flows, event streams and idle sessions."""

import json
import tempfile
from pathlib import Path
from statistics import median

import peers
from harness import LOADLINE, Json, loadline, measure, nginx, row, serve, table
from speed import ROUNDS, SHORT, compare, per_cpu_second, run
from website import Protocol, site

ORDER = """location / { default_type application/json; return 200 '{"success":true,"id":12345,"items":[1,2,3]}'; }"""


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


def flows() -> None:
    """A login that gives a token and a cookie, then checked requests that carry both."""
    table("Steps in a flow", "Steps per CPU-second")
    with site() as served:
        url, plan = served.urls[Protocol.HTTP1], served.root / "flow.yaml"
        login: Json = {
            "http": {"url": f"{url}login", "json": {"user": "{{ uuid() }}"}},
            "capture": {"token": "$.token"},
        }
        request = {"url": url + served.document(100).name, "headers": {"authorization": "Bearer {{ token }}"}}
        step: Json = {"http": request, "check": {"json": {"$.success": True}}}
        for count in (3, 30):
            plan.write_text(json.dumps({"operations": {"visit": {"steps": [login, *[step] * (count - 1)]}}}))
            rate = median(per_cpu_second(run(str(plan), "max", seconds=SHORT)) for _ in range(ROUNDS))
            row(count, f"{rate * count:,.0f}")


def streams() -> None:
    """A chat completion's events, sent all at once."""
    table("Events in a stream", "Events per CPU-second", "With a JSON check")
    with site() as served:
        for count in (100, 1000):
            events = (json.dumps({"id": "chat-1", "index": n, "delta": {"content": "word"}}) for n in range(count))
            (served.root / f"{count}.sse").write_text("".join(f"data: {data}\n\n" for data in [*events, "[DONE]"]))
            plan = served.root / "stream.yaml"
            stream: Json = {"sse": f"{served.urls[Protocol.HTTP1]}{count}.sse", "until": {"marker": "[DONE]"}}
            rates = []
            for check in ({}, {"check": {"json": {"$[-1].index": count - 1}}}):
                plan.write_text(json.dumps({"operations": {"chat": stream | check}}))
                rates.append(median(per_cpu_second(run(str(plan), "max", seconds=SHORT)) for _ in range(ROUNDS)))
            row(f"{count:,}", *(f"{rate * count:,.0f}" for rate in rates))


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
        growth = f"growing: {memory['growing']}, {memory['bytes_per_operation']:,.0f} bytes a call"
        row(f"a target that {name}", growth)
