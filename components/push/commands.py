"""`shapeline versions`, which lists the versions of a folder, and `shapeline rollback`, which restores one."""

import functools
from typing import Literal

from pydantic import BaseModel

from shapeline.components.lib.artifacts.lineage import DataLineage, Lineage
from shapeline.components.lib.artifacts.metrics import Metrics, Scores
from shapeline.components.lib.artifacts.versions import (
    HISTORY,
    Version,
    damaged_file,
    history_folder,
    is_version,
    newest_version,
    numbered_folders,
    original_number,
    private_folder,
    pushed_versions,
    read_records,
    refuse_if_damaged,
    withdrawn_numbers,
)
from shapeline.components.lib.compat import folders
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location

from .commit import add_version, open_for_push, utc_now

State = Literal["in service", "replaced", "withdrawn", "damaged", "deleted"]


class VersionSummary(BaseModel):
    """All but the number, the location and the state is None if its file is gone or damaged."""

    version: int
    location: str
    state: State
    """`deleted` also stands for pruned."""
    name: str | None
    pushed: str | None
    restores: int | None
    withdraws: int | None
    metrics: Scores | None
    data: DataLineage | None
    lineage: Lineage | None


def _require_versions(folder: Location) -> None:
    if not newest_version(folder) and not numbered_folders(folder / HISTORY):
        fix = f"give the folder above it, {folder.parent}" if is_version(folder) else "give a spec's push.to folder"
        raise SpecError(f"No version has been pushed to {folder}.", fix=fix)


def list_versions(folder: Location) -> list[VersionSummary]:
    """Describe every version that was pushed, the oldest first. Each that is still there is checked for damage."""
    _require_versions(folder)
    present, records = [int(each.name) for each in pushed_versions(folder)], read_records(folder)
    withdrawn = withdrawn_numbers(folder)

    def state_of(number: int) -> State:
        if number not in present:
            return "deleted"
        if damaged_file(folder / str(number)):
            return "damaged"
        return "in service" if number == present[0] else "withdrawn" if number in withdrawn else "replaced"

    return [_summary(folder / str(each), state_of(each), records.get(each)) for each in sorted({*present, *records})]


def _summary(version: Location, state: State, record: Version | None) -> VersionSummary:
    lineage = record.lineage if record else None
    metrics = Metrics.read_or_none(history_folder(version)) or Metrics.read_or_none(version)
    return VersionSummary(
        version=int(version.name),
        location=version.uri,
        state=state,
        name=record.name if record else None,
        pushed=record.pushed if record else None,
        restores=record.restores if record else None,
        withdraws=record.withdraws if record else None,
        metrics=metrics.scores if metrics else None,
        data=lineage.data if lineage else folders.data_without_lineage(version),
        lineage=lineage,
    )


def roll_back(folder: Location, number: int) -> None:
    """Copy a version to the next number, as a server serves the highest, and withdraw the model that it replaces."""
    _require_versions(folder)
    with full_disk_explained(folder), open_for_push(folder) as target:
        versions, records = list(pushed_versions(folder)), read_records(folder)
        wanted = folder / str(number)
        _check_can_restore(wanted, versions, records)
        replaced = versions[0]
        is_same_model = original_number(int(replaced.name), records) == original_number(number, records)
        if is_same_model and not damaged_file(replaced):
            progress.say(f"Nothing to do: the model of version {number} is in service, as {replaced}.")
            return
        record = Version(
            name=records[number].name,
            pushed=utc_now(),
            lineage=records[number].lineage,
            restores=original_number(number, records),
            withdraws=None if is_same_model else int(replaced.name),
        )
        version = add_version(target, functools.partial(_write_copy, wanted, record))
    progress.say(f"Published version {number} again, as {version}.")
    if record.withdraws:
        progress.say(
            f"Version {record.withdraws} is withdrawn: a run with the same data and spec will not push it again."
        )


def _write_copy(version: Location, record: Version, content: Location, private: Location) -> None:
    version.copy_to(content)
    private_folder(version).copy_to(private)
    record.write(content)


def _check_can_restore(wanted: Location, versions: list[Location], records: dict[int, Version]) -> None:
    fix = "choose another version; `shapeline versions` lists them"
    if wanted not in versions or int(wanted.name) not in records:
        was = "it was pruned or deleted" if int(wanted.name) in records else ""
        known = ", ".join(version.name for version in reversed(versions[:20]))
        raise SpecError(
            f"{wanted.parent} has no version {wanted.name}.", expected=f"one of {known}", found=was, fix=fix
        )
    refuse_if_damaged(wanted, fix)
