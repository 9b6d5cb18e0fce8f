"""Columns of numbers and dates, and short vectors."""

import itertools
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_parser import take

from .dates import DATE_PARTS, date_parts
from .encoder import MAX_IDS, Modality, TableEncoder, UserInput, is_numeric, value_count
from .raw import Specs, Tensors
from .transforms import Vocabularies, frequent, keys_of, soft_clip, soft_unclip, value_counts

_MAX_QUANTILES = 256
_MAX_LEVELS = 255
_MIN_PER_LEVEL = 8
_MAX_CODES_IN_ALL = 200_000
_MIN_SHARE_OF_CODES = 0.5


def _centre_and_scale(values: np.ndarray) -> tuple[float, float]:
    low, lower, middle, upper, high = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    # A column that is mostly one value has no interquartile range; its other values then set the scale.
    others = np.abs(values[values != middle] - middle)
    return middle, upper - lower or (np.median(others) if high > low else 1.0)


def _sorted_finite(column: np.ndarray) -> np.ndarray:
    return np.repeat(*value_counts(column[np.isfinite(column)]))


def _distinct_quantiles(ordered: np.ndarray) -> np.ndarray:
    """Choose quantiles such that a spike, like a column's many zeros, takes only one of them."""
    for count in (_MAX_QUANTILES, 4 * _MAX_QUANTILES, 16 * _MAX_QUANTILES):
        quantiles = ordered[np.linspace(0, len(ordered) - 1, count).round().astype(int)]
        quantiles = quantiles[np.append(True, quantiles[1:] > quantiles[:-1])]
        if len(quantiles) >= _MAX_QUANTILES // 2:
            break
    return quantiles[np.linspace(0, len(quantiles) - 1, min(len(quantiles), _MAX_QUANTILES)).round().astype(int)]


def _may_be_code(ordered: np.ndarray) -> bool:
    """Tell whether the values are whole numbers of which most recur, whatever they stand for."""
    repeats = ordered[1:] == ordered[:-1]
    recurs = np.append(repeats, False) | np.append(False, repeats)
    return bool((ordered == np.floor(ordered)).all() and recurs.mean() > _MIN_SHARE_OF_CODES)


