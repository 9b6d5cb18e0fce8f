import numpy as np
import pyarrow as pa
import pytest

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.families.linear.kernels import BRANCHES, GROUP, KernelPlan, RandomKernels
from shapeline.components.lib.families.linear.learner import KernelLearner
from shapeline.components.lib.features.arrays import SeriesEncoder
from shapeline.components.lib.features.encoder import DataSummary, Modality
from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.row_store import RowStore, take
from shapeline.components.lib.training.training_data import Splits

SMALL = KernelLearner(kernels=384)


def fitted_map(values):
    """Give kernels on a series that varies in length, its encoder, and its prepared rows."""
    raw = tf.constant(values, tf.float32)
    series = SeriesEncoder(
        Feature(name="x", kind="number", dtype="float32", shape=(None, *raw.shape[2:])), [raw], "x", 0
    )
    rows = {"x": series.encode(raw).numpy()}
    kernel_map = RandomKernels(
        "x", series.steps, KernelPlan(groups=2, taps=9, stride=1, centred=0.5, cache_values=0), [0], lambda: rows
    )
    kernel_map.fit(rows)
    return kernel_map, series, rows


def test_columns_are_those_of_a_plain_convolution_over_the_real_steps():
    values = np.random.default_rng(0).normal(size=(6, 60, 2))
    values[0, 37:] = np.nan
    kernel_map, series, rows = fitted_map(values)
    found = kernel_map.transform(rows)[0].reshape(BRANCHES, 5, -1)
    steps = ((values - np.nanmean(values, axis=(0, 1))) / np.nanstd(values, axis=(0, 1)))[0, :37]
    inputs = np.hstack([steps, np.diff(steps, axis=0, prepend=steps[:1]) / series.steps.difference_deviation])
    for columns, dilation, channels, kernels, thresholds in zip(found, *kernel_map.state, strict=True):
        padded = np.pad(inputs[:, channels], [(4 * dilation, 4 * dilation), (0, 0)])
        outputs = np.stack([padded[start::dilation][:9].ravel() for start in range(37)]) @ kernels
        share = (outputs > thresholds).mean(axis=0)
        np.testing.assert_allclose(columns[0], share, atol=1e-5)
        np.testing.assert_allclose(columns[2], np.maximum(outputs - thresholds, 0).mean(0) / (share + 0.01), atol=1e-4)
        rivals = outputs.reshape(37, GROUP, 2)
        wins = (rivals == rivals.max(axis=1, keepdims=True)) & (rivals > 1e-3)
        np.testing.assert_allclose(columns[3] ** 2, wins.mean(axis=0).ravel(), atol=1e-5)


@pytest.mark.parametrize("values", [[[1], [2], [4]], [[1, 1, 1], [1, np.nan, np.inf]], [[np.nan, np.nan]] * 2])
def test_tiny_constant_and_empty_series_give_finite_columns(values):
    kernel_map, _, rows = fitted_map(values)
    assert np.isfinite(kernel_map.transform(rows)).all()


def test_many_or_long_rows_get_fewer_kernels_and_then_fewer_places():
    steps = fitted_map(np.ones((2, 1000)))[1].steps
    shapes = [KernelLearner().plan(steps, rows, series=1) for rows in (200, 3000, 10**6)]
    assert [(each.groups, each.stride) for each in shapes] == [(8, 1), (3, 1), (2, 8)]


def wave(random, length, is_fast):
    """Only the period tells the class: the phase is random."""
    return np.sin(np.arange(length) / (1.5 if is_fast else 2.5) + random.uniform(0, 7)) + random.normal(0, 0.3, length)


def test_several_series_and_a_column_are_learnt_and_the_export_agrees_with_training(make_records, open_data, exported):
    random = np.random.default_rng(0)
    fixed, ragged, channels_first, column = flags = random.random((4, 250)) < 0.5
    vectors = np.stack([wave(random, 64, flag) for flag in fixed]).astype(np.float32)
    vectors[random.random(vectors.shape) < 0.05] = np.nan
    columns = {
        "fixed": vectors,
        "ragged": pa.array([wave(random, random.integers(20, 50), flag).tolist() for flag in ragged]),
        "channels_first": np.array([[random.normal(size=40), wave(random, 40, flag)] for flag in channels_first]),
        "column": ["a" if flag else "b" for flag in column],
        "y": flags.T.astype(np.int64),
    }
    records, held_out = make_records(columns, "multilabel", range(4))
    with open_data(records) as data:
        member, model = exported(data, SMALL)
    logits = model.logits(held_out)
    np.testing.assert_allclose(logits, member.held_out_logits(), atol=0.02)
    assert ((logits > 0) == flags.T[-50:]).mean(axis=0).min() > 0.95
    np.testing.assert_allclose(model.logits(held_out.slice(3, 1)), logits[3:4], atol=1e-4)
    blanks = pa.table({field.name: pa.nulls(2, field.type) for field in held_out.schema})
    assert np.isfinite(model.logits(blanks)).all()


def test_a_fit_does_not_depend_on_the_fits_before_it(make_records, open_data):
    random = np.random.default_rng(0)
    flags = random.random(100) < 0.5
    records, _ = make_records(
        {"x": np.stack([wave(random, 40, flag) for flag in flags]), "y": 1.0 * flags}, "regression"
    )
    with open_data(records) as data:
        used, fresh = (SMALL.estimator(data, 0, None) for _ in range(2))
        used.fit(Splits(RowStore.of(take(data.prepared.train.whole(), slice(30))), data.prepared.held_out), Budget())
        for each in (used, fresh):
            each.fit(data.prepared, Budget())
        np.testing.assert_array_equal(used.logits(data.prepared.held_out), fresh.logits(data.prepared.held_out))


@pytest.mark.parametrize(
    ("modalities", "weight", "count"),
    [
        ((Modality.SERIES,), 0.0, 1),
        ((Modality.VECTOR, Modality.NUMBERS), 0.5, 5),
        ((Modality.EMBEDDING,), 0.5, 0),
        ((Modality.NUMBERS,), 0.5, 0),
    ],
)
def test_kernels_are_proposed_for_series_and_go_on_while_they_have_weight(proposed_by, modalities, weight, count):
    assert len(set(proposed_by(KernelLearner, DataSummary(1000, modalities, 1, 10), weight))) == count
