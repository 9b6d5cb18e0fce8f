"""Split conformal intervals: the prediction, plus and minus a quantile of the held-out rows' absolute errors."""

import math

import numpy as np

from shapeline.components.lib.artifacts.model_card import Intervals
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.wording import counted

from .held_out import HeldOut

_FEW_MISSES = 5
_ROUNDING = 1e-9


def _quantile(errors: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Give the least error that a share of the weight does not exceed, or the largest if the share is above 1."""
    order = np.argsort(errors)
    position = np.searchsorted(weights[order].cumsum() / weights.sum(), share - _ROUNDING)
    return float(errors[order[min(int(position), len(order) - 1)]])


def choose_intervals(level: float, rows: HeldOut) -> Intervals:
    if not len(rows):
        raise DataError("`intervals` has no held-out row with a weight above 0.", fix="check the weight column")
    # Unequal weights make the rows count for fewer (Kish's effective size).
    size = rows.weights.sum() ** 2 / np.square(rows.weights).sum()
    # The next row is one more that could have the largest error.
    share = level * (size + 1) / size
    margins = [_quantile(errors, rows.weights, share) for errors in np.abs(rows.outputs - rows.labels).T]
    warnings = rows.warnings("intervals")
    found = counted(len(rows), "held-out row") + (f", which weigh as {size:.0f}," if round(size) < len(rows) else "")
    remedy = "Give more eval rows, set search.folds, or ask for less."
    if share > 1 + _ROUNDING:
        warnings.append(
            f"{found} are too few for intervals: {level}, which needs {math.ceil(level / (1 - level) - _ROUNDING):,}. "
            f"The bounds span the largest held-out error, and promise only {size / (size + 1):.1%}. {remedy}"
        )
    elif size * (1 - level) < _FEW_MISSES - _ROUNDING:
        warnings.append(
            f"{found} are too few to set intervals: {level} closely, so the bounds may be well too wide or too narrow. "
            + remedy
        )
    return Intervals(level=level, margins=margins, held_out_rows=len(rows), warnings=warnings)
