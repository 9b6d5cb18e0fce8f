"""`prediction` has the label's own type."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components import load_model
from shapeline.components.lib.core.contract import Contract, Feature, Reading
from shapeline.components.lib.tasks import task_of
from shapeline.pipelines import run
from tests.fixtures.scoring import read_rows


def predictions(task, labels, classes, decided):
    features = [Feature(name=name, dtype=dtype, shape=shape) for name, dtype, shape in labels]
    contract = Contract(
        features=features, labels=[each.name for each in features], task=task, classes=classes, reading=Reading()
    )
    outputs = np.zeros((len(decided), len(classes)))
    column = task_of(contract).prediction_columns(outputs, {"prediction": np.array(decided)}, contract)["prediction"]
    return column.tolist(), task_of(contract).prediction_type(contract)


@pytest.mark.parametrize(
    ("dtype", "classes", "values", "arrow_type"),
    [
        ("bool", ("False", "True"), [True, False], pa.bool_()),
        ("int8", ("-1", "1"), [1, -1], pa.int8()),
        ("uint64", ("0", str(2**64 - 1)), [2**64 - 1, 0], pa.uint64()),
        ("float32", ("0.1", "2"), [2.0, float(np.float32(0.1))], pa.float32()),
        ("float64", ("0.5", "2"), [2.0, 0.5], pa.float64()),
        ("string", ("007", "1"), ["1", "007"], pa.string()),
        ("bytes", ("a", "b"), ["b", "a"], pa.string()),
    ],
)
def test_a_class_has_the_labels_type(dtype, classes, values, arrow_type):
    predicted, found_type = predictions("binary", [("y", dtype, ())], classes, [1, 0])
    assert (repr(predicted), found_type) == (repr(values), arrow_type)


@pytest.mark.parametrize(
    ("labels", "classes", "values"),
    [
        ([("y", "string", (None,))], ("a", "a|b"), ["a", "a|b"]),
        ([("y", "int64", (None,))], ("3", "10"), [3, 10]),
        ([("y", "bool", (2,))], ("0", "1"), [0, 1]),
        ([("1", "int64", ()), ("red", "int64", ())], ("1", "red"), ["1", "red"]),
    ],
)
def test_several_labels_are_a_list(labels, classes, values):
    predicted, found_type = predictions("multilabel", labels, classes, [[True, True], [False, True], [False, False]])
    assert (repr(predicted), found_type) == (repr([values, values[1:], []]), pa.array([values]).type)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "low", "high", "as_text"),
    [
        ("train.csv", 0, 1, ["0", "1"]),
        ("train.csv", False, True, ["False", "True"]),
        ("train.csv", 0.1, 0.7, ["0.1", "0.7"]),
        ("train.parquet", ["a", "b"], ["a|b"], ["a|b", '"a|b"']),
    ],
)
def test_predictions_equal_the_labels_in_every_output(shapeline, tmp_path, file, low, high, as_text):
    frame = pd.DataFrame({"x": np.random.default_rng(0).uniform(1, 2, 200) * np.tile([-1, 1], 100)})
    frame["y"] = [low, high] * 100
    frame.to_csv(tmp_path / file, index=False) if file.endswith(".csv") else frame.to_parquet(tmp_path / file)
    spec = {"name": "types", "data": {"train": file}, "label": "y", "train": {"epochs": 30}}
    (tmp_path / "spec.yaml").write_text(
        json.dumps(spec | {"task": "multilabel" if isinstance(low, list) else "binary"})
    )
    run(tmp_path / "spec.yaml", tmp_path / "run", until="train")
    (tmp_path / "new.csv").write_text("x\n-1.5\nbad\n1.5\n")

    for out in ("p.parquet", "p.jsonl", "p.csv"):
        arguments = (tmp_path / "run", tmp_path / "new.csv", "--allow-bad-rows", "--out", tmp_path / out)
        assert shapeline("predict", *arguments).status == 0

    model = load_model(tmp_path / "run")
    pd.testing.assert_series_equal(model.predict(frame)["prediction"], frame["y"], check_names=False, check_exact=True)
    assert model.predict(frame[:0]).dtypes.equals(model.predict(frame).dtypes)
    expected = pa.array(frame["y"][:2]).take([0, None, 1])
    assert pq.read_table(tmp_path / "p.parquet")["prediction"].combine_chunks() == expected
    in_json = [json.loads(line)["prediction"] for line in (tmp_path / "p.jsonl").read_text().splitlines()]
    assert repr(in_json) == repr([low, None, high])
    assert [row["prediction"] for row in read_rows(tmp_path / "p.csv")] == [as_text[0], "", as_text[1]]
