"""Columns that hold one category per row."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.columns.retyped import retypable
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_parser import TensorColumns

from .encoder import Modality, TableEncoder, UserInput
from .raw import Specs, Tensors, raw_dtype
from .vocabulary import Vocabularies, frequent, keys_of

_MAX_CATEGORIES = 50_000
_MAX_ONE_HOT_WIDTH = 1000
_MAX_FLAGS = 8


class CategoryEncoder(TableEncoder):
    """One id per category. Values seen once share id 0 with unseen ones, which is how a network learns that id."""

    modality = Modality.CATEGORIES
    key = "categories"

    @staticmethod
    def accepts(feature: Feature) -> bool:
        return feature.kind in ("text", "category")

    def __init__(self, features: Sequence[Feature], sample: Sequence[Tensors]) -> None:
        super().__init__(features, sample)
        keys = np.concatenate([self._keys(raw) for raw in sample])
        min_count = 2 if len(keys) >= 50 else 1
        self._vocabularies = Vocabularies([frequent(column, min_count, _MAX_CATEGORIES) for column in keys.T])
        self.vocabulary_sizes = self._vocabularies.sizes
        self.spellings = {
            feature.name: retypable(np.concatenate([np.ravel(raw[feature.name]) for raw in sample]), min_count)
            for feature in features
            if raw_dtype(feature) == "string"
        }

    def _keys(self, raw: Tensors) -> tf.Tensor:
        # The columns of one dtype are taken together, which keeps the graph of a wide table small.
        columns, keys = TensorColumns(raw), TensorColumns()
        scalars: dict[str, list[str]] = defaultdict(list)
        for feature in self.features:
            if feature.shape:
                keys[feature.name] = keys_of(tf.reshape(raw[feature.name], [-1]))
            else:
                scalars[raw_dtype(feature)].append(feature.name)
        for names in scalars.values():
            keys.set_stacked(names, keys_of(columns.stacked(names)))
        return tf.transpose(keys.stacked([feature.name for feature in self.features]))

    def __call__(self, raw: Tensors) -> dict[str, tf.Tensor]:
        return {self.key: self._vocabularies(self._keys(raw))}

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
