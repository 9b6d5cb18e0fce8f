"""The columns that trees split on: the features' own, target-encoded categories, and those that a design generates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.features.transforms import value_counts
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, slices, take
from shapeline.components.lib.training.target_encoding import encoded_targets, fit_target_encoding, look_up
from shapeline.components.lib.training.training_data import TrainingData

from .arithmetic import NO_PAIRS, combine, select_pairs
from .crosses import CrossTable, select_crosses
from .design import TreeDesign
from .quick_fit import QuickFit

MAX_ROWS, MAX_VALUES = 1_000_000, 50_000_000
"""Trees are fitted on a uniform sample of larger data."""
_ROWS_PER_BATCH, _VALUES_PER_BATCH, _ROWS_TO_SAMPLE = 8192, 2 << 20, 2000
MIN_SELECTED, _ROWS_PER_SELECTED_COLUMN = 96, 50
_VALUES_FOR_SELECTION = 20_000_000
_TARGETS_FOR_SCREENING, _VALUES_FOR_SCREENING = 100_000, 5_000_000
_TYPICAL_CROSSES, _TYPICAL_PAIRS = 32, 12
"""What a design's generated columns are taken to add to the cost of a tree."""


def _encoded_ids(design: TreeDesign, preprocessor: Preprocessor, prepared: Tensors) -> tf.Tensor:
    return preprocessor.ids(prepared) if design.levels else preprocessor.category_ids(prepared)


def _pair_columns(pairs: np.ndarray, preprocessor: Preprocessor, prepared: Tensors) -> tf.Tensor:
    operations, first, second = pairs.T.tolist()
    return combine(operations, preprocessor.numbers(prepared, first), preprocessor.numbers(prepared, second))


class FittedColumns(NamedTuple):
    means: np.ndarray
    starts: np.ndarray
    """These two are the categories' target encoding."""
    selected: np.ndarray
    """Among the features' own columns and then the encoded ones. Only a wide table loses any."""
    pairs: np.ndarray
    crosses: CrossTable

    @classmethod
    def from_arrays(cls, arrays: Sequence[np.ndarray]) -> tuple[Self, Sequence[np.ndarray]]:
        """Take it from the start of a list, and give the rest of the list too."""
        means, starts, selected, pairs, *rest = arrays
        size = len(CrossTable._fields)
        return cls(means, starts, selected, pairs, CrossTable(*rest[:size])), rest[size:]

    def arrays(self) -> list[np.ndarray]:
        return [self.means, self.starts, self.selected, self.pairs, *self.crosses]

    def of_new_rows(self, design: TreeDesign, preprocessor: Preprocessor, prepared: Tensors) -> tf.Tensor:
        """Give the columns of rows that it was not fitted on, in TensorFlow alone."""
        encoded = look_up(_encoded_ids(design, preprocessor, prepared), self.means, self.starts)
        columns = tf.concat([preprocessor.columns(prepared), encoded], axis=1)
        parts = [columns if len(self.selected) == columns.shape[1] else tf.gather(columns, self.selected, axis=1)]
        if len(self.pairs):
            parts.append(_pair_columns(self.pairs, preprocessor, prepared))
        if len(self.crosses.columns):
            parts.append(self.crosses.look_up(preprocessor.ids(prepared)))
        return tf.concat(parts, axis=1)


