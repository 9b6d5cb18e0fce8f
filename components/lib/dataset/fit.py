"""Fitting a column's format, which is a decimal mark and a date order for each file, and noting what was assumed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shapeline.components.lib.columns.cells import MARKERS
from shapeline.components.lib.columns.counts import ColumnCounts, NumberCounts, ValueCounts, add, add_all
from shapeline.components.lib.columns.dates import DATE_ORDERS
from shapeline.components.lib.columns.infer import holds_bare_vectors, is_few, main_lists, why_numbers_stay_text
from shapeline.components.lib.columns.numbers import DECIMAL_MARKS
from shapeline.components.lib.columns.values import ColumnFormat, marker_numbers
from shapeline.components.lib.core.contract import ColumnReading, Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.wording import listed, percent, quoted
from shapeline.components.lib.sources.options import DataOptions

from .survey import FileGroup, Survey

UNDECLARED = FeatureSettings()


@dataclass
class FittedColumn:
    """A column across all of the files."""

    counts: ColumnCounts
    values: ValueCounts
    """Its scalars, or the leaves if it holds lists."""
    formats: list[ColumnFormat] = field(default_factory=list)
    """One for each group of files."""
    numbers: NumberCounts = field(default_factory=NumberCounts)
    dates: int = 0
    """These two count the cells that are numbers and dates, each in its own file's format."""
    number_ambiguity: DataError | None = None
    date_ambiguity: DataError | None = None


def fit_column(name: str, groups: Sequence[FileGroup], options: DataOptions, declared: FeatureSettings) -> FittedColumn:
    by_file = [
        group.survey.columns[group.column_of[name]] if name in group.column_of else ColumnCounts() for group in groups
    ]
    total = add_all(ColumnCounts(), by_file)
    if total.holds_wrapped_scalars():
        total, by_file = total.unwrapped(), [counts.unwrapped() for counts in by_file]
    if holds_bare_vectors(total, declared):
        total, by_file = total.as_vectors(), [counts.as_vectors() for counts in by_file]
    holds_lists = main_lists(total, declared) is not None
    values_by_file = [counts.leaves if holds_lists else counts.scalars for counts in by_file]
    column = FittedColumn(total, add_all(ValueCounts(), values_by_file))
    for group, values in zip(groups, values_by_file, strict=True):
        mark = options.decimal or values.evident_decimal or group.evident_decimal
        mark = mark or column.values.evident_decimal or group.partition.decimal
        cell = values.ambiguous_comma or (values.ambiguous_number if group.partition.may_group_with_points else "")
        if not mark and cell:
            column.number_ambiguity = _number_ambiguity(name, cell, group.name)
        order = options.date_order or values.evident_order or column.values.evident_order or group.evident_order
        if not order and values.ambiguous_date:
            column.date_ambiguity = DataError(
                f"The dates of {name!r} are ambiguous: the day or the month may come first.",
                found=f"{values.ambiguous_date!r} in {group.name}, and no day above 12 that settles it",
                fix="set data.date_order to day_first or month_first, or write the dates as 2021-03-04",
            )
        format = ColumnFormat(
            mark, order, options.missing, options.missing or (), marker_numbers(options.missing, mark)
        )
        column.formats.append(format)
        column.dates += values.dates.get(format.date_order, 0)
        if values.numbers:
            column.numbers = add(column.numbers, values.numbers[format.decimal])
    return column


def _number_ambiguity(name: str, cell: str, file: str) -> DataError:
    word, mark, other = ("comma", ",", ".") if "," in cell else ("point", ".", ",")
    return DataError(
        f"The numbers of {name!r} are ambiguous: the {word} may mark decimals or thousands.",
        found=f"{cell!r} in {file}, and no cell that settles it",
        fix=f'set data.decimal to "{mark}" for decimals or to "{other}" for thousands',
    )


def formats_may_differ(survey: Survey, default_decimal: str | None, options: DataOptions) -> bool:
    """Whether files that were counted together might get other formats if each were counted alone."""
    marks: set[str | None] = {default_decimal} - {None}
    orders: set[str | None] = set()
    for column in survey.columns.values():
        for values in (column.scalars, column.bare.leaves, *(lists.leaves for lists in column.lists.values())):
            marks.update(values.needed_formats.keys() & DECIMAL_MARKS)
            orders.update(values.needed_formats.keys() & DATE_ORDERS)
            # Where the column does not show it, a file goes by its other columns, or else by its format.
            if values.ambiguous_number:
                marks.add(values.evident_decimal or default_decimal or (None if values.ambiguous_comma else "."))
            if values.ambiguous_date:
                orders.add(values.evident_order)
    return (len(marks) > 1 and not options.decimal) or (len(orders) > 1 and not options.date_order)


def has_dates(feature: Feature) -> bool:
    return feature.kind == "datetime" or feature.is_timestamp


def has_numbers(feature: Feature) -> bool:
    return (feature.is_integer or feature.is_float) and not feature.encoded_image


