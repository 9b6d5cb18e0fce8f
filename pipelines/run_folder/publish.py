"""A run's folder: the results at its top, and below `.shapeline` what the next run can reuse."""

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from shapeline.components.api.catalog import STEPS, load_step
from shapeline.components.lib.artifacts.types import Role
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.hashing import Checksums
from shapeline.components.lib.core.locks import Lock, open_lock
from shapeline.components.lib.core.storage import Location, display_path
from shapeline.components.lib.core.versioned_json import Stored
from shapeline.pipelines.spec.model import Spec

from .published_files import PublishedFiles, remove_all_but
from .record import RunRecord
from .step_cache import StepCache

_OUTPUTS = {
    port.name: port.artifact for name in STEPS for port in load_step(name).ports_of(Role.OUTPUT) if port.artifact
}

RESULTS = {name: (output, path) for output, kind in _OUTPUTS.items() for name, path in kind.results.items()}
"""For each name at the top of a run's folder, the output that it is copied from and its path within that output."""

FAILED = "failed"
PREVIOUS = "previous"

_ONLY_ON_SUCCESS = [name for kind in _OUTPUTS.values() if kind.needs_success for name in kind.results]
_PRIVATE = ".shapeline"
_SCHEMA = "schema.pbtxt"
_LINK_FROM_BYTES = 1 << 20
_BUSY_FIX = "wait for the other run to end, or choose another --out"

_REPORTED = ("table", "statistics", "schema", "findings", "records", "model", "evaluation")


class Published(Stored):
    """What the results at the top of the folder were made from."""

    file_name = "published.json"

    entries: list[str] = []
    schema_digest: str = ""


def _link_or_copy(source: str, target: str) -> None:
    # Small files are copied because people edit them, and an edit through a hard link would reach the cache.
    if os.path.getsize(source) >= _LINK_FROM_BYTES:
        with suppress(OSError):
            return os.link(source, target)
    shutil.copyfile(source, target)
    return None


def _copy(source: Location, target: Location) -> None:
    if source.is_remote or target.is_remote or source.is_file():
        source.copy_to(target)
    else:
        shutil.copytree(source.uri, target.uri, copy_function=_link_or_copy, dirs_exist_ok=True)


def _link_keeping_symlinks(file: Location, target: Location) -> None:
    Path(target.parent.uri).mkdir(parents=True, exist_ok=True)
    try:
        os.link(file.uri, target.uri, follow_symlinks=False)
    except OSError:
        shutil.copy2(file.uri, target.uri, follow_symlinks=False)


def _is_below(file: Location, folder: Location) -> bool:
    return file.uri.startswith(f"{folder.uri}/")


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Defer Ctrl-C and SIGTERM until the block has ended."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = {number: signal.signal(number, lambda number, _frame: caught.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def _holds_a_run(folder: Location, status: str | None = None) -> bool:
    record = RunRecord.read_or_none(folder)
    return record is not None and status in (record.status, None)


