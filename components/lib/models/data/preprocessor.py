"""Raw features to prepared tensors. One set of TensorFlow operations serves training and the exported model."""

import math
from collections.abc import Sequence

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.encoders.embeddings import Embeddings
from shapeline.components.lib.encoders.networks import encoder_of
from shapeline.components.lib.models.features.blocks import Blocks
from shapeline.components.lib.models.features.raw import Tensors, raw_spec
from shapeline.components.lib.models.forms import FORMS, form_of
from shapeline.components.lib.models.forms.columns import ColumnForm
from shapeline.components.lib.models.forms.form import Form, Specs, TensorForm, UserInput

from .image_files import ImageFiles


def values_per_row(specs: Specs) -> int:
    return sum(math.prod(spec.shape[1:]) for spec in specs.values())


class Preprocessor:
    """The encoders of all features, fitted on a sample of the train split's raw batches.

    `known` is a folder to which an earlier step wrote its `embeddings`.
    """

    def __init__(
        self, features: Sequence[Feature], sample: Sequence[Tensors], image_size: int, known: Location | None = None
    ) -> None:
        self.features, self.image_files = features, ImageFiles(features, image_size)
        sample = [self.image_files.decoded(raw) for raw in sample]
        self.embeddings = Embeddings(features, lambda feature, values: encoder_of(feature).embed(values), known)
        embedded = self.embeddings.of_sample(sample)
        forms = {feature: form_of(feature) for feature in features}
        self.forms = tuple(form for form in FORMS if form in forms.values())
        self.column_encoders = [
            form([feature for feature in features if forms[feature] is form], sample)
            for form in self.forms
            if issubclass(form, ColumnForm)
        ]
        self.tensor_encoders: list[TensorForm] = []
        for feature, form in forms.items():
            if issubclass(form, TensorForm):
                key = f"{form.name}_{len(self.tensor_encoders)}"
                batches = [each[feature.name] for each in (embedded if feature.pretrained else sample)]
                self.tensor_encoders.append(form(feature, batches, key, image_size))
        self._encoders: list[Form] = [*self.tensor_encoders, *self.column_encoders]
        self.raw_keys = {feature.name: f"raw_{index}" for index, feature in enumerate(features)}
        """Where a learner that reads raw features finds each. A feature's own name could be any other key."""
        self.raw_specs = {feature.name: raw_spec(feature, self.raw_keys[feature.name]) for feature in features}
        self.embedded_specs = {
            name: tf.TensorSpec([None, each.shape[1]], name=f"{self.raw_keys[name]}_embedded")
            for name, each in embedded[0].items()
        }
        self._apart = self.embedded_specs | self.image_files.specs
        self._blocks = Blocks([feature for feature in features if feature.name not in self._apart])
        self._traced = tf.function(self._encode, autograph=False).get_concrete_function(self._blocks.specs, self._apart)
        outputs = self._traced.structured_outputs
        self.specs = {key: tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for key, tensor in outputs.items()}

    def prepare(self, raw: Tensors, embeddings: Tensors | None = None) -> dict[str, tf.Tensor]:
        """`embeddings` are those of the features that have a pretrained encoder, if the caller has them."""
        columns = self.image_files.decoded(raw)
        columns.update(embeddings or self.embeddings(raw))
        return self._traced(self._blocks.of(columns), {name: columns[name] for name in self._apart})

    def _encode(self, blocks: list[tf.Tensor], apart: Tensors) -> dict[str, tf.Tensor]:
        raw = self._blocks.by_name(blocks)
        raw.update(apart)
        return {key: tensor for encoder in self._encoders for key, tensor in encoder(raw).items()}

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Give float32 [rows, columns] of all that trees can split on."""
        blocks = [block for encoder in self._encoders if (block := encoder.columns(prepared)) is not None]
        return tf.concat(blocks, axis=1)

    def user_inputs(self) -> dict[str, UserInput]:
        """Give what a user's own model gets, by the feature's name."""
        encoders = {feature.name: encoder for encoder in self._encoders for feature in encoder.features}
        return {feature.name: encoders[feature.name].user_input(feature, self.specs) for feature in self.features}
