"""Under a split by time: comparing the model with the naive forecast, which repeats a series' last known label.

There are two. One knows only the labels that the model learnt from. The other also knows the earlier test labels, as
someone who forecasts one step ahead would.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.metrics import Metrics, NaiveForecast
from shapeline.components.lib.columns.dates import as_times
from shapeline.components.lib.columns.row_hash import hash_rows
from shapeline.components.lib.core.contract import SPLITS, Contract
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records.tf_reader import read_tables
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.tasks.labels import row_weights

from . import uncertainty
from .as_of_join import LatestLabels
from .scored_rows import ScoredRows
from .series_keys import Key, candidate_keys

_MAX_ROWS, _MAX_OUTPUTS = 200_000, 2_000_000
_MIN_KNOWN_SHARE = 0.2
"""A key is used if at least this share of the rows have an earlier label under it."""
_CLASS_METRICS = ("auc", "accuracy", "balanced_accuracy", "f1")
"""A repeated class has a probability of 1, so one miss makes its log loss infinite."""


class _Forecast(NamedTuple):
    key: Key
    positions: np.ndarray
    """Of the scored rows that have an earlier label."""
    values: np.ndarray


def naive_forecasts(
    records: Location, contract: Contract, metrics: Metrics, sample: pa.Table, rows: ScoredRows, seed: int
) -> tuple[NaiveForecast | None, NaiveForecast | None]:
    """Compare with the last value in the training data, and with the previous value. `sample` has the rows' keys."""
    width, kept = rows.outputs.shape[1], np.flatnonzero(rows.weights)
    if len(kept) > (limit := min(_MAX_ROWS, _MAX_OUTPUTS // width)):
        kept = np.random.default_rng(abs(seed)).choice(kept, limit, replace=False)
    if rows.times is None or not len(kept):
        return None, None
    sample, times, rows = sample.take(kept), rows.times[kept], rows[kept]
    keys = candidate_keys(contract, sample, times, metrics.rows)
    joins = {key: LatestLabels(hash_rows(sample, key), times, width) for key in keys}

    _add_splits(joins, records, contract, SPLITS[: SPLITS.index(metrics.split)])
    last = _first_with_enough_rows(joins, len(rows))
    _add_splits(joins, records, contract, [metrics.split])
    previous = _first_with_enough_rows(joins, len(rows))
    if previous is None:
        return None, None
    shift = _quantile_shift(rows, previous)
    return _compare(rows, last, shift, seed) if last else None, _compare(rows, previous, shift, seed)


def _add_splits(
    joins: Mapping[Key, LatestLabels], records: Location, contract: Contract, splits: Sequence[str]
) -> None:
    roles = [*contract.labels, contract.weight, contract.split_time, *(name for key in joins for name in key)]
    columns, task = list(dict.fromkeys(filter(None, roles))), task_of(contract)
    for table in (table for split in splits for table in read_tables(records, split, columns)):
        times, weights = as_times(table[contract.split_time]), row_weights(table, contract)
        labels = task.label_values(table, contract)
        for key, join in joins.items():
            hashes = hash_rows(table, key)
            # A blank key hashes to 0, and such rows are no series.
            join.add(hashes, times, labels, weights * (hashes != 0) if key else weights)


def _first_with_enough_rows(joins: Mapping[Key, LatestLabels], row_count: int) -> _Forecast | None:
    for key, join in joins.items():
        if len(positions := join.known_rows()) >= _MIN_KNOWN_SHARE * row_count:
            return _Forecast(key, positions, join.values())
    return None


def _quantile_shift(rows: ScoredRows, previous: _Forecast) -> np.ndarray | float:
    """Give that quantile of the one-step changes, without which any model of a high quantile would win."""
    if rows.task.loss.metric != "pinball_loss":
        return 0.0
    known = rows[previous.positions]
    return rows.task.loss.best_constant(known.labels - previous.values, known.weights)


def _metric_names(forecast: ScoredRows) -> Sequence[str]:
    """List the metrics that can score a repeated label, the one that decides first."""
    if forecast.task.is_classification:
        return _CLASS_METRICS
    loss = forecast.task.loss
    # A forecast of 0 has no deviance. A model of that loss predicts the mean, which RMSE judges too.
    return list(dict.fromkeys([loss.metric if loss.can_score(forecast.outputs).all() else "rmse", "rmse", "mae"]))


def _compare(rows: ScoredRows, forecast: _Forecast, shift: np.ndarray | float, seed: int) -> NaiveForecast:
    model = replace(rows[forecast.positions], bounds=None)
    naive = replace(model, outputs=forecast.values + shift, decide=None, known_predictions=None)
    # A forecast that the loss cannot score overflows it. That metric is not kept.
    with np.errstate(over="ignore", invalid="ignore"):
        differences = uncertainty.paired_differences(model, naive, seed)
    names = [name for name in _metric_names(naive) if name in differences]
    return NaiveForecast(
        key=list(forecast.key),
        rows=len(model),
        rows_without_value=len(rows) - len(model),
        model={name: differences[name].challenger for name in names},
        forecast={name: differences[name].champion for name in names},
        judged_by=names[0],
        interval=differences[names[0]].interval,
    )
