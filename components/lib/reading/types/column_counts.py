"""Counts of what each column holds. They add up, so all rows decide the types however a file is cut."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core import limits
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.reading.base.arrays import fits_nanoseconds
from shapeline.components.lib.reading.base.image_header import pixels_of
from shapeline.components.lib.reading.base.nested_lists import Nested, is_list, list_lengths
from shapeline.components.lib.reading.base.reader import Batch
from shapeline.components.lib.reading.cells.dates import ORDERS, read_dates
from shapeline.components.lib.reading.cells.distinct import LETTER, Cells, byte_offsets, is_text
from shapeline.components.lib.reading.cells.lists import Lists, read_bare_lists, read_lists
from shapeline.components.lib.reading.cells.numbers import EXACT_IN_FLOAT64, MARKS, Numbers, fit_float32, read_numbers

T = TypeVar("T")
_MEASURE = r"\d[\d.,]* [\pL°/]{1,8}|\d+[.,]\d+[\pL°/]{1,8}"


@dataclass
class NumberTally:
    cells: int = 0
    fractional: bool = False
    negative: bool = False
    beyond_int64: bool = False
    beyond_uint64: bool = False
    beyond_float32: bool = False
    beyond_float64: bool = False


@dataclass
class ValueTally:
    """Single values: those of a column, or the leaves of its lists."""

    stored: dict[str, int] = field(default_factory=dict)
    """The values that came with a type, by dtype."""
    untyped: int = 0
    """The others, apart from gaps."""
    numbers: dict[str, NumberTally] = field(default_factory=dict)
    """The untyped values and strings that are numbers, by decimal mark."""
    dates: dict[str, int] = field(default_factory=dict)
    iso_dates: int = 0
    needed: dict[str, bool] = field(default_factory=dict)
    """Each decimal mark and order of dates without which some cell cannot be read."""
    booleans: int = 0
    boolean_spellings: dict[str, bool] = field(default_factory=dict)
    two_way_numbers: int = 0
    """The cells, such as `1,234`, whose value depends on the decimal mark."""
    two_way_number: str = ""
    two_way_comma: str = ""
    """A two-way number that has a comma, and so cannot be taken for a plain one."""
    two_way_date: str = ""
    zero_led: str = ""
    """Each of these four is a cell that shows the case, if there is one."""
    units: dict[str, bool] = field(default_factory=dict)
    markers: dict[str, int] = field(default_factory=dict)
    number_markers: dict[str, int] = field(default_factory=dict)
    string_gaps: int = 0
    """The stored strings that would be gaps in a column of numbers."""
    strings_are_untyped: bool = False
    """Whether the strings are of a format that has no other way to write a date."""
    measures: int = 0
    """The cells that are a number and a word, such as `36.9 mm`."""
    padded: bool = False
    byte_lengths: dict[int, bool] = field(default_factory=dict)
    """The shortest and the longest length of each batch's bytes."""
    beyond_nanoseconds: bool = False
    """Whether a timestamp is outside the years 1677 to 2262."""


@dataclass
class ListTally:
    """The values of one rank."""

    rows: int = 0
    filled_rows: int = 0
    sizes: dict[int, dict[int, int]] = field(default_factory=dict)
    """By dimension: how many lists have each length."""
    leaves: ValueTally = field(default_factory=ValueTally)


@dataclass
class ColumnTally:
    single: ValueTally = field(default_factory=ValueTally)
    lists: dict[int, ListTally] = field(default_factory=dict)
    images: ListTally = field(default_factory=ListTally)
    wrapped: bool = False
    bare: ListTally = field(default_factory=ListTally)
    """Those of the single values that could be vectors with no brackets."""

    def holds_single_values(self) -> bool:
        """Whether its innermost lists are only the wrapping that the format puts around every value."""
        return self.wrapped and all(set(lists.sizes[rank - 1]) <= {1} for rank, lists in self.lists.items())

    def unwrapped(self) -> "ColumnTally":
        lists = {
            rank - 1: dataclasses.replace(tally, sizes={depth: tally.sizes[depth] for depth in range(rank - 1)})
            for rank, tally in self.lists.items()
        }
        return ColumnTally(add(self.single, lists.pop(0, ListTally()).leaves), lists, self.images)

    def as_vectors(self) -> "ColumnTally":
        """Count its cells as vectors with no brackets. A lone number among them is a vector of one."""
        cells = self.single.untyped + self.single.stored.get("string", 0) - self.single.string_gaps
        lone = cells - self.bare.rows
        ranges = {mark: dataclasses.replace(numbers, cells=0) for mark, numbers in self.single.numbers.items()}
        others = ListTally(lone, lone, {0: {1: lone}}, ValueTally(numbers=ranges)) if lone else ListTally()
        return ColumnTally(lists={1: add(self.bare, others)} if cells else {}, bare=self.bare)


