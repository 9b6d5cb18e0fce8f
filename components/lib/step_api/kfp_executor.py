"""KFP's executor protocol: a task's arguments, the file that it answers with, and its workspace for retries."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from shapeline.components.lib.artifacts.types import Artifact, Role
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError, StorageError
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import map_leaves

from .signature import Step
from .task_outcome import OUTCOME

_LAUNCHER_FOLDERS = {"gs": "/gcs/", "s3": "/s3/", "minio": "/minio/"}

BESIDE_OUTPUTS = "{outputs}"
"""Stands for a folder beside the task's outputs, below the pipeline root."""

PER_TASK = "{task}"
"""Stands for a name within a folder of the user's."""


def _artifacts_by_name(section: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    return {name: entry.get("artifacts", []) for name, entry in section.get("artifacts", {}).items()}


def _has_remote_workers(settings: Settings) -> bool:
    options = getattr(getattr(settings, "beam", None), "options", ())
    return any(option.startswith("--runner") and "Direct" not in option for option in options)


def launcher_path(uri: str) -> str:
    """Give the path that KFP's launcher downloads an artifact to, or uploads it from."""
    scheme, separator, rest = uri.partition("://")
    return _LAUNCHER_FOLDERS[scheme] + rest if separator and scheme in _LAUNCHER_FOLDERS else uri


def _path_in_pod(uri: str, settings: Settings) -> str:
    if _has_remote_workers(settings):
        # Beam's workers cannot see this pod's disk. MinIO speaks S3, at the endpoint in AWS_ENDPOINT_URL.
        return uri.replace("minio://", "s3://", 1)
    return launcher_path(uri)


def address_of(location: Location) -> str:
    """Give the URI that the launcher keeps an artifact at, from its path in the pod."""
    for scheme, folder in _LAUNCHER_FOLDERS.items():
        if location.uri.startswith(folder):
            return f"{scheme}://{location.uri.removeprefix(folder)}"
    return location.uri


def without_non_finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON and protobuf's Struct cannot hold, with null."""
    return map_leaves(lambda each: None if isinstance(each, float) and not math.isfinite(each) else each, value)


def scalar_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the curves and matrices, which are there for Kubeflow's UI to draw."""
    return {key: value for key, value in metadata.items() if not isinstance(value, dict | list)}


@dataclass(frozen=True)
class ExecutorInput:
    parameters: dict[str, Any]
    inputs: dict[str, list[dict[str, Any]]]
    outputs: dict[str, list[dict[str, Any]]]
    output_file: str

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            message = json.loads(text)
            inputs, outputs = message.get("inputs", {}), message["outputs"]
            parameters = inputs.get("parameterValues", {})
            return cls(parameters, _artifacts_by_name(inputs), _artifacts_by_name(outputs), outputs["outputFile"])
        except (ValueError, KeyError, AttributeError) as error:
            raise SpecError(
                "--executor-input is not KFP's executor input.",
                found=f"{type(error).__name__}: {error}",
                fix="outside KFP, give the step's paths as flags; --help lists them",
            ) from error

    def to_json(self) -> str:
        inputs = {name: {"artifacts": artifacts} for name, artifacts in self.inputs.items()}
        outputs = {name: {"artifacts": artifacts} for name, artifacts in self.outputs.items()}
        return json.dumps(
            {
                "inputs": {"parameterValues": self.parameters, "artifacts": inputs},
                "outputs": {"artifacts": outputs, "outputFile": self.output_file},
            }
        )

    def locations(self, step: Step, settings: Settings) -> dict[str, list[str]]:
        """Locate each of the step's ports, as this container sees it."""
        found: dict[str, list[str]] = {}
        for port in step.ports:
            if port.artifact is None and port.name not in self.inputs:
                found[port.name] = [text] if (text := self.parameters.get(port.name)) else []
                continue
            given = self.outputs if port.role is Role.OUTPUT else self.inputs
            names = [name for name in given if re.fullmatch(rf"{port.name}(_\d+)?", name)]
            in_order = sorted(names, key=lambda name: (len(name), name))
            uris = [each["uri"] for name in in_order for each in given[name]]
            # A launcher reads the executor output from this disk. Our own runners have none to move artifacts for them.
            has_launcher = not Location(self.output_file).is_remote
            found[port.name] = [_path_in_pod(uri, settings) for uri in uris] if has_launcher else uris
        return found

    def write_output(self, outputs: Mapping[str, Artifact]) -> None:
        """Write the executor output. KFP takes an artifact that is not listed there for one that was not made."""
        listed = {OUTCOME: {"artifacts": self.outputs[OUTCOME]}} if OUTCOME in self.outputs else {}
        for name, artifact in outputs.items():
            given = self.outputs[name][0]
            values = without_non_finite(given.get("metadata", {}) | artifact.metadata)
            # The launcher fails the task on a null at the top.
            metadata = {key: value for key, value in values.items() if value is not None}
            listed[name] = {"artifacts": [{"name": given.get("name", name), "uri": given["uri"], "metadata": metadata}]}
        Location(self.output_file).write_text(json.dumps({"artifacts": listed}))


def _first_uri(artifacts: dict[str, list[dict[str, str]]]) -> str:
    return min(each["uri"] for listed in artifacts.values() for each in listed)


def _mark_started(folder: Location) -> None:
    (folder / "started").write_text("")


def why_unwritable(folder: Location, known: Location | None, write: Callable[[Location], None]) -> str:
    """Try to write in a folder, and say why this pod cannot. `known` must exist in the same store."""
    try:
        # The launcher may have an endpoint that the step lacks, and then the same bucket name is another bucket.
        if known and not known.exists():
            return f"{known} is not in the store that this pod reaches"
        write(folder)
    except StorageError as error:
        return str(error.__cause__ or error).splitlines()[0]
    except (OSError, SpecError) as error:
        return str(error).splitlines()[0]
    return ""


def _open_workspace(given: str, executor: ExecutorInput) -> Location | None:
    outputs = Location(_first_uri(executor.outputs)).parent
    if given != BESIDE_OUTPUTS:
        folder = Location(given.replace(PER_TASK, digest(outputs.uri)[:20]))
        if problem := why_unwritable(folder, None, _mark_started):
            raise SpecError(f"Cannot write to {folder}.", found=problem, fix="check kubeflow.workspace")
        return folder
    if problem := why_unwritable(outputs / "workspace", Location(_first_uri(executor.inputs)), _mark_started):
        progress.say(
            f"A retry would start this step from the beginning, as it cannot write to the pipeline root: {problem}\n"
            "Give the pods access with kubeflow.env and kubeflow.secrets, or name a volume in kubeflow.workspace."
        )
        return None
    return outputs / "workspace"


@contextmanager
def task_workspace(given: str, executor: ExecutorInput) -> Iterator[str]:
    """Give the folder that a placeholder stands for, and delete it if the block succeeds. Other text is passed on.

    Kubeflow gives each task of each run its own output URIs, and keeps them for a retry. The workspace is named after
    those, so a retry finds it again and no other task shares it.
    """
    if given != BESIDE_OUTPUTS and PER_TASK not in given:
        yield given
        return
    folder = _open_workspace(given, executor)
    yield folder.uri if folder else ""
    if folder:
        # Leftovers are no reason to fail a task that has done its work.
        with suppress(OSError, StorageError):
            folder.remove()
