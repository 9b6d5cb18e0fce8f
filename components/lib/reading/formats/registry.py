"""The list of formats, and which of them reads each file of a source."""

import re
from collections.abc import Iterable

from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location, map_files
from shapeline.components.lib.reading.base.format import DataFile, DataFolder, has_suffix
from shapeline.components.lib.reading.base.options import DataOptions
from shapeline.components.lib.reading.base.reader import Reader
from shapeline.components.lib.reading.base.sources import locate, root_of, shown_name, visible_and_hidden

from . import csv, excel, images, json, numpy, parquet, tfrecord

FORMATS = (parquet.FORMAT, numpy.FORMAT, excel.FORMAT, tfrecord.FORMAT, images.FORMAT, json.FORMAT, csv.FORMAT)
"""The first that matches a file reads it. CSV takes any text, so it stays last."""

_DOCUMENT = re.compile(r"(?i)(readme|licen[cs]e|changelog)(\..*)?|.*\.(md|rst|html|pdf|py|ipynb|ya?ml|pbtxt|crc|names)")
_OTHER_KIND = "as empty or not data of the same kind. To read one with the others, name it as they are named."


def open_source(source: str, options: DataOptions) -> tuple[list[Reader], list[str]]:
    """Give a reader for each file of a source, and notes on the files that were skipped."""
    root, (files, hidden) = root_of(source), visible_and_hidden(source)
    if root.is_file():
        return [open_file(root, options)], []
    suffixes = [suffix for each in FORMATS for suffix in each.suffixes]
    tables = [file for file in files if has_suffix(file, suffixes)]
    readers, used = _open_folder(DataFolder(root, files, tables, root != locate(source), options))
    hidden_data = [file for file in hidden if has_suffix(file, [*suffixes, "json"]) or images.is_image(file)]
    return readers, [
        *_skipped_note(root, set(files) - set(used), _OTHER_KIND),
        *_skipped_note(root, hidden_data, "as hidden. To read one, take the leading dot off its name or its folder's."),
    ]


def _skipped_note(root: Location, files: Iterable[Location], reason: str) -> list[str]:
    names = sorted(file.relative_to(root) for file in files)
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return [f"{shown_name(root)}: skipped {', '.join(names[:5])}{more}, {reason}"] if names else []


def _open_folder(folder: DataFolder) -> tuple[list[Reader], list[Location]]:
    for each in FORMATS:
        if each.open_folder and (opened := each.open_folder(folder)):
            return opened
    used = [file for file in folder.files if not _DOCUMENT.fullmatch(file.name) and not images.is_image(file)]
    used = used or folder.files
    if not folder.is_glob and set(folder.tables).intersection(used):
        # Beside tables, these are most often metadata.
        used = [file for file in used if not file.name.lower().endswith((".json", ".txt"))]
    sizes = dict(zip(used, map_files(Location.size, used), strict=True))
    used = [file for file in used if sizes[file]] or used
    readers = list(map_files(lambda file: open_file(file, folder.options, folder.root), used))
    for file, reader in zip(used, readers, strict=True):
        reader.stored_bytes = sizes[file]
    return readers, used


def open_file(location: Location, options: DataOptions, root: Location | None = None) -> Reader:
    file = DataFile(location, root or location.parent, options)
    if not file.magic:
        raise DataError(f"{location} is empty.", expected="rows of data", found="0 bytes", fix="save or copy it again")
    for each in FORMATS:
        if each.matches(file):
            return each.open(file)
    raise DataError(
        f"{location} is not in a format that Shapeline reads.",
        expected="one of " + ", ".join(sorted((each.name for each in FORMATS), key=str.lower)),
        found=f"binary data that starts with {file.head[:12]!r}",
        fix="export it as Parquet or CSV; a pickle is never opened, as it could run code",
    )
