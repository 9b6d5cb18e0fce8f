"""Keras networks as a Learner, built in or a user's own: building and exporting them, and which the search tries."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.features.encoder import DataSummary
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.training.estimator import Outcome, StopCause
from shapeline.components.lib.training.learner import ALL_LOSSES, Learner, Member, Proposals, SearchSoFar
from shapeline.components.lib.training.options import FitOptions
from shapeline.components.lib.training.row_store import Batch, join, slices
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .design import (
    Changes,
    Design,
    FitConfig,
    default_epochs,
    enlargements,
    fit_config_for,
    name_of,
    search_space,
    useful_epochs,
)
from .dry_run import dry_run, find_link, refuse_shared_weights
from .estimator import NetworkEstimator
from .network import BUILDING, Link, Network, hidden_key, seeded
from .towers import build_design
from .user_model import UserModel, build_user_model, title_of

_CLASSIC = Design(width=128, classic=True, weight_decay=0.0)
_MIN_CROSSES_SHARE = 0.2
"""Ids interact in pairs once trees that read combinations have this share of the ensemble's weight."""


def _design_of(learner: Learner) -> Design | None:
    return learner.design if isinstance(learner, NetworkLearner) else None


def hidden_widths(member: Member) -> list[int]:
    """List the widths of the hidden layers that later networks may read. Only a classic design offers any."""
    design = _design_of(member.learner)
    return [design.width] * design.depth if design and design.classic else []


class NetworkModule(tf.Module):
    """A trained network. It tracks the variables and not the Keras model, which the SavedModel must not need."""

    def __init__(self, member_name: str, network: Network, parents: Sequence["NetworkModule"]) -> None:
        super().__init__()
        self.weights = [variable.value for variable in network.model.variables]
        self._member_name, self._network, self._parents = member_name, network, list(parents)

    def hidden_layers(self, tensors: Tensors) -> dict[str, tf.Tensor]:
        return self._network.hidden_layers(self._member_name, tensors)

    def _with_ancestors_layers(self, tensors: Tensors) -> Tensors:
        for parent in self._parents:
            if hidden_key(parent._member_name, 1) not in tensors:
                tensors = parent._with_ancestors_layers(tensors)
                tensors = {**tensors, **parent.hidden_layers(tensors)}
        return tensors

    def __call__(self, tensors: Tensors) -> tf.Tensor:
        return self._network.logits(self._with_ancestors_layers(tensors))


class MeanModule(tf.Module):
    """The mean of the folds of a user's model, which may hold state besides its weights."""

    def __init__(self, modules: Sequence[tf.Module]) -> None:
        super().__init__()
        self.parts = list(modules)

    def __call__(self, tensors: Tensors) -> tf.Tensor:
        return tf.add_n([part(tensors) for part in self.parts]) / len(self.parts)


class FoldsModule(tf.Module):
    """The mean of a built-in network's folds. It is traced once, as a function of its weights."""

    def __init__(self, network: Network, states: Sequence[Sequence[np.ndarray]]) -> None:
        super().__init__()
        # Each variable costs time to save and to load, so the folds' values of a weight are stacked in one.
        self.weights = [tf.Variable(np.stack(values), trainable=False) for values in zip(*states, strict=True)]
        self._network = network

    def __call__(self, tensors: Tensors) -> tf.Tensor:
        @tf.function(autograph=False)
        def logits(weights: Sequence[tf.Tensor], inputs: Tensors) -> tf.Tensor:
            with keras.StatelessScope(list(zip(self._network.model.weights, weights, strict=True))):
                return self._network.logits(inputs)

        inputs = {key: tensors[key] for key in self._network.specs}
        fits = list(zip(*(tf.unstack(each.value()) for each in self.weights), strict=True))
        return tf.add_n([logits(fit, inputs) for fit in fits]) / len(fits)


def _cached_hidden_layers(member: Member, data: TrainingData) -> Splits:
    """Give a member's hidden layers on every row. They are computed once, however many networks read them."""
    with BUILDING:
        if member.job.key not in data.hidden_layers:
            module, splits = member.learner.module(data, member, ()), member.learner.splits(data)

            def layers(batch: Batch) -> Batch:
                parts = (module.hidden_layers(part) for part in slices(batch, 1024))
                return join([{key: values.numpy() for key, values in part.items()} for part in parts])

            train = splits.train.derive(layers, data.scratch)
            data.hidden_layers[member.job.key] = Splits(train, layers(splits.held_out))
        return data.hidden_layers[member.job.key]


