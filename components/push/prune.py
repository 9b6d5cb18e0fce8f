"""`push.keep`: deleting the oldest versions. Their numbers stay spent, and their records stay in the history."""

import os
from contextlib import suppress

from shapeline.components.lib.artifacts.versions import PRIVATE, Version, history_folder, pushed_versions
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError, SpecError, StorageError
from shapeline.components.lib.core.seal import Seal
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import listed

from .lock import PushLock


def prune(lock: PushLock, keep: int) -> None:
    """Delete all but the newest `keep` versions. A failure is only a warning, since the push itself is done."""
    # A SavedModel that another program put here has no record.
    ours = [version for version in pushed_versions(lock.folder) if Version.is_in(history_folder(version))]
    for version in reversed(ours[keep:]):
        if added := _files_added_to(version):
            progress.warn(f"{version} is not pruned, as it holds files that push did not write: {listed(added)}.")
            continue
        try:
            _delete(lock, version)
        except (OSError, StorageError) as error:
            progress.warn(f"{version} could not be pruned, and the next push will try again: {error}")
            return
        progress.say(f"Pruned {version}, as push.keep is {keep}.")


def _files_added_to(version: Location) -> list[str]:
    with suppress(DataError, SpecError):
        sealed = {*Seal.read(version).files, Seal.file_name, ".DS_Store"}
        return [path for file in version.files() if (path := file.relative_to(version)) not in sealed]
    return []


def _delete(lock: PushLock, version: Location) -> None:
    lock.confirm()
    if version.is_remote:
        version.remove()
    else:
        # A rename takes it away all at once.
        os.makedirs(lock.staging.parent.uri, exist_ok=True)
        os.rename(version.uri, lock.staging.uri)
        lock.staging.remove()
    (version.parent / PRIVATE / version.name).remove()
