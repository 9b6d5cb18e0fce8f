"""JSON Lines, which splits across workers by line, and JSON documents that hold a table."""

import codecs
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import orjson

from shapeline.components.lib.columns.lists import may_have_lost_digits
from shapeline.components.lib.columns.nested import Nested
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.wording import counted, shorten
from shapeline.components.lib.sources.arrays import add_values, columns_of, nan_as_missing
from shapeline.components.lib.sources.batch import BATCH_ROWS, BadRow, Batch

from .base import DataFile, FileFormat, FileReader, has_suffix
from .header import CODE_FENCE
from .streams import CHUNK_BYTES
from .text_file import TextFile
from .text_rows import ByteRange, blocks, byte_ranges

BLOCK_BYTES = 8 << 20
_OBJECT_LINE = re.compile(rb"\{.*\},?\s*")
_STARTS_AS_JSON = re.compile(rb'\s*(\[\s*)?\{\s*("(?:[^"\\]|\\.)*"\s*:|\})')
_OPEN_STRING = re.compile(r'(?s)"(?:[^"\\]++|\\.?)*+\Z')
_VALUE_START = re.compile(r"[^\s,\x1e]")


@dataclass(frozen=True)
class _JsonReader(FileReader):
    text: TextFile

    def _batch(self, items: Sequence[tuple[int, object]], bad_rows: list[BadRow]) -> Batch:
        objects = [(row, item) for row, item in items if type(item) is dict]
        bad_rows += [_not_a_row(row, json.dumps(item), "") for row, item in items if type(item) is not dict]
        batch = Batch({}, np.array([row for row, _ in objects], np.int64), bad_rows=bad_rows)
        for name, values in columns_of([item for _, item in objects], self.file).items():
            add_values(batch, name, values)
        return nan_as_missing(batch)


class JsonLinesReader(_JsonReader):
    def _whole(self) -> ByteRange:
        return ByteRange(len(codecs.BOM_UTF8) if self.text.head().startswith(codecs.BOM_UTF8) else 0, 1)

    def spans(self) -> list[ByteRange]:
        return byte_ranges(self.text, self._whole(), None, BLOCK_BYTES)

    def read(self, span: ByteRange | None) -> Iterator[Batch]:
        for byte_range, rows in blocks(self.text, span or self._whole(), None, BLOCK_BYTES):
            data = rows.data
            batch = self._parse(data, byte_range.line, orjson.loads)
            # orjson is faster, but rounds the integers beyond 64 bits.
            is_exact = not batch.raw or not re.search(rb"\d{20}", data)
            if not is_exact or any(may_have_lost_digits(Nested.of(c).leaves) for c in batch.columns.values()):
                batch = self._parse(data, byte_range.line, json.loads)
            yield batch

    def _parse(self, data: bytes, first_line: int, loads: Callable[[bytes], object]) -> Batch:
        items, bad_rows, skipped = [], [], Counter[str]()
        for line, content in enumerate(data.splitlines(), first_line):
            try:
                items.append((line, loads(content)))
                continue
            except (ValueError, RecursionError):
                pass
            try:
                if not (text := content.decode().strip().strip("\ufeff\x1a,")):
                    skipped["blank line"] += 1
                elif CODE_FENCE.fullmatch(text):
                    skipped["Markdown fence"] += 1
                else:
                    # Python's own parser also takes NaN and Infinity, which Python writes.
                    items.append((line, json.loads(text, strict=False)))
            except RecursionError:
                raise limits.too_deep(f"Line {line:,} of {self.file}") from None
            except UnicodeDecodeError:
                bad_rows.append(self.text.undecodable_row(line, content, "text"))
            except json.JSONDecodeError as error:
                bad_rows.append(_not_a_row(line, text, f"{error.msg}: column {error.colno}"))
            except ValueError as error:
                bad_rows.append(_not_a_row(line, text, str(error)))
        batch = self._batch(items, bad_rows)
        batch.skipped = dict(skipped)
        return batch


