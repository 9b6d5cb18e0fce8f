"""The checks that a row can fail, each made on a whole column at once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature, class_name, format_shape
from shapeline.components.lib.core.faults import EXAMPLES_KEPT, Fault, FaultExample, Place
from shapeline.components.lib.core.wording import counted, listed, quoted

from .expectations import UNBOUNDED, Bounds, Constraints

ALLOW = "allow it with validation.max_bad_rows"


@dataclass(frozen=True)
class Violation:
    """The rows of a column that fail one check."""

    problem: str
    expected: str
    fix: str
    rows: np.ndarray
    """A boolean for each row of the column."""
    found: Callable[[int], str]
    """Describes what is in a failing row, given its position."""
    rejects: bool = True
    """If not, the rows are kept and the user is warned."""

    def as_fault(self, name: str, place: Callable[[int], Place]) -> Fault:
        rows = np.flatnonzero(self.rows)
        examples = [FaultExample(place=place(row), found=self.found(row)) for row in rows[:EXAMPLES_KEPT].tolist()]
        return Fault(
            column=name, problem=self.problem, expected=self.expected, fix=self.fix, rows=len(rows), examples=examples
        )

    def reason(self, name: str) -> str:
        return f"Feature {name!r} {self.problem}: expected {self.expected}"


class Column:
    """A feature's column, unnested once for all of its checks."""

    def __init__(self, feature: Feature, array: pa.Array) -> None:
        self.feature, self.array = feature, array
        self.levels = arrow.levels(array)
        self.values, self.offsets = self.levels[-1]
        self.missing = arrow.is_missing(array)

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.values.fill_null(pa.scalar(0).cast(self.values.type)).to_numpy(zero_copy_only=False)

    def rows_with(self, flags: np.ndarray, depth: int = -1) -> np.ndarray:
        """Mark the rows that own a flagged element, or a flagged list at a depth."""
        rows = np.zeros(len(self.array), bool)
        rows[np.searchsorted(self.levels[depth][1], np.flatnonzero(flags), side="right") - 1] = True
        return rows & ~self.missing

    def lengths(self, depth: int) -> np.ndarray:
        return pc.list_value_length(self.levels[depth][0]).fill_null(0).to_numpy()

    def violation(self, flags: np.ndarray, problem: str, expected: str, fix: str, rejects: bool = True) -> Violation:
        """Make a violation of the rows that hold a flagged element. Its message shows each row's first one."""

        def found(row: int) -> str:
            position = int(np.argmax(flags[self.offsets[row] : self.offsets[row + 1]]))
            value = self.values[int(self.offsets[row]) + position].as_py()
            shown = quoted(value) if self.values.type != pa.float32() else str(np.float32(value))
            return f"{shown} (element {position:,})" if self.feature.shape else shown

        return Violation(problem, expected, fix, self.rows_with(flags), found, rejects)

    def outside(self, names: tuple[str, ...]) -> np.ndarray:
        """Flag the elements whose `class_name` is not among the names."""
        known = set(names)
        distinct = pc.unique(self.values).drop_null()
        unknown = distinct.filter(pa.array([class_name(v) not in known for v in distinct.to_pylist()], pa.bool_()))
        return pc.is_in(self.values, value_set=unknown).to_numpy(zero_copy_only=False)


def needs_checking(feature: Feature, contract: Contract, constraints: Constraints) -> bool:
    has_role = feature.name in (*contract.labels, contract.weight)
    could_fail = not feature.encoded_image and (bool(feature.shape) or feature.is_float)
    return has_role or could_fail or constraints != Constraints()


def check_column(column: Column, contract: Contract, constraints: Constraints, enforce: bool) -> Iterator[Violation]:
    """Give a column's violations. A cell is rejected once, by the first check that it fails."""
    feature = column.feature
    violations = list(_check_shape(column))
    if feature.name in (*contract.labels, contract.weight):
        violations += _check_required(column, "label" if feature.name in contract.labels else "weight")
    violations += (replace(violation, rejects=enforce) for violation in _check_constraints(column, constraints))
    if feature.is_float and not feature.encoded_image and feature.kind != "ignore":
        # With no label there is no model to break, and the records hold infinities exactly.
        rejects = bool(contract.labels)
        fix = f"mend the cell, leave it blank, or {ALLOW}"
        violations.append(column.violation(np.isinf(column.numbers), "is infinite", "a finite number", fix, rejects))
    if feature.name == contract.weight:
        violations.append(
            column.violation(column.numbers < 0, "is a negative weight", "0 or more", f"mend it, or {ALLOW}")
        )
    if feature.name in contract.labels:
        violations += _check_classes(column, contract)

    already_rejected = np.zeros(len(column.array), bool)
    for violation in violations:
        violation.rows[already_rejected] = False
        if violation.rejects:
            already_rejected |= violation.rows
        if violation.rows.any():
            yield violation


def _check_shape(column: Column) -> Iterator[Violation]:
    feature = column.feature
    if feature.encoded_image or not feature.shape:
        return
    rows = np.zeros(len(column.array), bool)
    loosened = list(feature.shape)
    for depth, size in enumerate(feature.shape):
        if size is not None and (wrong := column.rows_with(column.lengths(depth) != size, depth)).any():
            rows |= wrong
            loosened[depth] = None
    is_vector = len(feature.shape) == 1
    noun = "length" if is_vector else "shape"
    yield Violation(
        f"has the wrong {noun}",
        counted(feature.shape[0] or 0, "value") if is_vector else f"shape {format_shape(feature.shape)}",
        f"mend the row, {ALLOW}, or declare\n"
        f"features.{feature.name}.shape: {format_shape(tuple(loosened))} if the {noun} really varies",
        rows,
        lambda row: _describe_shape(column.array[row : row + 1]),
    )


