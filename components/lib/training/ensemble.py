"""Members with their mixture weights, and the modules that export them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.training.training_data import TrainingData

from .learner import Member


@dataclass(frozen=True)
class Ensemble:
    """bias + the sum of each member's logits times its weight: a scalar, a vector or a matrix."""

    members: tuple[Member, ...]
    weights: tuple[np.ndarray, ...]
    bias: np.ndarray | float = 0.0

    @classmethod
    def of(cls, member: Member) -> Self:
        return cls((member,), (np.array(1.0),))

    def without_zeros(self) -> "Ensemble":
        """Leave out the members of zero weight, but keep at least one."""
        kept = [index for index, weight in enumerate(self.weights) if weight.any()] or [0]
        return Ensemble(tuple(self.members[i] for i in kept), tuple(self.weights[i] for i in kept), self.bias)


def with_ancestors(members: Sequence[Member]) -> list[Member]:
    """List the members and all that they build on, each after its parents."""
    ordered: dict[str, Member] = {}

    def visit(member: Member) -> None:
        if member.job.key not in ordered:
            for parent in member.learner.parents:
                visit(parent)
            ordered[member.job.key] = member

    for member in members:
        visit(member)
    return list(ordered.values())


def member_modules(data: TrainingData, members: Sequence[Member]) -> dict[str, tf.Module]:
    """Build the modules of the members and their ancestors, by their jobs' keys."""
    modules: dict[str, tf.Module] = {}
    for member in with_ancestors(members):
        parents = [modules[parent.job.key] for parent in member.learner.parents]
        modules[member.job.key] = member.learner.module(data, member, parents)
    return modules
