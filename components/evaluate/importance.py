"""Permutation importance. Its budget counts values, not seconds, so that a seed reproduces it."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.metrics import Importance
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.features.derived import Transform

from .scored_rows import ScoredRows

MAX_PREDICTED_ROWS = 60_000
MAX_PREDICTED_VALUES = 30_000_000
VALUES_PER_CALL = 4_000_000
ROWS_RANGE = (16, 2_000)
REPEATS_RANGE = (2, 5)
GROUPS = 48
GROUPS_KEPT = 12

Predict = Callable[[pa.Table], np.ndarray]


class _Shuffler:
    """Measures the rise in loss when groups of columns are shuffled, many groups to one call of the model."""

    def __init__(
        self,
        predict: Predict,
        transform: Transform | None,
        table: pa.Table,
        rows: ScoredRows,
        width: int,
        random: np.random.Generator,
    ):
        self._predict = predict
        self._transform = transform
        self._table = table
        self._rows = rows
        self._groups_per_call = max(1, VALUES_PER_CALL // (width * len(rows)))
        self._random = random
        self._unshuffled_loss = rows.loss

    def rises(self, groups: Sequence[Sequence[str]]) -> np.ndarray:
        # One order for all the groups, so that its luck does not change their ranking.
        order = self._random.permutation(len(self._rows))
        unmoved = np.arange(len(self._rows))
        losses = []
        for start in range(0, len(groups), self._groups_per_call):
            call = [set(group) for group in groups[start : start + self._groups_per_call]]
            stacked = {
                name: column.take(np.concatenate([order if name in group else unmoved for group in call]))
                for name, column in zip(self._table.column_names, self._table.columns, strict=True)
            }
            table = _derived_again(self._transform, pa.table(stacked), call) if self._transform else pa.table(stacked)
            for outputs in np.split(self._predict(table), len(call)):
                losses.append(self._rows.with_outputs(outputs).loss)
        return np.array(losses) - self._unshuffled_loss


def _derived_again(transform: Transform, stacked: pa.Table, groups: Sequence[set[str]]) -> pa.Table:
    """Let shuffled raw columns change the derived ones, but for those that are shuffled themselves."""
    derived, size = transform.added_to(stacked), len(stacked) // len(groups)
    for name in (feature.name for feature in transform.derives):
        parts = [
            (stacked if name in group else derived)[name].slice(at * size, size) for at, group in enumerate(groups)
        ]
        column = pa.chunked_array([chunk for part in parts for chunk in part.chunks], derived[name].type)
        stacked = stacked.set_column(stacked.column_names.index(name), name, column)
    return stacked


def _values_per_row(table: pa.Table, inputs: Sequence[Feature]) -> int:
    # The shape tells what an encoded image unpacks to; the bytes tell the length of text and of ragged values.
    # A column costs the model something however narrow it is.
    return sum(
        max(2, math.prod(size or 1 for size in feature.shape), table[feature.name].nbytes // (16 * len(table)))
        for feature in inputs
    )


def _screening_rounds(features: int) -> int:
    return max(0, math.ceil(math.log(features / GROUPS, GROUPS / GROUPS_KEPT)))


def _shortlist(names: list[str], shuffler: _Shuffler, random: np.random.Generator) -> list[str]:
    """Narrow many features down by shuffling them in groups and keeping the groups that matter most."""
    while len(names) > GROUPS:
        mixed = [names[index] for index in random.permutation(len(names))]
        groups = [mixed[start::GROUPS] for start in range(GROUPS)]
        ranked = [groups[index] for index in np.argsort(-shuffler.rises(groups), kind="stable")]
        names = [name for group in ranked for name in group][: max(GROUPS, len(names) * GROUPS_KEPT // GROUPS)]
    return names


def permutation_importance(
    predict: Predict,
    inputs: Sequence[Feature],
    table: pa.Table,
    rows: ScoredRows,
    random: np.random.Generator,
    transform: Transform | None = None,
) -> tuple[list[Importance], int]:
    """Rank the inputs, or a shortlist of GROUPS of them, and tell how many rows were shuffled.

    With a `transform`, the table has the derived columns too, and `predict` takes them as they are.
    """
    with_weight = np.flatnonzero(rows.weights > 0)
    if len(inputs) < 2 or len(with_weight) < 2:
        return [], 0
    width = max(1, _values_per_row(table, inputs))
    budget = min(MAX_PREDICTED_ROWS, MAX_PREDICTED_VALUES // width)
    shortlisted = min(len(inputs), GROUPS)
    trials = GROUPS * _screening_rounds(len(inputs)) + shortlisted * REPEATS_RANGE[0]
    count = min(len(with_weight), int(np.clip(budget // trials, *ROWS_RANGE)))
    repeats = int(np.clip(REPEATS_RANGE[0] + (budget // count - trials) // shortlisted, *REPEATS_RANGE))

    chosen = random.choice(with_weight, count, replace=False)
    shuffler = _Shuffler(predict, transform, table.take(chosen).combine_chunks(), rows[chosen], width, random)
    names = _shortlist([feature.name for feature in inputs], shuffler, random)
    rises = np.array([shuffler.rises([[name] for name in names]) for _ in range(repeats)])
    ranking = [
        Importance(feature=name, rise=rise.mean(), spread=rise.std()) for name, rise in zip(names, rises.T, strict=True)
    ]
    return sorted(ranking, key=lambda importance: -importance.rise), count
