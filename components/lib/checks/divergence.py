"""How far a batch's distribution lies from its history's: the Jensen-Shannon divergence.

TFDV's own comparator takes histograms whose edges follow each side's extremes, so that one outlier reads as a large
shift. Here both sides are put in the history's bins, with one more bin for blanks.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import chdtri, rel_entr

from shapeline.components.lib.artifacts.history import SignalHistory
from shapeline.components.lib.core.wording import quoted

from .value_counts import ValueCounts
from .wording import figure

_STRING_BINS = 20
_FALSE_ALARM_RATE = 1e-4


@dataclass(frozen=True)
class Distributions:
    """The shares of the rows in each bin. The last bin is that of blanks."""

    history: SignalHistory
    before: np.ndarray
    after: np.ndarray
    noise: float
    """The divergence that two samples of one distribution seldom exceed at these sizes."""

    @property
    def divergence(self) -> float:
        return jensen_shannon(self.before, self.after)

    def largest_change(self, reference: str) -> str:
        at = int(np.argmax(np.abs(self.after - self.before)))
        return f"{_bin_names(self.history)[at]}: {self.after[at]:.0%}, against {self.before[at]:.0%} in {reference}"


def compare(history: SignalHistory, batch: ValueCounts) -> Distributions:
    before, after = bin_shares(history, batch)
    blanks = history.band("blank").usual, batch.blanks / batch.rows
    before, after = (np.append(each * (1 - blank), blank) for each, blank in zip((before, after), blanks, strict=True))
    # The divergence of two samples follows a scaled chi-square.
    scale = (1 / max(1, history.filled) + 1 / batch.rows) / (8 * math.log(2))
    noise = float(chdtri(max(1, np.count_nonzero(before + after) - 1), _FALSE_ALARM_RATE)) * scale
    return Distributions(history, before, after, noise)


def bin_shares(history: SignalHistory, batch: ValueCounts) -> tuple[np.ndarray, np.ndarray]:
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


def _bin_names(history: SignalHistory) -> list[str]:
    if not history.numbers:
        return [*map(quoted, history.known[:_STRING_BINS]), "the rarer values", "blank"]
    bounds = [figure(edge) for edge in history.numbers.edges]
    middles = (f"values from over {low} to {high}" for low, high in pairwise(bounds))
    return [f"values up to {bounds[0]}", *middles, f"values over {bounds[-1]}", "blank"]
