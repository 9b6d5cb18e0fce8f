"""Which source reads a location that the spec or a command names: a Delta table, a query's stored rows, or files."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shapeline.components.lib.artifacts.lineage import SourceHash
from shapeline.components.lib.artifacts.query_result import QueryResult, is_query
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location, map_files

from .delta_log import Snapshot, read_snapshot, version_of
from .options import ReadOptions
from .paths import delta_table, locate, resolve
from .source import Reader, Source

_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class FileSource(Source):
    """A file, a folder or a glob."""

    location: str
    options: ReadOptions

    def open(self) -> tuple[Sequence[Reader], list[str]]:
        # These import Arrow, which a run that reuses every step does not need.
        from .delta import open_table
        from .formats.registry import open_files
        from .query_rows import open_query_rows

        if is_query(self.location):
            raise SpecError(
                f"{self.location} is a query, and not yet rows.",
                fix="run the step `query` on it, and give that step's rows here",
            )
        if QueryResult.is_in(locate(self.location)):
            return [open_query_rows(locate(self.location), self.options)], []
        if snapshot := delta_snapshot(self.location):
            return [open_table(snapshot, self.options)], []
        return open_files(self.location, self.options)


def open_source(location: str, options: ReadOptions = _DEFAULTS) -> Source:
    return FileSource(location, options)


def delta_snapshot(location: str) -> Snapshot | None:
    """Give the version that a location stands for now, if it names a Delta table."""
    return read_snapshot(table) if (table := delta_table(location)) else None


def pinned(location: str) -> str:
    """Add its version to a Delta table's location, so that it names the same rows after a writer has committed."""
    return f"{table.folder}@v{version_of(table)}" if (table := delta_table(location)) else location


def digest_files(files: list[Location]) -> str:
    """Hash the files' content, but not their names or their folder."""
    shared = len(os.path.commonpath([file.parent.uri for file in files] or [""]))
    # A suffix decides how a file is read, and a subfolder's name can be its images' class.
    forms = ((os.path.normpath(file.parent.uri)[shared:], Path(file.name).suffixes[-2:]) for file in files)
    return digest(list(zip(forms, map_files(Location.sha256, files), strict=True)))


def lineage_hash(location: str) -> SourceHash:
    """Hash the data for a pushed version's lineage. For files, `sha256sum` gives the same."""
    if QueryResult.is_in(locate(location)):
        result = QueryResult.read(locate(location))
        return SourceHash(files=0, sha256=result.sha256, query_sha256=result.query_sha256)
    if table := delta_snapshot(location):
        return SourceHash(files=len(table.live), sha256=table.sha256, table_id=table.id, table_version=table.version)
    hashes = list(map_files(Location.sha256, resolve(location)))
    of_all = hashlib.sha256("".join(f"{each}\n" for each in hashes).encode()).hexdigest()
    return SourceHash(files=len(hashes), sha256=hashes[0] if len(hashes) == 1 else of_all)
