"""Fitting a linear model's coefficients, tuning its L2 penalty, and calibrating its scores as logits.

Few rows with many columns get ridge regression, and the rest get L-BFGS on the head's own loss.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, optimize, sparse

from shapeline.components.lib.models.base.heads import Head

_RIDGE_PENALTIES = np.logspace(2.5, -2.5, 11)
_PENALTIES = [256, 32, 4, 0.5, 0.06, 0.008, 0.001]
_STRONGEST_FOR_CLASSES = 4
"""Stronger penalties only shrink the logits, which calibration does as well."""
_WORK_PER_PENALTY = 2e9
"""Each penalty starts where the last ended, so a large problem gets by with few steps for each."""
_FEWEST_STEPS, _MOST_STEPS = 6, 50
_REMEMBERED_STEPS = 5
_TOLERANCE = 1e-5
_LEAST_GAIN = 3e-3

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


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
    """What is chosen on rows that the coefficients never saw."""

    penalty: float
    """Times half the squared coefficients, it is added to the sum of the rows' losses."""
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


def calibrate(
    head: Head, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, tuned: Tuned
) -> tuple[float, Tuned]:
    """Fit the scales of unseen rows' scores and of the prior. Give the loss with them, and the completed tuned."""
    if head.task == "regression":
        return head.loss_and_slope(scores, targets, weights)[0], tuned
    scores, prior = scores.astype(np.float64), head.prior_logits()
    # As Platt's smoothed labels do, this keeps a few rows that are all told apart from sending the scale to infinity.
    margin = np.ptp(scores, axis=1) if head.task == "multiclass" else np.abs(scores)
    doubt = 0.5 * margin.mean() / len(scores)

    def objective(scales: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = head.loss_and_slope(scales[0] * scores + scales[1] * prior, targets, weights)
        drift = (scales[1] - 1) / len(scores)
        gradient = [np.vdot(slope, scores) + doubt, slope.sum(axis=0) @ prior + drift]
        return loss + doubt * scales[0] + drift * (scales[1] - 1) / 2, np.array(gradient)

    best = optimize.minimize(objective, [1, 1], jac=True, bounds=[(0, 100), (0, 10)], options={"ftol": 1e-6})
    return best.fun, replace(tuned, scale=float(best.x[0]), prior_scale=float(best.x[1]))


def calibrated(head: Head, coefficients: np.ndarray, bias: np.ndarray, tuned: Tuned) -> Solution:
    """Turn the coefficients and the bias that give scores into those that give logits."""
    bias = tuned.scale * bias + tuned.prior_scale * head.prior_logits()
    return Solution((tuned.scale * coefficients).astype(np.float32), bias.astype(np.float32), tuned)


def fit_ridge(head: Head, train: Dataset) -> Solution:
    weights = train.weights.astype(np.float64)
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
    targets = np.eye(head.width)[train.targets] if head.task == "multiclass" else train.targets
    mean = shares @ targets
    gram = train.matrix.gram().astype(np.float64)
    with_mean_row = gram @ shares
    gram += shares @ with_mean_row - with_mean_row - with_mean_row[:, None]
    values, vectors = linalg.eigh(roots * gram * roots.T, overwrite_a=True, driver="evd")
    values, rotated, squares = np.maximum(values, 0), vectors.T @ (roots * (targets - mean)), np.square(vectors)
    # A class's score is measured from its share, which the prior stands for. A regression has no prior.
    origin = mean if head.task == "regression" else np.zeros(head.width)

    def duals(penalty: float) -> np.ndarray:
        return vectors @ (rotated / (values + penalty)[:, None])

    def judge(penalty: float) -> tuple[float, Tuned]:
        unexplained = np.maximum(squares @ (penalty / (values + penalty)) - shares, 1e-12)
        left_out = targets - penalty * duals(penalty) / roots / unexplained[:, None]
        tuned = Tuned(float(penalty), leave_one_out=True)
        return calibrate(head, left_out - mean + origin, train.targets, weights, tuned)

    _, tuned = min(map(judge, _RIDGE_PENALTIES), key=lambda judged: judged[0])
    by_row = roots * duals(tuned.penalty)
    coefficients = train.matrix.transposed_times(by_row - np.outer(shares, by_row.sum(axis=0)))
    return calibrated(head, coefficients, origin - shares @ train.matrix.times(coefficients), tuned)


def _lbfgs(objective: Objective, point: np.ndarray, curvature: np.ndarray) -> Iterator[np.ndarray]:
    """Give the points of L-BFGS, scaled by a guess at the Hessian's diagonal, until they stop gaining.

    SciPy's works in float64 and takes no such guess, and on millions of coefficients is several times slower.
    """
    value, gradient = objective(point)
    memory: deque[tuple[np.ndarray, np.ndarray, np.floating]] = deque(maxlen=_REMEMBERED_STEPS)
    reach = 1.0
    while True:
        direction, shares = -gradient, []
        for moved, turned, product in reversed(memory):
            shares.append(np.vdot(moved, direction) / product)
            direction -= shares[-1] * turned
        direction *= reach / curvature
        for moved, turned, product in memory:
            direction += (shares.pop() - np.vdot(turned, direction) / product) * moved
        for _ in range(12):
            slope = float(np.vdot(gradient, direction))
            new_value, new_gradient = objective(new_point := point + direction)
            if slope >= 0 or new_value <= value + 1e-4 * slope:
                break
            direction *= max(0.1, slope / 2 / (value + slope - new_value))
        if not new_value < value:
            return
        yield new_point
        turned = new_gradient - gradient
        if value - new_value < _TOLERANCE * value or (product := np.vdot(direction, turned)) <= 0:
            return
        memory.append((direction, turned, product))
        reach = float(product / np.vdot(turned, turned / curvature))
        point, value, gradient = new_point, new_value, new_gradient


def _steps_per_penalty(matrix: Matrix, outputs: int) -> int:
    """Count work in sparse multiplications. Dense ones are far quicker, and a logit or a coefficient costs many."""
    work = outputs * (matrix.sparse.nnz + 25 * sum(matrix.shape)) + matrix.dense.size * (1 + outputs / 16)
    return int(np.clip(_WORK_PER_PENALTY / work, _FEWEST_STEPS, _MOST_STEPS))


def _path(head: Head, train: Dataset, must_stop: Callable[[float], bool]) -> Iterator[tuple[float, np.ndarray]]:
    """Give each penalty with its coefficients, whose last row is the bias. They give the distance from the prior."""
    matrix, prior = train.matrix, head.prior_logits()
    total = float(train.weights.sum(dtype=np.float64))
    outputs = 1 if head.task == "multiclass" else head.width
    bend = 2.0 if head.task == "regression" else 0.1 / (head.width if head.task == "multiclass" else 1)
    squares = np.append(matrix.sums_of_squares(train.weights), total).astype(np.float32)[:, None]
    steps = _steps_per_penalty(matrix, head.width)
    point = np.zeros((matrix.shape[1] + 1, head.width), np.float32)
    penalties = [each for each in _PENALTIES if head.task == "regression" or each <= _STRONGEST_FOR_CLASSES]
    for index, penalty in enumerate(penalties):

        def objective(point: np.ndarray, penalty: float = penalty) -> tuple[float, np.ndarray]:
            logits = matrix.times(point[:-1]) + (point[-1] + prior)
            loss, slope = head.loss_and_slope(logits, train.targets, train.weights)
            slope *= total * outputs
            gradient = penalty * point
            cost = float(np.vdot(gradient[:-1], point[:-1])) / 2
            gradient[:-1] += matrix.transposed_times(slope)
            gradient[-1] = slope.sum(axis=0)
            return loss * total * outputs + cost, gradient

        for step, point in enumerate(_lbfgs(objective, point, bend * squares + penalty), 1):  # noqa: B020
            if must_stop((index + step / steps) / len(penalties)):
                yield penalty, point
                return
            if step == steps:
                break
        yield penalty, point


def tune_lbfgs(head: Head, train: Dataset, held_out: Dataset, must_stop: Callable[[float], bool]) -> Solution:
    """Choose the penalty and the scales on the held-out rows. `must_stop` hears what share of the work is done."""
    least, best = math.inf, None
    for penalty, point in _path(head, train, must_stop):
        scores = held_out.matrix.times(point[:-1]) + point[-1]
        loss, tuned = calibrate(head, scores, held_out.targets, held_out.weights, Tuned(penalty))
        has_gained = loss < least * (1 - _LEAST_GAIN) or penalty > _STRONGEST_FOR_CLASSES
        if best is None or loss < least:
            least, best = loss, calibrated(head, point[:-1], point[-1], tuned)
        if not has_gained:
            break
    assert best is not None
    return best


def refit_lbfgs(head: Head, train: Dataset, tuned: Tuned, must_stop: Callable[[float], bool]) -> Solution:
    """Take the same path as far as an earlier tuned, so that its scales still hold."""
    for penalty, point in _path(head, train, must_stop):  # noqa: B007
        if penalty <= tuned.penalty:
            break
    return calibrated(head, point[:-1], point[-1], tuned)
