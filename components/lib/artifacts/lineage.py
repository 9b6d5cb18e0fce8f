"""What a pushed version was made from: its spec, its code and its data."""

from typing import Any, Self

from pydantic import BaseModel, Field

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

from .model_card import Refit
from .profile import Profile


class GitCommit(BaseModel):
    commit: str
    dirty: bool
    """Whether a tracked file had changes, or the spec or one of its Python files was not tracked."""


class Origin(BaseModel):
    """What is known when the pipeline is compiled. A user's own pipeline may leave all of it out."""

    spec: dict[str, Any] | None = None
    """With its overrides applied, its defaults written out, and no secrets."""
    training_hash: str | None = None
    """Of the spec's keys that affect the model, without any path."""
    git: GitCommit | None = None
    code: dict[str, dict[str, str]] = {}
    """By `file.py:function`: the SHA-256 of that file and of the modules beside it that it imports. The push step
    fills in those that are empty, which only the cluster can read."""


class SourceHash(BaseModel):
    files: int
    sha256: str
    """Of the file. For several, of their hashes in order of name, each followed by a newline. For a query, of
    the rows that it gave. For a Delta table, of its id, its version and the list of its files."""
    query_sha256: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """Of the `.sql` file."""
    table_id: str | None = Field(default=None, exclude_if=lambda value: value is None)
    table_version: int | None = Field(default=None, exclude_if=lambda value: value is None)
    """The version of a Delta table that was read."""


class SourceHashes(Stored):
    """The content of the data's files when ingest read them."""

    file_name = "source_hashes.json"

    sources: dict[str, SourceHash]
    """By key of the spec's `data`: train, eval or test."""


class DateRange(BaseModel):
    first: str
    last: str


class DataLineage(BaseModel):
    """Only `rows` is known unless the push step is given the table."""

    rows: dict[str, int]
    """By split."""
    files: list[str] = []
    """The names of the first files that were read."""
    sources: dict[str, SourceHash] = {}
    rows_hash: str | None = None
    """Of the inputs, labels and weights of all rows but those of `data.test`, whatever their order, file and split."""
    dates: dict[str, DateRange] = {}
    """By column, over all splits. The column of `data.split.time` comes first."""

    @classmethod
    def from_statistics(cls, statistics: Location) -> Self:
        return cls(rows={name: split.rows for name, split in Profile.read(statistics).splits.items()})


class Lineage(Origin):
    data: DataLineage
    shapeline: str
    """Its version."""
    champion: str | None
    """The model that this one was compared with."""
    refit: Refit | None = None
    """Set if the model was fitted again on all rows. Its metrics are those of the fit without the test rows."""
    recipe_hash: str | None
    """Of the rows, the spec and the code together. Runs that share it train the same model, up to nondeterminism."""
