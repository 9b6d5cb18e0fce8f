"""Finding one result of an earlier run, from whichever folder the user named."""

from collections.abc import Callable, Iterator
from typing import Literal

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.storage import Location

from .versions import damaged_file, describe_damage, is_version, newest_standing, newest_version, refuse_if_damaged

RunPart = Literal["records", "statistics", "model"]

_DESCRIPTIONS = {"records": "manifest.json", "statistics": "profile.json", "model": "model.json"}


def find_run_part(path: Location, part: RunPart, is_part: Callable[[Location], object]) -> Location | None:
    """Find a part of a run, given the part itself, the run's folder, its `model/`, or the folder it was pushed to.

    For example, `find_run_part(path, "model", ModelCard.is_in)` takes `runs/churn` and `runs/churn/model` alike, and
    gives `models/churn/3` for `models/churn`. A version that is damaged is refused.
    """
    if is_version(path):
        refuse_if_damaged(path)
    return next(filter(is_part, _places(path, part, _checked_newest)), None)


def run_part_folder(path: Location, part: RunPart) -> Location | None:
    """Find a part by the file that describes it, without reading that, and passing over damaged versions."""
    places = _places(path, part, newest_standing)
    return next((folder for folder in places if (folder / _DESCRIPTIONS[part]).is_file()), None)


def unless_empty(key: str, source: str, allow_empty: bool) -> str:
    """Return a source. If it may be empty, return "" while it has no version, and pass over a damaged one.

    The run then pushes a sound version in place of the damaged one.
    """
    if not source or not allow_empty:
        return source
    if not (newest := newest_version(Location(source))):
        progress.say(f"{key} is skipped, as no model has been pushed to {source} yet.")
        return ""
    if not (file := damaged_file(newest)):
        return source
    earlier = newest_standing(Location(source))
    outcome = f"uses version {earlier.name}" if earlier else "is skipped"
    progress.warn(f"The version {newest} is damaged: {describe_damage(newest, file)}. {key} {outcome}.")
    return earlier.uri if earlier else ""


def _checked_newest(folder: Location) -> Location | None:
    if version := newest_version(folder):
        refuse_if_damaged(version)
    return version


def _places(path: Location, part: RunPart, version_in: Callable[[Location], Location | None]) -> Iterator[Location]:
    yield from (path, path / part)
    if version := version_in(path):
        yield from (version, version / part)
    if path.name == "model":
        yield path.parent / part
