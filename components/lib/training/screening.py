"""Screening candidate columns: which ways of grouping the rows predict what a quick model gets wrong.

Residuals are float32 [outputs, rows]. A candidate is given as each row's group, numbered from 0.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import numpy as np

Candidate = TypeVar("Candidate", bound=Hashable)

_SMOOTHING_ROWS = 9
_MAX_COMPARED = 192
_LEARNING_RATE = 0.25
"""The share of a chosen candidate's prediction that is taken off the residuals, so that its near copies lose out."""


def _leave_one_out(groups: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Predict each row's residuals by the mean of the other rows in its group."""
    sums = np.array([np.bincount(groups, each) for each in residuals], np.float32)
    scales = (1 / (np.bincount(groups) + _SMOOTHING_ROWS)).astype(np.float32)
    return (sums.take(groups, axis=1) - residuals) * scales.take(groups)


def z_score(groups: np.ndarray, residuals: np.ndarray) -> float:
    """Measure how clearly the rows of a group share their residuals. By chance it is about 0, give or take 1."""
    products = (_leave_one_out(groups, residuals) * residuals).sum(axis=0, dtype=float)
    # Each pair of rows is counted twice.
    return float(products.sum() / (np.sqrt(2 * products @ products) or 1))


def forward_selection(
    scores: Mapping[Candidate, float],
    groups_of: Callable[[Candidate], np.ndarray],
    residuals: np.ndarray,
    most: int,
    min_z: float,
) -> list[Candidate]:
    """Choose candidates one by one, each for what it adds to those before it. `scores` are their `z_score`s."""
    pool = sorted((each for each in scores if scores[each] > min_z), key=lambda each: -scores[each])[:_MAX_COMPARED]
    predictions, left = np.empty((len(pool), residuals.size), np.float32), residuals.ravel()
    for row, each in zip(predictions, pool, strict=True):
        row[:] = _leave_one_out(groups_of(each), residuals).ravel()
    z_per_product = np.array([scores[each] for each in pool]) / (predictions @ left)
    chosen: list[int] = []
    while len(chosen) < min(most, len(pool)):
        products = predictions @ left
        z_left = z_per_product * products
        z_left[chosen] = 0
        if z_left[best := int(z_left.argmax())] < min_z / 2:
            break
        chosen.append(best)
        left = left - _LEARNING_RATE * products[best] / (predictions[best] @ predictions[best]) * predictions[best]
    return [pool[index] for index in chosen]
