"""The live rows of a Delta table, as the deltalake library's own engine reads them, oldest first."""

import ctypes
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core import limits
from shapeline.components.lib.core.storage import shown_name
from shapeline.components.lib.core.wording import listed

from .batch import BATCH_BYTES, BATCH_ROWS, Batch
from .delta_log import LiveFile, Snapshot, library_errors, opened_part
from .formats.parquet import bounded_tables, count_rows, typed_batch
from .options import ReadOptions
from .source import Partition, Reader

_SCAN_ROWS = 8192
_USUAL_COMPRESSION = 8


@dataclass(frozen=True)
class DeltaReader(Reader):
    snapshot: Snapshot
    options: ReadOptions

    def read(self, span: None) -> Iterator[Batch]:
        # The engine gives the newest commit first, and each scan replays the log. So the rows wait on disk.
        with tempfile.TemporaryFile(prefix="shapeline-") as spool:
            if not (lengths := self._scan_to(spool)):
                return
            row = 1
            for table in bounded_tables(self._oldest_first(pa.ipc.open_file(spool), lengths), BATCH_ROWS, BATCH_BYTES):
                named = zip(table.column_names, table.columns, strict=True)
                columns = {name: column for name, column in named if name not in self.snapshot.variant_columns}
                yield typed_batch(columns, np.arange(row, row + table.num_rows), self.options.keep)
                row += table.num_rows

    @property
    def _groups(self) -> list[list[LiveFile]]:
        """The engine reads files in order, but those that have deletion vectors at the same time as the others."""
        plain = [file for file in self.snapshot.live if not file.deletion_vector]
        with_vectors = [file for file in self.snapshot.live if file.deletion_vector]
        return [group for group in (plain, with_vectors) if group]

    def _scan_to(self, spool: IO[bytes]) -> list[int]:
        """Write the rows as an Arrow file, and give the lengths of its batches."""
        parts = (part for group in self._groups for part in self._scan(group))
        if (first := next(parts, None)) is None:
            return []
        limits.check_columns(first.num_columns, self.partition.name)
        lengths = [first.num_rows]
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_file(spool, first.schema, options=options) as writer:
            writer.write_batch(first)
            for part in parts:
                writer.write_batch(part)
                lengths.append(part.num_rows)
        return lengths

    def _scan(self, files: list[LiveFile]) -> Iterator[pa.RecordBatch]:
        from arro3.core import DataType
        from deltalake import QueryBuilder

        snapshot = self.snapshot
        row_bytes = max((file.size / file.rows for file in files if file.rows), default=1)
        batch_rows = min(_SCAN_ROWS, 1 + int(BATCH_BYTES / _USUAL_COMPRESSION / row_bytes))
        # With one partition, the files are read one after another.
        settings = {"datafusion.execution.target_partitions": "1", "datafusion.execution.batch_size": str(batch_rows)}
        with opened_part(snapshot, files) as table, library_errors(snapshot.folder):
            # The engine gives text as views, which pyarrow 10 lacks.
            declared = DataType.struct([field.to_arrow() for field in table.schema().fields])
            for part in QueryBuilder(settings).register("delta", table).execute("SELECT * FROM delta"):
                yield pa.RecordBatch.from_struct_array(_to_pyarrow(part.to_struct_array().cast(declared)))

    def _oldest_first(self, spool: pa.RecordBatchFileReader, lengths: list[int]) -> Iterator[pa.RecordBatch]:
        """Give the scan's batches, none of which spans two files, in the order of their files' ages."""
        files = [file for group in self._groups for file in group]
        file_ends = np.cumsum([self._live_rows(file) for file in files])
        file_of = np.searchsorted(file_ends[:-1], np.cumsum(lengths)).tolist()
        return map(spool.get_batch, sorted(range(len(lengths)), key=lambda index: files[file_of[index]].age))

    def _live_rows(self, file: LiveFile) -> int:
        return (count_rows(self.snapshot.folder / file.path) if file.rows is None else file.rows) - file.deleted


def _to_pyarrow(array: Any) -> pa.Array:
    """Take an array of another Arrow library without a copy. `pa.array` does so only from pyarrow 14 on."""
    address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    schema, values = array.__arrow_c_array__()
    return pa.Array._import_from_c(address_in(values, b"arrow_array"), address_in(schema, b"arrow_schema"))


def open_table(snapshot: Snapshot, options: ReadOptions) -> DeltaReader:
    notes = [f"read version {snapshot.version} of this Delta table."]
    if variants := snapshot.variant_columns:
        notes.append(f"skipped {listed(variants)}, of the type VARIANT. Store the fields that matter as columns.")
    partition = Partition(shown_name(snapshot.folder), notes=tuple(notes), folder=snapshot.folder, is_ordered=False)
    return DeltaReader(partition, snapshot, options)
