"""history.json: the range of each column's metrics over windows of a run's rows. New rows are validated against it."""

from typing import Literal

from pydantic import BaseModel, Field

from shapeline.components.lib.core.versioned_json import Stored

ValueType = Literal["numbers", "dates", "text", "bytes"]


class MetricRange(BaseModel):
    """One metric of a descriptor, such as its share of blanks."""

    usual: float = 0.0
    """Over all rows."""
    low: list[float] = []
    high: list[float] = []
    """The extremes among the windows of each of `History.sizes`. Empty if no window differed from `usual`."""
    timeline: list[float | None] = []
    """In each period of `History.periods`."""

    def at(self, size_index: int) -> tuple[float, float]:
        return (self.low[size_index], self.high[size_index]) if self.low else (self.usual, self.usual)

    def union(self, other: "MetricRange") -> "MetricRange":
        sizes = range(max(len(self.low), len(other.low)))
        if not sizes:
            return MetricRange(usual=max(self.usual, other.usual))
        low = [min(self.at(size)[0], other.at(size)[0]) for size in sizes]
        high = [max(self.at(size)[1], other.at(size)[1]) for size in sizes]
        return self.model_copy(update={"low": low, "high": high})


_ALWAYS_ZERO = MetricRange()


class Counter(BaseModel):
    """A column of numbers that is expected to increase, such as a month, a batch number or an id."""

    ceiling: float
    """The highest value that later rows may have."""
    restarts: bool
    """Whether it may start again from 0 or 1, as a month does."""
    was_seen_to_advance: bool
    """False if only its values suggest it, since the rows were in no order."""


class NumberHistory(BaseModel):
    low: float
    high: float
    smallest: float
    """The least absolute value other than 0."""
    log_deviation: float
    """The standard deviation of the logarithms of those absolute values."""
    is_whole: bool
    edges: list[float]
    shares: list[float]
    """The deciles, and the share of the values in each of the bins that they bound."""
    counter: Counter | None = None


class DescriptorHistory(BaseModel):
    """A descriptor is one number or string for each row of a feature: its value, its format, its length and so on."""

    rows: int
    filled: int
    """The sampled rows, and those of them that are not blank."""
    known: list[float] | list[str] = []
    shares: list[float] = []
    """The commonest values, and their shares of the filled rows. A rare value is never stored."""
    bands: dict[str, MetricRange] = {}
    """By metric: the shares of rows that are `blank`, hold the `mode`, hold the commonest `other` value, are `unseen`,
    are `far` outliers or have `class N`; the `mean`; and `size`, the mean log magnitude."""
    run_limits: dict[str, float] = {}
    """How many consecutive rows may be `blank`, hold the `mode`, or hold any `other` one value."""
    is_stepwise: bool = False
    """Whether each value had one run and never came back, as the names of months do within a year."""
    numbers: NumberHistory | None = None

    def metric(self, name: str) -> MetricRange:
        return self.bands.get(name, _ALWAYS_ZERO)


class FeatureHistory(BaseModel):
    holds: ValueType
    is_list: bool = False
    is_anonymous: bool = False
    """Whether its values were left out, as those of free text and of people's ids are."""
    transform_digest: str = Field(default="", exclude_if=lambda value: not value)
    """For a derived column: a hash of how it was computed."""
    is_nfc: bool = True
    """Whether its text was normalised first, as a model's is. An older release's model tells Unicode forms apart."""
    signals: dict[str, DescriptorHistory]
    """Its descriptors, by name."""
    patterns: dict[str, list[float]] = {}
    """For a tensor of fixed shape: how its elements' means and spreads differ by position."""

    @property
    def value(self) -> DescriptorHistory:
        """The descriptor that every feature has."""
        return self.signals["value"]


class History(Stored):
    file_name = "history.json"
    indent = None

    rows: int
    sizes: list[float]
    """The sizes of the windows, in rows."""
    periods: list[str] = []
    """Where each period of the timelines begins: a time, or else a row number."""
    time: str | None = None
    """The column that orders the rows, if there is one."""
    time_range: tuple[float, float] | None = None
    moments: int = 1
    """How many distinct times the sampled rows had."""
    features: dict[str, FeatureHistory]
    ordered_pairs: list[tuple[str, str]] = []
    """Columns whose ranges overlap, and of which the first was never above the second, as a day's low and high."""

    def rows_in(self, span: float) -> float:
        """Estimate how many rows the history had in a span of time, both ends included."""
        if self.time_range is None or self.moments < 2:
            return self.rows
        return self.rows / self.moments * (1 + span * (self.moments - 1) / (self.time_range[1] - self.time_range[0]))

    def size_index(self, rows: float) -> int:
        """Choose the largest windows that are no larger than a batch. Smaller ones vary more, and so are lenient."""
        return max(0, sum(size <= rows for size in self.sizes) - 1)
