"""Looking inside a feature's column, whose rows may be lists of lists."""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BLOCK_CELLS = 1 << 17
_LAST_PLAIN_TYPE = pa.binary().id
"""The ids up to it are those of null, booleans, numbers and strings."""


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks or [pa.array([], column.type)])


def is_missing(column: pa.Array) -> np.ndarray:
    return column.is_null().to_numpy(zero_copy_only=False)


def min_max(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Give the least and the greatest value, in the column's own type. The array is empty if all are missing."""
    # Through Python, a timestamp would lose its nanoseconds or overflow.
    sortable = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
    ends = [value for value in pc.min_max(sortable).as_py().values() if value is not None and value == value]
    return pa.array(ends, sortable.type).cast(column.type)


def levels(column: pa.Array) -> list[tuple[pa.Array, np.ndarray]]:
    """Unnest a column, down to its elements. Each level comes with offsets: row i owns `offsets[i]:offsets[i + 1]`."""
    found = [(column, np.arange(len(column) + 1))]
    while pa.types.is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        column = column.flatten()
        found.append((column, np.concatenate([[0], np.cumsum(lengths)])[found[-1][1]]))
    return found


def elements(column: pa.Array) -> pa.Array:
    """Concatenate the elements of all rows that are not missing."""
    while pa.types.is_list(column.type):
        column = column.flatten()
    return column.drop_null() if column.null_count else column


def type_key(arrow_type: pa.DataType) -> Hashable:
    """Stand for a type in a dict. Arrow hashes one by printing it, so a type that has no parameters gives its id."""
    return arrow_type.id if arrow_type.id <= _LAST_PLAIN_TYPE else arrow_type


def blocks(types: Mapping[str, Hashable], rows: int) -> Iterator[list[str]]:
    """Group short columns of one type, to be concatenated and processed at once. Each Arrow call has a fixed cost."""
    by_type: dict[Hashable, list[str]] = {}
    for name, kind in types.items():
        by_type.setdefault(kind, []).append(name)
    width = _BLOCK_CELLS // max(1, rows)
    for names in by_type.values() if width > 1 else ():
        yield from (names[start : start + width] for start in range(0, len(names) - 1, width))
