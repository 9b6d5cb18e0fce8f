"""All of a run's data checks, in order."""

from shapeline.components.lib.artifacts.findings import Anomaly, FindingsIndex
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.checks import curated_schema
from shapeline.components.lib.checks.descriptors import format_days
from shapeline.components.lib.checks.gate import decide
from shapeline.components.lib.checks.policy import Policy
from shapeline.components.lib.checks.reference import read_history
from shapeline.components.lib.checks.rows import RowChecker
from shapeline.components.lib.checks.sample import TableSampler
from shapeline.components.lib.checks.validator import ColumnFindings
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import SPLITS, Contract
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import tfdv

from .bad_rows import TableCheck
from .drift import check_drift, check_skew
from .settings import ValidationSettings

_NOT_CHECKED = f"The schema's constraints on whole columns were not checked: {tfdv.UNAVAILABLE}."


def check_table(
    table: Location, statistics: Location, schema: Location, baseline: str, out: Location, settings: ValidationSettings
) -> FindingsIndex:
    """Check a run's table, and write its bad rows to `out`."""
    index, profile = TableIndex.read(table), Profile.read(statistics)
    contract, notes, curated = Contract.read(schema), SchemaNotes.read(schema), curated_schema.read_curated(schema)
    baseline_statistics = _find_statistics(Location(baseline)) if baseline else None
    history = read_history(baseline_statistics, contract.features) if baseline_statistics else None
    policy = Policy(settings, settings.features)
    policy.check_columns(contract.features, history.features if history else ())

    constraints = curated_schema.row_constraints(curated, contract.features)
    checker = RowChecker([feature.as_parsed for feature in contract.features], contract, constraints, policy)
    # Splits that were drawn at random from the same files cannot differ.
    may_differ = len(index.sources) > 1 or contract.split_time is not None or settings.max_skew is not None
    sampler = TableSampler(index, out / ".sample") if history or may_differ else None
    try:
        rows, by_split = TableCheck(table, index, checker, sampler, out).run(settings.beam)
        sample = sampler.sample() if sampler else None
    finally:
        (out / ".sample").remove()

    anomalies: list[Anomaly] = []
    tfdv_ran, warnings = profile.tfdv_ran and tfdv.is_available(), list(notes.warnings)
    if curated:
        anomalies += curated_schema.check_columns(curated, contract.features, profile)
    if curated and tfdv_ran:
        anomalies += curated_schema.check_splits(curated, contract.features, statistics, baseline_statistics)
    elif curated:
        warnings.append(_NOT_CHECKED)
        progress.warn(_NOT_CHECKED)

    drift = check_drift(sample, history, contract, notes.constant, policy) if sample and history else ColumnFindings()
    skew = check_skew(sample, contract, policy, has_baseline=history is not None) if sample else ColumnFindings()
    broken = {each.feature for each in drift.anomalies if each.severity == "error"}
    anomalies += [*drift.anomalies, *(each for each in skew.anomalies if each.feature not in broken)]
    anomalies += rows.warnings()

    rejected = {split: own.rejected for split, own in by_split.items()}
    findings = decide(index.rows_read, rejected, rows.faults, anomalies, warnings, policy)
    findings.tfdv_ran, findings.skew, findings.drift = tfdv_ran, skew.shifts, drift.shifts
    for split in sorted(by_split, key=SPLITS.index):
        for name, dates in by_split[split].dates.items():
            findings.date_ranges.setdefault(name, {})[split] = format_days(*dates)
    return findings


def _find_statistics(baseline: Location) -> Location:
    if folder := find_run_part(baseline, "statistics", Profile.is_in):
        return folder
    raise SpecError(
        f"The baseline {baseline} holds no statistics.",
        expected="the folder of an earlier run, or one that a model was pushed to",
        fix="check validation.baseline in the spec",
    )
