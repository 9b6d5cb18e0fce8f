"""Building a batch from Arrow arrays, NumPy arrays and Python values."""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.columns.cells import ARROW_ERRORS, cell_text
from shapeline.components.lib.columns.nested import Nested, is_list, is_present, list_lengths, make_list, map_entries
from shapeline.components.lib.columns.values import iso_text
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError

from . import spark_vectors
from .batch import Batch

_PLAIN_TYPES = (pa.string(), pa.binary(), pa.bool_(), pa.null())
_UNTYPED = str | bytes | list | tuple | np.ndarray | None


def arrow_batch(columns: Iterable[tuple[str, pa.Array | pa.ChunkedArray]], rows: np.ndarray) -> Batch:
    batch = Batch({}, rows)
    for name, column in columns:
        add_arrow(batch, name, column)
    return batch


def add_arrow(batch: Batch, name: str, column: pa.Array | pa.ChunkedArray) -> None:
    """Add a typed column. The fields of a struct become the columns `name.field`."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks or [pa.nulls(0)])
    if spark_vectors.is_vector(column.type):
        # The driver makes these dense, after a model of an older format has taken their fields.
        _add(batch, name, column, False)
        return
    for path, values, is_raw in _flattened(name, column, 0):
        _add(batch, path, values, is_raw)
        if is_raw:
            batch.typed_rows[path] = batch.rows


def _add(batch: Batch, name: str, values: pa.Array, is_raw: bool) -> None:
    if name in batch.columns:
        raise DataError(f"Two columns are named {name!r}.", fix="rename or remove one")
    batch.columns[name] = values
    if is_raw:
        batch.raw |= {name}


def _flattened(name: str, column: pa.Array, depth: int) -> Iterator[tuple[str, pa.Array, bool]]:
    """Give each leaf column's name, its values, and whether they are raw text."""
    arrow_type = column.type
    if depth > limits.MAX_NESTING:
        raise limits.too_deep(f"Column {name!r}")
    if isinstance(column, pa.ExtensionArray):
        yield from _flattened(name, _storage(column), depth)
    elif pa.types.is_dictionary(arrow_type):
        yield from _flattened(name, column.dictionary_decode(), depth)
    elif spark_vectors.is_vector(arrow_type):
        yield name, spark_vectors.as_dense(name, column), False
    elif pa.types.is_struct(arrow_type):
        for field, values in zip(arrow_type, column.flatten(), strict=True):
            yield from _flattened(f"{name}.{field.name}", values, depth + 1)
    elif pa.types.is_map(arrow_type):
        yield from _flattened(name, map_entries(column), depth)
    elif is_list(arrow_type):
        for path, items, is_raw in _flattened(name, column.flatten(), depth + 1):
            lists = make_list(list_lengths(column), items, is_present(column))
            is_field = pa.types.is_struct(arrow_type.value_type) and path != name
            yield path, _without_null_items(lists) if is_field and items.null_count else lists, is_raw
    else:
        yield name, _plain_leaves(name, column), pa.types.is_decimal(arrow_type)


def _without_null_items(lists: pa.Array) -> pa.Array:
    """Fill the nulls of a field that some of the objects in a list leave out.

    A null keeps its place, so that the fields stay aligned. A row in which no object has the field is missing, as it
    is when read alone.
    """
    items, lengths = lists.flatten(), list_lengths(lists)
    if pa.types.is_floating(items.type):
        return lists
    owners = np.repeat(np.arange(len(lists)), lengths)
    is_filled = np.bincount(owners[is_present(items)], minlength=len(lists)) > 0
    items = items.filter(pa.array(is_filled[owners]))
    present = is_present(lists) & (is_filled | (lengths == 0))
    return make_list(lengths * is_filled, _filled(items) if items.null_count else items, present)


def _filled(items: pa.Array) -> pa.Array:
    if is_list(items.type):
        return make_list(list_lengths(items), items.flatten())
    if pa.types.is_timestamp(items.type):
        items = iso_text(items)
    if not pa.types.is_integer(items.type):
        return items.fill_null(b"") if items.type == pa.binary() else items.cast(pa.string()).fill_null("")
    try:
        return items.cast(pa.float64())
    except pa.ArrowInvalid:
        # Integers that float64 would round are ids.
        return items.cast(pa.string()).fill_null("")


def _storage(column: pa.ExtensionArray) -> pa.Array:
    if shape := getattr(column.type, "shape", None):
        nested = Nested.of(column.storage)
        tensors = nested.reshaped(tuple(shape), nested.present)
        return tensors.build(tensors.leaves)
    return column.storage


def _plain_leaves(name: str, values: pa.Array) -> pa.Array:
    arrow_type = values.type
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or arrow_type in _PLAIN_TYPES:
        return values
    if pa.types.is_timestamp(arrow_type):
        return values.view(pa.timestamp(arrow_type.unit))
    if pa.types.is_date(arrow_type):
        return values.cast(pa.timestamp("s"))
    if pa.types.is_duration(arrow_type):
        seconds = values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        return pa.array(seconds, mask=~is_present(values))
    if pa.types.is_decimal(arrow_type) or pa.types.is_time(arrow_type):
        return pa.array([cell_text(value) for value in values.to_pylist()], pa.string())
    # By name, since pyarrow 10 has no test for the view types.
    if str(arrow_type) in ("large_string", "string_view"):
        return values.cast(pa.string())
    if str(arrow_type) in ("large_binary", "binary_view") or pa.types.is_fixed_size_binary(arrow_type):
        return values.cast(pa.binary())
    raise _unsupported(name, str(arrow_type))


