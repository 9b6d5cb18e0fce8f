"""A 64-bit hash of each row's values that depends on neither the file's format nor its order of rows or columns."""

import zlib
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core import arrow

from .names import fold
from .nested import Nested, is_list, is_present


def mix(values: np.ndarray) -> np.ndarray:
    """Hash uint64 values with the SplitMix64 finalizer."""
    values = values ^ (values >> np.uint64(30))
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_rows(
    table: pa.Table, names: Iterable[str], codes_of: Callable[[pa.Array], np.ndarray] | None = None
) -> np.ndarray:
    """Give 0 to a row whose values are all missing. `codes_of` numbers the values of a column that is not a list."""
    total = np.zeros(table.num_rows, np.uint64)
    for name in names:
        column = arrow.whole(table[name])
        salt = mix(np.array([zlib.crc32(fold(name).encode()) + 1], np.uint64))
        hashes = mix((_list_codes(column) if is_list(column.type) else (codes_of or value_codes)(column)) + salt)
        total += hashes * is_present(column) if column.null_count else hashes
    return mix(total)


def value_codes(values: pa.Array) -> np.ndarray:
    """Give a number the same code in every dtype, so that rows keep their split when new data widens a column."""
    if values.type in (pa.string(), pa.binary()):
        encoded = values.view(pa.binary()).fill_null(b"").dictionary_encode()
        contents = encoded.dictionary.to_numpy(zero_copy_only=False)
        return np.fromiter(map(zlib.crc32, contents), np.uint64, len(contents))[encoded.indices.to_numpy()]
    numbers = _as_numbers(values)
    if numbers.dtype.kind != "f":
        return numbers.astype(np.uint64)
    with np.errstate(invalid="ignore", over="ignore"):
        is_whole = (np.floor(numbers) == numbers) & (np.abs(numbers) < 2.0**63)
        return np.where(is_whole, numbers.astype(np.int64), numbers.astype(np.float32).view(np.int32)).view(np.uint64)


def _as_numbers(values: pa.Array) -> np.ndarray:
    if pa.types.is_timestamp(values.type):
        values = values.view(pa.int64())
    if values.null_count:
        values = values.fill_null(pa.scalar(0).cast(values.type))
    return values.to_numpy(zero_copy_only=False)


def _list_codes(column: pa.Array) -> np.ndarray:
    nested = Nested.of(column)
    leaves = (
        value_codes(nested.leaves) if nested.leaves.type in (pa.string(), pa.binary()) else _as_numbers(nested.leaves)
    )
    if leaves.dtype == np.float64:
        with np.errstate(over="ignore"):
            leaves = leaves.astype(np.float32)
    bounds = nested.leaf_offsets().tolist()
    content = leaves.data
    return np.array([zlib.crc32(content[start:end]) for start, end in pairwise(bounds)], np.uint64)
