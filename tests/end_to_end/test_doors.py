"""One row gets one prediction, whatever it arrives in and whatever rows stand beside it."""

import datetime
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import yaml

from shapeline.components import load_model
from shapeline.pipelines import run

CODES = ["007", "010", "1.0", "2.50"]
IDS = [1234567890123456789, 1234567890123456790]
ZONES = [datetime.timezone(datetime.timedelta(minutes=minutes)) for minutes in (0, 540, -210)]
GAP = -999


def draw(count, seed):
    """Draw rows as Python values. Any value may be None."""
    random = np.random.default_rng(seed)

    def one_of(choices):
        return choices[random.integers(len(choices))]

    rows = [
        {
            "price": one_of([float(random.integers(1000, 9999)), random.integers(1000, 9999) / 1000, 1234.5]),
            "age": int(random.integers(90)),
            "code": one_of(CODES),
            "flag": one_of(["True", "False"]),
            "user_id": one_of(IDS),
            "day": datetime.date(2021, int(random.integers(1, 13)), int(random.integers(1, 16))),
            "seen": datetime.datetime(2021, 3, int(random.integers(1, 9)), random.integers(24), tzinfo=one_of(ZONES)),
            "steps": random.integers(9, size=random.integers(1, 7)).astype(float).tolist(),
            "tags": [one_of("abc") for _ in range(random.integers(1, 4))],
        }
        for _ in range(count)
    ]
    return [{name: None if random.random() < 0.1 else value for name, value in row.items()} for row in rows]


def as_written(row):
    """Write a row as the training file does."""
    writers = {
        "price": lambda price: f"{price:,}".removesuffix(".0").translate(str.maketrans(",.", ".,")),
        "day": lambda day: day.strftime("%d/%m/%Y"),
        "seen": datetime.datetime.isoformat,
    }
    gaps = {"age": str(GAP), "code": "unknown"}
    return {name: gaps.get(name, "") if v is None else writers.get(name, str)(v) for name, v in row.items()}


def as_typed(row):
    """Give a row as a program would that has guessed the types."""
    code, flag = row["code"] and float(row["code"]), row["flag"] and row["flag"] == "True"
    return row | {"age": GAP if row["age"] is None else row["age"], "code": code, "flag": flag}


def table_of(rows):
    return pa.Table.from_pylist([as_typed(row) for row in rows])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model's folder, away from its run."""
    project, rows = tmp_path_factory.mktemp("doors"), draw(400, 0)
    target = [(row["price"] or 0) / 3000 + 4 * (row["user_id"] == IDS[0]) + (row["code"] == "007") for row in rows]
    # Far from 0, since predictions are cut off there.
    pd.DataFrame(map(as_written, rows)).assign(y=np.rint(target).astype(int) * 10 + 100).to_csv(
        project / "train.csv", sep=";", index=False
    )
    spec = {
        "data": {"train": "train.csv", "missing": [GAP, "unknown"]},
        "name": "doors",
        "label": "y",
        "task": "regression",
        "features": {"flag": {"dtype": "string"}},
        "train": {"epochs": 10},
        "search": {"iterations": 1, "epochs": 1},
    }
    (project / "spec.yaml").write_text(yaml.safe_dump(spec))
    assert run(project / "spec.yaml", project / "run").status == "succeeded"
    return shutil.copytree(project / "run/model", tmp_path_factory.mktemp("alone") / "model")


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder)


@pytest.fixture(scope="module")
def signatures(folder):
    saved = tf.saved_model.load(str(folder / "saved_model"))
    yield saved.signatures


def request_of(rows):
    written = [as_written(row) for row in rows]

    def padded(name, fill):
        longest = max(len(row[name] or []) for row in rows)
        return [((row[name] or []) + [fill] * longest)[:longest] for row in rows]

    return {
        name: tf.constant([row[name] for row in written]) for name in ("code", "flag", "user_id", "day", "seen")
    } | {
        "price": tf.constant([row["price"] or np.nan for row in rows], tf.float32),
        "age": tf.constant([as_typed(row)["age"] for row in rows], tf.float64),
        "steps": tf.constant(padded("steps", np.nan), tf.float32),
        "tags": tf.constant(padded("tags", ""), tf.string),
    }


def example_of(row):
    example, written = tf.train.Example(), as_written(row)
    features = example.features.feature
    for name in ("code", "flag", "day", "seen"):
        features[name].bytes_list.value.append(written[name].encode())
    features["age"].int64_list.value.append(as_typed(row)["age"])
    features["user_id"].int64_list.value.extend(filter(None, [row["user_id"]]))
    features["price"].float_list.value.extend(filter(None, [row["price"]]))
    features["steps"].float_list.value.extend(row["steps"] or [])
    features["tags"].bytes_list.value.extend(tag.encode() for tag in row["tags"] or [])
    return example.SerializeToString()


