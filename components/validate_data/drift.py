"""Skew, of eval or test from train, and drift, of train from the train split of an earlier run."""

from collections.abc import Iterator
from typing import Literal

from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.findings import Anomaly, Severity
from shapeline.components.lib.artifacts.profile import ProfileFigures
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.checks.divergence import Comparison, compare_features, is_comparable
from shapeline.components.lib.checks.expectations import Expectations
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.statistics import by_name, common_stats, read_statistics

from .settings import OR_WARN


def read_baseline(baseline: Location) -> DatasetFeatureStatistics:
    folder = find_run_part(baseline, "statistics", ProfileFigures.is_in)
    if folder is None or not ProfileFigures.read(folder).tfdv_ran:
        raise SpecError(
            f"The baseline {baseline} holds no statistics.",
            expected="the folder of an earlier run, made where TensorFlow Data Validation is installed",
            fix="check validation.baseline in the spec",
        )
    return read_statistics(folder, "train")


def measure_skew(
    expectations: Expectations, train: DatasetFeatureStatistics, other: DatasetFeatureStatistics, limit: float | None
) -> list[Comparison]:
    return compare_features(train, other, _features_to_compare(expectations, "skew_comparator"), limit)


def measure_drift(
    expectations: Expectations, baseline: DatasetFeatureStatistics, train: DatasetFeatureStatistics, limit: float | None
) -> list[Comparison]:
    comparisons = compare_features(baseline, train, _features_to_compare(expectations, "drift_comparator"), limit)
    # A constant column is ignored, but one that varied in the baseline is the plainest drift of all.
    constant = map(expectations.contract.feature, expectations.notes.constant)
    stuck = [each for each in compare_features(baseline, train, constant, limit) if each.reference.max() < 1]
    return comparisons + stuck


def _features_to_compare(
    expectations: Expectations, comparator: Literal["skew_comparator", "drift_comparator"]
) -> list[Feature]:
    """Leave out times, which move on by their nature, and features for which the user's schema has a comparator."""
    left_to_tfdv = {name for name, entry in expectations.enforced_entries().items() if entry.HasField(comparator)}
    features = (feature for feature in expectations.contract.features if feature.name not in left_to_tfdv)
    return [feature for feature in features if feature.kind not in ("ignore", "datetime")]


def skew_anomaly(comparison: Comparison, max_skew: float | None) -> Anomaly:
    problem = "is distributed otherwise than in the train split"
    if max_skew is None:
        return _anomaly(comparison, problem, "train", "warning", "check that the splits are meant to differ")
    return _anomaly(comparison, problem, "train", "error", f"raise validation.max_skew, {OR_WARN}")


def drift_anomaly(comparison: Comparison) -> Anomaly:
    fix = f"if the change is real, use a newer baseline, raise validation.max_drift, {OR_WARN}"
    return _anomaly(comparison, "has drifted from the baseline", "the baseline", "error", fix)


def _anomaly(comparison: Comparison, problem: str, reference: str, severity: Severity, fix: str) -> Anomaly:
    shift = comparison.shift
    return Anomaly(
        feature=shift.feature,
        splits=[shift.split],
        severity=severity,
        summary=f"Feature {shift.feature!r} {problem}.",
        found=comparison.describe(reference),
        fix=fix,
    )


def changed_columns(
    expectations: Expectations, baseline: DatasetFeatureStatistics, train: DatasetFeatureStatistics
) -> Iterator[Anomaly]:
    """Find the columns that came, went or changed their type since the baseline."""
    before, after = by_name(baseline), by_name(train)
    ignored = {feature.name for feature in expectations.contract.features if feature.kind == "ignore"}
    ignored -= set(expectations.notes.constant)
    for name in sorted((before.keys() | after.keys()) - ignored):
        severity: Severity = "error"
        if name not in before:
            severity, problem = "warning", "is not in the baseline, so its drift is unknown"
        elif name not in after:
            problem = "is in the baseline but not in the data"
        elif common_stats(before[name]).num_non_missing and not is_comparable(before[name], after[name]):
            is_blank = not common_stats(after[name]).num_non_missing
            problem = f"has {'gone blank' if is_blank else 'changed between numbers and text'} since the baseline"
        else:
            continue
        fix = f"if the change is meant, use a newer baseline, {OR_WARN}"
        yield Anomaly(
            feature=name, splits=["train"], severity=severity, summary=f"Feature {name!r} {problem}.", fix=fix
        )
