"""The first pass over the rows: counting what each file holds."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.cells import byte_offsets
from shapeline.components.lib.columns.counts import ColumnCounter, ColumnCounts, add
from shapeline.components.lib.columns.parser import ColumnParser
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.wording import counted
from shapeline.components.lib.sources.batch import Batch
from shapeline.components.lib.sources.source import Partition

from .joining import place_of

NOT_COUNTED = ColumnCounts()


@dataclass
class FileSummary:
    rows: int = 0
    """Bad rows too."""
    skipped: dict[str, int] = field(default_factory=dict)
    notes: dict[str, bool] = field(default_factory=dict)


@dataclass
class Survey:
    """What some rows of one file, or of joined files, hold. Surveys merge by `counts.add`, and travel as JSON."""

    files: dict[int, FileSummary] = field(default_factory=dict)
    columns: dict[str, ColumnCounts] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    kept_types: dict[str, dict[str, bool]] = field(default_factory=dict)
    """By kept column: its Arrow types, each serialized as hexadecimal text."""
    cached: list[str] = field(default_factory=list)
    """The names of its batches in the cache, if there is one."""

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files.values())


@dataclass(frozen=True)
class FileGroup:
    """A file, or small files that were joined, which are then planned and parsed as one."""

    source: int
    partition: Partition
    """That of its first file."""
    survey: Survey
    column_of: dict[str, str] = field(default_factory=dict)
    """By feature: the name of its column in these files, if they have it."""
    parsers: list[ColumnParser] = field(default_factory=list)
    """One for each feature. The planner fills in these two."""

    @property
    def first_name(self) -> str:
        return self.partition.name

    @property
    def file_count(self) -> int:
        return len(self.survey.files)

    @property
    def name(self) -> str:
        return self.first_name + (f" (read with {self.file_count - 1:,} more)" if self.file_count > 1 else "")

    @property
    def columns(self) -> Collection[str]:
        return self.survey.columns.keys()

    @cached_property
    def evident_decimal(self) -> str | None:
        """The mark that its columns agree on."""
        return _agreed(counts.scalars.evident_decimal for counts in self.survey.columns.values())

    @cached_property
    def evident_order(self) -> str | None:
        return _agreed(counts.scalars.evident_order for counts in self.survey.columns.values())

    @cached_property
    def absent(self) -> list[str]:
        """The features that it lacks. A format that leaves out missing values may lack a feature that has some."""
        lacking = (parser.feature for parser in self.parsers if parser.feature.name not in self.column_of)
        return [
            each.name
            for each in lacking
            if self.columns and not (each.has_missing and self.partition.may_omit(each.name))
        ]


def _agreed(choices: Iterable[str | None]) -> str | None:
    distinct = set(filter(None, choices))
    return distinct.pop() if len(distinct) == 1 else None


def survey_batch(
    batch: Batch,
    files: dict[int, FileSummary],
    to_count: Collection[str],
    partitions: Sequence[Partition],
    markers: tuple[str, ...] | None,
) -> Survey:
    """List every column, with the counts of those in `to_count`."""
    for name, column in batch.columns.items():
        if column.get_total_buffer_size() > limits.MAX_CELL_BYTES and column.type in (pa.string(), pa.binary()):
            sizes = np.diff(byte_offsets(column)[1])
            if sizes.max(initial=0) > limits.MAX_CELL_BYTES:
                raise limits.row_too_large(f"{place_of(int(batch.rows[sizes.argmax()]), partitions)}, column {name!r}")
    counts, untyped = dict.fromkeys(batch.columns, NOT_COUNTED), partitions[min(files)].untyped
    for name in to_count:
        counter = ColumnCounter(name, markers, untyped)
        counts[name] = counter.count(batch.columns[name], is_raw=name in batch.raw, is_wrapped=name in batch.wrapped)
    schemas = {name: pa.schema([(name, column.type)]) for name, column in batch.kept.items()}
    kept_types = {name: {schema.serialize().to_pybytes().hex(): True} for name, schema in schemas.items()}
    return Survey(files, counts, batch.warnings, kept_types)


def kept_type(name: str, groups: Iterable[FileGroup]) -> pa.DataType:
    """Give the one type that all rows give a kept column, or else text."""
    encoded = {text for group in groups for text in group.survey.kept_types.get(name, ())}
    types = {pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(text))).types[0] for text in encoded} - {pa.null()}
    return types.pop() if len(types) == 1 else pa.string()


def merge_surveys(surveys: Iterable[Survey]) -> list[Survey]:
    """Add up the surveys that start with the same file."""
    merged: dict[int, Survey] = {}
    for survey in surveys:
        first = min(survey.files)
        merged[first] = add(merged[first], survey) if first in merged else survey
    return list(merged.values())


def file_notes(groups: Iterable[FileGroup], partitions: Sequence[Partition]) -> list[str]:
    """Give each note once, however many files it is true of."""
    summaries = {file: summary for group in groups for file, summary in group.survey.files.items()}
    names: dict[str, list[str]] = {}
    for file, partition in enumerate(partitions):
        skipped = [f"skipped {counted(count, what)}." for what, count in summaries[file].skipped.items()]
        for note in dict.fromkeys([*partition.notes, *summaries[file].notes, *sorted(skipped)]):
            names.setdefault(note, []).append(partition.name)
    return [f"{first}{f' and {len(rest):,} more' if rest else ''}: {note}" for note, (first, *rest) in names.items()]
