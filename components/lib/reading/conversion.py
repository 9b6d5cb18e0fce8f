"""From readers to feature tables, in three stages that files, DataFrames and the ingest step all go through.

1. Survey: count what every column holds (`survey_batches`, which `file_groups` applies to a whole source).
2. Plan: choose each feature, and each file's conventions, from the counts (`types.plan`).
3. Convert: read each batch by its file's plan (`convert_all`; a piece at a time, `types.convert.convert`).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.table import SourceFile
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.core.wording import counted

from .base.names import did_you_mean, match_names
from .base.nested_lists import Nested
from .base.reader import BATCH_ROWS, Batch, Reader, Span, split_batch
from .cells.numbers import EXACT_IN_FLOAT64
from .pictures.columns import with_pictures
from .pictures.paths import single_values
from .types.column_counts import Survey, add_all, survey_batch
from .types.convert import Converted, convert
from .types.plan import FilePlan, Plan, SurveyedFile
from .types.retyped import with_decimal_mark


def survey_batches(read: Batch, reader: Reader, wanted: Sequence[str] | None = None) -> Iterator[tuple[Batch, Survey]]:
    """Prepare what a reader gave, and count what it holds in every column or only in the wanted ones."""
    for part in _parts(read, reader):
        for batch in _prepared(part, reader):
            shown = batch if wanted is None else _with_only(wanted, batch)
            yield batch, survey_batch(shown, reader.options.missing, reader.name)


def _with_only(wanted: Sequence[str], batch: Batch) -> Batch:
    """The other columns cannot fail, and their types are not needed; but written ones show the file's decimal mark."""
    kept = {*match_names(wanted, batch.columns).values(), *batch.written}
    columns = {name: column if name in kept else pa.nulls(len(column)) for name, column in batch.columns.items()}
    return replace(batch, columns=columns)


def source_of(reader: Reader) -> SourceFile:
    return SourceFile(name=reader.name, unit=reader.unit)


def join_surveys(reader: Reader, surveys: Iterable[Survey]) -> SurveyedFile:
    total = add_all(Survey(), surveys)
    return SurveyedFile(
        [source_of(reader)], replace(total, notes=dict.fromkeys(reader.notes, True) | total.notes), reader.decimal
    )


def convert_all(readers: Sequence[Reader], plan: Plan) -> Iterator[Converted]:
    for reader, file_plan in zip(readers, plan.files, strict=True):
        yield from convert_span(reader, None, file_plan)


def convert_span(reader: Reader[Span], span: Span | None, plan: FilePlan) -> Iterator[Converted]:
    for read in reader.read(span):
        for part in _parts(read, reader):
            for batch in _prepared(part, reader):
                yield replace(convert(batch, plan, check_lengths=True), origin=part)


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


def _parts(read: Batch, reader: Reader) -> Iterator[Batch]:
    """Give rows as the file has them, in batches of bounded size and with their `kept` columns."""
    for part in split_batch(read, BATCH_ROWS):
        found = match_names(reader.kept_columns, part.columns)
        kept = {name: single_values(part, column) for name, column in found.items()} | part.kept
        yield replace(part, kept={name: _decoded(column) for name, column in kept.items()})


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _prepared(part: Batch, reader: Reader) -> Iterator[Batch]:
    """Give a part as it is counted and converted. Its pictures may be too large to give at once."""
    restored = reader.as_trained(part) if reader.as_trained else with_decimal_mark(part, reader.options.decimal)
    return with_pictures(restored, reader)


def count_rows(files: Iterable[SurveyedFile]) -> int:
    return sum(file.survey.rows for file in files)


def file_notes(files: Sequence[SurveyedFile]) -> list[str]:
    """Say each thing once, however many files it is true of."""
    names: dict[str, list[str]] = {}
    for file in files:
        skipped = [f"skipped {counted(count, what)}." for what, count in file.survey.skipped.items()]
        for note in [*file.survey.notes, *sorted(skipped)]:
            names.setdefault(note, []).append(file.name)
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
            f"{plan.sources[0].name} lacks {len(absent):,} of the columns that are needed.",
            expected=", ".join(map(repr, absent[:20])),
            found=", ".join(map(repr, list(found.columns)[:20])),
            fix="add them, blank where there is no value" + (f"; {guess}" if guess else ""),
        )


def raise_faults(faults: Sequence[Fault], rows: int) -> None:
    if faults:
        raise DataError("\n".join(fault.describe(rows) for fault in faults))
