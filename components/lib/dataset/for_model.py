"""Reading new rows for a trained model, with the parsers that its training run stored. No row is skipped or moved.

An ambiguous cell is parsed as in training, whatever cells are beside it. The other cells can only show that this would
be wrong, and the file is then refused.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.columns.cells import is_text
from shapeline.components.lib.columns.counts import add
from shapeline.components.lib.columns.dates import DATE_ORDERS
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.columns.nested import is_list, is_present
from shapeline.components.lib.columns.numbers import DECIMAL_MARKS
from shapeline.components.lib.columns.parser import ColumnParser
from shapeline.components.lib.columns.retyped import Spellings, TypeRestorer
from shapeline.components.lib.columns.values import ColumnFormat, marker_numbers, text_markers
from shapeline.components.lib.compat import reading as version_1
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.sources.arrays import nan_as_missing
from shapeline.components.lib.sources.batch import BadRow, Batch
from shapeline.components.lib.sources.feature_finder import FeatureFinder, objects_around, without_rows, wrong_shape
from shapeline.components.lib.sources.frames import FrameSource
from shapeline.components.lib.sources.options import DataOptions, ReadOptions
from shapeline.components.lib.sources.registry import open_source
from shapeline.components.lib.sources.source import Partition, Source

from .conflicts import Counted, date_conflicts, number_conflicts, require_features
from .dataset import Dataset, MapPieces, in_this_process, open_dataset
from .fit import has_dates, has_numbers
from .plan import Plan, Planner
from .requests import ParsedRequests, Request, RequestReader
from .survey import NOT_COUNTED, FileGroup, Survey

_NO_OVERRIDES = DataOptions()


@dataclass(frozen=True)
class TrainedPlanner(Planner):
    features: Mapping[str, Feature]
    parsers: Mapping[str | None, Mapping[str, ColumnParser]]
    """By the decimal mark that a file's format suggests, and then by feature."""
    spellings: Mapping[str, Spellings]
    trained_columns: set[str]
    """Those that the model does not read too."""
    has_fixed_features = True

    @classmethod
    def of(cls, card: ModelCard, features: Sequence[Feature], options: ReadOptions) -> Self:
        contract = card.contract
        parsers = {
            mark: {each.name: _stored_parser(each, contract, options, mark) for each in features}
            for mark in (None, *DECIMAL_MARKS)
        }
        categories = dict.fromkeys(contract.labels, contract.classes) | card.spellings
        spellings = {each.name: Spellings(categories.get(each.name, ())) for each in features}
        return cls(
            options,
            {each.name: each for each in features},
            parsers,
            spellings,
            {each.name for each in contract.features},
        )

    @functools.cached_property
    def _plain_numbers(self) -> frozenset[str]:
        """The features that take any number as it comes. A wide table has thousands, so they cost no further work."""
        return frozenset(name for name, each in self.features.items() if each.kind == "number" and not each.shape)

    def prepare(self, batch: Batch, partition: Partition) -> Batch:
        """Undo the differences that come from the file's format, and blank the columns that the model does not read."""
        column_of = match_names(self.features, batch.columns)
        if partition.omits_missing and (objects := self._objects_for_values(batch, column_of)):
            batch = without_rows(batch, objects)
        unread = dict.fromkeys(batch.columns.keys() - column_of.values(), pa.nulls(len(batch.rows)))
        batch = nan_as_missing(replace(batch, columns=batch.columns | unread, warnings={}))
        for name, column in column_of.items():
            if name in self._plain_numbers and column not in batch.typed_rows:
                continue
            values, parser = batch.columns[column], self.parsers[partition.decimal][name]
            restorer = TypeRestorer(parser, self.spellings[name], batch.warnings)
            batch.columns[column] = restorer.restore(values, batch.was_typed(column))
            if parser.feature.shape and parser.feature.dtype == "string" and is_text(values.type):
                # pandas leaves a CSV's lists as their text.
                batch.raw |= {column}
        return batch

    def _objects_for_values(self, batch: Batch, column_of: Mapping[str, str]) -> list[BadRow]:
        """Find the rows like `{"temp": {"a": 1}}`, which give a column `temp.a` and would leave `temp` missing."""
        found: dict[tuple[int, str], BadRow] = {}
        for column in batch.columns.keys() - column_of.values() - self.trained_columns:
            for name in self.features.keys() & set(objects_around(column)):
                is_object = is_present(batch.columns[column])
                if name in column_of:
                    is_object = is_object & ~is_present(batch.columns[column_of[name]])
                found |= {
                    (row, name): wrong_shape(row, self.features[name], {}) for row in batch.rows[is_object].tolist()
                }
        return [found[key] for key in sorted(found)]

    def columns_to_count(self, batch: Batch) -> Collection[str]:
        """Only numbers and dates in text can conflict with the stored formats. Counting lists checks their size."""
        names = []
        for name, column in match_names(self.features, batch.columns).items():
            feature, arrow_type = self.features[name], batch.columns[column].type
            if name in self._plain_numbers and pa.types.is_primitive(arrow_type):
                continue
            may_conflict = is_text(arrow_type) and (
                has_numbers(feature) or (has_dates(feature) and not _all_start_with_year(batch.columns[column]))
            )
            if may_conflict or feature.shape or is_list(arrow_type):
                names.append(column)
        return names

    def must_plan_apart(self, survey: Survey, partition: Partition) -> bool:
        """Whether any one of the files that were counted together could conflict with the stored formats."""
        for parser, values in self._counted(survey, partition):
            format = parser.format
            others = values.needed_formats.keys() - {format.decimal, format.date_order}
            in_numbers = others.intersection(DECIMAL_MARKS) or (values.ambiguous_comma and not format.known_decimal)
            in_dates = others.intersection(DATE_ORDERS) or (values.ambiguous_date and not format.known_order)
            if (in_numbers and not self.options.decimal) or (in_dates and not self.options.date_order):
                return True
        return False

    def plan(self, groups: Sequence[FileGroup]) -> Plan:
        plan = Plan.start(groups, self.features)
        plan.features.extend(self.features.values())
        for group in plan.groups:
            group.parsers.extend(self.parsers[group.partition.decimal].values())
            columns = self._counted(group.survey, group.partition)
            if not self.options.decimal:
                plan.ambiguities.extend(number_conflicts(group.name, columns))
            if not self.options.date_order:
                plan.ambiguities.extend(date_conflicts(group.name, columns))
        return plan

    def _counted(self, survey: Survey, partition: Partition) -> Counted:
        """Give each counted feature's parser with all of its values, those in lists too."""
        counts = {name: survey.columns[column] for name, column in match_names(self.features, survey.columns).items()}
        return [
            (self.parsers[partition.decimal][name], add(each.scalars, each.leaves) if each.lists else each.scalars)
            for name, each in counts.items()
            if each is not NOT_COUNTED
        ]


