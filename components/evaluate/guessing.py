"""Comparing with the baseline, a guess from the train labels: has the model beaten it, and has the label moved?"""

import numpy as np
from scipy import stats

from shapeline.components.lib.artifacts.metrics import LearntNothing
from shapeline.components.lib.artifacts.model_card import History, ModelCard
from shapeline.components.lib.core.wording import counted, listed, quoted
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.report import numbers
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.training.estimator import TIME_IS_UP, TRACE_WARNING

from .metrics import areas
from .scored_rows import ScoredRows
from .uncertainty import design_effect

_SIGNIFICANT_Z = 2.33
"""p = 0.01, one-sided."""
_HELD_OUT_Z = 3.1
"""Stricter, since the model was selected on the held-out rows."""
_SMALLEST_GAIN = 0.01
_SMALLEST_AUC = 0.55
_CLEAR_GAIN = 0.1
_LARGE_GAIN = 0.5
_FEW_STEPS = 200
_FEW_ROWS = 200
_SHIFT_Z = 3.3
"""p = 0.001, two-sided."""
_SMALLEST_ODDS_RATIO = 1.25
_SMALLEST_MEAN_SHIFT = 0.2
"""In standard deviations."""


def _rank_correlation(rows: ScoredRows) -> tuple[float, float]:
    """Give the z-score of the outputs' rank correlation with the labels, against shuffled labels.

    Also give the factor by which keys and time widen its standard error.
    """
    truths = [rows.truth if rows.task.is_classification else stats.rankdata(rows.labels, axis=0)]
    if rows.task.loss.quantile:
        # Where only the spread varies, a good quantile does not follow the labels, but does tell which lie beyond it.
        truths.append(np.sign(rows.labels - rows.task.loss.best_constant(rows.labels, rows.weights)))
    return max(_correlation_with(truth, rows) for truth in truths)


def _correlation_with(truth: np.ndarray, rows: ScoredRows) -> tuple[float, float]:
    count, width = rows.outputs.shape
    truth = (truth - np.average(truth, axis=0, weights=rows.weights)) * rows.weights[:, None]
    ranks = stats.rankdata(rows.outputs, axis=0) - (count + 1) / 2
    # The two forms are equal, and each keeps its matrices to the smaller of the two sizes.
    products = np.square(ranks @ truth.T) if count < width else (ranks.T @ ranks) * (truth.T @ truth)
    variance = products.sum() / max(count - 1, 1)
    correlation = float((ranks * truth).sum() / np.sqrt(variance)) if variance > 0 else 0.0
    return correlation, np.sqrt(design_effect(rows, ranks, truth))


def _is_significant(rows: ScoredRows, held_out: HeldOut | None) -> bool:
    """Test on the scored rows. If they are too few to detect the gain seen on the held-out rows, use both."""
    correlation, widening = _rank_correlation(rows)
    if correlation > _SIGNIFICANT_Z * widening:
        return True
    if correlation <= 0 or not held_out or held_out.were_fitted_to:
        return False
    earlier, _ = _rank_correlation(ScoredRows(rows.task, held_out.labels, held_out.outputs, held_out.weights))
    expected = earlier * np.sqrt(len(rows) / len(held_out))
    return bool(earlier > _HELD_OUT_Z * widening and correlation > expected - _SIGNIFICANT_Z * widening)


def _loss_gain(rows: ScoredRows, guesses: ScoredRows) -> float:
    """Give the share of guessing's loss that the model removes. Targets count alike, whatever their units."""
    own, guessed = (np.atleast_1d(rows.weights @ each.errors) for each in (rows, guesses))
    return float(np.mean(1 - own[guessed > 0] / guessed[guessed > 0])) if guessed.any() else 0.0


def _is_more_accurate(rows: ScoredRows, guesses: ScoredRows) -> bool:
    plain = rows.weights * (rows.hits - guesses.hits)
    balanced = plain / np.bincount(rows.labels, rows.weights)[rows.labels] if rows.task.is_single_label else plain
    return any(gains.sum() > _SIGNIFICANT_Z * np.linalg.norm(gains) for gains in (plain, balanced))


def _gain_after_recentring(rows: ScoredRows, train_guess: np.ndarray) -> float:
    """Give a regression's gain once it and the guess are shifted or scaled to the label's new level."""
    guess, shift = (rows.task.loss.best_constant(y, rows.weights) for y in (rows.labels, rows.labels - rows.outputs))
    # The predictions are moved no further than the label itself has.
    shift = shift.clip(np.minimum(guess - train_guess, 0), np.maximum(guess - train_guess, 0))
    predicted = np.average(rows.outputs, axis=0, weights=rows.weights)
    factors = np.divide(
        predicted + shift, predicted, out=np.ones(len(guess)), where=(predicted + shift) * predicted > 0
    )
    guesses, moved = rows.guessed(guess.tolist()), (rows.outputs + shift, rows.outputs * factors)
    return max(_loss_gain(rows.with_outputs(outputs), guesses) for outputs in moved)


def _is_useful(rows: ScoredRows, guesses: ScoredRows) -> bool:
    """Tell whether it gains on guessing in a way that a change in the label's rate or level does not hide."""
    if rows.task.is_classification:
        return _is_more_accurate(rows, guesses) or (areas(rows)["auc"] or 0) >= _SMALLEST_AUC
    return _gain_after_recentring(rows, guesses.outputs[0]) >= _SMALLEST_GAIN


def _guessing_loss(card: ModelCard) -> float:
    """Give guessing's loss on the train split, on the scale of the learning curves."""
    return task_of(card.contract).loss.baseline_loss(np.array(card.target_mean))


