import functools
import math

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from tensorflow_metadata.proto.v0.statistics_pb2 import FeatureNameStatistics

from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.numeric_statistics import HISTOGRAM_BUCKETS, QUANTILE_BUCKETS, NumericAccumulator

FLOATS = st.sampled_from([0.0, 1.0, math.nan, math.inf, -math.inf]) | st.floats(-1e6, 1e6, width=32)


def ours(parts):
    def add(total, more):
        total.add(more)
        return total

    feature = FeatureNameStatistics()
    with np.errstate(invalid="ignore"):
        functools.reduce(add, map(NumericAccumulator.of, parts)).fill(feature)
    return feature


def tfdvs(column):
    generator = tfdv.load("statistics.generators.basic_stats_generator").BasicStatsGenerator(
        num_histogram_buckets=HISTOGRAM_BUCKETS, num_quantiles_histogram_buckets=QUANTILE_BUCKETS
    )
    with np.errstate(invalid="ignore"):
        state = generator.add_input(generator.create_accumulator(), pa.record_batch([column], ["x"]))
        return generator.extract_output(state).features[0]


def counts(feature):
    numbers = feature.num_stats
    common = MessageToDict(numbers.common_stats)
    common.pop("numValuesHistogram", None)
    nans = [(histogram.type, histogram.num_nan) for histogram in numbers.histograms]
    return feature.type, common, numbers.num_zeros, numbers.min, numbers.max, nans


def table_of(histogram):
    return np.array([(bucket.low_value, bucket.high_value, bucket.sample_count) for bucket in histogram.buckets])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.none() | st.lists(FLOATS, max_size=4), min_size=1, max_size=12), st.integers(0, 12))
@example([None], 0)
@example([[math.nan]], 1)
@example([[math.inf], [1.0]], 1)
def test_figures_equal_those_of_tfdvs_generator_wherever_the_rows_are_cut(with_tfdv, rows, cut):
    column = pa.array(rows, pa.list_(pa.float32()))
    found, expected = ours([column[:cut], column[cut:]]), tfdvs(column)

    assert counts(found) == counts(expected)
    values = column.flatten().to_numpy()
    if not np.isinf(values).any():
        moments = (expected.num_stats.mean, expected.num_stats.std_dev)
        assert (found.num_stats.mean, found.num_stats.std_dev) == pytest.approx(moments, abs=1e-6)
    for histogram in found.num_stats.histograms:
        total = sum(bucket.sample_count for bucket in histogram.buckets)
        assert total == pytest.approx(np.count_nonzero(~np.isnan(values)))


def test_quantiles_of_values_that_repeat_are_tfdvs(with_tfdv, rng):
    values = rng.poisson(2, 1001)
    found, expected = ours([pa.array(values)]).num_stats, tfdvs(pa.array(values[:, None].tolist())).num_stats

    assert found.median == expected.median
    assert table_of(found.histograms[1]) == pytest.approx(table_of(expected.histograms[1]))
    lengths = (each.common_stats.num_values_histogram for each in (found, expected))
    assert table_of(next(lengths)) == pytest.approx(table_of(next(lengths)))


def test_quantiles_stay_close_over_thousands_of_sorted_parts(rng):
    values = np.sort(rng.lognormal(size=600_000))
    edges = table_of(ours(map(pa.array, np.split(values, 3000))).num_stats.histograms[1])[:, 1]

    assert np.searchsorted(values, edges) / len(values) == pytest.approx(np.arange(1, 41) / 40, abs=0.002)


def test_the_deviation_of_large_numbers_close_together_keeps_its_digits():
    values = 10**12 + np.arange(1000)
    assert ours(map(pa.array, np.split(values, 10))).num_stats.std_dev == pytest.approx(np.arange(1000).std())
