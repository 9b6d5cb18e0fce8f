"""Feature tables to serialized tf.Examples, a column at a time.

In protobuf's wire format, a feature's entry is a header that depends only on its key and on the size of its values,
followed by the values. So each column gives arrays of byte strings, and one join across them gives the Examples.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.manifest import Encoding, ListKind, Manifest, fixed_size, stored_shape
from shapeline.components.lib.core.arrow import whole
from shapeline.components.lib.core.contract import Feature, format_shape
from shapeline.components.lib.core.errors import DataError

from .decoder import LIST_FIELDS, byte_strings, offsets_of

_BATCH_ROWS = 1 << 15
_BATCH_BYTES = 16 << 20
_BATCH_CELLS = 1 << 22
"""However small a value is, its entry holds its feature's name."""
_JOINED_BYTES = 1 << 20
"""Examples are joined and yielded in runs of this size, so that the writer finds them still in the cache."""
_SHORT_VALUE_BYTES = 64

_NO_SEPARATOR = pa.scalar(b"", pa.large_binary())


class _Entry(NamedTuple):
    """One key's bytes in each row's Example: that row's strings in `parts`, joined. Empty if the row lacks the key."""

    parts: list[pa.Array | pa.Scalar]
    sizes: np.ndarray


class _FixedSizeEntry(NamedTuple):
    """A key whose bytes have one size in every row."""

    header: bytes
    values: np.ndarray
    """One for each row, of a dtype whose bytes are those of the wire format."""