@dataclass(frozen=True)
class NetworkLearner(Learner):
    family: ClassVar[str] = "networks"
    losses: ClassVar[tuple[str, ...]] = ALL_LOSSES
    averages_folds: ClassVar[bool] = True
    uses_gpu: ClassVar[bool] = True

    source: Design | UserModel
    config: FitConfig | None = None
    """None until `configured` fills it in."""
    stacked_on: tuple[Member, ...] = ()
    given_complexity: float | None = None
    """This, the learning rate and the epochs come from a user's Candidate, and override the defaults and the spec."""
    learning_rate: float | None = None
    epochs: int | None = None

    @classmethod
    def propose(cls, search: SearchSoFar) -> Proposals:
        return [(name_of(design, search.summary), cls(design)) for design in _adaptive_designs(search)]

    def to_design(self) -> dict[str, Any] | None:
        return self.design.model_dump(mode="json") if self.design else None

    @classmethod
    def from_design(cls, design: dict[str, Any], parents: tuple[Member, ...]) -> Self:
        return cls(Design.model_validate(design), stacked_on=parents)

    @property
    def design(self) -> Design | None:
        return self.source if isinstance(self.source, Design) else None

    @property
    def identity(self) -> tuple[object, ...]:
        return self.source.model_dump_json() if isinstance(self.source, Design) else self.source.identity, self.config

    @property
    def parents(self) -> tuple[Member, ...]:
        return self.stacked_on

    def configured(self, options: FitOptions, summary: DataSummary, order_seed: int, earlier_iterations: int) -> Self:
        own = {"learning_rate": self.learning_rate, "epochs": self.epochs}
        options = options.model_copy(update={key: value for key, value in own.items() if value})
        return replace(self, config=fit_config_for(summary, options, self.design, order_seed, earlier_iterations))

    def for_refit(self, outcome: Outcome) -> Self:
        assert self.config is not None
        return replace(self, config=replace(self.config, kept_epoch=outcome.history.best_epoch))

    def build(self, data: TrainingData) -> Network:
        """Build the network with new weights, and a user's without its link. Call it inside `seeded`."""
        if isinstance(self.source, UserModel):
            return build_user_model(self.source, data.preprocessor, data.contract, data.head)
        parent_layers = {
            hidden_key(parent.name, depth): (depth, width)
            for parent in self.parents
            for depth, width in enumerate(hidden_widths(parent), 1)
        }
        return build_design(self.source, data.preprocessor, data.head, parent_layers)

    def _builder(self, data: TrainingData) -> Callable[[], Network]:
        """Give the function that builds the network with new weights. Call that inside `seeded`."""
        source = self.source
        if isinstance(source, Design):
            return lambda: replace(self.build(data), scale=data.head.logit_scale)
        # The link is found on a separate build with a fixed seed, so that training and the export agree on it.
        with seeded(0):
            if source.key not in data.links:
                data.links[source.key] = find_link(self.build(data), source, data.head, data.prepared.held_out)
        return lambda: replace(self.build(data), link=Link(data.links[source.key]), scale=data.head.logit_scale)

    def checked_network(self, data: TrainingData) -> Network:
        source = self.source
        with seeded(0):
            network = self.build(data)
            if isinstance(source, UserModel):
                dry_run(network, source, data.head, data.preprocessor.user_inputs(), data.prepared.held_out)
                refuse_shared_weights(network, self.build(data), source)
                data.links[source.key] = network.link
                for warning in network.warnings:
                    progress.warn(f"{title_of(source)}: {warning}")
        return network

    def check(self, data: TrainingData) -> None:
        # A design is built from the data's own shapes, so it cannot fail to fit them.
        if isinstance(self.source, UserModel) and self.source.key not in data.links:
            self.checked_network(data)

    def splits(self, data: TrainingData) -> Splits:
        hidden = [_cached_hidden_layers(parent, data) for parent in self.parents]
        held_out = {key: values for each in (data.prepared, *hidden) for key, values in each.held_out.items()}
        return Splits(data.prepared.train.beside([each.train for each in hidden]), held_out)

    def estimator(self, data: TrainingData, seed: int, device: str | None) -> NetworkEstimator:
        assert self.config is not None
        return NetworkEstimator(self._builder(data), self.config, data, seed, device, self.design is not None)

    def complexity(self, outcome: Outcome) -> float:
        if self.given_complexity is not None:
            return self.given_complexity
        return math.sqrt(self.design.depth if self.design else outcome.depth)

    def module(self, data: TrainingData, member: Member, parents: Sequence[tf.Module]) -> tf.Module:
        if member.fold_fits and self.design:
            with seeded(0, is_built_in=True):
                return FoldsModule(self._builder(data)(), [fit.state() for fit in member.fold_fits])
        if member.fold_fits:
            return MeanModule([self.module(data, fit, ()) for fit in member.fold_fits])
        build = self._builder(data)
        with seeded(member.job.seed, is_built_in=self.design is not None):
            network = build()
        network.model.set_weights(member.state())
        return NetworkModule(member.name, network, parents)


