"""Columns of numbers and dates, and short vectors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.models.features.dates import DATE_PARTS, date_parts
from shapeline.components.lib.models.features.raw import Tensors, raw_dtype
from shapeline.components.lib.models.features.scaling import soft_clip
from shapeline.components.lib.models.features.vocabulary import Vocabularies, frequent, keys_of, value_counts
from shapeline.components.lib.models.towers.design import Design
from shapeline.components.lib.models.towers.layers import ColumnEmbedding, Periodic, PiecewiseLinear
from shapeline.components.lib.records.tf_columns import Columns

from .columns import MOST_ENCODED_VALUES, ColumnForm
from .form import Changes, Read, Specs, UserInput, is_numeric

_KNOTS = 256
_MOST_LEVELS = 255
_LEAST_PER_LEVEL = 8


def _centre_and_scale(values: np.ndarray) -> tuple[float, float]:
    low, lower, middle, upper, high = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    # A column that is mostly one value has no quartile range; its other values then set the scale.
    others = np.abs(values[values != middle] - middle)
    return middle, upper - lower or (np.median(others) if high > low else 1.0)


def _in_order(column: np.ndarray) -> np.ndarray:
    """Sort a column's finite values."""
    return np.repeat(*value_counts(column[np.isfinite(column)]))


def _knots(ordered: np.ndarray) -> np.ndarray:
    """Choose distinct quantiles, so that a spike such as a column's many zeros takes one knot and not most."""
    for count in (_KNOTS, 4 * _KNOTS, 16 * _KNOTS):
        quantiles = ordered[np.linspace(0, len(ordered) - 1, count).round().astype(int)]
        knots = quantiles[np.append(True, quantiles[1:] > quantiles[:-1])]
        if len(knots) >= _KNOTS // 2:
            break
    return knots[np.linspace(0, len(knots) - 1, min(len(knots), _KNOTS)).round().astype(int)]


