"""Parquet files, which split across workers by row group."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyarrow_hotfix  # noqa: F401  (keeps pyarrow below 14.0.1 from unpickling what a file holds)

from shapeline.components.lib.columns.dates import fits_nanoseconds
from shapeline.components.lib.columns.names import distinct_names, match_names
from shapeline.components.lib.columns.nested import Nested, is_list, list_lengths, map_entries
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources import spark_vectors
from shapeline.components.lib.sources.arrays import arrow_batch, nan_as_missing
from shapeline.components.lib.sources.batch import BATCH_BYTES, BATCH_ROWS, Batch

from .base import DataFile, FileFormat, FileReader
from .streams import reporting_damage

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}
_DICTIONARIES = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}
_DELTAS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_UNSUPPORTED = re.compile(
    r"(?i)not (yet )?implemented|only supports|not supported|unsupported|(not |un)recognized|unknown enc"
)


class RowGroups(NamedTuple):
    groups: range
    first_row: int


@dataclass(frozen=True)
class ParquetReader(FileReader):
    names: list[str]
    int96: list[str]
    """The columns of Spark's timestamps."""
    dictionary_columns: list[str]
    group_rows: list[int]
    group_bytes: list[int]

    def spans(self) -> list[RowGroups]:
        spans, start, first_row, rows, size = [], 0, 1, 0, 0
        for index, (group_rows, group_bytes) in enumerate(zip(self.group_rows, self.group_bytes, strict=True)):
            if rows and (rows + group_rows > BATCH_ROWS or size + group_bytes > BATCH_BYTES):
                spans.append(RowGroups(range(start, index), first_row))
                start, first_row, rows, size = index, first_row + rows, 0, 0
            rows, size = rows + group_rows, size + group_bytes
        return [*spans, RowGroups(range(start, len(self.group_rows)), first_row)]

    def read(self, span: RowGroups | None) -> Iterator[Batch]:
        for groups, first_row in [span] if span else self.spans():
            yield from self._batches(groups, first_row)

    def _batches(self, groups: range, row: int) -> Iterator[Batch]:
        if not (rows := sum(self.group_rows[index] for index in groups)):
            return
        size = sum(self.group_bytes[index] for index in groups)
        batch_rows = max(1, min(BATCH_ROWS, BATCH_BYTES * rows // max(size, 1)))
        # Arrow cannot join the dictionaries of several row groups inside a list or a struct.
        is_nested = not set(self.dictionary_columns) <= set(self.names)
        together = [[index] for index in groups] if is_nested else [list(groups)]
        unit = "us" if self.int96 and self._has_far_dates(groups, batch_rows) else "ns"
        with _open_parquet(
            self.file, read_dictionary=self.dictionary_columns, coerce_int96_timestamp_unit=unit
        ) as parquet:
            parts = chain.from_iterable(parquet.iter_batches(batch_rows, each, use_threads=False) for each in together)
            for table in bounded_tables(parts, batch_rows, BATCH_BYTES):
                columns = dict(zip(self.names, table.columns, strict=True))
                yield typed_batch(columns, np.arange(row, row + table.num_rows), self.options.keep)
                row += table.num_rows

    def _has_far_dates(self, groups: range, batch_rows: int) -> bool:
        """Whether Spark's timestamps hold a date such as 9999-12-31, which Arrow would silently overflow."""
        with _open_parquet(self.file, coerce_int96_timestamp_unit="us") as parquet:
            for part in parquet.iter_batches(batch_rows, list(groups), self.int96, use_threads=False):
                batch = arrow_batch(((str(place), column) for place, column in enumerate(part.columns)), np.empty(0))
                leaves = (Nested.of(column).leaves for column in batch.columns.values())
                if any(pa.types.is_timestamp(times.type) and not fits_nanoseconds(times) for times in leaves):
                    return True
        return False


def typed_batch(columns: Mapping[str, pa.ChunkedArray], rows: np.ndarray, keep: Sequence[str]) -> Batch:
    named = [(name, column) for name, column in columns.items() if not _PANDAS_INDEX.fullmatch(name)]
    batch = nan_as_missing(arrow_batch(named, rows))
    for name, column in match_names(keep, columns).items():
        batch.kept[name] = pa.concat_arrays(columns[column].chunks)
    return batch


@contextmanager
def _open_parquet(file: Location, **options: Any) -> Iterator[pq.ParquetFile]:
    with reporting_damage(file, "a Parquet file", RuntimeError), file.open_read() as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=1 << 20, **options)
        except (OSError, pa.ArrowException) as error:
            if _UNSUPPORTED.search(str(error)):
                raise _unsupported(file, error) from error
            raise


def count_rows(file: Location) -> int:
    with _open_parquet(file) as parquet:
        return parquet.metadata.num_rows


def _open(file: DataFile) -> ParquetReader:
    location = file.location
    with _open_parquet(location) as parquet:
        names, notes = distinct_names(parquet.schema_arrow.names, location)
        if any(map(_PANDAS_INDEX.fullmatch, names)):
            notes.append("the unnamed index that pandas saved was skipped; give the index a name to keep it.")
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        for group in groups:
            packed = sum(group.column(index).total_compressed_size for index in range(group.num_columns))
            limits.check_expansion(location, packed, group.total_byte_size, limits.ARCHIVE_ALLOWANCE)
        return ParquetReader(
            file.partition(notes=tuple(notes)),
            location,
            file.options,
            names=names,
            int96=[column.path for column in parquet.schema if column.physical_type == "INT96"],
            dictionary_columns=_dictionary_columns(groups),
            group_rows=[group.num_rows for group in groups],
            group_bytes=[_bytes_in_memory(group, parquet.schema) for group in groups],
        )


def _dictionary_columns(groups: Sequence[pq.RowGroupMetaData]) -> list[str]:
    """Name the text and bytes that have a dictionary, and so may expand without bound unless they are read with it."""
    encodings: dict[str, set[str]] = {}
    large = set()
    for group in groups:
        for column in map(group.column, range(group.num_columns)):
            if column.physical_type == "BYTE_ARRAY":
                encodings.setdefault(column.path_in_schema, set()).update(column.encodings)
                # Such a column outgrew its dictionary, and Arrow would gather all of its values in a new one.
                if column.total_uncompressed_size > 2 * BATCH_BYTES:
                    large.add(column.path_in_schema)
    # Arrow cannot read the delta encodings into a dictionary.
    return [
        path for path, used in encodings.items() if used & _DICTIONARIES and not used & _DELTAS and path not in large
    ]


def _bytes_in_memory(group: pq.RowGroupMetaData, schema: pq.ParquetSchema) -> int:
    # A dictionary-encoded column is far smaller in the file, even before compression.
    total = 0
    for index in range(group.num_columns):
        column = group.column(index)
        width = max(schema.column(index).length, _VALUE_BYTES.get(column.physical_type, 8))
        total += max(column.total_uncompressed_size, column.num_values * width)
    return total


def bounded_tables(parts: Iterable[pa.RecordBatch], most_rows: int, most_bytes: int) -> Iterator[pa.Table]:
    """Cut and join parts of up to `most_rows` rows into tables that each expand by about `most_bytes` at most."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for part in parts:
        sizes = sum(map(_expanded_bytes, part.columns), np.zeros(part.num_rows, np.int64))
        starts = np.unique((np.cumsum(sizes) - sizes) // most_bytes, return_index=True)[1].tolist()
        for start, end in pairwise([*starts, part.num_rows]):
            more = int(sizes[start:end].sum())
            if waiting and (rows + end - start > most_rows or size + more > most_bytes):
                yield pa.Table.from_batches(waiting)
                waiting, rows, size = [], 0, 0
            waiting.append(part.slice(start, end - start))
            rows, size = rows + end - start, size + more
    if waiting:
        yield pa.Table.from_batches(waiting)


def _expanded_bytes(column: pa.Array) -> np.ndarray:
    """Give each row's size once dictionaries and sparse vectors are expanded, which the metadata does not tell."""
    nothing = np.zeros(len(column), np.int64)
    if spark_vectors.is_vector(column.type):
        return 8 * spark_vectors.dense_lengths(column).clip(0)
    if pa.types.is_dictionary(column.type) and column.type.value_type in (pa.string(), pa.binary()):
        return pc.binary_length(column.dictionary).take(column.indices).cast(pa.int64()).fill_null(0).to_numpy()
    if pa.types.is_struct(column.type):
        return sum(map(_expanded_bytes, column.flatten()), nothing)
    if pa.types.is_map(column.type):
        return _expanded_bytes(map_entries(column))
    if is_list(column.type) and not pa.types.is_primitive(column.type.value_type):
        before = np.append(0, np.cumsum(_expanded_bytes(column.flatten())))
        return np.diff(before[np.append(0, np.cumsum(list_lengths(column)))])
    return nothing


def _unsupported(file: Location, error: Exception) -> DataError:
    return DataError(
        f"{file} uses a part of Parquet that pyarrow {pa.__version__} does not support.",
        found=str(error).splitlines()[0][:200],
        fix="run Shapeline on Python 3.12 or 3.13, whose stack has a recent pyarrow; "
        "or write the file again with the default encodings, and plain types in place of float16 or views",
    )


FORMAT = FileFormat(
    name="Parquet",
    suffixes=("parquet", "pq"),
    # A text file may start with PAR1 too, but not go on with the first byte of a page's header.
    matches=lambda file: file.magic.startswith(b"PAR1") and b"\x15" in file.magic[:8],
    open=_open,
)
