"""The families `linear` and `kernels`: their designs, the feature maps of each, and which the search tries."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.encoder import Modality
from shapeline.components.lib.features.time_steps import TimeSteps
from shapeline.components.lib.features.tokens import is_text
from shapeline.components.lib.training.estimator import Outcome
from shapeline.components.lib.training.learner import Learner, Member, Proposals, SearchSoFar
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .estimator import MAX_VALUES, LinearEstimator, LinearModule
from .feature_maps import FeatureMap, default_maps, max_sparse_columns
from .kernels import BRANCHES, COLUMNS_PER_KERNEL, GROUP, KernelPlan, RandomKernels
from .ngrams import CharacterNgrams, WordNgrams, text_features, texts_of, with_text_rows
from .solvers import Tuned

_MAX_ROWS_FOR_CHARACTERS = 50_000
"""A text has ten times as many n-grams of characters as of words. Past this, more rows are worth more than those."""
_MIN_LINEAR_SHARE, _MIN_KERNELS_SHARE = 0.1, 0.2
"""A family gets further designs only while it has this share of the ensemble's weights."""
_MAX_KERNEL_OUTPUTS = 2e9
"""The total of kernel outputs over all rows. It limits the kernels, and then the positions."""
_MIN_GROUPS = 2
_MIN_POSITIONS, _MAX_POSITIONS = 128, 1024
_RAMPS = 6


@dataclass(frozen=True)
class _LinearModelLearner(Learner):
    """What the two families share. Each adds its design, its feature maps and its proposals."""

    design_type: ClassVar[type[BaseModel]]

    source: BaseModel
    tuned: Tuned | None = None

    def feature_maps(self, data: TrainingData, seed: int) -> list[FeatureMap]:
        """Return new, unfitted feature maps."""
        raise NotImplementedError

    @classmethod
    def first_untried(cls, search: SearchSoFar, designs: Iterable[tuple[str, BaseModel]]) -> Proposals:
        seen = [learner.source for learner in search.proposed if isinstance(learner, cls)]
        new: Proposals = [(name, cls(design)) for name, design in designs if design not in seen]
        return new[:1]

    def to_design(self) -> dict[str, Any]:
        return self.source.model_dump(mode="json")

    @classmethod
    def from_design(cls, design: dict[str, Any], parents: tuple[Member, ...]) -> Self:
        return cls(cls.design_type.model_validate(design))

    def for_refit(self, outcome: Outcome) -> Self:
        return replace(self, tuned=Tuned.from_outcome(outcome.chosen))

    def estimator(self, data: TrainingData, seed: int, device: str | None) -> LinearEstimator:
        with tf.device("CPU:0"):
            return LinearEstimator(self.feature_maps(data, seed), data.head, seed, self.tuned)

    def complexity(self, outcome: Outcome) -> float:
        return 0.0

    def module(self, data: TrainingData, member: Member, parents: Sequence[tf.Module]) -> LinearModule:
        return LinearModule(self.feature_maps(data, member.job.seed), member.state())


class LinearDesign(BaseModel, frozen=True):
    words: int = 2
    """The most words in an n-gram, or 0 for none."""
    characters: int = 5
    """The most characters in an n-gram, or 0 for none. The fewest are 2."""
    first_characters: int = 256
    """How many of a text's characters those n-grams are taken from."""
    ramps: int = 6
    """How many linear pieces a number's effect may have, along its ranks."""


