"""Changing a folder of versions: locking it, adding a version atomically, pruning, and clearing leftovers."""

import datetime
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.versions import (
    GRAPH_FILE,
    HISTORY,
    PRIVATE,
    Version,
    history_folder,
    numbered_folders,
    pushed_versions,
)
from shapeline.components.lib.compat import folders
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError, StorageError
from shapeline.components.lib.core.hashing import Checksums
from shapeline.components.lib.core.locks import Lock, open_lock
from shapeline.components.lib.core.storage import Location, map_files
from shapeline.components.lib.core.wording import listed

WriteVersion = Callable[[Location, Location], None]
"""Writes what is served into one local folder, and any private files into another."""

_CLAIMS = ".claims"
"""Has an entry for every version number that was ever used, so that none is used twice."""
_STAGING = ".staging"
_STAGED_NAME = re.compile(r"[0-9a-f]{32}")
_LOCK_WAIT_MINUTES = 30


def utc_now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class LockedFolder:
    """A folder of versions that this process alone may change."""

    folder: Location
    lock: Lock
    staging: Location
    """Where a version is prepared. The lock's next holder deletes it, so one that lost its lease cannot commit."""


@contextmanager
def open_for_push(folder: Location) -> Iterator[LockedFolder]:
    """Lock a folder of versions against other pushes, and clean up after one that was killed."""
    lost = StorageError(
        f"Another push has taken over {folder}, so this one stopped.",
        found="this one did not renew its lease in time, as when a machine sleeps",
        fix="run it again",
    )
    with open_lock(folder / ".lock", folder / ".leases", lost) as lock:
        if not lock.acquire():
            holder = f" It is {lock.other_holder}." if lock.other_holder else ""
            progress.say(f"Waiting for another push to {folder}.{holder}")
            if not lock.acquire(_LOCK_WAIT_MINUTES * 60):
                raise StorageError(
                    f"Another push has held {folder} for {_LOCK_WAIT_MINUTES} minutes.",
                    fix="end it, and run this again",
                )
        _clear_leftovers(folder)
        _complete_history(folder)
        yield LockedFolder(folder, lock, folder / _STAGING / uuid.uuid4().hex)


def add_version(target: LockedFolder, write: WriteVersion) -> Location:
    """Stage what `write` makes, add its checksums, and publish it as the next version."""
    try:
        _refuse_mounted_bucket(target)
        _stage(target.staging, write)
        target.lock.check_held()
        version = _claim_next_number(target.folder)
        _commit(target, version)
    finally:
        # The next push clears whatever cannot be deleted now.
        with suppress(OSError, StorageError):
            target.staging.remove()
    # The version is in service by now, and the next push completes the history.
    with suppress(OSError, StorageError):
        _add_to_history(version)
    return version


def _refuse_mounted_bucket(target: LockedFolder) -> None:
    """It would show half a version, and its file locks do not reach other machines."""
    if not target.folder.is_remote and not target.staging.renames_folders():
        raise SpecError(
            f"Cannot push to {target.folder}: its file system cannot rename a folder, as on a mounted bucket.",
            fix="give push.to the bucket's own gs:// or s3:// address",
        )


def _stage(staging: Location, write: WriteVersion) -> None:
    if not staging.is_remote:
        _write_with_checksums(staging, write)
        return
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        local = Location(scratch)
        _write_with_checksums(local, write)
        uploads = [staging / file.relative_to(local) for file in local.files()]
        list(map_files(lambda upload: (local / upload.relative_to(staging)).copy_to(upload), uploads))


def _write_with_checksums(folder: Location, write: WriteVersion) -> None:
    write(folder / "version", folder / "private")
    for part in (folder / "version", folder / "private"):
        if part.files():
            Checksums.of(part).write(part)


def _claim_next_number(folder: Location) -> Location:
    taken = [
        int(each.name) for place in (folder, folder / _CLAIMS, folder / HISTORY) for each in numbered_folders(place)
    ]
    version = folder / str(1 + max(taken, default=0))
    _claim(version)
    return version


def _claim(version: Location) -> None:
    (version.parent / _CLAIMS / version.name / "claimed").write_text("")


def _commit(target: LockedFolder, version: Location) -> None:
    staged, private = target.staging / "version", version.parent / PRIVATE / version.name
    if not version.is_remote:
        if (target.staging / "private").files():
            (target.staging / "private").move_to(private)
        os.rename(staged.uri, version.uri)
        return
    # A server takes a numbered folder for a version as soon as it sees it, so the slow work comes first.
    _copy_in_bucket((target.staging / "private").files(), target.staging / "private", private)
    files = [file for file in staged.files() if file != staged / GRAPH_FILE]
    target.lock.check_held()
    try:
        _copy_in_bucket(files, staged, version)
        (staged / GRAPH_FILE).copy_in_bucket(version / GRAPH_FILE)
    except BaseException:
        with suppress(StorageError):
            (version / GRAPH_FILE).remove()
            version.remove()
        raise


def _copy_in_bucket(files: list[Location], source: Location, target: Location) -> None:
    list(map_files(lambda file: file.copy_in_bucket(target / file.relative_to(source)), files))


def _add_to_history(version: Location) -> None:
    for name in (Metrics.file_name, Version.file_name):
        (version / name).copy_to(history_folder(version) / name)


def _complete_history(folder: Location) -> None:
    """Record the versions of earlier releases, and one whose push was killed just after it appeared."""
    for version in pushed_versions(folder):
        if not Version.is_in(history_folder(version)) and Version.is_in(version):
            _claim(version)
            _add_to_history(version)


def _clear_leftovers(folder: Location) -> None:
    for parent, pattern in ((folder / _STAGING, _STAGED_NAME), (folder, folders.STAGED_NAME)):
        for name in filter(pattern.fullmatch, parent.names()):
            (parent / name).remove()
    # A numbered folder that no push claimed is the user's.
    unused = set((folder / _CLAIMS).names()) - {version.name for version in pushed_versions(folder)}
    for parent in (folder / PRIVATE, folder) if folder.is_remote else (folder / PRIVATE,):
        for name in unused.intersection(parent.names()):
            (parent / name).remove()


def prune(target: LockedFolder, keep: int) -> None:
    """Delete all but the newest `keep` versions. Their history stays. A failure is only a warning: the push is done."""
    # A SavedModel that another program put here has no record.
    ours = [version for version in pushed_versions(target.folder) if Version.is_in(history_folder(version))]
    for version in reversed(ours[keep:]):
        if added := _files_added_to(version):
            progress.warn(f"{version} is not pruned, as it holds files that push did not write: {listed(added)}.")
            continue
        try:
            _delete(target, version)
        except (OSError, StorageError) as error:
            progress.warn(f"{version} could not be pruned, and the next push will try again: {error}")
            return
        progress.say(f"Pruned {version}, as push.keep is {keep}.")


def _files_added_to(version: Location) -> list[str]:
    if not (checksums := Checksums.read_or_none(version)):
        return []
    pushed = {*checksums.files, Checksums.file_name, ".DS_Store"}
    return [path for file in version.files() if (path := file.relative_to(version)) not in pushed]


def _delete(target: LockedFolder, version: Location) -> None:
    target.lock.check_held()
    if version.is_remote:
        version.remove()
    else:
        # A rename is atomic, so no server sees half a version.
        os.makedirs(target.staging.parent.uri, exist_ok=True)
        os.rename(version.uri, target.staging.uri)
        target.staging.remove()
    (version.parent / PRIVATE / version.name).remove()
