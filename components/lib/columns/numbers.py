"""Parsing numbers from text, with either decimal mark, thousands separators, currencies and percentages."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import DIGIT, EXPONENT, LETTER, OTHER, POINT, Cells

DECIMAL_MARKS = (".", ",")
EXACT_IN_FLOAT64 = 2**53
_BLOCK = 1 << 14
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_INFINITIES = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")
_UNIT = "[$€£¥₹₩₽%]"
_SPACE = "[ \xa0\u202f]?"
_FORMATTED = (
    rf"(\(?)([-+−]?)({_UNIT}?){_SPACE}([-−]?)([0-9.,](?:[0-9.,'’ \xa0\u202f]*[0-9.,])?)([eE][-+]?[0-9]{{1,3}})?"
    rf"{_SPACE}({_UNIT}?)([-)]?)"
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
    """Distinct cells, parsed with one decimal mark."""

    values: np.ndarray
    """float64; NaN for a cell that is not a number."""
    is_whole: np.ndarray
    """Whether it is written as an integer."""
    large: dict[int, int] = field(default_factory=dict)
    """By index: the integers that float64 may not hold."""


@dataclass
class ParsedNumbers:
    by_mark: dict[str, Numbers]
    has_leading_zero: np.ndarray
    units: dict[int, str]
    """By index: the currency or percent sign."""

    def preferring(self, mark: str) -> Numbers:
        """Use one decimal mark, and the other for the cells that fail with it."""
        usual, other = self.by_mark[mark], self.by_mark[DECIMAL_MARKS[1 - DECIMAL_MARKS.index(mark)]]
        fails = np.isnan(usual.values)
        large = {index: number for index, number in other.large.items() if fails[index]} | usual.large
        return Numbers(
            np.where(fails, other.values, usual.values), np.where(fails, other.is_whole, usual.is_whole), large
        )


def parse_numbers(cells: Cells) -> ParsedNumbers:
    classes = cells.classes * ~cells.is_missing
    has_digits = classes & (DIGIT | LETTER) == DIGIT
    values = _plain_numbers(cells, has_digits & (classes & OTHER == 0))
    is_whole = ~np.isnan(values) & (classes & (POINT | EXPONENT) == 0)
    large = np.flatnonzero(is_whole & (np.abs(values) >= EXACT_IN_FLOAT64))
    point = Numbers(values, is_whole, dict(zip(large.tolist(), map(int, cells.strings(large)), strict=True)))
    if (classes & LETTER).any():
        infinite = np.flatnonzero(cells.is_in(_INFINITIES, any_case=True) & ~cells.is_missing)
        values[infinite] = [float(text) for text in cells.strings(infinite)]
    starts_with_zero = cells.byte_at(0) == ord("0")
    parsed = ParsedNumbers(dict.fromkeys(DECIMAL_MARKS, point), is_whole & starts_with_zero & (cells.lengths > 1), {})
    formatted = cells.matching(_FORMATTED, has_digits & np.isnan(values) & (cells.lengths < 64))
    if len(formatted) or (classes & POINT).any():
        is_grouped = (cells.byte_at(-4) == ord(".")) & (classes & EXPONENT == 0) & ~starts_with_zero
        is_grouped &= (np.abs(values) >= 1) & (np.abs(values) < 1000)
        with_comma = np.where(classes & POINT, np.nan, values)
        with_comma[is_grouped] = np.rint(values[is_grouped] * 1000)
        parsed.by_mark[","] = Numbers(with_comma, is_whole | is_grouped, dict(point.large))
    for index, text in zip(formatted.tolist(), cells.strings(formatted), strict=True):
        _parse_formatted(text, index, parsed)
    return parsed


def _plain_numbers(cells: Cells, among: np.ndarray) -> np.ndarray:
    values = np.full(len(cells), np.nan)
    try:
        if among.any():
            values[among] = (cells.text if among.all() else cells.text.filter(pa.array(among))).cast("f8").to_numpy()
    except pa.ArrowInvalid:
        plain = cells.matching(PLAIN, among)
        values[plain] = pc.ascii_ltrim(cells.text.take(plain), "+").cast("f8").to_numpy()
    # A code such as 12e4567 is not an overflowing number.
    values[np.isinf(values)] = np.nan
    return values


def _parse_formatted(text: str, index: int, parsed: ParsedNumbers) -> None:
    """Parse a number that has separators, a currency or percent sign, or accounting parentheses."""
    if (match := re.fullmatch(_FORMATTED, text)) is None:
        return
    opening, sign, prefix, inner_sign, digits, exponent, suffix, closing = match.groups("")
    if closing == "-" and not sign:
        sign, closing = closing, ""
    if opening + closing not in ("", "()") or (prefix and suffix) or bool(opening) + bool(sign) + bool(inner_sign) > 1:
        return
    for mark, numbers in parsed.by_mark.items():
        if (parts := _DIGITS[mark].fullmatch(digits)) is None or not (parts[1] or parts[3]):
            continue
        minus = "-" if opening or inner_sign or sign in ("-", "−") else ""
        number = Decimal(f"{minus}{re.sub(r'[^0-9]', '', parts[1])}.{parts[3] or ''}{exponent}")
        is_percent = "%" in (prefix, suffix)
        numbers.values[index] = float(number.scaleb(-2) if is_percent else number)
        numbers.is_whole[index] = is_whole = parts[3] is None and not exponent and not is_percent
        if is_whole and abs(number) >= EXACT_IN_FLOAT64:
            numbers.large[index] = int(number)
        if prefix or suffix:
            parsed.units[index] = prefix + suffix


def fits_float32(values: np.ndarray) -> bool:
    """Whether float32 keeps every digit of float64 values that were parsed from decimal text."""
    return all(_fits_float32(values[start : start + _BLOCK]) for start in range(0, len(values), _BLOCK))


def _fits_float32(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    inexact = (narrow != values) & ~np.isnan(values)
    values, narrow = values[inexact], narrow[inexact]
    if not len(values) or np.abs(values).max() >= 2**24:
        return not len(values)
    # Rounding to six digits, then seven and so on, finds nearly every shortest text far sooner than printing does.
    decimals = np.minimum(5 - np.floor(np.log10(np.abs(values))), 19).astype(int).clip(0)
    for _ in range(4):
        scale = _POWERS_OF_TEN[decimals]
        rounded = np.rint(narrow * scale) / scale
        is_unmatched = rounded != values
        if (rounded[is_unmatched].astype(np.float32) == narrow[is_unmatched]).any():
            break
        values, narrow, decimals = values[is_unmatched], narrow[is_unmatched], decimals[is_unmatched] + 1
        if not len(values):
            return True
    return bool((pa.array(narrow).cast(pa.string()).cast(pa.float64()).to_numpy() == values).all())
