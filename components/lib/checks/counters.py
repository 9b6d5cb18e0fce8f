"""Detecting counters: columns such as a month, a batch number or an order id, whose new values are expected."""

import re
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.artifacts.history import Counter, DescriptorHistory

_CYCLES = (12, 31, 53, 366)
_ENDS_OF_A_YEAR = (12, 52, 53, 365, 366)
_ENDS_OF_A_YEAR_FROM_0 = (11, 51, 52, 53, 364, 365)
_WEEKS = 53
_NEXT_FEW = 3


def find_counter(orderings: Sequence[np.ndarray], distinct: int, is_whole: bool) -> Counter | None:
    """`orderings` has the column's numbers in each order that its rows may have."""
    low, high = float(orderings[0].min()), float(orderings[0].max())
    width, rows = high - low + is_whole, len(orderings[0])
    cycle = next((end for end in _CYCLES if is_whole and low >= 0 and high <= end), None)
    for series in orderings if distinct > 1 else ():
        decreases = np.count_nonzero(np.diff(series) < 0)
        if cycle and decreases <= 1:
            # Two months do not show whether they are months, weeks or days.
            ceiling = cycle if decreases else max(cycle, _WEEKS, high + 3 * width)
            return Counter(ceiling=ceiling, restarts=True, was_seen_to_advance=True)
        if not decreases or (distinct > 20 and np.corrcoef(series, np.arange(rows))[0, 1] > 0.95):
            # An id increases with each row, and a batch may be far longer than the history.
            margin = (50 if is_whole and distinct > rows / 10 else 10) * width
            return Counter(ceiling=_next_ceiling(high, margin), restarts=False, was_seen_to_advance=True)
    if is_whole and 3 <= distinct <= rows / 3 and (high > 1e5 or width < 1.5 * distinct):
        restarts = high in _ENDS_OF_A_YEAR and low > 1
        return Counter(ceiling=_next_ceiling(high, _NEXT_FEW), restarts=restarts, was_seen_to_advance=False)
    return None


def _next_ceiling(high: float, margin: float) -> float:
    """Allow a small share of a large number too, as 20241231 is followed by 20250101."""
    return high + max(margin, abs(high) / 1000)


def is_next_value(history: DescriptorHistory, values: np.ndarray) -> np.ndarray:
    """Mark the values that continue a counter: the next month, or the next batch's number or name."""
    if (numbers := history.numbers) is None:
        return _are_later_codes(history.known, values)  # type: ignore[arg-type]
    if (counter := numbers.counter) is None:
        return np.zeros(len(values), bool)
    first = 0 if numbers.low == 0 or numbers.high in _ENDS_OF_A_YEAR_FROM_0 else 1
    is_later = (values > numbers.high) | (counter.restarts & (values >= first))
    return is_later & (values <= counter.ceiling) & ((values == np.round(values)) | (not numbers.is_whole))


def _serial(code: str) -> int:
    return int("".join(re.findall("[0-9]", code)) or -1)


def _are_later_codes(known: Sequence[str], codes: np.ndarray) -> np.ndarray:
    """Accept `2024-W14` after `2024-W13`, and `c501` after `c1` to `c500`."""
    serials = [serial for serial in map(_serial, known) if serial >= 0]
    if len(serials) < max(2, 0.9 * len(known)):
        return np.zeros(len(codes), bool)
    low, high = min(serials), max(serials)
    ceiling = high + max(_NEXT_FEW, 2 * (high - low), high // 1000)
    stems = {re.sub("[0-9]", "", code) for code in known}
    return np.array([high < _serial(code) <= ceiling and re.sub("[0-9]", "", code) in stems for code in codes], bool)
