"""The columns that are copied beside the predictions. They stay as written, unparsed."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.cells import cell_text
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.dataset.convert import Converted
from shapeline.components.lib.sources.batch import BadRow

from .formats import python_values


def places_in(known: np.ndarray, rows: np.ndarray) -> pa.Array:
    """Give the index of each row among the sorted `known` ones, or null."""
    return pa.array(np.searchsorted(known, rows), mask=~np.isin(rows, known))


def kept_columns(
    schema: pa.Schema, batch: Converted, rows: np.ndarray, bad: Mapping[int, Sequence[BadRow]]
) -> list[pa.Array]:
    as_read = batch.as_read
    places = places_in(as_read.rows, rows)
    unparsed = {at: bad[int(rows[at])][0].values for at in np.flatnonzero(~np.isin(rows, as_read.rows))}
    columns = []
    for field in schema:
        column = _as_type(as_read.kept.get(field.name, pa.nulls(len(as_read.rows))).take(places), field.type)
        columns.append(_with_unparsed_cells(column, field.name, unparsed) if unparsed else column)
    return columns


def _as_type(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    if column.type == wanted:
        return column
    if column.type == pa.null():
        return pa.nulls(len(column), wanted)
    return pa.array([cell_text(value) for value in python_values(column)], pa.string())


def _with_unparsed_cells(column: pa.Array, name: str, unparsed: Mapping[int, Mapping[str, str]]) -> pa.Array:
    """Fill in the cells that could be recovered from lines that failed to parse."""
    if column.type != pa.string():
        return column
    cells = column.to_pylist()
    for index, values in unparsed.items():
        if found := match_names([name], values):
            cells[index] = cell_text(values[found[name]])
    return pa.array(cells, pa.string())