def _all_start_with_year(dates: pa.Array) -> bool:
    """Such dates have one meaning, and show nothing of the order of day and month in others."""
    cells = dates.dictionary if pa.types.is_dictionary(dates.type) else dates
    return pc.all(pc.match_substring_regex(cells, r"^(\d{4}-|$)"), min_count=0).as_py()


def _stored_parser(
    feature: Feature, contract: Contract, options: DataOptions, default_decimal: str | None
) -> ColumnParser:
    """The options come first, then what training stored, and last the default of the new file's format."""
    stored = contract.reading_of(feature)
    mark, order = options.decimal or stored.decimal or default_decimal, options.date_order or stored.date_order
    missing, numbers = stored.missing, stored.missing_numbers
    if options.missing is not None:
        missing, numbers = options.missing, marker_numbers(options.missing, mark)
    classes = contract.classes if feature.name in contract.labels and feature.dtype == "string" else None
    format = ColumnFormat(
        mark, order, missing, text_markers(feature, missing), numbers, is_lenient=True, classes=classes
    )
    return ColumnParser(feature, format, may_reshape=True)


class ModelReader:
    """Reads data for one model. Making it costs more than reading a row, so keep it for many small calls.

    The options that were set in `overrides` take the place of the run's. The features are the model's inputs and the
    columns in `also`, such as the label; one that the training data did not have is read as text. The columns in
    `keep` are given apart from the features, unparsed.
    """

    def __init__(
        self,
        card: ModelCard,
        overrides: DataOptions = _NO_OVERRIDES,
        also: Sequence[str] = (),
        keep: Sequence[str] = (),
    ) -> None:
        features = _features_to_read(card, also)
        images = [feature.name for feature in features if feature.encoded_image]
        self._finder = FeatureFinder(features)
        inputs = [feature.name for feature in features]
        self._options = ReadOptions.of(options_as_run(card, overrides), image_columns=images, inputs=inputs, keep=keep)
        older = version_1.planner_for(card, features, self._options)
        self._planner = older or TrainedPlanner.of(card, features, self._options)
        self._requests = RequestReader(FeatureFinder(features, may_name_files=False), self._planner, not older)

    def open(self, data: object, map_pieces: MapPieces = in_this_process, strict: bool = True) -> Dataset:
        """Open a path, glob or URI, or else a DataFrame, an Arrow table, a dict of arrays or a list of dicts.

        Unless it is `strict`, absent and ambiguous columns are left for the caller to find in the result.
        """
        source: Source = (
            open_source(data, self._options) if isinstance(data, str) else FrameSource.of_features(data, self._finder)
        )
        dataset = open_dataset([source], self._planner, map_pieces)
        if strict:
            for group in dataset.groups:
                require_features(group)
            dataset.raise_ambiguities()
        _require_kept(self._options.keep, dataset.groups)
        return dataset

    def table(self, data: object) -> pa.Table:
        """Give data in memory as one table of the features."""
        if isinstance(data, str):
            raise SpecError(
                "The data is a string, not rows.", fix="give a DataFrame, or use `shapeline predict` on a file"
            )
        dataset = self.open(data)
        return pa.concat_tables(list(dataset.tables()) or [dataset.empty_table()])

    def parse_requests(self, requests: Sequence[Request]) -> ParsedRequests:
        """Read each list of dicts as `table` would read it alone, but raise nothing, say nothing and open no file."""
        return self._requests.parse(requests)


