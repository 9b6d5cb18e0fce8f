"""How numbers are distributed, in bounded memory, and TFDV's two kinds of histogram of that."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from tensorflow_metadata.proto.v0.statistics_pb2 import Histogram

_MOST_POINTS = 1024
_SAMPLE_VALUES = 1 << 16


class Points(NamedTuple):
    """Distinct values in order, and for each the count of the values up to and including it."""

    values: np.ndarray
    ranks: np.ndarray

    @classmethod
    def of_sorted(cls, values: np.ndarray, ranks: np.ndarray) -> Self:
        """Take values that may repeat."""
        is_last = np.ones(len(values), bool)
        np.not_equal(values[:-1], values[1:], out=is_last[:-1])
        return cls(values[is_last].astype(np.float64), ranks[is_last])

    @classmethod
    def joined(cls, *parts: "Points") -> "Points":
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        counts = np.concatenate([np.diff(part.ranks, prepend=0) for part in parts])
        order = np.argsort(values, kind="stable")
        return cls.of_sorted(values[order], counts[order].cumsum())

    @property
    def total(self) -> float:
        return self.ranks[-1]

    def condensed(self) -> "Points":
        """Let each of _MOST_POINTS equal shares of the values be stood for by the one at its middle."""
        if len(self.values) <= _MOST_POINTS:
            return self
        share = self.total / _MOST_POINTS
        ranks = np.arange(1, _MOST_POINTS + 1) * share
        return Points.of_sorted(self.values[self.ranks.searchsorted(ranks - share / 2)], ranks)

    def counts_up_to(self, bounds: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], self.ranks])[self.values.searchsorted(bounds, "right")]

    def quantiles(self, count: int) -> np.ndarray:
        """Give the `count + 1` values, from the first to the last, that cut the rest into equal shares."""
        return self.values[self.ranks[:-1].searchsorted(np.arange(count + 1) * self.total / count, "right")]


@dataclass
class Distribution:
    """Exact for up to _MOST_POINTS distinct values. Beyond that a rank is off by about 0.1% of the values."""

    runs: list[Points] = field(default_factory=list)
    """Each holds over twice the values of the next. Joining only like sizes keeps the errors from adding up."""

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Take at least one value, and only finite ones."""
        sample = values
        if len(values) > 2 * _SAMPLE_VALUES:
            # At random, since a stride could fall on the same element of every vector.
            sample = values[np.random.default_rng(0).integers(len(values), size=_SAMPLE_VALUES)]
        ranks = np.arange(1, len(sample) + 1) * (len(values) / len(sample))
        return cls([Points.of_sorted(np.sort(sample), ranks).condensed()])

    def add(self, other: Self) -> None:
        for run in other.runs:
            while self.runs and self.runs[-1].total <= 2 * run.total:
                run = Points.joined(self.runs.pop(), run).condensed()
            self.runs.append(run)

    def points(self) -> Points:
        return Points.joined(*self.runs)


def add_buckets(histogram: Histogram, edges: np.ndarray, counts: np.ndarray) -> None:
    bounds, add = edges.tolist(), histogram.buckets.add
    for low, high, count in zip(bounds, bounds[1:], counts.tolist(), strict=False):
        add(low_value=low, high_value=high, sample_count=count)


def add_equal_widths(histogram: Histogram, points: Points, low: float, high: float, buckets: int) -> None:
    """Fill a STANDARD histogram. A bucket holds its upper edge, and the first one its lower edge too."""
    edges = np.array([low, high]) if low == high else np.linspace(low, high, buckets + 1)
    if np.isfinite(edges).all():
        counts = points.counts_up_to(edges)
        counts[0] = 0
        add_buckets(histogram, edges, counts[1:] - counts[:-1])


def add_equal_counts(histogram: Histogram, points: Points, edges: np.ndarray) -> None:
    """Fill a QUANTILES histogram as TFDV does: the buckets that end on one common value share its count."""
    histogram.type = Histogram.QUANTILES
    ranks, highs = points.counts_up_to(edges), edges[1:]
    first, last = highs.searchsorted(highs, "left"), highs.searchsorted(highs, "right")
    counts = (ranks[last] - ranks[first]) / (last - first)
    lowest = last[0] if edges[0] == edges[1] else 1
    counts[:lowest] += ranks[0] / lowest
    add_buckets(histogram, edges, counts)
