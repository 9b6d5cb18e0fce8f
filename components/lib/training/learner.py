"""A `Learner` describes a model, a `Job` is one fit of it, a `Member` is the result, and an `Ensemble` mixes those.

They refer to each other, because learners are proposed from the members so far and may build on them.
"""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import TypeAdapter

from shapeline.components.lib.core.contract import TaskName
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.features.encoder import DataSummary
from shapeline.components.lib.training.array_model import ArrayEstimator, ArrayModule, TrainingRows
from shapeline.components.lib.training.estimator import Estimator, Outcome
from shapeline.components.lib.training.folds import Rows
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.options import FitOptions
from shapeline.components.lib.training.training_data import Splits, TrainingData

ALL_LOSSES = ("poisson", "tweedie", "mae", "quantile")

GeneratedColumns = Literal["arithmetic", "crosses"]
Proposals = list[tuple[str, "Learner"]]
"""An iteration's candidates, each with its name on the leaderboard."""


class Learner:
    """The base class of a family of models. An instance holds one candidate's hyperparameters.

    Subclass it as a frozen dataclass, set `family`, and define `propose`, `fit` and `logits`. The search then
    cross-validates, mixes, caches, replays and exports it. `check_family` tests a subclass.
    """

    family: ClassVar[str]
    """Its name in `search.families`, and that of its entry point in the group `shapeline.families`."""
    tasks: ClassVar[tuple[str, ...]] = get_args(TaskName)
    """The tasks that it supports: by default binary, multiclass, multilabel and regression."""
    losses: ClassVar[tuple[str, ...]] = ()
    """The values of the spec's `loss` that it can minimise: any of poisson, tweedie, mae and quantile."""

    @classmethod
    def propose(cls, search: "SearchSoFar") -> Proposals:
        """Return the (name, learner) pairs to train in `search.iteration`, from 1. It must be deterministic.

        `search.proposed` lists the learners so far, and `search.share_of(cls)` is the family's share of the ensemble.
        """
        raise NotImplementedError(f"{cls.__name__} must define propose")

    def fit(self, train: TrainingRows, seed: int) -> list[np.ndarray]:
        """Fit a model, and return all that `logits` needs of it. Several fits may run at once, in threads."""
        raise NotImplementedError(f"{type(self).__name__} must define fit")

    def logits(self, state: list[np.ndarray], inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        """Compute [rows, outputs] from what `fit` returned, in TensorFlow operations alone. This is exported."""
        raise NotImplementedError(f"{type(self).__name__} must define logits")

    def complexity(self, outcome: Outcome) -> float:
        """Give r(h) in AdaNet's penalty: 0 for a linear model, and 1 for a network of one hidden layer."""
        return 1.0

    # The rest is not public. The built-in families override it for early stopping, time limits, GPUs and large data.

    averages_folds: ClassVar[bool] = False
    """Whether the mean of its folds' fits is exported. If not, it is refitted on all rows."""
    uses_gpu: ClassVar[bool] = False
    needs_raw_features: ClassVar[bool] = False
    """Whether its module also gets the SavedModel's own inputs, under `data.preprocessor.raw_keys`."""

    @classmethod
    def why_loss_is_unsupported(cls, head: Head) -> str:
        """Give nothing if it can minimise the head's loss."""
        if head.loss.name in (None, *cls.losses):
            return ""
        return f"it does not list {head.loss.name!r} in its `losses`"

    def to_design(self) -> dict[str, Any] | None:
        """Give the hyperparameters that a replay on other data needs, as JSON. None for a user's own code."""
        return TypeAdapter(type(self)).dump_python(self, mode="json")

    @classmethod
    def from_design(cls, design: dict[str, Any], parents: tuple["Member", ...]) -> Self:
        return TypeAdapter(cls).validate_python(design)

    @property
    def identity(self) -> tuple[object, ...]:
        """Values whose `repr` changes whenever the fitted model may. They are part of the cache key."""
        return self.family, vars(self)

    @property
    def parents(self) -> tuple["Member", ...]:
        """The earlier members that it builds on."""
        return ()

    def reads(self, columns: GeneratedColumns) -> bool:
        """Tell whether it reads such columns. Its weight then shows every family whether they help."""
        return False

    def configured(self, options: FitOptions, summary: DataSummary, order_seed: int, earlier_iterations: int) -> Self:
        """Fill in the training schedule, from the spec and the size of the data."""
        return self

    def for_refit(self, outcome: Outcome) -> Self:
        """Freeze what validation chose, so that it can be fitted with no rows held out."""
        return self

    def check(self, data: TrainingData) -> None:
        """Raise a ModelError if it cannot be trained on this data."""
        if data.head.task.name not in self.tasks:
            raise ModelError(
                f"The family {self.family!r} does not support a {data.head.task.name} task.",
                expected=listed(self.tasks),
            )

    def splits(self, data: TrainingData) -> Splits:
        """Give the rows that its estimator reads."""
        return data.prepared

    def estimator(self, data: TrainingData, seed: int, device: str | None) -> Estimator:
        """Set it up to fit on one device or, with None, on as many as it can use."""
        return ArrayEstimator(self.fit, self.logits, data, seed)

    def module(self, data: TrainingData, member: "Member", parents: Sequence[tf.Module]) -> tf.Module:
        """Rebuild a trained member as a module from prepared tensors to logits."""
        return ArrayModule(self.logits, member.state(), data)


@dataclass(frozen=True)
class Job:
    """Everything that decides how one fit turns out."""

    name: str
    learner: Learner
    seed: int
    data: str
    """The fingerprint of the training data."""
    iteration: int = 0
    """0 for the train step's model."""
    rows: Rows = None
    first_fit: Outcome | None = field(default=None, compare=False)
    """For a fold: the outcome of the same job on the whole train split."""

    @property
    def key(self) -> str:
        parents = [parent.job.key for parent in self.learner.parents]
        return digest(*self.learner.identity, self.seed, self.data, parents, self.rows)


@dataclass(frozen=True)
class Member:
    """A trained model. Its state stays in its folder, so that memory does not grow with the ensemble."""

    job: Job
    outcome: Outcome = field(compare=False)
    folder: Location = field(compare=False)
    logits: np.ndarray | None = field(default=None, compare=False)
    """Its held-out logits, if in memory. After cross-validation: the train rows' out-of-fold, then the eval rows'."""
    loss: float = field(default=math.nan, compare=False)
    """Of those logits alone, once the search has scored it."""
    fold_fits: tuple["Member", ...] = field(default=(), compare=False)
    """The fits whose mean is exported in its place, if its family averages folds."""

    @property
    def name(self) -> str:
        return self.job.name

    @property
    def learner(self) -> Learner:
        return self.job.learner

    @property
    def iteration(self) -> int:
        return self.job.iteration

    @property
    def complexity(self) -> float:
        return self.learner.complexity(self.outcome)

    def unless_failed(self) -> Self:
        if self.outcome.failure:
            raise ModelError(self.outcome.failure)
        return self

    def state(self) -> list[np.ndarray]:
        return self._load("weights.npz")

    def held_out_logits(self) -> np.ndarray:
        return self._load("logits.npz")[0] if self.logits is None else self.logits

    def save(self, state: Sequence[np.ndarray], held_out_logits: np.ndarray) -> None:
        for name, arrays in (("weights.npz", state), ("logits.npz", [held_out_logits])):
            with (self.folder / name).open_write() as stream:
                np.savez(stream, *arrays)

    def _load(self, name: str) -> list[np.ndarray]:
        with np.load(io.BytesIO((self.folder / name).read_bytes()), allow_pickle=False) as archive:
            return [archive[f"arr_{index}"] for index in range(len(archive.files))]


@dataclass(frozen=True)
class SearchSoFar:
    """What families propose their candidates from."""

    iteration: int
    summary: DataSummary
    proposed: Sequence[Learner]
    """Every earlier candidate, whether or not it trained."""
    trained: Sequence[Member]
    """Every candidate that trained, in the ensemble or not."""
    ensemble: Sequence[Member]
    weights: Mapping[str, float]
    """The size of each ensemble member's mixture weight, by its name."""
    loss: float
    """Of the ensemble, on the held-out rows."""

    def share_of(self, family: type[Learner]) -> float:
        """Give a family's share of the ensemble's mixture weights."""
        return self._share(lambda learner: isinstance(learner, family))

    def share_with(self, columns: GeneratedColumns) -> float:
        """Give the share of the members that read a kind of generated columns."""
        return self._share(lambda learner: learner.reads(columns))

    def _share(self, counts: Callable[[Learner], bool]) -> float:
        own = sum(self.weights[each.name] for each in self.ensemble if counts(each.learner))
        return own / (sum(self.weights.values()) or 1)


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
