"""Raw features to prepared tensors. One set of TensorFlow operations serves training and the exported model."""

import math
from collections.abc import Sequence

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.pretrained.backbones import encoder_of, warn_of_cut_texts
from shapeline.components.lib.pretrained.cache import EmbeddingCache

from . import ENCODERS, encoder_class_for
from .encoder import DataSummary, FeatureEncoder, Modality, TableEncoder, TensorEncoder, UserInput
from .image import ImageFiles
from .numbers import NumberEncoder
from .raw import PackedInputs, Specs, Tensors, raw_spec


def values_per_row(specs: Specs) -> int:
    return sum(math.prod(spec.shape[1:]) for spec in specs.values())


class Preprocessor:
    """The encoders of all features, fitted on a sample of the train split's raw batches.

    `embedding_cache` is a folder to which an earlier step wrote its `embeddings`.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        sample: Sequence[Tensors],
        image_size: int,
        embedding_cache: Location | None = None,
    ) -> None:
        self.features, self.image_files = features, ImageFiles(features, image_size)
        sample = [self.image_files.decoded(raw) for raw in sample]
        self.embeddings = EmbeddingCache(
            features, lambda feature, values: encoder_of(feature).embed(values), embedding_cache
        )
        embedded = self.embeddings.of_sample(sample)
        for feature in self.embeddings.features:
            warn_of_cut_texts(feature, [raw[feature.name] for raw in sample])
        classes = {feature: encoder_class_for(feature) for feature in features}
        self.table_encoders = [
            cls([feature for feature in features if classes[feature] is cls], sample)
            for cls in ENCODERS
            if issubclass(cls, TableEncoder) and cls in classes.values()
        ]
        self.tensor_encoders: list[TensorEncoder] = []
        for feature, cls in classes.items():
            if issubclass(cls, TensorEncoder):
                key = f"{cls.modality}_{len(self.tensor_encoders)}"
                batches = [each[feature.name] for each in (embedded if feature.pretrained else sample)]
                self.tensor_encoders.append(cls(feature, batches, key, image_size))
        self._encoders: list[FeatureEncoder] = [*self.tensor_encoders, *self.table_encoders]
        self.modalities = tuple(each for each in Modality if any(cls.modality is each for cls in classes.values()))
        self.raw_keys = {feature.name: f"raw_{index}" for index, feature in enumerate(features)}
        """Where a learner that reads raw features finds each. A feature's own name could be any other key."""
        self.raw_specs = {feature.name: raw_spec(feature, self.raw_keys[feature.name]) for feature in features}
        self.embedded_specs = {
            name: tf.TensorSpec([None, each.shape[1]], name=f"{self.raw_keys[name]}_embedded")
            for name, each in embedded[0].items()
        }
        self._unpacked_specs = self.embedded_specs | self.image_files.specs
        self._packed = PackedInputs([feature for feature in features if feature.name not in self._unpacked_specs])
        self._traced = tf.function(self._encode, autograph=False).get_concrete_function(
            self._packed.specs, self._unpacked_specs
        )
        outputs = self._traced.structured_outputs
        self.specs = {key: tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for key, tensor in outputs.items()}
        self.id_keys = [key for key in ("categories", "levels") if key in self.specs]

    def prepare(self, raw: Tensors, embeddings: Tensors | None = None) -> dict[str, tf.Tensor]:
        """`embeddings` are those of the features that have a pretrained encoder, if the caller has them."""
        columns = self.image_files.decoded(raw)
        columns.update(embeddings or self.embeddings(raw))
        return self._traced(self._packed.pack(columns), {name: columns[name] for name in self._unpacked_specs})

    def _encode(self, packed: list[tf.Tensor], unpacked: Tensors) -> dict[str, tf.Tensor]:
        raw = self._packed.unpack(packed)
        raw.update(unpacked)
        return {key: tensor for encoder in self._encoders for key, tensor in encoder(raw).items()}

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Return float32 [rows, columns] of all that trees can split on."""
        parts = [part for encoder in self._encoders if (part := encoder.columns(prepared)) is not None]
        return tf.concat(parts, axis=1)

    def category_ids(self, prepared: Tensors) -> tf.Tensor:
        """Return int32 [rows, columns] of the categories' ids."""
        return self._ids(prepared, ["categories"])

    def ids(self, prepared: Tensors) -> tf.Tensor:
        """Return the same, and then the ids of the numbers that may be read as categories."""
        return self._ids(prepared, self.id_keys)

    def _ids(self, prepared: Tensors, keys: Sequence[str]) -> tf.Tensor:
        none = tf.zeros([tf.shape(next(iter(prepared.values())))[0], 0], tf.int32)
        return tf.concat([none, *(tf.cast(prepared[key], tf.int32) for key in keys if key in self.specs)], axis=1)

    def numbers(self, prepared: Tensors, columns: list[int]) -> tf.Tensor:
        """Return float64 [rows, columns] of some of the table's numbers, in their own units."""
        encoder = next(each for each in self.table_encoders if isinstance(each, NumberEncoder))
        return encoder.unscaled(prepared, columns)

    def summary(self, rows: int, outputs: int) -> DataSummary:
        numbers = self.specs["numbers"].shape[1] if "numbers" in self.specs else 0
        ids = sum(self.specs[key].shape[1] for key in self.id_keys)
        return DataSummary(rows, self.modalities, outputs, values_per_row(self.specs), numbers, ids)

    @property
    def spellings(self) -> dict[str, tuple[str, ...]]:
        """By feature: the known categories that another program might reformat, such as "007"."""
        encoders = [*self.table_encoders, *self.tensor_encoders]
        spellings = {name: tuple(found) for encoder in encoders for name, found in encoder.spellings.items() if found}
        raw = (feature.name for feature in self.features if not feature.derived)
        return {name: spellings[name] for name in raw if name in spellings}

    def user_inputs(self) -> dict[str, UserInput]:
        """Return what a user's own model gets, by the feature's name."""
        encoders = {feature.name: encoder for encoder in self._encoders for feature in encoder.features}
        return {feature.name: encoders[feature.name].user_input(feature, self.specs) for feature in self.features}
