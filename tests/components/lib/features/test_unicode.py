"""The graph's NFC is the standard library's, and a model reads every Unicode form of a text alike."""

import random
import sys
import unicodedata

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.unicode import to_nfc


def nfc(text):
    return unicodedata.normalize("NFC", text)


def nfd(text):
    return unicodedata.normalize("NFD", text)


def in_graph(texts):
    return [each.decode() for each in to_nfc(tf.constant(texts, tf.string)).numpy()]


EVERY = [chr(code) for code in range(sys.maxunicode + 1)]
COMPOSITES = [each for each in EVERY if nfd(each) != each]


def test_every_character_that_has_two_forms_is_normalised():
    texts = [*COMPOSITES, *map(nfd, COMPOSITES)]
    assert in_graph(texts) == list(map(nfc, texts))


def test_accents_in_any_order_and_number_are_normalised():
    draw = random.Random(0)
    letters = [each for each in COMPOSITES if ord(each) < 0xAC40]
    accents = list(filter(unicodedata.combining, EVERY))
    later_parts = sorted({part for each in COMPOSITES for part in nfd(each)[1:]})
    pools = [letters, accents, later_parts, accents[:70], list(map(nfd, letters)), "aeoα\0 \n"]
    texts = ["".join(draw.choice(draw.choice(pools)) for _ in range(draw.randrange(8))) for _ in range(30_000)]
    assert in_graph(texts) == list(map(nfc, texts))


def test_the_shape_is_kept_and_bytes_that_are_no_text_stay():
    given = [[b"\xff e\xcc\x81", b""], ["e\u0301".encode(), b"plain"]]
    assert to_nfc(tf.constant(given)).numpy().tolist() == [given[0], ["\xe9".encode(), b"plain"]]
    assert to_nfc(tf.constant(np.empty((2, 0), object), tf.string)).shape == (2, 0)
