"""Columns that hold one category per row."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.models.features.raw import Tensors, raw_dtype
from shapeline.components.lib.models.features.vocabulary import Vocabularies, frequent, keys_of
from shapeline.components.lib.models.towers.design import Design
from shapeline.components.lib.models.towers.layers import ColumnEmbedding
from shapeline.components.lib.reading.cells.spellings import retypable
from shapeline.components.lib.records.tf_columns import Columns

from .columns import MOST_ENCODED_VALUES, ColumnForm
from .form import Read, Specs, UserInput

_MOST_CATEGORIES = 50_000
_WIDEST_ONE_HOT = 1000
_MOST_FLAGS = 8


class Categories(ColumnForm):
    """One id per category. Values seen once share id 0 with unseen ones, which is how a network learns that id."""

    name = "category"

    @staticmethod
    def accepts(feature: Feature) -> bool:
        return feature.kind in ("text", "category")

    def __init__(self, features: Sequence[Feature], sample: Sequence[Tensors]) -> None:
        super().__init__(features, sample)
        keys = np.concatenate([self._keys(raw) for raw in sample])
        least = 2 if len(keys) >= 50 else 1
        self._vocabularies = Vocabularies([frequent(column, least, _MOST_CATEGORIES) for column in keys.T])
        self.spellings = {
            feature.name: retypable(np.concatenate([np.ravel(raw[feature.name]) for raw in sample]), least)
            for feature in features
            if raw_dtype(feature) == "string"
        }

    def _keys(self, raw: Tensors) -> tf.Tensor:
        # The columns of one dtype are taken together, which keeps the graph of a wide table small.
        columns, keys = Columns(raw), Columns()
        plain: dict[str, list[str]] = defaultdict(list)
        for feature in self.features:
            if feature.shape:
                keys[feature.name] = keys_of(tf.reshape(raw[feature.name], [-1]))
            else:
                plain[raw_dtype(feature)].append(feature.name)
        for names in plain.values():
            keys.set_stacked(names, keys_of(columns.stacked(names)))
        return tf.transpose(keys.stacked([feature.name for feature in self.features]))

    def __call__(self, raw: Tensors) -> dict[str, tf.Tensor]:
        return {"categories": self._vocabularies(self._keys(raw))}

    def tower(self, design: Design, read: Read) -> list[keras.KerasTensor]:
        sizes, ids = self._vocabularies.sizes, read("categories")
        if design.classic and sum(sizes) <= MOST_ENCODED_VALUES:
            return [keras.ops.one_hot(ids[:, index], size) for index, size in enumerate(sizes)]
        dimensions = min(8, max(2, MOST_ENCODED_VALUES // len(sizes)))
        return [ColumnEmbedding(sizes, dimensions, 0.1)(ids)]

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Give the ids, which run from the commonest value to the rarest, and a flag for each of the commonest few."""
        ids, sizes = prepared["categories"], self._vocabularies.sizes
        flagged = np.array(
            [(column, each) for column, size in enumerate(sizes) if size > 3 for each in range(1, size)[:_MOST_FLAGS]],
            np.int32,
        ).reshape(-1, 2)
        flags = tf.equal(tf.gather(ids, flagged[:, 0], axis=1), flagged[:, 1])
        rare_last = tf.where(ids > 0, ids, sizes)
        return tf.concat([tf.cast(rare_last, tf.float32), tf.cast(flags, tf.float32)], axis=1)

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        column = self.features.index(feature)
        size = self._vocabularies.sizes[column]
        width = min(size, _WIDEST_ONE_HOT)

        def one_hot(ids: tf.Tensor) -> tf.Tensor:
            return tf.one_hot(tf.where(ids[:, column] < width, ids[:, column], 0), width)

        note = f"{size - 1:,} categories, and one for rare or unseen"
        return UserInput("categories", one_hot, (width,), note, fitted_axes=(0,))
