"""A run's files below the pipeline root: each task's outcome, outputs and log, at PIPELINE/RUN/TASK/ATTEMPT."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

from shapeline.components.lib.core.errors import SpecError, StorageError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.step_api.task_outcome import OUTCOME, MadeOutput, TaskOutcome
from shapeline.pipelines.graph.pods import root_location
from shapeline.pipelines.graph.tasks import CompiledTask

_ACCESS_FIX = "give this shell the store's credentials and, unless it is AWS's or Google's, AWS_ENDPOINT_URL"
_LOG_PREFIX = "executor-logs"


@dataclass(frozen=True)
class Attempt:
    folder: Location
    outcome: TaskOutcome
    is_cached: bool = False
    """Whether it is an earlier run's, which Kubeflow's cache gave to this one."""

    def whole_output(self, name: str) -> Location | None:
        """Locate an output, unless any of its files is gone."""
        made, output = self.outcome.outputs.get(name), self.folder / name
        return output if made and len(output.files()) >= made.files else None


def _last_written(location: Location) -> int:
    return max((file.stamp()[1] for file in location.files()), default=0)


def _attempt_without_outcome(task: CompiledTask, folder: Location) -> Attempt | None:
    """An earlier release's pipeline writes no outcome. The launcher uploads outputs only if a task succeeds."""
    if not task.outputs or not all((folder / name).exists() for name in task.outputs):
        return None
    outputs = {name: MadeOutput(uri=(folder / name).uri, files=1) for name in task.outputs}
    written = datetime.datetime.fromtimestamp(_last_written(folder / task.outputs[0]) / 1e9, datetime.UTC)
    return Attempt(folder, TaskOutcome(state="succeeded", started=written, outputs=outputs))


class RunFiles:
    """`roots` are the places where the pipeline root may be."""

    def __init__(self, roots: Sequence[str], pipeline: str, run_id: str, tasks: Sequence[CompiledTask]) -> None:
        self._roots, self._path, self._tasks = roots, f"{pipeline}/{run_id}", tasks
        self._folder: Location | None = None
        self._succeeded: dict[Location, Attempt] = {}

    def folder(self) -> Location | None:
        """Find the run's folder. There is none until a task has written to it."""
        folders = (root_location(root) / self._path for root in self._roots)
        try:
            self._folder = self._folder or next((folder for folder in folders if folder.exists()), None)
        except StorageError as error:
            roots = " or ".join(self._roots)
            raise StorageError(f"Cannot read {roots}.", found=str(error.__cause__), fix=_ACCESS_FIX) from error
        return self._folder

    def not_found(self) -> SpecError:
        return SpecError(
            f"The run's outputs are not below {' or '.join(self._roots)}.",
            fix=f"name the cluster's pipeline root in --root of `shapeline fetch`; also {_ACCESS_FIX}",
        )

    def attempts(self) -> dict[str, Attempt]:
        """Give the latest attempt of each task that has an outcome, in the tasks' order."""
        if not (run := self.folder()):
            return {}
        found, begun = {}, run.names()
        for task in self._tasks:
            folders = self._folders_of(task.name) if task.name.replace("_", "-") in begun else []
            if attempts := [each for folder in folders if (each := self._attempt_in(task, folder))]:
                found[task.name] = max(attempts, key=lambda each: each.outcome.started)
        self._drop_outdated(found)
        self._add_cached(found, run)
        return {task.name: found[task.name] for task in self._tasks if task.name in found}

    def log_of(self, task: str) -> str:
        """Read the log of a task's last try, which the launcher keeps even if the task fails."""
        files = (folder / name for folder in self._folders_of(task) for name in folder.names())
        logs = [file for file in files if file.name.startswith(_LOG_PREFIX)]
        newest = max(logs, key=lambda log: (_last_written(log), len(log.name), log.name), default=None)
        return newest.read_bytes().decode(errors="replace") if newest else ""

    def _folders_of(self, task: str) -> list[Location]:
        """List the folders that may hold a task's outputs. Older launchers write into the task's own."""
        if not self._folder:
            return []
        folder = self._folder / task.replace("_", "-")
        return [folder] if OUTCOME in (names := folder.names()) else [folder, *(folder / name for name in names)]

    def _attempt_in(self, task: CompiledTask, folder: Location) -> Attempt | None:
        if folder in self._succeeded:
            return self._succeeded[folder]
        if not task.writes_outcome:
            return _attempt_without_outcome(task, folder)
        if not TaskOutcome.is_in(folder / OUTCOME):
            return None
        attempt = Attempt(folder, TaskOutcome.read(folder / OUTCOME))
        if attempt.outcome.state == "succeeded":
            self._succeeded[folder] = attempt
        return attempt

    def _drop_outdated(self, found: dict[str, Attempt]) -> None:
        """Argo may start a whole run again. Drop the attempts that read what has since been made anew."""
        dropped: set[str] = set()

        def is_outdated(producer: str, output: str, uri: str) -> bool:
            if producer not in found:
                return producer in dropped
            made = found[producer].outcome.outputs.get(output)
            return made is None or made.uri != uri

        for task in self._tasks:
            inputs = found[task.name].outcome.inputs if task.name in found else {}
            if any(is_outdated(*task.inputs[port], uri) for port, uri in inputs.items()):
                dropped.add(task.name)
                del found[task.name]

    def _add_cached(self, found: dict[str, Attempt], run: Location) -> None:
        """A cached task writes nothing, but the tasks after it have recorded where its outputs are."""
        scheme, by_name = run.uri.partition("://")[0], {task.name: task for task in self._tasks}
        for task in reversed(self._tasks):
            inputs = found[task.name].outcome.inputs if task.name in found else {}
            for port, uri in inputs.items():
                producer = by_name[task.inputs[port][0]]
                # The run's own scheme keeps a store with an endpoint from being looked for on AWS.
                folder = Location(f"{scheme}://{uri.partition('://')[2]}" if run.is_remote else uri).parent
                if producer.name not in found and (attempt := self._attempt_in(producer, folder)):
                    found[producer.name] = Attempt(folder, attempt.outcome, is_cached=not folder.lies_within(run))
