"""What infer_schema passes on beside the schema and the contract."""

from pydantic import BaseModel

from shapeline.components.lib.core.versioned_json import Stored


class Leak(BaseModel):
    """Label leakage: a column that reveals a label, as one does that is filled in after the outcome is known."""

    column: str
    label: str
    evidence: str
    kind: str
    """Its kind in the contract."""

    @property
    def description(self) -> str:
        return f"{self.column!r} leaks the label {self.label!r}: {self.evidence}."

    @property
    def fix(self) -> str:
        key = f"features.{self.column}.kind"
        return f"If it will not be known when you predict, set {key}: ignore. If it will, set {key}: {self.kind}."


class SchemaNotes(Stored):
    """Where the schema came from, and what the user was warned of."""

    file_name = "notes.json"
    format_version: int = 2

    curated: bool
    """Whether the user gave the schema, so that its constraints are enforced."""
    warnings: list[str] = []
    constant: list[str] = []
    """The columns that are ignored because every train row has the same value, or none."""
    leaks: list[Leak] = []
    """Among the inputs whose kind the spec does not declare."""
    ignored_leaks: list[Leak] = []
    """Among the columns that the spec ignores. An earlier model may have read them."""
