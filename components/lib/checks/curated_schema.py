"""The constraints of a curated schema.

Those that one row can violate become `RowConstraints`, so that the row can be named. TFDV checks the rest on the
statistics of a whole split or file.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.anomalies_pb2 import AnomalyInfo
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.findings import Anomaly
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import pbtxt, tfdv
from shapeline.components.lib.schema.statistics import as_list, read_splits, train_statistics

from .policy import fix_or_allow

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)

_COMPARATOR_REASONS = {value for name, value in AnomalyInfo.Type.items() if name.startswith("COMPARATOR_")}
_WHOLE_FILE_CONSTRAINTS = ("domain_info", "unique_constraints", "skew_comparator", "drift_comparator")


@dataclass(frozen=True)
class RowConstraints:
    required: bool = False
    allowed: tuple[str, ...] = ()
    value_range: Bounds = UNBOUNDED
    disallow_nan: bool = False
    disallow_inf: bool = False
    value_count: Bounds = UNBOUNDED
    """Of all the elements in a row."""
    lengths: tuple[Bounds, ...] = ()
    """Of the lists at each depth."""


def read_curated(folder: Location) -> Schema | None:
    """Read a Schema artifact if the user wrote it. An inferred schema's constraints are not enforced."""
    return pbtxt.read_schema(folder) if SchemaNotes.read(folder).curated else None


def _enforced_entries(schema: Schema, features: Sequence[Feature]) -> Iterator[tuple[Feature, pbtxt.Entry]]:
    """Yield the entries that are in use and that have a column of their type."""
    entries = pbtxt.entries(schema)
    for feature in features:
        entry = entries.get(feature.name)
        if entry is not None and pbtxt.fits_type(entry, feature) and not pbtxt.is_retired(schema, entry):
            yield feature, entry


def row_constraints(schema: Schema | None, features: Sequence[Feature]) -> dict[str, RowConstraints]:
    if schema is None:
        return {}
    sequences, enforced = pbtxt.sequence_names(schema), _enforced_entries(schema, features)
    return {entry.name: _row_constraints(schema, entry, entry.name in sequences) for _, entry in enforced}


def _row_constraints(schema: Schema, entry: pbtxt.Entry, is_sequence: bool) -> RowConstraints:
    domain = pbtxt.domain_of(schema, entry)
    floats = domain if isinstance(domain, schema_pb2.FloatDomain) else schema_pb2.FloatDomain()
    has_range = isinstance(domain, schema_pb2.IntDomain | schema_pb2.FloatDomain) and entry.type != schema_pb2.BYTES
    return RowConstraints(
        required=entry.presence.min_fraction >= 1,
        allowed=() if pbtxt.allows_unknown_values(entry) else tuple(pbtxt.allowed_values(schema, entry)),
        value_range=_bounds(domain) if has_range else UNBOUNDED,
        disallow_nan=floats.disallow_nan,
        disallow_inf=floats.disallow_inf,
        # On a SequenceExample's list, TFX's counts are of the values in one step, which ingest may have unwrapped.
        value_count=UNBOUNDED if is_sequence else _value_count(entry),
        lengths=() if is_sequence else tuple(map(_bounds, entry.value_counts.value_count)),
    )


def _bounds(message: schema_pb2.IntDomain | schema_pb2.FloatDomain | schema_pb2.ValueCount) -> Bounds:
    return (message.min if message.HasField("min") else -math.inf, message.max if message.HasField("max") else math.inf)


def _value_count(entry: pbtxt.Entry) -> Bounds:
    sizes = [dim.size for dim in entry.shape.dim]
    # Any other shape was declared to ingest, so the contract holds it.
    return (1, 1) if sizes == [1] else _bounds(entry.value_count)


def _schema_for_splits(curated: Schema, features: Sequence[Feature]) -> Schema:
    """Leave out the row constraints, which the rows within `max_bad_rows` may violate."""
    schema = Schema(dataset_constraints=curated.dataset_constraints)
    for feature, original in _enforced_entries(curated, features):
        entry = schema.feature.add()
        entry.CopyFrom(original)
        entry.type = pbtxt.type_of(feature)
        for field in ("shape_type", "in_environment", "not_in_environment"):
            entry.ClearField(field)
        if entry.presence.min_fraction >= 1:
            entry.presence.ClearField("min_fraction")
        domain, is_bytes = pbtxt.domain_of(curated, original), entry.type == schema_pb2.BYTES
        if is_bytes and pbtxt.allows_unknown_values(entry) and pbtxt.allowed_values(curated, entry):
            entry.string_domain.CopyFrom(domain)
            continue
        entry.ClearField("distribution_constraints")
        has_numbers_in_strings = is_bytes and isinstance(domain, schema_pb2.IntDomain | schema_pb2.FloatDomain)
        if not (entry.HasField("bool_domain") or (has_numbers_in_strings and not entry.domain)):
            entry.ClearField("domain_info")
    return schema


