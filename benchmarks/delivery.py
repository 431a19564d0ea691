"""What the delivery audit costs: its receiver, its checker, and its requests to the sender."""

import subprocess
import time
from datetime import datetime

from harness import ROOT, loadline, row, table


def receiver() -> None:
    example = ["cargo", "run", "--quiet", "--release", "--locked", "-p", "loadline-audit", "--example", "million"]
    subprocess.run(example, cwd=ROOT, check=True)


def audit_volume() -> None:
    """The audit times its own receiver and checker. Its four files are written after `finished_at`."""
    costs = ["Callbacks per receiver CPU-second", "Judged in", "Files written in", "In all", "Peak memory"]
    table("Executions accepted", "Findings", "Status requests", *costs)
    for count in (10_000, 100_000):
        load = f"--scenario load --allow-disruptive --concurrency 200 --sample-count {count}"
        ran, ended = loadline("audit", "cronlite", *load.split()), time.time()
        record = ran.json()
        seen = record["observations"]
        accepted = sum(case["counts"]["accepted"] for case in record["cases"] if case["scenario"] != "preflight")
        counts = (accepted, len(record["findings"]), seen["status_requests"], accepted / seen["receiver_cpu_seconds"])
        times = (
            seen["judging_seconds"],
            ended - datetime.fromisoformat(record["finished_at"]).timestamp(),
            ran.seconds,
        )
        row(*(f"{count:,.0f}" for count in counts), *(f"{took:.3g} s" for took in times), f"{ran.peak_mib:.0f} MiB")
    row("the default `smoke`", *[""] * 5, f"{loadline('audit', 'cronlite').seconds:.1f} s", "")
