"""A batch as a feature table, and the rows that cannot be part of it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.table import SourceFile, arrow_type
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature, format_shape
from shapeline.components.lib.core.faults import EXAMPLES_KEPT, Fault, FaultExample, Place
from shapeline.components.lib.core.wording import counted, shorten
from shapeline.components.lib.reading.base.arrays import cell_text
from shapeline.components.lib.reading.base.image_header import pixels_of
from shapeline.components.lib.reading.base.nested_lists import Nested, is_present, make_list
from shapeline.components.lib.reading.base.reader import FILE_STEP, BadRow, Batch
from shapeline.components.lib.reading.cells.distinct import Cells, byte_offsets, is_text
from shapeline.components.lib.reading.cells.lists import read_lists

from .cast import cast
from .hidden_vectors import joined_steps
from .plan import FilePlan, Rule

_RAW_DTYPES = {1: "uint8", 2: "uint16 (or int16, float16)", 4: "float32 (or int32)", 8: "float64 (or int64)"}


class _Problem(NamedTuple):
    problem: str
    expected: str
    fix: str
    fix_for_model: str
    """What is left to do once a model is trained, and its features are settled."""


@dataclass
class Converted:
    table: pa.Table
    rows: np.ndarray
    """The line or place in its file of each row of the table."""
    bad_rows: list[BadRow]
    """In order of row; a row is there once for each thing that is wrong with it."""
    faults: list[Fault]
    """The same rows, grouped by what is wrong."""
    sources: list[SourceFile]
    uncut: pa.Table
    """The table with the rows whose cells did not fit still in it. Those cells hold nothing of use."""
    uncut_rows: np.ndarray
    origin: Batch | None = None
    """When reading for a model: the batch, as the file has it, that holds these rows."""

    def place(self, row: int) -> Place:
        return _place(self.sources, row)


@dataclass
class _ColumnConverter:
    """One column being converted."""

    rule: Rule
    check_lengths: bool
    faults: dict[int, tuple[_Problem, str]] = field(default_factory=dict)
    """By index in the batch: what is wrong, and what was found if that is not simply the cell."""

    def convert(self, column: pa.Array, is_written: bool) -> pa.Array:
        feature, everywhere = self.rule.feature, np.arange(len(column))
        if feature.encoded_image:
            return self._images(column, is_written)
        if column.type == pa.binary() and not feature.is_textual and not feature.is_timestamp:
            return self._raw_tensors(column)
        if len(feature.shape) > 1 and not feature.is_textual and Nested.of(column).leaves.type == pa.binary():
            joined, odd_steps = joined_steps(column, feature)
            for row, size in odd_steps.items():
                self._reject(np.array([row]), _misshapen(feature), f"a step of {size:,} bytes")
            return self._raw_tensors(joined)
        if not (feature.shape and is_text(column.type)) or (feature.is_textual and not is_written):
            return self._values(column, is_written, everywhere)
        cells = Cells(column, self.rule.conventions.missing)
        arrays, is_single = [], ~cells.is_gap
        for lists in read_lists(cells):
            is_single[lists.indices] = False
            places = np.full(len(cells), -1)
            places[lists.indices] = np.arange(len(lists.indices))
            rows = np.flatnonzero(places[cells.indices] >= 0)
            arrays.append((rows, self._values(lists.values.take(places[cells.indices[rows]]), lists.is_written, rows)))
        rows = np.flatnonzero(is_single[cells.indices])
        singles = cells.text.take(cells.indices[rows])
        if self.rule.may_reshape and not feature.is_textual:
            singles = pc.split_pattern_regex(singles, r"[\s;]+" if self.rule.conventions.decimal == "," else r"[\s,;]+")
        arrays.append((rows, self._values(singles, True, rows)))
        places, rows = np.full(len(column), -1), np.concatenate([rows for rows, _ in arrays])
        places[rows] = np.arange(len(rows))
        return pa.concat_arrays([array for _, array in arrays]).take(pa.array(places, mask=places < 0))

    def _values(self, column: pa.Array, is_written: bool, rows: np.ndarray) -> pa.Array:
        feature = self.rule.feature
        if column.null_count == len(column):
            return pa.nulls(len(column), arrow_type(feature))
        nested = Nested.of(column)
        if nested.rank and not feature.shape and feature.is_textual and not self.rule.may_reshape:
            nested = Nested.of(pa.array([cell_text(value) for value in column.to_pylist()], pa.string()))
        self._reject(rows[nested.gapped], _gap_in_list(feature))
        if nested.rank != len(feature.shape):
            nested = self._reshaped(nested, rows)
        elif self.check_lengths:
            for index in nested.misshapen(feature.shape):
                self._reject(rows[[index]], _misshapen(feature), _found_shape(column, index))
        rule = self.rule
        if nested.rank and feature.is_textual:
            # Inside a list of words, `NA` is a word.
            rule = replace(rule, conventions=replace(rule.conventions, missing=()))
        leaves, misfits = cast(nested.leaves, is_written, rule)
        for leaf, row in zip(misfits, nested.rows_of(misfits), strict=True) if nested.rank else ():
            self._reject(rows[[row]], _misfit(feature), _shown(nested.leaves[leaf].as_py()))
        if not nested.rank:
            self._reject(rows[misfits], _misfit(feature))
        elif leaves.null_count and feature.is_float:
            leaves = leaves.fill_null(math.nan)
        elif leaves.null_count:
            self._reject(rows[nested.rows_of(np.flatnonzero(~is_present(leaves)))], _gap_in_list(feature))
        return nested.build(leaves)

    def _reshaped(self, nested: Nested, rows: np.ndarray) -> Nested:
        feature = self.rule.feature
        is_empty = nested.lengths[0] == 0 if nested.rank else np.zeros(len(rows), bool)
        reshaped = nested.reshaped(feature.shape, is_empty | self.rule.may_reshape)
        counts = np.diff(nested.leaf_offsets())
        # An empty list is how a tf.Example leaves a single value out.
        for index in np.flatnonzero(nested.present & ~reshaped.present & ~(is_empty & (not feature.shape))):
            found = counted(counts[index], "value") if self.rule.may_reshape else ""
            self._reject(rows[[index]], _misshapen(feature), found)
        return reshaped

    def _images(self, column: pa.Array, is_written: bool) -> pa.Array:
        feature, rows = self.rule.feature, np.arange(len(column))
        nested = Nested.of(column)
        contents, misfits = cast(nested.reshaped((), nested.present).leaves, is_written, self.rule)
        self._reject(rows[misfits], _misfit(feature))
        for index, content in enumerate(cell.as_py() for cell in contents):
            if content is not None and (pixels := pixels_of(feature.name, content)) is None:
                self._reject(rows[[index]], _misfit(feature))
            elif (
                content
                and pixels
                and any(want not in (None, got) for want, got in zip(feature.shape[:2], pixels.shape, strict=False))
            ):
                self._reject(rows[[index]], _misshapen(feature), f"an image of {format_shape(pixels.shape)}")
        return contents

    def _raw_tensors(self, column: pa.Array) -> pa.Array:
        feature, present = self.rule.feature, is_present(column)
        data, offsets = byte_offsets(column)
        sizes, width = np.diff(offsets), np.dtype(feature.dtype).itemsize
        count = math.prod(size for size in feature.shape if size is not None)
        fits = present & (sizes % max(count * width, 1) == 0 if feature.is_ragged else sizes == count * width)
        for index in np.flatnonzero(present & ~fits):
            self._reject(np.array([index]), _wrong_bytes(feature, count, int(sizes[index])), f"{sizes[index]:,} bytes")
        leaves = pa.array(data[np.repeat(fits, sizes)].view(np.dtype(feature.dtype).newbyteorder("<")))
        nested = Nested.of(make_list(sizes * fits // width, leaves, fits)).reshaped(feature.shape, fits)
        return self._values(nested.build(nested.leaves), False, np.arange(len(column)))

    def _reject(self, rows: np.ndarray, problem: _Problem, found: str = "") -> None:
        for row in rows.tolist():
            self.faults.setdefault(row, (problem, found))


def convert(batch: Batch, plan: FilePlan, *, check_lengths: bool) -> Converted:
    """Convert a batch. Without `check_lengths`, a list of the right rank but the wrong length stays in the table."""
    columns, bad_rows = {}, list(batch.bad_rows)
    values: dict[int, dict[str, str]] = {}
    converted = _numbers_in_blocks(batch, plan.rules)
    for rule in plan.rules:
        name = rule.feature.name
        if name in converted:
            columns[name] = converted[name]
            continue
        source = batch.columns.get(rule.column or "", pa.nulls(len(batch.rows)))
        if rule.column in batch.wrapped:
            source = _unwrapped(source, rule.feature)
        column = _ColumnConverter(rule, check_lengths)
        columns[name] = column.convert(source, rule.column in batch.written)
        for index, ((problem, expected, fix_for_run, fix_for_model), found) in column.faults.items():
            fix = fix_for_model if plan.is_for_model else fix_for_run
            found = found or _shown(source[index].as_py())
            row_values = values.setdefault(index, {})
            bad_rows.append(BadRow(int(batch.rows[index]), problem, expected, found, fix, name, row_values))
    uncut = pa.table(columns)
    table, rows = uncut, batch.rows
    if values:
        for rule in plan.rules:
            if rule.column in batch.columns:
                cells = batch.columns[rule.column].take(list(values)).to_pylist()
                for row_values, cell in zip(values.values(), cells, strict=True):
                    row_values[rule.feature.name] = cell_text(cell) or ""
        kept = np.setdiff1d(np.arange(len(rows)), list(values))
        table, rows = table.take(kept), rows[kept]
    bad_rows.sort(key=lambda bad: bad.row)
    return Converted(table, rows, bad_rows, list(_faults(bad_rows, plan.sources)), plan.sources, uncut, batch.rows)


def _numbers_in_blocks(batch: Batch, rules: Sequence[Rule]) -> dict[str, pa.Array]:
    """Convert many columns of written numbers at a time. Those in a block that has a fault are left out."""
    own = {
        rule.feature.name: (rule, batch.columns[rule.column])
        for rule in rules
        if rule.column in batch.written and rule.column in batch.columns and rule.column not in batch.wrapped
        if (rule.feature.is_float or rule.feature.is_integer) and not rule.feature.shape
    }
    forms = {
        name: (rule.feature.dtype, rule.conventions, cells.type)
        for name, (rule, cells) in own.items()
        if is_text(cells.type)
    }
    converted, rows = {}, len(batch.rows)
    for names in arrow.blocks(forms, rows):
        values, misfits = cast(pa.concat_arrays([own[name][1] for name in names]), True, own[names[0]][0])
        if not len(misfits):
            converted.update({name: values.slice(number * rows, rows) for number, name in enumerate(names)})
    return converted


def _unwrapped(column: pa.Array, feature: Feature) -> pa.Array:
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


def _place(sources: Sequence[SourceFile], row: int) -> Place:
    file, own_row = divmod(row, FILE_STEP)
    return Place(file=sources[file].name, row=own_row, unit=sources[file].unit)


def _faults(bad_rows: Iterable[BadRow], sources: Sequence[SourceFile]) -> Iterator[Fault]:
    groups: dict[tuple[str | None, str], list[BadRow]] = {}
    for bad in bad_rows:
        groups.setdefault((bad.column, bad.problem), []).append(bad)
    for (column, problem), group in groups.items():
        seen = [FaultExample(place=_place(sources, bad.row), found=bad.found) for bad in group[:EXAMPLES_KEPT]]
        expected, fix = group[0].expected, group[0].fix
        yield Fault(column=column, problem=problem, expected=expected, fix=fix, rows=len(group), examples=seen)


def _shown(value: object) -> str:
    return shorten(repr(value) if isinstance(value, str | bytes) else str(cell_text(value)))


def _found_shape(column: pa.Array, index: int) -> str:
    sizes = [set(lengths.tolist()) for lengths in Nested.of(column.slice(index, 1)).lengths]
    shape = tuple(size.pop() if len(size) == 1 else None for size in sizes)
    return f"{shape[0]:,} values" if len(shape) == 1 else f"shape {format_shape(shape)}"


def _misfit(feature: Feature) -> _Problem:
    as_text = f"declare features.{feature.name}.dtype: string if the column is text"
    mend = "mend the cell, or leave it blank if it stands for no value"
    if feature.encoded_image:
        fix = "replace the image, or remove the row"
        return _Problem("is not an image", "a PNG, JPEG, BMP or GIF file", fix, fix)
    if feature.is_timestamp or (feature.is_textual and feature.kind == "datetime"):
        fix = f"mend the cell, or declare features.{feature.name}.kind: category if the column is not dates"
        return _Problem("is not a date", "a date, such as 2021-03-04", fix, mend)
    if feature.is_textual:
        return _Problem("is not text", "UTF-8 text", f"declare features.{feature.name}.dtype: bytes", mend)
    fix = f"mend the cell, list it in data.missing if it stands for no value, or {as_text}"
    if feature.dtype == "bool":
        return _Problem("is neither true nor false", "true or false", fix, mend)
    if feature.is_float:
        return _Problem("is not a number", f"a number that {feature.dtype} can hold", fix, mend)
    return _Problem("is not a whole number", f"a whole number that {feature.dtype} can hold", fix, mend)


def _gap_in_list(feature: Feature) -> _Problem:
    fix = f"fill the gap, or declare features.{feature.name}.dtype: float64 to read a missing number as NaN"
    return _Problem("has a gap inside a list", "a value at every place of the list", fix, "fill the gap")


def _misshapen(feature: Feature) -> _Problem:
    shape = feature.shape
    expected = f"{shape[0]:,} values" if len(shape) == 1 and shape[0] else f"shape {format_shape(shape)}"
    fix = f"mend the row, or correct features.{feature.name}.shape, with null for a length that varies"
    for_model = "mend the row; another shape needs a model that is trained on it"
    return _Problem("has the wrong shape", expected if shape else "a single value", fix, for_model)


def _wrong_bytes(feature: Feature, count: int, size: int) -> _Problem:
    fitting = _RAW_DTYPES.get(size // count) if count and size % count == 0 else None
    needed = count * np.dtype(feature.dtype).itemsize
    return _Problem(
        "has the wrong number of bytes",
        f"{needed:,} bytes, for {feature.dtype} of shape {format_shape(feature.shape)}",
        f"declare features.{feature.name}.dtype: {fitting}, which fits that size"
        if fitting
        else f"correct the dtype or the shape in features.{feature.name}",
        "write the values in that dtype and shape, or as a list of numbers",
    )