def _training_causes(history: History, guessed: float, split: str) -> list[str]:
    """Suggest causes from one member's learning curves."""
    train, held_out, clearly_lower = min(history.train_loss), min(history.eval_loss), guessed * (1 - _CLEAR_GAIN)
    if held_out < clearly_lower and split == "test":
        return [
            f"The eval loss fell to {held_out:.3g}, against {guessed:.3g} for guessing, so the test rows may differ "
            "from the others. Look at the skew in the report, and at how the test rows were labelled."
        ]
    if train < clearly_lower:
        return [
            f"The train loss fell to {train:.3g} but the eval loss only to {held_out:.3g}, against {guessed:.3g} for "
            "guessing: the model memorised its rows. It needs more rows, or features that say more about the label."
        ]
    causes = []
    if history.stop_reason == TIME_IS_UP:
        causes.append(f"The time limit ended training after {counted(history.steps, 'step')}. Raise it.")
    elif history.steps < _FEW_STEPS and history.best_epoch == len(history.eval_loss):
        causes.append(
            f"Training ended at its best epoch, after only {counted(history.steps, 'step')}. "
            "Raise train.epochs or train.max_steps."
        )
    if max(history.train_loss) > 2 * guessed:
        causes.append(
            f"The train loss reached {max(history.train_loss):.3g}, against {guessed:.3g} for guessing. "
            "Lower train.learning_rate."
        )
    return causes


def _causes(card: ModelCard, rows: ScoredRows, split: str, may_be_chance: bool) -> list[str]:
    contract = card.contract
    causes = [
        f"The shape check warned of {row.name!r}: {warning.strip('; ')}"
        for row in card.trace
        if row.stage == "model"
        for warning in row.note.split(TRACE_WARNING)[1:]
    ]
    if may_be_chance and len(rows) < _FEW_ROWS:
        causes.append(f"The {split} split has only {counted(len(rows), 'row')}, too few to be sure of a gain.")
    if len(rows) > 1 and (rows.labels == rows.labels[0]).all():
        causes.append(f"Every {split} row has the same label, so no model can show a gain on them.")
    elif curves := [member.history for member in card.members if member.history.eval_loss]:
        causes += _training_causes(min(curves, key=lambda each: min(each.eval_loss)), _guessing_loss(card), split)
    roles = {*contract.labels, contract.weight}
    if ignored := [each.name for each in contract.features if each.kind == "ignore" and each.name not in roles]:
        causes.append(f"The model never saw {listed(ignored)}, of kind ignore. `features` can set a kind.")
    causes.append(
        f"The features may say nothing about {listed(contract.labels)}. Check that each label is on its own row, "
        "and that each feature has the right kind."
    )
    return causes


def learnt_nothing(
    card: ModelCard, rows: ScoredRows, split: str, held_out: HeldOut | None = None
) -> LearntNothing | None:
    """Return None if the outputs follow the labels beyond chance, and by enough to be useful."""
    rows = rows[rows.weights > 0]
    if not len(rows):
        return None
    guesses = rows.guessed(card.baseline_outputs)
    gain = _loss_gain(rows, guesses)
    has_gained = gain >= _SMALLEST_GAIN or _is_useful(rows, guesses)
    if has_gained and _is_significant(rows, held_out if split == "test" else None):
        return None
    # A handful of rows cannot rule out luck alone, but can together with the eval split.
    eval_losses = [min(member.history.eval_loss) for member in card.members if member.history.eval_loss]
    if split == "test" and gain > _LARGE_GAIN and min(eval_losses, default=np.inf) < _LARGE_GAIN * _guessing_loss(card):
        return None
    evidence = f"On {counted(len(rows), f'{split} row')} its {rows.task.loss.title} is "
    if abs(gain) < _SMALLEST_GAIN:
        evidence += f"within {_SMALLEST_GAIN:.0%} of guessing's."
    elif gain < 0:
        evidence += f"{-gain:,.0%} above guessing's."
    else:
        evidence += f"{gain:.0%} below guessing's, which chance could explain."
    return LearntNothing(evidence=evidence, causes=_causes(card, rows, split, may_be_chance=has_gained))


def label_shift(card: ModelCard, rows: ScoredRows, split: str) -> str:
    """Describe the class or target that moved most, or return nothing if none clearly did."""
    before, total = np.array(card.label_means), rows.weights.sum()
    if not total:
        return ""
    now = rows.task.label_means(rows.labels, rows.weights, len(before))
    if not rows.task.is_classification:
        spread = np.sqrt(np.average(np.square(rows.labels - now), axis=0, weights=rows.weights))
        is_large = np.abs(now - before) >= _SMALLEST_MEAN_SHIFT * spread
    else:
        spread, odds = np.sqrt(before * (1 - before)), np.sort([now * (1 - before), before * (1 - now)], axis=0)
        is_large = odds[1] >= _SMALLEST_ODDS_RATIO * odds[0]
    moves = np.divide(np.abs(now - before), spread, out=np.zeros(len(now)), where=is_large & (spread > 0))
    column = int(moves.argmax()) if rows.positive is None else rows.positive
    effective_rows = total**2 / np.square(rows.weights).sum() / design_effect(rows, rows.truth_of(column).astype(float))
    # The largest of many classes' moves is larger by chance too.
    by_chance = np.sqrt(_SHIFT_Z**2 + 2 * np.log(len(rows.headline_columns)))
    if moves[column] * np.sqrt(effective_rows) < by_chance:
        return ""
    write = numbers.percent if rows.task.is_classification else numbers.number
    what, name = rows.task.label_statistic, quoted(rows.task.output_names(card.contract)[column])
    return f"The {what} of {name} changed from {write(before[column])} in training to {write(now[column])} in {split}."
