"""The rows below a header that hold no data. Each is a guess, which `data.keep_all_rows` turns off."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.reading.base.reader import Batch
from shapeline.components.lib.reading.cells.distinct import MARKERS, NUMBER_MARKERS

BLANKS = "\ufeff\u200b\x1a\0 \t\r\n\xa0"
GAPS = {"", *MARKERS, *NUMBER_MARKERS}
KEEP_IT = "data.keep_all_rows: true keeps it."
KEEP_THEM = "rows that are empty or repeat the header are not read; data.keep_all_rows: true keeps them."
CODE_FENCE = re.compile(r"\s*```\w*\s*")
"""The line above and below a table that was copied from Markdown."""

_FEW_CELLS = 100
"""Python compares this many in less time than a call of Arrow takes."""
_TOTAL = re.compile(r"(?i)(grand )?totals?:?")
_QUANTITY = re.compile(r"[-+($€£.]*\d.*")
_UNIT = re.compile(r"(?i)(?![-+]?inf)(\D{1,20}|\D*[a-z^]-?[23]\D{0,10})")
_BRACKETED = re.compile(r"\(\D*\)|\[\D*\]")


def rows_equal_to(expected: Sequence[str], cells: Sequence[pa.Array]) -> np.ndarray:
    rows = np.arange(len(cells[0]))
    for text, column in zip(expected, cells, strict=True):
        if not len(rows):
            break
        rows = rows[_are_equal(column.dictionary, text)[column.indices.to_numpy()[rows]]]
    return rows


def _are_equal(cells: pa.Array, text: str) -> np.ndarray:
    if len(cells) <= _FEW_CELLS:
        return np.array([cell.strip(BLANKS) == text for cell in cells.to_numpy(zero_copy_only=False)], bool)
    return pc.equal(pc.utf8_trim(cells, BLANKS), text).to_numpy(zero_copy_only=False)


def is_units(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell whether a row has words such as `kg` above the columns of numbers, and no value above the others."""
    rows = [row for row in below if len(row) == len(cells)]
    if len(cells) < 2 or len(rows) < 3:
        return False
    has_unit = False
    for cell, *column in zip(cells, *rows, strict=True):
        if (cell := cell.strip()) in GAPS:
            continue
        values = {value.strip() for value in column} - GAPS
        if values and all(map(_QUANTITY.fullmatch, values)) and _UNIT.fullmatch(cell):
            has_unit = True
        elif not _BRACKETED.fullmatch(cell):
            return False
    return has_unit


def drop_total(batch: Batch, unit: str) -> None:
    """Take the row of sums, if there is one, off the last batch of a file."""
    if len(batch.rows) < 3:
        return
    filled = ((column, cell) for column in batch.columns.values() if (cell := column[-1].as_py().strip()))
    if not (first := next(filled, None)) or not _TOTAL.fullmatch(first[1]):
        return
    (column, title), sums = first, [cell for _, cell in filled]
    if not sums or any(re.search(r"[^\W\d]", cell) for cell in sums):
        return
    if np.count_nonzero(column.indices.to_numpy() == column.indices[-1].as_py()) == 1:
        batch.notes = [*batch.notes, f"skipped {unit} {batch.rows[-1]:,}, which is headed {title!r}; {KEEP_IT}"]
        batch.columns, batch.rows = {name: cells[:-1] for name, cells in batch.columns.items()}, batch.rows[:-1]
