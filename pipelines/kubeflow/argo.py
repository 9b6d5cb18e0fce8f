"""A run's pods, from Argo's record of its workflow. Only that tells of a pod that cannot start or was killed.

Kubeflow's own `task_details` are never read: they name no pod, and stop changing once Argo compresses its record.
"""

import base64
import gzip
import json
import re
import zlib
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from .client import Client

_RETRY_INDEX = re.compile(r"\((\d+)\)")
"""A stock install retries every template, so a step's pod is `wf(0).root(0).ingest(0).executor(0)`."""
_POD_NODE = re.compile(r".*\.(?P<task>[\w-]+?)(?P<role>-driver|\.executor)")
_NO_LOG = re.compile(r'\s*\{\s*"error_message"')
"""What the API server answers, with status 200, in place of a log."""


@dataclass(frozen=True)
class Pod:
    name: str
    namespace: str
    is_driver: bool
    """Whether it is the pod that prepares a task, and not the one that runs the step."""
    phase: str
    message: str
    """Why it has not started or how it ended, such as `ImagePullBackOff` or `OOMKilled`."""

    @property
    def has_failed(self) -> bool:
        return self.phase in ("Failed", "Error")

    @property
    def task_state(self) -> str:
        if self.has_failed:
            return "failed"
        return "pending" if self.is_driver else self.phase.lower()

    def log(self, client: Client, run_id: str) -> str:
        """Read its log through the UI's server or the API's, whichever the host is. It is empty if neither has it."""
        query = urlencode({"podname": self.name, "podnamespace": self.namespace, "runid": run_id})
        from_api = f"/apis/v1alpha1/runs/{quote(run_id)}/nodes/{quote(self.name)}/log"
        log = client.get_text(f"/k8s/pod/logs?{query}") or client.get_text(from_api)
        return "" if _NO_LOG.match(log) else log


def _nodes_of(status: dict[str, Any]) -> dict[str, Any]:
    """Argo compresses the nodes once the workflow passes 1 MiB, at about 21 tasks."""
    if packed := status.get("compressedNodes"):
        return json.loads(gzip.decompress(base64.b64decode(packed)))
    return status["nodes"]


def _order_of_start(node: dict[str, Any]) -> tuple[object, ...]:
    """Times are in whole seconds, so a driver and its step, or two tries, may start together."""
    tries = [int(index) for index in _RETRY_INDEX.findall(node["name"])]
    return node.get("startedAt") or "", ".executor" in node["name"], tries


def latest_pods(client: Client, run_id: str) -> dict[str, Pod]:
    """Give each task's latest pod, and as `root` the one that prepares the run. A server may show none."""
    try:
        answer = json.loads(client.get_text(f"/apis/v1beta1/runs/{quote(run_id)}"))
        workflow = json.loads(answer["pipeline_runtime"]["workflow_manifest"])
        name, namespace = workflow["metadata"]["name"], workflow["metadata"]["namespace"]
        nodes = [node for node in _nodes_of(workflow["status"]).values() if node["type"] == "Pod"]
    except (ValueError, KeyError, TypeError, OSError, EOFError, zlib.error):
        return {}
    pods = {}
    for node in sorted(nodes, key=_order_of_start):
        if named := _POD_NODE.fullmatch(_RETRY_INDEX.sub("", node["name"])):
            pods[named["task"].replace("-", "_")] = Pod(
                name=f"{name}-{node.get('templateName')}-{node['id'].rpartition('-')[2]}",
                namespace=namespace,
                is_driver=named["role"] == "-driver",
                phase=node.get("phase", "Pending"),
                message=node.get("message", ""),
            )
    return pods