class TreeColumns:
    """Fits a design's columns to some rows, and then gives those of any rows as float32 [rows, columns]."""

    fitted: FittedColumns

    def __init__(self, design: TreeDesign, data: TrainingData) -> None:
        self._design, self._preprocessor, self._head = design, data.preprocessor, data.head
        self._rows_per_batch = int(np.clip(_VALUES_PER_BATCH // data.summary.values, 1, _ROWS_PER_BATCH))
        self._numbers = list(range(data.summary.number_columns))
        # A design may be replayed on data that has nothing to combine.
        self._has_pairs = design.arithmetic and data.summary.number_columns > 1
        self._has_crosses = design.crosses and data.summary.id_columns > 0
        # The train split decides these, and not a fold, so that every fit has the same learning rate.
        sample = data.prepared.train.sample(_ROWS_TO_SAMPLE)
        columns, ids = self._computed(self._preprocessor.columns, sample), self._computed(self._ids, sample)
        means = ids.repeat(encoded_targets(sample[TARGET], sample[WEIGHT]).shape[1], axis=1)
        distinct = np.array([len(value_counts(column)[0]) for column in (*columns.T, *means.T)])
        generated = _TYPICAL_PAIRS * self._has_pairs + _TYPICAL_CROSSES * self._has_crosses
        self.max_rows = min(MAX_ROWS, MAX_VALUES // (max(data.summary.values, len(distinct)) + generated))
        self.rows = min(data.summary.rows, self.max_rows)
        self._to_select = round(max(MIN_SELECTED, self.rows // _ROWS_PER_SELECTED_COLUMN) * max(1, design.duration))
        self._is_wide = data.head.width == 1 and len(distinct) > 2 * self._to_select
        selected = np.sort(distinct)[-self._to_select :] if self._is_wide else distinct
        self.distinct = np.append(selected, np.full(generated, len(columns)))
        """For each column, the most distinct values that it may have."""

    def _ids(self, prepared: Tensors) -> tf.Tensor:
        return _encoded_ids(self._design, self._preprocessor, prepared)

    def _computed(self, compute: Callable[[Tensors], tf.Tensor], rows: Batch) -> np.ndarray:
        batches = slices({key: rows[key] for key in self._preprocessor.specs}, self._rows_per_batch)
        with tf.device("CPU:0"):
            return np.concatenate([compute(batch) for batch in batches])

    def fit(self, rows: Batch, seed: int) -> np.ndarray:
        """Fit to these rows, and give their columns."""
        preprocessor, labels, weights = self._preprocessor, encoded_targets(rows[TARGET], rows[WEIGHT]), rows[WEIGHT]
        means, starts, encoded = fit_target_encoding(self._computed(self._ids, rows), labels, weights, seed)
        columns = np.hstack([self._computed(preprocessor.columns, rows), encoded])
        shuffled = np.random.default_rng(seed).permutation(len(columns))

        selected = np.arange(columns.shape[1], dtype=np.int32)
        if self._is_wide:
            # Most of a wide table's columns are noise, which costs accuracy.
            quick = QuickFit(self._head, columns, rows, shuffled[: _VALUES_FOR_SELECTION // len(selected)], seed)
            selected = np.sort(selected[np.argsort(-quick.importances(), kind="stable")[: self._to_select]])
            columns = columns[:, selected]

        parts, pairs, crosses, ids = [columns], NO_PAIRS, [], np.zeros((len(columns), 0), np.int32)
        if self._has_pairs or self._has_crosses:
            sample = shuffled[: min(_TARGETS_FOR_SCREENING // labels.shape[1], _VALUES_FOR_SCREENING // len(selected))]
            quick = QuickFit(self._head, columns, rows, sample, seed)
            targets, residuals = quick.targets(), quick.residuals()
            if self._has_pairs:
                numbers = self._computed(lambda batch: preprocessor.numbers(batch, self._numbers), take(rows, sample))
                pairs = select_pairs(numbers, targets, residuals)
                parts.append(self._computed(lambda batch: _pair_columns(pairs, preprocessor, batch), rows))
            if self._has_crosses:
                ids = self._computed(preprocessor.ids, rows)
                crosses = select_crosses(ids[sample], targets, residuals)
        table, crossed = CrossTable.fit(crosses, ids, labels, weights, seed)
        self.fitted = FittedColumns(means, starts, selected, pairs, table)
        return np.hstack([*parts, crossed])

    def __call__(self, rows: Batch) -> np.ndarray:
        return self._computed(lambda batch: self.fitted.of_new_rows(self._design, self._preprocessor, batch), rows)
