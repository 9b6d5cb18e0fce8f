"""Reducing a feature of any type and shape to signals: series with one number or one string for each row."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shapeline.components.lib.artifacts.history import FeatureHistory, Holds
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.reading.cells.dates import nanoseconds

BLANK = -1

_VALUE_CHARACTERS = 100
_FORMAT_CHARACTERS = 24
_FORMAT_RULES = ((r"\p{Lu}+", "A"), (r"[\p{Ll}\p{Lo}\p{M}]+", "a"), (r"\d+", "9"))
_PATTERN_POSITIONS = 256
_A_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Signal:
    codes: np.ndarray
    """For each row, an index into `distinct`, or BLANK."""
    distinct: np.ndarray
    """Numbers in order, or strings."""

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
        """Spread a figure of each distinct value over the rows. A blank gets NaN."""
        return np.append(by_value.astype(np.float64), np.nan)[self.codes]


def what_it_holds(feature: Feature) -> Holds:
    if feature.encoded_image or feature.dtype == "bytes":
        return "bytes"
    if feature.is_timestamp or feature.kind == "datetime":
        return "dates"
    return "text" if feature.is_textual else "numbers"


def holds_lists(feature: Feature) -> bool:
    return bool(feature.shape) and not feature.encoded_image


def signals_of(column: pa.Array, like: FeatureHistory) -> dict[str, Signal]:
    """Give a column's signals, with its values taken as what its history holds."""
    if not pa.types.is_list(column.type):
        return _scalar_signals(column, like.holds)
    elements, offsets = arrow.levels(column)[-1]
    lengths, is_missing = np.diff(offsets), arrow.is_missing(column)
    chosen = offsets[:-1] + (np.random.default_rng(0).random(len(column)) * lengths).astype(np.int64)
    signals = {
        "value": _scalar_signals(elements.take(pa.array(chosen, mask=lengths == 0)), like.holds)["value"],
        "length": Signal.of_numbers(np.where(is_missing, np.nan, lengths)),
    }
    if like.holds == "numbers" and not pa.types.is_string(elements.type):
        sums = np.full(len(column), np.nan)
        if len(elements):
            values = elements.to_numpy(zero_copy_only=False)
            sums[lengths > 0] = np.add.reduceat(np.nan_to_num(values), offsets[:-1][lengths > 0], dtype=np.float64)
        signals["sum"] = Signal.of_numbers(sums)
    if like.patterns and (matrix := _as_matrix(column)) is not None:
        profiles = _profiles(matrix)
        for name, pattern in like.patterns.items():
            if len(pattern) == matrix.shape[1]:
                signals[name] = Signal.of_numbers(profiles[name] @ pattern / np.square(pattern).sum())
    return signals


def _scalar_signals(values: pa.Array, holds: Holds) -> dict[str, Signal]:
    if holds == "numbers":
        return {"value": Signal.of_numbers(as_numbers(values))}
    if holds == "dates":
        return {"value": Signal.of_numbers(as_seconds(values))}
    if holds == "bytes":
        hashes = [xxhash.xxh3_64_hexdigest(cell.as_buffer()) if cell.is_valid else None for cell in values]
        return {"value": Signal.of_strings(pa.array(hashes, pa.string()))}
    strings = values.cast(pa.string())
    value = Signal.of_strings(pc.utf8_slice_codeunits(strings, 0, _VALUE_CHARACTERS))
    formats = Signal.of_strings(formats_of(pa.array(value.distinct, pa.string())))
    lengths = pc.utf8_length(strings).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return {
        "value": value,
        "format": Signal(np.append(formats.codes, BLANK)[value.codes], formats.distinct),
        "length": Signal.of_numbers(np.where(value.codes == BLANK, np.nan, lengths)),
    }


def formats_of(strings: pa.Array) -> pa.Array:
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
    """Count from 1970, given timestamps or ISO 8601 strings. A blank gets NaN."""
    if pa.types.is_timestamp(dates.type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[dates.type.unit]
        return dates.view(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / per_second
    written = Signal.of_strings(dates)
    return written.by_row(np.array([nanoseconds(text) / 1e9 for text in written.distinct]))


def _as_matrix(column: pa.Array) -> np.ndarray | None:
    """Give some evenly spaced elements of each row, if the rows have one length. Any other row is NaN."""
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
    """Take each row's own level out of its values, and out of their sizes."""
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
