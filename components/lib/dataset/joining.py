"""Reading small files together, since each batch costs every later stage a fixed time for each column."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from shapeline.components.lib.core.faults import Place
from shapeline.components.lib.sources.batch import BATCH_BYTES, BATCH_ROWS, Batch
from shapeline.components.lib.sources.images.columns import image_cells
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.source import Partition, Reader

FILE_STEP = 1 << 40
"""In a dataset, a row's number is its number in its file plus this for each earlier file."""
MOST_FILES_JOINED = 500
_MOST_BYTES_JOINED = 4 << 20


class Piece(NamedTuple):
    file: int
    """The number of its reader, counted across all of the sources."""
    span: Any


Run = dict[int, Batch]
"""One batch, or the batches of several small files that can be concatenated, by the file's number."""


def place_of(row: int, partitions: Sequence[Partition]) -> Place:
    file, own_row = divmod(row, FILE_STEP)
    return Place(file=partitions[file].name, row=own_row, unit=partitions[file].unit)


def bundles(readers: Sequence[Reader], files: Iterable[int]) -> Iterator[list[Piece]]:
    """Divide the work: each span of a large file goes alone, and small files go with their neighbours."""
    small: list[Piece] = []
    size = 0
    for file in files:
        stored_bytes = readers[file].partition.stored_bytes
        if small and (stored_bytes is None or size >= _MOST_BYTES_JOINED or len(small) == MOST_FILES_JOINED):
            yield small
            small, size = [], 0
        if stored_bytes is None:
            yield from ([Piece(file, span)] for span in readers[file].spans() or [None])
        else:
            small.append(Piece(file, None))
            size += stored_bytes
    if small:
        yield small


def joinable_runs(files: Iterable[tuple[int, Partition, Iterator[Batch]]], options: ReadOptions) -> Iterator[Run]:
    """Give the files' batches in order. Only a batch that is all of a small file is joined."""
    run = _OpenRun()
    for file, partition, batches in files:
        first = list(itertools.islice(batches, 1 if partition.stored_bytes is None else 2))
        is_joinable = (
            partition.stored_bytes is not None and len(first) == 1 and not _names_images(first[0], partition, options)
        )
        if not first or (is_joinable and run.add(file, partition, first[0])):
            continue
        if run.batches:
            yield run.batches
        run = _OpenRun()
        if is_joinable:
            run.add(file, partition, first[0])
            continue
        # Popped, so that a large batch is not kept in memory while the later ones are read.
        while first:
            yield {file: first.pop(0)}
        yield from ({file: batch} for batch in batches)
    if run.batches:
        yield run.batches


def _names_images(batch: Batch, partition: Partition, options: ReadOptions) -> bool:
    """Such a file stands for far more than its size, and its paths start from its own folder."""
    return any(isinstance(cell, str) for cells in image_cells(batch, partition, options).values() for cell in cells)


@dataclass
class _OpenRun:
    batches: Run = field(default_factory=dict)
    layout: object = None
    """What its files share, apart from their columns' types."""
    types: dict[tuple[bool, str], pa.DataType] = field(default_factory=dict)
    rows: int = 0
    size: int = 0

    def add(self, file: int, partition: Partition, batch: Batch) -> bool:
        """Add a batch if it is like the others and there is room."""
        arrays = {(False, name): array for name, array in batch.columns.items()}
        arrays |= {(True, name): array for name, array in batch.kept.items()}
        of_format = (
            partition.decimal,
            partition.may_group_with_points,
            partition.omits_missing,
            partition.untyped,
            partition.features,
        )
        layout = list(arrays), batch.raw, batch.wrapped, of_format
        types = {key: array.type for key, array in arrays.items() if not pa.types.is_null(array.type)}
        rows = self.rows + batch.row_count
        size = self.size + sum(array.get_total_buffer_size() for array in arrays.values())
        is_alike = layout == self.layout and types | self.types == self.types | types
        if self.batches and not (is_alike and rows <= BATCH_ROWS and size <= BATCH_BYTES):
            return False
        self.batches[file] = batch
        self.layout, self.types, self.rows, self.size = layout, self.types | types, rows, size
        return True
