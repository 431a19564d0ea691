"""Sizes real software, which it installs under target/field: how well discoveries agree, and whether their answer holds.

It needs root, Debian's PostgreSQL and micromamba. Each service has one core, and the generator and
PostgreSQL share the other.
"""

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager
from pathlib import Path
from typing import Any

from harness import GENERATOR_CORE, ROOT, SERVER_CORE, Json, free_port, loadline, need, process, row, table

SERVICES = ROOT / "benchmarks/services"
INSTALLED = ROOT / "target/field"
DISCOVERIES = int(os.environ.get("DISCOVERIES", "5"))
HOLD = "3m"
# Gitea refuses to run as root.
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]

# Starts a service in the current directory, and gives the words that name it to Loadline.
Service = Callable[[], AbstractContextManager[list[str]]]


def output(command: Sequence[str | Path]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def from_conda(package: str, version: str) -> str:
    prefix = INSTALLED / f"{package}-{version}"
    if not (prefix / "bin" / package).exists():
        need("micromamba")
        output(["micromamba", "create", "-qy", "--prefix", prefix, "--channel", "conda-forge", f"{package}={version}"])
    return str(prefix / "bin" / package)


def from_pypi(name: str, *requirements: str) -> Path:
    programs = INSTALLED / name / "bin"
    if not programs.exists():
        output(["python3", "-m", "venv", programs.parent])
    output([programs / "pip", "install", "--quiet", "--disable-pip-version-check", *requirements])
    return programs


def call(url: str, body: object = None, token: str = "") -> Any:
    headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {token}"} if token else {})
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return json.load(reply)


def plan(name: str, port: int) -> list[str]:
    """The plan is copied, since it looks for its data files beside itself."""
    os.environ["SERVICE_URL"] = f"http://127.0.0.1:{port}"
    return [shutil.copy(SERVICES / name, ".")]


@contextmanager
def shop() -> Iterator[list[str]]:
    programs, port = from_pypi("shop", "-r", str(SERVICES / "requirements.txt")), free_port()
    try:
        url = output([*GENERATOR_CORE, ROOT / ".ci/postgres", "start"])
        os.environ["DATABASE_URL"] = url.replace("postgres://", "postgresql+psycopg://") + "?sslmode=disable"
        output([programs / "python", SERVICES / "shop.py"])
        server = [str(programs / "uvicorn"), "shop:app", f"--app-dir={SERVICES}", f"--port={port}", "--no-access-log"]
        with process([*SERVER_CORE, *server, "--log-level=critical"], port):
            yield plan("shop.yaml", port)
    finally:
        output([ROOT / ".ci/postgres", "stop"])


@contextmanager
def meilisearch() -> Iterator[list[str]]:
    server, port, chance = from_conda("meilisearch", "1.5.1"), free_port(), random.Random(1)
    words = ["".join(chance.choices("abcdefghiklmnoprstu", k=chance.randint(4, 9))) for _ in range(5000)]

    def text(length: int) -> str:
        return " ".join(chance.choices(words, k=length))

    with process([*SERVER_CORE, server, "--no-analytics", f"--http-addr=127.0.0.1:{port}", "--log-level=OFF"], port):
        books = [{"id": number, "title": text(4), "summary": text(30)} for number in range(10_000)]
        task = call(f"http://127.0.0.1:{port}/indexes/books/documents", books)["taskUid"]
        while (status := call(f"http://127.0.0.1:{port}/tasks/{task}")["status"]) != "succeeded":
            if status == "failed":
                raise RuntimeError("Meilisearch could not index the books")
            time.sleep(0.5)
        Path("queries.csv").write_text("text\n" + "".join(text(2) + "\n" for _ in range(500)))
        yield plan("meilisearch.yaml", port)


@contextmanager
def gitea() -> Iterator[list[str]]:
    server, port, home = from_conda("gitea", "1.25.5"), free_port(), Path.cwd()
    Path("app.ini").write_text(f"""
        RUN_MODE = prod
        [server]
        HTTP_ADDR = 127.0.0.1
        HTTP_PORT = {port}
        DISABLE_SSH = true
        OFFLINE_MODE = true
        [database]
        DB_TYPE = sqlite3
        PATH = {home}/gitea.db
        SQLITE_JOURNAL_MODE = WAL
        [security]
        INSTALL_LOCK = true
        [cron.update_checker]
        ENABLED = false
        [picture]
        DISABLE_GRAVATAR = true
        ENABLE_FEDERATED_AVATAR = false
        [log]
        LEVEL = Error
        logger.router.MODE =
    """)
    output(["chown", "-R", "nobody:nogroup", home])
    command = [
        *AS_NOBODY,
        "env",
        f"HOME={home}",
        "USER=nobody",
        server,
        f"--work-path={home}",
        f"--config={home}/app.ini",
    ]
    output([*command, "migrate"])
    account = ["--username=bench", "--email=bench@example.invalid", "--random-password", "--must-change-password=false"]
    output([*command, "admin", "user", "create", *account])
    token = output([*command, "admin", "user", "generate-access-token", "--username=bench", "--raw", "--scopes=all"])
    os.environ["GITEA_TOKEN"] = token = token.splitlines()[-1]
    with process([*SERVER_CORE, *command, "web"], port):
        api = f"http://127.0.0.1:{port}/api/v1"
        call(f"{api}/user/repos", {"name": "notes", "auto_init": True}, token)
        for number in range(50):
            call(f"{api}/repos/bench/notes/issues", {"title": f"Note {number}", "body": "Some words. " * 20}, token)
        yield plan("gitea.yaml", port)


@contextmanager
def python_mcp() -> Iterator[list[str]]:
    python, script = from_pypi("mcp", "mcp==2.4.1") / "python", ROOT / "crates/loadline/tests/peers/mcp_server.py"
    # It serves until its input closes.
    with subprocess.Popen(
        [*SERVER_CORE, python, script, "http"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        assert server.stdout is not None
        yield [server.stdout.readline().decode().strip(), "--mcp-tool=echo", '--mcp-args={"text": "hello"}']


def cpu_milliseconds(report: Json) -> float:
    """The target's CPU time for one operation, over the holds that passed."""
    holds = [stage for stage in report["phases"] if stage["kind"] == "confirm" and stage["stable"]]
    used = sum(stage["window_seconds"] * stage["components"]["target"]["cpu_used_cores"] for stage in holds)
    return float(1000 * used / sum(stage["window_seconds"] * stage["target_rate"] for stage in holds))


def spread(values: Sequence[float]) -> str:
    return f"{max(values) / min(values) - 1:.1%}"


def size(name: str, service: Service) -> None:
    with tempfile.TemporaryDirectory() as directory, chdir(directory), service() as target:
        runs = [loadline("discover", *target, pin=GENERATOR_CORE) for _ in range(DISCOVERIES)]
        reports = [ran.json() for ran in runs]
        safe = [report["safe_capacity"] for report in reports]
        each = "; ".join(f"{rate:,.1f} in {ran.seconds:.0f} s" for rate, ran in zip(safe, runs, strict=True))
        if min(safe) == 0:
            return row(name, reports[0]["unit"], each, "a discovery gave no figure", "", "", "")
        load = [f"--rate={max(safe):.2f}", f"--duration={HOLD}", "--arrivals=poisson"]
        held = loadline("run", *target, *load, pin=GENERATOR_CORE)
        counts, p95 = held.json()["requests"], held.json()["latency"]["p95_ms"]
        outcome = f"exit {held.code}: {counts['failed']} of {counts['scheduled']:,} failed, p95 {p95:.0f} ms"
        costs = [cpu_milliseconds(report) for report in reports]
        at_one_speed = spread([rate * cost for rate, cost in zip(safe, costs, strict=True)])
        cost = f"{min(costs):.2f} to {max(costs):.2f} ms"
        row(name, reports[0]["unit"], each, spread(safe), cost, at_one_speed, outcome)


def field() -> None:
    """`SERVICES=shop,gitea` chooses among them."""
    known: dict[str, Service] = {service.__name__: service for service in (shop, meilisearch, gitea, python_mcp)}
    table("Service", "Unit", "Safe capacities", "Spread", "CPU an operation", "Spread at one speed", "The hold")
    for name in os.environ.get("SERVICES", ",".join(known)).split(","):
        size(name, known[name])
