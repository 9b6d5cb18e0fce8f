"""The validate_data step."""

from typing import Annotated

from shapeline.components.lib.artifacts.run_parts import source_unless_empty
from shapeline.components.lib.artifacts.types import Findings, Input, Output, Report, Schema, Source, Statistics, Table
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import Settings
from shapeline.components.lib.step_api.verdict import Verdict, VerdictFile, failure_deferred_to

from .settings import ValidationSettings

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
