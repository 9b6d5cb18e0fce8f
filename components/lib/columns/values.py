"""Parsers of scalars, one for each type, which also turn missing-value markers such as -999 into nulls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core.contract import Feature

from .cells import MARKERS, NUMBER_MARKERS, Cells, is_text, nfc_strings, string_array
from .dates import DATE_ORDERS, NANOSECONDS_PER, nanoseconds, parse_dates
from .nested import is_present, mask_of, with_nulls
from .numbers import DECIMAL_MARKS, parse_numbers

_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")


@dataclass(frozen=True)
class ColumnFormat:
    """How one column of one file is written."""

    known_decimal: str | None
    known_order: str | None
    """Each is None where neither the options nor the data showed it."""
    missing: tuple[str, ...] | None
    """The missing-value markers of raw text; None for the defaults."""
    missing_texts: tuple[str, ...] = ()
    missing_numbers: tuple[float, ...] = ()
    """These two are the markers of a scalar column, even where the file's format has types."""
    is_lenient: bool = False
    """Whether a cell that does not parse is tried with the other decimal mark or date order."""
    classes: tuple[str, ...] | None = None
    """For a label whose text is to be in one Unicode form: that of these classes, or else NFC."""

    @property
    def decimal(self) -> str:
        return self.known_decimal or DECIMAL_MARKS[0]

    @property
    def date_order(self) -> str:
        return self.known_order or DATE_ORDERS[0]


class ParsedValues(NamedTuple):
    values: pa.Array
    invalid: np.ndarray = np.empty(0, np.int64)
    """The indices of the values that did not parse. Each is null in `values`."""


@dataclass(frozen=True)
class ValueParser:
    """By itself it takes bytes and nothing else, as a column of image files does."""

    feature: Feature
    format: ColumnFormat

    @cached_property
    def type(self) -> pa.DataType:
        return arrow_type(self.feature.model_copy(update={"shape": ()}))

    def parse(self, values: pa.Array, is_raw: bool) -> ParsedValues:
        """Convert to the feature's dtype. `is_raw` marks text as a CSV holds it, rather than typed strings."""
        if self.feature.shape or self.feature.dtype == "bool":
            # Not every list can hold a null, so the model itself masks the markers in a list of numbers.
            return self._convert(values, is_raw)
        if values.type != pa.float16():
            values = _without_numbers(values, self.format.missing_numbers)
        converted, invalid = self._convert(values, is_raw)
        if self.feature.dtype == "string":
            return ParsedValues(_without_texts(converted, self.format.missing_texts), invalid)
        return ParsedValues(_without_numbers(converted, self.format.missing_numbers), invalid)

    def _convert(self, values: pa.Array, is_raw: bool) -> ParsedValues:
        if values.null_count == len(values):
            return ParsedValues(pa.nulls(len(values), self.type))
        if is_text(values.type):
            return self._from_text(values, is_raw)
        if values.type == pa.binary():
            return ParsedValues(values) if self.type == pa.binary() else self._from_bytes(values)
        if values.type == pa.float16():
            values = pa.array(values.to_numpy(zero_copy_only=False).astype(np.float32), mask=~is_present(values))
        return self._from_timestamps(values) if pa.types.is_timestamp(values.type) else self._from_numbers(values)

    def _from_bytes(self, values: pa.Array) -> ParsedValues:
        try:
            return self.parse(values.cast(pa.string()), False)
        except pa.ArrowInvalid:
            contents = values.to_pylist()
        is_utf8 = np.array([not each or each.decode(errors="ignore").encode() == each for each in contents])
        parsed, invalid = self.parse(pa.array(contents, pa.binary(), mask=~is_utf8).cast(pa.string()), False)
        return ParsedValues(parsed, np.union1d(invalid, np.flatnonzero(~is_utf8)))

    def _from_text(self, text: pa.Array, is_raw: bool) -> ParsedValues:
        cells = Cells(text, self.format.missing)
        values, is_valid = self._from_cells(cells)
        is_invalid = ~is_valid & ~cells.is_missing
        parsed = cells.per_row(values, cells.is_missing | is_invalid)
        if not is_invalid.any():
            return ParsedValues(parsed)
        return ParsedValues(parsed, np.flatnonzero(is_invalid[cells.indices]))

    # A subclass overrides those of the next three that it can parse.

    def _from_cells(self, cells: Cells) -> tuple[pa.Array | np.ndarray, np.ndarray]:
        """Give a value for each distinct cell, and whether it is valid."""
        return pa.nulls(len(cells), self.type), np.zeros(len(cells), bool)

    def _from_numbers(self, values: pa.Array) -> ParsedValues:
        return self._all_invalid(values)

    def _from_timestamps(self, values: pa.Array) -> ParsedValues:
        return ParsedValues(iso_text(values).cast(self.type)) if self.feature.is_textual else self._all_invalid(values)

    def _all_invalid(self, values: pa.Array) -> ParsedValues:
        return ParsedValues(pa.nulls(len(values), self.type), np.flatnonzero(is_present(values)))


