"""Inline SVG. Every attribute and text passes through `tag`, which escapes it; colours come from the style sheet."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup, escape

from . import numbers

Point = tuple[float, float]


def tag(name: str, *children: str, **attributes: str | float) -> Markup:
    """Make an element. `class_` and `text_anchor` stand for `class` and `text-anchor`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"' for key, value in attributes.items()
    )
    content = "".join(map(escape, children))
    return Markup(f"<{name}{written}>{content}</{name}>" if children else f"<{name}{written}/>")


def _attribute(value: str | float) -> str:
    return escape(value) if isinstance(value, str) else f"{round(value, 2):g}"


def svg(description: str, width: float, height: float, marks: Iterable[str], **attributes: str | float) -> Markup:
    return tag("svg", "", *marks, viewBox=f"0 0 {width:g} {height:g}", role="img", aria_label=description, **attributes)


def path(points: Iterable[Point]) -> str:
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    integers: bool = False
    """Whether it counts something, so that a tick between two integers would mean nothing."""
    names: tuple[tuple[float, str], ...] = ()
    """Ticks to use in place of round numbers."""

    @classmethod
    def around(cls, title: str, values: Iterable[float], integers: bool = False) -> "Axis":
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        margin = (high - low) * 0.05 or abs(low) * 0.05 or 0.5
        return cls(title, low - margin, high + margin, integers)

    def fraction(self, value: float) -> float:
        """Tell how far along a value is; one that is off the axis stays at its end."""
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))

    def ticks(self) -> list[tuple[float, str]]:
        if self.names:
            return list(self.names)
        rough = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = max(next(unit * size for size in (1, 2, 5, 10) if unit * size >= rough), float(self.integers))
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        values = [index * step for index in range(first, last + 1)]
        if len(set(map(numbers.short, values))) < len(values):
            return [(value, f"{value:.10g}") for value in (values[0], values[-1])]
        return [(value, numbers.short(value)) for value in values]


class Plot:
    """Marks on two axes."""

    def __init__(self, x: Axis, y: Axis, width: int = 340, height: int = 270) -> None:
        self._x, self._y, self._width, self._height = x, y, width, height
        self._left = 26 + 6.5 * max((len(text) for _, text in y.ticks()), default=0)
        self._right, self._top, self._bottom = width - 14.0, 8.0, height - 38.0
        self._marks = self._frame()

    def _at(self, x: float, y: float) -> Point:
        return (
            self._left + self._x.fraction(x) * (self._right - self._left),
            self._bottom - self._y.fraction(y) * (self._bottom - self._top),
        )

    def _frame(self) -> list[Markup]:
        marks = []
        for value, text in self._x.ticks():
            x, _ = self._at(value, 0)
            marks.append(tag("path", d=path([(x, self._top), (x, self._bottom)]), class_="grid"))
            marks.append(tag("text", text, x=x, y=self._bottom + 15, text_anchor="middle"))
        for value, text in self._y.ticks():
            _, y = self._at(0, value)
            marks.append(tag("path", d=path([(self._left, y), (self._right, y)]), class_="grid"))
            marks.append(tag("text", text, x=self._left - 6, y=y + 4, text_anchor="end"))
        across, down = (self._left + self._right) / 2, (self._top + self._bottom) / 2
        marks.append(tag("text", self._x.title, x=across, y=self._height - 4, text_anchor="middle"))
        marks.append(tag("text", self._y.title, transform=f"translate(11 {down:g}) rotate(-90)", text_anchor="middle"))
        return marks

    def _path(self, points: Iterable[Point]) -> str:
        return path(self._at(x, y) for x, y in points)

    def line(self, points: Iterable[Point], style: str) -> None:
        if finite := [(x, y) for x, y in points if math.isfinite(y)]:
            self._marks.append(tag("path", d=self._path(finite), class_=f"line {style}"))

    def area(self, points: Sequence[Point], style: str) -> None:
        outline = [(points[0][0], self._y.low), *points, (points[-1][0], self._y.low)]
        self._marks.append(tag("path", d=self._path(outline), class_=f"area {style}"))

    def band(self, low: float, high: float) -> None:
        outline = [(self._x.low, low), (self._x.high, low), (self._x.high, high), (self._x.low, high)]
        self._marks.append(tag("path", d=self._path(outline), class_="area main"))

    def dot(self, point: Point, style: str, tooltip: str, radius: float = 3.5) -> None:
        if math.isfinite(point[1]):
            x, y = self._at(*point)
            self._marks.append(tag("circle", tag("title", tooltip), cx=x, cy=y, r=radius, class_=f"dot {style}"))

    def scatter(self, points: Iterable[Point]) -> None:
        dots = (tag("circle", cx=x, cy=y, r=1.8) for x, y in (self._at(*point) for point in points))
        self._marks.append(tag("g", *dots, class_="cloud"))

    def bars(self, edges: Sequence[float], heights: Sequence[float]) -> None:
        for start, end, height in zip(edges, edges[1:], heights, strict=False):
            (left, top), (right, _) = self._at(start, height), self._at(end, 0)
            self._marks.append(
                tag("rect", x=left, y=top, width=max(right - left - 1, 0.5), height=self._bottom - top, class_="column")
            )

    def svg(self, description: str) -> Markup:
        return svg(description, self._width, self._height, self._marks, class_="plot")
