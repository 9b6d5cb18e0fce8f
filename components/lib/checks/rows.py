"""Finding bad rows. Each check is vectorized over a column."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from shapeline.components.lib.artifacts.findings import Anomaly
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract, Feature, class_name, format_shape
from shapeline.components.lib.core.faults import EXAMPLES_KEPT, Fault, FaultExample, Place, merge_faults
from shapeline.components.lib.core.wording import counted, listed, quoted
from shapeline.components.lib.tasks import task_of

from .curated_schema import UNBOUNDED, Bounds, RowConstraints
from .descriptors import as_seconds, value_type
from .policy import Policy

_ALLOW = "allow it with validation.max_bad_rows"


class RowFindings(BaseModel):
    """What some rows showed. Those of a table's parts, or of a file's batches, add up."""

    rows: int = 0
    rejected: int = 0
    faults: list[Fault] = []
    tolerated: list[Fault] = []
    """Faults that only warn: their rows are kept."""
    dates: dict[str, tuple[float, float]] = {}
    """The first and the last time in each date column, in seconds since 1970."""

    def add(self, other: Self) -> None:
        self.rows += other.rows
        self.rejected += other.rejected
        self.faults = merge_faults([*self.faults, *other.faults])
        self.tolerated = merge_faults([*self.tolerated, *other.tolerated])
        for name, ends in other.dates.items():
            times = (*self.dates.get(name, ()), *ends)
            self.dates[name] = min(times), max(times)

    def warnings(self) -> Iterator[Anomaly]:
        for fault in self.tolerated:
            summary, found = fault.summary(self.rows), "\n".join(map(str, fault.examples))
            yield Anomaly(
                feature=fault.column, severity="warning", summary=summary, expected=fault.expected, found=found
            )


@dataclass(frozen=True)
class RowChecker:
    """It can be pickled, for Beam's workers."""

    features: Sequence[Feature]
    contract: Contract
    constraints: Mapping[str, RowConstraints]
    policy: Policy

    def _constraints_of(self, feature: Feature) -> RowConstraints:
        is_ignored = self.policy.action(feature.name) == "ignore"
        return RowConstraints() if is_ignored else self.constraints.get(feature.name, RowConstraints())

    def _is_label_or_weight(self, feature: Feature) -> bool:
        return feature.name in (*self.contract.labels, self.contract.weight)

    def _features_to_check(self) -> list[Feature]:
        def can_fail(feature: Feature) -> bool:
            has_shape_or_floats = not feature.encoded_image and (bool(feature.shape) or feature.is_float)
            is_constrained = self._constraints_of(feature) != RowConstraints()
            return has_shape_or_floats or is_constrained or self._is_label_or_weight(feature)

        return list(filter(can_fail, self.features))

    def _date_columns(self) -> list[str]:
        """Name the dates that a report may show: those that the model reads, and the one that splits the rows."""
        read = (
            each for each in self.features if each.kind != "ignore" and not self.contract.only_feeds_transform(each)
        )
        shown = {*(each.name for each in read), self.contract.split_time}
        return [
            each.name for each in self.features if each.name in shown and value_type(each) == "dates" and not each.shape
        ]

    def columns_needed(self) -> set[str]:
        return {*(each.name for each in self._features_to_check()), *self._date_columns()}

    def check(
        self, rows: pa.Table, place: Callable[[int], Place], unreadable: Mapping[str, np.ndarray] | None = None
    ) -> tuple[RowFindings, dict[int, list[str]]]:
        """Give the findings, and the reasons of each rejected row by its position.

        `unreadable` masks the cells, by column, that have been reported as such already.
        """
        found, reasons, features = RowFindings(rows=len(rows)), defaultdict(list), self._features_to_check()
        passed = self._passing_scalars(rows, features)
        for feature in features:
            if (name := feature.name) in passed:
                continue
            column, enforce = _Column(feature, arrow.whole(rows[name])), self.policy.action(name) == "fail"
            for violation in _check_column(column, self.contract, self._constraints_of(feature), enforce):
                if unreadable and name in unreadable:
                    violation.rows[unreadable[name]] = False
                if not violation.rows.any():
                    continue
                if not violation.rejects:
                    found.tolerated.append(violation.as_fault(name, place))
                    continue
                found.faults.append(violation.as_fault(name, place))
                for row in np.flatnonzero(violation.rows).tolist():
                    reasons[row].append(f"Feature {name!r} {violation.problem}: expected {violation.expected}")
        found.rejected = len(reasons)
        for name in self._date_columns():
            # ISO 8601 text sorts as its dates do.
            if len(ends := arrow.min_max(rows[name])):
                found.dates[name] = tuple(as_seconds(ends).tolist())
        return found, reasons

    def _passing_scalars(self, rows: pa.Table, features: Sequence[Feature]) -> set[str]:
        """Check scalar columns that have the same rules as one long column, which is far faster on a wide table."""
        inputs = {each.name: each for each in features if not each.shape and not self._is_label_or_weight(each)}
        rules = {name: (each.dtype, each.kind, self._constraints_of(each)) for name, each in inputs.items()}
        passed = set()
        for names in arrow.blocks(rules, rows.num_rows):
            first = inputs[names[0]]
            joined = _Column(first, pa.concat_arrays([arrow.whole(rows[name]) for name in names]))
            if not any(_check_column(joined, self.contract, self._constraints_of(first), enforce=True)):
                passed.update(names)
        return passed


