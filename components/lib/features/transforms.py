"""What encoders fit on a sample and apply in the graph: scales for numbers, and vocabularies for ids.

Square roots use float64: in float32 the last bit, which a tree may split on, depends on the position in the batch.
Vocabularies are constants, so that the exported graph has no table to initialise.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.frameworks import tf

_LARGEST = np.iinfo(np.int64).max


def soft_clip(scaled: tf.Tensor) -> tf.Tensor:
    """Leave ordinary values nearly alone, and squash outliers into [-3, 3]."""
    bounded = tf.cast(tf.clip_by_value(scaled, -1e4, 1e4), tf.float64)
    return tf.cast(bounded * tf.math.rsqrt(1 + tf.square(bounded / 3)), scaled.dtype)


def soft_unclip(clipped: tf.Tensor) -> tf.Tensor:
    """Undo `soft_clip` for values up to about 30, where it saturates."""
    wide = tf.cast(clipped, tf.float64)
    return tf.cast(wide * tf.math.rsqrt(tf.maximum(1 - tf.square(wide / 3), 0.01)), clipped.dtype)


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of the finite values, for each index of the last axis."""
    flat = values.reshape(-1, values.shape[-1]).astype(np.float64)
    finite = np.isfinite(flat)
    counts = np.maximum(finite.sum(axis=0), 1)
    mean = flat.sum(axis=0, where=finite) / counts
    deviation = np.sqrt(np.square(flat - mean).sum(axis=0, where=finite) / counts)
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)


def length_to_keep(lengths: np.ndarray, limit: int) -> int:
    """Keep every row whole, unless a few very long ones would make all the others mostly padding."""
    return int(np.clip(min(lengths.max(), 2 * np.quantile(lengths, 0.99)), 1, limit))


def keys_of(values: tf.Tensor) -> tf.Tensor:
    """Give each string or number a 64-bit key. A missing value has a key like any other."""
    if values.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(tf.strings.strip(values), _LARGEST)
    numbers = tf.cast(values, tf.float64)
    # NaN has many bit patterns, and zero has two.
    keys = tf.where(tf.equal(numbers, 0), tf.constant(0, tf.int64), tf.bitcast(numbers, tf.int64))
    return tf.where(tf.math.is_nan(numbers), tf.constant(-1, tf.int64), keys)


def value_counts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct numbers, and their counts. `np.unique` is slow where most of them repeat."""
    # Adding 0 makes one value of 0.0 and -0.0.
    distinct, counts = (each.to_numpy() for each in pa.array(values.ravel() + 0).value_counts().flatten())
    order = np.argsort(distinct)
    return distinct[order], counts[order]


def frequent(keys: np.ndarray, min_count: int, limit: int) -> np.ndarray:
    """Return up to `limit` keys that occur at least `min_count` times, most frequent first."""
    distinct, counts = value_counts(keys)
    order = np.argsort(-counts, kind="stable")[:limit]
    return distinct[order[counts[order] >= min_count]]


class Vocabularies:
    """One vocabulary per column, looked up in one operation. Ids count from 1; 0 is a rare or unseen value."""

    def __init__(self, known: Sequence[np.ndarray]) -> None:
        self.sizes = [len(keys) + 1 for keys in known]
        self._salts = np.random.RandomState(0).randint(_LARGEST, size=len(known), dtype=np.int64)
        salted = np.concatenate([*(keys ^ salt for keys, salt in zip(known, self._salts, strict=True)), [_LARGEST]])
        ids = np.concatenate([*(np.arange(1, size) for size in self.sizes), [0]])
        order = np.argsort(salted)
        self._keys, self._ids = salted[order], ids[order].astype(np.int32)

    def __call__(self, keys: tf.Tensor) -> tf.Tensor:
        """Look up keys [rows, columns]. A single vocabulary takes any number of columns."""
        salted = tf.bitwise.bitwise_xor(keys, self._salts)
        known = tf.constant(self._keys)
        positions = tf.reshape(tf.searchsorted(known, tf.reshape(salted, [-1])), tf.shape(salted))
        ids = tf.where(tf.equal(tf.gather(known, positions), salted), tf.gather(self._ids, positions), 0)
        return tf.ensure_shape(ids, keys.shape)
