"""Stacks, observers and the matrix."""

import json
import os
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path
from statistics import median

from harness import LOADLINE, SERVER_CORE, free_port, loadline, measure, need, process, row, serve, table
from speed import run

CPU_BOUND = """
stack:
  services:
    api:
      command: [loadline, serve, queue, --listen, "{{ stack.listen }}", --work=cpu, --slots=1, --service-time=5ms]
      ready: {path: /healthz}
operations:
  get: {http: "{{ targets.api }}/"}
"""


def kernel_cpu_seconds(pid: int) -> float:
    """Of a process and the children that it has reaped."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def observers() -> None:
    need("chromium")
    table("Stacks and observers", "Measured")
    starts = []
    for _ in range(5):
        starts.append(measure([LOADLINE, "stack", "up", "searchbase"]).seconds)
        subprocess.run([LOADLINE, "stack", "down", "searchbase"], check=True, capture_output=True)
    row("the suite's four processes are ready in", f"{median(starts):.2f} s")

    with serve("queue") as url:
        short, long = (loadline("run", url, "--rate", "0.01", "--duration", f"{seconds}s") for seconds in (1, 61))
    row("all of Loadline while it only observes", f"{(long.cpu_seconds - short.cpu_seconds) / 60:.2%} of a core")

    port = free_port()
    with process([*SERVER_CORE, LOADLINE, "serve", "fixture", "--port", str(port)], port) as fixture:
        url = f"http://127.0.0.1:{port}"
        searches = run(f"{url}/search/text", "max", "-d", '{"query":"small"}').json()["requests"]["succeeded"]
        row("the fixture's small searches per CPU-second", f"{searches / kernel_cpu_seconds(fixture.pid):,.0f}")

        port = free_port()
        with process([LOADLINE, "serve", "worker", "--port", str(port), "--fixture", url], port) as worker:
            page = json.dumps({"url": f"{url}/site/medium-js", "js_render": True})
            # Out of step with the samples, which would otherwise all fall between two browsers.
            load = ["--rate", "0.7", "--duration", "30s", "-H", "content-type: application/json", "-d", page]
            report = loadline("run", f"http://127.0.0.1:{port}/extract", *load, "--expect-body", "Rendered by").json()
            kernel = kernel_cpu_seconds(worker.pid)
    samples = [sample.get("components", {}) for sample in report["samples"]]
    readings = [components["target"] for components in samples if "target" in components]
    seen = sum(usage.get("cpu_used_cores", 0) * usage.get("span_seconds", 0) for usage in readings)
    peak = max(usage["working_set_bytes"] for usage in readings) / 2**20
    pages = report["requests"]["succeeded"]
    row(
        f"a worker rendering {pages} pages in Chromium",
        f"{seen:.2f} CPU-s; the kernel says {kernel:.2f}; {peak:.0f} MiB",
    )


def matrix() -> None:
    need("docker")
    table("CPUs", "GiB", "Safe capacity", "Gave out first", "Time")
    with tempfile.TemporaryDirectory() as directory:
        plan = Path(directory, "bench.yaml")
        plan.write_text(CPU_BOUND)
        grid = ["--cpus", "0.5,1", "--ram-gib", "0.5,1", "--json", "--output", directory]
        ran = measure([LOADLINE, "matrix", str(plan), *grid])
        for entry in sorted(ran.json()["entries"], key=lambda entry: (entry["cpus"], entry["ram_gib"])):
            report = json.loads(Path(entry["runs"][0]["report"]).read_text())
            start, end = (datetime.fromisoformat(report[key]) for key in ("started_at", "finished_at"))
            safe = "missing" if entry["safe_ops_s"] is None else f"{entry['safe_ops_s']:.1f}/s"
            row(entry["cpus"], entry["ram_gib"], safe, report["limiting_signal"], f"{(end - start).seconds} s")
        row("all", "", "", "with stacks", f"{ran.seconds:.0f} s")
