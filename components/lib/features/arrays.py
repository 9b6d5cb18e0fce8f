"""Arrays of numbers that are not columns of a table: series of varying length, long vectors, and embeddings."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf

from .encoder import Modality, TensorEncoder, UserInput, is_numeric, value_count
from .raw import Specs, Tensors
from .time_steps import TimeSteps, summary_statistics
from .transforms import length_to_keep, moments, soft_clip

_MAX_WIDTH_AS_NUMBERS = 32
_MAX_COLUMNS = 1024
_MAX_STEPS = 16_384


def _resized(values: tf.Tensor, axis: int, size: int) -> tf.Tensor:
    """Give an axis a fixed size. Shorter rows are padded with NaN, and longer ones average neighbouring steps."""
    order = [0, axis, *(other for other in range(1, len(values.shape)) if other != axis)]
    steps = tf.transpose(values, order)
    is_present = ~tf.math.is_nan(steps)
    rows, positions = tf.shape(steps, tf.int64)[0], tf.range(tf.shape(steps, tf.int64)[1])
    is_real = tf.reduce_any(is_present, axis=list(range(2, len(values.shape))))
    lengths = tf.reduce_max(tf.cast(is_real, tf.int64) * (positions + 1), axis=1, keepdims=True)
    targets = tf.minimum(positions * size // tf.maximum(lengths, size), size - 1) + size * tf.range(rows)[:, None]
    totals = tf.math.unsorted_segment_sum(tf.where(is_present, steps, tf.zeros_like(steps)), targets, rows * size)
    counts = tf.math.unsorted_segment_sum(tf.cast(is_present, steps.dtype), targets, rows * size)
    means = tf.reshape(totals / counts, [rows, size, *tf.unstack(tf.shape(steps, tf.int64))[2:]])
    return tf.transpose(means, np.argsort(order))


def _extents(present: np.ndarray, axis: int) -> np.ndarray:
    """Find where each row's values end along an axis."""
    along = present.any(axis=tuple(other for other in range(1, present.ndim) if other != axis))
    return (along * np.arange(1, along.shape[1] + 1)).max(axis=1, initial=0)


class SeriesEncoder(TensorEncoder):
    """Prepared as [steps, values per step]. A step of all zeros is padding, and no other is."""

    modality = Modality.SERIES

    @staticmethod
    def accepts(feature: Feature) -> bool:
        return is_numeric(feature) and feature.is_ragged

    def fit(self, sample: Sequence[tf.Tensor]) -> None:
        present = [~np.isnan(raw) for raw in sample]
        self._sizes = [
            size or length_to_keep(np.concatenate([_extents(each, axis) for each in present]), _MAX_STEPS)
            for axis, size in enumerate(self.feature.shape, 1)
        ]
        longest = max(max(raw.shape[1:]) for raw in sample)
        if longest > max(_MAX_STEPS, *self._sizes):
            progress.warn(
                f"{self.feature.name!r} has rows of up to {longest:,} steps. Models read {max(self._sizes):,}: "
                "in a longer row, neighbouring steps are averaged."
            )
        self.note = f"standardised; zero-padded or averaged down to {self._sizes[0]:,} steps"
        values = np.concatenate([self._as_steps(raw) for raw in sample])
        self._mean, self._deviation = moments(values)
        scaled_by = (each.reshape(self._sizes[1:]) for each in (self._mean, self._deviation))
        self.steps = TimeSteps.fit(self.feature.shape, values.reshape(-1, *self._sizes), *scaled_by)

    def _as_steps(self, raw: tf.Tensor) -> tf.Tensor:
        for axis, size in enumerate(self._sizes, 1):
            if raw.shape[axis] != size:
                raw = _resized(raw, axis, size)
        return tf.reshape(raw, [-1, self._sizes[0], math.prod(self._sizes[1:])])

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        scaled = tf.cast((self._as_steps(raw) - self._mean) / self._deviation, tf.float32)
        return tf.where(tf.math.is_nan(scaled), 0.0, tf.where(tf.equal(scaled, 0), 1e-4, soft_clip(scaled)))

    def columns(self, prepared: Tensors) -> tf.Tensor:
        assert self.steps
        return summary_statistics(*self.steps(prepared[self.key]))[:, :_MAX_COLUMNS]

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        return replace(super().user_input(feature, specs), fitted_axes=(0, 1) if None in feature.shape[1:] else (0,))


class VectorEncoder(TensorEncoder):
    modality = Modality.VECTOR
    note = "standardised; missing is 0"

    @staticmethod
    def accepts(feature: Feature) -> bool:
        count = value_count(feature)
        if not is_numeric(feature) or count is None or count == 1:
            return False
        return count > _MAX_WIDTH_AS_NUMBERS or len(feature.shape) > 1 or feature.kind != "number"

    def fit(self, sample: Sequence[tf.Tensor]) -> None:
        values = np.concatenate(sample)
        self._mean, self._deviation = moments(values)
        self.steps = TimeSteps.fit(self.feature.shape, values, self._mean, self._deviation)

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        scaled = tf.cast((raw - self._mean) / self._deviation, tf.float32)
        return tf.where(tf.math.is_nan(scaled), 0.0, soft_clip(scaled))

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Return all values, or the means of neighbouring steps if there are too many."""
        shape = prepared[self.key].shape[1:]
        count = math.prod(shape)
        values = tf.reshape(prepared[self.key], [-1, count])
        if count <= _MAX_COLUMNS:
            return values
        by_channel = np.moveaxis(np.arange(count).reshape(shape), self.steps.axis if self.steps else -1, -1)
        columns = np.argsort(by_channel.ravel()) * _MAX_COLUMNS // count
        totals = tf.transpose(tf.math.unsorted_segment_sum(tf.transpose(values), columns, _MAX_COLUMNS))
        return totals / np.bincount(columns).astype(np.float32)


class EmbeddingEncoder(VectorEncoder):
    """Text or images that a pretrained encoder has embedded. The Preprocessor passes the embeddings as raw values."""

    modality = Modality.EMBEDDING

    @staticmethod
    def accepts(feature: Feature) -> bool:
        return feature.pretrained is not None

    def fit(self, sample: Sequence[tf.Tensor]) -> None:
        assert self.feature.pretrained
        self.note = f"by {self.feature.pretrained.name}; {VectorEncoder.note}"
        self._mean, deviation = moments(np.concatenate(sample))
        # A unit that hardly fired in the sample must not be magnified.
        self._deviation = np.maximum(deviation, np.median(deviation))
