"""Columns of images: finding the cells that name image files, and loading the files in their place."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.columns.cells import Cells, cell_text, is_text
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core.process import map_in_threads
from shapeline.components.lib.core.storage import REMOTE_SCHEMES, Location
from shapeline.components.lib.core.wording import shorten
from shapeline.components.lib.sources.batch import BATCH_BYTES, BadRow, Batch
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.source import Partition, Reader

from .decode import NOT_AN_IMAGE, OTHER_FORMATS, SUFFIXES, Unreadable, decodable, not_found, read_file

_FILES_AT_ONCE = 8
_SAMPLE_CELLS = 16
_SUFFIX = re.compile(rb"\.[A-Za-z]")
_PIXELS = re.compile(r"[\s\[(]*[-+.\d][-+.\deE]*([\s,;\[\]()]+[-+.\w]+){3}")

Cell = str | bytes | None
"""A path, a file's content, or no image."""
_Image = bytes | Unreadable | None


def _image_columns(batch: Batch, partition: Partition, options: ReadOptions) -> list[str]:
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


def _sample_cells(column: pa.Array) -> list[Any]:
    """Give a few cells that are not blank, from all over a column."""
    filled = pc.drop_null(column)
    places = np.linspace(0, len(filled) - 1, min(len(filled), _SAMPLE_CELLS), dtype=np.int64)
    return [cell for cell in filled.take(places).to_pylist() if cell]


def _may_hold_paths(column: pa.Array) -> bool:
    """Whether the first cells have anything like a file's suffix. It spares a wide table `holds_paths`."""
    cells = column.dictionary if pa.types.is_dictionary(column.type) else column
    return cells.type == pa.string() and bool(_SUFFIX.search(cells.buffers()[2] or b"", 0, 2048))


def holds_paths(column: pa.Array) -> bool:
    """Whether most cells look like the names of image files."""
    cells = _sample_cells(column) if is_text(column.type) else []
    return 2 * sum(has_image_suffix(cell.strip()) for cell in cells) > len(cells)


def image_cells(batch: Batch, partition: Partition, options: ReadOptions) -> dict[str, list[Cell]]:
    """Give the cells of the image columns, apart from the columns that hold pixels as numbers."""
    found: dict[str, list[Cell]] = {}
    for name in _image_columns(batch, partition, options):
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
    cells = _sample_cells(column)
    return not holds_paths(column) and 2 * sum(bool(_PIXELS.match(cell)) for cell in cells) > len(cells)


def named_files(reader: Reader, options: ReadOptions) -> Iterator[tuple[str, Location]]:
    """Give each path in the image columns, as it is written, and the file that it names."""
    for batch in reader.read(None):
        for cells in image_cells(batch, reader.partition, options).values():
            for cell in cells:
                if isinstance(cell, str) and (file := locate_image(cell, reader.partition.folder)):
                    yield cell, file


def with_images(batch: Batch, partition: Partition, options: ReadOptions) -> Iterator[Batch]:
    """Load and check the images, in batches of bounded size. A row whose image fails becomes a bad row."""
    if cells := image_cells(batch, partition, options):
        yield from _load_batch(batch, cells, partition.folder or Location("."))
    else:
        yield batch


def undeclared_image_notes(batch: Batch, partition: Partition, options: ReadOptions) -> Iterator[str]:
    """Name the option for each column that would give images if it were declared."""
    declared = {*options.declared_columns, *_image_columns(batch, partition, options)}
    # Hugging Face's tables keep each image's former name beside its bytes.
    declared.update(f"{name.removesuffix('.bytes')}.path" for name in batch.columns if name.endswith(".bytes"))
    for name in batch.columns:
        if name in declared:
            continue
        column, option = batch.unwrapped(name), f"features.{name}.kind: image"
        if _may_hold_paths(column) and holds_paths(column):
            yield f"{name!r} holds names of image files. To train on the images, declare {option}."
        elif column.type == pa.binary() and any(map(OTHER_FORMATS.match, _sample_cells(column))):
            yield f"{name!r} holds images such as WebP or TIFF. To have them converted, declare {option}."


def _load_batch(batch: Batch, cells: Mapping[str, Sequence[Cell]], folder: Location) -> Iterator[Batch]:
    """Give the batch with a column of checked files for each of these lists of cells."""
    columns = [_load_column(own, folder) for own in cells.values()]
    loaded: dict[int, Sequence[_Image]] = {}
    bad_rows, size = [], 0
    for index, images in enumerate(zip(*columns, strict=True)):
        if failed := _bad_row(batch, cells, index, images):
            bad_rows.append(failed)
        else:
            loaded[index] = images
            size += sum(len(image) for image in images if isinstance(image, bytes))
        if size >= BATCH_BYTES and index + 1 < len(batch.rows):
            earlier = [bad for bad in batch.bad_rows if bad.row < batch.rows[index]]
            yield _part(replace(batch, bad_rows=earlier + bad_rows), list(cells), loaded)
            batch = replace(batch, bad_rows=[bad for bad in batch.bad_rows if bad.row >= batch.rows[index]], skipped={})
            loaded, bad_rows, size = {}, [], 0
    yield _part(replace(batch, bad_rows=batch.bad_rows + bad_rows), list(cells), loaded)


def _load_column(cells: Sequence[Cell], folder: Location) -> Iterator[_Image]:
    def fetch(cell: Cell) -> _Image:
        if not isinstance(cell, str):
            return cell
        file = locate_image(cell, folder)
        return read_file(file) if file else not_found("web addresses are not fetched; download the files first")

    # Threads hide the wait for object storage; on a disk they would only cost time.
    is_remote = folder.is_remote or any(isinstance(cell, str) and "://" in cell for cell in cells)
    for cell, content in zip(cells, map_in_threads(fetch, cells, _FILES_AT_ONCE if is_remote else 1), strict=True):
        image = decodable(content) if isinstance(content, bytes) else content
        # Other bytes may be raw pixels of a declared shape, which the conversion judges.
        yield cell if isinstance(cell, bytes) and image == NOT_AN_IMAGE else image


def _bad_row(batch: Batch, cells: Mapping[str, Sequence[Cell]], index: int, images: Sequence[_Image]) -> BadRow | None:
    for name, image in zip(cells, images, strict=True):
        if isinstance(image, Unreadable):
            values = {key: cell_text(column[index].as_py()) or "" for key, column in batch.columns.items()}
            cell = cells[name][index]
            shown = shorten(cell_text(cell) or "", 200) if isinstance(cell, str) else "the cell's bytes"
            return image.as_bad_row(int(batch.rows[index]), name, shown, values)
    return None


def _part(batch: Batch, names: Sequence[str], loaded: Mapping[int, Sequence[_Image]]) -> Batch:
    indices = pa.array(loaded, pa.int64())
    files = {name: pa.array([row[at] for row in loaded.values()], pa.binary()) for at, name in enumerate(names)}
    columns = {name: files[name] if name in files else column.take(indices) for name, column in batch.columns.items()}
    return replace(
        batch,
        columns=columns,
        rows=batch.rows[list(loaded)],
        raw=batch.raw.difference(names),
        wrapped=batch.wrapped.difference(names),
    )
