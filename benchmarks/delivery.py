"""What the delivery audit costs: its receiver, its checker, and its requests to the sender."""

import subprocess

from harness import ROOT, loadline, row, table


def receiver() -> None:
    example = ["cargo", "run", "--quiet", "--release", "--locked", "-p", "loadline-delivery", "--example", "million"]
    subprocess.run(example, cwd=ROOT, check=True)


def audit_volume() -> None:
    table("Audit of the built-in scheduler", "Accepted", "Findings", "Status requests", "Time", "Peak memory")
    for name, flags in (
        ("the default `smoke`", ""),
        ("`load`", "--scenario load --allow-disruptive --concurrency 200 --sample-count 100000"),
    ):
        ran = loadline("audit", "cronlite", *flags.split())
        record = ran.json()
        accepted = sum(case["counts"]["accepted"] for case in record["cases"] if case["scenario"] != "preflight")
        counts = (accepted, len(record["findings"]), record["observations"]["status_requests"])
        row(name, *(f"{count:,}" for count in counts), f"{ran.seconds:.1f} s", f"{ran.peak_mib:.0f} MiB")
