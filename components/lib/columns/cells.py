"""Text cells. A column is held as its distinct cells, so that each is parsed once however often it occurs."""

import datetime
import decimal
import json
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .names import nfc
from .nested import mask_of, with_nulls

MARKERS = ("NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "?", "#N/A", "<NA>", "\\N")
"""The missing-value markers of every column, unless `data.missing` lists others."""
NUMBER_MARKERS = (
    "None", "none", "NONE", "na", "Na", "n.a.", "N.A.", "NAN", "Null", "NaT", "nil", "missing", "-", "--", "–", "—",
    ".", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!",
)  # fmt: skip
"""Further markers in columns of numbers, dates, booleans and lists. In a text column they are values."""
ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
"""What `pa.array` raises for values of mixed types."""

DIGIT, POINT, SIGN, EXPONENT, LETTER, OTHER = (1 << bit for bit in range(6))
_CLASSES = np.full(256, OTHER, np.uint8)
for _characters, _class in (
    (bytes(range(65, 91)) + bytes(range(97, 123)), LETTER),
    (b"0123456789", DIGIT),
    (b".", POINT),
    (b"+-", SIGN),
    (b"eE", EXPONENT),
):
    _CLASSES[list(_characters)] = _class


def is_text(values: pa.DataType) -> bool:
    return pa.types.is_string(values) or pa.types.is_dictionary(values)


def byte_offsets(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Give the bytes of a string or binary array, and where each value starts and the last ends."""
    if not len(values):
        return np.empty(0, np.uint8), np.zeros(1, np.int32)
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(values) + 1, values.offset * 4)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def cell_text(value: object) -> str | None:
    """Write a value as a CSV would hold it."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, str):
        return value if value is None or value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=cell_text)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return format(value, "f") if isinstance(value, decimal.Decimal) else str(value)


def nfc_strings(strings: pa.Array, known: tuple[str, ...] = ()) -> pa.Array:
    """Normalise to NFC, or else to the form that a string has in `known`. Arrow's `utf8_normalize` cannot compose."""
    if byte_offsets(strings)[0].max(initial=0) < 0x80:
        return strings
    encoded, forms = strings.dictionary_encode(), {nfc(each): each for each in known} | {each: each for each in known}
    distinct = [forms.get(each) or forms.get(nfc(each), nfc(each)) for each in encoded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(encoded.indices)


@cache
def string_array(words: tuple[str, ...]) -> pa.Array:
    return pa.array(words, pa.string())


class Cells:
    """Every array but `indices` has one entry per distinct cell. A null counts as a blank."""

    def __init__(self, column: pa.Array, markers: tuple[str, ...] | None) -> None:
        if column.null_count or not pa.types.is_dictionary(column.type):
            column = column.cast(pa.string()).fill_null("").dictionary_encode()
        self.indices: np.ndarray = column.indices.to_numpy()
        """For each row, the index of its cell."""
        self.untrimmed: pa.Array = column.dictionary
        self.text: pa.Array = pc.utf8_trim_whitespace(self.untrimmed)
        self.data, self.offsets = byte_offsets(self.text)
        self.lengths = np.diff(self.offsets)
        self.is_missing_as_text = self.lengths == 0
        """Whether the cell is missing if the column is text."""
        self.is_missing = self.is_missing_as_text
        """Whether the cell is missing if the column is of any other type."""
        if markers is not None:
            self.is_missing = self.is_missing_as_text = self.is_missing | self.is_in(markers)
        # A column of numbers is not worth searching: of the default markers, only `#DIV/0!` has a digit.
        elif not (self.is_missing | (self.classes & DIGIT > 0)).all() or (self.byte_at(0) == ord("#")).any():
            self.is_missing_as_text = self.is_missing | self.is_in(MARKERS)
            self.is_missing = self.is_missing_as_text | self.is_in(NUMBER_MARKERS)

    def __len__(self) -> int:
        return len(self.text)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.indices, minlength=len(self))

    def count(self, chosen: np.ndarray) -> int:
        return int(self.counts[chosen].sum())

    @cached_property
    def classes(self) -> np.ndarray:
        """The classes of character that each cell holds, as bits."""
        classes = np.zeros(len(self), np.uint8)
        if len(self.data):
            filled = self.lengths > 0
            classes[filled] = np.bitwise_or.reduceat(_CLASSES.take(self.data), self.offsets[:-1][filled])
        return classes

    def byte_at(self, position: int) -> np.ndarray:
        """Give each cell's byte at a position, from the end if negative; 0 where the cell is too short."""
        if not len(self.data):
            return np.zeros(len(self), np.uint8)
        places = (self.offsets[:-1] if position >= 0 else self.offsets[1:]) + position
        return self.data.take(places, mode="clip") * (self.lengths >= max(position + 1, -position))

    def is_in(self, words: tuple[str, ...], *, any_case: bool = False) -> np.ndarray:
        short = np.flatnonzero(self.lengths <= max((len(word.encode()) for word in words), default=-1))
        found = np.zeros(len(self), bool)
        if len(short):
            text = self.text if len(short) == len(self) else self.text.take(short)
            found[short] = mask_of(pc.is_in(pc.ascii_lower(text) if any_case else text, string_array(words)))
        return found

    def matching(self, pattern: str, among: np.ndarray) -> np.ndarray:
        """Give the indices of the cells in `among` that fully match a pattern."""
        indices = np.flatnonzero(among)
        if not len(indices):
            return indices
        return indices[mask_of(pc.match_substring_regex(self.text.take(indices), f"^(?:{pattern})$"))]

    def strings(self, indices: np.ndarray) -> list[str]:
        return self.text.take(indices).to_numpy(zero_copy_only=False).tolist() if len(indices) else []

    def first(self, chosen: np.ndarray) -> str:
        return "".join(self.strings(np.flatnonzero(chosen & (self.counts > 0))[:1])) if chosen.any() else ""

    def per_row(self, values: pa.Array | np.ndarray, is_null: np.ndarray) -> pa.Array:
        """Turn one value per distinct cell into one per row."""
        if isinstance(values, np.ndarray):
            return pa.array(values, mask=is_null).take(self.indices)
        return with_nulls(values, is_null).take(self.indices)
