"""Categories such as `007`, `1.0` and `TRUE`, which pandas and spreadsheets turn into numbers, booleans and dates."""

import re
from collections.abc import Hashable, Iterable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .dates import ISO, nanoseconds
from .numbers import PLAIN

_MOST_SPELLINGS = 50_000
_RETYPABLE = rf"(?i)^\s*(?:{PLAIN}|true|false|{ISO})\s*$"
_INTEGER = re.compile(r"[-+]?[0-9]+")


def retypable(values: np.ndarray, least: int) -> list[str]:
    """List those of some categories, given as bytes, that another program could retype; the commonest first.

    One that occurs less than `least` times is not in the model's vocabulary, and may be one person's number.
    """
    counted = pa.array(values, pa.binary()).value_counts()
    counted = counted.filter(pc.greater_equal(counted.field("counts"), least))
    found = counted.filter(pc.match_substring_regex(counted.field("values"), _RETYPABLE))
    commonest = np.argsort(-found.field("counts").to_numpy(), kind="stable")[:_MOST_SPELLINGS]
    return list(dict.fromkeys(value.decode().strip() for value in found.field("values").take(commonest).to_pylist()))


def _meaning(text: str) -> Hashable | None:
    if text.lower() in ("true", "false"):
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
        alike = self._by_meaning.get(_meaning(text), [])
        return [each for each in alike if Decimal(each) == Decimal(text)] if _INTEGER.fullmatch(text) else alike