def _linear_designs(search: SearchSoFar, has_weight: bool) -> Iterator[tuple[str, LinearDesign]]:
    modalities = search.summary.modalities
    if Modality.TOKENS in modalities:
        both, words = ("ngrams", LinearDesign()), ("words", LinearDesign(characters=0))
        first, second = (both, words) if search.summary.rows <= _MAX_ROWS_FOR_CHARACTERS else (words, both)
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
class LinearLearner(_LinearModelLearner):
    family: ClassVar[str] = "linear"
    design_type: ClassVar[type[BaseModel]] = LinearDesign
    needs_raw_features: ClassVar[bool] = True

    source: LinearDesign

    @classmethod
    def propose(cls, search: SearchSoFar) -> Proposals:
        return cls.first_untried(search, _linear_designs(search, search.share_of(cls) >= _MIN_LINEAR_SHARE))

    def splits(self, data: TrainingData) -> Splits:
        return with_text_rows(data)

    def feature_maps(self, data: TrainingData, seed: int) -> list[FeatureMap]:
        design, preprocessor, features = self.source, data.preprocessor, text_features(data)
        as_words = [
            each for each in preprocessor.tensor_encoders if each.modality is Modality.TOKENS and is_text(each.feature)
        ]
        maps = default_maps(preprocessor, data.head.width, design.ramps, without=as_words)
        for feature in features:
            key, max_columns = preprocessor.raw_keys[feature.name], max_sparse_columns(data.head.width * len(features))
            if design.words:
                maps.append(WordNgrams(feature, key, texts_of(data), range(1, design.words + 1), max_columns))
            if design.characters:
                lengths = range(2, design.characters + 1)
                maps.append(
                    CharacterNgrams(feature, key, texts_of(data), lengths, max_columns, design.first_characters)
                )
        return maps


class KernelDesign(BaseModel, frozen=True):
    kernels: int = 1536
    """For each series, at most. Many or long rows get fewer."""
    taps: int = 9
    centred: float = 0.75
    """The share of kernels that sum to 0, and so see a series' shape and not its level."""


_KERNEL_DESIGNS = [
    KernelDesign(),
    KernelDesign(taps=5, centred=0.5),
    KernelDesign(taps=15, centred=1),
    KernelDesign(kernels=4608),
    KernelDesign(kernels=4608, taps=3, centred=0.5),
]


def plan_kernels(design: KernelDesign, steps: TimeSteps, rows: int, series: int) -> KernelPlan:
    """Fit a design to the time and the memory that one of several series may take."""
    kernels_per_group = BRANCHES * GROUP
    outputs_per_row = _MAX_KERNEL_OUTPUTS * design.kernels / _KERNEL_DESIGNS[0].kernels / (rows * series)
    by_time = outputs_per_row / min(steps.length, _MAX_POSITIONS)
    by_memory = 0.8 * MAX_VALUES / (rows * series * COLUMNS_PER_KERNEL)
    kernels = min(design.kernels / math.sqrt(series), by_time, by_memory)
    groups = max(_MIN_GROUPS if series == 1 else 1, int(kernels / kernels_per_group))
    positions = np.clip(outputs_per_row / (groups * kernels_per_group), _MIN_POSITIONS, _MAX_POSITIONS)
    return KernelPlan(groups, design.taps, math.ceil(steps.length / positions), design.centred, MAX_VALUES // series)


@dataclass(frozen=True)
class KernelLearner(_LinearModelLearner):
    family: ClassVar[str] = "kernels"
    design_type: ClassVar[type[BaseModel]] = KernelDesign

    source: KernelDesign

    @classmethod
    def propose(cls, search: SearchSoFar) -> Proposals:
        if {Modality.SERIES, Modality.VECTOR}.isdisjoint(search.summary.modalities):
            return []
        designs = _KERNEL_DESIGNS if search.share_of(cls) >= _MIN_KERNELS_SHARE else _KERNEL_DESIGNS[:1]
        return cls.first_untried(search, [(f"kernels{each.kernels}x{each.taps}", each) for each in designs])

    def feature_maps(self, data: TrainingData, seed: int) -> list[FeatureMap]:
        series = {each: each.steps for each in data.preprocessor.tensor_encoders if each.steps}
        maps = default_maps(data.preprocessor, data.head.width, _RAMPS, without=series)
        for index, (each, steps) in enumerate(series.items()):
            plan = plan_kernels(self.source, steps, data.summary.rows, len(series))
            maps.append(RandomKernels(each.key, steps, plan, [seed, index], data.prepared.train.buckets[0]))
        return maps

    def complexity(self, outcome: Outcome) -> float:
        """The kernels are one hidden layer."""
        return 1.0
