"""DataFrames, dicts of arrays and Arrow tables as feature tables."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.wording import listed

from .base.arrays import ARROW_REFUSALS, add_arrow, add_numpy, add_values, columns_of
from .base.names import check_names, distinct_names, match_names
from .base.options import DataOptions
from .base.reader import BATCH_ROWS, Batch, Reader
from .conversion import (
    convert_all,
    count_rows,
    join_surveys,
    long_integer_columns,
    raise_faults,
    survey_batches,
    with_long_integers,
    with_missing,
)
from .types.infer import kind_of_dtype
from .types.plan import Plan, infer_plan

if TYPE_CHECKING:
    import pandas as pd

_WHERE = "the data"
_BATCH_BYTES = 256 << 20
_LARGEST_SPARSE_BYTES = 2 * 10**9


class _FrameReader(Reader[None]):
    decimal = "."

    def __init__(self, columns: Mapping[str, Any], options: DataOptions, rows: int) -> None:
        super().__init__(_WHERE, options)
        self.batches = _batches(columns, rows)

    def read(self, span: None) -> Iterator[Batch]:
        return iter(self.batches)


def to_table(data: object, declared: Mapping[str, FeatureSettings] | None = None) -> tuple[pa.Table, list[Feature]]:
    """Give every row with the type that it came in. A DataFrame's index is ignored."""
    given, arrays = _columns(data)
    columns = dict(zip(check_names(given, "The data"), arrays, strict=True))
    if not (rows := _count_rows(columns)):
        raise DataError("The data has no rows.", fix="give at least one column and one row")
    reader = _FrameReader(columns, DataOptions(missing=()), rows)
    files = [join_surveys(reader, (survey for read in reader.batches for _, survey in survey_batches(read, reader)))]
    plan = infer_plan(files, reader.options, declared)
    table, faults = _converted(reader, plan)
    mixed = {name for batch in reader.batches for name in batch.written}
    if unfit := mixed & {fault.column for fault in faults}:
        as_text = dict.fromkeys(unfit, FeatureSettings(dtype="string", shape=()))
        plan = infer_plan(files, reader.options, {**as_text, **(declared or {})})
        table, faults = _converted(reader, plan)
    raise_faults(faults, count_rows(files))
    for feature in plan.features:
        if feature.name in mixed:
            progress.warn(f"Column {feature.name!r} holds objects of no one type; it is stored as {feature.dtype}.")
    features = with_missing(plan.features, {name for name in table.column_names if table[name].null_count})
    return table, with_long_integers(features, long_integer_columns(table))


def frame_reader(data: Any, names: Sequence[str], options: DataOptions) -> Reader:
    """Give a reader of the named columns. The others may hold anything, so they come as nulls."""
    given, arrays = _columns(data)
    distinct, notes = distinct_names(given, "The data")
    columns = dict(zip(distinct, arrays, strict=True))
    rows = _count_rows(columns) if isinstance(data, Mapping) else len(data)
    needed = {*match_names(names, columns).values(), *(name.partition(".")[0] for name in names)}
    if rows and not columns and not isinstance(data, list):
        raise DataError("The data has no columns.", expected=listed(names), fix="add them")
    columns = {name: _without_gaps(column) if name in needed else pa.nulls(rows) for name, column in columns.items()}
    reader = _FrameReader(columns, options, rows)
    reader.notes += notes
    reader.may_omit_columns = isinstance(data, list)
    return reader


def _without_gaps(column: Any) -> Any:
    """Put None for the NaN, NaT and NA among Python values, which would give their neighbours another type."""
    if not isinstance(column, list | tuple):
        return column
    gaps = [getattr(sys.modules.get("pandas"), name, None) for name in ("NA", "NaT")]
    return [
        None if value is gaps[0] or value is gaps[1] or (isinstance(value, float) and math.isnan(value)) else value
        for value in column
    ]


def _converted(reader: _FrameReader, plan: Plan) -> tuple[pa.Table, list[Fault]]:
    parts = list(convert_all([reader], plan))
    faults = merge_faults(fault for part in parts for fault in part.faults)
    return pa.concat_tables(part.table for part in parts), faults


