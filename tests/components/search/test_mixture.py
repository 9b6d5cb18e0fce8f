import functools

import numpy as np
import pytest
from sklearn.linear_model import Lasso, LogisticRegression

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.training.heads import Head
from shapeline.components.search.mixture import solve

RANDOM = np.random.default_rng(0)
MEMBERS = RANDOM.normal(size=(4, 300, 1))
TARGET = 0.8 * MEMBERS[0] - 0.5 * MEMBERS[1] + 0.05 * MEMBERS[2] + 0.3 + 0.1 * RANDOM.normal(size=(300, 1))


def head_of(task, width):
    names = list(map(str, range(2 if task == "binary" else width)))
    return Head(TASKS[task], names, np.zeros(len(names)), np.ones(len(names)))


def loss_of(task, targets):
    head = head_of(task, targets.shape[-1])
    return functools.partial(head.loss_and_gradient, targets=targets, weights=np.ones(len(targets)))


def test_a_regression_mixture_is_the_lasso():
    mixture = solve(MEMBERS, loss_of("regression", TARGET), [0.2] * 4, "scalar", with_bias=True)
    # scikit-learn halves the squared error, and so the penalty.
    lasso = Lasso(alpha=0.1, tol=1e-10).fit(MEMBERS[..., 0].T, TARGET[:, 0])
    np.testing.assert_allclose([*mixture.weights, *mixture.bias], [*lasso.coef_, lasso.intercept_], atol=1e-5)
    assert mixture.weights[2:].tolist() == [0, 0]
    assert mixture.penalty == pytest.approx(0.2 * np.abs(lasso.coef_).sum(), abs=1e-5)


def test_unsigned_weights_are_the_positive_lasso():
    mixture = solve(MEMBERS, loss_of("regression", TARGET), [0.02] * 4, "scalar", with_bias=True, signed=False)
    lasso = Lasso(alpha=0.01, positive=True, tol=1e-10).fit(MEMBERS[..., 0].T, TARGET[:, 0])
    np.testing.assert_allclose(mixture.weights, lasso.coef_, atol=1e-5)


def test_a_binary_mixture_with_no_penalty_is_logistic_regression():
    labels = (TARGET + RANDOM.normal(size=TARGET.shape) > 0).astype(float)
    mixture = solve(MEMBERS, loss_of("binary", labels), [0] * 4, "scalar", with_bias=False)
    reference = LogisticRegression(C=1e12, fit_intercept=False, tol=1e-10).fit(MEMBERS[..., 0].T, labels[:, 0])
    np.testing.assert_allclose(mixture.weights, reference.coef_[0], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "truth"),
    [("vector", np.array([[2, -1.0], [0.5, 0]])), ("matrix", np.array([[[0, 1.0], [2, 0]], [[1, 1], [0, -1]]]))],
)
def test_vector_and_matrix_weights_are_recovered(kind, truth):
    members = RANDOM.normal(size=(2, 100, 2))
    target = sum(
        each @ weight if kind == "matrix" else each * weight for each, weight in zip(members, truth, strict=True)
    )
    np.testing.assert_allclose(
        solve(members, loss_of("regression", target), [0, 0], kind, False).weights, truth, atol=1e-4
    )


def test_the_plain_mean_learns_only_its_bias():
    mixture = solve(MEMBERS, loss_of("regression", TARGET), [0.2] * 4, "mean", with_bias=True)
    assert mixture.weights.tolist() == [0.25] * 4
    assert mixture.bias[0] == pytest.approx((TARGET - MEMBERS.mean(axis=0)).mean(), abs=1e-5)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
def test_the_solver_and_training_use_one_loss(task):
    head, weights = head_of(task, 3), RANDOM.random(20)
    logits = tf.constant(RANDOM.normal(size=(20, head.width)))
    targets = RANDOM.integers(3, size=20) if task == "multiclass" else RANDOM.integers(2, size=logits.shape) * 1.0
    with tf.GradientTape() as tape:
        tape.watch(logits)
        expected = tf.reduce_sum(head.row_losses(logits, targets) * weights) / weights.sum()
    loss, slope = head.loss_and_gradient(logits.numpy(), targets, weights)
    assert loss == pytest.approx(float(expected))
    np.testing.assert_allclose(slope, tape.gradient(expected, logits), atol=1e-9)
