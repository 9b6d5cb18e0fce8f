"""A split's statistics in TFDV's proto: computing them, their files, and the Profile that is taken from them.

Each part of a table gives accumulators, which are then merged. Strings and image files go through TFDV's generators,
called directly, and numbers through `NumericAccumulator`.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.statistics_pb2 import (
    CommonStatistics,
    DatasetFeatureStatistics,
    DatasetFeatureStatisticsList,
    FeatureNameStatistics,
    Histogram,
)

from shapeline.components.lib.artifacts.profile import Bucket, FeatureProfile, SplitProfile, TopValue
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location

from . import tfdv
from .numeric_statistics import NumericAccumulator

_TOP_VALUES = 100
_RANKED_VALUES = 1000
_LONGEST_VALUE = 200


@dataclass
class Accumulators:
    """It can be pickled."""

    rows: int
    numbers: dict[str, NumericAccumulator]
    strings: list[object]
    """The state of each of TFDV's generators."""


def _holds_strings(feature: Feature) -> bool:
    return feature.is_textual or feature.encoded_image


def _generators(features: Sequence[Feature]) -> list[Any]:
    if not any(map(_holds_strings, features)):
        return []
    schema = schema_pb2.Schema()
    for image in (feature for feature in features if feature.encoded_image):
        schema.feature.add(name=image.name, type=schema_pb2.BYTES).image_domain.SetInParent()
    basic = tfdv.load("statistics.generators.basic_stats_generator").BasicStatsGenerator(schema=schema)
    top_k = tfdv.load("statistics.generators.top_k_uniques_sketch_stats_generator")
    top_values = top_k.TopKUniquesSketchStatsGenerator(
        schema=schema,
        num_top_values=_TOP_VALUES,
        num_rank_histogram_buckets=_RANKED_VALUES,
        num_misragries_buckets=8192,
        num_kmv_buckets=16384,
        length_counter_sampling_rate=0.0,
    )
    return [basic, top_values]


def load_generators(features: Sequence[Feature]) -> None:
    """Import what `accumulate` needs, before threads call it. TensorFlow and Keras expect the main thread to."""
    _generators(features)


def accumulate(rows: pa.Table, features: Sequence[Feature]) -> Accumulators:
    numbers, strings = {}, {}
    with np.errstate(invalid="ignore", over="ignore"):
        for feature in features:
            column = arrow.whole(rows[feature.name])
            if _holds_strings(feature):
                strings[feature.name] = _as_flat_lists(column)
            else:
                numbers[feature.name] = NumericAccumulator.of(column)
    batch = pa.RecordBatch.from_pydict(strings)
    states = [each.compact(each.add_input(each.create_accumulator(), batch)) for each in _generators(features)]
    return Accumulators(rows.num_rows, numbers, states)


def _as_flat_lists(column: pa.Array) -> pa.Array:
    """Give a column the form that TFDV reads from tf.Examples: one flat list a row, or null."""
    missing = arrow.is_missing(column)
    if pa.types.is_list(column.type):
        values, offsets = arrow.levels(column)[-1]
    else:
        values, offsets = arrow.elements(column), np.concatenate([[0], np.cumsum(~missing)])
    null_offsets = np.append(missing, False) if column.null_count else None
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64(), mask=null_offsets), values)


def merge_accumulators(parts: Iterable[Accumulators], features: Sequence[Feature]) -> Accumulators:
    """Merge the parts' accumulators into the first, one at a time and in order."""
    generators = _generators(features)

    def merge(total: Accumulators, more: Accumulators) -> Accumulators:
        total.rows += more.rows
        for name, summary in total.numbers.items():
            summary.add(more.numbers[name])
        states = zip(generators, total.strings, more.strings, strict=True)
        total.strings = [generator.merge_accumulators(pair) for generator, *pair in states]
        return total

    return functools.reduce(merge, parts)


def merge_statistics(parts: Iterable[Accumulators], features: Sequence[Feature]) -> DatasetFeatureStatistics:
    """Give the statistics of the rows that the parts' accumulators have seen."""
    merged, strings = merge_accumulators(parts, features), {}
    if generators := _generators(features):
        extracted = tfdv.load("statistics.stats_impl").extract_statistics_output(merged.strings, generators)
        strings = by_name(extracted.datasets[0])
    statistics = DatasetFeatureStatistics(num_examples=merged.rows)
    with np.errstate(invalid="ignore", over="ignore"):
        for feature in features:
            if _holds_strings(feature):
                statistics.features.append(strings[feature.name])
            else:
                merged.numbers[feature.name].fill(statistics.features.add(path={"step": [feature.name]}))
    return statistics


def write_statistics(folder: Location, split: str, statistics: DatasetFeatureStatistics) -> None:
    statistics.name = split
    datasets = DatasetFeatureStatisticsList(datasets=[statistics])
    (folder / f"{split}.pb").write_bytes(datasets.SerializeToString(deterministic=True))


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


def _buckets(feature: FeatureNameStatistics, histogram_type: int) -> list[Histogram.Bucket]:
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
    elif _buckets(feature, Histogram.QUANTILES):
        numbers = feature.num_stats
        values = (numbers.mean, numbers.std_dev, numbers.min, numbers.median, numbers.max)
        finite = [value if math.isfinite(value) else None for value in values]
        profile.mean, profile.std, profile.min, profile.median, profile.max = finite
        profile.histogram = _finite_buckets(feature, Histogram.STANDARD)
        profile.quantiles = _finite_buckets(feature, Histogram.QUANTILES)
    return profile


def _finite_buckets(feature: FeatureNameStatistics, histogram_type: int) -> list[Bucket]:
    found = (Bucket(each.low_value, each.high_value, each.sample_count) for each in _buckets(feature, histogram_type))
    return [bucket for bucket in found if -math.inf < bucket.low <= bucket.high < math.inf]
