"""Reading files in this process, as `inspect`, `init` and `load_dataset` do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.faults import Fault, merge_faults

from .base.options import DataOptions
from .base.reader import Reader
from .conversion import (
    convert_all,
    count_rows,
    file_notes,
    name_image_columns,
    require_features,
    require_rows,
    whole_tables,
    with_missing,
)
from .file_groups import all_groups, each_file, groups_in, pieces
from .formats.registry import open_source
from .types.plan import Plan, SurveyedFile, fixed_plan, infer_plan, may_mix_conventions

_DEFAULTS = DataOptions()


@dataclass
class Description:
    rows: int
    """The rows that have faults too."""
    features: list[Feature]
    missing: dict[str, int]
    notes: list[str]
    faults: list[Fault]
    _readers: list[Reader]
    _plan: Plan

    def sound_rows(self) -> Iterator[pa.Table]:
        """Read the rows that have no fault again."""
        return (converted.table for converted in convert_all(self._readers, self._plan) if len(converted.rows))


def describe(source: str, options: DataOptions = _DEFAULTS) -> Description:
    """Infer the features of a source from all of its rows, and find the rows that do not fit them."""
    readers, files, notes = _survey(source, options, None)
    plan = infer_plan(files, options)
    missing = dict.fromkeys((feature.name for feature in plan.features), 0)
    faults: list[Fault] = []
    for converted in convert_all(readers, plan):
        faults = merge_faults([*faults, *converted.faults])
        for name, column in zip(converted.table.column_names, converted.table.columns, strict=True):
            missing[name] += column.null_count
    notes += [*plan.notes, *map(str, plan.ambiguities)]
    features = with_missing(plan.features, {name for name, count in missing.items() if count})
    return Description(count_rows(files), features, missing, notes, faults, readers, plan)


def read_as(source: str, features: Sequence[Feature], options: DataOptions = _DEFAULTS) -> Iterator[pa.Table]:
    """Give every row of a source, in order, as tables of exactly these features; a DataError if any does not fit."""
    readers, files, notes = _survey(source, options, features)
    plan = fixed_plan(files, options, features)
    require_features(readers, files, plan)
    plan.raise_ambiguities()
    for note in notes:
        progress.say(note)
    yield from whole_tables(convert_all(readers, plan), count_rows(files))


def _survey(
    source: str, options: DataOptions, features: Sequence[Feature] | None
) -> tuple[list[Reader], list[SurveyedFile], list[str]]:
    """Give a reader and the counts of each group of files, and the notes on them all."""
    readers, notes = open_source(source, options)
    name_image_columns(readers, features or ())
    wanted = None if features is None else [feature.name for feature in features]
    groups = all_groups(readers, (groups_in(readers, wanted, may_mix_conventions, piece) for piece in pieces(readers)))
    files = [group.as_one_file(readers) for group in groups]
    require_rows(source, files)
    return [group.reader(readers) for group in groups], files, [*notes, *file_notes(each_file(readers, groups))]
