"""Reading new rows for a model in format version 1, which stored neither its options nor its columns' formats."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.run_parts import run_record_in
from shapeline.components.lib.columns.fit import FittedColumn, fit_formats
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.plan import Plan, Planner, file_counts, plan_of
from shapeline.components.lib.dataset.survey import FileGroup
from shapeline.components.lib.sources import spark_vectors
from shapeline.components.lib.sources.batch import Batch
from shapeline.components.lib.sources.options import DataOptions, ReadOptions
from shapeline.components.lib.sources.source import Piece, Source


def reading_options_for(model: Location, overrides: DataOptions) -> DataOptions:
    """Add the options that such a model's run recorded, if the model is still in its run's folder."""
    if ModelCard.read(model).keeps_conventions or not (record := run_record_in(model.parent)):
        return overrides
    as_run = {key: value for key, value in record["spec"]["data"].items() if key in DataOptions.model_fields}
    return DataOptions.model_validate(as_run | overrides.model_dump(exclude_unset=True))


def planner_for(card: ModelCard, features: Sequence[Feature], options: ReadOptions) -> Planner | None:
    return None if card.keeps_conventions else _FormatsFromEachFile(options, features)


def source_for(card: ModelCard, source: Source) -> Source:
    return source if card.keeps_conventions else _WithVectorFields(source)


@dataclass(frozen=True)
class _FormatsFromEachFile(Planner):
    features: Sequence[Feature]
    has_fixed_features = True

    def columns_to_count(self, batch: Batch) -> list[str]:
        """Every raw column helps to show the file's decimal mark."""
        wanted = {*match_names((each.name for each in self.features), batch.columns).values(), *batch.raw}
        return [name for name in batch.columns if name in wanted]

    def plan(self, groups: Sequence[FileGroup]) -> Plan:
        files, options = file_counts(groups, [each.name for each in self.features]), self.format_options
        columns = [fit_formats(each, files, options, FeatureSettings(shape=each.shape)) for each in self.features]
        return plan_of(list(map(_with_markers_in_raw_text_only, columns)), groups)


def _with_markers_in_raw_text_only(column: FittedColumn) -> FittedColumn:
    """These models were trained with `data.missing` applied to raw text alone."""
    parsers = [
        replace(each, format=replace(each.format, missing_texts=(), missing_numbers=())) for each in column.parsers
    ]
    return replace(column, parsers=parsers)


@dataclass(frozen=True)
class _WithVectorFields(Source):
    """These models read the fields of Spark's vectors, such as `v.values`, as features of their own."""

    source: Source

    def pieces(self) -> Sequence[Piece]:
        return self.source.pieces()

    def read(self, piece: Piece) -> Iterator[Batch]:
        for batch in self.source.read(piece):
            fields = {
                f"{name}.{key}": values
                for name, column in batch.columns.items()
                if spark_vectors.is_vector(column.type)
                for key, values in spark_vectors.fields_of(column).items()
            }
            yield replace(batch, columns=fields | batch.columns)

    def fingerprint(self) -> str:
        return self.source.fingerprint()

    def notes(self) -> Sequence[str]:
        return self.source.notes()
