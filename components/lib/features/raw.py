"""Raw features: the dense tensors that the SavedModel takes, and that preprocessing starts from.

Numbers are floats, with NaN for a missing value and for padding. Text and image files are strings, with "" for both.
Pixels of a fixed size stay uint8. Category ids that a float would round are strings of their digits.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.manifest import stored_shape
from shapeline.components.lib.columns.names import nfc
from shapeline.components.lib.columns.values import in_either_width, text_markers
from shapeline.components.lib.core.arrow import type_key, whole
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import cause_of
from shapeline.components.lib.records.tf_parser import TensorColumns

from .unicode import to_nfc

Tensors = Mapping[str, tf.Tensor]
Specs = Mapping[str, tf.TensorSpec]

_EXACT_IN_FLOAT32 = {"bool", "int8", "int16", "uint8", "uint16", "float16", "float32"}
_GUESSED_LENGTH = 256
_SPACES = r"[\s\p{Z}\x{0b}\x{1c}-\x{1f}\x{85}]+"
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


def _numpy_dtype(feature: Feature) -> np.dtype:
    return np.dtype(object if raw_dtype(feature) == "string" else raw_dtype(feature))


def raw_spec(feature: Feature, name: str | None = None) -> tf.TensorSpec:
    return tf.TensorSpec([None, *stored_shape(feature)], raw_dtype(feature), name=name)


def stackable_groups(features: Sequence[Feature], key: Callable[[Feature], Hashable]) -> list[list[Feature]]:
    """Group the scalar features that have one key. Any other feature is a group of its own.

    A group shares its operations, which keeps the graph of a wide table small.
    """
    groups: dict[Hashable, list[Feature]] = defaultdict(list)
    for feature in features:
        groups[feature if feature.shape else key(feature)].append(feature)
    return list(groups.values())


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


def _from_parsed(feature: Feature, values: tf.Tensor | tf.RaggedTensor, missing: tf.Tensor) -> tf.Tensor:
    dtype = tf.as_dtype(raw_dtype(feature))
    fill = tf.constant(_fill(feature), dtype)
    if _is_digits(feature):
        values = tf.strings.as_string(values)
    elif dtype != tf.string:
        values = tf.cast(values, dtype)
    if not stored_shape(feature):
        # The parser has filled floats and strings.
        is_filled = feature.is_textual or feature.encoded_image or feature.is_float
        return values if is_filled else tf.where(missing, fill, values)
    if isinstance(values, tf.RaggedTensor):
        values = values.to_tensor(fill, shape=[None, *feature.shape])
    missing = tf.reshape(missing, [-1] + [1] * len(stored_shape(feature)))
    return tf.ensure_shape(tf.where(missing, fill, values), [None, *stored_shape(feature)])


def all_from_parsed(features: Sequence[Feature], values: TensorColumns, missing: TensorColumns) -> TensorColumns:
    """Convert ExampleParser's output to raw tensors."""
    raw = TensorColumns()
    for group in stackable_groups(features, lambda feature: (feature.dtype, raw_dtype(feature))):
        first, names = group[0], [feature.name for feature in group]
        if first.shape:
            raw[first.name] = _from_parsed(first, values[first.name], missing[first.name])
        else:
            raw.set_stacked(names, _from_parsed(first, values.stacked(names), missing.stacked(names)))
    return raw


def from_arrow(feature: Feature, column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Convert a feature table's column to a raw array."""
    array = whole(column) if isinstance(column, pa.ChunkedArray) else column
    dtype = _numpy_dtype(feature)
    sizes = [len(array)]
    lengths_by_axis = []
    for size in stored_shape(feature):
        lengths = pc.fill_null(pc.list_value_length(array), 0).to_numpy()
        sizes.append(int(lengths.max(initial=0)) if size is None else size)
        lengths_by_axis.append(lengths)
        array = array.flatten()
    if dtype.kind == "O":
        array = array.cast(pa.string()) if _is_digits(feature) else array
        contents = array.view(pa.binary()) if array.type == pa.string() else array.cast(pa.binary())
        values = (contents.fill_null(b"") if array.null_count else contents).to_numpy(zero_copy_only=False)
    else:
        array = array.cast(pa.int64()) if pa.types.is_timestamp(array.type) else array
        values = array.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)
    if all((lengths == size).all() for lengths, size in zip(lengths_by_axis, sizes[1:], strict=True)):
        return values.reshape(sizes)
    positions, inside = np.arange(sizes[0]), np.ones(sizes[0], bool)
    for lengths, size in zip(lengths_by_axis, sizes[1:], strict=True):
        offsets = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        positions, inside = (
            np.repeat(positions, lengths) * size + offsets,
            np.repeat(inside, lengths) & (offsets < size),
        )
    dense = np.full(math.prod(sizes), _fill(feature), dtype)
    dense[positions[inside]] = values[inside]
    return dense.reshape(sizes)


