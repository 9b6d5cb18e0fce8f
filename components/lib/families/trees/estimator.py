"""Fitting boosted trees: what the two libraries share, from the rows and their columns to the outcome."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core.wording import counted
from shapeline.components.lib.training.estimator import TIME_IS_UP, Budget, Outcome, StopCause, TrainingFailed
from shapeline.components.lib.training.forests import LeafwiseForest, SymmetricForest
from shapeline.components.lib.training.row_store import WEIGHT, Batch, size_of, take
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .columns import TreeColumns
from .design import TreeDesign
from .library_rows import with_every_class

TREES_PER_EPOCH = 20


class Boosted(NamedTuple):
    """The result of a library's fit. Where it grows a tree for each logit, those count as one."""

    forest: SymmetricForest | LeafwiseForest
    kept: int
    grown: int
    train_losses: list[float]
    held_out_losses: list[float]
    """For each epoch, on the scale of the head's loss. Empty if no rows were held out."""


class TreesEstimator(ABC):
    """Stops early on the held-out rows. Given a number of trees, it never reads them."""

    def __init__(self, design: TreeDesign, trees: int | None, data: TrainingData, seed: int) -> None:
        self._design, self._seed, self._head, self._scratch = design, seed, data.head, data.scratch
        self._columns, self._gpu = TreeColumns(design, data), data.cuda_device
        max_trees, self._learning_rate = design.schedule(self._columns.rows, self._columns.distinct, data.head)
        self._trees, self._stops_early = trees or max_trees, not trees
        self._patience = round(np.clip(4 / self._learning_rate, 20, 200))

    @abstractmethod
    def _boost(self, columns: np.ndarray, rows: Batch, held_out: Batch | None, seed: int, budget: Budget) -> Boosted:
        """Grow all the trees, or stop early if there are held-out rows."""

    @abstractmethod
    def _predict(self, columns: np.ndarray) -> np.ndarray:
        """Ask the library for the logits of the trees that were kept."""

    @staticmethod
    def _lowest_per_epoch(losses: Sequence[float]) -> list[float]:
        return [min(losses[start : start + TREES_PER_EPOCH]) for start in range(0, len(losses), TREES_PER_EPOCH)]

    def _may_grow(self, grown: int, budget: Budget) -> bool:
        if grown % TREES_PER_EPOCH == 0:
            budget.on_progress(grown / self._trees)
        self._ran_out_of_time = grown < self._trees and budget.share_used > 1
        return not self._ran_out_of_time and not budget.cancelled.is_set()

    def fit(self, splits: Splits, budget: Budget) -> Outcome:
        from catboost import CatBoostError

        seed, self._ran_out_of_time = self._seed + splits.fold, False
        sample = splits.train.sample(self._columns.max_rows)
        if not sample[WEIGHT].any():
            raise TrainingFailed("too few rows have any weight")
        # Rows of no weight would count towards a combination's rows.
        rows = with_every_class(self._head, take(sample, np.flatnonzero(sample[WEIGHT])))
        held_out = splits.held_out if self._stops_early else None
        try:
            boosted = self._boost(self._columns.fit(rows, seed), rows, held_out, seed, budget)
        # XGBoost's errors are ValueErrors, also when it cannot be imported for want of OpenMP.
        except (CatBoostError, ValueError, ZeroDivisionError) as error:
            raise TrainingFailed("Trees could not be fitted to these rows.", found=str(error)) from error
        budget.report(1.0)
        self._state = [*self._columns.fitted.arrays(), *boosted.forest]
        outcome = self._outcome(boosted, budget.elapsed)
        if size_of(sample) < splits.train.count:
            outcome.sampled_rows = size_of(sample)
            outcome.history.stop_reason += f"; fitted on a sample of {size_of(sample):,} of {splits.train.count:,} rows"
        return outcome

    def _outcome(self, boosted: Boosted, seconds: float) -> Outcome:
        kept = boosted.kept
        summary = f"kept {kept:,} of {counted(boosted.grown, 'tree')}, at {TREES_PER_EPOCH} an epoch"
        cause = StopCause.NO_GAIN if boosted.grown < self._trees else StopCause.FINISHED
        return Outcome(
            history=History(
                train_loss=boosted.train_losses,
                eval_loss=boosted.held_out_losses,
                best_epoch=math.ceil(kept / TREES_PER_EPOCH),
                steps=boosted.grown,
                seconds=seconds,
                stop_reason=TIME_IS_UP if self._ran_out_of_time else summary,
            ),
            stop_cause=StopCause.TIME_LIMIT if self._ran_out_of_time else cause,
            parameters=boosted.forest.leaves.size,
            depth=self._design.mean_depth,
            chosen={"trees": kept},
        )

    def logits(self, rows: Batch) -> np.ndarray:
        return self._predict(self._columns(rows)).reshape(size_of(rows), -1).astype(np.float32)

    def state(self) -> list[np.ndarray]:
        return self._state
