"""Counts of what a column holds. They add up across batches, so all rows decide a type however a file is cut."""

import dataclasses
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core import limits

from .cells import LETTER, OTHER, Cells, byte_offsets, is_text
from .codes import CodeCounts, count_codes
from .dates import DATE_ORDERS, fits_nanoseconds, parse_dates
from .image_header import read_image_header
from .lists import Lists, parse_bare_lists, parse_lists
from .nested import Nested, is_list, list_lengths
from .numbers import DECIMAL_MARKS, EXACT_IN_FLOAT64, Numbers, fits_float32, parse_numbers

T = TypeVar("T")
_SHORT_CELL_BYTES = 256
_NUMBER_WITH_WORD = r"\d[\d.,]* [\pL°/]{1,8}|\d+[.,]\d+[\pL°/]{1,8}"


@dataclass
class NumberCounts:
    cells: int = 0
    fractional: bool = False
    negative: bool = False
    beyond_int64: bool = False
    beyond_uint64: bool = False
    beyond_float32: bool = False
    beyond_float64: bool = False


@dataclass
class ValueCounts:
    """Scalars: those of a column, or the leaves of its lists. A field of type `str` holds one example cell."""

    typed: dict[str, int] = field(default_factory=dict)
    """By dtype: the values that their format gave a type."""
    untyped: int = 0
    """The other values that are not missing."""
    numbers: dict[str, NumberCounts] = field(default_factory=dict)
    """By decimal mark: the untyped values and strings that parse as numbers."""
    dates: dict[str, int] = field(default_factory=dict)
    """By date order: those that parse as dates."""
    iso_dates: int = 0
    needed_formats: dict[str, bool] = field(default_factory=dict)
    """Each decimal mark and date order without which some cell does not parse."""
    booleans: int = 0
    boolean_spellings: dict[str, bool] = field(default_factory=dict)
    ambiguous_numbers: int = 0
    """The cells, such as `1,234` and `1.234`, whose value depends on the decimal mark."""
    ambiguous_number: str = ""
    ambiguous_comma: str = ""
    """An ambiguous number that has a comma, and so is not a plain number."""
    has_grouping_points: bool = False
    """Whether a cell has two, as `1.234.567` does, which is no slip of the finger."""
    ambiguous_date: str = ""
    leading_zero: str = ""
    units: dict[str, bool] = field(default_factory=dict)
    markers: dict[str, bool] = field(default_factory=dict)
    number_markers: dict[str, bool] = field(default_factory=dict)
    """These two are the missing-value markers that were found: of any column, and of one that is not text."""
    missing_strings: int = 0
    """The typed strings that would be missing in a column of numbers."""
    strings_are_untyped: bool = False
    """Whether the strings come from a format, such as JSON, that has no date type."""
    numbers_with_words: int = 0
    """The cells such as `36.9 mm`."""
    codes: CodeCounts = field(default_factory=CodeCounts)
    not_a_number: str = ""
    """The commonest cell that is no number, of the first batch that has one."""
    lacking_forms: dict[str, bool] = field(default_factory=dict)
    """Those of Unicode's forms NFC and NFD that some short cell is not in."""
    padded: bool = False
    byte_lengths: dict[int, bool] = field(default_factory=dict)
    """The shortest and the longest length of each batch's bytes."""
    beyond_nanoseconds: bool = False
    """Whether a timestamp is outside the years 1677 to 2262."""

    @property
    def total(self) -> int:
        """The values that are not missing."""
        return self.untyped + sum(self.typed.values()) - self.missing_strings

    @property
    def evident_decimal(self) -> str | None:
        """The decimal mark that a column of numbers shows through its unambiguous cells."""
        if not self.numbers:
            return None
        point, comma = (self.numbers[mark].cells for mark in DECIMAL_MARKS)
        if point == comma or 2 * max(point, comma) < self.total:
            return None
        # One mistyped 1,5 must not turn every 1.234 around it into thousands.
        is_typo = comma > point and "." in self.ambiguous_number and comma - point <= self.ambiguous_numbers / 20
        return "." if point > comma or (is_typo and not self.has_grouping_points) else ","

    @property
    def evident_order(self) -> str | None:
        day_first, month_first = (self.dates.get(order, 0) for order in DATE_ORDERS)
        return None if day_first == month_first else DATE_ORDERS[month_first > day_first]


@dataclass
class ListCounts:
    """The lists of one rank."""

    rows: int = 0
    filled_rows: int = 0
    sizes: dict[int, dict[int, int]] = field(default_factory=dict)
    """By dimension: how many lists have each length."""
    leaves: ValueCounts = field(default_factory=ValueCounts)


