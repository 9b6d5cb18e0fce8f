"""What every loss must do."""

import subprocess
import sys
from functools import partial

import catboost
import numpy as np
import pytest
import tensorflow as tf
import xgboost
from sklearn import metrics

from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.row_store import TARGET, WEIGHT

ROWS = 300
FEATURES = np.random.default_rng(0).normal(size=(ROWS, 2))
# Whole, since CatBoost rounds each weight down in the total that it divides its multi-label loss by.
WEIGHTS = np.random.default_rng(1).integers(1, 4, ROWS).astype(float)


def fitted(name, outputs, loss=None):
    """Give a head, and targets that follow the first feature."""
    task = TASKS[name]
    signal = FEATURES[:, :1] + np.random.default_rng(2).normal(size=(ROWS, outputs))
    if task.is_single_label:
        labels = np.digitize(signal[:, 0], [0.5, 1.5][: outputs - 1])
    else:
        labels = (signal > 0.5).astype(float) if task.is_classification else np.exp(signal / 2)
    names = tuple("abc"[:outputs])
    features = tuple(Feature(name=name, dtype="float64") for name in ("x", *names))
    contract = Contract(features=features, labels=names, task=task.name, loss=loss, classes=names)
    head = Head.fit(contract, [(labels, WEIGHTS)], None)
    return head, head.targets(labels)


def mean_loss(head, logits, targets):
    return head.loss_and_gradient(logits.reshape(ROWS, -1), targets, WEIGHTS)[0]


CASES = [("binary", 2), ("multiclass", 3), ("multilabel", 3), ("regression", 1), ("regression", 3)]
SCIKIT_LEARNS = [
    ("poisson", metrics.mean_poisson_deviance),
    ("tweedie", partial(metrics.mean_tweedie_deviance, power=1.5)),
    ("mae", metrics.mean_absolute_error),
    ({"quantile": 0.9}, partial(metrics.mean_pinball_loss, alpha=0.9)),
]
CHOSEN = [("regression", 1, loss) for loss, _ in SCIKIT_LEARNS]


def from_library(head, targets, converted):
    return head.loss_scale * (converted + np.average(head.loss.omitted_terms(targets), weights=WEIGHTS))


@pytest.mark.parametrize(("task", "outputs"), CASES)
def test_the_prior_is_the_best_constant_and_predicts_the_labels_mean(task, outputs):
    head, targets = fitted(task, outputs)
    prior = np.tile(head.prior_logits(), (ROWS, 1))

    loss, gradient = head.loss_and_gradient(prior, targets, WEIGHTS)

    assert gradient.sum(axis=0) == pytest.approx(0, abs=1e-6)
    assert loss == pytest.approx(head.loss.baseline_loss(head.mean))
    assert head.outputs(tf.constant(prior)).numpy()[0] == pytest.approx(head.mean)


@pytest.mark.parametrize(("loss", "scikit_learns"), SCIKIT_LEARNS)
def test_a_chosen_loss_is_scikit_learns_as_a_share_of_the_best_constants(loss, scikit_learns):
    head, targets = fitted("regression", 1, loss)
    logits, labels = 0.3 * FEATURES[:, :1], head.labels(targets)[:, 0]
    guess, predicted = (head.outputs(tf.constant(each)).numpy()[:, 0] for each in (0 * logits, logits))
    guessed, own, *nearby = (
        scikit_learns(labels, each, sample_weight=WEIGHTS) for each in (guess, predicted, guess * 0.99, guess * 1.01)
    )

    assert guessed < min(nearby)
    assert mean_loss(head, logits, targets) == pytest.approx(own / guessed, rel=1e-3)


@pytest.mark.parametrize("loss", [loss for loss, _ in SCIKIT_LEARNS])
def test_a_chosen_loss_has_one_finite_value_and_gradient_in_numpy_and_tensorflow_even_far_out(loss):
    head, targets = fitted("regression", 2, loss)
    targets[::3], values = 0, FEATURES.astype(np.float32)
    values[:4] = [[1e4, -1e4], [-1e4, 1e4], [50, -50], [-50, 50]]
    logits = tf.Variable(values)
    with tf.GradientTape() as tape:
        losses = head.loss.row_losses(logits, tf.constant(targets))

    expected, gradient = head.loss.row_losses_and_gradient(values.astype(float), targets)

    assert np.isfinite(expected).all() and (expected >= 0).all()
    np.testing.assert_allclose(losses, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(tape.gradient(losses, logits), gradient, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_log_link_predicts_above_0_and_at_most_ten_times_the_largest_label(loss):
    head, targets = fitted("regression", 1, loss)
    low, high = head.outputs(tf.constant([[-1e30], [1e30]])).numpy().ravel()
    assert low > 0
    assert high == pytest.approx(10 * head.labels(targets).max())


@pytest.mark.parametrize(("task", "outputs", "loss"), [*((*case, None) for case in CASES), *CHOSEN])
def test_catboost_minimises_the_same_loss(task, outputs, loss):
    head, targets = fitted(task, outputs, loss)
    name, pool = head.loss.catboost_name(head.width), catboost.Pool(FEATURES, targets.squeeze(), weight=WEIGHTS)
    model = catboost.CatBoost({"loss_function": name, "iterations": 3, "verbose": 0, "allow_writing_files": False})

    reported = model.fit(pool, eval_set=pool).get_evals_result()["validation"][name][-1]

    logits = model.predict(FEATURES, prediction_type="RawFormulaVal")
    converted = from_library(head, targets, head.loss.from_catboost(reported, head.width))
    assert converted == pytest.approx(mean_loss(head, logits, targets), rel=1e-5)


@pytest.mark.parametrize(("task", "outputs", "loss"), [*((*case, None) for case in CASES), *CHOSEN])
def test_xgboost_minimises_the_same_loss(task, outputs, loss):
    head, targets = fitted(task, outputs, loss)
    # With nothing to split on it finds the best constant, from any start.
    rows = xgboost.DMatrix(np.zeros((ROWS, 1)), targets, weight=WEIGHTS, base_margin=np.ones((ROWS, head.width)))

    booster = xgboost.train(head.loss.xgboost_options(head.width) | {"reg_lambda": 0, "nthread": 1}, rows, 60)

    logits = booster.predict(rows, output_margin=True)
    assert mean_loss(head, logits, targets) == pytest.approx(head.prior_loss({TARGET: targets, WEIGHT: WEIGHTS}), 1e-3)


def test_tasks_load_without_tensorflow():
    script = "import sys, shapeline.components.lib.tasks; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
