"""Undoing type changes: pandas and spreadsheets turn the categories `007` and `TRUE` into 7 and True."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core.wording import listed, quoted

from .cells import is_text
from .dates import ISO, nanoseconds
from .nested import Nested, is_present
from .numbers import EXACT_IN_FLOAT64, PLAIN
from .parser import ColumnParser
from .values import iso_text

_MOST_SPELLINGS = 50_000
_RETYPABLE = rf"(?i)^\s*(?:{PLAIN}|true|false|yes|no|{ISO})\s*$"
_YES_OR_NO = {"true": "yes", "false": "no"}
_INTEGER = re.compile(r"[-+]?[0-9]+")


def retypable(values: np.ndarray, least: int) -> list[str]:
    """List the categories, given as bytes, that look like numbers, booleans or dates; the most common first.

    One that occurs less than `least` times is not in the model's vocabulary, and may be one person's number.
    """
    counted = pa.array(values, pa.binary()).value_counts()
    counted = counted.filter(pc.greater_equal(counted.field("counts"), least))
    found = counted.filter(pc.match_substring_regex(counted.field("values"), _RETYPABLE))
    commonest = np.argsort(-found.field("counts").to_numpy(), kind="stable")[:_MOST_SPELLINGS]
    return list(dict.fromkeys(value.decode().strip() for value in found.field("values").take(commonest).to_pylist()))


def _meaning(text: str) -> Hashable | None:
    if text.lower() in ("true", "false", "yes", "no"):
        return text.lower()
    if re.fullmatch(PLAIN, text, re.ASCII):
        return float(text)
    try:
        return ("instant", nanoseconds(text)) if re.fullmatch(ISO, text) else None
    except ValueError:
        return None


class Spellings:
    """The categories of one feature, by the value that each becomes when it is retyped."""

    def __init__(self, categories: Iterable[str]) -> None:
        self._by_meaning: dict[Hashable, list[str]] = {}
        for category in categories:
            if (meaning := _meaning(category)) is not None:
                self._by_meaning.setdefault(meaning, []).append(category)

    def __bool__(self) -> bool:
        return bool(self._by_meaning)

    def of(self, text: str) -> list[str]:
        """List the categories that a value could have been. An integer has kept all of its digits; a float may not."""
        alike = self._by_meaning.get(_meaning(text)) or self._by_meaning.get(_YES_OR_NO.get(text.lower()), [])
        return [each for each in alike if Decimal(each) == Decimal(text)] if _INTEGER.fullmatch(text) else alike


def with_decimal_comma(column: pa.Array, was_typed: np.ndarray) -> pa.Array:
    """Give a decimal comma to the numbers that were made text: a sheet's cells, decimals, and lists of decimals."""
    if is_text(column.type):
        return _rewritten(column, was_typed, lambda cell: cell.replace(".", ","))
    nested = Nested.of(column)
    if was_typed.any() and is_text(nested.leaves.type):
        return nested.build(pc.replace_substring(nested.leaves, ".", ","))
    return column


@dataclass
class TypeRestorer:
    """Gives one batch of a feature's new values the form that they had in training."""

    parser: ColumnParser
    spellings: Spellings
    warnings: dict[str, str]
    """Those of the batch, which it adds to."""

    def restore(self, column: pa.Array, was_typed: np.ndarray) -> pa.Array:
        """`was_typed` marks the cells of a text column that were numbers, booleans or dates in their source."""
        feature = self.parser.feature
        if feature.encoded_image or feature.is_timestamp:
            return column
        if is_text(column.type):
            return self._text(column, was_typed)
        if feature.kind != "category":
            return with_decimal_comma(column, was_typed) if self.parser.format.decimal == "," else column
        nested = Nested.of(column)
        values = nested.leaves
        if values.type in (pa.null(), pa.binary()) or is_text(values.type):
            return column
        if feature.dtype == "string" or (feature.has_long_integers and pa.types.is_floating(values.type)):
            return nested.build(_rewritten(_as_text(values), np.ones(len(values), bool), self._category))
        return column

    def _text(self, text: pa.Array, was_typed: np.ndarray) -> pa.Array:
        feature = self.parser.feature
        if feature.kind == "category" and (feature.is_textual or feature.has_long_integers):
            if feature.is_textual and self.spellings:
                self._warn_of_other_spellings(text.filter(pa.array(~was_typed)))
            return _rewritten(text, was_typed, self._category)
        mark = "." if feature.is_textual else self.parser.format.decimal
        return _rewritten(text, was_typed, lambda cell: None if cell == "nan" else cell.replace(".", mark))

    def _category(self, text: str) -> str | None:
        feature, markers, plain = self.parser.feature, self.parser.format.missing_texts, text.removesuffix(".0")
        if text in ("", "nan") or text in markers or plain in markers:
            return None
        if feature.is_integer and not _may_have_lost_digits(text):
            return plain
        meant = self.spellings.of(text)
        if len(meant) == 1:
            return meant[0]
        could_be = f"could be any of {listed(meant)}" if meant else "is none of the categories that the model knows"
        self.warnings.setdefault(
            f"{'several' if meant else 'none'}: {feature.name}",
            f"{feature.name!r} holds {plain}, which did not come as text and {could_be}. "
            f"Read the column as text, as with pandas' dtype={{{feature.name!r}: str}}.",
        )
        return plain

    def _warn_of_other_spellings(self, text: pa.Array) -> None:
        """Text is taken as it is written: `1.10` may well be a new version number, and not `1.1`."""
        for cell in text.cast(pa.string()).drop_null().unique().to_pylist():
            if (alike := self.spellings.of(cell.strip())) and cell.strip() not in alike:
                self.warnings.setdefault(
                    f"respelt: {self.parser.feature.name}",
                    f"{self.parser.feature.name!r} holds the text {quoted(cell)}, which is taken as a new category. "
                    f"If it is the training data's {quoted(alike[0])}, write it so.",
                )


def _rewritten(text: pa.Array, among: np.ndarray, rewrite: Callable[[str], str | None]) -> pa.Array:
    """Rewrite the cells in `among`, each distinct one once."""
    if not among.any() or not (among := among & is_present(text)).any():
        return text
    text = text.cast(pa.string())
    encoded = text.filter(pa.array(among)).dictionary_encode()
    cells = pa.array([rewrite(cell) for cell in encoded.dictionary.to_pylist()], pa.string())
    return pc.replace_with_mask(text, pa.array(among), cells.take(encoded.indices))


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        return iso_text(values)
    if pa.types.is_floating(values.type):
        # NumPy gives a whole float its point, which tells it from an integer.
        return pa.array(values.to_numpy(zero_copy_only=False).astype(str), mask=~is_present(values))
    return values.cast(pa.string())


def _may_have_lost_digits(text: str) -> bool:
    try:
        return not text.lstrip("-").isdigit() and abs(float(text)) >= EXACT_IN_FLOAT64
    except ValueError:
        return False
