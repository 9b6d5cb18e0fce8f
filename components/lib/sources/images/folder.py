"""A folder of image files as the feature `image`, with the columns of its metadata table or else a `label`."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location, shown_name
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.sources.batch import Batch
from shapeline.components.lib.sources.formats.base import FileFormat, FileReader
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.partitions import partition_columns
from shapeline.components.lib.sources.source import Partition

from .columns import has_image_suffix, holds_paths, locate_image, named_files

IMAGE, LABEL = "image", "label"
SPAN_IMAGES = 2000
_FEWEST_SPAN_IMAGES = 50


@dataclass(frozen=True)
class ImageFolderReader(FileReader):
    """Images count from 1 in the order of their paths. Each one's `label` is the name of the folder that it is in."""

    paths: list[str]
    has_classes: bool

    def spans(self) -> list[range]:
        places = range(len(self.paths))
        # A few hundred photos are worth several cores.
        size = min(SPAN_IMAGES, max(_FEWEST_SPAN_IMAGES, -(-len(places) // 8)))
        return [places[start : start + size] for start in places[::size]]

    def read(self, span: range | None) -> Iterator[Batch]:
        span = span or range(len(self.paths))
        paths = self.paths[span.start : span.stop]
        # As bytes, since a file's name need not be UTF-8.
        columns = {_feature_name(self.options): pa.array(map(os.fsencode, paths), pa.binary())}
        if self.has_classes:
            columns[LABEL] = pa.array(map(_class_of, paths), pa.string())
        partitions = {key: pa.array(values, pa.string()) for key, values in partition_columns(paths).items()}
        yield Batch(columns | partitions, np.array(span, np.int64) + 1, raw=frozenset(partitions))


@dataclass(frozen=True)
class MetadataReader(FileReader):
    """A table that names the folder's images, such as Hugging Face's `metadata.csv`."""

    table: FileReader
    names: list[str]
    column: str
    """That of the paths, which is renamed to `partition.image_column`."""
    is_in_subfolder: bool

    def spans(self) -> Sequence[Any]:
        return self.table.spans()

    def read(self, span: Any) -> Iterator[Batch]:
        for batch in self.table.read(span):
            if self.column not in batch.columns:
                yield batch
                continue
            paths = batch.unwrapped(self.column)
            columns = {str(self.partition.image_column): paths}
            columns |= {name: cells for name, cells in batch.columns.items() if name != self.column}
            # Unless it is what the spec predicts, a folder's name would leak the real label.
            if LABEL in self.options.label and LABEL not in self.names:
                above = f"{self.file.parent.name}/" if self.is_in_subfolder else ""
                columns[LABEL] = pa.array([path and _class_of(above + path) for path in paths.to_pylist()], pa.string())
            yield replace(batch, columns=columns, raw=batch.raw - {self.column}, wrapped=batch.wrapped - {self.column})


def is_image(file: Location) -> bool:
    return has_image_suffix(file.name)


def open_folder(
    root: Location,
    files: Sequence[Location],
    tables: Sequence[Location],
    options: ReadOptions,
    open_table: Callable[[Location], FileReader],
) -> tuple[list[FileReader], list[Location]] | None:
    """Open a folder in which at least half of the files are images. Give its readers and the files that they cover."""
    images = [file for file in files if is_image(file)]
    if 2 * len(images) < len(files):
        return None
    metadata, unnamed = _find_metadata(root, images, tables, open_table)
    if metadata:
        if unnamed:
            names = listed([file.relative_to(root) for file in unnamed])
            metadata[0] = _with_note(
                metadata[0], f"skipped {counted(len(unnamed), 'image')} that no row names: {names}."
            )
        return metadata, [*images, *(table.file for table in metadata)]
    if 2 * len(tables) >= len(files):
        return None
    reader = _open_images(root, images, options)
    if tables:
        reader = _with_note(
            reader,
            "no one table here names most of the images by their paths. To read a table with its images, give it as "
            "the data, and declare its column of paths with kind: image.",
        )
    return [reader], images


def _open_images(folder: Location, images: Sequence[Location], options: ReadOptions) -> FileReader:
    partition = Partition(shown_name(folder), "image", folder=folder, image_column=_feature_name(options))
    paths = [file.relative_to(folder) for file in images]
    has_classes = any("/" in path and "=" not in path.split("/")[-2] for path in paths)
    return ImageFolderReader(partition, folder, options, paths, has_classes)


def _with_note(reader: FileReader, note: str) -> FileReader:
    return replace(reader, partition=replace(reader.partition, notes=(*reader.partition.notes, note)))


def _feature_name(options: ReadOptions) -> str:
    return options.image_columns[0] if len(options.image_columns) == 1 else IMAGE


def _class_of(path: str) -> str | None:
    """Give the name of the folder that a path is in."""
    return path.rpartition("/")[0].rpartition("/")[2].encode(errors="replace").decode() or None


def _find_metadata(
    root: Location, images: Sequence[Location], tables: Sequence[Location], open_table: Callable[[Location], FileReader]
) -> tuple[list[FileReader], list[Location]]:
    """Give the tables that describe a folder's images, if it has any, and the images that they leave out.

    They are those called `metadata`, or else tables of the same columns that together name most of the images.
    """
    by_name = [file for file in tables if file.name.lower().startswith("metadata.")]
    present, found = set(images), []
    for file in by_name or tables:
        try:
            if table := _as_metadata(open_table(file), root, present):
                found.append(table)
        except DataError:
            # Any text may lie among images, and only a table that is meant to be read must be readable.
            if by_name and not file.name.lower().endswith(".json"):
                raise
    if not by_name and len({frozenset(table.names) for table in found}) > 1:
        return [], []
    named = set()
    for table in found:
        # Whether a table describes the folder must not depend on which other columns are declared.
        options = table.options.model_copy(update={"image_columns": ()})
        named |= {file for _, file in named_files(table, options)}
    unnamed = [file for file in images if file not in named]
    return (list(found), unnamed) if by_name or 2 * len(unnamed) < len(images) else ([], [])


def _as_metadata(table: FileReader, root: Location, images: set[Location]) -> MetadataReader | None:
    batch = next((batch for batch in table.read(None) if len(batch.rows)), None)
    if batch is None:
        return None
    folder, options, names = table.file.parent, table.options, list(batch.columns)
    for column in sorted(names, key=lambda name: name not in ("file_name", IMAGE)):
        cells = batch.unwrapped(column)
        if holds_paths(cells) and any(
            locate_image(path.strip(), folder) in images for path in cells.to_pylist() if path
        ):
            is_asked_for = match_names([*options.image_columns, *options.declared_columns], [column])
            feature = column if is_asked_for or _feature_name(options) in names else _feature_name(options)
            partition = replace(table.partition, image_column=feature)
            return MetadataReader(partition, table.file, options, table, names, column, folder != root)
    return None


FORMAT = FileFormat(
    name="images",
    suffixes=(),
    matches=lambda file: is_image(file.location),
    open=lambda file: _open_images(file.location.parent, [file.location], file.options),
)
