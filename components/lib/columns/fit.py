"""Fitting a column's parsers: one feature for all of the files, and a decimal mark and date order for each file."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.wording import listed

from .counts import ColumnCounts, NumberCounts, ValueCounts, add, add_all
from .dates import DATE_ORDERS
from .infer import holds_bare_vectors, infer_feature, is_few, main_lists, why_numbers_stay_text
from .missing import marker_numbers
from .numbers import DECIMAL_MARKS
from .parser import ColumnParser
from .values import ColumnFormat

_UNDECLARED = FeatureSettings()


@dataclass(frozen=True)
class FormatOptions:
    """The keys of the spec's `data` that overrule what the data shows."""

    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] | None = None


@dataclass(frozen=True)
class FileCounts:
    """The counts of one file, or of small files that are read as one."""

    name: str
    columns: Mapping[str, ColumnCounts]
    """By the name of the feature that each column is, if it is one."""
    default_decimal: str | None
    """The mark that the file's format suggests."""

    @cached_property
    def decimal(self) -> str | None:
        """The mark that the file's columns agree on."""
        return _agreed(_evident_decimal(counts.scalars) for counts in self.columns.values())

    @cached_property
    def date_order(self) -> str | None:
        return _agreed(_evident_order(counts.scalars) for counts in self.columns.values())


@dataclass(frozen=True)
class FittedColumn:
    feature: Feature
    parsers: list[ColumnParser]
    """One for each file."""
    ambiguity: DataError | None
    """Set if the column can be parsed in two ways, and so was left as text."""
    notes: list[str] = field(default_factory=list)
    """What was assumed, with `{}` in place of the column's name."""


def fit_parsers(
    name: str,
    files: Sequence[FileCounts],
    options: FormatOptions,
    declared: FeatureSettings = _UNDECLARED,
    *,
    is_only_label: bool = False,
    holds_classes: bool = False,
) -> FittedColumn:
    """Infer a column's feature, and its format in each file."""
    column = _learn_formats(name, files, options, declared)
    feature = infer_feature(name, column.counts, column.numbers, column.dates, declared, holds_classes)
    if is_only_label and declared == _UNDECLARED and _would_respell_classes(feature, column.values):
        feature = _as_text(feature)
    fitted = _fitted(feature, column, may_reshape=declared.shape is not None or column.counts.is_as_vectors)
    fitted.notes.extend(_vector_notes(fitted.feature, column, declared))
    fitted.notes.extend(_value_notes(fitted.feature, column, declared, options))
    return fitted


def fit_formats(
    feature: Feature, files: Sequence[FileCounts], options: FormatOptions, declared: FeatureSettings
) -> FittedColumn:
    """Learn only the formats, for a feature that is already known."""
    return _fitted(feature, _learn_formats(feature.name, files, options, declared), may_reshape=True)


def formats_may_differ(columns: Collection[ColumnCounts], default_decimal: str | None, options: FormatOptions) -> bool:
    """Whether files that were counted together might get other formats if each were counted alone."""
    marks: set[str | None] = {default_decimal} - {None}
    orders: set[str | None] = set()
    for column in columns:
        for values in (column.scalars, column.bare.leaves, *(lists.leaves for lists in column.lists.values())):
            marks.update(values.needed_formats.keys() & DECIMAL_MARKS)
            orders.update(values.needed_formats.keys() & DATE_ORDERS)
            # Where the column does not show it, a file goes by its other columns, or else by its format.
            if values.ambiguous_number:
                marks.add(_evident_decimal(values) or default_decimal or (None if values.ambiguous_comma else "."))
            if values.ambiguous_date:
                orders.add(_evident_order(values))
    return (len(marks) > 1 and not options.decimal) or (len(orders) > 1 and not options.date_order)


@dataclass
class _Column:
    """A column across all of the files."""

    counts: ColumnCounts
    values: ValueCounts
    """Its scalars, or the leaves if it holds lists."""
    formats: list[ColumnFormat] = field(default_factory=list)
    numbers: NumberCounts = field(default_factory=NumberCounts)
    dates: int = 0
    """These two count the cells that are numbers and dates, each in its own file's format."""
    number_ambiguity: DataError | None = None
    date_ambiguity: DataError | None = None


def _learn_formats(
    name: str, files: Sequence[FileCounts], options: FormatOptions, declared: FeatureSettings
) -> _Column:
    by_file = [file.columns.get(name) or ColumnCounts() for file in files]
    total = add_all(ColumnCounts(), by_file)
    if total.holds_wrapped_scalars():
        total, by_file = total.unwrapped(), [counts.unwrapped() for counts in by_file]
    if holds_bare_vectors(total, declared):
        total, by_file = total.as_vectors(), [counts.as_vectors() for counts in by_file]
    holds_lists = main_lists(total, declared) is not None
    values_by_file = [counts.leaves if holds_lists else counts.scalars for counts in by_file]
    column = _Column(total, add_all(ValueCounts(), values_by_file))
    for file, values in zip(files, values_by_file, strict=True):
        mark = options.decimal or _evident_decimal(values) or file.decimal
        mark = mark or _evident_decimal(column.values) or file.default_decimal
        if not mark and values.ambiguous_comma:
            column.number_ambiguity = _number_ambiguity(name, file.name, values.ambiguous_comma)
        order = options.date_order or _evident_order(values) or _evident_order(column.values) or file.date_order
        if not order and values.ambiguous_date:
            column.date_ambiguity = _date_ambiguity(name, file.name, values.ambiguous_date)
        format = ColumnFormat(
            mark or DECIMAL_MARKS[0],
            order or DATE_ORDERS[0],
            options.missing,
            missing_texts=options.missing or (),
            missing_numbers=marker_numbers(options.missing, mark or DECIMAL_MARKS[0]),
            knows_decimal=mark is not None,
            knows_order=order is not None,
        )
        column.formats.append(format)
        column.dates += values.dates.get(format.date_order, 0)
        if values.numbers:
            column.numbers = add(column.numbers, values.numbers[format.decimal])
    return column


