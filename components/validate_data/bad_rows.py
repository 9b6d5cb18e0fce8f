"""Checking every row of a table, a part at a time, and writing the masks and rejected.csv."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shapeline.components.lib.artifacts.findings import write_mask
from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.checks.rejected import RejectedRow, cells_as_text, join_fragments, write_fragment
from shapeline.components.lib.checks.rows import RowChecker, RowFindings
from shapeline.components.lib.checks.sample import TableSampler
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location

_FRAGMENTS = ".rejected"


@dataclass(frozen=True)
class TableCheck:
    """Checks a table's rows, and feeds the sampler if there is one. It can be pickled, for Beam's workers."""

    table: Location
    index: TableIndex
    checker: RowChecker
    sampler: TableSampler | None
    out: Location

    def run(self, beam: BeamSettings) -> tuple[RowFindings, dict[str, RowFindings]]:
        """Give the findings in all and by split, including the rows that ingest could not read."""
        index, parts = self.index, [part for part in self.index.parts if part.rows]
        results = map_pieces("checking rows", self._check_part, parts, RowFindings, self.out, beam)

        unreadable = {split: index.unreadable_rows.get(split, 0) for split in index.rows_read}
        by_split = {split: RowFindings(rows=rows, rejected=rows) for split, rows in unreadable.items()}
        total = RowFindings(rows=sum(unreadable.values()), rejected=sum(unreadable.values()), faults=index.faults)
        for part, result in zip(parts, results, strict=True):
            by_split[part.split].add(result)
            total.add(result)
        for split, rows_read in index.rows_read.items():
            if by_split[split].rows != rows_read:
                raise DataError(
                    f"The rows of the {split} split do not add up.",
                    expected=f"{rows_read:,} rows, as ingest read",
                    found=f"{by_split[split].rows:,}",
                    fix=f"{self.table} has changed since it was written: run ingest again",
                )
        if total.rejected:
            with (self.out / _FRAGMENTS / "unreadable").open_write() as stream:
                write_fragment(stream, self._unreadable_rows())
            paths = ["unreadable", *(part.path for part, result in zip(parts, results, strict=True) if result.rejected)]
            join_fragments(self.out, self._names, (self.out / _FRAGMENTS / path for path in paths))
            (self.out / _FRAGMENTS).remove()
        return total, by_split

    @property
    def _names(self) -> list[str]:
        return [feature.name for feature in self.index.features]

    def _check_part(self, part: Part) -> RowFindings:
        columns = None if self.sampler else [FILE_COLUMN, ROW_COLUMN, *self.checker.columns_needed()]
        rows = self.index.read_part(self.table, part, columns)
        if self.sampler:
            self.sampler.add(part, rows)
        files, lines = rows[FILE_COLUMN], rows[ROW_COLUMN]
        found, reasons = self.checker.check(rows, lambda row: self.index.place(files[row].as_py(), lines[row].as_py()))
        if reasons:
            write_mask(self.out, part, reasons)
            with (self.out / _FRAGMENTS / part.path).open_write() as stream:
                write_fragment(stream, self._rejected_rows(part, reasons))
        return found

    def _rejected_rows(self, part: Part, reasons: Mapping[int, Sequence[str]]) -> Iterator[RejectedRow]:
        rows, positions = self.index.read_part(self.table, part), sorted(reasons)
        files, lines = rows[FILE_COLUMN].to_numpy(), rows[ROW_COLUMN].to_numpy()
        for at, cells in zip(positions, cells_as_text(rows, self._names, positions), strict=True):
            yield RejectedRow(part.split, self.index.sources[files[at]].name, lines[at], reasons[at], cells)

    def _unreadable_rows(self) -> Iterator[RejectedRow]:
        for file in self.index.unreadable_files:
            with (self.table / file).local_copy() as path, path.open("rb") as lines:
                for row in map(json.loads, lines):
                    cells = [row["values"].pop(name, None) for name in self._names]
                    # A line that could not be split into the columns has its text under some other key.
                    reasons = [*row["reasons"], *(f"{key}: {text}" for key, text in row["values"].items())]
                    yield RejectedRow(row["split"], row["file"], row["row"], reasons, cells)
