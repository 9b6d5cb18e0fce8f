"""Calling TensorFlow Data Validation (TFDV), which is slow to import and has no wheel for some platforms."""

import importlib.util
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from shapeline.components.lib.core.process import import_quietly

if TYPE_CHECKING:
    from tensorflow_metadata.proto.v0.anomalies_pb2 import AnomalyInfo
    from tensorflow_metadata.proto.v0.schema_pb2 import Schema
    from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics, DatasetFeatureStatisticsList

UNAVAILABLE = "TensorFlow Data Validation is not installed (it has no wheel for some platforms, such as Linux on Arm)"

LONG_VALUE = "__LARGE_BYTES__"
"""What the statistics hold in place of a string of over a kilobyte."""

_FEATURES_AT_ONCE = 100


def is_available() -> bool:
    return importlib.util.find_spec("tensorflow_data_validation") is not None


def load(module: str = "") -> ModuleType:
    """Import TFDV, or one of its modules."""
    return import_quietly(f"tensorflow_data_validation.{module}".rstrip("."))


def as_list(statistics: "DatasetFeatureStatistics") -> "DatasetFeatureStatisticsList":
    """Wrap one split's statistics in the list that TFDV's functions and files take."""
    from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

    return DatasetFeatureStatisticsList(datasets=[statistics])


def _in_groups(statistics: "DatasetFeatureStatistics", names: Iterable[str]) -> Iterator["DatasetFeatureStatistics"]:
    """Give the statistics of some features, a few at a time, as TFDV's time grows with the square of their number."""
    wanted = set(names)
    features = [feature for feature in statistics.features if feature.path.step[0] in wanted]
    features.sort(key=lambda feature: feature.path.step[0])
    for start in range(0, len(features), _FEATURES_AT_ONCE):
        group = features[start : start + _FEATURES_AT_ONCE]
        yield type(statistics)(name=statistics.name, num_examples=statistics.num_examples, features=group)


def infer_schemas(statistics: "DatasetFeatureStatistics", names: Iterable[str]) -> Iterator["Schema"]:
    """Have TFDV infer what these features hold. Each schema covers some of them."""
    for group in _in_groups(statistics, names):
        yield load().infer_schema(as_list(group), infer_feature_shape=False)


def find_anomalies(
    statistics: "DatasetFeatureStatistics", schema: "Schema", **controls: "DatasetFeatureStatistics"
) -> Iterator[tuple[str | None, "AnomalyInfo.Reason"]]:
    """Yield each way in which a split violates a schema, with the feature's name, or None if it is the whole split's.

    `controls` are `previous_statistics` for the schema's drift comparators and `serving_statistics` for its skew ones.
    """
    wrapped = {argument: as_list(control) for argument, control in controls.items()}
    anomalies = load().validate_statistics(as_list(statistics), schema, **wrapped)
    for key in sorted(anomalies.anomaly_info):
        info = anomalies.anomaly_info[key]
        yield from ((info.path.step[0], reason) for reason in info.reason)
    yield from ((None, reason) for reason in anomalies.dataset_anomaly_info.reason)
