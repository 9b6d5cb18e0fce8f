"""Giving values back the form that they had in training, where another format or program has changed their type."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.wording import listed, quoted
from shapeline.components.lib.reading.base.nested_lists import Nested, is_present
from shapeline.components.lib.reading.base.reader import Batch
from shapeline.components.lib.reading.cells.distinct import is_text
from shapeline.components.lib.reading.cells.numbers import EXACT_IN_FLOAT64
from shapeline.components.lib.reading.cells.spellings import Spellings

from .plan import Conventions

# Indexing many categories takes longer than predicting a few rows.
_spellings_of = functools.lru_cache(maxsize=64)(Spellings)


def _rewritten(text: pa.Array, among: np.ndarray, rewrite: Callable[[str], str | None]) -> pa.Array:
    """Rewrite some cells, each distinct one once."""
    among = among & is_present(text)
    if not among.any():
        return text
    text = text.cast(pa.string())
    encoded = text.filter(pa.array(among)).dictionary_encode()
    cells = pa.array([rewrite(cell) for cell in encoded.dictionary.to_pylist()], pa.string())
    return pc.replace_with_mask(text, pa.array(among), cells.take(encoded.indices))


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        return pa.array(np.datetime_as_string(values.to_numpy(zero_copy_only=False)), mask=~is_present(values))
    if pa.types.is_floating(values.type):
        # NumPy gives a whole float its point, which tells it from an integer.
        return pa.array(values.to_numpy(zero_copy_only=False).astype(str), mask=~is_present(values))
    return values.cast(pa.string())


def with_decimal_mark(batch: Batch, mark: str | None) -> Batch:
    """Write the numbers that a sheet, say, stores among its text with the decimal mark that the text is read by."""
    columns = dict(batch.columns)
    for name in batch.typed_rows.keys() & columns.keys() if mark == "," else ():
        if is_text(columns[name].type):
            columns[name] = _rewritten(columns[name], batch.was_typed(name), lambda cell: cell.replace(".", ","))
    return replace(batch, columns=columns)


@dataclass
class RetypedColumn:
    """One feature's values, on their way in. It remembers what the user should be warned of."""

    feature: Feature
    conventions: Conventions
    categories: tuple[str, ...]
    """Those of the training data that another program could retype."""
    warnings: dict[str, str] = field(default_factory=dict)
    """What the user should be told of the values that it has restored: one of each kind."""

    def __post_init__(self) -> None:
        self._spellings = _spellings_of(self.categories)

    def afresh(self) -> Self:
        """Give a copy with no warnings, for one batch."""
        fresh = copy.copy(self)
        fresh.warnings = {}
        return fresh

    def restore(self, column: pa.Array, was_typed: np.ndarray) -> pa.Array:
        """`was_typed` marks the cells of a text column that were numbers, booleans or dates in their source."""
        feature, nested = self.feature, Nested.of(column)
        values = nested.leaves
        if values.type in (pa.null(), pa.binary()) or feature.encoded_image or feature.is_timestamp:
            return column
        if is_text(column.type):
            return self._cells(column, was_typed)
        is_named = feature.dtype == "string" and feature.kind == "category" and not is_text(values.type)
        if is_named or (feature.has_long_integers and feature.kind == "category" and pa.types.is_floating(values.type)):
            return nested.build(_rewritten(_as_text(values), np.ones(len(values), bool), self._category))
        return column

    def _cells(self, text: pa.Array, was_typed: np.ndarray) -> pa.Array:
        feature = self.feature
        if feature.kind == "category" and (feature.is_textual or feature.has_long_integers):
            if feature.is_textual and self._spellings:
                self._check_written(text.filter(pa.array(~was_typed)))
            return _rewritten(text, was_typed, self._category)
        mark = "." if feature.is_textual else self.conventions.decimal
        return _rewritten(text, was_typed, lambda cell: None if cell == "nan" else cell.replace(".", mark))

    def _category(self, text: str) -> str | None:
        plain = text.removesuffix(".0")
        if text in ("", "nan") or text in self.conventions.missing_texts or plain in self.conventions.missing_texts:
            return None
        if self.feature.is_integer and not _may_have_lost_digits(text):
            return plain
        meant = self._spellings.of(text)
        if len(meant) == 1:
            return meant[0]
        could_be = f"could be any of {listed(meant)}" if meant else "is none of the categories that the model knows"
        self.warnings.setdefault(
            "several" if meant else "none",
            f"{self.feature.name!r} holds {plain}, which did not come as text and {could_be}. "
            f"Read the column as text, as with pandas' dtype={{{self.feature.name!r}: str}}.",
        )
        return plain

    def _check_written(self, text: pa.Array) -> None:
        """Text is taken as it is written: `1.10` may well be a new version, and not `1.1`."""
        for cell in text.cast(pa.string()).drop_null().unique().to_pylist():
            if (alike := self._spellings.of(cell.strip())) and cell.strip() not in alike:
                self.warnings.setdefault(
                    "respelt",
                    f"{self.feature.name!r} holds the text {quoted(cell)}, which is taken as a new category. "
                    f"If it is the training data's {quoted(alike[0])}, write it so.",
                )


def _may_have_lost_digits(text: str) -> bool:
    try:
        return not text.lstrip("-").isdigit() and abs(float(text)) >= EXACT_IN_FLOAT64
    except ValueError:
        return False