def _stacked_from_arrow(features: Sequence[Feature], columns: Sequence[pa.Array]) -> np.ndarray:
    """Convert scalar features of one raw dtype to [features, rows], and those of one Arrow type at once."""
    stack = np.empty((len(columns), len(columns[0])), _numpy_dtype(features[0]))
    by_type: dict[Hashable, list[int]] = defaultdict(list)
    for position, column in enumerate(columns):
        by_type[type_key(column.type)].append(position)
    for positions in by_type.values():
        joined = pa.concat_arrays([columns[position] for position in positions])
        stack[positions] = from_arrow(features[positions[0]], joined).reshape(len(positions), stack.shape[1])
    return stack


def undecodable(error: Exception) -> DataError:
    return DataError(
        "An image could not be decoded.", found=cause_of(error), fix="use whole PNG, JPEG, GIF or BMP files"
    )


def without_markers(contract: Contract, raw: Tensors) -> TensorColumns:
    """Replace missing-value markers with NaN or "" and strip strings, as reading a file does, and make text NFC."""
    cleaned = TensorColumns(raw)
    # Columns with the same markers share their operations, which keeps the graph of a wide table small.
    groups: dict[tuple[str, tuple], list[str]] = defaultdict(list)
    for feature in contract.inputs:
        reading, dtype = contract.reading_of(feature), raw_dtype(feature)
        if feature.kind == "image" or feature.dtype == "bytes":
            continue
        if feature.shape:
            if feature.kind == "number" and reading.missing_numbers:
                cleaned[feature.name] = _without_numbers(raw[feature.name], reading.missing_numbers)
            elif feature.dtype == "string":
                cleaned[feature.name] = to_nfc(raw[feature.name])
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
    distinct, positions = tf.unique(tf.reshape(values, [-1]))
    trimmed = tf.strings.regex_replace(to_nfc(distinct), f"^{_SPACES}|{_SPACES}$", "")
    kept = tf.where(_is_in(trimmed, tf.constant([*map(nfc, markers)], tf.string)), "", trimmed)
    return tf.ensure_shape(tf.reshape(tf.gather(kept, positions), tf.shape(values)), values.shape)


class PackedInputs:
    """Raw features packed into few tensors. Each argument of a tf.function costs time, and a table can have thousands.

    The scalar features of one dtype are stacked as [features, rows]. Any other feature keeps its own tensor.
    A SavedModel has functions that take these tensors, so their order is part of its format.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        self._groups = stackable_groups(features, raw_dtype)
        self.specs = [
            raw_spec(group[0]) if group[0].shape else tf.TensorSpec([len(group), None], raw_dtype(group[0]))
            for group in self._groups
        ]

    def from_arrow(self, rows: pa.Table) -> list[tf.Tensor]:
        columns, packed = dict(zip(rows.column_names, rows.columns, strict=True)), []
        for group, spec in zip(self._groups, self.specs, strict=True):
            own = [whole(columns[feature.name]) for feature in group]
            values = from_arrow(group[0], own[0]) if group[0].shape else _stacked_from_arrow(group, own)
            packed.append(tf.convert_to_tensor(values, spec.dtype))
        return packed

    def pack(self, raw: Tensors) -> list[tf.Tensor]:
        columns = TensorColumns(raw)
        return [
            columns[group[0].name] if group[0].shape else columns.stacked([feature.name for feature in group])
            for group in self._groups
        ]

    def unpack(self, packed: Sequence[tf.Tensor]) -> TensorColumns:
        columns = TensorColumns()
        for group, tensor in zip(self._groups, packed, strict=True):
            if group[0].shape:
                columns[group[0].name] = tensor
            else:
                columns.set_stacked([feature.name for feature in group], tensor)
        return columns
