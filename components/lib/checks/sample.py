"""Uniform samples of rows, in file order. Whole columns are validated on a sample, so their cost is bounded."""

import itertools
import pickle
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import SPLITS, Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.kinds import is_named_id

from .descriptors import as_numbers, as_seconds, value_type

_SPLIT_COLUMN = "__shapeline_split__"
"""int8: an index into SPLITS."""
_SAMPLE_ROWS = 20_000
_SAMPLE_BYTES = 32 << 20
_MAX_ID_STEP = 100
"""A query may take a small share of a table's rows. Ids that lie further apart are hashes, or have several parts."""


@dataclass(frozen=True)
class Sample:
    table: pa.Table
    stride: float = 1.0
    """How many rows each sampled row stands for."""
    unreadable: Counter[str] = field(default_factory=Counter)
    """By column: how many of its nulls are cells that could not be parsed, and not blanks."""

    def __len__(self) -> int:
        return self.table.num_rows

    def column(self, name: str) -> pa.Array:
        return arrow.whole(self.table[name])

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.table.take(pa.array(rows, pa.int64())), self.stride)

    def rows_in(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.column(_SPLIT_COLUMN).to_numpy() == SPLITS.index(split))

    def times(self, feature: Feature) -> np.ndarray:
        column = self.column(feature.name)
        return as_seconds(column) if value_type(feature) == "dates" else as_numbers(column)


def _sampling_rate(rows: int, size_in_bytes: float) -> float:
    return min(1.0, _SAMPLE_ROWS / max(1, rows), _SAMPLE_BYTES / max(1, size_in_bytes))


@dataclass(frozen=True)
class TableSampler:
    """Samples a table of known size as workers read its parts, through a scratch folder that they can write."""

    index: TableIndex
    folder: Location

    def add(self, part: Part, rows: pa.Table) -> None:
        parts = self.index.parts
        rate = _sampling_rate(sum(each.rows for each in parts), sum(each.bytes for each in parts))
        # At random, since every 24th row of hourly data would have the same hour.
        is_drawn = np.random.default_rng(parts.index(part)).random(rows.num_rows) < rate
        # Of a few very large rows, none might be drawn.
        is_drawn[:1] |= part == next(each for each in parts if each.rows)
        rows = rows.take(np.flatnonzero(is_drawn))
        splits = pa.array(np.full(rows.num_rows, SPLITS.index(part.split), np.int8))
        (self.folder / part.path).write_bytes(pickle.dumps(rows.append_column(_SPLIT_COLUMN, splits)))

    def sample(self) -> Sample:
        """Put the rows of all splits back in the order of their files, or of their age where a source has no order."""
        parts = [part for part in self.index.parts if part.rows]
        rows = pa.concat_tables(pickle.loads((self.folder / part.path).read_bytes()) for part in parts)
        order = np.lexsort([rows[ROW_COLUMN].to_numpy(), rows[FILE_COLUMN].to_numpy()])
        sample = Sample(rows.take(order), sum(part.rows for part in parts) / max(1, len(order)))
        files, order = sample.column(FILE_COLUMN).to_numpy(), np.arange(len(sample))
        for number, source in enumerate(self.index.sources):
            if not source.is_ordered and len(own := np.flatnonzero(files == number)):
                order[own] = own[_oldest_first(sample.take(own), self.index)]
        return sample.take(order)


def _oldest_first(sample: Sample, index: TableIndex) -> np.ndarray:
    """Order rows by `data.split.time`, a serial id, or a date that mostly rises. With none, leave them as they came."""
    scalars = [each for each in index.features if not each.shape]
    ids = (each for each in scalars if each.is_integer and (each.name == index.id or is_named_id(each.name)))
    candidates = itertools.chain(
        (sample.times(each) for each in scalars if each.name == index.split_time),
        (numbers for numbers in map(sample.times, ids) if _is_serial(numbers, sample.stride)),
        filter(_mostly_rises, (sample.times(each) for each in scalars if value_type(each) == "dates")),
    )
    return np.argsort(np.nan_to_num(next(candidates, np.zeros(len(sample))), nan=-np.inf), kind="stable")


def _is_serial(ids: np.ndarray, stride: float) -> bool:
    return len(np.unique(ids)) == len(ids) and bool(np.ptp(ids) < _MAX_ID_STEP * stride * len(ids))


def _mostly_rises(times: np.ndarray) -> bool:
    """Tell the time at which rows were added from a date of birth."""
    steps = np.diff(times)
    return bool(np.isfinite(times).all() and np.sum(steps > 0) > 3 * np.sum(steps < 0))


@dataclass(frozen=True)
class Reservoir:
    """Samples a stream of unknown size, by keeping the rows with the lowest random keys."""

    table: pa.Table
    keys: np.ndarray
    unreadable: Mapping[str, np.ndarray]
    """By column that has any: which rows' cells could not be parsed."""
    max_key: float = 1.0
    """Rows with a higher key have been dropped."""

    @classmethod
    def of(cls, table: pa.Table, unreadable: Mapping[str, np.ndarray], seed: int) -> Self:
        return cls(table, np.random.default_rng(seed).random(len(table)), unreadable)._trimmed()

    def merged(self, other: Self) -> Self:
        def mask(side: Self, name: str) -> np.ndarray:
            return side.unreadable.get(name, np.zeros(len(side.keys), bool))

        names = {*self.unreadable, *other.unreadable}
        return type(self)(
            pa.concat_tables([self.table, other.table]),
            np.concatenate([self.keys, other.keys]),
            {name: np.concatenate([mask(self, name), mask(other, name)]) for name in names},
            min(self.max_key, other.max_key),
        )._trimmed()

    def _trimmed(self) -> Self:
        size = max(1, round(len(self.keys) * _sampling_rate(len(self.keys), self.table.nbytes)))
        max_key = self.max_key if size >= len(self.keys) else min(self.max_key, np.sort(self.keys)[size - 1])
        kept = np.flatnonzero(self.keys <= max_key)
        if len(kept) == len(self.keys):
            return self
        unreadable = {name: mask[kept] for name, mask in self.unreadable.items()}
        return type(self)(self.table.take(kept), self.keys[kept], unreadable, max_key)

    def sample(self, total_rows: int) -> Sample:
        unreadable = Counter({name: int(mask.sum()) for name, mask in self.unreadable.items()})
        return Sample(self.table, 1 if self.max_key == 1 else total_rows / len(self.keys), unreadable)
