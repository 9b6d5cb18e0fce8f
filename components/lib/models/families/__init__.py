"""The families of models, one module or package each."""

from shapeline.components.lib.models.learners.learner import Learner

from .linear.learner import KernelLearner, LinearLearner
from .networks.learner import NetworkLearner
from .trees.learner import TreesLearner

FAMILIES: list[type[Learner]] = [NetworkLearner, TreesLearner, KernelLearner, LinearLearner]
"""Each proposes its own candidates in every iteration of the default search."""
