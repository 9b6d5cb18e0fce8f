"""Checking new rows one batch at a time, keeping only counts, faults, a sample and statistics."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.findings import NEW_SPLIT
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.dataset.convert import Converted
from shapeline.components.lib.schema.statistics import Accumulators, accumulate, merge_accumulators

from .rejected import RejectedRow, cells_as_text, write_fragment
from .rows import RowChecker
from .sample import Reservoir


@dataclass
class BatchResult:
    """Of one batch, or of several that were merged. It can be pickled."""

    rows: int = 0
    rejected: int = 0
    unreadable: list[Fault] = field(default_factory=list)
    violations: list[Fault] = field(default_factory=list)
    """Of cells that could be parsed, and are infinite or violate a curated schema."""
    tolerated: list[Fault] = field(default_factory=list)
    reservoir: Reservoir | None = None
    accumulators: Accumulators | None = None

    def merge(self, other: Self, features: Sequence[Feature]) -> None:
        self.rows += other.rows
        self.rejected += other.rejected
        self.unreadable = merge_faults([*self.unreadable, *other.unreadable])
        self.violations = merge_faults([*self.violations, *other.violations])
        self.tolerated = merge_faults([*self.tolerated, *other.tolerated])
        if other.reservoir:
            self.reservoir = self.reservoir.merged(other.reservoir) if self.reservoir else other.reservoir
        if other.accumulators:
            both = filter(None, [self.accumulators, other.accumulators])
            self.accumulators = merge_accumulators(both, features)


def check_batch(
    batch: Converted, checker: RowChecker, with_statistics: bool, rejected_fragment: IO[bytes] | None = None
) -> BatchResult:
    """Check the columns that the batch's file has, and write the rejected rows if there is a stream for them."""
    names, numbers = [feature.name for feature in checker.features], batch.all_rows
    table, unreadable = _with_unreadable_as_null(batch, names)
    bad = checker.check(table, lambda position: batch.place(int(numbers[position])), unreadable)
    reasons = defaultdict(list, {int(numbers[position]): texts for position, texts in bad.reasons.items()})
    for row in batch.bad_rows:
        subject = "The row" if row.column is None else f"Feature {row.column!r}"
        reasons[row.row].append(f"{subject} {row.problem}: {row.found}")
    result = BatchResult(
        rows=batch.table.num_rows + len({row.row for row in batch.bad_rows}),
        rejected=len(reasons),
        unreadable=batch.faults,
        # A run's advice would be to change the schema or the spec, which is too late for a trained model.
        violations=[fault.model_copy(update={"fix": "correct the cell"}) for fault in bad.faults],
        tolerated=bad.tolerated,
    )
    if len(numbers):
        result.reservoir = Reservoir.of(table, unreadable, seed=zlib.crc32(repr(batch.place(int(numbers[0]))).encode()))
        result.accumulators = accumulate(table, checker.features) if with_statistics else None
    if rejected_fragment is not None:
        write_fragment(rejected_fragment, _rejected_rows(batch, names, reasons))
    return result


def _with_unreadable_as_null(batch: Converted, names: Sequence[str]) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """Give every row, with null for each cell that could not be parsed, and the masks of those cells."""
    bad_rows: dict[str | None, list[int]] = defaultdict(list)
    for bad in batch.bad_rows:
        bad_rows[bad.column].append(bad.row)
    columns, unreadable = {}, {}
    for name in names:
        cells = columns[name] = arrow.whole(batch.with_bad_rows[name])
        if name in bad_rows or name in batch.absent:
            unreadable[name] = np.isin(batch.all_rows, bad_rows[name]) | (name in batch.absent)
            columns[name] = cells.take(pa.array(np.arange(len(cells)), mask=unreadable[name]))
    return pa.table(columns), unreadable


def _rejected_rows(batch: Converted, names: Sequence[str], reasons: Mapping[int, list[str]]) -> Iterator[RejectedRow]:
    """A row that could not be parsed keeps the text of its file."""
    unparsed = {bad.row: bad.values for bad in batch.bad_rows}
    positions = np.searchsorted(batch.rows, sorted(reasons.keys() - unparsed.keys()))
    parsed = cells_as_text(batch.table, names, positions.tolist())
    for number in sorted(reasons):
        cells = [unparsed[number].get(name) for name in names] if number in unparsed else next(parsed)
        place = batch.place(number)
        yield RejectedRow(NEW_SPLIT, place.file, place.row, reasons[number], cells)
