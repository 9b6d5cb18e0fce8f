"""The columns from which a row's error is predicted.

They come from raw features with nothing fitted, so they mean the same to a model and to its refit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.dates import DATE_PARTS, date_parts
from shapeline.components.lib.features.raw import Tensors, raw_dtype, stackable_groups
from shapeline.components.lib.records.tf_parser import TensorColumns

_MAX_COLUMNS, _MAX_VECTOR = 256, 32
_BUCKETS = 1 << 14
_LARGEST = 1e30


class NoiseSample(NamedTuple):
    """Some held-out rows' `noise_columns`, from which their errors can be predicted."""

    rows: np.ndarray
    """Their indices in HeldOut."""
    numbers: np.ndarray
    categories: np.ndarray
    groups: np.ndarray
    """Rows of one `split.key` or `split.time` share a number. Their errors are not independent."""
    folds: np.ndarray
    """They keep groups together, so that no fit sees the errors of a row's own."""


def _width(feature: Feature) -> int:
    """Count its columns. Images, lists and long vectors have none."""
    if feature.kind == "image" or feature.is_ragged or (feature.shape and feature.kind != "number"):
        return 0
    width = len(DATE_PARTS) - 1 if feature.kind == "datetime" else math.prod(size or 0 for size in feature.shape)
    return width if width <= _MAX_VECTOR else 0


def noise_features(contract: Contract) -> list[Feature]:
    features = [feature for feature in contract.training_features if _width(feature)]
    return features[: np.count_nonzero(np.cumsum([_width(each) for each in features]) <= _MAX_COLUMNS)]


def noise_columns(features: Sequence[Feature], raw: Tensors, rows: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """Give float32 [rows, numbers], in which a blank is the lowest, and int32 [rows, categories] of hash buckets."""
    columns, numbers, categories = TensorColumns(raw), [tf.zeros([rows, 0])], [tf.zeros([rows, 0], tf.int32)]
    groups = stackable_groups(features, lambda each: each if each.kind == "datetime" else (each.kind, raw_dtype(each)))
    for group in groups:
        first = group[0]
        if first.kind == "datetime":
            # The time itself is left out: new rows are later than all that it could be fitted on.
            values = date_parts(first, columns[first.name])[:, 1:]
        elif first.shape:
            values = tf.reshape(columns[first.name], [rows, _width(first)])
        else:
            values = tf.transpose(columns.stacked([each.name for each in group]))
        if first.kind == "category":
            text = values if values.dtype == tf.string else tf.strings.as_string(_without_nan(values))
            categories.append(tf.cast(tf.strings.to_hash_bucket_fast(text, _BUCKETS), tf.int32))
        else:
            values = tf.strings.length(values) if values.dtype == tf.string else _without_nan(values)
            numbers.append(tf.cast(values, tf.float32))
    return tf.concat(numbers, axis=1), tf.concat(categories, axis=1)


def _without_nan(values: tf.Tensor) -> tf.Tensor:
    lowest = tf.constant(-_LARGEST, values.dtype)
    return tf.where(tf.math.is_nan(values), lowest, tf.clip_by_value(values, lowest, -lowest))
