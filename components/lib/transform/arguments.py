"""What the user's function gets for each column. It depends on the column's kind, and not on how a file stores it."""

from typing import TypeAlias

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import ModelError, suggestion
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.dates import date_parts
from shapeline.components.lib.features.derived import without_padding

Column: TypeAlias = tf.Tensor | tf.RaggedTensor

_FLOAT32_DIGITS = 7
_EXACT_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])


def tensors_of(column: Column) -> list[tf.Tensor]:
    """List a column's tensors in the traced graph. One that was made outside the function is no part of it."""
    return [each for each in tf.nest.flatten(column, expand_composites=True) if tf.is_symbolic_tensor(each)]


def why_unavailable(feature: Feature) -> str:
    """Say why the function cannot have a column, if it cannot."""
    if feature.encoded_image:
        return "it holds image files"
    if None in feature.shape[1:]:
        return "the lists inside its lists vary in length"
    if feature.has_long_integers:
        return f"float64 would round its long integers; set features.{feature.name}.dtype: string"
    return ""


class Columns(dict[str, Column]):
    """The function's argument, which explains a column that it lacks."""

    def __init__(self, columns: dict[str, Column], unavailable: dict[str, str]) -> None:
        super().__init__(columns)
        self._unavailable = unavailable

    def __missing__(self, name: str) -> Column:
        if name in self._unavailable:
            raise ModelError(f"It cannot read {name!r}: {self._unavailable[name]}.")
        raise ModelError(f"The data has no column {name!r}; {suggestion(str(name), self)}")


def argument_spec(feature: Feature) -> tf.TensorSpec | tf.RaggedTensorSpec:
    dtype = tf.string if feature.is_textual and feature.kind != "datetime" else tf.float64
    shape = [None, *feature.shape]
    return tf.RaggedTensorSpec(shape, dtype, ragged_rank=1) if feature.is_ragged else tf.TensorSpec(shape, dtype)


def argument(feature: Feature, raw: tf.Tensor) -> Column:
    """Convert a raw tensor: numbers to float64, dates to seconds since 1970, and padded lists to ragged ones."""
    if feature.is_timestamp:
        per_second = np.timedelta64(1, "s") / np.timedelta64(1, np.datetime_data(feature.dtype)[0])
        values = tf.floor(raw / per_second)
    elif feature.kind == "datetime":
        seconds = tf.round(date_parts(feature, tf.reshape(raw, [-1]))[:, 0] * 86_400)
        values = tf.ensure_shape(tf.reshape(seconds, tf.shape(raw)), raw.shape)
    else:
        values = _as_written(raw) if raw.dtype == tf.float32 else raw
    return without_padding(values) if feature.is_ragged else values


def _as_written(values: tf.Tensor) -> tf.Tensor:
    """Widen float32 to the decimal that it stands for. A plain cast gives 0.699999988 for 0.7, which fails `>= 0.7`."""
    wide = tf.cast(values, tf.float64)
    is_ordinary = tf.math.is_finite(wide) & (wide != 0)
    exponents = tf.floor(tf.math.log(tf.abs(tf.where(is_ordinary, wide, 1))) / np.log(10))
    places = tf.clip_by_value(_FLOAT32_DIGITS - 1 - tf.cast(exponents, tf.int32), 0, len(_EXACT_POWERS_OF_TEN) - 1)
    scales = tf.gather(_EXACT_POWERS_OF_TEN, places)
    decimals = tf.round(wide * scales) / scales
    return tf.ensure_shape(tf.where(tf.cast(decimals, tf.float32) == values, decimals, wide), values.shape)