@dataclass
class ColumnCounts:
    scalars: ValueCounts = field(default_factory=ValueCounts)
    lists: dict[int, ListCounts] = field(default_factory=dict)
    images: ListCounts = field(default_factory=ListCounts)
    wrapped: bool = False
    """Whether the format puts every value in a list, as tf.Example does."""
    bare: ListCounts = field(default_factory=ListCounts)
    """The scalars that could be vectors without brackets, such as `0.5 1.5`."""

    @property
    def leaves(self) -> ValueCounts:
        return add_all(ValueCounts(), (lists.leaves for lists in self.lists.values()))

    def holds_wrapped_scalars(self) -> bool:
        """Whether its innermost lists are only the wrapping that the format puts around every value."""
        return self.wrapped and all(set(lists.sizes[rank - 1]) <= {1} for rank, lists in self.lists.items())

    def unwrapped(self) -> "ColumnCounts":
        lists = {
            rank - 1: dataclasses.replace(counts, sizes={depth: counts.sizes[depth] for depth in range(rank - 1)})
            for rank, counts in self.lists.items()
        }
        return ColumnCounts(add(self.scalars, lists.pop(0, ListCounts()).leaves), lists, self.images)

    def as_vectors(self) -> "ColumnCounts":
        """Count the cells as vectors without brackets. A lone number among them is a vector of length 1."""
        cells = self.scalars.untyped + self.scalars.typed.get("string", 0) - self.scalars.missing_strings
        lone = cells - self.bare.rows
        ranges = {mark: dataclasses.replace(numbers, cells=0) for mark, numbers in self.scalars.numbers.items()}
        others = ListCounts(lone, lone, {0: {1: lone}}, ValueCounts(numbers=ranges)) if lone else ListCounts()
        return ColumnCounts(lists={1: add(self.bare, others)} if cells else {}, bare=self.bare)

    @property
    def is_as_vectors(self) -> bool:
        """Whether `as_vectors` gave these counts."""
        return bool(self.bare.rows) and not self.scalars.total


def add(total: Any, more: Any) -> Any:
    """Merge counts into new ones: numbers are summed, lists joined, flags are ORed, and the first example is kept."""
    if type(total) in (int, list):
        return total + more
    if type(total) is dict:
        return total | {key: add(total[key], value) if key in total else value for key, value in more.items()}
    if type(total) in (bool, str):
        return total or more
    return type(total)(**add(vars(total), vars(more)))


def add_all(empty: T, parts: Iterable[T]) -> T:
    total = None
    for part in parts:
        total = part if total is None else add(total, part)
    return empty if total is None else total