def _fitted(feature: Feature, column: _Column, *, may_reshape: bool) -> FittedColumn:
    if feature.kind == "datetime" or feature.is_timestamp:
        ambiguity = column.date_ambiguity
    else:
        ambiguity = None if feature.is_textual else column.number_ambiguity
    if ambiguity:
        feature = _as_text(feature)
    parsers = [ColumnParser(feature, format, may_reshape) for format in column.formats]
    return FittedColumn(feature, parsers, None if feature.kind == "ignore" else ambiguity)


def _would_respell_classes(label: Feature, values: ValueCounts) -> bool:
    """Whether parsing would change how the label's classes are written, as from `TRUE` to `True`."""
    spellings = set(values.boolean_spellings)
    respells_booleans = label.dtype == "bool" and len(spellings) < 3 and not spellings <= {"True", "False"}
    return not values.typed and (respells_booleans or label.kind == "datetime")


def _as_text(feature: Feature) -> Feature:
    return feature.model_copy(update={"dtype": "string", "kind": "ignore" if feature.kind == "ignore" else "category"})


def _agreed(choices: Iterable[str | None]) -> str | None:
    distinct = set(filter(None, choices))
    return distinct.pop() if len(distinct) == 1 else None


def _evident_decimal(values: ValueCounts) -> str | None:
    """Give the decimal mark that a column of numbers shows through its unambiguous cells."""
    if not values.numbers:
        return None
    point, comma = (values.numbers[mark].cells for mark in DECIMAL_MARKS)
    if point == comma or 2 * max(point, comma) < values.total:
        return None
    # One mistyped 1,5 must not turn every 1.234 around it into thousands.
    is_typo = comma > point and "." in values.ambiguous_number and comma - point <= values.ambiguous_numbers / 20
    return "." if point > comma or is_typo else ","


def _evident_order(values: ValueCounts) -> str | None:
    day_first, month_first = (values.dates.get(order, 0) for order in DATE_ORDERS)
    return None if day_first == month_first else DATE_ORDERS[month_first > day_first]


def _number_ambiguity(name: str, file: str, cell: str) -> DataError:
    return DataError(
        f"The numbers of {name!r} are ambiguous: the comma may mark decimals or thousands.",
        found=f"{cell!r} in {file}, and no cell that settles it",
        fix='set data.decimal to "," for decimals or to "." for thousands',
    )


def _date_ambiguity(name: str, file: str, cell: str) -> DataError:
    return DataError(
        f"The dates of {name!r} are ambiguous: the day or the month may come first.",
        found=f"{cell!r} in {file}, and no day above 12 that settles it",
        fix="set data.date_order to day_first or month_first, or write the dates as 2021-03-04",
    )


def _vector_notes(feature: Feature, column: _Column, declared: FeatureSettings) -> list[str]:
    """Say how to read a column as vectors, or that it was."""
    counts, values = column.counts, column.values
    if declared != _UNDECLARED or feature.encoded_image:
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


def _value_notes(feature: Feature, column: _Column, declared: FeatureSettings, options: FormatOptions) -> list[str]:
    values, numbers, total, notes = column.values, column.numbers, column.values.total, []
    is_words = feature.is_textual and feature.kind != "datetime"
    if values.padded:
        notes.append("Spaces around the values of {} were dropped.")
    if markers := sorted(values.markers | ({} if is_words else values.number_markers)):
        how = " To keep that as text, list the markers you want in data.missing." if is_words else ""
        verb = "was" if len(markers) == 1 else "were"
        notes.append(f"In {{}}, {listed(markers)} {verb} read as missing.{how}")
    if is_words and declared == _UNDECLARED and values.untyped and is_few(total - numbers.cells, total):
        if reason := why_numbers_stay_text(values, numbers):
            notes.append(f"{{}} stays text: {reason}.")
    elif is_words and declared == _UNDECLARED and total:
        if numbers.cells == total and not values.leading_zero:
            notes.append("The numbers in {} are stored as text, and stay so unless declared with kind: number.")
        if values.numbers_with_words and is_few(total - values.numbers_with_words, total):
            notes.append("The numbers in {} are followed by a word, so they stay text; remove it if it is a unit.")
    if not feature.is_textual:
        notes += _number_notes(feature, column, is_declared=options.decimal is not None)
    if feature.kind == "datetime" and values.ambiguous_date and not options.date_order:
        orders = " or ".join(sorted({each.date_order.replace("_", " ") for each in column.formats}))
        notes.append(f"The dates of {{}} were read {orders}; data.date_order sets that.")
    return notes


def _number_notes(feature: Feature, column: _Column, *, is_declared: bool) -> list[str]:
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
