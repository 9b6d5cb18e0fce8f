"""The formats that predictions are written in. Each chunk of the data gives a part, and the parts are joined."""

import csv
import io
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import IO, Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from shapeline.components.lib.columns.cells import cell_text
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import SpreadsheetWriter

PREDICTION_COLUMN = "prediction"
REASON_COLUMN = "no_prediction_reason"
_LONGEST_FIRST_LINE = 16 << 20


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    if column.type == pa.float32():
        # Widened directly, 0.1 would become 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


def _joined_labels(labels: list[Any]) -> str:
    """Join labels by `|`. One that holds a bar or a quote is quoted, as in CSV."""
    text = io.StringIO()
    csv.writer(text, delimiter="|").writerow(labels)
    return text.getvalue().removesuffix("\r\n")


class OutputFormat(ABC):
    suffixes: tuple[str, ...]

    @abstractmethod
    def write_part(self, stream: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None: ...

    def join(self, stream: IO[bytes], schema: pa.Schema, parts: Iterable[IO[bytes]]) -> None:
        for part in parts:
            shutil.copyfileobj(part, stream, 1 << 20)

    @abstractmethod
    def column_names(self, stream: IO[bytes]) -> list[str]:
        """Name the columns of a file; a ValueError if it is not in this format."""


class _Csv(OutputFormat):
    suffixes: tuple[str, ...] = (".csv", ".txt")
    delimiter = ","

    def write_part(self, stream: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        writer = SpreadsheetWriter(stream, delimiter=self.delimiter)
        for table in tables:
            for cells in zip(*map(self._cells, table.column_names, table.columns), strict=True):
                writer.write_row(cells)

    def join(self, stream: IO[bytes], schema: pa.Schema, parts: Iterable[IO[bytes]]) -> None:
        SpreadsheetWriter(stream, delimiter=self.delimiter).write_row(schema.names)
        super().join(stream, schema, parts)

    def _cells(self, name: str, column: pa.ChunkedArray) -> list[Any]:
        if name == PREDICTION_COLUMN:
            return [_joined_labels(each) if isinstance(each, list) else each for each in python_values(column)]
        is_plain = column.type == pa.string() or pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        return python_values(column) if is_plain else [cell_text(value) for value in column.to_pylist()]

    def column_names(self, stream: IO[bytes]) -> list[str]:
        text = stream.read(_LONGEST_FIRST_LINE).decode(errors="replace")
        # Earlier releases wrote commas whatever the suffix, and those predictions may be replaced too.
        delimiter = self.delimiter if self.delimiter in text.partition("\n")[0] else ","
        try:
            return next(csv.reader(io.StringIO(text, ""), delimiter=delimiter))
        except csv.Error as error:
            raise ValueError(error) from error


class _Tsv(_Csv):
    suffixes = (".tsv", ".tab")
    delimiter = "\t"


class _JsonLines(OutputFormat):
    suffixes = (".jsonl", ".ndjson")

    def write_part(self, stream: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        names = schema.names
        for table in tables:
            for values in zip(*map(python_values, table.columns), strict=True):
                row = dict(zip(names, values, strict=True))
                stream.write(orjson.dumps(row, default=cell_text, option=orjson.OPT_APPEND_NEWLINE))

    def column_names(self, stream: IO[bytes]) -> list[str]:
        row = orjson.loads(stream.read(_LONGEST_FIRST_LINE).partition(b"\n")[0])
        return list(row) if isinstance(row, dict) else []


class _Parquet(OutputFormat):
    """Its parts are Arrow streams, since Parquet files cannot be joined without decoding them."""

    suffixes = (".parquet", ".pq")

    def write_part(self, stream: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        with pa.ipc.new_stream(stream, schema) as writer:
            for table in tables:
                writer.write_table(table)

    def join(self, stream: IO[bytes], schema: pa.Schema, parts: Iterable[IO[bytes]]) -> None:
        with pq.ParquetWriter(stream, schema, version="2.6") as writer:
            for part in parts:
                for batch in pa.ipc.open_stream(part):
                    writer.write_batch(batch)

    def column_names(self, stream: IO[bytes]) -> list[str]:
        import pyarrow_hotfix  # noqa: F401  (keeps pyarrow below 14.0.1 from unpickling what a file holds)

        return pq.read_schema(stream).names


OUTPUT_FORMATS = {"csv": _Csv(), "tsv": _Tsv(), "parquet": _Parquet(), "jsonl": _JsonLines()}


def format_name(file: Location) -> str | None:
    """Name the format that a file's suffix stands for."""
    return next((name for name, each in OUTPUT_FORMATS.items() if file.name.lower().endswith(each.suffixes)), None)
