"""Single values into a feature's dtype, and which of them do not fit."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.reading.base.nested_lists import is_present
from shapeline.components.lib.reading.cells.dates import nanoseconds, read_dates
from shapeline.components.lib.reading.cells.distinct import Cells, is_text
from shapeline.components.lib.reading.cells.markers import without_numbers, without_texts
from shapeline.components.lib.reading.cells.numbers import read_numbers

from .column_counts import dtype_of
from .plan import Conventions, Rule

_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Cast(NamedTuple):
    values: pa.Array
    misfits: np.ndarray
    """The indices of the values that do not fit. Each is null in `values`."""


def cast(values: pa.Array, is_written: bool, rule: Rule) -> Cast:
    feature, conventions = rule.feature, rule.conventions
    if feature.shape or feature.dtype == "bool":
        # Not every list can hold a gap, so the model itself looks for the markers in a list of numbers.
        return _cast(values, is_written, rule)
    if values.type != pa.float16():
        values = without_numbers(values, conventions.missing_numbers)
    result = _cast(values, is_written, rule)
    if feature.dtype == "string":
        return Cast(without_texts(result.values, conventions.missing_texts), result.misfits)
    return Cast(without_numbers(result.values, conventions.missing_numbers), result.misfits)


def _cast(values: pa.Array, is_written: bool, rule: Rule) -> Cast:
    feature = rule.feature
    target = arrow_type(feature.model_copy(update={"shape": ()}) if feature.shape else feature)
    source, is_timestamp = dtype_of(values.type), pa.types.is_timestamp(values.type)
    if values.null_count == len(values):
        return _exact(pa.nulls(len(values), target))
    if source == "bytes" and target != pa.binary():
        return _cast_bytes(values, rule)
    if is_timestamp and feature.is_textual:
        moments = values.to_numpy(zero_copy_only=False)
        return _exact(pa.array(np.datetime_as_string(moments), mask=~is_present(values)).cast(target))
    if is_text(values.type):
        if not is_written and feature.is_textual and feature.kind != "datetime":
            return _exact(values if values.type == target else values.cast(target))
        return _cast_cells(Cells(values, rule.conventions.missing), rule, target)
    if source == "float16":
        values = pa.array(values.to_numpy(zero_copy_only=False).astype(np.float32), mask=~is_present(values))
    if source == feature.dtype or (feature.encoded_image and source == "bytes"):
        return _exact(values)
    if feature.is_textual and feature.kind != "datetime":
        return _exact(values.cast(pa.string()).cast(target))
    if feature.is_textual:
        return _cast_cells(Cells(values.cast(pa.string()), rule.conventions.missing), rule, target)
    if is_timestamp and pa.types.is_timestamp(target):
        return _cast_timestamps(values, target)
    if is_timestamp or pa.types.is_timestamp(target) or feature.encoded_image:
        return Cast(pa.nulls(len(values), target), np.flatnonzero(is_present(values)))
    present = is_present(values)
    filled = values.fill_null(pa.scalar(0).cast(values.type)) if values.null_count else values
    numbers, fits = _narrow(filled.to_numpy(False), feature.dtype)
    return Cast(pa.array(numbers, mask=~(present & fits)), np.flatnonzero(present & ~fits))


def _exact(values: pa.Array) -> Cast:
    return Cast(values, np.empty(0, np.int64))


def _cast_timestamps(values: pa.Array, target: pa.DataType) -> Cast:
    factor = max(1, _NANOSECONDS[values.type.unit] // _NANOSECONDS[target.unit])
    fits = np.abs(values.view(pa.int64()).fill_null(0).to_numpy()) < 2**63 // factor
    kept = values.take(pa.array(np.arange(len(values)), mask=~fits))
    return Cast(kept.cast(target, safe=False), np.flatnonzero(~fits))


def _cast_bytes(values: pa.Array, rule: Rule) -> Cast:
    try:
        return cast(values.cast(pa.string()), False, rule)
    except pa.ArrowInvalid:
        contents = values.to_pylist()
    fits = np.array([not content or content.decode(errors="ignore").encode() == content for content in contents])
    result = cast(pa.array(contents, pa.binary(), mask=~fits).cast(pa.string()), False, rule)
    return Cast(result.values, np.union1d(result.misfits, np.flatnonzero(~fits)))


def _narrow(numbers: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Give numbers in a dtype, and which kept their value. A float may be rounded, but may not overflow."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = numbers.astype(dtype)
    if narrow.dtype.kind == "f":
        return narrow.astype(np.promote_types(dtype, "float32"), copy=False), np.isinf(narrow) == np.isinf(numbers)
    fits = (narrow == numbers) & ((narrow < 0) == (numbers < 0))
    if numbers.dtype.kind == "f" and dtype != "bool":
        fits &= numbers < float(np.iinfo(dtype).max + 1)
    return narrow, fits


def _cast_cells(cells: Cells, rule: Rule, target: pa.DataType) -> Cast:
    feature = rule.feature
    if pa.types.is_timestamp(target) or (feature.is_textual and feature.kind == "datetime"):
        values, fits = _dates(cells, rule.conventions, target)
    elif feature.is_textual:
        return _exact(cells.per_row(cells.text.cast(target), cells.is_missing))
    elif feature.encoded_image:
        values, fits = pa.nulls(len(cells), target), np.zeros(len(cells), bool)
    elif feature.dtype == "bool":
        values = cells.is_in(_TRUE, any_case=True)
        fits = values | cells.is_in(_FALSE, any_case=True)
    else:
        values, fits = _numbers(cells, rule.conventions, feature.dtype)
    misfits = ~fits & ~cells.is_gap
    rows = np.flatnonzero(misfits[cells.indices]) if misfits.any() else np.empty(0, np.int64)
    return Cast(cells.per_row(values, cells.is_gap | misfits), rows)


def _numbers(cells: Cells, conventions: Conventions, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    readings, mark = read_numbers(cells), conventions.decimal
    numbers = readings.preferring(mark) if conventions.is_lenient else readings.by_mark[mark]
    values, fits = _narrow(numbers.values, dtype)
    fits &= ~np.isnan(numbers.values)
    if values.dtype.kind != "f":
        bounds = np.iinfo(dtype)
        for index, number in numbers.large.items():
            fits[index] = bounds.min <= number <= bounds.max
            values[index] = number if fits[index] else 0
    return values, fits


def _dates(cells: Cells, conventions: Conventions, target: pa.DataType) -> tuple[pa.Array, np.ndarray]:
    dates, order = read_dates(cells, ~cells.is_gap), conventions.date_order
    if conventions.is_lenient:
        dates = dates.preferring(order)
    fits, text = dates.is_date(order), cells.text
    if rewritten := dates.by_order[order]:
        text = pa.array([rewritten.get(i, cell) for i, cell in enumerate(cells.strings(np.arange(len(cells))))])
    if not pa.types.is_timestamp(target):
        return text.cast(target), fits
    counts = np.zeros(len(cells), np.int64)
    for index in np.flatnonzero(fits):
        count = nanoseconds(text[index].as_py()) // _NANOSECONDS[target.unit]
        fits[index] = abs(count) < 2**63
        counts[index] = count if fits[index] else 0
    return pa.array(counts).view(target), fits
