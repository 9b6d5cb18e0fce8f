"""Choosing a trained model's positive class and, on its held-out rows, its threshold or its intervals."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import Decision, Intervals, ModelCard
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, quoted
from shapeline.components.lib.tasks.regression_losses import weighted_quantile
from shapeline.components.lib.training.decision_options import DecisionGoal, DecisionSettings, plain_class_name

from .decision_rule import store_decisions
from .error_model import ErrorModel, fit_error_model, write_error_models
from .held_out import HeldOut

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(("false", "f", "no", "n", "0"), "false")
_FEW_ROWS = 10
_ROUNDING = 1e-9
_CONFIDENCE = 0.95
_ROWS_FOR_PERFECT_PRECISION = 20
"""This many true positives with no false one meet any `min_precision`, since no count of rows proves one of 1."""
_FEW_MISSES = 5
_MAX_SCALED_TARGETS = 10
"""Each has an error model of its own, which takes seconds to fit."""


def _report(card: ModelCard) -> None:
    if (decision := card.decision) and decision.held_out_recall is not None:
        progress.detail(
            f"Predicting {quoted(decision.positive_class)} from a probability of {decision.threshold:.4g}: precision "
            f"{decision.held_out_precision:.3f} and recall {decision.held_out_recall:.3f} on "
            f"{counted(decision.held_out_rows, 'held-out row')}."
        )
    if intervals := card.intervals:
        margins = ", ".join(f"±{margin:.4g}" for margin in intervals.margins[:6])
        more = ", ..." if len(intervals.margins) > 6 else ""
        mean = " on average" if intervals.scaled else ""
        progress.detail(f"Intervals of {margins}{more}{mean}, from {counted(intervals.held_out_rows, 'held-out row')}.")
    for warning in card.warnings:
        progress.warn(warning)


def apply_decisions(settings: DecisionSettings, folder: Path, champion: Location | None = None) -> None:
    """Change a model folder, as `export_model` wrote it, to answer as the settings ask."""
    if not settings.given_keys:
        return
    model = Location(folder)
    card = ModelCard.read(model)
    settings.check(card.contract)
    if settings.intervals:
        card.intervals, error_models = choose_intervals(settings.intervals, HeldOut.read(model))
        if error_models:
            write_error_models(error_models, model)
    else:
        if (positive_class := settings.positive_in(card.contract)) is None:
            positive_class = default_positive_class(card, champion)
        card.decision = Decision(positive_class=positive_class)
        if goal := settings.decision:
            card.decision = choose_decision(goal, card.contract.classes, positive_class, HeldOut.read(model))
    _report(card)
    store_decisions(card, folder)


def matching_classes(classes: Sequence[str], earlier: Sequence[str]) -> dict[str, str]:
    """Pair classes with an earlier model's, which may spell them otherwise: `True` and `true`, or `1` and `1.0`."""
    known = set(earlier)
    pairs = {name: name for name in classes if name in known}
    for key in (plain_class_name, _as_flag) if 2 in (len(classes), len(earlier)) else (plain_class_name,):
        ours = _by_unique_key([name for name in classes if name not in pairs], key)
        theirs = _by_unique_key(list(known - set(pairs.values())), key)
        pairs |= {name: theirs[plain] for plain, name in ours.items() if plain in theirs}
    return {name: pairs[name] for name in classes if name in pairs}


def _as_flag(name: str) -> str:
    return _FLAGS.get(plain_class_name(name), name)


