"""Spark ML's vectors, which it saves as a struct: `type` 0 is sparse, with `size` and `indices`, and 1 is dense."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.nested import is_list, is_present, list_lengths, make_list
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError

from .batch import Batch

VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
_FIELDS = {field.name for field in VECTOR}
_SPARSE, _DENSE = 0, 1
_MOST_VALUES_AT_ONCE = 1 << 27


def is_vector(values: pa.DataType) -> bool:
    if not pa.types.is_struct(values) or {field.name for field in values} != _FIELDS:
        return False
    kind, items = values["type"].type, values["values"].type
    return pa.types.is_integer(kind) and is_list(items) and pa.types.is_floating(items.value_type)


def from_objects(objects: Sequence[Any]) -> pa.Array | None:
    """Convert vectors that JSON or pandas holds as dicts; None unless every value is one."""
    if not all(item is None or _is_vector_object(item) for item in objects):
        return None
    try:
        return pa.array(objects, VECTOR)
    except (pa.ArrowException, TypeError, OverflowError):
        return None


def _is_vector_object(item: dict[str, Any]) -> bool:
    kind, values = item.get("type"), item.get("values")
    if not (item.keys() <= _FIELDS and isinstance(kind, int | float) and isinstance(values, list | np.ndarray)):
        return False
    is_whole = kind == _DENSE or (kind == _SPARSE and item.keys() == _FIELDS)
    return is_whole and all(isinstance(value, float | np.floating) for value in values[:1])


def dense_lengths(vectors: pa.StructArray) -> np.ndarray:
    fields = fields_of(vectors)
    return np.where(_is_sparse(fields), _integers(fields["size"]), list_lengths(fields["values"]))


def with_dense_vectors(batch: Batch) -> Batch:
    dense = {name: as_dense(name, column) for name, column in batch.columns.items() if is_vector(column.type)}
    return replace(batch, columns=batch.columns | dense)


def as_dense(name: str, vectors: pa.StructArray) -> pa.Array:
    fields, lengths = fields_of(vectors), dense_lengths(vectors)
    limits.check_shape(name, (int(lengths.max(initial=0)),))
    if lengths.sum() > _MOST_VALUES_AT_ONCE:
        raise DataError(
            f"The sparse vectors of {name!r} are too large to expand at once.",
            found=f"{lengths.sum():,} values in {len(vectors):,} rows",
            fix="save the data as Parquet, which is read a few rows at a time",
        )
    is_sparse, counts = _is_sparse(fields), list_lengths(fields["values"])
    indices = fields["indices"].cast(pa.list_(pa.int64()))
    _require(name, (list_lengths(indices) == counts * is_sparse) & (lengths >= 0))
    owners = np.repeat(np.arange(len(vectors)), counts)
    places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    places[is_sparse[owners]] = _integers(indices.flatten())
    _require(name, (places >= 0) & (places < lengths[owners]))
    values = fields["values"].flatten().to_numpy(zero_copy_only=False)
    dense = np.zeros(lengths.sum(), values.dtype)
    dense[(np.cumsum(lengths) - lengths)[owners] + places] = values
    return make_list(lengths, pa.array(dense), is_present(vectors))


def fields_of(vectors: pa.StructArray) -> dict[str, pa.Array]:
    return {field.name: values for field, values in zip(vectors.type, vectors.flatten(), strict=True)}


def _integers(values: pa.Array) -> np.ndarray:
    return values.cast(pa.int64()).fill_null(-1).to_numpy()


def _is_sparse(fields: dict[str, pa.Array]) -> np.ndarray:
    return _integers(fields["type"]) == _SPARSE


def _require(name: str, is_valid: np.ndarray) -> None:
    if not is_valid.all():
        raise DataError(
            f"Column {name!r} has the fields of a Spark vector, but a row is not one.",
            expected="in a sparse vector, one index below `size` for each value",
            fix="correct the row, or rename a field if the column holds something else",
        )
