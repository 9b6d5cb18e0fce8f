"""Which source reads a location that the spec or a command names."""

import hashlib
from collections.abc import Callable

from shapeline.components.lib.artifacts.lineage import SourceHash
from shapeline.components.lib.core.storage import Location, map_files

from .files import FileSource
from .options import ReadOptions
from .paths import resolve, takes_in
from .source import Source

SOURCES: dict[str, Callable[[str, ReadOptions], Source]] = {}
"""The sources that are not files, by the scheme of their URIs."""

_DEFAULTS = ReadOptions()


def _scheme(location: str) -> str:
    scheme, separator, _ = location.partition("://")
    return scheme if separator else ""


def is_path(location: str) -> bool:
    """Whether a location names a file, a folder or a glob, on disk or in object storage."""
    return _scheme(location) not in SOURCES


def open_source(location: str, options: ReadOptions = _DEFAULTS) -> Source:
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
