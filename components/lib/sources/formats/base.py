"""What a file format provides, and what it is shown of a file to decide whether it reads it."""

import codecs
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core.storage import Location, shown_name
from shapeline.components.lib.sources.batch import Batch
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.source import Partition, Reader

from .streams import members, reporting_damage
from .text_file import TextFile

COMPRESSION_SUFFIX = re.compile(r"(?i)\.(gz|gzip|bz2|xz|zst|zip|z|zlib)$")


@dataclass(frozen=True)
class DataFile:
    """Each property is read once, when a format first asks for it."""

    location: Location
    root: Location
    """The folder that the source names, or else the file's own."""
    options: ReadOptions
    stored_bytes: int | None = None

    def partition(self, **fields: Any) -> Partition:
        return Partition(
            shown_name(self.location), folder=self.location.parent, stored_bytes=self.stored_bytes, **fields
        )

    @cached_property
    def magic(self) -> bytes:
        """The first bytes, as they are stored."""
        with reporting_damage(self.location, "a file"), self.location.open_read() as stream:
            return stream.read(16)

    @cached_property
    def zip_names(self) -> list[str]:
        """The files inside it, if it is a zip archive."""
        if not self.magic.startswith(b"PK\x03\x04"):
            return []
        with reporting_damage(self.location, "a zip archive"), self.location.open_read() as stream:
            return [member.filename for member in members(zipfile.ZipFile(stream))]

    @cached_property
    def text(self) -> TextFile:
        return TextFile.open(self.location, self.options.encoding)

    @cached_property
    def head(self) -> bytes:
        """The start of its text, after any byte order mark."""
        return self.text.head().removeprefix(codecs.BOM_UTF8)

    @property
    def is_text(self) -> bool:
        return self.head[:4096].count(0) <= 2


@dataclass(frozen=True)
class FileReader(Reader):
    file: Location
    options: ReadOptions


@dataclass(frozen=True)
class PartitionedReader(FileReader):
    """A file in folders named `key=value`, which are columns unless the file has them itself."""

    inner: FileReader
    values: dict[str, str]

    def spans(self) -> Sequence[Any]:
        return self.inner.spans()

    def read(self, span: Any) -> Iterator[Batch]:
        for batch in self.inner.read(span):
            own = match_names(list(self.values), batch.columns)
            # A file that is empty has no columns, and with these alone it would seem to lack the others.
            keys = [key for key in self.values if key not in own and (batch.columns or len(batch.rows))]
            added = {key: pa.repeat(self.values[key], len(batch.rows)) for key in keys}
            yield replace(batch, columns=batch.columns | added, raw=batch.raw.union(added))


@dataclass(frozen=True)
class FileFormat:
    name: str
    """As messages list it."""
    suffixes: tuple[str, ...]
    """Those that mark a file in a folder as a table, in lower case and without the dot."""
    matches: Callable[[DataFile], bool]
    open: Callable[[DataFile], FileReader]


def has_suffix(file: Location, suffixes: Sequence[str]) -> bool:
    """Whether a name ends in one of the suffixes, before that of any compression."""
    return COMPRESSION_SUFFIX.sub("", file.name).lower().endswith(tuple(f".{suffix}" for suffix in suffixes))
