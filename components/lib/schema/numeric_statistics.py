"""The statistics of a numeric feature, in TFDV's proto. TFDV's own generator takes ten times as long over a column."""

import functools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import (
    CommonStatistics,
    FeatureNameStatistics,
    Histogram,
    NumericStatistics,
)

from shapeline.components.lib.core import arrow

HISTOGRAM_BUCKETS = 20
QUANTILE_BUCKETS = 40
_LENGTH_BUCKETS = 10
_MAX_POINTS = 1024
_SAMPLE_VALUES = 1 << 16
# Their float64 copies are quick and small only while they are this short.
_VALUES_AT_ONCE = 1 << 19


class _Cdf(NamedTuple):
    """An empirical CDF: sorted distinct values, and for each the count of the values up to and including it."""

    values: np.ndarray
    ranks: np.ndarray

    @classmethod
    def of_sorted(cls, values: np.ndarray, ranks: np.ndarray) -> Self:
        """Take values that may repeat."""
        is_last = np.ones(len(values), bool)
        np.not_equal(values[:-1], values[1:], out=is_last[:-1])
        return cls(values[is_last].astype(np.float64), ranks[is_last])

    @classmethod
    def merged(cls, *parts: "_Cdf") -> "_Cdf":
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        counts = np.concatenate([np.diff(part.ranks, prepend=0) for part in parts])
        order = np.argsort(values, kind="stable")
        return cls.of_sorted(values[order], counts[order].cumsum())

    @property
    def total(self) -> float:
        return self.ranks[-1]

    def compressed(self) -> "_Cdf":
        """Keep the median of each of _MAX_POINTS equal shares of the values."""
        if len(self.values) <= _MAX_POINTS:
            return self
        share = self.total / _MAX_POINTS
        ranks = np.arange(1, _MAX_POINTS + 1) * share
        return _Cdf.of_sorted(self.values[self.ranks.searchsorted(ranks - share / 2)], ranks)

    def counts_up_to(self, bounds: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], self.ranks])[self.values.searchsorted(bounds, "right")]

    def quantiles(self, count: int) -> np.ndarray:
        """Give the `count + 1` values, from the first to the last, that cut the rest into equal shares."""
        return self.values[self.ranks[:-1].searchsorted(np.arange(count + 1) * self.total / count, "right")]


