"""Fitting a linear model's coefficients, tuning its L2 penalty, and calibrating its scores as logits.

Few rows with many columns get ridge regression, and the rest get L-BFGS on the head's own loss.
"""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, optimize, sparse

from shapeline.components.lib.training.heads import Head

_RIDGE_PENALTIES = np.logspace(2.5, -2.5, 11)
_LBFGS_PENALTIES = [256, 32, 4, 0.5, 0.06, 0.008, 0.001]
_MAX_CALIBRATED_PENALTY = 4
"""Stronger penalties only shrink the logits, which calibration does as well."""
_WORK_PER_PENALTY = 2e9
"""Each penalty is warm-started from the last, so a large problem needs few steps for each."""
_MIN_STEPS, _MAX_STEPS = 6, 50
_LBFGS_MEMORY = 5
_TOLERANCE = 1e-5
_MIN_IMPROVEMENT = 3e-3

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
MustStop = Callable[[float], bool]
"""Gets the share of the work that is done, and tells whether time is up."""


@dataclass(frozen=True)
class Matrix:
    """Float32 rows, with the dense columns first and then the sparse ones."""

    dense: np.ndarray
    sparse: sparse.sparray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.dense.shape[1] + self.sparse.shape[1]

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        split = self.dense.shape[1]
        return self.dense @ coefficients[:split] + self.sparse @ coefficients[split:]

    def transposed_times(self, by_row: np.ndarray) -> np.ndarray:
        by_row = by_row.astype(np.float32)
        return np.concatenate([(by_row.T @ self.dense).T, self.sparse.T @ by_row])

    def sums_of_squares(self, weights: np.ndarray) -> np.ndarray:
        of_dense = np.einsum("r,rc,rc->c", weights, self.dense, self.dense)
        return np.concatenate([of_dense, self.sparse.power(2).T @ weights])

    def gram(self) -> np.ndarray:
        return self.dense @ self.dense.T + (self.sparse @ self.sparse.T).toarray()


@dataclass(frozen=True)
class Dataset:
    """Rows with their targets and weights, as the head's loss takes them."""

    matrix: Matrix
    targets: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Tuned:
    """The hyperparameters, tuned on rows that the coefficients never saw."""

    penalty: float
    """The L2 penalty. Times half the squared coefficients, it is added to the sum of the rows' losses."""
    scale: float = 1.0
    """Multiplies the logits' distance from the prior: an inverse temperature."""
    prior_scale: float = 1.0
    leave_one_out: bool = False
    """Whether those rows were the train rows, each left out in turn."""

    @classmethod
    def from_outcome(cls, chosen: Mapping[str, float]) -> Self:
        return cls(chosen["penalty"], chosen["scale"], chosen["prior_scale"], bool(chosen["leave_one_out"]))


@dataclass(frozen=True)
class Solution:
    coefficients: np.ndarray
    bias: np.ndarray
    tuned: Tuned

    def logits(self, matrix: Matrix) -> np.ndarray:
        return (matrix.times(self.coefficients) + self.bias).astype(np.float32)


def _calibrate(head: Head, scores: np.ndarray, rows: Dataset, tuned: Tuned) -> tuple[float, Tuned]:
    """Fit the scales of held-out scores and of the prior, since AdaNet mixes members by their loss. Also return it."""
    if not head.task.is_classification:
        return head.loss_and_gradient(scores, rows.targets, rows.weights)[0], tuned
    scores, prior = scores.astype(np.float64), head.prior_logits()
    # As Platt's smoothed labels do, this keeps a few separable rows from sending the scale to infinity.
    smoothing = 0.5 * head.loss.margins(scores).mean() / len(scores)

    def objective(scales: np.ndarray) -> tuple[float, np.ndarray]:
        scale, prior_scale = scales
        loss, gradient = head.loss_and_gradient(scale * scores + prior_scale * prior, rows.targets, rows.weights)
        shrinkage = (prior_scale - 1) / len(scores)
        by_scale = [np.vdot(gradient, scores) + smoothing, gradient.sum(axis=0) @ prior + shrinkage]
        return loss + smoothing * scale + shrinkage * (prior_scale - 1) / 2, np.array(by_scale)

    best = optimize.minimize(objective, [1, 1], jac=True, bounds=[(0, 100), (0, 10)], options={"ftol": 1e-6})
    return best.fun, replace(tuned, scale=float(best.x[0]), prior_scale=float(best.x[1]))


