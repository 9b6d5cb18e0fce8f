"""The constraints of a curated schema that only a whole split or file can break. TFDV checks them on statistics."""

from collections.abc import Iterator

from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.anomalies_pb2 import AnomalyInfo
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.findings import Anomaly
from shapeline.components.lib.schema import pbtxt, tfdv

from .expectations import Expectations, allows_unknown_values
from .policy import remedy

_COMPARATOR_REASONS = {value for name, value in AnomalyInfo.Type.items() if name.startswith("COMPARATOR_")}


def find_breaches(split: DatasetFeatureStatistics, schema: Schema, advice: str) -> Iterator[Anomaly]:
    for name, reason in tfdv.find_anomalies(split, schema):
        if reason.type != AnomalyInfo.SCHEMA_NEW_COLUMN and reason.type not in _COMPARATOR_REASONS:
            yield _anomaly(name, split.name, reason, advice)


def compare_by_schema(
    statistics: DatasetFeatureStatistics, schema: Schema, split: str, advice: str, **control: DatasetFeatureStatistics
) -> Iterator[Anomaly]:
    """Apply the schema's own skew or drift comparators. `control` is as for `tfdv.find_anomalies`."""
    for name, reason in tfdv.find_anomalies(statistics, schema, **control):
        if reason.type in _COMPARATOR_REASONS:
            yield _anomaly(name, split, reason, advice)


def _anomaly(name: str | None, split: str, reason: AnomalyInfo.Reason, advice: str) -> Anomaly:
    subject = "The data" if name is None else f"Feature {name!r}"
    return Anomaly(
        feature=name,
        splits=[split],
        severity="error",
        summary=f"{subject} breaks the schema: {reason.short_description.rstrip('.')}.",
        found=tfdv.describe(reason),
        fix=remedy(name, advice),
        reason="schema",
    )


def without_row_constraints(expectations: Expectations, curated: Schema) -> Schema:
    """Leave out of a curated schema what the row checks enforce, since rows within `max_bad_rows` may break that."""
    schema = Schema(dataset_constraints=curated.dataset_constraints)
    for name, original in expectations.enforced_entries().items():
        entry = schema.feature.add()
        entry.CopyFrom(original)
        entry.type = pbtxt.type_of(expectations.contract.feature(name))
        for checked in ("shape_type", "in_environment", "not_in_environment"):
            entry.ClearField(checked)
        if entry.presence.min_fraction >= 1:
            entry.presence.ClearField("min_fraction")
        domain = pbtxt.domain_of(curated, original)
        if entry.type == schema_pb2.BYTES and allows_unknown_values(entry) and pbtxt.allowed_values(curated, entry):
            entry.string_domain.CopyFrom(domain)
            continue
        entry.ClearField("distribution_constraints")
        is_numbers_in_strings = entry.type == schema_pb2.BYTES and isinstance(
            domain, schema_pb2.IntDomain | schema_pb2.FloatDomain
        )
        if not (entry.HasField("bool_domain") or (is_numbers_in_strings and not entry.domain)):
            entry.ClearField("domain_info")
    return schema
