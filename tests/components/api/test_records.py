"""write_records and load_dataset, as a user calls them."""

import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

from shapeline.components import DataError, SpecError, load_dataset, write_records
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.describe import describe

SHARD = "train-00000-of-00001.tfrecord"


def numbers_in(folder):
    return [row["n"] for row in load_dataset(folder).as_numpy_iterator()]


def test_arrays_come_back_exactly_with_their_dtype_and_static_shape(tmp_path):
    arrays = {
        "big": np.array([16777217.0, 1700000000.123, 5e-324]),
        "tiny": np.array([1e-45, -0.0, np.inf], np.float32),
        "half": np.array([[6e-8], [65504], [0.1]], np.float16),
        "pixels": np.arange(18, dtype=np.uint8).reshape(3, 2, 3, 1),
        "flag": np.array([True, False, True]),
        "huge": np.array([2**64 - 1, 2**63, 0], np.uint64),
    }
    write_records(arrays, tmp_path, compression="gzip")
    dataset = load_dataset(tmp_path)
    assert len(dataset) == 3
    assert dataset.element_spec == {name: tf.TensorSpec(each.shape[1:], each.dtype) for name, each in arrays.items()}
    (batch,) = dataset.batch(3).as_numpy_iterator()
    assert {name: each.tobytes() for name, each in batch.items()} == {
        name: each.tobytes() for name, each in arrays.items()
    }


def test_a_value_an_empty_list_and_a_gap_stay_apart(tmp_path):
    write_records(pa.table({"c": [["x"], [], None], "c:missing": [5, None, 0]}), tmp_path)
    (batch,) = load_dataset(tmp_path, batch_size=8)
    assert batch["c"].to_list() == [[b"x"], [], []]
    assert batch["c:missing_"].numpy().tolist() == [False, False, True]
    assert batch["c:missing"].numpy().tolist() == [5, 0, 0]
    assert batch["c:missing:missing"].numpy().tolist() == [False, True, False]


def test_arrays_of_varying_length_batch_as_ragged(tmp_path):
    arrays = [np.arange(6.0).reshape(2, 3, 1), np.arange(12.0).reshape(4, 3, 1)]
    write_records({"a": arrays}, tmp_path)
    for dataset in (load_dataset(tmp_path, batch_size=2), load_dataset(tmp_path).batch(2)):
        (batch,) = dataset
        assert dataset.element_spec["a"].shape.as_list() == [None, None, 3, 1]
        assert batch["a"].to_list() == [array.tolist() for array in arrays]


@pytest.mark.parametrize(
    ("shape", "cells"),
    [
        ((2, None), [[[1], [2, 3]], [[], [4]]]),
        ((None, 2, None), [[[[1], []]], []]),
        ((None, None, 1), [[[[1], [2]], []], [[[3]]]]),
    ],
)
def test_single_rows_keep_their_fixed_dimensions(store, tmp_path, shape, cells):
    store(tmp_path, {Feature(name="x", dtype="int64", shape=shape): cells})
    dataset = load_dataset(tmp_path)
    assert tuple(dataset.element_spec["x"].shape) == shape
    assert [row["x"].to_list() for row in dataset] == cells


def test_concatenated_dataframe_keeps_every_row(tmp_path):
    days = pd.to_datetime(["1970-01-02", "2021-03-04"]).astype("datetime64[ns]")
    frame = pd.DataFrame({"Culmen Length (mm)": [1.5, np.nan], "a/b": ["x", "y"], "年齢": days})
    write_records(pd.concat([frame] * 5), tmp_path)
    dataset = load_dataset(tmp_path, batch_size=4, label=["a/b"])
    assert len(dataset) == 3
    features, labels = next(iter(dataset))
    assert labels["a/b"].numpy().tolist() == [b"x", b"y"] * 2
    assert features["Culmen Length (mm):missing"].numpy().tolist() == [False, True] * 2
    assert features["年齢"].numpy()[0] == 86_400 * 10**9


def test_our_records_are_read_as_data_by_their_manifest(tmp_path):
    write_records({"x": np.array([[0.1], [0.2]]), "n": np.array([1, 2], np.uint8)}, tmp_path)
    for path in (tmp_path, tmp_path / SHARD):
        features = [(each.name, each.dtype, each.shape) for each in describe(str(path)).features]
        assert features == [("x", "float64", (1,)), ("n", "uint8", ())]


