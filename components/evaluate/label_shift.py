"""Saying that the label's rate or mean in the scored rows is not that of the train split."""

import numpy as np

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core.wording import quoted
from shapeline.components.lib.models.base.heads import output_names
from shapeline.components.lib.report import numbers

from .groups import design_effect
from .scoring import ScoredRows

_BEYOND_CHANCE = 3.3
"""In standard errors. Chance alone goes further once in a thousand times."""
_SMALLEST_RATIO = 1.25
"""Of a class's odds."""
_SMALLEST_MOVE = 0.2
"""Of a target's mean, in standard deviations."""


def label_shift(card: ModelCard, rows: ScoredRows, split: str) -> str:
    """Describe the class or target that moved most, or return nothing if none clearly did."""
    before, total = np.array(card.baseline_outputs), rows.weights.sum()
    if not total:
        return ""
    if rows.labels.ndim == 1:
        now = np.bincount(rows.labels, rows.weights, len(before)) / total
    else:
        now = np.average(rows.labels, axis=0, weights=rows.weights)
    if rows.task == "regression":
        spread = np.sqrt(np.average(np.square(rows.labels - now), axis=0, weights=rows.weights))
        is_large = np.abs(now - before) >= _SMALLEST_MOVE * spread
    else:
        spread, odds = np.sqrt(before * (1 - before)), np.sort([now * (1 - before), before * (1 - now)], axis=0)
        is_large = odds[1] >= _SMALLEST_RATIO * odds[0]
    moves = np.divide(np.abs(now - before), spread, out=np.zeros(len(now)), where=is_large & (spread > 0))
    column = rows.positive if rows.task == "binary" else int(moves.argmax())
    values = rows.labels[:, column] if rows.task == "regression" else rows.truth(column).astype(float)
    effective_rows = total**2 / np.square(rows.weights).sum() / design_effect(rows, values)
    # The largest of many classes' moves is larger by chance too.
    if moves[column] * np.sqrt(effective_rows) < np.sqrt(_BEYOND_CHANCE**2 + 2 * np.log(len(rows.headline_columns))):
        return ""
    what, write = ("mean", numbers.number) if rows.task == "regression" else ("rate", numbers.percent)
    name = quoted(output_names(card.contract)[column])
    return f"The {what} of {name} changed from {write(before[column])} in train to {write(now[column])} in {split}."
