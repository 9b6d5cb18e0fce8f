"""A short way in for rows that have numbers where a model reads numbers, and strings where it reads strings.

Such columns, and dates in ISO 8601, have no conventions to settle. They need no survey and no plan, which take longer
than predicting a few rows. Whatever is in doubt, or has to be reported, is left to `for_model`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.contract import Feature

from .base.arrays import ARROW_REFUSALS
from .base.options import DataOptions
from .base.reader import BATCH_ROWS
from .cells.dates import ISO
from .for_model import options_as_run
from .types.cast import cast
from .types.plan import Rule
from .types.settled import settled_conventions

_MOST_RECORDS = 1000
"""Python values are looked at one by one here."""
_ISO_DATE = re.compile(ISO)
_NUMBER_TYPES = {bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64}


def _is_plain(feature: Feature) -> bool:
    if feature.shape or feature.kind not in ("number", "category", "text", "datetime"):
        return False
    is_number = feature.is_integer or feature.is_float or feature.dtype == "bool"
    return feature.dtype == "string" or feature.is_timestamp or (is_number and not feature.has_long_integers)


def _are_names(names: Iterable[object]) -> bool:
    names = list(names)
    return all(type(name) is str for name in names) and len(set(names)) == len(names) <= limits.MAX_COLUMNS


def _columns(data: object) -> "pd.DataFrame | Mapping[str, list[Any]] | None":
    """Take a DataFrame, or a few rows as a list of dicts or a dict of lists."""
    if isinstance(data, pd.DataFrame):
        return data if 0 < len(data) <= BATCH_ROWS and _are_names(data.columns.tolist()) else None
    if type(data) is list and 0 < len(data) <= _MOST_RECORDS and all(type(row) is dict for row in data):
        if any(row.keys() != data[0].keys() for row in data):
            return None
        data = {name: [row[name] for row in data] for name in data[0]}
    if type(data) is dict and _are_names(data) and all(type(column) is list for column in data.values()):
        lengths = set(map(len, data.values()))
        return data if len(lengths) == 1 and 0 < lengths.pop() <= _MOST_RECORDS else None
    return None


def _family(cells: "pd.Series | list[Any]") -> str | None:
    """Tell numbers, times and other objects apart, as NumPy's kinds `f`, `M` and `O`."""
    if isinstance(cells, list):
        types = {type(cell) for cell in cells if cell is not None and cell is not np.nan}
        return "f" if len(types) == 1 and types <= _NUMBER_TYPES else "O"
    dtype = cells.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufM" and dtype != np.float16:
        return "M" if dtype.kind == "M" else "f"
    return "O" if dtype.kind == "O" else None


def _typed(cells: "pd.Series | list[Any]", feature: Feature) -> pa.Array | None:
    """Give a column as Arrow, if its type is of the feature's family or it has no values."""
    if not (family := _family(cells)):
        return None
    try:
        column = pa.array(cells if isinstance(cells, list) else cells.values, from_pandas=True)
    except ARROW_REFUSALS:
        return None
    if not isinstance(column, pa.Array):
        return None
    if column.type == pa.null() or (family == "f" and column.null_count == len(column)):
        return pa.nulls(len(column))
    if column.type == pa.large_string():
        column = column.cast(pa.string())
    if column.type == pa.string() and column.nbytes <= limits.MAX_CELL_BYTES:
        if feature.is_timestamp or feature.kind == "datetime":
            are_iso = all(map(_ISO_DATE.fullmatch, set(column.to_pylist()) - {None}))
            return column if are_iso and feature.is_textual else None
        return column if feature.is_textual else None
    return column if not feature.is_textual and family == ("M" if feature.is_timestamp else "f") else None


class TypedFrames:
    """Reads rows in memory for one model."""

    def __init__(self, card: ModelCard) -> None:
        features, options = card.features_to_read, options_as_run(card, DataOptions())
        self._spellings = {name: {*known, None} for name, known in card.spellings.items() if known}
        self._rules = []
        if card.keeps_conventions and all(map(_is_plain, features)):
            self._rules = [
                Rule(feature, feature.name, settled_conventions(feature, card.contract, options, "."), True)
                for feature in features
            ]

    def _may_be_respelt(self, name: str, values: pa.Array) -> bool:
        """Where categories look like numbers, one that is not written as in training may call for a warning."""
        return name in self._spellings and not self._spellings[name].issuperset(values.to_pylist())

    def table(self, data: object) -> pa.Table | None:
        """Give what `table_for_model` would, or None if the data must go through that."""
        if not self._rules or (given := _columns(data)) is None:
            return None
        columns = {}
        for rule in self._rules:
            name = rule.feature.name
            if name not in given or (values := _typed(given[name], rule.feature)) is None:
                return None
            columns[name], misfits = cast(values, False, rule)
            if len(misfits) or self._may_be_respelt(name, values):
                return None
        return pa.table(columns)
