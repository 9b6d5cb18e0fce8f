"""Metrics by slice: by each value of a category, or each quartile of a number or a date."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.metrics import Slice, Slicing
from shapeline.components.lib.checks.history import MIN_VALUE_COUNT
from shapeline.components.lib.columns.dates import as_times
from shapeline.components.lib.core.contract import Feature, class_name
from shapeline.components.lib.core.wording import counted
from shapeline.components.lib.report import numbers
from shapeline.components.lib.schema.kinds import is_entity_id

from .gates import is_single_value
from .metrics import score
from .scored_rows import ScoredRows

AUTOMATIC_FEATURES = 6
AUTOMATIC_VALUES = 10
NAMED_VALUES = 50
MISSING = "(missing)"
_TIME_UNITS = {"Y": 365 * 86_400, "M": 30 * 86_400, "D": 86_400, "m": 60}

Groups = list[tuple[str, np.ndarray]]


def _text(value: pa.Scalar) -> str:
    if pa.types.is_timestamp(value.type):
        return str(np.datetime_as_string(np.datetime64(value.value, value.type.unit), unit="auto"))
    return class_name(value.as_py())


def _range(first: pa.Scalar, last: pa.Scalar) -> str:
    if first == last:
        return _text(first)
    if pa.types.is_floating(first.type):
        low, high = first.as_py(), last.as_py()
        # As many digits as show the range's width to three.
        digits = max(4, int(3 + math.log10(max(abs(low), abs(high)) / (high - low)))) if high - low < math.inf else 4
        return " to ".join(numbers.number(end, digits) for end in (low, high))
    return f"{_text(first)} to {_text(last)}"


def _by_value(values: pa.Array, codes: np.ndarray, is_named: bool) -> Groups:
    counts = np.bincount(codes[codes >= 0], minlength=len(values))
    # A rare value could point to a person, so only a slice that the spec names quotes it.
    common = np.count_nonzero(counts >= MIN_VALUE_COUNT)
    limit = NAMED_VALUES if is_named else min(AUTOMATIC_VALUES, common)
    shown = np.sort(np.argsort(-counts, kind="stable")[:limit])
    groups = [(_text(values[code]), codes == code) for code in shown]
    if len(values) > limit:
        groups.append((f"({counted(len(values) - limit, 'other value')})", (codes >= 0) & ~np.isin(codes, shown)))
    return groups


def _round_numbers(quartiles: Sequence[float], spread: float) -> dict[float, str]:
    places = 1 - math.floor(math.log10(spread))
    return {(edge := round(float(each), places)): numbers.number(edge, 12) for each in quartiles}


def _round_times(seconds: Sequence[float], spread: float) -> dict[float, str]:
    unit = next((unit for unit, length in _TIME_UNITS.items() if spread >= 3 * length), "s")
    starts = np.array(seconds).astype("datetime64[s]").astype(f"datetime64[{unit}]")
    return {float(start.astype("datetime64[s]").astype(np.int64)): str(start) for start in starts}


def _by_rounded_quartile(feature: Feature, column: pa.ChunkedArray) -> Groups:
    """Cut at round values and leave both ends open, since a quartile or an extreme is one row's own value."""
    values, is_time = as_times(column), feature.kind == "datetime"
    if is_time:
        unit = column.type.unit if feature.is_timestamp else "ns"
        values = values / (np.timedelta64(1, "s") / np.timedelta64(1, unit))
    finite = values[np.isfinite(values)]
    if len(np.unique(finite)) < 2:
        return []
    low, *quartiles, high = np.quantile(finite, [0, 0.25, 0.5, 0.75, 1], method="higher")
    if quartiles[-1] == low:
        # One value fills three quarters of the rows, as zero often does; the rest still make a slice.
        quartiles.append(finite[finite > low].min())
    rounded = (_round_times if is_time else _round_numbers)(quartiles, (quartiles[-1] - quartiles[0]) or high - low)
    if not (edges := [edge for edge in rounded if edge > low]):
        return []
    words, below = [rounded[edge] for edge in edges], "before" if is_time else "under"
    names = [f"{below} {words[0]}", *(f"{a} to {below} {b}" for a, b in pairwise(words)), f"from {words[-1]}"]
    codes = np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="right"))
    return [(name, codes == code) for code, name in enumerate(names) if (codes == code).any()]


def _by_quartile(values: pa.Array, codes: np.ndarray) -> Groups:
    starts = np.unique(np.quantile(codes[codes >= 0], [0, 0.25, 0.5, 0.75], method="higher")).tolist()
    if len(starts) == 1:
        # One value fills three quarters of the rows, as zero often does; the rest still make a slice.
        starts.append(1)
    return [
        (_range(values[start], values[end - 1]), (codes >= start) & (codes < end))
        for start, end in zip(starts, [*starts[1:], len(values)], strict=True)
    ]


def _groups(feature: Feature, column: pa.ChunkedArray, is_named: bool) -> Groups:
    distinct = pc.unique(column).drop_null()
    if pa.types.is_floating(distinct.type):
        distinct = distinct.filter(pc.invert(pc.is_nan(distinct)))
    distinct = distinct.take(pc.sort_indices(distinct))
    codes = pc.index_in(column, value_set=distinct).fill_null(-1).to_numpy()
    is_ordered = feature.kind == "datetime" or (feature.kind != "category" and not feature.is_textual)
    if is_ordered and len(distinct) > AUTOMATIC_VALUES:
        groups = _by_quartile(distinct, codes) if is_named else _by_rounded_quartile(feature, column)
    else:
        groups = _by_value(distinct, codes, is_named)
    return [*groups, (MISSING, codes < 0)] if (codes < 0).any() else groups


def _slicing(name: str, groups: Groups, rows: ScoredRows) -> Slicing:
    slices = [Slice(value=value, rows=mask.sum(), scores=score(rows[mask])) for value, mask in groups]
    return Slicing(feature=name, slices=slices)


def named_slicings(features: Sequence[Feature], table: pa.Table, rows: ScoredRows) -> list[Slicing]:
    return [_slicing(feature.name, _groups(feature, table[feature.name], is_named=True), rows) for feature in features]


def automatic_slicings(ranked: Sequence[Feature], table: pa.Table, rows: ScoredRows) -> list[Slicing]:
    """Slice by the first few features that divide the rows, and are not named like ids."""

    def slicings() -> Iterator[Slicing]:
        for feature in ranked:
            if is_single_value(feature) and not is_entity_id(feature):
                groups = _groups(feature, table[feature.name], is_named=False)
                if len(groups) > 1:
                    yield _slicing(feature.name, groups, rows)

    return list(islice(slicings(), AUTOMATIC_FEATURES))
