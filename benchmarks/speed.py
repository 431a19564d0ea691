"""The generator's own cost, beside its peers: nginx on one core, the generator on the other."""

import sys
from collections.abc import Sequence
from statistics import median

import peers
from harness import GENERATOR_CORE, Measured, loadline, nginx, row, table
from peers import CONNECTIONS, SECONDS

HELLO = "location / { return 200 'hello'; }"
ROUNDS = 3
# The seconds in a round, where there are many rows to fill.
SHORT = 2


def run(
    target: str,
    rate: object,
    *flags: str,
    seconds: float = SECONDS,
    at_once: int = CONNECTIONS,
    pin: Sequence[str] = GENERATOR_CORE,
) -> Measured:
    load = ["--rate", str(rate), "--duration", f"{seconds:.3f}s", "--connections", str(at_once)]
    return loadline("run", target, *load, *flags, pin=pin)


def succeeded(ran: Measured) -> int:
    """Failures cost CPU time too, so a run with any says nothing about the cost of a success."""
    report = ran.json()
    if report["requests"]["failed"]:
        sys.exit(f"requests failed: {report['errors']}")
    return int(report["requests"]["succeeded"])


def per_cpu_second(ran: Measured) -> float:
    return succeeded(ran) / ran.cpu_seconds


def compare(load: str, peer: str, pairs: list[tuple[float, float]], *more: str) -> None:
    """The rounds alternate between the two, so that both meet the same noise."""
    ours, theirs = (median(side) for side in zip(*pairs, strict=True))
    row(load, f"{ours:,.0f}", f"{peer}: {theirs:,.0f}", f"{ours / theirs:.2f} ×", *more)


def speed() -> None:
    table("Requests per CPU-second", "Loadline", "Peer", "Ratio")
    with nginx(HELLO) as url:
        compare("closed loop", "wrk", [(per_cpu_second(run(url, "max")), peers.wrk(url)[0]) for _ in range(ROUNDS)])
        rate = int(round(0.9 * peers.wrk(url, seconds=3)[1], -3))
        ours, oha, k6 = [], [], []
        for _ in range(ROUNDS):
            ours.append(per_cpu_second(run(url, rate)))
            oha.append(peers.oha(url, "-c", str(CONNECTIONS), "-q", str(rate), "--latency-correction")[0])
            k6.append(peers.k6(f"check(http.get('{url}'), {{ ok: r => r.status === 200 }});", min(rate, 10_000)))
        compare(f"paced at {rate:,}/s", "oha", list(zip(ours, oha, strict=True)))
        compare(f"paced at {rate:,}/s", "k6 at 10,000/s", list(zip(ours, k6, strict=True)))


def footprint() -> None:
    table("Footprint", "Measured")
    with nginx(HELLO) as url:
        p50 = median(run(url, 1000).json()["latency"]["p50_ms"] for _ in range(ROUNDS))
        row("p50 reported for nginx at 1,000/s", f"{p50} ms")
        for count in (1_000_000, 10_000_000):
            ran = run(url, 100_000, seconds=count / 100_000)
            row(f"peak memory after {ran.json()['requests']['succeeded']:,} requests", f"{ran.peak_mib:.1f} MiB")