@dataclass(frozen=True)
class _Violation:
    """The rows of a column that fail one check."""

    reason: str
    problem: str
    expected: str
    fix: str
    rows: np.ndarray
    """A mask over the column's rows."""
    found: Callable[[int], str]
    """Describes what is in a failing row, given its position."""
    rejects: bool = True
    """If not, the rows are kept and the user is warned."""

    def as_fault(self, name: str, place: Callable[[int], Place]) -> Fault:
        rows = np.flatnonzero(self.rows)
        examples = [FaultExample(place=place(row), found=self.found(row)) for row in rows[:EXAMPLES_KEPT].tolist()]
        return Fault(
            column=name,
            reason=self.reason,
            problem=self.problem,
            expected=self.expected,
            fix=self.fix,
            rows=len(rows),
            examples=examples,
        )


class _Column:
    """A feature's column, flattened once for all of its checks."""

    def __init__(self, feature: Feature, array: pa.Array) -> None:
        self.feature, self.array = feature, array
        self.levels = arrow.levels(array)
        self.values, self.offsets = self.levels[-1]
        self.missing = arrow.is_missing(array)

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.values.fill_null(pa.scalar(0).cast(self.values.type)).to_numpy(zero_copy_only=False)

    def rows_with(self, flags: np.ndarray, depth: int = -1) -> np.ndarray:
        """Mark the rows that hold a flagged element, or a flagged list at a depth."""
        rows = np.zeros(len(self.array), bool)
        rows[np.searchsorted(self.levels[depth][1], np.flatnonzero(flags), side="right") - 1] = True
        return rows & ~self.missing

    def lengths(self, depth: int) -> np.ndarray:
        return pc.list_value_length(self.levels[depth][0]).fill_null(0).to_numpy()

    def violation(
        self, flags: np.ndarray, reason: str, problem: str, expected: str, fix: str, rejects: bool = True
    ) -> _Violation:
        """Make a violation of the rows that hold a flagged element. Its message shows each row's first one."""

        def found(row: int) -> str:
            position = int(np.argmax(flags[self.offsets[row] : self.offsets[row + 1]]))
            value = self.values[int(self.offsets[row]) + position].as_py()
            shown = quoted(value) if self.values.type != pa.float32() else str(np.float32(value))
            return f"{shown} (element {position:,})" if self.feature.shape else shown

        return _Violation(reason, problem, expected, fix, self.rows_with(flags), found, rejects)

    def outside(self, names: tuple[str, ...]) -> np.ndarray:
        """Flag the elements whose `class_name` is not among the names."""
        known = set(names)
        distinct = pc.unique(self.values).drop_null()
        unknown = distinct.filter(pa.array([class_name(v) not in known for v in distinct.to_pylist()], pa.bool_()))
        return pc.is_in(self.values, value_set=unknown).to_numpy(zero_copy_only=False)


def _check_column(
    column: _Column, contract: Contract, constraints: RowConstraints, enforce: bool
) -> Iterator[_Violation]:
    """Give a column's violations. A cell is rejected once, by the first check that it fails."""
    feature = column.feature
    violations = list(_check_shape(column))
    if feature.name in (*contract.labels, contract.weight):
        violations += _check_required(column, "label" if feature.name in contract.labels else "weight")
    violations += (replace(violation, rejects=enforce) for violation in _check_constraints(column, constraints))
    if feature.is_float and not feature.encoded_image and feature.kind != "ignore":
        # With no label there is no model to break, and the records hold infinities exactly.
        rejects = bool(contract.labels)
        fix = f"correct the cell, leave it blank, or {_ALLOW}"
        if derived := feature.derived:
            fix = (
                f"it is computed from {listed(derived.sources)} at {derived.place}: give a blank or a number there,\n"
                f"as tf.where(b != 0, a / b, np.nan) and tf.math.log1p do, or {_ALLOW}"
            )
        flags = np.isinf(column.numbers)
        violations.append(column.violation(flags, "infinite", "is infinite", "a finite number", fix, rejects))
    if feature.name == contract.weight:
        flags, fix = column.numbers < 0, f"correct it, or {_ALLOW}"
        violations.append(column.violation(flags, "negative_weight", "is a negative weight", "0 or more", fix))
    if feature.name in contract.labels:
        violations += _check_label(column, contract)

    already_rejected = np.zeros(len(column.array), bool)
    for violation in violations:
        violation.rows[already_rejected] = False
        if violation.rejects:
            already_rejected |= violation.rows
        if violation.rows.any():
            yield violation


