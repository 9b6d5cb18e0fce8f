"""rejected.csv: each rejected row with its place, its reasons and its values.

Workers write fragments without a header, which are then joined in order.
"""

import base64
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import pyarrow as pa

from shapeline.components.lib.artifacts.findings import REJECTED_FILE
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import SpreadsheetWriter

_OWN_COLUMNS = ("split", "file", "row", "reasons")
_CHUNK_ROWS = 1000


class RejectedRow(NamedTuple):
    split: str
    file: str
    row: int
    reasons: Sequence[str]
    cells: Sequence[object]


def write_fragment(stream: IO[bytes], rows: Iterable[RejectedRow]) -> None:
    writer = SpreadsheetWriter(stream, line_end="\r\n")
    for row in rows:
        cells = (row.split, row.file, row.row, "; ".join(row.reasons), *row.cells)
        writer.write_row("" if cell is None else str(cell) for cell in cells)


def join_fragments(folder: Location, columns: Sequence[str], fragments: Iterable[Location]) -> None:
    with (folder / REJECTED_FILE).open_write() as stream:
        own_columns = (f"rejected_{name}" if name in columns else name for name in _OWN_COLUMNS)
        SpreadsheetWriter(stream, line_end="\r\n").write_row([*own_columns, *columns])
        for fragment in fragments:
            with fragment.open_read() as lines:
                shutil.copyfileobj(lines, stream)


def cells_as_text(table: pa.Table, columns: Sequence[str], positions: Sequence[int]) -> Iterator[tuple[object, ...]]:
    """Yield the cells of some rows. Lists become JSON, and bytes that are not UTF-8 become base64."""
    for start in range(0, len(positions), _CHUNK_ROWS):
        chunk = table.take(positions[start : start + _CHUNK_ROWS])
        yield from zip(*(_column_as_text(chunk[name]) for name in columns), strict=True)


def _column_as_text(column: pa.ChunkedArray) -> list[str | None]:
    if pa.types.is_list(column.type):
        lists = column.to_pylist()
        return [None if each is None else json.dumps(each, ensure_ascii=False, default=_text) for each in lists]
    if pa.types.is_binary(column.type):
        return [None if value is None else _text(value) for value in column.to_pylist()]
    return column.cast(pa.string()).to_pylist()


def _text(value: object) -> str:
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return f"base64:{base64.b64encode(value).decode()}"
