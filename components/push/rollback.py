"""Publishing an earlier version again, and withdrawing the model that it replaces."""

import functools

from shapeline.components.lib.artifacts.versions import (
    Version,
    damaged_file,
    original_number,
    private_folder,
    pushed_versions,
    read_records,
    refuse_if_damaged,
)
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location

from .candidate import utc_now
from .commit import add_version, open_for_push
from .listing import require_versions


def roll_back(folder: Location, number: int) -> None:
    """A model server serves the highest number, so the version is copied to the next."""
    require_versions(folder)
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
