"""Loading a batch's images: the files' content takes the place of their paths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from shapeline.components.lib.columns.cells import cell_text
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.threads import map_in_threads
from shapeline.components.lib.core.wording import shorten
from shapeline.components.lib.sources.batch import BATCH_BYTES, BadRow, Batch
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.source import Partition

from .decode import NOT_AN_IMAGE, OTHER_FORMATS, Unreadable, decodable, not_found, read_file
from .paths import Cell, holds_paths, image_cells, image_columns, locate_image, may_hold_paths, sample_cells

_FILES_AT_ONCE = 8

_Image = bytes | Unreadable | None


def with_images(batch: Batch, partition: Partition, options: ReadOptions) -> Iterator[Batch]:
    """Load and check the images, in batches of bounded size. A row whose image fails becomes a bad row."""
    if cells := image_cells(batch, partition, options):
        yield from _load_batch(batch, cells, partition.folder or Location("."))
    else:
        yield batch


def undeclared_image_notes(batch: Batch, partition: Partition, options: ReadOptions) -> Iterator[str]:
    """Name the option for each column that would give images if it were declared."""
    declared = {*options.declared_columns, *image_columns(batch, partition, options)}
    # Hugging Face's tables keep each image's former name beside its bytes.
    declared.update(f"{name.removesuffix('.bytes')}.path" for name in batch.columns if name.endswith(".bytes"))
    for name in batch.columns:
        if name in declared:
            continue
        column, option = batch.unwrapped(name), f"features.{name}.kind: image"
        if may_hold_paths(column) and holds_paths(column):
            yield f"{name!r} holds names of image files. To learn from the pictures, declare {option}."
        elif column.type == pa.binary() and any(map(OTHER_FORMATS.match, sample_cells(column))):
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
