"""The statistics of a numeric feature, in TFDV's proto. TFDV's own generator takes ten times as long over a column."""

import functools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import CommonStatistics, FeatureNameStatistics, NumericStatistics

from shapeline.components.lib.core import arrow

from .distribution import Distribution, Points, add_buckets, add_equal_counts, add_equal_widths

HISTOGRAM_BUCKETS = 20
QUANTILE_BUCKETS = 40
_LENGTH_BUCKETS = 10
# Their float64 copies are quick and small only while they are this short.
_VALUES_AT_ONCE = 1 << 19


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
        if not self.count:
            self.count, self.mean, self.variance = other.count, other.mean, other.variance
            return
        self.count += other.count
        share, gap = other.count / self.count, other.mean - self.mean
        self.mean += share * gap
        self.variance += share * (other.variance - self.variance) + share * (1 - share) * gap * gap


@dataclass
class NumberSummary:
    """What some rows of one feature hold. The elements of a tensor are pooled."""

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
    distribution: Distribution = field(default_factory=Distribution)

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
        self.distribution.add(Distribution.of(values))

    def add(self, other: Self) -> None:
        self.missing += other.missing
        self.lengths.update(other.lengths)
        self.nans += other.nans
        self.infinities.update(other.infinities)
        self.zeros += other.zeros
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        if other.moments.count:
            self.moments.add(other.moments)
            self.distribution.add(other.distribution)

    def fill(self, feature: FeatureNameStatistics) -> None:
        feature.type = FeatureNameStatistics.FLOAT if self.are_floats else FeatureNameStatistics.INT
        feature.num_stats.common_stats.CopyFrom(_common_stats(self.missing, tuple(sorted(self.lengths.items()))))
        if self.moments.count or self.infinities or self.nans:
            for histogram_type in ("STANDARD", "QUANTILES"):
                feature.num_stats.histograms.add(type=histogram_type, num_nan=self.nans)
        if self.moments.count or self.infinities:
            self._fill_figures(feature.num_stats)

    def _fill_figures(self, numbers: NumericStatistics) -> None:
        by_width, by_count = numbers.histograms
        ends = {end: Points(np.array([end]), np.array([count])) for end, count in self.infinities.items()}
        finite = [self.distribution.points()] if self.moments.count else []
        if -math.inf in ends:
            add_buckets(by_width, np.full(2, -math.inf), ends[-math.inf].ranks)
        if finite:
            add_equal_widths(by_width, finite[0], self.low, self.high, HISTOGRAM_BUCKETS)
        if math.inf in ends:
            add_buckets(by_width, np.full(2, math.inf), ends[math.inf].ranks)

        points = Points.joined(*finite, *ends.values())
        edges = points.quantiles(QUANTILE_BUCKETS)
        extremes = [*ends, self.low, self.high] if finite else [*ends]
        numbers.min, numbers.max = edges[0], edges[-1] = min(extremes), max(extremes)
        add_equal_counts(by_count, points, edges)
        numbers.median, numbers.num_zeros = edges[QUANTILE_BUCKETS // 2], self.zeros
        numbers.mean = self.moments.mean + sum(ends)
        numbers.std_dev = math.nan if ends else math.sqrt(self.moments.variance)


@functools.lru_cache(maxsize=16)
def _common_stats(missing: int, rows_by_length: tuple[tuple[int, int], ...]) -> CommonStatistics:
    """Most columns of a wide table have the same."""
    common = CommonStatistics(num_missing=missing)
    if rows_by_length:
        lengths, rows = np.array(rows_by_length).T
        common.min_num_values, common.max_num_values = lengths[0], lengths[-1]
        common.num_non_missing, common.tot_num_values = rows.sum(), lengths @ rows
        common.avg_num_values = common.tot_num_values / common.num_non_missing
        points = Points(lengths.astype(np.float64), rows.cumsum())
        add_equal_counts(common.num_values_histogram, points, points.quantiles(_LENGTH_BUCKETS))
    return common
