"""A split's statistics in TFDV's proto: computing them, their files, and the Profile that is taken from them.

Each part of a table gives an `Accumulator`, and these are merged. Strings and image files go through TFDV's generators,
called directly, and numbers through `NumericAccumulator`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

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

from shapeline.components.lib.artifacts.profile import Bucket, FeatureProfile, Profile, SplitProfile, TopValue
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location

from . import tfdv
from .numeric_statistics import NumericAccumulator

_TOP_VALUES = 100
_RANKED_VALUES = 1000
_LONGEST_VALUE = 200


def _holds_strings(feature: Feature) -> bool:
    return feature.is_textual or feature.encoded_image


def load_generators(features: Sequence[Feature]) -> list[Any]:
    """Call this once before threads do: TensorFlow and Keras expect the main thread to import them."""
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


@dataclass
class Accumulator:
    """Mergeable statistics of some rows. It can be pickled."""

    rows: int
    names: list[str]
    numbers: dict[str, NumericAccumulator]
    string_features: list[Feature]
    string_states: list[object]
    """One for each of TFDV's generators."""

    @classmethod
    def of(cls, rows: pa.Table, features: Sequence[Feature]) -> Self:
        columns = {each.name: arrow.whole(rows[each.name]) for each in features}
        strings = list(filter(_holds_strings, features))
        with np.errstate(invalid="ignore", over="ignore"):
            numbers = {f.name: NumericAccumulator.of(columns[f.name]) for f in features if not _holds_strings(f)}
        batch = pa.RecordBatch.from_pydict({each.name: _as_flat_lists(columns[each.name]) for each in strings})
        states = [each.compact(each.add_input(each.create_accumulator(), batch)) for each in load_generators(strings)]
        return cls(rows.num_rows, list(columns), numbers, strings, states)

    def add(self, other: Self) -> Self:
        self.rows += other.rows
        for name, own in self.numbers.items():
            own.add(other.numbers[name])
        states = zip(load_generators(self.string_features), self.string_states, other.string_states, strict=True)
        self.string_states = [generator.merge_accumulators(pair) for generator, *pair in states]
        return self

    def statistics(self, split: str) -> DatasetFeatureStatistics:
        statistics, strings = DatasetFeatureStatistics(name=split, num_examples=self.rows), {}
        if generators := load_generators(self.string_features):
            extracted = tfdv.load("statistics.stats_impl").extract_statistics_output(self.string_states, generators)
            strings = by_name(extracted.datasets[0])
        with np.errstate(invalid="ignore", over="ignore"):
            for name in self.names:
                if name in self.numbers:
                    self.numbers[name].fill(statistics.features.add(path={"step": [name]}))
                else:
                    statistics.features.append(strings[name])
        return statistics


def _as_flat_lists(column: pa.Array) -> pa.Array:
    """Give a column the form that TFDV reads from tf.Examples: one flat list a row, or null."""
    missing = arrow.is_missing(column)
    if pa.types.is_list(column.type):
        values, offsets = arrow.levels(column)[-1]
    else:
        values, offsets = arrow.elements(column), np.concatenate([[0], np.cumsum(~missing)])
    null_offsets = np.append(missing, False) if column.null_count else None
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64(), mask=null_offsets), values)


def as_list(statistics: DatasetFeatureStatistics) -> DatasetFeatureStatisticsList:
    """Wrap one split's statistics in the list that TFDV's functions and files take."""
    return DatasetFeatureStatisticsList(datasets=[statistics])


def write_statistics(folder: Location, statistics: DatasetFeatureStatistics) -> None:
    (folder / f"{statistics.name}.pb").write_bytes(as_list(statistics).SerializeToString(deterministic=True))


def read_statistics(folder: Location, split: str) -> DatasetFeatureStatistics:
    file = folder / f"{split}.pb"
    try:
        statistics = DatasetFeatureStatisticsList.FromString(file.read_bytes()).datasets[0]
    except (DecodeError, IndexError, FileNotFoundError) as error:
        raise DataError(f"{file} is missing or damaged.", fix="run the pipeline that wrote it again") from error
    statistics.name = split
    return statistics


def read_splits(folder: Location) -> list[DatasetFeatureStatistics]:
    """Read the statistics of every split, train first. There are none if TFDV did not run."""
    profile = Profile.read(folder)
    return [read_statistics(folder, split) for split in profile.splits if profile.tfdv_ran]


def train_statistics(folder: Location | None) -> DatasetFeatureStatistics | None:
    return read_statistics(folder, "train") if folder and Profile.read(folder).tfdv_ran else None


def by_name(statistics: DatasetFeatureStatistics) -> dict[str, FeatureNameStatistics]:
    return {feature.path.step[0]: feature for feature in statistics.features}


def common_stats(feature: FeatureNameStatistics) -> CommonStatistics:
    return getattr(feature, feature.WhichOneof("stats")).common_stats


def ranked_values(feature: FeatureNameStatistics) -> dict[str, float]:
    """Count a string feature's commonest values, up to a thousand of them."""
    return {bucket.label: bucket.sample_count for bucket in feature.string_stats.rank_histogram.buckets}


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
    elif any(histogram.buckets for histogram in feature.num_stats.histograms):
        numbers = feature.num_stats
        values = (numbers.mean, numbers.std_dev, numbers.min, numbers.median, numbers.max)
        finite = [value if math.isfinite(value) else None for value in values]
        profile.mean, profile.std, profile.min, profile.median, profile.max = finite
        profile.histogram = finite_buckets(feature, Histogram.STANDARD)
    return profile


def finite_buckets(feature: FeatureNameStatistics, histogram_type: int) -> list[Bucket]:
    histograms = [each for each in feature.num_stats.histograms if each.type == histogram_type]
    found = (Bucket(each.low_value, each.high_value, each.sample_count) for own in histograms for each in own.buckets)
    return [bucket for bucket in found if -math.inf < bucket.low <= bucket.high < math.inf]
