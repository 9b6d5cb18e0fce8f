"""One pass over the test split scores the model, its members and the baseline, and samples rows for diagnostics."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Diagnostics, Metrics, RecurringId, Scores
from shapeline.components.lib.artifacts.model_card import Decision
from shapeline.components.lib.artifacts.schema_notes import Leak, SchemaNotes
from shapeline.components.lib.checks.privacy import is_private
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError, ModelError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.after_transform import AfterTransform
from shapeline.components.lib.models.decide import default_positive_class
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.models.load import TrainedModel
from shapeline.components.lib.models.seen_rows import SeenRows
from shapeline.components.lib.records.tf_reader import read_tables
from shapeline.components.lib.report.headline import metric_warnings
from shapeline.components.lib.tasks import task_of

from . import curves, slices, uncertainty
from .champion import Rivals
from .effects import feature_effects
from .gates import check_settings, check_thresholds
from .guessing import label_shift, learnt_nothing
from .importance import permutation_importance
from .metrics import Ranking, RunningMetrics, areas, mean_areas, running_metrics
from .naive_forecasts import naive_forecasts
from .recurring_ids import id_columns, recurring_id
from .scored_rows import Reservoir, ScoredRows
from .series_keys import key_columns
from .settings import EvaluationSettings

OUTPUT_SAMPLE_BYTES = 64 << 20
FEATURE_SAMPLE_BYTES = 96 << 20
OUTPUTS_PER_BATCH = 1 << 20

_ENSEMBLE, _BASELINE, _MEAN = ("ensemble",), ("baseline",), ("mean",)


@dataclass(frozen=True)
class Training:
    """What is known of the rows that a model trained on."""

    seen: SeenRows | None = None
    held_out: HeldOut | None = None
    table: Location | None = None
    leaks: Sequence[Leak] = ()
    records: Location | None = None
    """Those rows themselves, and the scored split."""


def assess_saved_model(
    model: Location,
    records: Location,
    table: Location,
    notes: SchemaNotes,
    settings: EvaluationSettings,
    rivals: Rivals | None,
) -> tuple[Metrics, Diagnostics]:
    manifest = Manifest.read(records)
    split = next((split for split in ("test", "eval") if manifest.rows(split)), "train")
    if split != "test":
        progress.warn(
            f"There are no test rows, so the metrics are those of the {split} split, which flatters the model. "
            "Give data.test, or more rows."
        )

    def tables() -> Iterator[pa.Table]:
        done = 0
        for rows in read_tables(records, split):
            yield rows
            done += len(rows)
            progress.advance(f"scoring the {split} rows", done, manifest.rows(split))

    training = Training(leaks=notes.leaks, records=records if split == "eval" else None)
    if split == "test":
        held_out = HeldOut.read(model) if HeldOut.file_in(model).is_file() else None
        training = Training(SeenRows.of(model), held_out, table, notes.leaks, records)
    challenger = load_to_assess(model, rivals.champion if rivals else None)
    metrics, diagnostics = assess(challenger, tables(), split, settings, training, rivals)
    warn_of_concerns(metrics)
    return metrics, diagnostics


def load_to_assess(folder: Location, earlier: Location | None) -> TrainedModel:
    """Load a model. If it has no positive class of its own, its metrics are of the one that `earlier`'s were."""
    model = TrainedModel(folder)
    if model.card.binary_decision and not model.card.decision:
        model.card.decision = Decision(positive_class=default_positive_class(model.card, earlier))
    return model


def warn_of_concerns(metrics: Metrics) -> None:
    if found := metrics.learnt_nothing:
        causes = "".join(f"\n  - {cause}" for cause in found.causes)
        progress.warn(f"The model does no better than guessing. {found.evidence} Likely causes:{causes}")
    for warning in metric_warnings(metrics):
        progress.warn(warning)


