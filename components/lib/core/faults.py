"""Faults in rows, grouped so that one pass can report them all."""

from collections.abc import Iterable

from pydantic import BaseModel

from .errors import explain

EXAMPLES_KEPT = 5


class Place(BaseModel):
    """Where a row came from. `row` counts from 1, in `unit`s: the lines of a text file, else rows or records."""

    file: str
    row: int
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.row:,}"


class FaultExample(BaseModel):
    place: Place
    found: str

    def __str__(self) -> str:
        return f"{self.found} at {self.place}"


class Fault(BaseModel):
    """One thing that is wrong, in `rows` rows."""

    column: str | None
    reason: str = ""
    """A code for the kind of fault, such as `wrong_length`. It is empty only in a file that was stored without it."""
    problem: str
    """Completes "Feature 'x' ...", or "A row ..." where there is no column: "has the wrong length"."""
    expected: str
    fix: str
    rows: int
    examples: list[FaultExample]

    def summary(self, total_rows: int) -> str:
        subject = "A row" if self.column is None else f"Feature {self.column!r}"
        return f"{subject} {self.problem} in {self.rows:,} of {total_rows:,} rows."

    def describe(self, total_rows: int) -> str:
        found = [str(example) for example in self.examples]
        if self.rows > len(self.examples):
            found.append(f"and {self.rows - len(self.examples):,} more")
        return explain(self.summary(total_rows), expected=self.expected, found="\n".join(found), fix=self.fix)


def merge_faults(faults: Iterable[Fault]) -> list[Fault]:
    """Add up the faults of one column and reason."""
    merged: dict[tuple[str | None, str], Fault] = {}
    for fault in faults:
        key = fault.column, fault.reason or fault.problem
        known = merged.setdefault(key, fault.model_copy(update={"rows": 0, "examples": []}))
        known.rows += fault.rows
        known.examples = [*known.examples, *fault.examples][:EXAMPLES_KEPT]
    return list(merged.values())
