"""Planning: choosing the features, and a parser for each column of each file, from the survey."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from shapeline.components.lib.columns.counts import ValueCounts
from shapeline.components.lib.columns.infer import infer_feature
from shapeline.components.lib.columns.names import match_names, nfc
from shapeline.components.lib.columns.parser import ColumnParser
from shapeline.components.lib.columns.retyped import with_decimal_comma
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.sources.batch import Batch
from shapeline.components.lib.sources.images.columns import undeclared_image_notes
from shapeline.components.lib.sources.options import ReadOptions
from shapeline.components.lib.sources.source import Partition
from shapeline.components.lib.sources.spark_vectors import with_dense_vectors

from .fit import UNDECLARED, FittedColumn, fit_column, formats_may_differ, has_dates, value_notes, vector_notes
from .survey import FileGroup, Survey

_RESERVED = re.compile(r"__shapeline_(file|row)__")


@dataclass(frozen=True)
class Plan:
    groups: list[FileGroup]
    features: list[Feature] = field(default_factory=list)
    ambiguities: list[DataError] = field(default_factory=list)
    """The columns that can be parsed in two ways."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def start(cls, groups: Sequence[FileGroup], names: Collection[str]) -> Self:
        """Find each feature's column in each group."""
        return cls([replace(group, column_of=match_names(names, group.columns), parsers=[]) for group in groups])

    def add(self, feature: Feature, column: FittedColumn, *, may_reshape: bool) -> None:
        """Add a feature, and its parser for each group. A column that can be parsed in two ways is left as text."""
        number_ambiguity = None if feature.is_textual else column.number_ambiguity
        if ambiguity := column.date_ambiguity if has_dates(feature) else number_ambiguity:
            feature = _as_text(feature)
            if feature.kind != "ignore":
                self.ambiguities.append(ambiguity)
        self.features.append(feature)
        for group, format in zip(self.groups, column.formats, strict=True):
            group.parsers.append(ColumnParser(feature, format, may_reshape))


@dataclass(frozen=True)
class Planner:
    """What differs between reading to train, where the features are inferred, and reading for a trained model."""

    options: ReadOptions
    has_fixed_features: ClassVar[bool] = False
    """Whether the features are a trained model's, which no key of the spec can change."""

    def expand_vectors(self, batch: Batch) -> Batch:
        return with_dense_vectors(batch)

    def prepare(self, batch: Batch, partition: Partition) -> Batch:
        """Change a batch before it is counted or parsed."""
        return batch

    def columns_to_count(self, batch: Batch) -> Collection[str]:
        return batch.columns

    def must_plan_apart(self, survey: Survey, partition: Partition) -> bool:
        """Whether files that were counted together might be parsed differently, or refused, if each were alone."""
        return formats_may_differ(survey, partition.decimal, self.options)

    def plan(self, groups: Sequence[FileGroup]) -> Plan:
        raise NotImplementedError


@dataclass(frozen=True)
class InferencePlanner(Planner):
    declared: Mapping[str, FeatureSettings] = field(default_factory=dict)
    labels_are_classes: bool = False
    """Whether the spec declares a classification task."""
    other_names: Sequence[str] = ()
    """The columns that the spec names, other than the label and the declared ones."""

    def prepare(self, batch: Batch, partition: Partition) -> Batch:
        columns = dict(batch.columns)
        for name in batch.typed_rows.keys() & columns.keys() if self.options.decimal == "," else ():
            columns[name] = with_decimal_comma(columns[name], batch.was_typed(name))
        notes = [*batch.notes, *undeclared_image_notes(batch, partition, self.options)]
        return replace(batch, columns=columns, notes=notes)

    def plan(self, groups: Sequence[FileGroup]) -> Plan:
        names = _spelt_as(_all_names(groups), [*self.declared, *self.options.label, *self.other_names])
        plan = Plan.start(groups, names)
        names_by_note: dict[str, list[str]] = {}
        for name in names:
            for note in self._add_feature(plan, name):
                names_by_note.setdefault(note, []).append(name)
        plan.notes.extend(note.replace("{}", listed(true_of), 1) for note, true_of in names_by_note.items())
        for group in plan.groups:
            if group.survey.rows and (lacking := [name for name in names if name not in group.column_of]):
                plan.notes.append(f"{group.name} lacks {listed(lacking)}, taken as missing in its rows.")
        return plan

    def _add_feature(self, plan: Plan, name: str) -> list[str]:
        """Infer a feature, unless its files describe it. Give the notes on it."""
        declared, labels = self.declared.get(name, UNDECLARED), self.options.label
        column, described = fit_column(name, plan.groups, self.options, declared), _described(name, plan.groups)
        # Text that is declared to be images holds paths, and the images' shape is not described.
        if described and not (described.is_textual and declared.kind == "image"):
            feature = described.model_copy(update={"name": name, **declared.model_dump(exclude_none=True)})
            plan.add(feature, column, may_reshape=True)
            return []
        are_classes = self.labels_are_classes and name in labels
        feature = infer_feature(name, column.counts, column.numbers, column.dates, declared, are_classes)
        if labels == (name,) and declared == UNDECLARED and _would_respell_classes(feature, column.values):
            feature = _as_text(feature)
        if name in labels and len(column.values.lacking_forms) > 1:
            column.formats = [replace(each, classes=()) for each in column.formats]
        plan.add(feature, column, may_reshape=declared.shape is not None or column.counts.is_as_vectors)
        feature = plan.features[-1]
        return [*vector_notes(feature, column, declared), *value_notes(feature, column, declared, self.options)]


def _all_names(groups: Sequence[FileGroup]) -> list[str]:
    names: list[str] = []
    for group in groups:
        matched = set(match_names(names, group.columns).values())
        names += [column for column in group.columns if column not in matched]
        limits.check_columns(len(names), groups[0].name)
    if reserved := next(filter(_RESERVED.fullmatch, names), None):
        raise DataError(f"The name {reserved!r} is reserved.", fix="rename that column")
    return names


def _spelt_as(names: Sequence[str], given: Sequence[str]) -> list[str]:
    """Take the spec's Unicode form of a column's name, since the two look the same."""
    by_nfc = {nfc(name): name for name in given if name not in names}
    return [name if name in given else by_nfc.pop(nfc(name), name) for name in names]


def _described(name: str, groups: Sequence[FileGroup]) -> Feature | None:
    """Give a feature as its files describe it, if they do and agree on its dtype and shape."""
    found = [each for group in groups if (each := group.partition.features.get(group.column_of.get(name, "")))]
    return found[0] if len({(each.dtype, each.shape) for each in found}) == 1 else None


def _would_respell_classes(label: Feature, values: ValueCounts) -> bool:
    """Whether parsing would change how the label's classes are written, as from `TRUE` to `True`."""
    spellings = set(values.boolean_spellings)
    respells_booleans = label.dtype == "bool" and len(spellings) < 3 and not spellings <= {"True", "False"}
    return not values.typed and (respells_booleans or label.kind == "datetime")


def _as_text(feature: Feature) -> Feature:
    return feature.model_copy(update={"dtype": "string", "kind": "ignore" if feature.kind == "ignore" else "category"})
