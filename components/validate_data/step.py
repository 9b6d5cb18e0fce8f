"""The steps that validate a run's data and the rows to score, and the gate that follows them on a cluster."""

import functools
from typing import Annotated

from shapeline.components.lib.artifacts.run_parts import find_model, source_unless_empty
from shapeline.components.lib.artifacts.types import (
    Findings,
    Input,
    NewFindings,
    Output,
    Report,
    Schema,
    ScoringData,
    ScoringModel,
    ScoringReport,
    Source,
    Statistics,
    Table,
)
from shapeline.components.lib.checks.policy import Policy
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.step_api.verdict import Verdict, VerdictFile, failure_deferred_to

from .settings import NewDataSettings, ValidationSettings

_BASELINE_HELP = "A model folder, or an earlier run's statistics, whose history the new rows are checked against."
Baseline = Annotated[str, Source("validation.baseline", _BASELINE_HELP, run_part="statistics")]


def validate_data(
    table: Input[Table],
    statistics: Input[Statistics],
    schema: Input[Schema],
    findings: Output[Findings],
    settings: ValidationSettings,
    baseline: Baseline = "",
    verdict: Output[Verdict | None] = None,
    report: Output[Report | None] = None,
) -> None:
    """Check every row against the schema and the new rows against the baseline, and stop the run if any is broken."""
    from shapeline.components.lib.checks.gate import SEE_REJECTED_FILE, enforce
    from shapeline.components.lib.report.page import write_report

    from .check_table import check_table

    baseline = source_unless_empty("validation.baseline", baseline, settings.allow_empty)
    found = check_table(table, statistics, schema, baseline, findings, settings)
    found.write(findings)
    with failure_deferred_to(verdict, report) as ruling:
        if found.faults:
            progress.say(enforce(found, [SEE_REJECTED_FILE]))
        else:
            progress.detail(enforce(found))
    if report:
        checked = {"table": table, "statistics": statistics, "schema": schema, "findings": findings}
        write_report(report, settings.title, **checked, timings=None, failure=ruling.failure)


def data_gate(verdict: Input[Verdict], settings: Settings) -> None:
    """Stop the run if the data was rejected."""
    VerdictFile.read(verdict).raise_if_failed(DataError)


def validate_new_data(
    model: ScoringModel,
    data: ScoringData,
    new_findings: Output[NewFindings],
    settings: NewDataSettings,
    verdict: Output[Verdict | None] = None,
    scoring_report: Output[ScoringReport | None] = None,
) -> None:
    """Check the rows to score against what the model trained on, and stop the job if they are not fit to score."""
    from shapeline.components.lib.artifacts.predictions import CheckedModel
    from shapeline.components.lib.checks.gate import SEE_REJECTED_FILE, enforce
    from shapeline.components.lib.checks.new_data import NewDataCheck, check_files
    from shapeline.components.lib.core.beam import map_pieces
    from shapeline.components.lib.report.page import write_report

    folder = find_model(Location(model))
    CheckedModel(location=folder.uri).write(new_findings)
    on_beam = functools.partial(map_pieces, scratch=new_findings, settings=settings.beam)
    policy = Policy(settings, settings.features)
    check = NewDataCheck(folder, for_report=True, policy=policy)
    found = check_files(check, data, settings.data, new_findings, on_beam, allow_no_rows=True)
    advice = [SEE_REJECTED_FILE] if found.faults else []
    if sum(found.rows_rejected.values()) > policy.allowed_rows(sum(found.rows_read.values())):
        way = "raise validation.max_bad_rows" if settings.max_bad_rows else "set predict.allow_bad_rows: true"
        advice.append(f"To go on without them, {way}.")
    with failure_deferred_to(verdict, scoring_report) as ruling:
        progress.say(enforce(found, advice))
    if scoring_report:
        write_report(scoring_report, settings.title, findings=new_findings, failure=ruling.failure)
