"""Reading the rows that the `query` step stored."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.query_result import DECIMAL, JSON, PARSE_AS, QueryResult
from shapeline.components.lib.columns.cells import cell_text
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.storage import Location

from .arrays import add_arrow, add_values, nan_as_missing
from .batch import Batch, load_table
from .options import ReadOptions
from .source import Partition, Reader


@dataclass(frozen=True)
class QueryReader(Reader):
    folder: Location
    result: QueryResult
    keep: tuple[str, ...]

    def spans(self) -> list[int]:
        return list(range(len(self.result.parts)))

    def read(self, span: int | None) -> Iterator[Batch]:
        for index in self.spans() if span is None else [span]:
            first_row = 1 + sum(part.rows for part in self.result.parts[:index])
            yield self._batch(load_table(self.folder / self.result.parts[index].file), first_row)

    def _batch(self, table: pa.Table, first_row: int) -> Batch:
        batch = Batch({}, np.arange(first_row, first_row + len(table)))
        kept_as = {column: name for name, column in match_names(self.keep, table.column_names).items()}
        for field, column in zip(table.schema, map(arrow.whole, table.columns), strict=True):
            parse_as = (field.metadata or {}).get(PARSE_AS)
            if field.name in self.result.json_columns and column.null_count == len(column):
                # Added, it would be a blank column beside those of its objects' keys.
                column = pa.nulls(len(column))
            elif parse_as == JSON:
                values = [json.loads(text or "null") for text in column.to_pylist()]
                add_values(batch, field.name, values)
                column = pa.array(map(cell_text, values), pa.string()) if field.name in kept_as else column
            else:
                add_arrow(batch, field.name, column)
                if parse_as == DECIMAL:
                    batch.raw |= {field.name}
                    batch.typed_rows[field.name] = batch.rows
            if field.name in kept_as:
                batch.kept[kept_as[field.name]] = column
        return nan_as_missing(batch)


def open_query_rows(folder: Location, options: ReadOptions) -> QueryReader:
    result = QueryResult.read(folder)
    partition = Partition(
        result.name,
        notes=tuple(result.notes),
        decimal=".",
        json_columns=(*result.json_columns, *result.null_columns),
        folder=Location(result.query).parent,
        is_ordered=result.is_ordered,
    )
    return QueryReader(partition, folder, result, options.keep)
