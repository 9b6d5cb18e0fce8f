"""Text for people to read: counts, lists, durations and tables, with users' values made safe to show or to open."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from typing import IO

from rich.cells import cell_len

_VALUES_LISTED = 8
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA_STARTS = ("=", "+", "-", "@")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)

_OTHER_SEPARATORS = {",": re.compile(r"[;\t\r]"), "\t": re.compile(r"[;,\r]")}


def counted(count: int, noun: str, plural: str = "") -> str:
    """Write "1 row" or "2,145 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """Format a fraction as a percentage, never rounding it to 0% or 100%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1 - 1e-12:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.9995 else f"{share:.0%}"


def shorten(text: str, length: int = 60) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def quoted(value: object) -> str:
    """Show a user's value in a message: escaped, and cut if it is long."""
    return shorten(repr(value), 80)


def listed(values: Sequence[object]) -> str:
    """Write "'a', 'b' and 'c'". A long list ends in "and 12 more"."""
    words = [quoted(value) for value in values[:_VALUES_LISTED]]
    if len(values) > _VALUES_LISTED:
        words.append(f"{len(values) - _VALUES_LISTED:,} more")
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def printable(text: str) -> str:
    """Spell out the control characters in users' words, which a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def safe_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. `-1.5` stays a number."""
    could_run = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if could_run and not _PLAIN_NUMBER.fullmatch(text) else text


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay cells out in columns, one line per row. Wide characters count as two."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = [[cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells]
    return ["  ".join(row).rstrip() for row in padded]


class SpreadsheetWriter:
    def __init__(self, stream: IO[bytes], line_end: str = "\n", delimiter: str = ",") -> None:
        text = codecs.getwriter("utf-8")(stream, "backslashreplace")
        self._plain = csv.writer(text, delimiter=delimiter, lineterminator=line_end)
        self._quoting = csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=csv.QUOTE_NONNUMERIC)
        self._other_separators = _OTHER_SEPARATORS[delimiter]

    def write_row(self, values: Iterable[object]) -> None:
        cells = [safe_cell(value) if isinstance(value, str) else value for value in values]
        # A spreadsheet may split at these too, and would find a formula in `x;=2+2`.
        could_split = any(self._other_separators.search(cell) for cell in cells if isinstance(cell, str))
        (self._quoting if could_split else self._plain).writerow(cells)
