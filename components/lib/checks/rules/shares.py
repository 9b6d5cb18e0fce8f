"""Rules on the share of rows that are blank, hold one value, or have one class."""

import math
from dataclasses import replace

import numpy as np

from shapeline.components.lib.artifacts.history import MetricRange
from shapeline.components.lib.core.wording import percent

from .comparison import IN_THE_HISTORY, MIN_ROWS, ColumnComparison, RuleFailure

_BLANK_MARGIN = 0.15
_SPIKE_MARGIN = 0.12
_MIN_EQUAL_ROWS = 5
_RATE_FACTOR = 3.5


def blank(column: ColumnComparison) -> RuleFailure | None:
    batch, (_, usual, high) = column.batch, column.range_of("blank")
    share = batch.blanks / batch.rows
    # A column that is often blank, as gusts of wind are, has seasons in which it is more so.
    has_risen = share >= high + max(_BLANK_MARGIN, 1.5 * (high - usual), 0.8 * min(usual, 1 - high))
    is_gone = not batch.filled and column.window_rows > column.history.run_limits.get("blank", 0)
    if (has_risen or is_gone) and batch.blanks >= MIN_ROWS and column.is_too_many(batch.blanks, usual, batch.rows):
        problem = f"is blank {batch.in_rows(batch.blanks, batch.rows)}"
        return RuleFailure("blank", problem, column.describe_limit("blank", "blanks"), "", "blank", share)
    return None


def stuck(column: ColumnComparison) -> RuleFailure | None:
    """One value in every row, for far longer than any value ever lasted."""
    batch, history = column.batch, column.history
    if len(batch.values) > 1 or batch.filled < _MIN_EQUAL_ROWS:
        return None
    metric = column.share_metric(batch.value(0))
    limit = history.run_limits.get(metric, math.inf)
    if column.next_values[0]:
        # A busy day is one long run of its date. Rows in no order do not show how long a counter's runs are.
        counter = history.numbers and history.numbers.counter
        limit = 4 * limit if history.is_stepwise or (counter and counter.was_seen_to_advance) else math.inf
    run_length = column.window_rows * batch.filled / batch.rows
    if run_length > limit and column.is_too_many(batch.filled, history.metric(metric).usual):
        problem = f"is stuck at {column.quote(batch.value(0))} {batch.in_rows(batch.filled, batch.rows)}"
        return RuleFailure("stuck", problem, f"values that vary, {IN_THE_HISTORY}", "", metric, 1.0)
    return None


def spike(column: ColumnComparison) -> RuleFailure | None:
    """One value in far more rows than a value ever had, as when it fills the gaps of a join."""
    batch = column.batch
    for position in np.argsort(-batch.counts, kind="stable")[:2].tolist():
        metric, count = column.share_metric(batch.value(position)), int(batch.counts[position])
        _, usual, high = column.range_of(metric)
        limit = min(max(high + _SPIKE_MARGIN, 3 * high), high + 0.35 + 2 * (high - usual))
        if count < max(_MIN_EQUAL_ROWS, min(limit, 1.5 * high + 0.15) * batch.filled) or column.next_values[position]:
            continue
        if (count >= limit * batch.filled or not column.known_shares[position]) and column.is_too_many(count, usual):
            expected = column.describe_limit(metric, "one value" if metric == "other" else "that value")
            return column.one_value_failure(position, expected)
    return None


def class_rates(column: ColumnComparison) -> RuleFailure | None:
    """For a label: a class that has become several times commoner or rarer."""
    batch, history = column.batch, column.history
    counts = batch.by_value()
    for rank, (value, usual) in enumerate(zip(history.known, history.shares, strict=True)):
        if rank and f"class {rank}" not in history.bands and len(history.known) > 2:
            break
        low, high = history.bands.get(f"class {rank}", MetricRange(usual=usual)).at(column.size_index)
        count = round(counts.get(value, 0))
        # A seasonal class gets a wider margin.
        limit = max(_RATE_FACTOR * usual, high * min(4, max(2, high / usual)))
        has_risen = count >= limit * batch.filled and column.is_too_many(count, usual)
        has_fallen = count < min(usual / 5, low / 3) * batch.filled and column.is_too_few(count, usual)
        if has_risen or has_fallen:
            problem = f"has the class {column.quote(value)} {batch.in_rows(count)}"
            expected = f"{percent(low)} to {percent(high)} of the rows, {IN_THE_HISTORY}"
            return RuleFailure("rate", problem, expected, "", f"class {rank}", count / batch.filled)
    return None


def with_known_spellings(column: ColumnComparison) -> ColumnComparison:
    """Spell a label's classes as its history does, since `True` and `true` are one class."""
    if column.history.numbers or not column.unseen.any():
        return column
    spellings = {str(value).strip().casefold(): value for value in reversed(column.history.known)}
    written = zip(column.batch.values, column.unseen, strict=True)
    respelled = [spellings.get(value.strip().casefold(), value) if is_new else value for value, is_new in written]
    values, codes = np.unique(np.array(respelled, object), return_inverse=True)
    counts = np.bincount(codes, column.batch.counts).astype(np.int64)
    return replace(column, batch=replace(column.batch, values=values, counts=counts))