def _calibrated(head: Head, coefficients: np.ndarray, bias: np.ndarray, tuned: Tuned) -> Solution:
    """Turn the coefficients and the bias that give scores into those that give logits."""
    bias = tuned.scale * bias + tuned.prior_scale * head.prior_logits()
    return Solution((tuned.scale * coefficients).astype(np.float32), bias.astype(np.float32), tuned)


def fit_ridge(head: Head, train: Dataset) -> Solution:
    """Fit ridge regression, tuned and calibrated on its own leave-one-out predictions.

    These have a closed form for every penalty, and judge far better than a few dozen held-out rows can. For classes
    this is the prevalidated ridge of Dempster, Webb and Schmidt. scikit-learn's RidgeCV gives the same result, but
    takes a single matrix, and is 20 times slower on dense columns that a few sparse ones make it store as sparse.
    """
    weights = train.weights.astype(np.float64)
    shares, root_weights = weights / weights.sum(), np.sqrt(weights)[:, None]
    targets = head.loss.target_matrix(train.targets, head.width)
    mean = shares @ targets
    gram = train.matrix.gram().astype(np.float64)
    with_mean_row = gram @ shares
    gram += shares @ with_mean_row - with_mean_row - with_mean_row[:, None]
    eigenvalues, vectors = linalg.eigh(root_weights * gram * root_weights.T, overwrite_a=True, driver="evd")
    eigenvalues, squares = np.maximum(eigenvalues, 0), np.square(vectors)
    rotated_targets = vectors.T @ (root_weights * (targets - mean))
    # Calibration adds the prior, which stands for the targets' mean. Least squares is not calibrated.
    offset = mean if head.loss.is_least_squares else np.zeros(head.width)

    def dual_coefficients(penalty: float) -> np.ndarray:
        return vectors @ (rotated_targets / (eigenvalues + penalty)[:, None])

    def leave_one_out(penalty: float) -> tuple[float, Tuned]:
        one_minus_leverage = np.maximum(squares @ (penalty / (eigenvalues + penalty)) - shares, 1e-12)
        predictions = targets - penalty * dual_coefficients(penalty) / root_weights / one_minus_leverage[:, None]
        return _calibrate(head, predictions - mean + offset, train, Tuned(float(penalty), leave_one_out=True))

    _, tuned = min(map(leave_one_out, _RIDGE_PENALTIES), key=lambda result: result[0])
    duals = root_weights * dual_coefficients(tuned.penalty)
    coefficients = train.matrix.transposed_times(duals - np.outer(shares, duals.sum(axis=0)))
    return _calibrated(head, coefficients, offset - shares @ train.matrix.times(coefficients), tuned)


