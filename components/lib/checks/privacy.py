"""Redacting statistics and schemas that leave a run: no rare value, and none of an id, ignored column or free text."""

from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics, FeatureNameStatistics

from shapeline.components.lib.artifacts.history import DescriptorHistory, FeatureHistory, History
from shapeline.components.lib.artifacts.profile import FeatureProfile, Profile
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.schema.kinds import is_entity_id
from shapeline.components.lib.schema.statistics import by_name
from shapeline.components.lib.tasks import task_of

from .history import MIN_VALUE_COUNT

_FEW_IDS = 50


def _is_id(feature: Feature, contract: Contract) -> bool:
    is_named_id = feature.kind in ("category", "ignore") and is_entity_id(feature)
    return is_named_id or feature.name in (contract.id, contract.split_key)


def is_private(feature: Feature, contract: Contract) -> bool:
    """Whether no value of a column may be repeated, however common it is."""
    if feature.name in contract.labels:
        return False
    is_ignored = feature.kind == "ignore" or contract.only_feeds_transform(feature)
    return is_ignored or _is_id(feature, contract) or feature.kind == "text" or _may_copy_private(feature, contract)


def _may_copy_private(feature: Feature, contract: Contract) -> bool:
    """Whether it is derived from an id, or is text that is derived from a private column, as a lower-cased email is."""
    sources = [each for each in contract.features if each.name in feature.derived.sources] if feature.derived else []
    return any(_is_id(source, contract) or (feature.is_textual and is_private(source, contract)) for source in sources)


def min_count_to_name(feature: Feature, contract: Contract) -> float:
    """Give how many rows must share a value for it to be named. A model names each of its classes anyway."""
    if feature.name in contract.labels and task_of(contract).is_classification:
        return 0
    return float("inf") if is_private(feature, contract) else MIN_VALUE_COUNT


def public_profile(profile: Profile, contract: Contract) -> Profile:
    features = {feature.name: feature for feature in contract.features}
    splits = {}
    for name, split in profile.splits.items():
        redacted = {
            column: _public_feature_profile(stats, features[column], contract)
            for column, stats in split.features.items()
            if column in features
        }
        splits[name] = split.model_copy(update={"features": redacted})
    return profile.model_copy(update={"splits": splits})


def _public_feature_profile(stats: FeatureProfile, feature: Feature, contract: Contract) -> FeatureProfile:
    if is_private(feature, contract):
        return FeatureProfile(**stats.model_dump(include={"count", "missing", "min_values", "max_values", "unique"}))
    common = [top for top in stats.top_values if top.count >= min_count_to_name(feature, contract)]
    return stats.model_copy(update={"top_values": common})


def public_statistics(statistics: DatasetFeatureStatistics, contract: Contract) -> DatasetFeatureStatistics:
    """Redact TFDV's statistics in place."""
    features = {feature.name: feature for feature in contract.features}
    for name, own in by_name(statistics).items():
        feature = features.get(name) or Feature(name=name, dtype="string", kind="ignore")
        if own.HasField("string_stats"):
            _keep_common_strings(own, min_count_to_name(feature, contract))
        elif own.HasField("num_stats") and is_private(feature, contract):
            for field, _ in own.num_stats.ListFields():
                if field.name != "common_stats":
                    own.num_stats.ClearField(field.name)
    return statistics


def _keep_common_strings(feature: FeatureNameStatistics, min_count: float) -> None:
    strings = feature.string_stats
    # Both lists are sorted by count.
    top_values, buckets = strings.top_values, strings.rank_histogram.buckets
    del top_values[sum(each.frequency >= min_count for each in top_values) :]
    del buckets[sum(each.sample_count >= min_count for each in buckets) :]


def public_history(history: History, contract: Contract) -> History:
    """Keep the columns that the model reads or predicts."""
    used = {each.name: each for each in contract.used_features}
    features = {
        name: public_feature_history(own, used[name], contract)
        for name, own in history.features.items()
        if name in used
    }
    shown = {name for name in features if not contract.only_feeds_transform(used[name])}
    pairs = [pair for pair in history.ordered_pairs if set(pair) <= shown]
    public = history.model_copy(update={"features": features, "ordered_pairs": pairs})
    if history.time is not None and history.time not in (*shown, contract.split_time):
        public.time, public.time_range, public.periods = None, None, [""] * len(history.periods)
        if history.time in used and history.time_range:
            # How long the rows took is enough to tell that a batch of one day may have one weekday.
            public.time, public.time_range = history.time, (0, history.time_range[1] - history.time_range[0])
    return public


def public_feature_history(history: FeatureHistory, feature: Feature, contract: Contract) -> FeatureHistory:
    """Keep the shares but not the values of free text, of ids and of ignored columns that the transform reads.

    A few ids, as of a dozen stores, are kept.
    """
    value = history.value
    are_few = len(value.known) <= _FEW_IDS and sum(value.shares) > 0.95 and feature.kind != "text"
    if contract.only_feeds_transform(feature):
        history = history.model_copy(update={"patterns": {}})
        history.signals = {name: each for name, each in history.signals.items() if name in ("format", "length")}
    elif are_few or feature.kind == "ignore" or not is_private(feature, contract):
        return history
    # With no known values there is no mode, so any value may be as common as the mode was.
    longest = max(value.run_limits.get(name, 0) for name in ("mode", "other"))
    without_values = DescriptorHistory(
        rows=value.rows,
        filled=value.filled,
        bands={"blank": value.metric("blank"), "other": value.metric("other").union(value.metric("mode"))},
        run_limits={"blank": value.run_limits.get("blank", 0), "other": longest},
    )
    return history.model_copy(update={"signals": history.signals | {"value": without_values}, "is_anonymous": True})