def test_a_runs_folder_stands_for_its_records(tmp_path):
    write_records({"n": [1, 2]}, tmp_path / "records")
    assert numbers_in(tmp_path) == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "test"}, "no rows in a split 'test'"),
        ({"label": "incme"}, "did you mean 'income'"),
        ({"batch_size": 0}, "batch_size cannot be 0"),
        ({"batch_size": 2.5}, "batch_size cannot be 2.5"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, arguments, message):
    write_records({"income": [1, 2]}, tmp_path)
    with pytest.raises(SpecError, match=message):
        load_dataset(tmp_path, **arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-6] + b"\x7f" + data[-5:], "is corrupt.*record 2"),
        (lambda data: data[:-5], "is truncated.*record 2"),
        (lambda data: data[: len(data) // 2], "does not match its manifest.*bytes"),
        (lambda data: data[len(data) // 2 :] + data[: len(data) // 2], "does not match its manifest.*checksum"),
        (None, "no such file"),
    ],
)
def test_a_changed_shard_is_refused_before_any_row_is_given(tmp_path, change, message):
    write_records({"n": [1, 2]}, tmp_path)
    shard = tmp_path / SHARD
    content = shard.read_bytes()
    shard.unlink()
    if change:
        shard.write_bytes(change(content))
    with pytest.raises(DataError, match=f"(?s){SHARD}.*{message}"):
        load_dataset(tmp_path)


def test_new_records_replace_the_old(tmp_path):
    write_records({"n": [1, 2]}, tmp_path)
    before = Manifest.read(Location(tmp_path)).fingerprint
    write_records({"n": [1, 3]}, tmp_path, compression="gzip")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["manifest.json", SHARD + ".gz"]
    assert numbers_in(tmp_path) == [1, 3]
    assert Manifest.read(Location(tmp_path)).fingerprint != before


@pytest.mark.parametrize("name", ["thesis.tex", SHARD, "manifest.json"])
def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name):
        with pytest.raises((SpecError, DataError), match="not Shapeline's"):
            write_records({"n": [1]}, target)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


def test_a_failed_write_keeps_the_earlier_records(tmp_path):
    write_records({"n": [1, 2]}, tmp_path)
    code = (
        "import resource, sys; from shapeline.components import write_records;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); write_records({'n': list(range(999))}, sys.argv[1])"
    )
    stderr = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True).stderr
    assert "SpecError: Cannot write" in stderr
    assert sorted(file.name for file in tmp_path.iterdir()) == ["manifest.json", SHARD]
    assert numbers_in(tmp_path) == [1, 2]


def test_shards_of_a_killed_writer_do_not_pass_for_records(tmp_path):
    code = (
        "import os, sys; from shapeline.components.api import write_records as m; import pyarrow as pa;"
        "m.Manifest.write = lambda *_: os.kill(os.getpid(), 9);"
        "m.write_splits(m.Location(sys.argv[1]), m.Contract(features=[dict(name='n', dtype='int64')]),"
        " {'train': pa.table({'n': [1]})})"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == -signal.SIGKILL
    assert (tmp_path / SHARD).exists()
    for path in (tmp_path, tmp_path / SHARD, tmp_path / "train-*"):
        with pytest.raises(DataError, match="not complete"):
            load_dataset(path)
    write_records({"n": [2]}, tmp_path)
    assert numbers_in(tmp_path) == [2]


def test_a_rare_odd_length_is_refused_unless_declared_to_vary(tmp_path):
    rows = pa.table({"v": [[0.5] * 20] * 200 + [[0.5] * 19]})
    with pytest.raises(DataError, match="19"):
        write_records(rows, tmp_path)
    with pytest.raises(SpecError, match="did you mean 'v'"):
        write_records(rows, tmp_path, features={"v": {"shape": [None]}, "vv": {}})
    with pytest.raises(SpecError, match=r"features\.v\.size"):
        write_records(rows, tmp_path, features={"v": {"size": 3}})
    write_records(rows, tmp_path, features={"v": {"shape": [None]}})
    assert [len(row["v"]) for row in load_dataset(tmp_path)][-2:] == [20, 19]
