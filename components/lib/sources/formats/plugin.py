"""File formats that other packages add."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.names import check_names
from shapeline.components.lib.core import plugins
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.sources.arrays import arrow_batch, nan_as_missing
from shapeline.components.lib.sources.batch import Batch

from .base import COMPRESSION_SUFFIX, FileFormat, FileReader, has_suffix
from .streams import chunks, reporting_damage


@dataclass(frozen=True)
class Format:
    """A file format. A package registers one under the entry point group `shapeline.formats`.

    Its columns are treated as those of a Parquet file are.
    """

    name: str
    suffixes: tuple[str, ...]
    """Those of its files, without the dot. It reads them in place of any built-in format."""
    read: Callable[[IO[bytes]], Iterable[pa.RecordBatch | pa.Table]]
    """Yields the rows of a seekable binary stream, in order. It raises ValueError for a file that it cannot read."""


@dataclass(frozen=True)
class _PluginReader(FileReader):
    entry_point: str
    """A name, since a plug-in's function need not pickle."""

    def read(self, span: None) -> Iterator[Batch]:
        format, row = _load(self.entry_point), 1
        with reporting_damage(self.file, f"a {format.name} file", ValueError), self._open() as stream:
            for part in format.read(stream):
                columns = zip(check_names(part.schema.names, self.file), part.columns, strict=True)
                yield nan_as_missing(arrow_batch(columns, np.arange(row, row + part.num_rows)))
                row += part.num_rows

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if not COMPRESSION_SUFFIX.search(self.file.name):
            with self.file.open_read() as stream:
                yield stream
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(chunks(self.file))
            copy.seek(0)
            yield copy


def plugin_formats() -> list[FileFormat]:
    return [_file_format(name) for name in plugins.installed_plugins(plugins.FORMATS)]


def _file_format(entry_point: str) -> FileFormat:
    format = _load(entry_point)
    suffixes = tuple(suffix.lower().removeprefix(".") for suffix in format.suffixes)
    return FileFormat(
        format.name,
        suffixes,
        matches=lambda file: has_suffix(file.location, suffixes),
        open=lambda file: _PluginReader(file.partition(), file.location, file.options, entry_point),
    )


def _load(entry_point: str) -> Format:
    format = plugins.load_plugin(plugins.installed_plugins(plugins.FORMATS)[entry_point])
    if not isinstance(format, Format) or isinstance(format.suffixes, str):
        raise SpecError(
            f"The plug-in '{entry_point}' is not a file format.",
            expected='shapeline.components.Format(name="Feather", suffixes=("feather",), read=function)',
            found=repr(format),
            fix="correct its entry point, or uninstall its package",
        )
    return format
