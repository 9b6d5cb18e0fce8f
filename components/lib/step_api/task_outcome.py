"""What a task on Kubeflow records of itself, so that nobody need ask the backend or parse a log."""

import datetime
from typing import Any, Literal

from pydantic import BaseModel

from shapeline.components.lib.core.versioned_json import Stored

OUTCOME = "outcome"
"""The name of the output that holds it, beside the step's own."""


class MadeOutput(BaseModel):
    uri: str
    files: int
    metadata: dict[str, Any] = {}


class TaskOutcome(Stored):
    file_name = "outcome.json"

    state: Literal["running", "succeeded", "failed"]
    """A task that was killed stays `running`."""
    started: datetime.datetime
    seconds: float = 0
    message: str = ""
    """The error that it failed with."""
    notes: list[str] = []
    warnings: list[str] = []
    inputs: dict[str, str] = {}
    """The URI of each input artifact."""
    outputs: dict[str, MadeOutput] = {}
    versions: dict[str, str | None] = {}
    """Those of the libraries in its image."""
