"""Delivery under faults: a sound scheduler must pass, planted defects must be caught, and capacity must be true.

The runs mostly wait, so AT_ONCE of them (6) run together. CHAOS_DURATION (50s) shortens the chaos runs.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from harness import ROOT, Json, free_port, loadline, need, row, table

AT_ONCE = int(os.environ.get("AT_ONCE", "6"))
CHAOS = f"--scenario chaos --chaos-duration {os.environ.get('CHAOS_DURATION', '50s')}"
SEEDS = range(1, 21)
DEFECT_SEEDS = range(1, 11)
# Four faults on average, one for each kind of victim.
SHORT_CHAOS = "--scenario chaos --chaos-duration 23s --fault-duration 3s --requeue-threshold 3s --timeout 10s"
# Each defect's scenario, and the findings that show it. Only leader-failover is sure to meet a fire.
DEFECTS = {
    "mark-before-send": (SHORT_CHAOS, {"missing_callback"}),
    "no-lease-renewal": (SHORT_CHAOS, {"duplicate_execution_delivery", "concurrent_duplicate_delivery"}),
    "no-reconciler": (SHORT_CHAOS, {"lost_delivery", "stuck_execution"}),
    "two-leaders": (SHORT_CHAOS, {"two_leaders"}),
    "forget-success-after-outage": (SHORT_CHAOS, {"stuck_execution"}),
    "skip-fires-at-failover": ("--scenario leader-failover --requeue-threshold 3s --timeout 10s", {"missed_cron_fire"}),
}


def audit(words: str) -> Json:
    return loadline("audit", "cronlite", "--stack", "process", "--allow-disruptive", *words.split()).json()


def each_seed(run: Callable[[int], Json], seeds: Sequence[int]) -> list[Json]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(run, seeds))


def seeded(words: str, seed: int) -> Json:
    return audit(f"{words} --random-seed {seed}")


def critical(record: Json) -> set[str]:
    return {finding["code"] for finding in record["findings"] if finding["severity"] == "critical"}


def sound(database: str, run: Callable[[int], Json]) -> None:
    records = each_seed(run, SEEDS)
    table("Database", "Seeds passed", "With a critical finding", "Faults landed", "Accepted", "Explained duplicates")
    passed = [record["scenarios"][0]["status"] == "passed" for record in records]
    faults = [fault["landed"] for record in records for fault in record["faults"]]
    findings = [finding for record in records for finding in record["findings"]]
    row(
        database,
        f"{sum(passed)} of {len(records)}",
        sum(bool(critical(record)) for record in records),
        f"{sum(faults)} of {len(faults)}",
        sum(case["counts"]["accepted"] for record in records for case in record["cases"]),
        sum(it["code"] == "duplicate_execution_delivery" and it["explained_by"] is not None for it in findings),
    )
    for seed, record, has_passed in zip(SEEDS, records, passed, strict=True):
        if not has_passed:
            print(f"seed {seed}: {record['scenarios'][0]['reason']}", file=sys.stderr)


@contextmanager
def postgres() -> Iterator[str]:
    need("psql")
    script = str(ROOT / ".ci/postgres")
    environment = os.environ | {"LOADLINE_TEST_POSTGRES_PORT": str(free_port())}
    try:
        yield subprocess.check_output([script, "start"], env=environment, text=True).strip()
    finally:
        subprocess.run([script, "stop"], env=environment, check=True)


def chaos_sqlite() -> None:
    sound("SQLite", partial(seeded, CHAOS))


def chaos_postgres() -> None:
    """The server is not part of the stack, so these schedules hold no database fault."""
    with postgres() as url:

        def run(seed: int) -> Json:
            subprocess.run(["psql", "--quiet", url, "--command", f"CREATE DATABASE seed{seed}"], check=True)
            return seeded(f"{CHAOS} --database-url {url.rpartition('/')[0]}/seed{seed}", seed)

        sound("PostgreSQL", run)


def fault_defects() -> None:
    table("Defect", "Seeds that caught it", "Critical findings")
    for defect, (words, shows) in DEFECTS.items():
        records = each_seed(partial(seeded, f"{words} --retry-backoff 1s,1s --plant {defect}"), DEFECT_SEEDS)
        found = [critical(record) for record in records]
        caught = sum(bool(codes & shows) for codes in found)
        row(defect, f"{caught} of {len(found)}", ", ".join(sorted({code for codes in found for code in codes})))


def delivery_capacity() -> None:
    """Three instances of two workers, and a receiver that takes 100 ms."""
    saturated = audit("--scenario load --receiver-delay 100ms --concurrency 100 --sample-count 1200")
    drained = saturated["cases"][-1]["throughput"]
    report = audit("--scenario capacity --receiver-delay 100ms")["observations"]["capacity"]
    found = report["last_stable_rate"]
    table("Drained when saturated", "Found by capacity", "Difference", "Verdict")
    row(f"{drained:.1f}/s", f"{found:.1f}/s", f"{found / drained - 1:+.1%}", report["verdict"])