@dataclass
class Survey:
    """What some rows of one file hold."""

    rows: int = 0
    """Unreadable rows too."""
    columns: dict[str, ColumnTally] = field(default_factory=dict)
    known: dict[str, Feature] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    notes: dict[str, bool] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    kept_types: dict[str, dict[str, bool]] = field(default_factory=dict)
    """By kept column: its Arrow types, encoded as text since this travels as JSON."""

    def types_of_kept(self, name: str) -> set[pa.DataType]:
        encoded = self.kept_types.get(name, ())
        return {pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(text))).types[0] for text in encoded}


def add(total: Any, more: Any) -> Any:
    """Add one tally to another: counts sum, flags join, and the first example stays. Neither is changed."""
    if type(total) is int:
        return total + more
    if type(total) is dict:
        return total | {key: add(total[key], value) if key in total else value for key, value in more.items()}
    if type(total) in (bool, str, Feature):
        return total or more
    return type(total)(**add(vars(total), vars(more)))


def add_all(empty: T, tallies: Iterable[T]) -> T:
    total = None
    for tally in tallies:
        total = tally if total is None else add(total, tally)
    return empty if total is None else total


def survey_batch(batch: Batch, markers: tuple[str, ...] | None, where: object) -> Survey:
    columns = {}
    for name, column in batch.columns.items():
        _check_cell_sizes(name, column, batch.rows, where)
        columns[name] = _tally_column(name, column, name in batch.written, batch.untyped, markers)
        if name in batch.wrapped:
            columns[name].wrapped = True
            if column.type == pa.list_(pa.binary()) and list_lengths(column).max(initial=0) == 1:
                columns[name].images = _tally_images(name, column.flatten())
    kept_types = {
        name: {pa.schema([(name, column.type)]).serialize().to_pybytes().hex(): True}
        for name, column in batch.kept.items()
    }
    return dataclasses.replace(
        survey_rows(batch), columns=columns, known=batch.known, warnings=batch.warnings, kept_types=kept_types
    )


def survey_rows(batch: Batch) -> Survey:
    rows = len(batch.rows) + len(batch.bad_rows)
    return Survey(rows, skipped=batch.skipped, notes=dict.fromkeys(batch.notes, True))


def _check_cell_sizes(name: str, column: pa.Array, rows: np.ndarray, where: object) -> None:
    if column.type in (pa.string(), pa.binary()) and len(column):
        sizes = np.diff(byte_offsets(column)[1])
        if sizes.max() > limits.MAX_CELL_BYTES:
            raise limits.row_too_large(f"{where}, row {rows[sizes.argmax()]:,}, column {name!r}")


def _tally_column(
    name: str, column: pa.Array, is_written: bool, untyped: bool, markers: tuple[str, ...] | None
) -> ColumnTally:
    if is_list(column.type):
        return ColumnTally(lists=_tally_lists(name, column, is_written, untyped, markers))
    if is_text(column.type) and not is_written:
        cells = Cells(column, markers)
        return ColumnTally(_tally_strings(cells, column, False, untyped), bare=_tally_bare(name, cells))
    if not is_text(column.type):
        images = _tally_images(name, column) if column.type == pa.binary() else ListTally()
        return ColumnTally(_tally_values(column, False, untyped, markers), images=images)
    cells = Cells(column, markers)
    tally, is_single = ColumnTally(bare=_tally_bare(name, cells)), np.ones(len(cells), bool)
    for lists in read_lists(cells):
        is_single[lists.indices] = False
        tally.lists = add(tally.lists, _tally_lists(name, _per_row(lists, cells), lists.is_written, True, markers))
    tally.single = _tally_cells(cells, is_single)
    return tally


