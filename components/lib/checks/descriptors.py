"""Descriptors: a feature of any type and shape, reduced to columns with one number or one string for each row.

Every feature has `value`, which for a list is one random element. Text also has `format` and `length`. A list has
`length`, a list of numbers `sum`, and a tensor of fixed shape `pattern` and `spread`.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shapeline.components.lib.artifacts.history import FeatureHistory, ValueType
from shapeline.components.lib.columns.cells import nfc_strings
from shapeline.components.lib.columns.dates import nanoseconds
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature

BLANK = -1

_VALUE_CHARACTERS = 100
_FORMAT_CHARACTERS = 24
_FORMAT_RULES = ((r"\p{Lu}+", "A"), (r"[\p{Ll}\p{Lo}\p{M}]+", "a"), (r"\d+", "9"))
_PATTERN_POSITIONS = 256
_MAX_SECONDS = 1e13
_A_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Descriptor:
    """Dictionary-encoded."""

    codes: np.ndarray
    """For each row, an index into `distinct`, or BLANK."""
    distinct: np.ndarray
    """Sorted numbers, or strings."""

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> Self:
        is_finite = np.isfinite(numbers)
        codes = np.full(len(numbers), BLANK)
        distinct, codes[is_finite] = np.unique(numbers[is_finite], return_inverse=True)
        return cls(codes, distinct)

    @classmethod
    def of_strings(cls, strings: pa.Array) -> Self:
        # Parquet and JSON can tell an empty string from a missing one, but the model does not.
        encoded = pc.if_else(pc.equal(strings, ""), None, strings).dictionary_encode()
        codes = encoded.indices.fill_null(BLANK).to_numpy().astype(np.int64)
        return cls(codes, encoded.dictionary.to_numpy(zero_copy_only=False))

    @property
    def is_numeric(self) -> bool:
        return self.distinct.dtype != object

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.codes[rows], self.distinct)

    def by_row(self, by_value: np.ndarray) -> np.ndarray:
        """Look up a number for each row, given one for each distinct value. A blank gets NaN."""
        return np.append(by_value.astype(np.float64), np.nan)[self.codes]


def value_type(feature: Feature) -> ValueType:
    if feature.encoded_image or feature.dtype == "bytes":
        return "bytes"
    if feature.is_timestamp or feature.kind == "datetime":
        return "dates"
    return "text" if feature.is_textual else "numbers"


def is_list(feature: Feature) -> bool:
    return bool(feature.shape) and not feature.encoded_image


def format_value(number: float, holds: ValueType = "numbers") -> str:
    """Write a value for a message: 0.0839, 48,000,000, or for dates the day."""
    if holds == "dates" and abs(number) <= _MAX_SECONDS:
        return str(np.datetime64(round(number), "s").astype("datetime64[D]"))
    return f"{number:,.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:.6g}"


def format_days(first: float, last: float) -> tuple[str, str]:
    return format_value(first, "dates"), format_value(last, "dates")


def descriptors_of(column: pa.Array, history: FeatureHistory) -> dict[str, Descriptor]:
    """Compute a column's descriptors, with its values parsed as the type that its history has."""
    if not pa.types.is_list(column.type):
        return _scalar_descriptors(column, history)
    elements, offsets = arrow.levels(column)[-1]
    lengths, is_missing = np.diff(offsets), arrow.is_missing(column)
    chosen = offsets[:-1] + (np.random.default_rng(0).random(len(column)) * lengths).astype(np.int64)
    descriptors = {
        "value": _scalar_descriptors(elements.take(pa.array(chosen, mask=lengths == 0)), history)["value"],
        "length": Descriptor.of_numbers(np.where(is_missing, np.nan, lengths)),
    }
    if history.holds == "numbers" and not pa.types.is_string(elements.type):
        sums = np.full(len(column), np.nan)
        if len(elements):
            values = elements.to_numpy(zero_copy_only=False)
            sums[lengths > 0] = np.add.reduceat(np.nan_to_num(values), offsets[:-1][lengths > 0], dtype=np.float64)
        descriptors["sum"] = Descriptor.of_numbers(sums)
    if history.patterns and (matrix := _as_matrix(column)) is not None:
        profiles = _profiles(matrix)
        for name, pattern in history.patterns.items():
            if len(pattern) == matrix.shape[1]:
                descriptors[name] = Descriptor.of_numbers(profiles[name] @ pattern / np.square(pattern).sum())
    return descriptors