def _by_unique_key(names: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    counts = Counter(map(key, names))
    return {key(name): name for name in names if counts[key(name)] == 1}


def default_positive_class(card: ModelCard, champion: Location | None) -> str:
    """Take the champion's, since the rarer of two near-equal classes changes from week to week."""
    if champion:
        earlier, metrics = ModelCard.read(champion), Metrics.of_model(champion)
        decision = earlier.decision or (metrics and metrics.decision) or earlier.binary_decision
        for name, earlier_name in matching_classes(card.contract.classes, earlier.contract.classes).items():
            if decision and earlier_name == decision.positive_class:
                return name
    return card.rarer_class


class _Thresholds:
    """Every threshold that splits the rows differently, from the highest down, with its metrics."""

    def __init__(self, truth: np.ndarray, probability: np.ndarray, weights: np.ndarray) -> None:
        """`truth` is each row's label as a flag, or its chance of being positive."""
        negated, ranks = np.unique(-probability, return_inverse=True)
        lowest_in, highest_out = -negated, np.append(-negated[1:], 0)
        # Halfway, so that the last digit of a probability, which may vary with the machine, does not move a row.
        halfway = (lowest_in + highest_out) / 2
        self.values = np.where(halfway > highest_out, halfway, lowest_in)
        true, false = (np.bincount(ranks, weights * outcome).cumsum() for outcome in (truth, 1.0 - truth))
        true_squares, false_squares = (
            np.bincount(ranks, weights**2 * outcome).cumsum() for outcome in (truth, 1.0 - truth)
        )
        # Unequal weights make rows count for fewer (Kish's effective size).
        self.predicted_positives = (true + false) ** 2 / (true_squares + false_squares)
        self.positive_rows = float(true[-1] ** 2 / true_squares[-1])
        self.precision = true / (true + false)
        self.recall = true / true[-1]
        self.f1 = 2 * true / (true + false + true[-1])
        self.balanced_accuracy = (self.recall + 1 - false / false[-1]) / 2


def _lower_bound(shares: np.ndarray, rows: np.ndarray | float) -> np.ndarray:
    """Give Clopper and Pearson's one-sided bound: new rows reach at least this share, with _CONFIDENCE."""
    hits = shares * rows
    return np.where(hits > 0, special.betaincinv(np.maximum(hits, _ROUNDING), rows - hits + 1, 1 - _CONFIDENCE), 0)


def _standard_error(metric: str, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """Estimate it by the delta method, from what each row adds to the metric's error."""
    if metric == "f1":
        right, involved = 2.0 * (truth & predicted), truth.astype(float) + predicted
        effects = (right - involved * (weights @ right) / (weights @ involved)) / (weights @ involved)
    else:
        classes, hits = truth.astype(int), truth == predicted
        sizes = np.bincount(classes, weights)
        effects = (hits - (np.bincount(classes, weights * hits) / sizes)[classes]) / (2 * sizes[classes])
    return float(np.linalg.norm(weights * effects))


def _maximizing(
    metric: str, candidates: _Thresholds, truth: np.ndarray, probability: np.ndarray, weights: np.ndarray
) -> float:
    """Of the thresholds within a standard error of the best, take the best under a logistic fit of the labels.

    The metric is jagged where a class is rare, and its highest spike is luck that new rows do not repeat.
    """
    scores = getattr(candidates, metric)
    error = _standard_error(metric, truth, probability >= candidates.values[scores.argmax()], weights)
    logits = special.logit(probability.clip(_ROUNDING, 1 - _ROUNDING))[:, None]
    # Standardised, so that the fit's penalty means the same however underconfident the model is.
    logits = (logits - logits.mean()) / (logits.std() or 1)
    smoothed = LogisticRegression().fit(logits, truth, weights / weights.mean()).predict_proba(logits)[:, 1]
    expected = getattr(_Thresholds(smoothed, probability, weights), metric)
    return float(candidates.values[np.where(scores >= scores.max() - error, expected, -1).argmax()])


def _for_precision(least: float, candidates: _Thresholds) -> tuple[float, bool]:
    """Give the threshold with the most recall whose precision is confidently met, or the closest; and say which."""
    bounds = _lower_bound(candidates.precision, candidates.predicted_positives)
    has_enough_rows = candidates.predicted_positives >= _ROWS_FOR_PERFECT_PRECISION - _ROUNDING
    is_perfect = (candidates.precision == 1) & has_enough_rows & (candidates.recall >= 0.5)
    if (is_confident := (bounds >= least) | is_perfect).any():
        return float(candidates.values[np.where(is_confident, candidates.recall, -1).argmax()]), True
    return float(candidates.values[bounds.argmax()]), False


def _for_recall(least: float, candidates: _Thresholds, of_positives: np.ndarray) -> float:
    """Give the most precise threshold whose recall is confidently met. A low enough one always is."""
    if (is_confident := _lower_bound(candidates.recall, candidates.positive_rows) >= least).any():
        return float(candidates.values[np.where(is_confident, candidates.precision, -1).argmax()])
    below_all = float(candidates.values[candidates.recall.argmax()])
    if least == 1 or len(of_positives) < 3:
        return below_all
    # Too few positive rows to count on, so take a normal tolerance bound of their logits.
    logits, count = special.logit(of_positives.clip(_ROUNDING, 1 - _ROUNDING)), len(of_positives)
    factor = stats.nct.ppf(_CONFIDENCE, count - 1, stats.norm.ppf(least) * np.sqrt(count)) / np.sqrt(count)
    return min(below_all, float(special.expit(logits.mean() - factor * logits.std(ddof=1))))


def choose_decision(goal: DecisionGoal, classes: tuple[str, ...], positive_class: str, rows: HeldOut) -> Decision:
    positive, name = classes.index(positive_class), quoted(positive_class)
    truth, probability = rows.labels == positive, rows.outputs[:, positive]
    decision = Decision(
        positive_class=positive_class,
        threshold=goal.threshold,
        goal=goal.model_dump(exclude_none=True),
        held_out_rows=len(rows),
    )
    if truth.all() or not truth.any():
        if goal.threshold is None:
            decision.goal_met = False
            decision.warnings.append(
                f"`decision` cannot choose a threshold, because {'all' if truth.any() else 'none'} of the "
                f"{counted(len(rows), 'held-out row')} are {name}. The likelier class is predicted. "
                "Give data.eval with both classes, or set decision.threshold."
            )
        return decision
    candidates = _Thresholds(truth, probability, rows.weights)
    if goal.maximize:
        decision.threshold = _maximizing(goal.maximize, candidates, truth, probability, rows.weights)
    elif goal.min_precision:
        decision.threshold, decision.goal_met = _for_precision(goal.min_precision, candidates)
    elif goal.min_recall:
        decision.threshold = _for_recall(goal.min_recall, candidates, probability[truth])
    if goal.threshold is None:
        decision.warnings += rows.warnings("decision")
    predicted = probability >= decision.threshold
    right = float(rows.weights[truth & predicted].sum())
    decision.held_out_precision = right / float(rows.weights[predicted].sum()) if right else 0.0
    decision.held_out_recall = right / float(rows.weights[truth].sum())
    if not decision.goal_met:
        decision.warnings.append(
            f"No threshold reaches decision.min_precision of {goal.min_precision} for {name} with {_CONFIDENCE:.0%} "
            f"confidence on the {counted(len(rows), 'held-out row')}. The surest is used: {decision.threshold:.4g}, "
            f"with a precision of {decision.held_out_precision:.3f} on {counted(int(predicted.sum()), 'row')} and a "
            f"recall of {decision.held_out_recall:.3f}. Ask for less, give more rows, or improve the model."
        )
    elif goal.threshold is None and (found := int((truth & predicted).sum())) < _FEW_ROWS:
        decision.warnings.append(
            f"The threshold of `decision` rests on only {counted(found, 'held-out row')} of {name} above it, so it may "
            "not hold on new rows. Give more eval rows, or set search.folds."
        )
    return decision


def _effective_size(weights: np.ndarray) -> float:
    """Unequal weights make the rows count for fewer (Kish's effective size)."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _conformal_margin(level: float, errors: np.ndarray, weights: np.ndarray) -> float:
    # The next row is one more that could have the largest error.
    return weighted_quantile(errors, weights, level * (1 + 1 / _effective_size(weights)))


def _margins(level: float, rows: HeldOut) -> tuple[list[float], dict[int, ErrorModel]]:
    margins, models = [], {}
    for target, errors in enumerate(np.abs(rows.outputs - rows.labels).T):
        weights = rows.weights
        if (sample := rows.noise) and rows.outputs.shape[1] <= _MAX_SCALED_TARGETS:
            some = sample.rows
            if fitted := fit_error_model(sample, rows.outputs[some, target], errors[some], weights[some]):
                models[target], scales = fitted
                errors, weights = errors[some] / scales, weights[some]
        margins.append(_conformal_margin(level, errors, weights))
    return margins, models


def choose_intervals(level: float, rows: HeldOut) -> tuple[Intervals, dict[int, ErrorModel]]:
    """Give conformal intervals, and the error models of the targets whose errors can be predicted.

    A margin is a quantile of the absolute errors, each divided by what an error model that never saw it predicts.
    """
    if not len(rows):
        raise DataError("`intervals` has no held-out row with a weight above 0.", fix="check the weight column")
    size, (margins, models) = _effective_size(rows.weights), _margins(level, rows)
    warnings = rows.warnings("intervals")
    found = counted(len(rows), "held-out row") + (f", which weigh as {size:.0f}," if round(size) < len(rows) else "")
    remedy = "Give more eval rows, set search.folds, or ask for less."
    if level * (size + 1) / size > 1 + _ROUNDING:
        warnings.append(
            f"{found} are too few for intervals: {level}, which needs {math.ceil(level / (1 - level) - _ROUNDING):,}. "
            f"The bounds span the largest held-out error, and promise only {size / (size + 1):.1%}. {remedy}"
        )
    elif size * (1 - level) < _FEW_MISSES - _ROUNDING:
        warnings.append(
            f"{found} are too few to set intervals: {level} closely, so the bounds may be well too wide or too narrow. "
            + remedy
        )
    intervals = Intervals(level=level, margins=margins, scaled=list(models), held_out_rows=len(rows), warnings=warnings)
    return intervals, models
