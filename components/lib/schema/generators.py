"""A split's statistics: each part gives accumulators, which are then merged.

Strings and image files go through TFDV's generators, called directly. Numbers have a `NumberSummary`.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature

from . import tfdv
from .numbers import NumberSummary
from .statistics import by_name

if TYPE_CHECKING:
    from tensorflow_data_validation.statistics.generators.stats_generator import CombinerStatsGenerator

_TOP_VALUES = 100
_RANKED_VALUES = 1000


@dataclass
class Accumulators:
    """It can be pickled."""

    rows: int
    numbers: dict[str, NumberSummary]
    strings: list[object]
    """The state of each of TFDV's generators."""


def _holds_strings(feature: Feature) -> bool:
    return feature.is_textual or feature.encoded_image


def _generators(features: Sequence[Feature]) -> list["CombinerStatsGenerator"]:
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
    """Summarize a feature table."""
    numbers, strings = {}, {}
    with np.errstate(invalid="ignore", over="ignore"):
        for feature in features:
            column = arrow.whole(rows[feature.name])
            if _holds_strings(feature):
                strings[feature.name] = _as_flat_lists(column)
            else:
                numbers[feature.name] = NumberSummary.of(column)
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
