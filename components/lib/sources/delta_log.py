"""One version of a Delta table: which files it has, and how old each is.

The deltalake library only ever sees a local folder. A table in a bucket is copied by `Location`, since the library's
own clients find other credentials than ours do, and would ask a metadata server when they find none.
"""

import base64
import hashlib
import json
import re
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.storage import Location, map_files, raise_if_disk_failed, shown_name

if TYPE_CHECKING:
    from deltalake import DeltaTable

LOG_FOLDER = "_delta_log"

_AT_VERSION = re.compile(r"(?s)(.+)@v(\d{1,18})")
_LOG_FILE = re.compile(r"(\d{20})\.(?:json|(checkpoint)(?:\.\d{10}\.(\d{10})|\.[\da-f-]{36})?\.(?:parquet|json))")
_ELSEWHERE = re.compile(r"(?i)([a-z][a-z\d+.-]*:)?/|(.*/)?\.\./")
_Z85_TO_BASE85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_DATE = re.compile(r"(19|20)\d\d(-\d\d(-\d\d.*)?|[01]\d[0-3]\d)")
_PARTS_OF_DATE = ("year", "month", "day", "hour")
_RUST_BACKTRACE = re.compile(r" 0: \S+.* 1: .*")
_SCRATCH_FOLDER = re.compile(r"""[^\s"']*/shapeline-\w+/""")


class TablePath(NamedTuple):
    folder: Location
    version: int | None
    """None for the newest."""


class LiveFile(NamedTuple):
    logged_path: str
    """As the log has it, escaped as a URI is."""
    size: int
    rows: int | None
    """None if its writer kept no statistics."""
    deletion_vector: dict[str, Any] | None
    age: tuple[Any, ...]
    """Sorts the oldest data first."""

    @property
    def path(self) -> str:
        return unquote(self.logged_path)

    @property
    def deleted(self) -> int:
        return self.deletion_vector["cardinality"] if self.deletion_vector else 0


@dataclass(frozen=True)
class Snapshot:
    folder: Location
    id: str
    version: int
    live: Sequence[LiveFile]
    """In the order of the log, newest commit first."""
    other_paths: Sequence[str]
    """The files of the log and the deletion vectors that it needs."""
    variant_columns: Sequence[str]
    """The library gives their values still encoded."""

    @property
    def paths(self) -> list[str]:
        return [*(file.path for file in self.live), *self.other_paths]

    @property
    def sha256(self) -> str:
        # Two copies of a table share its id, and may each go on to write their own next version.
        files = sorted((file.path, file.size, file.deleted) for file in self.live)
        return hashlib.sha256(json.dumps([self.id, self.version, files]).encode()).hexdigest()


def find_table(location: Location) -> TablePath | None:
    """Say which Delta table a location names, if it does. `table@v12` names a version, as it does in Spark."""
    folder = without_version(location)
    if folder.is_file() or not (folder / LOG_FOLDER).is_folder():
        return None
    return TablePath(folder, None if folder == location else int(location.uri.rpartition("@v")[2]))


def without_version(location: Location) -> Location:
    match = _AT_VERSION.fullmatch(location.uri)
    is_version = match and not location.exists() and (Location(match[1]) / LOG_FOLDER).is_folder()
    return Location(match[1]) if match and is_version else location


def version_of(table: TablePath) -> int:
    return _log_files(table)[0]


def read_snapshot(table: TablePath) -> Snapshot:
    version, log = _log_files(table)
    with _opened(table.folder, version, log) as delta, library_errors(table.folder):
        actions = delta.get_add_actions()
        wanted = ("path", "size_bytes", "modification_time", "num_records", "partition", "deletion_vector")
        columns = {name: actions[name].to_pylist() for name in wanted if name in actions.column_names}
        table_id = str(delta.metadata().id)
        variants = [field.name for field in delta.schema().fields if field.type.type == "variant"]
    added = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    times = _time_partitions([each.get("partition") or {} for each in added])
    live = [_live_file(each, times) for each in added]
    vectors = sorted({path for each in added if (path := _deletion_vector_path(each.get("deletion_vector")))})
    snapshot = Snapshot(table.folder, table_id, version, live, [*vectors, *log], variants)
    if elsewhere := next(filter(_ELSEWHERE.match, snapshot.paths), None):
        raise DataError(
            f"The Delta table {shown_name(table.folder)} has files outside its folder, as a shallow clone does.",
            found=elsewhere,
            fix="name the table that it was cloned from, or make a deep clone",
        )
    return snapshot