def json_lines(rows):
    return "".join(json.dumps(row, default=lambda moment: moment.isoformat()) + "\n" for row in rows)


def sheet_of(rows):
    """A sheet has no zones, no lists and no long integers."""
    names = ("user_id", "seen", "steps", "tags")
    return pd.DataFrame([as_typed(row) | {name: as_written(row)[name] for name in names} for row in rows])


FILES = {
    "written.csv": lambda rows, file: pd.DataFrame(map(as_written, rows)).to_csv(file, index=False),
    "written.xlsx": lambda rows, file: pd.DataFrame(map(as_written, rows)).to_excel(file, index=False),
    "written.jsonl": lambda rows, file: file.write_text(json_lines(map(as_written, rows))),
    "typed.xlsx": lambda rows, file: sheet_of(rows).to_excel(file, index=False),
    "typed.jsonl": lambda rows, file: file.write_text(json_lines(map(as_typed, rows))),
    "typed.parquet": lambda rows, file: pq.write_table(table_of(rows), file),
}


def alone(model, rows):
    return [model.predict([row])["prediction"].item() for row in rows]


def test_the_same_rows_get_the_same_predictions_through_every_door(folder, model, signatures, shapeline, tmp_path):
    rows = draw(40, seed=1)
    rows.insert(3, dict.fromkeys(rows[0]))
    predicted = {
        "dicts": model.predict(rows)["prediction"],
        "written frame": model.predict(pd.DataFrame(map(as_written, rows)))["prediction"],
        "typed frame": model.predict(table_of(rows).to_pandas(integer_object_nulls=True))["prediction"],
        "arrow": model.predict(table_of(rows))["prediction"],
        "tensors": signatures["serving_default"](**request_of(rows))["prediction"],
        "examples": signatures["serve_examples"](examples=tf.constant(list(map(example_of, rows))))["prediction"],
    }
    for name, write in FILES.items():
        write(rows, tmp_path / name)
        ended = shapeline("predict", folder, tmp_path / name, "--out", tmp_path / "out.csv")
        assert (ended.status, "warning" in ended.stderr) == (0, False), ended.stderr
        predicted[name] = pd.read_csv(tmp_path / "out.csv")["prediction"]
    expected = alone(model, rows)
    assert len(set(expected)) == len(rows)
    for door, values in predicted.items():
        np.testing.assert_allclose(values, expected, atol=1e-3, err_msg=door)


def test_ids_that_differ_in_their_nineteenth_digit_are_two_categories(model):
    first, second = alone(model, [draw(1, 4)[0] | {"user_id": each} for each in IDS])
    assert first - second == pytest.approx(40, abs=15)


def test_one_instant_is_one_prediction_in_any_zone(model):
    texts = ["2021-03-04T02:00:00+09:00", "2021-03-03 17:00Z", "2021-03-03T13:30-0330", "2021-03-04T02:00"]
    *same, other = alone(model, [draw(1, 4)[0] | {"seen": text} for text in texts])
    assert len(set(same)) == 1
    assert other != same[0]


def test_a_marker_inside_a_list_is_missing(model):
    marked, blank = alone(model, [draw(1, 4)[0] | {"steps": [1.0, gap, 3.0]} for gap in (GAP, np.nan)])
    assert marked == blank


def test_the_result_has_the_frames_index(model):
    frame = pd.DataFrame(map(as_written, draw(10, 5)), index=list("abcdeabcde"))
    chosen = frame["flag"] == "True"
    pd.testing.assert_frame_equal(model.predict(frame[chosen]), model.predict(frame)[chosen], atol=1e-3)


def test_no_rows_give_no_predictions(folder, model, shapeline, tmp_path):
    frame = pd.DataFrame(draw(1, 0))[:0]
    assert model.predict(frame).to_dict("list") == {"prediction": []}
    frame.to_csv(tmp_path / "none.csv", index=False)
    assert shapeline("predict", folder, tmp_path / "none.csv", "--out", tmp_path / "out.csv").status == 0
    assert (tmp_path / "out.csv").read_text() == "prediction\n"


def test_a_request_with_a_date_that_is_none_fails(signatures):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)day takes dates.*soon"):
        signatures["serving_default"](**request_of(draw(1, 4)) | {"day": tf.constant(["soon"])})
