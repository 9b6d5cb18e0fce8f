"""What `shapeline versions` shows: each version's date, data, metrics and state."""

from contextlib import suppress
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
    pushed_versions,
    read_records,
    withdrawn_numbers,
)
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.storage import Location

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


def require_versions(folder: Location) -> None:
    if not newest_version(folder) and not numbered_folders(folder / HISTORY):
        fix = f"give the folder above it, {folder.parent}" if is_version(folder) else "give a spec's push.to folder"
        raise SpecError(f"No version has been pushed to {folder}.", fix=fix)


def list_versions(folder: Location) -> list[VersionSummary]:
    """Describe every version that was pushed, the oldest first. Each that is still there is checked for damage."""
    require_versions(folder)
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
    return VersionSummary(
        version=int(version.name),
        location=version.uri,
        state=state,
        name=record.name if record else None,
        pushed=record.pushed if record else None,
        restores=record.restores if record else None,
        withdraws=record.withdraws if record else None,
        metrics=_scores(version),
        data=lineage.data if lineage else _data_from_statistics(version),
        lineage=lineage,
    )


def _scores(version: Location) -> Scores | None:
    for folder in (history_folder(version), version):
        with suppress(DataError, SpecError):
            return Metrics.read(folder).scores
    return None


def _data_from_statistics(version: Location) -> DataLineage | None:
    with suppress(DataError, SpecError):
        return DataLineage.from_statistics(version / "statistics")
    return None
