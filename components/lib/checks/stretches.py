"""Stretches of consecutive rows of many lengths, and the summaries of a signal in each of them."""

import math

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
        """Add up each stretch, along the last axis."""
        running = np.zeros((*values.shape[:-1], self.rows + 1))
        np.cumsum(values, axis=-1, out=running[..., 1:])
        return running[..., self._ends] - running[..., self._starts]

    def means(self, figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Average figures [summary, row] over each stretch and over all rows, without their NaNs."""
        is_given = ~np.isnan(figures)
        given = np.where(is_given, figures, 0)
        return self._sums(given) / self._sums(is_given), given.sum(axis=1) / is_given.sum(axis=1)

    def top_shares(self, codes: np.ndarray, mode: int) -> np.ndarray:
        """Give the share of each stretch's commonest value, other than `mode`."""
        is_rival = np.append(np.bincount(codes[codes != BLANK]) > 1, False)
        is_rival[mode] = False
        members, width = codes[self._members], len(is_rival)
        keys = np.sort((self._owners * width + members)[is_rival[members]].astype(np.int32))
        values, repeats = runs(keys)
        # A value that occurs once in all was left out above, and makes 1.
        most = np.minimum(1, self._sums((codes != BLANK) & (codes != mode)))
        if len(keys):
            owners, counts = runs(values // width)
            most[owners] = np.maximum.reduceat(repeats, np.cumsum(counts) - counts)
        return most / self._sums(codes != BLANK)

    def unseen_shares(self, codes: np.ndarray, known_from: np.ndarray) -> np.ndarray:
        """Give the share of each stretch's values that the rows before it had not made known.

        `known_from` is the row at which each value became known. The first half has too few rows before it, and is NaN.
        """
        is_unseen = np.append(known_from, -1)[codes][self._members] >= self._starts[self._owners]
        shares = np.add.reduceat(is_unseen, self._offsets, dtype=np.int64) / self._sums(codes != BLANK)
        return np.where(self._starts >= min(self.rows / 2, self.rows - self.sizes[-1]), shares, np.nan)

    def bands(self, summaries: np.ndarray, usual: np.ndarray) -> list[Band]:
        """Keep the extremes and the timeline of summaries [summary, stretch]."""
        windows, periods = np.split(summaries, self._groups[-1:], axis=1)
        lows = np.fmin(np.fmin.reduceat(windows, self._groups[:-1], axis=1), usual[:, None])
        highs = np.fmax(np.fmax.reduceat(windows, self._groups[:-1], axis=1), usual[:, None])
        # What a long stretch showed, some short one did too, even if that one was not looked at.
        lows, highs = (
            np.minimum.accumulate(lows[:, ::-1], 1)[:, ::-1],
            np.maximum.accumulate(highs[:, ::-1], 1)[:, ::-1],
        )
        return list(map(_band, usual.tolist(), lows, highs, periods))


def _band(usual: float, low: np.ndarray, high: np.ndarray, periods: np.ndarray) -> Band:
    if not 0 < (width := float(high[0] - low[0])) < math.inf:
        return Band(usual=usual if math.isfinite(usual) else 0.0)
    decimals = min(300, 4 - int(math.log10(width)))
    timeline = [value if math.isfinite(value) else None for value in periods.round(decimals).tolist()]
    return Band(usual=usual, low=low.round(decimals).tolist(), high=high.round(decimals).tolist(), timeline=timeline)


def runs(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the value and the length of each run of equal values."""
    if not len(codes):
        return codes, np.zeros(0, np.int64)
    bounds = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))
    return codes[bounds[:-1]], bounds[1:] - bounds[:-1]
