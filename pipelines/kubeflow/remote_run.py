"""A run on Kubeflow: its state, its pods and their logs, and its outputs below the pipeline root."""

import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import Any
from urllib.parse import quote, urlencode

from kfp_server_api import V2beta1PipelineTaskDetail, V2beta1Run

from shapeline.components.lib.core.errors import ShapelineError
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines.graph.pods import root_location
from shapeline.pipelines.graph.tasks import CompiledTask, tasks_of_ir

from .client import Client, Cluster

_POD_NODE = re.compile(r".*\.(?P<task>[\w-]+?)(-driver|\.executor)(\(\d+\))?")

_FINAL_STATES = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")

_LOG_PREFIX = "executor-logs"

_LAUNCHER_LINE = re.compile(r'[IWEF]\d{4} \d\d:\d\d:\d\d|time="?\d{4}-|Error: exit status \d+$')
_LAST_LINES = 12


@dataclass(frozen=True)
class Pod:
    name: str
    namespace: str
    phase: str
    message: str
    """Why it has not started or how it ended, such as `ImagePullBackOff` or `OOMKilled`."""

    def log(self, client: Client, run_id: str) -> str:
        """Read its log through the UI's server or the API's, whichever the host is. It is empty if neither has it."""
        query = urlencode({"podname": self.name, "podnamespace": self.namespace, "runid": run_id})
        from_api = f"/apis/v1alpha1/runs/{quote(run_id)}/nodes/{quote(self.name)}/log"
        return client.get_text(f"/k8s/pod/logs?{query}") or client.get_text(from_api)


def _latest_pods(client: Client, run_id: str) -> dict[str, Pod]:
    """Give each task's latest pod from Argo's record, if the server shows it. Kubeflow's own API does not name them."""
    try:
        answer = json.loads(client.get_text(f"/apis/v1beta1/runs/{quote(run_id)}"))
        workflow = json.loads(answer["pipeline_runtime"]["workflow_manifest"])
        name, namespace = workflow["metadata"]["name"], workflow["metadata"]["namespace"]
        nodes = [node for node in workflow["status"]["nodes"].values() if node["type"] == "Pod"]
    except (ValueError, KeyError, TypeError):
        return {}
    pods = {}
    for node in sorted(nodes, key=lambda node: (node.get("startedAt") or "", node["name"])):
        if named := _POD_NODE.fullmatch(node["name"]):
            pod_name = f"{name}-{node.get('templateName')}-{node['id'].rpartition('-')[2]}"
            pods[named["task"].replace("-", "_")] = Pod(pod_name, namespace, node["phase"], node.get("message", ""))
    return pods


