"""Partial dependence: how the mean prediction moves when some rows are all given like values of one feature.

Each point stands for a group of rows, so none shows a rare value.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.metrics import Effect, EffectPoint, Effects
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.checks.history import MIN_VALUE_COUNT
from shapeline.components.lib.columns.dates import NANOSECONDS_PER, as_times
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature, class_name
from shapeline.components.lib.features.raw import rows_within
from shapeline.components.lib.schema.kinds import is_entity_id
from shapeline.components.lib.tasks import task_of

from .gates import is_single_value
from .slices import MISSING

FEATURES = 6
CATEGORIES = 8
BINS = 24
CLASSES = 3
ROWS_RANGE = (8, 100)
MAX_PREDICTED_ROWS = 8_000
MAX_PREDICTED_BYTES = 32 << 20


class _Group(NamedTuple):
    value: float | str
    rows: np.ndarray


def _by_category(column: pa.Array) -> list[_Group]:
    encoded = column.dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    counts = np.bincount(codes[codes >= 0])
    commonest = np.argsort(-counts, kind="stable")[:CATEGORIES].tolist()
    return [_Group(class_name(encoded.dictionary[code].as_py()), np.flatnonzero(codes == code)) for code in commonest]


def _by_bin(feature: Feature, column: pa.Array) -> list[_Group]:
    """Bin numbers, or dates as seconds. Equal values share a bin, whose value is its mean."""
    values = as_times(pa.chunked_array([column]))
    if feature.is_timestamp or feature.is_textual:
        values = values / (10**9 / NANOSECONDS_PER[column.type.unit if feature.is_timestamp else "ns"])
    known = np.flatnonzero(np.isfinite(values))
    rows = known[np.argsort(values[known], kind="stable")]
    starts = np.flatnonzero(np.diff(values[rows])) + 1
    size = MIN_VALUE_COUNT if len(starts) < BINS else max(MIN_VALUE_COUNT, len(rows) / BINS)
    cuts = [0]
    for start in starts[starts <= len(rows) - MIN_VALUE_COUNT].tolist():
        if start - cuts[-1] >= size:
            cuts.append(start)
    return [_Group(values[own].mean(), own) for own in np.split(rows, cuts[1:]) if len(own)]


def _groups(feature: Feature, column: pa.Array) -> list[_Group]:
    if not is_single_value(feature) or is_entity_id(feature):
        return []
    is_ordered = feature.kind in ("number", "datetime") and feature.dtype != "bool"
    groups = _by_bin(feature, column) if is_ordered else _by_category(column)
    groups.append(_Group(MISSING, np.flatnonzero(arrow.is_missing(column))))
    return [group for group in groups if len(group.rows) >= MIN_VALUE_COUNT]


def _shown_outputs(card: ModelCard, changes: Sequence[np.ndarray]) -> list[int]:
    """Choose the positive class, the classes that move most, or the first target."""
    if decision := card.binary_decision:
        return [card.contract.classes.index(decision.positive_class)]
    if not task_of(card.contract).is_classification:
        return [0]
    movement = np.abs(np.concatenate(changes)).sum(axis=0)
    return sorted(np.argsort(-movement, kind="stable")[:CLASSES].tolist())


def feature_effects(
    predict: Callable[[Feature, pa.Table], np.ndarray],
    card: ModelCard,
    ranked: Sequence[Feature],
    table: pa.Table,
    outputs: np.ndarray,
    random: np.random.Generator,
) -> Effects | None:
    """Measure the first few features that have groups to compare. `predict` is told which one was changed."""
    grouped = ((feature, _groups(feature, arrow.whole(table[feature.name]))) for feature in ranked)
    chosen = dict(islice(((feature, groups) for feature, groups in grouped if len(groups) > 1), FEATURES))
    if not chosen:
        return None
    budget = min(MAX_PREDICTED_ROWS, rows_within(card.contract.inputs, MAX_PREDICTED_BYTES))
    count = min(len(table), int(np.clip(budget // sum(map(len, chosen.values())), *ROWS_RANGE)))
    # Spread evenly over the predictions, a few rows stand for all.
    rows = np.argsort(outputs[:, 0], kind="stable")[((np.arange(count) + 0.5) * len(table) / count).astype(int)]

    changes = []
    for feature, groups in chosen.items():
        # A bin's own values, since a mean date would have one weekday and one hour.
        values = np.concatenate([np.resize(random.permutation(group.rows), count) for group in groups])
        repeated = table.take(np.tile(rows, len(groups)))
        place = table.schema.get_field_index(feature.name)
        changed = repeated.set_column(place, feature.name, table[feature.name].take(values))
        means = predict(feature, changed).reshape(len(groups), count, -1).mean(axis=1)
        changes.append(means - np.average(means, axis=0, weights=[len(group.rows) for group in groups]))

    shown, names = _shown_outputs(card, changes), task_of(card.contract).output_names(card.contract)
    effects = [
        Effect(
            feature=feature.name,
            is_date=feature.kind == "datetime" or feature.is_timestamp,
            points=[
                EffectPoint(value=group.value, rows=len(group.rows), changes=change[shown].tolist())
                for group, change in zip(groups, own, strict=True)
            ],
        )
        for (feature, groups), own in zip(chosen.items(), changes, strict=True)
    ]
    return Effects(outputs=[names[column] for column in shown], rows=count, features=effects)
