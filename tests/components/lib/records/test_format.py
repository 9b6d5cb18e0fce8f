"""The format as docs/records.md gives it, seen from TensorFlow's and protobuf's side."""

import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from shapeline.components import DataError, SpecError, load_dataset
from shapeline.components.lib.artifacts.manifest import Manifest, plan_encodings
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records.shards import write_shard
from shapeline.components.lib.records.tf_parser import ExampleParser
from shapeline.components.lib.records.tf_reader import read_tables

VERSION_1 = Path(__file__).parent / "version_1"
"""Never write these files again: they stand for what users already have on disk."""
VERSION_1_COLUMNS = {
    Feature(name="count", dtype="uint64", has_missing=True): [2**64 - 1, None, 0],
    Feature(name="time", dtype="float64"): [1700000000.123, 16777217.0, -0.5],
    Feature(name="time:float64", dtype="bool"): [True, False, True],
    Feature(name="half", dtype="float16", shape=(1,)): [[0.5], [65504.0], [-2.0]],
    Feature(name="tags", dtype="string", shape=(None,), kind="category", has_missing=True): [["é"], [], None],
    Feature(name="nested", dtype="int8", shape=(None, None)): [[[1, 2], [-3]], [[]], []],
}


def parser_of(*features):
    return ExampleParser(Manifest(contract=Contract(features=features), encodings=plan_encodings(features))).columns


def test_records_of_version_1_open_without_tensorflow_ops():
    (table,) = read_tables(Location(VERSION_1), "train")
    assert table.to_pydict() == {feature.name: cells for feature, cells in VERSION_1_COLUMNS.items()}


def test_records_of_version_1_load():
    (batch,) = load_dataset(VERSION_1, batch_size=3)
    assert {
        key: value.to_list() if hasattr(value, "to_list") else value.numpy().tolist() for key, value in batch.items()
    } == {
        "count": [2**64 - 1, 0, 0],
        "count:missing": [False, True, False],
        "time": [1700000000.123, 16777217.0, -0.5],
        "time:float64": [True, False, True],
        "half": [[0.5], [65504.0], [-2.0]],
        "tags": [["é".encode()], [], []],
        "tags:missing": [False, False, True],
        "nested": [[[1, 2], [-3]], [[]], []],
    }


def test_the_same_rows_still_give_the_bytes_of_version_1(store, tmp_path):
    store(tmp_path, VERSION_1_COLUMNS)
    name = "train-00000-of-00001.tfrecord"
    assert (tmp_path / name).read_bytes() == (VERSION_1 / name).read_bytes()


def test_a_row_has_the_same_bytes_whether_or_not_its_columns_are_of_even_size(store, tmp_path):
    even = {"int8": [0, 127], "float32": [0.1, -0.0], "string": ["a", "b"], "float64": [0.1, 1e300], "bool": [True] * 2}
    even |= {"float16": [0.5, 2.0], "uint64": [128, 1], "int64": [-1, 1]}
    columns = {Feature(name=dtype, dtype=dtype): cells for dtype, cells in even.items()}
    store(tmp_path / "even", columns)
    store(tmp_path / "uneven", {feature: [*cells, None] for feature, cells in columns.items()})
    alone, beside_a_gap = (next((tmp_path / name).glob("*.tfrecord")).read_bytes() for name in ("even", "uneven"))
    assert beside_a_gap[: len(alone)] == alone


def test_a_newer_format_is_refused(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "records")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps({**manifest, "format_version": 99}))
    with pytest.raises(SpecError, match="newer Shapeline"):
        load_dataset(folder)


def test_shards_equal_those_of_tensorflows_writer(tmp_path):
    records = [b"", b"a", bytes(range(256)) * 300, b"\0\0"]
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record in records:
            writer.write(record)
    write_shard(Location(tmp_path / "plain"), [records[:1], records[1:]], "none")
    write_shard(Location(tmp_path / "packed"), [records], "gzip")
    packed = (tmp_path / "packed").read_bytes()
    assert (tmp_path / "plain").read_bytes() == gzip.decompress(packed) == (tmp_path / "theirs").read_bytes()
    assert packed[4:8] == bytes(4), "a time in the header would change the checksum on every run"


def test_plain_tensorflow_reads_features_by_their_names():
    spec = {
        "time": tf.io.FixedLenFeature([], tf.float32),
        "half": tf.io.FixedLenFeature([1], tf.float32),
        "tags": tf.io.RaggedFeature(tf.string),
        "nested": tf.io.RaggedFeature(tf.int64, partitions=[tf.io.RaggedFeature.RowLengths("nested:lengths1")]),
    }
    records = tf.data.TFRecordDataset(str(VERSION_1 / "train-00000-of-00001.tfrecord")).batch(3)
    parsed = tf.io.parse_example(records.get_single_element(), spec)
    assert parsed["time"].numpy().tolist() == np.float32([1700000000.123, 16777217.0, -0.5]).tolist()
    assert parsed["half"].numpy().tolist() == [[0.5], [65504.0], [-2.0]]
    assert parsed["tags"].to_list() == [["é".encode()], [], []]
    assert parsed["nested"].to_list() == [[[1, 2], [-3]], [[]], []]


def test_parser_takes_examples_made_by_hand(example):
    parser = parser_of(
        Feature(name="x", dtype="float64"),
        Feature(name="points", dtype="float64", shape=(None, 2)),
        Feature(name="pair", dtype="int32", shape=(2, None)),
    )
    exact = example(x=[0.1], **{"x:float64": [np.float64(0.1).tobytes()]})
    by_hand = example(x=[0.5], points=[1.0, 2.0, 3.0, 4.0], pair=[1, 2, 3, 4, 5, 6], other=[b"ignored"])
    traced = tf.function(lambda batch: [*map(dict, parser(batch))], input_signature=[tf.TensorSpec([None], tf.string)])
    values, missing = traced([by_hand, example(), exact])
    np.testing.assert_array_equal(values["x"], [0.5, np.nan, 0.1])
    assert values["points"].to_list() == [[[1, 2], [3, 4]], [], []]
    assert values["pair"].to_list() == [[[1, 2, 3], [4, 5, 6]], [[], []], [[], []]]
    assert missing["pair"].numpy().tolist() == [False, True, True]


@pytest.mark.parametrize("shape", [(2,), (None, 2), (None, None)])
def test_parser_names_the_feature_whose_values_do_not_fit(example, shape):
    parser = parser_of(Feature(name="fine", dtype="int64", shape=(2,)), Feature(name="odd", dtype="int64", shape=shape))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)does not fit.*odd.*3"):
        parser([example(fine=[1, 2]), example(fine=[1, 2], odd=[1, 2, 3])])


def test_parser_takes_an_empty_batch():
    values, _ = parser_of(*VERSION_1_COLUMNS)(tf.constant([], tf.string))
    assert [int(each.shape[0]) for each in values.values()] == [0] * len(VERSION_1_COLUMNS)


@pytest.mark.parametrize(("cells", "found"), [([[1, 2], [3]], "1 values"), ([[1, None]], "a null inside")])
def test_encoder_refuses_a_row_that_does_not_fit(store, tmp_path, cells, found):
    with pytest.raises(DataError, match=found):
        store(tmp_path, {Feature(name="v", dtype="int64", shape=(2,)): cells})


@pytest.mark.slow
def test_the_python_examples_in_the_docs_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[4] / "docs" / "records.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    steps = []
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
        steps.append(int(names["model"].optimizer.iterations))
    assert steps[:2] == [2 * 64 // 16, 4]
    np.testing.assert_array_equal([row["pixels"] for row in names["rows"]], names["pixels"])
