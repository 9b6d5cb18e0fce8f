"""The gate: whether data passes, for a run's rows and for a model's new rows alike."""

from collections.abc import Iterable, Mapping, Sequence

from shapeline.components.lib.artifacts.findings import Anomaly, FindingsIndex
from shapeline.components.lib.core.faults import Fault
from shapeline.components.lib.core.wording import counted, listed

from .policy import Policy


def decide(
    rows_read: Mapping[str, int],
    rows_rejected: Mapping[str, int],
    faults: Sequence[Fault],
    anomalies: Iterable[Anomaly],
    warnings: Sequence[str],
    policy: Policy,
    fatal: Sequence[Anomaly] = (),
) -> FindingsIndex:
    """Give the verdict. No key of the spec lets a `fatal` anomaly through."""
    total, rejected = sum(rows_read.values()), sum(rows_rejected.values())
    kept = sorted((each for each in anomalies if policy.action(each.feature) != "ignore"), key=_urgency)
    errors = [*fatal, *(each for each in kept if each.severity == "error" and policy.action(each.feature) == "fail")]

    stops = [counted(len(errors), "anomaly", "anomalies")] if errors else []
    columns = [each.feature for each in errors]
    if rejected > (allowed := policy.allowed_rows(total)):
        limit = f", where validation.max_bad_rows allows {allowed:,}" if allowed else ""
        stops.append(f"{counted(rejected, 'bad row')} of {total:,}{limit}")
        columns += [fault.column for fault in faults]
    elif emptied := [split for split, count in rows_rejected.items() if 0 < count == rows_read[split]]:
        stops.append(f"every row of {' and '.join(emptied)} is bad")

    remarks = sum(each.reason != "moved" for each in kept) + len(warnings)
    if stops:
        names = list(dict.fromkeys(name for name in columns if name is not None))
        summary = f"The data was rejected: {' and '.join(stops)}" + (f", in {listed(names)}." if names else ".")
    else:
        summary = f"{total - rejected:,} of {total:,} rows passed" if rejected else f"All {total:,} rows passed"
        summary = "The row passed" if total == 1 else summary
        summary += f", with {counted(remarks, 'warning')}." if remarks else "."
    return FindingsIndex(
        verdict="failed" if stops else "warned" if rejected or remarks else "passed",
        summary=summary,
        tfdv_ran=False,
        rows_read=dict(rows_read),
        rows_rejected=dict(rows_rejected),
        faults=list(faults),
        anomalies=[*fatal, *kept],
        warnings=list(warnings),
    )


def _urgency(anomaly: Anomaly) -> tuple[bool, bool]:
    return anomaly.severity != "error", anomaly.reason == "moved"


def as_warning(fault: Fault, total_rows: int) -> Anomaly:
    """Report a fault whose rows are kept."""
    summary, found = fault.summary(total_rows), "\n".join(map(str, fault.examples))
    return Anomaly(
        feature=fault.column, splits=[], severity="warning", summary=summary, expected=fault.expected, found=found
    )
