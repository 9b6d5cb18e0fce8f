"""Images, as arrays of pixels or as image files."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_images import PARALLEL_IMAGES, decode_resized
from shapeline.components.lib.records.tf_parser import TensorColumns

from .encoder import Modality, TensorEncoder, UserInput
from .raw import Specs, Tensors, raw_spec
from .transforms import moments

_SAMPLE_BATCHES, _SAMPLE_ROWS_PER_BATCH = 32, 128


class ImageResizer:
    """Decodes and resizes a raw batch to float32 [rows, *shape]. A missing image is all NaN."""

    def __init__(self, feature: Feature, longest_side: int) -> None:
        self._feature = feature
        height, width, channels = (*feature.shape, 1)[:3]
        self._channels = (1 if channels in (1, 2) else 3) if feature.encoded_image else channels or 3
        if height is None or width is None:
            height = width = longest_side
        factor = min(1.0, longest_side / max(height, width))
        self._size = [max(1, round(height * factor)), max(1, round(width * factor))]
        self.shape = [*self._size, self._channels]
        self._traced = tf.function(self._of_batch, input_signature=[raw_spec(feature)], autograph=False)

    def __call__(self, raw: tf.Tensor) -> tf.Tensor:
        return self._traced(raw)

    def _of_one(self, image: tf.Tensor) -> tf.Tensor:
        """Decode or unpad one image, and resize it."""
        if self._feature.encoded_image:
            present = tf.strings.length(image) > 0
        else:
            positions = tf.where(~tf.math.is_nan(image[..., 0]))
            present = tf.size(positions) > 0

        def resized() -> tf.Tensor:
            if self._feature.encoded_image:
                return decode_resized(image, self._size, self._channels)
            last = tf.reduce_max(positions, axis=0)
            return tf.image.resize(image[: last[0] + 1, : last[1] + 1], self._size, antialias=True)

        return tf.cond(present, resized, lambda: tf.fill(self.shape, np.nan))

    def _of_batch(self, raw: tf.Tensor) -> tf.Tensor:
        if not self._feature.encoded_image:
            raw = tf.cast(raw if len(self._feature.shape) == 3 else raw[..., None], tf.float32)
            if not self._feature.is_ragged:
                return raw if raw.shape[1:] == self.shape else tf.image.resize(raw, self._size, antialias=True)
            padded = tf.pad(raw, [[0, 0], [0, 0], [0, 0], [0, self._channels]], constant_values=np.nan)
            raw = padded[..., : self._channels]
        pixels = tf.map_fn(self._of_one, raw, fn_output_signature=tf.float32, parallel_iterations=PARALLEL_IMAGES)
        return tf.ensure_shape(pixels, [None, *self.shape])


# Decoding is hundreds of small operations, which are too slow to trace twice.
_resizer_for = functools.lru_cache(maxsize=8)(ImageResizer)


class ImageEncoder(TensorEncoder):
    modality = Modality.IMAGE

    @staticmethod
    def accepts(feature: Feature) -> bool:
        has_pixels = feature.encoded_image or not feature.is_textual
        return feature.kind == "image" and len(feature.shape) in (2, 3) and has_pixels

    def fit(self, sample: Sequence[tf.Tensor]) -> None:
        self._resizer = _resizer_for(self.feature, self.image_size)
        height, width, _ = self._resizer.shape
        self.note = f"{height}x{width} pixels, standardised"
        batches = sample[:: math.ceil(len(sample) / _SAMPLE_BATCHES)]
        self._mean, self._deviation = moments(
            np.concatenate([self._resized(raw[:_SAMPLE_ROWS_PER_BATCH]) for raw in batches])
        )

    def _resized(self, raw: tf.Tensor) -> tf.Tensor:
        # ImageFiles has already decoded and resized files.
        return raw if self.feature.encoded_image else self._resizer(raw)

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        scaled = tf.clip_by_value((self._resized(raw) - self._mean) / self._deviation, -100, 100)
        return tf.cast(tf.where(tf.math.is_nan(scaled), 0.0, scaled), tf.float16)

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        return replace(super().user_input(feature, specs), pixel_moments=(self._mean, self._deviation))


class ImageFiles:
    """Decodes image files before the rest of preprocessing, so that a sample holds only their resized pixels.

    A pretrained encoder decodes its own.
    """

    def __init__(self, features: Sequence[Feature], image_size: int) -> None:
        files = [each for each in features if each.encoded_image and not each.pretrained and ImageEncoder.accepts(each)]
        self._resizers = {feature.name: _resizer_for(feature, image_size) for feature in files}
        self.specs = {name: tf.TensorSpec([None, *resizer.shape]) for name, resizer in self._resizers.items()}
        self.decoded_features = [
            Feature(name=each.name, dtype="float32", shape=tuple(self._resizers[each.name].shape), kind="image")
            if each in files
            else each
            for each in features
        ]
        """All of the features, as `decoded` gives them."""

    def decoded(self, raw: Tensors) -> TensorColumns:
        """Return a raw batch with pixels in place of those files that are not decoded yet."""
        columns = TensorColumns(raw)
        for name, resizer in self._resizers.items():
            if columns[name].dtype == tf.string:
                columns[name] = resizer(columns[name])
        return columns
