"""Nested Arrow lists as lengths and leaf values, so that NumPy can check and reshape them."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.contract import Shape


def mask_of(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def is_present(values: pa.Array) -> np.ndarray:
    return mask_of(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def is_list(values: pa.DataType) -> bool:
    return pa.types.is_list(values) or pa.types.is_large_list(values) or pa.types.is_fixed_size_list(values)


def _offsets(lengths: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(lengths))


def make_list(lengths: np.ndarray, items: pa.Array, present: np.ndarray | None = None) -> pa.Array:
    validity = None if present is None or present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    offsets = pa.py_buffer(_offsets(lengths).astype(np.int32))
    return pa.Array.from_buffers(pa.list_(items.type), len(lengths), [validity, offsets], children=[items])


def map_entries(maps: pa.MapArray) -> pa.Array:
    """View maps as lists of structs, each a key and a value."""
    entries = pa.list_(pa.struct([maps.type.key_field, maps.type.item_field]))
    return pa.Array.from_buffers(entries, len(maps), maps.buffers()[:2], -1, maps.offset, [maps.values])


def with_nulls(values: pa.Array, is_null: np.ndarray) -> pa.Array:
    return values.take(pa.array(np.arange(len(values)), mask=is_null)) if is_null.any() else values


def list_lengths(lists: pa.Array) -> np.ndarray:
    """Give each list's length, with 0 for a null."""
    if pa.types.is_fixed_size_list(lists.type):
        return is_present(lists) * lists.type.list_size
    lengths = np.diff(lists.offsets.to_numpy()) if len(lists) else np.empty(0, np.int32)
    return lengths * is_present(lists) if lists.null_count else lengths


@dataclass
class Nested:
    present: np.ndarray
    """Per row: whether it is not null."""
    lengths: list[np.ndarray]
    """Per dimension: the length of each list at that depth. The first has an entry for every row."""
    leaves: pa.Array
    rows_with_null_lists: np.ndarray
    """The rows that have a null where an inner list should be."""

    @classmethod
    def of(cls, column: pa.Array) -> "Nested":
        nested = cls(is_present(column), [], column, np.empty(0, np.int64))
        while is_list(nested.leaves.type):
            lists = nested.leaves
            if nested.lengths and lists.null_count:
                nested.rows_with_null_lists = np.union1d(
                    nested.rows_with_null_lists, nested.rows_of(np.flatnonzero(~is_present(lists)))
                )
            nested.lengths.append(list_lengths(lists))
            nested.leaves = lists.flatten()
        return nested

    @property
    def rank(self) -> int:
        return len(self.lengths)

    def rows_of(self, items: np.ndarray, depth: int | None = None) -> np.ndarray:
        """Give the row of each of some leaves, or of some lists at a depth."""
        for lengths in reversed(self.lengths[:depth] if len(items) else []):
            items = np.searchsorted(np.cumsum(lengths), items, side="right")
        return items

    def leaf_offsets(self) -> np.ndarray:
        """Give where each row's leaves start, and where the last row's end."""
        offsets = np.arange(len(self.present) + 1)
        for lengths in self.lengths:
            offsets = _offsets(lengths)[offsets]
        return offsets

    def rows_with_other_shape(self, shape: Shape) -> np.ndarray:
        """Give the rows whose shape differs from `shape`, which has the same rank."""
        rows = np.empty(0, np.int64)
        for depth, (size, lengths) in enumerate(zip(shape, self.lengths, strict=True)):
            if size is not None:
                rows = np.union1d(rows, self.rows_of(np.flatnonzero(lengths != size), depth))
        return rows[self.present[rows]]

    def reshaped(self, shape: Shape, allowed: np.ndarray) -> "Nested":
        """Reshape each row. A row that is not `allowed`, or has the wrong number of values, becomes null."""
        counts = np.diff(self.leaf_offsets())
        block = math.prod(size for size in shape if size is not None)
        if None not in shape or not block:
            fits = counts == block
        else:
            fits = counts % block == 0 if shape.count(None) == 1 else counts == 0
        present = self.present & allowed & fits
        leaves = self.leaves if present.all() else self.leaves.filter(pa.array(np.repeat(present, counts)))
        if not shape:
            leaves = leaves.take(pa.array(np.cumsum(present) - 1, mask=~present))
        lengths, lists_per_row = [], np.ones(len(counts), np.int64)
        for size in shape:
            sizes = present * (counts // max(block, 1) if size is None else size)
            lengths.append(np.repeat(sizes, lists_per_row))
            lists_per_row = lists_per_row * sizes
        return Nested(present, lengths, leaves, self.rows_with_null_lists)

    def build(self, leaves: pa.Array) -> pa.Array:
        """Build an array with the same list structure around new leaf values."""
        for depth in reversed(range(self.rank)):
            leaves = make_list(self.lengths[depth], leaves, None if depth else self.present)
        return leaves