class Numbers(ColumnForm):
    """Numbers, short vectors and the parts of dates, prepared in four ways for a network to choose from.

    `numbers` are robustly scaled. `ranks` run from 0 to 1 along the quantiles. `gaps` flag missing values in the
    columns that had any. `levels` give an id to each exact value that recurs, as a price or a code would.
    """

    name = "numbers"
    changes_as_minor_form: ClassVar[Changes] = {"numbers": "piecewise", "resolution": 16}

    @staticmethod
    def accepts(feature: Feature) -> bool:
        return is_numeric(feature) or feature.kind == "datetime"

    def __init__(self, features: Sequence[Feature], sample: Sequence[Tensors]) -> None:
        super().__init__(features, sample)
        widths = [
            len(DATE_PARTS) if each.kind == "datetime" else math.prod(filter(None, each.shape)) for each in features
        ]
        ends = np.cumsum(widths)
        self._spans = {
            each.name: slice(end - width, end) for each, width, end in zip(features, widths, ends, strict=True)
        }
        # TensorFlow may never give back what it allocates, so it holds one batch at a time.
        by_column = [tf.transpose(self._matrix(raw)).numpy() for raw in sample]
        rows = sum(each.shape[1] for each in by_column)
        columns = [_in_order(column) for column in np.hstack(by_column)]
        self._gappy = [index for index, column in enumerate(columns) if len(column) < rows]
        columns = [column if len(column) else np.zeros(1) for column in columns]
        self._centres, self._scales = np.array([_centre_and_scale(column) for column in columns]).T
        knots = [_knots(column) for column in columns]
        self._knot_counts = np.array([len(each) for each in knots])
        self._knots = np.stack([np.pad(each, (0, _KNOTS + 1 - len(each)), "edge") for each in knots])
        keys = np.hstack([keys_of(tf.constant(each)).numpy() for each in by_column])
        levels = [frequent(column, _LEAST_PER_LEVEL, _MOST_LEVELS) for column in keys]
        self._levelled = [index for index, known in enumerate(levels) if len(known) > 2]
        self._levels = Vocabularies([levels[index] for index in self._levelled])

    def _matrix(self, raw: Tensors) -> tf.Tensor:
        # The plain columns of one dtype are taken together, which keeps the graph of a wide table small.
        columns, blocks, places = Columns(raw), [], list[int]()
        plain: dict[str, list[str]] = defaultdict(list)
        for feature in self.features:
            if feature.kind == "datetime" or feature.shape:
                span = self._spans[feature.name]
                blocks.append(self._block(feature, raw[feature.name]))
                places += range(span.start, span.stop)
            else:
                plain[raw_dtype(feature)].append(feature.name)
        for names in plain.values():
            blocks.append(tf.transpose(columns.stacked(names)))
            places += [self._spans[name].start for name in names]
        matrix = tf.concat([tf.cast(block, tf.float64) for block in blocks], axis=1)
        return matrix if places == sorted(places) else tf.gather(matrix, np.argsort(places), axis=1)

    def _block(self, feature: Feature, values: tf.Tensor) -> tf.Tensor:
        span = self._spans[feature.name]
        if feature.kind == "datetime":
            return date_parts(feature, tf.reshape(values, [-1]))
        return tf.reshape(values, [-1, span.stop - span.start])

    def _ranks(self, values: tf.Tensor) -> tf.Tensor:
        knots = tf.constant(self._knots)
        inside = tf.transpose(tf.clip_by_value(values, self._knots[:, 0], self._knots[:, -1]))
        above = tf.maximum(tf.searchsorted(knots, inside), 1)
        low, high = tf.gather(knots, above - 1, batch_dims=1), tf.gather(knots, above, batch_dims=1)
        position = tf.cast(above - 1, tf.float64) + tf.math.divide_no_nan(inside - low, high - low)
        return tf.ensure_shape(tf.transpose(position) / np.maximum(self._knot_counts - 1.0, 1), values.shape)

    def __call__(self, raw: Tensors) -> dict[str, tf.Tensor]:
        matrix = self._matrix(raw)
        missing = tf.math.is_nan(matrix)
        filled = tf.where(missing, self._centres, matrix)
        prepared = {
            "numbers": tf.cast(soft_clip((filled - self._centres) / self._scales), tf.float32),
            "ranks": tf.cast(self._ranks(filled), tf.float32),
        }
        if self._gappy:
            prepared["gaps"] = tf.cast(tf.gather(missing, self._gappy, axis=1), tf.float32)
        if self._levelled:
            prepared["levels"] = tf.cast(self._levels(keys_of(tf.gather(matrix, self._levelled, axis=1))), tf.uint8)
        return prepared

    def tower(self, design: Design, read: Read) -> list[keras.KerasTensor]:
        count = len(self._knot_counts)
        allowance = max(2, MOST_ENCODED_VALUES // count)
        parts = [read("numbers"), read("gaps")] if self._gappy else [read("numbers")]
        if design.numbers == "piecewise":
            bins = min(int(design.resolution), allowance)
            parts.append(PiecewiseLinear(self._knot_counts.tolist(), bins)(read("ranks")))
        if design.numbers == "periodic":
            parts.append(Periodic(count, min(24, allowance), min(8, allowance), design.resolution)(read("ranks")))
        if design.levels and self._levelled:
            parts.append(ColumnEmbedding(self._levels.sizes, min(4, allowance), 0.01)(read("levels")))
        return parts

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Give the ranks, with a missing value below them all."""
        if not self._gappy:
            return prepared["ranks"]
        gaps = tf.pad(prepared["gaps"], [[0, 0], [1, 0]])
        places = np.zeros(len(self._knot_counts), np.int32)
        places[self._gappy] = 1 + np.arange(len(self._gappy))
        return tf.where(tf.gather(gaps, places, axis=1) > 0, -1.0, prepared["ranks"])

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        span = self._spans[feature.name]
        note = "time, month, day, weekday and hour, scaled" if feature.kind == "datetime" else "robustly scaled"
        return UserInput("numbers", lambda numbers: numbers[:, span], (span.stop - span.start,), note)
