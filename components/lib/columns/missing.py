"""Missing-value markers, such as -999, in columns that their format has already typed."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core.contract import Feature

from .cells import MARKERS, NUMBER_MARKERS, Cells, string_array
from .nested import mask_of, with_nulls
from .numbers import parse_numbers


def text_markers(feature: Feature, missing: tuple[str, ...] | None) -> tuple[str, ...]:
    """Give the listed markers, or else the defaults for this type of feature."""
    if missing is not None:
        return missing
    return MARKERS if feature.is_textual and feature.kind != "datetime" else MARKERS + NUMBER_MARKERS


def marker_numbers(markers: Sequence[str] | None, mark: str) -> tuple[float, ...]:
    """Give the values of the markers that are numbers."""
    if not markers:
        return ()
    values = parse_numbers(Cells(pa.array(markers, pa.string()), ())).preferring(mark).values
    return tuple(value for value in values.tolist() if not math.isnan(value))


def in_either_width(numbers: Sequence[float]) -> np.ndarray:
    """Add each number's float32 rounding, since a marker such as -99.9 may have been stored as float32."""
    exact = np.array(numbers, np.float64)
    with np.errstate(over="ignore"):
        narrow = exact.astype(np.float32)
    return np.union1d(exact, narrow[np.isfinite(narrow) & (np.abs(narrow) > 0)])


def without_numbers(values: pa.Array, markers: Sequence[float]) -> pa.Array:
    if not markers or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return values
    return with_nulls(values, np.isin(values.to_numpy(zero_copy_only=False), in_either_width(markers)))


def without_texts(values: pa.Array, markers: tuple[str, ...]) -> pa.Array:
    if not markers:
        return values
    text = values if values.type == pa.string() else values.cast(pa.string())
    return with_nulls(values, mask_of(pc.is_in(pc.utf8_trim_whitespace(text), string_array(markers))))
