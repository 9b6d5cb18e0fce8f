"""A series as thousands of columns: how often, how strongly and where it resembles each of many random kernels.

The pooling is that of MultiRocket (Tan et al., 2022), and the competition within groups of kernels is Hydra's (Dempster
et al., 2023). Kernels come in branches, each with one dilation and a few channels of the series or its differences.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.features.time_steps import TimeSteps
from shapeline.components.lib.training.row_store import Batch, size_of

from .feature_maps import FeatureMap

BRANCHES = 24
GROUP = 8
"""How many kernels compete at each step."""
COLUMNS_PER_KERNEL = 5
_MAX_CHANNELS = 12
_SAMPLE_ROWS = 32
_MARGIN = 1e-3
"""Keeps rounding from deciding what passes a threshold or wins, where outputs tie exactly, as on a flat stretch."""


@dataclass(frozen=True)
class KernelPlan:
    groups: int
    """In each branch."""
    taps: int
    stride: int
    """The kernels are placed on every so many steps."""
    centred: float
    """The share of kernels that sum to 0, and so see shape alone. The others also see the level."""
    cache_values: int
    """How many computed values are cached for later folds."""


def _random_kernels(steps: TimeSteps, plan: KernelPlan, random: np.random.Generator) -> list[np.ndarray]:
    """Return each branch's dilation, its channels, and its kernels as [taps * channels, kernels]."""
    widest = max(1, (steps.length - 1) / (plan.taps - 1))
    dilations = np.repeat(np.geomspace(1, widest, BRANCHES // 2), 2).astype(np.int32)
    width, count = min(steps.channels, _MAX_CHANNELS), plan.groups * GROUP
    channels = np.stack([random.permutation(steps.channels)[:width] for _ in range(BRANCHES)])
    channels[1::2] += steps.channels
    kernels = random.normal(size=(BRANCHES, plan.taps, width, count))
    # A group's kernels are at intervals of `groups`, and must be alike to compete fairly.
    is_centred = np.tile(random.random((BRANCHES, 1, 1, plan.groups)) < plan.centred, GROUP)
    kernels -= kernels.mean(axis=1, keepdims=True) * is_centred
    used = (2 ** random.uniform(0, np.log2(width + 1), (BRANCHES, 1, 1, count))).astype(int)
    kernels *= random.random((BRANCHES, 1, width, count)).argsort(axis=2) < used
    kernels = kernels.reshape(BRANCHES, -1, count)
    kernels /= np.abs(kernels).sum(axis=1, keepdims=True)
    return [dilations, channels.astype(np.int32), kernels.astype(np.float32)]


class RandomKernels(FeatureMap):
    """It is fitted once, with no labels, so that all folds share each row's columns."""

    state_size = 4

    def __init__(
        self, key: str, steps: TimeSteps, plan: KernelPlan, seed: Sequence[int], sample: Callable[[], Batch]
    ) -> None:
        self.keys, self._steps, self._plan, self._seed, self._sample = [key], steps, plan, seed, sample
        self.width = self.values_per_row = BRANCHES * plan.groups * GROUP * COLUMNS_PER_KERNEL
        self._cache: dict[bytes, np.ndarray] = {}

    def _inputs(self, prepared: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the channels and their differences, with a last step of zeros, and the mask of real positions."""
        values, real = self._steps.with_differences(prepared)
        return tf.pad(values, [[0, 0], [0, 1], [0, 0]]), real[:, :: self._plan.stride]

    def _convolution(self, state: Sequence[np.ndarray]) -> Callable[[tf.Tensor], tf.Tensor]:
        """Make the function from one row's inputs to [branches, positions, kernels]."""
        dilations, channels, kernels = map(tf.constant, state[:3])
        length, taps = self._steps.length, self._plan.taps
        positions = tf.range(0, length, self._plan.stride)
        read = positions[:, None] + dilations[:, None, None] * (tf.range(taps) - taps // 2)
        read = tf.where((read >= 0) & (read < length), read, length) + (length + 1) * tf.range(BRANCHES)[:, None, None]

        def convolve(values: tf.Tensor) -> tf.Tensor:
            by_branch = tf.transpose(tf.gather(tf.transpose(values), channels), [0, 2, 1])
            patches = tf.gather(tf.reshape(by_branch, [-1, channels.shape[1]]), read)
            return tf.matmul(tf.reshape(patches, [BRANCHES, -1, kernels.shape[1]]), kernels)

        return convolve

    def fit(self, rows: Batch) -> None:
        if self.state:
            return
        random, sample = np.random.default_rng(self._seed), self._sample()[self.keys[0]]
        state = _random_kernels(self._steps, self._plan, random)
        convolve, count = self._convolution(state), state[2].shape[2]
        values, real = self._inputs(tf.constant(sample[random.permutation(len(sample))[:_SAMPLE_ROWS]]))
        # A kernel's threshold is its output at a random real step, which makes it a random quantile.
        thresholds = np.zeros((BRANCHES, count), np.float32)
        usable = np.flatnonzero(real.numpy().any(axis=1))
        source = random.integers(max(1, len(usable)), size=thresholds.shape)
        for index, row in enumerate(usable):
            branches, kernels = np.nonzero(source == index)
            outputs, positions = convolve(values[row]).numpy(), random.choice(np.flatnonzero(real[row]), len(kernels))
            thresholds[branches, kernels] = outputs[branches, positions, kernels] + _MARGIN
        self.restore([*state, thresholds])
        spec = {self.keys[0]: tf.TensorSpec([None, *sample.shape[1:]])}
        self._traced = tf.function(self.__call__, autograph=False).get_concrete_function(spec)

    def __call__(self, tensors: Tensors) -> tf.Tensor:
        convolve, thresholds = self._convolution(self.state), tf.constant(self.state[3][:, None])

        def pool(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            outputs, real = convolve(row[0]), row[1][None, None]
            # Products with these give the mean over real steps, and that mean weighted by the position in the row.
            evenly = tf.math.divide_no_nan(real, tf.reduce_sum(real))
            by_position = evenly * (tf.cumsum(evenly, axis=2) - 0.5)
            share, position = tf.split(
                tf.concat([evenly, by_position], 1) @ tf.cast(outputs > thresholds, tf.float32), 2, 1
            )
            excess = evenly @ tf.nn.relu(outputs - thresholds)
            largest = tf.tile(tf.reduce_max(tf.reshape(outputs, [-1, GROUP, self._plan.groups]), axis=1), [1, GROUP])
            won = tf.cast(outputs >= tf.maximum(tf.reshape(largest, tf.shape(outputs)), _MARGIN), tf.float32)
            columns = [share, position / (share + 0.01), excess / (share + 0.01)]
            return tf.concat([*columns, tf.sqrt(evenly @ won), tf.sqrt(evenly @ (won * outputs))], axis=1)

        # A row at a time: the outputs of a whole batch would not fit in memory, and those of one row suit the cache.
        inputs = self._inputs(tensors[self.keys[0]])
        pooled = tf.map_fn(pool, inputs, fn_output_signature=tf.float32, parallel_iterations=1)
        return tf.reshape(pooled, [-1, self.width])

    def transform(self, rows: Batch) -> np.ndarray:
        series = rows[self.keys[0]]
        digests = [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in series]
        new = [index for index in range(size_of(rows)) if digests[index] not in self._cache]
        computed = self._traced({self.keys[0]: tf.constant(series[new])}).numpy() if new else ()
        found = {digests[index]: columns for index, columns in zip(new, computed, strict=True)}
        if len(self._cache) * self.width < self._plan.cache_values:
            self._cache |= found
        return np.stack([found[each] if each in found else self._cache[each] for each in digests])
