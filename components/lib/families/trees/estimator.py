"""Fitting boosted trees: symmetric ones with CatBoost, and leaf-wise ones, whose errors differ, with scikit-learn."""

import itertools
import math
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core.wording import counted
from shapeline.components.lib.training.estimator import TIME_IS_UP, Budget, Outcome, StopCause, TrainingFailed
from shapeline.components.lib.training.forests import LeafwiseForest, SymmetricForest
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, join, size_of, take
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .columns import TreeColumns, catboost_pool
from .design import CATBOOST_DEFAULTS, TreeDesign, border_count

_TREES_PER_EPOCH = 20
_SHORT_FIT_VALUES, _AMPLE_SECONDS = 10_000_000, 15
_TREES_BETWEEN_CHECKS = 5 * _TREES_PER_EPOCH
"""scikit-learn has no callback, so it is stopped to check the time. Resuming means scoring all rows again."""
_MIN_LEAF_SHARE, _MIN_LEAF_ROWS = 0.05, 20
_BINS = 255


class _Boosted(NamedTuple):
    """The result of a library's fit."""

    forest: SymmetricForest | LeafwiseForest
    grown: int
    train_losses: Sequence[float]
    held_out_losses: Sequence[float]
    """After each tree, without the loss's omitted terms. Empty if no rows were held out."""


def _with_every_class(head: Head, rows: Batch) -> Batch:
    """Add a row of almost no weight for each class that a fold lacks, or a library would give it no logit."""
    if rows[TARGET].ndim > 1:  # Only class indices have one axis.
        return rows
    absent = np.setdiff1d(range(head.width), rows[TARGET])
    copies = take(rows, np.zeros(len(absent), int))
    return join([rows, copies | {TARGET: absent.astype(np.int32), WEIGHT: np.full(len(absent), 1e-6, np.float32)}])


def _per_epoch(losses: Sequence[float], head: Head, rows: Batch) -> list[float]:
    """Give the lowest loss of each epoch, on the scale of the head's."""
    omitted = float(head.loss.omitted_terms(rows[TARGET]) @ rows[WEIGHT] / (rows[WEIGHT].sum(dtype=float) or 1))
    lowest = (min(losses[start : start + _TREES_PER_EPOCH]) for start in range(0, len(losses), _TREES_PER_EPOCH))
    return [head.loss_scale * (each + omitted) for each in lowest]


