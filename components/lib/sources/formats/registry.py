"""The list of formats, and which of them reads each file of a folder."""

import re
from collections.abc import Iterable, Sequence

from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location, map_files, shown_name
from shapeline.components.lib.sources.images import folder as images
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.paths import locate, root_of, visible_and_hidden

from . import csv, excel, json, numpy, parquet, tfrecord
from .base import DataFile, FileFormat, FileReader, has_suffix
from .plugin import plugin_formats

BUILT_IN_FORMATS = (parquet.FORMAT, numpy.FORMAT, excel.FORMAT, tfrecord.FORMAT, images.FORMAT, json.FORMAT, csv.FORMAT)
"""The first that matches a file reads it. CSV takes any text, so it stays last."""

_DOCUMENT = re.compile(r"(?i)(readme|licen[cs]e|changelog)(\..*)?|.*\.(md|rst|html|pdf|py|ipynb|ya?ml|pbtxt|crc|names)")
_SMALL_FILE_BYTES = 1 << 20
_OTHER_KIND = "as empty or not data of the same kind. To read one with the others, name it as they are named."
_HIDDEN = "as hidden. To read one, take the leading dot off its name or its folder's."


def all_formats() -> list[FileFormat]:
    return [*plugin_formats(), *BUILT_IN_FORMATS]


def table_suffixes() -> list[str]:
    return [suffix for each in all_formats() for suffix in each.suffixes]


def open_file(
    location: Location, options: ReadOptions, root: Location | None = None, size: int | None = None
) -> FileReader:
    """`size` is given for a folder's tables, so that the small ones can be read together."""
    stored_bytes = size if size is not None and size <= _SMALL_FILE_BYTES else None
    file, formats = DataFile(location, root or location.parent, options, stored_bytes), all_formats()
    if not file.magic:
        raise DataError(f"{location} is empty.", expected="rows of data", found="0 bytes", fix="save or copy it again")
    for each in formats:
        if each.matches(file):
            return each.open(file)
    raise DataError(
        f"{location} is not in a format that Shapeline reads.",
        expected="one of " + ", ".join(sorted((each.name for each in formats), key=str.lower)),
        found=f"binary data that starts with {file.head[:12]!r}",
        fix="export it as Parquet or CSV, or set data.encoding if it is text; "
        "a pickle is never opened, as it could run code",
    )


def open_files(location: str, options: ReadOptions) -> tuple[list[FileReader], list[str]]:
    """Open a file, or the files of a folder or glob: as Shapeline's own records, as images, or else as tables."""
    root, (files, hidden) = root_of(location), visible_and_hidden(location)
    if root.is_file():
        return [open_file(root, options)], []
    is_glob, suffixes = root != locate(location), table_suffixes()
    tables = [file for file in files if has_suffix(file, suffixes)]
    if not is_glob and (readers := tfrecord.open_own_records(root, options)) is not None:
        used = files
    elif opened := images.open_folder(root, files, tables, options, lambda file: open_file(file, options, root)):
        readers, used = opened
    else:
        sizes = _data_files(files, tables, is_glob)
        used = list(sizes)
        readers = list(map_files(lambda file: open_file(file, options, root, sizes[file]), used))
    hidden_data = [file for file in hidden if has_suffix(file, [*suffixes, "json"]) or images.is_image(file)]
    notes = [*_skipped_note(root, set(files) - set(used), _OTHER_KIND), *_skipped_note(root, hidden_data, _HIDDEN)]
    return readers, notes


def _data_files(files: Sequence[Location], tables: Sequence[Location], is_glob: bool) -> dict[Location, int]:
    """Choose the files to read as tables, and give their sizes."""
    known = set(tables)
    data = [file for file in files if file in known or not (_DOCUMENT.fullmatch(file.name) or images.is_image(file))]
    if tables and not is_glob:
        # Beside tables, these are most often metadata.
        data = [file for file in data if file in known or not file.name.lower().endswith((".json", ".txt"))]
    sizes = dict(zip(data or files, map_files(Location.size, data or files), strict=True))
    return {file: size for file, size in sizes.items() if size} or sizes


def _skipped_note(root: Location, files: Iterable[Location], reason: str) -> list[str]:
    names = sorted(file.relative_to(root) for file in files)
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return [f"{shown_name(root)}: skipped {', '.join(names[:5])}{more}, {reason}"] if names else []