def _check_shape(column: _Column) -> Iterator[_Violation]:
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
    yield _Violation(
        f"wrong_{noun}",
        f"has the wrong {noun}",
        counted(feature.shape[0] or 0, "value") if is_vector else f"shape {format_shape(feature.shape)}",
        f"correct the row, {_ALLOW}, or declare\n"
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


def _check_required(column: _Column, role: str) -> Iterator[_Violation]:
    rows = column.missing.copy()
    if column.feature.is_float:
        rows |= column.rows_with(np.isnan(column.numbers))
    yield _Violation(
        f"missing_{role}",
        f"is the {role}, and is missing",
        f"a {role} in every row",
        f"fill it in, or {_ALLOW}" + ("; rows to predict go to `shapeline predict`" if role == "label" else ""),
        rows,
        lambda row: "a blank" if column.missing[row] else "NaN",
    )


def _check_label(column: _Column, contract: Contract) -> Iterator[_Violation]:
    feature, task = column.feature, task_of(contract)
    if not task.is_classification:
        flags = np.isfinite(column.numbers) & ~task.loss.is_valid(column.numbers)
        problem, fix = f"is a label that {task.loss.title} cannot take", f"correct the row, change `loss`, or {_ALLOW}"
        yield column.violation(flags, "invalid_label", problem, task.loss.valid_labels, fix)
        return
    if not task.is_single_label and not (feature.is_textual or feature.is_ragged):
        flags = (column.numbers != 0) & (column.numbers != 1)
        fix = f"correct the row, or {_ALLOW}"
        yield column.violation(flags, "not_0_or_1", "is a label, and is neither 0 nor 1", "0 or 1", fix)
        return
    if not task.is_single_label:
        fix = "add train rows of that class; until then it is left out of the metrics"
    else:
        fix = f"correct the row, add train rows of that class, or {_ALLOW}"
        if not feature.is_textual:
            fix += ";\nif the label is a quantity, set task: regression"
    yield column.violation(
        column.outside(contract.classes),
        "unknown_class",
        "holds a class that the train split lacks",
        f"one of {listed(contract.classes)}",
        fix,
        rejects=task.is_single_label,
    )


def _describe_bounds(bounds: Bounds) -> str:
    low, high = (f"{bound:,}" if isinstance(bound, int) else f"{bound:.7g}" for bound in bounds)
    if math.isinf(bounds[0]) or math.isinf(bounds[1]):
        return f"at most {high}" if math.isinf(bounds[0]) else f"at least {low}"
    return f"exactly {low}" if low == high else f"{low} to {high}"


def _out_of_bounds(numbers: np.ndarray, bounds: Bounds) -> np.ndarray:
    return (numbers < bounds[0]) | (numbers > bounds[1])


def _check_constraints(column: _Column, constraints: RowConstraints) -> Iterator[_Violation]:
    def fix(key: str) -> str:
        return f"correct the row, change the feature's {key} in the schema, or {_ALLOW}"

    def of_rows(rows: np.ndarray, reason: str, problem: str, expected: str, key: str) -> _Violation:
        def found(row: int) -> str:
            return "a blank" if column.missing[row] else _describe_shape(column.array[row : row + 1])

        return _Violation(reason, problem, f"{expected}, as the schema says", fix(key), rows, found)

    def of_elements(flags: np.ndarray, reason: str, problem: str, expected: str) -> _Violation:
        return column.violation(flags, reason, problem, f"{expected}, as the schema says", fix("domain"))

    if constraints.required:
        yield of_rows(column.missing.copy(), "required", "is missing", "a value in every row", "presence")
    if allowed := constraints.allowed:
        expected = f"one of {listed(allowed)}"
        yield of_elements(column.outside(allowed), "outside_domain", "has a value outside its domain", expected)
    if (bounds := constraints.value_count) != UNBOUNDED:
        rows = _out_of_bounds(np.diff(column.offsets), bounds) & ~column.missing
        yield of_rows(rows, "value_count", "has the wrong number of values", _describe_bounds(bounds), "value_count")
    for depth, bounds in enumerate(constraints.lengths[: len(column.levels) - 1]):
        rows = column.rows_with(_out_of_bounds(column.lengths(depth), bounds), depth)
        problem = f"has a list of the wrong length at depth {depth}"
        yield of_rows(rows, f"value_counts_{depth}", problem, _describe_bounds(bounds), "value_counts")

    is_float = pa.types.is_floating(column.values.type)
    if (bounds := constraints.value_range) != UNBOUNDED and (is_float or pa.types.is_integer(column.values.type)):
        # A float_domain keeps its bounds as float32, so 0.1 must be compared as the same float32.
        rounds = is_float and not any(isinstance(bound, int) for bound in bounds)
        with np.errstate(over="ignore"):
            numbers = column.numbers.astype(np.float32) if rounds else column.numbers
        yield of_elements(_out_of_bounds(numbers, bounds), "out_of_range", "is out of range", _describe_bounds(bounds))
    if constraints.disallow_nan and is_float:
        yield of_elements(np.isnan(column.numbers), "disallow_nan", "is NaN", "a number")
    if constraints.disallow_inf and is_float:
        yield of_elements(np.isinf(column.numbers), "disallow_inf", "is not finite", "a finite number")
