"""The Schema that a run writes: TFDV's, or the user's, with the contract's shapes, dtypes and kinds added."""

from collections.abc import Sequence

from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics, FeatureNameStatistics

from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import pbtxt, tfdv
from shapeline.components.lib.schema.statistics import as_list, by_name, common_stats, ranked_values, read_splits

from .settings import SchemaSettings

_MIN_FILLED_ROWS = 10
_FEATURES_AT_ONCE = 100
"""TFDV's time to infer a schema grows with the square of their number."""
_LONG_VALUE = "__LARGE_BYTES__"
"""What the statistics hold in place of a string of over a kilobyte."""


def inferred_schema(statistics: Location, contract: Contract) -> Schema:
    """Make a schema that every split passes, so that it can be given back unedited as a curated one."""
    splits = read_splits(statistics)
    with_domain = _with_domain(splits[0], contract) if splits else set()
    split_features = [by_name(split) for split in splits]

    schema = Schema()
    for feature in contract.features:
        entry = schema.feature.add(name=feature.name)
        if not feature.has_missing or feature.name in (*contract.labels, contract.weight):
            entry.presence.min_fraction = 1
        if own := [split[feature.name] for split in split_features]:
            # A column that is seldom filled may be blank in a whole split once the rows are split again.
            fewest = min(common_stats(split).num_non_missing for split in own)
            entry.presence.min_count = int(fewest >= _MIN_FILLED_ROWS or not feature.has_missing)
            if feature.name in with_domain and (values := _all_values(own)):
                entry.domain = schema.string_domain.add(name=feature.name, value=values).name
        pbtxt.annotate(entry, feature, keep_counts=False)
    return schema


def _with_domain(train: DatasetFeatureStatistics, contract: Contract) -> set[str]:
    """Name the categories whose values TFDV would list."""
    names = sorted(each.name for each in contract.features if each.kind == "category" and each.dtype == "string")
    features, listed = by_name(train), set[str]()
    for start in range(0, len(names), _FEATURES_AT_ONCE):
        group = [features[name] for name in names[start : start + _FEATURES_AT_ONCE]]
        statistics = DatasetFeatureStatistics(num_examples=train.num_examples, features=group)
        schema = tfdv.load().infer_schema(as_list(statistics), infer_feature_shape=False)
        listed.update(entry.name for entry in schema.feature if pbtxt.allowed_values(schema, entry))
    return listed


def _all_values(splits: Sequence[FeatureNameStatistics]) -> list[str]:
    """List a category's values in all splits, unless TFDV could not name them all."""
    values = {value for split in splits for value in ranked_values(split)}
    is_complete = all(sum(ranked_values(s).values()) == s.string_stats.common_stats.tot_num_values for s in splits)
    return sorted(values) if is_complete and _LONG_VALUE not in values else []


def adopted_schema(curated: Location, contract: Contract, settings: SchemaSettings) -> Schema:
    """Keep a curated schema's constraints, except where the spec declares another dtype or shape, or a new column."""
    schema = pbtxt.read_schema(curated)
    entries = pbtxt.entries(schema)
    for feature in contract.features:
        entry = entries.get(feature.name)
        if entry is not None:
            _check_comparators(entry, feature, curated)
        given = settings.features.get(feature.name, FeatureSettings())
        if entry is None and (feature.name in settings.features or feature.derived):
            entry = schema.feature.add(name=feature.name, type=pbtxt.type_of(feature))
        if entry is not None and (given.dtype or entry.type == pbtxt.type_of(feature)):
            if entry.type != pbtxt.type_of(feature):
                entry.ClearField("domain_info")
            pbtxt.annotate(entry, feature, keep_counts=given.shape is None)
    return schema


def _check_comparators(entry: pbtxt.Entry, feature: Feature, file: Location) -> None:
    """TFDV skips a comparator that does not suit the column, and says nothing."""
    if feature.is_textual or feature.kind == "ignore":
        return
    for name in ("drift_comparator", "skew_comparator"):
        for measure in ("infinity_norm", "normalized_abs_difference"):
            if any(field.name == measure for field, _ in getattr(entry, name).ListFields()):
                raise SpecError(
                    f"Feature {feature.name!r} of {file} has a {name} that would check nothing.",
                    expected="jensen_shannon_divergence, for a column of numbers",
                    found=f"{measure}, which compares strings",
                    fix=f"change it, or delete it and set features.{feature.name}.max_drift in the spec",
                )
