"""Symmetric trees, fitted by CatBoost."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.forests import SymmetricForest
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch

from .design import CATBOOST_DEFAULTS, border_count
from .estimator import Boosted, TreesEstimator
from .library_rows import catboost_pool

_SHORT_FIT_VALUES, _AMPLE_SECONDS = 10_000_000, 15


class SymmetricEstimator(TreesEstimator):
    def _boost(self, columns: np.ndarray, rows: Batch, held_out: Batch | None, seed: int, budget: Budget) -> Boosted:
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
        kept, grown = len(forest.leaves), len(self._reported("learn"))
        if not held_out:
            return Boosted(forest, kept, grown, [], [])
        return Boosted(forest, kept, grown, self._losses("learn", rows), self._losses("validation", held_out))

    def _reported(self, part: str) -> list[float]:
        # Its one metric is the loss, though it may write the loss's parameters otherwise.
        return next(iter(self._model.get_evals_result().get(part, {}).values()), [])

    def _losses(self, part: str, rows: Batch) -> list[float]:
        head = self._head
        omitted = float(head.loss.omitted_terms(rows[TARGET]) @ rows[WEIGHT] / (rows[WEIGHT].sum(dtype=float) or 1))
        losses = [head.loss.from_catboost(each, head.width) + omitted for each in self._reported(part)]
        return self._lowest_per_epoch([head.loss_scale * each for each in losses])

    def _predict(self, columns: np.ndarray) -> np.ndarray:
        return self._model.predict(columns, prediction_type="RawFormulaVal", thread_count=1)
