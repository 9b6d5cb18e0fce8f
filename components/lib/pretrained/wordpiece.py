"""BERT's tokenizer in TensorFlow's own operations. KerasHub's needs tensorflow-text wherever the model is loaded."""

import re
import string
import sys
import unicodedata
from collections.abc import Mapping

from shapeline.components.lib.core.frameworks import tf

from .config import Vocabulary

_IDEOGRAPH = (
    r"[\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}"
    r"\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)
_NO_UTF8 = b"\xff"
"""A byte that valid text never has, and so can mark positions in it."""
_BYTES_READ_PER_TOKEN = 128
"""The rest of a huge text is never looked at. Only one that is nearly all spaces or endless words loses tokens."""


def _normalized(character: str, vocabulary: Vocabulary) -> str:
    """Return what one character becomes, with spaces around punctuation."""
    if character in "\t\n\r":
        return " "
    if character == "\ufffd" or unicodedata.category(character) in ("Cc", "Cf"):
        return ""
    if character.isspace():
        return " "
    text = character
    if vocabulary.strip_accents:
        text = "".join(each for each in unicodedata.normalize("NFD", text) if unicodedata.category(each) != "Mn")
    if vocabulary.lowercase:
        text = text.lower()
    return "".join(
        f" {each} " if each in string.punctuation or unicodedata.category(each)[0] == "P" else each for each in text
    )


def _replacements(vocabulary: Vocabulary) -> dict[str, str]:
    every = map(chr, range(sys.maxunicode + 1))
    assigned = (each for each in every if unicodedata.category(each) not in ("Cn", "Co", "Cs"))
    return {each: new for each in assigned if (new := _normalized(each, vocabulary)) != each}


def _table(pairs: Mapping[str, str] | Mapping[str, int], default: bytes | int) -> tf.lookup.StaticHashTable:
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(list(pairs), list(pairs.values())), default)


class WordPiece(tf.Module):
    def __init__(self, vocabulary: Vocabulary, max_tokens: int, prompt: str = "") -> None:
        super().__init__()
        self._vocabulary, self.max_tokens, self._prompt = vocabulary, max_tokens, prompt
        self._replacements = _table(_replacements(vocabulary), _NO_UTF8)
        self._ids = _table(vocabulary.ids, -1)
        self._longest_piece = max(len(piece.encode()) for piece in vocabulary.ids)

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Return int32 [rows, (tokens)], from `[CLS]` to `[SEP]`."""
        room = self.max_tokens - 2
        words = self._words(self._prompt + texts if self._prompt else texts)[:, :room]
        distinct, positions = tf.unique(words.flat_values)
        ids = words.with_values(tf.gather(self._pieces(distinct), positions)).merge_dims(1, 2)[:, :room]
        column = tf.ones([tf.shape(texts)[0], 1], tf.int32)
        return tf.concat([column * self._vocabulary.first, ids, column * self._vocabulary.last], axis=1)

    def _words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.substr(texts, 0, _BYTES_READ_PER_TOKEN * self.max_tokens)
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        if special_tokens := sorted(self._vocabulary.special_tokens, key=len, reverse=True):
            pattern = "|".join(map(re.escape, special_tokens))
            texts = tf.strings.regex_replace(texts, tf.constant(pattern), tf.constant(_NO_UTF8 + rb"\0" + _NO_UTF8))
        parts = tf.strings.split(texts, _NO_UTF8)
        is_special = tf.ragged.range(parts.row_lengths()).flat_values % 2 == 1
        normalized = tf.where(is_special, parts.flat_values, self._normalized(parts.flat_values))
        return tf.strings.split(tf.strings.reduce_join(parts.with_values(normalized), axis=1, separator=" "))

    def _normalized(self, texts: tf.Tensor) -> tf.Tensor:
        # Private characters and ideographs are too many for the table.
        texts = tf.strings.regex_replace(texts, r"\p{Co}", "")
        if self._vocabulary.space_ideographs:
            texts = tf.strings.regex_replace(texts, _IDEOGRAPH, r" \0 ")
        characters = tf.strings.unicode_split(texts, "UTF-8")
        replaced = self._replacements.lookup(characters.flat_values)
        replaced = tf.where(tf.equal(replaced, _NO_UTF8), characters.flat_values, replaced)
        return tf.strings.reduce_join(characters.with_values(replaced), axis=1)

    def _pieces(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Greedily match the longest known piece of every word. A word with an unmatched remainder is unknown."""
        prefix, unknown = self._vocabulary.prefix, self._vocabulary.unknown
        lengths = tf.range(self._longest_piece, 0, -1)

        def cut(remainders: tf.Tensor, owners: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            is_first = tf.size(found) == 0
            tried = tf.tile(lengths, tf.shape(remainders))
            heads = tf.strings.substr(tf.repeat(remainders, self._longest_piece), tf.zeros_like(tried), tried)
            ids = tf.reshape(self._ids.lookup(tf.where(is_first, "", prefix) + heads), [-1, self._longest_piece])
            longest = tf.argmax(tf.where(ids >= 0, lengths, 0), axis=1, output_type=tf.int32)
            chosen, taken = tf.gather(ids, longest, batch_dims=1), tf.gather(lengths, longest)
            sizes = tf.strings.length(remainders)
            has_more = (chosen >= 0) & (taken < sizes)
            remainders = tf.strings.substr(remainders[has_more], taken[has_more], sizes[has_more])
            return remainders, owners[has_more], tf.concat([found, tf.stack([owners, chosen], axis=1)], axis=0)

        count = tf.size(words)
        # No piece is empty, so a word that is too long becomes one that is unknown.
        words = tf.where(tf.strings.length(words, "UTF8_CHAR") > self._vocabulary.max_word_length, "", words)
        *_, found = tf.while_loop(
            lambda remainders, *_: tf.size(remainders) > 0,
            cut,
            (words, tf.range(count), tf.zeros([0, 2], tf.int32)),
            shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None]), tf.TensorShape([None, 2])),
        )
        owners, ids = tf.unstack(found, axis=1)
        is_known = tf.gather(tf.math.unsorted_segment_min(ids, owners, count) >= 0, owners)
        is_kept = is_known | (ids < 0)
        return tf.ragged.stack_dynamic_partitions(
            tf.where(ids < 0, unknown, ids)[is_kept], tf.cast(owners[is_kept], tf.int64), tf.cast(count, tf.int64)
        )
