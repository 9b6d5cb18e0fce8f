"""A uniform sample of some rows, in their order. Whole columns are judged on it, so their cost is bounded."""

import functools
import pickle
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS, Feature
from shapeline.components.lib.core.settings import BeamSettings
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


def sample_table(table: Location, index: TableIndex, scratch: Location, beam: BeamSettings) -> Sample:
    """Sample all splits of a table, and put the rows back in the order of their files."""
    parts = [part for part in index.parts if part.rows]
    rows = sum(part.rows for part in parts)
    share = share_to_sample(rows, sum(part.bytes for part in parts))
    partials = scratch / ".sample"
    try:
        work = functools.partial(_sample_part, table, index, share, partials)
        map_pieces("sampling rows", work, list(enumerate(parts)), type(None), scratch, beam)
        sampled = pa.concat_tables(pickle.loads((partials / part.path).read_bytes()) for part in parts)
    finally:
        partials.remove()
    order = np.lexsort([sampled[ROW_COLUMN].to_numpy(), sampled[FILE_COLUMN].to_numpy()])
    return Sample(sampled.take(order), rows / max(1, len(order)))


def _sample_part(table: Location, index: TableIndex, share: float, partials: Location, piece: tuple[int, Part]) -> None:
    number, part = piece
    rows = index.read_part(table, part)
    # At random, since every 24th row of hourly data would have the same hour.
    rows = rows.take(np.flatnonzero(np.random.default_rng(number).random(rows.num_rows) < share))
    splits = pa.array(np.full(rows.num_rows, SPLITS.index(part.split), np.int8))
    (partials / part.path).write_bytes(pickle.dumps(rows.append_column(SPLIT_COLUMN, splits)))
