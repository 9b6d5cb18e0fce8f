"""What CSV files and sheets share: finding the header, and skipping titles, units, totals and empty rows.

Skipping a row below the header is a guess, which `data.keep_all_rows` turns off.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.columns.names import check_names, distinct_names, match_names
from shapeline.components.lib.columns.nested import mask_of
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.wording import counted, shorten
from shapeline.components.lib.sources.batch import BadRow, Batch
from shapeline.components.lib.sources.options import ReadOptions

from .names_or_values import MISSING, holds_names, holds_values, is_number

SKIPPED_ROWS_NOTE = "rows that are empty or repeat the header are not read; data.keep_all_rows: true keeps them."
CODE_FENCE = re.compile(r"\s*```\w*\s*")
"""The line above and below a table that was copied from Markdown."""
TOP_ROWS = 100
_BLANKS = "\ufeff\u200b\x1a\0 \t\r\n\xa0"
_HOW_TO_KEEP = "data.keep_all_rows: true keeps it."
_TOTAL = re.compile(r"(?i)(grand )?totals?:?")
_QUANTITY = re.compile(r"[-+($€£.]*\d.*")
_UNIT = re.compile(r"(?i)(?![-+]?inf)(\D{1,20}|\D*[a-z^]-?[23]\D{0,10})")
_BRACKETED = re.compile(r"\(\D*\)|\[\D*\]")

TopRows = Sequence[tuple[int, list[str]]]
"""The first rows of a file, each with its line."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    given: list[str]
    """The names as the file has them, which may be blank or repeated."""
    rows_above_data: int
    notes: list[str]


def used_width(cells: Sequence[str]) -> int:
    """Count the cells up to the last that is not blank."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip(_BLANKS)), 0)


def header_index(top_rows: TopRows) -> int:
    """Find the first row that is neither blank nor a title."""
    filled = [index for index, (_, cells) in enumerate(top_rows) if used_width(cells)]
    rows = [top_rows[index][1] for index in filled]
    if not rows:
        return 0
    lengths = Counter(map(len, rows))
    usual = max(lengths, key=lambda length: (lengths[length], length))
    width = max(used_width(cells) for cells in rows if len(cells) == usual)
    for position, cells in enumerate(rows[:-1]):
        is_set_apart = filled[position + 1] > filled[position] + 1 or cells[0].startswith("#")
        following = rows[position + 1]
        names_follow = used_width(following) >= width and not any(map(is_number, following))
        is_narrow = used_width(cells) < width
        is_short = 2 * used_width(cells) <= width or (is_narrow and is_set_apart and names_follow)
        numbers_follow = any(is_number(cell) for later in rows[position + 2 : position + 4] for cell in later)
        is_lone = width > 2 and sum(bool(cell.strip()) for cell in cells) == 1
        is_comment = cells[0].startswith("#") and len(cells) != usual
        # Below a full header and an empty row, a row whose numbers are all missing would pass for the names.
        is_title = is_narrow or (is_set_apart and not any(cell.strip() in MISSING for cell in following[1:width]))
        if not (is_short or is_lone or is_comment or (is_title and names_follow and numbers_follow)):
            return filled[position + _notes_above_names(rows[position:], width)]
    return filled[-1] if len(rows) > 1 and not any(map(is_number, rows[-1])) else filled[0]


def _notes_above_names(rows: Sequence[Sequence[str]], width: int) -> int:
    """Count the rows that have gaps, if the first that has none holds the names. A first column may be unnamed."""
    for position, cells in enumerate(rows):
        if len(cells) >= width and all(cell.strip(_BLANKS) for cell in cells[1:width]):
            return position if position and holds_names(cells, rows[position + 1 :]) else 0
    return 0


def read_header(top_rows: TopRows, options: ReadOptions, where: str, unit: str) -> Header:
    if not any(used_width(cells) for _, cells in top_rows):
        raise DataError(f"{where} is empty.", expected="a header and rows", fix="check that it was saved or copied")
    lines = [line for line, _ in top_rows]
    if options.header is not None and options.header not in lines:
        raise SpecError(f"No row starts at {unit} {options.header} of {where}.", fix="correct data.header")
    if options.columns is not None:
        above = 0 if options.header is None else lines.index(options.header) + 1
        names = check_names(list(options.columns), "data.columns")
        skipped = f"the rows start below {unit} {options.header}, which data.header names."
        return Header(names, names, above, [skipped] if above else [])
    index = header_index(top_rows) if options.header is None else lines.index(options.header)
    line, cells = top_rows[index]
    body = [row for _, row in top_rows[index + 1 :]]
    if options.header is None and not _has_known_names(cells, options) and holds_values(cells, body):
        raise DataError(
            f"{where} seems to have no header.",
            expected="the columns' names above the first row",
            found=f"{shorten(', '.join(cells))} at {unit} {line:,}",
            fix=f"add a header, or list the names in data.columns; if these are the names, set data.header: {line}",
        )
    below = [used_width(row) for row in body if len(row) <= len(cells)]
    width = max([used_width(cells), *below])
    given = [cell.strip(_BLANKS) for cell in cells[:width]]
    names, notes = distinct_names([name or f"column_{number}" for number, name in enumerate(given, 1)], where)
    if titles := [row for _, row in top_rows[:index] if used_width(row)]:
        title = shorten(" ".join(titles[0]).strip())
        other = f"data.header picks another {unit}."
        notes.append(f"the header is {unit} {line:,}; what is above it was skipped ({title!r}). {other}")
    elif index:
        notes.append(f"the header is {unit} {line:,}; the blank {unit}s above it were skipped.")
    if body and not options.keep_all_rows and _is_units(body[0], body[1:]):
        index += 1
        units = shorten(" ".join(" ".join(body[0]).split()))
        notes.append(f"skipped {unit} {lines[index]:,}, which seems to give the units ({units!r}); {_HOW_TO_KEEP}")
    return Header(names, given, index + 1, notes)


def _has_known_names(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether a row names most of a model's inputs, or the label. A label such as `0` could be any row's value."""
    known = options.inputs or [name for name in options.label if not is_number(name)]
    return 2 * len(match_names(known, cells)) > len(known)


