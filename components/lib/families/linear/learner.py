"""The families `linear` and `kernels`: their hyperparameters and feature maps, and which the search tries."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.encoder import Modality
from shapeline.components.lib.features.time_steps import TimeSteps
from shapeline.components.lib.features.tokens import is_text
from shapeline.components.lib.training.estimator import Outcome
from shapeline.components.lib.training.learner import ALL_LOSSES, Learner, Member, Proposals, SearchSoFar
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .estimator import MAX_VALUES, LinearEstimator, LinearModule
from .feature_maps import FeatureMap, default_maps, max_sparse_columns
from .kernels import BRANCHES, COLUMNS_PER_KERNEL, GROUP, KernelPlan, RandomKernels
from .ngrams import CharacterNgrams, WordNgrams, text_features, texts_of, with_text_rows
from .pairs import PairsMap
from .solvers import Tuned

_MAX_ROWS_FOR_CHARACTERS = 50_000
"""A text has ten times as many n-grams of characters as of words. Past this, more rows are worth more than those."""
_MIN_LINEAR_SHARE, _MIN_KERNELS_SHARE = 0.1, 0.2
"""A family gets further designs only while it has this share of the ensemble's weights."""
_MIN_CROSSES_SHARE = 0.6
"""Pairs of values are tried once trees that read combinations have this share."""
_MAX_KERNEL_OUTPUTS = 2e9
"""The total of kernel outputs over all rows. It limits the kernels, and then the positions."""
_MIN_GROUPS = 2
_MIN_POSITIONS, _MAX_POSITIONS = 128, 1024
_RAMPS = 6


def _first_untried(search: SearchSoFar, proposals: Iterable[tuple[str, Learner]]) -> Proposals:
    return [(name, learner) for name, learner in proposals if learner not in search.proposed][:1]


