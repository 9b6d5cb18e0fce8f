"""With no curated schema: what eval and test hold that the train split gave no reason to expect."""

from collections.abc import Iterator, Sequence

from tensorflow_metadata.proto.v0.anomalies_pb2 import AnomalyInfo
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics, FeatureNameStatistics

from shapeline.components.lib.artifacts.findings import Anomaly
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.statistics import by_name, common_stats, ranked_values

from .settings import OR_WARN

_PRESENCE_REASONS = (
    AnomalyInfo.FEATURE_TYPE_LOW_FRACTION_PRESENT,
    AnomalyInfo.FEATURE_TYPE_LOW_NUMBER_PRESENT,
    AnomalyInfo.FEATURE_TYPE_NOT_PRESENT,
)
_LENGTH_REASONS = (AnomalyInfo.FEATURE_TYPE_LOW_NUMBER_VALUES, AnomalyInfo.FEATURE_TYPE_HIGH_NUMBER_VALUES)


def unexpected_values(
    contract: Contract, train: DatasetFeatureStatistics, others: Sequence[DatasetFeatureStatistics]
) -> Iterator[Anomaly]:
    """Warn of what TFDV finds in the other splits, given the schema that it infers from train."""
    inputs = {feature.name: feature for feature in contract.inputs}
    before = by_name(train)
    for other in others:
        after = by_name(other)
        # Nothing else that TFDV finds is a problem here.
        doubted = [
            name
            for name, feature in inputs.items()
            if feature.kind == "category" or feature.is_ragged or _has_new_blanks(before[name], after[name])
        ]
        for name, reason in tfdv.compare_features(train, other, doubted):
            if name in inputs and (words := _explain(inputs[name], reason, before[name], after[name])):
                problem, found = words
                summary = f"Feature {name!r} {problem}."
                yield Anomaly(feature=name, splits=[other.name], severity="warning", summary=summary, found=found)


def _has_new_blanks(train: FeatureNameStatistics, other: FeatureNameStatistics) -> bool:
    return common_stats(other).num_missing > 0 and not common_stats(train).num_missing


def _explain(
    feature: Feature, reason: AnomalyInfo.Reason, train: FeatureNameStatistics, other: FeatureNameStatistics
) -> tuple[str, str] | None:
    """Give the problem and what was found, in words that mention no schema; None if it is no problem here."""
    common = common_stats(other)
    if reason.type in _PRESENCE_REASONS:
        rows = common.num_missing + common.num_non_missing
        blanks = "has blanks, and the train split has none", f"{common.num_missing:,} of {rows:,} rows"
        return blanks if _has_new_blanks(train, other) else None
    if reason.type in _LENGTH_REASONS:
        lengths = "has lengths that the train split lacks", f"{common.min_num_values:,} to {common.max_num_values:,}"
        return lengths if feature.is_ragged else None
    if feature.kind != "category":
        return None
    if reason.type == AnomalyInfo.ENUM_TYPE_UNEXPECTED_STRING_VALUES:
        known = ranked_values(train)
        return "has values that the train split lacks", listed([v for v in ranked_values(other) if v not in known])
    return "differs from the train split", tfdv.describe(reason)


def blank_inputs(contract: Contract, profile: Profile) -> Iterator[Anomaly]:
    """Find an input that the model would learn to rely on, and then be tested without."""
    train = profile.splits["train"]
    for feature in contract.inputs:
        filled = train.features[feature.name].count / train.rows
        for split, other in profile.splits.items():
            missing = other.features[feature.name].missing
            if filled >= 0.9 and missing >= max(10, other.rows / 2):
                yield Anomaly(
                    feature=feature.name,
                    splits=[split],
                    severity="error",
                    summary=f"Feature {feature.name!r} is mostly blank outside the train split.",
                    expected=f"a value in about {filled:.0%} of the rows, as in train",
                    found=f"blank in {missing:,} of {other.rows:,} rows",
                    fix=f"fill it in, set features.{feature.name}.kind: ignore, {OR_WARN}",
                )
