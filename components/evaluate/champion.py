"""A new model against an earlier one, in pairs: on the rows that neither learnt from, and the classes both know."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Comparison, Difference, Metrics, loss_name
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.schema_notes import Leak
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.models.base.heads import output_names
from shapeline.components.lib.models.base.labels import matching_classes, predicted_classes
from shapeline.components.lib.reading.base.names import match_names

from . import bootstrap
from .earlier_model import EarlierModel
from .early_check import check_champion
from .ranking import all_scores
from .sampling import Reservoir
from .scoring import ScoredRows

_SAMPLE_BYTES = 32 << 20
_NEGLIGIBLE = 1e-3
"""A difference below this share of the earlier model's figure stops nothing, however sure it is."""
_FEWEST_ROWS = 20
"""With fewer left to compare on, nothing would be clear, so the earlier model's recorded figures are used."""


class Contest:
    """Takes each batch that the challenger was scored on, and scores an earlier model on it too."""

    def __init__(self, folder: Location, challenger: ModelCard, seed: int, ignored_leaks: Sequence[Leak] = ()) -> None:
        check_champion(ModelCard.read(folder).contract, challenger.contract)
        self._folder, self._seed, self._challenger = folder, seed, challenger
        self._earlier = EarlierModel(folder)
        names = [output_names(card.contract) for card in (challenger, self._earlier.card)]
        is_regression = challenger.contract.task == "regression"
        pairs = dict(zip(*names, strict=True)) if is_regression else matching_classes(*names)
        self._columns = [names[0].index(name) for name in pairs]
        self._earlier_columns = [names[1].index(name) for name in pairs.values()]
        """Where the classes that both know are among each model's outputs."""
        # With one seed and rows of one size, both samples keep the same rows.
        self._samples = [Reservoir(_SAMPLE_BYTES, (), np.random.default_rng(abs(seed))) for _ in range(2)]
        self._rows = self._seen_rows = self._other_class_rows = 0

        self._inputs = [feature.name for feature in self._earlier.card.contract.inputs]
        leaks = list(match_names(self._inputs, [leak.column for leak in ignored_leaks]))
        self._is_unfit, self._obstacle = bool(leaks), ""
        if leaks:
            self._obstacle = f"It reads {listed(leaks)}, which gives the label away and is now ignored."
        elif len(pairs) < (2 if challenger.contract.task in ("binary", "multiclass") else 1):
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
        if challenger.labels.ndim == 1:
            is_shared = np.isin(challenger.labels[positions], self._columns)
            self._other_class_rows += int(np.count_nonzero(~is_shared))
            positions, outputs = positions[is_shared], outputs[is_shared]
        if len(positions):
            rows = challenger[positions]
            self._rows += int(np.count_nonzero(rows.weights))
            self._samples[0].add(self._on_shared(rows, self._challenger, rows.outputs, self._columns), table)
            self._samples[1].add(self._on_shared(rows, self._earlier.card, outputs, self._earlier_columns), table)

    def _on_shared(self, rows: ScoredRows, card: ModelCard, outputs: np.ndarray, columns: list[int]) -> ScoredRows:
        """Keep one model's outputs for the shared classes, scaled to sum to 1, with the answers of its own rule."""
        if rows.labels.ndim == 2:
            return replace(rows, labels=rows.labels[:, self._columns], outputs=outputs[:, columns], margins=None)
        outputs, decision = outputs[:, columns], card.decision
        weights = np.array(card.prediction_weights)[columns].tolist() if card.prediction_weights else None
        positive = columns.index(card.contract.classes.index(decision.positive_class)) if decision else 1
        answers = predicted_classes(outputs, positive, decision.threshold if decision else None, weights)
        if card.class_weights and card.has_tilted_probabilities:
            outputs = outputs / np.array([card.class_weights[column] or 1 for column in columns])
        outputs = outputs.clip(min=np.finfo(float).tiny)
        return replace(
            rows,
            labels=np.searchsorted(self._columns, rows.labels),
            outputs=outputs / outputs.sum(axis=1, keepdims=True),
            answers=answers,
        )

    def comparison(self, metrics: Metrics) -> Comparison:
        """`metrics` are the challenger's, on all of its rows."""
        obstacle, is_short = self._obstacle, self._rows < _FEWEST_ROWS and self._rows < metrics.rows / 2
        if not obstacle and (is_short or not self._rows):
            obstacle = f"Only {counted(self._rows, 'row is', 'rows are')} new to it and of a class that it knows."
        differences = self._against_record(metrics) if obstacle else self._paired()
        maximized = metrics.decision.goal.get("maximize") if metrics.decision else None
        judged_by = [name for name in (loss_name(metrics.task), maximized) if name in differences]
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
        both = [sample.scored() for sample in self._samples]
        scores = [all_scores(rows) for rows in both]
        spreads = [bootstrap.deviations(rows, len(rows), self._seed) for rows in both]
        differences = {}
        for name in METRIC_INFO:
            new, old = (each.get(name) for each in scores)
            if new is not None and old is not None:
                has_spread = all(name in each for each in spreads)
                ends = bootstrap.interval(new - old, spreads[0][name] - spreads[1][name]) if has_spread else None
                differences[name] = Difference(challenger=new, champion=old, interval=ends or (new - old, new - old))
        return differences

    def _against_record(self, metrics: Metrics) -> dict[str, Difference]:
        """Compare the loss with what the earlier model scored on its own test rows, taking the two as independent."""
        record, name = Metrics.of_model(self._folder), loss_name(metrics.task)
        if self._is_unfit or not record or not record.test:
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
