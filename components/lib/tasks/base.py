"""What every task defines: its labels, its outputs, its loss, its metrics, and the words that describe it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.contract import Contract, Kind, TaskName
from shapeline.components.lib.core.errors import SpecError

from .labels import LabelCounts
from .losses import Loss, Tensor


class Task(ABC):
    name: TaskName
    loss: Loss
    is_classification: bool
    is_single_label = False
    """Whether each row has exactly one class."""
    label_kind: Kind

    metrics: tuple[str, ...]
    """Those that every model of the task has. One with intervals also has `coverage`."""
    headline_metrics: tuple[str, ...]
    """For a short summary, the leading one first."""
    slice_metrics: tuple[str, ...]
    """Shown for each slice, beside the loss."""
    selection_metrics: tuple[str, ...]
    """What `search.select_by` may name, besides the objective and the loss."""
    options: tuple[str, ...] = ()
    """The keys of the spec that apply to some tasks only, and to this one."""

    title: str
    output_noun: tuple[str, str]
    """What one output stands for, in the singular and the plural."""
    logit_meaning: str
    expected_label: str
    label_statistic: str
    """What the mean of one output's labels is called."""
    baseline_outputs: str
    baseline_answer: str
    """What a model that knows only the train labels outputs, and what it then answers."""
    never_predicted_fix = ""

    @abstractmethod
    def classes(self, labels: Sequence[LabelCounts]) -> tuple[str, ...]:
        """List the classes, or raise if the labels do not fit the task."""

    @abstractmethod
    def label_values(self, rows: pa.Table, contract: Contract) -> np.ndarray:
        """Give class indices [rows] if each row has one class, or else float64 [rows, outputs]."""

    def output_names(self, contract: Contract) -> list[str]:
        return list(contract.classes)

    def logit_count(self, outputs: int) -> int:
        return outputs

    @abstractmethod
    def logits_by_label(self, contract: Contract) -> dict[str, int]:
        """Count the logits of each label for which a user's model may have a separate output."""

    def outputs(self, logits: Tensor) -> Tensor:
        """Turn logits into a probability, or a predicted target, for each of `output_names`."""
        return self.loss.inverse_link(logits)

    @abstractmethod
    def predict(self, outputs: Tensor) -> Tensor:
        """Give the plain prediction: class indices [rows], or else flags or values [rows, outputs]."""

    @abstractmethod
    def serving_outputs(self, outputs: Tensor, decided: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        """Give what a serving signature returns, besides the logits. `decided` is from the model's decision rule."""

    @abstractmethod
    def prediction_columns(
        self, outputs: np.ndarray, decided: Mapping[str, np.ndarray], names: list[str]
    ) -> dict[str, np.ndarray]:
        """Give the columns of `shapeline predict`."""

    def _require(self, fits: bool, labels: Sequence[LabelCounts]) -> None:
        if not fits:
            raise SpecError(
                f"The label does not fit the task {self.name!r}.",
                expected=self.expected_label,
                found="\n".join(label.describe() for label in labels[:5]),
                fix="change `task` or `label` in the spec (without `task`, it is inferred), or correct the values",
            )
