"""Decoding image files ahead of the rest of preprocessing, so that what is kept of a photo is its few pixels."""

from collections.abc import Sequence

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.features.pixels import pixels_for
from shapeline.components.lib.models.features.raw import Tensors
from shapeline.components.lib.models.forms import form_of
from shapeline.components.lib.models.forms.image import Image
from shapeline.components.lib.records.tf_columns import Columns


class ImageFiles:
    """The features that are image files, but for those that a pretrained encoder reads in its own way."""

    def __init__(self, features: Sequence[Feature], image_size: int) -> None:
        files = [feature for feature in features if feature.encoded_image and form_of(feature) is Image]
        self._pixels = {feature.name: pixels_for(feature, image_size) for feature in files}
        self.specs = {name: tf.TensorSpec([None, *pixels.shape]) for name, pixels in self._pixels.items()}
        self.decoded_features = [
            Feature(name=each.name, dtype="float32", shape=tuple(self._pixels[each.name].shape), kind="image")
            if each in files
            else each
            for each in features
        ]
        """All of the features, as `decoded` gives them."""

    def decoded(self, raw: Tensors) -> Columns:
        """Give a raw batch with pixels in place of those files that are not decoded yet."""
        columns = Columns(raw)
        for name, pixels in self._pixels.items():
            if columns[name].dtype == tf.string:
                columns[name] = pixels(columns[name])
        return columns
