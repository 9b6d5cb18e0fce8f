"""Tf-idf of a text's n-grams, which are known by their hashes. Only the commonest of those seen get a column."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.base.row_store import Batch, size_of
from shapeline.components.lib.models.families.linear_head.blocks import Block, sparse_rows
from shapeline.components.lib.models.features.raw import Tensors
from shapeline.components.lib.models.features.tokens import joined_text, lower_case, split_words
from shapeline.components.lib.models.features.vocabulary import Vocabularies

from .texts import LONGEST_TEXT, TEXT_ROW, Texts

_HASHES = (1 << 40) - 87
"""A prime, small enough that a hash times the multiplier, or beside its row's number, fits in 63 bits."""
_MULTIPLIER = 2_654_435


class Ngrams(Block):
    """Runs of consecutive symbols, of each of some lengths."""

    is_sparse, state_size = True, 2

    def __init__(self, feature: Feature, key: str, texts: Texts, lengths: range, most: int) -> None:
        self.keys, self._feature, self._texts, self._lengths, self._most = [key], feature, texts, lengths, most
        self.values_per_row = 1 + len(lengths) * int(self._symbol_counts(texts.lengths(feature)).mean())

    @abstractmethod
    def _symbols(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Give each text as integers below _HASHES."""

    @abstractmethod
    def _symbol_counts(self, byte_counts: np.ndarray) -> np.ndarray:
        """Guess how many symbols texts have."""

    def tensors(self, rows: Batch) -> Tensors:
        return {self.keys[0]: tf.constant(self._texts.read(self._feature, rows[TEXT_ROW]))}

    def _counted(self, tensors: Tensors) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Give the row, the hash and the count of each distinct n-gram of each row."""
        symbols = self._symbols(lower_case(joined_text(self._feature, tensors[self.keys[0]], LONGEST_TEXT)))
        rows, values = symbols.value_rowids(), symbols.flat_values
        hashes, found = tf.ones_like(values), []
        for length in range(1, self._lengths.stop):
            following = values[length - 1 :]
            hashes = (hashes[: tf.size(following)] * _MULTIPLIER + following) % _HASHES
            if length in self._lengths:
                starts = rows[: tf.size(following)]
                found.append(tf.boolean_mask(starts * _HASHES + hashes, tf.equal(starts, rows[length - 1 :])))
        distinct, _, counts = tf.unique_with_counts(tf.concat(found, axis=0))
        return distinct // _HASHES, distinct % _HASHES, counts

    def fit(self, rows: Batch) -> None:
        parts = [np.unique(self._counted(part)[1], return_counts=True) for part in self.in_parts(rows)]
        hashes, counts = map(np.concatenate, zip(*parts, strict=True))
        hashes, places = np.unique(hashes, return_inverse=True)
        row_counts = np.bincount(places, counts)
        kept = np.argsort(-row_counts, kind="stable")[: self._most]
        # The n-grams of a single row add no accuracy, and could spell out a name or a number in it.
        kept = kept[row_counts[kept] > 1]
        rarity = 1 + np.log((1 + size_of(rows)) / (1 + row_counts[kept]))
        self.restore([hashes[kept], np.append(0, rarity).astype(np.float32)])

    def restore(self, state: Sequence[np.ndarray]) -> None:
        hashes, self._rarity = self.state = state
        self.width, self._vocabulary = len(self._rarity), Vocabularies([hashes])

    def __call__(self, tensors: Tensors) -> tf.SparseTensor:
        rows, hashes, counts = self._counted(tensors)
        ids = self._vocabulary(hashes[:, None])[:, 0]
        known = tf.where(ids > 0)[:, 0]
        rows, ids, counts = (tf.gather(each, known) for each in (rows, ids, counts))
        values = (1 + tf.math.log(tf.cast(counts, tf.float32))) * tf.gather(self._rarity, ids)
        return sparse_rows(rows, ids, values, tf.shape(tensors[self.keys[0]])[0], self.width)


class WordNgrams(Ngrams):
    def _symbols(self, text: tf.Tensor) -> tf.RaggedTensor:
        split = split_words(text)
        return split.with_flat_values(tf.strings.to_hash_bucket_fast(split.flat_values, _HASHES))

    def _symbol_counts(self, byte_counts: np.ndarray) -> np.ndarray:
        return byte_counts / 5


class CharacterNgrams(Ngrams):
    """Of a text's first characters, punctuation included. They see through inflections and slips of the pen."""

    def __init__(self, feature: Feature, key: str, texts: Texts, lengths: range, most: int, first: int) -> None:
        self._first = first
        super().__init__(feature, key, texts, lengths, most)

    def _symbols(self, text: tf.Tensor) -> tf.RaggedTensor:
        start = tf.strings.substr(text, 0, self._first, unit="UTF8_CHAR")
        spaced = tf.strings.regex_replace(" " + start + " ", r"\s+", " ")
        return tf.cast(tf.strings.unicode_decode(spaced, "UTF-8"), tf.int64)

    def _symbol_counts(self, byte_counts: np.ndarray) -> np.ndarray:
        return np.minimum(byte_counts, self._first)
