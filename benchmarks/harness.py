"""What the benchmarks share: servers on loopback, and the CPU time and memory of a command."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LOADLINE = os.environ.get("LOADLINE", str(ROOT / "target/release/loadline"))
SERVER_CORE = ["taskset", "-c", "0"]
GENERATOR_CORE = ["taskset", "-c", "1"]
# For both sides. Batch scheduling lets each run until it has nothing left to do, without waking the other.
SHARED_CORE = [*SERVER_CORE, "chrt", "--batch", "0"]
ECHO_MODULE = "load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;"

Json = dict[str, Any]


@dataclass
class Measured:
    """A command that has ended."""

    code: int
    stdout: str
    stderr: str
    seconds: float
    cpu_seconds: float
    peak_mib: float

    def json(self) -> Json:
        try:
            document: Json = json.loads(self.stdout)
        except json.JSONDecodeError:
            sys.exit(f"expected JSON, got exit {self.code}:\n{self.stdout}{self.stderr}")
        return document


def need(*programs: str) -> None:
    missing = [program for program in programs if shutil.which(program) is None]
    if missing:
        sys.exit(f"this benchmark needs {', '.join(missing)} on PATH")


def measure(command: Sequence[str]) -> Measured:
    """Runs a command under GNU time, which unlike this interpreter is too small to inflate its peak memory."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.monotonic()
        timed = ["/usr/bin/time", "--quiet", "-f", "%U %S %M", "-o", usage.name, *command]
        ended = subprocess.run(timed, capture_output=True, text=True, timeout=1800, check=False)
        user, system, kib = map(float, usage.read().split())
        return Measured(
            ended.returncode, ended.stdout, ended.stderr, time.monotonic() - start, user + system, kib / 1024
        )


def loadline(*words: str, pin: Sequence[str] = ()) -> Measured:
    with tempfile.TemporaryDirectory() as output:
        return measure([*pin, LOADLINE, *words, "--json", "--output", os.environ.get("KEEP_RUNS", output)])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


@contextmanager
def process(command: Sequence[str], port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server until the block ends."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 30
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{' '.join(command)} did not start")
                time.sleep(0.02)
            yield server
        finally:
            server.terminate()


@contextmanager
def serve(words: str, pin: Sequence[str] = ()) -> Iterator[str]:
    port = free_port()
    with process([*pin, LOADLINE, "serve", *words.split(), "--port", str(port)], port):
        yield f"http://127.0.0.1:{port}/"


@contextmanager
def nginx(locations: str, http: str = "", modules: str = "", pin: Sequence[str] = SERVER_CORE) -> Iterator[str]:
    need("nginx")
    port = free_port()
    with tempfile.TemporaryDirectory() as directory:
        configuration = Path(directory, "nginx.conf")
        configuration.write_text(f"""
            {modules} daemon off; worker_processes 1; worker_rlimit_nofile 19000;
            pid {directory}/pid; error_log /dev/null emerg;
            events {{ worker_connections 19000; }}
            http {{
                access_log off; keepalive_requests 1000000000; {http}
                server {{ listen 127.0.0.1:{port} backlog=4096; {locations} }}
            }}""")
        with process([*pin, "nginx", "-e", "/dev/null", "-c", str(configuration)], port):
            yield f"http://127.0.0.1:{port}/"


def table(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
