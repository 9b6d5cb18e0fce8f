"""Target encoding: a category as the mean label of its rows."""

import numpy as np

from shapeline.components.lib.core.frameworks import tf

_SMOOTHING_ROWS = 10
"""A category's mean is shrunk towards the overall mean as if it had this many average rows more."""
_FOLDS = 8


def _means(ids: np.ndarray, labels: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Give float32 [size, outputs]: the mean labels of each id."""
    flat, each_weight = ids.ravel(), np.repeat(weights, ids.shape[1])
    sums = [np.bincount(flat, each_weight * np.repeat(column, ids.shape[1]), size) for column in labels.T]
    totals = np.bincount(flat, each_weight, size) + _SMOOTHING_ROWS
    return (np.stack(sums, axis=1) / totals[:, None]).astype(np.float32)


def fit_target_encoding(ids: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """Encode a category as the mean label of its rows, so that one split can separate many categories.

    Give the table, where each column of ids starts in it, and these rows' own columns. Those are encoded out of fold,
    or their labels would leak into the trees.
    """
    sizes = ids.max(axis=0, initial=0) + 2  # The last entry is for unseen ids.
    starts = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    indices, folds = ids + starts[:-1], np.random.default_rng(seed).permutation(len(ids)) % _FOLDS
    out_of_fold = np.empty((*ids.shape, labels.shape[1]), np.float32)
    for fold in range(_FOLDS):
        is_train = folds != fold
        means = _means(indices[is_train], labels[is_train], weights[is_train], starts[-1])
        out_of_fold[~is_train] = means[indices[~is_train]]
    return _means(indices, labels, weights, starts[-1]), starts, out_of_fold.reshape(len(ids), -1)


def look_up(ids: tf.Tensor, table: np.ndarray, starts: np.ndarray) -> tf.Tensor:
    indices = tf.minimum(ids + starts[:-1], starts[1:] - 1)
    return tf.reshape(tf.gather(table, indices), [tf.shape(ids)[0], (len(starts) - 1) * table.shape[1]])
