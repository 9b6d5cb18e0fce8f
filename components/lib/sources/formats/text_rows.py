"""Where the rows of a text file begin and end, given that a quoted cell may hold line ends."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapeline.components.lib.core import limits

from .text_file import TextFile

_LF, _CR, _QUOTE = b'\n\r"'
_NONE = np.empty(0, np.int64)


class ByteRange(NamedTuple):
    """Whole rows of a file: from byte `start`, which is on line `line`, up to byte `end` or the file's end."""

    start: int
    line: int
    end: int | None = None


@dataclass
class RowBlock:
    """The complete rows at the start of some bytes."""

    data: bytes
    bounds: np.ndarray
    """Row i, with its line end, is `data[bounds[i] : bounds[i + 1]]`."""
    lines: np.ndarray
    """How many lines come before each bound."""
    quotes: np.ndarray
    """Where quoted cells open and close, in turn."""
    is_standard: bool
    """Whether every quote follows RFC 4180, so that any parser finds the same cells."""
    ends_file: bool = False

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def row(self, index: int) -> bytes:
        return self.data[self.bounds[index] : self.bounds[index + 1]].rstrip(b"\r\n")

    def count(self, character: str, *, in_quotes: bool) -> np.ndarray:
        """Count a character in each row."""
        found = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord(character))
        if not in_quotes:
            found = found[np.searchsorted(self.quotes, found) % 2 == 0]
        return np.diff(np.searchsorted(found, self.bounds))


def find_rows(data: bytes, delimiter: str | None, *, is_last: bool = True) -> RowBlock:
    """Find rows that end in LF, CRLF or CR. With no delimiter, quotes mean nothing."""
    codes = np.frombuffer(data, np.uint8)
    breaks = np.flatnonzero(codes == _LF)
    if _CR in data:
        returns = np.flatnonzero(codes[:-1] == _CR)
        if len(alone := returns[codes[returns + 1] != _LF]):
            breaks = np.union1d(breaks, alone)
    quotes, is_standard = _quotes(data, delimiter, is_last) if delimiter and _QUOTE in data else (_NONE, True)
    outside = np.flatnonzero(np.searchsorted(quotes, breaks) % 2 == 0)
    bounds, lines = np.append(0, breaks[outside] + 1), np.append(0, outside + 1)
    if is_last and bounds[-1] < len(data):
        bounds, lines = np.append(bounds, len(data)), np.append(lines, len(breaks) + 1)
    return RowBlock(data[: bounds[-1]], bounds, lines, quotes, is_standard)


def _quotes(data: bytes, delimiter: str, is_last: bool) -> tuple[np.ndarray, bool]:
    padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(padded == _QUOTE) - 1
    is_edge = np.zeros(256, bool)
    is_edge[[_LF, _CR, _QUOTE, ord(delimiter)]] = True
    is_closed = len(quotes) % 2 == 0 or not is_last
    if is_closed and is_edge[padded[quotes[::2]]].all() and is_edge[padded[quotes[1::2] + 2]].all():
        return quotes, True
    cell = _quoted_cell(delimiter) + ("" if is_last else r'| *"(?:[^"]++|""|(?<=\\)")*+\Z')
    pattern = rf"(?<![^\r\n{re.escape(delimiter)}])(?:{cell})"
    edges = [edge for match in re.finditer(pattern.encode(), data) for edge in (match.start(), match.end() - 0.5)]
    return np.array(edges), False


@functools.cache
def _quoted_cell(delimiter: str) -> str:
    """Match a cell in quotes, whose own quotes are doubled or else follow a backslash."""
    gap = "" if delimiter == " " else " *+"
    end = rf'"{gap}(?![^\r\n{re.escape(delimiter)}])'
    return rf'{gap}"((?:[^"]++|"")*+){end}|{gap}"((?:[^"\\]++|\\[\s\S])*+){end}'


