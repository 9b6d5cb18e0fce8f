"""Where new rows conflict with what a model's run stored: a column is absent, or a cell may have another format."""

from collections.abc import Iterator, Sequence
from typing import Self

from shapeline.components.lib.columns.counts import ValueCounts
from shapeline.components.lib.columns.names import did_you_mean
from shapeline.components.lib.columns.parser import ColumnParser
from shapeline.components.lib.core.errors import DataError

from .fit import has_dates, has_numbers
from .survey import FileGroup

_MARK_NAMES = {".": "point", ",": "comma"}

Counted = Sequence[tuple[ColumnParser, ValueCounts]]


class AmbiguousCell(DataError):
    feature: str
    cell: str

    def at(self, parser: ColumnParser, cell: str) -> Self:
        self.feature, self.cell = parser.feature.name, cell
        return self


def require_features(group: FileGroup) -> None:
    if absent := group.absent:
        guess = did_you_mean(absent[0], sorted(set(group.columns) - set(group.column_of.values())))
        raise DataError(
            f"{group.first_name} lacks {len(absent):,} of the columns that are needed.",
            expected=", ".join(map(repr, absent[:20])),
            found=", ".join(map(repr, list(group.columns)[:20])),
            fix="add them, blank where there is no value" + (f"; {guess}" if guess else ""),
        )


def _better_mark(values: ValueCounts) -> str | None:
    """Give the decimal mark that parses more cells."""
    cells = {mark: numbers.cells for mark, numbers in values.numbers.items()}
    return max(cells, key=cells.__getitem__) if len(set(cells.values())) > 1 else None


def number_conflicts(file: str, columns: Counted) -> Iterator[DataError]:
    columns = [(parser, values) for parser, values in columns if has_numbers(parser.feature)]
    evident = [_better_mark(values) for _, values in columns]
    changed = {
        mark for (parser, _), mark in zip(columns, evident, strict=True) if mark and mark != parser.format.decimal
    }
    for (parser, values), own in zip(columns, evident, strict=True):
        mark, cell = parser.format.decimal, values.ambiguous_comma or values.ambiguous_number
        if cell and own != mark and (others := changed - {mark}):
            reason = f"other cells have a decimal {_MARK_NAMES[others.pop()]}"
        elif "," in cell and own is None and not parser.format.known_decimal:
            reason = "no cell settles it"
        else:
            continue
        yield AmbiguousCell(
            f"The numbers of {parser.feature.name!r} can be read in two ways.",
            expected=f"a decimal {_MARK_NAMES[mark]}" if parser.format.known_decimal else "",
            found=f"{cell!r} in {file}, where {reason}",
            fix='give the decimal mark, as in --set data.decimal="," or ".", or pass numbers and not text',
        ).at(parser, cell)


def date_conflicts(file: str, columns: Counted) -> Iterator[DataError]:
    columns = [(parser, values) for parser, values in columns if has_dates(parser.feature)]
    evident = [values.evident_order for _, values in columns]
    changed = {
        order
        for (parser, _), order in zip(columns, evident, strict=True)
        if order and parser.format.known_order and order != parser.format.date_order
    }
    for (parser, values), own in zip(columns, evident, strict=True):
        order, cell = parser.format.date_order, values.ambiguous_date
        if cell and not parser.format.known_order:
            reason = "the training data did not show which comes first"
        elif cell and own != order and changed - {order}:
            reason = f"other cells do not have the {order.replace('_', ' ')}, as the training data did"
        else:
            continue
        yield AmbiguousCell(
            f"The dates of {parser.feature.name!r} are ambiguous: the day or the month may come first.",
            found=f"{cell!r} in {file}, and {reason}",
            fix="add --set data.date_order=day_first or month_first, or give the dates as 2021-03-04",
        ).at(parser, cell)
