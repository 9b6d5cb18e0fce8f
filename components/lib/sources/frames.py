"""The source that reads data in memory: a DataFrame, a dict of arrays, a list of dicts or an Arrow table."""

import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.cells import ARROW_ERRORS
from shapeline.components.lib.columns.infer import kind_of_dtype
from shapeline.components.lib.columns.names import check_names, distinct_names, match_names
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import INTEGER_DTYPES, Feature
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.wording import listed

from .arrays import add_arrow, add_numpy, add_values, columns_of
from .batch import BATCH_ROWS, Batch
from .feature_finder import FeatureFinder, without_rows
from .source import Partition, Reader, Source

if TYPE_CHECKING:
    import pandas as pd

_NAME = "the data"
_BATCH_BYTES = 256 << 20
_LARGEST_SPARSE_BYTES = 2 * 10**9
_PLAIN_DTYPES = frozenset(map(np.dtype, ["bool", "float32", "float64", *INTEGER_DTYPES]))
_FRAME_DTYPES = _PLAIN_DTYPES | {np.dtype(object)}
_NONE = {type(None)}
_PLAIN_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([str]): pa.string(),
}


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
    def of_features(cls, data: Any, finder: FeatureFinder) -> Self:
        """Read a trained model's features. The other columns may hold anything, so they come as nulls."""
        if _is_rows(data):
            (columns, bad_rows), rows, notes = finder.columns_of(data), len(data), list[str]()
        else:
            given, arrays = _frame_columns(data) if _is_pandas(data, "DataFrame") else _columns(data)
            names, notes = distinct_names(given, "The data")
            columns, bad_rows = dict(zip(names, arrays, strict=True)), []
            rows = _count_rows(columns) if isinstance(data, Mapping) else len(data)
            if rows and not columns:
                raise DataError("The data has no columns.", expected=listed(list(finder.features)), fix="add them")
        feature_of = {column: name for name, column in match_names(finder.features, columns).items()}
        converted = dict.fromkeys(columns.keys() - feature_of.keys() - finder.fields_of.keys(), pa.nulls(rows))
        converted |= _convert_stacked({name: columns[name] for name in feature_of}, rows)
        others = {name: column for name, column in columns.items() if name not in converted}
        for name, column in others.items():
            if _holds_objects(column):
                others[name], bad_cells = finder.cells_of(feature_of.get(name, name), list(column))
                bad_rows += bad_cells
        batches = [_with_columns(batch, converted, columns) for batch in _batches(others, rows)]
        partition = Partition(_NAME, notes=tuple(notes), decimal=".")
        return cls(partition, [without_rows(batch, bad_rows) for batch in batches] if bad_rows else batches)

    def open(self) -> tuple[list[Self], list[str]]:
        return [self], []

    def read(self, span: None) -> Iterator[Batch]:
        return iter(self.batches)


def _is_rows(data: object) -> bool:
    return isinstance(data, list) and all(isinstance(row, Mapping) for row in data)


def _holds_objects(column: Any) -> bool:
    """Periods and intervals count too, since a model may have learnt them as numbers or as text."""
    if getattr(column, "ndim", 0) != 1:
        return isinstance(column, list | tuple)
    dtype = column.dtype.categories.dtype if _is_pandas(column.dtype, "CategoricalDtype") else column.dtype
    return column.dtype == object or _is_pandas(dtype, "PeriodDtype") or _is_pandas(dtype, "IntervalDtype")


def _frame_columns(frame: "pd.DataFrame") -> tuple[list[str], list[Any]]:
    """Take short columns of one dtype out together, since making a Series costs more than reading a few rows."""
    dtypes = {str(at): each for at, each in enumerate(frame.dtypes.tolist()) if each in _FRAME_DTYPES}
    arrays: dict[int, Any] = {}
    for keys in arrow.blocks(dtypes, len(frame)):
        positions = list(map(int, keys))
        block = frame.take(positions, axis=1).to_numpy().T
        arrays.update(zip(positions, _python_values(block) if block.dtype == object else block, strict=True))
    for at in set(range(frame.shape[1])) - arrays.keys():
        series = frame.iloc[:, at]
        arrays[at] = _python_values(series.to_numpy()) if series.dtype == object else series
    return _names(frame.columns.tolist()), [arrays[at] for at in range(len(arrays))]


