"""One signal of a batch beside its history: what every rule works from, and what it gives."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import bdtr, bdtrc

from shapeline.components.lib.artifacts.findings import Reason
from shapeline.components.lib.artifacts.history import Holds, NumberHistory, SignalHistory
from shapeline.components.lib.checks.counters import has_moved_on
from shapeline.components.lib.checks.ranges import far_outside
from shapeline.components.lib.checks.stretches import FEWEST_ROWS_OF_A_KNOWN_VALUE
from shapeline.components.lib.checks.value_counts import ValueCounts
from shapeline.components.lib.checks.wording import percent, shown_time
from shapeline.components.lib.core.wording import listed, quoted

FEWEST_ROWS = 3
"""Fewer are odd cells, and no fault of the column."""

_DECADE = 10 * 365.25 * 86400


@dataclass(frozen=True)
class Problem:
    reason: Reason
    phrase: str
    """Completes "Feature 'x' ..."."""
    expected: str
    found: str
    band: str
    value: float
    """The summary that shows it best, and the batch's figure of that."""


@dataclass
class Change:
    history: SignalHistory
    batch: ValueCounts
    holds: Holds
    like_rows: float
    size_index: int
    """How many of the history's rows the batch is like, and the stretches that are nearest to that."""
    chance: float
    """How unlikely a difference must be to count."""
    may_quote: bool = True
    """False for prose and keys, whose values no message repeats."""

    @property
    def numbers(self) -> NumberHistory:
        assert self.history.numbers is not None
        return self.history.numbers

    def limits(self, band: str) -> tuple[float, float, float]:
        """Give the least, the usual and the greatest figure of a summary in stretches of the batch's size."""
        own = self.history.band(band)
        low, high = own.at(self.size_index)
        return low, own.usual, high

    def is_too_many(self, count: int, usual: float, total: int | None = None) -> bool:
        """Whether chance cannot explain so many rows, allowing that the history was a sample too."""
        seen = self.history.filled or self.history.rows
        likely = min(1.0, usual + (1 + 2 * math.sqrt(usual * (1 - usual) * seen)) / (seen + 1))
        return bool(count and bdtrc(count - 1, total or self.batch.filled, likely) < self.chance)

    def is_too_few(self, count: int, usual: float) -> bool:
        likely = max(0.0, usual - 2 * math.sqrt(usual * (1 - usual) / self.history.filled))
        return bool(bdtr(count, self.batch.filled, likely) < self.chance)

    def sampling_error(self, deviation: float, rows: int) -> float:
        """Give how far chance can move the mean of so many rows."""
        return deviation * math.sqrt(-2 * math.log(self.chance) / rows)

    @cached_property
    def known_shares(self) -> np.ndarray:
        return self.batch.shares_in(self.history)

    @cached_property
    def moved_on(self) -> np.ndarray:
        """Marks the values that later rows would hold."""
        if self.holds == "dates" and self.history.numbers:
            return (self.batch.values > self.numbers.high) & ~self.far
        return has_moved_on(self.history, self.batch.values)

    @cached_property
    def unseen(self) -> np.ndarray:
        is_new = (self.known_shares == 0) & ~self.moved_on
        if self.history.numbers:
            return is_new & ((self.batch.values < self.numbers.low) | (self.batch.values > self.numbers.high))
        return is_new

    @cached_property
    def far(self) -> np.ndarray:
        values, numbers = self.batch.values, self.numbers
        if self.holds == "dates":
            margin = max(numbers.high - numbers.low, _DECADE)
            return (values < numbers.low - margin) | (values > numbers.high + margin)
        return far_outside(values, numbers.low, numbers.high, numbers.smallest) & ~self.moved_on

    def band_of(self, value: float | str) -> str:
        return "mode" if self.history.known[:1] == [value] else "other"

    def shown(self, value: Any) -> str:
        if not self.may_quote or self.holds == "bytes":
            return "one value"
        return quoted(value) if isinstance(value, str) else shown_time(value, self.holds)

    def at_most(self, band: str, what: str) -> str:
        high = self.limits(band)[2]
        return f"{what} in at most {percent(high)} of the rows, as in any like stretch" if high else f"no {what}"

    def _span(self, low: float, high: float, mean: float) -> str:
        if not self.may_quote:
            return ""
        rounded = mean if self.holds == "dates" else float(f"{mean:.4g}")
        low_text, high_text, mean_text = (shown_time(each, self.holds) for each in (low, high, rounded))
        return low_text if low == high else f"{low_text} to {high_text}, with a mean of {mean_text}"

    @property
    def usual_range(self) -> str:
        return self._span(self.numbers.low, self.numbers.high, self.history.band("mean").usual)

    def range_problem(self, reason: Reason, phrase: str, far_share: float | None = None) -> Problem:
        """Show both ranges, and chart the mean or else the share of far values."""
        found = self._span(self.batch.values[0], self.batch.values[-1], self.batch.mean())
        band, value = ("mean", self.batch.mean()) if far_share is None else ("far", far_share)
        return Problem(reason, phrase, self.usual_range, found, band, value)

    def unseen_problem(self, reason: Reason, marked: np.ndarray, what: str = "new values") -> Problem:
        batch = self.batch
        # A rare value may be one person's.
        named = np.flatnonzero(marked & (batch.counts >= FEWEST_ROWS_OF_A_KNOWN_VALUE))
        commonest = batch.values[named[np.argsort(-batch.counts[named], kind="stable")]].tolist()
        known, found = (_listed(each if self.may_quote else []) for each in (self.history.known, commonest))
        phrase = f"has {what} {batch.in_rows(batch.count(marked))}"
        return Problem(reason, phrase, known and f"values such as {known}", found, "unseen", batch.share(marked))


def _listed(values: list[float] | list[str]) -> str:
    return listed([int(each) if isinstance(each, float) and each.is_integer() else each for each in values])
