"""The models that a new one must not lose to: the champion, and the best recent version.

A model that is a little worse each week passes every champion, but not the best of them.
"""

from collections.abc import Sequence

import pyarrow as pa

from shapeline.components.lib.artifacts.metrics import Comparison, Metrics, loss_name
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.schema_notes import Leak
from shapeline.components.lib.artifacts.versions import standing_versions
from shapeline.components.lib.core.storage import Location

from .champion import Contest
from .scoring import ScoredRows

RECENT_VERSIONS = 10
_SMALLEST_SLIDE = 0.02
"""As a share of its figure. The best of several equal models is better by luck, and that must stop none."""


def best_recent_version(folder: Location, champion: Location) -> Location | None:
    """Add up the differences that each version recorded against its own champion, so that only one need be scored.

    Return None if the champion is the best. A version that was pushed with no paired comparison ends the search, so
    that a change which the user let through once is not held against later models.
    """
    standing = {version.name: version for version in standing_versions(folder, RECENT_VERSIONS)}
    losses, name, loss = {champion.name: 0.0}, champion.name, 0.0
    while name in standing and (metrics := Metrics.of_model(standing[name])) and (link := metrics.champion):
        difference = link.differences.get(loss_name(metrics.task))
        if link.obstacle or not difference or link.version in losses:
            break
        name, loss = link.version, loss - difference.change
        if name in standing:
            losses[name] = loss
    best = min(losses, key=losses.__getitem__)
    return None if best == champion.name else standing[best]


def judged_as_best_recent(comparison: Comparison, champion: Comparison) -> Comparison | None:
    """Keep a paired comparison, in which only a sizeable difference stops the model.

    Nothing stops one that clearly beats the champion, as that would leave the worse of the two in service.
    """
    if comparison.obstacle:
        return None
    if any(champion.differences[name].standing(name) == "better" for name in champion.judged_by[:1]):
        return comparison.model_copy(update={"worse_in": []})
    differences = comparison.differences
    worse_in = [
        name
        for name in comparison.worse_in
        if abs(differences[name].change) >= _SMALLEST_SLIDE * abs(differences[name].champion)
    ]
    return comparison.model_copy(update={"worse_in": worse_in})


class Rivals:
    def __init__(
        self, named: Location, champion: Location, challenger: ModelCard, seed: int, ignored_leaks: Sequence[Leak] = ()
    ) -> None:
        """`named` is what `evaluate.champion` says. Only a folder of versions has recent ones."""
        self.champion = champion
        best = best_recent_version(named, champion) if champion.parent == named else None
        self._contests = [Contest(folder, challenger, seed, ignored_leaks) for folder in (champion, best) if folder]

    def add(self, table: pa.Table, challenger: ScoredRows) -> None:
        for contest in self._contests:
            contest.add(table, challenger)

    def comparisons(self, metrics: Metrics) -> tuple[Comparison, Comparison | None]:
        """Give the comparison with the champion, and any with the best recent version."""
        champion, *best = (contest.comparison(metrics) for contest in self._contests)
        return champion, judged_as_best_recent(best[0], champion) if best else None
