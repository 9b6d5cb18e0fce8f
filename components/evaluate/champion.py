"""Comparing a new model, the challenger, with the champion and with the best recent version.

Each comparison is paired: on the rows that neither model trained on, and the classes that both know. A model that is
a little worse each week passes every champion, but not the best of them.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Comparison, Difference, Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.schema_notes import Leak
from shapeline.components.lib.artifacts.versions import usable_versions
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core.contract import LossChoice
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.dataset.convert import whole_tables
from shapeline.components.lib.dataset.for_model import open_for_model
from shapeline.components.lib.models.decide import matching_classes
from shapeline.components.lib.models.load import TrainedModel
from shapeline.components.lib.models.seen_rows import SeenRows, judged_fit
from shapeline.components.lib.tasks import task_of

from . import uncertainty
from .gates import check_champion
from .scored_rows import Reservoir, ScoredRows

_SAMPLE_BYTES = 32 << 20
_NEGLIGIBLE = 1e-3
"""A difference below this share of the earlier model's figure stops nothing, however sure it is."""
_FEWEST_ROWS = 20
"""With fewer left to compare on, nothing would be clear, so the earlier model's recorded figures are used."""
RECENT_VERSIONS = 10
_SMALLEST_DECLINE = 0.02
"""As a share of its figure. The best of several equal models is better by luck, and that must stop none."""


