"""Finding two columns that have changed places."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from shapeline.components.lib.artifacts.history import History, SignalHistory
from shapeline.components.lib.checks.divergence import bin_shares
from shapeline.components.lib.checks.signals import Signal
from shapeline.components.lib.checks.value_counts import ValueCounts

from .change import Change, Problem

_MOST_SUSPECTS = 40
_FEWEST_ROWS = 15
_LEAST_MISFIT = 0.25


def find_swaps(history: History, changes: Mapping[str, Change], values: Mapping[str, Signal]) -> dict[str, Problem]:
    judged = {name: each for name, each in changes.items() if each.batch.filled >= _FEWEST_ROWS and each.history.filled}
    problems: dict[str, Problem] = {}
    for pair in (*_reversed_pairs(history, judged, values), *_crosswise_fits(judged), *_exchanged_grids(judged)):
        if problems.keys().isdisjoint(pair):
            problems |= {name: _swapped(judged[name], other) for name, other in (pair, pair[::-1])}
    return problems


def _swapped(change: Change, other: str) -> Problem:
    phrase = f"seems to have changed places with {other!r}"
    if change.history.numbers:
        return change.range_problem("swapped", phrase)
    return replace(change.unseen_problem("swapped", change.unseen), phrase=phrase)


def _reversed_pairs(
    history: History, changes: Mapping[str, Change], values: Mapping[str, Signal]
) -> Iterator[tuple[str, str]]:
    """Yield the pairs, such as a day's low and high, whose order in each row has turned round."""
    for lower, higher in history.ordered_pairs:
        if lower in changes and higher in changes:
            first, second = (values[name].by_row(values[name].distinct) for name in (lower, higher))
            above, below = np.count_nonzero(first > second), np.count_nonzero(first < second)
            is_near = _is_near(changes[lower], changes[higher]) and _is_near(changes[higher], changes[lower])
            if above >= _FEWEST_ROWS and below <= 0.05 * above and is_near:
                yield lower, higher


def _is_near(one: Change, other: Change) -> bool:
    """Whether one column's batch is within reach of the other's range, which after a change of unit it is not."""
    width = other.numbers.high - other.numbers.low
    return other.numbers.low - width <= one.batch.median() <= other.numbers.high + width


def _crosswise_fits(changes: Mapping[str, Change]) -> Iterator[tuple[str, str]]:
    """Yield the pairs in which each column fits the other's history far better than its own."""
    misfits = {name: _misfit(each.history, each.batch) for name, each in changes.items()}
    suspects = sorted((name for name in changes if misfits[name] > _LEAST_MISFIT), key=lambda name: -misfits[name])
    is_unusual = {name: _is_unusual(changes[name]) for name in suspects[:_MOST_SUSPECTS]}
    for first, second in itertools.combinations(is_unusual, 2):
        one, other = changes[first], changes[second]
        # A flag that is off for a season fits any column that is mostly 0.
        has_flag = min(len(one.batch.values), len(other.batch.values)) <= 2
        if one.holds == other.holds and is_unusual[first] + is_unusual[second] >= (2 if has_flag else 1):
            gains = [misfits[first] - _misfit(other.history, one.batch)]
            gains += [misfits[second] - _misfit(one.history, other.batch)]
            if min(gains) > 0.1 and sum(gains) > 0.55:
                yield first, second


def _exchanged_grids(changes: Mapping[str, Change]) -> Iterator[tuple[str, str]]:
    """Yield the pairs in which one column has left its grid of values, such as whole degrees, and the other has it."""
    numeric = {name: each for name, each in changes.items() if each.history.numbers}
    off_grid = [name for name, each in numeric.items() if (_share_off_grid(each.history, each.batch) or 0) > 0.35]
    for name in off_grid[:_MOST_SUSPECTS]:
        grid = numeric[name].history
        for other_name, other in numeric.items():
            if other_name != name and _share_off_grid(grid, other.batch) == 0 and _is_near(numeric[name], other):
                on_it_before = np.array(other.history.shares)[np.isin(other.history.known, grid.known)].sum()
                if on_it_before < 0.6 * other.batch.share(other.batch.shares_in(grid) > 0):
                    yield name, other_name


def _share_off_grid(history: SignalHistory, batch: ValueCounts) -> float | None:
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


def _is_unusual(change: Change) -> bool:
    """Whether a column is unlike every stretch of its history, and is no counter that has moved on."""
    batch = change.batch
    if batch.share(change.moved_on) > 0.25:
        return False
    if _unseen_in_range(change.history, batch) > change.limits("unseen")[2] + 0.2:
        return True
    if not change.history.numbers:
        return _misfit(change.history, batch) > 0.5
    if batch.counts[change.known_shares < 0.1].max(initial=0) / batch.filled > change.limits("other")[2] + 0.15:
        return True
    # A season can take two columns past each other, but only so fast.
    low, _, high = change.limits("mean")
    return not low - 1.5 * (high - low) <= batch.mean() <= high + 1.5 * (high - low)


def _unseen_in_range(history: SignalHistory, batch: ValueCounts) -> float:
    """Give the share of unseen values. For numbers it shows another grid, such as tenths in place of whole degrees."""
    inside = np.ones(len(batch.values), bool)
    if history.numbers:
        inside = (batch.values >= history.numbers.low) & (batch.values <= history.numbers.high)
    return batch.count(inside & (batch.shares_in(history) == 0)) / max(1, batch.count(inside))


def _misfit(history: SignalHistory, batch: ValueCounts) -> float:
    """Give a distance of about 0 to 1 between a batch and a history, by whichever of three measures is largest."""
    before, after = bin_shares(history, batch)
    gap = np.abs(np.cumsum(after - before)).max() if history.numbers else np.abs(after - before).sum() / 2
    unseen = _unseen_in_range(history, batch) - history.band("unseen").usual
    top_share = max(history.band("mode").usual, history.band("other").usual)
    return float(max(gap, unseen, 1.5 * abs(batch.counts.max() / batch.filled - top_share)))