def _describe_shape(row: pa.Array) -> str:
    sizes = [pc.min_max(pc.list_value_length(lists)).as_py() for lists, _ in arrow.levels(row)[:-1]]
    if len(sizes) < 2:
        return counted(sizes[0]["min"] if sizes else 1, "value")
    spans = (f"{s['min'] or 0}" if s["min"] == s["max"] else f"{s['min']} to {s['max']}" for s in sizes)
    return f"shape [{', '.join(spans)}]"


def _check_required(column: Column, role: str) -> Iterator[Violation]:
    rows = column.missing.copy()
    if column.feature.is_float:
        rows |= column.rows_with(np.isnan(column.numbers))
    yield Violation(
        f"is the {role}, and is missing",
        f"a {role} in every row",
        f"fill it in, or {ALLOW}" + ("; rows to predict go to `shapeline predict`" if role == "label" else ""),
        rows,
        lambda row: "a blank" if column.missing[row] else "NaN",
    )


def _check_classes(column: Column, contract: Contract) -> Iterator[Violation]:
    feature = column.feature
    if contract.task == "regression":
        return
    if contract.task == "multilabel" and not (feature.is_textual or feature.is_ragged):
        flags = (column.numbers != 0) & (column.numbers != 1)
        yield column.violation(flags, "is a label, and is neither 0 nor 1", "0 or 1", f"mend the row, or {ALLOW}")
        return
    if contract.task == "multilabel":
        fix = "add train rows of that class; until then it is left out of the metrics"
    else:
        fix = f"mend the row, add train rows of that class, or {ALLOW}"
        if not feature.is_textual:
            fix += ";\nif the label is a quantity, set task: regression"
    yield column.violation(
        column.outside(contract.classes),
        "holds a class that the train split lacks",
        f"one of {listed(contract.classes)}",
        fix,
        rejects=contract.task != "multilabel",
    )


def _describe_bounds(bounds: Bounds) -> str:
    low, high = (f"{bound:,}" if isinstance(bound, int) else f"{bound:.7g}" for bound in bounds)
    if math.isinf(bounds[0]) or math.isinf(bounds[1]):
        return f"at most {high}" if math.isinf(bounds[0]) else f"at least {low}"
    return f"exactly {low}" if low == high else f"{low} to {high}"


def _out_of_bounds(numbers: np.ndarray, bounds: Bounds) -> np.ndarray:
    return (numbers < bounds[0]) | (numbers > bounds[1])


def _check_constraints(column: Column, constraints: Constraints) -> Iterator[Violation]:
    def fix(field: str) -> str:
        return f"mend the row, change the feature's {field} in the schema, or {ALLOW}"

    def of_rows(rows: np.ndarray, problem: str, expected: str, field: str, found: Callable[[int], str]) -> Violation:
        return Violation(problem, f"{expected}, as the schema says", fix(field), rows, found)

    def of_elements(flags: np.ndarray, problem: str, expected: str) -> Violation:
        return column.violation(flags, problem, f"{expected}, as the schema says", fix("domain"))

    def shape(row: int) -> str:
        return _describe_shape(column.array[row : row + 1])

    if constraints.required:
        yield of_rows(column.missing.copy(), "is missing", "a value in every row", "presence", lambda row: "a blank")
    if constraints.allowed:
        expected = f"one of {listed(constraints.allowed)}"
        yield of_elements(column.outside(constraints.allowed), "has a value outside its domain", expected)
    if constraints.value_count != UNBOUNDED:
        rows = _out_of_bounds(np.diff(column.offsets), constraints.value_count) & ~column.missing
        expected = _describe_bounds(constraints.value_count)
        yield of_rows(rows, "has the wrong number of values", expected, "value_count", shape)
    for depth, bounds in enumerate(constraints.lengths[: len(column.levels) - 1]):
        rows = column.rows_with(_out_of_bounds(column.lengths(depth), bounds), depth)
        yield of_rows(
            rows, f"has a list of the wrong length at depth {depth}", _describe_bounds(bounds), "value_counts", shape
        )

    is_float = pa.types.is_floating(column.values.type)
    if constraints.value_range != UNBOUNDED and (is_float or pa.types.is_integer(column.values.type)):
        # A float_domain keeps its bounds as float32, so 0.1 must be compared as the same float32.
        rounds = is_float and not any(isinstance(bound, int) for bound in constraints.value_range)
        with np.errstate(over="ignore"):
            numbers = column.numbers.astype(np.float32) if rounds else column.numbers
        yield of_elements(
            _out_of_bounds(numbers, constraints.value_range),
            "is out of range",
            _describe_bounds(constraints.value_range),
        )
    if constraints.disallow_nan and is_float:
        yield of_elements(np.isnan(column.numbers), "is NaN", "a number")
    if constraints.disallow_inf and is_float:
        yield of_elements(np.isinf(column.numbers), "is not finite", "a finite number")
