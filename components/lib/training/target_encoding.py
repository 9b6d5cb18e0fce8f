"""Target encoding: a category as the mean label of its rows."""

import numpy as np

from shapeline.components.lib.core.frameworks import tf

_SMOOTHING_ROWS = 10
_FOLDS = 8
_MAX_OUTPUTS = 6
MIN_ROWS_OF_A_CROSS = 2
"""A combination of values that only one row has is not stored, since the model would then hold that row."""


def encoded_targets(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give centred [rows, outputs] to average: the targets, or flags for classes. Of many, those that vary most."""
    if targets.ndim == 1:
        targets = targets[:, None] == np.argsort(-np.bincount(targets), kind="stable")[:_MAX_OUTPUTS]
    targets = targets[:, np.argsort(-targets.var(axis=0), kind="stable")[:_MAX_OUTPUTS]]
    return targets - np.average(targets, axis=0, weights=weights)


def out_of_fold_means(
    ids: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int, smoothing_rows: int, min_rows: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Give float32 [ids, outputs] of the centred labels' means, and [rows, outputs] of them without each row's fold.

    A mean is shrunk as if it had `smoothing_rows` average rows more. That of fewer than `min_rows` rows is 0.
    """
    size = int(ids.max()) + 1
    cells = np.random.default_rng(seed).permutation(len(ids)) % _FOLDS * size + ids

    def sums(values: np.ndarray | None) -> np.ndarray:
        """Give [folds + 1, ids]: the sums without each fold, and then of all rows."""
        by_fold = np.bincount(cells, values, (_FOLDS + 1) * size).reshape(-1, size)
        return by_fold.sum(axis=0) - by_fold

    scales = (sums(None) >= min_rows) / (sums(weights) + smoothing_rows)
    means = np.stack([(sums(weights * column) * scales).astype(np.float32) for column in labels.T], axis=-1)
    return means[-1], means.reshape(-1, labels.shape[1])[cells]


def fit_target_encoding(ids: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """Encode a category as the mean label of its rows, so that one split can separate many categories.

    Give the table, where each column of ids starts in it, and these rows' own columns. Those are encoded out of fold,
    or their labels would leak into the trees.
    """
    tables = [np.zeros((0, labels.shape[1]), np.float32)]
    out_of_fold = np.empty((*ids.shape, labels.shape[1]), np.float32)
    for index, column in enumerate(ids.T):
        table, out_of_fold[:, index] = out_of_fold_means(column, labels, weights, seed, _SMOOTHING_ROWS)
        tables.append(np.pad(table, [(0, 1), (0, 0)]))  # The last entry is for unseen ids.
    starts = np.cumsum([len(each) for each in tables], dtype=np.int32)
    return np.concatenate(tables), starts, out_of_fold.reshape(len(ids), -1)


def look_up(ids: tf.Tensor, table: np.ndarray, starts: np.ndarray) -> tf.Tensor:
    indices = tf.minimum(ids + starts[:-1], starts[1:] - 1)
    return tf.reshape(tf.gather(table, indices), [tf.shape(ids)[0], (len(starts) - 1) * table.shape[1]])
