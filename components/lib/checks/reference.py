"""What new data is checked against: a model's inputs and schema, and the history and statistics of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.history import History
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.model_folder import run_record_in
from shapeline.components.lib.artifacts.profile import Profile, ProfileFigures, SplitProfile
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import pbtxt
from shapeline.components.lib.schema.statistics import read_statistics

from .breaches import without_row_constraints
from .expectations import Expectations
from .history_from_profile import history_from_profile
from .privacy import copy_schema, copy_statistics

_WHOLE_FILE_CONSTRAINTS = ("domain_info", "unique_constraints", "skew_comparator", "drift_comparator")
_ROWS_IF_UNKNOWN = 100


@dataclass(frozen=True)
class Reference:
    card: ModelCard
    expectations: Expectations
    """Of the model's inputs alone, since new data needs no other column."""
    statistics: Location | None
    """None if the model has been parted from them."""
    history: History

    @classmethod
    def read(cls, model: Location) -> Self:
        """Read the folder that holds model.json."""
        card, curated = ModelCard.read(model), _curated_schema(model)
        expectations = Expectations(
            Contract(features=card.contract.inputs), curated, SchemaNotes(curated=bool(curated))
        )
        folder = find_run_part(model, "statistics", ProfileFigures.is_in)
        if folder is None:
            history = history_from_profile(SplitProfile(rows=_ROWS_IF_UNKNOWN), card.contract.inputs)
            return cls(card, expectations, None, history)
        return cls(card, expectations, folder, read_history(folder, card.contract.inputs))

    def whole_file_schema(self) -> Schema:
        """Give the curated constraints that no single row can break, without those on how many rows there are."""
        schema = Schema()
        if self.expectations.curated is None:
            return schema
        as_read = {feature.name: feature for feature in self.card.features_to_read}
        for entry in without_row_constraints(self.expectations, self.expectations.curated).feature:
            entry.type = pbtxt.type_of(as_read[entry.name])
            entry.presence.ClearField("min_count")
            if entry.presence.min_fraction or any(map(entry.HasField, _WHOLE_FILE_CONSTRAINTS)):
                schema.feature.append(entry)
        return schema


def read_history(statistics: Location, features: Sequence[Feature]) -> History:
    if History.is_in(statistics):
        return History.read(statistics)
    return history_from_profile(Profile.read(statistics).splits["train"], features)


def train_statistics(statistics: Location | None) -> DatasetFeatureStatistics | None:
    """Read TFDV's statistics of the train split, if it computed any."""
    return read_statistics(statistics, "train") if statistics and ProfileFigures.read(statistics).tfdv_ran else None


def write_reference(model: Location, schema: Location | None, statistics: Location | None) -> None:
    """Keep with a model what its new data will be checked against, without any value that could be one person's."""
    contract = ModelCard.read(model).contract
    if schema:
        copy_schema(schema, statistics, model / "schema")
    if statistics:
        copy_statistics(statistics, contract, model / "statistics")


def _curated_schema(model: Location) -> Schema | None:
    if SchemaNotes.is_in(model / "schema"):
        return Expectations.read(model / "schema").curated
    # A model in format version 1 has its schema beside it, and only the run's record says who wrote that.
    record = run_record_in(model.parent) if model.name == "model" else None
    file = model.parent / pbtxt.SCHEMA_FILE
    return pbtxt.read_schema(file) if record and record["spec"].get("schema") and file.is_file() else None
