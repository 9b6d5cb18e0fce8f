"""A folder of image files as the feature `image`, with the columns of its metadata table or else a `label`."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.reading.base.format import DataFolder, Format
from shapeline.components.lib.reading.base.options import DataOptions
from shapeline.components.lib.reading.base.reader import Batch, Reader
from shapeline.components.lib.reading.pictures.metadata import LABEL, class_of, find_metadata
from shapeline.components.lib.reading.pictures.paths import PictureReader, has_image_suffix

SPAN_IMAGES = 2000
_FEWEST_SPAN_IMAGES = 50


class ImageFolderReader(PictureReader[range]):
    """Images count from 1 in the order of their paths. Each one's `label` is the name of the folder that it is in."""

    unit = "image"

    def __init__(self, folder: Location, options: DataOptions, files: Sequence[Location]) -> None:
        super().__init__(folder, options, folder)
        self.paths = [file.relative_to(folder) for file in files]
        self.has_classes = any("/" in path for path in self.paths)

    def spans(self) -> list[range]:
        places = range(len(self.paths))
        # A few hundred photos are worth several cores.
        size = min(SPAN_IMAGES, max(_FEWEST_SPAN_IMAGES, -(-len(places) // 8)))
        return [places[start : start + size] for start in places[::size]]

    def read(self, span: range | None) -> Iterator[Batch]:
        places = span or range(len(self.paths))
        paths = self.paths[places.start : places.stop]
        # As bytes, since a file's name need not be UTF-8.
        columns = {self.feature: pa.array(map(os.fsencode, paths), pa.binary())}
        if self.has_classes:
            columns[LABEL] = pa.array(map(class_of, paths), pa.string())
        yield Batch(columns, np.array(places, np.int64) + 1)


def is_image(file: Location) -> bool:
    return has_image_suffix(file.name)


def _open_folder(folder: DataFolder) -> tuple[list[Reader], list[Location]] | None:
    """Take a folder in which at least half of the files are images."""
    # The registry lists this format, so it cannot be imported before it.
    from .registry import open_file

    images = [file for file in folder.files if is_image(file)]
    if 2 * len(images) < len(folder.files):
        return None
    tables, unnamed = find_metadata(folder, images, lambda file: open_file(file, folder.options, folder.root))
    if tables:
        if unnamed:
            names = listed([file.relative_to(folder.root) for file in unnamed])
            tables[0].notes.append(f"skipped {counted(len(unnamed), 'image')} that no row names: {names}.")
        return list(tables), [*images, *(table.file for table in tables)]
    if 2 * len(folder.tables) >= len(folder.files):
        return None
    reader = ImageFolderReader(folder.root, folder.options, images)
    if folder.tables:
        reader.notes.append(
            "no one table here names most of the images by their paths. To read a table with its pictures, give it as "
            "the data, and declare its column of paths with kind: image."
        )
    return [reader], images


FORMAT = Format(
    name="images",
    suffixes=(),
    matches=lambda file: is_image(file.location),
    open=lambda file: ImageFolderReader(file.location.parent, file.options, [file.location]),
    open_folder=_open_folder,
)
