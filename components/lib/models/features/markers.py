"""The run's markers of a missing value, in TensorFlow operations, so that they hold for a request to the SavedModel."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.reading.cells.markers import in_either_width, text_markers
from shapeline.components.lib.records.tf_columns import Columns

from .raw import Tensors, raw_dtype

_SPACES = r"[\s\p{Z}\x{0b}\x{1c}-\x{1f}\x{85}]+"


def without_markers(contract: Contract, raw: Tensors) -> Columns:
    """Make each marker in the raw inputs NaN or "", and drop the spaces around a string, as a file's reader does."""
    cleaned = Columns(raw)
    # Columns that are alike share their operations, which keeps the graph of a wide table small.
    groups: dict[tuple[str, tuple], list[str]] = defaultdict(list)
    for feature in contract.inputs:
        reading, dtype = contract.reading_of(feature), raw_dtype(feature)
        if feature.kind == "image" or feature.dtype == "bytes":
            continue
        if feature.shape:
            if feature.kind == "number" and reading.missing_numbers:
                cleaned[feature.name] = _without_numbers(raw[feature.name], reading.missing_numbers)
        elif dtype == "string":
            groups[dtype, text_markers(feature, reading.missing)].append(feature.name)
        elif reading.missing_numbers:
            groups[dtype, reading.missing_numbers].append(feature.name)
    for (dtype, markers), names in groups.items():
        clean = _without_texts if dtype == "string" else _without_numbers
        cleaned.set_stacked(names, clean(cleaned.stacked(names), markers))
    return cleaned


def _is_in(values: tf.Tensor, markers: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(tf.equal(values[..., None], markers), axis=-1)


def _without_numbers(values: tf.Tensor, markers: Sequence[float]) -> tf.Tensor:
    is_marker = _is_in(tf.cast(values, tf.float64), tf.constant(in_either_width(markers)))
    return tf.where(is_marker, tf.constant(np.nan, values.dtype), values)


def _without_texts(values: tf.Tensor, markers: Sequence[str]) -> tf.Tensor:
    distinct, places = tf.unique(tf.reshape(values, [-1]))
    trimmed = tf.strings.regex_replace(distinct, f"^{_SPACES}|{_SPACES}$", "")
    kept = tf.where(_is_in(trimmed, tf.constant(markers, tf.string)), "", trimmed)
    return tf.ensure_shape(tf.reshape(tf.gather(kept, places), tf.shape(values)), values.shape)
