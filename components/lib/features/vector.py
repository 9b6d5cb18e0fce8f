"""Arrays of a fixed shape that are too large to be columns of a table, and pretrained embeddings."""

import math
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf

from .encoder import Modality, TensorEncoder, is_numeric, value_count
from .raw import Tensors
from .scaling import moments, soft_clip
from .time_steps import TimeSteps

_MAX_WIDTH_AS_NUMBERS = 32
_MAX_COLUMNS = 1024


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
        """Return all values, or evenly spaced ones if there are too many."""
        count = math.prod(prepared[self.key].shape[1:])
        positions = np.linspace(0, count - 1, min(count, _MAX_COLUMNS)).round().astype(np.int32)
        return tf.gather(tf.reshape(prepared[self.key], [-1, count]), positions, axis=1)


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
