"""The report's picture of a finding: a summary of the feature over its history, and then in the new rows."""

from markupsafe import Markup

from shapeline.components.lib.artifacts.findings import Trend

from . import numbers
from .svg import Axis, Plot


def trend_chart(trend: Trend, is_broken: bool) -> Markup:
    """Shade what stretches of like size showed."""
    scale = 100 if trend.is_share else 1
    history = [(period, scale * value) for period, value in enumerate(trend.history) if value is not None]
    low, high, new = (scale * value for value in (trend.low, trend.high, trend.new))
    end = len(trend.history) * 1.12
    names = ((0, trend.periods[0]), (len(trend.history) // 2, trend.periods[len(trend.history) // 2]), (end, "new"))
    values = Axis.around(
        f"% {trend.title}" if trend.is_share else trend.title, [low, high, new, *(y for _, y in history)]
    )
    plot = Plot(Axis("", -0.08 * end, 1.05 * end, names=names), values, height=190)
    plot.band(low, high)
    plot.line(history, "main")
    for period, value in history:
        plot.dot((period, value), "main", f"from {trend.periods[period]}: {numbers.number(value)}", radius=1.5)
    plot.dot((end, new), "broken" if is_broken else "eval", f"the rows checked: {numbers.number(new)}", radius=5)
    return plot.svg(f"Over time: {values.title}")