@dataclass(frozen=True)
class ColumnCounter:
    """Counts the batches of one column. An argument `is_raw` marks text that is still to be parsed."""

    name: str
    markers: tuple[str, ...] | None
    untyped: bool
    """Whether the format's numbers have no set width, as in JSON."""

    def count(self, column: pa.Array, *, is_raw: bool, is_wrapped: bool) -> ColumnCounts:
        counts = ColumnCounts(wrapped=is_wrapped)
        if is_list(column.type):
            counts.lists = self._lists(column, is_raw)
            if is_wrapped and column.type == pa.list_(pa.binary()) and list_lengths(column).max(initial=0) == 1:
                counts.images = self._images(column.flatten())
        elif not is_text(column.type):
            counts.scalars = self._values(column, False)
            if column.type == pa.binary():
                counts.images = self._images(column)
        else:
            cells = Cells(column, self.markers)
            counts.bare = self._bare_lists(cells)
            if is_raw:
                counts.scalars, counts.lists = self._raw_cells(cells)
            else:
                counts.scalars = self._strings(cells, column, False)
        return counts

    def _raw_cells(self, cells: Cells) -> tuple[ValueCounts, dict[int, ListCounts]]:
        of_items, is_scalar = dataclasses.replace(self, untyped=True), np.ones(len(cells), bool)
        by_rank: dict[int, ListCounts] = {}
        for lists in parse_lists(cells):
            is_scalar[lists.indices] = False
            by_rank = add(by_rank, of_items._lists(_per_row(lists, cells), lists.is_raw))
        return _count_cells(cells, is_scalar), by_rank

    def _bare_lists(self, cells: Cells) -> ListCounts:
        of_items = ColumnCounter(self.name, markers=None, untyped=True)
        found = (of_items._lists(_per_row(lists, cells), True)[1] for lists in parse_bare_lists(cells))
        return add_all(ListCounts(), found)

    def _lists(self, column: pa.Array, is_raw: bool) -> dict[int, ListCounts]:
        nested = Nested.of(column)
        if nested.rank > limits.MAX_NESTING:
            raise limits.too_deep(f"Column {self.name!r}")
        sizes = np.diff(nested.leaf_offsets())
        limits.check_shape(self.name, (int(sizes.max(initial=0)),))
        counts = ListCounts(int(nested.present.sum()), int(np.count_nonzero(sizes)))
        for depth, lengths in enumerate(nested.lengths):
            counts.sizes[depth] = _histogram(lengths if depth else lengths[nested.present])
        counts.leaves = self._values(nested.leaves, is_raw)
        return {nested.rank: counts}

    def _images(self, column: pa.Array) -> ListCounts:
        found = [header for cell in column if cell.is_valid and (header := read_image_header(self.name, cell.as_py()))]
        if not found:
            return ListCounts()
        sizes = dict(enumerate(map(_histogram, np.array([header.shape for header in found]).T)))
        return ListCounts(len(found), len(found), sizes, ValueCounts({header.dtype: 1 for header in found}))

    def _values(self, values: pa.Array, is_raw: bool) -> ValueCounts:
        count, dtype = len(values) - values.null_count, _dtype_of(values.type)
        if dtype == "null":
            return ValueCounts()
        if dtype == "string":
            return self._strings(Cells(values, self.markers), values, is_raw)
        if dtype == "bytes" and count:
            extremes = pc.min_max(pc.binary_length(values)).as_py()
            return ValueCounts({dtype: count}, byte_lengths=dict.fromkeys(extremes.values(), True))
        if pa.types.is_timestamp(values.type):
            return ValueCounts({dtype: count}, beyond_nanoseconds=not fits_nanoseconds(values))
        if self.untyped and dtype == "bool":
            return ValueCounts(untyped=count, booleans=count)
        if self.untyped and dtype in ("int64", "float64"):
            numbers, are_floats = values.drop_null().to_numpy(), dtype == "float64"
            large = [] if are_floats else numbers[np.abs(numbers.astype(np.float64)) >= EXACT_IN_FLOAT64].tolist()
            counted = _count_numbers(numbers.astype(np.float64, copy=False), large, are_floats and count > 0, count)
            return ValueCounts(untyped=count, numbers=dict.fromkeys(DECIMAL_MARKS, counted))
        return ValueCounts({dtype: count})

    def _strings(self, cells: Cells, values: pa.Array, is_raw: bool) -> ValueCounts:
        counts, count = _count_cells(cells, np.ones(len(cells), bool)), len(values) - values.null_count
        if not is_raw:
            counts.typed, counts.missing_strings, counts.untyped = {"string": count}, count - counts.untyped, 0
            counts.padded, counts.markers, counts.number_markers = False, {}, {}
            counts.strings_are_untyped = self.untyped
        return counts


def _per_row(lists: Lists, cells: Cells) -> pa.Array:
    return lists.values.take(np.repeat(np.arange(len(lists.indices)), cells.counts[lists.indices]))


def _histogram(values: np.ndarray) -> dict[int, int]:
    if len(values) and values.min() == values.max():
        return {int(values[0]): len(values)}
    sizes, counts = np.unique(values, return_counts=True)
    return dict(zip(sizes.tolist(), counts.tolist(), strict=True))


def _dtype_of(values: pa.DataType) -> str:
    if pa.types.is_timestamp(values):
        return f"datetime64[{values.unit}]"
    names = {"binary": "bytes", "halffloat": "float16", "float": "float32", "double": "float64"}
    return "string" if is_text(values) else names.get(str(values), str(values))


def _count_numbers(values: np.ndarray, large: list[int], fractional: bool, cells: int) -> NumberCounts:
    return NumberCounts(
        cells=cells,
        fractional=fractional,
        negative=bool((values < 0).any()),
        beyond_int64=any(not -(2**63) <= number < 2**63 for number in large),
        beyond_uint64=any(not -(2**63) <= number < 2**64 for number in large),
        beyond_float32=not fits_float32(values),
        beyond_float64=any(float(number) != number for number in large),
    )


def _count_parsed_numbers(cells: Cells, numbers: Numbers, among: np.ndarray) -> NumberCounts:
    found = among & ~np.isnan(numbers.values)
    large = [number for index, number in numbers.large.items() if among[index]]
    return _count_numbers(numbers.values[found], large, not numbers.is_whole[found].all(), cells.count(found))


