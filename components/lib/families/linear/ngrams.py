"""Tf-idf of a text's hashed n-grams. Only the most frequent get a column."""

import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.features.tokens import is_text, joined_text, lower_case, split_words
from shapeline.components.lib.features.transforms import Vocabularies
from shapeline.components.lib.training.row_store import POSITION, Batch, size_of
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .feature_maps import FeatureMap, sparse_rows

TEXT_ROW = "text_row"

_HASHES = (1 << 40) - 87
"""A prime, small enough that a hash times the multiplier, or beside its row's number, fits in 63 bits."""
_MULTIPLIER = 2_654_435

_LOCK = threading.Lock()
_TEXTS: "weakref.WeakKeyDictionary[TrainingData, Texts]" = weakref.WeakKeyDictionary()


class Texts:
    """The texts of the train and eval splits, kept on disk. A batch carries only each row's number."""

    def __init__(self, features: list[Feature], batches: Iterable[Tensors], scratch: Path) -> None:
        self._features = features
        self._file = Path(tempfile.mkdtemp(dir=scratch)) / "texts"
        lengths = [0]
        with self._file.open("wb") as file, tf.device("CPU:0"):
            for raw in batches:
                texts = tf.stack([joined_text(each, raw[each.name]) for each in features], axis=1)
                file.write(b"".join(texts.numpy().ravel()))
                lengths.append(tf.strings.length(texts).numpy().ravel())
        self._bounds = np.cumsum(np.hstack(lengths), dtype=np.int64)

    def lengths(self, feature: Feature) -> np.ndarray:
        return np.diff(self._bounds)[self._features.index(feature) :: len(self._features)]

    def read(self, feature: Feature, rows: np.ndarray) -> list[bytes]:
        positions = rows * len(self._features) + self._features.index(feature)
        texts = []
        with self._file.open("rb") as file:
            for start, end in zip(self._bounds[positions], self._bounds[positions + 1], strict=True):
                file.seek(start)
                texts.append(file.read(end - start))
        return texts


def text_features(data: TrainingData) -> list[Feature]:
    return [feature for feature in data.contract.training_features if is_text(feature)]


def texts_of(data: TrainingData) -> Texts:
    """Read the texts, once for all of a step's candidates."""
    with _LOCK:
        if data not in _TEXTS:
            _TEXTS[data] = Texts(text_features(data), data.raw_batches(), data.scratch)
        return _TEXTS[data]


def with_text_rows(data: TrainingData) -> Splits:
    """Return the prepared rows, each with its number among the texts."""
    train, held_out = data.prepared.train, data.prepared.held_out

    def numbered(batch: Batch, first: int = 0) -> Batch:
        return batch | {TEXT_ROW: batch.get(POSITION, first + np.arange(size_of(batch)))}

    return Splits(train.converted(numbered), numbered(held_out, train.count if data.manifest.rows("eval") else 0))


class Ngrams(FeatureMap):
    """Runs of consecutive symbols, of each of some lengths."""

    is_sparse, state_size = True, 2

    def __init__(self, feature: Feature, key: str, texts: Texts, lengths: range, max_columns: int) -> None:
        self.keys, self._feature, self._texts = [key], feature, texts
        self._lengths, self._max_columns = lengths, max_columns
        self.values_per_row = 1 + len(lengths) * int(self._symbol_counts(texts.lengths(feature)).mean())

    @abstractmethod
    def _symbols(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Return each text as integers below _HASHES."""

    @abstractmethod
    def _symbol_counts(self, byte_counts: np.ndarray) -> np.ndarray:
        """Estimate how many symbols texts have."""

    def tensors(self, rows: Batch) -> Tensors:
        return {self.keys[0]: tf.constant(self._texts.read(self._feature, rows[TEXT_ROW]))}

    def _ngram_counts(self, tensors: Tensors) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the row, the hash and the count of each distinct n-gram of each row."""
        symbols = self._symbols(lower_case(joined_text(self._feature, tensors[self.keys[0]])))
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
        parts = [np.unique(self._ngram_counts(part)[1], return_counts=True) for part in self.batches(rows)]
        hashes, counts = map(np.concatenate, zip(*parts, strict=True))
        hashes, positions = np.unique(hashes, return_inverse=True)
        document_counts = np.bincount(positions, counts)
        kept = np.argsort(-document_counts, kind="stable")[: self._max_columns]
        # The n-grams of a single row add no accuracy, and could spell out a name or a number in it.
        kept = kept[document_counts[kept] > 1]
        idf = 1 + np.log((1 + size_of(rows)) / (1 + document_counts[kept]))
        self.restore([hashes[kept], np.append(0, idf).astype(np.float32)])

    def restore(self, state: Sequence[np.ndarray]) -> None:
        hashes, self._idf = self.state = state
        self.width, self._vocabulary = len(self._idf), Vocabularies([hashes])

    def __call__(self, tensors: Tensors) -> tf.SparseTensor:
        rows, hashes, counts = self._ngram_counts(tensors)
        ids = self._vocabulary(hashes[:, None])[:, 0]
        known = tf.where(ids > 0)[:, 0]
        rows, ids, counts = (tf.gather(each, known) for each in (rows, ids, counts))
        values = (1 + tf.math.log(tf.cast(counts, tf.float32))) * tf.gather(self._idf, ids)
        return sparse_rows(rows, ids, values, tf.shape(tensors[self.keys[0]])[0], self.width)


class WordNgrams(Ngrams):
    def _symbols(self, text: tf.Tensor) -> tf.RaggedTensor:
        split = split_words(text)
        return split.with_flat_values(tf.strings.to_hash_bucket_fast(split.flat_values, _HASHES))

    def _symbol_counts(self, byte_counts: np.ndarray) -> np.ndarray:
        return byte_counts / 5


class CharacterNgrams(Ngrams):
    """Of a text's first characters, punctuation included. They are robust to inflections and typos."""

    def __init__(self, feature: Feature, key: str, texts: Texts, lengths: range, max_columns: int, first: int) -> None:
        self._first = first
        super().__init__(feature, key, texts, lengths, max_columns)

    def _symbols(self, text: tf.Tensor) -> tf.RaggedTensor:
        start = tf.strings.substr(text, 0, self._first, unit="UTF8_CHAR")
        spaced = tf.strings.regex_replace(" " + start + " ", r"\s+", " ")
        return tf.cast(tf.strings.unicode_decode(spaced, "UTF-8"), tf.int64)

    def _symbol_counts(self, byte_counts: np.ndarray) -> np.ndarray:
        return np.minimum(byte_counts, self._first)
