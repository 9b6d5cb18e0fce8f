"""Drift: the Jensen-Shannon divergence of a batch from its history, and the warnings that stop no run.

TFDV's own comparator takes histograms whose edges follow each side's extremes, so that one outlier reads as a large
shift. Here both sides are put in the history's bins, with one more bin for blanks.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import chdtri, rel_entr

from shapeline.components.lib.artifacts.history import DescriptorHistory
from shapeline.components.lib.checks.descriptors import format_value
from shapeline.components.lib.core.wording import quoted

from .comparison import ColumnComparison, RuleFailure, ValueCounts

_STRING_BINS = 20
_ALPHA = 1e-4
_MIN_DRIFT = 0.05
"""About the divergence of a normal distribution whose mean moves by half a standard deviation."""


@dataclass(frozen=True)
class Histograms:
    """The shares of the rows in each bin. The last bin is that of blanks."""

    history: DescriptorHistory
    before: np.ndarray
    after: np.ndarray
    noise: float
    """The divergence that two samples of one distribution seldom exceed at these sizes."""

    @classmethod
    def of(cls, history: DescriptorHistory, batch: ValueCounts) -> Self:
        def with_blanks(shares: np.ndarray, blank_share: float) -> np.ndarray:
            return np.append(shares * (1 - blank_share), blank_share)

        before, after = bin_shares(history, batch)
        before = with_blanks(before, history.metric("blank").usual)
        after = with_blanks(after, batch.blanks / batch.rows)
        # The divergence of two samples follows a scaled chi-square.
        scale = (1 / max(1, history.filled) + 1 / batch.rows) / (8 * math.log(2))
        return cls(history, before, after, float(chdtri(max(1, np.count_nonzero(before + after) - 1), _ALPHA)) * scale)

    @property
    def divergence(self) -> float:
        return jensen_shannon(self.before, self.after)

    @property
    def has_drifted(self) -> bool:
        return self.divergence > _MIN_DRIFT + self.noise

    def largest_change(self, reference: str) -> str:
        at = int(np.argmax(np.abs(self.after - self.before)))
        return f"{_bin_names(self.history)[at]}: {self.after[at]:.0%}, against {self.before[at]:.0%} in {reference}"


def bin_shares(history: DescriptorHistory, batch: ValueCounts) -> tuple[np.ndarray, np.ndarray]:
    """Give each side's share of its values in each bin: deciles for numbers, and else the commonest values."""
    if history.numbers:
        before, bins = np.array(history.numbers.shares), np.searchsorted(history.numbers.edges, batch.values)
    else:
        ranks = {value: rank for rank, value in enumerate(history.known[:_STRING_BINS])}
        before = np.array([*history.shares[:_STRING_BINS], max(0, 1 - sum(history.shares[:_STRING_BINS]))])
        bins = np.array([ranks.get(value, len(ranks)) for value in batch.values.tolist()], np.int64)
    return before, np.bincount(bins, batch.counts, len(before)) / max(1, batch.filled)


def jensen_shannon(first: np.ndarray, second: np.ndarray) -> float:
    """Give the divergence of two distributions in bits, from 0 to 1."""
    # scipy.spatial's jensenshannon takes a square root, which is NaN where rounding leaves the sum just below 0.
    mean = (first + second) / 2
    nats = (rel_entr(first, mean).sum() + rel_entr(second, mean).sum()) / 2
    return float(np.clip(nats / math.log(2), 0, 1))


def _bin_names(history: DescriptorHistory) -> list[str]:
    if not history.numbers:
        return [*map(quoted, history.known[:_STRING_BINS]), "the rarer values", "blank"]
    bounds = [format_value(edge) for edge in history.numbers.edges]
    middles = (f"values from over {low} to {high}" for low, high in pairwise(bounds))
    return [f"values up to {bounds[0]}", *middles, f"values over {bounds[-1]}", "blank"]


def describe_drift(column: ColumnComparison, reference: str, found: str = "") -> RuleFailure:
    """Choose the metric that best shows how a column differs from the `reference`, such as "train"."""
    batch, history, problem = column.batch, column.history, f"differs from {reference}"
    if not batch.filled:
        metric, value = "blank", 1.0
    elif history.numbers:
        metric, value = "mean", batch.mean()
        mean, usual = (format_value(float(f"{each:.4g}")) for each in (value, history.metric("mean").usual))
        problem += f": mean {mean} against {usual}"
    else:
        metric, value = "unseen", batch.share(column.known_shares == 0)
        if history.known and value <= history.metric("unseen").usual + 0.1:
            metric, value = "mode", batch.share(batch.values == history.known[0])
    return RuleFailure("moved", problem, "", found, metric, value)


def rare_values(column: ColumnComparison) -> RuleFailure | None:
    """A few outliers, blanks or new categories, in a column that had none."""
    batch, history = column.batch, column.history
    if history.numbers and column.outliers.any():
        return column.outlier_failure("rare")
    if batch.blanks and not history.metric("blank").usual:
        problem = f"is blank {batch.in_rows(batch.blanks, batch.rows)}"
        return RuleFailure("rare", problem, "no blanks", "", "blank", batch.blanks / batch.rows)
    if column.holds == "text" and not history.metric("unseen").usual and (column.known_shares == 0).any():
        return column.unseen_failure("rare", column.known_shares == 0)
    return None