class NumberParser(ValueParser):
    def _from_cells(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        parsed, mark = parse_numbers(cells), self.format.decimal
        numbers = parsed.preferring(mark) if self.format.is_lenient else parsed.by_mark[mark]
        values, is_valid = _cast(numbers.values, self.feature.dtype)
        is_valid &= ~np.isnan(numbers.values)
        if values.dtype.kind != "f":
            bounds = np.iinfo(self.feature.dtype)
            for index, number in numbers.large.items():
                is_valid[index] = bounds.min <= number <= bounds.max
                values[index] = number if is_valid[index] else 0
        return values, is_valid

    def _from_numbers(self, values: pa.Array) -> ParsedValues:
        if values.type == self.type and self.feature.dtype != "float16":
            return ParsedValues(values)
        filled = values.fill_null(pa.scalar(0).cast(values.type)) if values.null_count else values
        numbers, is_valid = _cast(filled.to_numpy(zero_copy_only=False), self.feature.dtype)
        if is_valid.all() and not values.null_count:
            return ParsedValues(pa.array(numbers))
        present = is_present(values)
        return ParsedValues(pa.array(numbers, mask=~(present & is_valid)), np.flatnonzero(present & ~is_valid))


class BooleanParser(NumberParser):
    def _from_cells(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        is_true = cells.is_in(_TRUE, any_case=True)
        return is_true, is_true | cells.is_in(_FALSE, any_case=True)


class TextParser(ValueParser):
    def _from_text(self, text: pa.Array, is_raw: bool) -> ParsedValues:
        if is_raw:
            cells = Cells(text, self.format.missing)
            text = cells.per_row(cells.text, cells.is_missing_as_text)
        if self.format.classes is not None:
            text = nfc_strings(text.cast(pa.string()), self.format.classes)
        return ParsedValues(text if text.type == self.type else text.cast(self.type))

    def _from_numbers(self, values: pa.Array) -> ParsedValues:
        return ParsedValues(values.cast(pa.string()).cast(self.type))


class DateParser(ValueParser):
    """Gives ISO 8601 text."""

    def _from_cells(self, cells: Cells) -> tuple[pa.Array, np.ndarray]:
        text, is_valid = _iso_dates(cells, self.format)
        return text.cast(self.type), is_valid

    def _from_numbers(self, values: pa.Array) -> ParsedValues:
        return self._from_text(values.cast(pa.string()), False)


class TimestampParser(ValueParser):
    def _from_cells(self, cells: Cells) -> tuple[pa.Array, np.ndarray]:
        text, is_valid = _iso_dates(cells, self.format)
        ticks = np.zeros(len(cells), np.int64)
        for index in np.flatnonzero(is_valid):
            count = nanoseconds(text[index].as_py()) // NANOSECONDS_PER[self.type.unit]
            is_valid[index] = abs(count) < 2**63
            ticks[index] = count if is_valid[index] else 0
        return pa.array(ticks).view(self.type), is_valid

    def _from_timestamps(self, values: pa.Array) -> ParsedValues:
        if values.type == self.type:
            return ParsedValues(values)
        factor = max(1, NANOSECONDS_PER[values.type.unit] // NANOSECONDS_PER[self.type.unit])
        overflows = np.abs(values.view(pa.int64()).fill_null(0).to_numpy()) >= 2**63 // factor
        return ParsedValues(with_nulls(values, overflows).cast(self.type, safe=False), np.flatnonzero(overflows))


def value_parser(feature: Feature, format: ColumnFormat) -> ValueParser:
    if feature.is_textual:
        return (DateParser if feature.kind == "datetime" else TextParser)(feature, format)
    if feature.encoded_image:
        return ValueParser(feature, format)
    if feature.is_timestamp:
        return TimestampParser(feature, format)
    return (BooleanParser if feature.dtype == "bool" else NumberParser)(feature, format)


def iso_text(timestamps: pa.Array) -> pa.Array:
    return pa.array(np.datetime_as_string(timestamps.to_numpy(zero_copy_only=False)), mask=~is_present(timestamps))


def _iso_dates(cells: Cells, format: ColumnFormat) -> tuple[pa.Array, np.ndarray]:
    dates, order, text = parse_dates(cells, ~cells.is_missing), format.date_order, cells.text
    if format.is_lenient:
        dates = dates.preferring(order)
    if rewritten := dates.by_order[order]:
        text = pa.array([rewritten.get(index, cell) for index, cell in enumerate(text.to_pylist())])
    return text, dates.is_date(order)


def _cast(numbers: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Cast numbers, and mark those that kept their value. A float may be rounded, but may not overflow."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = numbers.astype(dtype)
    if cast.dtype.kind == "f":
        return cast.astype(np.promote_types(dtype, "float32"), copy=False), np.isinf(cast) == np.isinf(numbers)
    is_exact = (cast == numbers) & ((cast < 0) == (numbers < 0))
    if numbers.dtype.kind == "f" and dtype != "bool":
        is_exact &= numbers < float(np.iinfo(dtype).max + 1)
    return cast, is_exact


def text_markers(feature: Feature, missing: tuple[str, ...] | None) -> tuple[str, ...]:
    """Give the listed markers, or else the defaults for this type of feature."""
    if missing is not None:
        return missing
    return MARKERS if feature.is_textual and feature.kind != "datetime" else MARKERS + NUMBER_MARKERS


def marker_numbers(markers: Sequence[str] | None, mark: str | None) -> tuple[float, ...]:
    """Give the values of the markers that are numbers."""
    if not markers:
        return ()
    values = parse_numbers(Cells(pa.array(markers, pa.string()), ())).preferring(mark or DECIMAL_MARKS[0]).values
    return tuple(value for value in values.tolist() if not math.isnan(value))


def in_either_width(numbers: Sequence[float]) -> np.ndarray:
    """Add each number's float32 rounding, since a marker such as -99.9 may have been stored as float32."""
    exact = np.array(numbers, np.float64)
    with np.errstate(over="ignore"):
        narrow = exact.astype(np.float32)
    return np.union1d(exact, narrow[np.isfinite(narrow) & (np.abs(narrow) > 0)])


def _without_numbers(values: pa.Array, markers: Sequence[float]) -> pa.Array:
    if not markers or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return values
    return with_nulls(values, np.isin(values.to_numpy(zero_copy_only=False), in_either_width(markers)))


def _without_texts(values: pa.Array, markers: tuple[str, ...]) -> pa.Array:
    if not markers:
        return values
    text = values if values.type == pa.string() else values.cast(pa.string())
    return with_nulls(values, mask_of(pc.is_in(pc.utf8_trim_whitespace(text), string_array(markers))))