def _needed(readable: dict[str, np.ndarray]) -> dict[str, bool]:
    """Given the cells that each of two formats parses, name the formats that alone parse some cell."""
    by_both = np.logical_and(*readable.values())
    return {name: True for name, own in readable.items() if (own != by_both).any()}


def _count_cells(cells: Cells, among: np.ndarray) -> ValueCounts:
    among = among & (cells.counts > 0)
    counts = ValueCounts(padded=len(cells.data) < len(byte_offsets(cells.untrimmed)[0]))
    for index in np.flatnonzero(among & cells.is_missing & (cells.lengths > 0)):
        seen = counts.markers if cells.is_missing_as_text[index] else counts.number_markers
        seen[cells.text[index].as_py()] = True
    among &= ~cells.is_missing
    counts.untyped = cells.count(among)

    is_number = _count_number_cells(cells, among, counts)
    if (others := among & ~is_number).any():
        _count_word_cells(cells, others, counts)
        _count_date_cells(cells, others, counts)
        counts.codes = count_codes(cells, among & is_number, others)
        counts.lacking_forms = _lacking_forms(cells, others)
        counts.not_a_number = cells.text[int(np.argmax(cells.counts * others))].as_py()[:_SHORT_CELL_BYTES]
    return counts


def _count_number_cells(cells: Cells, among: np.ndarray, counts: ValueCounts) -> np.ndarray:
    """Fill in the counts of numbers, and mark the cells that are numbers with a decimal point."""
    parsed = parse_numbers(cells)
    point, comma = (parsed.by_mark[mark] for mark in DECIMAL_MARKS)
    counts.numbers = dict.fromkeys(DECIMAL_MARKS, _count_parsed_numbers(cells, point, among))
    if comma is not point:
        counts.numbers[","] = _count_parsed_numbers(cells, comma, among)
        counts.needed_formats |= _needed({".": among & ~np.isnan(point.values), ",": among & ~np.isnan(comma.values)})
        is_ambiguous = among & ((point.values < comma.values) | (point.values > comma.values))
        counts.ambiguous_numbers, counts.ambiguous_number = cells.count(is_ambiguous), cells.first(is_ambiguous)
        # Read with a decimal comma, `1,234` is less than with a point, and `1.234` is more.
        counts.ambiguous_comma = cells.first(is_ambiguous & (np.abs(comma.values) < np.abs(point.values)))
        only_with_comma = among & np.isnan(point.values) & ~np.isnan(comma.values)
        counts.has_grouping_points = bool(len(cells.matching(r".*\..*\..*", only_with_comma)))
    counts.leading_zero = cells.first(parsed.has_leading_zero)
    counts.units = {unit: True for index, unit in parsed.units.items() if among[index]}
    return ~np.isnan(point.values)


def _count_word_cells(cells: Cells, among: np.ndarray, counts: ValueCounts) -> None:
    if (cells.classes[among] & LETTER > 0).any():
        is_boolean = among & cells.is_in(("true", "false"), any_case=True)
        counts.booleans = cells.count(is_boolean)
        counts.boolean_spellings = dict.fromkeys(cells.strings(np.flatnonzero(is_boolean)), True)
        starts_with_digit = (cells.byte_at(0) >= ord("0")) & (cells.byte_at(0) <= ord("9"))
        with_words = cells.matching(_NUMBER_WITH_WORD, among & starts_with_digit)
        counts.numbers_with_words = int(cells.counts[with_words].sum())


def _lacking_forms(cells: Cells, among: np.ndarray) -> dict[str, bool]:
    if cells.data.max(initial=0) < 0x80:
        return {}
    short = np.flatnonzero(among & (cells.classes & OTHER > 0) & (cells.lengths <= _SHORT_CELL_BYTES))
    text = " ".join(cells.strings(short))
    return {form: True for form in ("NFC", "NFD") if not unicodedata.is_normalized(form, text)}


def _count_date_cells(cells: Cells, among: np.ndarray, counts: ValueCounts) -> None:
    dates = parse_dates(cells, among)
    are_dates = {order: dates.is_date(order) for order in DATE_ORDERS}
    counts.dates = {order: cells.count(found) for order, found in are_dates.items()}
    counts.needed_formats |= _needed(are_dates)
    counts.iso_dates = cells.count(dates.is_iso)
    day_first, month_first = (dates.by_order[order] for order in DATE_ORDERS)
    ambiguous = (index for index, day in day_first.items() if month_first.get(index, day) != day)
    counts.ambiguous_date = next((cells.text[index].as_py() for index in ambiguous), "")
