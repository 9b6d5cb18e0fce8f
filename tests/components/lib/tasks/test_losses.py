"""What every loss must do."""

import subprocess
import sys

import catboost
import numpy as np
import pytest
import tensorflow as tf
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.training.heads import Head

ROWS = 300
FEATURES = np.random.default_rng(0).normal(size=(ROWS, 2))
# Whole, since CatBoost rounds each weight down in the total that it divides its multi-label loss by.
WEIGHTS = np.random.default_rng(1).integers(1, 4, ROWS).astype(float)


def fitted(name, outputs):
    """Give a head, and targets that follow the first feature."""
    task = TASKS[name]
    signal = FEATURES[:, :1] + np.random.default_rng(2).normal(size=(ROWS, outputs))
    if task.is_single_label:
        labels = np.digitize(signal[:, 0], [0.5, 1.5][: outputs - 1])
    else:
        labels = (signal > 0.5).astype(float) if task.is_classification else np.exp(signal / 2)
    names = tuple("abc"[:outputs])
    features = tuple(Feature(name=name, dtype="float64") for name in ("x", *names))
    contract = Contract(features=features, labels=names, task=task.name, classes=names)
    head = Head.fit(contract, [(labels, WEIGHTS)], None)
    return head, head.targets(labels)


def mean_loss(head, logits, targets):
    return head.loss_and_gradient(logits.reshape(ROWS, -1), targets, WEIGHTS)[0]


CASES = [("binary", 2), ("multiclass", 3), ("multilabel", 3), ("regression", 1), ("regression", 3)]


@pytest.mark.parametrize(("task", "outputs"), CASES)
def test_the_prior_is_the_best_constant_and_predicts_the_labels_mean(task, outputs):
    head, targets = fitted(task, outputs)
    prior = np.tile(head.prior_logits(), (ROWS, 1))

    loss, gradient = head.loss_and_gradient(prior, targets, WEIGHTS)

    assert gradient.sum(axis=0) == pytest.approx(0, abs=1e-6)
    assert loss == pytest.approx(head.loss.baseline_loss(head.mean))
    assert head.outputs(tf.constant(prior)).numpy()[0] == pytest.approx(head.mean)


@pytest.mark.parametrize(("task", "outputs"), CASES)
def test_catboost_minimises_the_same_loss(task, outputs):
    head, targets = fitted(task, outputs)
    name, pool = head.loss.catboost_name(head.width), catboost.Pool(FEATURES, targets.squeeze(), weight=WEIGHTS)
    model = catboost.CatBoost({"loss_function": name, "iterations": 3, "verbose": 0, "allow_writing_files": False})

    reported = model.fit(pool, eval_set=pool).get_evals_result()["validation"][name][-1]

    logits = model.predict(FEATURES, prediction_type="RawFormulaVal")
    assert head.loss.from_catboost(reported, head.width) == pytest.approx(mean_loss(head, logits, targets), rel=1e-5)


@pytest.mark.parametrize(("task", "outputs"), [("binary", 2), ("regression", 1)])
def test_scikit_learn_minimises_the_same_loss(task, outputs):
    head, targets = fitted(task, outputs)
    is_classifier, labels = head.task.is_classification, targets[:, 0]
    booster = HistGradientBoostingClassifier if is_classifier else HistGradientBoostingRegressor
    model = booster(loss=head.loss.scikit_learn_name, max_iter=3, early_stopping=True, validation_fraction=None)

    reported = -model.fit(FEATURES, labels, WEIGHTS).train_score_[-1]

    logits = model.decision_function(FEATURES) if is_classifier else head.loss.link(model.predict(FEATURES))
    assert head.loss.from_scikit_learn(reported) == pytest.approx(mean_loss(head, logits, targets), rel=1e-5)


def test_tasks_load_without_tensorflow():
    script = "import sys, shapeline.components.lib.tasks; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
