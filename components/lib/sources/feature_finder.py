"""Finding a trained model's features among Python values. Each row and each cell is judged as if it were alone."""

import functools
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.names import did_you_mean, match_names
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.wording import listed

from . import spark_vectors
from .arrays import add_values
from .batch import BadRow, Batch

_LISTS = (list, tuple, np.ndarray)


class FeatureFinder:
    """Rows are numbered from 1. The cells of a bad row come as None."""

    def __init__(self, features: Sequence[Feature], may_name_files: bool = True) -> None:
        self._without_paths = {each.name for each in features if each.encoded_image and not may_name_files}
        self.features = {feature.name: feature for feature in features}
        self.fields_of: dict[str, list[str]] = {}
        """By the name of an object: the features inside it, as `address.city` is inside `address`."""
        for name in self.features:
            for outer in objects_around(name):
                self.fields_of.setdefault(outer, []).append(name)

    def columns_of(self, rows: Sequence[Mapping[Any, Any]]) -> tuple[dict[str, Sequence[Any]], list[BadRow]]:
        """Turn rows into a column for each feature. A row that lacks a key is bad, since the key may be misspelt."""
        names, found, bad_rows = self.features.keys(), [], []
        guess = functools.cache(did_you_mean)
        for number, row in enumerate(rows, 1):
            if not names <= row.keys():
                cells = self._flattened(row, "")
                key_of = match_names(names, cells)
                if absent := [name for name in names if name not in key_of]:
                    unread = tuple(sorted(cells.keys() - key_of.values()))
                    bad_rows.append(_without_keys(number, absent, guess(absent[0], unread)))
                row = dict.fromkeys(names) if absent else {name: cells[key] for name, key in key_of.items()}
            # Every image file holds a NUL byte, and no path does.
            for name in self._without_paths:
                if not (row[name] is None or (isinstance(row[name], bytes) and b"\0" in row[name])):
                    bad_rows.append(_not_an_image(number, name))
                    row = {**row, name: None}
            found.append(tuple(map(row.__getitem__, names)))
        return dict(zip(names, zip(*found, strict=True), strict=False)), bad_rows

    def _flattened(self, row: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
        """Name the cells as training named its columns. The fields of an object that is None are None."""
        cells = {f"{prefix}{key}": value for key, value in row.items()}
        for name in cells.keys() & self.fields_of.keys():
            value, fields = _interval_as_object(cells[name]), {}
            if isinstance(value, Mapping) and (name not in self.features or self._has_fields(name, value)):
                cells[name], fields = None, self._flattened(value, f"{name}.")
            elif name in self.features:
                continue
            elif _nan_as_none([value])[0] is None:
                fields = dict.fromkeys(self.fields_of[name])
            elif isinstance(value, _LISTS):
                fields = _fields_of_list(name, value) if len(value) else {each: [] for each in self.fields_of[name]}
            cells = fields | cells
        return cells

    def _has_fields(self, name: str, value: Mapping[Any, Any]) -> bool:
        """Whether an object holds a feature. Training data may have had both objects and numbers under one key."""
        return any(f"{name}.{key}" in self.features or f"{name}.{key}" in self.fields_of for key in value)

    def cells_of(self, name: str, values: Sequence[Any]) -> tuple[list[Any], list[BadRow]]:
        """Give a feature's values in a form that their neighbours cannot change when they become one Arrow array."""
        cells, bad_rows = _nan_as_none(values), []
        if name not in self.features:
            return list(map(_interval_as_object, cells)), []
        feature, kinds = self.features[name], set(map(type, cells)) - {type(None)}
        if (period := _of_pandas("Period")) in kinds and not feature.is_textual:
            # Parquet holds a period as its number.
            cells = [cell.ordinal if type(cell) is period else cell for cell in cells]
        if feature.shape and dict in kinds:
            cells = _with_dense_vectors(name, cells)
        if len(kinds) == 1 and not issubclass(kinds.pop(), Mapping if feature.shape else (Mapping, *_LISTS)):
            return cells, []
        for index, cell in enumerate(cells):
            cell = cell if feature.shape else _single_value(feature, cell)
            is_object = isinstance(cell, Mapping) and not self._has_fields(name, cell)
            if is_object or (isinstance(cell, _LISTS) and not feature.shape):
                bad_rows.append(wrong_shape(index + 1, feature, cell))
                cell = None
            cells[index] = cell
        return cells, bad_rows


def objects_around(name: str) -> list[str]:
    """Give `a` and `a.b` for `a.b.c`."""
    return [name[:at] for at, character in enumerate(name) if character == "."]


def _of_pandas(name: str) -> Any:
    return getattr(sys.modules.get("pandas"), name, None)


def _interval_as_object(value: Any) -> Any:
    """Parquet holds an interval as its two ends."""
    return {"left": value.left, "right": value.right} if type(value) is _of_pandas("Interval") else value


def _nan_as_none(values: Sequence[Any]) -> list[Any]:
    """Put None for the NaN, NaT and NA among Python values, which would give their neighbours another type."""
    na, nat = _of_pandas("NA"), _of_pandas("NaT")
    return [
        None if value is na or value is nat or (isinstance(value, float) and math.isnan(value)) else value
        for value in values
    ]


def _fields_of_list(name: str, objects: object) -> dict[str, Any]:
    batch = Batch({}, np.array([1]))
    add_values(batch, name, [objects])
    return {path: column[0].as_py() for path, column in batch.columns.items()}


def _with_dense_vectors(name: str, cells: Sequence[Any]) -> list[Any]:
    objects = {at: cell for at, cell in enumerate(cells) if type(cell) is dict and spark_vectors.from_objects([cell])}
    vectors = spark_vectors.as_dense(name, pa.array(objects.values(), spark_vectors.VECTOR))
    dense = dict(zip(objects, vectors.to_numpy(zero_copy_only=False), strict=True))
    return [dense.get(at, cell) for at, cell in enumerate(cells)]


def _single_value(feature: Feature, cell: Any) -> Any:
    """Take a value out of its list. Mixed types become text, so give it the type whose text means what it does."""
    if isinstance(cell, np.ndarray | np.bool_):
        cell = cell.tolist()
    while isinstance(cell, list | tuple) and len(cell) <= 1:
        [cell] = _nan_as_none(cell) or [None]
    if isinstance(cell, bool) and not feature.is_textual:
        return int(cell)
    if isinstance(cell, float) and cell.is_integer() and (feature.dtype == "bool" or feature.kind == "text"):
        return int(cell)
    return cell


def _without_keys(row: int, absent: Sequence[str], guess: str) -> BadRow:
    fix = "add the keys, with None (in JSON, null) where there is no value" + (f"; {guess}" if guess else "")
    found = f"a row that lacks {listed(absent)}"
    return BadRow(row, "absent_key", "is absent", "a key for every feature", found, fix, absent[0])


def wrong_shape(row: int, feature: Feature, cell: Any) -> BadRow:
    expected, fix = "a list" if feature.shape else "a single value", "give the value itself"
    shown = "an object" if isinstance(cell, Mapping) else f"{len(cell):,} values"
    return BadRow(row, "unparsable_shape", "has the wrong shape", expected, shown, fix, feature.name)


def _not_an_image(row: int, name: str) -> BadRow:
    expected, fix = "the bytes of a PNG, JPEG, BMP or GIF file", "send the image itself, and not its path"
    return BadRow(row, "not_an_image", "is not an image", expected, "something else", fix, name)


def without_rows(batch: Batch, bad_rows: Sequence[BadRow]) -> Batch:
    """Move those of the bad rows that are in a batch out of its columns."""
    own = [bad for bad in bad_rows if batch.rows[0] <= bad.row <= batch.rows[-1]]
    kept = np.flatnonzero(~np.isin(batch.rows, [bad.row for bad in own]))
    columns = {name: column.take(kept) for name, column in batch.columns.items()}
    in_order = sorted([*batch.bad_rows, *own], key=lambda bad: bad.row)
    return replace(batch, columns=columns, rows=batch.rows[kept], bad_rows=in_order)
