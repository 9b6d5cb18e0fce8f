"""Inferring a column's dtype and shape from its counts.

The kind that it gets here follows from its type alone: number, datetime, image, or else category.
`schema.kinds.guess_kind` refines it.
"""

import numpy as np

from shapeline.components.lib.core.contract import TIMESTAMP_DTYPES, Feature, Kind
from shapeline.components.lib.core.settings import FeatureSettings

from .counts import ColumnCounts, ListCounts, NumberCounts, ValueCounts

_LONGER_THAN_A_CODE = 8
"""Fewer whole numbers than this in a cell may be a telephone number, an account or a date."""


def is_few(outliers: int, total: int) -> bool:
    """Whether so few cells differ from the rest that they are errors, rather than a sign of another type."""
    return outliers <= total / 20 or (outliers <= 2 and outliers <= total / 4)


def holds_bare_vectors(counts: ColumnCounts, declared: FeatureSettings) -> bool:
    """Whether cells such as `0.5 1.5 2` are declared to be vectors, or can be nothing else."""
    bare, total = counts.bare, counts.scalars.total
    if not bare.rows or counts.lists:
        return False
    if declared.shape is not None:
        return bool(declared.shape) and declared.dtype is None
    if declared.dtype in ("string", "bytes") or declared.kind not in (None, "number") or not counts.scalars.untyped:
        return False
    numbers = max(each.cells for each in counts.scalars.numbers.values())
    if 2 * numbers >= total or not is_few(total - bare.rows - numbers, total):
        return False
    leaves = bare.leaves.numbers["."]
    length, rows = max(bare.sizes[0].items(), key=lambda item: item[1])
    is_long = length >= _LONGER_THAN_A_CODE and is_few(total - rows, total)
    return leaves.cells == bare.leaves.untyped and not bare.leaves.leading_zero and (leaves.fractional or is_long)


def main_lists(counts: ColumnCounts, declared: FeatureSettings) -> ListCounts | None:
    """Give the lists of the most common rank, or None for a column of scalars."""
    rows, scalars = sum(lists.rows for lists in counts.lists.values()), counts.scalars.total
    if not counts.lists or (declared.shape == () and scalars):
        return None
    if not is_few(scalars, rows + scalars) and not (declared.shape and rows):
        return None
    return counts.lists[max(counts.lists, key=lambda rank: (counts.lists[rank].filled_rows, rank))]


def infer_feature(
    name: str, counts: ColumnCounts, numbers: NumberCounts, dates: int, declared: FeatureSettings, are_classes: bool
) -> Feature:
    """`numbers` and `dates` count the column's text, as parsed with each file's own format."""
    images, scalars = counts.images, counts.scalars.total
    is_image = images.rows and not counts.lists and (is_few(scalars - images.rows, scalars) or declared.kind == "image")
    if is_image and declared.dtype != "bytes":
        height, width, channels = (images.sizes[axis] for axis in range(3))
        sides = (next(iter(sizes)) if len(sizes) == 1 else None for sizes in (height, width))
        # The decoder can add channels to the images that have fewer.
        depth = 4 if 2 in channels and len(channels) > 1 else max(channels)
        dtype, pixels = max(images.leaves.typed, key=len), declared.shape or (*sides, depth)
        return Feature(name=name, dtype=dtype, shape=pixels, kind=declared.kind or "image", encoded_image=True)
    lists = main_lists(counts, declared)
    dtype, kind = _value_type(lists.leaves if lists else counts.scalars, numbers, dates, declared, are_classes)
    if lists and lists.leaves.missing_strings and (dtype, kind) == ("string", "datetime"):
        # A list of dates cannot hold a missing value, but a list of text can.
        kind = "category"
    if declared.dtype not in (None, dtype):
        dtype, kind = str(declared.dtype), kind_of_dtype(str(declared.dtype))
    if (shape := declared.shape) is None:
        shape = tuple(_size(sizes, kind == "number") for sizes in lists.sizes.values()) if lists else ()
    return Feature(name=name, dtype=dtype, shape=shape, kind=declared.kind or kind)


