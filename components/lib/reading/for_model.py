"""Reading new rows for a trained model, as its card says that the training data was read.

`open_for_model` is the one way in, for files and for data in memory. No row is skipped or moved.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.model_folder import run_record_in
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.core.storage import Location

from .base.arrays import nan_as_missing
from .base.names import match_names
from .base.options import DataOptions
from .base.reader import Batch, FileSpan, Reader
from .cells.distinct import is_text
from .conversion import (
    convert_span,
    count_rows,
    file_notes,
    name_image_columns,
    require_features,
    whole_tables,
)
from .file_groups import FileGroup, all_groups, each_file, groups_in, pieces
from .formats.registry import open_source
from .frames import frame_reader
from .types.column_counts import Survey, add_all
from .types.convert import Converted
from .types.plan import Plan, SurveyedFile, fixed_plan, may_mix_conventions
from .types.retyped import RetypedColumn
from .types.settled import may_be_doubted, settled_conventions, settled_plan

_NO_OVERRIDES = DataOptions()

MapSpans = Callable[[str, Callable[[Any], Any], Sequence[Any], type], list[Any]]
"""`core.beam.map_pieces` with its scratch folder and settings given, or `in_this_process`."""


def in_this_process(_activity: str, work: Callable[[Any], Any], pieces: Sequence[Any], _result: type) -> list[Any]:
    return [work(piece) for piece in pieces]


@dataclass
class ModelInput:
    """Rows whose columns have been found and checked, ready to be read any number of times, by any worker."""

    features: list[Feature]
    rows: int
    """Those that have faults too."""
    notes: list[str]
    readers: Sequence[Reader]
    files: list[SurveyedFile]
    """Small files that were joined count as one, here and in `readers`, `plan` and `spans`."""
    plan: Plan
    spans: list[FileSpan]
    warnings: list[str]
    kept: pa.Schema
    """The columns to copy, each with the one type that all of the rows give it, or else as text."""

    def batches(self, only: FileSpan | None = None) -> Iterator[Converted]:
        """Give the rows in order. Those that do not fit are in each batch's `bad_rows`, and not in its table."""
        for span in [only] if only else self.spans:
            yield from convert_span(self.readers[span.file], span.span, self.plan.files[span.file])

    def announce(self) -> None:
        for note in self.notes:
            progress.say(note)
        for warning in self.warnings:
            progress.warn(warning)

    def tables(self) -> Iterator[pa.Table]:
        """Say the notes and warnings, and give every row in order; a DataError if any does not fit."""
        self.announce()
        return whole_tables(self.batches(), self.rows)

    def empty_table(self) -> pa.Table:
        return pa.table({feature.name: pa.array([], arrow_type(feature)) for feature in self.features})


def reading_options_for(model: Location, overrides: DataOptions) -> DataOptions:
    """A model in format version 1 does not say how its data was read, but the run around it may."""
    if ModelCard.read(model).keeps_conventions or not (record := run_record_in(model.parent)):
        return overrides
    as_run = {key: value for key, value in record["spec"]["data"].items() if key in DataOptions.model_fields}
    return DataOptions.model_validate(as_run | overrides.model_dump(exclude_unset=True))


def open_for_model(
    card: ModelCard,
    data: object,
    overrides: DataOptions = _NO_OVERRIDES,
    also: Sequence[str] = (),
    keep: Sequence[str] = (),
    map_spans: MapSpans = in_this_process,
    strict: bool = True,
) -> ModelInput:
    """Open a path, glob or URI, or else a DataFrame, an Arrow table, a dict of arrays or a list of dicts.

    The options that were set in `overrides` take the place of the run's. The features are the model's inputs and the
    columns in `also`, such as the label; one that the training data did not have is read as text. The columns in
    `keep` are given apart from the features, as a file has them. Unless it is `strict`, columns that are absent or
    can be read in two ways are left for the caller to find in `plan`.
    """
    contract = card.contract
    known = {feature.name: feature for feature in contract.features}
    if (time := known.get(contract.split_time or "")) and time.is_textual:
        known[time.name] = time.model_copy(update={"kind": "datetime"})
    features = card.features_to_read
    for name in dict.fromkeys(also):
        if all(name != feature.name for feature in features):
            features.append(known.get(name) or Feature(name=name, dtype="string", kind="ignore"))
    names = [feature.name for feature in features]
    options = options_as_run(card, overrides)
    readers, notes = open_source(data, options) if isinstance(data, str) else ([frame_reader(data, names, options)], [])

    marks = {reader.decimal for reader in readers}
    retyped = {mark: _retyped_columns(card, features, options, mark) for mark in marks}
    for reader in readers:
        as_trained = functools.partial(_as_trained, retyped[reader.decimal])
        reader.as_trained = as_trained if card.keeps_conventions else _with_vector_fields
        reader.kept_columns = tuple(keep)
    name_image_columns(readers, features)
    may_differ = functools.partial(_may_be_doubted, retyped) if card.keeps_conventions else may_mix_conventions
    to_survey = list(pieces(readers))
    work = functools.partial(groups_in, readers, names, may_differ)
    groups = all_groups(readers, map_spans("reading", work, to_survey, list[FileGroup]))
    notes += file_notes(each_file(readers, groups))
    files = [group.as_one_file(readers) for group in groups]
    readers = [group.reader(readers) for group in groups]
    if card.keeps_conventions:
        plan = settled_plan(files, options, features, contract)
    else:
        plan = _as_in_version_1(fixed_plan(files, options, features))
    for file_plan in plan.files:
        file_plan.is_for_model = True
    if strict:
        require_features(readers, files, plan)
        plan.raise_ambiguities()
    _require_kept(keep, readers, files)
    warnings = add_all({}, (file.survey.warnings for file in files))
    kept = pa.schema((name, _kept_type(name, files)) for name in keep)
    spans = _spans_of(groups, to_survey)
    return ModelInput(features, count_rows(files), notes, readers, files, plan, spans, list(warnings.values()), kept)