def _per_row(lists: Lists, cells: Cells) -> pa.Array:
    return lists.values.take(np.repeat(np.arange(len(lists.indices)), cells.counts[lists.indices]))


def _tally_bare(name: str, cells: Cells) -> ListTally:
    found = (_tally_lists(name, _per_row(lists, cells), True, True, None)[1] for lists in read_bare_lists(cells))
    return add_all(ListTally(), found)


def _tally_lists(
    name: str, column: pa.Array, is_written: bool, untyped: bool, markers: tuple[str, ...] | None
) -> dict[int, ListTally]:
    nested = Nested.of(column)
    if nested.rank > limits.MAX_NESTING:
        raise limits.too_deep(f"Column {name!r}")
    counts = np.diff(nested.leaf_offsets())
    if len(counts) and counts.max() > limits.MAX_TENSOR_VALUES:
        limits.check_shape(name, (int(counts.max()),), DataError)
    tally = ListTally(int(nested.present.sum()), int(np.count_nonzero(counts)))
    for depth, lengths in enumerate(nested.lengths):
        tally.sizes[depth] = _histogram(lengths if depth else lengths[nested.present])
    tally.leaves = _tally_values(nested.leaves, is_written, untyped, markers)
    return {nested.rank: tally}


def _histogram(values: np.ndarray) -> dict[int, int]:
    if len(values) and values.min() == values.max():
        return {int(values[0]): len(values)}
    sizes, counts = np.unique(values, return_counts=True)
    return dict(zip(sizes.tolist(), counts.tolist(), strict=True))


def _tally_images(name: str, column: pa.Array) -> ListTally:
    found = [pixels for cell in column if cell.is_valid and (pixels := pixels_of(name, cell.as_py()))]
    if not found:
        return ListTally()
    sizes = dict(enumerate(map(_histogram, np.array([pixels.shape for pixels in found]).T)))
    return ListTally(len(found), len(found), sizes, ValueTally({pixels.dtype: 1 for pixels in found}))


def dtype_of(values: pa.DataType) -> str:
    if pa.types.is_timestamp(values):
        return f"datetime64[{values.unit}]"
    names = {"binary": "bytes", "halffloat": "float16", "float": "float32", "double": "float64"}
    return "string" if is_text(values) else names.get(str(values), str(values))


def _tally_values(values: pa.Array, is_written: bool, untyped: bool, markers: tuple[str, ...] | None) -> ValueTally:
    count, dtype = len(values) - values.null_count, dtype_of(values.type)
    if dtype == "null":
        return ValueTally()
    if dtype == "string":
        return _tally_strings(Cells(values, markers), values, is_written, untyped)
    if dtype == "bytes" and count:
        extremes = pc.min_max(pc.binary_length(values)).as_py()
        return ValueTally({dtype: count}, byte_lengths=dict.fromkeys(extremes.values(), True))
    if pa.types.is_timestamp(values.type):
        return ValueTally({dtype: count}, beyond_nanoseconds=not fits_nanoseconds(values))
    if untyped and dtype == "bool":
        return ValueTally(untyped=count, booleans=count)
    if untyped and dtype in ("int64", "float64"):
        numbers = values.drop_null().to_numpy()
        if dtype == "int64":
            large = numbers[(numbers >= EXACT_IN_FLOAT64) | (numbers <= -EXACT_IN_FLOAT64)].tolist()
            counted = _tally_numbers(numbers.astype(np.float64), large, False, count)
        else:
            counted = _tally_numbers(numbers, [], count > 0, count)
        return ValueTally(untyped=count, numbers=dict.fromkeys(MARKS, counted))
    return ValueTally({dtype: count})


