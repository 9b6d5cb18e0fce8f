import json

import numpy as np
import pytest

from shapeline.components.lib.artifacts.findings import FindingsIndex
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.faults import Fault, FaultExample, Place

INF = float("inf")


def test_one_short_vector_is_a_bad_row(new_job, rng):
    vectors = list(rng.normal(size=(2145, 768)).astype("float32"))
    vectors[1310] = vectors[1310][:767]
    job = new_job({"embedding": vectors}, part_rows=1000)
    with pytest.raises(DataError) as stopped:
        job.validate()
    for words in (
        "Feature 'embedding' has the wrong length in 1 of 2,145 rows.",
        "expected  768 values",
        "767 values at train.csv, line 1,312",
        "features.embedding.shape: [null]",
    ):
        assert words in str(stopped.value)
    assert FindingsIndex.read(job.findings).verdict == "failed"

    found = job.validate(max_bad_rows=1)
    assert (found.rows_read, found.rows_rejected) == ({"train": 2145}, {"train": 1})
    assert np.array_equal(job.accepted()["embedding"], vectors[:1310] + vectors[1311:])
    assert json.loads(job.rejected()[0]["embedding"]) == vectors[1310].tolist()


def test_only_fixed_dimensions_are_held_to(new_job):
    rows = [[[1, 2, 3]], [], None, [[1, 2, 3], [4, 5]], [[1, 2, 3], [4, 5, 6]]]
    (fault,) = new_job({"m": rows}, {"m": {"shape": (None, 3)}}).validate(max_bad_rows=1).faults
    assert (fault.rows, fault.examples[0].found, fault.examples[0].place.row) == (1, "shape [2, 2 to 3]", 5)


def test_one_pass_reports_every_fault_and_rejects_a_row_once(new_job):
    train = {
        "x": [1.0, INF, 3.0, 4.0, float("nan"), 6.0],
        "v": [[1.0, 2.0], [1.0, -INF], None, [0.0, 0.0], [1.0, 1.0], [2.0, 2.0]],
        "w": [1.0, 1.0, 1.0, -1.0, 1.0, None],
        "y": ["a", "b", None, "a", "b", "b"],
    }
    test = {"x": [1.0, 2.0], "v": [None, None], "w": [1.0, 1.0], "y": ["a", "c"]}
    job = new_job(train, test=test, part_rows=4)
    job.infer(label=["y"], weight="w")
    found = job.validate(max_bad_rows=5)

    assert {(f.column, f.problem, f.rows, f.examples[0].found, str(f.examples[0].place)) for f in found.faults} == {
        ("x", "is infinite", 1, "inf", "train.csv, line 3"),
        ("v", "is infinite", 1, "-inf (element 1)", "train.csv, line 3"),
        ("y", "is the label, and is missing", 1, "a blank", "train.csv, line 4"),
        ("w", "is a negative weight", 1, "-1.0", "train.csv, line 5"),
        ("w", "is the weight, and is missing", 1, "a blank", "train.csv, line 7"),
        ("y", "holds a class that the train split lacks", 1, "'c'", "test.csv, line 3"),
    }
    assert found.rows_rejected == {"train": 4, "test": 1}
    assert (job.accepted()["y"], job.accepted("test")["y"]) == (["a", "b"], ["a"])
    assert [(row["file"], row["row"]) for row in job.rejected()][-2:] == [("train.csv", "7"), ("test.csv", "3")]
    assert job.rejected()[0]["reasons"].count("is infinite") == 2


def test_with_no_label_an_infinity_is_named_and_kept(new_job):
    job = new_job({"x": [1.0, INF]})
    (anomaly,) = job.validate().anomalies
    assert (anomaly.severity, anomaly.found, job.accepted()) == ("warning", "inf at train.csv, line 3", {"x": [1, INF]})


def test_a_new_name_in_a_multilabel_list_is_only_warned_of(new_job):
    job = new_job({"y": [["a"], ["a", "b"], []]}, {"y": {"shape": (None,)}}, test={"y": [["b", "z"]]})
    job.infer(label=["y"])
    found = job.validate()
    assert not found.faults and any("'z' (element 1) at test.csv" in anomaly.found for anomaly in found.anomalies)


def test_max_bad_rows_may_be_a_share(new_job):
    job = new_job({"y": [0.5, 1.5, 2.5, None] * 25})
    job.infer(label=["y"])
    assert job.validate(max_bad_rows=0.25).rows_rejected == {"train": 25}
    with pytest.raises(DataError, match=r"25 bad rows of 100, .* allows 24"):
        job.validate(max_bad_rows=0.24)


def test_a_split_with_no_row_left_stops_the_run(new_job):
    job = new_job({"y": ["a", "b"]}, test={"y": [None]})
    job.infer(label=["y"])
    with pytest.raises(DataError, match="every row of test is bad"):
        job.validate(max_bad_rows=10)


def test_faults_of_ingest_join_ours_and_no_cell_becomes_a_formula(new_job):
    job = new_job({"=cmd": ["=1+1", "b", "c"], "file": [-1.5, 2.0, 3.0], "y": [None, 0, 1]})
    index = TableIndex.read(job.table)
    index.rows_read["train"] += 1
    index.unreadable_rows["train"] = 1
    index.unreadable_files = ["unreadable.jsonl"]
    seen = FaultExample(place=Place(file="train.csv", row=9), found="'12a'")
    index.faults = [Fault(column="file", problem="is no number", expected="", fix="", rows=1, examples=[seen])]
    index.write(job.table)
    line = {"split": "train", "file": "train.csv", "row": 9, "reasons": ["no number"], "values": {"file": "@12a"}}
    (job.table / "unreadable.jsonl").write_text(json.dumps(line) + "\n")
    job.infer(label=["y"])

    with pytest.raises(
        DataError, match=r"(?s)'12a' at train.csv, line 9.*a blank at train.csv, line 2.*2 bad rows of 4"
    ):
        job.validate(max_bad_rows=1)
    cells = [(row["rejected_file"], row["row"], row["'=cmd"], row["file"]) for row in job.rejected()]
    assert cells == [("train.csv", "9", "", "'@12a"), ("train.csv", "2", "'=1+1", "-1.5")]


def test_a_rejected_cell_with_another_separator_is_quoted(new_job):
    job = new_job({"x": ["x;=2+2", "b", "c"], "y": [None, 0, 1]})
    job.infer(label=("y",))
    job.validate(max_bad_rows=1)
    assert ',"x;=2+2",' in (job.findings / "rejected.csv").read_text()


def test_rows_that_went_missing_after_ingest_stop_the_run(new_job):
    job = new_job({"x": [1, 2]})
    job.infer()
    index = TableIndex.read(job.table)
    index.rows_read["train"] += 1
    index.write(job.table)
    with pytest.raises(DataError, match="do not add up"):
        job.validate()


def test_a_bad_cell_among_many_columns_is_found_in_its_own_column_and_row(new_job, rng):
    columns = {f"x{number}": rng.normal(size=50) for number in range(40)}
    columns["x17"][8] = INF
    job = new_job(columns | {"y": rng.normal(size=50)})
    job.infer(label=["y"])
    with pytest.raises(DataError, match=r"(?s)'x17' is infinite in 1 of 50 rows.*train.csv, line 10"):
        job.validate()
    assert [fault.column for fault in FindingsIndex.read(job.findings).faults] == ["x17"]
