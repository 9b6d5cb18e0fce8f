"""Cutting a batch into parts, so that padding its rows to the longest takes memory in proportion to the data."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.columns.nested import Nested
from shapeline.components.lib.core import arrow, limits
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_parser import ExampleParser

from .raw import rows_within

_MAX_VALUES = 1 << 23
"""Of one feature in one part, padding included."""
_SHORT_ROW, _MAX_PADDING = 1024, 4
"""Rows may be padded to this many values, or else to this many times their own."""


def records_within(manifest: Manifest, features: Sequence[Feature], budget_bytes: int) -> int:
    """Guess how many rows fit in a budget. Only the size of their records shows how long texts and lists are."""
    rows = rows_within(features, budget_bytes)
    kinds = {feature.kind for feature in features}
    if "image" in kinds or not ("text" in kinds or _padded(features)):
        return rows
    record_bytes = sum(shard.bytes for shard in manifest.shards) / max(1, sum(shard.rows for shard in manifest.shards))
    return int(np.clip(budget_bytes / (2 * record_bytes + 1), 1, rows))


def table_parts(features: Sequence[Feature], rows: pa.Table) -> list[pa.Table]:
    shapes = {
        each.name: _row_shapes(each, Nested.of(arrow.whole(rows[each.name])).lengths) for each in _padded(features)
    }
    return [rows.slice(start, end - start) for start, end in _parts(shapes, 0, len(rows))]


def example_parts(manifest: Manifest, serialized: tf.Tensor) -> list[tf.Tensor]:
    shapes = {}
    for feature in _padded(manifest.contract.training_features):
        values, _ = ExampleParser(manifest, [feature.name]).columns(serialized)
        lengths = [each.numpy() for each in values[feature.name].nested_row_lengths()]
        shapes[feature.name] = _row_shapes(feature, lengths)
    return [serialized[start:end] for start, end in _parts(shapes, 0, len(serialized))]


def _padded(features: Sequence[Feature]) -> list[Feature]:
    return [feature for feature in features if feature.is_ragged and not feature.encoded_image]


def _row_shapes(feature: Feature, lengths_by_axis: Sequence[np.ndarray]) -> np.ndarray:
    """Give each row's greatest length in each dimension, from the lengths of all lists at each depth."""
    rows = np.arange(len(lengths_by_axis[0]))
    shapes = np.tile([size or 0 for size in feature.shape], (len(rows), 1))
    for axis, lengths in enumerate(lengths_by_axis):
        np.maximum.at(shapes[:, axis], rows, lengths)
        if None not in feature.shape[axis + 1 :]:
            break
        rows = np.repeat(rows, lengths)
    return shapes


def _fits(shapes: np.ndarray) -> bool:
    padded = len(shapes) * shapes.max(axis=0).prod(dtype=float)
    own = shapes.prod(axis=1, dtype=float).sum()
    return padded <= min(_MAX_VALUES, max(_SHORT_ROW * len(shapes), _MAX_PADDING * own))


def _parts(shapes: dict[str, np.ndarray], start: int, end: int) -> Iterator[tuple[int, int]]:
    """Halve the rows until every feature fits."""
    if start == end or all(_fits(each[start:end]) for each in shapes.values()):
        yield start, end
    elif end - start > 1:
        middle = (start + end) // 2
        yield from _parts(shapes, start, middle)
        yield from _parts(shapes, middle, end)
    else:
        for name, each in shapes.items():
            limits.check_shape(name, tuple(each[start].tolist()))
        yield start, end
