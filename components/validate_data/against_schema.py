"""How the columns and the splits break a curated schema. What one row can break is in row_checks.py."""

from collections.abc import Iterable, Iterator, Sequence

from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.findings import Anomaly
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.checks.breaches import compare_by_schema, find_breaches, without_row_constraints
from shapeline.components.lib.checks.expectations import Expectations
from shapeline.components.lib.checks.policy import remedy
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.schema import pbtxt


def check_columns(contract: Contract, schema: Schema, profile: Profile) -> Iterator[Anomaly]:
    """Compare the columns and their types with a curated schema's. This needs no TFDV."""
    entries = pbtxt.entries(schema)

    def error(name: str, problem: str, fix: str, expected: str = "", found: str = "") -> Anomaly:
        summary = f"Feature {name!r} {problem}."
        return Anomaly(
            feature=name,
            splits=[],
            severity="error",
            summary=summary,
            expected=expected,
            found=found,
            fix=remedy(name, fix),
        )

    for feature in contract.features:
        entry = entries.pop(feature.name, None)
        is_blank = profile.tfdv_ran and not any(split.features[feature.name].count for split in profile.splits.values())
        if entry is None:
            yield error(
                feature.name,
                "is in the data but not in the schema",
                fix=f"add it to the schema, or set features.{feature.name}.kind: ignore",
            )
        elif not (pbtxt.fits_type(entry, feature) or is_blank or pbtxt.is_retired(schema, entry)):
            yield error(
                feature.name,
                "is not of the schema's type",
                expected=schema_pb2.FeatureType.Name(entry.type),
                found=f"{schema_pb2.FeatureType.Name(pbtxt.type_of(feature))} ({feature.dtype})",
                fix=f"change its type in the schema, or convert it with features.{feature.name}.dtype",
            )
        elif is_blank and not pbtxt.fits_type(entry, feature) and _is_required(schema, entry):
            yield error(feature.name, "is blank in every row", fix="fill it in, or lower its presence in the schema")
    for name, entry in entries.items():
        if _is_required(schema, entry):
            yield error(
                name, "is in the schema but not in the data", fix="add the column, or delete it from the schema"
            )


def _is_required(schema: Schema, entry: pbtxt.Entry) -> bool:
    is_wanted = entry.presence.min_count > 0 or entry.presence.min_fraction > 0
    return is_wanted and not pbtxt.is_retired(schema, entry)


def check_statistics(
    expectations: Expectations,
    curated: Schema,
    train: DatasetFeatureStatistics,
    others: Sequence[DatasetFeatureStatistics],
    baseline: DatasetFeatureStatistics | None,
) -> Iterator[Anomaly]:
    """Have TFDV check each split against the schema, and then the schema's own skew and drift comparators."""
    schema = without_row_constraints(expectations, curated)
    fix = "mend the data, or change the schema"
    for split in (train, *others):
        yield from find_breaches(split, schema, fix)
    for other in others:
        yield from compare_by_schema(train, schema, other.name, fix, serving_statistics=other)
    if baseline:
        yield from compare_by_schema(train, schema, "train", fix, previous_statistics=baseline)


def merge_splits(anomalies: Iterable[Anomaly]) -> list[Anomaly]:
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
