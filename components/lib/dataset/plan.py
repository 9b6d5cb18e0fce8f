"""Planning: choosing the features, and a parser for each column of each file, from the survey."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from shapeline.components.lib.columns.cells import is_text
from shapeline.components.lib.columns.fit import (
    FileCounts,
    FittedColumn,
    FormatOptions,
    fit_formats,
    fit_parsers,
    formats_may_differ,
)
from shapeline.components.lib.columns.names import match_names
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

from .survey import FileGroup, Survey

_RESERVED = re.compile(r"__shapeline_(file|row)__")


@dataclass(frozen=True)
class Plan:
    features: list[Feature]
    groups: list[FileGroup]
    """With their parsers."""
    ambiguities: list[DataError]
    """The columns that can be parsed in two ways."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Planner:
    """What differs between reading to train, where the features are inferred, and reading for a trained model."""

    options: ReadOptions
    has_fixed_features: ClassVar[bool] = False
    """Whether the features are a trained model's, which no key of the spec can change."""

    @property
    def format_options(self) -> FormatOptions:
        return FormatOptions(self.options.decimal, self.options.date_order, self.options.missing)

    def prepare(self, batch: Batch, partition: Partition) -> tuple[Batch, dict[str, str]]:
        """Change a batch before it is counted or parsed. Also give warnings, by a key that names column and cause."""
        return batch, {}

    def columns_to_count(self, batch: Batch) -> Collection[str]:
        return batch.columns

    def must_plan_apart(self, survey: Survey, partition: Partition) -> bool:
        """Whether files that were counted together might be parsed differently, or refused, if each were alone."""
        return formats_may_differ(survey.columns.values(), partition.decimal, self.format_options)

    def plan(self, groups: Sequence[FileGroup]) -> Plan:
        raise NotImplementedError


@dataclass(frozen=True)
class InferencePlanner(Planner):
    declared: Mapping[str, FeatureSettings] = field(default_factory=dict)
    labels_are_classes: bool = False
    """Whether the spec declares a classification task."""

    def prepare(self, batch: Batch, partition: Partition) -> tuple[Batch, dict[str, str]]:
        columns = dict(batch.columns)
        for name in batch.typed_rows.keys() & columns.keys() if self.options.decimal == "," else ():
            if is_text(columns[name].type):
                columns[name] = with_decimal_comma(columns[name], batch.was_typed(name))
        notes = [*batch.notes, *undeclared_image_notes(batch, partition, self.options)]
        return replace(batch, columns=columns, notes=notes), {}

    def plan(self, groups: Sequence[FileGroup]) -> Plan:
        names = _all_names(groups)
        files, described = file_counts(groups, names), _described_features(groups, names)
        columns = [self._fit(name, files, described.get(name)) for name in names]
        plan = plan_of(columns, groups)
        names_by_note: dict[str, list[str]] = {}
        for column in columns:
            for note in column.notes:
                names_by_note.setdefault(note, []).append(column.feature.name)
        notes = [note.replace("{}", listed(true_of), 1) for note, true_of in names_by_note.items()]
        for group in plan.groups:
            if group.survey.rows and (lacking := [name for name in names if name not in group.column_of]):
                notes.append(f"{group.name} lacks {listed(lacking)}, taken as missing in its rows.")
        return replace(plan, notes=notes)

    def _fit(self, name: str, files: Sequence[FileCounts], described: Feature | None) -> FittedColumn:
        declared, labels = self.declared.get(name, FeatureSettings()), self.options.label
        # Text that is declared to be images holds paths, and the images' shape is not described.
        if described and not (described.is_textual and declared.kind == "image"):
            feature = described.model_copy(update={"name": name, **declared.model_dump(exclude_none=True)})
            return fit_formats(feature, files, self.format_options, declared)
        is_only_label, holds_classes = labels == (name,), self.labels_are_classes and name in labels
        return fit_parsers(
            name, files, self.format_options, declared, is_only_label=is_only_label, holds_classes=holds_classes
        )


def file_counts(groups: Sequence[FileGroup], names: Sequence[str]) -> list[FileCounts]:
    """Give each group's counts, with the features' names in place of those of their columns."""
    files = []
    for group in groups:
        name_of = {column: name for name, column in match_names(names, group.columns).items()}
        counts = {name_of.get(column, column): each for column, each in group.survey.columns.items()}
        files.append(FileCounts(group.name, counts, group.partition.decimal))
    return files


def plan_of(columns: Sequence[FittedColumn], groups: Sequence[FileGroup]) -> Plan:
    return Plan(
        [column.feature for column in columns],
        [replace(group, parsers=[column.parsers[at] for column in columns]) for at, group in enumerate(groups)],
        [column.ambiguity for column in columns if column.ambiguity],
    )


def _all_names(groups: Sequence[FileGroup]) -> list[str]:
    names: list[str] = []
    for group in groups:
        matched = set(match_names(names, group.columns).values())
        names += [column for column in group.columns if column not in matched]
        limits.check_columns(len(names), groups[0].name)
    if reserved := next(filter(_RESERVED.fullmatch, names), None):
        raise DataError(f"The name {reserved!r} is reserved.", fix="rename that column")
    return names


def _described_features(groups: Sequence[FileGroup], names: Sequence[str]) -> dict[str, Feature]:
    """Give the features that files describe themselves, where they agree on the dtype and shape."""
    found: dict[str, list[Feature]] = {}
    for group in groups:
        for name, column in match_names(names, group.columns).items():
            if column in group.partition.features:
                found.setdefault(name, []).append(group.partition.features[column])
    return {name: each[0] for name, each in found.items() if len({(one.dtype, one.shape) for one in each}) == 1}
