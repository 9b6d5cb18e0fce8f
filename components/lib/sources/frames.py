"""The source that reads data in memory: a DataFrame, a dict of arrays, a list of dicts or an Arrow table."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.cells import ARROW_ERRORS
from shapeline.components.lib.columns.infer import kind_of_dtype
from shapeline.components.lib.columns.names import check_names, distinct_names, match_names
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.wording import listed

from .arrays import add_arrow, add_numpy, add_values, columns_of
from .batch import BATCH_ROWS, Batch
from .source import Partition, Reader, Source

if TYPE_CHECKING:
    import pandas as pd

_NAME = "the data"
_BATCH_BYTES = 256 << 20
_LARGEST_SPARSE_BYTES = 2 * 10**9


@dataclass(frozen=True)
class FrameSource(Reader, Source):
    """A DataFrame's index is ignored."""

    batches: Sequence[Batch]

    @classmethod
    def of_all_columns(cls, data: object) -> Self:
        names, arrays = _columns(data)
        columns = dict(zip(check_names(names, "The data"), arrays, strict=True))
        if not (rows := _count_rows(columns)):
            raise DataError("The data has no rows.", fix="give at least one column and one row")
        tensors = {name: feature for name, column in columns.items() if (feature := _tensor_feature(name, column))}
        return cls(Partition(_NAME, decimal=".", features=tensors), _batches(columns, rows))

    @classmethod
    def of_columns(cls, data: Any, wanted: Sequence[str]) -> Self:
        """Read the wanted columns. The others may hold anything, so they come as nulls."""
        given, arrays = _columns(data)
        names, notes = distinct_names(given, "The data")
        columns = dict(zip(names, arrays, strict=True))
        rows = _count_rows(columns) if isinstance(data, Mapping) else len(data)
        if rows and not columns and not isinstance(data, list):
            raise DataError("The data has no columns.", expected=listed(wanted), fix="add them")
        needed = {*match_names(wanted, columns).values(), *(name.partition(".")[0] for name in wanted)}
        columns = {name: _nan_as_none(each) if name in needed else pa.nulls(rows) for name, each in columns.items()}
        partition = Partition(_NAME, notes=tuple(notes), decimal=".", omits_missing=isinstance(data, list))
        return cls(partition, _batches(columns, rows))

    def open(self) -> tuple[list[Self], list[str]]:
        return [self], []

    def read(self, span: None) -> Iterator[Batch]:
        return iter(self.batches)

    def fingerprint(self) -> str:
        raise NotImplementedError("Data in memory is written to a file before a run, whose reuse keys on that file.")


def _nan_as_none(column: Any) -> Any:
    """Put None for the NaN, NaT and NA among Python values, which would give their neighbours another type."""
    if not isinstance(column, list | tuple):
        return column
    nulls = [getattr(sys.modules.get("pandas"), name, None) for name in ("NA", "NaT")]
    return [
        None if value is nulls[0] or value is nulls[1] or (isinstance(value, float) and math.isnan(value)) else value
        for value in column
    ]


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
        pairs = list(columns_of(data, _NAME).items())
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
    if step >= rows:
        return [_batch(columns, 0, rows)] if rows else []
    bounds = [(start, min(start + step, rows)) for start in range(0, rows, step)]
    return [
        _batch({name: getattr(column, "iloc", column)[start:end] for name, column in columns.items()}, start, end)
        for start, end in bounds
    ]


def _tensor_feature(name: str, column: Any) -> Feature | None:
    """Describe a numeric array that has more than one axis. Its shape is then kept as it is."""
    if isinstance(column, pa.Array | pa.ChunkedArray) or _is_pandas(column, "Series"):
        return None
    if not (_is_sparse(column) or hasattr(column, "__array__")):
        return None
    first = column[:1] if _is_sparse(column) else np.asanyarray(getattr(column, "iloc", column)[:1])
    if first.ndim < 2 or first.dtype.kind not in "biuf":
        return None
    return Feature(name=name, dtype=first.dtype.name, shape=first.shape[1:], kind=kind_of_dtype(first.dtype.name))


def _batch(columns: Mapping[str, Any], start: int, end: int) -> Batch:
    batch = Batch({}, np.arange(start + 1, end + 1))
    for name, column in columns.items():
        if isinstance(column, pa.Array | pa.ChunkedArray):
            add_arrow(batch, name, column)
        elif _is_pandas(column, "Series"):
            _add_series(batch, name, column)
        elif _is_sparse(column):
            add_numpy(batch, name, column.toarray())
        elif hasattr(column, "__array__"):
            add_numpy(batch, name, np.asanyarray(column))
        else:
            add_values(batch, name, list(column))
    return batch


def _add_series(batch: Batch, name: str, series: "pd.Series") -> None:
    values = series.values if isinstance(series.dtype, np.dtype) else series.array
    if series.dtype == np.float16:
        add_arrow(batch, name, pa.array(values, mask=np.isnan(values)))
        return
    if not (
        series.dtype == object or _is_pandas(series.dtype, "PeriodDtype") or _is_pandas(series.dtype, "IntervalDtype")
    ):
        try:
            add_arrow(batch, name, pa.array(values, from_pandas=True))
            return
        except (*ARROW_ERRORS, DataError):
            pass
    is_null = sys.modules["pandas"].isna(values)
    add_values(batch, name, [None if null else value for value, null in zip(series.tolist(), is_null, strict=True)])
