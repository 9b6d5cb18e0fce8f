"""The second pass over the rows: parsing a batch into a table of the features, and listing its bad rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.columns.cells import cell_text
from shapeline.components.lib.columns.nested import Nested
from shapeline.components.lib.columns.numbers import EXACT_IN_FLOAT64
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.faults import EXAMPLES_KEPT, Fault, FaultExample, Place, merge_faults
from shapeline.components.lib.sources.batch import BadRow, Batch
from shapeline.components.lib.sources.source import Partition

from .joining import place_of
from .survey import FileGroup


@dataclass(frozen=True)
class Converted:
    table: pa.Table
    """Without the bad rows."""
    rows: np.ndarray
    """The number of each row of the table, which `place` turns into its file and line."""
    with_bad_rows: pa.Table
    """The table with the rows that have an invalid cell still in it. Those cells hold nothing of use."""
    all_rows: np.ndarray
    """The numbers of the rows of `with_bad_rows`."""
    bad_rows: list[BadRow]
    """In order. A row is there once for each of its problems."""
    absent: Sequence[str]
    """The features that the batch's file lacks."""
    as_read: Batch
    """The batch that these rows came from."""
    partitions: Sequence[Partition]

    def place(self, row: int) -> Place:
        return place_of(row, self.partitions)

    @cached_property
    def faults(self) -> list[Fault]:
        """The bad rows, grouped by column and reason."""
        groups: dict[tuple[str | None, str], list[BadRow]] = {}
        for bad in self.bad_rows:
            groups.setdefault((bad.column, bad.reason), []).append(bad)
        return [
            Fault(
                column=column,
                reason=reason,
                problem=group[0].problem,
                expected=group[0].expected,
                fix=group[0].fix,
                rows=len(group),
                examples=[FaultExample(place=self.place(bad.row), found=bad.found) for bad in group[:EXAMPLES_KEPT]],
            )
            for (column, reason), group in groups.items()
        ]


def parse_batch(
    batch: Batch, group: FileGroup, check_lengths: bool, has_fixed_features: bool
) -> tuple[pa.Table, list[BadRow]]:
    """Give a table of all of the batch's rows, and a BadRow for each invalid cell."""
    columns, bad_rows, stacked = {}, [], _parse_stacked(batch, group)
    cells_of: dict[int, dict[str, str]] = {}
    for parser in group.parsers:
        name = parser.feature.name
        if name in stacked:
            columns[name] = stacked[name]
            continue
        column = group.column_of.get(name)
        columns[name], invalid = parser.parse(
            batch.columns[column] if column in batch.columns else pa.nulls(len(batch.rows)),
            is_raw=column in batch.raw,
            is_wrapped=column in batch.wrapped,
            check_lengths=check_lengths,
        )
        for index, (each, found) in invalid.items():
            fix, cells = each.model_fix if has_fixed_features else each.fix, cells_of.setdefault(index, {})
            row = int(batch.rows[index])
            bad_rows.append(BadRow(row, each.reason, each.problem, each.expected, found, fix, name, cells))
    for parser in group.parsers if cells_of else ():
        if (column := group.column_of.get(parser.feature.name)) in batch.columns:
            as_written = batch.columns[column].take(list(cells_of)).to_pylist()
            for cells, cell in zip(cells_of.values(), as_written, strict=True):
                cells[parser.feature.name] = cell_text(cell) or ""
    return pa.table(columns), bad_rows


def _parse_stacked(batch: Batch, group: FileGroup) -> dict[str, pa.Array]:
    """Parse short columns of one form many at a time. A stack that has an invalid cell is left out."""
    parsers, columns, forms = {}, {}, {}
    for parser in group.parsers:
        name = parser.feature.name
        column = group.column_of.get(name, "")
        if not parser.feature.shape and column in batch.columns and column not in batch.wrapped:
            parsers[name], columns[name] = parser, batch.columns[column]
            forms[name] = parser.form, arrow.type_key(columns[name].type), column in batch.raw
    parsed, rows = {}, len(batch.rows)
    for names in arrow.blocks(forms, rows):
        parser, is_raw = parsers[names[0]], group.column_of[names[0]] in batch.raw
        stack = pa.concat_arrays([columns[name] for name in names])
        values, invalid = parser.parse(stack, is_raw=is_raw, is_wrapped=False, check_lengths=True)
        if not invalid:
            parsed.update({name: values.slice(number * rows, rows) for number, name in enumerate(names)})
    return parsed


def whole_tables(batches: Iterable[Converted], rows: int) -> Iterator[pa.Table]:
    """Give tables up to the first bad row, and then read on to raise all of the faults at once."""
    faults: list[Fault] = []
    for converted in batches:
        faults = merge_faults([*faults, *converted.faults])
        if not faults and converted.table.num_rows:
            yield converted.table
    raise_faults(faults, rows)


def raise_faults(faults: Sequence[Fault], rows: int) -> None:
    if faults:
        raise DataError("\n".join(fault.describe(rows) for fault in faults))


def with_flag(features: Iterable[Feature], flag: str, names: Iterable[str]) -> list[Feature]:
    """Set a flag, such as `has_missing`, on the named features, and clear it on the others."""
    names = set(names)
    return [feature.model_copy(update={flag: feature.name in names}) for feature in features]


def columns_with_missing(table: pa.Table) -> list[str]:
    return [name for name, column in zip(table.column_names, table.columns, strict=True) if column.null_count]


def columns_with_long_integers(table: pa.Table) -> list[str]:
    def is_long(values: pa.Array) -> bool:
        if values.type not in (pa.int64(), pa.uint64()):
            return False
        return any(abs(extreme or 0) > EXACT_IN_FLOAT64 for extreme in pc.min_max(values).as_py().values())

    columns = zip(table.column_names, table.columns, strict=True)
    return [name for name, column in columns if any(is_long(Nested.of(chunk).leaves) for chunk in column.chunks)]
