"""The layout of the Table artifact, and the Arrow form that every feature takes between the steps."""

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow_hotfix  # noqa: F401  (keeps pyarrow below 14.0.1 from unpickling what a file holds)
from pydantic import BaseModel

from shapeline.components.lib.core.contract import EvalSplit, Feature, Reading
from shapeline.components.lib.core.faults import Fault, Place
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

FILE_COLUMN = "__shapeline_file__"
"""int32: an index into `TableIndex.sources`."""
ROW_COLUMN = "__shapeline_row__"
"""int64: the line or row in that file, from 1."""
TRANSFORM_FOLDER = "transform"
"""Where a table, records or a model with derived columns keeps the SavedModel that derives them."""


def arrow_type(feature: Feature) -> pa.DataType:
    """Give the type of a feature's column: one level of list per dimension. Null is missing, at the top level only."""
    if feature.encoded_image:
        return pa.binary()
    if feature.is_timestamp:
        element = pa.timestamp(feature.dtype.removeprefix("datetime64[").removesuffix("]"))
    else:
        # Arrow can neither compute on float16 nor, before version 15, keep it in Parquet; float32 holds it exactly.
        element = pa.type_for_alias({"bytes": "binary", "float16": "float32"}.get(feature.dtype, feature.dtype))
    for _ in feature.shape:
        element = pa.list_(element)
    return element


def write_parquet(rows: pa.Table, file: Location) -> None:
    # Bytes are most often image files, which are compressed already.
    compression = "none" if pa.binary() in rows.schema.types else "snappy"
    with file.open_write() as sink:
        pq.write_table(rows, sink, version="2.6", compression=compression, use_dictionary=False, write_statistics=False)


class SourceFile(BaseModel):
    name: str
    unit: str = "line"
    is_ordered: bool = True
    """As in `Partition`."""


class Part(BaseModel):
    """One Parquet file: the unit of work of the data steps, small enough to read whole."""

    path: str
    split: str
    rows: int
    bytes: int
    """Its size in memory."""


class TableIndex(Stored):
    """What ingest read. A row whose shape differs from its feature's stays in the table, for validate_data to find."""

    file_name = "table.json"
    format_version: int = 3

    features: list[Feature]
    """With their final dtype and shape. `kind` is `datetime` or `image` where the reader could tell, and otherwise
    `number` or `category` by dtype alone."""
    sources: list[SourceFile]
    parts: list[Part]
    rows_read: dict[str, int]
    """Per split: the rows in its parts plus the rows that could not be read."""
    unreadable_rows: dict[str, int]
    """Per split. They are kept in the JSON Lines files of `unreadable_files`."""
    unreadable_files: list[str] = []
    """Each line is `{"split", "file", "row", "reasons": [text], "values": {column: text}}`."""
    faults: list[Fault] = []
    notes: list[str] = []
    """What the reader skipped or assumed."""
    reading: Reading | None = None
    eval_split: EvalSplit = None
    id: str | None = None
    split_key: str | None = None
    split_time: str | None = None
    """As in the contract."""

    def parts_of(self, split: str) -> list[Part]:
        return [part for part in self.parts if part.split == split]

    def rows_of(self, split: str) -> int:
        """Count the rows in a split's parts, which leaves out those that could not be read."""
        return sum(part.rows for part in self.parts_of(split))

    def place(self, file_index: int, row: int) -> Place:
        source = self.sources[file_index]
        return Place(file=source.name, row=row, unit=source.unit)

    def read_part(self, table: Location, part: Part, columns: list[str] | None = None) -> pa.Table:
        """Read a part, with FILE_COLUMN and ROW_COLUMN unless `columns` leaves them out."""
        with (table / part.path).open_read() as stream:
            rows = pq.ParquetFile(stream).read(use_threads=False, columns=columns)
        # Parquet selects columns by dotted prefix rather than by name, and has no timestamps in seconds.
        rows = rows if columns is None else rows.select(columns)
        types = {feature.name: arrow_type(feature) for feature in self.features}
        schema = pa.schema([(field.name, types.get(field.name, field.type)) for field in rows.schema])
        if schema.equals(rows.schema, check_metadata=True):
            return rows
        return pa.table(
            [column.cast(field.type) for column, field in zip(rows.columns, schema, strict=True)], schema=schema
        )
