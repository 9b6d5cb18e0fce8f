"""Joining the batches of small files. A batch costs every later step a fixed time for each column."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from .base.reader import BATCH_BYTES, BATCH_ROWS, FILE_STEP, Batch, FileSpan, Reader
from .pictures.paths import image_cells


@dataclass(frozen=True)
class FileBatch:
    file: int
    reader: Reader
    batch: Batch

    @functools.cached_property
    def arrays(self) -> dict[tuple[int, str], pa.Array]:
        groups = enumerate([self.batch.columns, self.batch.vector_fields, self.batch.kept])
        return {(group, name): array for group, own in groups for name, array in own.items()}

    @functools.cached_property
    def layout(self) -> object:
        """What files must share to be joined, apart from their columns' types."""
        batch, reader = self.batch, self.reader
        return list(self.arrays), batch.written, batch.wrapped, batch.untyped, batch.known, type(reader), reader.decimal

    @property
    def names_pictures(self) -> bool:
        """Such a file stands for far more than its size, and its paths start from its own folder."""
        return any(isinstance(cell, str) for cells in image_cells(self.batch, self.reader).values() for cell in cells)


class JoinedFiles(Reader[None]):
    """Small files of one layout, read as one."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        first = readers[0]
        super().__init__(first.name, first.options)
        self.readers = readers
        self.decimal, self.may_omit_columns, self.as_trained = first.decimal, first.may_omit_columns, first.as_trained
        self.image_columns, self.kept_columns = first.image_columns, first.kept_columns

    def read(self, span: None) -> Iterator[Batch]:
        for run in runs_of_like_files(self.readers, (FileSpan(file, None) for file in range(len(self.readers)))):
            yield joined(run, first_file=0)


class _Run:
    def __init__(self) -> None:
        self.files: list[FileBatch] = []
        self._types: dict[tuple[int, str], pa.DataType] = {}
        self._rows = self._bytes = 0

    def take(self, file: FileBatch) -> bool:
        """Add a file if it is like the others and there is room."""
        arrays = file.arrays
        types = {key: array.type for key, array in arrays.items() if not pa.types.is_null(array.type)}
        rows = self._rows + len(file.batch.rows) + len(file.batch.bad_rows)
        size = self._bytes + sum(array.get_total_buffer_size() for array in arrays.values())
        if self.files:
            is_alike = file.layout == self.files[0].layout and types | self._types == self._types | types
            if not is_alike or rows > BATCH_ROWS or size > BATCH_BYTES:
                return False
        self.files.append(file)
        self._types, self._rows, self._bytes = self._types | types, rows, size
        return True


def runs_of_like_files(readers: Sequence[Reader], spans: Iterable[FileSpan]) -> Iterator[list[FileBatch]]:
    """Give the batches in order, in runs that can be joined. Only a batch that is all of its file has company."""
    run = _Run()
    for file, span in spans:
        reader = readers[file]
        batches = (FileBatch(file, reader, batch) for batch in reader.read(span))
        first = list(itertools.islice(batches, 2 if reader.is_small else 1))
        may_join = reader.is_small and len(first) == 1 and not first[0].names_pictures
        if not first or (may_join and run.take(first[0])):
            continue
        if run.files:
            yield run.files
        run = _Run()
        if may_join:
            run.take(first[0])
            continue
        while first:
            yield [first.pop(0)]
        yield from ([batch] for batch in batches)
    if run.files:
        yield run.files


def joined(run: Sequence[FileBatch], first_file: int) -> Batch:
    """Join the rows of some files, and leave their notes behind."""
    if [each.file for each in run] == [first_file]:
        return run[0].batch
    batches = [_renumbered(each.batch, (each.file - first_file) * FILE_STEP) for each in run]
    typed = {name for batch in batches for name in batch.typed_rows}
    return replace(
        batches[0],
        columns=_joined_columns([batch.columns for batch in batches]),
        vector_fields=_joined_columns([batch.vector_fields for batch in batches]),
        kept=_joined_columns([batch.kept for batch in batches]),
        rows=np.concatenate([batch.rows for batch in batches]),
        typed_rows={
            name: np.concatenate([batch.typed_rows[name] for batch in batches if name in batch.typed_rows])
            for name in typed
        },
        bad_rows=[bad for batch in batches for bad in batch.bad_rows],
        skipped={},
        notes=[],
    )


def _renumbered(batch: Batch, start: int) -> Batch:
    return replace(
        batch,
        rows=batch.rows + start,
        typed_rows={name: np.asarray(rows, np.int64) + start for name, rows in batch.typed_rows.items()},
        bad_rows=[replace(bad, row=bad.row + start) for bad in batch.bad_rows],
    )


def _joined_columns(files: Sequence[Mapping[str, pa.Array]]) -> dict[str, pa.Array]:
    return {name: _joined_column([columns[name] for columns in files]) for name in files[0]}


def _joined_column(parts: Sequence[pa.Array]) -> pa.Array:
    """A file in which a column is all blank may give it no type."""
    shared = next((part.type for part in parts if not pa.types.is_null(part.type)), pa.null())
    return pa.concat_arrays([part if part.type == shared else pa.nulls(len(part), shared) for part in parts])
