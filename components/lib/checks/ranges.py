"""How far numbers lie from a range, and how large they are."""

import numpy as np

_FAR_WIDTHS = 3
_FAR_FACTOR = 10


def width_of(low: float, high: float) -> float:
    """A range that is narrow beside its level counts as wider: a price index leaves its range with nothing wrong."""
    return max(high - low, abs(low) / 4, abs(high) / 4)


def far_outside(numbers: np.ndarray, low: float, high: float, smallest: float) -> np.ndarray:
    """Mark numbers that lie several widths outside a range, or are a fraction of its `smallest` size other than 0."""
    margin = _FAR_WIDTHS * width_of(low, high)
    sign = 1 if low >= 0 else -1 if high <= 0 else 0
    is_tiny = (sign * numbers > 0) & (sign * numbers < smallest / _FAR_FACTOR)
    return (numbers < low - margin) | (numbers > high + margin) | is_tiny


def log_sizes(numbers: np.ndarray) -> np.ndarray:
    """Give the logarithm of each number's size, which a change of unit shifts. 0 is the same in any unit, and NaN."""
    return np.log(np.where(numbers == 0, np.nan, np.abs(numbers)))
