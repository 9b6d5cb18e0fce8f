"""From readers to feature tables, in three stages that files, DataFrames and the ingest step all go through.

1. Survey: count what every column holds (`survey`; a piece at a time, `survey_span` and then `join_surveys`).
2. Plan: choose each feature, and each file's conventions, from the counts (`types.plan`).
3. Convert: read each batch by its file's plan (`convert_all`; a piece at a time, `types.convert.convert`).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.table import SourceFile
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.core.wording import counted

from .base.names import did_you_mean, match_names
from .base.nested_lists import Nested
from .base.options import DataOptions
from .base.reader import BATCH_ROWS, Batch, Reader, Span, split_batch
from .cells.numbers import EXACT_IN_FLOAT64
from .pictures.columns import with_pictures
from .pictures.paths import single_values
from .types.column_counts import Survey, add_all, survey_batch
from .types.convert import Converted, convert
from .types.plan import FilePlan, Plan, SurveyedFile, fixed_plan
from .types.retyped import with_decimal_mark


def survey(source: str, readers: Sequence[Reader], wanted: Sequence[str] | None = None) -> list[SurveyedFile]:
    """Count what the files of a source hold, in every column or only in the wanted ones."""
    files = [join_surveys(reader, (counts for _, counts in survey_span(reader, None, wanted))) for reader in readers]
    require_rows(source, files)
    return files


def survey_span(
    reader: Reader[Span], span: Span | None, wanted: Sequence[str] | None = None
) -> Iterator[tuple[Batch, Survey]]:
    for batch in prepared_batches(reader, span):
        if wanted is not None:
            # The other columns cannot fail, and their types are not needed; but they show the file's decimal mark.
            kept = {*match_names(wanted, batch.columns).values(), *batch.written}
            columns = {
                name: column if name in kept else pa.nulls(len(column)) for name, column in batch.columns.items()
            }
            batch = replace(batch, columns=columns)
        yield batch, survey_batch(batch, reader.options.missing, reader.name)


def join_surveys(reader: Reader, surveys: Iterable[Survey]) -> SurveyedFile:
    total = add_all(Survey(), surveys)
    total.notes = dict.fromkeys(reader.notes, True) | total.notes
    return SurveyedFile(SourceFile(name=reader.name, unit=reader.unit), total, reader.decimal)


def convert_all(readers: Sequence[Reader], plan: Plan) -> Iterator[Converted]:
    for reader, file_plan in zip(readers, plan.files, strict=True):
        for part in read_parts(reader, None):
            yield from convert_part(part, reader, file_plan)


def convert_part(part: Batch, reader: Reader, plan: FilePlan) -> Iterator[Converted]:
    """Convert one of `read_parts`. Its pictures may be too large to give at once."""
    for batch in _prepared(part, reader):
        yield replace(convert(batch, plan, check_lengths=True), origin=part)


def read_features(
    source: str, readers: Sequence[Reader], features: Sequence[Feature], options: DataOptions, notes: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """Give every row, in order, as tables of exactly these features; a DataError if any does not fit."""
    name_image_columns(readers, features)
    files = survey(source, readers, [feature.name for feature in features])
    plan = fixed_plan(files, options, features)
    require_features(readers, files, plan)
    plan.raise_ambiguities()
    for note in [*notes, *file_notes(files)]:
        progress.say(note)
    yield from whole_tables(convert_all(readers, plan), count_rows(files))


def name_image_columns(readers: Iterable[Reader], features: Sequence[Feature]) -> None:
    for reader in readers:
        reader.image_columns = tuple(feature.name for feature in features if feature.encoded_image)


def whole_tables(batches: Iterable[Converted], rows: int) -> Iterator[pa.Table]:
    """Give tables up to the first fault, and then read on to raise all of the faults at once."""
    faults: list[Fault] = []
    for converted in batches:
        faults = merge_faults([*faults, *converted.faults])
        if not faults and converted.table.num_rows:
            yield converted.table
    raise_faults(faults, rows)


def read_parts(reader: Reader[Span], span: Span | None) -> Iterator[Batch]:
    """Give a span's rows as the file has them, in batches of bounded size and with their `kept` columns."""
    for batch in reader.read(span):
        for part in split_batch(batch, BATCH_ROWS):
            found = match_names(reader.kept_columns, part.columns)
            kept = {name: single_values(part, column) for name, column in found.items()} | part.kept
            yield replace(part, kept={name: _decoded(column) for name, column in kept.items()})


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _prepared(part: Batch, reader: Reader) -> Iterator[Batch]:
    restored = reader.as_trained(part) if reader.as_trained else with_decimal_mark(part, reader.options.decimal)
    return with_pictures(restored, reader)


def prepared_batches(reader: Reader[Span], span: Span | None) -> Iterator[Batch]:
    for part in read_parts(reader, span):
        yield from _prepared(part, reader)


def count_rows(files: Iterable[SurveyedFile]) -> int:
    return sum(file.survey.rows for file in files)


def file_notes(files: Sequence[SurveyedFile]) -> list[str]:
    """Say each thing once, however many files it is true of."""
    names: dict[str, list[str]] = {}
    for file in files:
        skipped = [f"skipped {counted(count, what)}." for what, count in file.survey.skipped.items()]
        for note in [*file.survey.notes, *sorted(skipped)]:
            names.setdefault(note, []).append(file.source.name)
    return [f"{first}{f' and {len(rest):,} more' if rest else ''}: {note}" for note, (first, *rest) in names.items()]


def with_missing(features: Iterable[Feature], names: set[str]) -> list[Feature]:
    return [feature.model_copy(update={"has_missing": feature.name in names}) for feature in features]


def with_long_integers(features: Iterable[Feature], names: set[str]) -> list[Feature]:
    return [feature.model_copy(update={"has_long_integers": feature.name in names}) for feature in features]


def long_integer_columns(rows: pa.Table) -> set[str]:
    names = set()
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        for values in (Nested.of(chunk).leaves for chunk in column.chunks):
            if values.type in (pa.int64(), pa.uint64()):
                extremes = pc.min_max(values).as_py().values()
                if any(abs(extreme or 0) > EXACT_IN_FLOAT64 for extreme in extremes):
                    names.add(name)
    return names


def require_rows(source: str, files: Sequence[SurveyedFile]) -> None:
    if not count_rows(files):
        raise DataError(f"{source} has no rows.", expected="at least one row of data", fix="check how it was exported")


def require_features(readers: Sequence[Reader], files: Sequence[SurveyedFile], plan: Plan) -> None:
    for reader, file, file_plan in zip(readers, files, plan.files, strict=True):
        _require_features(file.survey, file_plan, reader.may_omit_columns)


def _require_features(found: Survey, plan: FilePlan, may_omit: bool) -> None:
    """Refuse a file that lacks a feature, unless its format leaves out missing values and that feature has some."""
    unmatched = [rule.feature for rule in plan.rules if rule.column is None]
    absent = [feature.name for feature in unmatched if not (may_omit and feature.has_missing)]
    if absent and found.columns:
        guess = did_you_mean(absent[0], sorted(set(found.columns) - {rule.column for rule in plan.rules}))
        raise DataError(
            f"{plan.source.name} lacks {len(absent):,} of the columns that are needed.",
            expected=", ".join(map(repr, absent[:20])),
            found=", ".join(map(repr, list(found.columns)[:20])),
            fix="add them, blank where there is no value" + (f"; {guess}" if guess else ""),
        )


def raise_faults(faults: Sequence[Fault], rows: int) -> None:
    if faults:
        raise DataError("\n".join(fault.describe(rows) for fault in faults))
