"""From the Python values that a driver gives to Arrow columns. Drivers agree on those, but not on declared types."""

import datetime
import decimal
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.query_result import DECIMAL, JSON, PARSE_AS
from shapeline.components.lib.columns.cells import ARROW_ERRORS, cell_text
from shapeline.components.lib.columns.nested import make_list

_BASE_TYPES = (bool, int, float, str, bytes, datetime.datetime, datetime.date, list, tuple, dict, np.generic)
_ARROW_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({str}): pa.string(),
    frozenset({bytes}): pa.binary(),
    frozenset({bytearray}): pa.binary(),
    frozenset({memoryview}): pa.binary(),
    frozenset({datetime.date}): pa.date32(),
    frozenset({datetime.timedelta}): pa.duration("us"),
}


class Column(NamedTuple):
    values: pa.Array
    parse_as: bytes | None = None

    def field(self, name: str) -> pa.Field:
        return pa.field(name, self.values.type, metadata={PARSE_AS: self.parse_as} if self.parse_as else None)


def to_column(values: Sequence[Any]) -> Column:
    """Convert without loss. What has no one Arrow type, such as objects, or numbers among text, is kept as JSON."""
    try:
        column = _typed(values)
    except ARROW_ERRORS:
        column = None
    if column:
        return column
    texts = [None if value is None else json.dumps(value, default=cell_text) for value in values]
    return Column(pa.array(texts, pa.string()), JSON)


def _base_type(kind: type) -> type:
    """Some drivers give subclasses of their own."""
    return next((base for base in _BASE_TYPES if issubclass(kind, base)), kind)


def _typed(values: Sequence[Any]) -> Column | None:
    kinds = frozenset(map(_base_type, set(map(type, values)) - {type(None)}))
    if kinds & {np.generic, np.ndarray}:
        return _typed([value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in values])
    if kinds in _ARROW_TYPES:
        return Column(pa.array(values, _ARROW_TYPES[kinds]))
    if kinds == {datetime.datetime}:
        has_zone = next(value for value in values if value is not None).tzinfo is not None
        return Column(pa.array(values, pa.timestamp("us", "UTC" if has_zone else None)))
    if decimal.Decimal in kinds and kinds <= {decimal.Decimal, int, float}:
        # Arrow's decimals have one scale for all rows, at most 76 digits, and no NaN.
        texts = [None if text == "NaN" else text for text in map(cell_text, values)]
        return Column(pa.array(texts, pa.string()), DECIMAL)
    if kinds <= {list, tuple}:
        return _lists(values)
    if len(kinds) > 1 or dict in kinds:
        return None
    # A UUID, a time of day, an address, a range and the like.
    return Column(pa.array(list(map(cell_text, values)), pa.string()))


def _lists(values: Sequence[Any]) -> Column | None:
    items = list(itertools.chain.from_iterable(filter(None, values)))
    inner = _typed(items)
    if inner is None:
        return None
    lengths = np.array([len(value or ()) for value in values])
    present = np.array([value is not None for value in values])
    return Column(make_list(lengths, inner.values, present), inner.parse_as)