def _unsupported(name: str, found: str) -> DataError:
    return DataError(
        f"Column {name!r} has a type that records cannot hold.",
        expected="numbers, booleans, text, bytes, dates, or lists of one of these",
        found=found,
        fix="convert the column, or leave it out",
    )


def add_numpy(batch: Batch, name: str, array: np.ndarray) -> None:
    """Add an array whose first axis is the rows. The fields of a structured array become columns."""
    limits.check_shape(name, array.shape[1:])
    if array.dtype.names:
        for field in array.dtype.names:
            add_numpy(batch, f"{name}.{field}" if name else field, array[field])
    elif array.dtype.kind == "O":
        add_values(batch, name, array.tolist())
    else:
        add_arrow(batch, name, _numpy_lists(name, array))


def _numpy_lists(name: str, array: np.ndarray) -> pa.Array:
    kind = array.dtype.kind
    if kind not in "biufUSTMm" or (kind == "f" and array.itemsize > 8):
        raise _unsupported(name, str(array.dtype))
    flat = np.ma.getdata(array).ravel()
    if kind in "Mm" and np.datetime_data(flat.dtype)[0] not in ("s", "ms", "us", "ns"):
        flat = flat.astype(f"{kind}8[s]")
    mask = np.ma.getmaskarray(array).ravel() if np.ma.is_masked(array) else None
    if kind in "UST":
        # Arrow would end each string at its first NUL.
        column = pa.array(flat.tolist(), pa.binary() if kind == "S" else pa.string(), mask=mask)
    else:
        column = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False), mask=mask)
    for axis in reversed(range(1, array.ndim)):
        column = make_list(np.full(int(np.prod(array.shape[:axis])), array.shape[axis]), column)
    return column


def add_values(batch: Batch, name: str, values: Sequence[Any], depth: int = 0) -> None:
    """Add Python values, with None for missing. Values of mixed types are added as raw text."""
    if depth > limits.MAX_NESTING:
        raise limits.too_deep(f"Column {name!r}")
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {dict} and (vectors := spark_vectors.from_objects(values)) is not None:
        add_arrow(batch, name, vectors)
    elif dict in kinds:
        objects = [value if type(value) is dict else {} for value in values]
        for key, inner in columns_of(objects, name).items():
            add_values(batch, f"{name}.{key}", inner, depth + 1)
        if kinds != {dict}:
            add_values(batch, name, [None if type(value) is dict else value for value in values], depth)
    elif (column := _one_type(name, values, kinds)) is not None:
        add_arrow(batch, name, column)
    else:
        _add(batch, name, pa.array([cell_text(value) for value in values], pa.string()), True)
        batch.typed_rows[name] = batch.rows[[not isinstance(value, _UNTYPED) for value in values]]


def columns_of(objects: Sequence[Mapping[Any, Any]], where: object) -> dict[str, list[Any]]:
    """Turn rows into columns, with None where a row lacks a key."""
    keys: dict[Any, Any] = {}
    for item in objects:
        keys.update(item)
    limits.check_columns(len(keys), where)
    return {str(key): [item.get(key) for item in objects] for key in keys}


def _one_type(name: str, values: Sequence[Any], kinds: set[type]) -> pa.Array | None:
    if kinds == {np.ndarray} and (stacked := _stack(name, values)) is not None:
        return stacked
    if np.ndarray in kinds:
        values = [value.tolist() if isinstance(value, np.ndarray) else value for value in values]
    # Arrow would silently make numbers of booleans, bytes of strings, and days of the times that follow a date.
    if len(kinds) > 1 and kinds & {bool, np.bool_, bytes, datetime.date} and kinds != {bool, np.bool_}:
        return None
    try:
        # Arrow takes longer to infer a type than to convert a few values.
        column = pa.array(values, pa.string() if kinds == {str} else None)
        # In a list that starts with text, pyarrow 10 takes any bytes for UTF-8.
        column.validate(full=is_list(column.type))
    except ARROW_ERRORS:
        return None
    return column


def _stack(name: str, values: Sequence[Any]) -> pa.Array | None:
    arrays = [value for value in values if value is not None]
    ranks = {array.ndim for array in arrays}
    filled = [array.ravel() for array in arrays if array.size] or [arrays[0].ravel()]
    if len(ranks) > 1 or ranks == {0} or {array.dtype.kind for array in filled} - set("biufM"):
        return None
    limits.check_shape(name, max(arrays, key=np.size).shape)
    present = np.array([value is not None for value in values])
    shapes = np.zeros((len(values), ranks.pop()), np.int64)
    shapes[present] = [array.shape for array in arrays]
    lengths = [np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)) for axis in range(shapes.shape[1])]
    leaves = _numpy_lists(name, np.concatenate(filled))
    return Nested(present, lengths, leaves, np.empty(0, np.int64)).build(leaves)


def nan_as_missing(batch: Batch) -> Batch:
    """Take a scalar NaN for a missing value, which is what most programs that write one mean."""
    columns = dict(batch.columns)
    for width in (pa.float32(), pa.float64()):
        floats = {name: column for name, column in batch.columns.items() if column.type == width}
        # One search of them all spares a wide table a call for each column.
        if floats and pc.any(pc.is_nan(pa.chunked_array(floats.values(), width))).as_py():
            for name, column in floats.items():
                numbers = column.to_numpy(zero_copy_only=False)
                if np.count_nonzero(is_nan := np.isnan(numbers)) > column.null_count:
                    columns[name] = pa.array(numbers, mask=is_nan)
    return replace(batch, columns=columns)