def _tally_strings(cells: Cells, values: pa.Array, is_written: bool, untyped: bool) -> ValueTally:
    tally, count = _tally_cells(cells, np.ones(len(cells), bool)), len(values) - values.null_count
    if not is_written:
        tally.stored, tally.string_gaps, tally.untyped = {"string": count}, count - tally.untyped, 0
        tally.padded, tally.markers, tally.number_markers = False, {}, {}
        tally.strings_are_untyped = untyped
    return tally


def _tally_numbers(values: np.ndarray, large: list[int], fractional: bool, cells: int) -> NumberTally:
    return NumberTally(
        cells=cells,
        fractional=fractional,
        negative=bool((values < 0).any()),
        beyond_int64=any(not -(2**63) <= number < 2**63 for number in large),
        beyond_uint64=any(not -(2**63) <= number < 2**64 for number in large),
        beyond_float32=not fit_float32(values),
        beyond_float64=any(float(number) != number for number in large),
    )


def _tally_reading(cells: Cells, numbers: Numbers, among: np.ndarray) -> NumberTally:
    found = among & ~np.isnan(numbers.values)
    large = [number for index, number in numbers.large.items() if among[index]]
    return _tally_numbers(numbers.values[found], large, not numbers.is_whole[found].all(), cells.count(found))


def _needed(readable: dict[str, np.ndarray]) -> dict[str, bool]:
    """Take the cells that each of two conventions can read."""
    by_both = np.logical_and(*readable.values())
    return {convention: True for convention, own in readable.items() if (own != by_both).any()}


def _tally_cells(cells: Cells, among: np.ndarray) -> ValueTally:
    among = among & (cells.counts > 0)
    tally = ValueTally(padded=len(cells.data) < len(byte_offsets(cells.untrimmed)[0]))
    for index in np.flatnonzero(among & cells.is_gap & (cells.lengths > 0)):
        seen = tally.markers if cells.is_missing[index] else tally.number_markers
        seen.update(add(seen, {cells.text[index].as_py(): int(cells.counts[index])}))
    among &= ~cells.is_gap
    tally.untyped = cells.count(among)

    readings = read_numbers(cells)
    point, comma = (readings.by_mark[mark] for mark in MARKS)
    tally.numbers = dict.fromkeys(MARKS, _tally_reading(cells, point, among))
    if comma is not point:
        tally.numbers[","] = _tally_reading(cells, comma, among)
        tally.needed |= _needed({mark: among & ~np.isnan(readings.by_mark[mark].values) for mark in MARKS})
        is_two_way = among & ((point.values < comma.values) | (point.values > comma.values))
        tally.two_way_numbers, tally.two_way_number = cells.count(is_two_way), cells.first(is_two_way)
        # Read with a decimal comma, `1,234` is less than with a point, and `1.234` is more.
        tally.two_way_comma = cells.first(is_two_way & (np.abs(comma.values) < np.abs(point.values)))
    tally.zero_led = cells.first(readings.is_zero_led)
    tally.units = {unit: True for index, unit in readings.units.items() if among[index]}

    among &= np.isnan(point.values)
    if among.any():
        if (cells.classes[among] & LETTER > 0).any():
            is_boolean = among & cells.is_in(("true", "false"), any_case=True)
            tally.booleans = cells.count(is_boolean)
            tally.boolean_spellings = dict.fromkeys(cells.strings(np.flatnonzero(is_boolean)), True)
            starts_with_digit = (cells.byte_at(0) >= ord("0")) & (cells.byte_at(0) <= ord("9"))
            tally.measures = int(cells.counts[cells.matching(_MEASURE, among & starts_with_digit)].sum())
        dates = read_dates(cells, among)
        are_dates = {order: dates.is_date(order) for order in ORDERS}
        tally.dates = {order: cells.count(found) for order, found in are_dates.items()}
        tally.needed |= _needed(are_dates)
        tally.iso_dates = cells.count(dates.is_iso)
        day_first, month_first = (dates.by_order[order] for order in ORDERS)
        two_way = (index for index, day in day_first.items() if month_first.get(index, day) != day)
        tally.two_way_date = next((cells.text[index].as_py() for index in two_way), "")
    return tally
