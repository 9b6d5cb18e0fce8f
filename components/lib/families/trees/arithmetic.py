"""Sums, differences, products and ratios of two numbers, which trees could only approach by a staircase of splits."""

import itertools

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.training.screening import forward_selection, z_score

_MAX_OPERANDS, _MAX_PAIRS = 16, 24
_MIN_Z = 2.0
_BINS, _ROWS_FOR_BINS = 16, 500
_MIN_BINS = 4
_LARGEST = 1e30
_OPERATIONS = (
    (np.add, tf.add),
    (np.subtract, tf.subtract),
    (np.multiply, tf.multiply),
    (lambda a, b: np.divide(a, b, out=np.zeros_like(a), where=b != 0), tf.math.divide_no_nan),
)

NO_PAIRS = np.zeros((0, 3), np.int32)


def _bins(values: np.ndarray) -> np.ndarray:
    """Give each value's quantile bin. The rows are in a random order."""
    ordered = np.sort(values[:_ROWS_FOR_BINS])
    return np.searchsorted(ordered[np.arange(1, _BINS) * len(ordered) // _BINS], values)


def select_pairs(numbers: np.ndarray, targets: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Give int32 [pairs, 3], each an operation and two columns of `numbers`, in the order of the operations."""
    columns = np.ascontiguousarray(numbers.T)
    varied = [index for index, column in enumerate(columns) if len(np.unique(column[:_ROWS_FOR_BINS])) > _MIN_BINS]
    operands = sorted(varied, key=lambda index: -z_score(_bins(columns[index]), targets))[:_MAX_OPERANDS]

    def groups_of(pair: tuple[int, int, int]) -> np.ndarray:
        operation, first, second = pair
        with np.errstate(over="ignore"):
            return _bins(_OPERATIONS[operation][0](columns[first], columns[second]))

    pairs = [(operation, *two) for operation in range(len(_OPERATIONS)) for two in itertools.combinations(operands, 2)]
    scores = {pair: z_score(groups_of(pair), residuals) for pair in pairs}
    chosen = forward_selection(scores, groups_of, residuals, _MAX_PAIRS, _MIN_Z)
    return np.array(sorted(chosen), np.int32).reshape(-1, 3)


def combine(operations: list[int], first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Turn two float64 [rows, pairs] into float32 [rows, pairs]. The operations are sorted."""
    counts = np.bincount(operations, minlength=len(_OPERATIONS)).tolist()
    operands = zip(_OPERATIONS, tf.split(first, counts, axis=1), tf.split(second, counts, axis=1), strict=True)
    results = tf.concat([operation(left, right) for (_, operation), left, right in operands], axis=1)
    return tf.cast(tf.clip_by_value(results, -_LARGEST, _LARGEST), tf.float32)
