"""A batch with the files' content in place of the paths in its image columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.threads import map_in_threads
from shapeline.components.lib.core.wording import shorten
from shapeline.components.lib.reading.base.arrays import cell_text
from shapeline.components.lib.reading.base.options import IngestSettings
from shapeline.components.lib.reading.base.reader import BATCH_BYTES, BadRow, Batch, Reader

from .content import NOT_AN_IMAGE, OTHER_FORMATS, Unreadable, decodable, not_found, read_file
from .paths import (
    Cell,
    folder_of,
    holds_paths,
    image_cells,
    image_columns,
    locate,
    may_hold_paths,
    single_values,
    some_cells,
)

_FILES_AT_ONCE = 8

_Picture = bytes | Unreadable | None


def with_pictures(batch: Batch, reader: Reader) -> Iterator[Batch]:
    """Read and check the pictures of `reader.image_columns`, in batches of bounded size. A row that fails is bad."""
    if reader.as_trained is None:
        batch = replace(batch, notes=[*batch.notes, *_undeclared_notes(batch, reader)])
    if cells := image_cells(batch, reader):
        yield from _read_pictures(batch, cells, folder_of(reader))
    else:
        yield batch


def _undeclared_notes(batch: Batch, reader: Reader) -> Iterator[str]:
    """Name the option for each column that would give pictures if it were declared."""
    features = reader.options.features if isinstance(reader.options, IngestSettings) else {}
    declared = {*features, *image_columns(batch, reader)}
    # Hugging Face's tables keep each picture's former name beside its bytes.
    declared.update(f"{name.removesuffix('.bytes')}.path" for name in batch.columns if name.endswith(".bytes"))
    for name in batch.columns:
        if name in declared:
            continue
        column, option = single_values(batch, name), f"features.{name}.kind: image"
        if may_hold_paths(column) and holds_paths(column):
            yield f"{name!r} holds names of image files. To learn from the pictures, declare {option}."
        elif column.type == pa.binary() and any(map(OTHER_FORMATS.match, some_cells(column))):
            yield f"{name!r} holds images such as WebP or TIFF. To have them converted, declare {option}."


def _read_pictures(batch: Batch, cells: Mapping[str, Sequence[Cell]], folder: Location) -> Iterator[Batch]:
    """Give the batch with a column of checked files for each of these lists of cells."""
    columns = [_pictures(own, folder) for own in cells.values()]
    kept: dict[int, Sequence[_Picture]] = {}
    bad_rows, size = [], 0
    for index, pictures in enumerate(zip(*columns, strict=True)):
        if failed := _bad_row(batch, cells, index, pictures):
            bad_rows.append(failed)
        else:
            kept[index] = pictures
            size += sum(len(picture) for picture in pictures if isinstance(picture, bytes))
        if size >= BATCH_BYTES and index + 1 < len(batch.rows):
            earlier = [bad for bad in batch.bad_rows if bad.row < batch.rows[index]]
            yield _part(replace(batch, bad_rows=earlier + bad_rows), list(cells), kept)
            batch = replace(batch, bad_rows=[bad for bad in batch.bad_rows if bad.row >= batch.rows[index]], skipped={})
            kept, bad_rows, size = {}, [], 0
    yield _part(replace(batch, bad_rows=batch.bad_rows + bad_rows), list(cells), kept)


def _pictures(cells: Sequence[Cell], folder: Location) -> Iterator[_Picture]:
    def fetch(cell: Cell) -> _Picture:
        if not isinstance(cell, str):
            return cell
        file = locate(cell, folder)
        return read_file(file) if file else not_found("web addresses are not fetched; download the files first")

    # Threads hide the wait for object storage; on a disk they would only cost time.
    is_remote = folder.is_remote or any(isinstance(cell, str) and "://" in cell for cell in cells)
    for cell, content in zip(cells, map_in_threads(fetch, cells, _FILES_AT_ONCE if is_remote else 1), strict=True):
        picture = decodable(content) if isinstance(content, bytes) else content
        # Other bytes may be raw pixels of a declared shape, which the conversion judges.
        yield cell if isinstance(cell, bytes) and picture == NOT_AN_IMAGE else picture


def _bad_row(
    batch: Batch, cells: Mapping[str, Sequence[Cell]], index: int, pictures: Sequence[_Picture]
) -> BadRow | None:
    for name, picture in zip(cells, pictures, strict=True):
        if isinstance(picture, Unreadable):
            values = {key: cell_text(column[index].as_py()) or "" for key, column in batch.columns.items()}
            cell = cells[name][index]
            shown = shorten(cell_text(cell) or "", 200) if isinstance(cell, str) else "the cell's bytes"
            return picture.as_bad_row(int(batch.rows[index]), name, shown, values)
    return None


def _part(batch: Batch, names: Sequence[str], kept: Mapping[int, Sequence[_Picture]]) -> Batch:
    indices = pa.array(kept, pa.int64())
    files = {name: pa.array([row[at] for row in kept.values()], pa.binary()) for at, name in enumerate(names)}
    columns = {name: files[name] if name in files else column.take(indices) for name, column in batch.columns.items()}
    return replace(
        batch,
        columns=columns,
        rows=batch.rows[list(kept)],
        written=frozenset(batch.written).difference(names),
        wrapped=frozenset(batch.wrapped).difference(names),
        known={name: feature for name, feature in batch.known.items() if name not in names or feature.encoded_image},
    )
