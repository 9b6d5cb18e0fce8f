"""The source that reads a file, a folder or a glob, each file by the format that matches it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location, map_files

from .options import ReadOptions
from .paths import resolve
from .source import Piece, Source

if TYPE_CHECKING:
    from .batch import Batch
    from .formats.base import OpenedFiles

_SMALL_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class FileSource(Source):
    location: str
    options: ReadOptions

    @cached_property
    def opened(self) -> "OpenedFiles":
        # The formats import Arrow, which `fingerprint` does not need.
        from .formats.registry import open_files

        return open_files(self.location, self.options)

    def pieces(self) -> list[Piece]:
        pieces = []
        for number, reader in enumerate(self.opened.readers):
            if (size := self.opened.sizes.get(number)) is not None and size <= _SMALL_FILE_BYTES:
                pieces.append(Piece(reader.partition, (number, None), size))
            else:
                pieces += [Piece(reader.partition, (number, span)) for span in reader.spans() or [None]]
        return pieces

    def read(self, piece: Piece) -> "Iterator[Batch]":
        number, span = piece.span
        return self.opened.readers[number].read(span)

    def fingerprint(self) -> str:
        return digest_files(resolve(self.location))

    def notes(self) -> Sequence[str]:
        return self.opened.notes


def digest_files(files: list[Location]) -> str:
    """Hash the files' content, but not their names or their folder."""
    shared = len(os.path.commonpath([file.parent.uri for file in files] or [""]))
    # A suffix decides how a file is read, and a subfolder's name can be its images' class.
    forms = ((os.path.normpath(file.parent.uri)[shared:], Path(file.name).suffixes[-2:]) for file in files)
    return digest(list(zip(forms, map_files(Location.sha256, files), strict=True)))
