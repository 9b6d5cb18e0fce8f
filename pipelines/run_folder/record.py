"""run.json: what was run, with what, for how long, and how it ended."""

import functools
import platform
from importlib import metadata
from typing import Any, Literal

from pydantic import BaseModel

from shapeline.components.lib.artifacts.model_card import DeviceReport
from shapeline.components.lib.core.versioned_json import Stored

LIBRARIES = (
    "shapeline", "tensorflow", "keras", "tensorflow-data-validation", "apache-beam", "kfp", "pyarrow", "numpy",
    "catboost", "xgboost", "scipy",
)  # fmt: skip


@functools.cache
def installed_versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {"python": platform.python_version()}
    for name in LIBRARIES:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = None
    return versions


class StepRecord(BaseModel):
    name: str
    status: Literal["ran", "reused", "failed"]
    seconds: float
    """For a reused step, how long it took when it ran."""
    warnings: list[str] = []
    metadata: dict[str, dict[str, Any]] = {}
    """What the step said of each of its outputs."""


class RunRecord(Stored):
    file_name = "run.json"

    status: Literal["succeeded", "failed"]
    failure: str = ""
    spec: dict[str, Any]
    """With its overrides applied, its paths absolute and its defaults written out."""
    runner: str
    until: str | None
    started: str
    seconds: float
    steps: list[StepRecord]
    versions: dict[str, str | None]
    platform: str
    devices: DeviceReport | None
    """What the model was trained on."""

    @property
    def timings(self) -> dict[str, float]:
        return {step.name: step.seconds for step in self.steps}
