import datetime
import decimal
import json
import resource

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components import load_model
from shapeline.components.lib.dataset import dataset
from shapeline.components.lib.schema import tfdv
from tests.fixtures.scoring import IDS, NewRows, read_rows

PREDICTED = ["prediction", "probability_Adelie", "probability_Chinstrap", "probability_Gentoo"]


@pytest.fixture
def predict(shapeline, first_run, tmp_path):
    def call(data, out, *flags):
        return shapeline("predict", first_run.out, data, "--out", tmp_path / out, *flags)

    return call


def json_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_kept_cells_stay_as_written_and_every_format_holds_the_same_rows(predict, new_rows, first_run, tmp_path):
    new_rows.rows[0]["bill_length_mm"], new_rows.rows[9]["id"] = "39.10", "=1+1"
    keep = ["id", "bill_length_mm", "sex"]
    for name in ("p.csv", "p.parquet", "p.jsonl"):
        assert predict(new_rows.save(), name, *(f"--keep={column}" for column in keep)).status == 0

    rows = pq.read_table(tmp_path / "p.parquet").to_pylist()
    assert list(rows[0]) == keep + PREDICTED and [row["id"] for row in rows[: len(IDS)]] == IDS
    assert [[row[name] for name in keep] for row in rows] == [[row[name] for name in keep] for row in new_rows.rows]
    assert json_rows(tmp_path / "p.jsonl") == rows
    as_text = [{name: str(value) for name, value in row.items()} for row in rows]
    as_text[9]["id"] = "'=1+1"
    assert read_rows(tmp_path / "p.csv") == as_text
    expected = load_model(first_run.out).predict(pd.read_csv(new_rows.file))
    pd.testing.assert_frame_equal(pd.DataFrame(rows)[PREDICTED], expected)


def test_stored_columns_keep_their_type(predict, new_rows, tmp_path):
    stored = {
        "big": pa.array([1234567890123456789, None], pa.int64()),
        "day": pa.array([datetime.date(2021, 3, 4), None]),
        "at": pa.array([0, None], pa.timestamp("ms", "+09:00")),
        "price": pa.array([decimal.Decimal("1.50"), None]),
        "share": pa.array([0.1, None], pa.float32()),
        "tags": pa.array([[1, 2], None]),
        "flag": pa.array([True, None]),
    }
    features = pa.Table.from_pandas(pd.read_csv(new_rows.file, nrows=2)).to_pydict()
    pq.write_table(pa.table(features | stored), tmp_path / "new.parquet")
    for name in ("p.parquet", "p.csv", "p.jsonl"):
        assert predict(tmp_path / "new.parquet", name, *(f"--keep={column}" for column in stored)).status == 0

    assert pq.read_table(tmp_path / "p.parquet", columns=list(stored)) == pa.table(stored)
    first, second = ([row[name] for name in stored] for row in read_rows(tmp_path / "p.csv"))
    assert first == ["1234567890123456789", "2021-03-04", "1970-01-01T09:00:00+09:00", "1.50", "0.1", "[1, 2]", "true"]
    assert second == [""] * len(stored)
    row = json_rows(tmp_path / "p.jsonl")[0]
    assert [row[name] for name in stored] == [1234567890123456789, *first[1:4], 0.1, [1, 2], True]


def test_a_column_that_files_give_different_types_is_kept_as_text(predict, new_rows, tmp_path):
    for name, cell in (("a", 1234567890123456789), ("b", "007"), ("c", None)):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(new_rows.rows[0] | {"id": cell}) + "\n")

    assert predict(tmp_path / "*.jsonl", "p.parquet", "--keep=id").status == 0

    assert pq.read_table(tmp_path / "p.parquet")["id"].to_pylist() == ["1234567890123456789", "007", None]


def test_bad_rows_stop_the_command_or_stay_blank_in_their_place(predict, new_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "BATCH_ROWS", 100)
    predict(new_rows.file, "p.csv", "--keep=id")
    clean = read_rows(tmp_path / "p.csv")
    for place in (0, 200):
        new_rows.rows[place]["body_mass_g"] = "heavy"
    lines = new_rows.save().read_text().splitlines()
    lines[301], lines[-1] = lines[301] + ",extra", "last,Dream"
    new_rows.file.write_text("\n".join(lines) + "\n")

    stopped = predict(new_rows.file, "p.csv", "--keep=id")

    assert stopped.status == 3 and read_rows(tmp_path / "p.csv") == clean
    assert "line 202" in stopped.stderr and "line 302" in stopped.stderr and "--allow-bad-rows" in stopped.stderr
    assert "features." not in stopped.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "p.csv"]

    allowed = predict(new_rows.file, "p.csv", "--keep=id", "--allow-bad-rows")

    assert allowed.status == 0 and "no prediction for 4 of 344 rows" in allowed.stderr
    rows = read_rows(tmp_path / "p.csv")
    reasons = {place: reason for place, row in enumerate(rows) if (reason := row.pop("no_prediction_reason"))}
    assert list(reasons) == [0, 200, 300, 343]
    assert reasons[200] == "new.csv, line 202: 'body_mass_g' is not a number: 'heavy'"
    assert [row["id"] for row in rows] == [*(row["id"] for row in clean[:-1]), "last"]
    for place, (row, before) in enumerate(zip(rows, clean, strict=True)):
        if place in reasons:
            assert [row[name] for name in PREDICTED] == [""] * 4
        else:
            assert float(row["probability_Adelie"]) == pytest.approx(float(before["probability_Adelie"]), abs=1e-6)


