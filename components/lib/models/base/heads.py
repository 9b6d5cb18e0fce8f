"""Heads: how many logits a task needs, their loss, and what they mean."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shapeline.components.lib.core.contract import Contract, Task
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.frameworks import tf

from .labels import resolve_class_weights
from .options import ClassWeights


def output_names(contract: Contract) -> list[str]:
    """Name the classes, or the regression targets."""
    if contract.task != "regression":
        return list(contract.classes)
    sizes = {name: math.prod(size or 1 for size in contract.feature(name).shape) for name in contract.labels}
    return [name if size == 1 else f"{name}_{index}" for name, size in sizes.items() for index in range(size)]


def require_task(contract: Contract) -> Task:
    if contract.task is None:
        raise SpecError("There is no label to train on.", fix="name one with `label`, or stop --until write_tfrecords")
    if not contract.inputs:
        raise DataError(
            "No feature is left to learn from.",
            found="only the label, and columns of kind ignore (ids and constants get that kind)",
            fix="give a column another kind under `features`",
        )
    return contract.task


@dataclass(frozen=True)
class Head:
    task: Task
    names: list[str]
    mean: np.ndarray
    """The weighted mean of each class's indicator, or of each target."""
    deviation: np.ndarray
    """Regression learns targets standardised by `mean` and this, so that one learning rate suits any unit."""
    class_weights: list[float] | None = None
    """They choose the predicted class. In the loss they would bend the probabilities."""
    mean_weight: float = 1.0

    @classmethod
    def unfitted(cls, contract: Contract) -> Self:
        names = output_names(contract)
        return cls(require_task(contract), names, np.full(len(names), 1 / max(len(names), 2)), np.ones(len(names)))

    @classmethod
    def fit(
        cls, contract: Contract, batches: Iterable[tuple[np.ndarray, np.ndarray]], class_weights: ClassWeights
    ) -> Self:
        """Learn from the train split's labels and row weights."""
        names = output_names(contract)
        rows, total, sums, squares, origin = 0, 0.0, np.zeros(len(names)), np.zeros(len(names)), None
        for labels, weights in batches:
            rows, total = rows + len(labels), total + weights.sum()
            if labels.ndim == 1:
                sums += np.bincount(labels, weights, len(names))
                continue
            # Squares are taken about the first row, or a large offset would cancel the spread away.
            origin = labels[0] if origin is None else origin
            sums, squares = sums + weights @ (labels - origin), squares + weights @ (labels - origin) ** 2
        if not total > 0:
            raise DataError("Every row of the train split has a weight of 0.", fix="check `weight`")
        deviation = np.sqrt(np.maximum(squares / total - (sums / total) ** 2, 0))
        mean = sums / total + (0 if origin is None else origin)
        by_class = resolve_class_weights(class_weights, contract, mean)
        return cls(require_task(contract), names, mean, np.where(deviation > 0, deviation, 1), by_class, total / rows)

    @property
    def width(self) -> int:
        """How many logits a model must give."""
        return 1 if self.task == "binary" else len(self.names)

    @property
    def meaning(self) -> str:
        return {
            "binary": "the log odds of the second class",
            "multiclass": "one logit per class",
            "multilabel": "one logit per label",
            "regression": "one value per target",
        }[self.task]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Give labels as the loss takes them: int32 [rows] for multi-class, else float32 [rows, width]."""
        if self.task == "multiclass":
            return labels.astype(np.int32)
        scaled = (labels - self.mean) / self.deviation if self.task == "regression" else labels
        return scaled.reshape(len(labels), self.width).astype(np.float32)

    def weights(self, row_weights: np.ndarray) -> np.ndarray:
        """Scale row weights to a mean of 1 on the train split."""
        return (row_weights / self.mean_weight).astype(np.float32)

    def prior_logits(self) -> np.ndarray:
        """Give the logits of a model that knows only the labels."""
        if self.task == "regression":
            return np.zeros(self.width)
        shares = np.clip(self.mean[-self.width :], 1e-4, 1 - 1e-4)
        return np.log(shares * len(shares)) if self.task == "multiclass" else np.log(shares / (1 - shares))

    def row_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        if self.task == "multiclass":
            return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        if self.task == "regression":
            return tf.reduce_mean(tf.square(logits - targets), axis=1)
        return tf.reduce_mean(tf.nn.softplus(logits) - targets * logits, axis=1)

    def loss_and_slope(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the weighted mean of `row_losses` in float64, and its gradient with respect to the logits."""
        logits, shares = logits.astype(np.float64, copy=False), weights / (weights.sum(dtype=np.float64) or 1)
        if self.task == "multiclass":
            rows = np.arange(len(targets))
            shifted = logits - logits.max(axis=1, keepdims=True)
            slope = np.exp(shifted)
            totals = slope.sum(axis=1)
            losses = np.log(totals) - shifted[rows, targets]
            slope /= totals[:, None]
            slope[rows, targets] -= 1
        elif self.task == "regression":
            losses, slope = np.square(logits - targets).mean(axis=1), 2 * (logits - targets) / self.width
        else:
            softplus = np.logaddexp(0, logits)
            losses, slope = (
                (softplus - targets * logits).mean(axis=1),
                (np.exp(logits - softplus) - targets) / self.width,
            )
        return float((shares * losses).sum()), slope * shares[:, None]

    def outputs(self, logits: tf.Tensor) -> tf.Tensor:
        """Turn logits into float64 probabilities, one per name, or into targets in their own unit."""
        logits = tf.cast(logits, tf.float64)
        if self.task == "regression":
            return logits * self.deviation + self.mean
        if self.task == "multiclass":
            return tf.nn.softmax(logits)
        return tf.sigmoid(tf.concat([-logits, logits], axis=1) if self.task == "binary" else logits)


def mix_logits(logits: Sequence[tf.Tensor], weights: Sequence[np.ndarray], bias: np.ndarray | float) -> tf.Tensor:
    """Give an ensemble's logits from its members'. A weight is a scalar, a vector or a matrix."""
    mixed = tf.constant(bias, tf.float32)
    for member, weight in zip(logits, weights, strict=True):
        mixed += (tf.matmul if weight.ndim == 2 else tf.multiply)(member, weight.astype(np.float32))
    return mixed
