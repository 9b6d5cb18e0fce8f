"""The layers of the built-in networks that Keras lacks, or runs much more slowly on a CPU."""

import math
import random
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.features.time_steps import TimeSteps

Shape = tuple[int, ...]


class _FixedWidth(keras.layers.Layer):
    """A layer that returns [rows, width], and says so, which spares Keras a trace."""

    width: int

    def compute_output_shape(self, input_shape: Shape) -> tuple[None, int]:
        return None, self.width


class ColumnEmbedding(_FixedWidth):
    """An embedding for each id of each column, from one table. An id past its column's size counts as 0."""

    def __init__(self, sizes: Sequence[int], dimensions: int, deviation: float) -> None:
        super().__init__()
        self.width = len(sizes) * dimensions
        self._sizes = np.array(sizes, np.int32)
        self._offsets = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        self.table = self.add_weight((sum(sizes), dimensions), keras.initializers.RandomNormal(stddev=deviation))

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(ids, tf.int32)
        vectors = tf.gather(tf.convert_to_tensor(self.table), tf.where(ids < self._sizes, ids, 0) + self._offsets)
        return tf.reshape(vectors, [-1, self.width])


class PairInteractions(_FixedWidth):
    """The sum over all pairs of columns of their embeddings' products, as in a factorization machine (Rendle, 2010)."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.width = dimensions

    def call(self, embeddings: tf.Tensor) -> tf.Tensor:
        # A matrix product sums over the columns far more quickly than a reduction does.
        summing = tf.tile(tf.eye(self.width, dtype=embeddings.dtype), [embeddings.shape[1] // self.width, 1])
        return (tf.square(embeddings @ summing) - tf.square(embeddings) @ summing) / 2


class PiecewiseLinear(_FixedWidth):
    """Each rank as a row of ramps, one per quantile bin (Gorishniy et al., 2022), so that a layer can learn steps."""

    def __init__(self, quantile_counts: Sequence[int], bins: int) -> None:
        super().__init__(autocast=False)
        counts = np.clip(np.array(quantile_counts) - 1, 1, bins)
        self.width = int(counts.sum())
        self._columns = np.repeat(np.arange(len(counts)), counts)
        self._bin_counts = np.repeat(counts, counts).astype(np.float32)
        self._starts = np.concatenate([np.arange(count) for count in counts]).astype(np.float32) + 0.5
        self._scale = (2 / self._bin_counts**0.25).astype(np.float32)

    def call(self, ranks: tf.Tensor) -> tf.Tensor:
        repeated = tf.transpose(tf.gather(tf.transpose(ranks), self._columns))
        ramps = tf.maximum(tf.minimum(repeated * self._bin_counts - self._starts, 0.5), -0.5)
        return tf.cast(ramps * self._scale, self.compute_dtype)


class Periodic(_FixedWidth):
    """Each number as waves of learnt frequency and phase, mixed down to a few values (Gorishniy et al., 2022)."""

    def __init__(self, columns: int, waves: int, dimensions: int, frequency: float) -> None:
        super().__init__(dtype="float32")
        self.width = columns * dimensions
        self._frequency = 2 * math.pi * frequency
        self.frequencies = self.add_weight((columns * waves,), keras.initializers.RandomNormal(stddev=1))
        self.phases = self.add_weight((columns * waves,), keras.initializers.RandomUniform(-math.pi, math.pi))
        self.mix = self.add_weight((columns, waves, dimensions), keras.initializers.RandomNormal(stddev=waves**-0.5))

    def call(self, numbers: tf.Tensor) -> tf.Tensor:
        shape = [self.mix.shape[0], 1, self.mix.shape[1]]
        frequencies = tf.reshape(self.frequencies * self._frequency, shape)
        # A matrix product with a column of ones adds the phase; its gradient is far cheaper than a broadcast's.
        columns = tf.transpose(numbers)
        angles = tf.matmul(
            tf.stack([columns, tf.ones_like(columns)], 2), tf.concat([frequencies, tf.reshape(self.phases, shape)], 1)
        )
        return tf.reshape(tf.transpose(tf.matmul(tf.cos(angles), self.mix), [1, 0, 2]), [-1, self.width])


class InputGate(keras.layers.Layer):
    """A learnt scale for each input, which lets a network mute the useless ones quickly."""

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight((input_shape[-1],), "zeros")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs * (1 + 4 * self.scale)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class Dropout(keras.layers.Layer):
    """Dropout that draws each row's mask from a fixed pool, since fresh random bits cost more than a small matmul.

    On one core, the gradients of a 108-128-128-10 network on 256 rows take 0.31 ms with it, and 0.64 ms with Keras's.
    """

    _MASKS = 512

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate
        self._seed = random.getrandbits(30)
        self.seeds = keras.random.SeedGenerator(self._seed)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or not self._rate:
            return inputs
        width = inputs.shape[-1]
        masks = max(16, min(self._MASKS, (1 << 22) // width))
        kept = np.random.default_rng(self._seed).random((masks, width), np.float32) >= self._rate
        rows = keras.random.randint(tf.shape(inputs)[:1], 0, len(kept), seed=self.seeds)
        return inputs * tf.gather(tf.cast((kept / (1 - self._rate)).astype(np.float32), inputs.dtype), rows)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class SeriesPatches(keras.layers.Layer):
    """Cuts a series' values and first differences into patches of `stride` steps. Also returns their padding mask."""

    def __init__(self, steps: TimeSteps, stride: int) -> None:
        super().__init__(autocast=False)
        self._with_differences, self._stride = steps.with_differences, stride
        self._patches, self._width = math.ceil(steps.length / stride), 2 * steps.channels * stride

    def call(self, prepared: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        values, real = self._with_differences(prepared)
        padding = [[0, 0], [0, self._patches * self._stride - values.shape[1]], [0, 0]]
        values = tf.reshape(tf.pad(values, padding), [-1, self._patches, self._width])
        real = tf.reshape(tf.pad(real[:, :, None], padding), [-1, self._patches, self._stride])
        return tf.cast(values, self.compute_dtype), tf.cast(tf.reduce_max(real, 2, keepdims=True), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> tuple[tuple[None, int, int], ...]:
        return (None, self._patches, self._width), (None, self._patches, 1)


class MaskedPooling(keras.layers.Layer):
    """The mean and the maximum over a sequence's real steps, beside the log of their count."""

    def call(self, steps: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        weights = tf.cast(present, steps.dtype)[..., None]
        count = tf.reduce_sum(weights, axis=1)
        mean = tf.reduce_sum(steps * weights, axis=1) / tf.maximum(count, 1)
        largest = tf.reduce_max(steps + (weights - 1) * 1e4, axis=1) * tf.minimum(count, 1)
        return tf.concat([mean, largest, tf.math.log1p(count) / 2], axis=1)

    def compute_output_shape(self, steps_shape: Shape) -> tuple[None, int]:
        return None, 2 * steps_shape[-1] + 1