def split_cells(row: str, delimiter: str) -> tuple[list[str], bool]:
    """Split a row into cells, and say whether its quotes all close. A quote inside an unquoted cell is text.

    This must agree with `find_rows` on what a quoted cell is. Python's `csv` does not: it drops the quotes of
    `"Hi" she said`, and takes doubled or escaped quotes but not whichever a cell has.
    """
    if '"' not in row:
        return row.split(delimiter), True
    quoted = re.compile(_quoted_cell(delimiter))
    cells, position, is_closed = [], 0, True
    while position <= len(row):
        if match := quoted.match(row, position):
            doubled, escaped = match.groups()
            cells.append(doubled.replace('""', '"') if escaped is None else re.sub(r'\\(["\\])', r"\1", escaped))
            position = match.end() + 1
        else:
            end = row.find(delimiter, position)
            cell = row[position:] if end < 0 else row[position:end]
            # Programs that write tabs seldom quote, so there a leading quote is part of the text.
            is_closed &= delimiter == "\t" or not (cell.lstrip().startswith('"') and cell.count('"') == 1)
            cells.append(cell)
            position += len(cell) + 1
    return cells, is_closed


def blocks(
    text: TextFile, byte_range: ByteRange, delimiter: str | None, size: int
) -> Iterator[tuple[ByteRange, RowBlock]]:
    """Read a range as blocks of whole rows, each of about `size` bytes."""
    start, line, end = byte_range
    chunks = text.chunks(start)
    data, wanted = b"", size
    while True:
        gathered, length = [data], len(data)
        while length <= wanted and (end is None or start + length < end) and (chunk := next(chunks, b"")):
            gathered.append(chunk)
            length += len(chunk)
        data = b"".join(gathered)[: None if end is None else end - start]
        if not data:
            return
        is_last = len(data) <= wanted or end is not None
        rows = find_rows(data if is_last else data[:wanted], delimiter, is_last=is_last)
        if not len(rows):
            if wanted > limits.MAX_CELL_BYTES:
                raise limits.row_too_large(f"{text.file}, line {line:,}")
            wanted = min(wanted * 2, limits.MAX_CELL_BYTES + 1)
            continue
        taken = len(rows.data)
        rows.ends_file = is_last and (end is None or end == text.file.size())
        yield ByteRange(start, line, start + taken), rows
        data, start, line, wanted = data[taken:], start + taken, line + int(rows.lines[-1]), size


def rows_with_stray_quotes(rows: RowBlock, delimiter: str, width: int) -> np.ndarray:
    """Find the rows whose quotes were probably meant as text, but pair up across lines and so swallow other rows.

    Such a row has several lines, of which the first, the last and most others have a whole row's cells.
    """
    if not len(rows.quotes) or not (np.diff(rows.lines) > 1).any():
        return np.empty(0, np.int64)
    is_whole = find_rows(rows.data, None).count(delimiter, in_quotes=True) == width - 1
    starts, ends = rows.lines[:-1], np.minimum(rows.lines[1:], len(is_whole))
    whole_lines = np.add.reduceat(is_whole.astype(np.int64), starts)
    lines = ends - starts
    return np.flatnonzero((lines > 1) & is_whole[starts] & is_whole[ends - 1] & (2 * whole_lines > lines))


def quotes_are_text(head: bytes, delimiter: str, width: int) -> bool:
    """Whether the start of a file has stray quotes, and is a regular table if quotes mean nothing."""
    lines = find_rows(head, None, is_last=False)
    is_filled = np.diff(lines.bounds) > len(b"\r\n")
    is_regular = (lines.count(delimiter, in_quotes=True)[is_filled] == width - 1).all()
    return bool(is_regular and len(rows_with_stray_quotes(find_rows(head, delimiter), delimiter, width)))


def byte_ranges(text: TextFile, whole: ByteRange, delimiter: str | None, size: int) -> list[ByteRange]:
    """Cut a file between rows. One that is compressed or transcoded can only be read from its start."""
    if not text.is_seekable or text.file.size() <= size:
        return [whole]
    return [byte_range for byte_range, _ in blocks(text, whole, delimiter, size)] or [whole]
