"""Arbitrary tables, read back three ways: by our Arrow reader, our TensorFlow parser and protobuf's own parser."""

import math
import struct

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.records.container import read_blocks
from shapeline.components.lib.records.tf_parser import ExampleParser
from shapeline.components.lib.records.tf_reader import read_tables, serialized_batches
from shapeline.components.lib.records.to_arrow import described_table

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
VALUES = {
    **{name: st.integers(int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS},
    **{f"float{bits}": st.floats(width=bits, allow_subnormal=False) for bits in (16, 32, 64)},
    "bool": st.booleans(),
    "string": st.text(max_size=200),
    "bytes": st.binary(max_size=200),
    "datetime64[ms]": st.integers(-(2**62), 2**62),
}
NAMES = st.sampled_from(["x", "x:float64", "x:float64_", "x:lengths0", "x:lengths1", "a/b", "年齢", "n" * 200])


def values_of(dtype, shape):
    if not shape:
        return VALUES[dtype]
    return st.lists(values_of(dtype, shape[1:]), min_size=shape[0] or 0, max_size=3 if shape[0] is None else shape[0])


@st.composite
def tables(draw):
    rows, repeats = draw(st.integers(1, 5)), draw(st.sampled_from([1, 30]))
    columns = {}
    for name in draw(st.lists(NAMES, min_size=1, max_size=4, unique=True)):
        dtype = draw(st.sampled_from(["float64", *VALUES]))
        shape = tuple(draw(st.lists(st.sampled_from([None, 1, 2, None, 0]), max_size=3)))
        cells = draw(st.lists(values_of(dtype, shape) | st.none(), min_size=rows, max_size=rows))
        columns[Feature(name=name, dtype=dtype, shape=shape)] = cells * repeats
    return columns


def comparable(value):
    """Make NaN equal itself, -0.0 differ from 0.0, and text equal its UTF-8."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, float):
        return "nan" if math.isnan(value) else value.hex()
    return value.encode() if isinstance(value, str) else value


def flattened(value):
    return [leaf for item in value for leaf in flattened(item)] if isinstance(value, list) else [value]


def with_times_as_counts(kind):
    if pa.types.is_list(kind):
        return pa.list_(with_times_as_counts(kind.value_type))
    return pa.int64() if pa.types.is_timestamp(kind) else kind


def decoded_without_tensorflow(records, split):
    manifest = Manifest.read(records)
    blocks = (block for shard in manifest.splits[split] for block in read_blocks(records / shard.path))
    return [described_table(block, manifest) for block in blocks]


@pytest.mark.parametrize("reader", [read_tables, decoded_without_tensorflow])
@settings(max_examples=60)
@given(columns=tables(), compression=st.sampled_from(["none", "gzip"]))
def test_arrow_reader_returns_every_value(store, tmp_path_factory, reader, columns, compression):
    records, _, written = store(tmp_path_factory.mktemp("records"), columns, compression)
    read = pa.concat_tables(reader(records, "train"))
    assert read.schema == written.schema
    for feature, cells in columns.items():
        column = read[feature.name]
        assert comparable(column.cast(with_times_as_counts(column.type)).to_pylist()) == comparable(cells)


@pytest.mark.slow
@settings(max_examples=40)
@given(columns=tables(), compression=st.sampled_from(["none", "gzip"]))
def test_tensorflow_parser_returns_every_value(store, tmp_path_factory, columns, compression):
    records, manifest, _ = store(tmp_path_factory.mktemp("records"), columns, compression)
    with serialized_batches(records, manifest, "train", 1000) as batches:
        parsed = ExampleParser(manifest).columns(batches.get_single_element())
    for feature, cells in columns.items():
        values, missing = (each[feature.name] for each in parsed)
        dtype = {"bytes": "string", "datetime64[ms]": "int64"}.get(feature.dtype, feature.dtype)
        assert (values.dtype.name, tuple(values.shape[1:])) == (dtype, feature.shape)
        rows = values.to_list() if feature.is_ragged else values.numpy().tolist()
        found = [None if absent else row for row, absent in zip(rows, missing.numpy(), strict=True)]
        assert comparable(found) == comparable(cells)


@settings(max_examples=40)
@given(columns=tables())
def test_protobuf_finds_the_values_under_each_name(store, tmp_path_factory, columns):
    records, manifest, _ = store(tmp_path_factory.mktemp("records"), columns)
    file = records / manifest.splits["train"][0].path
    serialized = list(tf.data.TFRecordDataset(file.uri).as_numpy_iterator())
    examples = [tf.train.Example.FromString(record) for record in serialized]
    assert [example.ByteSize() for example in examples] == [len(record) for record in serialized]
    for feature, cells in columns.items():
        for example, cell in zip(examples, cells, strict=True):
            stored = example.features.feature
            assert (feature.name in stored) == (cell is not None)
            if cell is None:
                continue
            expected = flattened(cell)
            if feature.dtype == "float64":
                exact = stored[manifest.encodings[feature.name].exact_key].bytes_list.value
                assert b"".join(exact) == struct.pack(f"<{len(expected)}d", *expected)
            if feature.is_textual:
                kind = "bytes_list"
            elif feature.dtype.startswith("float"):
                with np.errstate(over="ignore", invalid="ignore"):
                    kind, expected = "float_list", np.array(expected).astype(np.float32).tolist()
            else:
                kind, expected = "int64_list", [value - 2**64 * (value >= 2**63) for value in expected]
            assert stored[feature.name].WhichOneof("kind") == kind
            assert comparable(list(getattr(stored[feature.name], kind).value)) == comparable(expected)
