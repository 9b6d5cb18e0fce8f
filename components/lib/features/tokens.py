"""Texts, and lists of categories."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapeline.components.lib.columns.retyped import retypable
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf

from .encoder import Modality, TensorEncoder, UserInput, value_count
from .raw import Specs, Tensors, raw_dtype
from .transforms import Vocabularies, frequent, keys_of, length_to_keep

_MIN_COUNT, _MAX_TOKENS = 2, 30_000
_MAX_LENGTH = 4096
_MAX_COLUMNS = 200


class TokenEncoder(TensorEncoder):
    """The words of a text, or the items of a list, as ids: 0 is padding and 1 is a rare or unseen token."""

    modality = Modality.TOKENS

    @staticmethod
    def accepts(feature: Feature) -> bool:
        holds_names = feature.kind in ("text", "category") or (feature.kind == "datetime" and feature.is_textual)
        return is_text(feature) or (holds_names and value_count(feature) != 1)

    def fit(self, sample: Sequence[tf.Tensor]) -> None:
        batches = [self._split(raw) for raw in sample]
        lengths = np.concatenate([tokens.row_lengths() for tokens in batches])
        self._length = length_to_keep(lengths, _MAX_LENGTH)
        if lengths.max() > _MAX_LENGTH:
            progress.warn(
                f"{self.feature.name!r} has rows of up to {lengths.max():,} tokens. Networks and trees read "
                f"{self._length:,}: a longer row loses its repeats first, and then its rarest tokens."
            )
        keys = np.concatenate([keys_of(tokens.flat_values) for tokens in batches])
        self._vocabulary = Vocabularies([frequent(keys, _MIN_COUNT, _MAX_TOKENS)])
        if self.feature.kind == "category" and raw_dtype(self.feature) == "string":
            values = np.concatenate([tokens.flat_values for tokens in batches])
            self.spellings = {self.feature.name: retypable(values, _MIN_COUNT)}
        self._id_count = self._vocabulary.sizes[0] + 1
        self.vocabulary_sizes = [self._id_count]
        self.note = f"{self._id_count:,} token ids; zero-padded or thinned to {self._length:,}"

    def _split(self, raw: tf.Tensor) -> tf.RaggedTensor:
        if is_text(self.feature):
            return split_words(lower_case(joined_text(self.feature, raw)))
        flat = _flattened(raw)
        present = tf.not_equal(flat, "") if flat.dtype == tf.string else ~tf.math.is_nan(flat)
        return tf.ragged.boolean_mask(flat, present)

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        tokens = self._split(raw)
        ids = self._vocabulary(keys_of(tokens.flat_values)[:, None])[:, 0] + 1
        shape = [None, self._length]
        return tf.ensure_shape(self._thinned(tokens.with_flat_values(ids)).to_tensor(0, shape=shape), shape)

    def _thinned(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """Shorten the rows that are too long: drop repeats first, then unknown tokens, and then the rarest."""
        rows, values, lengths = ids.value_rowids(), tf.cast(ids.flat_values, tf.int64), ids.row_lengths()
        places = tf.where(tf.gather(lengths, rows) > self._length)[:, 0]
        rows, values = tf.gather(rows, places), tf.gather(values, places)
        distinct, which = tf.unique(rows * self._id_count + values)
        is_first = tf.gather(tf.math.unsorted_segment_min(places, which, tf.size(distinct)), which) == places
        ranks = tf.where(is_first, tf.where(values > 1, values, self._id_count), self._id_count + 1)
        by_rank = tf.gather(places, tf.argsort(rows * (self._id_count + 2) + ranks, stable=True))
        dropped = by_rank[places - tf.gather(ids.row_starts(), rows) >= self._length]
        is_kept = tf.scatter_nd(dropped[:, None], tf.ones_like(dropped), tf.shape(ids.flat_values, tf.int64)) == 0
        return tf.RaggedTensor.from_row_lengths(
            ids.flat_values[is_kept], tf.minimum(lengths, self._length), validate=False
        )

    def columns(self, prepared: Tensors) -> tf.Tensor:
        """Return the token count, and flags for unknown tokens and for each of the most frequent."""
        ids, width = prepared[self.key], min(self._id_count, _MAX_COLUMNS + 2)
        rows = tf.shape(ids)[0]
        positions = tf.range(rows)[:, None] * width + tf.where(ids < width, ids, 0)
        counts = tf.reshape(tf.math.unsorted_segment_sum(tf.ones_like(ids), positions, rows * width), [-1, width])
        length = tf.reduce_sum(tf.minimum(ids, 1), axis=1, keepdims=True)
        return tf.cast(tf.concat([length, tf.minimum(counts[:, 1:], 1)], axis=1), tf.float32)

    def user_input(self, feature: Feature, specs: Specs) -> UserInput:
        plain = super().user_input(feature, specs)
        return replace(plain, dtype="int32", fitted_axes=(0,), vocabulary_size=self._id_count)


def is_text(feature: Feature) -> bool:
    return feature.kind == "text" and feature.is_textual


def _flattened(raw: tf.Tensor) -> tf.Tensor:
    return tf.reshape(raw, [tf.shape(raw)[0], tf.reduce_prod(tf.shape(raw)[1:])])


def joined_text(feature: Feature, raw: tf.Tensor) -> tf.Tensor:
    """Join each row's texts."""
    flat = _flattened(raw)
    if feature.is_ragged:
        # Padding depends on the other rows, so it must add no spaces.
        flat = tf.ragged.boolean_mask(flat, tf.not_equal(flat, ""))
    return tf.strings.reduce_join(flat, axis=1, separator=" ")


def lower_case(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8"), encoding="utf-8")


def split_words(text: tf.Tensor) -> tf.RaggedTensor:
    # Scripts that put no space between words are read a character at a time.
    text = tf.strings.regex_replace(text, r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{So}!?])", r" \1 ")
    return tf.strings.split(tf.strings.regex_replace(text, r"[^\pL\pN\pM\p{So}!?']+", " "))
