"""Stretches of consecutive rows of many lengths, and the summaries of a signal in each of them."""

import numpy as np

from shapeline.components.lib.artifacts.history import Band

from .signals import BLANK

FEWEST_ROWS_OF_A_KNOWN_VALUE = 5
"""A rarer value may be one person's, so it is not stored, and counts as unseen."""

_SHORTEST = 8
_MOST_OF_A_SIZE = 48
_MOST_PERIODS = 32
_FEWEST_ROWS_OF_A_PERIOD = 20


class Stretches:
    """Windows over the rows, by size. The last group is the periods of the timeline, which do not overlap."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.sizes = [min(rows, _SHORTEST)]
        while 2 * self.sizes[-1] <= rows / 3:
            self.sizes.append(2 * self.sizes[-1])
        starts = [
            np.linspace(0, rows - size, min(_MOST_OF_A_SIZE, 2 * rows // size - 1)).astype(int) for size in self.sizes
        ]
        periods = int(np.clip(rows // _FEWEST_ROWS_OF_A_PERIOD, 1, _MOST_PERIODS))
        bounds = np.linspace(0, rows, periods + 1).astype(int)
        self.period_starts = bounds[:-1]
        self._starts = np.concatenate([*starts, bounds[:-1]])
        self._ends = np.concatenate([*(each + size for each, size in zip(starts, self.sizes, strict=True)), bounds[1:]])
        self._groups = np.cumsum([0, *map(len, starts)])
        lengths = self._ends - self._starts
        self._offsets = np.cumsum(lengths) - lengths
        # Every row of every stretch, end to end.
        self._owners = np.repeat(np.arange(len(lengths)), lengths)
        self._members = np.arange(lengths.sum()) + (self._starts - self._offsets)[self._owners]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        running = np.concatenate([[0], np.cumsum(values)])
        return running[self._ends] - running[self._starts]

    def means(self, values: np.ndarray) -> np.ndarray:
        """Average a figure of each row over each stretch, without its NaNs."""
        is_given = ~np.isnan(values)
        return self._sums(np.where(is_given, values, 0)) / self._sums(is_given)

    def top_shares(self, codes: np.ndarray, mode: int) -> np.ndarray:
        """Give the share of each stretch's commonest value, other than `mode`."""
        members = codes[self._members]
        counts = (members != BLANK) & (members != mode)
        width = codes.max() + 1
        keys, repeats = np.unique((self._owners * width + members)[counts].astype(np.int32), return_counts=True)
        most = np.zeros(len(self._starts))
        owners, firsts = np.unique(keys // width, return_index=True)
        most[owners] = np.maximum.reduceat(repeats, firsts) if len(keys) else 0
        return most / self._sums(codes != BLANK)

    def unseen_shares(self, codes: np.ndarray, known_from: np.ndarray) -> np.ndarray:
        """Give the share of each stretch's values that the rows before it had not made known.

        `known_from` is the row at which each value became known. The first half has too few rows before it, and is NaN.
        """
        is_unseen = np.append(known_from, -1)[codes][self._members] >= self._starts[self._owners]
        shares = np.add.reduceat(is_unseen, self._offsets, dtype=np.int64) / self._sums(codes != BLANK)
        return np.where(self._starts >= min(self.rows / 2, self.rows - self.sizes[-1]), shares, np.nan)

    def band(self, summaries: np.ndarray, usual: float) -> Band:
        """Keep the extremes of one summary of the stretches, and its timeline."""
        windows, periods = np.split(summaries, self._groups[-1:])
        low = np.fmin(np.fmin.reduceat(windows, self._groups[:-1]), usual)
        high = np.fmax(np.fmax.reduceat(windows, self._groups[:-1]), usual)
        if (low == high).all():
            return Band(usual=usual)
        # What a long stretch showed, some short one did too, even if that one was not looked at.
        low, high = np.minimum.accumulate(low[::-1])[::-1], np.maximum.accumulate(high[::-1])[::-1]
        decimals = 4 - int(np.log10(high[0] - low[0]))
        timeline = [None if value != value else value for value in periods.round(decimals).tolist()]
        return Band(
            usual=usual, low=low.round(decimals).tolist(), high=high.round(decimals).tolist(), timeline=timeline
        )


def runs(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the value and the length of each run of equal values."""
    starts = np.flatnonzero(np.diff(codes, prepend=codes[:1] - 1))
    return codes[starts], np.diff(starts, append=len(codes))