@dataclass
class _QuantileSketch:
    """A mergeable quantile sketch, exact for up to _MAX_POINTS distinct values, and then within about 0.1% in rank."""

    levels: list[_Cdf] = field(default_factory=list)
    """Each holds over twice the values of the next. Merging only similar sizes keeps the errors from adding up."""

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Take at least one value, and only finite ones."""
        sample = values
        if len(values) > 2 * _SAMPLE_VALUES:
            # At random, since a stride could fall on the same element of every vector.
            sample = values[np.random.default_rng(0).integers(len(values), size=_SAMPLE_VALUES)]
        ranks = np.arange(1, len(sample) + 1) * (len(values) / len(sample))
        return cls([_Cdf.of_sorted(np.sort(sample), ranks).compressed()])

    def add(self, other: Self) -> None:
        for run in other.levels:
            while self.levels and self.levels[-1].total <= 2 * run.total:
                run = _Cdf.merged(self.levels.pop(), run).compressed()
            self.levels.append(run)


def _add_buckets(histogram: Histogram, edges: np.ndarray, counts: np.ndarray) -> None:
    bounds, add = edges.tolist(), histogram.buckets.add
    for low, high, count in zip(bounds, bounds[1:], counts.tolist(), strict=False):
        add(low_value=low, high_value=high, sample_count=count)


def _add_standard_buckets(histogram: Histogram, cdf: _Cdf, low: float, high: float) -> None:
    """Fill a STANDARD histogram. A bucket holds its upper edge, and the first one its lower edge too."""
    edges = np.array([low, high]) if low == high else np.linspace(low, high, HISTOGRAM_BUCKETS + 1)
    if np.isfinite(edges).all():
        _add_buckets(histogram, edges, np.diff(cdf.counts_up_to(edges[1:]), prepend=0))


def _add_quantile_buckets(histogram: Histogram, cdf: _Cdf, edges: np.ndarray) -> None:
    """Fill a QUANTILES histogram as TFDV does: the buckets that end on one common value share its count."""
    histogram.type = Histogram.QUANTILES
    ranks, highs = cdf.counts_up_to(edges), edges[1:]
    first, last = highs.searchsorted(highs, "left"), highs.searchsorted(highs, "right")
    counts = (ranks[last] - ranks[first]) / (last - first)
    lowest = last[0] if edges[0] == edges[1] else 1
    counts[:lowest] += ranks[0] / lowest
    _add_buckets(histogram, edges, counts)


@functools.lru_cache(maxsize=64)
def _common_statistics(missing: int, rows_by_length: tuple[tuple[int, int], ...]) -> CommonStatistics:
    """Count the rows and their values. Most columns of a table have the same counts, and share one result."""
    common = CommonStatistics(num_missing=missing)
    if rows_by_length:
        lengths, rows = np.array(rows_by_length).T
        common.min_num_values, common.max_num_values = lengths[0], lengths[-1]
        common.num_non_missing, common.tot_num_values = rows.sum(), lengths @ rows
        common.avg_num_values = common.tot_num_values / common.num_non_missing
        cdf = _Cdf(lengths.astype(np.float64), rows.cumsum())
        _add_quantile_buckets(common.num_values_histogram, cdf, cdf.quantiles(_LENGTH_BUCKETS))
    return common


@dataclass
class _Moments:
    """Of finite values."""

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        deviations = values.astype(np.float64)
        deviations -= (mean := deviations.sum() / len(values))
        deviations *= deviations
        return cls(len(values), float(mean), float(deviations.sum()) / len(values))

    def add(self, other: Self) -> None:
        self.count += other.count
        share, gap = other.count / self.count, other.mean - self.mean
        self.mean += share * gap
        self.variance += share * (other.variance - self.variance) + share * (1 - share) * gap * gap


@dataclass
class NumericAccumulator:
    """Mergeable statistics of one feature. The elements of a tensor are pooled."""

    are_floats: bool
    missing: int = 0
    lengths: Counter[int] = field(default_factory=Counter)
    """How many rows have each count of values."""
    nans: int = 0
    infinities: Counter[float] = field(default_factory=Counter)
    zeros: int = 0
    low: float = math.inf
    high: float = -math.inf
    """These two and the rest are of the finite values."""
    moments: _Moments = field(default_factory=_Moments)
    sketch: _QuantileSketch = field(default_factory=_QuantileSketch)

    @classmethod
    def of(cls, column: pa.Array) -> Self:
        values = arrow.elements(column).to_numpy(zero_copy_only=False)
        if values.dtype.kind in "bM":
            values = values.view(np.uint8 if values.dtype == bool else np.int64)
        summary = cls(values.dtype.kind == "f", column.null_count)
        if pa.types.is_list(column.type):
            lengths = np.diff(arrow.levels(column)[-1][1])[~arrow.is_missing(column)]
            distinct, counts = np.unique(lengths, return_counts=True)
            summary.lengths.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        elif len(values):
            summary.lengths[1] = len(values)
        for start in range(0, len(values), _VALUES_AT_ONCE):
            summary._add_values(values[start : start + _VALUES_AT_ONCE])
        return summary

    def _add_values(self, values: np.ndarray) -> None:
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            self.nans += int(np.isnan(values).sum())
            self.infinities += Counter({end: int((values == end).sum()) for end in (-math.inf, math.inf)})
            if len(finite := values[np.isfinite(values)]):
                self._add_values(finite)
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.zeros += len(values) - int(np.count_nonzero(values))
        self.moments.add(_Moments.of(values))
        self.sketch.add(_QuantileSketch.of(values))

    def add(self, other: Self) -> None:
        self.missing += other.missing
        self.lengths.update(other.lengths)
        self.nans += other.nans
        self.infinities.update(other.infinities)
        self.zeros += other.zeros
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        if other.moments.count:
            self.moments.add(other.moments)
            self.sketch.add(other.sketch)

    def fill(self, feature: FeatureNameStatistics) -> None:
        feature.type = FeatureNameStatistics.FLOAT if self.are_floats else FeatureNameStatistics.INT
        feature.num_stats.common_stats.CopyFrom(_common_statistics(self.missing, tuple(sorted(self.lengths.items()))))
        if self.moments.count or self.infinities or self.nans:
            for histogram_type in ("STANDARD", "QUANTILES"):
                feature.num_stats.histograms.add(type=histogram_type, num_nan=self.nans)
        if self.moments.count or self.infinities:
            self._fill_values(feature.num_stats)

    def _fill_values(self, numbers: NumericStatistics) -> None:
        by_width, by_count = numbers.histograms
        ends = {end: _Cdf(np.array([end]), np.array([count])) for end, count in self.infinities.items()}
        finite = [_Cdf.merged(*self.sketch.levels)] if self.moments.count else []
        if -math.inf in ends:
            _add_buckets(by_width, np.full(2, -math.inf), ends[-math.inf].ranks)
        if finite:
            _add_standard_buckets(by_width, finite[0], self.low, self.high)
        if math.inf in ends:
            _add_buckets(by_width, np.full(2, math.inf), ends[math.inf].ranks)

        cdf = _Cdf.merged(*finite, *ends.values())
        edges = cdf.quantiles(QUANTILE_BUCKETS)
        extremes = [*ends, self.low, self.high] if finite else [*ends]
        numbers.min, numbers.max = edges[0], edges[-1] = min(extremes), max(extremes)
        _add_quantile_buckets(by_count, cdf, edges)
        numbers.median, numbers.num_zeros = edges[QUANTILE_BUCKETS // 2], self.zeros
        numbers.mean = self.moments.mean + sum(ends)
        numbers.std_dev = math.nan if ends else math.sqrt(self.moments.variance)
