import numpy as np
import pandas as pd
import pytest

from shapeline.components import DataError, SpecError, load_dataset, write_records

pytestmark = pytest.mark.slow


def column(folder, split, name="x"):
    return [row[name].numpy().tolist() for row in load_dataset(folder, split)]


def test_a_split_replaces_itself_and_leaves_the_others(tmp_path):
    write_records({"x": [1, 2]}, tmp_path)
    write_records({"x": [3]}, tmp_path, split="test")
    write_records({"x": [4]}, tmp_path, split="eval")
    write_records({"x": [5, 6]}, tmp_path, split="test")
    assert [column(tmp_path, split) for split in ("train", "eval", "test")] == [[1, 2], [4], [5, 6]]
    assert len(list(tmp_path.iterdir())) == 4


def test_a_split_replaces_itself_in_object_storage(gcs_bucket):
    write_records({"x": [1, 2]}, gcs_bucket.uri)
    write_records({"x": [3]}, gcs_bucket.uri, split="test")
    write_records({"x": [5, 6]}, gcs_bucket.uri, split="test")
    assert [column(gcs_bucket.uri, split) for split in ("train", "test")] == [[1, 2], [5, 6]]
    assert gcs_bucket.names() == ["manifest.json", "test-00000-of-00001.tfrecord", "train-00000-of-00001.tfrecord"]


def test_without_a_split_all_records_are_replaced_and_that_is_said(tmp_path, capsys):
    write_records({"x": [1]}, tmp_path, split="test")
    write_records({"other": [2]}, tmp_path)
    assert "'test' too" in capsys.readouterr().err
    assert not list(tmp_path.glob("test-*"))


def test_a_further_split_takes_the_types_and_shapes_of_the_first(tmp_path):
    train = {"x": [[1], [2, 3], [4, 5, 6]], "f": [0.5, 1.5, 2.5], "n": [1, 2, 3], "s": ["a", "b", "c"]}
    write_records(train, tmp_path, features={"x": {"shape": [None]}})
    test = {"s": [None, None], "n": pd.Series([7.0, np.nan]), "f": [1, 2], "x": np.array([[7, 8], [9, 10]], "int32")}
    write_records(test, tmp_path, split="test")
    assert load_dataset(tmp_path, "test").element_spec == load_dataset(tmp_path).element_spec
    expected = {"x": [[7, 8], [9, 10]], "f": [1, 2], "n:missing": [False, True], "s:missing": [True, True]}
    assert {name: column(tmp_path, "test", name) for name in expected} == expected
    assert column(tmp_path, "train") == train["x"]


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        ({"y": [[1, 2]]}, {}, DataError, "other columns"),
        ({"x": [[1, 2, 3]]}, {}, DataError, r"shape \[2\]"),
        ({"x": [["a", "b"]]}, {}, DataError, "differs"),
        ({"x": [[1.5, 2]]}, {}, DataError, "1.5"),
        ({"x": [[1, 2]]}, {"compression": "gzip"}, SpecError, "compression='none'"),
        ({"x": [[1, 2]]}, {"split": "valid"}, SpecError, "no split 'valid'"),
    ],
)
def test_a_split_that_does_not_fit_is_refused_and_nothing_is_lost(tmp_path, data, options, error, words):
    write_records({"x": [[1, 2], [3, 4]]}, tmp_path)
    write_records({"x": [[5, 6]]}, tmp_path, split="test")
    with pytest.raises(error, match=words):
        write_records(data, tmp_path, **{"split": "test"} | options)
    assert (column(tmp_path, "train"), column(tmp_path, "test")) == ([[1, 2], [3, 4]], [[5, 6]])
