"""Regression of one or more targets."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.contract import Contract

from .base import Task
from .labels import LabelCounts, numeric_labels
from .losses import Loss, Tensor


class Regression(Task):
    name = "regression"
    is_classification = False
    label_kind = "number"
    slice_metrics = ("mae", "coverage")
    selection_metrics = ("mae",)
    options = ("intervals",)
    title = "regression"
    output_noun = ("target", "targets")
    logit_meaning = "one value per target"
    expected_label = "numbers, or vectors of fixed length"
    label_statistic = "mean"
    baseline_outputs = "mean"
    baseline_answer = "the mean"

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.metrics = self.headline_metrics = tuple(dict.fromkeys((loss.metric, "rmse", "mae", "r2")))

    def classes(self, labels: Sequence[LabelCounts]) -> tuple[str, ...]:
        self._require(all(label.is_numeric and not label.feature.is_ragged for label in labels), labels)
        return ()

    def label_values(self, rows: pa.Table, contract: Contract) -> np.ndarray:
        return numeric_labels(rows, contract)

    def output_names(self, contract: Contract) -> list[str]:
        sizes = self.logits_by_label(contract)
        return [name if size == 1 else f"{name}_{index}" for name, size in sizes.items() for index in range(size)]

    def logits_by_label(self, contract: Contract) -> dict[str, int]:
        return {name: math.prod(size or 1 for size in contract.feature(name).shape) for name in contract.labels}

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs

    def serving_outputs(self, outputs: Tensor, decided: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        return {key: values[:, 0] if len(names) == 1 else values for key, values in decided.items()}

    def prediction_columns(
        self, outputs: np.ndarray, decided: Mapping[str, np.ndarray], names: list[str]
    ) -> dict[str, np.ndarray]:
        return {
            key if len(names) == 1 else f"{key}_{name}": decided[key][:, index]
            for key in ("prediction", "prediction_low", "prediction_high")
            if key in decided
            for index, name in enumerate(names)
        }
