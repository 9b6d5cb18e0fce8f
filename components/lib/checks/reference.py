"""What new data is validated against: a model's inputs and schema, and the history and statistics of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.history import History
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.compat.reference import curated_schema_beside, history_from_profile
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.statistics import read_statistics

from .curated_schema import read_curated
from .history import blank_rate_history
from .privacy import copy_schema, copy_statistics

_ROWS_IF_UNKNOWN = 100


@dataclass(frozen=True)
class Reference:
    card: ModelCard
    curated: Schema | None
    statistics: Location | None
    """None if the model was copied without them."""
    history: History

    @classmethod
    def read(cls, model: Location) -> Self:
        """Read the folder that holds model.json."""
        card, schema = ModelCard.read(model), model / "schema"
        curated = read_curated(schema) if SchemaNotes.is_in(schema) else curated_schema_beside(model)
        statistics, inputs = find_run_part(model, "statistics", Profile.is_in), card.contract.inputs
        history = read_history(statistics, inputs) if statistics else _history_without_statistics(inputs)
        return cls(card, curated, statistics, history)


def _history_without_statistics(inputs: Sequence[Feature]) -> History:
    """All that the model then knows is which inputs were never blank."""
    never_blank = {each.name: blank_rate_history(each, 0, _ROWS_IF_UNKNOWN) for each in inputs if not each.has_missing}
    return History(rows=_ROWS_IF_UNKNOWN, sizes=[1], features=never_blank)


def read_history(statistics: Location, features: Sequence[Feature]) -> History:
    return History.read(statistics) if History.is_in(statistics) else history_from_profile(statistics, features)


def train_statistics(statistics: Location | None) -> DatasetFeatureStatistics | None:
    """Read TFDV's statistics of the train split, if it computed any."""
    return read_statistics(statistics, "train") if statistics and Profile.read(statistics).tfdv_ran else None


def write_reference(model: Location, schema: Location | None, statistics: Location | None) -> None:
    """Store with a model what its new data will be validated against, without any value that may identify a person."""
    if schema:
        copy_schema(schema, statistics, model / "schema")
    if statistics:
        copy_statistics(statistics, ModelCard.read(model).contract, model / "statistics")
