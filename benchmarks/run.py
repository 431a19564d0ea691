#!/usr/bin/env python3
"""Runs the benchmarks of docs/benchmarks.md, or those that are named, and prints their tables."""

import os
import subprocess
import sys

from accuracy import accuracy, cpu_accuracy, patience, simulation
from commands import reports, start_up
from delivery import audit_volume, receiver
from environments import matrix, observers
from faults import chaos_postgres, chaos_sqlite, delivery_capacity, fault_defects
from field import field
from generators import controller, generators
from harness import ROOT
from soak import soak
from speed import footprint, speed
from tool_calls import mcp, mcp_transports
from transports import compressed, downloads, new_connections, paced, protocols, shared_core, uploads
from workloads import endurance, flows, streams, templates

ALL = [
    speed,
    footprint,
    accuracy,
    cpu_accuracy,
    patience,
    simulation,
    field,
    templates,
    mcp,
    endurance,
    observers,
    matrix,
]
ALL += [protocols, shared_core, paced, new_connections, downloads, uploads, compressed, flows, streams, mcp_transports]
ALL += [start_up, reports, generators, controller, soak]
ALL += [receiver, audit_volume, chaos_sqlite, chaos_postgres, fault_defects, delivery_capacity]
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in ALL}


def main() -> None:
    names = sys.argv[1:] or list(BENCHMARKS)
    if not set(names) <= BENCHMARKS.keys():
        sys.exit(f"usage: run.py [{' | '.join(BENCHMARKS)}]...")
    if "LOADLINE" not in os.environ:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    for name in names:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
