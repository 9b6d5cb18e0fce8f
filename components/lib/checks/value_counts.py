"""A signal's values in one batch, counted. No rule depends on the order of a batch's rows."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from shapeline.components.lib.artifacts.history import SignalHistory
from shapeline.components.lib.core.wording import counted

from .signals import Signal
from .wording import percent


@dataclass
class ValueCounts:
    values: np.ndarray
    counts: np.ndarray
    blanks: int
    stride: float
    """How many rows each counted row stands for."""

    @classmethod
    def of(cls, signal: Signal, stride: float, unreadable: int = 0) -> Self:
        occurs = signal.counts > 0
        blanks = len(signal.codes) - int(signal.counts.sum()) - unreadable
        return cls(signal.distinct[occurs], signal.counts[occurs], max(0, blanks), stride)

    @cached_property
    def filled(self) -> int:
        return int(self.counts.sum())

    @property
    def rows(self) -> int:
        return self.filled + self.blanks

    def value(self, position: int) -> Any:
        return self.values[[position]].tolist()[0]

    def count(self, marked: np.ndarray) -> int:
        return int(self.counts[marked].sum())

    def share(self, marked: np.ndarray) -> float:
        return self.count(marked) / self.filled

    def mean(self, figures: np.ndarray | None = None) -> float:
        """Average the values, or a figure of each value without its NaNs."""
        figures = self.values if figures is None else figures
        given = ~np.isnan(figures)
        return float(figures[given] @ (self.counts[given] / self.count(given))) if given.any() else math.nan

    def shares_in(self, history: SignalHistory) -> np.ndarray:
        """Give a history's share of each value; 0 if it was rare or unseen."""
        shares = dict(zip(history.known, history.shares, strict=True))
        return np.fromiter(map(shares.get, self.values.tolist(), itertools.repeat(0.0)), float, len(self.values))

    def median(self) -> float:
        return float(self.values[np.searchsorted(np.cumsum(self.counts), self.filled / 2)])

    def in_rows(self, count: int, total: int | None = None) -> str:
        """Write "in 3 of 28 rows", or give a share if the counts are of a sample."""
        total = self.filled if total is None else total
        part = percent(count / total) if self.stride > 1 else f"{count:,}"
        return f"in {part} of {counted(round(total * self.stride), 'row')}"
