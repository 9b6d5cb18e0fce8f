"""Checking every row of a table, a part at a time, and writing the masks and rejected.csv."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shapeline.components.lib.artifacts.findings import mask_file
from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.checks.rejected import RejectedRow, cells_as_text, join_fragments, write_fragment
from shapeline.components.lib.checks.rows import RowChecker, RowFindings
from shapeline.components.lib.checks.sample import TableSampler
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location

_FRAGMENTS = ".rejected"


def check_rows(
    table: Location,
    index: TableIndex,
    checker: RowChecker,
    sampler: TableSampler | None,
    findings: Location,
    beam: BeamSettings,
) -> tuple[RowFindings, dict[str, RowFindings]]:
    """Check the rows, write which were rejected and why, and feed the sampler if there is one.

    The findings, in all and by split, include the rows that ingest could not read.
    """
    parts = [part for part in index.parts if part.rows]
    work = functools.partial(_check_part, table, index, checker, sampler, findings)
    results = map_pieces("checking rows", work, parts, RowFindings, findings, beam)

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
                fix=f"{table} has changed since it was written: run ingest again",
            )
    if total.rejected:
        with (findings / _FRAGMENTS / "unreadable").open_write() as stream:
            write_fragment(stream, _unreadable_rows(table, index))
        paths = ["unreadable", *(part.path for part, result in zip(parts, results, strict=True) if result.rejected)]
        join_fragments(findings, _names(index), (findings / _FRAGMENTS / path for path in paths))
        (findings / _FRAGMENTS).remove()
    return total, by_split


def _check_part(
    table: Location,
    index: TableIndex,
    checker: RowChecker,
    sampler: TableSampler | None,
    findings: Location,
    part: Part,
) -> RowFindings:
    rows = index.read_part(table, part, None if sampler else [FILE_COLUMN, ROW_COLUMN, *checker.columns_needed()])
    if sampler:
        sampler.add(part, rows)
    files, lines = rows[FILE_COLUMN], rows[ROW_COLUMN]
    found, reasons = checker.check(rows, lambda row: index.place(files[row].as_py(), lines[row].as_py()))
    if reasons:
        is_rejected = np.isin(np.arange(len(rows)), list(reasons))
        mask_file(findings, part).write_bytes(np.packbits(is_rejected).tobytes())
        with (findings / _FRAGMENTS / part.path).open_write() as stream:
            write_fragment(stream, _rejected_rows(table, index, part, reasons))
    return found


def _names(index: TableIndex) -> list[str]:
    return [feature.name for feature in index.features]


def _rejected_rows(
    table: Location, index: TableIndex, part: Part, reasons: Mapping[int, Sequence[str]]
) -> Iterator[RejectedRow]:
    rows, positions = index.read_part(table, part), sorted(reasons)
    files, lines = rows[FILE_COLUMN].to_numpy(), rows[ROW_COLUMN].to_numpy()
    for at, cells in zip(positions, cells_as_text(rows, _names(index), positions), strict=True):
        yield RejectedRow(part.split, index.sources[files[at]].name, lines[at], reasons[at], cells)


def _unreadable_rows(table: Location, index: TableIndex) -> Iterator[RejectedRow]:
    names = _names(index)
    for file in index.unreadable_files:
        with (table / file).local_copy() as path, path.open("rb") as lines:
            for row in map(json.loads, lines):
                cells = [row["values"].pop(name, None) for name in names]
                # A line that could not be split into the columns has its text under some other key.
                reasons = [*row["reasons"], *(f"{key}: {text}" for key, text in row["values"].items())]
                yield RejectedRow(row["split"], row["file"], row["row"], reasons, cells)