class _EarlierModel:
    """A refitted model has trained on its own test rows. On those, the fit that was judged stands in for it."""

    def __init__(self, folder: Location) -> None:
        self._folder, self.card = folder, ModelCard.read(folder)
        self._seen_by_fit = {fit: SeenRows.of(fit) for fit in (folder, judged_fit(folder)) if fit}
        self.knows_its_rows = self._seen_by_fit[folder] is not None
        self._load = functools.cache(TrainedModel)

    def decide(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        # The judged fit has the same decision rule.
        return self._load(self._folder).decide(outputs)

    def outputs(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Give the positions of the rows that are new to it, and its outputs for them. A DataError if it cannot."""
        remaining, positions, outputs = np.ones(len(table), bool), [], []
        for fit, seen in self._seen_by_fit.items():
            is_new = remaining & ~seen.contains(table) if seen and remaining.any() else remaining
            if is_new.any():
                positions.append(np.flatnonzero(is_new))
                model = self._load(fit)
                opened = open_for_model(model.card, table.take(positions[-1]))
                outputs.append(model.outputs(pa.concat_tables(whole_tables(opened.batches(), opened.rows))))
            remaining = remaining & ~is_new
        return (np.concatenate(positions), np.concatenate(outputs)) if positions else (np.zeros(0, int), np.zeros(0))


class _PairedTest:
    """Takes each batch that the challenger was scored on, and scores an earlier model on it too."""

    def __init__(self, folder: Location, challenger: ModelCard, seed: int, ignored_leaks: Sequence[Leak] = ()) -> None:
        self._folder, self._seed, self._challenger = folder, seed, challenger
        self._earlier = _EarlierModel(folder)
        check_champion(self._earlier.card.contract, challenger.contract)
        task = task_of(challenger.contract)
        names = [task.output_names(card.contract) for card in (challenger, self._earlier.card)]
        pairs = matching_classes(*names)
        self._columns = [names[0].index(name) for name in pairs]
        self._earlier_columns = [names[1].index(name) for name in pairs.values()]
        """Where the classes that both know are among each model's outputs."""
        # With one seed and rows of one size, both samples keep the same rows.
        self._samples = [Reservoir(_SAMPLE_BYTES, (), np.random.default_rng(abs(seed))) for _ in range(2)]
        self._rows = self._seen_rows = self._other_class_rows = 0

        earlier = self._earlier.card.contract
        self._inputs = [feature.name for feature in earlier.inputs]
        # A column that both models' transforms read is no advantage of the earlier one.
        transformed = {feature.name for feature in challenger.contract.inputs}
        used = [*(each.name for each in earlier.training_features), *(n for n in self._inputs if n not in transformed)]
        leaks = list(match_names(list(dict.fromkeys(used)), [leak.column for leak in ignored_leaks]))
        self._is_unfit, self._obstacle = bool(leaks), ""
        if leaks:
            self._obstacle = f"It reads {listed(leaks)}, which leaks the label and is now ignored."
        elif len(pairs) < (2 if task.is_single_label else 1):
            self._obstacle = f"Its classes are {listed(names[1])}, and this model's are {listed(names[0])}."

    def add(self, table: pa.Table, challenger: ScoredRows) -> None:
        if absent := sorted(set(self._inputs) - set(match_names(self._inputs, table.column_names))):
            self._obstacle = self._obstacle or f"It reads {listed(absent)}, which the data lacks."
        if self._obstacle:
            return
        try:
            positions, outputs = self._earlier.outputs(table)
        except DataError as error:
            self._obstacle = f"It cannot read these rows. {str(error).splitlines()[0]}"
            return
        self._seen_rows += len(table) - len(positions)
        if challenger.task.is_single_label:
            is_shared = np.isin(challenger.labels[positions], self._columns)
            self._other_class_rows += int(np.count_nonzero(~is_shared))
            positions, outputs = positions[is_shared], outputs[is_shared]
        if len(positions):
            rows = challenger[positions]
            self._rows += int(np.count_nonzero(rows.weights))
            earlier = replace(rows, outputs=outputs, decide=self._earlier.decide)
            earlier = self._on_shared(earlier, self._earlier.card, self._earlier_columns)
            rows = self._on_shared(rows, self._challenger, self._columns)
            # Under a deviance, one prediction of 0 by a model of another loss would let any challenger win.
            outputs = np.where(rows.task.loss.can_score(earlier.outputs), earlier.outputs, rows.outputs)
            self._samples[0].add(rows, table)
            self._samples[1].add(earlier.with_outputs(outputs), table)

    def _on_shared(self, rows: ScoredRows, card: ModelCard, columns: list[int]) -> ScoredRows:
        """Keep one model's outputs for the shared classes, scaled to sum to 1, and its predictions among those."""
        outputs = rows.outputs[:, columns]
        if not rows.task.is_single_label:
            return replace(rows, labels=rows.labels[:, self._columns], outputs=outputs, decide=None)
        # Its own decision rule chooses, with the other classes ruled out.
        among_shared = np.full(rows.outputs.shape, -1.0)
        among_shared[:, columns] = outputs
        predicted = rows.with_outputs(among_shared).predicted
        if card.class_weights and card.has_tilted_probabilities:
            outputs = outputs / np.array([card.class_weights[column] or 1 for column in columns])
        outputs = outputs.clip(min=np.finfo(float).tiny)
        return replace(
            rows,
            labels=np.searchsorted(self._columns, rows.labels),
            outputs=outputs / outputs.sum(axis=1, keepdims=True),
            known_predictions=(predicted[:, None] == columns).argmax(axis=1),
        )

    def comparison(self, metrics: Metrics) -> Comparison:
        """`metrics` are the challenger's, on all of its rows."""
        obstacle, is_short = self._obstacle, self._rows < _FEWEST_ROWS and self._rows < metrics.rows / 2
        if not obstacle and (is_short or not self._rows):
            obstacle = f"Only {counted(self._rows, 'row is', 'rows are')} new to it and of a class that it knows."
        differences = self._against_record(metrics) if obstacle else self._paired()
        maximized = metrics.decision.goal.get("maximize") if metrics.decision else None
        judged_by = [name for name in (task_of(metrics).loss.metric, maximized) if name in differences]
        return Comparison(
            location=self._folder.uri,
            rows=0 if obstacle else len(self._samples[0].scored()),
            differences=differences,
            judged_by=judged_by,
            worse_in=[name for name in differences if name in judged_by and _is_clearly_worse(name, differences[name])],
            seen_rows=self._seen_rows if self._earlier.knows_its_rows else None,
            other_class_rows=self._other_class_rows,
            obstacle=obstacle,
            is_unfit=self._is_unfit,
        )

    def _paired(self) -> dict[str, Difference]:
        challenger, earlier = (sample.scored() for sample in self._samples)
        return uncertainty.paired_differences(challenger, earlier, self._seed)

    def _against_record(self, metrics: Metrics) -> dict[str, Difference]:
        """Compare the loss with what the earlier model scored on its own test rows, taking the two as independent."""
        record, name = Metrics.of_model(self._folder), task_of(metrics).loss.metric
        # Two quantiles' pinball losses have one name.
        if self._is_unfit or not record or not record.test or (name == "pinball_loss" and record.loss != metrics.loss):
            return {}
        new, old = metrics.scores.get(name), record.test.get(name)
        if new is None or old is None:
            return {}
        new_low, new_high = metrics.confidence.get(name, (new, new))
        old_low, old_high = record.confidence.get(name, (old, old))
        below, above = math.hypot(new - new_low, old_high - old), math.hypot(new_high - new, old - old_low)
        return {name: Difference(challenger=new, champion=old, interval=(new - old - below, new - old + above))}


def _is_clearly_worse(name: str, difference: Difference) -> bool:
    low, high = difference.interval
    least_loss = -high if METRIC_INFO[name].higher_is_better else low
    return least_loss > _NEGLIGIBLE * abs(difference.champion)


def best_recent_version(folder: Location, champion: Location, judged_by: LossChoice | None = None) -> Location | None:
    """Add up the differences that each version recorded against its own champion, so that only one need be scored.

    Return None if the champion is the best. A version that was pushed with no paired comparison ends the search, so
    that a change which the user let through once is not held against later models. So does one of another loss.
    """
    standing = {version.name: version for version in usable_versions(folder, RECENT_VERSIONS)}
    losses, name, loss = {champion.name: 0.0}, champion.name, 0.0
    while name in standing and (metrics := Metrics.of_model(standing[name])) and (link := metrics.champion):
        difference = link.differences.get(task_of(metrics).loss.metric)
        if link.obstacle or metrics.loss != judged_by or not difference or link.version in losses:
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
        if abs(differences[name].change) >= _SMALLEST_DECLINE * abs(differences[name].champion)
    ]
    return comparison.model_copy(update={"worse_in": worse_in})


class Rivals:
    """The models that the challenger must not lose to."""

    def __init__(
        self, named: Location, champion: Location, challenger: ModelCard, seed: int, ignored_leaks: Sequence[Leak] = ()
    ) -> None:
        """`named` is what `evaluate.champion` says. Only a folder of versions has recent ones."""
        self.champion = champion
        best = best_recent_version(named, champion, challenger.contract.loss) if champion.parent == named else None
        self._tests = [_PairedTest(folder, challenger, seed, ignored_leaks) for folder in (champion, best) if folder]

    def add(self, table: pa.Table, challenger: ScoredRows) -> None:
        for test in self._tests:
            test.add(table, challenger)

    def comparisons(self, metrics: Metrics) -> tuple[Comparison, Comparison | None]:
        """Give the comparison with the champion, and any with the best recent version."""
        champion, *best = (test.comparison(metrics) for test in self._tests)
        return champion, judged_as_best_recent(best[0], champion) if best else None
