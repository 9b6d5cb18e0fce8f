"""A model's size and its speed: `python -m benchmarks.predict_speed RUN CSV [--file-rows 1000000]`.

For the rows that it scores in a CPU-second, they are read and converted first, and repeated to 20,000. One row's time
is that of `predict`, from a DataFrame to a DataFrame, beside a call of the SavedModel's signature on tensors that are
ready. It is the median over different rows. The model is warm. Lists of 1 and of 32 dicts are timed in the same way.

With `--file-rows`, the CSV's rows are also repeated to that number and scored by `shapeline predict`, imports included.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shapeline.components import load_model
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.raw import from_arrow
from shapeline.components.lib.models.load import TrainedModel

from .measuring import measured
from .tables import read_csv

ROWS, SINGLE_ROWS, BATCH_ROWS = 20_000, 200, 32


def median_milliseconds(call: Callable[[Any], Any], arguments: Sequence[Any]) -> float:
    seconds = []
    for argument in arguments:
        started = time.perf_counter()
        call(argument)
        seconds.append(time.perf_counter() - started)
    return round(1000 * float(np.median(seconds)), 2)


def one_row_milliseconds(model: TrainedModel, saved_model: Path, frame: pd.DataFrame) -> dict[str, float]:
    frames = [frame.iloc[[number % len(frame)]] for number in range(SINGLE_ROWS)]
    table, saved = model.reader.table(pd.concat(frames)), tf.saved_model.load(str(saved_model))
    columns = {
        each.key: tf.constant(from_arrow(feature, table[feature.name]), each.dtype)
        for each, feature in zip(model.card.inputs, model.card.contract.inputs, strict=True)
    }
    requests = [{key: values[number : number + 1] for key, values in columns.items()} for number in range(SINGLE_ROWS)]
    signature = saved.signatures["serving_default"]
    dicts = pd.concat(frames).to_dict("records")
    batches = [dicts[start : start + BATCH_ROWS] for start in range(SINGLE_ROWS - BATCH_ROWS)]
    return {
        "one_row_milliseconds": median_milliseconds(model.predict, frames),
        "one_dict_milliseconds": median_milliseconds(model.predict, [[row] for row in dicts]),
        f"{BATCH_ROWS}_dicts_milliseconds": median_milliseconds(model.predict, batches),
        "signature_milliseconds": median_milliseconds(lambda request: signature(**request), requests),
    }


def file_cost(run: str, frame: pd.DataFrame, rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        data, out = f"{scratch}/rows.csv", f"{scratch}/predictions.csv"
        frame.iloc[np.arange(rows) % len(frame)].to_csv(data, index=False)
        return measured([str(Path(sys.executable).with_name("shapeline")), "predict", run, data, "--out", out])


def main(run: str, csv: str, file_rows: int | None) -> None:
    model, frame, saved_model = load_model(run), read_csv(Path(csv)), Path(run, "model", "saved_model")
    table = model.reader.table(frame)
    rows = table.take(np.arange(ROWS) % len(table))
    model.outputs(rows[:100])
    started = time.process_time()
    model.outputs(rows)
    speed = ROWS / (time.process_time() - started)
    size = sum(file.stat().st_size for file in saved_model.rglob("*") if file.is_file())
    figures = {"rows_per_cpu_second": round(speed), "model_megabytes": round(size / 1e6, 1)}
    figures |= one_row_milliseconds(model, saved_model, frame)
    print(json.dumps(figures | ({"file": file_cost(run, frame, file_rows)} if file_rows else {})))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("csv")
    parser.add_argument("--file-rows", type=int)
    main(**vars(parser.parse_args()))
