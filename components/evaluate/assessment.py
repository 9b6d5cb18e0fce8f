"""One pass over the test split: the model, its members and the baseline are scored, and rows are kept for the rest."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Diagnostics, Metrics, Scores
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Task
from shapeline.components.lib.core.errors import DataError, ModelError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.base.labels import label_values, row_weights
from shapeline.components.lib.report import concerns

from . import bootstrap, curves, slices, thresholds
from .early_check import check_settings
from .guessing import learnt_nothing
from .importance import permutation_importance
from .ranking import Ranking, areas, mean_areas
from .sampling import Reservoir
from .scoring import RunningMetrics, ScoredRows
from .settings import EvaluationSettings

if TYPE_CHECKING:
    from shapeline.components.lib.models.load import TrainedModel

    from .champion import Contest

OUTPUT_SAMPLE_BYTES = 64 << 20
FEATURE_SAMPLE_BYTES = 96 << 20
OUTPUTS_PER_BATCH = 1 << 20

_ENSEMBLE, _BASELINE, _MEAN = ("ensemble",), ("baseline",), ("mean",)


def assess_saved_model(
    model: Location, records: Location, settings: EvaluationSettings, champion: Location | None = None
) -> tuple[Metrics, Diagnostics]:
    from shapeline.components.lib.models.load import load_model
    from shapeline.components.lib.records.tables import read_tables

    from .champion import Contest

    manifest = Manifest.read(records)
    split = next((split for split in ("test", "eval") if manifest.rows(split)), "train")
    if split != "test":
        progress.warn(
            f"There are no test rows, so the metrics are those of the {split} split, which flatters the model. "
            "Give data.test, or more rows."
        )

    def tables() -> Iterator[pa.Table]:
        done = 0
        for table in read_tables(records, split):
            yield table
            done += len(table)
            progress.advance(f"scoring the {split} rows", done, manifest.rows(split))

    challenger = load_model(model)
    contest = Contest(champion, challenger.card, settings.seed) if champion else None
    metrics, diagnostics = assess(challenger, tables(), split, settings, contest)
    warn_of_concerns(metrics)
    return metrics, diagnostics


def warn_of_concerns(metrics: Metrics) -> None:
    if found := metrics.learnt_nothing:
        causes = "".join(f"\n  - {cause}" for cause in found.causes)
        progress.warn(f"The model does no better than guessing. {found.evidence} Likely causes:{causes}")
    for warning in concerns.all_concerns(metrics):
        progress.warn(warning)


def assess(
    model: "TrainedModel",
    tables: Iterable[pa.Table],
    split: str,
    settings: EvaluationSettings,
    contest: "Contest | None" = None,
) -> tuple[Metrics, Diagnostics]:
    contract = model.card.contract
    assert contract.task is not None
    check_settings(settings, contract)

    model.keep_embeddings()
    assessor = _Assessor(model, contract.task, settings)
    step = max(1, OUTPUTS_PER_BATCH // len(model.output_names))
    for table in tables:
        for start in range(0, len(table), step):
            part = table.slice(start, step)
            scored = assessor.add(part)
            if contest:
                contest.add(part, scored)
    if not assessor.totals:
        raise DataError(
            f"The {split} split cannot be scored.",
            expected="at least one row with a weight above 0",
            found=f"{assessor.rows:,} rows, which weigh 0 in all",
            fix="check the weight column",
        )
    rows = assessor.output_sample.scored()
    metrics = assessor.metrics(split, rows)
    metrics.champion = contest.comparison() if contest else None
    return metrics, assessor.diagnostics(rows)


def scored_rows(card: ModelCard, table: pa.Table, outputs: np.ndarray) -> ScoredRows:
    """Pair a model's outputs with a table's labels. Class weights steer training only, so they have no part here."""
    contract, decision = card.contract, card.binary_decision
    assert contract.task is not None
    return ScoredRows(
        contract.task,
        label_values(table, contract),
        outputs,
        row_weights(table, contract),
        positive=contract.classes.index(decision.positive_class) if decision else 1,
        threshold=decision.threshold if decision else None,
        margins=card.intervals.margins if card.intervals else None,
        class_weights=card.prediction_weights,
    )


def _ordered(scores: Scores) -> Scores:
    return {name: scores[name] for name in METRIC_INFO if name in scores}


class _Assessor:
    def __init__(self, model: "TrainedModel", task: Task, settings: EvaluationSettings) -> None:
        self.model, self.task, self.settings = model, task, settings
        self.contract = model.card.contract
        self.names = model.output_names if task == "regression" else list(self.contract.classes)
        self.random = np.random.default_rng(abs(settings.seed))
        self.rows = 0
        self.totals: dict[tuple[str, ...], RunningMetrics] = {}
        columns = dict.fromkeys([*(feature.name for feature in model.features), *(settings.slices or ())])
        self.output_sample = Reservoir(OUTPUT_SAMPLE_BYTES, (), self.random)
        self.feature_sample = Reservoir(FEATURE_SAMPLE_BYTES, list(columns), self.random)

    def checked(self, outputs: np.ndarray) -> np.ndarray:
        if not np.isfinite(outputs).all():
            raise ModelError(
                "The model's output is not a number for some rows.",
                expected="finite outputs",
                found=f"NaN or infinity in {(~np.isfinite(outputs)).any(axis=1).sum():,} of {len(outputs):,} rows",
                fix="look for values far outside those of the train split, or lower the learning rate",
            )
        return outputs if self.task == "regression" else outputs.clip(0, 1)

    def predict(self, table: pa.Table) -> np.ndarray:
        return self.checked(self.model.outputs(table))

    def add(self, table: pa.Table) -> ScoredRows:
        outputs = self.model.outputs_by_member(table)
        batch = scored_rows(self.model.card, table, self.checked(outputs.ensemble))
        self.rows += len(batch)
        self.output_sample.add(batch, table)
        self.feature_sample.add(batch, table)
        if not batch.weights.any():
            return batch
        self.add_to(_ENSEMBLE, batch)
        self.add_to(_BASELINE, batch.guessed(self.model.card.baseline_outputs))
        self.add_to(_MEAN, batch.with_outputs(self.checked(outputs.mean)))
        for name, alone in outputs.members.items():
            self.add_to(("member", name), batch.with_outputs(self.checked(alone)))
        return batch

    def add_to(self, key: tuple[str, ...], batch: ScoredRows) -> None:
        self.totals.setdefault(key, RunningMetrics(batch)).add(batch)

    def metrics(self, split: str, rows: ScoredRows) -> Metrics:
        card, ensemble = self.model.card, self.totals[_ENSEMBLE]
        scores, baseline, outputs = ensemble.scores(), self.totals[_BASELINE].scores(), ensemble.by_output()
        never_predicted = []
        if self.task != "regression":
            for column, own in enumerate(outputs):
                own |= {"rows": int(rows.truth(column).sum())} | Ranking(rows, column).areas(rows.weights)
            scores |= mean_areas([outputs[column] for column in rows.headline_columns])
            baseline |= areas(rows.guessed(card.baseline_outputs))
            never_predicted = [self.names[column] for column in ensemble.never_predicted()]
        return Metrics(
            task=self.task,
            split=split,
            rows=self.rows,
            sampled_rows=len(rows),
            **{split: _ordered(scores)},  # type: ignore[arg-type]
            confidence=bootstrap.confidence(_ordered(scores), rows, self.rows, self.settings.seed),
            baseline=_ordered(baseline),
            mean_of_members=_ordered(self.totals[_MEAN].scores()),
            members={each.name: _ordered(self.totals["member", each.name].scores()) for each in card.members},
            outputs=dict(zip(self.names, outputs, strict=True)),
            thresholds=thresholds.compare(self.settings.thresholds, scores),
            learnt_nothing=learnt_nothing(card, rows, split),
            never_predicted=never_predicted,
            decision=card.binary_decision,
            intervals=card.intervals,
        )

    def diagnostics(self, rows: ScoredRows) -> Diagnostics:
        result = Diagnostics()
        if self.task == "regression":
            result.residuals = curves.residuals(rows, self.names, self.random)
        else:
            result.roc = curves.roc_curve(rows, self.random)
            result.precision_recall = curves.precision_recall_curve(rows, self.random)
            result.calibration = curves.calibration(rows, self.random)
        if self.task in ("binary", "multiclass"):
            result.confusion = curves.confusion(rows, self.names)
            result.mistakes = curves.commonest_mistakes(rows, self.names)

        table, scored, inputs = self.feature_sample.features(), self.feature_sample.scored(), self.contract.inputs
        result.importance, result.shuffled_rows = permutation_importance(
            self.predict, inputs, table, scored, self.random
        )
        result.sliced_rows = len(scored)
        if self.settings.slices is None:
            ranked = [self.contract.feature(importance.feature) for importance in result.importance]
            result.slicings = slices.automatic_slicings(ranked or inputs, table, scored)
        else:
            named = [self.contract.feature(name) for name in self.settings.slices]
            result.slicings = slices.named_slicings(named, table, scored)
        return result
