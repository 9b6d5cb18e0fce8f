"""Parsed batches kept between ingest's passes, so that a file is parsed once and any worker can carry on with it."""

import pyarrow as pa
from pydantic import TypeAdapter

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.reader import BadRow, Batch
from shapeline.components.lib.reading.cells.distinct import is_text

_Details = TypeAdapter(tuple[list[str], frozenset[str], frozenset[str], list[BadRow]])


def stage(batch: Batch, file: Location) -> None:
    details = _Details.dump_json(
        (list(batch.columns), frozenset(batch.written), frozenset(batch.wrapped), batch.bad_rows)
    )
    columns = [pa.array(batch.rows, pa.int64()), *batch.columns.values()]
    content = pa.record_batch(columns, list(map(str, range(len(columns)))), metadata={"details": details})
    # Numbers and images gain little, and take long.
    options = pa.ipc.IpcWriteOptions(
        compression="lz4" if any(is_text(column.type) for column in columns) else None, use_threads=False
    )
    with file.open_write() as sink, pa.ipc.new_stream(sink, content.schema, options=options) as writer:
        writer.write_batch(content)


def restore(file: Location) -> Batch:
    stream = pa.ipc.open_stream(file.read_bytes(), options=pa.ipc.IpcReadOptions(use_threads=False))
    content = stream.read_next_batch()
    names, written, wrapped, bad_rows = _Details.validate_json(content.schema.metadata[b"details"])
    columns = dict(zip(names, content.columns[1:], strict=True))
    return Batch(columns, content.column(0).to_numpy(), written=written, wrapped=wrapped, bad_rows=bad_rows)


def stage_table(table: pa.Table, file: Location) -> None:
    with file.open_write() as sink, pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def restore_table(file: Location) -> pa.Table:
    return pa.ipc.open_stream(file.read_bytes(), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
