"""The columns that trees split on: the features' own, target-encoded categories, and of a wide table a selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.features.transforms import value_counts
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, slices, take
from shapeline.components.lib.training.target_encoding import fit_target_encoding, look_up
from shapeline.components.lib.training.training_data import TrainingData

from .design import CATBOOST_DEFAULTS, TreeDesign

MAX_ROWS, MAX_VALUES = 1_000_000, 50_000_000
"""Trees are fitted on a uniform sample of larger data."""
_ROWS_PER_BATCH, _VALUES_PER_BATCH, _ROWS_TO_SAMPLE = 8192, 2 << 20, 2000
_MAX_OUTPUTS = 6
MIN_SELECTED, _ROWS_PER_SELECTED_COLUMN = 96, 50
_VALUES_FOR_SELECTION = 20_000_000
_SELECTION_TREES = {
    "iterations": 60,
    "depth": 5,
    "learning_rate": 0.25,
    "rsm": 0.5,
    "border_count": 16,
    "random_strength": 0,
    "thread_count": 1,
}


def catboost_pool(columns: np.ndarray, rows: Batch) -> Any:
    import catboost

    labels = rows[TARGET][:, 0] if rows[TARGET].shape[1:] == (1,) else rows[TARGET]
    return catboost.Pool(columns, labels, weight=rows[WEIGHT], thread_count=1)


def encoded_targets(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give centred [rows, outputs] to average: the targets, or flags for classes. Of many, those that vary most."""
    if targets.ndim == 1:
        targets = targets[:, None] == np.argsort(-np.bincount(targets), kind="stable")[:_MAX_OUTPUTS]
    targets = targets[:, np.argsort(-targets.var(axis=0), kind="stable")[:_MAX_OUTPUTS]]
    return targets - np.average(targets, axis=0, weights=weights)


def _category_ids(design: TreeDesign, prepared: Tensors) -> tf.Tensor:
    keys = [key for key in ("categories", "levels")[: 1 + design.levels] if key in prepared]
    none = tf.zeros([tf.shape(next(iter(prepared.values())))[0], 0], tf.int32)
    return tf.concat([none, *(tf.cast(prepared[key], tf.int32) for key in keys)], axis=1)


def exported_columns(
    design: TreeDesign, preprocessor: Preprocessor, state: Sequence[np.ndarray], prepared: Tensors
) -> tf.Tensor:
    """Give the columns of rows that a TreeColumns was not fitted on, from its state and in TensorFlow alone."""
    means, starts, selected = state
    encoded = look_up(_category_ids(design, prepared), means, starts)
    columns = tf.concat([preprocessor.columns(prepared), encoded], axis=1)
    return columns if len(selected) == columns.shape[1] else tf.gather(columns, selected, axis=1)


class TreeColumns:
    """The features' own columns and then their categories' target encodings, as float32 [rows, columns]."""

    STATE_SIZE = 3

    def __init__(self, design: TreeDesign, data: TrainingData) -> None:
        self._design, self._preprocessor, self._head = design, data.preprocessor, data.head
        self._rows_per_batch = int(np.clip(_VALUES_PER_BATCH // data.summary.values, 1, _ROWS_PER_BATCH))
        self.state: list[np.ndarray] = []
        # The train split decides these, and not a fold, so that every fit has the same learning rate.
        sample = data.prepared.train.sample(_ROWS_TO_SAMPLE)
        columns, ids = self._inputs(sample)
        means = ids.repeat(encoded_targets(sample[TARGET], sample[WEIGHT]).shape[1], axis=1)
        distinct = np.array([len(value_counts(column)[0]) for column in (*columns.T, *means.T)])
        self.max_rows = min(MAX_ROWS, MAX_VALUES // max(data.summary.values, len(distinct)))
        self.rows = min(data.summary.rows, self.max_rows)
        enough = round(max(MIN_SELECTED, self.rows // _ROWS_PER_SELECTED_COLUMN) * max(1, design.duration))
        self._is_wide = data.head.width == 1 and len(distinct) > 2 * enough
        self.distinct = np.sort(distinct)[-enough:] if self._is_wide else distinct
        """For each column that is selected, the most distinct values that it may have."""

    def _batches(self, rows: Batch) -> list[Batch]:
        return list(slices({key: rows[key] for key in self._preprocessor.specs}, self._rows_per_batch))

    def _inputs(self, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows' columns, and the category ids to target-encode."""
        batches = self._batches(rows)
        with tf.device("CPU:0"):
            columns = np.concatenate([self._preprocessor.columns(batch) for batch in batches])
            return columns, np.concatenate([_category_ids(self._design, batch) for batch in batches])

    def _select(self, columns: np.ndarray, rows: Batch, seed: int) -> np.ndarray:
        """Pick columns by their importance in a quick fit. Most of a wide table's are noise, which costs accuracy."""
        import catboost

        some = np.random.default_rng(seed).permutation(len(columns))[: _VALUES_FOR_SELECTION // columns.shape[1]]
        loss = self._head.loss.catboost_name(self._head.width)
        model = catboost.CatBoost(CATBOOST_DEFAULTS | _SELECTION_TREES | {"loss_function": loss, "random_seed": seed})
        # CatBoost copies an array unless it is in column-major order.
        by_column = columns.T.take(some, axis=1).T
        model.fit(catboost_pool(by_column, take({key: rows[key] for key in (TARGET, WEIGHT)}, some)))
        return np.sort(np.argsort(-model.get_feature_importance(thread_count=1), kind="stable")[: len(self.distinct)])

    def fit(self, rows: Batch, seed: int) -> np.ndarray:
        """Learn the state from these rows, and give their columns."""
        columns, ids = self._inputs(rows)
        table, starts, means = fit_target_encoding(ids, encoded_targets(rows[TARGET], rows[WEIGHT]), rows[WEIGHT], seed)
        columns = np.hstack([columns, means])
        selected = np.arange(columns.shape[1])
        if self._is_wide:
            selected = self._select(columns, rows, seed)
            columns = columns[:, selected]
        self.state = [table, starts, selected.astype(np.int32)]
        return columns

    def __call__(self, rows: Batch) -> np.ndarray:
        with tf.device("CPU:0"):
            parts = [exported_columns(self._design, self._preprocessor, self.state, b) for b in self._batches(rows)]
        return np.concatenate(parts)
