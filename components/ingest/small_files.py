"""Joining the batches of small files. A batch costs every later step a fixed time for each column."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shapeline.components.lib.reading.base.reader import BATCH_BYTES, BATCH_ROWS, Batch, Reader

FILE_STEP = 1 << 40
"""In a joined batch, a row's number is its own plus this for each file that its file comes after the first."""


@dataclass(frozen=True)
class FileBatch:
    file: int
    reader: Reader
    batch: Batch

    @property
    def layout(self) -> object:
        """What files must share to be joined, apart from their columns' types."""
        batch = self.batch
        return list(batch.columns), batch.written, batch.wrapped, batch.untyped, batch.known, self.reader.decimal


class _Run:
    def __init__(self) -> None:
        self.files: list[FileBatch] = []
        self._types: dict[str, pa.DataType] = {}
        self._rows = self._bytes = 0

    def take(self, file: FileBatch) -> bool:
        """Add a file if it is like the others and there is room."""
        columns = file.batch.columns
        types = {name: column.type for name, column in columns.items() if not pa.types.is_null(column.type)}
        rows = self._rows + len(file.batch.rows) + len(file.batch.bad_rows)
        size = self._bytes + sum(column.get_total_buffer_size() for column in columns.values())
        if self.files:
            is_alike = file.layout == self.files[0].layout and types | self._types == self._types | types
            if not is_alike or rows > BATCH_ROWS or size > BATCH_BYTES:
                return False
        self.files.append(file)
        self._types, self._rows, self._bytes = self._types | types, rows, size
        return True


def runs_of_like_files(files: Iterable[Iterator[FileBatch]]) -> Iterator[list[FileBatch]]:
    """Give the batches in order, in runs that can be joined. Only a batch that is all of its file has company."""
    run = _Run()
    for batches in files:
        first = list(itertools.islice(batches, 2))
        if not first or (len(first) == 1 and run.take(first[0])):
            continue
        if run.files:
            yield run.files
        run = _Run()
        if len(first) == 1:
            run.take(first[0])
            continue
        while first:
            yield [first.pop(0)]
        yield from ([batch] for batch in batches)
    if run.files:
        yield run.files


def joined(run: Sequence[FileBatch]) -> Batch:
    """Join the rows of some files, and leave their notes behind."""
    first = run[0].batch
    if len(run) == 1:
        return first
    starts = [(each.file - run[0].file) * FILE_STEP for each in run]
    batches = [each.batch for each in run]
    return Batch(
        {name: _joined_column([batch.columns[name] for batch in batches]) for name in first.columns},
        np.concatenate([batch.rows + start for batch, start in zip(batches, starts, strict=True)]),
        written=first.written,
        wrapped=first.wrapped,
        untyped=first.untyped,
        known=first.known,
        bad_rows=[
            replace(bad, row=bad.row + start)
            for batch, start in zip(batches, starts, strict=True)
            for bad in batch.bad_rows
        ],
    )


def _joined_column(parts: Sequence[pa.Array]) -> pa.Array:
    """A file in which a column is all blank may give it no type."""
    shared = next((part.type for part in parts if not pa.types.is_null(part.type)), pa.null())
    return pa.concat_arrays([part if part.type == shared else pa.nulls(len(part), shared) for part in parts])
