"""All of a run's checks, and the verdict on them."""

from collections.abc import Iterator

from shapeline.components.lib.artifacts.findings import Anomaly, FindingsIndex
from shapeline.components.lib.artifacts.profile import ProfileFigures
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.checks.bad_rows import RowChecker
from shapeline.components.lib.checks.expectations import Expectations
from shapeline.components.lib.checks.policy import Policy
from shapeline.components.lib.checks.reference import read_history, train_statistics
from shapeline.components.lib.checks.sample import TableSampler
from shapeline.components.lib.checks.verdict import as_warning, decide
from shapeline.components.lib.checks.whole_columns import ColumnFindings
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.statistics import read_statistics

from . import against_schema
from .check_parts import check_rows
from .columns import against_baseline, against_train
from .settings import ValidationSettings

_NOT_CHECKED = f"The schema's constraints on whole columns were not checked: {tfdv.UNAVAILABLE}."


def check_table(
    table: Location, statistics: Location, schema: Location, baseline: str, out: Location, settings: ValidationSettings
) -> FindingsIndex:
    """Check a run's table, and write its bad rows to `out`."""
    index, expectations = TableIndex.read(table), Expectations.read(schema)
    contract, profile = expectations.contract, ProfileFigures.read(statistics)
    earlier = _statistics_of(Location(baseline)) if baseline else None
    history = read_history(earlier, contract.features) if earlier else None
    policy = Policy(settings, settings.features)
    policy.check_columns(contract.features, gone=history.features if history else ())

    checker = RowChecker(contract.features, contract, expectations.row_constraints(), policy)
    # Splits that were drawn at random from the same files cannot differ.
    may_differ = len(index.sources) > 1 or contract.split_time is not None or settings.max_skew is not None
    sampler = TableSampler(index, out / ".sample") if history or may_differ else None
    try:
        rows = check_rows(table, index, checker, sampler, out, settings.beam)
        sample = sampler.sample() if sampler else None
    finally:
        (out / ".sample").remove()
    drift = against_baseline(sample, history, expectations, policy) if sample and history else ColumnFindings()
    skew = against_train(sample, contract, policy, has_baseline=history is not None) if sample else ColumnFindings()
    tfdv_ran, warnings = profile.tfdv_ran and tfdv.is_available(), list(expectations.notes.warnings)
    if expectations.curated and not tfdv_ran:
        warnings.append(_NOT_CHECKED)
        progress.warn(_NOT_CHECKED)
    broken = {each.feature for each in drift.anomalies if each.severity == "error"}
    anomalies = [
        *_breaches(expectations, statistics, profile, earlier, tfdv_ran),
        *drift.anomalies,
        *(each for each in skew.anomalies if each.feature not in broken),
        *(as_warning(fault, sum(index.rows_read.values())) for fault in rows.tolerated),
    ]
    found = decide(index.rows_read, rows.rejected, rows.faults, anomalies, warnings, policy)
    found.tfdv_ran, found.skew, found.drift, found.date_ranges = tfdv_ran, skew.shifts, drift.shifts, rows.date_ranges
    return found


def _statistics_of(baseline: Location) -> Location:
    if folder := find_run_part(baseline, "statistics", ProfileFigures.is_in):
        return folder
    raise SpecError(
        f"The baseline {baseline} holds no statistics.",
        expected="the folder of an earlier run, or one that a model was pushed to",
        fix="check validation.baseline in the spec",
    )


def _breaches(
    expectations: Expectations, statistics: Location, profile: ProfileFigures, earlier: Location | None, tfdv_ran: bool
) -> Iterator[Anomaly]:
    if (curated := expectations.curated) is None:
        return
    yield from against_schema.check_columns(expectations.contract, curated, profile)
    if tfdv_ran:
        train, *others = (read_statistics(statistics, split) for split in profile.splits)
        found = against_schema.check_statistics(expectations, curated, train, others, train_statistics(earlier))
        yield from against_schema.merge_splits(found)
