"""Sliding windows of consecutive rows, in several sizes, and a descriptor's metrics in each of them."""

import math

import numpy as np

from shapeline.components.lib.artifacts.history import MetricRange

from .descriptors import BLANK

_SMALLEST_SIZE = 8
_MAX_WINDOWS_PER_SIZE = 48
_MAX_PERIODS = 32
_MIN_PERIOD_ROWS = 20


class Windows:
    """In groups by size. The last group is the periods of the report's timeline, which do not overlap."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.sizes = [min(rows, _SMALLEST_SIZE)]
        while 2 * self.sizes[-1] <= rows / 3:
            self.sizes.append(2 * self.sizes[-1])
        starts = [
            np.linspace(0, rows - size, min(_MAX_WINDOWS_PER_SIZE, 2 * rows // size - 1)).astype(int)
            for size in self.sizes
        ]
        periods = int(np.clip(rows // _MIN_PERIOD_ROWS, 1, _MAX_PERIODS))
        bounds = np.linspace(0, rows, periods + 1).astype(int)
        self.period_starts = bounds[:-1]
        self._starts = np.concatenate([*starts, bounds[:-1]])
        self._ends = np.concatenate([*(each + size for each, size in zip(starts, self.sizes, strict=True)), bounds[1:]])
        self._groups = np.cumsum([0, *map(len, starts)])
        lengths = self._ends - self._starts
        self._offsets = np.cumsum(lengths) - lengths
        # Every (window, row) pair, window after window.
        self._window_ids = np.repeat(np.arange(len(lengths)), lengths)
        self._row_ids = np.arange(lengths.sum()) + (self._starts - self._offsets)[self._window_ids]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """Sum each window, along the last axis."""
        running = np.zeros((*values.shape[:-1], self.rows + 1))
        np.cumsum(values, axis=-1, out=running[..., 1:])
        return running[..., self._ends] - running[..., self._starts]

    def means(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Average values [metric, row] over each window and over all rows, ignoring NaN."""
        is_valid = ~np.isnan(values)
        valid = np.where(is_valid, values, 0)
        return self._sums(valid) / self._sums(is_valid), valid.sum(axis=1) / is_valid.sum(axis=1)

    def top_shares(self, codes: np.ndarray, mode: int) -> np.ndarray:
        """Give the share of each window's commonest value, other than `mode`."""
        is_counted = np.append(np.bincount(codes[codes != BLANK]) > 1, False)
        is_counted[mode] = False
        pair_codes, width = codes[self._row_ids], len(is_counted)
        keys = np.sort((self._window_ids * width + pair_codes)[is_counted[pair_codes]].astype(np.int32))
        values, repeats = run_lengths(keys)
        # A value that occurs only once was not counted above.
        most = np.minimum(1, self._sums((codes != BLANK) & (codes != mode)))
        if len(keys):
            windows, counts = run_lengths(values // width)
            most[windows] = np.maximum.reduceat(repeats, np.cumsum(counts) - counts)
        return most / self._sums(codes != BLANK)

    def unseen_shares(self, codes: np.ndarray, known_from: np.ndarray) -> np.ndarray:
        """Give the share of each window's values that were not known before it began.

        `known_from` is the row at which each value became known. The first half has too few rows before it, and is NaN.
        """
        is_unseen = np.append(known_from, -1)[codes][self._row_ids] >= self._starts[self._window_ids]
        shares = np.add.reduceat(is_unseen, self._offsets, dtype=np.int64) / self._sums(codes != BLANK)
        return np.where(self._starts >= min(self.rows / 2, self.rows - self.sizes[-1]), shares, np.nan)

    def ranges(self, metrics: np.ndarray, usual: np.ndarray) -> list[MetricRange]:
        """Reduce metrics [metric, window] to their extremes by window size, and their timeline."""
        windows, periods = np.split(metrics, self._groups[-1:], axis=1)
        lows = np.fmin(np.fmin.reduceat(windows, self._groups[:-1], axis=1), usual[:, None])
        highs = np.fmax(np.fmax.reduceat(windows, self._groups[:-1], axis=1), usual[:, None])
        # A large window's extreme was also reached by some small window, even if that one was not sampled.
        lows = np.minimum.accumulate(lows[:, ::-1], 1)[:, ::-1]
        highs = np.maximum.accumulate(highs[:, ::-1], 1)[:, ::-1]
        return list(map(_rounded_range, usual.tolist(), lows, highs, periods))


def _rounded_range(usual: float, low: np.ndarray, high: np.ndarray, periods: np.ndarray) -> MetricRange:
    if not 0 < (width := float(high[0] - low[0])) < math.inf:
        return MetricRange(usual=usual if math.isfinite(usual) else 0.0)
    decimals = min(300, 4 - int(math.log10(width)))
    return MetricRange(
        usual=usual,
        low=low.round(decimals).tolist(),
        high=high.round(decimals).tolist(),
        timeline=[value if math.isfinite(value) else None for value in periods.round(decimals).tolist()],
    )


def run_lengths(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the value and the length of each run of equal values."""
    if not len(codes):
        return codes, np.zeros(0, np.int64)
    bounds = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))
    return codes[bounds[:-1]], bounds[1:] - bounds[:-1]
