"""Executing the compiled graph, under any runner: each task runs unless its result is in the cache."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from shapeline.components.api.catalog import STEPS
from shapeline.components.lib.artifacts.types import Role
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.locks import Lock
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.step_api.kfp_executor import ExecutorInput, scalar_metadata
from shapeline.pipelines.console.display import PlainDisplay
from shapeline.pipelines.graph.tasks import CompiledTask
from shapeline.pipelines.run_folder.fingerprints import Fingerprints, program_digest
from shapeline.pipelines.run_folder.publish import RunFolder
from shapeline.pipelines.run_folder.record import StepRecord
from shapeline.pipelines.run_folder.step_cache import CachedResult


class Executor(Protocol):
    """Where tasks run: in this process, or in containers."""

    identity: str
    """Its part of the cache key, such as its images' ids."""

    def execute(self, task: CompiledTask, given: ExecutorInput) -> None:
        """Leave the task's outputs at their URIs and write the executor output file, or raise."""


@dataclass
class Execution:
    """One pass over the tasks, with its results so far."""

    folder: RunFolder
    lock: Lock
    fingerprints: Fingerprints
    display: PlainDisplay
    executor: Executor
    steps: list[StepRecord] = field(default_factory=list)
    artifacts: dict[str, Location] = field(default_factory=dict)
    """The latest output of each name, including what a failed step left."""
    _done: dict[str, tuple[Location, CachedResult]] = field(default_factory=dict)

    @property
    def entries(self) -> list[str]:
        return [self.folder.steps.name_of(entry) for entry, _ in self._done.values()]

    def run_tasks(self, tasks: Sequence[CompiledTask], wanted: Sequence[CompiledTask]) -> None:
        """Run or reuse the wanted tasks. The others are included only if their result is in the cache."""
        self.display.planned([task.name for task in wanted])
        for task in tasks:
            if not all(producer in self._done for producer, _ in task.inputs.values()):
                continue
            parameters = self.fingerprints.of_parameters(task.step, task.parameters)
            entry = self.folder.steps.entry(task.name, digest(self._input_digest(task, list(task.inputs)), parameters))
            self.lock.check_held()
            if result := CachedResult.load(entry):
                self._record(task, entry, result.record.model_copy(update={"status": "reused"}), task in wanted)
            elif task in wanted:
                result = self._run(task, entry, parameters)
            if result:
                self._done[task.name] = (entry, result)

    def _input_digest(self, task: CompiledTask, inputs: list[str]) -> str:
        """Hash the executor, the step's code and these input artifacts."""
        made_by = {name: task.inputs[name] for name in sorted(inputs)}
        digests = {name: self._done[producer][1].digests[output] for name, (producer, output) in made_by.items()}
        return digest(self.executor.identity, program_digest(task.step), digests)

    def _record(self, task: CompiledTask, entry: Location, record: StepRecord, announce: bool = True) -> None:
        self.artifacts.update({name: entry / name for name in task.outputs})
        self.steps.append(record)
        if announce:
            self.display.ended(record)

    def _workspace(self, task: CompiledTask) -> str:
        """Give a folder that lasts while the task's data does, so that a search can resume, or grow further."""
        required = [port.name for port in task.step.ports_of(Role.INPUT) if port.required]
        workspace = self.folder.workspaces.entry(task.name, self._input_digest(task, required))
        self.folder.workspaces.prune([self.folder.workspaces.name_of(workspace)], task.name)
        return workspace.uri

    def _executor_input(self, task: CompiledTask, entry: Location) -> ExecutorInput:
        inputs = {name: self._done[producer][0] / output for name, (producer, output) in task.inputs.items()}
        outputs = {name: entry / name for name in task.outputs}
        workspaces = {port.name: self._workspace(task) for port in task.step.ports_of(Role.WORKSPACE)}
        return ExecutorInput(
            parameters=self.fingerprints.pinned(task.parameters) | workspaces,
            inputs={name: [{"name": name, "uri": artifact.uri}] for name, artifact in inputs.items()},
            outputs={name: [{"name": name, "uri": artifact.uri}] for name, artifact in outputs.items()},
            output_file=(entry / "executor_output.json").uri,
        )

    def _run(self, task: CompiledTask, entry: Location, parameters: str) -> CachedResult:
        entry.remove()
        self.folder.steps.prune(self.folder.published.entries, task.name)
        given = self._executor_input(task, entry)
        record = StepRecord(name=task.name, status="failed", seconds=0)
        earlier_warnings, began = len(self.display.warnings), time.monotonic()

        def finish() -> bool:
            """Record the attempt, and say whether its data and code stayed unchanged."""
            self.lock.check_held()
            if changed := self.fingerprints.changed_since(parameters, task.step, task.parameters):
                progress.warn(
                    f"{' or '.join(changed)} changed while {task.name} ran, so its result may mix the old with the new "
                    "and will not be reused. Run again once the writing has ended."
                )
            record.seconds = round(time.monotonic() - began, 3)
            record.warnings = self.display.warnings[earlier_warnings:]
            self._record(task, entry, record)
            return not changed

        self.display.started(task.name)
        try:
            self.executor.execute(task, given)
            record.status = "ran"
        except Exception:
            finish()
            raise
        reusable = finish() and STEPS[task.step.name].is_reusable and not task.step.writes_outside
        answer = Location(given.output_file)
        listed = json.loads(answer.read_bytes())["artifacts"]
        answer.remove()
        metadata = {name: scalar_metadata(each["artifacts"][0].get("metadata", {})) for name, each in listed.items()}
        record.metadata = {name: values for name, values in metadata.items() if values}
        return CachedResult.save(entry, record, given.outputs, reusable)
