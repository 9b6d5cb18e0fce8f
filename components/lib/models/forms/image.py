"""Pictures, as arrays of pixels or as image files."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.models.features.pixels import pixels_for
from shapeline.components.lib.models.features.scaling import moments
from shapeline.components.lib.models.towers.design import Design
from shapeline.components.lib.models.towers.layers import ConvolveAndPool, Dropout

from .form import Changes, Read, Scale, Specs, TensorForm, UserInput

_BATCHES_MEASURED, _ROWS_MEASURED = 32, 128


class Image(TensorForm):
    name = "image"
    rows_to_see = 360_000
    usual_values = 784
    is_slow = True

    @staticmethod
    def accepts(feature: Feature) -> bool:
        has_pixels = feature.encoded_image or not feature.is_textual
        return feature.kind == "image" and len(feature.shape) in (2, 3) and has_pixels

    def fit(self, sample: Sequence[tf.Tensor]) -> None:
        self._pixels = pixels_for(self.feature, self.image_size)
        height, width, _ = self._pixels.shape
        self.note = f"{height}x{width} pixels, standardised"
        batches = sample[:: math.ceil(len(sample) / _BATCHES_MEASURED)]
        self._mean, self._deviation = moments(np.concatenate([self._sized(raw[:_ROWS_MEASURED]) for raw in batches]))

    def _sized(self, raw: tf.Tensor) -> tf.Tensor:
        # Files reach it decoded.
        return raw if self.feature.encoded_image else self._pixels(raw)

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        scaled = tf.clip_by_value((self._sized(raw) - self._mean) / self._deviation, -100, 100)
        return tf.cast(tf.where(tf.math.is_nan(scaled), 0.0, scaled), tf.float16)

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        return replace(super().user_input(feature, specs), pixel_moments=(self._mean, self._deviation))

    def tower(self, design: Design, read: Read) -> list[keras.KerasTensor]:
        image, block = read(self.key), 0
        # Large pictures get blocks beyond the design's, so that what is flattened stays small.
        while min(image.shape[1:3]) >= 2 and (block < design.convolutions or max(image.shape[1:3]) > 8):
            image = ConvolveAndPool(min(design.filters * 2**block, 256))(image)
            block += 1
        return [Dropout(design.dropout)(keras.layers.Flatten()(image))]

    @classmethod
    def first_design(cls, scale: Scale) -> Design:
        return Design(width=128, depth=1, dropout=0.3, learning_rate=5e-3, weight_decay=0.1)

    @classmethod
    def alternatives(cls, scale: Scale) -> list[Changes]:
        return [{"convolutions": 3}, {"width": 256, "dropout": 0.4}]

    @classmethod
    def design_name(cls, design: Design) -> str:
        return f"conv{design.convolutions}x{design.filters}"

    @classmethod
    def largest_batch(cls, scale: Scale) -> int:
        return 64

    @classmethod
    def iterations(cls, scale: Scale) -> int:
        return 2 if scale.is_small else 1