def _lbfgs(objective: Objective, point: np.ndarray, curvature: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the iterates of L-BFGS, preconditioned by an estimate of the Hessian's diagonal, until they converge.

    SciPy's works in float64, and on millions of coefficients takes 2.5 times the time and 3 times the memory.
    """
    value, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray, np.floating]] = deque(maxlen=_LBFGS_MEMORY)
    scale = 1.0
    while True:
        # The two-loop recursion.
        direction, alphas = -gradient, []
        for step, gradient_change, product in reversed(history):
            alphas.append(np.vdot(step, direction) / product)
            direction -= alphas[-1] * gradient_change
        direction *= scale / curvature
        for step, gradient_change, product in history:
            direction += (alphas.pop() - np.vdot(gradient_change, direction) / product) * step
        # A backtracking line search.
        for _ in range(12):
            slope = float(np.vdot(gradient, direction))
            new_value, new_gradient = objective(new_point := point + direction)
            if slope >= 0 or new_value <= value + 1e-4 * slope:
                break
            direction *= max(0.1, slope / 2 / (value + slope - new_value))
        if not new_value < value:
            return
        yield new_point
        gradient_change = new_gradient - gradient
        if value - new_value < _TOLERANCE * value or (product := np.vdot(direction, gradient_change)) <= 0:
            return
        history.append((direction, gradient_change, product))
        scale = float(product / np.vdot(gradient_change, gradient_change / curvature))
        point, value, gradient = new_point, new_value, new_gradient


def _steps_per_penalty(matrix: Matrix, outputs: int) -> int:
    """Count work in sparse multiplications. Dense ones are far quicker, and a logit or a coefficient costs many."""
    work = outputs * (matrix.sparse.nnz + 25 * sum(matrix.shape)) + matrix.dense.size * (1 + outputs / 16)
    return int(np.clip(_WORK_PER_PENALTY / work, _MIN_STEPS, _MAX_STEPS))


def _regularisation_path(head: Head, train: Dataset, must_stop: MustStop) -> Iterator[tuple[float, np.ndarray]]:
    """Yield ever weaker penalties, each with coefficients whose last row is the bias. The prior is added to both."""
    matrix, prior = train.matrix, head.prior_logits()
    total_weight, terms = float(train.weights.sum(dtype=np.float64)), head.loss.term_count(head.width)

    def objective(penalty: float, point: np.ndarray) -> tuple[float, np.ndarray]:
        logits = matrix.times(point[:-1]) + (point[-1] + prior)
        loss, by_logit = head.loss_and_gradient(logits, train.targets, train.weights)
        by_logit *= total_weight * terms
        gradient = penalty * point
        l2 = float(np.vdot(gradient[:-1], point[:-1])) / 2
        gradient[:-1] += matrix.transposed_times(by_logit)
        gradient[-1] = by_logit.sum(axis=0)
        return loss * total_weight * terms + l2, gradient

    squares = np.append(matrix.sums_of_squares(train.weights), total_weight).astype(np.float32)[:, None]
    curvature = head.loss_scale * head.loss.curvature(head.width) * squares
    steps = _steps_per_penalty(matrix, head.width)
    strongest = _MAX_CALIBRATED_PENALTY if head.task.is_classification else math.inf
    penalties = [each for each in _LBFGS_PENALTIES if each <= strongest]
    point = np.zeros((matrix.shape[1] + 1, head.width), np.float32)
    for index, penalty in enumerate(penalties):
        scaled = penalty / head.logit_scale**2
        iterates = _lbfgs(functools.partial(objective, scaled), point, curvature + scaled)
        for step, point in enumerate(itertools.islice(iterates, steps), 1):
            if must_stop((index + step / steps) / len(penalties)):
                yield penalty, point
                return
        yield penalty, point


def tune_lbfgs(head: Head, train: Dataset, held_out: Dataset, must_stop: MustStop) -> Solution:
    """Weaken the penalty until the calibrated loss on the held-out rows stops improving."""
    best_loss, best = math.inf, None
    for penalty, point in _regularisation_path(head, train, must_stop):
        loss, tuned = _calibrate(head, held_out.matrix.times(point[:-1]) + point[-1], held_out, Tuned(penalty))
        has_improved = loss < best_loss * (1 - _MIN_IMPROVEMENT) or penalty > _MAX_CALIBRATED_PENALTY
        if best is None or loss < best_loss:
            best_loss, best = loss, _calibrated(head, point[:-1], point[-1], tuned)
        if not has_improved:
            break
    assert best is not None
    return best


def refit_lbfgs(head: Head, train: Dataset, tuned: Tuned, must_stop: MustStop) -> Solution:
    """Follow the same path as far as the tuned penalty, so that the tuned scales still hold."""
    for penalty, point in _regularisation_path(head, train, must_stop):  # noqa: B007
        if penalty <= tuned.penalty:
            break
    return _calibrated(head, point[:-1], point[-1], tuned)