def assess(
    model: TrainedModel,
    tables: Iterable[pa.Table],
    split: str,
    settings: EvaluationSettings,
    training: Training = Training(),
    rivals: Rivals | None = None,
) -> tuple[Metrics, Diagnostics]:
    check_settings(settings, model.card.contract)
    model.keep_embeddings()
    assessor = _Assessor(model, settings, training)
    step = max(1, OUTPUTS_PER_BATCH // len(model.output_names))
    for table in map(assessor.without_seen_rows, tables):
        for start in range(0, len(table), step):
            part = table.slice(start, step)
            scored = assessor.add(part)
            if rivals:
                rivals.add(part, scored)
    if assessor.seen_rows and not assessor.rows:
        raise DataError(
            f"The model trained on all of the {assessor.seen_rows:,} {split} rows, so none can show how it does.",
            expected="rows that are new to the model",
            found="only rows of its train and eval splits",
            fix="give other rows; in a spec, leave data.test out to have test rows set aside from data.train",
        )
    if not assessor.totals:
        raise DataError(
            f"The {split} split cannot be scored.",
            expected="at least one row with a weight above 0",
            found=f"{assessor.rows:,} rows, which weigh 0 in all",
            fix="check the weight column",
        )
    rows = assessor.output_sample.scored()
    metrics = assessor.metrics(split, rows)
    if rivals:
        metrics.champion, metrics.best_recent = rivals.comparisons(metrics)
    diagnostics = assessor.diagnostics(rows)
    metrics.recurring_id = assessor.recurring_id(diagnostics)
    if training.records and assessor.contract.split_time:
        sample = assessor.feature_sample
        metrics.last_value, metrics.previous_value = naive_forecasts(
            training.records, assessor.contract, metrics, sample.features(), sample.scored(), settings.seed
        )
    return metrics, diagnostics


def _ordered(scores: Scores) -> Scores:
    return {name: scores[name] for name in METRIC_INFO if name in scores}


class _Assessor:
    def __init__(self, model: TrainedModel, settings: EvaluationSettings, training: Training) -> None:
        self.model, self.settings, self.training = model, settings, training
        self.contract, self.names = model.card.contract, model.output_names
        self.task = task_of(self.contract)
        self.random = np.random.default_rng(abs(settings.seed))
        self.rows = self.seen_rows = 0
        self.totals: dict[tuple[str, ...], RunningMetrics] = {}
        features = [*self.contract.inputs, *(id_columns(self.contract) if training.table else ())]
        features += map(self.contract.feature, settings.slices or ())
        if training.records and self.contract.split_time:
            features += key_columns(self.contract)
        # New data has no derived columns, so `diagnostics` adds them to the sample.
        columns = dict.fromkeys(feature.name for feature in features if not feature.derived)
        self.output_sample = Reservoir(OUTPUT_SAMPLE_BYTES, (), self.random)
        self.feature_sample = Reservoir(FEATURE_SAMPLE_BYTES, list(columns), self.random)

    def checked_outputs(self, outputs: np.ndarray) -> np.ndarray:
        if not np.isfinite(outputs).all():
            raise ModelError(
                "The model's output is not a number for some rows.",
                expected="finite outputs",
                found=f"NaN or infinity in {(~np.isfinite(outputs)).any(axis=1).sum():,} of {len(outputs):,} rows",
                fix="look for values far outside those of the train split, or lower the learning rate",
            )
        return outputs.clip(*self.task.output_range)

    def predict(self, rows: pa.Table) -> np.ndarray:
        return self.checked_outputs(self.model.outputs(rows))

    def without_seen_rows(self, table: pa.Table) -> pa.Table:
        if not self.training.seen or not (is_seen := self.training.seen.contains(table)).any():
            return table
        self.seen_rows += int(is_seen.sum())
        return table.take(np.flatnonzero(~is_seen))

    def add(self, table: pa.Table) -> ScoredRows:
        outputs = self.model.outputs_by_member(table)
        batch = ScoredRows.of(self.model, table, self.checked_outputs(outputs.ensemble), outputs.decided)
        self.rows += len(batch)
        self.output_sample.add(batch, table)
        self.feature_sample.add(batch, table)
        if not batch.weights.any():
            return batch
        self.add_to(_ENSEMBLE, batch)
        self.add_to(_BASELINE, batch.guessed(self.model.card.baseline_outputs))
        self.add_to(_MEAN, batch.with_outputs(self.checked_outputs(outputs.mean)))
        for name, alone in outputs.members.items():
            self.add_to(("member", name), batch.with_outputs(self.checked_outputs(alone)))
        return batch

    def add_to(self, key: tuple[str, ...], batch: ScoredRows) -> None:
        self.totals.setdefault(key, running_metrics(batch)).add(batch)

    def metrics(self, split: str, rows: ScoredRows) -> Metrics:
        card, ensemble = self.model.card, self.totals[_ENSEMBLE]
        scores, baseline, outputs = ensemble.scores(), self.totals[_BASELINE].scores(), ensemble.by_output()
        if self.task.is_classification:
            for column, own in enumerate(outputs):
                own |= {"rows": int(rows.truth_of(column).sum())} | Ranking(rows, column).areas(rows.weights)
            scores |= mean_areas([outputs[column] for column in rows.headline_columns])
            baseline |= areas(rows.guessed(card.baseline_outputs))
        group_columns = {"key": self.contract.split_key, "time": self.contract.split_time}
        return Metrics(
            task=self.task.name,
            loss=self.contract.loss,
            split=split,
            rows=self.rows,
            seen_rows=self.seen_rows,
            sampled_rows=len(rows),
            **{split: _ordered(scores)},  # type: ignore[arg-type]
            confidence=uncertainty.confidence_intervals(_ordered(scores), rows, self.rows, self.settings.seed),
            resampled_by=[name for way in uncertainty.groupings(rows) if (name := group_columns[way])],
            baseline=_ordered(baseline),
            mean_of_members=_ordered(self.totals[_MEAN].scores()),
            members={each.name: _ordered(self.totals["member", each.name].scores()) for each in card.members},
            outputs=dict(zip(self.names, outputs, strict=True)),
            thresholds=check_thresholds(self.settings.thresholds, scores),
            learnt_nothing=learnt_nothing(card, rows, split, self.training.held_out),
            label_shift=label_shift(card, rows, split),
            leaks=list(self.training.leaks),
            never_predicted=[self.names[column] for column in ensemble.never_predicted()],
            decision=card.binary_decision,
            intervals=card.intervals,
        )

    def diagnostics(self, rows: ScoredRows) -> Diagnostics:
        result = Diagnostics()
        if self.task.is_classification:
            result.roc = curves.roc_curve(rows, self.random)
            result.precision_recall = curves.precision_recall_curve(rows, self.random)
            result.calibration = curves.calibration(rows, self.random)
        else:
            result.residuals = curves.residuals(rows, self.names, self.random)
        if self.task.is_single_label:
            result.confusion = curves.confusion(rows, self.names)
            result.mistakes = curves.commonest_mistakes(rows, self.names)

        table, scored, inputs = self.feature_sample.features(), self.feature_sample.scored(), self.contract.inputs
        predict, transform = self.predict, None
        if self.contract.derived_features:
            after = AfterTransform(self.model)
            predict, transform = lambda rows: self.checked_outputs(after.outputs(rows)), after.transform
            table = transform.added_to(table)
            inputs += tuple(feature for feature in self.contract.training_features if feature.derived)
        result.importance, result.shuffled_rows = permutation_importance(
            predict, inputs, table, scored, self.random, transform
        )
        result.sliced_rows = len(scored)
        ranked = [self.contract.feature(importance.feature) for importance in result.importance]
        public = [feature for feature in ranked or inputs if not is_private(feature, self.contract)]

        def predict_changed(feature: Feature, changed: pa.Table) -> np.ndarray:
            return predict(changed) if feature.derived else self.predict(changed)

        result.effects = feature_effects(predict_changed, self.model.card, public, table, scored.outputs, self.random)
        if self.settings.slices is None:
            result.slicings = slices.automatic_slicings(public, table, scored)
        else:
            named = [self.contract.feature(name) for name in self.settings.slices]
            result.slicings = slices.named_slicings(named, table, scored)
        return result

    def recurring_id(self, diagnostics: Diagnostics) -> RecurringId | None:
        if not self.training.table:
            return None
        sample, rows = self.feature_sample.features(), self.feature_sample.scored()
        guesses = rows.guessed(self.model.card.baseline_outputs)
        contract = self.contract.model_copy(update={"features": self.contract.raw_features})
        importance = [each for each in diagnostics.importance if each.feature in sample.column_names]
        found = recurring_id(contract, self.training.table, self.predict, sample, rows, guesses, importance)
        if found:
            diagnostics.slicings = [
                each for each in diagnostics.slicings if each.feature != found.column or self.settings.slices
            ]
        return found
