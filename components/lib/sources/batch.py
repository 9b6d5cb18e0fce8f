"""A batch: consecutive rows as a source gives them, before their types are inferred."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from shapeline.components.lib.columns.cells import is_text
from shapeline.components.lib.columns.nested import Nested
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.storage import Location

BATCH_ROWS = 96_000
BATCH_BYTES = 32 << 20
"""A batch stays within about this many rows and bytes, which bounds the memory of every data step."""


@dataclass(frozen=True)
class BadRow:
    """A row that could not be read. `reason`, `problem`, `expected` and `fix` are those of `core.faults.Fault`."""

    row: int
    reason: str
    problem: str
    expected: str
    found: str
    fix: str
    column: str | None = None
    values: dict[str, str] = field(default_factory=dict)


@dataclass
class Batch:
    """A column is an array of numbers, booleans, strings, bytes or timestamps, inside one `pa.list_` per dimension.

    Null is missing. Batches may differ in their columns and types. `arrays.arrow_batch` makes one of any Arrow data.
    """

    columns: dict[str, pa.Array]
    rows: np.ndarray
    """int64: each row's number in its partition, from 1."""
    raw: frozenset[str] = frozenset()
    """The columns of text as a CSV holds it, still to be parsed as numbers, dates, lists or strings."""
    typed_rows: dict[str, np.ndarray] = field(default_factory=dict)
    """By raw column: those of `rows` whose cell was a number, a boolean or a date until it was made text."""
    wrapped: frozenset[str] = frozenset()
    """The columns of a format that puts even a scalar in a list, as tf.Example does."""
    kept: dict[str, pa.Array] = field(default_factory=dict)
    """The columns of `ReadOptions.keep`, unchanged. A source fills in only those that it changed in `columns`."""
    bad_rows: list[BadRow] = field(default_factory=list)
    """The rows that are not in `columns`."""
    skipped: dict[str, int] = field(default_factory=dict)
    """How many lines held no row, by what they were: `{"empty row": 2}`."""
    notes: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """By a key that names the column and the cause, so that each is said once."""

    @property
    def row_count(self) -> int:
        return len(self.rows) + len(self.bad_rows)

    def was_typed(self, name: str) -> np.ndarray:
        if name not in self.typed_rows:
            return np.zeros(len(self.rows), bool)
        return np.isin(self.rows, self.typed_rows[name])

    def unwrapped(self, name: str) -> pa.Array:
        """Give a column without the list that tf.Example puts around each scalar."""
        column = self.columns[name]
        if name in self.wrapped and (nested := Nested.of(column)).rank == 1 and (nested.lengths[0] <= 1).all():
            return nested.reshaped((), nested.present).leaves
        return column

    def renumbered(self, offset: int) -> "Batch":
        return replace(
            self,
            rows=self.rows + offset,
            typed_rows={name: rows + offset for name, rows in self.typed_rows.items()},
            bad_rows=[replace(bad, row=bad.row + offset) for bad in self.bad_rows],
        )


def split_batch(batch: Batch, most_rows: int) -> list[Batch]:
    """Cut a batch into equal parts. Each gets the bad rows that lie among its own."""
    count = -(-len(batch.rows) // most_rows)
    if count < 2:
        return [batch]
    bounds = np.linspace(0, len(batch.rows), count + 1).astype(int)
    bad_parts = np.searchsorted(batch.rows[bounds[1:-1]], [bad.row for bad in batch.bad_rows])
    return [
        replace(
            batch,
            columns={name: _slice(column, start, end) for name, column in batch.columns.items()},
            rows=batch.rows[start:end],
            kept={name: column[start:end] for name, column in batch.kept.items()},
            bad_rows=[batch.bad_rows[index] for index in np.flatnonzero(bad_parts == number)],
            skipped={} if start else batch.skipped,
        )
        for number, (start, end) in enumerate(pairwise(bounds))
    ]


def _slice(column: pa.Array, start: int, end: int) -> pa.Array:
    """A slice would keep all of a dictionary, each cell of which would be parsed."""
    part = column[start:end]
    return part.dictionary_decode() if pa.types.is_dictionary(part.type) and len(part.dictionary) > len(part) else part


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate batches of the same columns and types, without their notes."""
    typed = {name for batch in batches for name in batch.typed_rows}
    return Batch(
        columns=_concat_columns([batch.columns for batch in batches]),
        rows=np.concatenate([batch.rows for batch in batches]),
        raw=batches[0].raw,
        typed_rows={
            name: np.concatenate([batch.typed_rows[name] for batch in batches if name in batch.typed_rows])
            for name in typed
        },
        wrapped=batches[0].wrapped,
        kept=_concat_columns([batch.kept for batch in batches]),
        bad_rows=[bad for batch in batches for bad in batch.bad_rows],
    )


def _concat_columns(tables: Sequence[Mapping[str, pa.Array]]) -> dict[str, pa.Array]:
    columns = {}
    for name in tables[0]:
        parts = [table[name] for table in tables]
        # A file in which a column is all blank may give it no type.
        shared = next((part.type for part in parts if not pa.types.is_null(part.type)), pa.null())
        columns[name] = pa.concat_arrays(
            [each if each.type == shared else pa.nulls(len(each), shared) for each in parts]
        )
    return columns


_Details = TypeAdapter(tuple[list[str], frozenset[str], frozenset[str], list[BadRow]])


def save_table(table: pa.Table, file: Location, compression: str | None = None) -> None:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with file.open_write() as sink, pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)


def load_table(file: Location) -> pa.Table:
    return pa.ipc.open_stream(file.read_bytes(), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def save_batch(batch: Batch, file: Location) -> None:
    """Save what parsing needs of a batch, so that a file is read once and any worker can carry on with it."""
    details = _Details.dump_json((list(batch.columns), batch.raw, batch.wrapped, batch.bad_rows))
    columns = [pa.array(batch.rows, pa.int64()), *batch.columns.values()]
    table = pa.table(columns, list(map(str, range(len(columns)))), metadata={"details": details})
    # Numbers and images gain little from compression, which takes long.
    save_table(table, file, "lz4" if any(is_text(column.type) for column in columns) else None)


def load_batch(file: Location) -> Batch:
    table = load_table(file)
    names, raw, wrapped, bad_rows = _Details.validate_json(table.schema.metadata[b"details"])
    rows, *columns = map(arrow.whole, table.columns)
    return Batch(dict(zip(names, columns, strict=True)), rows.to_numpy(), raw, wrapped=wrapped, bad_rows=bad_rows)
