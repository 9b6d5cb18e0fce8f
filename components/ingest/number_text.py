"""Numbers as people write them, and the narrowest type that keeps their digits."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pyarrow as pa

from .cells import DIGIT, EXPONENT, LETTER, POINT, SIGN, Cells

MARKS = (".", ",")
EXACT_IN_FLOAT64 = 2**53
_PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_INFINITIES = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")
_UNIT = "[$€£¥₹₩₽%]"
_SPACE = "[ \xa0\u202f]?"
_DRESSED = (
    rf"(\(?)([-+−]?)({_UNIT}?){_SPACE}([-−]?)([0-9.,](?:[0-9.,'’ \xa0\u202f]*[0-9.,])?)([eE][-+]?[0-9]{{1,3}})?"
    rf"{_SPACE}({_UNIT}?)(\)?)"
).replace(r"\xa0\u202f", "\xa0\u202f")
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}'’ \xa0\u202f])\d{{3}}(?:\2\d{{3}})*|[1-9]\d?(?:{other}\d\d)+{other}\d{{3}})"
        rf"(?:{mark if mark == ',' else re.escape(mark)}(\d*))?"
    )
    for mark, other in ((".", ","), (",", r"\."))
}


@dataclass
class Numbers:
    """Distinct cells, as they read with one decimal mark."""

    values: np.ndarray
    """float64; NaN for a cell that is not a number."""
    is_whole: np.ndarray
    """Whether it is written as an integer."""
    large: dict[int, int] = field(default_factory=dict)
    """By index: the integers that float64 may not hold."""


@dataclass
class NumberReadings:
    by_mark: dict[str, Numbers]
    is_zero_led: np.ndarray
    units: set[str]
    """The signs of currency and per cent that were seen."""


def read_numbers(cells: Cells) -> NumberReadings:
    classes = np.where(cells.is_gap, 0, cells.classes)
    has_digits = (classes & DIGIT > 0) & (classes & LETTER == 0)
    is_plain = has_digits & (classes | DIGIT | POINT | SIGN | EXPONENT == DIGIT | POINT | SIGN | EXPONENT)
    values = np.full(len(cells), np.nan)
    try:
        plain = np.flatnonzero(is_plain)
        values[plain] = cells.text.take(plain).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        plain = cells.matching(_PLAIN, is_plain)
        values[plain] = cells.text.take(plain).cast(pa.float64()).to_numpy()
    is_whole = ~np.isnan(values) & (classes & (POINT | EXPONENT) == 0)
    # A code such as 12e4567 is not an overflowing number.
    values[np.isinf(values)] = np.nan
    is_whole &= ~np.isnan(values)
    if (classes & LETTER > 0).any():
        infinite = np.flatnonzero(cells.is_in(_INFINITIES, any_case=True) & ~cells.is_gap)
        values[infinite] = [float(text) for text in cells.strings(infinite)]
    large = np.flatnonzero(is_whole & (np.abs(values) >= EXACT_IN_FLOAT64))
    point = Numbers(values, is_whole, dict(zip(large.tolist(), map(int, cells.strings(large)), strict=True)))
    comma = Numbers(np.where(classes & POINT > 0, np.nan, values), is_whole.copy(), dict(point.large))

    may_be_thousands = (cells.byte_at(-4) == ord(".")) & (classes & EXPONENT == 0) & (np.abs(values) >= 1)
    may_be_thousands &= (np.abs(values) < 1000) & (cells.byte_at(0) != ord("0"))
    comma.values[may_be_thousands] = np.round(values[may_be_thousands] * 1000)
    comma.is_whole |= may_be_thousands

    readings = NumberReadings(
        {".": point, ",": comma}, is_whole & (cells.byte_at(0) == 48) & (cells.lengths > 1), set()
    )
    dressed = cells.matching(_DRESSED, has_digits & np.isnan(values) & (cells.lengths < 64) & (cells.counts > 0))
    for index, text in zip(dressed.tolist(), cells.strings(dressed), strict=True):
        _read_dressed(text, index, readings)
    return readings


def _read_dressed(text: str, index: int, readings: NumberReadings) -> None:
    """Read a number with separators, a currency, a per cent sign, or an accountant's brackets."""
    if (match := re.fullmatch(_DRESSED, text)) is None:
        return
    opening, sign, prefix, inner_sign, digits, exponent, suffix, closing = match.groups("")
    if bool(opening) != bool(closing) or (prefix and suffix) or bool(opening) + bool(sign) + bool(inner_sign) > 1:
        return
    for mark, numbers in readings.by_mark.items():
        if (parts := _DIGITS[mark].fullmatch(digits)) is None or not (parts[1] or parts[3]):
            continue
        minus = "-" if opening or inner_sign or sign in ("-", "−") else ""
        number = Decimal(f"{minus}{re.sub(r'[^0-9]', '', parts[1])}.{parts[3] or ''}{exponent}")
        is_share = "%" in (prefix, suffix)
        numbers.values[index] = float(number.scaleb(-2) if is_share else number)
        numbers.is_whole[index] = is_whole = parts[3] is None and not exponent and not is_share
        if is_whole and abs(number) >= EXACT_IN_FLOAT64:
            numbers.large[index] = int(number)
        readings.units.update(prefix + suffix)


def fit_float32(values: np.ndarray) -> bool:
    """Tell whether float32 gives back every digit of some float64 values that were written in decimal."""
    # Most columns that fail do so within their first values.
    return all(map(_fit_float32, np.split(values, [256, *range(1 << 16, len(values), 1 << 16)])))


def _fit_float32(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    inexact = (narrow != values) & ~np.isnan(values)
    values, narrow = values[inexact], narrow[inexact]
    sizes = np.abs(values)
    if not len(values) or sizes.max() >= 2**24:
        return not len(values)
    # float32 keeps any six digits. Only longer numbers need the slow trip through their shortest text.
    scale = 10.0 ** np.minimum(5 - np.floor(np.log10(sizes)), 22)
    is_long = np.rint(values * scale) / scale != values
    printed = pa.array(narrow[is_long]).cast(pa.string()).cast(pa.float64()).to_numpy()
    return bool((printed == values[is_long]).all())
