"""The head: a task and its loss, fitted to the train labels. It is all that a family of models knows of the task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shapeline.components.lib.columns.names import nfc
from shapeline.components.lib.core.contract import Contract, class_name
from shapeline.components.lib.core.errors import DataError, SpecError, suggestion
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.tasks import Task, task_of
from shapeline.components.lib.tasks.losses import Loss

from .options import ClassWeights
from .row_store import TARGET, WEIGHT, Batch, size_of

_SAMPLED_LABELS = 1 << 22
"""A quantile cannot be added up batch by batch, so it is taken from about this many values at most."""
_MAX_EXTRAPOLATION = 10
"""A log link predicts at most this many times the largest label."""


def require_task(contract: Contract) -> Task:
    if contract.task is None:
        raise SpecError("There is no label to train on.", fix="name one with `label`, or stop --until write_tfrecords")
    if not contract.training_features:
        raise DataError(
            "No feature is left to train on.",
            found="only the label, and columns of kind ignore (ids and constants get that kind)",
            fix="give a column another kind under `features`",
        )
    return task_of(contract)


def check_class_weights(setting: ClassWeights, contract: Contract) -> None:
    if setting is not None and "train.class_weights" not in task_of(contract).options:
        raise SpecError(
            f"train.class_weights does not apply to a {contract.task} task.", fix="weigh rows with `weight`"
        )
    known = {nfc(name).casefold() for name in contract.classes}
    for name in map(class_name, setting if isinstance(setting, Mapping) else ()):
        if nfc(name).casefold() not in known:
            raise SpecError(f"train.class_weights names no class: {name!r}.", fix=suggestion(name, contract.classes))


def _resolve_class_weights(setting: ClassWeights, contract: Contract, shares: np.ndarray) -> list[float] | None:
    """Turn `train.class_weights` into one weight per class. `shares` is each class's share of the train split."""
    if setting is None:
        return None
    if isinstance(setting, str):
        return np.divide(1, len(shares) * shares, out=np.ones_like(shares), where=shares > 0).tolist()
    # JSON spells the key True as "true", so an exact match is preferred but not required.
    exact = {class_name(key): weight for key, weight in setting.items()}
    folded = {nfc(key).casefold(): weight for key, weight in exact.items() if key not in contract.classes}
    return [exact.get(name, folded.get(nfc(name).casefold(), 1.0)) for name in contract.classes]


