"""Whether the generator itself holds steady over half an hour."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from harness import LOADLINE, nginx, row, table

MINUTES = 30


def soak() -> None:
    table("Minute", "Resident memory, less the binary", "Descriptors")
    with nginx("return 200 ok;", pin=()) as url, tempfile.TemporaryDirectory() as output:
        words = f"run {url} --profile soak --rate 20000 --duration {MINUTES}m --slo p95=1s --json"
        with (
            Path(output, "report").open("w") as saved,
            subprocess.Popen([LOADLINE, *words.split()], cwd=output, stdout=saved, stderr=subprocess.DEVNULL) as run,
        ):
            began = time.monotonic()
            for minute in range(1, MINUTES + 1):
                # Between the saves of the report, which come on the minute.
                time.sleep(max(0, began + 60 * minute - 10 - time.monotonic()))
                if run.poll() is not None:
                    break
                status = dict(line.split(":", 1) for line in Path(f"/proc/{run.pid}/status").read_text().splitlines())
                descriptors = len(list(Path(f"/proc/{run.pid}/fd").iterdir()))
                row(minute, f"{int(status['RssAnon'].split()[0]) / 1024:.1f} MiB", descriptors)
        report = json.loads(Path(output, "report").read_text())
    print(f"\n{report['verdict']}: {report['requests']}")
