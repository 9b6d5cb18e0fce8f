"""One sheet of a workbook (.xlsx, .xlsm, .xlsb, .xls or .ods), read as the cells that a CSV of it would hold."""

import datetime
import itertools
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from shapeline.components.lib.columns.cells import cell_text
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError, SpecError, suggestion
from shapeline.components.lib.sources.batch import BATCH_ROWS, Batch

from .base import DataFile, FileFormat, FileReader
from .header import TOP_ROWS, read_header, text_batch, used_width, without_total, wrong_field_count
from .streams import reporting_damage

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_BATCH_CELLS = 2_000_000
_EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="(?:[A-Z]+\d+:)?([A-Z]{1,3})(\d{1,7})"')


class ExcelReader(FileReader):
    def read(self, span: None) -> Iterator[Batch]:
        form = "a workbook without a password"
        with reporting_damage(self.file, form, CalamineError, RuntimeError), self._unpacked() as path:
            sheet, notes = self._choose_sheet(CalamineWorkbook.from_path(path))
        # The rows start at the sheet's first, but each starts at the first column that is in use.
        rows = enumerate(sheet.iter_rows() if sheet.height else (), 1)
        top_cells = list(itertools.islice(rows, TOP_ROWS + (self.options.header or 0)))
        top_rows = [(number, list(map(_text, row))) for number, row in top_cells]
        header = read_header(top_rows, self.options, f"Sheet {sheet.name!r} of {self.file}", "row")
        notes += header.notes
        width, keep_all_rows = len(header.names), self.options.keep_all_rows
        body = itertools.chain(top_cells[header.rows_above_data :], rows)
        while cells := dict(itertools.islice(body, min(BATCH_ROWS, _BATCH_CELLS // width))):
            block = [(number, list(map(_text, row))) for number, row in cells.items()]
            fitting = {number: row[:width] for number, row in block if used_width(row) <= width <= len(row)}
            columns = list(zip(*fitting.values(), strict=True)) or [()] * width
            arrays = [pa.array(column, pa.string()).dictionary_encode() for column in columns]
            batch = text_batch(header, arrays, np.array(list(fitting), np.int64), keep_all_rows=keep_all_rows)
            batch.typed_rows = {
                name: np.array([number for number in fitting if not isinstance(cells[number][place], str)], np.int64)
                for place, name in enumerate(header.names)
            }
            batch.bad_rows = [wrong_field_count(header, n, row, ",") for n, row in block if n not in fitting]
            batch.notes = [*notes, *batch.notes]
            is_last = sheet.end and block[-1][0] > sheet.end[0]
            yield without_total(batch, "row") if is_last and not keep_all_rows else batch

    @contextmanager
    def _unpacked(self) -> Iterator[str]:
        """Give a local copy in a new zip archive. Calamine refuses flaws in one that spreadsheets ignore."""
        with self.file.open_read() as file, tempfile.NamedTemporaryFile(prefix="shapeline-") as copy:
            if file.read(len(_OLD_EXCEL)) == _OLD_EXCEL:
                file.seek(0)
                shutil.copyfileobj(file, copy)
            else:
                with zipfile.ZipFile(file) as archive, zipfile.ZipFile(copy, "w") as repacked:
                    self._check_size(archive)
                    for name in dict.fromkeys(archive.namelist()):
                        with archive.open(name) as member, repacked.open(name, "w", force_zip64=True) as sink:
                            shutil.copyfileobj(member, sink)
            copy.flush()
            yield copy.name

    def _check_size(self, archive: zipfile.ZipFile) -> None:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(self.file, self.file.size(), unpacked, limits.STREAM_ALLOWANCE)
        for name in archive.namelist():
            # A sheet is held as a full rectangle, so one stray cell in a far corner would exhaust the memory.
            if name.startswith("xl/worksheets/") and (extent := _EXTENT.search(archive.open(name).read(4096))):
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(extent[1])))
                if columns * int(extent[2]) > limits.MAX_SHEET_CELLS:
                    raise DataError(
                        f"A sheet of {self.file} is too large.",
                        expected=f"at most {limits.MAX_SHEET_CELLS:,} cells, blank ones included",
                        found=f"cells up to {(extent[1] + extent[2]).decode()}",
                        fix="delete the unused rows and columns, or save the sheet as CSV",
                    )

    def _choose_sheet(self, book: CalamineWorkbook) -> tuple[CalamineSheet, list[str]]:
        if (wanted := self.options.sheet) is not None:
            if wanted not in book.sheet_names:
                raise SpecError(f"{self.file} has no sheet {wanted!r}.", fix=suggestion(wanted, book.sheet_names))
            return book.get_sheet_by_name(wanted), []
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ] or book.sheet_names
        sheets = map(book.get_sheet_by_name, names)
        first = next(sheets)
        tables = (sheet for sheet in itertools.chain([first], sheets) if sheet.height > 2 and sheet.width > 1)
        chosen = next(tables, first)
        others = ", ".join(repr(name) for name in book.sheet_names if name != chosen.name)
        return chosen, [f"read the sheet {chosen.name!r}, not {others}; data.sheet picks another."] if others else []


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        return _text(cell.total_seconds())
    return cell_text(cell) or ""


def _matches(file: DataFile) -> bool:
    return file.magic.startswith(_OLD_EXCEL) or bool({"[Content_Types].xml", "mimetype"} & {*file.zip_names})


FORMAT = FileFormat(
    name="Excel",
    suffixes=("xls", "xlsx", "xlsm", "xlsb", "ods"),
    matches=_matches,
    open=lambda file: ExcelReader(file.partition(decimal="."), file.location, file.options),
)
