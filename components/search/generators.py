"""Generators: each proposes an iteration's candidates from the search so far."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.user_code import describe_failure, split_reference
from shapeline.components.lib.families import load_family
from shapeline.components.lib.families.networks.learner import NetworkLearner, classic_designs, hidden_widths
from shapeline.components.lib.families.networks.user_model import UserModel, title_of, user_model_at
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.learner import Learner, Proposals, SearchSoFar

from .candidates import Candidate, MemberState, SearchState
from .settings import SearchOptions, family_names

Generator = Callable[[SearchSoFar], Proposals]

_MIN_CANDIDATES = 2


def _at_least(fewest: int, families: Sequence[type[Learner]], search: SearchSoFar) -> Proposals:
    """Ask every family for its candidates, and ask again while there are too few."""
    proposals: Proposals = []
    while len(proposals) < fewest:
        so_far = replace(search, proposed=[*search.proposed, *(learner for _, learner in proposals)])
        known = {learner for _, learner in proposals}
        # Networks may repeat a design, as other initial weights give another model.
        more = [
            (name, learner)
            for family in families
            for name, learner in family.propose(so_far)
            if learner not in known or family.averages_folds
        ]
        if not more:
            break
        proposals += more
    return proposals


def _idle_gpus(gpus: int, proposals: Proposals) -> int:
    return max(0, gpus - sum(learner.uses_gpu for _, learner in proposals))


def _repeated_to_fill(gpus: int, generate: Generator, search: SearchSoFar) -> Proposals:
    """Give any GPU that is still idle a repeat of a candidate, which starts from other weights."""
    proposals = generate(search)
    repeats = itertools.cycle(proposal for proposal in proposals if proposal[1].uses_gpu)
    return [*proposals, *itertools.islice(repeats, _idle_gpus(gpus, proposals))]


def adaptive(families: Sequence[type[Learner]], gpus: int, search: SearchSoFar) -> Proposals:
    """Give the families' candidates, and more from those that use a GPU while some GPU has none to train."""
    proposals = _at_least(_MIN_CANDIDATES, families, search)
    idle = _idle_gpus(gpus, proposals)
    so_far = replace(search, proposed=[*search.proposed, *(learner for _, learner in proposals)])
    return proposals + _at_least(idle, [family for family in families if family.uses_gpu], so_far)[:idle]


def simple(search: SearchSoFar) -> Proposals:
    """As the adanet library does: a network as deep as the newest member, and one a layer deeper. It starts linear."""
    designs = classic_designs(search, shallowest=0)
    return [(f"{each.depth}_layer_dnn" if each.depth else "linear", NetworkLearner(each)) for each in designs]


def stacked(search: SearchSoFar) -> Proposals:
    """As the paper does: the same two depths, but each layer also reads the layer below it in every earlier member."""
    earlier = tuple(each for each in search.ensemble if hidden_widths(each))
    return [
        (f"{each.depth}_layer_stacked", NetworkLearner(each, stacked_on=earlier if each.depth > 1 else ()))
        for each in classic_designs(search, shallowest=1)
    ]


_FIXED_GENERATORS: dict[str, Generator] = {"simple": simple, "stacked": stacked, "none": lambda _: []}


def pool_proposals(references: Sequence[str]) -> Proposals:
    return [(split_reference(reference)[1], NetworkLearner(user_model_at(reference))) for reference in references]


def _from_user(reference: str) -> Generator:
    code = user_model_at(reference)
    function: Callable[..., object] = code.build

    def generate(search: SearchSoFar) -> Proposals:
        members = [
            MemberState(each.name, each.iteration, each.complexity, search.weights[each.name], each.loss)
            for each in search.ensemble
        ]
        state = SearchState(search.iteration, tuple(members), search.loss, search.summary.rows)
        try:
            candidates = list(function(state))  # type: ignore[call-overload]
        except Exception as error:
            raise ModelError(
                f"The generator {title_of(code)} failed in iteration {search.iteration}.",
                found=describe_failure(error, reference),
                fix="correct it; it gets a SearchState and returns a list of Candidate",
            ) from error
        if others := [each for each in candidates if not isinstance(each, Candidate)]:
            raise ModelError(
                f"The generator {title_of(code)} returned something that is not a Candidate.",
                found=type(others[0]).__name__,
                fix="return [Candidate(name, build), ...], with Candidate from shapeline.components",
            )
        # A candidate may close over the state, so its identity includes the ensemble that it was proposed for.
        history = [each.job.key for each in search.ensemble]
        proposals: Proposals = []
        for index, each in enumerate(candidates):
            model = UserModel(each.build, reference, digest(code.identity, search.iteration, index, each.name, history))
            learner = NetworkLearner(
                model, given_complexity=each.complexity, learning_rate=each.learning_rate, epochs=each.epochs
            )
            proposals.append((each.name, learner))
        return proposals

    return generate


def takes_loss(family: type[Learner], head: Head) -> bool:
    """Tell whether a family can minimise the head's loss, and warn if it cannot."""
    if reason := family.why_loss_is_unsupported(head):
        progress.warn(f"The family {family.family!r} is left out of the search: {reason}.")
    return not reason


def generator_for(options: SearchOptions, head: Head, gpus: int) -> Generator:
    generate: Generator
    if options.generator == "adaptive":
        named = [load_family(name) for name in family_names() if not options.families or name in options.families]
        suited = [each for each in named if head.task.name in each.tasks and takes_loss(each, head)]
        generate = functools.partial(adaptive, suited, gpus)
    elif options.generator in _FIXED_GENERATORS:
        generate = _FIXED_GENERATORS[options.generator]
    else:
        return _from_user(options.generator)
    return functools.partial(_repeated_to_fill, gpus, generate)
