"""Cells that name image files."""

import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core.storage import REMOTE_SCHEMES, Location
from shapeline.components.lib.reading.base.names import match_names
from shapeline.components.lib.reading.base.nested_lists import Nested
from shapeline.components.lib.reading.base.options import DataOptions
from shapeline.components.lib.reading.base.reader import Batch, FileReader, Reader, Span
from shapeline.components.lib.reading.cells.distinct import Cells, is_text

from .content import SUFFIXES

IMAGE = "image"

_SAMPLE_CELLS = 16
_FIRST_BYTES = 2048
_SUFFIX = re.compile(rb"\.[A-Za-z]")
_PIXELS = re.compile(r"[\s\[(]*[-+.\d][-+.\deE]*([\s,;\[\]()]+[-+.\w]+){3}")

Cell = str | bytes | None
"""A path, a file's content, or no picture."""


class PictureReader(FileReader[Span]):
    """A reader that knows of a column of paths without its being declared."""

    def __init__(self, file: Location, options: DataOptions, folder: Location) -> None:
        super().__init__(file, options)
        self.folder = folder

    @property
    def feature(self) -> str:
        """The name that the pictures have in the batches: `image`, or that of the only image feature asked for."""
        return self.image_columns[0] if len(self.image_columns) == 1 else IMAGE


def image_columns(batch: Batch, reader: Reader) -> list[str]:
    own = [reader.feature] if isinstance(reader, PictureReader) else []
    return list(dict.fromkeys(match_names([*own, *reader.image_columns], batch.columns).values()))


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def folder_of(reader: Reader) -> Location:
    """Give the folder that a table's paths start from. A DataFrame has none, so its paths are as Python's own."""
    if isinstance(reader, PictureReader):
        return reader.folder
    return reader.file.parent if isinstance(reader, FileReader) else Location(".")


def is_absolute(path: str) -> bool:
    return path.startswith("/") or "://" in path


def locate(path: str, folder: Location) -> Location | None:
    """Give the file that a cell names; None for an address such as https://, which is never fetched."""
    if "://" in path:
        return Location(path) if path.partition("://")[0] in (*REMOTE_SCHEMES, "file") else None
    if is_absolute(path):
        return Location(path)
    if "\\" in path and not (folder / path).is_file():
        path = path.replace("\\", "/")
    # Object storage does not resolve `..` itself.
    scheme, separator, rest = folder.uri.rpartition("://")
    return Location(scheme + separator + posixpath.normpath(posixpath.join(rest, path)))


def single_values(batch: Batch, name: str) -> pa.Array:
    """Give a column without the list that a tf.Example puts around each value."""
    column = batch.columns[name]
    if name in batch.wrapped and (nested := Nested.of(column)).rank == 1 and (nested.lengths[0] <= 1).all():
        return nested.reshaped((), nested.present).leaves
    return column


def some_cells(column: pa.Array) -> list[Any]:
    """Give a few cells that are not blank, from all over a column."""
    filled = pc.drop_null(column)
    places = np.linspace(0, len(filled) - 1, min(len(filled), _SAMPLE_CELLS), dtype=np.int64)
    return [cell for cell in filled.take(places).to_pylist() if cell]


def may_hold_paths(column: pa.Array) -> bool:
    """Whether anything like a file's suffix is among the first cells. It is much quicker than `holds_paths`."""
    cells = column.dictionary if pa.types.is_dictionary(column.type) else column
    return cells.type == pa.string() and bool(_SUFFIX.search(cells.buffers()[2] or b"", 0, _FIRST_BYTES))


def holds_paths(column: pa.Array) -> bool:
    """Whether most cells look like the names of image files."""
    cells = some_cells(column) if is_text(column.type) else []
    return 2 * sum(has_image_suffix(cell.strip()) for cell in cells) > len(cells)


def image_cells(batch: Batch, reader: Reader) -> dict[str, list[Cell]]:
    """Give the cells of the reader's image columns, apart from the columns that hold pixels as numbers."""
    found: dict[str, list[Cell]] = {}
    for name in image_columns(batch, reader):
        column = single_values(batch, name)
        if column.type == pa.binary():
            found[name] = [_path_or_content(cell) for cell in column.to_pylist()]
        elif is_text(column.type):
            cells = Cells(column, reader.options.missing)
            if not _holds_pixels(cells.text.filter(pa.array(~cells.is_gap))):
                found[name] = cells.per_row(cells.text, cells.is_missing).to_pylist()
    return found


def _path_or_content(cell: bytes | None) -> Cell:
    # Some programs store text as bytes.
    if cell and len(cell) < 4096 and b"\0" not in cell and has_image_suffix(path := os.fsdecode(cell)):
        return path
    return cell or None


def _holds_pixels(column: pa.Array) -> bool:
    cells = some_cells(column)
    return not holds_paths(column) and 2 * sum(bool(_PIXELS.match(cell)) for cell in cells) > len(cells)


def named_files(reader: Reader) -> Iterator[tuple[str, Location]]:
    """Give each path in a reader's image columns, as it is written, and the file that it stands for."""
    folder = folder_of(reader)
    for batch in reader.read(None):
        for cells in image_cells(batch, reader).values():
            yield from ((cell, file) for cell in cells if isinstance(cell, str) and (file := locate(cell, folder)))
