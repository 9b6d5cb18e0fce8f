"""A run on Kubeflow: its overall state, each task's state, and why it failed.

A task's own outcome comes first. Its pod and its log tell only what it could not write.
"""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import Any

from kfp_server_api import V2beta1Run

from shapeline.components.lib.core.errors import ShapelineError
from shapeline.pipelines.graph.tasks import CompiledTask, tasks_of_ir

from .argo import Pod, latest_pods
from .client import Client, Cluster
from .run_files import Attempt, RunFiles

FINAL_STATES = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")

_LAUNCHER_LINE = re.compile(r'[IWEF]\d{4} \d\d:\d\d:\d\d|time="?\d{4}-|Error: exit status \d+$')
_LAST_LINES = 12


class RemoteRun:
    """`ir` is the run's compiled pipeline, and `root` overrides the pipeline root that the run names."""

    def __init__(
        self, cluster: Cluster, client: Client, run: V2beta1Run, ir: dict[str, Any], root: str | None = None
    ) -> None:
        self.cluster, self.client, self.id, self.ir = cluster, client, run.run_id, ir
        self.tasks: list[CompiledTask] = tasks_of_ir(ir)
        root = root or (run.runtime_config and run.runtime_config.pipeline_root) or ir.get("defaultPipelineRoot")
        roots = [root] if root else _default_roots(cluster.namespace)
        self.files = RunFiles(roots, ir["pipelineInfo"]["name"], self.id, self.tasks)

    @property
    def page(self) -> str:
        return self.cluster.page(f"runs/details/{self.id}")

    @property
    def fetch_command(self) -> str:
        words = ["shapeline", "fetch", self.id, "--host", self.cluster.host]
        words += ["--namespace", self.cluster.namespace] if self.cluster.namespace else []
        return shlex.join([*words, "--out", f"runs/{self.ir['pipelineInfo']['name']}"])

    @property
    def final_producers(self) -> dict[str, str]:
        """For each name of an output, the last task of the pipeline that makes one."""
        return {output: task.name for task in self.tasks for output in task.outputs}


def _default_roots(namespace: str | None) -> list[str]:
    """List where a default install keeps the outputs of a run that names no root."""
    own = [f"minio://mlpipeline/private-artifacts/{namespace}/v2/artifacts"] if namespace else []
    return [*own, "minio://mlpipeline/v2/artifacts"]


@dataclass
class RunStatus:
    """A snapshot of a run: the server's answer, and the tasks' attempts as they were read after it."""

    run: RemoteRun
    answer: V2beta1Run
    attempts: dict[str, Attempt]

    @property
    def has_ended(self) -> bool:
        return self.answer.state in FINAL_STATES

    @property
    def has_succeeded(self) -> bool:
        return self.answer.state == "SUCCEEDED"

    @property
    def was_cancelled(self) -> bool:
        """A terminated run ends as FAILED, and only its history tells. That of an earlier try does not count."""
        newest_first = [each.state for each in reversed(self.answer.state_history or ())]
        before_the_end = dropwhile(lambda state: state in FINAL_STATES, newest_first)
        this_try = takewhile(lambda state: state not in FINAL_STATES, before_the_end)
        return self.answer.state == "CANCELED" or (self.answer.state == "FAILED" and "CANCELING" in this_try)

    @cached_property
    def pods(self) -> dict[str, Pod]:
        return {} if self.has_succeeded else latest_pods(self.run.client, self.run.id)

    @cached_property
    def states(self) -> dict[str, str]:
        """For each task that has begun, in order: pending, running, succeeded, cached, failed or cancelled."""
        states = {task.name: self._state_of(task.name) for task in self.run.tasks}
        return {task: state for task, state in states.items() if state}

    def _state_of(self, task: str) -> str:
        attempt, pod = self.attempts.get(task), self.pods.get(task)
        if attempt and attempt.is_cached:
            return "cached"
        if self.has_succeeded:
            return "succeeded"
        own, of_pod = attempt.outcome.state if attempt else "", pod.task_state if pod else ""
        if not self.has_ended:
            # A pod's state is ahead of the outcome when the task was killed, or waits for a retry.
            return own if own == "succeeded" else of_pod or own
        # The launcher can still fail after its step, as it uploads the outputs.
        if "succeeded" in (own, of_pod) and of_pod != "failed":
            return "succeeded"
        if self.was_cancelled:
            return "cancelled" if own or of_pod else ""
        return "failed" if own or of_pod == "failed" else ""

    def failure(self) -> str:
        """Say why a run that has ended did not succeed."""
        if self.was_cancelled:
            return "The run was cancelled."
        causes = [self.answer.error.message if self.answer.error else ""]
        if failed := [task for task, state in self.states.items() if state == "failed"]:
            causes += map(self._cause, failed)
        elif (root := self.pods.get("root")) and root.has_failed:
            causes.append(_last_lines(self._pod_log("root")) or root.message)
        else:
            # A pod with no access to the pipeline root leaves only its log there.
            silent = [task.name for task in self.run.tasks if task.name not in self.states]
            errors = {task: _error_in(self._stored_log(task)) for task in silent}
            failed = [task for task, error in errors.items() if error]
            causes += errors.values()
        headline = f"The run failed in {', '.join(failed)}." if failed else "The run failed, and no step says why."
        return self.run.cluster.without_token("\n\n".join([headline, *dict.fromkeys(filter(None, causes))]))

    def _cause(self, task: str) -> str:
        outcome = self.attempts[task].outcome if task in self.attempts else None
        ending = self.pods[task].message if task in self.pods else ""
        if "OOMKilled" in ending:
            return f"{task} ran out of memory. Raise kubeflow.memory, or that of its step under kubeflow.steps."
        if outcome and outcome.state == "failed":
            return outcome.message
        if outcome and outcome.state == "running":
            # The stored log could be that of an earlier try.
            reason = ending or "its pod may have run out of memory, or lost its node"
            return f"{task} was killed: {reason}.\n{_last_lines(self._pod_log(task))}".strip()
        log = self._pod_log(task) or self._stored_log(task)
        return _error_in(log) or "\n".join(filter(None, [ending, _last_lines(log)]))

    def _pod_log(self, task: str) -> str:
        return self.pods[task].log(self.run.client, self.run.id) if task in self.pods else ""

    def _stored_log(self, task: str) -> str:
        with suppress(OSError, ShapelineError):
            return self.run.files.log_of(task)
        return ""


def _last_lines(log: str) -> str:
    return "\n".join(line[:500] for line in log.strip().splitlines()[-_LAST_LINES:])


def _error_in(log: str) -> str:
    """Give the error that a step printed, if any, without the launcher's lines."""
    lines = log.strip().splitlines()
    if not (starts := [at for at, line in enumerate(lines) if line.startswith("error: ")]):
        return ""
    end = next((at for at in range(starts[-1], len(lines)) if _LAUNCHER_LINE.match(lines[at])), len(lines))
    return "\n".join(lines[starts[-1] : end]).removeprefix("error: ").strip()
