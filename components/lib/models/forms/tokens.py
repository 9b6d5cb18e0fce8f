"""Texts, and lists of categories."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.models.features.raw import LONGEST_SEQUENCE, Tensors, raw_dtype
from shapeline.components.lib.models.features.scaling import length_to_keep
from shapeline.components.lib.models.features.vocabulary import Vocabularies, frequent, keys_of
from shapeline.components.lib.models.features.words import flattened, is_text, joined_text, lower_case, words
from shapeline.components.lib.models.towers.design import Design
from shapeline.components.lib.models.towers.sequences import sequence_tower
from shapeline.components.lib.reading.cells.spellings import retypable

from .form import Changes, Read, Scale, Specs, TensorForm, UserInput, value_count

_LEAST_COUNT, _MOST_TOKENS = 2, 30_000
_LONGEST_TEXT = 256
_MOST_COLUMNS = 200


class Tokens(TensorForm):
    """The words of a text, or the items of a list, as ids: 0 is padding and 1 is a rare or unseen token."""

    name = "tokens"
    rows_to_see = 200_000
    usual_values = 64
    has_fitted_length = True

    @staticmethod
    def accepts(feature: Feature) -> bool:
        holds_names = feature.kind in ("text", "category") or (feature.kind == "datetime" and feature.is_textual)
        return is_text(feature) or (holds_names and value_count(feature) != 1)

    def fit(self, sample: Sequence[tf.Tensor]) -> None:
        batches = [self._split(raw) for raw in sample]
        lengths = np.concatenate([tokens.row_lengths() for tokens in batches])
        self._length = length_to_keep(lengths, _LONGEST_TEXT if is_text(self.feature) else LONGEST_SEQUENCE)
        keys = np.concatenate([keys_of(tokens.flat_values) for tokens in batches])
        self._vocabulary = Vocabularies([frequent(keys, _LEAST_COUNT, _MOST_TOKENS)])
        self.spellings = {}
        if self.feature.kind == "category" and raw_dtype(self.feature) == "string":
            values = np.concatenate([tokens.flat_values for tokens in batches])
            self.spellings[self.feature.name] = retypable(values, _LEAST_COUNT)
        self.id_count = self._vocabulary.sizes[0] + 1
        self.note = f"{self.id_count:,} token ids; cut or zero-padded to {self._length}"

    def _split(self, raw: tf.Tensor) -> tf.RaggedTensor:
        if is_text(self.feature):
            return words(lower_case(joined_text(self.feature, raw, 64 * _LONGEST_TEXT)))
        flat = flattened(raw)
        present = tf.not_equal(flat, "") if flat.dtype == tf.string else ~tf.math.is_nan(flat)
        return tf.ragged.boolean_mask(flat, present)

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        tokens = self._split(raw)
        ids = self._vocabulary(keys_of(tokens.flat_values)[:, None])[:, 0] + 1
        return tf.ensure_shape(
            tokens.with_flat_values(ids).to_tensor(0, shape=[None, self._length]), [None, self._length]
        )

    def tower(self, design: Design, read: Read) -> list[keras.KerasTensor]:
        ids, start = read(self.key), keras.initializers.RandomNormal(stddev=0.05)
        steps = keras.layers.Embedding(self.id_count, design.filters, embeddings_initializer=start)(ids)
        return [sequence_tower(design, steps, keras.ops.not_equal(ids, 0), is_embedded=True)]

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Give the count of tokens, and whether a row has an unknown one, and each of the commonest."""
        ids, width = prepared[self.key], min(self.id_count, _MOST_COLUMNS + 2)
        rows = tf.shape(ids)[0]
        places = tf.range(rows)[:, None] * width + tf.where(ids < width, ids, 0)
        counts = tf.reshape(tf.math.unsorted_segment_sum(tf.ones_like(ids), places, rows * width), [-1, width])
        length = tf.reduce_sum(tf.minimum(ids, 1), axis=1, keepdims=True)
        return tf.cast(tf.concat([length, tf.minimum(counts[:, 1:], 1)], axis=1), tf.float32)

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        plain = super().user_input(feature, specs)
        return replace(plain, dtype="int32", fitted_axes=(0,), vocabulary_size=self.id_count)

    @classmethod
    def first_design(cls, scale: Scale) -> Design:
        return Design(sequences="pooled", width=scale.layer_width, depth=1, dropout=0.2)

    @classmethod
    def alternatives(cls, scale: Scale) -> list[Changes]:
        return [{"sequences": "convolved"}, {"filters": 64, "depth": 0, "learning_rate": 0.01}]
