"""The rule for two columns that have been swapped."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from shapeline.components.lib.artifacts.history import DescriptorHistory, History
from shapeline.components.lib.checks.descriptors import Descriptor

from .comparison import ColumnComparison, RuleFailure, ValueCounts
from .drift import bin_shares

_MAX_SUSPECTS = 40
_MIN_ROWS = 15
_MIN_DISTANCE = 0.25


def find_swaps(
    history: History, columns: Mapping[str, ColumnComparison], values: Mapping[str, Descriptor]
) -> dict[str, RuleFailure]:
    eligible = {name: each for name, each in columns.items() if each.batch.filled >= _MIN_ROWS and each.history.filled}
    failures: dict[str, RuleFailure] = {}
    for pair in (
        *_reversed_pairs(history, eligible, values),
        *_crossed_distributions(eligible),
        *_swapped_grids(eligible),
    ):
        if failures.keys().isdisjoint(pair):
            failures |= {name: _swapped(eligible[name], other) for name, other in (pair, pair[::-1])}
    return failures


def _swapped(column: ColumnComparison, other: str) -> RuleFailure:
    problem = f"seems to be swapped with {other!r}"
    if column.history.numbers:
        return column.range_failure("swapped", problem)
    return replace(column.unseen_failure("swapped", column.unseen), problem=problem)


def _reversed_pairs(
    history: History, columns: Mapping[str, ColumnComparison], values: Mapping[str, Descriptor]
) -> Iterator[tuple[str, str]]:
    """Yield the pairs, such as a day's low and high, whose order in each row is reversed."""
    for lower, higher in history.ordered_pairs:
        if lower in columns and higher in columns:
            first, second = (values[name].by_row(values[name].distinct) for name in (lower, higher))
            above, below = np.count_nonzero(first > second), np.count_nonzero(first < second)
            is_near = _is_near(columns[lower], columns[higher]) and _is_near(columns[higher], columns[lower])
            if above >= _MIN_ROWS and below <= 0.05 * above and is_near:
                yield lower, higher


def _is_near(one: ColumnComparison, other: ColumnComparison) -> bool:
    """Whether one column's batch is near the other's range, which after a change of unit it is not."""
    width = other.numbers.high - other.numbers.low
    return other.numbers.low - width <= one.batch.median() <= other.numbers.high + width


def _crossed_distributions(columns: Mapping[str, ColumnComparison]) -> Iterator[tuple[str, str]]:
    """Yield the pairs in which each column fits the other's history far better than its own."""
    distances = {name: _distance(each.history, each.batch) for name, each in columns.items()}
    suspects = sorted((name for name in columns if distances[name] > _MIN_DISTANCE), key=lambda name: -distances[name])
    is_unusual = {name: _is_unusual(columns[name]) for name in suspects[:_MAX_SUSPECTS]}
    for first, second in itertools.combinations(is_unusual, 2):
        one, other = columns[first], columns[second]
        # A flag that is off for a season fits any column that is mostly 0.
        has_flag = min(len(one.batch.values), len(other.batch.values)) <= 2
        if one.holds == other.holds and is_unusual[first] + is_unusual[second] >= (2 if has_flag else 1):
            gains = [distances[first] - _distance(other.history, one.batch)]
            gains += [distances[second] - _distance(one.history, other.batch)]
            if min(gains) > 0.1 and sum(gains) > 0.55:
                yield first, second


def _swapped_grids(columns: Mapping[str, ColumnComparison]) -> Iterator[tuple[str, str]]:
    """Yield the pairs in which one column has left its grid of values, such as whole degrees, and the other has it."""
    numeric = {name: each for name, each in columns.items() if each.history.numbers}
    off_grid = [name for name, each in numeric.items() if (_share_off_grid(each.history, each.batch) or 0) > 0.35]
    for name in off_grid[:_MAX_SUSPECTS]:
        grid = numeric[name].history
        for other_name, other in numeric.items():
            if other_name != name and _share_off_grid(grid, other.batch) == 0 and _is_near(numeric[name], other):
                on_it_before = np.array(other.history.shares)[np.isin(other.history.known, grid.known)].sum()
                if on_it_before < 0.6 * other.batch.share(other.batch.shares_in(grid) > 0):
                    yield name, other_name


def _share_off_grid(history: DescriptorHistory, batch: ValueCounts) -> float | None:
    """Give the share of unseen values between the outer deciles, if the history knew all of its own there."""
    assert history.numbers is not None
    edges, known = history.numbers.edges, np.array(history.known)
    low, high = edges[0], edges[-1]
    known_share = np.array(history.shares)[(known > low) & (known <= high)].sum()
    is_inside = (batch.values > low) & (batch.values <= high)
    is_grid = len(known) >= 10 and known_share >= 0.97 * sum(history.numbers.shares[1:-1])
    if not is_grid or batch.count(is_inside) < 30 or np.count_nonzero(is_inside) < 5:
        return None
    share = batch.count(is_inside & (batch.shares_in(history) == 0)) / batch.count(is_inside)
    return share if share > 0.15 else 0


def _is_unusual(column: ColumnComparison) -> bool:
    """Whether a column is unlike every window of its history, and is no counter that has advanced."""
    batch = column.batch
    if batch.share(column.next_values) > 0.25:
        return False
    if _unseen_in_range(column.history, batch) > column.range_of("unseen")[2] + 0.2:
        return True
    if not column.history.numbers:
        return _distance(column.history, batch) > 0.5
    if batch.counts[column.known_shares < 0.1].max(initial=0) / batch.filled > column.range_of("other")[2] + 0.15:
        return True
    # A season can take two columns past each other, but only so fast.
    low, _, high = column.range_of("mean")
    return not low - 1.5 * (high - low) <= batch.mean() <= high + 1.5 * (high - low)


def _unseen_in_range(history: DescriptorHistory, batch: ValueCounts) -> float:
    """Give the share of unseen values. For numbers it shows another grid, such as tenths in place of whole degrees."""
    inside = np.ones(len(batch.values), bool)
    if history.numbers:
        inside = (batch.values >= history.numbers.low) & (batch.values <= history.numbers.high)
    return batch.count(inside & (batch.shares_in(history) == 0)) / max(1, batch.count(inside))


def _distance(history: DescriptorHistory, batch: ValueCounts) -> float:
    """Give a distance of about 0 to 1 between a batch and a history, by whichever of three measures is largest."""
    before, after = bin_shares(history, batch)
    gap = np.abs(np.cumsum(after - before)).max() if history.numbers else np.abs(after - before).sum() / 2
    unseen = _unseen_in_range(history, batch) - history.metric("unseen").usual
    top_share = max(history.metric("mode").usual, history.metric("other").usual)
    return float(max(gap, unseen, 1.5 * abs(batch.counts.max() / batch.filled - top_share)))
