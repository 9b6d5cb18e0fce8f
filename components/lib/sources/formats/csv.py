"""CSV and TSV. Arrow parses the regular rows, and Python the irregular ones."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.wording import counted, shorten
from shapeline.components.lib.sources.batch import BATCH_BYTES, BadRow, Batch
from shapeline.components.lib.sources.options import DataOptions

from .base import DataFile, FileFormat, FileReader
from .header import (
    CODE_FENCE,
    SKIPPED_ROWS_NOTE,
    TOP_ROWS,
    Header,
    TopRows,
    header_index,
    read_header,
    text_batch,
    used_width,
    without_total,
    wrong_field_count,
)
from .names_or_values import is_number
from .text_file import TextFile, is_utf8
from .text_rows import (
    ByteRange,
    RowBlock,
    blocks,
    byte_ranges,
    find_rows,
    quotes_are_text,
    rows_with_stray_quotes,
    split_cells,
)

BLOCK_BYTES = 8 << 20
_SAMPLE_BYTES = 256 << 10
_DELIMITERS = "\t;|,"
_NO_DELIMITER = "\x1f"
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)
_STRAY_QUOTES_NOTE = (
    "a quoted cell spans lines that each look like a row, and was read as one cell; "
    "if they are rows, set data.quoted: false."
)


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

    def distrusts_quotes(self, options: DataOptions) -> bool:
        """Programs that write tabs seldom quote."""
        return options.quoted is None and self.delimiter == "\t"


@dataclass
class _IrregularRows:
    parsed: dict[int, list[str]] = field(default_factory=dict)
    """The cells of those that can be read, by line."""
    bad: list[BadRow] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class CsvReader(FileReader):
    text: TextFile
    dialect: Dialect
    header: Header
    body: ByteRange
    width: int
    """The cells in a usual row: more than there are names if lines end in delimiters."""
    block_bytes: int

    def spans(self) -> list[ByteRange]:
        return byte_ranges(self.text, self.body, self.dialect.quoting, self.block_bytes)

    def read(self, span: ByteRange | None) -> Iterator[Batch]:
        for byte_range, rows in blocks(self.text, span or self.body, self.dialect.quoting, self.block_bytes):
            batch = self._parse(rows, byte_range.line)
            yield without_total(batch, "line") if rows.ends_file and not self.options.keep_all_rows else batch

    def _parse(self, rows: RowBlock, first_line: int) -> Batch:
        lines = first_line + rows.lines[:-1]
        stray = np.empty(0, np.int64)
        if self.options.quoted is None:
            stray = rows_with_stray_quotes(rows, self.dialect.delimiter, self.width)
        refused = stray if self.dialect.distrusts_quotes(self.options) else stray[:0]
        cells, kept_lines, irregular = self._cells(rows, lines, refused)
        batch = text_batch(self.header, cells, kept_lines, keep_all_rows=self.options.keep_all_rows)
        column = self.header.names[0]
        batch.bad_rows = irregular.bad + [_stray_quote(int(lines[index]), rows.row(index), column) for index in refused]
        batch.skipped = dict(irregular.skipped + Counter(batch.skipped))
        if "empty row" in irregular.skipped:
            batch.notes.append(SKIPPED_ROWS_NOTE)
        if len(stray) > len(refused):
            batch.notes.append(_STRAY_QUOTES_NOTE)
        return batch

    def _cells(
        self, rows: RowBlock, lines: np.ndarray, refused: np.ndarray
    ) -> tuple[list[pa.DictionaryArray], np.ndarray, _IrregularRows]:
        """Give the columns of the rows that can be read, their lines, and what became of the irregular rows."""
        is_decodable = rows.data.isascii() or is_utf8(rows.data)
        has_trailing_delimiters = self.width > len(self.header.names)
        if is_decodable and rows.is_standard and not has_trailing_delimiters and not len(refused):
            try:
                cells = self._arrow_cells(rows.data)
                if len(cells[0]) == len(rows):
                    return cells, lines, _IrregularRows()
            except pa.ArrowInvalid:
                pass
        is_regular = self._regular_rows(rows)
        if not is_decodable:
            is_regular &= [is_utf8(rows.row(index)) for index in range(len(rows))]
        is_regular[refused] = False
        kept_bytes = np.frombuffer(rows.data, np.uint8)[np.repeat(is_regular, np.diff(rows.bounds))]
        cells = self._arrow_cells(kept_bytes.tobytes())
        irregular = self._irregular_rows(rows, np.setdiff1d(np.flatnonzero(~is_regular), refused), lines)
        lines = np.append(lines[is_regular], np.array(list(irregular.parsed), np.int64))
        if irregular.parsed:
            order = np.argsort(lines)
            pairs = zip(cells, zip(*irregular.parsed.values(), strict=True), strict=True)
            joined = (pa.concat_arrays([old.dictionary_decode(), pa.array(new, pa.string())]) for old, new in pairs)
            cells, lines = [column.take(order).dictionary_encode() for column in joined], lines[order]
        return cells, lines, irregular

    def _regular_rows(self, rows: RowBlock) -> np.ndarray:
        """Mark the rows that Arrow reads correctly."""
        codes = np.frombuffer(rows.data, np.uint8)
        starts, ends = rows.bounds[:-1], rows.bounds[1:]
        for line_end in b"\n\r":
            ends = ends - ((codes[ends - 1] == line_end) & (ends > starts))
        is_regular = (rows.count(self.dialect.delimiter, in_quotes=False) == self.width - 1) & (ends > starts)
        for spare in range(1, self.width - len(self.header.names) + 1):
            is_regular &= codes[np.maximum(ends - spare, 0)] == ord(self.dialect.delimiter)
        if not rows.is_standard:
            is_regular &= rows.count('"', in_quotes=True) == 0
        return is_regular

    def _irregular_rows(self, rows: RowBlock, indices: np.ndarray, lines: np.ndarray) -> _IrregularRows:
        irregular, width = _IrregularRows(), len(self.header.names)
        end_of_text = len(rows.data.rstrip()) if rows.ends_file else len(rows.data)
        for index in indices:
            line, content = int(lines[index]), rows.row(index)
            if not is_utf8(content):
                irregular.bad.append(self.text.undecodable_row(line, content, self.header.names[0]))
                continue
            text = content.decode()
            cells, is_closed = self.dialect.split(text)
            if not used_width(cells):
                # A blank line is how a spreadsheet saves a missing value in a lone column.
                is_row = len(cells) > 1 or '"' in text or (width == 1 and rows.bounds[index] < end_of_text)
                if is_row and self.options.keep_all_rows:
                    irregular.parsed[line] = [""] * width
                else:
                    irregular.skipped["empty row" if is_row else "blank line"] += 1
            elif width > 1 and CODE_FENCE.fullmatch(text):
                irregular.skipped["Markdown fence"] += 1
            elif not is_closed:
                irregular.bad.append(_open_quote(line, text, self.header.names[0]))
            elif used_width(cells) <= width <= len(cells):
                irregular.parsed[line] = cells[:width]
            else:
                irregular.bad.append(wrong_field_count(self.header, line, cells, self.dialect.delimiter))
        return irregular

    def _arrow_cells(self, data: bytes) -> list[pa.DictionaryArray]:
        names = [str(number) for number in range(self.width)]
        wanted = names[: len(self.header.names)]
        if not data.strip(b"\r\n"):
            return [pa.array([], pa.string()).dictionary_encode() for _ in wanted]
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char='"' if self.dialect.is_quoted else False,
                newlines_in_values=True,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
                include_columns=wanted,
                check_utf8=False,
            ),
        )
        return list(map(arrow.whole, table.columns))


def _open_quote(line: int, text: str, column: str) -> BadRow:
    return BadRow(
        row=line,
        reason="unclosed_quote",
        problem="has a quote that is never closed",
        expected="a closing quote at the end of the cell",
        found=repr(shorten(text)),
        fix="close the quote, and write a quote inside a quoted cell twice; if quotes are text, set data.quoted: false",
        values={column: text},
    )


def _stray_quote(line: int, content: bytes, column: str) -> BadRow:
    text, lines = content.decode(errors="replace"), len(content.splitlines())
    return BadRow(
        row=line,
        reason="stray_quote",
        problem="has a quoted cell whose lines each look like a row",
        expected="one row on each line, or line ends inside quotes",
        found=f"{counted(lines, 'line')} ({shorten(text)!r})",
        fix="set data.quoted: false if the quotes are text, or data.quoted: true if they enclose the cell",
        values={column: text},
    )


def _open(file: DataFile) -> CsvReader:
    """Detect the delimiter, the quoting and the header from the first rows."""
    text, options = file.text, file.options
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

    if dialect.distrusts_quotes(options) and quotes_are_text(head[body.start :], "\t", len(top_rows[above - 1][1])):
        dialect = replace(dialect, is_quoted=False)
        notes.append(
            "quotes were read as text, since each line is a whole row; data.quoted: true lets a cell span lines."
        )
        top_rows = _top_rows(text, top, dialect, options)[1]
    lengths = [len(cells) for _, cells in top_rows[above:]]
    width = max(len(header.names), max(set(lengths), key=lengths.count, default=0))
    if width > len(header.names) and any(used_width(cells) < len(cells) for _, cells in top_rows[above:]):
        notes.append("the separators at the ends of lines were skipped.")
    partition = file.partition(
        unit="line",
        notes=tuple(notes),
        decimal="." if dialect.delimiter == "," else None,
        may_group_with_points=dialect.delimiter == ";",
    )
    # Each column of a block has a fixed cost, which a wide file must spread over more rows.
    block_bytes = min(BATCH_BYTES, BLOCK_BYTES * max(1, width // 50))
    return CsvReader(partition, file.location, options, text, dialect, header, body, width, block_bytes)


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


FORMAT = FileFormat("CSV", ("csv", "tsv", "tab"), matches=lambda file: file.is_text, open=_open)
