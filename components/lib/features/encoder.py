"""What a feature encoder provides, and what model families may know about its output."""

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_parser import TensorColumns, take

from .raw import Specs, Tensors, raw_dtype, stackable_groups
from .time_steps import TimeSteps

ID_BITS, MAX_IDS = 16, 50_000
"""A column's ids fit in so many bits, so that several of them pack into the key of a cross."""


class Modality(enum.StrEnum):
    """The structure of an encoder's output, from the most costly to train on to the least.

    Families choose their layers and defaults by it, so a new encoder needs no change in any family.
    """

    IMAGE = "image"
    """[height, width, channels]."""
    TOKENS = "tokens"
    """A sequence of ids, padded with 0."""
    SERIES = "sequence"
    """[steps, values], padded with steps of all zeros."""
    EMBEDDING = "embedding"
    """A vector whose order means nothing."""
    VECTOR = "vector"
    """An array of a fixed shape, which may be a series."""
    NUMBERS = "numbers"
    """The numeric columns of a table."""
    CATEGORIES = "category"
    """The categorical columns of a table, as ids."""


@dataclass(frozen=True)
class DataSummary:
    """All that default hyperparameters may depend on."""

    rows: int
    modalities: tuple[Modality, ...]
    """Those of its features, the most costly first."""
    outputs: int
    values: int
    """The size of one prepared row."""
    number_columns: int = 0
    id_columns: int = 0
    """Categories, and the numbers that may be read as categories."""

    @property
    def main_modality(self) -> Modality:
        return self.modalities[0]

    @property
    def has_images(self) -> bool:
        """Networks on images need every core, and are too slow to cross-validate."""
        return Modality.IMAGE in self.modalities

    @property
    def has_columns(self) -> bool:
        """Whether any feature gives trees something to split on."""
        return any(modality is not Modality.IMAGE for modality in self.modalities)

    @property
    def is_tabular(self) -> bool:
        return self.main_modality in (Modality.NUMBERS, Modality.CATEGORIES)

    @property
    def is_small(self) -> bool:
        return self.rows < 3_000


@dataclass(frozen=True)
class UserInput:
    """One feature as a user's own model gets it."""

    key: str
    """The prepared tensor that it is taken from."""
    select: Callable[[tf.Tensor], tf.Tensor]
    shape: tuple[int, ...]
    note: str
    dtype: str = "float32"
    fitted_axes: tuple[int, ...] = ()
    """The axes whose size comes from the train split, and so is unknown while there is only a schema."""
    vocabulary_size: int | None = None
    pixel_moments: tuple[np.ndarray, np.ndarray] | None = None
    """Of an image: the mean and standard deviation of each channel, which its pixels were standardised with."""

    def __call__(self, prepared: Tensors) -> tf.Tensor:
        return tf.cast(self.select(prepared[self.key]), self.dtype)

    def with_raw_pixels(self) -> Self:
        """Undo an image's standardisation. Any other feature stays as it is."""
        if self.pixel_moments is None:
            return self
        mean, deviation = self.pixel_moments
        return replace(self, select=lambda prepared: tf.cast(self.select(prepared), tf.float32) * deviation + mean)

    def known_shape(self, on_real_rows: bool) -> tuple[int | None, ...]:
        """Return the shape. After fitting on synthetic rows, the fitted sizes are None."""
        unknown = () if on_real_rows else self.fitted_axes
        return tuple(None if axis in unknown else size for axis, size in enumerate(self.shape))


class FeatureEncoder(ABC):
    """Turns raw features into prepared tensors. It is fitted on a sample of the train split.

    Subclass TensorEncoder or TableEncoder, and list the class in ENCODERS.
    """

    modality: ClassVar[Modality]

    features: Sequence[Feature]
    key: str
    """The name of its main prepared tensor."""
    vocabulary_sizes: Sequence[int] = ()
    """The number of ids in each of its vocabularies."""
    common_sizes: Sequence[int] = ()
    """For numbers: how many ids of each vocabulary, which come first, have enough rows to learn an embedding from."""
    quantile_counts: Sequence[int] = ()
    """For numbers: how many distinct quantiles each column is ranked by."""
    steps: TimeSteps | None = None
    """Views its tensor as a time series, if it may be one."""
    spellings: Mapping[str, Sequence[str]] = {}
    """By feature: the known categories that another program might reformat, such as "007"."""

    @staticmethod
    @abstractmethod
    def accepts(feature: Feature) -> bool:
        """Tell whether it encodes a feature that no earlier class in ENCODERS has accepted."""

    @abstractmethod
    def __call__(self, raw: Tensors) -> dict[str, tf.Tensor]:
        """Turn raw features, by name, into prepared tensors of fixed shapes, with TensorFlow operations alone."""

    @abstractmethod
    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        """Describe what a user's own model gets for one of its features."""

    def columns(self, prepared: Tensors) -> tf.Tensor | None:
        """Flatten its prepared tensors to float32 [rows, columns] for trees to split on, or return None."""
        return None


class TableEncoder(FeatureEncoder):
    """Encodes all features of its kind together, so that a wide table needs few operations."""

    def __init__(self, features: Sequence[Feature], sample: Sequence[Tensors]) -> None:
        self.features = features

    @staticmethod
    @abstractmethod
    def convert(feature: Feature, values: tf.Tensor) -> tf.Tensor:
        """Convert raw [values, rows] of a feature, or of several like it, to [columns, rows] of one common dtype."""

    def stacked(self, raw: Tensors) -> tf.Tensor:
        """Return the converted columns of all its features, in their order, as [columns, rows]."""
        columns, parts, owners = TensorColumns(raw), [], []
        position = {feature.name: index for index, feature in enumerate(self.features)}
        for group in stackable_groups(self.features, lambda each: each if each.kind == "datetime" else raw_dtype(each)):
            first, names = group[0], [feature.name for feature in group]
            if first.shape:
                values = tf.transpose(tf.reshape(raw[first.name], [-1, value_count(first)]))
            else:
                values = columns.stacked(names)
            parts.append(self.convert(first, values))
            owners.append(np.repeat([position[name] for name in names], parts[-1].shape[0] // len(names)))
        return take(tf.concat(parts, axis=0), np.argsort(np.concatenate(owners), kind="stable").tolist())


class TensorEncoder(FeatureEncoder):
    """Encodes one feature as one tensor."""

    note: str
    """What the shape table says was done to the feature."""

    def __init__(self, feature: Feature, sample: Sequence[tf.Tensor], key: str, image_size: int) -> None:
        self.feature, self.features = feature, [feature]
        self.key, self.image_size = key, image_size
        self.fit(sample)

    @abstractmethod
    def fit(self, sample: Sequence[tf.Tensor]) -> None:
        """Learn scales, lengths or a vocabulary from raw batches of the feature."""

    @abstractmethod
    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        """Turn a raw batch of the feature into a tensor of a fixed shape."""

    def __call__(self, raw: Tensors) -> dict[str, tf.Tensor]:
        return {self.key: self.encode(raw[self.feature.name])}

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        return UserInput(self.key, tf.identity, tuple(specs[self.key].shape[1:]), self.note)


def value_count(feature: Feature) -> int | None:
    """Count the values in one row of a feature, or return None if that varies."""
    return None if feature.is_ragged else math.prod(filter(None, feature.shape))


def is_numeric(feature: Feature) -> bool:
    return feature.kind in ("number", "datetime") and not feature.is_textual
