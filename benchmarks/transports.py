"""Each way of carrying a request, beside oha, on a small input and on one ten times as large."""

import gzip
import subprocess
from collections.abc import Sequence
from statistics import median

import peers
from harness import GENERATOR_CORE, SERVER_CORE, SHARED_CORE, need, row, table
from peers import CONNECTIONS
from speed import ROUNDS, SHORT, compare, per_cpu_second, run
from website import Protocol, Site, show_size, site

LARGE = (100_000, 1_000_000)
# Enough to keep nginx busy with large bodies.
FEW = 8


def race(
    name: str,
    served: Site,
    protocol: Protocol,
    path: str,
    ours: Sequence[str] = (),
    theirs: Sequence[str] = (),
    at_once: int = CONNECTIONS,
    rate: int | None = None,
    pin: Sequence[str] = GENERATOR_CORE,
) -> None:
    """Over HTTP/2, both put every request on one connection."""
    url = served.urls[protocol] + path
    trust = ["--cacert", str(served.certificate)] if protocol.is_secure else []
    ours, theirs = [*ours, *trust], [*theirs, *trust]
    if protocol.is_http2:
        ours.append("--http2" if protocol.is_secure else "--http2-prior-knowledge")
    theirs += ["--http2", "-c", "1", "-p", str(at_once)] if protocol.is_http2 else ["-c", str(at_once)]
    if rate:
        theirs += ["-q", str(rate), "--latency-correction"]
    pairs, p50s = [], []
    for _ in range(ROUNDS):
        ran = run(url, rate or "max", *ours, seconds=SHORT, at_once=at_once, pin=pin)
        their_rate, their_p50 = peers.oha(url, *theirs, seconds=SHORT, pin=pin)
        pairs.append((per_cpu_second(ran), their_rate))
        p50s.append((ran.json()["latency"]["p50_ms"], their_p50))
    reported = (f"{median(side):.2f} ms" for side in zip(*p50s, strict=True) if rate)
    compare(f"{protocol.value}, {name}", "oha", pairs, *reported)


def heading(title: str, *more: str) -> None:
    table(f"{title}, per CPU-second", "Loadline", "Peer", "Ratio", *more)


def small_replies(server: Sequence[str], generator: Sequence[str]) -> None:
    with site(server) as served:
        for protocol in Protocol:
            for size in (100, 1000):
                race(show_size(size), served, protocol, str(size), pin=generator)


def protocols() -> None:
    heading("Requests in a closed loop")
    small_replies(SERVER_CORE, GENERATOR_CORE)


def shared_core() -> None:
    """With a core each, both tools outrun nginx, and spend their spare time on ever smaller batches."""
    heading("Requests in a closed loop on nginx's own core")
    small_replies(SHARED_CORE, SHARED_CORE)


def paced() -> None:
    heading("Paced requests", "Loadline's p50", "oha's p50")
    with site() as served:
        for protocol in Protocol:
            for rate in (4000, 40_000):
                race(f"{rate:,}/s", served, protocol, "100", rate=rate)


def new_connections() -> None:
    heading("Requests on a connection of their own")
    with site() as served:
        close = ["-H", "connection: close"]
        for protocol in (Protocol.HTTP1, Protocol.TLS):
            for count in (8, 80):
                race(f"{count} at once", served, protocol, "100", close, [*close, "--disable-keepalive"], count)


def downloads() -> None:
    heading("Downloads")
    with site() as served:
        for protocol in Protocol:
            for size in LARGE:
                race(show_size(size), served, protocol, served.document(size).name, at_once=FEW)


def uploads() -> None:
    heading("Uploads")
    with site() as served:
        for protocol in Protocol:
            for size in LARGE:
                body = served.document(size)
                ours, theirs = ["--data-binary", f"@{body}"], ["-m", "POST", "-D", str(body)]
                race(show_size(size), served, protocol, "upload", ours, theirs, FEW)


def compressed() -> None:
    """oha never decompresses, and Loadline does only for a check."""
    need("brotli")
    heading("Compressed replies")
    with site() as served:
        for size in (10_000, 100_000):
            plain = served.document(size)
            plain.with_suffix(".json.gz").write_bytes(gzip.compress(plain.read_bytes(), 6))
            subprocess.run(["brotli", "--quality=5", plain], check=True)
            race(f"gzip, {show_size(size)}", served, Protocol.HTTP1, plain.name, ["--compressed"])
            url = served.urls[Protocol.HTTP1] + plain.name
            for coding, suffix in (("gzip", ""), ("brotli", ".br")):
                check = ["--compressed", "--expect-body", '"success": true']
                rate = median(per_cpu_second(run(url + suffix, "max", *check, seconds=SHORT)) for _ in range(ROUNDS))
                row(f"{coding}, {show_size(size)}, decompressed and checked", f"{rate:,.0f}", "", "")
