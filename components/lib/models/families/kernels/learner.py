"""The family `kernels`: its designs, how many kernels the data's size allows, and which designs the search tries."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import BaseModel

from shapeline.components.lib.models.data.training_data import TrainingData
from shapeline.components.lib.models.families.linear_head.blocks import Block, plain_blocks
from shapeline.components.lib.models.families.linear_head.estimator import MOST_VALUES
from shapeline.components.lib.models.families.linear_head.learner import HeadLearner
from shapeline.components.lib.models.features.encoder import Modality
from shapeline.components.lib.models.features.time_steps import TimeSteps
from shapeline.components.lib.models.learners.learner import Proposals, SearchSoFar
from shapeline.components.lib.models.learners.outcome import Outcome

from .transform import BRANCHES, COLUMNS_PER_KERNEL, GROUP, Kernels, Shape

_OUTPUTS = 2e9
"""How many outputs of kernels all rows may take together. That bounds the kernels, and then the places."""
_FEWEST_GROUPS = 2
_FEWEST_PLACES, _MOST_PLACES = 128, 1024
_RAMPS = 6
_LEAST_WEIGHT = 0.2


class KernelDesign(BaseModel, frozen=True):
    kernels: int = 1536
    """For each series, at most. Many or long rows get fewer."""
    taps: int = 9
    centred: float = 0.75
    """The share of kernels that sum to 0, and so see a series' shape and not its level."""


_DESIGNS = [
    KernelDesign(),
    KernelDesign(taps=5, centred=0.5),
    KernelDesign(taps=15, centred=1),
    KernelDesign(kernels=4608),
    KernelDesign(kernels=4608, taps=3, centred=0.5),
]


def shape_for(design: KernelDesign, steps: TimeSteps, rows: int, series: int) -> Shape:
    """Fit a design to the time and the memory that one of several series may take."""
    kernels_per_group = BRANCHES * GROUP
    outputs_per_row = _OUTPUTS * design.kernels / _DESIGNS[0].kernels / (rows * series)
    by_time = outputs_per_row / min(steps.length, _MOST_PLACES)
    by_memory = 0.8 * MOST_VALUES / (rows * series * COLUMNS_PER_KERNEL)
    kernels = min(design.kernels / math.sqrt(series), by_time, by_memory)
    groups = max(_FEWEST_GROUPS if series == 1 else 1, int(kernels / kernels_per_group))
    places = np.clip(outputs_per_row / (groups * kernels_per_group), _FEWEST_PLACES, _MOST_PLACES)
    return Shape(groups, design.taps, math.ceil(steps.length / places), design.centred, MOST_VALUES // series)


@dataclass(frozen=True)
class KernelLearner(HeadLearner):
    family: ClassVar[str] = "kernels"
    design_type: ClassVar[type[BaseModel]] = KernelDesign

    source: KernelDesign

    @classmethod
    def propose(cls, search: SearchSoFar) -> Proposals:
        if {Modality.SERIES, Modality.VECTOR}.isdisjoint(search.scale.modalities):
            return []
        designs = _DESIGNS if search.share_of(cls) >= _LEAST_WEIGHT else _DESIGNS[:1]
        return cls.first_new(search, [(f"kernels{each.kernels}x{each.taps}", each) for each in designs])

    def blocks(self, data: TrainingData, seed: int) -> list[Block]:
        series = {each: each.steps for each in data.preprocessor.tensor_encoders if each.steps}
        blocks = plain_blocks(data.preprocessor, data.head.width, _RAMPS, without=series)
        for index, (each, steps) in enumerate(series.items()):
            shape = shape_for(self.source, steps, data.scale.rows, len(series))
            blocks.append(Kernels(each.key, steps, shape, [seed, index], data.prepared.train.buckets[0]))
        return blocks

    def complexity(self, outcome: Outcome) -> float:
        """The kernels are one hidden layer."""
        return 1.0
