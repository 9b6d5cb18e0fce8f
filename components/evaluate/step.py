"""The evaluate step."""

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.run_parts import find_model, source_unless_empty
from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.artifacts.types import (
    Artifact,
    Champion,
    Curves,
    Evaluation,
    Findings,
    Input,
    Model,
    Output,
    Records,
    Report,
    Schema,
    Statistics,
    Table,
)
from shapeline.components.lib.artifacts.versions import newest_usable_version
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.step_api.verdict import Verdict, VerdictFile, failure_deferred_to

from .settings import EvaluationSettings


class UiMetadata(Artifact):
    """Tells Kubeflow's UI where TensorBoard finds the learning curves. The UI looks for this output by its name."""

    is_single_file = True


def evaluate(
    records: Input[Records],
    model: Input[Model],
    table: Input[Table],
    statistics: Input[Statistics],
    schema: Input[Schema],
    findings: Input[Findings],
    evaluation: Output[Evaluation],
    curves: Output[Curves],
    report: Output[Report],
    settings: EvaluationSettings,
    champion: Champion = "",
    verdict: Output[Verdict | None] = None,
    mlpipeline_ui_metadata: Output[UiMetadata | None] = None,
) -> None:
    """Score the model on the test split and write the report. Fail on a missed threshold or a better champion."""
    from shapeline.components.lib.report.page import write_report

    from . import kubeflow
    from .assessment import assess_saved_model
    from .champion import Rivals
    from .gates import raise_if_stopped

    notes, rivals = SchemaNotes.read(schema) if SchemaNotes.is_in(schema) else SchemaNotes(curated=False), None
    if source := source_unless_empty("evaluate.champion", champion, settings.allow_empty):
        in_service = find_model(Location(source))
        rivals = Rivals(Location(champion), in_service, ModelCard.read(model), settings.seed, notes.ignored_leaks)
    metrics, diagnostics = assess_saved_model(model, records, table, notes, settings, rivals)
    diagnostics.write(evaluation)
    metrics.write(evaluation)
    kubeflow.publish(metrics, diagnostics, evaluation, curves)
    if mlpipeline_ui_metadata:
        kubeflow.offer_tensorboard(model, settings.viewer_env, mlpipeline_ui_metadata)
    write_report(
        report,
        settings.name,
        table=table,
        statistics=statistics,
        schema=schema,
        findings=findings,
        records=records,
        model=model,
        evaluation=evaluation,
    )
    with failure_deferred_to(verdict, report):
        raise_if_stopped(metrics)


def model_gate(verdict: Input[Verdict], settings: Settings) -> None:
    """Stop the run if the model missed a threshold, or is worse than its champion."""
    VerdictFile.read(verdict).raise_if_failed(ModelError)


def check_evaluation(schema: Input[Schema], settings: EvaluationSettings, champion: Champion = "") -> None:
    """Check the slices, the thresholds and the champion against the schema, without waiting for the model."""
    from .gates import check_champion, check_settings

    contract = Contract.read(schema)
    check_settings(settings, contract)
    source = Location(champion) if champion else None
    if source and settings.allow_empty:
        source = newest_usable_version(source)
    if source:
        check_champion(ModelCard.read(find_model(source)).contract, contract)
