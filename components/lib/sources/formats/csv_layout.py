"""Detecting a CSV file's layout from its first rows: the delimiter, the quoting and the header."""

import codecs
import re
from dataclasses import dataclass, replace

import numpy as np

from shapeline.components.lib.sources.options import DataOptions

from .header import TOP_ROWS, Header, TopRows, header_index, is_number, read_header, used_width
from .text_file import TextFile, is_utf8
from .text_rows import ByteRange, RowBlock, blocks, find_rows, quotes_are_text, split_cells

_SAMPLE_BYTES = 256 << 10
_DELIMITERS = "\t;|,"
_NO_DELIMITER = "\x1f"
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    is_quoted: bool

    @property
    def quoting(self) -> str | None:
        """The delimiter as `find_rows` takes it: None if quotes mean nothing."""
        return self.delimiter if self.is_quoted else None

    def split(self, row: str) -> tuple[list[str], bool]:
        """Give a row's cells, and whether its quotes all close."""
        return split_cells(row, self.delimiter) if self.is_quoted else (row.split(self.delimiter), True)


@dataclass(frozen=True)
class CsvLayout(Dialect):
    header: Header
    body: ByteRange
    width: int
    """The cells in a usual row: more than there are names if lines end in delimiters."""
    notes: tuple[str, ...]


def detect_layout(text: TextFile, options: DataOptions) -> CsvLayout:
    head, delimiter, notes = text.head(), options.delimiter, []
    top = ByteRange(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0, 1)
    if sep_line := _SEP_LINE.match(head, top.start):
        delimiter, top = delimiter or sep_line[1].decode(), ByteRange(sep_line.end(), 2)
        notes.append("the `sep=` line was taken as the separator, and skipped.")
    dialect = Dialect(delimiter or _likeliest_delimiter(text, head, top, options), options.quoted is not False)

    rows, top_rows = _top_rows(text, top, dialect, options)
    header = read_header(top_rows, options, str(text.file), "line")
    notes += [*header.notes, *text.notes]
    above = header.rows_above_data
    if options.columns is None and not is_utf8(rows.row(above - 1)):
        raise text.undecodable_file(top_rows[above - 1][0])
    body = ByteRange(top.start + int(rows.bounds[above]), top.line + int(rows.lines[above]))

    if distrusts_quotes(dialect, options) and quotes_are_text(head[body.start :], "\t", len(top_rows[above - 1][1])):
        dialect = replace(dialect, is_quoted=False)
        notes.append(
            "quotes were read as text, since each line is a whole row; data.quoted: true lets a cell span lines."
        )
        top_rows = _top_rows(text, top, dialect, options)[1]
    lengths = [len(cells) for _, cells in top_rows[above:]]
    width = max(len(header.names), max(set(lengths), key=lengths.count, default=0))
    if width > len(header.names) and any(used_width(cells) < len(cells) for _, cells in top_rows[above:]):
        notes.append("the separators at the ends of lines were skipped.")
    return CsvLayout(dialect.delimiter, dialect.is_quoted, header, body, width, tuple(notes))


def distrusts_quotes(dialect: Dialect, options: DataOptions) -> bool:
    """Programs that write tabs seldom quote."""
    return options.quoted is None and dialect.delimiter == "\t"


def _top_rows(text: TextFile, top: ByteRange, dialect: Dialect, options: DataOptions) -> tuple[RowBlock, TopRows]:
    data, count = b"", 0
    for _, block in blocks(text, top, dialect.quoting, _SAMPLE_BYTES):
        data, count = data + block.data, count + len(block)
        if count >= 5 + (options.header or 0):
            break
    rows = find_rows(data, dialect.quoting)
    return rows, [
        (top.line + int(rows.lines[index]), dialect.split(rows.row(index).decode(errors="replace"))[0])
        for index in range(min(len(rows), TOP_ROWS + (options.header or 0)))
    ]


def _likeliest_delimiter(text: TextFile, head: bytes, top: ByteRange, options: DataOptions) -> str:
    scores = {}
    for delimiter in _DELIMITERS:
        if delimiter.encode() in head[:_SAMPLE_BYTES]:
            _, top_rows = _top_rows(text, top, Dialect(delimiter, options.quoted is not False), options)
            if (score := _table_score(top_rows)) is not None:
                scores[delimiter] = score
    return max(scores, key=scores.__getitem__, default=_NO_DELIMITER)


def _table_score(top_rows: TopRows) -> float | None:
    """Rate how much rows look like a table when split at some delimiter; None if they are a single column."""
    index = header_index(top_rows)
    rows = [cells for _, cells in top_rows[index:] if used_width(cells)]
    titles = sum(bool(used_width(cells)) for _, cells in top_rows[:index])
    if not rows or len(rows[0]) < 2 or (titles and len(rows[0]) == 2 and all(map(is_number, rows[0]))):
        return None
    width = used_width(rows[0])
    even = np.mean([used_width(cells) <= width <= len(cells) or len(cells) == len(rows[0]) for cells in rows])
    numeric = np.mean([is_number(cell) for cells in rows[-5:] for cell in cells[:50]])
    # A wrong delimiter leaves the header whole, so that it passes for a title and the first row for the header.
    is_headless = titles > 0 and any(map(is_number, rows[0]))
    return float(even + numeric / 2 - titles / 10 - is_headless / 2)