class TreesEstimator(ABC):
    """Stops early on the held-out rows. Given a number of trees, it never reads them."""

    def __init__(self, design: TreeDesign, trees: int | None, data: TrainingData, seed: int) -> None:
        self._design, self._seed, self._head, self._scratch = design, seed, data.head, data.scratch
        self._columns = TreeColumns(design, data)
        max_trees, self._learning_rate = design.schedule(self._columns.rows, self._columns.distinct, data.head)
        self._trees, self._stops_early = trees or max_trees, not trees
        self._patience = round(np.clip(4 / self._learning_rate, 20, 200))

    @abstractmethod
    def _boost(self, columns: np.ndarray, rows: Batch, held_out: Batch | None, seed: int, budget: Budget) -> _Boosted:
        """Grow all the trees, or stop early if there are held-out rows."""

    @abstractmethod
    def _predict(self, columns: np.ndarray) -> np.ndarray:
        """Ask the library for the logits of the trees that were kept."""

    def _may_grow(self, grown: int, budget: Budget) -> bool:
        if grown % _TREES_PER_EPOCH == 0:
            budget.on_progress(grown / self._trees)
        self._ran_out_of_time = grown < self._trees and budget.share_used > 1
        return not self._ran_out_of_time and not budget.cancelled.is_set()

    def fit(self, splits: Splits, budget: Budget) -> Outcome:
        from catboost import CatBoostError

        seed, self._ran_out_of_time = self._seed + splits.fold, False
        sample = splits.train.sample(self._columns.max_rows)
        rows, held_out = _with_every_class(self._head, sample), splits.held_out if self._stops_early else None
        try:
            boosted = self._boost(self._columns.fit(rows, seed), rows, held_out, seed, budget)
        except (CatBoostError, ZeroDivisionError) as error:
            raise TrainingFailed("Trees could not be fitted to these rows.", found=str(error)) from error
        budget.report(1.0)
        self._state = [*self._columns.state, *boosted.forest]
        outcome = self._outcome(boosted, rows, splits.held_out, budget.elapsed)
        if size_of(sample) < splits.train.count:
            outcome.sampled_rows = size_of(sample)
            outcome.history.stop_reason += f"; fitted on a sample of {size_of(sample):,} of {splits.train.count:,} rows"
        return outcome

    def _outcome(self, boosted: _Boosted, rows: Batch, held_out: Batch, seconds: float) -> Outcome:
        kept = len(boosted.forest.leaves)
        summary = f"kept {kept:,} of {counted(boosted.grown, 'tree')}, at {_TREES_PER_EPOCH} an epoch"
        cause = StopCause.NO_GAIN if boosted.grown < self._trees else StopCause.FINISHED
        return Outcome(
            history=History(
                train_loss=_per_epoch(boosted.train_losses, self._head, rows) if boosted.held_out_losses else [],
                eval_loss=_per_epoch(boosted.held_out_losses, self._head, held_out),
                best_epoch=math.ceil(kept / _TREES_PER_EPOCH),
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


class SymmetricEstimator(TreesEstimator):
    def _boost(self, columns: np.ndarray, rows: Batch, held_out: Batch | None, seed: int, budget: Budget) -> _Boosted:
        import catboost

        design, head = self._design, self._head
        self._model = catboost.CatBoost(
            CATBOOST_DEFAULTS
            | {
                "loss_function": head.loss.catboost_name(head.width),
                "iterations": self._trees,
                "learning_rate": self._learning_rate,
                "depth": design.depth,
                "border_count": border_count(self._columns.rows),
                "rsm": design.column_fraction(columns.shape[1]),
                "random_strength": design.randomness,
                "l2_leaf_reg": max(design.penalty, head.loss.least_leaf_penalty(rows[TARGET])),
                "random_seed": seed,
                "thread_count": budget.threads,
            }
            | head.loss.catboost_options(head.width)
            | ({"early_stopping_rounds": self._patience} if held_out else {})
        )
        # A callback costs a millisecond or more a tree. A short fit with time to spare need not be stopped.
        is_small = columns.size * head.width < _SHORT_FIT_VALUES
        is_short = is_small and budget.seconds > _AMPLE_SECONDS * design.duration
        callback = SimpleNamespace(after_iteration=lambda info: self._may_grow(info.iteration, budget))
        validation = None
        if held_out:
            # CatBoost's multi-label loss divides by the weights rounded down, so weights below 1 would make it 0.
            validation = catboost_pool(self._columns(held_out), held_out | {WEIGHT: 2**16 * held_out[WEIGHT]})
        self._model.fit(catboost_pool(columns, rows), eval_set=validation, callbacks=None if is_short else [callback])
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            self._model.save_model(f"{folder}/trees.json", format="json")
            forest = SymmetricForest.from_catboost(Path(folder, "trees.json"))
        train_losses = self._losses("learn")
        return _Boosted(forest, len(train_losses), train_losses, self._losses("validation"))

    def _losses(self, part: str) -> list[float]:
        # Its one metric is the loss, though it may write the loss's parameters otherwise.
        reported: list[float] = next(iter(self._model.get_evals_result().get(part, {}).values()), [])
        return [self._head.loss.from_catboost(each, self._head.width) for each in reported]

    def _predict(self, columns: np.ndarray) -> np.ndarray:
        return self._model.predict(columns, prediction_type="RawFormulaVal", thread_count=1)


def _weighted_rows(columns: np.ndarray, rows: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Leave out the rows of no weight, which would count towards a leaf's size, and uniform weights."""
    weights = rows[WEIGHT]
    if not (has_weight := weights > 0).any():
        raise TrainingFailed("too few rows have any weight")
    weights = weights[has_weight]
    return columns[has_weight], rows[TARGET][has_weight, 0], weights if np.ptp(weights) else None


def _binned(column: np.ndarray) -> np.ndarray:
    """Round a column to at most `_BINS` values, since scikit-learn's own binning is slow with weights."""
    levels = np.unique(column)
    if len(levels) > _BINS:
        levels = np.unique(np.quantile(column, np.linspace(0, 1, _BINS), method="nearest"))
    return levels[np.searchsorted((levels[:-1].astype(np.float64) + levels[1:]) / 2, column)]


class LeafwiseEstimator(TreesEstimator):
    def _boost(self, columns: np.ndarray, rows: Batch, held_out: Batch | None, seed: int, budget: Budget) -> _Boosted:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        if self._head.width > 1:
            raise TrainingFailed("leaf-wise trees serve two classes or one target, and no more")
        design, loss = self._design, self._head.loss
        is_classification = self._head.task.is_classification
        model = self._model = (HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor)(
            **loss.scikit_learn_options(),
            learning_rate=self._learning_rate,
            max_leaf_nodes=design.leaves,
            min_samples_leaf=int(np.clip(_MIN_LEAF_SHARE * self._columns.rows, 1, _MIN_LEAF_ROWS)),
            l2_regularization=max(design.penalty, loss.least_leaf_penalty(rows[TARGET])),
            max_features=design.column_fraction(columns.shape[1]),
            early_stopping=bool(held_out),
            n_iter_no_change=self._patience // 2,
            warm_start=True,
            random_state=seed % 2**32,
        )
        (columns, labels, weights), validation = _weighted_rows(columns, rows), {}
        if is_classification and not np.ptp(labels):
            raise TrainingFailed("all its rows are of one class")
        if not labels.any() and loss.activation == "exp":
            raise TrainingFailed("all its rows have a label of 0")
        if weights is not None:
            columns = np.column_stack([_binned(column) for column in columns.T])
        if held_out:
            names = "X_val", "y_val", "sample_weight_val"
            validation = dict(zip(names, _weighted_rows(self._columns(held_out), held_out), strict=True))
        # Its sums would depend on the count of threads.
        with threadpool_limits(1, "openmp"):
            for trees in (*range(_TREES_PER_EPOCH, self._trees, _TREES_BETWEEN_CHECKS), self._trees):
                model.set_params(max_iter=trees).fit(columns, labels, weights, **validation)
                if model.n_iter_ < trees or not self._may_grow(trees, budget):
                    break
        # Its scores start before the first tree, and are the negative loss.
        train_losses, held_out_losses = (
            [loss.from_scikit_learn(-float(each)) for each in scores[1:]]
            for scores in (model.train_score_, model.validation_score_)
        )
        self._kept = 1 + int(np.argmin(held_out_losses)) if held_out else model.n_iter_
        # It has no public way to read its trees.
        nodes = [tree.nodes for [tree] in model._predictors[: self._kept]]
        forest = LeafwiseForest.from_scikit_learn(nodes, model._baseline_prediction.item())
        return _Boosted(forest, model.n_iter_, train_losses, held_out_losses)

    def _predict(self, columns: np.ndarray) -> np.ndarray:
        model, is_classification = self._model, self._head.task.is_classification
        stages = model.staged_decision_function if is_classification else model.staged_predict
        with threadpool_limits(1, "openmp"):
            predicted = next(itertools.islice(stages(columns), self._kept - 1, None))
        return predicted if is_classification else self._head.loss.link(predicted)
