"""Argo's record of a run, in the shape in which KFP 2.17.0 gave it with Argo 4.0.5 in its stock configuration."""

import base64
import gzip
import json
import zlib
from dataclasses import dataclass

NAME, NAMESPACE = "penguins-2nkmb", "team"

_MAX_BYTES = 1 << 20
_NODE_INPUTS = {"parameters": [{"name": "pod-spec-patch", "value": "x" * 8000}]}
"""The real nodes repeat their task's specification, and so pass the limit at about 21 tasks."""


@dataclass(frozen=True)
class Pod:
    phase: str
    message: str = ""
    log: str | None = None
    tries: int = 1
    """The tries before the last have failed."""
    is_driver: bool = False


class Workflow:
    """`pods` gives each task's latest pod, in the order of their start. That of `root` prepares the run."""

    def __init__(self, pods):
        self.nodes, self.logs, self.task_details = {}, {}, []
        self._add(NAME, "Retry", "entrypoint", "Running")
        self._add(f"{NAME}(0)", "DAG", "entrypoint", "Running")
        self._add_pod(f"{NAME}(0).root-driver", "system-dag-driver", pods.get("root", Pod("Succeeded")))
        for task, pod in pods.items():
            if task != "root":
                self._add_task(f"{NAME}(0).root(0).{task.replace('_', '-')}", pod)
            # Kubeflow does not read compressed nodes, so its details stay as they last were.
            if not self.is_compressed:
                nodes = self.nodes.values()
                self.task_details = [{"display_name": n["displayName"], "state": _kfp_state(n)} for n in nodes]

    @property
    def is_compressed(self):
        return len(json.dumps(self.nodes)) > _MAX_BYTES

    def manifest(self):
        nodes = dict(sorted(self.nodes.items()))
        status = {"nodes": nodes}
        if self.is_compressed:
            status = {"compressedNodes": base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode()}
        return json.dumps({"metadata": {"name": NAME, "namespace": NAMESPACE}, "status": status})

    def _add_task(self, name, pod):
        self._add_pod(f"{name}-driver", "system-container-driver", pod if pod.is_driver else Pod("Succeeded"))
        if not pod.is_driver:
            self._add(name, "Retry", "system-container-executor", _phase_above(pod))
            self._add(f"{name}(0)", "DAG", "system-container-executor", _phase_above(pod))
            self._add_pod(f"{name}(0).executor", "system-container-impl", pod)

    def _add_pod(self, name, template, pod):
        self._add(name, "Retry", template, _phase_above(pod))
        for index in range(pod.tries - 1):
            self._add(f"{name}({index})", "Pod", template, "Error", "pod deleted")
        number = self._add(f"{name}({pod.tries - 1})", "Pod", template, pod.phase, pod.message)
        is_prepared = template.endswith("driver") and pod.phase == "Succeeded"
        log = 'I0105 03:00:00.0 main.go:180] output ExecutorInput:{\n  "inputs": {}\n}' if is_prepared else pod.log
        if log is not None:
            self.logs[f"{NAME}-{template}-{number}"] = log

    def _add(self, name, kind, template, phase, message=""):
        number = zlib.crc32(name.encode())
        self.nodes[f"{NAME}-{number}"] = {
            "id": f"{NAME}-{number}",
            "name": name,
            "displayName": name.rpartition(".")[2],
            "type": kind,
            "templateName": template,
            "phase": phase,
            "startedAt": "2026-01-05T03:00:00Z",
            "inputs": _NODE_INPUTS,
        } | ({"message": message} if message else {})
        return number


def _phase_above(pod):
    return "Running" if pod.phase == "Pending" else pod.phase


def _kfp_state(node):
    return "FAILED" if node["phase"] == "Error" else node["phase"].upper()
