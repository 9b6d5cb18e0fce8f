"""Boosted trees, and their agreement with the library that trained them."""

import threading

import numpy as np
import pyarrow as pa
import pytest

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.families.trees import columns
from shapeline.components.lib.families.trees.design import TreeDesign
from shapeline.components.lib.families.trees.learner import TreesLearner, TreesModule
from shapeline.components.lib.training.estimator import Budget, StopCause, TrainingFailed
from shapeline.components.lib.training.forests import (
    MAX_DEPTH,
    LeafwiseForest,
    LeafwiseModule,
    SymmetricForest,
    SymmetricModule,
)
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, RowStore, take
from shapeline.components.lib.training.target_encoding import encoded_targets, fit_target_encoding, look_up
from shapeline.components.lib.training.training_data import Splits

QUICK = TreeDesign(depth=4, duration=0.15, levels=True)
LEAFWISE = TreeDesign(leaves=31, penalty=0.1, duration=0.15, levels=True, arithmetic=True, crosses=True)
both_shapes = pytest.mark.parametrize("design", [QUICK, LEAFWISE], ids=lambda design: design.name)
RANDOM = np.random.default_rng(0)
X, GAP, SHOP = RANDOM.normal(size=600), RANDOM.random(600) < 0.3, RANDOM.integers(40, size=600)
FEATURES = {
    "x": X,
    "sometimes": pa.array(RANDOM.integers(5, size=600).astype(float), mask=GAP),
    "shop": pa.array([f"shop {each}" for each in SHOP], mask=RANDOM.random(600) < 0.05),
}
SCORE = (X > 0) + 2.0 * GAP + 2 * (SHOP % 2)
TASKS = {
    "binary": ({"y": (SCORE > 2).astype(int)}, "binary", [0, 1]),
    # No train row has the class 3.
    "multiclass": ({"y": (SCORE // 2).astype(int)}, "multiclass", range(4)),
    "regression": ({"y": SCORE}, "regression", ()),
    "two targets": ({"y": SCORE, "z": 5.0 * GAP}, "regression", ()),
    "multilabel": ({"y": GAP.astype(int), "z": SHOP % 2}, "multilabel", ["y", "z"]),
}


def loss_of(data, logits, rows):
    return data.head.loss_and_gradient(logits, rows[TARGET], rows[WEIGHT])[0]


@pytest.fixture(scope="module")
def binary(make_records, open_data):
    labels, task, classes = TASKS["binary"]
    with open_data(make_records(FEATURES | labels, task, classes, kinds={"shop": "category"})[0]) as data:
        yield data


def assert_tensorflow_agrees(design, data, estimator):
    rows = data.prepared.held_out
    module = tf.function(TreesModule(design, data.preprocessor, estimator.state()).__call__, autograph=False)
    traced = module.get_concrete_function(data.preprocessor.specs)
    for part in (slice(None), slice(1), slice(5, 18), slice(0)):
        ours = traced({key: tf.constant(rows[key][part]) for key in data.preprocessor.specs})
        np.testing.assert_allclose(ours, estimator.logits(rows)[part], atol=1e-5)


@both_shapes
@pytest.mark.parametrize("name", TASKS)
def test_trees_learn_from_gaps_and_categories_and_tensorflow_agrees(design, name, make_records, open_data):
    labels, task, classes = TASKS[name]
    records, _ = make_records(FEATURES | labels, task, classes, tuple(labels), kinds={"shop": "category"})
    with open_data(records) as data:
        estimator, rows = TreesLearner(design).estimator(data, 0, None), data.prepared.held_out
        outcome = estimator.fit(data.prepared, Budget())
        assert_tensorflow_agrees(design, data, estimator)
        loss = loss_of(data, estimator.logits(rows), rows)
        assert loss < 0.4 * loss_of(data, np.tile(data.head.prior_logits(), (120, 1)), rows)
        assert outcome.history.eval_loss[outcome.history.best_epoch - 1] == pytest.approx(loss, rel=1e-3)


def test_multi_label_trees_stop_by_the_true_loss_when_held_out_weights_are_below_1(make_records, open_data):
    labels, task, classes = TASKS["multilabel"]
    weights = {"w": np.where(np.arange(600) < 10, 2.0, 1.0)}
    records, _ = make_records(FEATURES | labels | weights, task, classes, tuple(labels), "w", {"shop": "category"})
    with open_data(records) as data:
        estimator, rows = TreesLearner(QUICK).estimator(data, 0, None), data.prepared.held_out
        history = estimator.fit(data.prepared, Budget()).history
        assert rows[WEIGHT].max() < 1
        assert min(history.eval_loss) == pytest.approx(loss_of(data, estimator.logits(rows), rows), rel=1e-3)


@both_shapes
def test_of_a_wide_table_trees_keep_the_columns_that_matter(design, make_records, open_data, monkeypatch):
    monkeypatch.setattr(columns, "MIN_SELECTED", 4)
    table = {f"x{index:02}": values for index, values in enumerate(np.random.default_rng(2).normal(size=(30, 600)))}
    records, _ = make_records(table | {"y": 2.0 * (table["x07"] > 0) + (table["x28"] > 0)}, "regression", ())
    with open_data(records) as data:
        estimator, rows = TreesLearner(design).estimator(data, 0, None), data.prepared.held_out
        estimator.fit(data.prepared, Budget())
        _, _, kept, *_ = estimator.state()
        assert len(kept) == 480 // 50
        assert {7, 28} < set(kept)
        assert loss_of(data, estimator.logits(rows), rows) < 0.1
        assert_tensorflow_agrees(design, data, estimator)


@pytest.mark.parametrize("width", [1, 3])
def test_leafwise_trees_give_xgboosts_values_on_either_side_of_each_threshold(width):
    import xgboost

    random = np.random.default_rng(3)
    # Whole numbers give a condition of 0.
    values = np.c_[random.normal(size=(2000, 2)), random.integers(-1, 2, 2000)].astype(np.float32)
    targets = np.exp(values) @ random.random((3, width)) / 9
    options = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 31, "base_score": 2, "nthread": 1}
    booster = xgboost.train(options, xgboost.DMatrix(values, targets), 30)
    forest = LeafwiseForest.from_xgboost(booster.save_raw("json"), np.full(width, 2))
    assert forest.leaves.shape == (30 * width, 32, width)
    edges = forest.thresholds[np.abs(forest.thresholds) > 1e-30]
    near = random.choice(np.concatenate([edges, np.nextafter(edges, np.float32(9))]), size=(5000, 3))
    near[::2, 2] = 0
    module, expected = LeafwiseModule(forest), booster.inplace_predict(near, strict_shape=True)
    for rows in (0, 1, 9, 64, 65, 1024, 1025, 5000):
        np.testing.assert_allclose(module(tf.constant(near[:rows])), expected[:rows], atol=1e-5)


def test_leafwise_trees_on_rows_that_are_all_alike_give_a_constant(binary):
    alike, held_out = take(binary.prepared.train.whole(), np.zeros(20, int)), binary.prepared.held_out
    plain = TreeDesign(leaves=31, duration=0.15)
    estimator = TreesLearner(plain).estimator(binary, 0, None)
    estimator.fit(Splits(RowStore.of(alike), held_out), Budget())
    assert np.ptp(estimator.logits(held_out)) == 0
    assert_tensorflow_agrees(plain, binary, estimator)


def test_a_forest_of_the_deepest_trees_gives_what_walking_them_gives():
    random, count = np.random.default_rng(1), 300
    forest = SymmetricForest(
        columns=random.integers(5, size=50).astype(np.int32),
        thresholds=random.normal(size=50).astype(np.float32) - 1,
        levels=random.integers(50, size=(MAX_DEPTH, count)).astype(np.int32),
        leaves=random.normal(0, 0.05, size=(count, 2**MAX_DEPTH, 2)).astype(np.float32),
        bias=np.float32([1, -1]),
    )
    values = random.normal(size=(1003, 5)).astype(np.float32)
    expected = np.tile(forest.bias.astype(float), (len(values), 1))
    for tree in range(count):
        leaf = 0
        for comparison in forest.levels[:, tree]:
            leaf = 2 * leaf + (values[:, forest.columns[comparison]] > forest.thresholds[comparison])
        expected += forest.leaves[tree, leaf]
    np.testing.assert_allclose(SymmetricModule(forest)(tf.constant(values)), expected, atol=1e-5)


def test_a_categorys_mean_never_holds_the_rows_own_label():
    coins, ids = np.random.default_rng(0).integers(2, size=(2000, 1)).astype(float), np.arange(2000)[:, None] // 2
    table, starts, own = fit_target_encoding(ids, encoded_targets(coins, np.ones(2000)), np.ones(2000), seed=0)
    assert abs(np.corrcoef(own[:, 0], coins[:, 0])[0, 1]) < 0.07
    assert np.corrcoef(look_up(ids.astype(np.int32), table, starts)[:, 0], coins[:, 0])[0, 1] > 0.6
    assert look_up(np.int32([[5000]]), table, starts) == 0


@both_shapes
def test_rows_of_no_weight_teach_nothing(design, binary):
    rows = binary.prepared.train.whole()
    flipped = rows | {TARGET: 1 - rows[TARGET], WEIGHT: 0 * rows[WEIGHT]}
    estimator, held_out = TreesLearner(design).estimator(binary, 0, None), binary.prepared.held_out
    estimator.fit(Splits(binary.prepared.train.extended(flipped), held_out), Budget())
    assert loss_of(binary, estimator.logits(held_out), held_out) < 0.25


@both_shapes
def test_rows_of_little_weight_teach_little(design, binary):
    rows, held_out = binary.prepared.train.whole(), binary.prepared.held_out
    flipped = rows | {TARGET: 1 - rows[TARGET], WEIGHT: rows[WEIGHT] / 100}
    estimator = TreesLearner(design).estimator(binary, 0, None)
    estimator.fit(Splits(binary.prepared.train.extended(flipped), held_out), Budget())
    assert loss_of(binary, estimator.logits(held_out), held_out) < 0.25
    assert_tensorflow_agrees(design, binary, estimator)


def test_of_too_many_rows_trees_take_a_sample_and_say_so(binary, monkeypatch):
    monkeypatch.setattr(columns, "MAX_ROWS", 200)
    rows = binary.prepared.train.whole()
    buckets = [lambda part=part: take(rows, part) for part in (slice(240), slice(240, None))]
    splits = Splits(RowStore(buckets, 480), binary.prepared.held_out)
    reason = TreesLearner(QUICK).estimator(binary, 0, None).fit(splits, Budget()).history.stop_reason
    assert int(reason.partition("a sample of ")[2].removesuffix(" of 480 rows")) == pytest.approx(200, abs=30)


@both_shapes
def test_a_refit_grows_more_trees_and_ignores_the_held_out_rows(design, binary):
    learner = TreesLearner(design)
    first = learner.estimator(binary, 0, None).fit(binary.prepared, Budget())
    misleading = binary.prepared.held_out | {TARGET: 1 - binary.prepared.held_out[TARGET]}
    again = learner.for_refit(first).estimator(binary, 0, None).fit(Splits(binary.prepared.train, misleading), Budget())
    assert again.chosen["trees"] == round(1.15 * first.chosen["trees"])


@both_shapes
def test_the_clock_and_ctrl_c_stop_a_fit(design, binary):
    estimator, cancelled = TreesLearner(design).estimator(binary, 0, None), threading.Event()
    outcome = estimator.fit(binary.prepared, Budget(seconds=0))
    assert (outcome.stop_cause, outcome.history.steps) == (StopCause.TIME_LIMIT, 1)
    assert 1 <= outcome.chosen["trees"] <= outcome.history.steps
    cancelled.set()
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(binary.prepared, Budget(cancelled=cancelled))


def test_rows_that_are_all_alike_fail_this_candidate_alone(binary):
    alike = take(binary.prepared.train.whole(), np.zeros(20, int))
    with pytest.raises(TrainingFailed, match="Trees could not be fitted"):
        TreesLearner(QUICK).estimator(binary, 0, None).fit(Splits(RowStore.of(alike), alike), Budget())
