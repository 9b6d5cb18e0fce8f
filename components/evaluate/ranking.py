"""The areas under the ROC and precision-recall curves. Rows are sorted once, however often they are weighed anew."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from shapeline.components.lib.artifacts.metrics import Scores

from .scoring import ScoredRows, mean_of_defined, one_hot, score

AREAS = ("auc", "pr_auc")
_MOST_CLASSES = 100
_MOST_STEPS = 1_000


class Ranking:
    """One class against the rest, from the highest probability down."""

    def __init__(self, rows: ScoredRows, column: int) -> None:
        distinct, ranks = np.unique(-rows.outputs[:, column], return_inverse=True)
        self._size = 2 * len(distinct)
        self._cells = 2 * ranks + rows.truth(column)

    def areas(self, weights: np.ndarray) -> Scores:
        """Give scikit-learn's `roc_auc_score` and `average_precision_score`; None unless there are both outcomes."""
        return _areas(np.bincount(self._cells, weights, self._size))

    def resampled_areas(self, members: sparse.csr_array, counts: np.ndarray) -> list[Scores]:
        """Give the areas when groups of rows count as in each row of `counts`. `members` has their rows' weights."""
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
    """Tell whether the rows have areas that are cheap enough to find again for each slice and each resample."""
    return rows.task != "regression" and len(rows.headline_columns) <= _MOST_CLASSES


def mean_areas(by_class: Sequence[Scores]) -> Scores:
    return {name: mean_of_defined([scores[name] for scores in by_class]) for name in AREAS}


def areas(rows: ScoredRows) -> Scores:
    """Give the positive class's areas, or the means over the classes that the rows define them for."""
    return mean_areas([Ranking(rows, column).areas(rows.weights) for column in rows.headline_columns])


def all_scores(rows: ScoredRows) -> Scores:
    """Give every metric that is cheap to find; none if the rows weigh nothing."""
    scores = score(rows)
    return scores | areas(rows) if scores and is_quick_to_rank(rows) else scores
