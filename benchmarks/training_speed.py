"""Steps per CPU-second beside keras.fit, and memory on many rows: `python -m benchmarks.training_speed`.

The network is a 108-128-128-1 MLP with Adam and batches of 256. Each figure is of a whole fit, tracing included.
Against keras.fit on TFRecords, ours also includes parsing and preprocessing the records.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shapeline.components.api.write_records import write_splits
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.describe import to_table
from shapeline.components.lib.families.networks.design import FitConfig
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.networks.user_model import UserModel
from shapeline.components.lib.training import devices
from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.jobs import MemberStore, train_job
from shapeline.components.lib.training.learner import Job
from shapeline.components.lib.training.options import GpuSettings, TrainOptions
from shapeline.components.lib.training.training_data import open_training_data

from .data_sets import flights_csv
from .measuring import run_spec

ROWS, WIDTH, BATCH = 25_600, 108, 256


def mlp(*_: Any) -> Any:
    dense = keras.layers.Dense
    return keras.Sequential([keras.Input((WIDTH,)), dense(128, "relu"), dense(128, "relu"), dense(1)])


def cpu_seconds(work: Callable[[], Any]) -> float:
    before = time.process_time()
    work()
    return time.process_time() - before


def keras_fit(*data: Any, **options: Any) -> None:
    model = mlp()
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(*data, verbose=0, **options)


def matmul_steps_per_cpu_second() -> int:
    """Give the rate at which large matrix products do a step's multiplications: a ceiling for any fit loop."""
    multiplications = BATCH * (2 * WIDTH * 128 + 3 * 128 * 128 + 3 * 128)
    matrix = tf.random.normal((1024, 1024))
    return round(20 * 1024**3 / multiplications / cpu_seconds(lambda: [matrix @ matrix for _ in range(20)]))


def speeds(scratch: Path, epochs: int) -> dict[str, Any]:
    # Keras and the ceiling get the settings that Shapeline gives TensorFlow.
    devices.configure(GpuSettings(count=0))
    x = np.random.default_rng(0).normal(size=(ROWS + BATCH, WIDTH)).astype(np.float32)
    y = (x[:, 0] * x[:, 1] > 0).astype(np.int64)
    rows, features = to_table({"x": x, "y": y})
    contract = Contract(features=tuple(features), labels=("y",), task="binary", classes=("0", "1"))
    splits: dict[str, pa.Table] = {"train": rows.slice(0, ROWS), "eval": rows.slice(ROWS)}
    write_splits(records := Location(scratch / "records"), contract, splits)

    def parse(serialized: Any) -> tuple[Any, Any]:
        spec = {"x": tf.io.FixedLenFeature([WIDTH], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}
        parsed = tf.io.parse_example(serialized, spec)
        return parsed["x"], parsed["y"]

    shards = [str(file) for file in records.files() if "train" in file.relative_to(records)]
    stream = tf.data.TFRecordDataset(shards).shuffle(10_000).batch(BATCH).map(parse).prefetch(tf.data.AUTOTUNE)
    stream = stream.apply(tf.data.experimental.assert_cardinality(ROWS // BATCH))
    seconds = {
        "keras_arrays": cpu_seconds(lambda: keras_fit(x[:ROWS], y[:ROWS], batch_size=BATCH, epochs=epochs)),
        "keras_records": cpu_seconds(lambda: keras_fit(stream, epochs=epochs, shuffle=False)),
    }
    recipe = FitConfig(epochs, BATCH, 1e-3, patience=epochs)
    job = Job("mlp", NetworkLearner(UserModel(mlp, "training_speed.py:mlp", ""), recipe), 0, "")
    before = time.process_time()
    with open_training_data(records, TrainOptions(), GpuSettings(count=0)) as data:
        seconds["ours_arrays"] = cpu_seconds(
            lambda: train_job(data, job, MemberStore(Location(scratch / "store")), Budget())
        )
    seconds["ours_records"] = time.process_time() - before
    steps = epochs * math.ceil(ROWS / BATCH)
    ratios = {
        source: round(seconds[f"keras_{source}"] / seconds[f"ours_{source}"], 2) for source in ("arrays", "records")
    }
    ceiling = matmul_steps_per_cpu_second()
    return {
        "steps_per_cpu_second": {name: round(steps / each) for name, each in seconds.items()},
        "ceiling": ceiling,
        "share_of_ceiling": round(steps / seconds["ours_arrays"] / ceiling, 2),
        "ratio": ratios,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--rows", type=int, default=5_000_000, help="rows of flights to train on; 0 to skip")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if arguments.rows:
            # This runs first because a child's peak memory counts what its parent held when it started.
            data = {"train": str(flights_csv(scratch, math.ceil(arguments.rows / 0.7)))}
            used = run_spec(
                json.dumps({"name": "flights", "data": data, "label": "origin"}), scratch / "run", "--until", "train"
            )
            print(
                json.dumps({"train_rows": Manifest.read(Location(scratch / "run" / "records")).rows("train"), **used}),
                flush=True,
            )
        print(json.dumps(speeds(scratch, arguments.epochs)))


if __name__ == "__main__":
    main()