def options_as_run(card: ModelCard, overrides: DataOptions) -> DataOptions:
    as_run = card.contract.reading.options if card.contract.reading else {}
    return DataOptions.model_validate(as_run | overrides.model_dump(exclude_unset=True) | {"keep_all_rows": True})


def _may_be_doubted(retyped: Mapping[str | None, Mapping[str, RetypedColumn]], survey: Survey, reader: Reader) -> bool:
    conventions = {name: column.conventions for name, column in retyped[reader.decimal].items()}
    return may_be_doubted(survey, reader.options, conventions)


def _spans_of(groups: Sequence[FileGroup], surveyed: Sequence[Sequence[FileSpan]]) -> list[FileSpan]:
    """Give the spans that were surveyed, with a group's number in place of those of its files."""
    numbers = {group.first_file: number for number, group in enumerate(groups)}
    return [FileSpan(numbers[file], span) for piece in surveyed for file, span in piece if file in numbers]


def _kept_type(name: str, files: Sequence[SurveyedFile]) -> pa.DataType:
    types = {each for file in files for each in file.survey.types_of_kept(name)} - {pa.null()}
    return types.pop() if len(types) == 1 else pa.string()


def _require_kept(keep: Sequence[str], readers: Sequence[Reader], files: Sequence[SurveyedFile]) -> None:
    anywhere = {name for file in files for name in file.survey.kept_types}
    for reader, file in zip(readers, files, strict=True):
        own = file.survey.kept_types
        absent = [name for name in keep if name not in (anywhere if reader.may_omit_columns else own)]
        if absent and file.survey.columns:
            raise SpecError(
                f"{reader.name} has no column {absent[0]!r} to keep.", fix=suggestion(absent[0], file.survey.columns)
            )


def table_for_model(card: ModelCard, data: object) -> pa.Table:
    """Give data that is in memory as one table of the model's inputs."""
    if isinstance(data, str):
        raise SpecError("The data is a string, not rows.", fix="give a DataFrame, or use `shapeline predict` on a file")
    opened = open_for_model(card, data)
    return pa.concat_tables(list(opened.tables()) or [opened.empty_table()])


def _retyped_columns(
    card: ModelCard, features: Sequence[Feature], options: DataOptions, usual_mark: str | None
) -> dict[str, RetypedColumn]:
    contract = card.contract
    categories = dict.fromkeys(contract.labels, contract.classes) | card.spellings
    return {
        each.name: RetypedColumn(
            each, settled_conventions(each, contract, options, usual_mark), categories.get(each.name, ())
        )
        for each in features
    }


def _as_in_version_1(plan: Plan) -> Plan:
    """These models were trained with `data.missing` applied to text cells alone."""
    for file in plan.files:
        file.rules = [
            replace(rule, conventions=replace(rule.conventions, missing_texts=(), missing_numbers=()))
            for rule in file.rules
        ]
    return plan


def _with_vector_fields(batch: Batch) -> Batch:
    return replace(batch, columns=batch.vector_fields | batch.columns)


def _as_trained(retyped: Mapping[str, RetypedColumn], batch: Batch) -> Batch:
    """Take out of a batch the differences that come of its format, and the values that the model has no use for."""
    names = {column: name for name, column in match_names(retyped, batch.columns).items()}
    kept = {column: values if column in names else pa.nulls(len(values)) for column, values in batch.columns.items()}
    batch = nan_as_missing(replace(batch, columns=kept))
    warnings = {}
    for column, name in names.items():
        values, feature, own = batch.columns[column], retyped[name].feature, retyped[name].afresh()
        batch.columns[column] = own.restore(values, batch.was_typed(column))
        warnings.update({f"{kind}: {name}": text for kind, text in own.warnings.items()})
        if feature.shape and feature.dtype == "string" and is_text(values.type):
            # pandas leaves a CSV's lists as their text.
            batch.written |= {column}
    return replace(batch, warnings=warnings)
