"""The rows that one fit gets, other than the plain train and eval splits."""

from typing import Literal, NamedTuple

import numpy as np

from shapeline.components.lib.models.base.row_store import RowStore, take
from shapeline.components.lib.models.data.training_data import Splits, TrainingData


class Fold(NamedTuple):
    """One of `total` folds of train and eval together. Fold 0 is the eval split, and the others divide train."""

    number: int
    total: int

    def train_rows(self, data: TrainingData) -> np.ndarray:
        """List the rows of the train split that it holds out."""
        return np.flatnonzero(data.fold_groups.fold_of_row(self.total - 1) == self.number - 1)


Rows = Fold | Literal["all"] | None
"""What a fit learns from: all but a fold, train and eval, or with None the train split."""


def splits_for(rows: Rows, splits: Splits, data: TrainingData) -> Splits:
    if rows is None:
        return splits
    if rows == "all":
        return Splits(splits.train.extended(splits.held_out), splits.held_out)
    train, outside = splits.train.whole(), rows.train_rows(data)
    inside = take(train, np.delete(np.arange(splits.train.count), outside))
    return Splits(RowStore.of(inside).extended(splits.held_out), take(train, outside), rows.number)
