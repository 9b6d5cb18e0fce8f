"""An array of numbers viewed as a time series, and summary statistics of its channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shapeline.components.lib.core.contract import Shape
from shapeline.components.lib.core.frameworks import tf

from .transforms import moments, soft_unclip

_MAX_SAMPLE_ROWS = 2000
_ROUNDING = 1e7


def _time_axis(declared: Shape, sizes: Sequence[int]) -> int:
    """Take the axis that varies in length, or else the first, unless another is over twice as long."""
    axes = [axis for axis, size in enumerate(declared) if size is None] or list(range(len(sizes)))
    longest = max(axes, key=lambda axis: sizes[axis])
    return longest if sizes[longest] > 2 * sizes[axes[0]] else axes[0]


@dataclass(frozen=True)
class TimeSteps:
    """Turns a prepared tensor into [rows, steps, channels], with one scale for all the steps of a channel.

    A prepared tensor has a scale for each index of its last axis, which distorts a series that runs along that axis.
    """

    sizes: tuple[int, ...]
    axis: int
    scale: np.ndarray
    offset: np.ndarray
    difference_deviation: np.ndarray
    """The standard deviation of each channel's first differences."""

    @classmethod
    def fit(cls, declared: Shape, sample: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> Self:
        """Take raw rows, and the mean and standard deviation that standardise them, which broadcast to one row."""
        sizes = sample.shape[1:]
        axis = _time_axis(declared, sizes)

        def as_steps(rows: np.ndarray) -> np.ndarray:
            return np.moveaxis(rows, axis + 1, 1).reshape(len(rows), sizes[axis], -1)

        steps = as_steps(sample[:: math.ceil(len(sample) / _MAX_SAMPLE_ROWS)])
        centre, spread = moments(steps)
        scaled = (np.where(np.isfinite(steps), steps, np.nan) - centre) / spread
        difference_deviation = np.maximum(moments(np.diff(scaled, axis=1))[1], 0.01)
        mean, deviation = (as_steps(np.broadcast_to(each, (1, *sizes))) for each in (mean, deviation))
        arrays = deviation / spread, (mean - centre) / spread, difference_deviation
        return cls(sizes, axis, *(each.astype(np.float32) for each in arrays))

    @property
    def length(self) -> int:
        return self.sizes[self.axis]

    @property
    def channels(self) -> int:
        return math.prod(self.sizes) // self.length

    def __call__(self, prepared: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the steps and a mask of the values that are present. A prepared 0 is padding or a missing value."""
        others = [axis + 1 for axis in range(len(self.sizes)) if axis != self.axis]
        ordered = tf.transpose(tf.reshape(prepared, [-1, *self.sizes]), [0, self.axis + 1, *others])
        ordered = tf.reshape(ordered, [-1, self.length, self.channels])
        return soft_unclip(ordered) * self.scale + self.offset, tf.not_equal(ordered, 0)

    def with_differences(self, prepared: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the channels followed by their first differences, and a mask that is 1 at each real step."""
        steps, present = self(prepared)
        real = tf.cast(present, tf.float32)
        differences = (steps[:, 1:] - steps[:, :-1]) * real[:, 1:] * real[:, :-1] / self.difference_deviation
        return tf.concat([steps * real, tf.pad(differences, [[0, 0], [1, 0], [0, 0]])], 2), tf.reduce_max(real, axis=2)


def summary_statistics(steps: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """Return the count of real steps, and each channel's mean, spread, extremes, ends, trend and mean change."""
    steps, real = tf.cast(steps, tf.float64), tf.cast(present, tf.float64)

    def mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(tf.reduce_sum(values * weights, axis=1), tf.reduce_sum(weights, axis=1))

    level, position, count = mean(steps, real), tf.cumsum(real, axis=1), tf.reduce_sum(real, axis=1, keepdims=True)
    centred = (steps - level[:, None]) * real
    parts = [
        tf.reduce_sum(tf.reduce_max(real, axis=2), axis=1, keepdims=True),
        level,
        tf.sqrt(mean(tf.square(centred), real)),
        level + tf.reduce_min(centred, axis=1),
        level + tf.reduce_max(centred, axis=1),
        mean(steps, real * tf.cast(tf.equal(position, 1), tf.float64)),
        mean(steps, real * tf.cast(tf.equal(position, count), tf.float64)),
        mean(centred * tf.math.divide_no_nan(position, count), real),
        mean(tf.abs(steps[:, 1:] - steps[:, :-1]), real[:, 1:] * real[:, :-1]),
    ]
    # The order of a sum depends on the batch, and a tree would split on the rounding error.
    return tf.cast(tf.round(tf.concat(parts, axis=1) * _ROUNDING) / _ROUNDING, tf.float32)
