"""Cells that name image files."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.columns.cells import Cells, is_text
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core.storage import REMOTE_SCHEMES, Location
from shapeline.components.lib.sources.batch import Batch
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.source import Partition

from .decode import SUFFIXES

_SAMPLE_CELLS = 16
_SUFFIX = re.compile(rb"\.[A-Za-z]")
_PIXELS = re.compile(r"[\s\[(]*[-+.\d][-+.\deE]*([\s,;\[\]()]+[-+.\w]+){3}")

Cell = str | bytes | None
"""A path, a file's content, or no image."""


def image_columns(batch: Batch, partition: Partition, options: ReadOptions) -> list[str]:
    wanted = filter(None, [partition.image_column, *options.image_columns])
    return list(dict.fromkeys(match_names(wanted, batch.columns).values()))


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_absolute(path: str) -> bool:
    return path.startswith("/") or "://" in path


def locate_image(path: str, folder: Location | None) -> Location | None:
    """Give the file that a cell names; None for an address such as https://, which is never fetched."""
    if "://" in path:
        return Location(path) if path.partition("://")[0] in (*REMOTE_SCHEMES, "file") else None
    if is_absolute(path):
        return Location(path)
    folder = folder or Location(".")
    if "\\" in path and not (folder / path).is_file():
        path = path.replace("\\", "/")
    # Object storage does not resolve `..` itself.
    scheme, separator, rest = folder.uri.rpartition("://")
    return Location(scheme + separator + posixpath.normpath(posixpath.join(rest, path)))


def sample_cells(column: pa.Array) -> list[Any]:
    """Give a few cells that are not blank, from all over a column."""
    filled = pc.drop_null(column)
    places = np.linspace(0, len(filled) - 1, min(len(filled), _SAMPLE_CELLS), dtype=np.int64)
    return [cell for cell in filled.take(places).to_pylist() if cell]


def may_hold_paths(column: pa.Array) -> bool:
    """Whether the first cells have anything like a file's suffix. It spares a wide table `holds_paths`."""
    cells = column.dictionary if pa.types.is_dictionary(column.type) else column
    return cells.type == pa.string() and bool(_SUFFIX.search(cells.buffers()[2] or b"", 0, 2048))


def holds_paths(column: pa.Array) -> bool:
    """Whether most cells look like the names of image files."""
    cells = sample_cells(column) if is_text(column.type) else []
    return 2 * sum(has_image_suffix(cell.strip()) for cell in cells) > len(cells)


def image_cells(batch: Batch, partition: Partition, options: ReadOptions) -> dict[str, list[Cell]]:
    """Give the cells of the image columns, apart from the columns that hold pixels as numbers."""
    found: dict[str, list[Cell]] = {}
    for name in image_columns(batch, partition, options):
        column = batch.unwrapped(name)
        if column.type == pa.binary():
            found[name] = [_path_or_content(cell) for cell in column.to_pylist()]
        elif is_text(column.type):
            cells = Cells(column, options.missing)
            if not _holds_pixels(cells.text.filter(pa.array(~cells.is_missing))):
                found[name] = cells.per_row(cells.text, cells.is_missing_as_text).to_pylist()
    return found


def _path_or_content(cell: bytes | None) -> Cell:
    # Some programs store text as bytes.
    if cell and len(cell) < 4096 and b"\0" not in cell and has_image_suffix(path := os.fsdecode(cell)):
        return path
    return cell or None


def _holds_pixels(column: pa.Array) -> bool:
    cells = sample_cells(column)
    return not holds_paths(column) and 2 * sum(bool(_PIXELS.match(cell)) for cell in cells) > len(cells)


def named_files(batches: Iterable[Batch], partition: Partition, options: ReadOptions) -> Iterator[tuple[str, Location]]:
    """Give each path in the image columns, as it is written, and the file that it names."""
    for batch in batches:
        for cells in image_cells(batch, partition, options).values():
            for cell in cells:
                if isinstance(cell, str) and (file := locate_image(cell, partition.folder)):
                    yield cell, file