def open_for_model(
    card: ModelCard,
    data: object,
    overrides: DataOptions = _NO_OVERRIDES,
    also: Sequence[str] = (),
    keep: Sequence[str] = (),
    map_pieces: MapPieces = in_this_process,
    strict: bool = True,
) -> Dataset:
    return ModelReader(card, overrides, also, keep).open(data, map_pieces, strict)


def options_as_run(card: ModelCard, overrides: DataOptions) -> DataOptions:
    as_run = card.contract.reading.options if card.contract.reading else {}
    return DataOptions.model_validate(as_run | overrides.model_dump(exclude_unset=True) | {"keep_all_rows": True})


def _features_to_read(card: ModelCard, also: Sequence[str]) -> list[Feature]:
    known = {feature.name: feature for feature in card.contract.features}
    if (time := known.get(card.contract.split_time or "")) and time.is_textual:
        known[time.name] = time.model_copy(update={"kind": "datetime"})
    features = {feature.name: feature for feature in card.features_to_read}
    for name in also:
        features.setdefault(name, known.get(name) or Feature(name=name, dtype="string", kind="ignore"))
    return list(features.values())


def _require_kept(keep: Sequence[str], groups: Sequence[FileGroup]) -> None:
    anywhere = {name for group in groups for name in group.survey.kept_types}
    for group in groups:
        present = anywhere if group.partition.omits_missing else group.survey.kept_types
        if group.columns and (absent := [name for name in keep if name not in present]):
            raise SpecError(
                f"{group.first_name} has no column {absent[0]!r} to keep.", fix=suggestion(absent[0], group.columns)
            )