@dataclass
class RemoteRun:
    """A snapshot of a run. `ir` is its compiled pipeline, and `given_root` overrides the root that it names."""

    cluster: Cluster
    client: Client
    run: V2beta1Run
    ir: dict[str, Any]
    given_root: str | None = None

    @cached_property
    def tasks(self) -> list[CompiledTask]:
        return tasks_of_ir(self.ir)

    @property
    def page(self) -> str:
        return self.cluster.page(f"runs/details/{self.run.run_id}")

    @property
    def fetch_command(self) -> str:
        words = ["shapeline", "fetch", self.run.run_id, "--host", self.cluster.host]
        words += ["--namespace", self.cluster.namespace] if self.cluster.namespace else []
        return shlex.join([*words, "--out", f"runs/{self.ir['pipelineInfo']['name']}"])

    @property
    def has_ended(self) -> bool:
        return self.run.state in _FINAL_STATES

    @property
    def was_cancelled(self) -> bool:
        """A terminated run ends as FAILED, and only its history tells. That of an earlier try does not count."""
        newest_first = [each.state for each in reversed(self.run.state_history or ())]
        before_the_end = dropwhile(lambda state: state in _FINAL_STATES, newest_first)
        this_try = takewhile(lambda state: state not in _FINAL_STATES, before_the_end)
        return self.run.state == "CANCELED" or (self.run.state == "FAILED" and "CANCELING" in this_try)

    @property
    def _nodes(self) -> list[V2beta1PipelineTaskDetail]:
        return (self.run.run_details and self.run.run_details.task_details) or []

    @cached_property
    def steps(self) -> dict[str, V2beta1PipelineTaskDetail]:
        """The node of each task that has begun, in order. A driver stands for a task that it has not yet started."""
        begun = [node for node in self._nodes if node.state in ("PENDING", "RUNNING", "SUCCEEDED", "FAILED")]
        nodes = {(node.display_name or "").replace("-", "_"): node for node in begun}
        found = {task.name: nodes.get(task.name) or nodes.get(f"{task.name}_driver") for task in self.tasks}
        return {name: node for name, node in found.items() if node}

    @cached_property
    def _pods(self) -> dict[str, Pod]:
        return _latest_pods(self.client, self.run.run_id)

    def states(self) -> dict[str, str]:
        """Give each task's state. Kubeflow calls a task running even while its pod cannot start."""
        states = {
            name: "pending" if node.display_name.endswith("-driver") and node.state != "FAILED" else node.state.lower()
            for name, node in self.steps.items()
        }
        pending = [node for node in self._nodes if node.state == "PENDING" and not node.child_tasks]
        if pending and self._pods:
            waiting = {name: pod for name, pod in self._pods.items() if pod.phase == "Pending" and name in states}
            return states | {name: f"pending ({p.message})" if p.message else "pending" for name, p in waiting.items()}
        # Every task's pod is called `executor`, so these can only be counted.
        if executors := sum((node.display_name or "").startswith("executor") for node in pending):
            running = [name for name, state in states.items() if state == "running"]
            return states | dict.fromkeys(running, "pending" if executors >= len(running) else "pending or running")
        return states

    @property
    def roots(self) -> list[str]:
        named = self.run.runtime_config and self.run.runtime_config.pipeline_root
        root = self.given_root or named or self.ir.get("defaultPipelineRoot")
        return [root] if root else _default_roots(self.cluster.namespace)

    @cached_property
    def folder(self) -> Location | None:
        """Where the run's outputs are, if they are found."""
        folders = (root_location(root) / self.ir["pipelineInfo"]["name"] / self.run.run_id for root in self.roots)
        return next((folder for folder in folders if folder.exists()), None)

    def log_of(self, task: str) -> str:
        """Read a task's log from its pod, or else from the pipeline root. It is empty if neither can be read."""
        if task in self._pods and (log := self._pods[task].log(self.client, self.run.run_id)):
            return log
        try:
            return _stored_log(self.folder, task) if self.folder else ""
        except (OSError, ShapelineError):
            return ""

    def failure(self) -> str:
        """Say why a run that has ended did not succeed."""
        if self.was_cancelled:
            return "The run was cancelled."
        failed = [name for name, node in self.steps.items() if node.state == "FAILED"]
        headline = f"The run failed in {', '.join(failed)}." if failed else "The run failed outside its steps."
        said = [each.error.message for each in (self.run, *self.steps.values()) if each.error and each.error.message]
        causes = [*said, *map(self._cause, failed)]
        return self.cluster.without_token("\n\n".join([headline, *dict.fromkeys(filter(None, causes))]))

    def _cause(self, task: str) -> str:
        ending = self._pods[task].message if task in self._pods else ""
        if "OOMKilled" in ending:
            return f"{task} ran out of memory. Raise kubeflow.memory, or that of its step under kubeflow.steps."
        return _error_in(self.log_of(task)) or ending


def _default_roots(namespace: str | None) -> list[str]:
    """List where a default install keeps the outputs of a run that names no root."""
    own = [f"minio://mlpipeline/private-artifacts/{namespace}/v2/artifacts"] if namespace else []
    return [*own, "minio://mlpipeline/v2/artifacts"]


def _attempts(run: Location, task: str) -> list[Location]:
    """List the folders that may hold a task's outputs. Older launchers write into the task's own."""
    folder = run / task.replace("_", "-")
    return [folder, *(folder / name for name in folder.names())]


def _newest(found: list[Location]) -> Location | None:
    if len(found) > 1:
        return max(found, key=lambda each: max((file.stamp()[1] for file in each.files()), default=0))
    return found[0] if found else None


def find_output(run: Location, task: str, output: str) -> Location | None:
    """Find an output below the run's folder, at TASK/ATTEMPT/OUTPUT."""
    own, *attempts = _attempts(run, task)
    if (own / output).exists():
        return own / output
    return _newest([attempt / output for attempt in attempts if (attempt / output).exists()])


def _stored_log(run: Location, task: str) -> str:
    """Read the log of a task's last try, which the launcher keeps even if the task fails."""
    logs = [folder / name for folder in _attempts(run, task) for name in folder.names() if name.startswith(_LOG_PREFIX)]
    return log.read_bytes().decode(errors="replace") if (log := _newest(logs)) else ""


def _error_in(log: str) -> str:
    """Give the step's error. A step that was killed, or never started, has none: then give the log's last lines."""
    lines = log.strip().splitlines()
    if not (starts := [at for at, line in enumerate(lines) if line.startswith("error: ")]):
        return "\n".join(line[:500] for line in lines[-_LAST_LINES:])
    end = next((at for at in range(starts[-1], len(lines)) if _LAUNCHER_LINE.match(lines[at])), len(lines))
    return "\n".join(lines[starts[-1] : end]).removeprefix("error: ").strip()


def outputs_in(log: str) -> dict[str, dict[str, Any]]:
    """Give the `uri` and `metadata` of each output, which a step prints last."""
    for line in reversed(log.splitlines()):
        if re.match(r'\{"\w+": \{"uri": ', line):
            with suppress(ValueError):
                return json.loads(line)
    return {}