class JsonDocumentReader(_JsonReader):
    """An array of objects, or objects one after another, read as a stream; or one object that holds a table."""

    def read(self, span: None) -> Iterator[Batch]:
        items, total = [], 0
        rows, notes = self._rows()
        for row, (item, size) in enumerate(rows, 1):
            items.append((row, item))
            total += size
            if len(items) == BATCH_ROWS or total >= BLOCK_BYTES:
                yield self._batch(items, [])
                items, total = [], 0
        yield replace(self._batch(items, []), notes=notes)

    def _rows(self) -> tuple[Iterator[tuple[object, int]], list[str]]:
        """Give each row with its length as text, and a note if the rows were found inside one object."""
        is_array = self.text.head().removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
        values = self._values(is_array)
        first = list(itertools.islice(values, 2))
        if not is_array and len(first) == 1 and isinstance(first[0][0], dict):
            rows = _rows_within(first[0][0])
            note = f"its one object was read as {counted(len(rows), 'row')}; if the object is a row, put it in [ ]."
            notes = [] if rows == [first[0][0]] else [note]
            return ((row, first[0][1] // len(rows)) for row in rows), notes
        return itertools.chain(first, values), []

    def _values(self, is_array: bool) -> Iterator[tuple[object, int]]:
        """Give each value at the top of the file or of its array, and its length as text.

        `json` parses them one at a time. Streaming parsers such as ijson refuse the NaN that Python writes.
        """
        chunks, decoder = self.text.decoded(), json.JSONDecoder(strict=False)
        text, line, is_last = next(chunks, "").removeprefix("\ufeff"), 1, False
        position, closing = (text.index("[") + 1, "]") if is_array else (0, "")
        while True:
            start = found.start() if (found := _VALUE_START.search(text, position)) else len(text)
            if is_last and text[start : start + 1] == closing and not text[start + 1 :].strip():
                return
            try:
                value, position = decoder.raw_decode(text, start)
                if position < len(text) or is_last:
                    yield value, position - start
                    continue
            except RecursionError:
                raise limits.too_deep(str(self.file)) from None
            except ValueError as error:
                at = getattr(error, "pos", start)
                # More text may complete a value that fails near the end, in a string, or at the array's bracket.
                if is_last or (len(text) - at > 64 and text[at] != "]" and not _OPEN_STRING.match(text, at)):
                    raise self._malformed(line + text.count("\n", 0, at), text[at:], error) from None
            line += text.count("\n", 0, start)
            if len(text) - start > limits.MAX_CELL_BYTES:
                raise limits.row_too_large(f"{self.file}, line {line:,}")
            # Doubling the text keeps the retries of a long value linear in its length.
            more = "".join(itertools.islice(chunks, 1 + (len(text) - start) // CHUNK_BYTES))
            text, position, is_last = text[start:] + more, 0, not more

    def _malformed(self, line: int, rest: str, error: ValueError) -> DataError:
        found = repr(shorten(rest.splitlines()[0], 40)) if rest.strip() else "the end of the file"
        return DataError(
            f"{self.file} is not valid JSON.",
            found=f"{found} at line {line:,} ({getattr(error, 'msg', error)})",
            fix="correct it there; if the file was cut short, export it again",
        )


def _rows_within(document: dict[str, Any]) -> list[Any]:
    """Find the rows in a lone object: under a key, as columns, or as pandas lays them out."""
    values = list(document.values())
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(tables) == 1:
        return tables[0]
    if isinstance(document.get("columns"), list) and isinstance(rows := document.get("data"), list):
        names = list(map(str, document["columns"]))
        return [dict(zip(names, r, strict=True)) if type(r) is list and len(r) == len(names) else r for r in rows]
    if all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdigit() for key in values[0]):
            keys = dict.fromkeys(itertools.chain(*values))
            return [{name: column.get(key) for name, column in document.items()} for key in keys]
        if all(map(str.isdigit, document)):
            return values
    return [document]


def _not_a_row(row: int, text: str, reason: str) -> BadRow:
    return BadRow(
        row=row,
        reason="not_a_json_object",
        problem="is not a JSON object",
        expected='one object for each row, such as {"x": 1, "y": "a"}',
        found=repr(shorten(text)) + (f" ({reason})" if reason else ""),
        fix="correct the row, or remove it",
        values={"text": text},
    )


def _matches(file: DataFile) -> bool:
    is_named_json = has_suffix(file.location, ("json", *FORMAT.suffixes))
    return file.is_text and (is_named_json or _STARTS_AS_JSON.match(file.head) is not None)


def _open(file: DataFile) -> FileReader:
    head = file.head.strip()
    lines = head.splitlines()[:20]
    is_named_lines = re.search(r"(?i)\.(jsonl|ndjson)", file.location.name)
    is_lines = any(map(_OBJECT_LINE.fullmatch, lines)) if len(lines) > 1 else is_named_lines
    reader, unit = (JsonLinesReader, "line") if is_lines and not head.startswith(b"[") else (JsonDocumentReader, "row")
    partition = file.partition(unit=unit, notes=file.text.notes, decimal=".", omits_missing=True, untyped=True)
    return reader(partition, file.location, file.options, file.text)


FORMAT = FileFormat("JSON", ("jsonl", "ndjson"), _matches, _open)
