"""CSV and TSV. Arrow parses the regular rows, and Python the irregular ones."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shapeline.components.lib.core.wording import counted, shorten
from shapeline.components.lib.sources.batch import BATCH_BYTES, BadRow, Batch

from .base import DataFile, FileFormat, Reader
from .csv_layout import CsvLayout, detect_layout, distrusts_quotes
from .header import CODE_FENCE, SKIPPED_ROWS_NOTE, text_batch, used_width, without_total, wrong_field_count
from .text_file import TextFile, is_utf8
from .text_rows import ByteRange, RowBlock, blocks, byte_ranges, rows_with_stray_quotes

BLOCK_BYTES = 8 << 20
_STRAY_QUOTES_NOTE = (
    "a quoted cell spans lines that each look like a row, and was read as one cell; "
    "if they are rows, set data.quoted: false."
)


@dataclass
class _IrregularRows:
    parsed: dict[int, list[str]] = field(default_factory=dict)
    """The cells of those that can be read, by line."""
    bad: list[BadRow] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class CsvReader(Reader):
    text: TextFile
    layout: CsvLayout
    block_bytes: int

    def spans(self) -> list[ByteRange]:
        return byte_ranges(self.text, self.layout.body, self.layout.quoting, self.block_bytes)

    def read(self, span: ByteRange | None) -> Iterator[Batch]:
        for byte_range, rows in blocks(self.text, span or self.layout.body, self.layout.quoting, self.block_bytes):
            batch = self._parse(rows, byte_range.line)
            yield without_total(batch, "line") if rows.ends_file and not self.options.keep_all_rows else batch

    def _parse(self, rows: RowBlock, first_line: int) -> Batch:
        layout, lines = self.layout, first_line + rows.lines[:-1]
        stray = np.empty(0, np.int64)
        if self.options.quoted is None:
            stray = rows_with_stray_quotes(rows, layout.delimiter, layout.width)
        refused = stray if distrusts_quotes(layout, self.options) else stray[:0]
        cells, kept_lines, irregular = self._cells(rows, lines, refused)
        batch = text_batch(layout.header, cells, kept_lines, keep_all_rows=self.options.keep_all_rows)
        column = layout.header.names[0]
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
        has_trailing_delimiters = self.layout.width > len(self.layout.header.names)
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
        is_regular = (rows.count(self.layout.delimiter, in_quotes=False) == self.layout.width - 1) & (ends > starts)
        for spare in range(1, self.layout.width - len(self.layout.header.names) + 1):
            is_regular &= codes[np.maximum(ends - spare, 0)] == ord(self.layout.delimiter)
        if not rows.is_standard:
            is_regular &= rows.count('"', in_quotes=True) == 0
        return is_regular

    def _irregular_rows(self, rows: RowBlock, indices: np.ndarray, lines: np.ndarray) -> _IrregularRows:
        irregular, width = _IrregularRows(), len(self.layout.header.names)
        end_of_text = len(rows.data.rstrip()) if rows.ends_file else len(rows.data)
        for index in indices:
            line, content = int(lines[index]), rows.row(index)
            if not is_utf8(content):
                irregular.bad.append(self.text.undecodable_row(line, content, self.layout.header.names[0]))
                continue
            text = content.decode()
            cells, is_closed = self.layout.split(text)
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
                irregular.bad.append(_open_quote(line, text, self.layout.header.names[0]))
            elif used_width(cells) <= width <= len(cells):
                irregular.parsed[line] = cells[:width]
            else:
                irregular.bad.append(wrong_field_count(self.layout.header, line, cells, self.layout.delimiter))
        return irregular

    def _arrow_cells(self, data: bytes) -> list[pa.DictionaryArray]:
        names = [str(number) for number in range(self.layout.width)]
        wanted = names[: len(self.layout.header.names)]
        if not data.strip(b"\r\n"):
            return [pa.array([], pa.string()).dictionary_encode() for _ in wanted]
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.layout.delimiter,
                quote_char='"' if self.layout.is_quoted else False,
                newlines_in_values=True,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
                include_columns=wanted,
                check_utf8=False,
            ),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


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
    layout = detect_layout(file.text, file.options)
    partition = file.partition(unit="line", notes=layout.notes, decimal="." if layout.delimiter == "," else None)
    # Each column of a block has a fixed cost, which a wide file must spread over more rows.
    block_bytes = min(BATCH_BYTES, BLOCK_BYTES * max(1, layout.width // 50))
    return CsvReader(partition, file.location, file.options, file.text, layout, block_bytes)


FORMAT = FileFormat("CSV", ("csv", "tsv", "tab"), matches=lambda file: file.is_text, open=_open)
