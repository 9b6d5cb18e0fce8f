"""Losses. Each owns its link, gradient, valid labels and intercept, and its name in CatBoost and XGBoost.

A model gives logits [rows, width], and is fitted to targets: the labels, scaled as the loss asks. The methods on
tensors import TensorFlow when they are called, since most steps use the rest without it.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

Tensor = Any


class Loss(ABC):
    name: str | None = None
    """As the spec's `loss` has it. None for a task's default."""
    quantile: float | None = None
    """What a model predicts, if it is a quantile of the label and not its mean."""
    title: str
    metric: str
    """The metric that reports it, by which models, slices and features are ranked."""
    activation: str
    """The name of `inverse_link`."""
    logit_range = "of any size"
    valid_labels = "finite numbers"
    is_least_squares = False
    """Whether a least-squares fit minimises it."""

    def is_valid(self, labels: np.ndarray) -> np.ndarray:
        return np.isfinite(labels)

    def can_score(self, outputs: np.ndarray) -> np.ndarray:
        """Mark the outputs, which may be a model's of another loss, for which it is finite."""
        return np.isfinite(outputs)

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Give, for each column of the labels, the one output that has the least loss."""
        return np.average(labels, axis=0, weights=weights)

    def scaling(self, centre: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray | float, np.ndarray | float]:
        """Give the offset and scale of `labels = targets * scale + offset`. `centre` is the `best_constant`."""
        return 0.0, 1.0

    def targets(self, scaled_labels: np.ndarray, width: int) -> np.ndarray:
        return scaled_labels.reshape(len(scaled_labels), width).astype(np.float32)

    def target_matrix(self, targets: np.ndarray, width: int) -> np.ndarray:
        """Give the targets as [rows, width]."""
        return targets

    @abstractmethod
    def intercept(self, mean: np.ndarray) -> np.ndarray:
        """Give the logits of the best constant model, from the mean of the train labels."""

    @abstractmethod
    def baseline_loss(self, mean: np.ndarray) -> float:
        """Give the train loss of that model, as the head scales it."""

    @abstractmethod
    def inverse_link(self, logits: Tensor) -> Tensor:
        """Turn logits into probabilities, or into predicted targets."""

    @abstractmethod
    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def row_losses_and_gradient(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give `row_losses` in NumPy, and the gradient of each with respect to its row's logits."""

    def term_count(self, width: int) -> int:
        """Count the independent terms that one row's loss is the mean of."""
        return width

    @abstractmethod
    def curvature(self, width: int) -> float:
        """Give a typical second derivative of one term with respect to one logit, to precondition a solver."""

    def margins(self, logits: np.ndarray) -> np.ndarray:
        """Measure how confident the logits are."""
        return np.abs(logits)

    @abstractmethod
    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Give the loss of a finished model's outputs, in the labels' own unit: [rows], or [rows, targets]."""

    def metric_from_mean(self, mean_error: np.ndarray) -> np.ndarray:
        """Turn the mean of `errors` into `metric`."""
        return mean_error

    @abstractmethod
    def catboost_name(self, width: int) -> str: ...

    def catboost_options(self, width: int) -> dict[str, Any]:
        return {"boost_from_average": width == 1}

    @abstractmethod
    def xgboost_options(self, width: int) -> dict[str, Any]: ...

    def least_leaf_penalty(self, targets: np.ndarray) -> float:
        """Give the L2 penalty that CatBoost's trees need to be stable."""
        return 0.0

    def from_catboost(self, value: float, width: int) -> float:
        """Turn the loss that CatBoost reports into the mean of `row_losses`."""
        return value

    def omitted_terms(self, targets: np.ndarray) -> np.ndarray:
        """Give the part of `row_losses` that no logit affects, and that CatBoost leaves out."""
        return np.zeros(len(targets))


class CrossEntropy(Loss):
    title, metric = "log loss", "log_loss"

    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if labels.ndim == 1:
            of_truth = np.take_along_axis(outputs, labels[:, None], axis=1)
        else:
            of_truth = np.where(labels > 0.5, outputs, 1 - outputs)
        # scikit-learn's log loss clips there too.
        least = np.finfo(np.float64).eps
        return -np.log(of_truth.clip(least, 1 - least)).mean(axis=1)


class SigmoidCrossEntropy(CrossEntropy):
    """An independent probability for each logit."""

    activation = "sigmoid"
    valid_labels = "0 or 1"

    def is_valid(self, labels: np.ndarray) -> np.ndarray:
        return (labels >= 0) & (labels <= 1)

    def intercept(self, mean: np.ndarray) -> np.ndarray:
        shares = _clipped(mean)
        return np.log(shares / (1 - shares))

    def baseline_loss(self, mean: np.ndarray) -> float:
        return float(np.mean(_entropy_terms(mean) + _entropy_terms(1 - mean)))

    def inverse_link(self, logits: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return tf.sigmoid(logits)

    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return tf.reduce_mean(tf.nn.softplus(logits) - targets * logits, axis=1)

    def row_losses_and_gradient(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        softplus = np.logaddexp(0, logits)
        return (softplus - targets * logits).mean(axis=1), (np.exp(logits - softplus) - targets) / logits.shape[1]

    def curvature(self, width: int) -> float:
        return 0.1

    def catboost_name(self, width: int) -> str:
        return "CrossEntropy" if width == 1 else "MultiCrossEntropy"

    def xgboost_options(self, width: int) -> dict[str, Any]:
        return {"objective": "binary:logistic"}


class SoftmaxCrossEntropy(CrossEntropy):
    """One distribution over the classes. Its targets are class indices, int32 [rows]."""

    activation = "softmax"

    def targets(self, scaled_labels: np.ndarray, width: int) -> np.ndarray:
        return scaled_labels.astype(np.int32)

    def target_matrix(self, targets: np.ndarray, width: int) -> np.ndarray:
        return np.eye(width)[targets]

    def intercept(self, mean: np.ndarray) -> np.ndarray:
        return np.log(_clipped(mean) * len(mean))

    def baseline_loss(self, mean: np.ndarray) -> float:
        return float(_entropy_terms(mean).sum())

    def inverse_link(self, logits: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return tf.nn.softmax(logits)

    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)

    def row_losses_and_gradient(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(len(targets))
        shifted = logits - logits.max(axis=1, keepdims=True)
        gradient = np.exp(shifted)
        totals = gradient.sum(axis=1)
        gradient /= totals[:, None]
        gradient[rows, targets] -= 1
        return np.log(totals) - shifted[rows, targets], gradient

    def term_count(self, width: int) -> int:
        return 1

    def curvature(self, width: int) -> float:
        return 0.1 / width

    def margins(self, logits: np.ndarray) -> np.ndarray:
        return np.ptp(logits, axis=1)

    def catboost_name(self, width: int) -> str:
        return "MultiClass"

    def xgboost_options(self, width: int) -> dict[str, Any]:
        return {"objective": "multi:softprob", "num_class": width}


def _clipped(shares: np.ndarray) -> np.ndarray:
    return np.clip(shares, 1e-4, 1 - 1e-4)


def _entropy_terms(shares: np.ndarray) -> np.ndarray:
    return -shares * np.log(shares.clip(min=np.finfo(float).tiny))
