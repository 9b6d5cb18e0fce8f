"""Telling the files that runs published from those that a user has put among them. Only the first may be deleted."""

import os
import re
from collections.abc import Collection, Iterable

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

_RESULT_PATH = re.compile(
    r"""(failed/|previous/)?(
        (report|scoring)\.html | (metrics|run|pushed|scoring)\.json | schema\.pbtxt | rejected\.csv
        | records/(manifest\.json | \w+-\d+-of-\d+\.tfrecord(\.gz)? | transform/.*)
        | (model/|scoring_findings/)?statistics/((profile|history)\.json | \w+\.pb)
        | scoring_findings/((findings|checked)\.json | rejected\.csv)
        | model/((model|architecture|leaderboard)\.json | held_out\.npz | seen_rows\.v1\.npy | background\.parquet)
        | model/(saved_model|schema|tensorboard|trained|private|transform)/.*
    )""",
    re.VERBOSE,
)
"""What counts as published in a folder that has no list: one of an earlier release, or one without `.shapeline`."""


class _FileList(Stored):
    file_name = "own_files.json"

    paths: list[str]


class PublishedFiles:
    """The list of the published files of a run's folder. A path is added before its file is written."""

    def __init__(self, root: Location, list_folder: Location) -> None:
        self._root, self._list_folder = root, list_folder

    def _paths(self) -> set[str]:
        if listed := _FileList.read_or_none(self._list_folder):
            return set(listed.paths)
        tops = [name for name in self._root.names() if not name.startswith(".")]
        paths = (file.relative_to(self._root) for name in tops for file in _entries(self._root / name))
        return set(filter(_RESULT_PATH.fullmatch, paths))

    def within(self, place: Location) -> list[Location]:
        """List the published files at or below a place."""
        paths = self._paths()
        return [file for file in _entries(place) if file.relative_to(self._root) in paths]

    def foreign(self, place: Location, new_files: Collection[Location]) -> list[Location]:
        """List the user's files at or below a place."""
        ours = {*self.within(place), *(() if _FileList.read_or_none(self._list_folder) else new_files)}
        return [file for file in _entries(place) if file not in ours]

    def add(self, files: Iterable[Location]) -> None:
        self._write(self._paths() | {file.relative_to(self._root) for file in files})

    def remove(self, place: Location) -> None:
        """Delete the published files at or below a place, and the place itself unless the user has files there."""
        ours = self.within(place)
        remove_all_but(place, set(_entries(place)).difference(ours))
        if ours:
            self.forget(ours)

    def forget(self, files: Iterable[Location]) -> None:
        self._write(self._paths() - {file.relative_to(self._root) for file in files})

    def _write(self, paths: set[str]) -> None:
        _FileList(paths=sorted(paths)).write(self._list_folder)


def remove_all_but(place: Location, kept: Collection[Location]) -> None:
    if place in kept:
        return
    if not any(file.uri.startswith(f"{place.uri}/") for file in kept):
        place.remove()
        return
    for name in place.names():
        remove_all_but(place / name, kept)


def _entries(place: Location) -> list[Location]:
    """List the files at or below a place. A symbolic link counts as a file, and is not followed."""
    if place.is_remote:
        return place.files()
    if os.path.islink(place.uri) or not place.is_folder():
        return [place] if os.path.lexists(place.uri) else []
    return [entry for name in place.names() for entry in _entries(place / name)]
