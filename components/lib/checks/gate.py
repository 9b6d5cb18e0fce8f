"""The gate: deciding whether data passes, and telling the user."""

from collections.abc import Iterable, Mapping, Sequence

from shapeline.components.lib.artifacts.findings import REJECTED_FILE, Anomaly, FindingsIndex
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.faults import Fault
from shapeline.components.lib.core.wording import counted, listed

from .policy import Policy

SEE_REJECTED_FILE = f"The bad rows and their reasons are in {REJECTED_FILE}."

_WARNINGS_SHOWN = 10
_ERRORS_SHOWN = 50


def decide(
    rows_read: Mapping[str, int],
    rows_rejected: Mapping[str, int],
    faults: Sequence[Fault],
    anomalies: Iterable[Anomaly],
    warnings: Sequence[str],
    policy: Policy,
    fatal: Sequence[Anomaly] = (),
) -> FindingsIndex:
    """No key of the spec lets a `fatal` anomaly through."""
    total, rejected = sum(rows_read.values()), sum(rows_rejected.values())
    kept = [each for each in anomalies if policy.action(each.feature) != "ignore"]
    kept.sort(key=lambda each: (each.severity != "error", each.is_drift))
    errors = [*fatal, *(each for each in kept if each.severity == "error" and policy.action(each.feature) == "fail")]

    failures = [counted(len(errors), "anomaly", "anomalies")] if errors else []
    columns = [each.feature for each in errors]
    if rejected > (allowed := policy.allowed_rows(total)):
        limit = f", where validation.max_bad_rows allows {allowed:,}" if allowed else ""
        failures.append(f"{counted(rejected, 'bad row')} of {total:,}{limit}")
        columns += [fault.column for fault in faults]
    elif emptied := [split for split, count in rows_rejected.items() if 0 < count == rows_read[split]]:
        failures.append(f"every row of {' and '.join(emptied)} is bad")

    warning_count = sum(not each.is_drift for each in kept) + len(warnings)
    if failures:
        names = list(dict.fromkeys(name for name in columns if name is not None))
        summary = f"The data was rejected: {' and '.join(failures)}" + (f", in {listed(names)}." if names else ".")
    else:
        summary = f"{total - rejected:,} of {total:,} rows passed" if rejected else f"All {total:,} rows passed"
        summary = "The row passed" if total == 1 else summary
        summary += f", with {counted(warning_count, 'warning')}." if warning_count else "."
    return FindingsIndex(
        verdict="failed" if failures else "warned" if rejected or warning_count else "passed",
        summary=summary,
        tfdv_ran=False,
        rows_read=dict(rows_read),
        rows_rejected=dict(rows_rejected),
        faults=list(faults),
        anomalies=[*fatal, *kept],
        warnings=list(warnings),
    )


def enforce(findings: FindingsIndex, advice: Sequence[str] = ()) -> str:
    """Raise DataError if the data failed. Otherwise log the warnings, and return the summary with `advice` after it."""
    faults = [fault.describe(sum(findings.rows_read.values())) for fault in findings.faults]
    summary = " ".join([findings.summary, *advice])
    if findings.verdict == "failed":
        errors = [anomaly.describe() for anomaly in findings.anomalies if anomaly.severity == "error"]
        raise DataError("\n\n".join([*_truncated(faults + errors, _ERRORS_SHOWN), summary]))
    log_warnings(faults, findings.anomalies)
    return summary


def log_warnings(faults: Sequence[str], anomalies: Sequence[Anomaly]) -> None:
    """Log a warning for each finding, but only one line for all the columns that have drifted."""
    for text in _truncated([*faults, *(each.describe() for each in anomalies if not each.is_drift)], _WARNINGS_SHOWN):
        progress.warn(text)
    if drifted := [each.feature for each in anomalies if each.is_drift]:
        progress.say(f"Drifted, but not broken: {listed(drifted)}.")


def _truncated(texts: Sequence[str], limit: int) -> list[str]:
    more = [f"{len(texts) - limit:,} more findings are in the validation report."] if len(texts) > limit else []
    return [*texts[:limit], *more]
