"""Decoded Examples to Arrow tables: their flat values are nested into each feature's shape."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import Encoding, ListKind, Manifest, fixed_size, stored_shape
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core.contract import Feature, Shape
from shapeline.components.lib.core.errors import DataError

from .container import RecordBlock
from .decoder import Examples, FeatureValues, offsets_of

LIST_TYPES = {"bytes_list": pa.large_binary(), "float_list": pa.float32(), "int64_list": pa.int64()}


def nest(values: pa.Array, rows: int, shape: Shape, lengths: Mapping[int, np.ndarray]) -> pa.Array:
    """Nest row-major values into `rows` lists. `lengths` has every list's length in each varying dimension."""
    levels, lists = [], rows
    for dimension, size in enumerate(shape):
        levels.append(offsets_of(lengths[dimension]) if size is None else np.arange(lists + 1) * size)
        if len(levels[-1]) != lists + 1 or (np.diff(levels[-1]) < 0).any():
            raise ValueError(f"dimension {dimension} has the wrong lengths")
        lists = int(levels[-1][-1])
    if lists != len(values):
        raise ValueError(f"{len(values):,} values where the shapes need {lists:,}")
    for offsets in reversed(levels):
        values = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
    return values


def with_nulls(values: pa.Array, present: np.ndarray) -> pa.Array:
    """Expand the values to one per row, with null where `present` is false."""
    return values if present.all() else values.take(pa.array(np.cumsum(present) - 1, mask=~present))


def values_of(lists: FeatureValues, kind: ListKind) -> pa.Array:
    return lists.values[kind] if kind in lists.values else pa.array([], LIST_TYPES[kind])


def _joined_bytes(strings: pa.Array) -> bytes:
    if not len(strings):
        return b""
    offsets = np.frombuffer(strings.buffers()[1], np.int64)[strings.offset :]
    return strings.buffers()[2][offsets[0] : offsets[len(strings)]].to_pybytes() if strings.buffers()[2] else b""


def text_if_possible(strings: pa.Array) -> pa.Array:
    """An Example has only bytes. Those that are UTF-8, and hold no NUL, are taken for text."""
    if b"\0" not in _joined_bytes(strings.cast(pa.large_binary())):
        with suppress(pa.ArrowInvalid):
            return strings.cast(pa.string())
    return strings.cast(pa.binary())


def described_table(block: RecordBlock, manifest: Manifest) -> pa.Table:
    """Read records that a manifest describes."""
    return table_of(Examples(block).lists, manifest, manifest.contract.features, f"in or after {block.place(0)}")


def table_of(
    lists_of: Callable[[str], FeatureValues], manifest: Manifest, features: Sequence[Feature], place: str
) -> pa.Table:
    """Make a feature table from what each key holds in some Examples."""
    columns = {}
    for feature in features:
        try:
            columns[feature.name] = _described_column(lists_of, feature, manifest.encodings[feature.name])
        except ValueError as error:
            raise DataError(
                f"Feature {feature.name!r} is not what its manifest says.",
                found=f"{error}, {place}",
                fix="restore the manifest that was written with these records",
            ) from error
    return pa.table(columns)


def _described_column(lists_of: Callable[[str], FeatureValues], feature: Feature, encoding: Encoding) -> pa.Array:
    lists = lists_of(feature.name)
    by_dimension = {dimension: lists_of(key) for dimension, key in encoding.length_keys.items()}
    # TensorFlow parses an empty list and an absent key alike.
    present = (lists.kinds != 0) | (by_dimension[0].counts > 0 if by_dimension else False)
    values = values_of(lists, encoding.kind)
    if encoding.exact_key:
        exact = values_of(lists_of(encoding.exact_key), "bytes_list")
        values = pa.array(np.frombuffer(_joined_bytes(exact), "<f8"))
    elif feature.dtype == "uint64":
        values = values.view(pa.uint64())

    shape = stored_shape(feature)
    if None not in shape[1:] and fixed_size(feature):
        lengths = {0: lists.counts[present] // fixed_size(feature)}
    else:
        lengths = {dimension: values_of(each, "int64_list").to_numpy() for dimension, each in by_dimension.items()}
    values = values.cast(arrow_type(feature.model_copy(update={"shape": ()})))
    return with_nulls(nest(values, int(present.sum()), shape, lengths), present)