class RunFolder:
    def __init__(self, root: Location, sources: Iterable[str] = ()) -> None:
        """`sources` are the spec's own files. A schema or a baseline among the results is not deleted."""
        self.root = root
        self._sources = [Location(source) for source in sources]
        self._private = root / _PRIVATE
        self.steps = StepCache(self._private / "steps")
        self.workspaces = StepCache(self._private / "workspaces")
        self.scratch = self._private / "scratch"
        self._files = PublishedFiles(root, self._private)

    def refuse_if_foreign(self) -> None:
        if self.root.is_file():
            raise SpecError(f"{self.root} is a file.", fix="give --out a folder")
        if not self.root.exists() or self._private.exists() or _holds_a_run(self.root):
            return
        if self.root.is_remote:
            # `names` would also list the markers of empty folders.
            names = {file.relative_to(self.root).partition("/")[0] for file in self.root.files()}
        else:
            names = set(self.root.names())
        if foreign := sorted(names - {".DS_Store", ".gitkeep", ".gitignore", "lost+found"}):
            raise SpecError(
                f"{self.root} holds files that Shapeline did not write, so it was left alone.",
                found=", ".join(foreign[:5]) + (", ..." if len(foreign) > 5 else ""),
                fix="give --out a new or empty folder, or that of an earlier run",
            )

    def has_training_results(self) -> bool:
        """Say whether a run that read training data has left results here, or steps to resume from."""
        return any((self.root / name).exists() for name in ("model", "records", f"{_PRIVATE}/steps/ingest"))

    def may_delete(self, location: Location) -> bool:
        """Say whether a run may delete what is at a location."""
        return any(location.lies_within(self.root / name) for name in (*RESULTS, FAILED, PREVIOUS, _PRIVATE))

    @contextmanager
    def locked(self) -> Iterator[Lock]:
        """Lock the folder against other runs."""
        lost = SpecError(
            f"Another run has taken over {self.root}, so this one stopped.",
            found="this run did not renew its lease in time, as when a machine sleeps",
            fix=_BUSY_FIX,
        )
        with open_lock(self._private / "lock", self._private / "leases", lost) as lock:
            # Two runs that start together in a bucket both back off at first.
            if not lock.acquire(wait_seconds=3 if self.root.is_remote else 0):
                raise SpecError(f"Another run is using {self.root}.", found=lock.other_holder, fix=_BUSY_FIX)
            if not Published.is_in(self._private):
                Published().write(self._private)
            self.scratch.remove()
            try:
                yield lock
            finally:
                if lock.is_held():
                    self.scratch.remove()

    @property
    def published(self) -> Published:
        return Published.read_or_none(self._private) or Published()

    def is_up_to_date(self, entries: list[str]) -> bool:
        """Say whether the results at the top are these entries', and are all as they were written."""
        if self.published.entries != entries or not _holds_a_run(self.root, "succeeded"):
            return False
        checksums = Checksums.read_or_none(self._private)
        return checksums is not None and not checksums.first_damaged(self.root)

    def publish(self, artifacts: Mapping[str, Location], entries: list[str], record: RunRecord) -> None:
        """Replace the results at the top with those of a run that succeeded."""
        results = _results_in(artifacts)
        staged = self._stage(results)
        with _signals_deferred():
            if "model" not in results and self._has("model"):
                self._move_results_to_previous()
            self._swap_in(staged, self.root, entries)
            self.finish(record)
        files = [file for name in results for file in self._files.within(self.root / name)]
        Checksums.of(self.root, files, by_stamp=self.root.is_remote).write(self._private)

    def finish(self, record: RunRecord) -> None:
        record.write(self.root)
        for name in (FAILED, PREVIOUS) if self._has("model") else (FAILED,):
            if _holds_a_run(self.root / name) and not self._is_source(self.root / name):
                self._files.remove(self.root / name)

    def publish_failure(self, artifacts: Mapping[str, Location], record: RunRecord) -> Location:
        """Show why a run failed, without its model, and return where: beside an earlier run's results, if any."""
        results = {name: at for name, at in _results_in(artifacts).items() if name not in _ONLY_ON_SUCCESS}
        has_results = any(map(self._has, _ONLY_ON_SUCCESS))
        target = self.root / FAILED if has_results or _holds_a_run(self.root, "succeeded") else self.root
        staged = self._stage(results)
        with _signals_deferred():
            self._swap_in(staged, target, [])
            record.write(target)
        return target

    def _has(self, result: str) -> bool:
        return bool(self._files.within(self.root / result))

    def _is_source(self, location: Location) -> bool:
        return any(source.lies_within(location) for source in self._sources)

    def _stage(self, results: Mapping[str, Location]) -> Mapping[str, Location]:
        """Copy results beside their places, so that a full disk stops the run before anything is replaced."""
        if self.root.is_remote:
            return results
        for name, source in results.items():
            _copy(source, self.scratch / "new" / name)
        return {name: self.scratch / "new" / name for name in results}

    def _swap_in(self, staged: Mapping[str, Location], target: Location, entries: list[str]) -> None:
        schema_digest = staged[_SCHEMA].sha256() if _SCHEMA in staged else ""
        schema_is_curated = self._is_source(target / _SCHEMA)
        if target == self.root and not schema_is_curated:
            self._back_up_edited_schema(unedited=(schema_digest, self.published.schema_digest))
        names = RESULTS.keys() - ({_SCHEMA} if schema_is_curated else set())
        new = {
            target / name / file.relative_to(staged[name])
            for name in names & staged.keys()
            for file in staged[name].files()
        }
        # An edited schema has been backed up by now.
        foreign = [file for name in names - {_SCHEMA} for file in self._files.foreign(target / name, new)]
        foreign = [self._rename_if_in_the_way(file, new) for file in foreign]
        earlier = {file for name in names for file in self._files.within(target / name)}
        self._files.add([*new, target / RunRecord.file_name])
        # A folder without run.json does not look complete, should this process be killed among the moves.
        (target / RunRecord.file_name).remove()
        for name in names - {file.name for file in foreign if file.parent == target}:
            self._replace(target / name, staged.get(name), [file for file in foreign if _is_below(file, target / name)])
        self._files.forget(earlier - new)
        if target == self.root:
            Published(entries=entries, schema_digest=schema_digest).write(self._private)

    def _rename_if_in_the_way(self, file: Location, new: Collection[Location]) -> Location:
        """Rename a file of the user's if a result needs its path, and return where it is now."""
        if not any(each == file or _is_below(each, file) for each in new):
            return file
        renamed = file.parent / f"kept-{uuid.uuid4().hex[:6]}-{file.name}"
        file.move_to(renamed)
        progress.warn(f"{display_path(file)} is not this run's, and is kept as {display_path(renamed)}.")
        return renamed

    def _replace(self, result: Location, staged: Location | None, kept: Collection[Location]) -> None:
        """Put a new result, or none, in the place of an earlier one. `kept` are the user's files inside that."""
        # The user's files must not pass through the scratch folder one by one.
        if result.is_remote or (kept and not self.scratch.renames_folders()):
            remove_all_but(result, kept)
            if staged:
                _copy(staged, result)
            return
        new = staged or self.scratch / "new" / result.name
        for file in kept:
            # Not moved, since the next run clears the scratch folder if this one is killed.
            _link_keeping_symlinks(file, new / file.relative_to(result))
        if os.path.lexists(result.uri):
            result.move_to(self.scratch / "old" / result.name)
        if staged or kept:
            new.move_to(result)

    def _back_up_edited_schema(self, unedited: Collection[str]) -> None:
        schema = self.root / _SCHEMA
        if schema.is_file() and (found := schema.sha256()) not in unedited:
            backup = self.root / f"schema.edited-{found[:6]}.pbtxt"
            schema.copy_to(backup)
            progress.warn(
                f"{_SCHEMA} was edited, and is kept as {display_path(backup)}. To use it, name it under `schema`."
            )

    def _move_results_to_previous(self) -> None:
        """Keep a model that a shorter run has made out of date, with all that belongs to it."""
        previous = self.root / PREVIOUS
        for name in (*RESULTS, RunRecord.file_name):
            self._files.remove(previous / name)
            moves = {file: previous / file.relative_to(self.root) for file in self._files.within(self.root / name)}
            self._files.add(moves.values())
            for file, moved in moves.items():
                (_copy if name == _SCHEMA else Location.move_to)(file, moved)
            self._files.forget(moves if name != _SCHEMA else ())
        progress.say(f"The earlier model was made from other data or settings. It is now in {display_path(previous)}.")


