"""The chart of how one feature's value moves the prediction."""

import math

import numpy as np
from markupsafe import Markup

from shapeline.components.lib.artifacts.metrics import Effect, EffectPoint, Effects

from . import numbers
from .svg import Axis, Plot

STYLES = ("main", "eval", "test")
"""By output."""
_HEIGHT = 220
_SECONDS = {"Y": 365 * 86_400, "M": 30 * 86_400, "D": 86_400, "m": 60}
_DATE_TICKS = 3


def effect_chart(effect: Effect, effects: Effects, are_probabilities: bool) -> Markup:
    """Draw a curve for numbers and dates, and else dots by category. All features share one scale."""
    scale = 100 if are_probabilities else 1
    changes = [scale * change for each in effects.features for point in each.points for change in point.changes]
    axis = Axis.around("change, % points" if are_probabilities else "change", [0, *changes])
    curve = [(point.value, point) for point in effect.points if not isinstance(point.value, str)]
    if len(curve) > 1:
        missing = next((point for point in effect.points if isinstance(point.value, str)), None)
        across = _value_axis([value for value, _ in curve], effect.is_date, has_missing=missing is not None)
        plot, missing_at = Plot(across, axis, height=_HEIGHT), across.ticks()[-1][0]
        plot.line([(across.low, 0), (across.high, 0)], "guide")
        for output, style in enumerate(STYLES[: len(effects.outputs)]):
            plot.line([(value, scale * point.changes[output]) for value, point in curve], style)
            for value, point in curve:
                change = scale * point.changes[output]
                plot.dot((value, change), style, _tooltip(effect, point, change), radius=2.5)
            if missing:
                change = scale * missing.changes[output]
                plot.dot((missing_at, change), style, _tooltip(effect, missing, change))
    else:
        ordered = sorted(effect.points, key=lambda point: point.changes[0])
        names = tuple((place, numbers.clipped(_label(effect, point), 16)) for place, point in enumerate(ordered))
        plot = Plot(axis, Axis("", -0.6, len(ordered) - 0.4, names=names), height=_HEIGHT)
        plot.line([(0, -0.6), (0, len(ordered) - 0.4)], "guide")
        for output, style in enumerate(STYLES[: len(effects.outputs)]):
            for place, point in enumerate(ordered):
                change, height = scale * point.changes[output], place + 0.2 * ((len(effects.outputs) - 1) / 2 - output)
                plot.line([(0, height), (change, height)], style)
                plot.dot((change, height), style, _tooltip(effect, point, change))
    return plot.svg("How the feature moves the prediction")


def _value_axis(values: list[float], is_date: bool, has_missing: bool) -> Axis:
    """A missing value gets the last tick, apart from the others."""
    axis = Axis.around("", values, integers=all(value.is_integer() for value in values))
    ticks = _date_ticks(min(values), max(values)) if is_date else tuple(axis.ticks())
    if not has_missing:
        return Axis("", axis.low, axis.high, names=ticks)
    span = axis.high - axis.low
    return Axis("", axis.low, axis.high + 0.3 * span, names=(*ticks, (axis.high + 0.22 * span, "missing")))


def _date_unit(span: float) -> str:
    return next((unit for unit, length in _SECONDS.items() if span >= 3 * length), "s")


def _date_ticks(low: float, high: float) -> tuple[tuple[float, str], ...]:
    """Mark a few starts of years, months, days or minutes, away from the ends, where a label would be cut."""
    unit, margin = _date_unit(high - low), 0.1 * (high - low)
    first, last = (
        np.array([low + margin, high - margin]).astype("datetime64[s]").astype(f"datetime64[{unit}]").astype(int)
    )
    most = _DATE_TICKS if unit in "YMD" else 2
    starts = np.arange(first + 1, max(first + 1, last) + 1).astype(f"datetime64[{unit}]")
    starts = starts[:: math.ceil(len(starts) / most)]
    return tuple((float(start.astype("datetime64[s]").astype(np.int64)), str(start)) for start in starts)


def _label(effect: Effect, point: EffectPoint) -> str:
    if isinstance(point.value, str):
        return point.value
    return str(np.datetime64(int(point.value), "s"))[:10] if effect.is_date else numbers.number(point.value)


def _tooltip(effect: Effect, point: EffectPoint, change: float) -> str:
    sign = "+" if change > 0 else ""
    return f"{numbers.clipped(_label(effect, point), 120)}: {sign}{numbers.number(change, 3)} ({point.rows:,} rows)"
