"""The losses of a regression. None is ever negative, and each scales its targets so that logits of 0 are the guess."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from .losses import Loss, Tensor

_MAX_LOG = 20.0
"""A log link's logits are cut to this size, so that an outlying row overflows no float32."""
_LEAST_MEAN = 1e-9
_ROUNDING = 1e-9


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Give the least value that a share of the weight does not exceed, or the largest if the share is above 1."""
    order = np.argsort(values)
    position = np.searchsorted(weights[order].cumsum() / weights.sum(), share - _ROUNDING)
    return float(values[order[min(int(position), len(order) - 1)]])


class RegressionLoss(Loss):
    """By default the targets are standardised, so that one learning rate suits any unit."""

    activation = "identity"
    logit_range = "standardised for training, so many are negative"
    statistic = "mean"
    """What it makes a model predict."""

    def scaling(self, centre: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray | float, np.ndarray]:
        return centre, deviation

    def intercept(self, mean: np.ndarray) -> np.ndarray:
        return np.zeros(len(mean))

    def baseline_loss(self, mean: np.ndarray) -> float:
        return 1.0

    def inverse_link(self, logits: Tensor) -> Tensor:
        return logits


class SquaredError(RegressionLoss):
    title, metric = "squared error", "rmse"
    is_least_squares = True

    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return tf.reduce_mean(tf.square(logits - targets), axis=1)

    def row_losses_and_gradient(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.square(logits - targets).mean(axis=1), 2 * (logits - targets) / logits.shape[1]

    def curvature(self, width: int) -> float:
        return 2.0

    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.square(outputs - labels)

    def metric_from_mean(self, mean_error: np.ndarray) -> np.ndarray:
        return np.sqrt(mean_error)

    def catboost_name(self, width: int) -> str:
        return "RMSE" if width == 1 else "MultiRMSE"

    def catboost_options(self, width: int) -> dict[str, Any]:
        return {"boost_from_average": True}

    def from_catboost(self, value: float, width: int) -> float:
        return value**2 / width

    def xgboost_options(self, width: int) -> dict[str, Any]:
        return {"objective": "reg:squarederror"}


class Quantile(RegressionLoss):
    """The pinball loss."""

    name, metric = "quantile", "pinball_loss"
    quantile: float

    def __init__(self, quantile: float) -> None:
        self.quantile, self.statistic = quantile, f"{quantile:g} quantile"
        self.title = f"pinball loss at the {self.statistic}"

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([weighted_quantile(column, weights, self.quantile) for column in labels.T])

    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        residuals = targets - logits
        return tf.reduce_mean(tf.abs(residuals) / 2 + (self.quantile - 0.5) * residuals, axis=1)

    def row_losses_and_gradient(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient = self._gradient(logits, targets)
        return (gradient * (logits - targets)).mean(axis=1), gradient / logits.shape[1]

    def _gradient(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.sign(outputs - labels) / 2 + 0.5 - self.quantile

    def curvature(self, width: int) -> float:
        """In expectation it is the density of the labels at the quantile."""
        return min(self.quantile, 1 - self.quantile)

    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self._gradient(outputs, labels) * (outputs - labels)

    def catboost_name(self, width: int) -> str:
        return f"Quantile:alpha={self.quantile}"

    def catboost_options(self, width: int) -> dict[str, Any]:
        return {"boost_from_average": False}

    def xgboost_options(self, width: int) -> dict[str, Any]:
        return {"objective": "reg:quantileerror", "quantile_alpha": self.quantile}


class AbsoluteError(Quantile):
    """Twice the median's pinball loss, which is what is minimised."""

    name, metric = "mae", "mae"

    def __init__(self) -> None:
        self.quantile, self.statistic, self.title = 0.5, "median", "absolute error"

    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(outputs - labels)


class Deviance(RegressionLoss):
    """The targets are the labels divided by their mean, and a logit is the logarithm of a predicted target."""

    activation = "exp"
    logit_range = "as the logarithm of its ratio to the mean, so many are negative"
    valid_labels = "numbers of 0 or more"
    power: float
    """A label's variance is taken to grow with this power of its mean."""

    @abstractmethod
    def _deviance(self, predicted: Tensor, labels: Tensor, xlogy: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Compute it for arrays or for tensors, with that library's `xlogy`."""

    def is_valid(self, labels: np.ndarray) -> np.ndarray:
        return np.isfinite(labels) & (labels >= 0)

    def can_score(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > 0

    def scaling(self, centre: np.ndarray, deviation: np.ndarray) -> tuple[float, np.ndarray]:
        return 0.0, np.where(centre > 0, centre, _LEAST_MEAN)

    def inverse_link(self, logits: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return tf.exp(tf.clip_by_value(logits, -_MAX_LOG, _MAX_LOG))

    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        # Beyond the cut, the excess is the only thing that leads a logit back.
        excess = tf.nn.relu(tf.abs(logits) - _MAX_LOG)
        return tf.reduce_mean(self._deviance(self.inverse_link(logits), targets, tf.math.xlogy) + excess, axis=1)

    def row_losses_and_gradient(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cut = logits.clip(-_MAX_LOG, _MAX_LOG)
        predicted, excess = np.exp(cut), logits - cut
        gradient = np.where(excess, np.sign(excess), 2 * (predicted - targets) * predicted ** (1 - self.power))
        return (self.errors(predicted, targets) + np.abs(excess)).mean(axis=1), gradient / logits.shape[1]

    def curvature(self, width: int) -> float:
        return 2.0

    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        from scipy.special import xlogy

        return self._deviance(outputs.clip(min=np.finfo(float).tiny), labels.astype(float, copy=False), xlogy)

    def catboost_options(self, width: int) -> dict[str, Any]:
        return {"boost_from_average": False}

    def from_catboost(self, value: float, width: int) -> float:
        return 2 * value


class Poisson(Deviance):
    name, title, metric, power = "poisson", "Poisson deviance", "poisson_deviance", 1.0

    def _deviance(self, predicted: Tensor, labels: Tensor, xlogy: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return 2 * (xlogy(labels, labels) - xlogy(labels, predicted) - labels + predicted)

    def omitted_terms(self, targets: np.ndarray) -> np.ndarray:
        return self.errors(np.ones(1), targets).mean(axis=1) - 2

    def catboost_name(self, width: int) -> str:
        return "Poisson"

    def least_leaf_penalty(self, targets: np.ndarray) -> float:
        """Newton's step for a leaf is about its target, where its logarithm is wanted, so a huge one overshoots."""
        return float(targets.max()) / 10

    def xgboost_options(self, width: int) -> dict[str, Any]:
        return {"objective": "count:poisson"}


class Tweedie(Deviance):
    name, title, metric, power = "tweedie", "Tweedie deviance", "tweedie_deviance", 1.5

    def _deviance(self, predicted: Tensor, labels: Tensor, xlogy: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return 4 * (labels**0.5 - predicted**0.5) ** 2 / predicted**0.5

    def omitted_terms(self, targets: np.ndarray) -> np.ndarray:
        return -8 * np.sqrt(targets, dtype=float).mean(axis=1)

    def catboost_name(self, width: int) -> str:
        return f"Tweedie:variance_power={self.power}"

    def xgboost_options(self, width: int) -> dict[str, Any]:
        return {"objective": "reg:tweedie", "tweedie_variance_power": self.power}
