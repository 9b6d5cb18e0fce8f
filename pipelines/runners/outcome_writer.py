"""Writing a task's outcome from its pod.

Kubeflow's launcher uploads it with the other outputs, but only if the task succeeds. So the task's start and its
failure go straight to the pipeline root, if the pod can write there.
"""

import datetime
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shapeline.components.lib.artifacts.types import Artifact
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ShapelineError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import printable
from shapeline.components.lib.step_api.kfp_executor import (
    ExecutorInput,
    launcher_path,
    scalar_metadata,
    why_unwritable,
    without_non_finite,
)
from shapeline.components.lib.step_api.task_outcome import OUTCOME, MadeOutput, TaskOutcome
from shapeline.pipelines.console.exits import status_and_message
from shapeline.pipelines.run_folder.record import installed_versions
from shapeline.pipelines.spec.secrets import hide_secrets, secrets_in_pod

_MAX_MESSAGES = 50
_MAX_MESSAGE_LENGTH = 10_000


def _message_of(error: Exception) -> str:
    status, message = status_and_message(error)
    # Another library's message could quote anything, a password too.
    kind = [f"The step ended with {type(error).__name__}. Its log has the traceback."] if status == 1 else []
    return "\n".join([*kind, message, *getattr(error, "__notes__", ())])


def _known_to_exist(executor: ExecutorInput, folder: Location) -> Location | None:
    """Name something that is in the launcher's store, and so shows that this pod reaches the same one."""
    if uris := [each["uri"] for listed in executor.inputs.values() for each in listed]:
        return Location(min(uris))
    # Only an s3:// name can lead to a stranger's bucket. The pipeline's folder holds RUN/TASK/ATTEMPT/outcome.
    return folder.parent.parent.parent.parent if folder.uri.startswith("s3://") else None


@contextmanager
def outcome_written(executor: ExecutorInput) -> Iterator[dict[str, Artifact]]:
    """Record how the block ends, if the task has an outcome. The block adds its outputs to the dict it is given."""
    outputs: dict[str, Artifact] = {}
    if OUTCOME not in executor.outputs:
        yield outputs
        return
    began, folder = time.monotonic(), Location(executor.outputs[OUTCOME][0]["uri"])
    outcome = TaskOutcome(
        state="running",
        started=datetime.datetime.now(datetime.UTC),
        inputs={name: listed[0]["uri"] for name, listed in executor.inputs.items()},
        versions=installed_versions(),
    )
    reaches_root = not why_unwritable(folder, _known_to_exist(executor, folder), outcome.write)
    settings, secrets = json.loads(executor.parameters["settings"]), secrets_in_pod()

    def to_store(text: str) -> str:
        return printable(hide_secrets(text, settings, secrets))[:_MAX_MESSAGE_LENGTH]

    with progress.recording() as said:

        def finish() -> None:
            outcome.seconds = round(time.monotonic() - began, 3)
            outcome.notes = list(map(to_store, said.notes[:_MAX_MESSAGES]))
            outcome.warnings = list(map(to_store, said.warnings[:_MAX_MESSAGES]))

        try:
            yield outputs
        except Exception as error:
            finish()
            outcome.state, outcome.message = "failed", to_store(_message_of(error))
            if reaches_root:
                # The step's own error matters more, and its log will have it.
                with suppress(OSError, ShapelineError):
                    outcome.write(folder)
            raise
        finish()
    outcome.state = "succeeded"
    for name, output in outputs.items():
        metadata = scalar_metadata(without_non_finite(output.metadata))
        uri = executor.outputs[name][0]["uri"]
        outcome.outputs[name] = MadeOutput(uri=uri, files=len(output.files()), metadata=metadata)
    outcome.write(Location(launcher_path(folder.uri)))
