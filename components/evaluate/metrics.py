"""The metrics. Most are sums over rows, added up batch by batch. The AUCs need the rows ranked, which is done once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from shapeline.components.lib.artifacts.metrics import WITH_TARGETS, Scores

from .scored_rows import ScoredRows

AREAS = ("auc", "pr_auc")
_MOST_CLASSES = 100
_MOST_STEPS = 1_000

Terms = dict[str, np.ndarray | sparse.csr_array]
"""What each row adds to each sum: [rows], or [rows, K] for a sum by class or target."""


class RunningMetrics(ABC):
    """Weighted sums for every metric but the two AUCs."""

    def __init__(self, rows: ScoredRows) -> None:
        """Start from nothing, for rows like these."""
        self.weight = 0.0
        self._sums: dict[str, np.ndarray] = {}

    @abstractmethod
    def terms(self, rows: ScoredRows) -> Terms: ...

    @abstractmethod
    def _by_output(self) -> dict[str, np.ndarray]:
        """Score each class or target, with NaN for what the rows do not define."""

    @abstractmethod
    def _overall(self) -> Scores: ...

    def add(self, rows: ScoredRows) -> None:
        self.add_terms(self.terms(rows), rows.weights)

    def add_terms(self, terms: Terms, weights: np.ndarray) -> None:
        self.weight += float(weights.sum())
        for name, term in terms.items():
            # einsum stays on one thread. BLAS's threads stall the bootstrap's many small products on a busy machine.
            total = term.T @ weights if sparse.issparse(term) else np.einsum("i...,i->...", term, weights)
            self._sums[name] = self._sums.get(name, 0) + total

    def by_output(self) -> list[Scores]:
        scores = self._by_output()
        return [dict(zip(scores, map(_defined, values), strict=True)) for values in zip(*scores.values(), strict=True)]

    def scores(self) -> Scores:
        """Give the means over the classes or targets; none if the rows weigh nothing."""
        return self._overall() if self.weight else {}

    def never_predicted(self) -> list[int]:
        """List the classes that some row has and that no row is given."""
        return []


class _RegressionMetrics(RunningMetrics):
    def __init__(self, rows: ScoredRows) -> None:
        super().__init__(rows)
        self._loss = rows.task.loss
        # Measured from one of the labels, the variance of labels such as time stamps keeps its digits.
        self._origin = rows.labels[rows.weights.argmax()].copy()

    def terms(self, rows: ScoredRows) -> Terms:
        residuals, offsets = rows.outputs - rows.labels, rows.labels - self._origin
        terms: Terms = {"loss": rows.errors, "mse": residuals**2, "mae": np.abs(residuals)}
        terms |= {"offset": offsets, "squared_offset": offsets**2}
        if self._loss.metric == "pinball_loss":
            terms["share_below"] = (rows.labels <= rows.outputs).astype(float)
        if rows.bounds is not None:
            low, high = rows.outputs + rows.bounds[:, 0], rows.outputs + rows.bounds[:, 1]
            terms["coverage"] = ((low <= rows.labels) & (rows.labels <= high)).astype(float)
        return terms

    def _by_output(self) -> dict[str, np.ndarray]:
        mean = {name: total / self.weight for name, total in self._sums.items()}
        r2 = 1 - _ratio(mean["mse"], mean["squared_offset"] - mean["offset"] ** 2)
        scores = {"rmse": np.sqrt(mean["mse"]), "mae": mean["mae"], "r2": r2}
        scores[self._loss.metric] = self._loss.metric_from_mean(mean["loss"])
        return scores | {name: mean[name] for name in WITH_TARGETS if name in mean}

    def _overall(self) -> Scores:
        return {name: _mean_of_defined(values) for name, values in self._by_output().items()}


class _MulticlassMetrics(RunningMetrics):
    def __init__(self, rows: ScoredRows) -> None:
        super().__init__(rows)
        self._columns = rows.headline_columns

    def terms(self, rows: ScoredRows) -> Terms:
        hits, ones, width = rows.hits, np.ones(len(rows)), rows.outputs.shape[1]
        return {
            "accuracy": hits,
            "log_loss": rows.errors,
            "actual": one_hot(rows.labels, ones, width),
            "predicted": one_hot(rows.predicted, ones, width),
            "right": one_hot(rows.predicted, hits, width),
        }

    def _by_output(self) -> dict[str, np.ndarray]:
        actual, predicted, right = (self._sums[name] for name in ("actual", "predicted", "right"))
        f1 = _ratio(2 * right, actual + predicted)
        return {"precision": _ratio(right, predicted), "recall": _ratio(right, actual), "f1": f1}

    def _balanced_accuracy(self, recalls: np.ndarray) -> float | None:
        return _mean_of_defined(recalls)

    def _overall(self) -> Scores:
        by_class = self._by_output()
        # As in scikit-learn, a class that is there but never predicted has a precision of 0, and pulls the mean down.
        occurring = np.array(self._columns)[~np.isnan(by_class["f1"][self._columns])]
        scores: Scores = {name: _mean_of_defined(np.nan_to_num(each[occurring])) for name, each in by_class.items()}
        means = {name: float(total / self.weight) for name, total in self._sums.items() if not np.ndim(total)}
        return means | scores | {"balanced_accuracy": self._balanced_accuracy(by_class["recall"])}

    def never_predicted(self) -> list[int]:
        return np.flatnonzero((self._sums["actual"] > 0) & (self._sums["predicted"] == 0)).tolist()


class _BinaryMetrics(_MulticlassMetrics):
    def _overall(self) -> Scores:
        # With no positive row the recall is undefined, and not 0.
        return super()._overall() | {"recall": _mean_of_defined(self._by_output()["recall"][self._columns])}


class _MultilabelMetrics(_MulticlassMetrics):
    def terms(self, rows: ScoredRows) -> Terms:
        hits, actual, predicted = rows.hits, rows.truth, rows.predicted
        flags = {"actual": actual, "predicted": predicted, "right": actual & predicted, "absent": ~actual}
        terms: Terms = {"accuracy": hits, "log_loss": rows.errors, "exact_match": (hits == 1).astype(float)}
        return terms | {name: each.astype(float) for name, each in flags.items()}

    def _balanced_accuracy(self, recalls: np.ndarray) -> float | None:
        specificities = 1 - _ratio(self._sums["predicted"] - self._sums["right"], self._sums["absent"])
        return _mean_of_defined(np.nanmean([recalls, specificities], axis=0))


_BY_TASK: dict[str, type[RunningMetrics]] = {
    "binary": _BinaryMetrics,
    "multiclass": _MulticlassMetrics,
    "multilabel": _MultilabelMetrics,
    "regression": _RegressionMetrics,
}


def running_metrics(rows: ScoredRows) -> RunningMetrics:
    """Start empty sums for rows like these."""
    return _BY_TASK[rows.task.name](rows)


def one_hot(classes: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    return sparse.csr_array((values, classes, np.arange(len(classes) + 1)), shape=(len(classes), width))


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(whole), np.nan), where=whole > 0)


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _mean_of_defined(values: Sequence[float | None] | np.ndarray) -> float | None:
    numbers = np.asarray(values, float)
    numbers = numbers[~np.isnan(numbers)]
    return float(numbers.mean()) if len(numbers) else None


class Ranking:
    """One class against the rest, from the highest probability down."""

    def __init__(self, rows: ScoredRows, column: int) -> None:
        distinct, ranks = np.unique(-rows.outputs[:, column], return_inverse=True)
        self._size = 2 * len(distinct)
        self._cells = 2 * ranks + rows.truth_of(column)

    def areas(self, weights: np.ndarray) -> Scores:
        """Give scikit-learn's `roc_auc_score` and `average_precision_score`; None unless there are both outcomes."""
        return _areas(np.bincount(self._cells, weights, self._size))

    def resampled_areas(self, members: sparse.csr_array, counts: np.ndarray) -> list[Scores]:
        """Give the AUCs when groups of rows count as in each row of `counts`. `members` has their rows' weights."""
        # Close ranks are merged, finely wherever either outcome lies, so that the cost does not grow with the rows.
        totals = np.bincount(self._cells, minlength=self._size).reshape(-1, 2)
        passed = (totals.cumsum(axis=0) / np.maximum(totals.sum(axis=0), 1)).mean(axis=1)
        steps = np.unique(np.ceil(passed * _MOST_STEPS), return_inverse=True)[1]
        cells = 2 * steps[self._cells // 2] + self._cells % 2
        by_group = members @ one_hot(cells, np.ones(len(cells)), 2 * (steps[-1] + 1))
        return [_areas(weights) for weights in (by_group.T @ counts.T).T]


def _areas(cells: np.ndarray) -> Scores:
    """`cells` has the weight of the negative and of the positive rows at each rank."""
    negative, positive = cells.reshape(-1, 2).T
    false, true = negative.cumsum(), positive.cumsum()
    if not false[-1] or not true[-1]:
        return dict.fromkeys(AREAS)
    found = positive > 0
    return {
        "auc": float((negative * (true - positive / 2)).sum() / (false[-1] * true[-1])),
        "pr_auc": float(((positive * true)[found] / (true + false)[found]).sum() / true[-1]),
    }


def is_quick_to_rank(rows: ScoredRows) -> bool:
    """Tell whether the rows have AUCs that are cheap enough to compute for each slice and each resample."""
    return rows.task.is_classification and len(rows.headline_columns) <= _MOST_CLASSES


def mean_areas(by_class: Sequence[Scores]) -> Scores:
    return {name: _mean_of_defined([scores[name] for scores in by_class]) for name in AREAS}


def areas(rows: ScoredRows) -> Scores:
    """Give the positive class's AUCs, or the means over the classes that the rows define them for."""
    return mean_areas([Ranking(rows, column).areas(rows.weights) for column in rows.headline_columns])


def score(rows: ScoredRows) -> Scores:
    """Give every metric that is cheap to compute; none if the rows weigh nothing."""
    running = running_metrics(rows)
    running.add(rows)
    scores = running.scores()
    return scores | areas(rows) if scores and is_quick_to_rank(rows) else scores
