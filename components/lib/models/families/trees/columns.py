"""The columns that trees split on, and which of a wide table's are worth their time."""

from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.base.row_store import TARGET, WEIGHT, Batch, slices, take
from shapeline.components.lib.models.data.preprocessor import Preprocessor
from shapeline.components.lib.models.data.training_data import TrainingData
from shapeline.components.lib.models.features.raw import Tensors
from shapeline.components.lib.models.features.vocabulary import value_counts

from .catboost_inputs import CATBOOST, loss_name, pool
from .design import TreeDesign
from .label_means import fit_means, label_columns, look_up

MOST_ROWS, MOST_VALUES = 1_000_000, 50_000_000
"""Of more rows, or of more values as prepared or as columns, trees get a uniform sample."""
_ROWS_AT_ONCE, _VALUES_AT_ONCE, _ROWS_TO_SURVEY = 8192, 2 << 20, 2000
_FEWEST_KEPT, _ROWS_FOR_A_KEPT_COLUMN = 96, 50
_VALUES_TO_SCREEN = 20_000_000
_SCREENING = {
    "iterations": 60,
    "depth": 5,
    "learning_rate": 0.25,
    "rsm": 0.5,
    "border_count": 16,
    "random_strength": 0,
    "thread_count": 1,
}


def _ids(design: TreeDesign, prepared: Tensors) -> tf.Tensor:
    keys = [key for key in ("categories", "levels")[: 1 + design.levels] if key in prepared]
    none = tf.zeros([tf.shape(next(iter(prepared.values())))[0], 0], tf.int32)
    return tf.concat([none, *(tf.cast(prepared[key], tf.int32) for key in keys)], axis=1)


def exported_columns(
    design: TreeDesign, preprocessor: Preprocessor, state: Sequence[np.ndarray], prepared: Tensors
) -> tf.Tensor:
    """Give the columns of rows that a TreeColumns was not fitted on, from its state and in TensorFlow alone."""
    means, starts, kept = state
    columns = tf.concat([preprocessor.columns(prepared), look_up(_ids(design, prepared), means, starts)], axis=1)
    return columns if len(kept) == columns.shape[1] else tf.gather(columns, kept, axis=1)


class TreeColumns:
    """The features' own columns and then their categories' mean labels, as float32 [rows, columns]."""

    STATE_SIZE = 3

    def __init__(self, design: TreeDesign, data: TrainingData) -> None:
        self._design, self._preprocessor, self._head = design, data.preprocessor, data.head
        self._rows_at_once = int(np.clip(_VALUES_AT_ONCE // data.scale.values, 1, _ROWS_AT_ONCE))
        self.state: list[np.ndarray] = []
        # The train split decides these, and not a fold, so that every fit has the same learning rate.
        surveyed = data.prepared.train.sample(_ROWS_TO_SURVEY)
        columns, ids = self._inputs(surveyed)
        means = ids.repeat(label_columns(surveyed[TARGET], surveyed[WEIGHT]).shape[1], axis=1)
        distinct = np.array([len(value_counts(column)[0]) for column in (*columns.T, *means.T)])
        self.most_rows = min(MOST_ROWS, MOST_VALUES // max(data.scale.values, len(distinct)))
        self.rows = min(data.scale.rows, self.most_rows)
        enough = round(max(_FEWEST_KEPT, self.rows // _ROWS_FOR_A_KEPT_COLUMN) * max(1, design.duration))
        self._is_wide = data.head.width == 1 and len(distinct) > 2 * enough
        self.distinct = np.sort(distinct)[-enough:] if self._is_wide else distinct
        """For each column that is kept, the most distinct values that it may have."""

    def _parts(self, rows: Batch) -> list[Batch]:
        return list(slices({key: rows[key] for key in self._preprocessor.specs}, self._rows_at_once))

    def _inputs(self, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows' columns, and the ids that get the mean of their labels."""
        parts = self._parts(rows)
        with tf.device("CPU:0"):
            columns = np.concatenate([self._preprocessor.columns(part) for part in parts])
            return columns, np.concatenate([_ids(self._design, part) for part in parts])

    def _most_useful(self, columns: np.ndarray, rows: Batch, seed: int) -> np.ndarray:
        """Ask a few coarse trees. Most columns of a wide table are noise, which costs later trees time and accuracy."""
        import catboost

        some = np.random.default_rng(seed).permutation(len(columns))[: _VALUES_TO_SCREEN // columns.shape[1]]
        model = catboost.CatBoost(CATBOOST | _SCREENING | {"loss_function": loss_name(self._head), "random_seed": seed})
        # CatBoost copies all but columns that lie one after another.
        by_column = columns.T.take(some, axis=1).T
        model.fit(pool(by_column, take({key: rows[key] for key in (TARGET, WEIGHT)}, some)))
        return np.sort(np.argsort(-model.get_feature_importance(thread_count=1), kind="stable")[: len(self.distinct)])

    def fit(self, rows: Batch, seed: int) -> np.ndarray:
        """Learn the state from these rows, and give their columns."""
        columns, ids = self._inputs(rows)
        table, starts, means = fit_means(ids, label_columns(rows[TARGET], rows[WEIGHT]), rows[WEIGHT], seed)
        columns = np.hstack([columns, means])
        kept = np.arange(columns.shape[1])
        if self._is_wide:
            kept = self._most_useful(columns, rows, seed)
            columns = columns[:, kept]
        self.state = [table, starts, kept.astype(np.int32)]
        return columns

    def __call__(self, rows: Batch) -> np.ndarray:
        with tf.device("CPU:0"):
            parts = [exported_columns(self._design, self._preprocessor, self.state, part) for part in self._parts(rows)]
        return np.concatenate(parts)
