"""Rows as points, to group those that are alike and to choose a few that stand for all."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.dates import as_times
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.features.raw import from_arrow

_ONE_HOT_VALUES = 8
_POWER_ITERATIONS = 4
_SWAP_ROUNDS = 4


def value_codes(column: pa.Array) -> np.ndarray:
    """Number the distinct values of a column that is no list, with -1 for a missing one."""
    return column.dictionary_encode().indices.fill_null(-1).to_numpy()


def _coordinates(feature: Feature, column: pa.Array) -> np.ndarray:
    if feature.kind == "number" and feature.shape and not feature.is_textual:
        values = from_arrow(feature, column).reshape(len(column), -1)
        return np.nan_to_num(values, posinf=0, neginf=0)
    if feature.shape or feature.kind in ("text", "image"):
        return np.zeros((len(column), 0))
    if feature.kind == "category" or (feature.is_textual and feature.kind != "datetime"):
        codes = value_codes(column) + 1
        return codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:_ONE_HOT_VALUES]
    values = as_times(pa.chunked_array([column]))
    values = np.where(np.isnan(values), -np.inf, values)
    return mean_ranks(np.sort(values), values)[:, None]


def mean_ranks(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Rank values among sorted ones. Equal values share their mean rank."""
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def _standardized(values: np.ndarray) -> np.ndarray:
    """Centre the columns, and give them a total variance of 1."""
    centred = values - values.mean(axis=0, dtype=np.float64)
    return centred / (np.sqrt(np.square(centred).sum() / len(values)) or 1)


def as_points(features: Sequence[Feature], rows: pa.Table) -> np.ndarray:
    """Give [rows, coordinates], in which each feature weighs the same."""
    blocks = [_standardized(_coordinates(feature, arrow.whole(rows[feature.name]))) for feature in features]
    return np.hstack(blocks, dtype=np.float32)


def similar_groups(points: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Divide rows along their principal axes, into groups of at least `size`."""

    def divided(rows: np.ndarray) -> list[np.ndarray]:
        if (groups := len(rows) // size) < 2:
            return [rows]
        centred, position = points[rows] - points[rows].mean(axis=0), random.standard_normal(len(rows), np.float32)
        for _ in range(_POWER_ITERATIONS):
            position = centred @ (position @ centred)
            position /= np.abs(position).max() or 1
        ordered, middle = rows[np.argsort(position, kind="stable")], len(rows) * (groups // 2) // groups
        return divided(ordered[:middle]) + divided(ordered[middle:])

    return divided(np.arange(len(points)))


def typical_rows(points: np.ndarray, outputs: np.ndarray, count: int) -> np.ndarray:
    """Choose `count` rows whose mean output, and whose points' mean and spread, are those of all rows."""
    if len(points) <= count:
        return np.arange(len(points))
    vectors = np.hstack([_standardized(np.hstack([points, points**2])), _standardized(outputs)])
    products = vectors @ vectors.T
    chosen = np.linspace(0, len(points) - 1, count).astype(int)
    for place in np.tile(np.arange(count), _SWAP_ROUNDS):
        others = np.delete(chosen, place)
        # The vectors are centred, so the best row is the one that brings the sum nearest to 0.
        growth = products.diagonal() + 2 * products[others].sum(axis=0)
        growth[others] = np.inf
        chosen[place] = growth.argmin()
    return np.sort(chosen)
