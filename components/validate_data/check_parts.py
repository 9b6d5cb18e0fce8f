"""Checking every row, a part at a time."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from shapeline.components.lib.artifacts.findings import mask_file
from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.checks.expectations import Constraints, Expectations
from shapeline.components.lib.checks.row_checks import Column, check_column, needs_checking
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.faults import Fault, Place, merge_faults
from shapeline.components.lib.core.storage import Location

from . import rejected
from .settings import ValidationSettings


class _PartResult(BaseModel):
    rows: int
    rejected: int
    faults: list[Fault]
    tolerated: list[Fault]


@dataclass(frozen=True)
class RowFindings:
    """What is wrong in single rows, including those that ingest could not read."""

    rejected: dict[str, int]
    faults: list[Fault]
    tolerated: list[Fault]
    """Faults that only warn: their rows are kept."""


def check_rows(
    table: Location, index: TableIndex, expectations: Expectations, findings: Location, settings: ValidationSettings
) -> RowFindings:
    """Check the rows, and write which were rejected and why."""
    parts = [part for part in index.parts if part.rows]
    enforce = settings.on_anomaly == "fail"
    constraints = expectations.row_constraints()
    work = functools.partial(_check_part, table, index, expectations.contract, constraints, enforce, findings)
    results = map_pieces("checking rows", work, parts, _PartResult, findings, settings.beam)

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
    )


def _passed_in_blocks(
    rows: pa.Table, features: Sequence[Feature], contract: Contract, constraints: Mapping[str, Constraints]
) -> set[str]:
    """Check columns of single values that have the same rules end to end, and name those of the blocks that pass."""
    inputs = {
        each.name: each for each in features if not each.shape and each.name not in (*contract.labels, contract.weight)
    }
    forms = {name: (each.dtype, each.kind, constraints.get(name, Constraints())) for name, each in inputs.items()}
    passed = set()
    for names in arrow.blocks(forms, rows.num_rows):
        block = Column(inputs[names[0]], pa.concat_arrays([arrow.whole(rows[name]) for name in names]))
        if not any(check_column(block, contract, forms[names[0]][2], enforce=True)):
            passed.update(names)
    return passed


def _check_part(
    table: Location,
    index: TableIndex,
    contract: Contract,
    constraints: Mapping[str, Constraints],
    enforce: bool,
    findings: Location,
    part: Part,
) -> _PartResult:
    constraints_of = {feature: constraints.get(feature.name, Constraints()) for feature in contract.features}
    features = [feature for feature in constraints_of if needs_checking(feature, contract, constraints_of[feature])]
    rows = index.read_part(table, part, [FILE_COLUMN, ROW_COLUMN, *(feature.name for feature in features)])
    result = _PartResult(rows=rows.num_rows, rejected=0, faults=[], tolerated=[])
    reasons: dict[int, list[str]] = defaultdict(list)

    def place(row: int) -> Place:
        return index.place(rows[FILE_COLUMN][row].as_py(), rows[ROW_COLUMN][row].as_py())

    passed = _passed_in_blocks(rows, features, contract, constraints)
    for feature in (feature for feature in features if feature.name not in passed):
        column = Column(feature, arrow.whole(rows[feature.name]))
        for violation in check_column(column, contract, constraints_of[feature], enforce):
            fault = violation.as_fault(feature.name, place)
            if not violation.rejects:
                result.tolerated.append(fault)
                continue
            result.faults.append(fault)
            for row in np.flatnonzero(violation.rows).tolist():
                reasons[row].append(violation.reason(feature.name))

    if reasons:
        mask = np.zeros(rows.num_rows, bool)
        mask[list(reasons)] = True
        mask_file(findings, part).write_bytes(np.packbits(mask).tobytes())
        rejected.write_fragment(findings, table, index, part, reasons)
        result.rejected = len(reasons)
    return result
