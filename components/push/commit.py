"""Making a version appear whole, under a number that no other has had, and clearing what a killed push left."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.versions import (
    GRAPH_FILE,
    HISTORY,
    PRIVATE,
    Version,
    history_folder,
    numbered,
    pushed_versions,
)
from shapeline.components.lib.core.errors import StorageError
from shapeline.components.lib.core.seal import Seal
from shapeline.components.lib.core.storage import Location, map_files

from .lock import STAGING, PushLock, locked

WriteVersion = Callable[[Location, Location], None]
"""Writes what is served into one local folder, and any private files into another."""

_CLAIMS = ".claims"
"""Has an entry for every number that was ever given out."""
_STAGED = re.compile(r"[0-9a-f]{32}")
_STAGED_BY_EARLIER_RELEASES = re.compile(r"\.[0-9a-f]{32}\.partial")


@contextmanager
def open_for_push(folder: Location) -> Iterator[PushLock]:
    """Hold a folder of versions against other pushes, and put right what an earlier one left unfinished."""
    with locked(folder) as lock:
        _clear_leftovers(folder)
        _complete_history(folder)
        yield lock


def add_version(lock: PushLock, write: WriteVersion) -> Location:
    """Stage and seal what `write` makes, and publish it as the next version."""
    try:
        _stage(lock.staging, write)
        lock.confirm()
        version = _claim_next_number(lock.folder)
        _commit(lock, version)
    finally:
        # The next push clears whatever cannot be deleted now.
        with suppress(OSError, StorageError):
            lock.staging.remove()
    # The version is in service by now, and the next push completes the history.
    with suppress(OSError, StorageError):
        _add_to_history(version)
    return version


def _stage(staging: Location, write: WriteVersion) -> None:
    if not staging.is_remote:
        _write_sealed(staging, write)
        return
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        local = Location(scratch)
        _write_sealed(local, write)
        uploads = [staging / file.relative_to(local) for file in local.files()]
        list(map_files(lambda upload: (local / upload.relative_to(staging)).copy_to(upload), uploads))


def _write_sealed(folder: Location, write: WriteVersion) -> None:
    write(folder / "version", folder / "private")
    for part in (folder / "version", folder / "private"):
        if part.files():
            Seal.of(part).write(part)


def _claim_next_number(folder: Location) -> Location:
    taken = [int(each.name) for place in (folder, folder / _CLAIMS, folder / HISTORY) for each in numbered(place)]
    version = folder / str(1 + max(taken, default=0))
    _claim(version)
    return version


def _claim(version: Location) -> None:
    (version.parent / _CLAIMS / version.name / "claimed").write_text("")


def _commit(lock: PushLock, version: Location) -> None:
    staged, private = lock.staging / "version", version.parent / PRIVATE / version.name
    if not version.is_remote:
        if (lock.staging / "private").files():
            os.makedirs(private.parent.uri, exist_ok=True)
            os.rename((lock.staging / "private").uri, private.uri)
        os.rename(staged.uri, version.uri)
        return
    # A server takes a numbered folder for a version as soon as it sees it, so all that is slow comes before.
    _copy_in_bucket((lock.staging / "private").files(), lock.staging / "private", private)
    files = [file for file in staged.files() if file != staged / GRAPH_FILE]
    lock.confirm()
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
    for parent, pattern in ((folder / STAGING, _STAGED), (folder, _STAGED_BY_EARLIER_RELEASES)):
        for name in filter(pattern.fullmatch, parent.names()):
            (parent / name).remove()
    # A numbered folder that no push claimed is the user's.
    unused = set((folder / _CLAIMS).names()) - {version.name for version in pushed_versions(folder)}
    for parent in (folder / PRIVATE, folder) if folder.is_remote else (folder / PRIVATE,):
        for name in unused.intersection(parent.names()):
            (parent / name).remove()
