"""Reading small files together, since each batch costs every later stage a fixed time for each column."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from shapeline.components.lib.core.faults import Place
from shapeline.components.lib.sources.batch import BATCH_BYTES, BATCH_ROWS, Batch
from shapeline.components.lib.sources.images.paths import image_cells
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.source import Partition, Piece, Source

FILE_STEP = 1 << 40
"""In a dataset, a row's number is its number in its file plus this for each earlier file."""
MOST_FILES_JOINED = 500
_MOST_BYTES_JOINED = 4 << 20


class FilePiece(NamedTuple):
    source: int
    file: int
    """The number of its partition, counted across all of the sources."""
    piece: Piece


class FileBatch(NamedTuple):
    file: int
    partition: Partition
    batch: Batch
    is_joinable: bool


def place_of(row: int, partitions: Sequence[Partition]) -> Place:
    file, own_row = divmod(row, FILE_STEP)
    return Place(file=partitions[file].name, row=own_row, unit=partitions[file].unit)


def numbered_pieces(sources: Sequence[Source]) -> list[FilePiece]:
    pieces, files = [], itertools.count()
    for number, source in enumerate(sources):
        for _, of_file in itertools.groupby(source.pieces(), lambda piece: piece.partition):
            file = next(files)
            pieces += [FilePiece(number, file, piece) for piece in of_file]
    return pieces


def bundles(pieces: Iterable[FilePiece]) -> Iterator[list[FilePiece]]:
    """Divide the work: each piece of a large file goes alone, and small files go with their neighbours in a source."""
    small: list[FilePiece] = []
    size = 0
    for each in pieces:
        is_full = size >= _MOST_BYTES_JOINED or len(small) == MOST_FILES_JOINED
        if small and (is_full or each.piece.stored_bytes is None or each.source != small[0].source):
            yield small
            small, size = [], 0
        if each.piece.stored_bytes is None:
            yield [each]
        else:
            small.append(each)
            size += each.piece.stored_bytes
    if small:
        yield small


def file_batches(each: FilePiece, batches: Iterator[Batch], options: ReadOptions) -> Iterator[FileBatch]:
    """Number a piece's rows, and mark its batch as joinable if that is all of a small file."""
    partition = each.piece.partition
    first = list(itertools.islice(batches, 2)) if each.piece.stored_bytes is not None else []
    # A file that names images stands for far more than its size, and its paths start from its own folder.
    is_joinable = len(first) == 1 and not any(
        isinstance(cell, str) for cells in image_cells(first[0], partition, options).values() for cell in cells
    )
    for batch in itertools.chain(first, batches):
        yield FileBatch(each.file, partition, batch.renumbered(each.file * FILE_STEP), is_joinable)


def joinable_runs(batches: Iterable[FileBatch]) -> Iterator[list[FileBatch]]:
    """Give the batches in order, in runs that can be concatenated."""
    run = _Run()
    for each in batches:
        if each.is_joinable and run.add(each):
            continue
        if run.batches:
            yield run.batches
        run = _Run()
        if each.is_joinable:
            run.add(each)
        else:
            yield [each]
    if run.batches:
        yield run.batches


@dataclass
class _Run:
    batches: list[FileBatch] = field(default_factory=list)
    types: dict[tuple[bool, str], pa.DataType] = field(default_factory=dict)
    rows: int = 0
    size: int = 0

    def add(self, new: FileBatch) -> bool:
        """Add a batch if it is like the others and there is room."""
        arrays = {(False, name): array for name, array in new.batch.columns.items()}
        arrays |= {(True, name): array for name, array in new.batch.kept.items()}
        types = {key: array.type for key, array in arrays.items() if not pa.types.is_null(array.type)}
        rows = self.rows + new.batch.row_count
        size = self.size + sum(array.get_total_buffer_size() for array in arrays.values())
        if self.batches:
            is_alike = _layout(new) == _layout(self.batches[0]) and types | self.types == self.types | types
            if not is_alike or rows > BATCH_ROWS or size > BATCH_BYTES:
                return False
        self.batches.append(new)
        self.types, self.rows, self.size = self.types | types, rows, size
        return True


def _layout(each: FileBatch) -> object:
    """What files must share to be joined, apart from their columns' types."""
    batch, partition = each.batch, each.partition
    of_format = partition.decimal, partition.omits_missing, partition.untyped, partition.features
    return list(batch.columns), list(batch.kept), batch.raw, batch.wrapped, of_format
