"""A uniform sample of some rows, in their order. Whole columns are judged on it, so their cost is bounded."""

import pickle
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import SPLITS, Feature
from shapeline.components.lib.core.storage import Location

from .signals import as_numbers, as_seconds, what_it_holds

SPLIT_COLUMN = "__shapeline_split__"
"""int8: an index into SPLITS."""

_SAMPLE_ROWS = 20_000
_SAMPLE_BYTES = 32 << 20


@dataclass(frozen=True)
class Sample:
    table: pa.Table
    stride: float = 1.0
    """How many rows each of its rows stands for."""
    unreadable: Counter[str] = field(default_factory=Counter)
    """By column: the nulls that stand for cells which could not be read, and are no blanks."""

    def __len__(self) -> int:
        return self.table.num_rows

    def column(self, name: str) -> pa.Array:
        return arrow.whole(self.table[name])

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.table.take(pa.array(rows, pa.int64())), self.stride)

    def rows_in(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.column(SPLIT_COLUMN).to_numpy() == SPLITS.index(split))

    def times(self, feature: Feature) -> np.ndarray:
        column = self.column(feature.name)
        return as_seconds(column) if what_it_holds(feature) == "dates" else as_numbers(column)


def share_to_sample(rows: int, size: float) -> float:
    """Give the share of the rows to keep, from their number and their bytes."""
    return min(1.0, _SAMPLE_ROWS / max(1, rows), _SAMPLE_BYTES / max(1, size))


@dataclass(frozen=True)
class TableSampler:
    """Samples a table's parts as workers read them, through a scratch folder that the workers can write."""

    index: TableIndex
    folder: Location

    def add(self, part: Part, rows: pa.Table) -> None:
        parts = self.index.parts
        share = share_to_sample(sum(each.rows for each in parts), sum(each.bytes for each in parts))
        # At random, since every 24th row of hourly data would have the same hour.
        is_drawn = np.random.default_rng(parts.index(part)).random(rows.num_rows) < share
        # Of a few very large rows, none might be drawn.
        is_drawn[:1] |= part == next(each for each in parts if each.rows)
        rows = rows.take(np.flatnonzero(is_drawn))
        splits = pa.array(np.full(rows.num_rows, SPLITS.index(part.split), np.int8))
        (self.folder / part.path).write_bytes(pickle.dumps(rows.append_column(SPLIT_COLUMN, splits)))

    def sample(self) -> Sample:
        """Put the rows of all splits back in the order of their files."""
        parts = [part for part in self.index.parts if part.rows]
        rows = pa.concat_tables(pickle.loads((self.folder / part.path).read_bytes()) for part in parts)
        order = np.lexsort([rows[ROW_COLUMN].to_numpy(), rows[FILE_COLUMN].to_numpy()])
        return Sample(rows.take(order), sum(part.rows for part in parts) / max(1, len(order)))
