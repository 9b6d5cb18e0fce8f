"""Whether a row of text cells holds the columns' names or their values, to judge by the rows below it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from shapeline.components.lib.columns.cells import MARKERS, NUMBER_MARKERS

MISSING = {"", *MARKERS, *NUMBER_MARKERS}
_NUMBER = re.compile(r"\s*[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?\s*")
_DIGIT = re.compile(r"\d")
_FIRST_OF_SERIES = re.compile(r"[A-Za-z_]+1")
_FEWEST_VALUES = 3
_MOST_COLUMNS = 200

Rows = Sequence[Sequence[str]]


class _Sign(Enum):
    """What one cell suggests."""

    NAME_ABOVE_NUMBERS = auto()
    NAME = auto()
    VALUE = auto()


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def holds_values(cells: Sequence[str], below: Rows) -> bool:
    """Whether a row is data. One word above a column of numbers or dates shows that it is not."""
    numbers = [_number(cell) for cell in cells if is_number(cell)]
    are_headings = _are_headings(numbers)
    signs = Counter(_signs(cells, below, numbers_are_names=are_headings))
    if signs[_Sign.NAME_ABOVE_NUMBERS] or _are_numbered(cells):
        return False
    is_mostly_numbers = 2 * len(numbers) >= sum(bool(cell.strip()) for cell in cells)
    return (is_mostly_numbers and not are_headings and _are_measured(numbers)) or signs[_Sign.VALUE] > signs[_Sign.NAME]


def holds_names(cells: Sequence[str], below: Rows) -> bool:
    """Whether a row is clearly a header."""
    signs = Counter(_signs(cells, below, numbers_are_names=False))
    is_in_words = not any(is_number(cell) or cell.strip() in MISSING for cell in cells[1:] if cell)
    return is_in_words and not signs[_Sign.VALUE] and bool(signs[_Sign.NAME_ABOVE_NUMBERS] or signs[_Sign.NAME] > 1)


def _are_measured(numbers: Sequence[float]) -> bool:
    are_rising = all(before < after for before, after in itertools.pairwise(numbers))
    return not are_rising or not all(number.is_integer() for number in numbers)


def _are_numbered(cells: Sequence[str]) -> bool:
    """Whether a row has a series such as `dx1`, `dx2`, which looks like the codes below it."""
    return any(_FIRST_OF_SERIES.fullmatch(one) and two == f"{one[:-1]}2" for one, two in itertools.pairwise(cells))


def _are_headings(numbers: Sequence[float]) -> bool:
    """Whether numbers are a series that heads columns, up or down: years, even steps, or many, as wavelengths are."""
    steps = {after - before for before, after in itertools.pairwise(numbers)}
    if not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
        return False
    if not all(number.is_integer() for number in numbers):
        return len(numbers) >= 8
    is_even = len(steps) == 1 and (len(numbers) > 2 or steps == {1})
    are_years = len(numbers) > 1 and all(1900 <= number <= 2100 for number in numbers)
    return is_even or are_years or len(numbers) >= 8 or numbers == [0]


def _signs(cells: Sequence[str], below: Rows, *, numbers_are_names: bool) -> Iterator[_Sign]:
    # A header may be repeated, where files were joined.
    rows = [row for row in below if len(row) == len(cells) and row != cells]
    for place, cell in enumerate(cells[:_MOST_COLUMNS]):
        values = [value for row in rows if (value := row[place].strip()) not in MISSING]
        if (cell := cell.strip()) in MISSING or len(values) < _FEWEST_VALUES:
            continue
        if is_number(cell) and numbers_are_names:
            yield _Sign.NAME
        elif sign := _sign(cell, values):
            yield sign


def _sign(cell: str, values: Sequence[str]) -> _Sign | None:
    if sum(_DIGIT.search(value) is not None for value in values) >= 0.8 * len(values):
        return _sign_above_digits(cell, values)
    if cell in values:
        return _Sign.VALUE
    are_categories = 2 * len(set(values)) <= len(values)
    differs_in_case = cell.islower() and not any(map(str.islower, values))
    return _Sign.NAME if are_categories or differs_in_case or len(cell) < min(map(len, values)) else None


def _sign_above_digits(cell: str, values: Sequence[str]) -> _Sign | None:
    """Judge a cell above numbers, dates or codes."""
    if not _DIGIT.search(cell):
        return _Sign.VALUE if cell in values else _Sign.NAME_ABOVE_NUMBERS
    if is_number(cell) and (numbers := [_number(value) for value in values if is_number(value)]):
        spread = max(numbers) - min(numbers)
        return _Sign.VALUE if min(numbers) - spread <= _number(cell) <= max(numbers) + spread else _Sign.NAME
    if _pattern(cell) in map(_pattern, values):
        return _Sign.VALUE
    return _Sign.NAME_ABOVE_NUMBERS if all(map(is_number, values)) else None


def _pattern(cell: str) -> str:
    """Give `a9` for `A14`, and `9-9-9` for a date."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))
