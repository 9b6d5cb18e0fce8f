"""Columns that hold one category per row."""

from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.columns.retyped import retypable
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf

from .encoder import MAX_IDS, Modality, TableEncoder, UserInput
from .raw import Specs, Tensors, raw_dtype
from .transforms import Vocabularies, frequent, keys_of

_MAX_ONE_HOT_WIDTH = 1000
_MAX_FLAGS = 8


class CategoryEncoder(TableEncoder):
    """One id per category. Values seen once share id 0 with unseen ones, which is how a network learns that id."""

    modality = Modality.CATEGORIES
    key = "categories"

    @staticmethod
    def accepts(feature: Feature) -> bool:
        return feature.kind in ("text", "category")

    @staticmethod
    def convert(feature: Feature, values: tf.Tensor) -> tf.Tensor:
        return keys_of(values)

    def __init__(self, features: Sequence[Feature], sample: Sequence[Tensors]) -> None:
        super().__init__(features, sample)
        keys = np.hstack([self.stacked(raw).numpy() for raw in sample])
        min_count = 2 if keys.shape[1] >= 50 else 1
        self._vocabularies = Vocabularies([frequent(column, min_count, MAX_IDS) for column in keys])
        self.vocabulary_sizes = self._vocabularies.sizes
        self.spellings = {
            feature.name: retypable(np.concatenate([np.ravel(raw[feature.name]) for raw in sample]), min_count)
            for feature in features
            if raw_dtype(feature) == "string"
        }

    def __call__(self, raw: Tensors) -> dict[str, tf.Tensor]:
        return {self.key: self._vocabularies(tf.transpose(self.stacked(raw)))}

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Return the ids, ordered by frequency, and one-hot flags for the few most frequent values."""
        ids, sizes = prepared[self.key], self.vocabulary_sizes
        flagged = np.array(
            [(column, each) for column, size in enumerate(sizes) if size > 3 for each in range(1, size)[:_MAX_FLAGS]],
            np.int32,
        ).reshape(-1, 2)
        flags = tf.equal(tf.gather(ids, flagged[:, 0], axis=1), flagged[:, 1])
        rare_last = tf.where(ids > 0, ids, sizes)
        return tf.concat([tf.cast(rare_last, tf.float32), tf.cast(flags, tf.float32)], axis=1)

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        column = self.features.index(feature)
        size = self.vocabulary_sizes[column]
        width = min(size, _MAX_ONE_HOT_WIDTH)

        def one_hot(ids: tf.Tensor) -> tf.Tensor:
            return tf.one_hot(tf.where(ids[:, column] < width, ids[:, column], 0), width)

        note = f"{size - 1:,} categories, and one for rare or unseen"
        return UserInput(self.key, one_hot, (width,), note, fitted_axes=(0,))
