"""Scaling values, and choosing the length that sequences are padded to.

Square roots use float64: in float32 the last bit, which a tree may split on, depends on the position in the batch.
"""

import numpy as np

from shapeline.components.lib.core.frameworks import tf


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
