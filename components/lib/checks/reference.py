"""What new data is validated against: a model's schema, and the history and statistics of its rows."""

from collections.abc import Sequence

from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from shapeline.components.lib.artifacts.history import History
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.compat.reference import curated_schema_beside, history_from_profile
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import pbtxt
from shapeline.components.lib.schema.statistics import (
    by_name,
    ranked_values,
    read_splits,
    train_statistics,
    write_statistics,
)

from .curated_schema import read_curated
from .history import blank_rate_history
from .privacy import min_count_to_name, public_history, public_profile, public_statistics

_ROWS_IF_UNKNOWN = 100


def curated_schema_of(model: Location) -> Schema | None:
    return read_curated(model / "schema") if SchemaNotes.is_in(model / "schema") else curated_schema_beside(model)


def read_history(statistics: Location | None, features: Sequence[Feature]) -> History:
    """Of a model that was copied without its statistics, all that is known is which inputs were never blank."""
    if statistics:
        return History.read(statistics) if History.is_in(statistics) else history_from_profile(statistics, features)
    never_blank = {f.name: blank_rate_history(f, 0, _ROWS_IF_UNKNOWN) for f in features if not f.has_missing}
    return History(rows=_ROWS_IF_UNKNOWN, sizes=[1], features=never_blank)


def write_reference(model: Location, schema: Location | None, statistics: Location | None) -> None:
    """Store with a model what its new data will be validated against, without any value that may identify a person."""
    if schema:
        _copy_schema(schema, statistics, model / "schema")
    if statistics:
        _copy_statistics(statistics, ModelCard.read(model).contract, model / "statistics")


def _copy_statistics(statistics: Location, contract: Contract, target: Location) -> None:
    target.remove()
    for split in read_splits(statistics):
        write_statistics(target, public_statistics(split, contract))
    if History.is_in(statistics):
        public_history(History.read(statistics), contract).write(target)
    public_profile(Profile.read(statistics), contract).write(target)


def _copy_schema(schema: Location, statistics: Location | None, target: Location) -> None:
    """Copy a schema. If it was inferred, it loses each list of values that names a rare one."""
    schema.copy_to(target)
    if SchemaNotes.read(schema).curated:
        return
    contract, proto = Contract.read(schema), pbtxt.read_schema(schema)
    train = by_name(own) if (own := train_statistics(statistics)) else {}
    for name, entry in pbtxt.entries(proto).items():
        if values := pbtxt.allowed_values(proto, entry):
            counts = ranked_values(train[name]) if name in train else {}
            if min(counts.get(value, 0) for value in values) < min_count_to_name(contract.feature(name), contract):
                proto.string_domain.remove(pbtxt.domain_of(proto, entry))
                entry.ClearField("domain_info")
    pbtxt.write_schema(proto, target)