@dataclass(frozen=True)
class _LinearModelLearner(Learner):
    """What the two families share. Each adds its hyperparameters, its feature maps and its proposals."""

    losses = ALL_LOSSES

    tuned: Tuned | None = field(default=None, kw_only=True)

    def feature_maps(self, data: TrainingData, seed: int) -> list[FeatureMap]:
        """Return new, unfitted feature maps."""
        raise NotImplementedError

    def to_design(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tuned"}

    def for_refit(self, outcome: Outcome) -> Self:
        return replace(self, tuned=Tuned.from_outcome(outcome.chosen))

    def estimator(self, data: TrainingData, seed: int, device: str | None) -> LinearEstimator:
        with tf.device("CPU:0"):
            return LinearEstimator(self.feature_maps(data, seed), data.head, seed, self.tuned)

    def complexity(self, outcome: Outcome) -> float:
        return 0.0

    def module(self, data: TrainingData, member: Member, parents: Sequence[tf.Module]) -> LinearModule:
        return LinearModule(self.feature_maps(data, member.job.seed), member.state())


@dataclass(frozen=True)
class LinearLearner(_LinearModelLearner):
    family = "linear"
    needs_raw_features = True

    words: int = 2
    """The most words in an n-gram, or 0 for none."""
    characters: int = 5
    """The most characters in an n-gram, or 0 for none. The fewest are 2."""
    first_characters: int = 256
    """How many of a text's characters those n-grams are taken from."""
    ramps: int = 6
    """How many linear pieces a number's effect may have, along its ranks."""
    pairs: bool = False
    """Whether it also has a coefficient for each pair of values in two categories or codes."""

    @classmethod
    def _by_preference(cls, search: SearchSoFar) -> Iterator[tuple[str, Self]]:
        modalities = search.summary.modalities
        if Modality.TOKENS in modalities:
            both, words = ("ngrams", cls()), ("words", cls(characters=0))
            first, second = (both, words) if search.summary.rows <= _MAX_ROWS_FOR_CHARACTERS else (words, both)
            yield first
        elif set(modalities) - {Modality.IMAGE, Modality.SERIES}:
            yield "linear", cls()
            if search.summary.id_columns > 1 and search.share_with("crosses") >= _MIN_CROSSES_SHARE:
                yield "linear-pairs", cls(pairs=True)
        if Modality.EMBEDDING in modalities:
            yield "embedding", cls(words=0, characters=0)
        if Modality.TOKENS in modalities and search.share_of(cls) >= _MIN_LINEAR_SHARE:
            yield "characters", cls(words=0, characters=4, first_characters=1024)
            yield second
            yield "phrases", cls(words=3, characters=6)

    @classmethod
    def propose(cls, search: SearchSoFar) -> Proposals:
        return _first_untried(search, cls._by_preference(search))

    def splits(self, data: TrainingData) -> Splits:
        return with_text_rows(data)

    def feature_maps(self, data: TrainingData, seed: int) -> list[FeatureMap]:
        preprocessor, features = data.preprocessor, text_features(data)
        as_words = [
            each for each in preprocessor.tensor_encoders if each.modality is Modality.TOKENS and is_text(each.feature)
        ]
        maps = default_maps(preprocessor, data.head.width, self.ramps, without=as_words)
        if self.pairs and data.summary.id_columns:
            maps.append(PairsMap(preprocessor, data.summary.id_columns, max_sparse_columns(data.head.width)))
        for feature in features:
            key, max_columns = preprocessor.raw_keys[feature.name], max_sparse_columns(data.head.width * len(features))
            if self.words:
                maps.append(WordNgrams(feature, key, texts_of(data), range(1, self.words + 1), max_columns))
            if self.characters:
                lengths = range(2, self.characters + 1)
                maps.append(CharacterNgrams(feature, key, texts_of(data), lengths, max_columns, self.first_characters))
        return maps


@dataclass(frozen=True)
class KernelLearner(_LinearModelLearner):
    family = "kernels"

    kernels: int = 1536
    """For each series, at most. Many or long rows get fewer."""
    taps: int = 9
    centred: float = 0.75
    """The share of kernels that sum to 0, and so see a series' shape and not its level."""

    @classmethod
    def propose(cls, search: SearchSoFar) -> Proposals:
        if {Modality.SERIES, Modality.VECTOR}.isdisjoint(search.summary.modalities):
            return []
        learners = [cls()]
        if search.share_of(cls) >= _MIN_KERNELS_SHARE:
            learners += [cls(taps=5, centred=0.5), cls(taps=15, centred=1.0)]
            learners += [cls(kernels=4608), cls(kernels=4608, taps=3, centred=0.5)]
        return _first_untried(search, [(f"kernels{each.kernels}x{each.taps}", each) for each in learners])

    def plan(self, steps: TimeSteps, rows: int, series: int) -> KernelPlan:
        """Fit the kernels to the time and the memory that one of several series may take."""
        kernels_per_group = BRANCHES * GROUP
        outputs_per_row = _MAX_KERNEL_OUTPUTS * self.kernels / KernelLearner.kernels / (rows * series)
        by_time = outputs_per_row / min(steps.length, _MAX_POSITIONS)
        by_memory = 0.8 * MAX_VALUES / (rows * series * COLUMNS_PER_KERNEL)
        kernels = min(self.kernels / math.sqrt(series), by_time, by_memory)
        groups = max(_MIN_GROUPS if series == 1 else 1, int(kernels / kernels_per_group))
        positions = np.clip(outputs_per_row / (groups * kernels_per_group), _MIN_POSITIONS, _MAX_POSITIONS)
        return KernelPlan(groups, self.taps, math.ceil(steps.length / positions), self.centred, MAX_VALUES // series)

    def feature_maps(self, data: TrainingData, seed: int) -> list[FeatureMap]:
        series = {each: each.steps for each in data.preprocessor.tensor_encoders if each.steps}
        maps = default_maps(data.preprocessor, data.head.width, _RAMPS, without=series)
        for index, (each, steps) in enumerate(series.items()):
            plan = self.plan(steps, data.summary.rows, len(series))
            maps.append(RandomKernels(each.key, steps, plan, [seed, index], data.prepared.train.buckets[0]))
        return maps

    def complexity(self, outcome: Outcome) -> float:
        """The kernels are one hidden layer."""
        return 1.0