def encode_examples(rows: pa.Table, manifest: Manifest) -> Iterator[list[bytes]]:
    """Serialize each row. Yields lists of Examples, in the rows' order."""
    within_bytes = _BATCH_BYTES * rows.num_rows // max(1, rows.nbytes)
    step = max(1, min(_BATCH_ROWS, _BATCH_CELLS // max(1, rows.num_columns), within_bytes))
    columns = {feature: rows[feature.name] for feature in manifest.contract.features}
    for start in range(0, rows.num_rows, step):
        entries: list[_Entry] = []
        fixed: list[_FixedSizeEntry] = []
        for feature, column in columns.items():
            values, encoding = whole(column.slice(start, step)), manifest.encodings[feature.name]
            if own := _fixed_size_entries(values, feature, encoding):
                fixed += own
                continue
            if fixed:
                entries.append(_join_fixed_size(fixed))
                fixed = []
            entries += _dictionary_entries(values, feature, encoding) or _entries(values, feature, encoding)
        yield from _examples([*entries, _join_fixed_size(fixed)] if fixed else entries)


def _examples(entries: list[_Entry]) -> Iterator[list[bytes]]:
    sizes = functools.reduce(np.add, (entry.sizes for entry in entries))
    headers, _ = _headers_by_size(sizes, functools.partial(_field_header, 1))
    parts = [headers, *(part for entry in entries for part in entry.parts), _NO_SEPARATOR]
    # A run of few rows and many parts would spend its time on slicing them.
    step = max(_JOINED_BYTES * len(sizes) // max(1, int(sizes.sum())), min(16 * len(parts), 1024))
    for start in range(0, len(sizes), step):
        run = [part if isinstance(part, pa.Scalar) else part.slice(start, step) for part in parts]
        yield pc.binary_join_element_wise(*run).to_numpy(zero_copy_only=False).tolist()


def _fixed_size_entries(column: pa.Array, feature: Feature, encoding: Encoding) -> list[_FixedSizeEntry]:
    """Return the entries of single floats, or of integers below 128, with none missing. Otherwise return []."""
    if feature.shape or column.null_count or encoding.kind == "bytes_list":
        return []
    values = column.to_numpy(zero_copy_only=False)
    if encoding.kind == "int64_list":
        if values.dtype.kind == "M" or values.min() < 0 or values.max() > 0x7F:
            return []
        return [_FixedSizeEntry(_entry_header(feature.name, "int64_list", True, 1), values.astype(np.uint8))]
    with np.errstate(over="ignore", invalid="ignore"):
        entries = [
            _FixedSizeEntry(_entry_header(feature.name, "float_list", True, 4), values.astype("<f4", copy=False))
        ]
    if key := encoding.exact_key:
        entries.append(_FixedSizeEntry(_entry_header(key, "bytes_list", True, 8), values.astype("<f8", copy=False)))
    return entries


def _join_fixed_size(entries: list[_FixedSizeEntry]) -> _Entry:
    """Write the values into copies of one row's bytes. A wide table then needs only a few joins."""
    template = np.frombuffer(b"".join(header + bytes(values.itemsize) for header, values in entries), np.uint8)
    rows, end = len(entries[0].values), 0
    matrix = np.tile(template, (rows, 1))
    for header, values in entries:
        end += len(header) + values.itemsize
        matrix[:, end - values.itemsize : end].view(values.dtype)[:, 0] = values
    return _Entry([byte_strings(pa.py_buffer(matrix), np.arange(rows + 1) * end)], np.full(rows, end))


def _dictionary_entries(column: pa.Array, feature: Feature, encoding: Encoding) -> list[_Entry]:
    """Encode each distinct value once, if they are integers or short strings that repeat. Otherwise return []."""
    if feature.shape or encoding.kind == "float_list" or column.nbytes > _SHORT_VALUE_BYTES * len(column):
        return []
    encoded = column.dictionary_encode(null_encoding="encode")
    if 2 * len(encoded.dictionary) > len(column):
        return []
    (entry,) = _entries(encoded.dictionary, feature, encoding)
    joined = pc.binary_join_element_wise(*entry.parts, _NO_SEPARATOR)
    return [_Entry([joined.take(encoded.indices)], entry.sizes.take(encoded.indices.to_numpy()))]


def _entries(column: pa.Array, feature: Feature, encoding: Encoding) -> Iterator[_Entry]:
    present = column.is_valid().to_numpy(zero_copy_only=False) if column.null_count else None
    values = column.drop_null() if column.null_count else column
    # Row i owns values[bounds[i]:bounds[i + 1]], at whatever depth `values` has reached.
    bounds = np.arange(len(column) + 1) if present is None else offsets_of(present)
    shape = stored_shape(feature)
    for dimension, size in enumerate(shape):
        lengths = pc.list_value_length(values).to_numpy().astype(np.int64)
        if size is not None and (lengths != size).any():
            raise _shape_error(feature, f"{lengths[lengths != size][0]:,} values in dimension {dimension}")
        if key := encoding.length_keys.get(dimension):
            yield _lengths_entry(key, lengths, bounds, present, feature)
        bounds, values = offsets_of(lengths)[bounds], values.flatten()
        if values.null_count:
            raise _shape_error(feature, "a null inside a list")

    if encoding.kind == "bytes_list":
        yield _bytes_entry(feature.name, values.cast(pa.large_binary()), bounds, present)
    elif encoding.kind == "int64_list":
        integers = values.to_numpy(zero_copy_only=False).astype(np.int64, copy=False)
        yield _integers_entry(feature.name, integers, bounds, present)
    else:
        floats = values.to_numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = floats.astype("<f4", copy=False)
        yield _entry(feature.name, "float_list", pa.py_buffer(rounded), bounds * 4, present)
        if encoding.exact_key:
            exact = pa.py_buffer(floats.astype("<f8", copy=False))
            yield _entry(encoding.exact_key, "bytes_list", exact, bounds * 8, present)


def _shape_error(feature: Feature, found: str) -> DataError:
    return DataError(
        f"Feature {feature.name!r} has a row that does not fit its shape.",
        expected=f"shape {format_shape(feature.shape)}, with every value there",
        found=found,
        fix="fix the row, or declare the dimension as null if its length really varies",
    )


def _lengths_entry(
    key: str, lengths: np.ndarray, bounds: np.ndarray, present: np.ndarray | None, feature: Feature
) -> _Entry:
    if None not in feature.shape[1:] and fixed_size(feature):
        # The number of values gives the length, so only a row with none needs the key.
        empty = np.zeros(len(bounds) - 1, bool)
        empty[slice(None) if present is None else present] = lengths == 0
        return _integers_entry(key, lengths[lengths == 0], offsets_of(empty), empty)
    return _integers_entry(key, lengths, bounds, present)


def _integers_entry(key: str, integers: np.ndarray, bounds: np.ndarray, present: np.ndarray | None) -> _Entry:
    data, offsets = _varints(integers.view(np.uint64))
    return _entry(key, "int64_list", pa.py_buffer(data), offsets[bounds], present)


def _bytes_entry(key: str, strings: pa.Array, bounds: np.ndarray, present: np.ndarray | None) -> _Entry:
    headers, _ = _headers_by_size(pc.binary_length(strings).to_numpy(), functools.partial(_field_header, 1))
    fields = pc.binary_join_element_wise(headers, strings, _NO_SEPARATOR)
    offsets = np.frombuffer(fields.buffers()[1], np.int64, len(fields) + 1) if len(fields) else np.zeros(1, np.int64)
    data = fields.buffers()[2] or pa.py_buffer(b"")
    return _entry(key, "bytes_list", data, offsets[bounds], present, packed=False)


def _entry(
    key: str, kind: ListKind, data: pa.Buffer, offsets: np.ndarray, present: np.ndarray | None, packed: bool = True
) -> _Entry:
    sizes = offsets[1:] - offsets[:-1]
    header = functools.partial(_entry_header, key, kind, packed)
    headers, header_sizes = _headers_by_size(sizes if present is None else np.where(present, sizes, -1), header)
    return _Entry([headers, byte_strings(data, offsets)], sizes + header_sizes)


def _headers_by_size(
    sizes: np.ndarray, header: Callable[[int], bytes]
) -> tuple[pa.Array | pa.Scalar, np.ndarray | int]:
    """Return each size's header, and the header's own size. Sizes repeat, so few headers have to be made."""
    if len(sizes) and sizes.min() == sizes.max():
        only = header(int(sizes[0]))
        return pa.scalar(only, pa.large_binary()), len(only)
    encoded = pa.array(sizes).dictionary_encode()
    headers = [header(size) for size in encoded.dictionary.to_numpy().tolist()]
    header_sizes = np.fromiter(map(len, headers), np.int64, len(headers))
    return pa.array(headers, pa.large_binary()).take(encoded.indices), header_sizes[encoded.indices.to_numpy()]


@functools.lru_cache(maxsize=1 << 16)
def _entry_header(key: str, kind: ListKind, packed: bool, size: int) -> bytes:
    """Return all of a map entry that comes before its `size` bytes of values; nothing for a size of -1."""
    if size < 0:
        return b""
    header = _field_header(1, size) if packed and size else b""
    header = _field_header(LIST_FIELDS[kind], len(header) + size) + header
    header = _field_header(2, len(header) + size) + header
    header = _field_header(1, len(key.encode())) + key.encode() + header
    return _field_header(1, len(header) + size) + header


def _field_header(field: int, size: int) -> bytes:
    """Return the tag and the length that open a length-delimited field."""
    header = bytearray([field << 3 | 2])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header)


def _varints(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values' varints end to end, and the offset of each."""
    width = -(-int(values.max(initial=1)).bit_length() // 7) or 1
    if width == 1:
        return values.astype(np.uint8), np.arange(len(values) + 1)
    groups = np.empty((len(values), width), np.uint8)
    used = np.ones((len(values), width), bool)
    sizes = np.ones(len(values), np.uint8)
    for position in range(width - 1):
        rest = values >> np.uint64(7)
        more = rest != 0
        groups[:, position] = values.astype(np.uint8) & np.uint8(0x7F) | more.view(np.uint8) * np.uint8(0x80)
        used[:, position + 1] = more
        sizes += more
        values = rest
    groups[:, -1] = values
    return np.compress(used.ravel(), groups.ravel()), offsets_of(sizes)
