"""How each kind of feature becomes a tensor, in TensorFlow operations that training and the SavedModel share."""

from shapeline.components.lib.core.contract import Feature, format_shape
from shapeline.components.lib.core.errors import ModelError

from .arrays import EmbeddingEncoder, SeriesEncoder, VectorEncoder
from .categories import CategoryEncoder
from .encoder import FeatureEncoder
from .image import ImageEncoder
from .numbers import NumberEncoder
from .tokens import TokenEncoder

ENCODERS: list[type[FeatureEncoder]] = [
    EmbeddingEncoder,
    ImageEncoder,
    TokenEncoder,
    SeriesEncoder,
    VectorEncoder,
    NumberEncoder,
    CategoryEncoder,
]
"""A feature gets the first that accepts it."""


def encoder_class_for(feature: Feature) -> type[FeatureEncoder]:
    found = next((each for each in ENCODERS if each.accepts(feature)), None)
    if found is None or 0 in feature.shape:
        pixels = "pixels of shape [height, width] or [height, width, channels]"
        raise ModelError(
            f"Feature {feature.name!r} cannot be read as kind {feature.kind}.",
            expected=pixels if feature.kind == "image" else "numbers",
            found=f"{feature.dtype} of shape {format_shape(feature.shape)}",
            fix=f"declare its shape, or another kind, under features.{feature.name}",
        )
    return found
