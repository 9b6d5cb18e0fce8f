"""Which built-in networks the search tries next."""

import math
from collections.abc import Iterable

from shapeline.components.lib.features.encoder import DataSummary
from shapeline.components.lib.training.estimator import Outcome, StopCause
from shapeline.components.lib.training.learner import Learner, SearchSoFar

from .design import Changes, Design, enlargements, search_space
from .fit import default_epochs, useful_epochs

_CLASSIC = Design(width=128, classic=True, weight_decay=0.0)


def _design_of(learner: Learner) -> Design | None:
    """Return the design of a built-in network, or None for any other learner."""
    design = getattr(learner, "design", None)
    return design if isinstance(design, Design) else None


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


def adaptive_designs(search: SearchSoFar) -> list[Design]:
    """Try each design of the search space once; then vary the members that carry the most weight."""
    # On images no other family competes with them.
    seen, count = _designs_of(search.proposed), 2 if search.summary.has_images else 1
    designs = [_shortened(each, search) for each in search_space(search.summary) if not _is_among(each, seen)][:count]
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
