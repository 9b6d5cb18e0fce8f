"""The simple generator beside adanet 0.9.0: `python -m benchmarks.search_cost FOLDER... --peer COMMAND`.

Both run 4 iterations of 10 epochs on four fifths of the train file, with layers of 128 and batches of 256. adanet needs
Python 3.7, so it runs as `COMMAND FOLDER`, which must print JSON with `fit_cpu_s` and a test `logloss` or `rmse`.
Neither time includes importing TensorFlow. Ours is the search step's, from parsing the records to the export.
"""

import argparse
import itertools
import json
import resource
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import pyarrow as pa
from sklearn.metrics import log_loss, root_mean_squared_error

from shapeline.components.lib.artifacts.types import Model, Records
from shapeline.components.lib.core import progress
from shapeline.components.lib.models.load import load_model
from shapeline.components.lib.records.tf_reader import read_tables
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.training.options import TrainSettings
from shapeline.components.search.settings import SearchSettings
from shapeline.components.search.step import search
from shapeline.components.train.step import train

from .measuring import run_spec
from .tables import Problem, problem

# adanet starts from nothing, so the starting model takes one step.
START = {"max_steps": 1}
SEARCH = {
    "generator": "simple",
    "strategies": ["grow"],
    "iterations": 4,
    "epochs": 10,
    "patience": 10,
    "batch_size": 256,
}


class IterationMeter(progress.Listener):
    def __init__(self) -> None:
        self.readings: list[tuple[float, int]] = []

    def table(self, table: progress.TextTable) -> None:
        """Take a reading at each new version of the leaderboard, which the search shows once an iteration."""
        if table.live:
            self.readings.append((time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024))


def ours(data: Problem, scratch: Path, **changes: object) -> dict[str, object]:
    files = {"train": str(data.train), "test": str(data.test), "split": {"eval": 0.2}}
    run_spec(data.spec(data=files), scratch / "run", "--until", "write_tfrecords")
    records, start, model = Records(scratch / "run" / "records"), Model(scratch / "start"), Model(scratch / "model")
    with progress.listening(meter := IterationMeter()):
        train(records, start, TrainSettings(**START))
        before = time.process_time()
        search(records, start, model, SearchSettings(train=START, **SEARCH | changes))
        seconds = time.process_time() - before
    loaded, test = load_model(model), pa.concat_tables(read_tables(records, "test"))
    score = root_mean_squared_error if data.task == "regression" else log_loss
    clock, memory = zip(*meter.readings, strict=True)
    return {
        "cpu_seconds": round(seconds, 2),
        "loss": score(task_of(loaded.card.contract).label_values(test, loaded.card.contract), loaded.outputs(test)),
        "members": loaded.members,
        "cpu_seconds_by_iteration": [round(after - before, 2) for before, after in itertools.pairwise(clock)],
        "peak_megabytes_by_iteration": memory[1:],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--peer", help="the command that runs adanet; without it, only Shapeline runs")
    parser.add_argument("--set", type=json.loads, default={}, help="JSON of search settings to change")
    arguments = parser.parse_args()
    for name in arguments.data:
        with tempfile.TemporaryDirectory() as scratch:
            data = problem(name, Path(scratch))
            result = {"data": data.name, "shapeline": (mine := ours(data, Path(scratch), **arguments.set))}
        if arguments.peer:
            printed = subprocess.run([*shlex.split(arguments.peer), name], capture_output=True, check=True).stdout
            peer = json.loads(printed.splitlines()[-1])
            theirs = {"cpu_seconds": peer["fit_cpu_s"], "loss": peer.get("logloss") or peer["rmse"]}
            result |= {"adanet": theirs, "ratio": {key: round(mine[key] / theirs[key], 3) for key in theirs}}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
