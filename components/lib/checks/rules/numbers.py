"""The rules on the size of numbers: another unit, a sentinel, and lists that are cut short or rearranged."""

import math
from dataclasses import replace

from shapeline.components.lib.checks.ranges import log_sizes, width_of
from shapeline.components.lib.checks.wording import figure

from .change import FEWEST_ROWS, Change, Problem
from .shares import one_value

_UNIT_FACTOR = 4
_SMALL_UNIT_FACTOR = 1.4
_LENGTH_FACTOR = 2.5


def _least_far_share(change: Change) -> float:
    """A column that was nearly always 0 has hardly shown its range, so it takes more rows to leave it."""
    history = change.history
    return 0.03 if history.filled * (1 - history.band("mode").usual) >= 30 else 0.15


def sentinel(change: Change) -> Problem | None:
    """One number that stands apart outside the range, as -999, -1 or 0 does for a reading that is missing."""
    batch, numbers = change.batch, change.numbers
    # Where values come one at a time, as a weekly price does, each new one stands apart.
    comes_in_steps = change.limits("other")[2] > 0.5
    for end, inner, sign in ((0, 1, -1), (-1, -2, 1)):
        value, count = batch.value(end), int(batch.counts[end])
        others = [numbers.low, numbers.high, *batch.values[[inner] if len(batch.values) > 1 else []]]
        gap = min(sign * (value - other) for other in others)
        is_apart = (gap > 0.15 * (numbers.high - numbers.low) and not comes_in_steps) or value < 0 <= min(others)
        if change.far[end] and gap > 0:
            least = _least_far_share(change)
        elif is_apart and value.is_integer() and not change.moved_on[end]:
            least = 0.1
        else:
            continue
        if count >= max(FEWEST_ROWS, least * batch.filled) and change.is_too_many(count, 0):
            return one_value(change, end, change.usual_range)
    return None


def far_out(change: Change) -> Problem | None:
    batch, (_, usual, high) = change.batch, change.limits("far")
    count = batch.count(change.far)
    if count >= (2 * high + _least_far_share(change)) * batch.filled and change.is_too_many(count, usual):
        return change.range_problem("unit", f"is far outside its range {batch.in_rows(count)}", count / batch.filled)
    return None


def _size_ratio(change: Change, factor: float) -> float | None:
    """Give the ratio of the typical size to the usual one, if it is `factor` times beyond that of every stretch."""
    batch, (low, usual, high) = change.batch, change.limits("size")
    nonzero = batch.count(batch.values != 0)
    if not nonzero or not change.numbers.smallest or batch.share(change.moved_on) > 0.25:
        return None
    size = batch.mean(log_sizes(batch.values))
    is_outside = not low - math.log(factor) < size < high + math.log(factor)
    is_sure = abs(size - usual) > change.sampling_error(change.numbers.log_deviation, nonzero)
    if is_outside and is_sure and (nonzero >= FEWEST_ROWS or batch.share(change.far) > 0.5):
        return math.exp(max(-700, min(700, size - usual)))
    return None


def _times(ratio: float, more: str, less: str) -> str:
    times = figure(float(f"{max(ratio, 1 / ratio):.2g}"))
    return f"is about {times} times {more if ratio > 1 else less} than usual"


def unit(change: Change) -> Problem | None:
    ratio = _size_ratio(change, _UNIT_FACTOR)
    return change.range_problem("unit", _times(ratio, "larger", "smaller")) if ratio else None


def _is_steady(change: Change) -> bool:
    """Whether the means of the longest stretches differ little more than sampling makes them."""
    lowest, highest = change.history.band("mean").at(-1)
    return highest - lowest < 4 * (change.numbers.high - change.numbers.low) / math.sqrt(change.history.filled)


def displaced(change: Change) -> Problem | None:
    """Most values a whole range away, or all outside a steady range, as after a small change of unit."""
    batch, numbers, (lowest_mean, _, highest_mean) = change.batch, change.numbers, change.limits("mean")
    margin = width_of(numbers.low, numbers.high) + 2 * (highest_mean - lowest_mean)
    is_away = (batch.values < numbers.low - margin) | (batch.values > numbers.high + margin)
    is_outside = (batch.values < numbers.low) | (batch.values > numbers.high)
    if _is_steady(change) and batch.share(is_outside) > 0.9 and _size_ratio(change, _SMALL_UNIT_FACTOR):
        is_away = is_outside
    if numbers.counter and numbers.is_whole and change.history.is_stepwise:
        is_away |= batch.values > numbers.counter.ceiling
    count = batch.count(is_away & ~change.moved_on)
    if count > batch.filled / 2 and count >= FEWEST_ROWS and not change.limits("far")[2]:
        return change.range_problem("unit", f"is outside its range {batch.in_rows(count)}")
    return None


def cut_or_padded(change: Change) -> Problem | None:
    """For the signal `length`."""
    if not (ratio := _size_ratio(change, _LENGTH_FACTOR)):
        return None
    problem = change.range_problem("length", _times(ratio, "longer", "shorter"))
    return replace(problem, expected=f"lengths of {problem.expected}", found=f"lengths of {problem.found}")


def rearranged(change: Change) -> Problem | None:
    """For the signals `pattern` and `spread`, which are 1 on average while the elements keep their places."""
    batch, (low, usual, _) = change.batch, change.limits("mean")
    mean = batch.mean()
    error = change.sampling_error(math.sqrt(batch.mean((batch.values - mean) ** 2)), batch.filled)
    if batch.filled >= 10 and mean < min(low - 0.4, usual - error):
        phrase = "has its elements in another order, or from another source"
        found = f"a likeness of {mean:.2f} to the usual pattern of its elements"
        return Problem("rearranged", phrase, f"a likeness of {low:.2f} or more", found, "mean", mean)
    return None
