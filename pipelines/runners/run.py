"""A run from start to end: the early checks, the graph's tasks, and the results in the run's folder."""

import datetime
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from shapeline.components.api.catalog import MAIN_STEPS, STEPS
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.versions import PushResult
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import NoSpaceError, ShapelineError, SpecError, suggestion
from shapeline.components.lib.core.process import process_state_restored
from shapeline.components.lib.core.storage import Location, display_path, names_shown_from
from shapeline.pipelines.console.display import PlainDisplay
from shapeline.pipelines.console.library_logs import libraries_quiet
from shapeline.pipelines.graph.tasks import tasks_in_order
from shapeline.pipelines.run_folder.fingerprints import Fingerprints
from shapeline.pipelines.run_folder.publish import RunFolder, report_in, reports_in, with_reports
from shapeline.pipelines.run_folder.record import RunRecord, installed_versions
from shapeline.pipelines.spec.load import load_spec
from shapeline.pipelines.spec.model import Spec
from shapeline.pipelines.spec.origin import tracked_job
from shapeline.pipelines.tracking.track import tracked_run

from .early_checks import check_encoders, check_push, check_run_folder, check_scoring
from .execution import Execution, Executor
from .local import LocalExecutor

RUNNERS = ("local", "docker")

_SCORING_STEPS = ("validate_data", "predict")


def run(
    spec: Spec | str | os.PathLike[str], out: str | os.PathLike[str], *, until: str | None = None, runner: str = "local"
) -> RunRecord:
    """Run a spec, or the spec in a file, into the folder `out`, and return the content of its run.json.

    Unchanged steps are reused. `until` names the last step to run. A failure raises a ShapelineError.
    """
    loaded = spec if isinstance(spec, Spec) else load_spec(spec)
    with process_state_restored(), libraries_quiet():
        return Run(loaded, Location(out), until, runner, PlainDisplay()).complete()


def _steps_until(spec: Spec, until: str | None) -> tuple[str, ...]:
    """List the steps to run. Queries come before any of them, and leave no result of their own to stop at."""
    steps = _SCORING_STEPS if spec.only_scores else tuple(step for step in MAIN_STEPS if step != "query")
    if until is not None and until not in steps:
        raise SpecError(f"There is no step {until!r} to run until.", fix=suggestion(until, steps))
    return ("query", *steps[: steps.index(until or steps[-1]) + 1])


class Run:
    def __init__(self, spec: Spec, out: Location, until: str | None, runner: str, display: PlainDisplay) -> None:
        if runner not in RUNNERS:
            raise SpecError(f"There is no runner {runner!r}.", fix=suggestion(runner, RUNNERS))
        self._until = until and until.replace("-", "_")
        self._steps = _steps_until(spec, self._until)
        self._spec = spec if spec.only_scores or "predict" in self._steps else spec.without_scoring()
        self._runner, self._display = runner, display
        self._folder = RunFolder(out, spec.source_paths().values())
        self._local = LocalExecutor(spec.gpu if "train" in self._steps else None)
        self._started = datetime.datetime.now(datetime.UTC)
        self._began = time.monotonic()

    def complete(self) -> RunRecord:
        spec_file = self._spec.file
        with (
            progress.listening(self._display),
            names_shown_from(spec_file.parent) if spec_file else nullcontext(),
            tracked_run(tracked_job(self._spec, self._runner), self._spec.hide_secrets) as artifacts,
        ):
            self._check_early()
            fingerprints = Fingerprints(self._spec)
            from shapeline.pipelines.graph.build import pipeline_until

            tasks = tasks_in_order(pipeline_until(self._spec, self._until))
            with full_disk_explained(self._folder.root), self._folder.locked() as lock, self._executor() as executor:
                self._display.on_progress = lock.raise_if_known_lost
                execution = Execution(self._folder, lock, fingerprints, self._display, executor, artifacts=artifacts)
                try:
                    execution.run_tasks(tasks, [task for task in tasks if STEPS[task.step.name].folder in self._steps])
                except ShapelineError as error:
                    lock.check_held()
                    self._publish_failure(execution, error)
                    raise
                lock.check_held()
                return self._publish(execution)

    def _check_early(self) -> None:
        spec, out = self._spec, self._folder.root
        if "train" in self._steps and not spec.label:
            raise SpecError(
                "The spec has no label, so there is nothing to train.",
                fix="add `label: COLUMN`, or stop at the records with --until write_tfrecords",
            )
        check_run_folder(spec, self._folder)
        if "push" in self._steps and spec.push:
            check_push(spec, out)
        if spec.predict:
            check_scoring(spec, self._folder)
        if self._runner == "local":
            if "infer_schema" in self._steps:
                check_encoders(spec)
            if spec.gpu.required:
                self._local.configure_devices()

    @contextmanager
    def _executor(self) -> Iterator[Executor]:
        if self._runner == "local":
            yield self._local
            return
        from .docker import DockerExecutor, engine

        with engine() as client:
            executor = DockerExecutor(client, self._spec, self._folder.root)
            if "train" in self._steps and self._spec.gpu.required:
                executor.check_gpus()
            yield executor

    def _publish(self, execution: Execution) -> RunRecord:
        record = self._record(execution)
        nothing_ran = all(step.status == "reused" for step in execution.steps)
        if nothing_ran and self._folder.is_up_to_date(execution.entries):
            self._folder.finish(record)
        else:
            results = with_reports(execution.artifacts, self._spec, record, self._folder.scratch)
            self._folder.publish(results, execution.entries, record)
        execution.artifacts.update(reports_in(self._folder.root))
        # After a shorter run, keep the later steps' results: the earlier data or settings may come back.
        for task in [""] if self._steps[-1] in ("push", "predict") else [step.name for step in execution.steps]:
            self._folder.steps.prune(execution.entries, task)
        return record

    def _publish_failure(self, execution: Execution, error: ShapelineError) -> None:
        record = self._record(execution, str(error))
        if (pushed := execution.artifacts.get("pushed")) and PushResult.is_in(pushed):
            version = Location(PushResult.read(pushed).location)
            error.add_note(f"The model had passed by then, and is pushed as {display_path(version)}.")
        try:
            with full_disk_explained(self._folder.root):
                results = with_reports(execution.artifacts, self._spec, record, self._folder.scratch)
                shown = self._folder.publish_failure(results, record)
        except NoSpaceError:
            error.add_note("There was no room for the report of this run.")
        else:
            execution.artifacts.update(reports_in(shown))
            error.add_note(f"The report of this run is {display_path(report_in(shown, results))}.")

    def _record(self, execution: Execution, failure: str = "") -> RunRecord:
        model = execution.artifacts.get("model")
        return RunRecord(
            status="failed" if failure else "succeeded",
            failure=self._spec.hide_secrets(failure),
            spec=self._spec.for_recording(),
            runner=self._runner,
            until=self._until,
            started=self._started.isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - self._began, 3),
            steps=[
                step.model_copy(update={"warnings": list(map(self._spec.hide_secrets, step.warnings))})
                for step in execution.steps
            ],
            versions=installed_versions(),
            platform=f"{platform.system()} {platform.machine()}",
            devices=ModelCard.read(model).devices if model and ModelCard.is_in(model) else None,
        )