def kind_of_dtype(dtype: str) -> Kind:
    if dtype in TIMESTAMP_DTYPES:
        return "datetime"
    return "category" if dtype in ("string", "bytes") else "number"


def _size(lengths: dict[int, int], are_numbers: bool) -> int | None:
    """Give the length of a dimension, or None if it varies. In numeric vectors, a rare other length is an error."""
    if not lengths:
        return None
    commonest, total = max(lengths, key=lambda length: (lengths[length], length)), sum(lengths.values())
    outliers = total - lengths[commonest]
    are_rare = outliers <= total / 100 or (commonest >= 16 and total >= 10 and outliers == 1)
    is_mistake = are_numbers and commonest > 1 and are_rare
    return commonest if commonest and (not outliers or is_mistake) else None


def _value_type(
    values: ValueCounts, numbers: NumberCounts, dates: int, declared: FeatureSettings, are_classes: bool
) -> tuple[str, Kind]:
    """Keep the type that the format gave the values, if it gave one. Else take the first that nearly all parse as."""
    typed = {dtype: count for dtype, count in values.typed.items() if count}
    if not typed and not values.untyped:
        typed = values.typed
    if "bytes" in typed:
        return "bytes", "category"
    times = [dtype for dtype in typed if dtype in TIMESTAMP_DTYPES]
    numeric = [dtype for dtype in typed if dtype not in ("string", *times)]
    if not values.untyped and len(typed) in (len(times), len(numeric)) and typed:
        dtype = np.result_type(*typed).name
        if dtype == "datetime64[ns]" and values.beyond_nanoseconds:
            dtype = "datetime64[us]"
        return dtype, kind_of_dtype(dtype)
    if declared.kind == "number" and not (values.booleans and not numbers.cells):
        return _number_dtype(numbers, numeric), "number"
    total = values.total
    if not total or (list(typed) == ["string"] and not values.untyped):
        readable = dates + values.missing_strings if values.strings_are_untyped else values.iso_dates
        are_dates = total > 0 and readable == typed["string"] and not are_classes and declared.kind is None
        return "string", "datetime" if are_dates else "category"

    def nearly_all(count: int) -> bool:
        is_strict = are_classes or declared.kind in ("category", "ignore")
        return count == total or (not is_strict and count > 0 and is_few(total - count, total))

    if declared.kind == "text":
        return "string", "text"
    if nearly_all(values.booleans + typed.get("bool", 0)):
        return "bool", "number"
    are_numbers = nearly_all(numbers.cells + sum(typed[dtype] for dtype in numeric))
    if are_numbers and not why_numbers_stay_text(values, numbers):
        return _number_dtype(numbers, numeric), "number"
    if declared.kind is None and not are_classes and nearly_all(dates + sum(typed[dtype] for dtype in times)):
        return "string", "datetime"
    return "string", "category"


def why_numbers_stay_text(values: ValueCounts, numbers: NumberCounts) -> str:
    """Say why numbers must stay text, if they must."""
    if values.leading_zero:
        return f"{values.leading_zero!r} would lose its leading zero"
    if values.codes.are_categories and not values.units:
        return f"it has codes that recur, such as {next(iter(values.codes.examples))!r}"
    if len(values.units) > 1:
        return f"its numbers are in different units ({' and '.join(sorted(values.units))})"
    if numbers.fractional:
        return "no number type holds both its fractions and its long integers" if numbers.beyond_float64 else ""
    if numbers.beyond_uint64 or (numbers.beyond_int64 and numbers.negative):
        return "its integers do not fit in 64 bits"
    return ""


def _number_dtype(numbers: NumberCounts, typed: list[str]) -> str:
    if numbers.fractional or numbers.beyond_uint64 or not (numbers.cells or typed):
        dtype = "float64" if numbers.beyond_float32 else "float32"
    else:
        dtype = "uint64" if numbers.beyond_int64 else "int64"
    if dtype == "int64" and not numbers.beyond_float32 and "float32" in typed:
        dtype = "float32"
    return np.result_type(dtype, *typed).name