def _results_in(artifacts: Mapping[str, Location]) -> dict[str, Location]:
    paths = {name: artifacts[artifact] / path for name, (artifact, path) in RESULTS.items() if artifact in artifacts}
    return {name: location for name, location in paths.items() if location.exists()}


def with_reports(made: Mapping[str, Location], spec: Spec, record: RunRecord, scratch: Location) -> dict[str, Location]:
    """Give the outputs to publish: those that the steps made, and reports on them, which are written in `scratch`.

    The reports are written anew here, since no step knows the timings or the failure.
    """
    from shapeline.components.lib.report.page import write_report

    reports, failure = {}, record.failure
    if spec.only_scores or "new_findings" in made:
        report = reports["report" if spec.only_scores else "scoring_report"] = scratch / "scoring.html"
        found = {"findings": made.get("new_findings"), "predictions": made.get("predictions")}
        write_report(report, spec.name, **found, timings=record.timings if spec.only_scores else None, failure=failure)
        # Scoring starts only once the training has passed.
        failure = ""
    if not spec.only_scores:
        report = reports["report"] = scratch / "report.html"
        artifacts = {output: made.get(output) for output in _REPORTED}
        write_report(report, spec.name, **artifacts, timings=record.timings, failure=failure)
    results = {output: at for output, at in made.items() if output != "scoring_report"} | reports
    if spec.only_scores and "new_findings" in made:
        # This puts rejected.csv at the top, where any other run has it.
        results["findings"] = made["new_findings"]
    return results


def report_in(folder: Location, results: Mapping[str, Location]) -> Location:
    """Name the report that explains why a run stopped."""
    return folder / ("scoring.html" if "scoring_report" in results else "report.html")


def reports_in(folder: Location) -> dict[str, Location]:
    """Locate the published reports, by the names of the outputs that they stand for. Either may be absent."""
    return {"report": folder / "report.html", "scoring_report": folder / "scoring.html"}
