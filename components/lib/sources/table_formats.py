"""Folders in which a log says which files are data. The others hold rows that were deleted or never committed."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import unquote

from shapeline.components.lib.core.errors import DataError, StorageError
from shapeline.components.lib.core.storage import Location, map_files, shown_name

from .delta_log import LOG_FOLDER

_STREAM_LOG = "_spark_metadata"
_PART_FILE = re.compile(r".*\.(parquet|orc|avro)|part-\d{5}.*|\d{20}\.json")
"""What these tools write. A file with any other name is not theirs, wherever it lies."""
_FORMAT_BY_PATH = {
    "Hive ACID": re.compile(r"/(base_\d{7}|(delete_)?delta_\d{7}_\d{7})(_\w+)?/(bucket_\d+|\d+_\d+)[^/]*$"),
    "DuckLake": re.compile(r"/ducklake-[\da-f-]{36}(-delete)?\.parquet$"),
}
_ICEBERG_METADATA = re.compile(r"(v\d+|\d{5}-[\da-f-]+)(\.gz)?\.metadata\.json")
_PAIMON_SCHEMA = re.compile(r"schema-\d+")
_UNFINISHED = re.compile(r"(^|/)(_temporary|__magic[^/]*|_impala_insert_staging|_tmp\.[^/]*)/|\._COPYING_$")
_TRANSACTION = re.compile(r"-tid-(\d+)-")
_DENIED = re.compile(r"(?i)access.?denied|forbidden|\b403\b")


def uncommitted(root: Location, files: Sequence[Location], listing: Sequence[Location] | None) -> set[Location]:
    """Find the files that their writer would not read. Refuse the files of a table that must be read by its log.

    `listing` has every file below `root`, if they were listed, which spares a request for each folder.
    """
    for name, pattern in _FORMAT_BY_PATH.items():
        if file := next((file for file in files if pattern.search(file.uri)), None):
            raise _unsupported(file.parent, name)
    listed = _folders_above(listing or ())

    def is_folder(folder: Location) -> bool:
        if listing is not None and folder.uri.startswith(f"{root.uri}/"):
            return folder in listed
        return _is_visible_folder(folder)

    parts = [file for file in files if _PART_FILE.fullmatch(file.name)]
    left_out = {file for file in files if _UNFINISHED.search(file.relative_to(root))}
    for folder in sorted(_folders_above(parts), key=str):
        _refuse_table(folder, is_folder)
        if is_folder(folder / _STREAM_LOG):
            names = _committed_by_stream(folder)
            left_out |= {file for file in parts if file.uri.startswith(f"{folder.uri}/") and file.name not in names}
    of_transactions = {file for file in parts if _TRANSACTION.search(file.name)}
    for found in map_files(_uncommitted_by_databricks, list({file.parent for file in of_transactions})):
        left_out |= found & of_transactions
    return left_out


def delta_table_around(file: Location) -> Location | None:
    return next((each for each in _folders_above([file.resolved()]) if _is_visible_folder(each / LOG_FOLDER)), None)


def _folders_above(files: Collection[Location]) -> set[Location]:
    folders: set[Location] = set()
    for folder in {file.parent for file in files}:
        while folder not in folders:
            folders.add(folder)
            is_bucket = folder.is_remote and "/" not in folder.uri.partition("://")[2]
            folder = folder if is_bucket else folder.parent
    return folders


def _is_visible_folder(folder: Location) -> bool:
    try:
        return folder.is_folder()
    except StorageError as error:
        # Access is often granted to the data's own prefix alone.
        if _DENIED.search(str(error).replace(folder.uri, "")):
            return False
        raise


def _refuse_table(folder: Location, is_folder: Callable[[Location], bool]) -> None:
    if is_folder(folder / LOG_FOLDER):
        raise DataError(
            f"The data includes files of the Delta table {shown_name(folder)}, which can only be read whole.",
            expected="the table's own folder, whose log says which rows were deleted or replaced",
            found="a file or folder inside it, a glob, or a folder above it",
            fix=f"give the folder {shown_name(folder)} as the data",
        )
    if is_folder(folder / ".hoodie"):
        raise _unsupported(folder, "Hudi")
    if is_folder(folder / "metadata") and any(map(_ICEBERG_METADATA.match, (folder / "metadata").names())):
        raise _unsupported(folder, "Iceberg")
    if is_folder(folder / "schema") and any(map(_PAIMON_SCHEMA.fullmatch, (folder / "schema").names())):
        raise _unsupported(folder, "Paimon")


def _unsupported(folder: Location, table_format: str) -> DataError:
    return DataError(
        f"{shown_name(folder)} holds a table in the {table_format} format, which Shapeline does not read.",
        expected="plain files, or a Delta table",
        found="files that may hold rows which were deleted or replaced",
        fix="export the table as Parquet, or read it with a query: data.database and a .sql file",
    )


@contextmanager
def _reading_log(file: Location) -> Iterator[str]:
    try:
        yield file.read_text()
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{shown_name(file)} is damaged, so it is not known which files beside it are data.",
            found=repr(error),
            fix="copy the folder again, or export it as plain files",
        ) from error


def _committed_by_stream(folder: Location) -> set[str]:
    """Name the files in the log of Spark's Structured Streaming. Its paths are absolute, and the folder may move."""
    batches = [name for name in (folder / _STREAM_LOG).names() if re.fullmatch(r"\d+(\.compact)?", name)]
    compacted = max((int(name.partition(".")[0]) for name in batches if "." in name), default=0)
    names = set()
    for batch in batches:
        if int(batch.partition(".")[0]) >= compacted:
            with _reading_log(folder / _STREAM_LOG / batch) as text:
                names |= {unquote(json.loads(line)["path"].rpartition("/")[2]) for line in text.splitlines()[1:]}
    return names


def _uncommitted_by_databricks(folder: Location) -> set[Location]:
    """Find the files that a commit removed, or whose transaction has started and not been committed."""
    names, removed = set(folder.names()), set()
    for name in names:
        if re.fullmatch(r"_committed_(vacuum)?\d+", name):
            with _reading_log(folder / name) as text:
                removed |= set(json.loads(text)["removed"])
        elif (match := _TRANSACTION.search(name)) and f"_started_{match[1]}" in names:
            removed |= set() if f"_committed_{match[1]}" in names else {name}
    return {folder / name for name in removed}
