"""How long a user waits: for the first request, and for each kind of report."""

import json
import os
import shutil
import ssl
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from harness import LOADLINE, Json, loadline, need, row, serve, table
from website import Protocol, Site, site

TRIES = 9


def first_request(served: Site, command: Sequence[str], environment: Mapping[str, str]) -> str:
    """From starting the process until nginx has the request, by nginx's log."""
    waits = []
    for _ in range(TRIES):
        served.log.write_text("")
        started = time.time()
        subprocess.run(command, env=environment, cwd=served.root, check=True, capture_output=True)
        waits.append(float(served.log.read_text().split()[0]) - started)
    return f"{median(waits) * 1e3:.0f} ms"


def write_plan(directory: Path, url: str, operations: int, rows: int) -> str:
    (directory / "users.csv").write_text("name,term\n" + "".join(f"user{n},term {n}\n" for n in range(rows)))
    request = {"url": url + "?q={{ users.term }}", "json": {"user": "{{ users.name }}"}}
    plan = {f"order{n}": {"http": request, "check": {"body": ["ok"]}} for n in range(operations)}
    path = directory / f"{operations}.yaml"
    path.write_text(json.dumps({"data": {"users": {"file": "users.csv"}}, "operations": plan}))
    return str(path)


def start_up() -> None:
    need("oha")
    table("From start to the first request", "Loadline", "oha")
    with site() as served:
        # The system's own roots and one more, so that loading them takes as long as it does for a public site.
        system, roots = ssl.get_default_verify_paths(), served.root / "roots.pem"
        roots.write_text(Path(system.openssl_cafile).read_text() + served.certificate.read_text())
        environment = os.environ | {"SSL_CERT_FILE": str(roots), "SSL_CERT_DIR": system.openssl_capath}
        ours = [LOADLINE, "run", "--rate", "10", "--duration", "100ms"]
        for name, protocol in (("an http URL", Protocol.HTTP1), ("an https URL", Protocol.TLS)):
            commands = (ours, ["oha", "--no-tui", "-n", "1", "-c", "1"])
            url = f"{served.urls[protocol]}logged"
            row(name, *(first_request(served, [*command, url], environment) for command in commands))
        for operations, rows in ((10, 10_000), (100, 100_000)):
            plan = write_plan(served.root, f"{served.urls[Protocol.HTTP1]}logged", operations, rows)
            row(
                f"a plan of {operations} operations and {rows:,} rows",
                first_request(served, [*ours, plan], environment),
                "",
            )


def takes(*words: object) -> str:
    """Exit codes 4 and 5 are verdicts."""
    times = []
    for _ in range(3):
        began = time.monotonic()
        ended = subprocess.run([LOADLINE, *map(str, words)], capture_output=True, text=True, check=False)
        times.append(time.monotonic() - began)
        if ended.returncode not in (0, 4, 5):
            raise SystemExit(ended.stderr)
    return f"{median(times) * 1e3:,.0f} ms"


def save_day(report: Json, samples: int, directory: Path) -> Path:
    """Stretches a real soak over a day."""
    start, step = datetime.now(UTC) - timedelta(days=1), timedelta(days=1) / samples
    day = {"started_at": start.isoformat(), "ended_at": datetime.now(UTC).isoformat(), "window_seconds": 86_400}
    times = ({"at": (start + step * (n + 1)).isoformat(), "seconds": step.seconds} for n in range(samples))
    stretched = {"started_at": day["started_at"], "finished_at": day["ended_at"], "phases": [report["phases"][0] | day]}
    stretched["samples"] = [report["samples"][n % len(report["samples"])] | at for n, at in enumerate(times)]
    directory.mkdir()
    (directory / "report.json").write_text(json.dumps(report | stretched))
    return directory


def save_runs(report: Json, count: int, directory: Path) -> Path:
    for number in range(count):
        run = directory / str(number)
        run.mkdir(parents=True)
        (run / "report.json").write_text(json.dumps(report | {"run_id": f"{directory.name}-{number}"}))
    return directory


def save_matrix(scenarios: int, directory: Path) -> Path:
    """Twelve cells for each scenario, with three repeats of each."""
    names, cpus, ram = [f"scenario{n}" for n in range(scenarios)], [1, 2, 4, 8], [1, 2, 4]
    entries = [
        {
            "scenario": name,
            "cpus": cores,
            "ram_gib": gib,
            "repeat": repeat,
            "status": "measured",
            "safe_ops_s": 90 * cores + gib + repeat,
        }
        for name in names
        for cores in cpus
        for gib in ram
        for repeat in (1, 2, 3)
    ]
    matrix: Json = {"schema_version": "loadline-matrix/v1", "loadline_version": "0.1.0", "matrix_id": directory.name}
    matrix |= {"scenarios": names, "cpus": cpus, "ram_gib": ram, "stage_duration": "auto", "refine_steps": 5}
    directory.mkdir()
    (directory / "matrix.json").write_text(json.dumps(matrix | {"repeats": 3, "seed": 1, "entries": entries}))
    return directory


def reports() -> None:
    table("Command", "Input", "Takes", "Ten times the input")
    with serve("queue") as url, tempfile.TemporaryDirectory() as scratch:
        soak, root = (
            loadline("run", url, "--profile", "soak", "--rate", "100", "--duration", "10s").json(),
            Path(scratch),
        )
        days = [save_day(soak, count, root / f"day{count}") for count in (1800, 18_000)]
        junit = ["--junit", root / "junit.xml"]
        row(
            "`report`, to HTML, Markdown, CSV and JUnit",
            "1,800 samples",
            *(takes("report", day, *junit) for day in days),
        )
        row("`report --slo`", "1,800 samples", *(takes("report", day, "--slo", "p95=1s") for day in days))
        sides = [[save_runs(soak, count, root / f"{side}{count}") for side in "ab"] for count in (5, 50)]
        output = ["--output", root / "comparison"]
        row("`compare`", "10 runs", *(takes("compare", a, b, *output) for a, b in sides))
        gates = (takes("compare", "--baseline", a, "--candidate", b, *output) for a, b in sides)
        row("`compare --baseline`", "5 runs a side", *gates)
        matrices = [save_matrix(count, root / f"matrix{count}") for count in (3, 30)]
        row("`report` on a matrix", "108 trials", *(takes("report", matrix, "--need", 300) for matrix in matrices))
        copies = (shutil.copytree(matrix, f"{matrix}-again") for matrix in matrices)
        row(
            "`compare` on two matrices",
            "108 trials",
            *(takes("compare", a, b, *output) for a, b in zip(matrices, copies, strict=True)),
        )
