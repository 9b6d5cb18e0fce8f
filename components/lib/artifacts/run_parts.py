"""Finding the model, records or statistics of an earlier run, from whichever folder the user named."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location

from .model_card import ModelCard
from .types import RunPart
from .versions import (
    damaged_file,
    describe_damage,
    is_version,
    newest_usable_version,
    newest_version,
    refuse_if_damaged,
)

_INDEX_FILES = {"records": "manifest.json", "statistics": "profile.json", "model": "model.json"}


def find_run_part(path: Location, part: RunPart, is_part: Callable[[Location], object]) -> Location | None:
    """Find a part of a run, given the part itself, the run's folder, its `model/`, or the folder it was pushed to.

    For example, `find_run_part(path, "model", ModelCard.is_in)` takes `runs/churn` and `runs/churn/model` alike, and
    gives `models/churn/3` for `models/churn`. A version that is damaged is refused.
    """
    if is_version(path):
        refuse_if_damaged(path)
    return next(filter(is_part, _folders_to_try(path, part, _newest_or_refuse)), None)


def run_part_folder(path: Location, part: RunPart) -> Location | None:
    """Find a part by the file that describes it, without reading that, and skipping damaged versions."""
    places = _folders_to_try(path, part, newest_usable_version)
    return next((folder for folder in places if (folder / _INDEX_FILES[part]).is_file()), None)


def source_unless_empty(key: str, source: str, allow_empty: bool) -> str:
    """Return a source. If it may be empty, return "" while it has no version, and skip a damaged one.

    The run then pushes a good version in place of the damaged one.
    """
    if not source or not allow_empty:
        return source
    if not (newest := newest_version(Location(source))):
        progress.say(f"{key} is skipped, as no model has been pushed to {source} yet.")
        return ""
    if not (file := damaged_file(newest)):
        return source
    earlier = newest_usable_version(Location(source))
    outcome = f"uses version {earlier.name}" if earlier else "is skipped"
    progress.warn(f"The version {newest} is damaged: {describe_damage(newest, file)}. {key} {outcome}.")
    return earlier.uri if earlier else ""


def _newest_or_refuse(folder: Location) -> Location | None:
    if version := newest_version(folder):
        refuse_if_damaged(version)
    return version


def _folders_to_try(
    path: Location, part: RunPart, version_in: Callable[[Location], Location | None]
) -> Iterator[Location]:
    yield from (path, path / part)
    if version := version_in(path):
        yield from (version, version / part)
    if path.name == "model":
        yield path.parent / part


def run_record_in(folder: Location) -> dict[str, Any] | None:
    """Read a folder's run.json as plain values, since its class belongs to the runners."""
    file = folder / "run.json"
    try:
        record = json.loads(file.read_bytes()) if file.is_file() else None
    except ValueError:
        return None
    return record if isinstance(record, dict) and "spec" in record else None


def find_model(folder: Location) -> Location:
    """Give the model of a run's folder or its `model/`, or the newest version of a folder that was pushed to."""
    if model := find_run_part(folder, "model", ModelCard.is_in):
        return model
    if record := run_record_in(folder):
        stopped = f"a run that stopped at {record['until']}" if record["until"] else "a run that trains nothing"
        found = record["failure"].partition("\n")[0] or stopped
        raise SpecError(f"The run in {folder} has no model.", found=found, fix="run a training spec to its end first")
    raise SpecError(
        f"There is no run in {folder}, and no model has been pushed to it.",
        fix="give the --out folder of `shapeline run`, or a spec's push.to folder",
    )
