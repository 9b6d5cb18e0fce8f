import functools
import sys
import unicodedata
from dataclasses import replace

import numpy as np
import pytest

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.pretrained.config import read_vocabulary
from shapeline.components.lib.pretrained.wordpiece import WordPiece

pytestmark = pytest.mark.slow

MOST_TOKENS = 48
HARD = [
    "",
    " \t\r\n",
    "Why hasn't my card arrived?! It's £5.50 (approx.) -- e-mail me@example.com",
    "Ünïcödé CAFÉ cafe\u0301 İstanbul ΟΔΥΣΣΕΥΣ Straße ǅ ﬁnal Ⅻ ＡＢＣ",
    "東京都に行きます。한국어 문장 ประเทศไทย مَرْحَبًا שָׁלוֹם हिन्दी 𠀀豈",
    "zero\u200bwidth soft\u00adhyphen nul\x00l bell\x07 \x0b\x0c\x1c\x85 no\u00a0break\u2028line\u3000 \ue000 \ufffd",
    "emoji😀inside 👩‍👩‍👧 ☃ $^`|~<=>+",
    "[CLS] a[SEP]b [sep] [MASK][MASK] [S\u200bEP] [UNK]\u0301 [unused1] ##ing",
    "a" * 100 + " " + "a" * 101 + " " + "é" * 100,
    "pneumonoultramicroscopicsilicovolcanoconiosis telecommunications",
    "word " * 200,
    "unbelievableness " * 30,
]


@functools.cache
def _random_texts():
    random = np.random.default_rng(0)
    # Libraries know different versions of Unicode, so these are the characters that no version has moved.
    old = unicodedata.ucd_3_2_0
    every = map(chr, range(sys.maxunicode + 1))
    stable = [each for each in every if old.category(each) == unicodedata.category(each) and each.isprintable()]
    pools = [stable, stable[:3000], list("abcdeinorstAEIOU   .'")]
    return [
        "".join(pools[pool][random.integers(len(pools[pool]))] for pool in random.choice(3, 40, p=[0.1, 0.2, 0.7]))
        for _ in range(3000)
    ]


@pytest.mark.parametrize(("lowercase", "strip_accents"), [(True, True), (False, False)])
def test_tokens_equal_those_of_the_models_own_tokenizer(minilm, lowercase, strip_accents):
    from tokenizers import Tokenizer, Truncation, normalizers

    own = Tokenizer.from_file(str(minilm / "tokenizer.json"))
    own.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    texts = HARD + _random_texts()
    expected = own.compile().encode_batch(texts, padding=None, truncation=Truncation(MOST_TOKENS))

    ours = WordPiece(replace(read_vocabulary(minilm), lowercase=lowercase, strip_accents=strip_accents), MOST_TOKENS)
    found = ours(tf.constant(texts)).to_list()
    assert [text for text, ids, own in zip(texts, found, expected, strict=True) if ids != list(own.ids)] == []
    assert ours(tf.constant([b"ca\xffrd \xe2\x82"])).to_list() == ours(tf.constant(["card"])).to_list()
