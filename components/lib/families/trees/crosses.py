"""Feature crosses: combinations of categories and codes, each encoded as the mean label or the count of its rows."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.encoder import ID_BITS
from shapeline.components.lib.training.screening import forward_selection, z_score
from shapeline.components.lib.training.target_encoding import MIN_ROWS_OF_A_CROSS, out_of_fold_means

_MAX_ID_COLUMNS, _MAX_ORDER, _BEAM = 24, 6, 4
"""Every pair of so many columns is tried. Then the best few crosses are extended, a column at a time."""
_MAX_ENCODED_COLUMNS = 48
_MIN_Z = 2.0
_SMOOTHING_ROWS = 3
_MAX_STORED_VALUES = 1_000_000
_MULTIPLIER_BITS = 63 - ID_BITS - _MAX_ORDER.bit_length()
"""A sum of `_MAX_ORDER` products of an id and a multiplier fits in an int64."""


class Cross(NamedTuple):
    columns: tuple[int, ...]
    is_count: bool


@functools.cache
def _multipliers(columns: tuple[int, ...], number: int) -> np.ndarray:
    """Give the random factors of a cross's ids, and then an offset. Their sum is a combination's key."""
    return np.random.default_rng([number, *columns]).integers(1 << _MULTIPLIER_BITS, size=len(columns) + 1)


def _combinations(ids: np.ndarray, columns: tuple[int, ...], number: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Give the keys of the combinations in [columns, rows] of ids, and each row's index among them."""
    *factors, offset = _multipliers(columns, number)
    encoded = pa.array(sum((ids[each] * factor for each, factor in zip(columns, factors, strict=True)), offset))
    encoded = encoded.dictionary_encode()
    return encoded.dictionary.to_numpy(), encoded.indices.to_numpy().astype(np.intp)


def _count_bins(groups: np.ndarray) -> np.ndarray:
    others = np.bincount(groups) - 1
    return np.log2(1 + (others * (others >= MIN_ROWS_OF_A_CROSS)) ** 2).astype(np.intp)[groups]


def select_crosses(ids: np.ndarray, targets: np.ndarray, residuals: np.ndarray) -> list[Cross]:
    """Choose among the single columns of [rows, columns] of ids, and their combinations."""
    ids = np.ascontiguousarray(ids.T, np.int64)
    strongest = sorted(sorted(range(len(ids)), key=lambda each: -z_score(ids[each], targets))[:_MAX_ID_COLUMNS])
    scores: dict[Cross, float] = {}

    def score(columns: tuple[int, ...]) -> float:
        groups = _combinations(ids, columns)[1]
        own = {Cross(columns, False): groups, Cross(columns, True): _count_bins(groups)}
        scores.update({cross: z_score(each, residuals) for cross, each in own.items()})
        return max(scores[cross] for cross in own)

    def groups_of(cross: Cross) -> np.ndarray:
        groups = _combinations(ids, cross.columns)[1]
        return _count_bins(groups) if cross.is_count else groups

    for column in strongest:
        score((column,))
    tried: list[tuple[int, ...]] = list(itertools.combinations(strongest, 2))
    for order in range(2, _MAX_ORDER + 1):
        best = sorted(tried, key=score, reverse=True)[:_BEAM]
        extended = {tuple(sorted({*columns, more})) for columns in best for more in strongest}
        tried = sorted(columns for columns in extended if len(columns) > order)
    return forward_selection(scores, groups_of, residuals, _MAX_ENCODED_COLUMNS // len(targets), _MIN_Z)


class CrossTable(NamedTuple):
    """The combinations of all crosses. One that it lacks gets 0: the overall mean, or no rows."""

    columns: np.ndarray
    """int32 [crosses, _MAX_ORDER]: the columns of ids that each combines."""
    multipliers: np.ndarray
    """int64 [crosses, _MAX_ORDER + 1]: those columns' factors, padded with 0, and then the offset."""
    keys: np.ndarray
    """int64 [combinations], sorted. The last is above any row's."""
    values: np.ndarray
    """float32 [combinations, outputs]: mean labels, or a count in the first output."""

    @classmethod
    def fit(
        cls, crosses: Sequence[Cross], ids: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int
    ) -> tuple[Self, np.ndarray]:
        """Give the table, and float32 [rows, crosses * outputs] for these rows, each encoded as if it were new."""
        ids, outputs = np.ascontiguousarray(ids.T, np.int64), labels.shape[1]
        columns = np.zeros((len(crosses), _MAX_ORDER), np.int32)
        multipliers = np.zeros((len(crosses), _MAX_ORDER + 1), np.int64)
        own = np.zeros((len(labels), len(crosses), outputs), np.float32)
        keys, values = [np.array([np.iinfo(np.int64).max])], [np.zeros((1, outputs), np.float32)]
        for number, cross in enumerate(crosses):
            order = len(cross.columns)
            columns[number, :order] = cross.columns
            multipliers[number, [*range(order), -1]] = _multipliers(cross.columns, number)
            distinct, groups = _combinations(ids, cross.columns, number)
            counts = np.bincount(groups)
            min_rows = _min_rows(counts, _MAX_STORED_VALUES // (len(crosses) * (outputs + 2)))
            if cross.is_count:
                table = np.pad(counts[:, None].astype(np.float32), [(0, 0), (0, outputs - 1)])
                own[:, number, 0] = ((counts - 1) * (counts > min_rows))[groups]
            else:
                table, own[:, number] = out_of_fold_means(groups, labels, weights, seed, _SMOOTHING_ROWS, min_rows)
            keys.append(distinct[counts >= min_rows])
            values.append(table[counts >= min_rows])
        all_keys, first = np.unique(np.concatenate(keys), return_index=True)
        return cls(columns, multipliers, all_keys, np.concatenate(values)[first]), own.reshape(len(labels), -1)

    def look_up(self, ids: tf.Tensor) -> tf.Tensor:
        """Turn [rows, columns] of ids into float32 [rows, crosses * outputs]."""
        crossed = tf.gather(tf.cast(tf.transpose(ids), tf.int64), self.columns)
        keys = tf.reduce_sum(crossed * self.multipliers[:, :-1, None], axis=1) + self.multipliers[:, -1:]
        keys, known = tf.reshape(tf.transpose(keys), [-1]), tf.constant(self.keys)
        positions = tf.searchsorted(known, keys)
        positions = tf.where(tf.equal(tf.gather(known, positions), keys), positions, len(self.keys) - 1)
        return tf.reshape(
            tf.gather(self.values, positions), [tf.shape(ids)[0], len(self.columns) * self.values.shape[1]]
        )


def _min_rows(counts: np.ndarray, most: int) -> int:
    """Give the fewest rows that a combination needs, so that no more than `most` are stored."""
    return max(MIN_ROWS_OF_A_CROSS, 1 + int(np.sort(counts)[-most - 1])) if len(counts) > most else MIN_ROWS_OF_A_CROSS
