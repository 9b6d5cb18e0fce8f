"""Rules for numbers: a sentinel, outliers, another unit, and lists that are truncated or reordered."""

import math
from dataclasses import replace

from shapeline.components.lib.checks.descriptors import format_value
from shapeline.components.lib.checks.history import log_magnitudes, range_width

from .comparison import MIN_ROWS, ColumnComparison, RuleFailure

_UNIT_FACTOR = 4
_SMALL_UNIT_FACTOR = 1.4
_LENGTH_FACTOR = 2.5


def _min_outlier_share(column: ColumnComparison) -> float:
    """A column that was nearly always 0 has hardly shown its range, so it takes more rows to leave it."""
    history = column.history
    return 0.03 if history.filled * (1 - history.metric("mode").usual) >= 30 else 0.15


def sentinel(column: ColumnComparison) -> RuleFailure | None:
    """One number that stands apart outside the range, as -999, -1 or 0 does for a reading that is missing."""
    batch, numbers = column.batch, column.numbers
    # Where values come one at a time, as a weekly price does, each new one stands apart.
    comes_in_steps = column.range_of("other")[2] > 0.5
    for end, inner, sign in ((0, 1, -1), (-1, -2, 1)):
        value, count = batch.value(end), int(batch.counts[end])
        others = [numbers.low, numbers.high, *batch.values[[inner] if len(batch.values) > 1 else []]]
        gap = min(sign * (value - other) for other in others)
        is_apart = (gap > 0.15 * (numbers.high - numbers.low) and not comes_in_steps) or value < 0 <= min(others)
        if column.outliers[end] and gap > 0:
            min_share = _min_outlier_share(column)
        elif is_apart and value.is_integer() and not column.next_values[end]:
            min_share = 0.1
        else:
            continue
        if count >= max(MIN_ROWS, min_share * batch.filled) and column.is_too_many(count, 0):
            return column.one_value_failure(end, column.expected_range)
    return None


def outliers(column: ColumnComparison) -> RuleFailure | None:
    batch, (_, usual, high) = column.batch, column.range_of("far")
    count = batch.count(column.outliers)
    if count >= (2 * high + _min_outlier_share(column)) * batch.filled and column.is_too_many(count, usual):
        return column.outlier_failure("unit")
    return None


def _magnitude_ratio(column: ColumnComparison, factor: float) -> float | None:
    """Give the ratio of the geometric mean to the history's, if it is `factor` times beyond that of every window."""
    batch, (low, usual, high) = column.batch, column.range_of("size")
    nonzero = batch.count(batch.values != 0)
    if not nonzero or not column.numbers.smallest or batch.share(column.next_values) > 0.25:
        return None
    magnitude = batch.mean(log_magnitudes(batch.values))
    is_outside = not low - math.log(factor) < magnitude < high + math.log(factor)
    is_significant = abs(magnitude - usual) > column.margin_of_error(column.numbers.log_deviation, nonzero)
    if is_outside and is_significant and (nonzero >= MIN_ROWS or batch.share(column.outliers) > 0.5):
        return math.exp(max(-700, min(700, magnitude - usual)))
    return None


def _times(ratio: float, more: str, less: str) -> str:
    times = format_value(float(f"{max(ratio, 1 / ratio):.2g}"))
    return f"is about {times} times {more if ratio > 1 else less} than usual"


def rescaled(column: ColumnComparison) -> RuleFailure | None:
    ratio = _magnitude_ratio(column, _UNIT_FACTOR)
    return column.range_failure("unit", _times(ratio, "larger", "smaller")) if ratio else None


def _is_stationary(column: ColumnComparison) -> bool:
    """Whether the means of the largest windows differ little more than sampling makes them."""
    lowest, highest = column.history.metric("mean").at(-1)
    return highest - lowest < 4 * (column.numbers.high - column.numbers.low) / math.sqrt(column.history.filled)


def shifted(column: ColumnComparison) -> RuleFailure | None:
    """Most values a whole range away, or all outside a stationary range, as after a small change of unit."""
    batch, numbers, (lowest_mean, _, highest_mean) = column.batch, column.numbers, column.range_of("mean")
    margin = range_width(numbers.low, numbers.high) + 2 * (highest_mean - lowest_mean)
    is_away = (batch.values < numbers.low - margin) | (batch.values > numbers.high + margin)
    is_outside = (batch.values < numbers.low) | (batch.values > numbers.high)
    if _is_stationary(column) and batch.share(is_outside) > 0.9 and _magnitude_ratio(column, _SMALL_UNIT_FACTOR):
        is_away = is_outside
    if numbers.counter and numbers.is_whole and column.history.is_stepwise:
        is_away |= batch.values > numbers.counter.ceiling
    count = batch.count(is_away & ~column.next_values)
    if count > batch.filled / 2 and count >= MIN_ROWS and not column.range_of("far")[2]:
        return column.range_failure("unit", f"is outside its range {batch.in_rows(count)}")
    return None


def truncated_or_padded(column: ColumnComparison) -> RuleFailure | None:
    """For the descriptor `length`."""
    if not (ratio := _magnitude_ratio(column, _LENGTH_FACTOR)):
        return None
    failure = column.range_failure("length", _times(ratio, "longer", "shorter"))
    return replace(failure, expected=f"lengths of {failure.expected}", found=f"lengths of {failure.found}")


def reordered(column: ColumnComparison) -> RuleFailure | None:
    """For the descriptors `pattern` and `spread`, which are 1 on average while the elements keep their places."""
    batch, (low, usual, _) = column.batch, column.range_of("mean")
    mean = batch.mean()
    error = column.margin_of_error(math.sqrt(batch.mean((batch.values - mean) ** 2)), batch.filled)
    if batch.filled >= 10 and mean < min(low - 0.4, usual - error):
        problem = "has its elements in another order, or from another source"
        found = f"a similarity of {mean:.2f} to the usual pattern of its elements"
        return RuleFailure("rearranged", problem, f"a similarity of {low:.2f} or more", found, "mean", mean)
    return None
