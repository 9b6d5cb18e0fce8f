"""The data of the report's charts: ROC, precision-recall, calibration, confusion and residuals."""

from collections.abc import Sequence

import numpy as np
from sklearn import metrics

from shapeline.components.lib.artifacts.metrics import (
    Calibration,
    Confusion,
    Mistake,
    PrecisionRecallCurve,
    Residuals,
    RocCurve,
)

from .scored_rows import ScoredRows

ROC_POINTS = 200
POOLED_PAIRS = 1_000_000
CALIBRATION_BINS = 10
ROWS_PER_BIN = 20
CONFUSION_CLASSES = 100
MISTAKES_LISTED = 8
RESIDUAL_TARGETS = 6
RESIDUAL_POINTS = 1_500
RESIDUAL_BINS = 41


def _at_most(rows: ScoredRows, count: int, random: np.random.Generator) -> ScoredRows:
    return rows if len(rows) <= count else rows[random.choice(len(rows), count, replace=False)]


def _as_binary(rows: ScoredRows, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give truth, probability and weight: of the positive class, or else of every pair of row and class."""
    if rows.positive is not None:
        return rows.truth_of(rows.positive), rows.outputs[:, rows.positive], rows.weights
    width = rows.outputs.shape[1]
    rows = _at_most(rows, max(1, POOLED_PAIRS // width), random)
    return rows.truth.ravel(), rows.outputs.ravel(), np.repeat(rows.weights, width)


def _has_both_outcomes(truth: np.ndarray, weights: np.ndarray) -> bool:
    return bool(weights[truth].any() and weights[~truth].any())


def _evenly_spaced(travelled: np.ndarray) -> np.ndarray:
    """Choose points at even distances along a curve. That keeps its corner, which even steps of one axis would cut."""
    return np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], ROC_POINTS)))


def roc_curve(rows: ScoredRows, random: np.random.Generator) -> RocCurve | None:
    truth, probability, weights = _as_binary(rows, random)
    if not _has_both_outcomes(truth, weights):
        return None
    false_rate, true_rate, threshold = metrics.roc_curve(truth, probability, sample_weight=weights)
    kept = _evenly_spaced(false_rate + true_rate)
    return RocCurve(
        false_positive_rate=false_rate[kept].tolist(),
        true_positive_rate=true_rate[kept].tolist(),
        # The first threshold is infinite, which JSON cannot carry.
        threshold=np.minimum(threshold[kept], 1.0).tolist(),
        auc=metrics.auc(false_rate, true_rate),
    )


def precision_recall_curve(rows: ScoredRows, random: np.random.Generator) -> PrecisionRecallCurve | None:
    truth, probability, weights = _as_binary(rows[rows.weights > 0], random)
    if not _has_both_outcomes(truth, weights):
        return None
    precision, recall, _ = metrics.precision_recall_curve(truth, probability, sample_weight=weights)
    precision, recall = precision[::-1], recall[::-1]
    # scikit-learn starts the curve at a precision of 1, which no threshold may reach.
    precision[0] = precision[1]
    kept = _evenly_spaced(recall + np.abs(np.diff(precision, prepend=precision[0])).cumsum())
    return PrecisionRecallCurve(
        recall=recall[kept].tolist(),
        precision=precision[kept].tolist(),
        area=np.diff(recall) @ precision[1:],
        positive_share=np.average(truth, weights=weights),
    )


def _bins(probability: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Assign each row to a bin. Bins of equal width would put all the rows of a rare class in the first.

    Bins of equal weight would pool the few likely rows, so a row counts half by weight, half by probability.
    """
    count = int(np.clip(len(probability) // ROWS_PER_BIN, 2, CALIBRATION_BINS))
    distinct, ranks = np.unique(probability, return_inverse=True)
    totals = np.bincount(ranks, weights)
    expected = totals * distinct
    shares = (totals / totals.sum() + expected / (expected.sum() or 1)) / 2
    return np.minimum(((shares.cumsum() - shares / 2) * count).astype(int), count - 1)[ranks]


def _wilson_interval(share: float, rows: float, z: float = 1.96) -> tuple[float, float]:
    centre, half = share + z**2 / (2 * rows), z * np.sqrt(max(0, share * (1 - share)) / rows + (z / (2 * rows)) ** 2)
    return max(0, (centre - half) / (1 + z**2 / rows)), min(1, (centre + half) / (1 + z**2 / rows))


def calibration(rows: ScoredRows, random: np.random.Generator) -> Calibration:
    """Bin the probability of the positive class, of each label, or of the class that was chosen."""
    rows = rows[rows.weights > 0]
    if rows.task.is_single_label and rows.positive is None:
        truth, probability, weights = rows.predicted == rows.labels, rows.outputs.max(axis=1), rows.weights
    else:
        truth, probability, weights = _as_binary(rows, random)
    # scikit-learn's calibration_curve takes no weights.
    _, bins = np.unique(_bins(probability, weights), return_inverse=True)
    total, predicted, observed = (np.bincount(bins, weights * value) for value in (1, probability, truth))
    effective_rows = total**2 / np.bincount(bins, weights**2)
    return Calibration(
        predicted=(predicted / total).tolist(),
        observed=(observed / total).tolist(),
        share=(total / total.sum()).tolist(),
        spread=list(map(_wilson_interval, observed / total, effective_rows)),
    )


def confusion(rows: ScoredRows, classes: Sequence[str]) -> Confusion:
    return _count_pairs(rows.labels, rows.predicted, np.ones(len(rows), int), classes, CONFUSION_CLASSES)


def smaller_confusion(matrix: Confusion, limit: int) -> Confusion:
    counts = np.array(matrix.counts)
    actual, predicted = np.nonzero(counts)
    return _count_pairs(actual, predicted, counts[actual, predicted], matrix.classes, limit)


def _count_pairs(
    actual: np.ndarray, predicted: np.ndarray, counts: np.ndarray, classes: Sequence[str], limit: int
) -> Confusion:
    """Count the pairs. Past `limit` classes, those in the fewest mistakes share the last row and column."""
    names, position = list(classes), np.arange(len(classes))
    if len(classes) > limit:
        wrong = counts * (actual != predicted)
        mistakes = np.bincount(actual, wrong, len(classes)) + np.bincount(predicted, wrong, len(classes))
        shown = np.sort(np.argsort(-mistakes, kind="stable")[: limit - 1])
        names = [*(classes[index] for index in shown), "(other classes)"]
        position = np.full(len(classes), limit - 1)
        position[shown] = np.arange(limit - 1)
    matrix = np.zeros((len(names), len(names)), int)
    np.add.at(matrix, (position[actual], position[predicted]), counts)
    return Confusion(classes=names, counts=matrix.tolist())


def commonest_mistakes(rows: ScoredRows, classes: Sequence[str]) -> list[Mistake]:
    predicted = rows.predicted
    pairs, counts = np.unique((rows.labels * len(classes) + predicted)[predicted != rows.labels], return_counts=True)
    return [
        Mistake(actual=classes[pair // len(classes)], predicted=classes[pair % len(classes)], rows=count)
        for count, pair in sorted(zip(counts.tolist(), pairs.tolist(), strict=True), key=lambda item: -item[0])
    ][:MISTAKES_LISTED]


def residuals(rows: ScoredRows, targets: Sequence[str], random: np.random.Generator) -> list[Residuals]:
    drawn = _at_most(rows, RESIDUAL_POINTS, random)
    charts = []
    for column, target in enumerate(targets[:RESIDUAL_TARGETS]):
        errors = rows.outputs[:, column] - rows.labels[:, column]
        # A few outliers go into the outermost bars, or they would squeeze all the rest into one.
        limit = float(np.quantile(np.abs(errors), 0.995)) or 1.0
        totals, edges = np.histogram(errors.clip(-limit, limit), RESIDUAL_BINS, (-limit, limit), weights=rows.weights)
        charts.append(
            Residuals(
                target=target,
                actual=drawn.labels[:, column].tolist(),
                predicted=drawn.outputs[:, column].tolist(),
                edges=edges.tolist(),
                shares=(totals / (totals.sum() or 1)).tolist(),
            )
        )
    return charts
