"""What validating a million flights costs, beside another release: `python -m benchmarks.validation_cost COMMAND`.

COMMAND is that release's `shapeline`. Each figure is the run with the least CPU time of three, imports included.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from .data_sets import flights_csv
from .measuring import measured, report

ROWS, YEAR_ROWS, REPEATS = 1_000_000, 336_776, 3


def costs(shapeline: str, folder: Path, year: Path, data: Path) -> dict[str, dict[str, float]]:
    """Train briefly on the year's flights. Then check the larger file as a scoring batch, and as training data."""
    folder.mkdir()
    spec = {"name": "flights", "data": {"train": str(year)}, "label": "origin", "search": {"iterations": 0}}
    (folder / "spec.yaml").write_text(json.dumps(spec | {"train": {"max_steps": 1}}))
    run, model, out = [shapeline, "run", str(folder / "spec.yaml")], folder / "first", folder / "again"
    measured([*run, "--out", str(model)])
    weekly = [f"--set=data.train={data}", f"--set=validation.baseline={model}", "--until=validate_data"]
    commands = {"validate": [shapeline, "validate", str(model), str(data)], "run": [*run, f"--out={out}", *weekly]}
    found = {}
    for name, command in commands.items():
        runs = []
        for _ in range(REPEATS):
            shutil.rmtree(out, ignore_errors=True)
            runs.append(measured(command))
        found[name] = min(runs, key=lambda used: used["cpu_seconds"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", metavar="COMMAND")
    commands = {"peer": parser.parse_args().peer, "shapeline": str(Path(sys.executable).with_name("shapeline"))}
    with tempfile.TemporaryDirectory() as scratch:
        year, data = (flights_csv(Path(scratch), rows) for rows in (YEAR_ROWS, ROWS))
        found = {name: costs(command, Path(scratch) / name, year, data) for name, command in commands.items()}
    for job in ("validate", "run"):
        report(job, **{name: own[job] for name, own in found.items()})


if __name__ == "__main__":
    main()
