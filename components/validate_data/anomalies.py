"""The checks of whole splits, made on their statistics: anomalies, skew and drift."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from shapeline.components.lib.artifacts.findings import Anomaly, Shift
from shapeline.components.lib.artifacts.profile import ProfileFigures
from shapeline.components.lib.checks.expectations import Expectations
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.statistics import read_statistics

from . import against_schema, against_train, drift
from .settings import ValidationOptions


@dataclass
class SplitFindings:
    tfdv_ran: bool
    anomalies: list[Anomaly] = field(default_factory=list)
    skew: list[Shift] = field(default_factory=list)
    drift: list[Shift] = field(default_factory=list)


def check_splits(
    statistics: Location, expectations: Expectations, options: ValidationOptions, baseline: str
) -> SplitFindings:
    profile = ProfileFigures.read(statistics)
    contract, curated = expectations.contract, expectations.curated
    column_anomalies = list(against_schema.check_columns(contract, curated, profile)) if curated else []
    if not (profile.tfdv_ran and tfdv.is_available()):
        if baseline:
            raise SpecError(f"{statistics} holds no statistics to compare.", fix="run compute_statistics here too")
        return SplitFindings(tfdv_ran=False, anomalies=column_anomalies)

    train = read_statistics(statistics, "train")
    others = [read_statistics(statistics, split) for split in profile.splits if split != "train"]
    earlier = drift.read_baseline(Location(baseline)) if baseline else None
    if curated:
        anomalies = list(against_schema.check_statistics(expectations, curated, train, others, earlier))
    else:
        anomalies = list(against_train.unexpected_values(contract, train, others))
        anomalies += against_train.blank_inputs(contract, profile)

    skews = [each for other in others for each in drift.measure_skew(expectations, train, other, options.max_skew)]
    anomalies += [drift.skew_anomaly(each, options.max_skew) for each in skews if each.shift.exceeded]
    drifts = []
    if earlier:
        drifts = drift.measure_drift(expectations, earlier, train, options.max_drift)
        anomalies += [drift.drift_anomaly(each) for each in drifts if each.shift.exceeded]
        anomalies += drift.changed_columns(expectations, earlier, train)
    return SplitFindings(
        tfdv_ran=True,
        anomalies=column_anomalies + _merge_splits(anomalies),
        skew=[each.shift for each in skews],
        drift=[each.shift for each in drifts],
    )


def _merge_splits(anomalies: Iterable[Anomaly]) -> list[Anomaly]:
    """Make one anomaly of those that differ only in their split, with a line of `found` for each."""
    groups: dict[str, list[Anomaly]] = {}
    for anomaly in anomalies:
        groups.setdefault(anomaly.summary, []).append(anomaly)
    merged = []
    for group in groups.values():
        splits = dict.fromkeys(split for anomaly in group for split in anomaly.splits)
        lines = dict.fromkeys(f"in {anomaly.splits[0]}, {anomaly.found}" for anomaly in group if anomaly.found)
        merged.append(group[0].model_copy(update={"splits": list(splits), "found": "\n".join(lines)}))
    return merged
