"""The hyperparameters of boosted trees: those that a design sets, and those that follow from the size of the data."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from shapeline.components.lib.training.forests import MAX_DEPTH, MAX_LEAVES
from shapeline.components.lib.training.heads import Head

CATBOOST_DEFAULTS: dict[str, object] = {
    "boosting_type": "Plain",
    "score_function": "L2",
    "bootstrap_type": "MVS",
    "subsample": 0.5,
    "leaf_estimation_iterations": 1,
    "allow_const_label": True,
    "logging_level": "Silent",
    "allow_writing_files": False,
}

_WORK = 8e9
"""For one fit, in about a slow core's nanoseconds. A count, unlike a clock, gives the same trees on any machine."""
_ROWS_FOR_MORE_WORK = 25_000
_MIN_TREES, _MAX_TREES = 150, 1200
_MAX_TREES_PER_ROW = 1.5
_COLUMNS_PER_LEVEL = 20
_LEAFWISE_WORK, _MAX_LEAFWISE_TREES = 0.4, 500
"""They need fewer trees, and each takes longer to predict with."""


def border_count(rows: int) -> int:
    """Count the thresholds at which a symmetric tree may split a column."""
    return int(np.clip(rows // 60, 32, 254))


class TreeDesign(BaseModel):
    """The hyperparameters that do not depend on the data, so that a search can be replayed on other data."""

    model_config = ConfigDict(frozen=True)

    depth: int = Field(default=6, ge=1, le=MAX_DEPTH)
    leaves: int | None = Field(default=None, ge=2, le=MAX_LEAVES)
    """If given, a tree is not symmetric and has no set depth: it splits its best leaf until it has this many."""
    column_share: float = 0.5
    """The most of the columns that one level of a tree chooses from."""
    randomness: float = 1.0
    """How much noise is added to the scores of a symmetric tree's splits."""
    penalty: float = 3.0
    """The L2 penalty on the leaves' values."""
    levels: bool = False
    """Whether recurring values of numbers are also read as categories."""
    arithmetic: bool = False
    """Whether it also reads sums, differences, products and ratios of two numbers."""
    crosses: bool = False
    """Whether it also reads the mean labels and counts of combinations of categories and codes."""
    duration: float = 1.0
    """Multiplies the trees, and divides the learning rate."""

    @property
    def name(self) -> str:
        shape = f"leaves{self.leaves}" if self.leaves else f"depth{self.depth}"
        return f"trees-{shape}{'-arithmetic' * self.arithmetic}{'-crosses' * self.crosses}"

    @property
    def mean_depth(self) -> int:
        return (self.leaves - 1).bit_length() if self.leaves else self.depth

    def column_fraction(self, columns: int) -> float:
        """Give the share of this many columns that one split chooses from."""
        share = self.column_share
        if not self.leaves:
            share = min(share, max(_COLUMNS_PER_LEVEL, 2 * columns**0.5) / columns)
        return min(1.0, max(share, 4 / columns))

    def schedule(self, rows: int, distinct: np.ndarray, head: Head) -> tuple[int, float]:
        """Give the most trees and the learning rate, from the count of distinct values in each column.

        Where a tree costs more there are fewer, and the learning rate is higher.
        """
        columns, allowance = len(distinct), _WORK * max(1, rows / _ROWS_FOR_MORE_WORK) ** 0.7
        if self.leaves:
            work = head.width * (self.leaves * (2e4 + 1200 * columns) + rows * (2 * columns + 60))
            affordable = _LEAFWISE_WORK * allowance / work
            trees = np.clip(affordable, _MIN_TREES, _MAX_LEAFWISE_TREES)
            rate = 0.05 * max(rows / 5000, 1) ** 0.3 * (_MAX_LEAFWISE_TREES / trees) ** 0.5
        else:
            share = self.column_fraction(columns)
            histogram_work = rows * (0.8 * self.depth * share * columns + 120)
            split_work = 30 * share * np.minimum(distinct, border_count(rows)).sum() * 2**self.depth
            affordable = allowance / (head.width**0.8 * (histogram_work + split_work))
            trees = np.clip(min(affordable, _MAX_TREES_PER_ROW * rows), _MIN_TREES, _MAX_TREES)
            rate = 0.05 * max(rows / 3000, 0.5) ** 0.3 * (6 / self.depth) * (_MAX_TREES / trees) ** 0.5
            rate *= 1 if head.task.is_classification else 1.25
        return round(trees * self.duration), float(min(0.4, rate) / self.duration)
