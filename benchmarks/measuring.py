"""Running a command, or a spec, in a new process and measuring it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.core.storage import Location


def measured(command: list[str]) -> dict[str, float]:
    """Run a command, and give what it and its children used."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read()[-3000:]}")
    return {
        "seconds": round(seconds, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_megabytes": round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)),
    }


def run_spec(spec: str, out: Path, *options: str) -> dict[str, float]:
    """Run `shapeline run` on a spec's text, which is kept beside the run folder."""
    file = out.with_suffix(".yaml")
    file.write_text(spec)
    return measured([str(Path(sys.executable).with_name("shapeline")), "run", str(file), "--out", str(out), *options])


def check_rows(contender: str, written: int, rows: int) -> None:
    if written != rows:
        raise SystemExit(f"{contender} wrote {written:,} records for {rows:,} rows.")


def run_to_records(data: Path | Location, rows: int, scratch: Path, **spec_keys: str) -> dict[str, float]:
    """Run the data steps, and check that they wrote every row."""
    spec, out = {"name": "benchmark", "data": {"train": str(data)}, **spec_keys}, scratch / "run"
    used = run_spec(json.dumps(spec), out, "--until", "write_tfrecords")
    check_rows("shapeline", sum(map(Manifest.read(Location(out / "records")).rows, SPLITS)), rows)
    shutil.rmtree(out)
    return used


def report(benchmark: str, **runs: dict[str, float]) -> None:
    """Print two runs, and the second's use as a multiple of the first's."""
    first, second = runs.values()
    ratios = {key: round(second[key] / first[key], 2) for key in first}
    print(json.dumps({"benchmark": benchmark, **runs, "ratio": ratios}), flush=True)
