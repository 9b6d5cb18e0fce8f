"""The graph's NFC is the standard library's, and a model reads every Unicode form of a text alike."""

import random
import sys
import unicodedata

import numpy as np
import pyarrow as pa
import pytest

from shapeline.components import load_model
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


@pytest.mark.slow
def test_a_model_gives_every_form_one_prediction_and_so_does_its_saved_model(make_records, trained):
    flags = np.random.default_rng(0).random((3, 300)) < 0.5
    words = np.where(flags, "tuyệt", "chậm").tolist()
    columns = {
        "review": [f"sản phẩm {word}" for word in words[0]],
        "grade": list(map(nfd, words[1])),
        "tags": pa.array([[nfd(word) if row % 2 else word, "한글"] for row, word in enumerate(words[2])]),
        "y": flags.T.astype(np.int64),
    }
    records, held_out = make_records(columns, "multilabel", range(3), kinds={"review": "text"})
    folder = trained(records, epochs=20, learning_rate=0.02)
    model, saved = load_model(folder), tf.saved_model.load(str(folder / "saved_model"))
    expected = model.outputs(held_out)
    assert ((expected > 0.5) == flags.T[-60:]).all()
    for form in (nfc, nfd):
        rows = tf.nest.map_structure(form, held_out.drop(["y"]).to_pydict())
        np.testing.assert_array_equal(model.logits(rows), model.logits(held_out))
        served = saved.signatures["serving_default"](**{name: tf.constant(each) for name, each in rows.items()})
        np.testing.assert_allclose(served["probabilities"], expected, atol=1e-6)
