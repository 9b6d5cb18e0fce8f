"""One pass over new rows: each batch is checked as it is read, and only a sample of it is kept."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.findings import NEW_SPLIT
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.reading.types.convert import Converted
from shapeline.components.lib.schema.generators import Accumulators, accumulate, merge_accumulators

from .bad_rows import RowChecker
from .rejected_csv import cells_of, write_lines
from .sample import Sample, share_to_sample

_ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Reservoir:
    """The rows that drew the lowest lots, which are a uniform sample however the rows were cut into batches."""

    table: pa.Table
    lots: np.ndarray
    unreadable: Mapping[str, np.ndarray]
    """By column that has any: which rows' cells could not be read."""
    highest_lot: float = 1.0
    """Rows that drew a higher one have been dropped."""

    def joined(self, other: Self) -> Self:
        def marks(side: Self, name: str) -> np.ndarray:
            return side.unreadable.get(name, np.zeros(len(side.lots), bool))

        names = {*self.unreadable, *other.unreadable}
        return type(self)(
            pa.concat_tables([self.table, other.table]),
            np.concatenate([self.lots, other.lots]),
            {name: np.concatenate([marks(self, name), marks(other, name)]) for name in names},
            min(self.highest_lot, other.highest_lot),
        ).thinned()

    def thinned(self) -> Self:
        most = max(1, round(len(self.lots) * share_to_sample(len(self.lots), self.table.nbytes)))
        highest = self.highest_lot if most >= len(self.lots) else min(self.highest_lot, np.sort(self.lots)[most - 1])
        kept = np.flatnonzero(self.lots <= highest)
        if len(kept) == len(self.lots):
            return self
        unreadable = {name: marks[kept] for name, marks in self.unreadable.items()}
        return type(self)(self.table.take(kept), self.lots[kept], unreadable, highest)

    def sample(self, rows: int) -> Sample:
        unreadable = Counter({name: int(marks.sum()) for name, marks in self.unreadable.items()})
        return Sample(self.table, 1 if self.highest_lot == 1 else rows / len(self.lots), unreadable)


@dataclass
class Tally:
    """What some rows showed. It can be pickled."""

    rows: int = 0
    rejected: int = 0
    unreadable: list[Fault] = field(default_factory=list)
    violations: list[Fault] = field(default_factory=list)
    """Of cells that could be read, and are infinite or break a curated schema."""
    tolerated: list[Fault] = field(default_factory=list)
    reservoir: Reservoir | None = None
    accumulators: Accumulators | None = None

    def add(self, other: Self, features: Sequence[Feature]) -> None:
        self.rows += other.rows
        self.rejected += other.rejected
        self.unreadable = merge_faults([*self.unreadable, *other.unreadable])
        self.violations = merge_faults([*self.violations, *other.violations])
        self.tolerated = merge_faults([*self.tolerated, *other.tolerated])
        if self.reservoir and other.reservoir:
            self.reservoir = self.reservoir.joined(other.reservoir)
        else:
            self.reservoir = self.reservoir or other.reservoir
        if self.accumulators and other.accumulators:
            self.accumulators = merge_accumulators([self.accumulators, other.accumulators], features)
        else:
            self.accumulators = self.accumulators or other.accumulators


@dataclass(frozen=True)
class BatchChecker:
    """As much of a Reference as a batch needs. It travels to Beam's workers."""

    rows: RowChecker
    with_tfdv: bool
    """Whether to compute TFDV's statistics too."""

    def check(self, batch: Converted, absent: Collection[str] = (), rejected: IO[bytes] | None = None) -> Tally:
        """Check all but the `absent` columns, and write the lines of rejected.csv to a stream if there is one."""
        table, unreadable = self._readable_cells(batch, absent)
        lines = batch.uncut_rows
        found = self.rows.check(table, lambda position: batch.place(int(lines[position])), unreadable)
        reasons = defaultdict(list, {int(lines[position]): texts for position, texts in found.reasons.items()})
        unread_rows = {bad.row for bad in batch.bad_rows}
        tally = Tally(batch.table.num_rows + len(unread_rows), len({*reasons, *unread_rows}), batch.faults)
        # A run's advice would be to change the schema or the spec, which a trained model is past.
        tally.violations = [fault.model_copy(update={"fix": "mend the cell"}) for fault in found.faults]
        tally.tolerated = found.tolerated
        if len(lines):
            lots = np.random.default_rng(zlib.crc32(repr(batch.place(int(lines[0]))).encode())).random(len(lines))
            tally.reservoir = Reservoir(table, lots, unreadable).thinned()
            tally.accumulators = accumulate(table, self.rows.features) if self.with_tfdv else None
        if rejected is not None and tally.rejected:
            write_lines(rejected, self._rejected_lines(batch, reasons))
        return tally

    def _readable_cells(self, batch: Converted, absent: Collection[str]) -> tuple[pa.Table, dict[str, np.ndarray]]:
        """Give every row with null for each cell that could not be read, and mark those cells."""
        unfit: dict[str | None, list[int]] = defaultdict(list)
        for bad in batch.bad_rows:
            unfit[bad.column].append(bad.row)
        columns, unreadable = {}, {}
        for name in (feature.name for feature in self.rows.features):
            cells = columns[name] = arrow.whole(batch.uncut[name])
            if name in unfit or name in absent:
                unreadable[name] = np.isin(batch.uncut_rows, unfit[name]) | (name in absent)
                columns[name] = cells.take(pa.array(np.arange(len(cells)), mask=unreadable[name]))
        return pa.table(columns), unreadable

    def _rejected_lines(self, batch: Converted, reasons: dict[int, list[str]]) -> Iterator[list[object]]:
        """Give a row that could not be read as it was written, and any other as it was read."""
        names = [feature.name for feature in self.rows.features]
        written = {bad.row: bad.values for bad in batch.bad_rows}
        for bad in batch.bad_rows:
            subject = "The row" if bad.column is None else f"Feature {bad.column!r}"
            reasons[bad.row].append(f"{subject} {bad.problem}: {bad.found}")
        ordered = sorted(reasons)
        for start in range(0, len(ordered), _ROWS_AT_ONCE):
            chosen = ordered[start : start + _ROWS_AT_ONCE]
            positions = np.searchsorted(batch.rows, [row for row in chosen if row not in written])
            block = batch.table.take(pa.array(positions))
            as_read = zip(*(cells_of(block[name]) for name in names), strict=True)
            for row in chosen:
                cells = [written[row].get(name) for name in names] if row in written else next(as_read)
                place = batch.place(row)
                yield [NEW_SPLIT, place.file, place.row, "; ".join(reasons[row]), *cells]
