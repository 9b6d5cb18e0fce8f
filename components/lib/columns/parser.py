"""A column's parser: it gives the column a feature's dtype and shape, and lists the cells that do not fit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core.contract import Feature, format_shape
from shapeline.components.lib.core.wording import counted, shorten

from .cells import Cells, byte_offsets, cell_text, is_text
from .image_header import read_image_header
from .lists import parse_lists
from .nested import Nested, is_list, is_present, make_list
from .values import ColumnFormat, ValueParser, value_parser

_DTYPES_BY_WIDTH = {1: "uint8", 2: "uint16 (or int16, float16)", 4: "float32 (or int32)", 8: "float64 (or int64)"}


class Problem(NamedTuple):
    """The fields of `core.faults.Fault` that do not depend on the row."""

    reason: str
    problem: str
    expected: str
    fix: str
    model_fix: str
    """The advice for a trained model, whose features no key of the spec can change."""


InvalidCells = dict[int, tuple[Problem, str]]
"""By index in the column: what is wrong with the cell, and what was found."""


@dataclass(frozen=True)
class ColumnParser:
    """Training fits one to each column of each file. New data for a model gets the one that its run stored."""

    feature: Feature
    format: ColumnFormat
    may_reshape: bool
    """Whether the shape was declared, so that values of another rank are reshaped to it."""

    @cached_property
    def value_parser(self) -> ValueParser:
        # In a list of words, `NA` is a word.
        is_word_list = bool(self.feature.shape) and self.feature.is_textual
        return value_parser(self.feature, replace(self.format, missing=()) if is_word_list else self.format)

    @cached_property
    def form(self) -> str:
        """Equal for two scalar features whose cells are parsed alike. It is text, which hashes fast."""
        return repr((self.feature.dtype, self.feature.kind, self.format, self.may_reshape))

    def parse(
        self, column: pa.Array, *, is_raw: bool, is_wrapped: bool, check_lengths: bool
    ) -> tuple[pa.Array, InvalidCells]:
        """Without `check_lengths`, a list of the right rank but the wrong length is valid. See `Batch` for the rest."""
        parsing = _Parsing(self, _unwrapped(column, self.feature) if is_wrapped else column, check_lengths)
        return parsing.parse(is_raw), parsing.invalid


@dataclass
class _Parsing:
    """One call of `ColumnParser.parse`. An argument `rows` gives the index of each value in the whole column."""

    parser: ColumnParser
    column: pa.Array
    check_lengths: bool
    invalid: InvalidCells = field(default_factory=dict)

    @property
    def feature(self) -> Feature:
        return self.parser.feature

    def parse(self, is_raw: bool) -> pa.Array:
        feature, column = self.feature, self.column
        if feature.encoded_image:
            return self._images(column, is_raw)
        if column.type == pa.binary() and not feature.is_textual and not feature.is_timestamp:
            return self._packed_tensors(column)
        if len(feature.shape) > 1 and not feature.is_textual and Nested.of(column).leaves.type == pa.binary():
            return self._packed_tensors(self._joined_steps(column))
        if feature.shape and is_text(column.type) and (is_raw or not feature.is_textual):
            return self._lists_in_text(column)
        return self._values(column, is_raw, np.arange(len(column)))

    def _values(self, column: pa.Array, is_raw: bool, rows: np.ndarray) -> pa.Array:
        feature = self.feature
        if column.null_count == len(column):
            return pa.nulls(len(column), arrow_type(feature))
        if feature.shape:
            return self._tensors(column, is_raw, rows)
        if is_list(column.type) and feature.is_textual and not self.parser.may_reshape:
            column = pa.array([cell_text(value) for value in column.to_pylist()], pa.string())
        elif is_list(column.type):
            column = self._in_shape(column, rows).leaves
        values, invalid = self.parser.value_parser.parse(column, is_raw)
        if len(invalid):
            self._reject(rows[invalid], _wrong_type(feature))
        return values

    def _tensors(self, column: pa.Array, is_raw: bool, rows: np.ndarray) -> pa.Array:
        nested = self._in_shape(column, rows)
        leaves, invalid = self.parser.value_parser.parse(nested.leaves, is_raw)
        for leaf, row in zip(invalid, nested.rows_of(invalid), strict=True):
            self._reject(rows[[row]], _wrong_type(self.feature), _shown(nested.leaves[leaf].as_py()))
        if leaves.null_count and self.feature.is_float:
            leaves = leaves.fill_null(math.nan)
        elif leaves.null_count:
            self._reject(rows[nested.rows_of(np.flatnonzero(~is_present(leaves)))], _null_in_list(self.feature))
        return nested.build(leaves)

    def _in_shape(self, column: pa.Array, rows: np.ndarray) -> Nested:
        """Check the values' shape, and reshape those of another rank."""
        feature, nested = self.feature, Nested.of(column)
        self._reject(rows[nested.rows_with_null_lists], _null_in_list(feature))
        if nested.rank == len(feature.shape):
            for index in nested.rows_with_other_shape(feature.shape) if self.check_lengths else ():
                self._reject(rows[[index]], _wrong_shape(feature), _found_shape(column, index))
            return nested
        is_empty = nested.lengths[0] == 0 if nested.rank else np.zeros(len(rows), bool)
        reshaped = nested.reshaped(feature.shape, is_empty | self.parser.may_reshape)
        sizes = np.diff(nested.leaf_offsets())
        # An empty list is how a tf.Example leaves a scalar out.
        for index in np.flatnonzero(nested.present & ~reshaped.present & ~(is_empty & (not feature.shape))):
            found = counted(sizes[index], "value") if self.parser.may_reshape else ""
            self._reject(rows[[index]], _wrong_shape(feature), found)
        return reshaped

    def _lists_in_text(self, column: pa.Array) -> pa.Array:
        cells = Cells(column, self.parser.format.missing)
        parts, is_bare = [], ~cells.is_missing
        for lists in parse_lists(cells):
            is_bare[lists.indices] = False
            places = np.full(len(cells), -1)
            places[lists.indices] = np.arange(len(lists.indices))
            rows = np.flatnonzero(places[cells.indices] >= 0)
            parts.append((rows, self._values(lists.values.take(places[cells.indices[rows]]), lists.is_raw, rows)))
        rows = np.flatnonzero(is_bare[cells.indices])
        bare = cells.text.take(cells.indices[rows])
        if self.parser.may_reshape and not self.feature.is_textual:
            bare = pc.split_pattern_regex(bare, r"[\s;]+" if self.parser.format.decimal == "," else r"[\s,;]+")
        parts.append((rows, self._values(bare, True, rows)))
        places, rows = np.full(len(column), -1), np.concatenate([rows for rows, _ in parts])
        places[rows] = np.arange(len(rows))
        return pa.concat_arrays([values for _, values in parts]).take(pa.array(places, mask=places < 0))

    def _images(self, column: pa.Array, is_raw: bool) -> pa.Array:
        feature, nested = self.feature, Nested.of(column)
        contents, invalid = self.parser.value_parser.parse(nested.reshaped((), nested.present).leaves, is_raw)
        self._reject(invalid, _wrong_type(feature))
        for row in np.flatnonzero(is_present(contents)):
            if (header := read_image_header(feature.name, contents[row].as_py())) is None:
                self._reject([row], _wrong_type(feature))
            elif any(size not in (None, found) for size, found in zip(feature.shape[:2], header.shape, strict=False)):
                self._reject([row], _wrong_shape(feature), f"an image of {format_shape(header.shape)}")
        return contents

    def _packed_tensors(self, column: pa.Array) -> pa.Array:
        """Decode bytes as little-endian numbers, as `tf.io.decode_raw` does."""
        feature, present = self.feature, is_present(column)
        data, offsets = byte_offsets(column)
        sizes, width = np.diff(offsets), np.dtype(feature.dtype).itemsize
        count = math.prod(size for size in feature.shape if size is not None)
        fits = present & (sizes % max(count * width, 1) == 0 if feature.is_ragged else sizes == count * width)
        for row in np.flatnonzero(present & ~fits):
            self._reject([row], _wrong_bytes(feature, count, int(sizes[row])), f"{sizes[row]:,} bytes")
        leaves = pa.array(data[np.repeat(fits, sizes)].view(np.dtype(feature.dtype).newbyteorder("<")))
        nested = Nested.of(make_list(sizes * fits // width, leaves, fits)).reshaped(feature.shape, fits)
        return self._values(nested.build(nested.leaves), False, np.arange(len(column)))

    def _joined_steps(self, column: pa.Array) -> pa.Array:
        """Concatenate the bytes of each row's sequence, whose steps were packed one by one."""
        feature, nested = self.feature, Nested.of(column)
        data, offsets = byte_offsets(nested.leaves)
        sizes, steps = np.diff(offsets), np.diff(nested.leaf_offsets())
        step_size = math.prod(size or 1 for size in feature.shape[1:]) * np.dtype(feature.dtype).itemsize
        # A lone value may hold the whole row.
        is_whole_row = np.repeat(steps == 1, steps) & (nested.rank == 1)
        wrong = np.flatnonzero((sizes != step_size) & ~is_whole_row)
        for row, size in dict(zip(nested.rows_of(wrong), sizes[wrong], strict=True)).items():
            self._reject([row], _wrong_shape(feature), f"a step of {size:,} bytes")
        rows = make_list(np.diff(offsets[nested.leaf_offsets()]), pa.array(data), nested.present)
        return pa.Array.from_buffers(pa.binary(), len(rows), [*rows.buffers()[:2], pa.py_buffer(data)])

    def _reject(self, rows: Iterable[int], problem: Problem, found: str = "") -> None:
        """Keep each row's first problem. `found` is by default the cell."""
        for row in map(int, rows):
            if row not in self.invalid:
                self.invalid[row] = problem, found or _shown(self.column[row].as_py())


def _unwrapped(column: pa.Array, feature: Feature) -> pa.Array:
    """Take off the list that tf.Example puts around a scalar, or around packed bytes."""
    nested = Nested.of(column)
    if not nested.rank or (nested.lengths[-1][nested.present if nested.rank == 1 else slice(None)] != 1).any():
        return column
    if (
        nested.rank > 1
        and feature.shape[1:] not in ((), (1,))
        and not feature.is_textual
        and is_text(nested.leaves.type)
    ):
        # Packed steps can happen to be valid text.
        return nested.build(nested.leaves.cast(pa.binary()))
    is_packed = nested.rank == 1 and not feature.is_textual and nested.leaves.type in (pa.string(), pa.binary())
    if nested.rank <= len(feature.shape) and not is_packed:
        return column
    if nested.rank > 1:
        return replace(nested, lengths=nested.lengths[:-1]).build(nested.leaves)
    values = nested.reshaped((), nested.present).leaves
    return values.cast(pa.binary()) if is_packed and feature.shape else values


def _shown(value: object) -> str:
    return shorten(repr(value) if isinstance(value, str | bytes) else str(cell_text(value)))


def _found_shape(column: pa.Array, index: int) -> str:
    sizes = [set(lengths.tolist()) for lengths in Nested.of(column.slice(index, 1)).lengths]
    shape = tuple(size.pop() if len(size) == 1 else None for size in sizes)
    return f"{shape[0]:,} values" if len(shape) == 1 else f"shape {format_shape(shape)}"


def _wrong_type(feature: Feature) -> Problem:
    key, model_fix = f"features.{feature.name}", "correct the cell, or leave it blank if it stands for no value"
    if feature.encoded_image:
        fix = "replace the image, or remove the row"
        return Problem("not_an_image", "is not an image", "a PNG, JPEG, BMP or GIF file", fix, fix)
    if feature.is_timestamp or (feature.is_textual and feature.kind == "datetime"):
        fix = f"correct the cell, or declare {key}.kind: category if the column is not dates"
        return Problem("not_a_date", "is not a date", "a date, such as 2021-03-04", fix, model_fix)
    if feature.is_textual:
        return Problem("not_text", "is not text", "UTF-8 text", f"declare {key}.dtype: bytes", model_fix)
    as_text = f"declare {key}.dtype: string if the column is text"
    fix = f"correct the cell, list it in data.missing if it stands for no value, or {as_text}"
    if feature.dtype == "bool":
        return Problem("not_a_boolean", "is neither true nor false", "true or false", fix, model_fix)
    reason, number = ("not_a_number", "a number") if feature.is_float else ("not_an_integer", "a whole number")
    return Problem(reason, f"is not {number}", f"{number} that {feature.dtype} can hold", fix, model_fix)


def _null_in_list(feature: Feature) -> Problem:
    fix = f"fill the gap, or declare features.{feature.name}.dtype: float64 to read a missing number as NaN"
    return Problem("null_in_list", "has a gap inside a list", "a value at every place of the list", fix, "fill the gap")


def _wrong_shape(feature: Feature) -> Problem:
    shape = feature.shape
    expected = f"{shape[0]:,} values" if len(shape) == 1 and shape[0] else f"shape {format_shape(shape)}"
    fix = f"correct the row, or features.{feature.name}.shape, with null for a length that varies"
    model_fix = "correct the row; another shape needs a model that is trained on it"
    return Problem("unparsable_shape", "has the wrong shape", expected if shape else "a single value", fix, model_fix)


def _wrong_bytes(feature: Feature, count: int, size: int) -> Problem:
    fitting = _DTYPES_BY_WIDTH.get(size // count) if count and size % count == 0 else None
    needed = count * np.dtype(feature.dtype).itemsize
    return Problem(
        "wrong_byte_count",
        "has the wrong number of bytes",
        f"{needed:,} bytes, for {feature.dtype} of shape {format_shape(feature.shape)}",
        f"declare features.{feature.name}.dtype: {fitting}, which fits that size"
        if fitting
        else f"correct the dtype or the shape in features.{feature.name}",
        "write the values in that dtype and shape, or as a list of numbers",
    )
