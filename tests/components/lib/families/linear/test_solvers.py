"""Both solvers against scikit-learn, on dense and sparse columns with row weights."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

from shapeline.components.lib.families.linear.solvers import Dataset, Matrix, Tuned, fit_ridge, refit_lbfgs, tune_lbfgs
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.training.heads import Head


def never(share):
    return False


def problem(task, rows, columns, width, strength=2.0):
    """Give a head, rows to fit, rows to judge, and the true logits of the latter."""
    random = np.random.default_rng(0)
    x = (random.normal(size=(rows + 3000, columns)) / np.sqrt(columns)).astype(np.float32)
    x[:, columns // 2 :] *= 2 * (x[:, columns // 2 :] > 0)
    logits = x @ random.normal(size=(columns, width)) * strength - 0.5
    if task == "multiclass":
        y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1).astype(np.int32)
        mean = np.bincount(y) / len(y)
    else:
        noisy = logits + random.logistic(size=logits.shape)
        y = (noisy if task == "regression" else noisy > 0).astype(np.float32)
        mean = y.mean(axis=0)
    weights = random.uniform(0.2, 1.8, len(x)).astype(np.float32)
    train, held_out = (
        Dataset(Matrix(x[part, : columns // 2], sparse.csc_array(x[part, columns // 2 :])), y[part], weights[part])
        for part in (slice(rows), slice(rows, None))
    )
    return Head(TASKS[task], list("abc")[:width], mean, np.ones(width)), train, held_out, logits[rows:]


def whole(rows):
    return np.hstack([rows.matrix.dense, rows.matrix.sparse.toarray()]).astype(np.float64)


def loss(head, rows, logits):
    return head.loss_and_gradient(logits, rows.targets, rows.weights)[0]


@pytest.mark.parametrize(("task", "width"), [("binary", 1), ("multiclass", 3)])
def test_descent_finds_scikit_learns_logistic_regression(task, width):
    head, train, held_out, _ = problem(task, 400, 10, width)
    logits = refit_lbfgs(head, train, Tuned(0.5), never).logits(held_out.matrix)
    peer = LogisticRegression(C=2, tol=1e-8).fit(whole(train), train.targets.ravel(), train.weights)
    expected = peer.predict_proba(whole(held_out))
    found = special.expit(logits) if task == "binary" else special.softmax(logits, axis=1)
    np.testing.assert_allclose(found, expected[:, -width:], atol=0.01)


def test_ridge_chooses_and_fits_as_scikit_learns_leave_one_out_does():
    head, train, held_out, _ = problem("regression", 80, 60, 2)
    solution = fit_ridge(head, train)
    peer = RidgeCV(np.logspace(2.5, -2.5, 11)).fit(whole(train), train.targets, train.weights)
    assert solution.tuned.penalty == pytest.approx(peer.alpha_)
    expected = Ridge(peer.alpha_).fit(whole(train), train.targets, train.weights).predict(whole(held_out))
    np.testing.assert_allclose(solution.logits(held_out.matrix), expected, atol=1e-3)


@pytest.mark.parametrize(("task", "width"), [("binary", 1), ("multiclass", 3), ("multilabel", 3), ("regression", 2)])
def test_both_solvers_come_near_the_true_logits_loss(task, width):
    head, train, held_out, truth = problem(task, 800, 10, width)
    least = loss(head, held_out, truth)
    assert loss(head, held_out, tune_lbfgs(head, train, held_out, never).logits(held_out.matrix)) < 1.04 * least
    assert loss(head, held_out, fit_ridge(head, train).logits(held_out.matrix)) < 1.1 * least


@pytest.mark.parametrize(("task", "width"), [("binary", 1), ("multiclass", 3)])
def test_many_columns_of_noise_give_no_false_confidence(task, width):
    head, train, held_out, truth = problem(task, 100, 1000, width, strength=0)
    logits = fit_ridge(head, train).logits(held_out.matrix)
    assert loss(head, held_out, logits) < 1.06 * loss(head, held_out, truth)


def test_a_choice_leads_to_the_same_solution_without_the_held_out_rows():
    head, train, held_out, _ = problem("multiclass", 300, 20, 3)
    first = tune_lbfgs(head, train, held_out, never)
    again = refit_lbfgs(head, train, first.tuned, never)
    np.testing.assert_array_equal(again.logits(held_out.matrix), first.logits(held_out.matrix))
