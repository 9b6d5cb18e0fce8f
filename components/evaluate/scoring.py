"""The metrics that are sums over rows, added up a batch at a time so that memory does not grow with the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from shapeline.components.lib.artifacts.metrics import Scores
from shapeline.components.lib.core.contract import Task
from shapeline.components.lib.models.base.labels import predicted_classes

_LEAST_PROBABILITY = np.finfo(np.float64).eps
"""Where scikit-learn's log loss clips."""

Terms = dict[str, np.ndarray | sparse.csr_array]
"""What each row adds to each sum: [rows], or [rows, K] for a sum by class or target."""


@dataclass(frozen=True)
class ScoredRows:
    """Rows' labels and weights, a model's outputs for them, and how the model turns outputs into answers."""

    task: Task
    labels: np.ndarray
    """Class indices [rows] for a binary or multi-class task; otherwise [rows, K]."""
    outputs: np.ndarray
    """Probabilities or regression targets, [rows, K]."""
    weights: np.ndarray
    positive: int = 1
    """The index of a binary task's positive class."""
    threshold: float | None = None
    margins: Sequence[float] | None = None
    """Of a regression's intervals."""
    class_weights: Sequence[float] | None = None
    answers: np.ndarray | None = None
    """The index of each row's predicted class, if it is known otherwise than from `outputs`."""
    keys: np.ndarray | None = None
    times: np.ndarray | None = None
    """A hash of each row's `split.key`, and its `split.time` as a number. Rows that share one are not independent."""

    @property
    def _arrays(self) -> dict[str, Any]:
        names = ("labels", "outputs", "weights", "answers", "keys", "times")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: np.ndarray) -> "ScoredRows":
        return replace(self, **{name: values[rows] for name, values in self._arrays.items()})

    def with_outputs(self, outputs: np.ndarray) -> "ScoredRows":
        return replace(self, outputs=outputs)

    def guessed(self, answer: Sequence[float]) -> "ScoredRows":
        """Give every row the same outputs, with none of the model's threshold, class weights or intervals."""
        outputs = np.broadcast_to(answer, self.outputs.shape)
        return replace(self, outputs=outputs, threshold=None, margins=None, class_weights=None)

    @classmethod
    def joined(cls, parts: Sequence["ScoredRows"]) -> "ScoredRows":
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays
        }
        return replace(parts[0], **arrays)

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self._arrays.values())

    @property
    def predicted(self) -> np.ndarray:
        """What `predict` answers: class indices [rows], or a multi-label's flags [rows, K]."""
        if self.task == "multilabel":
            return self.outputs > 0.5
        if self.answers is not None:
            return self.answers
        return predicted_classes(self.outputs, self.positive, self.threshold, self.class_weights)

    @property
    def headline_columns(self) -> Sequence[int]:
        """The classes whose mean a metric is: a binary task's positive class alone, or else all."""
        return [self.positive] if self.task == "binary" else range(self.outputs.shape[1])

    def truth(self, column: int) -> np.ndarray:
        """Tell which rows are of a class, or carry a label."""
        return self.labels == column if self.labels.ndim == 1 else self.labels[:, column] > 0.5

    def pooled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give truth, probability and weight for every pair of row and class."""
        width = self.outputs.shape[1]
        truth = self.labels[:, None] == np.arange(width) if self.labels.ndim == 1 else self.labels > 0.5
        return truth.ravel(), self.outputs.ravel(), np.repeat(self.weights, width)


def _log_losses(rows: ScoredRows) -> np.ndarray:
    if rows.task == "multilabel":
        of_truth = np.where(rows.labels > 0.5, rows.outputs, 1 - rows.outputs)
    else:
        of_truth = np.take_along_axis(rows.outputs, rows.labels[:, None], axis=1)
    return -np.log(of_truth.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)).mean(axis=1)


def loss(rows: ScoredRows) -> float:
    """Give the metric that `loss_name` names."""
    if rows.task == "regression":
        return float(np.sqrt(np.average(np.square(rows.outputs - rows.labels), axis=0, weights=rows.weights)).mean())
    return float(np.average(_log_losses(rows), weights=rows.weights))


def hits(rows: ScoredRows) -> np.ndarray:
    """Give 1 for each row whose class is predicted and 0 for the others, or the share of its labels that are right."""
    if rows.task == "multilabel":
        return (rows.predicted == (rows.labels > 0.5)).mean(axis=1)
    return (rows.predicted == rows.labels).astype(float)


def one_hot(classes: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    return sparse.csr_array((values, classes, np.arange(len(classes) + 1)), shape=(len(classes), width))


def _class_terms(rows: ScoredRows) -> Terms:
    right, predicted = hits(rows), rows.predicted
    terms: Terms = {"accuracy": right, "log_loss": _log_losses(rows)}
    if rows.task == "multilabel":
        actual = rows.labels > 0.5
        flags = {"actual": actual, "predicted": predicted, "right": actual & predicted, "absent": ~actual}
        return terms | {name: each.astype(float) for name, each in (flags | {"exact_match": right == 1}).items()}
    ones, width = np.ones(len(rows)), rows.outputs.shape[1]
    return terms | {
        "actual": one_hot(rows.labels, ones, width),
        "predicted": one_hot(predicted, ones, width),
        "right": one_hot(predicted, right, width),
    }


def _regression_terms(rows: ScoredRows, origin: np.ndarray) -> Terms:
    errors, offsets = rows.outputs - rows.labels, rows.labels - origin
    terms: Terms = {"mse": errors**2, "mae": np.abs(errors), "offset": offsets, "squared_offset": offsets**2}
    if rows.margins is not None:
        is_within = (rows.outputs - rows.margins <= rows.labels) & (rows.labels <= rows.outputs + rows.margins)
        terms["coverage"] = is_within.astype(float)
    return terms


def _ratio(part: np.ndarray, whole: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(whole), otherwise), where=whole > 0)


def defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def mean_of_defined(values: Sequence[float | None] | np.ndarray) -> float | None:
    numbers = np.asarray(values, float)
    numbers = numbers[~np.isnan(numbers)]
    return float(numbers.mean()) if len(numbers) else None


class RunningMetrics:
    """Weighted sums for every metric but the two areas, which are not sums over rows."""

    def __init__(self, rows: ScoredRows) -> None:
        """Start from nothing, for rows like these."""
        self.weight = 0.0
        self._task, self._columns = rows.task, rows.headline_columns
        # Measured from one of the labels, the variance of labels such as time stamps keeps its digits.
        self._origin = rows.labels[rows.weights.argmax()].copy()
        self._sums: dict[str, np.ndarray] = {}

    def terms(self, rows: ScoredRows) -> Terms:
        return _regression_terms(rows, self._origin) if self._task == "regression" else _class_terms(rows)

    def add(self, rows: ScoredRows) -> None:
        self.add_terms(self.terms(rows), rows.weights)

    def add_terms(self, terms: Terms, weights: np.ndarray) -> None:
        self.weight += float(weights.sum())
        for name, term in terms.items():
            # einsum stays on one thread. BLAS's threads stall the bootstrap's many small products on a busy machine.
            total = term.T @ weights if sparse.issparse(term) else np.einsum("i...,i->...", term, weights)
            self._sums[name] = self._sums.get(name, 0) + total

    def never_predicted(self) -> list[int]:
        return np.flatnonzero((self._sums["actual"] > 0) & (self._sums["predicted"] == 0)).tolist()

    def _by_output(self) -> dict[str, np.ndarray]:
        """Score each class or target, with NaN for what the rows do not define."""
        if self._task != "regression":
            actual, predicted, right = (self._sums[name] for name in ("actual", "predicted", "right"))
            f1 = _ratio(2 * right, actual + predicted)
            return {"precision": _ratio(right, predicted), "recall": _ratio(right, actual), "f1": f1}
        mean = {name: total / self.weight for name, total in self._sums.items()}
        r2 = 1 - _ratio(mean["mse"], mean["squared_offset"] - mean["offset"] ** 2)
        scores = {"rmse": np.sqrt(mean["mse"]), "mae": mean["mae"], "r2": r2}
        return scores | ({"coverage": mean["coverage"]} if "coverage" in mean else {})

    def by_output(self) -> list[Scores]:
        scores = self._by_output()
        return [dict(zip(scores, map(defined, values), strict=True)) for values in zip(*scores.values(), strict=True)]

    def _balanced_accuracy(self, recalls: np.ndarray) -> float | None:
        if self._task != "multilabel":
            return mean_of_defined(recalls)
        specificities = 1 - _ratio(self._sums["predicted"] - self._sums["right"], self._sums["absent"])
        return mean_of_defined(np.nanmean([recalls, specificities], axis=0))

    def _class_scores(self, by_class: Mapping[str, np.ndarray]) -> Scores:
        # As in scikit-learn, a class that is there but never predicted has a precision of 0, and pulls the mean down.
        occurring = np.array(self._columns)[~np.isnan(by_class["f1"][self._columns])]
        scores: Scores = {name: mean_of_defined(np.nan_to_num(each[occurring])) for name, each in by_class.items()}
        if self._task == "binary":
            scores["recall"] = mean_of_defined(by_class["recall"][self._columns])
        means = {name: float(total / self.weight) for name, total in self._sums.items() if not np.ndim(total)}
        return means | scores | {"balanced_accuracy": self._balanced_accuracy(by_class["recall"])}

    def scores(self) -> Scores:
        """Give the means over the classes or targets; none if the rows weigh nothing."""
        if not self.weight:
            return {}
        if self._task == "regression":
            return {name: mean_of_defined(values) for name, values in self._by_output().items()}
        return self._class_scores(self._by_output())


def score(rows: ScoredRows) -> Scores:
    """Give every metric but the two areas; none if the rows weigh nothing."""
    running = RunningMetrics(rows)
    running.add(rows)
    return running.scores()
