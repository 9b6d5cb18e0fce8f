"""The raw form of a feature: the dense tensor that the SavedModel takes, and that preprocessing starts from.

Numbers are floats, with NaN for a missing value and for padding. Text and image files are strings, with "" for both.
Pixels of a fixed size stay uint8. Category ids that a float would round are strings of their digits.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core.arrow import whole
from shapeline.components.lib.core.contract import Feature, Shape
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.base.gpu_diagnosis import cause_of
from shapeline.components.lib.records.tf_columns import Columns
from shapeline.components.lib.records.tf_parser import Parsed

Tensors = Mapping[str, tf.Tensor]

LONGEST_SEQUENCE = 1024
_EXACT_IN_FLOAT32 = {"bool", "int8", "int16", "uint8", "uint16", "float16", "float32"}
_GUESSED_LENGTH = 256
_IMAGE_FILE_VALUES = 1 << 19
"""A camera's file takes about as much memory as this many float64 values."""


def _is_digits(feature: Feature) -> bool:
    return feature.has_long_integers and feature.is_integer and feature.kind == "category"


def raw_dtype(feature: Feature) -> str:
    if feature.is_textual or feature.encoded_image or _is_digits(feature):
        return "string"
    if feature.kind == "image" and feature.dtype == "uint8" and not feature.is_ragged:
        return "uint8"
    return "float32" if feature.dtype in _EXACT_IN_FLOAT32 else "float64"


def raw_shape(feature: Feature) -> Shape:
    return () if feature.encoded_image else feature.shape


def raw_spec(feature: Feature, name: str | None = None) -> tf.TensorSpec:
    return tf.TensorSpec([None, *raw_shape(feature)], raw_dtype(feature), name=name)


def _guessed_values(feature: Feature) -> int:
    values = math.prod(size or _GUESSED_LENGTH for size in feature.shape)
    return min(values, _IMAGE_FILE_VALUES) if feature.encoded_image else values


def rows_within(features: Sequence[Feature], budget_bytes: int) -> int:
    """Guess how many rows of these features fit in a budget."""
    values = sum(map(_guessed_values, features))
    texts = sum(feature.kind == "text" for feature in features)
    return max(1, budget_bytes // (8 * (values + _GUESSED_LENGTH * texts) + 1))


def _fill(feature: Feature) -> bytes | float:
    fills: dict[str, bytes | float] = {"string": b"", "uint8": 0}
    return fills.get(raw_dtype(feature), np.nan)


def _longest(feature: Feature) -> int:
    # Padding a batch to its longest row would let one enormous row exhaust memory; nothing reads past this length.
    return 1 << 30 if feature.kind == "image" else LONGEST_SEQUENCE


def _from_parsed(feature: Feature, parsed: Parsed) -> tf.Tensor:
    """Make the raw form of what ExampleParser gave."""
    dtype = tf.as_dtype(raw_dtype(feature))
    if _is_digits(feature):
        values = tf.strings.as_string(parsed.values)
    else:
        values = parsed.values if dtype == tf.string else tf.cast(parsed.values, dtype)
    if not raw_shape(feature):
        # The parser has filled floats and strings.
        is_filled = feature.is_textual or feature.encoded_image or feature.is_float
        return values if is_filled else tf.where(parsed.missing, tf.constant(_fill(feature), dtype), values)
    fill = tf.constant(_fill(feature), dtype)
    if isinstance(values, tf.RaggedTensor):
        bounds = values.bounding_shape(out_type=tf.int64)
        sizes = [
            tf.minimum(bounds[axis], _longest(feature)) if size is None else tf.constant(size, tf.int64)
            for axis, size in enumerate(feature.shape, 1)
        ]
        values = values.to_tensor(fill, shape=tf.stack([bounds[0], *sizes]))
    missing = tf.reshape(parsed.missing, [-1] + [1] * len(raw_shape(feature)))
    return tf.ensure_shape(tf.where(missing, fill, values), [None, *raw_shape(feature)])


def all_from_parsed(features: Sequence[Feature], values: Columns, missing: Columns) -> Columns:
    """Make the raw forms of many. Columns that are alike share their operations, which keeps a wide graph small."""
    raw = Columns()
    groups: dict[tuple[str, str], list[Feature]] = defaultdict(list)
    for feature in features:
        if feature.shape:
            raw[feature.name] = _from_parsed(feature, Parsed(values[feature.name], missing[feature.name]))
        else:
            groups[feature.dtype, raw_dtype(feature)].append(feature)
    for group in groups.values():
        names = [feature.name for feature in group]
        raw.set_stacked(names, _from_parsed(group[0], Parsed(values.stacked(names), missing.stacked(names))))
    return raw


def from_arrow(feature: Feature, column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Make the raw form of a feature table's column."""
    array = whole(column) if isinstance(column, pa.ChunkedArray) else column
    dtype = object if raw_dtype(feature) == "string" else np.dtype(raw_dtype(feature))
    sizes = [len(array)]
    lengths_by_axis = []
    for size in raw_shape(feature):
        lengths = pc.fill_null(pc.list_value_length(array), 0).to_numpy()
        sizes.append(min(int(lengths.max(initial=0)), _longest(feature)) if size is None else size)
        lengths_by_axis.append(lengths)
        array = array.flatten()
    if dtype is object:
        array = array.cast(pa.string()) if _is_digits(feature) else array
        contents = array.view(pa.binary()) if array.type == pa.string() else array.cast(pa.binary())
        values = (contents.fill_null(b"") if array.null_count else contents).to_numpy(zero_copy_only=False)
    else:
        array = array.cast(pa.int64()) if pa.types.is_timestamp(array.type) else array
        values = array.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)
    if all((lengths == size).all() for lengths, size in zip(lengths_by_axis, sizes[1:], strict=True)):
        return values.reshape(sizes)
    places, inside = np.arange(sizes[0]), np.ones(sizes[0], bool)
    for lengths, size in zip(lengths_by_axis, sizes[1:], strict=True):
        along = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        places, inside = np.repeat(places, lengths) * size + along, np.repeat(inside, lengths) & (along < size)
    dense = np.full(math.prod(sizes), _fill(feature), dtype)
    dense[places[inside]] = values[inside]
    return dense.reshape(sizes)


def concatenate(feature: Feature, batches: Sequence[np.ndarray]) -> np.ndarray:
    """Join raw batches, padding each to the longest."""
    sizes = np.max([batch.shape[1:] for batch in batches], axis=0).astype(int)
    joined = np.full([sum(map(len, batches)), *sizes], _fill(feature), batches[0].dtype)
    start = 0
    for batch in batches:
        joined[start : start + len(batch), *map(slice, batch.shape[1:])] = batch
        start += len(batch)
    return joined


def undecodable(error: Exception) -> DataError:
    return DataError(
        "An image could not be decoded.", found=cause_of(error), fix="use whole PNG, JPEG, GIF or BMP files"
    )
