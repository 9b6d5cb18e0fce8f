"""The validate_new_data step."""

import functools

from shapeline.components.lib.artifacts.types import NewFindings, Output, ScoringData, ScoringModel, ScoringReport
from shapeline.components.lib.checks.policy import Policy
from shapeline.components.lib.core import progress
from shapeline.components.lib.step_api.verdict import Verdict, failure_deferred_to

from .settings import NewDataSettings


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
    from shapeline.components.lib.artifacts.run_parts import find_model
    from shapeline.components.lib.checks.gate import SEE_REJECTED_FILE, enforce
    from shapeline.components.lib.checks.new_data import NewDataCheck, check_files
    from shapeline.components.lib.core.beam import map_pieces
    from shapeline.components.lib.core.storage import Location
    from shapeline.components.lib.report.page import write_report

    folder = find_model(Location(model))
    CheckedModel(location=folder.uri).write(new_findings)
    on_beam = functools.partial(map_pieces, scratch=new_findings, settings=settings.beam)
    policy = Policy(settings, settings.features)
    check = NewDataCheck(folder, for_report=True, policy=policy)
    found = check_files(check, data, settings.data, new_findings, on_beam)
    advice = [SEE_REJECTED_FILE] if found.faults else []
    if sum(found.rows_rejected.values()) > policy.allowed_rows(sum(found.rows_read.values())):
        way = "raise validation.max_bad_rows" if settings.max_bad_rows else "set predict.allow_bad_rows: true"
        advice.append(f"To go on without them, {way}.")
    with failure_deferred_to(verdict, scoring_report) as ruling:
        progress.say(enforce(found, advice))
    if scoring_report:
        write_report(scoring_report, settings.title, findings=new_findings, failure=ruling.failure)
