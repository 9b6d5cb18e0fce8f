"""Telling the user what validation found."""

from collections.abc import Sequence

from shapeline.components.lib.artifacts.findings import REJECTED_FILE, Anomaly, FindingsIndex
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.wording import listed

_WARNINGS_SHOWN = 10
_ERRORS_SHOWN = 50
_KEPT = f"The bad rows and their reasons are in {REJECTED_FILE}."


def announce(found: FindingsIndex, closing: Sequence[str] | None = None) -> None:
    """Say the findings, and raise DataError if the data failed. The sentences of `closing` follow the summary."""
    if closing is None:
        closing = [_KEPT] if found.faults else []
    faults = [fault.describe(sum(found.rows_read.values())) for fault in found.faults]
    summary = " ".join([found.summary, *closing])
    if found.verdict == "failed":
        errors = [anomaly.describe() for anomaly in found.anomalies if anomaly.severity == "error"]
        raise DataError("\n\n".join([*_first(_ERRORS_SHOWN, faults + errors), summary]))
    warn_of(faults, found.anomalies)
    progress.say(summary)


def warn_of(faults: Sequence[str], anomalies: Sequence[Anomaly]) -> None:
    """Give a warning for each finding, but one line for all the columns that have only moved."""
    for text in _first(_WARNINGS_SHOWN, [*faults, *(each.describe() for each in anomalies if each.reason != "moved")]):
        progress.warn(text)
    if moved := [each.feature for each in anomalies if each.reason == "moved"]:
        progress.say(f"Moved, but not broken: {listed(moved)}.")


def _first(count: int, texts: Sequence[str]) -> list[str]:
    more = [f"{len(texts) - count:,} more findings are in the report of the validation."] if len(texts) > count else []
    return [*texts[:count], *more]