def _is_units(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row has words such as `kg` above the columns of numbers, and no value above the others."""
    rows = [row for row in below if len(row) == len(cells)]
    if len(cells) < 2 or len(rows) < 3:
        return False
    has_unit = False
    for cell, *column in zip(cells, *rows, strict=True):
        # A dash stands for a number that has no unit.
        if (cell := cell.strip()) in MISSING - {"-"}:
            continue
        values = {value.strip() for value in column} - MISSING
        if values and all(map(_QUANTITY.fullmatch, values)) and _UNIT.fullmatch(cell):
            has_unit = True
        elif cell != "-" and not _BRACKETED.fullmatch(cell):
            return False
    return has_unit


def wrong_field_count(header: Header, line: int, cells: list[str], delimiter: str) -> BadRow:
    width = len(header.names)
    values = dict(zip(header.names, [*cells[: width - 1], delimiter.join(cells[width - 1 :])], strict=False))
    return BadRow(
        row=line,
        reason="wrong_field_count",
        problem="has the wrong number of fields",
        expected=f"{width:,} fields, as the header has",
        found=f"{counted(len(cells), 'field')} ({shorten(delimiter.join(cells))!r})",
        fix="correct the row, and put quotes around a cell that holds the separator",
        values=values,
    )


def text_batch(header: Header, cells: Sequence[pa.Array], rows: np.ndarray, *, keep_all_rows: bool) -> Batch:
    """Make a batch of text cells, without the rows that are empty or repeat the header."""
    patterns = {"empty row": [""] * len(cells), "repeated header": header.given}
    # In a lone column, `""` is how a missing value is written, and the column's name may well be a value.
    may_skip = len(cells) > 1 and not keep_all_rows
    skipped = {what: _rows_equal_to(pattern, cells) for what, pattern in patterns.items() if may_skip}
    if skipped and len(dropped := np.concatenate(list(skipped.values()))):
        kept = np.setdiff1d(np.arange(len(rows)), dropped)
        cells, rows = [column.take(kept) for column in cells], rows[kept]
    columns = {
        name: column
        for name, given, column in zip(header.names, header.given, cells, strict=True)
        if given or keep_all_rows or len(_rows_equal_to([""], [column])) < len(rows)
    }
    counts = {what: len(found) for what, found in skipped.items() if len(found)}
    return Batch(columns, rows, raw=frozenset(columns), skipped=counts, notes=[SKIPPED_ROWS_NOTE] if counts else [])


def _rows_equal_to(expected: Sequence[str], cells: Sequence[pa.Array]) -> np.ndarray:
    rows = np.arange(len(cells[0]))
    for text, column in zip(expected, cells, strict=True):
        if not len(rows):
            break
        is_equal = mask_of(pc.equal(pc.utf8_trim(column.dictionary, _BLANKS), text))
        rows = rows[is_equal[column.indices.to_numpy()[rows]]]
    return rows


def without_total(batch: Batch, unit: str) -> Batch:
    """Drop the row of totals, if there is one, from the last batch of a file."""
    if len(batch.rows) < 3:
        return batch
    filled = ((column, cell) for column in batch.columns.values() if (cell := column[-1].as_py().strip()))
    if not (first := next(filled, None)) or not _TOTAL.fullmatch(first[1]):
        return batch
    (column, title), sums = first, [cell for _, cell in filled]
    if not sums or any(re.search(r"[^\W\d]", cell) for cell in sums):
        return batch
    if np.count_nonzero(column.indices.to_numpy() == column.indices[-1].as_py()) > 1:
        return batch
    note = f"skipped {unit} {batch.rows[-1]:,}, which is headed {title!r}; {_HOW_TO_KEEP}"
    columns = {name: cells[:-1] for name, cells in batch.columns.items()}
    return replace(batch, columns=columns, rows=batch.rows[:-1], notes=[*batch.notes, note])