def _log_files(table: TablePath) -> tuple[int, list[str]]:
    """Give the version to read, and the log from the last whole checkpoint up to it."""
    log, name = table.folder / LOG_FOLDER, shown_name(table.folder)
    names = log.names()
    entries = [match for match in map(_LOG_FILE.fullmatch, names) if match]
    if not (versions := sorted({int(entry[1]) for entry in entries})):
        raise DataError(f"The Delta table {name} has no commit.", fix=f"copy it again, with all of its {LOG_FOLDER}")
    version = versions[-1] if table.version is None else table.version
    if version not in versions:
        raise SpecError(
            f"The Delta table {name} has no version {version}.",
            expected=f"{versions[0]} to {versions[-1]}",
            fix=f"name one of those, or leave out @v{version} for the newest",
        )
    parts = Counter((int(entry[1]), int(entry[3] or 1)) for entry in entries if entry[2])
    first = max((at for (at, needed), found in parts.items() if at <= version and found >= needed), default=0)
    files = [log / entry[0] for entry in entries if first <= int(entry[1]) <= version]
    sidecars = (log / "_sidecars").files() if "_sidecars" in names else []
    return version, [file.relative_to(table.folder) for file in (*sidecars, *files)]


def _time_partitions(partitions: Sequence[dict[str, Any]]) -> list[str]:
    """Name the partition columns that date the rows: those of dates, or a year and its parts."""
    values = {name: {str(each[name]) for each in partitions if each.get(name)} for name in next(iter(partitions), {})}
    dates = [name for name, own in values.items() if own and all(map(_DATE.fullmatch, own))]
    by_lower_case = {name.lower(): name for name in values}
    parts = [by_lower_case[part] for part in _PARTS_OF_DATE if part in by_lower_case]
    return [*dates, *parts] if dates or "year" in by_lower_case else []


def _live_file(added: dict[str, Any], time_partitions: Sequence[str]) -> LiveFile:
    # A file that an update or a compaction rewrote is new, though its rows are old. Its partition still dates them.
    dates = [str(added["partition"][name] or "").zfill(2) for name in time_partitions]
    age = (*dates, added["modification_time"], added["path"])
    return LiveFile(added["path"], added["size_bytes"], added.get("num_records"), added.get("deletion_vector"), age)


def _deletion_vector_path(vector: dict[str, Any] | None) -> str | None:
    """Give the file that holds a deletion vector, unless the log itself does."""
    if not vector or vector["storageType"] == "i":
        return None
    text = vector["pathOrInlineDv"]
    if vector["storageType"] == "p":
        return text
    name = uuid.UUID(bytes=base64.b85decode(text[-20:].translate(_Z85_TO_BASE85)))
    return f"{text[:-20]}/deletion_vector_{name}.bin".removeprefix("/")


@contextmanager
def opened_part(snapshot: Snapshot, files: Sequence[LiveFile]) -> Iterator["DeltaTable"]:
    """Load a table that has only these files. The library takes no list of files, so a commit removes the others."""
    wanted = {file.path for file in files}
    others = [file for file in snapshot.live if file.path not in wanted]
    with _opened(snapshot.folder, snapshot.version, [*sorted(wanted), *snapshot.other_paths], others) as table:
        if (found := len(table.file_uris())) != len(files):
            raise RuntimeError(f"{len(files)} files of {snapshot.folder} were asked for, but the library has {found}")
        yield table


@contextmanager
def _opened(
    folder: Location, version: int, paths: Sequence[str], removed: Sequence[LiveFile] = ()
) -> Iterator["DeltaTable"]:
    """Load a table from a scratch folder, which holds links to these files or copies of them."""
    if not find_spec("deltalake"):
        raise SpecError(
            f"{shown_name(folder)} is a Delta table, and the library that reads them is not installed.",
            fix='pip install ".[delta]" in the checkout, or pip install deltalake',
        )
    from deltalake import DeltaTable

    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:

        def fetch(file: Location) -> None:
            if not file.is_file():
                raise DataError(
                    f"Version {version} of the Delta table {shown_name(folder)} has lost a file.",
                    found=f"no {file.relative_to(folder)}",
                    fix="if VACUUM deleted it, read a newer version; otherwise copy the table again",
                )
            copy = Location(scratch) / file.relative_to(folder)
            if file.is_remote:
                file.copy_to(copy)
            else:
                copy.link_to(file)

        list(map_files(fetch, [folder / path for path in paths]))
        if removed:
            version += 1
            commit = "\n".join(json.dumps({"remove": _remove_action(file)}) for file in removed)
            (Location(scratch) / LOG_FOLDER / f"{version:020}.json").write_text(commit)
        with library_errors(folder):
            table = DeltaTable(scratch, version)
        yield table


def _remove_action(file: LiveFile) -> dict[str, Any]:
    return {"path": file.logged_path, "deletionVector": file.deletion_vector, "dataChange": True}


@contextmanager
def library_errors(folder: Location) -> Iterator[None]:
    try:
        yield
    except (MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        # The library raises plain Exception too, and BaseException for a panic in Rust.
        raise_if_disk_failed(error, folder.uri)
        message = _RUST_BACKTRACE.sub("", " ".join(str(error).split()))
        raise DataError(
            f"The Delta table {shown_name(folder)} is damaged, or uses a feature that deltalake cannot read.",
            found=_SCRATCH_FOLDER.sub("", message)[:400],
            fix="copy it again, upgrade deltalake, or export the table as Parquet",
        ) from error
