"""A quick fit on a sample of the rows, whose importances and residuals choose the columns of the real one."""

import numpy as np

from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, take
from shapeline.components.lib.training.target_encoding import encoded_targets

from .design import CATBOOST_DEFAULTS
from .library_rows import catboost_pool, with_every_class

_TREES = {
    "iterations": 60,
    "depth": 5,
    "learning_rate": 0.25,
    "rsm": 0.5,
    "border_count": 16,
    "random_strength": 0,
    "thread_count": 1,
}


class QuickFit:
    def __init__(self, head: Head, columns: np.ndarray, rows: Batch, sample: np.ndarray, seed: int) -> None:
        import catboost

        self._head, self._size = head, len(sample)
        self._rows = with_every_class(
            head, take({key: rows[key] for key in (TARGET, WEIGHT)}, sample) | {"row": sample}
        )
        options = {"loss_function": head.loss.catboost_name(head.width), "random_seed": seed}
        options["l2_leaf_reg"] = max(3.0, head.loss.least_leaf_penalty(self._rows[TARGET]))
        # CatBoost copies an array unless it is in column-major order.
        self._pool = catboost_pool(columns.T.take(self._rows["row"], axis=1).T, self._rows)
        self._model = catboost.CatBoost(CATBOOST_DEFAULTS | _TREES | options).fit(self._pool)

    def importances(self) -> np.ndarray:
        return self._model.get_feature_importance(thread_count=1)

    def targets(self) -> np.ndarray:
        """Give float32 [outputs, sample], centred and weighted."""
        return self._for_screening(self._rows[TARGET])

    def residuals(self) -> np.ndarray:
        """Give the loss's gradient in the same form."""
        logits = self._model.predict(self._pool, prediction_type="RawFormulaVal", thread_count=1)
        logits = logits.reshape(-1, self._head.width)
        return self._for_screening(self._head.loss.row_losses_and_gradient(logits, self._rows[TARGET])[1])

    def _for_screening(self, values: np.ndarray) -> np.ndarray:
        weights = self._rows[WEIGHT]
        return np.ascontiguousarray((encoded_targets(values, weights).T * weights)[:, : self._size], np.float32)
