"""The markers of a missing value, for values that did not come as text cells."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core.contract import Feature

from .distinct import MARKERS, NUMBER_MARKERS, Cells
from .numbers import read_numbers


def text_markers(feature: Feature, missing: tuple[str, ...] | None) -> tuple[str, ...]:
    """Give the markers that were listed, or else the usual ones for such a feature."""
    if missing is not None:
        return missing
    return MARKERS if feature.is_textual and feature.kind != "datetime" else MARKERS + NUMBER_MARKERS


def marker_numbers(markers: Sequence[str] | None, mark: str) -> tuple[float, ...]:
    """Give the values of the markers that are numbers."""
    if not markers:
        return ()
    values = read_numbers(Cells(pa.array(markers, pa.string()), ())).preferring(mark).values
    return tuple(value for value in values.tolist() if not math.isnan(value))


def in_either_width(numbers: Sequence[float]) -> np.ndarray:
    """Add what each number becomes as a float32, which differs for such as -99.9 even after it is widened again."""
    exact = np.array(numbers, np.float64)
    with np.errstate(over="ignore"):
        narrow = exact.astype(np.float32)
    return np.union1d(exact, narrow[np.isfinite(narrow) & (np.abs(narrow) > 0)])


def without_numbers(values: pa.Array, markers: Sequence[float]) -> pa.Array:
    if not markers or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return values
    return _without(values, np.isin(values.to_numpy(zero_copy_only=False), in_either_width(markers)))


def without_texts(values: pa.Array, markers: Sequence[str]) -> pa.Array:
    if not markers:
        return values
    text = values if values.type == pa.string() else values.cast(pa.string())
    is_marker = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(markers, pa.string()))
    return _without(values, is_marker.to_numpy(zero_copy_only=False))


def _without(values: pa.Array, is_marker: np.ndarray) -> pa.Array:
    return values.take(pa.array(np.arange(len(values)), mask=is_marker)) if is_marker.any() else values
