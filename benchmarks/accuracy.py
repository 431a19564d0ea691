"""How close `discover` comes to limits that are known, and how soon."""

import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import peers
from harness import GENERATOR_CORE, ROOT, SERVER_CORE, loadline, nginx, row, serve, table

LIMITS = [50, 100, 200, 400, 800, 1500, 3000, 6000, 12_000, 20_000]

# A server's URL and its true limit, given the limit that was asked for.
Target = Callable[[int], AbstractContextManager[tuple[str, float]]]


@contextmanager
def queue(limit: int) -> Iterator[tuple[str, float]]:
    with serve(f"queue --slots {limit // 50} --service-time 20ms") as url:
        yield url, limit


@contextmanager
def limiter(limit: int) -> Iterator[tuple[str, float]]:
    with serve(f"queue --rate-limit {limit}") as url:
        yield url, limit


@contextmanager
def limit_req(limit: int) -> Iterator[tuple[str, float]]:
    zone = f"limit_req_zone $server_port zone=all:1m rate={limit}r/s;"
    with nginx(f"location / {{ limit_req zone=all burst={limit // 10} nodelay; empty_gif; }}", zone, pin=()) as url:
        yield url, limit


@contextmanager
def cpu_bound(limit: int) -> Iterator[tuple[str, float]]:
    """Serving HTTP costs CPU too, so the truth is what wrk gets out of it when saturated."""
    with serve(f"queue --work cpu --slots 1 --service-time {1_000_000 // limit}us", pin=SERVER_CORE) as url:
        yield url, peers.wrk(url, connections=16, seconds=5)[1]


@contextmanager
def sick(seconds: int) -> Iterator[tuple[str, float]]:
    with serve(f"queue --slots 10 --service-time 20ms --sick-for {seconds}s") as url:
        yield url, 500


@contextmanager
def slow(limit: int) -> Iterator[tuple[str, float]]:
    with serve(f"queue --slots {limit} --service-time 1s") as url:
        yield url, limit


@dataclass
class Case:
    name: str
    target: Target
    settings: list[int]
    tolerance: float = 0.05
    seconds: float = 60
    # Targets that mostly wait can share the machine.
    at_once: int = 3

    def discover(self, setting: int) -> tuple[float, float, float, bool]:
        with self.target(setting) as (url, truth):
            ran = loadline("discover", url, pin=GENERATOR_CORE if self.at_once == 1 else ())
        error = ran.json()["last_stable_rate"] / truth - 1
        return truth, error, ran.seconds, ran.code == 0 and abs(error) <= self.tolerance and ran.seconds <= self.seconds


def report(*cases: Case) -> None:
    table("Target", "Goal", "Runs that met it", "Each run: true limit, error, time")
    for case in cases:
        with ThreadPoolExecutor(case.at_once) as pool:
            runs = list(pool.map(case.discover, case.settings))
        each = "; ".join(f"{truth:,.0f}/s {error:+.1%} {seconds:.0f} s" for truth, error, seconds, _ in runs)
        met = sum(met for *_, met in runs)
        row(case.name, f"{case.tolerance:.0%} in {case.seconds:.0f} s", f"{met} of {len(runs)}", each)


def accuracy() -> None:
    report(
        Case("queue", queue, LIMITS),
        Case("rate limiter", limiter, LIMITS),
        Case("nginx `limit_req`", limit_req, LIMITS),
    )


def cpu_accuracy() -> None:
    report(Case("CPU-bound", cpu_bound, LIMITS, at_once=1))


def patience() -> None:
    report(
        Case("sick for 2, 5 and 8 s", sick, [2, 5, 8], seconds=120),
        Case("1 s latency", slow, [4, 4, 4], tolerance=0.1, seconds=300),
    )


def simulation() -> None:
    """The search against targets that are drawn at random, in virtual time."""
    test = ["cargo", "test", "--release", "--locked", "--quiet", "-p", "loadline-core", "--test", "simulated"]
    subprocess.run([*test, "--", "drawn", "--nocapture"], cwd=ROOT, env=os.environ | {"DRAWS": "2000"}, check=True)
