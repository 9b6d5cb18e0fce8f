"""The whole of a long series, text or list counts, and costs memory in proportion to its length."""

import numpy as np
import pyarrow as pa
import pytest

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.arrays import SeriesEncoder, VectorEncoder
from shapeline.components.lib.features.padding import example_parts, table_parts
from shapeline.components.lib.features.tokens import TokenEncoder
from shapeline.components.lib.records.encoder import encode_examples

NAN = np.nan


def test_a_series_that_is_longer_than_any_in_training_is_averaged_down():
    series = SeriesEncoder(Feature(name="x", dtype="float32", shape=(None,)), [tf.constant([[0.0, 1, 2]])], "x", 0)
    given = [[0, 2, 3, NAN, 7, 9, NAN], [5, NAN, 6, NAN, NAN, NAN, NAN], [NAN] * 7]
    expected = [[1, 3, 8], [5, NAN, 6], [NAN] * 3]
    np.testing.assert_array_equal(series.encode(tf.constant(given)), series.encode(tf.constant(expected)))


def test_a_series_along_the_second_axis_is_averaged_down_too():
    feature = Feature(name="x", dtype="float32", shape=(2, None))
    series = SeriesEncoder(feature, [tf.constant([[[0.0, 1], [2, 3]]])], "x", 0)
    given, expected = [[[0.0, 2, 4, 6], [1, 1, 2, 4]]], [[[1.0, 5], [1, 3]]]
    np.testing.assert_array_equal(series.encode(tf.constant(given)), series.encode(tf.constant(expected)))


def test_every_value_of_a_long_matrix_reaches_the_trees_within_its_own_channel():
    feature, sample = (
        Feature(name="x", dtype="float32", shape=(1536, 2)),
        tf.random.stateless_normal((4, 1536, 2), [0, 0]),
    )
    columns = VectorEncoder(feature, [sample], "x", 0).columns({"x": sample})
    np.testing.assert_allclose(columns, sample.numpy().swapaxes(1, 2).reshape(4, 1024, 3).mean(axis=2), atol=1e-6)


def test_a_text_that_is_too_long_loses_repeats_then_unknown_words_and_then_the_rarest():
    feature = Feature(name="x", dtype="string", kind="text")
    tokens = TokenEncoder(feature, [tf.constant(["a b c", "a b c", "a b d", "a b d", "a c"])], "x", 0)
    given = ["c c c c c c c b", "new c c other b", "a a b", "d new c b a", ""]
    expected = ["c c b", "new c b", "a a b", "c b a", ""]
    np.testing.assert_array_equal(tokens.encode(tf.constant(given)), tokens.encode(tf.constant(expected)))


@pytest.mark.parametrize(
    ("shape", "short", "long"),
    [
        ((None,), [1] * 5, [1] * 50_000),
        ((None, None), [[1], []], [[1] * 300] + [[]] * 300),
        ((2, None), None, [[1] * 9000, []]),
    ],
)
def test_one_long_row_does_not_pad_the_rows_beside_it(shape, short, long):
    feature = Feature(name="x", dtype="int64", shape=shape, has_missing=True)
    rows = pa.table({"x": [short] * 700 + [long] + [short] * 323})
    manifest = Manifest.plan(Contract(features=[feature]))
    parts = table_parts([feature], rows)
    assert pa.concat_tables(parts) == rows
    assert [len(part) for part in parts if long in part["x"].to_pylist()] == [4]
    examples = tf.constant([example for batch in encode_examples(rows, manifest) for example in batch])
    assert list(map(len, example_parts(manifest, examples))) == list(map(len, parts))


def test_a_row_that_would_be_too_large_once_padded_is_refused():
    rows = pa.table({"x": [[[1] * 10_000] + [[]] * 9999]})
    with pytest.raises(DataError, match=r"(?s)'x' is too large.*\[10000, 10000\]"):
        table_parts([Feature(name="x", dtype="int64", shape=(None, None))], rows)


def test_a_row_past_the_limit_is_warned_of(capsys):
    SeriesEncoder(Feature(name="x", dtype="float32", shape=(None,)), [tf.zeros((1, 20_000))], "x", 0)
    TokenEncoder(Feature(name="t", dtype="string", kind="text"), [tf.constant(["a " * 5000])], "t", 0)
    said = "".join(capsys.readouterr())
    assert "'x' has rows of up to 20,000 steps. Models read 16,384" in said
    assert "'t' has rows of up to 5,000 tokens. Networks and trees read 4,096" in said