def _python_values(objects: np.ndarray) -> list[Any]:
    return np.where(sys.modules["pandas"].isna(objects), np.array(None), objects).tolist()


def _convert_stacked(columns: Mapping[str, Any], rows: int) -> dict[str, pa.Array]:
    """Convert short columns of one plain type at once. A stack that Arrow refuses is left out."""
    types: dict[str, Any] = {}
    for name, column in columns.items():
        if type(column) is np.ndarray:
            if column.ndim == 1 and column.dtype in _PLAIN_DTYPES:
                types[name] = column.dtype
        elif isinstance(column, list | tuple) and (kinds := frozenset(map(type, column)) - _NONE) in _PLAIN_TYPES:
            types[name] = kinds
    converted: dict[str, pa.Array] = {}
    for names in arrow.blocks(types, rows):
        parts, kind = [columns[name] for name in names], types[names[0]]
        try:
            if isinstance(kind, np.dtype):
                stack = pa.array(np.concatenate(parts), from_pandas=True)
            else:
                stack = pa.array(list(itertools.chain(*parts)), _PLAIN_TYPES[kind], from_pandas=True)
        except ARROW_ERRORS:
            continue
        converted |= {name: stack.slice(number * rows, rows) for number, name in enumerate(names)}
    return converted


def _with_columns(batch: Batch, converted: Mapping[str, pa.Array], order: Iterable[str]) -> Batch:
    if repeated := batch.columns.keys() & converted.keys():
        raise DataError(f"Two columns are named {min(repeated)!r}.", fix="rename or remove one")
    start, size = int(batch.rows[0]) - 1, len(batch.rows)
    own = {name: column if len(column) == size else column.slice(start, size) for name, column in converted.items()}
    return replace(batch, columns={name: own[name] for name in order if name in own} | batch.columns)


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
    elif _is_pandas(data, "DataFrame"):
        pairs = list(data.items())
    elif isinstance(data, Mapping):
        _require_same_order(data)
        pairs = list(data.items())
    elif isinstance(data, np.ndarray) and data.dtype.names:
        pairs = [(name, data[name]) for name in data.dtype.names]
    elif _is_rows(data):
        pairs = list(columns_of(data, _NAME).items())
    else:
        raise SpecError(
            "The data is of a kind that cannot be read.",
            expected="a pandas DataFrame, a dict of arrays, a list of dicts or an Arrow table",
            found=type(data).__name__,
            fix='give each array a name: {"x": array}',
        )
    # Not every layout of a sparse matrix can be cut into rows.
    return _names(name for name, _ in pairs), [column.tocsr() if _is_sparse(column) else column for _, column in pairs]


def _require_same_order(columns: Mapping[Any, Any]) -> None:
    """pandas matches the rows of several Series by their index, and here they are matched by position."""
    indexes = {name: column.index for name, column in columns.items() if _is_pandas(column, "Series")}
    for (one, index), (other, next_index) in itertools.pairwise(indexes.items()):
        if len(index) == len(next_index) and not index.equals(next_index):
            raise DataError(
                f"The Series {one!r} and {other!r} have different indexes, so their rows may not match.",
                fix="give pandas.DataFrame(data) to match them by index, or each one's to_numpy() to go by position",
            )


def _names(labels: Iterable[Any]) -> list[str]:
    return [".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label) for label in labels]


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
    if series.dtype != object:
        try:
            add_arrow(batch, name, pa.array(values, from_pandas=True))
            return
        except (*ARROW_ERRORS, DataError):
            pass
    is_null = sys.modules["pandas"].isna(values)
    add_values(batch, name, [None if null else value for value, null in zip(series.tolist(), is_null, strict=True)])
