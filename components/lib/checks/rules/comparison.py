"""What a rule takes, which is a batch's value counts beside their history, and what it returns."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import bdtr, bdtrc

from shapeline.components.lib.artifacts.findings import Reason
from shapeline.components.lib.artifacts.history import DescriptorHistory, NumberHistory, ValueType
from shapeline.components.lib.checks.counters import is_next_value
from shapeline.components.lib.checks.descriptors import Descriptor, format_value
from shapeline.components.lib.checks.history import MIN_VALUE_COUNT, is_far_outlier
from shapeline.components.lib.core.wording import counted, listed, percent, quoted

MIN_ROWS = 3
"""Fewer are single outliers, and no fault of the column."""
IN_THE_HISTORY = "as in the history's windows of this size"

_DECADE = 10 * 365.25 * 86400


@dataclass
class ValueCounts:
    """One descriptor in one batch. No rule depends on the order of a batch's rows."""

    values: np.ndarray
    counts: np.ndarray
    blanks: int
    stride: float
    """How many rows each counted row stands for."""

    @classmethod
    def of(cls, descriptor: Descriptor, stride: float, unreadable: int = 0) -> Self:
        occurs = descriptor.counts > 0
        blanks = len(descriptor.codes) - int(descriptor.counts.sum()) - unreadable
        return cls(descriptor.distinct[occurs], descriptor.counts[occurs], max(0, blanks), stride)

    @cached_property
    def filled(self) -> int:
        return int(self.counts.sum())

    @property
    def rows(self) -> int:
        return self.filled + self.blanks

    def value(self, position: int) -> Any:
        return self.values[[position]].tolist()[0]

    def by_value(self) -> dict[Any, int]:
        return dict(zip(self.values.tolist(), self.counts.tolist(), strict=True))

    def count(self, mask: np.ndarray) -> int:
        return int(self.counts[mask].sum())

    def share(self, mask: np.ndarray) -> float:
        return self.count(mask) / self.filled

    def mean(self, transformed: np.ndarray | None = None) -> float:
        """Average the values, or a transform of them, ignoring NaN."""
        values = self.values if transformed is None else transformed
        is_valid = ~np.isnan(values)
        return float(values[is_valid] @ (self.counts[is_valid] / self.count(is_valid))) if is_valid.any() else math.nan

    def median(self) -> float:
        return float(self.values[np.searchsorted(np.cumsum(self.counts), self.filled / 2)])

    def shares_in(self, history: DescriptorHistory) -> np.ndarray:
        """Give a history's share of each value; 0 if it was rare or unseen."""
        shares = dict(zip(history.known, history.shares, strict=True))
        return np.fromiter(map(shares.get, self.values.tolist(), itertools.repeat(0.0)), float, len(self.values))

    def in_rows(self, count: int, total: int | None = None) -> str:
        """Write "in 3 of 28 rows", or give a share if the counts are of a sample."""
        total = self.filled if total is None else total
        part = percent(count / total) if self.stride > 1 else f"{count:,}"
        return f"in {part} of {counted(round(total * self.stride), 'row')}"


@dataclass(frozen=True)
class RuleFailure:
    reason: Reason
    problem: str
    """Completes "Feature 'x' ..."."""
    expected: str
    found: str
    metric: str
    value: float
    """The metric that the report charts, and its value in the batch."""