def format_to_store(
    feature: Feature, by_file: Sequence[ColumnFormat], missing: tuple[str, ...] | None, markers_kept: set[str]
) -> ColumnReading:
    """Keep the format of most files. `markers_kept` are the default markers, such as `NA`, that were values."""
    if missing is None and markers_kept:
        missing = tuple(marker for marker in MARKERS if marker not in markers_kept)
    decimal = _commonest(each.known_decimal for each in by_file) if has_numbers(feature) else None
    order = _commonest(each.known_order for each in by_file) if has_dates(feature) else None
    numbers = marker_numbers(missing, decimal) if feature.is_integer or feature.is_float else ()
    return ColumnReading(decimal=decimal, date_order=order, missing=missing, missing_numbers=numbers)


def _commonest(choices: Iterable[str | None]) -> str | None:
    return next((choice for choice, _ in Counter(filter(None, choices)).most_common(1)), None)


def vector_notes(feature: Feature, column: FittedColumn, declared: FeatureSettings) -> list[str]:
    """Say how to read a column as vectors, or that it was."""
    counts, values = column.counts, column.values
    if declared != UNDECLARED or feature.encoded_image:
        return []
    if feature.dtype == "bytes" and len(values.byte_lengths) == 1 and (length := max(values.byte_lengths)) > 1:
        shape = ", ".join(str(size or "null") for size in (*feature.shape, length))
        example = f"dtype: uint8 and shape: [{shape}]"
        return [f"The values of {{}} are {length:,} bytes each. If those are numbers, declare for instance {example}."]
    bare, total = counts.bare, counts.scalars.total
    if counts.is_as_vectors:
        return ["The cells of {} were read as vectors; to keep them as text, declare dtype: string."]
    if not bare.rows or feature.shape or feature.kind == "datetime" or not is_few(total - bare.rows, total):
        return []
    size = max(bare.sizes[0]) if len(bare.sizes[0]) == 1 else "null"
    read_as = "text" if feature.is_textual else "one number"
    return [f"Each cell of {{}} was read as {read_as}. If it is a vector of numbers, declare shape: [{size}]."]


def value_notes(feature: Feature, column: FittedColumn, declared: FeatureSettings, options: DataOptions) -> list[str]:
    """Say what was assumed, with `{}` in place of the column's name."""
    values, numbers, total, notes = column.values, column.numbers, column.values.total, []
    is_words = feature.is_textual and feature.kind != "datetime"
    if values.padded:
        notes.append("Spaces around the values of {} were dropped.")
    if markers := sorted(values.markers | ({} if is_words else values.number_markers)):
        how = " To keep that as text, list the markers you want in data.missing." if is_words else ""
        verb = "was" if len(markers) == 1 else "were"
        notes.append(f"In {{}}, {listed(markers)} {verb} read as missing.{how}")
    if is_words and declared == UNDECLARED and values.untyped and is_few(total - numbers.cells, total):
        if reason := why_numbers_stay_text(values, numbers):
            notes.append(f"{{}} stays text: {reason}.")
    elif is_words and declared == UNDECLARED and total:
        if numbers.cells == total and not values.leading_zero:
            notes.append("The numbers in {} are stored as text, and stay so unless declared with kind: number.")
        if values.numbers_with_words and is_few(total - values.numbers_with_words, total):
            notes.append("The numbers in {} are followed by a word, so they stay text; remove it if it is a unit.")
        elif 2 * numbers.cells > total and values.not_a_number and not why_numbers_stay_text(values, numbers):
            notes.append(
                f"{{}} is read as text, since {percent(1 - numbers.cells / total)} of its cells, such as "
                f"{quoted(values.not_a_number)}, are no numbers. If they stand for no value, list them in data.missing."
            )
    if not feature.is_textual:
        notes += _number_notes(feature, column, is_declared=options.decimal is not None)
    if feature.kind == "datetime" and values.ambiguous_date and not options.date_order:
        orders = " or ".join(sorted({each.date_order.replace("_", " ") for each in column.formats}))
        notes.append(f"The dates of {{}} were read {orders}; data.date_order sets that.")
    return notes


def _number_notes(feature: Feature, column: FittedColumn, *, is_declared: bool) -> list[str]:
    notes, values = [], column.values
    for unit in values.units:
        notes.append("In {}, 12% is read as 0.12." if unit == "%" else f"The sign {unit} was dropped from {{}}.")
    has_decimal_comma = any(each.decimal == "," for each in column.formats)
    if not is_declared and has_decimal_comma and (column.numbers.fractional or values.ambiguous_number):
        notes.append("In {}, the decimal mark is the comma; data.decimal sets that.")
    elif not is_declared and values.ambiguous_comma:
        notes.append("In {}, commas were read as separating thousands, not decimals; data.decimal sets that.")
    if feature.dtype in ("float16", "float32") and (column.numbers.beyond_float32 or values.typed.get("float64")):
        notes.append(f"The declared dtype {feature.dtype} may drop digits of {{}}.")
    return notes
