"""Checking every row of a table, a part at a time, and writing the masks and rejected.csv."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from shapeline.components.lib.artifacts.findings import mask_file
from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.checks.date_ranges import DateRange, date_columns, date_ranges, first_and_last_day
from shapeline.components.lib.checks.rejected import RejectedRow, cells_as_text, join_fragments, write_fragment
from shapeline.components.lib.checks.rows import RowChecker
from shapeline.components.lib.checks.sample import TableSampler
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location

_FRAGMENTS = ".rejected"


class _PartResult(BaseModel):
    rows: int
    rejected: int
    faults: list[Fault]
    tolerated: list[Fault]
    dates: dict[str, DateRange]


@dataclass(frozen=True)
class RowFindings:
    """What is wrong in single rows, including those that ingest could not read."""

    rejected: dict[str, int]
    faults: list[Fault]
    tolerated: list[Fault]
    """Faults that only warn: their rows are kept."""
    date_ranges: dict[str, dict[str, tuple[str, str]]]


def check_rows(
    table: Location,
    index: TableIndex,
    checker: RowChecker,
    sampler: TableSampler | None,
    findings: Location,
    beam: BeamSettings,
) -> RowFindings:
    """Check the rows, write which were rejected and why, and feed the sampler if there is one."""
    parts = [part for part in index.parts if part.rows]
    work = functools.partial(_check_part, table, index, checker, sampler, findings)
    results = map_pieces("checking rows", work, parts, _PartResult, findings, beam)

    rejected = {}
    for split, rows_read in index.rows_read.items():
        own = [result for part, result in zip(parts, results, strict=True) if part.split == split]
        unreadable = index.unreadable_rows.get(split, 0)
        rejected[split] = unreadable + sum(result.rejected for result in own)
        if (checked := unreadable + sum(result.rows for result in own)) != rows_read:
            raise DataError(
                f"The rows of the {split} split do not add up.",
                expected=f"{rows_read:,} rows, as ingest read",
                found=f"{checked:,}",
                fix=f"{table} has changed since it was written: run ingest again",
            )
    if any(rejected.values()):
        with (findings / _FRAGMENTS / "unreadable").open_write() as stream:
            write_fragment(stream, _unreadable_rows(table, index))
        paths = ["unreadable", *(part.path for part, result in zip(parts, results, strict=True) if result.rejected)]
        join_fragments(findings, _names(index), (findings / _FRAGMENTS / path for path in paths))
        (findings / _FRAGMENTS).remove()
    return RowFindings(
        rejected,
        merge_faults([*index.faults, *(fault for result in results for fault in result.faults)]),
        merge_faults(fault for result in results for fault in result.tolerated),
        _days_by_split(parts, results),
    )


def _check_part(
    table: Location,
    index: TableIndex,
    checker: RowChecker,
    sampler: TableSampler | None,
    findings: Location,
    part: Part,
) -> _PartResult:
    needed = [FILE_COLUMN, ROW_COLUMN, *(each.name for each in checker.features_to_check())]
    needed += date_columns(checker.contract)
    rows = index.read_part(table, part, None if sampler else list(dict.fromkeys(needed)))
    if sampler:
        sampler.add(part, rows)
    bad = checker.check(rows, lambda row: index.place(rows[FILE_COLUMN][row].as_py(), rows[ROW_COLUMN][row].as_py()))
    if bad.reasons:
        mask = np.zeros(rows.num_rows, bool)
        mask[list(bad.reasons)] = True
        mask_file(findings, part).write_bytes(np.packbits(mask).tobytes())
        with (findings / _FRAGMENTS / part.path).open_write() as stream:
            write_fragment(stream, _rejected_rows(table, index, part, bad.reasons))
    dates = date_ranges(rows, checker.contract)
    return _PartResult(
        rows=len(rows), rejected=len(bad.reasons), faults=bad.faults, tolerated=bad.tolerated, dates=dates
    )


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


def _days_by_split(parts: Sequence[Part], results: Sequence[_PartResult]) -> dict[str, dict[str, tuple[str, str]]]:
    ranges: dict[str, dict[str, list[DateRange]]] = defaultdict(lambda: defaultdict(list))
    for part, result in zip(parts, results, strict=True):
        for name, date_range in result.dates.items():
            ranges[name][part.split].append(date_range)
    return {
        name: {split: first_and_last_day(by_split[split]) for split in SPLITS if split in by_split}
        for name, by_split in ranges.items()
    }
