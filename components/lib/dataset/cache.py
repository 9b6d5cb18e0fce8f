"""Batches and tables on disk between passes, so that a file is read once and any worker can carry on with it."""

import pyarrow as pa
from pydantic import TypeAdapter

from shapeline.components.lib.columns.cells import is_text
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.batch import BadRow, Batch

_Details = TypeAdapter(tuple[list[str], frozenset[str], frozenset[str], list[BadRow]])


def save_table(table: pa.Table, file: Location, compression: str | None = None) -> None:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with file.open_write() as sink, pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)


def load_table(file: Location) -> pa.Table:
    return pa.ipc.open_stream(file.read_bytes(), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def save_batch(batch: Batch, file: Location) -> None:
    """Save what parsing needs of a batch."""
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