def schema_for_new_data(curated: Schema | None, inputs: Sequence[Feature], as_read: Sequence[Feature]) -> Schema:
    """Also leave out the constraints on how many rows there are. `as_read` has the dtypes that new rows get."""
    schema, types = Schema(), {feature.name: pbtxt.type_of(feature) for feature in as_read}
    for entry in _schema_for_splits(curated, inputs).feature if curated else ():
        entry.type = types[entry.name]
        entry.presence.ClearField("min_count")
        if entry.presence.min_fraction or any(map(entry.HasField, _WHOLE_FILE_CONSTRAINTS)):
            schema.feature.append(entry)
    return schema


def check_columns(schema: Schema, features: Sequence[Feature], profile: Profile) -> Iterator[Anomaly]:
    """Compare the columns and their types with the schema's. This needs no TFDV."""

    def error(name: str, problem: str, fix: str, expected: str = "", found: str = "") -> Anomaly:
        summary, fix = f"Feature {name!r} {problem}.", fix_or_allow(name, fix)
        return Anomaly(feature=name, severity="error", summary=summary, expected=expected, found=found, fix=fix)

    entries = pbtxt.entries(schema)
    for feature in features:
        name, entry = feature.name, entries.pop(feature.name, None)
        is_blank = profile.tfdv_ran and not any(split.features[name].count for split in profile.splits.values())
        if entry is None:
            fix = f"add it to the schema, or set features.{name}.kind: ignore"
            yield error(name, "is in the data but not in the schema", fix)
        elif not (pbtxt.fits_type(entry, feature) or is_blank or pbtxt.is_retired(schema, entry)):
            yield error(
                name,
                "is not of the schema's type",
                expected=schema_pb2.FeatureType.Name(entry.type),
                found=f"{schema_pb2.FeatureType.Name(pbtxt.type_of(feature))} ({feature.dtype})",
                fix=f"change its type in the schema, or convert it with features.{name}.dtype",
            )
        elif is_blank and not pbtxt.fits_type(entry, feature) and _is_required(schema, entry):
            yield error(name, "is blank in every row", "fill it in, or lower its presence in the schema")
    for name, entry in entries.items():
        if _is_required(schema, entry):
            yield error(name, "is in the schema but not in the data", "add the column, or delete it from the schema")


def _is_required(schema: Schema, entry: pbtxt.Entry) -> bool:
    is_wanted = entry.presence.min_count > 0 or entry.presence.min_fraction > 0
    return is_wanted and not pbtxt.is_retired(schema, entry)


def check_statistics(
    schema: Schema, statistics: DatasetFeatureStatistics, fix: str, **control: DatasetFeatureStatistics
) -> Iterator[Anomaly]:
    """Have TFDV check a split against the schema's constraints or, given a `control`, against its comparators.

    The control is `previous_statistics` for drift, or `serving_statistics` for skew, which is then the split reported.
    """
    wrapped = {argument: as_list(each) for argument, each in control.items()}
    found = tfdv.load().validate_statistics(as_list(statistics), schema, **wrapped)
    by_feature = [(info.path.step[0], info) for _, info in sorted(found.anomaly_info.items())]
    for name, info in (*by_feature, (None, found.dataset_anomaly_info)):
        subject = "The data" if name is None else f"Feature {name!r}"
        for reason in info.reason:
            if reason.type != AnomalyInfo.SCHEMA_NEW_COLUMN and (reason.type in _COMPARATOR_REASONS) == bool(control):
                yield Anomaly(
                    feature=name,
                    splits=[control.get("serving_statistics", statistics).name],
                    severity="error",
                    summary=f"{subject} violates the schema: {reason.short_description.rstrip('.')}.",
                    # TFDV may list thousands of values.
                    found=reason.description[:400].strip(),
                    fix=fix_or_allow(name, fix),
                    reason="schema",
                )


def check_splits(
    curated: Schema, features: Sequence[Feature], statistics: Location, baseline: Location | None
) -> Iterator[Anomaly]:
    """Check each split of a run, and its skew and drift. A violation is one anomaly, with a line for each split."""
    schema, fix = _schema_for_splits(curated, features), "correct the data, or change the schema"
    train, *others = read_splits(statistics)
    anomalies = [each for split in (train, *others) for each in check_statistics(schema, split, fix)]
    for other in others:
        anomalies += check_statistics(schema, train, fix, serving_statistics=other)
    if previous := train_statistics(baseline):
        anomalies += check_statistics(schema, train, fix, previous_statistics=previous)
    groups: dict[str, list[Anomaly]] = {}
    for anomaly in anomalies:
        groups.setdefault(anomaly.summary, []).append(anomaly)
    for group in groups.values():
        splits = dict.fromkeys(split for anomaly in group for split in anomaly.splits)
        lines = dict.fromkeys(f"in {anomaly.splits[0]}, {anomaly.found}" for anomaly in group if anomaly.found)
        yield group[0].model_copy(update={"splits": list(splits), "found": "\n".join(lines)})
