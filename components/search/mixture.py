"""Mixture weights: the minimum of AdaNet's objective over cached logits.

F(w) = loss(b + sum_j w_j h_j) + sum_j penalty_j |w_j| is convex. Writing w as p - n with p, n >= 0 makes it smooth
under bounds, so L-BFGS-B solves it, and a weight that the penalty removes comes out as exactly 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from .settings import MixtureKind

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From the ensemble's logits to the loss, and its gradient with respect to them."""


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray
    """[members], [members, logits] or [members, logits, logits]."""
    bias: np.ndarray
    logits: np.ndarray
    loss: float
    penalty: float

    @property
    def objective(self) -> float:
        return self.loss + self.penalty

    @property
    def sizes(self) -> list[float]:
        """Each member's |w|."""
        return _sizes(self.weights).tolist() if len(self.weights) else []


def _sizes(weights: np.ndarray) -> np.ndarray:
    # Dividing by the number of logits makes a scalar, a constant vector and a multiple of the identity cost the same.
    return np.abs(weights).reshape(len(weights), -1).sum(axis=1) / (weights.shape[1] if weights.ndim > 1 else 1)


def _mix(weights: np.ndarray, logits: np.ndarray) -> np.ndarray:
    if weights.ndim == 3:
        return np.matmul(logits, weights).sum(axis=0)
    return np.einsum("m,mrk->rk" if weights.ndim == 1 else "mk,mrk->rk", weights, logits)


def _weight_gradient(weights: np.ndarray, logit_gradient: np.ndarray, logits: np.ndarray) -> np.ndarray:
    if weights.ndim == 3:
        return np.matmul(logits.transpose(0, 2, 1), logit_gradient)
    return np.einsum("rk,mrk->m" if weights.ndim == 1 else "rk,mrk->mk", logit_gradient, logits)


def solve(
    member_logits: Sequence[np.ndarray],
    loss: Loss,
    penalties: Sequence[float],
    kind: MixtureKind,
    with_bias: bool,
    signed: bool = True,
) -> Mixture:
    """Minimise the objective. `penalties` holds lambda * complexity + beta for each member."""
    logits = np.array(member_logits, np.float64)
    members, _, width = logits.shape
    unit = {"vector": np.ones(width), "matrix": np.eye(width)}.get(kind, np.array(1.0))
    start = np.stack([unit / members] * members)
    costs = np.repeat(np.array(penalties) / (width if unit.ndim else 1), unit.size)

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positive, negative, bias = np.split(point, [start.size, 2 * start.size])
        return (positive - negative).reshape(start.shape), bias

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unpack(point)
        value, logit_gradient = loss(_mix(weights, logits) + bias)
        by_weight = _weight_gradient(weights, logit_gradient, logits).ravel()
        gradient = np.concatenate([costs + by_weight, costs - by_weight, logit_gradient.sum(axis=0)])
        return value + np.tile(costs, 2) @ point[: 2 * start.size], gradient

    point = np.concatenate([start.ravel(), np.zeros(start.size + width)])
    if kind != "mean" or with_bias:
        bounds: list[tuple[float | None, float | None]]
        bounds = [(value, value) if kind == "mean" else (0, None) for value in start.ravel()]
        bounds += [(0, None if kind == "matrix" or (signed and kind != "mean") else 0)] * start.size
        bounds += [(None, None) if with_bias else (0, 0)] * width
        options = {"maxiter": 200, "ftol": 1e-11, "gtol": 1e-7}
        point = minimize(objective, point, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    weights, bias = unpack(point)
    mixed = _mix(weights, logits) + bias
    return Mixture(weights, bias, mixed, loss(mixed)[0], float(_sizes(weights) @ penalties))
