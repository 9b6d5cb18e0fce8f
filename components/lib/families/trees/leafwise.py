"""Leaf-wise trees, fitted by XGBoost. Their errors differ from those of symmetric ones."""

from typing import Any

import numpy as np

from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.forests import LeafwiseForest
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, size_of

from .estimator import TREES_PER_EPOCH, Boosted, TreesEstimator

_MIN_LEAF_SHARE, _MIN_LEAF_ROWS = 0.05, 15
_MIN_LEAF_HESSIAN = 0.1
"""For classes, where a row's Hessian is at most a quarter, and tiny once the row is predicted well."""
_MIN_VALUES_FOR_A_GPU = 2_000_000
"""On fewer, starting each split's kernels takes longer than a core takes to find it."""


class LeafwiseEstimator(TreesEstimator):
    def _matrix(self, columns: np.ndarray, rows: Batch, like: Any = None) -> Any:
        import xgboost

        start = np.tile(self._head.prior_logits(), (size_of(rows), 1))
        # A Hessian then counts rows, whatever the scale of the weights.
        weights = rows[WEIGHT] / (rows[WEIGHT].mean() or 1)
        return xgboost.QuantileDMatrix(columns, rows[TARGET], weight=weights, base_margin=start, ref=like, nthread=1)

    def _options(self, columns: np.ndarray, rows: Batch, seed: int) -> dict[str, object]:
        design, head = self._design, self._head
        leaf_rows = np.clip(_MIN_LEAF_SHARE * self._columns.rows, 1, _MIN_LEAF_ROWS)
        return head.loss.xgboost_options(head.width) | {
            "grow_policy": "lossguide",
            "max_depth": 0,
            "max_leaves": design.leaves,
            "learning_rate": self._learning_rate,
            "min_child_weight": _MIN_LEAF_HESSIAN if head.task.is_classification else leaf_rows,
            "subsample": 1 if head.task.is_classification else 0.8,
            "reg_lambda": design.penalty,
            "colsample_bynode": design.column_fraction(columns.shape[1]),
            # The rows' own base margins take its place, and it must be valid for every loss.
            "base_score": 0.5,
            "seed": seed % 2**31,
            # Its sums would depend on the count of threads.
            "nthread": 1,
            "device": self._gpu if self._gpu and columns.size >= _MIN_VALUES_FOR_A_GPU else "cpu",
        }

    def _boost(self, columns: np.ndarray, rows: Batch, held_out: Batch | None, seed: int, budget: Budget) -> Boosted:
        import xgboost

        train = self._matrix(columns, rows)
        validation: Any = self._matrix(self._columns(held_out), held_out, train) if held_out else None
        booster = xgboost.Booster(self._options(columns, rows, seed), [train, validation] if held_out else [train])

        def loss(matrix: Any, rows: Batch) -> float:
            # It keeps the logits of the matrices that it was made with, so this adds only the newest trees.
            logits = booster.predict(matrix, output_margin=True, validate_features=False, strict_shape=True)
            return self._head.mean_loss(logits, rows)

        train_losses, held_out_losses, kept = [], [], 0
        for grown in range(1, self._trees + 1):
            booster.update(train, grown - 1)
            if held_out:
                held_out_losses.append(loss(validation, held_out))
                if (grown - 1) % TREES_PER_EPOCH == 0:
                    train_losses.append(loss(train, rows))
            kept = 1 + int(np.argmin(held_out_losses)) if held_out else grown
            if grown - kept >= self._patience // 2 or not self._may_grow(grown, budget):
                break
        self._booster = booster[:kept]
        forest = LeafwiseForest.from_xgboost(bytes(self._booster.save_raw("json")), self._head.prior_logits())
        return Boosted(forest, kept, grown, train_losses, self._lowest_per_epoch(held_out_losses))

    def _predict(self, columns: np.ndarray) -> np.ndarray:
        start = np.tile(self._head.prior_logits(), (len(columns), 1))
        self._booster.set_param({"device": "cpu", "nthread": 1})
        return self._booster.inplace_predict(columns, predict_type="margin", base_margin=start)