def _designs_of(learners: Iterable[Learner]) -> list[Design]:
    return [design for learner in learners if (design := _design_of(learner))]


def _is_among(design: Design, others: Iterable[Design]) -> bool:
    """Compare all but the duration, which follows the data."""
    return any(design == other.model_copy(update={"duration": design.duration}) for other in others)


def _shortened(design: Design, search: SearchSoFar) -> Design:
    """On a noisy table every network soon overfits, so train it no longer than the earlier ones needed."""
    fits = [each.outcome for each in search.trained if _design_of(each.learner)]
    if not fits or not search.summary.is_tabular:
        return design
    needed = max(map(useful_epochs, fits)) / default_epochs(search.summary, 1)
    return design.model_copy(update={"duration": min(design.duration, math.ceil(20 * needed) / 20)})


def _variants(design: Design, outcome: Outcome, summary: DataSummary) -> list[Design]:
    """Vary a design by how it trained: more capacity if it was still improving at the end, less if it overfitted."""
    history = outcome.history
    if history.best_epoch > 0.7 * len(history.eval_loss) and outcome.stop_cause is not StopCause.NO_GAIN:
        changes = enlargements(design, summary)
    else:
        regularised: Changes = {
            "dropout": round(min(0.5, design.dropout + 0.15), 2),
            "weight_decay": min(1.0, 4 * design.weight_decay),
        }
        changes = [
            regularised,
            regularised | {"width": max(32, design.width // 2)},
            {"depth": max(1, design.depth - 1)},
        ]
    return [design.model_copy(update=change) for change in changes]


def _adaptive_designs(search: SearchSoFar) -> list[Design]:
    """Try each design of the search space once; then vary the members that carry the most weight."""
    # On images no other family competes with them.
    seen, count = _designs_of(search.proposed), 2 if search.summary.has_images else 1
    pairs_may_help = search.share_with("crosses") >= _MIN_CROSSES_SHARE
    space = [each for each in search_space(search.summary) if pairs_may_help or not each.interactions]
    designs = [_shortened(each, search) for each in space if not _is_among(each, seen)][:count]
    by_weight = sorted(search.trained, key=lambda each: (-search.weights.get(each.name, 0), each.loss))
    for member in by_weight * count:
        if len(designs) < count and (design := _design_of(member.learner)):
            variants = _variants(design, member.outcome, search.summary)
            # With no new variant left, the same design from other initial weights still adds variety.
            designs.append(next((each for each in variants if each not in seen), design))
            seen.append(designs[-1])
    return designs


def classic_designs(search: SearchSoFar, shallowest: int) -> list[Design]:
    """Return a plain network as deep as the newest member, and one a layer deeper."""
    newest = _designs_of([each.learner for each in search.ensemble if each.iteration][-1:])
    depth = max([shallowest, *(design.depth for design in newest)])
    return [_CLASSIC.model_copy(update={"depth": each}) for each in (depth, depth + 1)]
