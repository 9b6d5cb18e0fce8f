"""Boosted trees as a Learner, and which of them the search tries."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.training.estimator import Outcome
from shapeline.components.lib.training.forests import (
    MAX_DEPTH,
    MAX_LEAVES,
    LeafwiseForest,
    LeafwiseModule,
    SymmetricForest,
    SymmetricModule,
)
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.learner import (
    ALL_LOSSES,
    GeneratedColumns,
    Learner,
    Member,
    Proposals,
    SearchSoFar,
)
from shapeline.components.lib.training.training_data import TrainingData

from .columns import FittedColumns
from .design import TreeDesign
from .estimator import TreesEstimator
from .leafwise import LeafwiseEstimator
from .symmetric import SymmetricEstimator

LEAFWISE_DESIGNS = (
    TreeDesign(leaves=MAX_LEAVES, column_share=0.3, penalty=0.1, arithmetic=True),
    TreeDesign(leaves=MAX_LEAVES, column_share=0.15, penalty=5, crosses=True),
)
"""They are quick for one logit, and show in the first iteration which generated columns help."""
SYMMETRIC_DESIGNS = (
    TreeDesign(),
    TreeDesign(arithmetic=True, crosses=True),
    TreeDesign(depth=4, randomness=0.3, levels=True),
    TreeDesign(depth=7, column_share=0.25, randomness=2, penalty=1, arithmetic=True, crosses=True),
)
_MAX_OUTPUTS = 50
"""A tree's cost grows with the logits, and beyond this no useful number of trees fits in a search's time."""
_REFIT_TREES = 1.15
"""A refit has more rows, and gets this many times the trees."""
_MIN_SHARE = 0.1
"""With less of the ensemble's weight, no more trees are proposed once both shapes have been tried."""
_MIN_SHARE_OF_COLUMNS = 0.2


def _variant(design: TreeDesign, iteration: int) -> TreeDesign:
    """Draw a design near a good one. The longer the search has run, the more slowly it learns."""
    random = np.random.default_rng(iteration)
    return TreeDesign(
        depth=int(np.clip(design.depth + random.integers(-1, 2), 2, MAX_DEPTH)),
        leaves=random.choice([8, 16, MAX_LEAVES]) if design.leaves else None,
        column_share=random.choice([0.15, 0.3, 0.6]),
        randomness=random.choice([0.1, 1, 3]),
        penalty=random.choice([0.5, 3, 15]),
        levels=design.levels != (random.random() < 0.25),
        arithmetic=design.arithmetic,
        crosses=design.crosses,
        duration=min(4, 1 + iteration // 3),
    )


def _with_useful_columns(design: TreeDesign, search: SearchSoFar) -> TreeDesign:
    """Leave out the generated columns that the data cannot give, and those that earned little weight when tried."""
    tried = [each.design for each in search.proposed if isinstance(each, TreesLearner)]
    arithmetic = design.arithmetic and search.summary.number_columns > 1
    crosses = design.crosses and search.summary.id_columns > 0
    if any(each.arithmetic for each in tried):
        arithmetic = arithmetic and search.share_with("arithmetic") >= _MIN_SHARE_OF_COLUMNS
    if any(each.crosses for each in tried):
        crosses = crosses and search.share_with("crosses") >= _MIN_SHARE_OF_COLUMNS
    # Each logit multiplies their cost, and no leaf-wise trial has shown that they help.
    duration = design.duration / (2 if (arithmetic or crosses) and search.summary.outputs > 1 else 1)
    return design.model_copy(update={"arithmetic": arithmetic, "crosses": crosses, "duration": duration})


def _first_designs(search: SearchSoFar) -> list[TreeDesign]:
    """Try each kind of generated column that the data can give, and plain symmetric trees if that leaves room."""
    plain = SYMMETRIC_DESIGNS[0]
    if search.summary.outputs > 1:
        return [plain]
    leafwise = [_with_useful_columns(each, search) for each in LEAFWISE_DESIGNS]
    trials = [each for each in leafwise if each.arithmetic or each.crosses] or leafwise[:1]
    return trials if len(trials) > 1 else [plain, *trials]


class TreesModule(tf.Module):
    def __init__(self, design: TreeDesign, preprocessor: Preprocessor, state: Sequence[np.ndarray]) -> None:
        super().__init__()
        columns, forest = FittedColumns.from_arrays(state)
        self._columns = functools.partial(columns.of_new_rows, design, preprocessor)
        self._forest = (
            LeafwiseModule(LeafwiseForest(*forest)) if design.leaves else SymmetricModule(SymmetricForest(*forest))
        )

    def __call__(self, prepared: Tensors) -> tf.Tensor:
        return self._forest(self._columns(prepared))


@dataclass(frozen=True)
class TreesLearner(Learner):
    family: ClassVar[str] = "trees"
    losses: ClassVar[tuple[str, ...]] = ALL_LOSSES

    design: TreeDesign
    trees: int | None = None
    """None for early stopping."""

    @classmethod
    def propose(cls, search: SearchSoFar) -> Proposals:
        if not search.summary.has_columns or search.summary.outputs > _MAX_OUTPUTS:
            return []
        proposed = [each.design for each in search.proposed if isinstance(each, cls)]
        if not proposed:
            return [(each.name, cls(each)) for each in _first_designs(search)]
        if search.share_of(cls) < _MIN_SHARE and not all(each.leaves for each in proposed):
            return []
        plain, generated, *others = (_with_useful_columns(each, search) for each in SYMMETRIC_DESIGNS)
        design = next((each for each in (generated, plain, *others) if each not in proposed), None)
        if design is None:
            in_ensemble = {each.name: each.learner for each in search.ensemble if isinstance(each.learner, cls)}
            heaviest = max(in_ensemble, key=lambda name: search.weights[name])
            design = _variant(in_ensemble[heaviest].design, search.iteration)
        return [(design.name, cls(design))]

    @classmethod
    def why_loss_is_unsupported(cls, head: Head) -> str:
        return f"it minimises the {head.loss.title} of one target only" if head.loss.name and head.width > 1 else ""

    def to_design(self) -> dict[str, Any]:
        return self.design.model_dump(mode="json")

    @classmethod
    def from_design(cls, design: dict[str, Any], parents: tuple[Member, ...]) -> Self:
        return cls(TreeDesign.model_validate(design))

    def reads(self, columns: GeneratedColumns) -> bool:
        return self.design.crosses if columns == "crosses" else self.design.arithmetic

    def for_refit(self, outcome: Outcome) -> Self:
        return replace(self, trees=round(_REFIT_TREES * outcome.chosen["trees"]))

    def estimator(self, data: TrainingData, seed: int, device: str | None) -> TreesEstimator:
        return (LeafwiseEstimator if self.design.leaves else SymmetricEstimator)(self.design, self.trees, data, seed)

    def complexity(self, outcome: Outcome) -> float:
        """Count three levels of a tree as one hidden layer."""
        return math.sqrt(self.design.mean_depth / 3)

    def module(self, data: TrainingData, member: Member, parents: Sequence[tf.Module]) -> TreesModule:
        return TreesModule(self.design, data.preprocessor, member.state())
