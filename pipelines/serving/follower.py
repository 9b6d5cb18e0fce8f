"""Which model is in service: the one that the user named, or the newest good version of a `push.to` folder."""

import gc
import time

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.run_parts import find_model, run_record_in
from shapeline.components.lib.artifacts.versions import (
    PRIVATE,
    numbered_folders,
    pushed_versions,
    read_record,
    withdrawn_numbers,
)
from shapeline.components.lib.core.errors import ModelError, ShapelineError, StorageError
from shapeline.components.lib.core.process import release_unused_memory
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import listed

from .log import log
from .metrics import Metrics
from .served_model import ServedModel

_DISK_SECONDS, _BUCKET_SECONDS, _LONGEST_WAIT_SECONDS = 1.0, 5.0, 60.0
_PASSING_ERRORS = (StorageError, OSError, MemoryError)
"""They say nothing about a version, so it is tried again."""

Stamps = dict[Location, tuple[int, int]]


class FixedModel:
    """A run's model, whose version is 0, or one pushed version."""

    def __init__(self, path: Location, metrics: Metrics) -> None:
        folder = find_model(path.parent if path.name == SAVED_MODEL else path)
        record, number = read_record(folder), folder.resolved().name
        self.model = ServedModel(folder, int(number) if number.isdecimal() else 0)
        run = run_record_in(folder.parent) or {"spec": {}}
        self.spec_name = record.name if record else run["spec"].get("name") or path.name
        metrics.model_version.set(self.model.version)
        metrics.model_is_newest.set(1)

    def follow(self) -> None:
        """It never changes."""


class FollowedFolder:
    """Serves the newest version that loads and is not withdrawn. With none, it keeps the model that it has."""

    model: ServedModel
    """A request keeps the one that it started with, so replacing it fails none."""

    def __init__(self, folder: Location, metrics: Metrics) -> None:
        self._folder, self._metrics = folder, metrics
        self._in_service: tuple[Location, str] | None = None
        """The version and the time of its push, since a folder that is made anew uses the numbers again."""
        self._refused: dict[Location, Stamps] = {}
        """A version is tried again only when its files change."""
        self._last_seen: object = None
        self._problem = ""
        self.spec_name = folder.name
        self._update()
        if not self._in_service:
            raise ModelError(
                f"No version in {folder} can be served.",
                found=self._problem,
                fix="run the training spec again; `shapeline versions` shows each version's state",
            )

    def follow(self) -> None:
        usual = wait = _BUCKET_SECONDS if self._folder.is_remote else _DISK_SECONDS
        earlier = self._in_service
        while True:
            time.sleep(wait)
            if earlier != self._in_service:
                # The replaced model is a reference cycle, and has had time to finish its requests.
                gc.collect()
                release_unused_memory()
            earlier = self._in_service
            wait = usual if self.check() else min(2 * wait, _LONGEST_WAIT_SECONDS)

    def check(self) -> bool:
        """Look at the folder once, swap if need be, and say whether the folder could be read."""
        try:
            self._update()
        except Exception as error:
            self._metrics.storage_errors.inc()
            self._last_seen = None
            self._report(f"{self._folder} cannot be read", detail=_described(error))
            return False
        return True

    def _update(self) -> None:
        numbered = numbered_folders(self._folder)
        watched = {*numbered[:1], *self._refused}.intersection(numbered)
        seen = numbered, {version: _stamps(version) for version in watched}
        if seen == self._last_seen:
            return
        self._refused = {version: stamps for version, stamps in self._refused.items() if version in numbered}
        withdrawn = withdrawn_numbers(self._folder)
        candidates = (version for version in pushed_versions(self._folder) if int(version.name) not in withdrawn)
        chosen = next(filter(self._put_in_service, candidates), None)
        self._last_seen = seen
        if not numbered:
            self._report(f"{self._folder} has no versions")
        elif chosen and int(chosen.name) >= int(numbered[0].name):
            self._report("")
        elif numbered[0] in self._refused:
            self._report(f"version {numbered[0].name} is refused")
        else:
            self._report(f"the push of version {numbered[0].name} has not finished")

    def _put_in_service(self, version: Location) -> bool:
        """Load and warm a version beside the model in service, and then swap. Say whether it is now in service."""
        record = read_record(version)
        identity = version, record.pushed if record else ""
        if identity == self._in_service:
            return True
        stamps = _stamps(version)
        if self._refused.get(version) == stamps:
            return False
        try:
            model = ServedModel(version, int(version.name))
        except _PASSING_ERRORS:
            raise
        except Exception as error:
            self._refused[version] = stamps
            self._metrics.refused_versions.inc()
            log.error("Version %s is refused. %s", version.name, _described(error))
            return False
        if self._in_service:
            _log_swap(self.model, model)
        elif record:
            self.spec_name = record.name
        self.model, self._in_service = model, identity
        self._refused.pop(version, None)
        self._metrics.model_version.set(model.version)
        return True

    def _report(self, problem: str, detail: str = "") -> None:
        """Log a problem when it starts and when it ends, and not at each look."""
        self._metrics.model_is_newest.set(not problem)
        if self._in_service and problem and problem != self._problem:
            log.warning(f"Version {self.model.version} is in service, as {problem}. {detail}".rstrip())
        elif self._problem and not problem:
            log.info("Version %s is in service, and is the newest.", self.model.version)
        self._problem = problem


def open_model(path: Location, metrics: Metrics) -> FixedModel | FollowedFolder:
    is_one_model = ModelCard.is_in(path) or ModelCard.is_in(path / "model")
    return FollowedFolder(path, metrics) if not is_one_model and numbered_folders(path) else FixedModel(path, metrics)


def _stamps(version: Location) -> Stamps:
    private = version.parent / PRIVATE / version.name
    if version.is_remote:
        return version.listed_stamps() | private.listed_stamps()
    return {file: file.stamp() for file in version.files() + private.files()}


def _described(error: Exception) -> str:
    """No request has reached a model that is being loaded, so its errors may be logged whole."""
    return str(error) if isinstance(error, ShapelineError) else f"{type(error).__name__}: {error}"


def _log_swap(old: ServedModel, new: ServedModel) -> None:
    log.info("Version %s replaces version %s.", new.version, old.version)
    known = {feature.name for feature in old.card.contract.inputs}
    if added := [feature.name for feature in new.card.contract.inputs if feature.name not in known]:
        log.warning("Version %s also needs %s in each request.", new.version, listed(added))
