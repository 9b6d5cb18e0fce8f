"""Telling codes such as `V57` among `250.83` and `428` from typing errors and stray markers among amounts."""

from dataclasses import dataclass, field

import numpy as np

from .cells import DIGIT, Cells

_CODE = r"(?:[A-Z]{1,3}|[a-z])[-_]?\d[\dA-Z.]*|\d{4,}[A-Z]"
"""`V57`, `E878.8` or `3074F`. After a short number, a letter is more likely a unit."""
_AMOUNT = r"[OoIl][\d.]+|\d+[OIKMW]|(?:USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|RM|ERR)[-_]?[\d.]+"
"""What has that form and is no code: a letter in a digit's place, a multiple, a currency or an error's number."""
_MIN_ROWS = 5
_MIN_ROWS_PER_CODE, _MIN_ROWS_PER_NUMBER = 1.5, 3
_MARKER_RATIO = 30
"""A cell that is this many times as frequent as the average number stands for no value."""
_MARKER_LETTERS = ("E", "N", "X")
"""A column's only code is a marker if it starts so, as a device's `E01` does."""
_EXAMPLES = 2


@dataclass
class CodeCounts:
    """Of the batches that have such cells. Distinct cells are counted in each batch alone."""

    rows: int = 0
    distinct: int = 0
    examples: dict[str, bool] = field(default_factory=dict)
    number_rows: int = 0
    distinct_numbers: int = 0

    @property
    def are_categories(self) -> bool:
        """Whether the codes and the numbers beside them recur alike."""
        if self.rows < _MIN_ROWS or not self.number_rows:
            return False
        per_code, per_number = self.rows / self.distinct, self.number_rows / self.distinct_numbers
        recur = per_code >= _MIN_ROWS_PER_CODE and per_number >= _MIN_ROWS_PER_NUMBER
        is_lone_marker = len(self.examples) == 1 and min(self.examples).upper().startswith(_MARKER_LETTERS)
        return recur and per_code <= _MARKER_RATIO * per_number and not is_lone_marker


def count_codes(cells: Cells, is_number: np.ndarray, others: np.ndarray) -> CodeCounts:
    if not is_number.any():
        return CodeCounts()
    is_code = np.zeros(len(cells), bool)
    is_code[cells.matching(_CODE, others & (cells.classes & DIGIT > 0))] = True
    is_code[cells.matching(_AMOUNT, is_code)] = False
    if not len(codes := np.flatnonzero(is_code)):
        return CodeCounts()
    commonest = codes[np.argsort(-cells.counts[codes], kind="stable")[:_EXAMPLES]]
    examples = dict.fromkeys(cells.strings(commonest), True)
    return CodeCounts(cells.count(is_code), len(codes), examples, cells.count(is_number), int(is_number.sum()))
