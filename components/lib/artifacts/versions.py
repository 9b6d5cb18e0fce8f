"""The folder that `push` writes: versions `1/`, `2/` and so on, each a SavedModel with Shapeline's files inside it."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import suppress

from pydantic import Field

from shapeline.components.lib.compat import folders
from shapeline.components.lib.core.errors import DataError, ModelError
from shapeline.components.lib.core.hashing import Checksums, find_damage
from shapeline.components.lib.core.storage import Location, map_files
from shapeline.components.lib.core.versioned_json import Stored

from .lineage import Lineage

GRAPH_FILE = "saved_model.pb"
"""What a model server looks for. It is written last, so a version that has it is whole."""

PRIVATE = ".private"
"""Holds, by version number, the files that could reveal training rows."""
HISTORY = ".history"
"""Holds, by number, a copy of each version's version.json and metrics.json, which outlives the version."""

_DAMAGE_FIX = (
    "run the training spec again, which pushes the model as a new version,\n"
    "or publish an earlier version with `shapeline rollback`"
)


class Version(Stored):
    file_name = "version.json"
    format_version: int = 2
    upgrades = {1: folders.from_version_1}

    name: str
    """Of the spec that made it."""
    pushed: str
    """The time, in UTC."""
    lineage: Lineage | None = None
    """None if it was not recorded."""
    restores: int | None = None
    """For a rollback: the number under which this model was first pushed."""
    withdraws: int | None = None
    """For a rollback: the version that it replaced."""
    has_checksums: bool = Field(default=True, exclude=True)


class PushResult(Stored):
    """The push step's output."""

    file_name = "pushed.json"

    location: str
    version: int
    is_new: bool
    """False if the newest version was this model already, or if this model was withdrawn."""
    withdrawn_as: int | None = None
    """If this model was not pushed because it was withdrawn: its version. `version` is then the one in service."""


def numbered_folders(folder: Location) -> list[Location]:
    """List what is named by a number in a folder, the highest first."""
    names = [name for name in folder.names() if name.isdecimal()]
    return [folder / name for name in sorted(names, key=int, reverse=True)]


def pushed_versions(folder: Location) -> Iterator[Location]:
    """Yield the versions whose push was completed, damaged or not, the newest first."""
    for version in numbered_folders(folder):
        if (version / GRAPH_FILE).is_file() or _was_pushed_but_lacks_graph(version):
            yield version


def _was_pushed_but_lacks_graph(version: Location) -> bool:
    # Only in a bucket do the files of a version appear one by one.
    was_whole = Version.is_in(history_folder(version)) or (not version.is_remote and Version.is_in(version))
    return was_whole and bool(version.files())


def newest_version(folder: Location) -> Location | None:
    """Find the version in service, which is the one with the highest number."""
    return next(pushed_versions(folder), None)


def usable_versions(folder: Location, limit: int | None = None) -> list[Location]:
    """List the versions that are neither damaged nor withdrawn, the newest first. Each is read in full to check it."""
    withdrawn = withdrawn_numbers(folder)
    candidates = (version for version in pushed_versions(folder) if int(version.name) not in withdrawn)
    return list(itertools.islice((version for version in candidates if not damaged_file(version)), limit))


def newest_usable_version(folder: Location) -> Location | None:
    return next(iter(usable_versions(folder, limit=1)), None)


def private_folder(model: Location) -> Location:
    """Locate the files that could reveal a model's training rows. A version keeps them out of the served folder."""
    if not Version.is_in(model):
        return model / "private"
    # A link such as `current` stands for the version that it points to.
    version = model if model.name.isdecimal() else model.resolved()
    return version.parent / PRIVATE / version.name


def history_folder(version: Location) -> Location:
    return version.parent / HISTORY / version.name


def read_record(version: Location) -> Version | None:
    """Read a version's version.json or, if that is gone or damaged, its copy."""
    for folder in (version, history_folder(version)):
        with suppress(DataError):
            if Version.is_in(folder):
                return Version.read(folder)
    return None


def read_records(folder: Location) -> dict[int, Version]:
    """Read the record of every version that was pushed, even if it was pruned or deleted since, the oldest first."""
    numbers = sorted({int(each.name) for each in (*pushed_versions(folder), *numbered_folders(folder / HISTORY))})
    records = map_files(read_record, [folder / str(number) for number in numbers])
    return {number: record for number, record in zip(numbers, records, strict=True) if record}


def original_number(number: int, records: dict[int, Version]) -> int:
    """Give the number under which a version's model was first pushed."""
    return (records[number].restores or number) if number in records else number


def withdrawn_numbers(folder: Location) -> set[int]:
    """Give the numbers of the models that a rollback replaced, or that were deleted while they were in service."""
    if not (newest := newest_version(folder)):
        return set()
    records, in_service = read_records(folder), int(newest.name)
    models: set[int] = set()
    for number, record in records.items():
        if number > in_service:
            models.add(original_number(number, records))
            continue
        if record.withdraws:
            models.add(original_number(record.withdraws, records))
        models.discard(original_number(number, records))
    models.discard(original_number(in_service, records))
    return {number for number in records if original_number(number, records) in models}


def is_version(folder: Location) -> bool:
    return Version.is_in(folder) or ((folder / GRAPH_FILE).is_file() and Checksums.is_in(folder))


def damaged_file(version: Location) -> Location | None:
    """Find a file of a version that is gone or has changed since the push."""
    private = private_folder(version)
    if not version.is_remote:
        return _damaged_file(version, private)
    return _damaged_file_cached(
        version, private, frozenset((version.listed_stamps() | private.listed_stamps()).items())
    )


@functools.lru_cache(maxsize=64)
def _damaged_file_cached(version: Location, private: Location, _stamps: object) -> Location | None:
    """Cache the answer while the objects are unchanged: several steps ask, and each check downloads the version."""
    return _damaged_file(version, private)


def _damaged_file(version: Location, private: Location) -> Location | None:
    if Checksums.is_in(version):
        return find_damage(version) or find_damage(private)
    if not (record := read_record(version)):
        return None
    return version / Checksums.file_name if record.has_checksums else folders.first_unreadable_file(version)


def describe_damage(version: Location, file: Location) -> str:
    return f"{file.relative_to(version.parent)} {'has changed since the push' if file.is_file() else 'is missing'}"


def refuse_if_damaged(version: Location, fix: str = _DAMAGE_FIX) -> None:
    if file := damaged_file(version):
        raise ModelError(f"The version {version} is damaged.", found=describe_damage(version, file), fix=fix)
