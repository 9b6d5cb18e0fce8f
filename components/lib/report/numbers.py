"""Numbers as the report writes them."""

import math

from shapeline.components.lib.artifacts.metrics import METRIC_INFO
from shapeline.components.lib.core import wording

UNDEFINED = "–"
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


def _with_minus(text: str) -> str:
    return "−" + text[1:] if text.startswith("-") else text


def number(value: float | None, digits: int = 4) -> str:
    """Round to significant digits, but keep every digit of the whole part: 45,357 and 0.05812."""
    if value is None or math.isnan(value):
        return UNDEFINED
    if 10 ** (digits - 1) <= abs(value) < 1e13:
        # Four digits go without a comma, since they may be a year.
        return _with_minus(f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.0f}")
    return _with_minus(f"{value + 0.0:.{digits}g}")


def decimals(value: float | None, places: int = 4) -> str:
    """Round to a fixed place, so that a column of losses lines up."""
    return _with_minus(f"{value:z.{places}f}") if value is not None and abs(value) < 1000 else number(value)


def short(value: float) -> str:
    """Write a number in a few characters, for an axis: 250k."""
    for size, suffix in _SUFFIXES:
        if max(size, 1e4) <= abs(value) < size * 1000:
            return _with_minus(f"{value / size:.4g}{suffix}")
    return _with_minus(f"{value + 0.0:.4g}")


def count(value: float) -> str:
    return f"{value:,.0f}"


def percent(share: float | None) -> str:
    return UNDEFINED if share is None else wording.percent(share)


def metric(value: float | None, name: str) -> str:
    if METRIC_INFO[name].is_share:
        return percent(value)
    return number(value) if METRIC_INFO[name].has_unit else decimals(value)


def change(value: float, name: str) -> str:
    """Write a difference between two values of a metric, with its sign. That of a share is in percentage points."""
    if METRIC_INFO[name].is_share:
        return _with_minus(f"{100 * value:+z.1f} pts")
    return ("+" if value > 0 else "") + metric(value, name)


def clipped(text: str, length: int) -> str:
    """Cut the middle out of long text: names that begin alike tend to differ at the end."""
    if len(text) <= length:
        return text
    tail = (length - 1) // 3
    return f"{text[: length - 1 - tail]}…{text[len(text) - tail :]}"
