"""Raw pictures, as files or as arrays, at the size that a network reads them."""

import functools

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_images import IMAGES_AT_ONCE, decode_resized

from .raw import raw_spec


class Pixels:
    """Makes float32 [rows, *shape] of a raw batch. A missing picture is all NaN."""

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
            places = tf.where(~tf.math.is_nan(image[..., 0]))
            present = tf.size(places) > 0

        def resized() -> tf.Tensor:
            if self._feature.encoded_image:
                return decode_resized(image, self._size, self._channels)
            last = tf.reduce_max(places, axis=0)
            return tf.image.resize(image[: last[0] + 1, : last[1] + 1], self._size, antialias=True)

        return tf.cond(present, resized, lambda: tf.fill(self.shape, np.nan))

    def _of_batch(self, raw: tf.Tensor) -> tf.Tensor:
        if not self._feature.encoded_image:
            raw = tf.cast(raw if len(self._feature.shape) == 3 else raw[..., None], tf.float32)
            if not self._feature.is_ragged:
                return raw if raw.shape[1:] == self.shape else tf.image.resize(raw, self._size, antialias=True)
            padded = tf.pad(raw, [[0, 0], [0, 0], [0, 0], [0, self._channels]], constant_values=np.nan)
            raw = padded[..., : self._channels]
        pixels = tf.map_fn(self._of_one, raw, fn_output_signature=tf.float32, parallel_iterations=IMAGES_AT_ONCE)
        return tf.ensure_shape(pixels, [None, *self.shape])


@functools.lru_cache(maxsize=8)
def pixels_for(feature: Feature, longest_side: int) -> Pixels:
    """Decoding is hundreds of small operations, which are too slow to trace twice."""
    return Pixels(feature, longest_side)
