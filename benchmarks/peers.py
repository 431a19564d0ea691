"""Other load generators, each giving its successful requests per CPU-second."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import GENERATOR_CORE, measure, need

CONNECTIONS = 64
SECONDS = 10


def wrk(url: str, connections: int = CONNECTIONS, seconds: int = SECONDS) -> tuple[float, float]:
    """Requests per CPU-second, and per second."""
    need("wrk")
    ran = measure([*GENERATOR_CORE, "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", url])
    count, rate = re.findall(r"(\d+) requests in.*Requests/sec: +([\d.]+)", ran.stdout, re.DOTALL)[0]
    return int(count) / ran.cpu_seconds, float(rate)


def oha(url: str, *flags: str, seconds: int = SECONDS, pin: Sequence[str] = GENERATOR_CORE) -> tuple[float, float]:
    """Also its p50 in milliseconds. It has one thread for its one core, and finishes what it has begun."""
    need("oha")
    usual = ["--no-tui", "--output-format", "json", "--worker-threads", "1", "-w", "-z", f"{seconds}s"]
    ran = measure([*pin, "oha", *usual, *flags, url])
    result = ran.json()
    return result["statusCodeDistribution"]["200"] / ran.cpu_seconds, result["latencyPercentiles"]["p50"] * 1e3


def k6(body: str, rate: int, setup: str = "") -> float:
    """Runs `body` at a constant arrival rate. Iterations that k6 has no time for are dropped, and not counted."""
    need("k6")
    with tempfile.TemporaryDirectory() as directory:
        script, summary = Path(directory, "script.js"), Path(directory, "summary.json")
        script.write_text(f"""
            import http from 'k6/http';
            import {{ check }} from 'k6';
            {setup}
            export const options = {{ scenarios: {{ load: {{
                executor: 'constant-arrival-rate', rate: {rate}, duration: '{SECONDS}s', preAllocatedVUs: {CONNECTIONS}
            }} }} }};
            export default function () {{ {body} }}""")
        flags = ["--quiet", "--no-usage-report", "--address=127.0.0.1:0", f"--summary-export={summary}"]
        ran = measure([*GENERATOR_CORE, "k6", "run", *flags, str(script)])
        return float(json.loads(summary.read_text())["metrics"]["checks"]["passes"]) / ran.cpu_seconds