class NumberEncoder(TableEncoder):
    """Numbers, short vectors and the parts of dates, prepared in four ways for a network to choose from.

    `numbers` are robustly scaled. `ranks` run from 0 to 1 along the quantiles. `gaps` flag missing values in the
    columns that had any. `levels` give an id to each exact value that is common, as a price may be. In a column that
    may be a code, they give one to every value that recurs.
    """

    modality = Modality.NUMBERS
    key = "numbers"

    @staticmethod
    def accepts(feature: Feature) -> bool:
        return is_numeric(feature) or feature.kind == "datetime"

    @staticmethod
    def convert(feature: Feature, values: tf.Tensor) -> tf.Tensor:
        if feature.kind == "datetime":
            return tf.transpose(date_parts(feature, values[0]))
        return tf.cast(values, tf.float64)

    def __init__(self, features: Sequence[Feature], sample: Sequence[Tensors]) -> None:
        super().__init__(features, sample)
        widths = [len(DATE_PARTS) if each.kind == "datetime" else value_count(each) or 1 for each in features]
        spans = itertools.pairwise(itertools.accumulate(widths, initial=0))
        self._slices = {each.name: slice(*span) for each, span in zip(features, spans, strict=True)}
        # TensorFlow may never give back what it allocates, so it holds one batch at a time.
        by_column = [self.stacked(raw).numpy() for raw in sample]
        rows = sum(each.shape[1] for each in by_column)
        columns = [_sorted_finite(column) for column in np.hstack(by_column)]
        self._with_missing = [index for index, column in enumerate(columns) if len(column) < rows]
        columns = [column if len(column) else np.zeros(1) for column in columns]
        self._centres, self._scales = np.array([_centre_and_scale(column) for column in columns]).T
        quantiles = [_distinct_quantiles(column) for column in columns]
        self.quantile_counts = [len(each) for each in quantiles]
        self._quantiles = np.stack([np.pad(each, (0, _MAX_QUANTILES + 1 - len(each)), "edge") for each in quantiles])
        keys = np.hstack([keys_of(tf.constant(each)).numpy() for each in by_column])
        dates = [self._slices[each.name] for each in features if each.kind == "datetime"]
        # A moment in time never comes again, so its level would mean nothing for new rows.
        may_have_levels = sorted(set(range(len(columns))) - {each.start for each in dates})
        codes = {index for index in may_have_levels if _may_be_code(columns[index])}
        common = {index: frequent(keys[index], _MIN_PER_LEVEL, _MAX_LEVELS) for index in may_have_levels}
        most_codes = int(np.clip(_MAX_CODES_IN_ALL // max(1, len(codes)), _MAX_LEVELS, MAX_IDS))
        levels = common | {index: frequent(keys[index], 2, most_codes) for index in codes}
        self._with_levels = [index for index, known in levels.items() if len(known) > 2]
        self._levels = Vocabularies([levels[index] for index in self._with_levels])
        self.vocabulary_sizes = self._levels.sizes
        self.common_sizes = [1 + len(common[index]) for index in self._with_levels]

    def _ranks(self, values: tf.Tensor) -> tf.Tensor:
        """Rank [columns, rows]."""
        quantiles = tf.constant(self._quantiles)
        inside = tf.clip_by_value(values, self._quantiles[:, :1], self._quantiles[:, -1:])
        below = tf.maximum(tf.searchsorted(quantiles, inside), 1) - 1
        # This takes half the time of a gather with batch dimensions.
        starts = np.arange(0, self._quantiles.size, _MAX_QUANTILES + 1, dtype=np.int32)[:, None]
        flat, places = tf.reshape(quantiles, [-1]), (below + starts)[..., None]
        low, high = tf.gather_nd(flat, places), tf.gather_nd(flat, places + 1)
        position = tf.cast(below, tf.float64) + tf.math.divide_no_nan(inside - low, high - low)
        return tf.ensure_shape(position / np.maximum(np.array(self.quantile_counts) - 1.0, 1)[:, None], values.shape)

    def __call__(self, raw: Tensors) -> dict[str, tf.Tensor]:
        matrix, centres, scales = self.stacked(raw), self._centres[:, None], self._scales[:, None]
        missing = tf.math.is_nan(matrix)
        filled = tf.where(missing, centres, matrix)
        by_column = {
            "numbers": tf.cast(soft_clip((filled - centres) / scales), tf.float32),
            "ranks": tf.cast(self._ranks(filled), tf.float32),
        }
        if self._with_missing:
            by_column["gaps"] = tf.cast(tf.gather(missing, self._with_missing), tf.float32)
        prepared = {key: tf.transpose(values) for key, values in by_column.items()}
        if self._with_levels:
            keys = tf.transpose(keys_of(tf.gather(matrix, self._with_levels)))
            prepared["levels"] = tf.cast(self._levels(keys), tf.uint16)
        return prepared

    def unscaled(self, prepared: Tensors, columns: list[int]) -> tf.Tensor:
        """Give float64 [rows, columns] in their own units again. A blank is the median, and an outlier is clipped."""
        scaled = tf.cast(take(prepared[self.key], columns, axis=1), tf.float64)
        return soft_unclip(scaled) * self._scales[columns] + self._centres[columns]

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Return the ranks, with a missing value below them all."""
        if not self._with_missing:
            return prepared["ranks"]
        gaps = tf.pad(prepared["gaps"], [[0, 0], [1, 0]])
        positions = np.zeros(len(self.quantile_counts), np.int32)
        positions[self._with_missing] = 1 + np.arange(len(self._with_missing))
        return tf.where(tf.gather(gaps, positions, axis=1) > 0, -1.0, prepared["ranks"])

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        own = self._slices[feature.name]
        note = "time, month, day, weekday and hour, scaled" if feature.kind == "datetime" else "robustly scaled"
        return UserInput("numbers", lambda numbers: numbers[:, own], (own.stop - own.start,), note)