def _scalar_descriptors(values: pa.Array, history: FeatureHistory) -> dict[str, Descriptor]:
    holds = history.holds
    if holds == "numbers":
        return {"value": Descriptor.of_numbers(as_numbers(values))}
    if holds == "dates":
        return {"value": Descriptor.of_numbers(as_seconds(values))}
    if holds == "bytes":
        hashes = [xxhash.xxh3_64_hexdigest(cell.as_buffer()) if cell.is_valid else None for cell in values]
        return {"value": Descriptor.of_strings(pa.array(hashes, pa.string()))}
    strings = nfc_strings(values.cast(pa.string())) if history.is_nfc else values.cast(pa.string())
    value = Descriptor.of_strings(pc.utf8_slice_codeunits(strings, 0, _VALUE_CHARACTERS))
    formats = Descriptor.of_strings(_formats_of(pa.array(value.distinct, pa.string())))
    lengths = pc.utf8_length(strings).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return {
        "value": value,
        "format": Descriptor(np.append(formats.codes, BLANK)[value.codes], formats.distinct),
        "length": Descriptor.of_numbers(np.where(value.codes == BLANK, np.nan, lengths)),
    }


def _formats_of(strings: pa.Array) -> pa.Array:
    """Write `N14228` as `A9`, and `New York` as `Aa Aa`."""
    strings = pc.utf8_slice_codeunits(strings, 0, _FORMAT_CHARACTERS)
    for pattern, replacement in _FORMAT_RULES:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings


def as_numbers(values: pa.Array) -> np.ndarray:
    """Give float64 values, with NaN for a blank and for text that is no number."""
    if pa.types.is_string(values.type):
        values = pc.replace_substring(pc.replace_substring(pc.utf8_lower(values), "true", "1"), "false", "0")
        values = pc.if_else(pc.match_substring_regex(values, _A_NUMBER), values, None)
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    # One run may store as float32 the decimals that the next stores as float64.
    with np.errstate(over="ignore"):
        return np.where(numbers == np.round(numbers), numbers, numbers.astype(np.float32))


def as_seconds(dates: pa.Array) -> np.ndarray:
    """Convert timestamps or ISO 8601 strings to seconds since 1970. A blank gets NaN."""
    if pa.types.is_timestamp(dates.type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[dates.type.unit]
        return dates.view(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / per_second
    texts = Descriptor.of_strings(dates)
    return texts.by_row(np.array([nanoseconds(text) / 1e9 for text in texts.distinct]))


def _as_matrix(column: pa.Array) -> np.ndarray | None:
    """Take evenly spaced elements of each row. A row that lacks the median length is NaN."""
    elements, offsets = arrow.levels(column)[-1]
    lengths = np.diff(offsets)
    if not len(elements) or pa.types.is_string(elements.type):
        return None
    width = int(np.median(lengths[lengths > 0]))
    positions = np.unique(np.linspace(0, width - 1, _PATTERN_POSITIONS).round().astype(np.int64))
    matrix, fits = np.full((len(column), len(positions)), np.nan), lengths == width
    matrix[fits] = elements.to_numpy(zero_copy_only=False)[offsets[:-1][fits, None] + positions]
    return np.where(np.isfinite(matrix), matrix, np.nan)


def _profiles(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Centre each row's values, and their absolute deviations, on the row's own mean."""
    centred = matrix - matrix.mean(axis=1, keepdims=True)
    return {"pattern": centred, "spread": np.abs(centred) - np.abs(centred).mean(axis=1, keepdims=True)}


def learn_patterns(column: pa.Array) -> dict[str, list[float]]:
    """Find how a tensor's elements differ by position, where they differ far more than sampling explains."""
    matrix = _as_matrix(column)
    if matrix is None or len(matrix := matrix[~np.isnan(matrix).any(axis=1)]) < 20:
        return {}
    patterns = {}
    for name, profile in _profiles(matrix).items():
        mean = profile.mean(axis=0)
        if mean @ mean > 20 * profile.var(axis=0).sum() / len(profile):
            patterns[name] = [float(f"{value:.4g}") for value in mean]
    return patterns
