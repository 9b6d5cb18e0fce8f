"""TFDV's statistics protos: their files, and the Profile that is taken from them."""

import math

from google.protobuf.message import DecodeError
from tensorflow_metadata.proto.v0.statistics_pb2 import (
    CommonStatistics,
    DatasetFeatureStatistics,
    DatasetFeatureStatisticsList,
    FeatureNameStatistics,
    Histogram,
)

from shapeline.components.lib.artifacts.profile import Bucket, FeatureProfile, SplitProfile, TopValue
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location

from . import tfdv

_LONGEST_VALUE = 200


def write_statistics(folder: Location, split: str, statistics: DatasetFeatureStatistics) -> None:
    statistics.name = split
    (folder / f"{split}.pb").write_bytes(tfdv.as_list(statistics).SerializeToString(deterministic=True))


def read_statistics(folder: Location, split: str) -> DatasetFeatureStatistics:
    file = folder / f"{split}.pb"
    try:
        return DatasetFeatureStatisticsList.FromString(file.read_bytes()).datasets[0]
    except (DecodeError, IndexError, FileNotFoundError) as error:
        raise DataError(f"{file} is missing or damaged.", fix="run the pipeline that wrote it again") from error


def by_name(statistics: DatasetFeatureStatistics) -> dict[str, FeatureNameStatistics]:
    return {feature.path.step[0]: feature for feature in statistics.features}


def common_stats(feature: FeatureNameStatistics) -> CommonStatistics:
    return getattr(feature, feature.WhichOneof("stats")).common_stats


def ranked_values(feature: FeatureNameStatistics) -> dict[str, float]:
    """Count a string feature's commonest values, up to a thousand of them."""
    return {bucket.label: bucket.sample_count for bucket in feature.string_stats.rank_histogram.buckets}


def buckets(feature: FeatureNameStatistics, histogram_type: int) -> list[Histogram.Bucket]:
    histograms = feature.num_stats.histograms
    return [bucket for histogram in histograms if histogram.type == histogram_type for bucket in histogram.buckets]


def profile_split(statistics: DatasetFeatureStatistics) -> SplitProfile:
    features = {name: _profile_feature(feature) for name, feature in by_name(statistics).items()}
    return SplitProfile(rows=statistics.num_examples, features=features)


def _profile_feature(feature: FeatureNameStatistics) -> FeatureProfile:
    common = common_stats(feature)
    profile = FeatureProfile(
        count=common.num_non_missing,
        missing=common.num_missing,
        min_values=common.min_num_values,
        max_values=common.max_num_values,
    )
    if feature.HasField("string_stats"):
        # TFDV leaves both out when no value is common enough to rank.
        profile.unique = feature.string_stats.unique or None
        profile.top_values = [
            TopValue(value=top.value[:_LONGEST_VALUE], count=round(top.frequency))
            for top in feature.string_stats.top_values
        ]
    elif buckets(feature, Histogram.QUANTILES):
        numbers = feature.num_stats
        figures = (numbers.mean, numbers.std_dev, numbers.min, numbers.median, numbers.max)
        finite = [figure if math.isfinite(figure) else None for figure in figures]
        profile.mean, profile.std, profile.min, profile.median, profile.max = finite
        profile.histogram = _finite_buckets(feature, Histogram.STANDARD)
        profile.quantiles = _finite_buckets(feature, Histogram.QUANTILES)
    return profile


def _finite_buckets(feature: FeatureNameStatistics, histogram_type: int) -> list[Bucket]:
    found = (Bucket(each.low_value, each.high_value, each.sample_count) for each in buckets(feature, histogram_type))
    return [bucket for bucket in found if -math.inf < bucket.low <= bucket.high < math.inf]
