"""Unicode normalisation to NFC, which TensorFlow has only in tensorflow-text. The algorithm is that of UAX #15."""

import functools
import unicodedata
from collections.abc import Callable, Mapping

import numpy as np

from shapeline.components.lib.core.frameworks import tf

_CODE_POINTS = 0x30000
"""No later character has a decomposition or a combining class."""
_PAIR = 1 << 21
"""Two code points make one key, `first * _PAIR + second`."""
_LONGEST_DECOMPOSITION = 4
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)


def to_nfc(texts: tf.Tensor) -> tf.Tensor:
    """Normalise strings of any shape, so that `é` is the same as `e` and an accent. Invalid UTF-8 stays as it is."""
    normalised = _normaliser()(tf.reshape(texts, [-1]))
    return tf.ensure_shape(tf.reshape(normalised, tf.shape(texts)), texts.shape)


class _Table:
    """A mapping from integers, in constants, so that the exported graph has no table to initialise."""

    def __init__(self, values: Mapping[int, int] | Mapping[int, list[int]]) -> None:
        self._keys = np.array([*sorted(values), np.iinfo(np.int64).max])
        rows = np.array([values[key] for key in sorted(values)], np.int32)
        self._values = np.concatenate([rows, np.zeros_like(rows[:1])])

    def __call__(self, keys: tf.Tensor) -> tf.Tensor:
        """Give zeros for an unknown key."""
        keys, known = tf.cast(keys, tf.int64), tf.constant(self._keys)
        positions = tf.searchsorted(known, keys)
        return tf.gather(self._values, tf.where(tf.gather(known, positions) == keys, positions, len(self._keys) - 1))


class _Normaliser:
    def __init__(self) -> None:
        classes, decompositions, compositions, never_composed = {}, {}, {}, []
        for code in range(_CODE_POINTS):
            character = chr(code)
            if combining_class := unicodedata.combining(character):
                classes[code] = combining_class
            if (parts := unicodedata.normalize("NFD", character)) == character:
                continue
            if code in _HANGUL_SYLLABLES:
                # They hold no accent that could be reordered, so they need not be taken apart.
                compositions[ord(unicodedata.normalize("NFC", parts[:-1])) * _PAIR + ord(parts[-1])] = code
                continue
            decompositions[code] = [*map(ord, parts.ljust(_LONGEST_DECOMPOSITION, "\0"))]
            if unicodedata.is_normalized("NFC", character):
                first, second = (int(each, 16) for each in unicodedata.decomposition(character).split())
                compositions[first * _PAIR + second] = code
            else:
                never_composed.append(code)
        self._classes, self._decompositions = _Table(classes), _Table(decompositions)
        self._compositions = _Table(compositions)
        unstable = sorted({*classes, *never_composed, *(pair % _PAIR for pair in compositions)})
        self._may_change = f"(?s).*[{''.join(map(chr, unstable))}].*"

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        chosen = tf.where(tf.strings.regex_full_match(texts, self._may_change))

        def normalised() -> tf.Tensor:
            # The NUL keeps a text's first accent from joining the last letter of the text before.
            marked = "\0" + tf.gather_nd(texts, chosen)
            # The raw operations leave out hundreds of checks, which would slow the loading of every model.
            splits, codes = tf.raw_ops.UnicodeDecode(input=marked, input_encoding="UTF-8")
            codes, origins = self._decomposed(codes)
            codes, origins = self._composed(self._reordered(codes), origins)
            splits = tf.searchsorted(origins, splits)
            encoded = tf.raw_ops.UnicodeEncode(input_values=codes, input_splits=splits, output_encoding="UTF-8")
            return tf.tensor_scatter_nd_update(texts, chosen, tf.strings.substr(encoded, 1, -1))

        return tf.cond(tf.size(chosen) > 0, normalised, lambda: texts)

    def _decomposed(self, codes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Also give the index of the character that each part came from."""
        parts = self._decompositions(codes)
        filled = tf.where((parts > 0) | (np.arange(_LONGEST_DECOMPOSITION) == 0))
        return tf.gather_nd(tf.where(parts > 0, parts, codes[:, None]), filled), filled[:, 0]

    def _reordered(self, codes: tf.Tensor) -> tf.Tensor:
        """Sort the accents of each starter, which is a character of combining class 0, by their class."""
        classes = tf.cast(self._classes(codes), tf.int64)
        starters, accents = tf.cumsum(tf.cast(classes == 0, tf.int64)), tf.where(classes > 0)
        order = tf.argsort(tf.gather_nd(starters * 256 + classes, accents), stable=True)
        return tf.tensor_scatter_nd_update(codes, accents, tf.gather(tf.gather_nd(codes, accents), order))

    def _composed(self, codes: tf.Tensor, origins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """In each round, every starter takes up the first character after it that it can."""

        def compose_once(codes: tf.Tensor, origins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            classes, count = self._classes(codes), tf.size(codes)
            # From here on, entry i is about the character at i + 1.
            before, own = classes[:-1], classes[1:]
            owners = tf.cumsum(tf.cast(before == 0, tf.int32)) - 1
            starters = tf.gather(tf.where(before == 0), owners)
            pairs = tf.cast(tf.gather_nd(codes, starters), tf.int64) * _PAIR
            composites = self._compositions(pairs + tf.cast(codes[1:], tf.int64))
            may_join = (composites > 0) & ((before == 0) | (before < own))
            candidates = tf.where(may_join, tf.range(count - 1), count)
            first = tf.math.unsorted_segment_min(candidates, owners, count)
            joins = candidates == tf.minimum(tf.gather(first, owners), count - 1)
            joined, kept = tf.where(joins), tf.where(tf.concat([[True], ~joins], axis=0))
            codes = tf.tensor_scatter_nd_update(codes, tf.gather_nd(starters, joined), tf.gather_nd(composites, joined))
            return tf.gather_nd(codes, kept), tf.gather_nd(origins, kept)

        return tf.while_loop(
            lambda *_: True, compose_once, (codes, origins), maximum_iterations=_LONGEST_DECOMPOSITION - 1
        )


@functools.cache
def _normaliser() -> Callable[[tf.Tensor], tf.Tensor]:
    """One function, so that a SavedModel holds its tables once."""
    return tf.function(_Normaliser().__call__, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
