"""Which source reads a location that the spec or a command names: files, unless its scheme is another source's."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shapeline.components.lib.artifacts.lineage import SourceHash
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location, map_files

from .delta_log import TablePath, read_snapshot
from .options import ReadOptions
from .paths import delta_table, resolve, takes_in
from .source import Reader, Source

SOURCES: dict[str, Callable[[str, ReadOptions], Source]] = {}
"""The sources that are not files, by the scheme of their URIs."""

_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class FileSource(Source):
    """A file, a folder or a glob."""

    location: str
    options: ReadOptions

    def open(self) -> tuple[Sequence[Reader], list[str]]:
        # The formats import Arrow, which `fingerprint` does not need.
        from .formats.registry import open_files

        return open_files(self.location, self.options)

    def fingerprint(self) -> str:
        return digest_files(resolve(self.location))


@dataclass(frozen=True)
class DeltaSource(Source):
    """A Delta table. Its reader keeps to the version that was the newest when it was opened."""

    table: TablePath
    options: ReadOptions

    def open(self) -> tuple[Sequence[Reader], list[str]]:
        from .delta import open_table

        return [open_table(read_snapshot(self.table), self.options)], []

    def fingerprint(self) -> str:
        return read_snapshot(self.table).fingerprint


def digest_files(files: list[Location]) -> str:
    """Hash the files' content, but not their names or their folder."""
    shared = len(os.path.commonpath([file.parent.uri for file in files] or [""]))
    # A suffix decides how a file is read, and a subfolder's name can be its images' class.
    forms = ((os.path.normpath(file.parent.uri)[shared:], Path(file.name).suffixes[-2:]) for file in files)
    return digest(list(zip(forms, map_files(Location.sha256, files), strict=True)))


def _scheme(location: str) -> str:
    scheme, separator, _ = location.partition("://")
    return scheme if separator else ""


def is_path(location: str) -> bool:
    """Whether a location names a file, a folder or a glob, on disk or in object storage."""
    return _scheme(location) not in SOURCES


def is_delta_table(location: str) -> bool:
    return is_path(location) and delta_table(location) is not None


def pinned(location: str) -> str:
    """Name a Delta table's newest version, so that what is read later is of that version too."""
    table = delta_table(location) if is_path(location) else None
    return f"{table.folder}@v{read_snapshot(table).version}" if table else location


def open_source(location: str, options: ReadOptions = _DEFAULTS) -> Source:
    if is_path(location) and (table := delta_table(location)):
        return DeltaSource(table, options)
    return SOURCES.get(_scheme(location), FileSource)(location, options)


def files_of(location: str) -> list[Location]:
    return resolve(location) if is_path(location) else []


def would_read(location: str, file: Location) -> bool:
    """Whether a file, if it existed, would be read as part of the data."""
    return is_path(location) and takes_in(location, file)


def lineage_hash(location: str) -> SourceHash:
    """Hash the data for a pushed version's lineage. For files, `sha256sum` gives the same."""
    if not is_path(location):
        return SourceHash(files=0, sha256=open_source(location).fingerprint())
    hashes = list(map_files(Location.sha256, resolve(location)))
    of_all = hashlib.sha256("".join(f"{each}\n" for each in hashes).encode()).hexdigest()
    return SourceHash(files=len(hashes), sha256=hashes[0] if len(hashes) == 1 else of_all)
