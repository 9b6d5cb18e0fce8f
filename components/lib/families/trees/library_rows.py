"""Rows as the libraries of trees need them."""

from typing import Any

import numpy as np

from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, join, take


def catboost_pool(columns: np.ndarray, rows: Batch) -> Any:
    import catboost

    labels = rows[TARGET][:, 0] if rows[TARGET].shape[1:] == (1,) else rows[TARGET]
    return catboost.Pool(columns, labels, weight=rows[WEIGHT], thread_count=1)


def with_every_class(head: Head, rows: Batch) -> Batch:
    """Add a row of almost no weight for each class that the rows lack, or CatBoost would give it no logit."""
    if rows[TARGET].ndim > 1:  # Only class indices have one axis.
        return rows
    absent = np.setdiff1d(range(head.width), rows[TARGET])
    copies = take(rows, np.zeros(len(absent), int))
    return join([rows, copies | {TARGET: absent.astype(np.int32), WEIGHT: np.full(len(absent), 1e-6, np.float32)}])
