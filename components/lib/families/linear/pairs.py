"""A flag for each pair of values in two columns, which lets a linear model learn every interaction of two."""

import itertools
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.encoder import ID_BITS
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.features.transforms import Vocabularies, frequent
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch
from shapeline.components.lib.training.screening import z_score
from shapeline.components.lib.training.target_encoding import MIN_ROWS_OF_A_CROSS, encoded_targets

from .feature_maps import FeatureMap

_MAX_COLUMNS = 24
_IDS = 1 << ID_BITS


class PairsMap(FeatureMap):
    """Pairs the categories and codes that say most about the label alone. A column paired with itself stands alone."""

    is_sparse, state_size = True, 2

    def __init__(self, preprocessor: Preprocessor, id_columns: int, max_columns: int) -> None:
        self.keys, self._ids, self._max_columns = preprocessor.id_keys, preprocessor.ids, max_columns
        paired = min(id_columns, _MAX_COLUMNS)
        self.values_per_row = paired * (paired + 1) // 2

    def _codes(self, ids: tf.Tensor, pairs: np.ndarray) -> tf.Tensor:
        """Give int64 [rows, pairs]."""
        by_column = tf.cast(tf.transpose(ids), tf.int64)
        first, second = (tf.gather(by_column, columns) for columns in pairs.T)
        return tf.transpose((np.arange(len(pairs))[:, None] * _IDS + first) * _IDS + second)

    def fit(self, rows: Batch) -> None:
        ids = self._ids(self.tensors(rows)).numpy()
        targets = encoded_targets(rows[TARGET], rows[WEIGHT]).T * rows[WEIGHT]
        strongest = np.argsort([-z_score(column, targets) for column in ids.T], kind="stable")[:_MAX_COLUMNS]
        pairs = np.array(list(itertools.combinations_with_replacement(sorted(strongest), 2)), np.int32)
        self.restore([pairs, frequent(self._codes(ids, pairs).numpy(), MIN_ROWS_OF_A_CROSS, self._max_columns)])

    def restore(self, state: Sequence[np.ndarray]) -> None:
        self.state, (self._pairs, known) = state, state
        self.width, self._vocabulary = len(known) + 1, Vocabularies([known])

    def __call__(self, tensors: Tensors) -> tf.SparseTensor:
        ids = self._vocabulary(self._codes(self._ids(tensors), self._pairs))
        known = tf.where(ids > 0)
        indices = tf.stack([known[:, 0], tf.cast(tf.gather_nd(ids, known), tf.int64)], axis=1)
        values = tf.fill(tf.shape(known)[:1], len(self._pairs) ** -0.5)
        return tf.SparseTensor(indices, values, tf.stack([tf.shape(ids, tf.int64)[0], self.width]))