@dataclass
class ColumnComparison:
    history: DescriptorHistory
    batch: ValueCounts
    holds: ValueType
    window_rows: float
    size_index: int
    """The size of the history's window that the batch corresponds to, and the index of the nearest stored size."""
    alpha: float
    """The significance level."""
    may_quote: bool = True
    """False for free text and ids, whose values no message repeats."""

    @property
    def numbers(self) -> NumberHistory:
        assert self.history.numbers is not None
        return self.history.numbers

    def range_of(self, metric: str) -> tuple[float, float, float]:
        """Give a metric's lowest, overall and highest value in the history's windows of the batch's size."""
        low, high = self.history.metric(metric).at(self.size_index)
        return low, self.history.metric(metric).usual, high

    def is_too_many(self, count: int, usual: float, total: int | None = None) -> bool:
        """Make a one-sided binomial test, allowing for the sampling error of the `usual` share."""
        seen = self.history.filled or self.history.rows
        upper = min(1.0, usual + (1 + 2 * math.sqrt(usual * (1 - usual) * seen)) / (seen + 1))
        return bool(count and bdtrc(count - 1, total or self.batch.filled, upper) < self.alpha)

    def is_too_few(self, count: int, usual: float) -> bool:
        lower = max(0.0, usual - 2 * math.sqrt(usual * (1 - usual) / self.history.filled))
        return bool(bdtr(count, self.batch.filled, lower) < self.alpha)

    def margin_of_error(self, deviation: float, rows: int) -> float:
        """Bound the sampling error of a mean."""
        return deviation * math.sqrt(-2 * math.log(self.alpha) / rows)

    @cached_property
    def known_shares(self) -> np.ndarray:
        return self.batch.shares_in(self.history)

    @cached_property
    def next_values(self) -> np.ndarray:
        """Masks the batch's values that continue a counter or a calendar."""
        if self.holds == "dates" and self.history.numbers:
            return (self.batch.values > self.numbers.high) & ~self.outliers
        return is_next_value(self.history, self.batch.values)

    @cached_property
    def unseen(self) -> np.ndarray:
        is_new = (self.known_shares == 0) & ~self.next_values
        if self.history.numbers:
            return is_new & ((self.batch.values < self.numbers.low) | (self.batch.values > self.numbers.high))
        return is_new

    @cached_property
    def outliers(self) -> np.ndarray:
        values, numbers = self.batch.values, self.numbers
        if self.holds == "dates":
            margin = max(numbers.high - numbers.low, _DECADE)
            return (values < numbers.low - margin) | (values > numbers.high + margin)
        return is_far_outlier(values, numbers.low, numbers.high, numbers.smallest) & ~self.next_values

    def share_metric(self, value: float | str) -> str:
        """Name the metric that bounds a value's share."""
        return "mode" if self.history.known[:1] == [value] else "other"

    def quote(self, value: Any) -> str:
        if not self.may_quote or self.holds == "bytes":
            return "one value"
        return quoted(value) if isinstance(value, str) else format_value(value, self.holds)

    def describe_limit(self, metric: str, what: str) -> str:
        high = self.range_of(metric)[2]
        return f"{what} in at most {percent(high)} of the rows, {IN_THE_HISTORY}" if high else f"no {what}"

    def _describe_range(self, low: float, high: float, mean: float) -> str:
        if not self.may_quote:
            return ""
        rounded = mean if self.holds == "dates" else float(f"{mean:.4g}")
        low_text, high_text, mean_text = (format_value(each, self.holds) for each in (low, high, rounded))
        return low_text if low == high else f"{low_text} to {high_text}, with a mean of {mean_text}"

    @property
    def expected_range(self) -> str:
        return self._describe_range(self.numbers.low, self.numbers.high, self.history.metric("mean").usual)

    def range_failure(self, reason: Reason, problem: str) -> RuleFailure:
        found = self._describe_range(self.batch.values[0], self.batch.values[-1], self.batch.mean())
        return RuleFailure(reason, problem, self.expected_range, found, "mean", self.batch.mean())

    def outlier_failure(self, reason: Reason) -> RuleFailure:
        rows, values = self.batch.in_rows(self.batch.count(self.outliers)), self.batch.values[self.outliers]
        failure = self.range_failure(reason, f"is far outside its range {rows}")
        if self.may_quote and ((values >= self.numbers.low) & (values <= self.numbers.high)).all():
            # They lie in the gap between 0 and the history's other values.
            expected = f"0, or a magnitude of at least {format_value(self.numbers.smallest)}"
            found = f"magnitudes down to {format_value(np.abs(values).min())}"
            failure = replace(failure, problem=f"is unusually close to 0 {rows}", expected=expected, found=found)
        return replace(failure, metric="far", value=self.batch.share(self.outliers))

    def unseen_failure(self, reason: Reason, mask: np.ndarray, what: str = "new values") -> RuleFailure:
        batch = self.batch
        named = np.flatnonzero(mask & (batch.counts >= MIN_VALUE_COUNT))
        commonest = batch.values[named[np.argsort(-batch.counts[named], kind="stable")]].tolist()
        known, found = (_listed(each if self.may_quote else []) for each in (self.history.known, commonest))
        problem = f"has {what} {batch.in_rows(batch.count(mask))}"
        return RuleFailure(reason, problem, known and f"values such as {known}", found, "unseen", batch.share(mask))

    def one_value_failure(self, position: int, expected: str) -> RuleFailure:
        value, count = self.batch.value(position), int(self.batch.counts[position])
        problem = f"is {self.quote(value)} {self.batch.in_rows(count)}"
        reason: Reason = "stuck" if self.known_shares[position] >= 0.05 else "sentinel"
        return RuleFailure(reason, problem, expected, "", self.share_metric(value), count / self.batch.filled)


def _listed(values: list[float] | list[str]) -> str:
    return listed([int(each) if isinstance(each, float) and each.is_integer() else each for each in values])
