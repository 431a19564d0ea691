"""Many generators: their accuracy together, what they cost the controller, and how soon they stop."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from harness import LOADLINE, ROOT, loadline, nginx, row, serve, table

SIMULATED = ROOT / "target/release/examples/simulated_generator"


def generators() -> None:
    table("Generators", "Asked, and logged by nginx", "True limit, error, time", "Load stops after SIGKILL")
    for count in (1, 3, 8):
        flags = ["--generators", str(count)]
        with tempfile.NamedTemporaryFile("r") as log, nginx(f"access_log {log.name}; return 200;", pin=()) as url:
            loadline("run", url, "--rate", "2003", "--duration", "5s", *flags)
            logged = len(log.readlines())
            stop = time_to_stop([LOADLINE, "run", url, "--rate", "2000", "--duration", "1m", *flags], Path(log.name))
        found = []
        for limit in (200, 3000):
            with serve(f"queue --slots {limit // 50} --service-time 20ms") as url:
                ran = loadline("discover", url, *flags)
            found.append(f"{limit:,}/s {ran.json()['last_stable_rate'] / limit - 1:+.1%} {ran.seconds:.0f} s")
        row(count, f"10,015 and {logged:,}", "; ".join(found), f"{stop * 1000:.0f} ms")


def time_to_stop(command: list[str], log: Path) -> float:
    """From the kill of the controller to the last request that is logged in the next six seconds."""
    quiet = subprocess.DEVNULL
    with tempfile.TemporaryDirectory() as output, subprocess.Popen(command, cwd=output, stderr=quiet) as run:
        time.sleep(2)
        killed = time.time()
        run.send_signal(signal.SIGKILL)
        time.sleep(6)
        return max(0, log.stat().st_mtime - killed)


def controller() -> None:
    if not SIMULATED.exists():
        subprocess.run(["cargo", "build", "--release", "--example", SIMULATED.name], cwd=ROOT, check=True)
    table("Simulated generators", "Rate", "The controller's CPU", "Its memory", "Each stream")
    for count, rate in ((20, 1_000_000), (200, 1_000_000), (200, 10_000_000)):
        words = f"run http://127.0.0.1:1/ --rate {rate} --duration 25s --on ssh://simulated --generators {count}"
        command = [LOADLINE, *words.split(), "--ssh-command", str(SIMULATED)]
        quiet = subprocess.DEVNULL
        with tempfile.TemporaryDirectory() as output:
            with subprocess.Popen(command, cwd=output, stdout=quiet, stderr=quiet) as run:
                time.sleep(8)
                before = spent(run.pid)
                time.sleep(15)
                cpu, read = (now - then for now, then in zip(spent(run.pid), before, strict=True))
                pages = int(Path(f"/proc/{run.pid}/statm").read_text().split()[1])
            if run.returncode != 0:
                raise SystemExit(f"the run ended with {run.returncode}")
        memory = pages * os.sysconf("SC_PAGE_SIZE") / 2**20
        row(count, f"{rate:,}/s", f"{cpu / 15:.1%} of a core", f"{memory:.0f} MiB", f"{read / 15e3 / count:.1f} KB/s")


def spent(pid: int) -> tuple[float, float]:
    """Its CPU seconds, and the bytes that its thread of links has read and written."""
    threads = list(Path(f"/proc/{pid}/task").iterdir())
    cpu = sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9
    links = next(thread for thread in threads if (thread / "comm").read_text().strip() == "links")
    return cpu, sum(int(line.split()[1]) for line in (links / "io").read_text().splitlines()[:2])
