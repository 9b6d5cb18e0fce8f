"""The list of formats, and which of them reads each file of a folder."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence

from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.storage import Location, map_files, shown_name
from shapeline.components.lib.sources.images import folder as images
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.partitions import partition_order, partition_values
from shapeline.components.lib.sources.paths import list_files, locate, root_of

from . import csv, excel, json, numpy, parquet, tfrecord
from .base import DataFile, FileFormat, FileReader, PartitionedReader, has_suffix
from .plugin import plugin_formats

BUILT_IN_FORMATS = (parquet.FORMAT, numpy.FORMAT, excel.FORMAT, tfrecord.FORMAT, images.FORMAT, json.FORMAT, csv.FORMAT)
"""The first that matches a file reads it. CSV takes any text, so it stays last."""

_NAMED_AS_DOCUMENT = re.compile(r"(?i)(readme|licen[cs]e|changelog)(\..*)?")
_NEVER_DATA = re.compile(r"(?i).*\.(md|rst|html|pdf|py|sql|ipynb|ya?ml|pbtxt|crc|names)")
_SMALL_FILE_BYTES = 1 << 20
_OTHER_KIND = "as empty or not data of the same kind. To read one with the others, name it as they are named."
_HIDDEN = "as hidden. To read one, take the leading dot off its name or its folder's."
_UNCOMMITTED = "as not committed by their writer, or since replaced."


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
    # JSON Lines and TFRecord have no header, so a batch of no rows is a file of no bytes.
    if not file.magic and not has_suffix(location, (*json.FORMAT.suffixes, *tfrecord.FORMAT.suffixes)):
        raise DataError(f"{location} is empty.", expected="rows of data", found="0 bytes", fix="save or copy it again")
    for each in formats:
        if each.matches(file):
            reader, values = each.open(file), partition_values(location.relative_to(file.root))
            return PartitionedReader(reader.partition, location, options, reader, values) if values else reader
    raise DataError(
        f"{location} is not in a format that Shapeline reads.",
        expected="one of " + ", ".join(sorted((each.name for each in formats), key=str.lower)),
        found=f"binary data that starts with {file.head[:12]!r}",
        fix="export it as Parquet or CSV, or set data.encoding if it is text; "
        "a pickle is never opened, as it could run code",
    )


def open_files(location: str, options: ReadOptions) -> tuple[list[FileReader], list[str]]:
    """Open a file, or the files of a folder or glob: as Shapeline's own records, as images, or else as tables."""
    root, (files, hidden, uncommitted) = root_of(location), list_files(location)
    if root.is_file():
        return [open_file(root, options)], []
    is_glob, suffixes = root != locate(location), table_suffixes()
    tables = [file for file in files if has_suffix(file, suffixes)]
    if not is_glob and (readers := tfrecord.open_own_records(root, options)) is not None:
        used = files
    elif opened := images.open_folder(root, files, tables, options, lambda file: open_file(file, options, root)):
        readers, used = opened
    else:
        sizes = _data_files(files, tables, is_glob, options)
        used = sorted(sizes, key=lambda file: partition_order(file.uri))
        readers = list(map_files(lambda file: open_file(file, options, root, sizes[file]), used))
    hidden_data = [file for file in hidden if has_suffix(file, [*suffixes, "json"]) or images.is_image(file)]
    notes = [*_skipped_note(root, set(files) - set(used), _OTHER_KIND), *_skipped_note(root, hidden_data, _HIDDEN)]
    return readers, [*notes, *_skipped_note(root, uncommitted, _UNCOMMITTED)]


def _data_files(
    files: Sequence[Location], tables: Sequence[Location], is_glob: bool, options: ReadOptions
) -> dict[Location, int]:
    """Choose the files to read as tables, and give their sizes. A name raises a doubt, which the columns settle."""
    known = set(tables)
    data = [file for file in files if file in known or not (_NEVER_DATA.fullmatch(file.name) or images.is_image(file))]
    sizes = dict(zip(data or files, map_files(Location.size, data or files), strict=True))
    sizes = {file: size for file, size in sizes.items() if size} or sizes
    # Beside tables, these are most often metadata.
    metadata = (".json", ".txt") if tables and not is_glob else ()
    doubted = [
        file
        for file in sizes
        if _NAMED_AS_DOCUMENT.fullmatch(file.name) or (file not in known and file.name.lower().endswith(metadata))
    ]
    sure = sorted(sizes.keys() - set(doubted), key=str)
    kept = {*sure, *_like_the_others(doubted, sure, known, options)}
    return {file: size for file, size in sizes.items() if file in kept} or sizes


def _like_the_others(
    doubted: Sequence[Location], sure: Sequence[Location], tables: set[Location], options: ReadOptions
) -> list[Location]:
    # A sales.json beside a sales.csv describes it, or is a copy of it.
    stems = {os.path.splitext(file.uri)[0] for file in sure}
    doubted = [file for file in doubted if os.path.splitext(file.uri)[0] not in stems]
    if not doubted or not sure or options.columns is not None:
        # There are no columns to compare, or every text file would seem to have the same.
        suffixes = {os.path.splitext(file.uri)[1] for file in sure} - {""}
        return [file for file in doubted if file in tables or os.path.splitext(file.uri)[1] in suffixes]
    usual = next(filter(None, (_column_names(file, options) for file in sure)), set())
    are_alike = map_files(lambda file: _shares_columns(file, usual, options, is_table=file in tables), doubted)
    return list(itertools.compress(doubted, are_alike))


def _column_names(file: Location, options: ReadOptions) -> set[str]:
    batch = next(open_file(file, options).read(None), None)
    return {name.casefold() for name in batch.columns} if batch else set()


def _shares_columns(file: Location, usual: set[str], options: ReadOptions, *, is_table: bool) -> bool:
    try:
        names = _column_names(file, options)
    except (DataError, SpecError):
        if is_table:
            raise
        return False
    return 2 * len(names & usual) > max(len(names), len(usual)) or (is_table and (not usual or names <= usual))


def _skipped_note(root: Location, files: Iterable[Location], reason: str) -> list[str]:
    names = sorted(file.relative_to(root) for file in files)
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return [f"{shown_name(root)}: skipped {', '.join(names[:5])}{more}, {reason}"] if names else []
