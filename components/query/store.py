"""Streaming a query's rows into files, so that memory does not grow with their number."""

import hashlib
from collections.abc import Iterable, Iterator

import pyarrow as pa
from sqlalchemy import CursorResult

from shapeline.components.lib.artifacts.query_result import JSON, PARSE_AS, QueryPart, QueryResult
from shapeline.components.lib.columns.names import distinct_names
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.storage import Location, shown_name
from shapeline.components.lib.core.wording import counted
from shapeline.components.lib.sources.batch import BATCH_BYTES, BATCH_ROWS, save_table

from .columns import to_column
from .database import Database
from .statement import has_order_by, read_statement

_FIRST_FETCH_ROWS = 64
_MAX_FETCH_ROWS = 8000
_FETCH_BYTES = 4 << 20
"""As Arrow holds them. Python's objects take several times as much."""


def store_rows(file: Location, database_url: str, folder: Location) -> QueryResult:
    """Run the query in a file. The index is written last, so a folder that has one has every row."""
    name, statement, query_sha256 = shown_name(file), read_statement(file), file.sha256()
    parts, hashes = [], []
    has_json: set[str] = set()
    has_values: set[str] = set()
    with Database(database_url).stream(statement, name) as result:
        names, notes = distinct_names(list(result.keys()), name)
        for number, table in enumerate(_joined(_fetched(result, names))):
            parts.append(QueryPart(file=f"{number:06}.arrow", rows=len(table)))
            save_table(table, folder / parts[-1].file, "lz4")
            hashes.append((folder / parts[-1].file).sha256())
            has_json.update(field.name for field in table.schema if field.metadata == {PARSE_AS: JSON})
            has_values.update(field.name for field in table.schema if field.type != pa.null())
    stored = QueryResult(
        query=file.uri,
        name=name,
        query_sha256=query_sha256,
        sha256=hashlib.sha256("".join(f"{each}\n" for each in hashes).encode()).hexdigest(),
        parts=parts,
        is_ordered=has_order_by(statement),
        notes=notes,
        json_columns=sorted(has_json),
        null_columns=sorted(set(names) - has_values),
    )
    stored.write(folder)
    progress.detail(f"{name} gave {counted(stored.rows, 'row')}.")
    return stored


def _fetched(result: CursorResult, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Fetch a few rows at first, since nothing tells how large they are."""
    count, fields = _FIRST_FETCH_ROWS, [pa.field(name, pa.null()) for name in names]
    while rows := result.fetchmany(count):
        arrays = []
        for place, column in enumerate(map(to_column, zip(*rows, strict=True))):
            # A stretch of NULLs keeps the type of the rows before it.
            if column.values.type == pa.null():
                arrays.append(pa.nulls(len(rows), fields[place].type))
            else:
                fields[place] = column.field(names[place])
                arrays.append(column.values)
        batch = pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))
        yield batch
        count = max(1, min(4 * count, _MAX_FETCH_ROWS, _FETCH_BYTES * len(rows) // max(batch.nbytes, 1)))


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join consecutive batches of the same types, up to the size that the data steps work in."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        is_full = rows + len(batch) > BATCH_ROWS or size + batch.nbytes > BATCH_BYTES
        if waiting and (is_full or not batch.schema.equals(waiting[0].schema, check_metadata=True)):
            yield pa.Table.from_batches(waiting).combine_chunks()
            waiting, rows, size = [], 0, 0
        waiting.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
    if waiting:
        yield pa.Table.from_batches(waiting).combine_chunks()
