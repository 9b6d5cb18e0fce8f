"""What vectors, series and tokens offer to trees, and how an array is read as steps."""

import numpy as np
import pytest

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features import encoder_class_for

NAN = np.nan


def fitted(values, shape, kind="number", dtype="float32"):
    feature, raw = Feature(name="x", kind=kind, dtype=dtype, shape=shape), tf.constant(values)
    encoder = encoder_class_for(feature)(feature, [raw], "x", 0)
    return encoder, encoder({"x": raw})


def test_a_vector_read_as_a_series_keeps_its_shape():
    noise = np.random.default_rng(0).normal(size=(50, 40))
    values = (np.sin(np.arange(40)) * 5 + noise * np.linspace(0.1, 3, 40)).astype(np.float32) * 1e-6
    values[:, 0] = 0
    vector, prepared = fitted(values, (40,))
    steps, _ = vector.steps(prepared["x"])
    np.testing.assert_allclose(steps[:, :, 0], (values - values.mean()) / values.std(), atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "sizes", "axis"),
    [
        ((40, 3), (40, 3), 1),
        ((3, 40), (3, 40), 2),
        ((24, 40), (24, 40), 1),
        ((None, 40), (5, 40), 1),
        ((9, None), (9, 5), 2),
    ],
)
def test_time_is_the_axis_that_varies_or_is_much_longer(shape, sizes, axis):
    values = np.random.default_rng(0).normal(3, 2, (30, *sizes)).astype(np.float32)
    encoder, prepared = fitted(values, shape)
    expected = np.moveaxis(values, axis, 1)
    expected = (expected - expected.mean(axis=(0, 1))) / expected.std(axis=(0, 1))
    np.testing.assert_allclose(encoder.steps(prepared["x"])[0], expected, atol=1e-3)


def test_a_series_is_summarised_over_its_real_steps():
    values = np.array([[1, 3, NAN, 8, NAN], [NAN] * 5, [-1, -3, -8, NAN, NAN]], np.float32)
    series, prepared = fitted(values, (None,))
    columns = series.columns(prepared).numpy()
    assert columns[:, 0].tolist() == [3, 0, 3]
    mean, spread, low, high, first, last, trend, change = columns[0, 1:] * np.nanstd(values)
    np.testing.assert_allclose([mean, spread, low, high], [4, np.std([1, 3, 8]), 1, 8], rtol=1e-4)
    np.testing.assert_allclose([first, last, trend, change], [1, 8, 7 / 9, 2], rtol=1e-4)
    assert not columns[1].any()


@pytest.mark.parametrize(("shape", "width"), [((8, 6), 48), ((3000,), 1024)])
def test_a_vector_is_flattened_to_a_bounded_width(shape, width):
    vector, prepared = fitted(np.random.default_rng(0).normal(size=(5, *shape)).astype(np.float32), shape)
    columns, flat = vector.columns(prepared).numpy(), prepared["x"].numpy().reshape(5, -1)
    assert columns.shape == (5, width)
    np.testing.assert_allclose(columns[:, 0], flat[:, : round(flat.shape[1] / width)].mean(axis=1), atol=1e-6)


def test_tokens_give_their_count_and_flags_for_unknown_and_common_ones():
    tokens, prepared = fitted(["a a b", "A rare", "", "b a"], (), "text", "string")
    assert tokens.columns(prepared).numpy().tolist() == [[3, 0, 1, 1], [2, 1, 1, 0], [0, 0, 0, 0], [2, 0, 1, 1]]


@pytest.mark.parametrize(("shape", "sizes"), [((None,), (7,)), ((None, 3), (45, 3)), ((37,), (37,))])
def test_a_rows_columns_have_the_same_bits_alone_and_in_a_batch(shape, sizes):
    values = np.random.default_rng(0).integers(9, size=(101, *sizes)).astype(np.float32)
    values[::5] = 4
    encoder, prepared = fitted(values, shape)
    alone = [encoder.columns(encoder({"x": tf.constant(row[None])})) for row in values]
    np.testing.assert_array_equal(np.concatenate(alone), encoder.columns(prepared))
