"""Reading new rows for a model in format version 1, which stored neither its options nor its columns' formats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.run_parts import run_record_in
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.fit import fit_column
from shapeline.components.lib.dataset.plan import Plan, Planner
from shapeline.components.lib.dataset.survey import FileGroup
from shapeline.components.lib.sources import spark_vectors
from shapeline.components.lib.sources.batch import Batch
from shapeline.components.lib.sources.options import DataOptions, ReadOptions


def reading_options_for(model: Location, overrides: DataOptions) -> DataOptions:
    """Add the options that such a model's run recorded, if the model is still in its run's folder."""
    if ModelCard.read(model).keeps_conventions or not (record := run_record_in(model.parent)):
        return overrides
    as_run = {key: value for key, value in record["spec"]["data"].items() if key in DataOptions.model_fields}
    return DataOptions.model_validate(as_run | overrides.model_dump(exclude_unset=True))


def planner_for(card: ModelCard, features: Sequence[Feature], options: ReadOptions) -> Planner | None:
    return None if card.keeps_conventions else _FormatsFromEachFile(options, features)


@dataclass(frozen=True)
class _FormatsFromEachFile(Planner):
    features: Sequence[Feature]
    has_fixed_features = True

    def columns_to_count(self, batch: Batch) -> list[str]:
        """Every raw column helps to show the file's decimal mark."""
        wanted = {*match_names((each.name for each in self.features), batch.columns).values(), *batch.raw}
        return [name for name in batch.columns if name in wanted]

    def expand_vectors(self, batch: Batch) -> Batch:
        """These models read the fields of Spark's vectors, such as `v.values`, as features of their own."""
        fields = {
            f"{name}.{key}": values
            for name, column in batch.columns.items()
            if spark_vectors.is_vector(column.type)
            for key, values in spark_vectors.fields_of(column).items()
        }
        return super().expand_vectors(replace(batch, columns=fields | batch.columns))

    def plan(self, groups: Sequence[FileGroup]) -> Plan:
        plan = Plan.start(groups, [feature.name for feature in self.features])
        for feature in self.features:
            column = fit_column(feature.name, plan.groups, self.options, FeatureSettings(shape=feature.shape))
            # These models were trained with `data.missing` applied to raw text alone.
            column.formats = [replace(each, missing_texts=(), missing_numbers=()) for each in column.formats]
            if not column.values.ambiguous_comma:
                # They took `1.234` for a fraction in any file.
                column.number_ambiguity = None
            plan.add(feature, column, may_reshape=True)
        return plan
