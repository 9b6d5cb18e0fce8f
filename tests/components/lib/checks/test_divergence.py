import numpy as np
import pytest
from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2

from shapeline.components.lib.checks.rules.drift import jensen_shannon
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.statistics import as_list


def histogram_statistics(shares):
    statistics = statistics_pb2.DatasetFeatureStatistics(num_examples=1)
    feature = statistics.features.add(type=statistics_pb2.FeatureNameStatistics.FLOAT, path={"step": ["x"]})
    common = feature.num_stats.common_stats
    common.num_non_missing = common.min_num_values = common.max_num_values = 1
    histogram = feature.num_stats.histograms.add(type=statistics_pb2.Histogram.STANDARD)
    for position, share in enumerate(shares):
        histogram.buckets.add(low_value=position, high_value=position + 1, sample_count=share)
    return as_list(statistics)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([0.5, 0.5], [0.9, 0.1]),
        ([0.2, 0.3, 0.5, 0], [0.2, 0.3, 0.5, 0]),
        ([1, 0, 0], [0, 1, 0]),
        ([0.1, 0.2, 0.7, 0], [0, 0.25, 0.35, 0.4]),
        ([0.3, 0.7], [0.3 + 1e-12, 0.7 - 1e-12]),
        np.random.default_rng(0).dirichlet(np.ones(22), 2),
    ],
)
def test_the_divergence_is_that_of_tfdvs_comparator(with_tfdv, first, second):
    schema = schema_pb2.Schema()
    schema.feature.add(name="x", type=schema_pb2.FLOAT).drift_comparator.jensen_shannon_divergence.threshold = 1
    anomalies = tfdv.load().validate_statistics(
        histogram_statistics(second), schema, previous_statistics=histogram_statistics(first)
    )

    expected = anomalies.drift_skew_info[0].drift_measurements[0].value
    assert jensen_shannon(np.array(first), np.array(second)) == pytest.approx(expected, abs=1e-12)