def test_a_full_disk_is_named_and_earlier_predictions_stay_whole(predict, new_rows, tmp_path):
    predict(new_rows.file, "scores/p.csv")
    earlier = (tmp_path / "scores/p.csv").read_bytes()
    new_rows.rows *= 5
    new_rows.save()

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, before[1]))
    try:
        ended = predict(new_rows.file, "scores/p.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)

    assert ended.status == 2 and f"no room to write in {tmp_path / 'scores'}." in ended.stderr
    assert {file.name: file.read_bytes() for file in (tmp_path / "scores").iterdir()} == {"p.csv": earlier}


def test_a_file_of_only_bad_rows_or_of_none_has_the_usual_columns(predict, new_rows, tmp_path):
    header = ",".join(new_rows.rows[0]) + "\n"
    for body, ids in (("", []), ("a,b\n", ["a"])):
        new_rows.file.write_text(header + body)

        assert predict(new_rows.file, "p.parquet", "--keep=id", "--allow-bad-rows").status == 0

        table = pq.read_table(tmp_path / "p.parquet")
        assert table.column_names == ["id", *PREDICTED, "no_prediction_reason"] and table["id"].to_pylist() == ids


@pytest.mark.parametrize("name", ["none.csv", "none.parquet", "none.xlsx", "none.json", "none.jsonl", "none.tfrecord"])
def test_a_batch_of_no_rows_gives_no_rows_in_every_format(predict, new_rows, tmp_path, name):
    frame, data = pd.read_csv(new_rows.file)[:0], tmp_path / "in" / name
    writers = {
        ".csv": lambda: frame.to_csv(data, index=False),
        ".parquet": lambda: frame.to_parquet(data),
        ".xlsx": lambda: frame.to_excel(data, index=False),
        ".json": lambda: frame.to_json(data, orient="records"),
        ".jsonl": data.touch,
        ".tfrecord": data.touch,
    }
    writers[data.suffix]()

    for out, content in {
        "p.csv": ",".join(PREDICTED) + "\n",
        "P.TSV": "\t".join(PREDICTED) + "\n",
        "p.jsonl": "",
    }.items():
        assert predict(data, out).status == 0
        assert (tmp_path / out).read_text() == content


@pytest.mark.parametrize(("column", "words"), [("ids", "did you mean 'id'?"), ("prediction", "a column of that name")])
def test_a_column_that_cannot_be_kept_is_named(predict, new_rows, tmp_path, column, words):
    new_rows.rows = [row | {"prediction": "old"} for row in new_rows.rows]

    ended = predict(new_rows.save(), "p.csv", "--keep", column)

    assert ended.status == 2 and words in ended.stderr and not (tmp_path / "p.csv").exists()


@pytest.mark.skipif(not tfdv.is_available(), reason="without TFDV a model has no training statistics")
def test_a_changed_column_is_scored_with_a_warning(shapeline, pushed_versions, new_rows, tmp_path):
    clean = shapeline("predict", pushed_versions, new_rows.file, "--out", tmp_path / "p.csv")
    new_rows.rows = [row | {"island": "Atlantis"} for row in new_rows.rows]

    changed = shapeline("predict", pushed_versions, new_rows.save(), "--out", tmp_path / "p.csv")

    assert "The newest version is 2." in clean.stderr and "warning" not in clean.stderr
    assert changed.status == 0 and "warning: Feature 'island'" in changed.stderr and "Atlantis" in changed.stderr
    assert len(read_rows(tmp_path / "p.csv")) == 344


def test_a_folder_of_small_files_is_scored_as_one_file_is(shapeline, first_run, new_rows, tmp_path):
    def scored(data):
        out = tmp_path / "p.csv"
        assert shapeline("predict", first_run.out, data, "--out", out, "--keep", "id", "--allow-bad-rows").status == 0
        return read_rows(out)

    new_rows.rows[25]["bill_length_mm"] = "long"
    whole = scored(new_rows.save())
    for start in range(0, len(new_rows.rows), 10):
        NewRows(tmp_path / f"parts/{start:03}.csv", new_rows.rows[start : start + 10]).save()

    whole[25]["no_prediction_reason"] = whole[25]["no_prediction_reason"].replace("new.csv, line 27", "020.csv, line 7")
    assert scored(tmp_path / "parts") == whole
