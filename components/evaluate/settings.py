"""The `evaluate` section of the spec."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import FiniteFloat

from shapeline.components.lib.artifacts.metrics import METRIC_INFO, WITH_TARGETS
from shapeline.components.lib.core.settings import Settings

if TYPE_CHECKING:
    MetricName = str
else:
    MetricName = Literal[tuple(name for name in METRIC_INFO if name not in WITH_TARGETS)]


class EvaluationOptions(Settings):
    """How the model is judged on the test split."""

    slices: tuple[str, ...] | None = None
    """The features to break the metrics down by. By default, the six that the model relies on most; `[]` for none."""
    thresholds: dict[MetricName, FiniteFloat] = {}
    """The worst value that each metric may have, as in `{accuracy: 0.9, log_loss: 0.3}`. A miss fails the run."""


class EvaluationSettings(EvaluationOptions):
    name: str = "shapeline"
    """The title of the report."""
    allow_empty: bool = False
    """Skip `champion`, with a note, while no model has been pushed to it."""
    seed: int = 0
    """Seeds the bootstrap, the shuffles that measure feature importance, and the sample of a very large test split."""
    viewer_env: tuple[dict[str, Any], ...] = ()
    """The variables, as Kubernetes writes them, with which the pod of Kubeflow's TensorBoard reaches the model."""
