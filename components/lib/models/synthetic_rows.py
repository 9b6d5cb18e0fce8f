"""Rows that are typical of some data, and are nobody's.

Each takes its cells from different members of a group of similar rows, which keeps most of how the columns go together.
A value that few rows share is then replaced. Ids, free text and pictures are left blank.
"""

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.checks.history import MIN_VALUE_COUNT
from shapeline.components.lib.checks.privacy import is_private
from shapeline.components.lib.columns.dates import NANOSECONDS_PER, as_times
from shapeline.components.lib.columns.nested import is_present, with_nulls
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.features.raw import from_arrow

from .similar_rows import as_points, mean_ranks, similar_groups, value_codes

ROWS = 256
_GROUP_SIZE = 8
_LABEL_WEIGHT = 2
_BLUR = 0.01
"""How far a rare number may move each way, as a share of the rows."""
_TIME_STEPS = (86_400, 3600, 60, 1)


def synthetic_rows(
    features: list[Feature], contract: Contract, sample: pa.Table, random: np.random.Generator
) -> pa.Table:
    """Make ROWS rows like those of a shuffled sample that has labels, in the types of `features`."""
    grouped = sample.slice(0, ROWS * _GROUP_SIZE)
    labels = [contract.feature(name) for name in contract.labels]
    # Rows of one group should also be alike to the model, or mixing them would wash out what it looks for.
    points = np.hstack([as_points(features, grouped), _LABEL_WEIGHT * as_points(labels, grouped)])
    groups = similar_groups(points, _GROUP_SIZE, random)
    group_of_row = np.arange(ROWS) * len(groups) // ROWS
    donors = np.stack([_donors(groups[group], len(features), random) for group in group_of_row], axis=1)
    columns = {}
    for feature, own_donors in zip(features, donors, strict=True):
        column, wanted = arrow.whole(sample[feature.name]), arrow_type(feature)
        if is_left_blank(feature, contract):
            columns[feature.name] = pa.nulls(ROWS, wanted)
        elif feature.shape:
            means = [_mean_array(feature, column.take(group)) for group in groups]
            columns[feature.name] = pa.array(means, wanted).take(group_of_row)
        elif feature.kind == "category" or feature.dtype == "bool":
            columns[feature.name] = with_nulls(column.take(own_donors), _is_rare(column)[own_donors])
        else:
            # An ignored salary or birth date is one person's even where that person has many rows.
            is_redrawn = is_present(column) if is_private(feature, contract) else _is_rare(column)
            columns[feature.name] = _numbers_or_dates(feature, column, own_donors, is_redrawn[own_donors], random)
    return pa.table(columns)


def is_left_blank(feature: Feature, contract: Contract) -> bool:
    """Whether it is an id, free text, a picture, a list of tokens, or a category that the spec ignores."""
    if feature.kind == "number" or (feature.kind == "datetime" and not feature.shape):
        # Without its ignored numbers and dates, a transform would have nothing to derive from.
        return feature.name in (contract.id, contract.split_key)
    return feature.kind != "category" or bool(feature.shape) or is_private(feature, contract)


def _donors(group: np.ndarray, cells: int, random: np.random.Generator) -> np.ndarray:
    """Choose the row that gives each cell. No row gives more than its share."""
    return random.permutation(np.resize(random.permutation(group), cells))


def _is_rare(column: pa.Array) -> np.ndarray:
    codes = value_codes(column) + 1
    return (np.bincount(codes)[codes] < MIN_VALUE_COUNT) & (codes > 0)


def _numbers_or_dates(
    feature: Feature, column: pa.Array, donors: np.ndarray, is_redrawn: np.ndarray, random: np.random.Generator
) -> pa.Array:
    """Take the donors' values, and put a value nearby in the place of each that `is_redrawn`."""
    wanted = arrow_type(feature)
    kept = column.take(donors).cast(wanted, safe=False)
    if not is_redrawn.any():
        return kept
    values = as_times(pa.chunked_array([column]))
    known = np.sort(values[np.isfinite(values)])
    nearby = _nearby(known, values[donors], random)
    is_blank = np.isnan(nearby)
    nearby[is_blank] = 0
    if feature.is_textual or feature.is_timestamp:
        made_up = _as_dates(nearby, known, wanted)
    else:
        made_up = pa.array(nearby if pa.types.is_floating(wanted) else nearby.round()).cast(wanted, safe=False)
    return pa.concat_arrays([kept, with_nulls(made_up, is_blank)]).take(np.arange(len(kept)) + len(kept) * is_redrawn)


def _nearby(known: np.ndarray, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw a number between the sorted `known` ones around each value, but not among the extremes. NaN if too few."""
    inner = known[MIN_VALUE_COUNT - 1 : 1 - MIN_VALUE_COUNT]
    if len(inner) < MIN_VALUE_COUNT:
        return np.full(len(values), np.nan)
    distinct = np.unique(inner)
    ranks, reach = mean_ranks(inner, distinct), max(MIN_VALUE_COUNT, _BLUR * len(known))
    own = np.interp(values, distinct, ranks)
    low, high = np.maximum(own - reach, ranks[0]), np.minimum(own + reach, ranks[-1])
    return np.interp(low + random.random(len(values)) * (high - low), ranks, distinct)


def _as_dates(times: np.ndarray, known: np.ndarray, wanted: pa.DataType) -> pa.Array:
    """Round times as the known ones are, to days or hours say, since a model reads the hour of a date."""
    is_text = wanted == pa.string()
    per_second = 10**9 // NANOSECONDS_PER["ns" if is_text else wanted.unit]
    step = next((step for step in _TIME_STEPS if not (np.round(known / per_second) % step).any()), 1)
    seconds = (np.round(times / per_second / step) * step).astype(np.int64).astype("datetime64[s]")
    if is_text:
        return pa.array(np.datetime_as_string(seconds, "D" if step == _TIME_STEPS[0] else "s").tolist(), wanted)
    return pa.array(seconds).cast(wanted)


def _mean_array(feature: Feature, group: pa.Array) -> list | None:
    """Average a group's vectors or series, as far as enough of them reach."""
    values = from_arrow(feature, group).astype(np.float64)
    is_known = np.isfinite(values)
    is_common = is_known.sum(axis=0) >= MIN_VALUE_COUNT
    if not is_common.any():
        return None
    means = np.where(is_common, np.where(is_known, values, 0).sum(axis=0) / is_known.sum(axis=0).clip(1), np.nan)
    ends = np.argwhere(is_common).max(axis=0) + 1
    means = means[tuple(slice(size or end) for size, end in zip(feature.shape, ends, strict=True))]
    return (means if feature.is_float else np.nan_to_num(means).round().astype(feature.dtype)).tolist()
