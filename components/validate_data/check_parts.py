"""Checking every row, a part at a time."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from shapeline.components.lib.artifacts.findings import mask_file
from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.checks.bad_rows import RowChecker
from shapeline.components.lib.checks.date_ranges import Span, as_days, date_columns, date_spans
from shapeline.components.lib.checks.sample import TableSampler
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location

from . import rejected


class _PartResult(BaseModel):
    rows: int
    rejected: int
    faults: list[Fault]
    tolerated: list[Fault]
    dates: dict[str, Span]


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
    """Check the rows, write which were rejected and why, and hand them all to the sampler if there is one."""
    parts = [part for part in index.parts if part.rows]
    work = functools.partial(_check_part, table, index, checker, sampler, findings)
    results = map_pieces("checking rows", work, parts, _PartResult, findings, beam)

    rows_rejected = {}
    for split, rows_read in index.rows_read.items():
        own = [result for part, result in zip(parts, results, strict=True) if part.split == split]
        unreadable = index.unreadable_rows.get(split, 0)
        rows_rejected[split] = unreadable + sum(result.rejected for result in own)
        if (seen := unreadable + sum(result.rows for result in own)) != rows_read:
            raise DataError(
                f"The rows of the {split} split do not add up.",
                expected=f"{rows_read:,} rows, as ingest read",
                found=f"{seen:,}",
                fix=f"{table} has changed since it was written: run ingest again",
            )
    if any(rows_rejected.values()):
        rejected.assemble(findings, table, index, [p for p, r in zip(parts, results, strict=True) if r.rejected])
    return RowFindings(
        rows_rejected,
        merge_faults([*index.faults, *(fault for result in results for fault in result.faults)]),
        merge_faults(fault for result in results for fault in result.tolerated),
        _date_ranges(parts, results),
    )


def _check_part(
    table: Location,
    index: TableIndex,
    checker: RowChecker,
    sampler: TableSampler | None,
    findings: Location,
    part: Part,
) -> _PartResult:
    dates = date_columns(checker.contract)
    names = dict.fromkeys([FILE_COLUMN, ROW_COLUMN, *(feature.name for feature in checker.features_to_check()), *dates])
    rows = index.read_part(table, part, None if sampler else list(names))
    if sampler:
        sampler.add(part, rows)
    found = checker.check(rows, lambda row: index.place(rows[FILE_COLUMN][row].as_py(), rows[ROW_COLUMN][row].as_py()))
    if found.reasons:
        mask = np.zeros(rows.num_rows, bool)
        mask[list(found.reasons)] = True
        mask_file(findings, part).write_bytes(np.packbits(mask).tobytes())
        rejected.write_fragment(findings, table, index, part, found.reasons)
    return _PartResult(
        rows=rows.num_rows,
        rejected=len(found.reasons),
        faults=found.faults,
        tolerated=found.tolerated,
        dates=date_spans(rows, dates),
    )


def _date_ranges(parts: Sequence[Part], results: Sequence[_PartResult]) -> dict[str, dict[str, tuple[str, str]]]:
    spans: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for part, result in zip(parts, results, strict=True):
        for name, span in result.dates.items():
            spans[name][part.split].append(span)
    return {name: {split: as_days(own[split]) for split in SPLITS if split in own} for name, own in spans.items()}