def _is_pandas(value: object, class_name: str) -> bool:
    """Test for one of pandas' classes without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], class_name))


def _is_sparse(value: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def _columns(data: Any) -> tuple[list[str], list[Any]]:
    if isinstance(data, pa.Table | pa.RecordBatch):
        pairs = list(zip(data.schema.names, data.columns, strict=True))
        index = (data.schema.pandas_metadata or {}).get("index_columns", [])
        pairs = [(name, column) for name, column in pairs if not (name in index and name.startswith("__index_level_"))]
    elif _is_pandas(data, "DataFrame") or isinstance(data, Mapping):
        pairs = list(data.items())
    elif isinstance(data, np.ndarray) and data.dtype.names:
        pairs = [(name, data[name]) for name in data.dtype.names]
    elif isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        pairs = list(columns_of(data, _WHERE).items())
    else:
        raise SpecError(
            "The data is of a kind that cannot be read.",
            expected="a pandas DataFrame, a dict of arrays, a list of dicts or an Arrow table",
            found=type(data).__name__,
            fix='give each array a name: {"x": array}',
        )
    names = [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name, _ in pairs]
    # Not every layout of a sparse matrix can be cut into rows.
    return names, [column.tocsr() if _is_sparse(column) else column for _, column in pairs]


def _length(name: str, column: Any) -> int:
    if (
        isinstance(column, str | bytes | Mapping)
        or not hasattr(column, "__getitem__")
        or getattr(column, "shape", 1) == ()
    ):
        raise DataError(
            f"Column {name!r} is a single {type(column).__name__}.",
            expected="an array or a list, with a value for each row",
            fix="put it in a list",
        )
    return column.shape[0] if _is_sparse(column) else len(column)


def _dense_bytes(name: str, column: Any) -> int:
    if not _is_sparse(column):
        return getattr(column, "nbytes", 0)
    size = math.prod(column.shape) * column.dtype.itemsize
    if size > _LARGEST_SPARSE_BYTES:
        raise DataError(
            f"Column {name!r} is a sparse matrix that is too large to store dense, as records are.",
            expected=f"at most {_LARGEST_SPARSE_BYTES / 1e9:.0f} GB once dense",
            found=f"{size / 1e9:,.1f} GB, of shape {column.shape}",
            fix="give each row's indices and values as two columns of lists",
        )
    return size


def _count_rows(columns: Mapping[str, Any]) -> int:
    lengths = {_length(name, column): name for name, column in columns.items()}
    if len(lengths) > 1:
        raise DataError(
            "The columns differ in their number of rows.",
            found=", ".join(f"{length:,} in {name!r}" for length, name in lengths.items()),
            fix="make the first axis of every array the rows",
        )
    return max(lengths, default=0)


def _batches(columns: Mapping[str, Any], rows: int) -> list[Batch]:
    """Cut the data into batches, since one Arrow array holds no more than 2 GiB of text or 2^31 values."""
    size = sum(_dense_bytes(name, column) for name, column in columns.items())
    step = max(1, min(BATCH_ROWS, _BATCH_BYTES * rows // max(size, 1)))
    return [_batch(columns, start, min(start + step, rows)) for start in range(0, rows, step)]


def _batch(columns: Mapping[str, Any], start: int, end: int) -> Batch:
    batch = Batch({}, np.arange(start + 1, end + 1))
    for name, whole in columns.items():
        column = getattr(whole, "iloc", whole)[start:end]
        if _is_sparse(column):
            column = column.toarray()
        if isinstance(column, pa.Array | pa.ChunkedArray):
            add_arrow(batch, name, column)
        elif _is_pandas(column, "Series"):
            _add_series(batch, name, column)
        elif hasattr(column, "__array__"):
            array = np.asanyarray(column)
            add_numpy(batch, name, array)
            if array.ndim > 1 and array.dtype.kind in "biuf":
                dtype = array.dtype.name
                batch.known[name] = Feature(name=name, dtype=dtype, shape=array.shape[1:], kind=kind_of_dtype(dtype))
        else:
            add_values(batch, name, list(column))
    return batch


def _add_series(batch: Batch, name: str, series: "pd.Series") -> None:
    if series.dtype == np.float16:
        add_arrow(batch, name, pa.array(series.to_numpy(), mask=series.isna().to_numpy()))
        return
    if not (
        series.dtype == object or _is_pandas(series.dtype, "PeriodDtype") or _is_pandas(series.dtype, "IntervalDtype")
    ):
        try:
            add_arrow(batch, name, pa.array(series))
            return
        except (*ARROW_REFUSALS, DataError):
            pass
    add_values(batch, name, [None if gap else value for value, gap in zip(series, series.isna(), strict=True)])
