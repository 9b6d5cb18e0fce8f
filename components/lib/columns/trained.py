"""Storing the formats that a run learnt, and applying them to new data.

An ambiguous cell is parsed as in training, whatever cells are beside it. The other cells can only show that this would
be wrong, and the file is then refused.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from shapeline.components.lib.core.contract import ColumnReading, Feature
from shapeline.components.lib.core.errors import DataError

from .cells import MARKERS
from .counts import ColumnCounts, ValueCounts, add
from .dates import DATE_ORDERS
from .fit import FormatOptions
from .missing import marker_numbers, text_markers
from .numbers import DECIMAL_MARKS
from .parser import ColumnParser
from .values import ColumnFormat

_MARK_NAMES = {".": "point", ",": "comma"}

CountedColumns = Sequence[tuple[ColumnParser, ColumnCounts]]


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
    decimal = _commonest(each.decimal for each in by_file if each.knows_decimal) if has_numbers(feature) else None
    order = _commonest(each.date_order for each in by_file if each.knows_order) if has_dates(feature) else None
    numbers = marker_numbers(missing, decimal or DECIMAL_MARKS[0]) if feature.is_integer or feature.is_float else ()
    return ColumnReading(decimal=decimal, date_order=order, missing=missing, missing_numbers=numbers)


def stored_parser(
    feature: Feature, stored: ColumnReading, options: FormatOptions, default_decimal: str | None
) -> ColumnParser:
    """The options come first, then what training stored, and last the default of the new file's format."""
    mark, order = options.decimal or stored.decimal or default_decimal, options.date_order or stored.date_order
    missing, numbers = stored.missing, stored.missing_numbers
    if options.missing is not None:
        missing, numbers = options.missing, marker_numbers(options.missing, mark or DECIMAL_MARKS[0])
    format = ColumnFormat(
        mark or DECIMAL_MARKS[0],
        order or DATE_ORDERS[0],
        missing,
        missing_texts=text_markers(feature, missing),
        missing_numbers=numbers,
        knows_decimal=mark is not None,
        knows_order=order is not None,
        is_lenient=True,
    )
    return ColumnParser(feature, format, may_reshape=True)


def format_conflicts(file: str, columns: CountedColumns, options: FormatOptions) -> list[DataError]:
    """List the columns of a new file whose ambiguous cells the training format cannot be trusted with."""
    values = [(parser, _all_values(counts)) for parser, counts in columns]
    numbers = [] if options.decimal else [each for each in values if has_numbers(each[0].feature)]
    dates = [] if options.date_order else [each for each in values if has_dates(each[0].feature)]
    return [*_number_conflicts(file, numbers), *_date_conflicts(file, dates)]


def may_conflict(columns: CountedColumns, options: FormatOptions) -> bool:
    """Whether `format_conflicts` could refuse any one of the files that were counted together."""
    for parser, counts in columns:
        format, values = parser.format, _all_values(counts)
        others = values.needed_formats.keys() - {format.decimal, format.date_order}
        in_numbers = others.intersection(DECIMAL_MARKS) or (values.ambiguous_comma and not format.knows_decimal)
        in_dates = others.intersection(DATE_ORDERS) or (values.ambiguous_date and not format.knows_order)
        if (in_numbers and not options.decimal) or (in_dates and not options.date_order):
            return True
    return False


def _commonest(choices: Iterable[str]) -> str | None:
    return next((choice for choice, _ in Counter(choices).most_common(1)), None)


def _all_values(counts: ColumnCounts) -> ValueCounts:
    return add(counts.scalars, counts.leaves) if counts.lists else counts.scalars


def _better_format(parsed_cells: Mapping[str, int]) -> str | None:
    """Give the one of two formats that parses more cells."""
    return max(parsed_cells, key=parsed_cells.__getitem__) if len(set(parsed_cells.values())) > 1 else None


def _number_conflicts(file: str, columns: Sequence[tuple[ColumnParser, ValueCounts]]) -> list[DataError]:
    evident = [_better_format({mark: each.cells for mark, each in values.numbers.items()}) for _, values in columns]
    changed = {
        mark for (parser, _), mark in zip(columns, evident, strict=True) if mark and mark != parser.format.decimal
    }
    errors = []
    for (parser, values), own in zip(columns, evident, strict=True):
        mark, cell = parser.format.decimal, values.ambiguous_comma or values.ambiguous_number
        if cell and own != mark and (others := changed - {mark}):
            reason = f"other cells have a decimal {_MARK_NAMES[others.pop()]}"
        elif "," in cell and own is None and not parser.format.knows_decimal:
            reason = "no cell settles it"
        else:
            continue
        errors.append(
            DataError(
                f"The numbers of {parser.feature.name!r} can be read in two ways.",
                expected=f"a decimal {_MARK_NAMES[mark]}" if parser.format.knows_decimal else "",
                found=f"{cell!r} in {file}, where {reason}",
                fix='give the decimal mark, as in --set data.decimal="," or ".", or pass numbers and not text',
            )
        )
    return errors


def _date_conflicts(file: str, columns: Sequence[tuple[ColumnParser, ValueCounts]]) -> list[DataError]:
    evident = [_better_format(values.dates) for _, values in columns]
    changed = {
        order
        for (parser, _), order in zip(columns, evident, strict=True)
        if order and parser.format.knows_order and order != parser.format.date_order
    }
    errors = []
    for (parser, values), own in zip(columns, evident, strict=True):
        order, cell = parser.format.date_order, values.ambiguous_date
        if cell and not parser.format.knows_order:
            reason = "the training data did not show which comes first"
        elif cell and own != order and changed - {order}:
            reason = f"other cells do not have the {order.replace('_', ' ')}, as the training data did"
        else:
            continue
        errors.append(
            DataError(
                f"The dates of {parser.feature.name!r} are ambiguous: the day or the month may come first.",
                found=f"{cell!r} in {file}, and {reason}",
                fix="add --set data.date_order=day_first or month_first, or give the dates as 2021-03-04",
            )
        )
    return errors
