"""Parsing lists from text: as JSON, as Python or NumPy prints them, or as numbers without brackets."""

import ast
import json
import re
import warnings
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core import limits

from .cells import ARROW_ERRORS, DIGIT, OTHER, Cells, cell_text
from .nested import Nested

_NUMPY_GAP = re.compile(r"(?<=[^\s\[,])\s+(?=[^\s\],])")
_BARE_POINT = re.compile(r"(?<=\d)\.(?!\d)")
_QUOTED_GAP = re.compile(r"(?<=')\s+(?=')")
_TOO_DEEP = re.compile(r"(?:\[\s*)" + f"{{{limits.MAX_NESTING + 1}}}")
_WORDS = {"nan": "NaN", "inf": "Infinity", "None": "null", "True": "true", "False": "false"}
_LITERAL_BYTES = 1 << 20
_ITEM = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN|inf)"
_ITEM_WITH_COMMA = rf"(?:{_ITEM}|[-+]?\d+,\d+)"
_SPACED = rf"{_ITEM_WITH_COMMA}(?:(?:\s+|\s*;\s*){_ITEM_WITH_COMMA})+"
# Two numbers with only a comma between them are more likely one, such as 1,5 or 1,234.5.
_WITH_COMMAS = rf"{_ITEM}(?:,\s*{_ITEM}){{2,}}|{_ITEM},\s+{_ITEM}|[-+]?\d*\.\d+,[-+]?\d*\.\d+"


@dataclass
class Lists:
    """Lists of one rank, and which cells they are."""

    indices: np.ndarray
    values: pa.Array
    is_raw: bool
    """Whether the items are still text to be parsed, because their types were mixed."""


def parse_lists(cells: Cells) -> list[Lists]:
    bracketed = np.flatnonzero((cells.byte_at(0) == ord("[")) & (cells.byte_at(-1) == ord("]")) & (cells.counts > 0))
    texts = cells.strings(bracketed)
    parsed = {index: value for index, text in zip(bracketed, texts, strict=True) if (value := _parse(text)) is not None}
    if not parsed:
        return []
    try:
        values = pa.array(list(parsed.values()))
        leaves = Nested.of(values).leaves
        if not pa.types.is_struct(leaves.type) and not may_have_lost_digits(leaves):
            return [Lists(np.array(list(parsed)), values, False)]
    except ARROW_ERRORS:
        pass
    by_rank: dict[int, dict[int, object]] = {}
    for index, text in zip(bracketed, texts, strict=True):
        if index in parsed and (rank := _rank(value := _parse(text, exact=True))):
            by_rank.setdefault(rank, {})[index] = _leaves_as_text(value)
    return [Lists(np.array(list(group)), pa.array(list(group.values())), True) for group in by_rank.values()]


def parse_bare_lists(cells: Cells) -> list[Lists]:
    """Find the cells that are several numbers with no brackets, such as `0.5 1.5`. The numbers stay text."""
    among = (cells.classes & (DIGIT | OTHER) == DIGIT | OTHER) & (cells.counts > 0)
    found = []
    for pattern, separator in ((_SPACED, r"[\s;]+"), (_WITH_COMMAS, r"[\s,]+")):
        if len(indices := cells.matching(pattern, among)):
            found.append(Lists(indices, pc.split_pattern_regex(cells.text.take(indices), separator), True))
    return found


def may_have_lost_digits(leaves: pa.Array) -> bool:
    """Tell whether orjson may have met an integer beyond 64 bits, which it silently rounds."""
    return leaves.type == pa.float64() and (pc.max(pc.abs(leaves)).as_py() or 0) >= 2**63


def _parse(text: str, *, exact: bool = False) -> list[object] | None:
    if _TOO_DEEP.match(text):
        raise limits.too_deep(f"The cell {text[:30]!r}...")
    try:
        return json.loads(text) if exact else orjson.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        if "'" not in text:
            text = _NUMPY_GAP.sub(",", _BARE_POINT.sub(".0", text))
            return json.loads(re.sub("|".join(_WORDS), lambda word: _WORDS[word[0]], text))
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(_QUOTED_GAP.sub(",", text)) if len(text) < _LITERAL_BYTES else None
        return value if isinstance(value, list) else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _rank(value: object, depth: int = 0) -> int | None:
    """Give how deeply a value is nested; None unless every item is nested to the same depth."""
    if isinstance(value, dict) or depth > limits.MAX_NESTING:
        return None
    if not isinstance(value, list):
        return 0
    ranks = {_rank(item, depth + 1) for item in value if item != []} or {min(len(value), 1)}
    inner = ranks.pop()
    return None if ranks or inner is None or (inner == 0 and [] in value) else inner + 1


def _leaves_as_text(value: object) -> object:
    return [_leaves_as_text(item) for item in value] if isinstance(value, list) else cell_text(value)
