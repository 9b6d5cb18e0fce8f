"""The family `linear`: its designs, the columns that each reads, and which the search tries."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel

from shapeline.components.lib.models.data.training_data import Splits, TrainingData
from shapeline.components.lib.models.families.linear_head.blocks import Block, most_sparse_columns, plain_blocks
from shapeline.components.lib.models.families.linear_head.learner import HeadLearner
from shapeline.components.lib.models.features.encoder import Modality
from shapeline.components.lib.models.features.tokens import is_text
from shapeline.components.lib.models.learners.learner import Proposals, Reads, SearchSoFar

from .ngrams import CharacterNgrams, WordNgrams
from .texts import text_features, texts_of, with_text_rows

_MOST_ROWS_FOR_CHARACTERS = 50_000
"""A text has ten times as many n-grams of characters as of words. Past this, more rows are worth more than those."""
_LEAST_WEIGHT = 0.1


class LinearDesign(BaseModel, frozen=True):
    words: int = 2
    """The most words in an n-gram, or 0 for none."""
    characters: int = 5
    """The most characters in an n-gram, or 0 for none. The fewest are 2."""
    first_characters: int = 256
    """How many of a text's characters those n-grams are taken from."""
    ramps: int = 6
    """How many straight pieces a number's effect may have, along its ranks."""


def _designs(search: SearchSoFar, has_weight: bool) -> Iterator[tuple[str, LinearDesign]]:
    modalities = search.scale.modalities
    if Modality.TOKENS in modalities:
        both, words = ("ngrams", LinearDesign()), ("words", LinearDesign(characters=0))
        first, second = (both, words) if search.scale.rows <= _MOST_ROWS_FOR_CHARACTERS else (words, both)
        yield first
    elif set(modalities) - {Modality.IMAGE, Modality.SERIES}:
        yield "linear", LinearDesign()
    if Modality.EMBEDDING in modalities:
        yield "embedding", LinearDesign(words=0, characters=0)
    if Modality.TOKENS in modalities and has_weight:
        yield "characters", LinearDesign(words=0, characters=4, first_characters=1024)
        yield second
        yield "phrases", LinearDesign(words=3, characters=6)


@dataclass(frozen=True)
class LinearLearner(HeadLearner):
    family: ClassVar[str] = "linear"
    design_type: ClassVar[type[BaseModel]] = LinearDesign
    reads: ClassVar[Reads] = Reads.RAW

    source: LinearDesign

    @classmethod
    def propose(cls, search: SearchSoFar) -> Proposals:
        return cls.first_new(search, _designs(search, search.share_of(cls) >= _LEAST_WEIGHT))

    def splits(self, data: TrainingData) -> Splits:
        return with_text_rows(data)

    def blocks(self, data: TrainingData, seed: int) -> list[Block]:
        design, preprocessor, features = self.source, data.preprocessor, text_features(data)
        as_words = [
            each for each in preprocessor.tensor_encoders if each.modality is Modality.TOKENS and is_text(each.feature)
        ]
        blocks = plain_blocks(preprocessor, data.head.width, design.ramps, without=as_words)
        for feature in features:
            key, most = preprocessor.raw_keys[feature.name], most_sparse_columns(data.head.width * len(features))
            if design.words:
                blocks.append(WordNgrams(feature, key, texts_of(data), range(1, design.words + 1), most))
            if design.characters:
                lengths = range(2, design.characters + 1)
                blocks.append(CharacterNgrams(feature, key, texts_of(data), lengths, most, design.first_characters))
        return blocks