@dataclass(frozen=True)
class Head:
    task: Task
    names: list[str]
    mean: np.ndarray
    """The weighted mean of each class's indicator, or of each target."""
    deviation: np.ndarray
    class_weights: list[float] | None = None
    """They choose the predicted class. In the loss they would bend the probabilities."""
    mean_weight: float = 1.0
    is_non_negative: np.ndarray | bool = False
    """By target: whether no label that a model learns from is below 0. Then no prediction is."""
    best_constant: np.ndarray | None = None
    """By target, under a loss that the spec chose. Under a default loss it is the mean."""
    loss_scale: float = 1.0
    """Gives a regression's guess a train loss of 1, so that penalties mean the same under any loss and in any unit."""
    ceiling: np.ndarray | None = None
    """By target: the largest prediction."""

    @classmethod
    def unfitted(cls, contract: Contract) -> Self:
        task = require_task(contract)
        names = task.output_names(contract)
        return cls(task, names, np.full(len(names), 1 / max(len(names), 2)), np.ones(len(names)))

    @classmethod
    def fit(
        cls, contract: Contract, batches: Iterable[tuple[np.ndarray, np.ndarray]], class_weights: ClassWeights
    ) -> Self:
        """Learn from the train split's labels and row weights."""
        task = require_task(contract)
        names = task.output_names(contract)
        rows, total, sums, squares, origin = 0, 0.0, np.zeros(len(names)), np.zeros(len(names)), None
        is_non_negative = np.full(len(names), not task.is_classification)
        sample = []
        for labels, weights in batches:
            if task.loss.name and (rows * len(names) < _SAMPLED_LABELS or not total):
                sample.append((labels[weights > 0], weights[weights > 0]))
            rows, total = rows + len(labels), total + weights.sum()
            if labels.ndim == 1:
                sums += np.bincount(labels, weights, len(names))
                continue
            is_non_negative &= (labels[weights > 0] >= 0).all(axis=0)
            # Squares are taken about the first row, or a large offset would cancel the spread away.
            origin = labels[0] if origin is None else origin
            sums, squares = sums + weights @ (labels - origin), squares + weights @ (labels - origin) ** 2
        if not total > 0:
            raise DataError("Every row of the train split has a weight of 0.", fix="check `weight`")
        deviation = np.sqrt(np.maximum(squares / total - (sums / total) ** 2, 0))
        mean = sums / total + (0 if origin is None else origin)
        by_class = _resolve_class_weights(class_weights, contract, mean)
        head = cls(task, names, mean, np.where(deviation > 0, deviation, 1), by_class, total / rows, is_non_negative)
        return head._scaled_for_loss(*map(np.concatenate, zip(*sample, strict=True))) if sample else head

    def _scaled_for_loss(self, labels: np.ndarray, weights: np.ndarray) -> Self:
        centre = self.loss.best_constant(labels, weights)
        # Outliers, which are a reason to choose another loss, would swamp a standard deviation.
        deviation = np.average(np.abs(labels - centre), axis=0, weights=weights)
        head = replace(self, best_constant=centre, deviation=np.where(deviation > 0, deviation, 1))
        guessing = head.prior_loss({TARGET: head.targets(labels), WEIGHT: weights})
        ceiling = _MAX_EXTRAPOLATION * np.maximum(labels.max(axis=0), head._scaling[1]) if self._is_log else None
        return replace(head, loss_scale=1 / guessing if guessing > 0 else 1.0, ceiling=ceiling)

    def with_held_out(self, rows: Batch) -> Self:
        """Allow the negative predictions that the eval rows call for, since folds and refits train on those too."""
        if self.task.is_classification:
            return self
        zeros = self.targets(np.zeros((1, self.width)))
        is_non_negative = (rows[TARGET][rows[WEIGHT] > 0] >= zeros).all(axis=0)
        return replace(self, is_non_negative=self.is_non_negative & is_non_negative)

    @property
    def loss(self) -> Loss:
        return self.task.loss

    @property
    def width(self) -> int:
        """How many logits a model must give."""
        return self.task.logit_count(len(self.names))

    @property
    def meaning(self) -> str:
        return self.task.logit_meaning

    @property
    def _is_log(self) -> bool:
        return self.loss.activation == "exp"

    @property
    def logit_scale(self) -> float:
        """How large the logits need to be, at most 1. Under a log link, labels that hardly vary need small ones."""
        return min(1.0, self.loss_scale**-0.5) if self._is_log else 1.0

    @property
    def _scaling(self) -> tuple[np.ndarray | float, np.ndarray | float]:
        return self.loss.scaling(self.mean if self.best_constant is None else self.best_constant, self.deviation)

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Give labels as the loss takes them: int32 [rows] for a softmax, or else float32 [rows, width]."""
        offset, scale = self._scaling
        return self.loss.targets((labels - offset) / scale, self.width)

    @property
    def target_spec(self) -> tf.TensorSpec:
        empty = self.loss.targets(np.zeros(0), self.width)
        return tf.TensorSpec([None, *empty.shape[1:]], empty.dtype)

    def labels(self, targets: np.ndarray) -> np.ndarray:
        """Undo `targets`."""
        if self.task.is_single_label:
            return targets.ravel().astype(int)
        offset, scale = self._scaling
        return targets.astype(float) * scale + offset

    def weights(self, row_weights: np.ndarray) -> np.ndarray:
        """Scale row weights to a mean of 1 on the train split."""
        return (row_weights / self.mean_weight).astype(np.float32)

    def prior_logits(self) -> np.ndarray:
        """Give the logits of a model that knows only the labels."""
        return self.loss.intercept(self.mean[-self.width :])

    def row_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return self.loss_scale * self.loss.row_losses(logits, targets)

    def loss_and_gradient(
        self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Give the weighted mean of `row_losses` in float64, and its gradient with respect to the logits."""
        shares = self.loss_scale * (weights / (weights.sum(dtype=np.float64) or 1))
        losses, gradient = self.loss.row_losses_and_gradient(logits.astype(np.float64, copy=False), targets)
        return float((shares * losses).sum()), gradient * shares[:, None]

    def mean_loss(self, logits: np.ndarray, rows: Batch) -> float:
        return self.loss_and_gradient(logits, rows[TARGET], rows[WEIGHT])[0]

    def prior_loss(self, rows: Batch) -> float:
        """Give the loss of guessing."""
        return self.mean_loss(np.tile(self.prior_logits(), (size_of(rows), 1)), rows)

    def outputs(self, logits: tf.Tensor) -> tf.Tensor:
        """Turn logits into float64 probabilities, one per name, or into predictions in the labels' own unit."""
        offset, scale = self._scaling
        outputs = self.task.outputs(tf.cast(logits, tf.float64)) * scale + offset
        if self.ceiling is not None:
            outputs = tf.minimum(outputs, self.ceiling)
        return at_least_zero(outputs, self.is_non_negative)


def at_least_zero(values: tf.Tensor, is_non_negative: np.ndarray | Sequence[bool] | bool) -> tf.Tensor:
    """Raise the negative values of some targets to 0."""
    return tf.maximum(values, np.where(is_non_negative, 0, -np.inf)) if np.any(is_non_negative) else values


def mix_logits(logits: Sequence[tf.Tensor], weights: Sequence[np.ndarray], bias: np.ndarray | float) -> tf.Tensor:
    """Give an ensemble's logits from its members'. A weight is a scalar, a vector or a matrix."""
    mixed = tf.constant(bias, tf.float32)
    for member, weight in zip(logits, weights, strict=True):
        mixed += (tf.matmul if weight.ndim == 2 else tf.multiply)(member, weight.astype(np.float32))
    return mixed
