"""The protocol of a source of rows. Types, shapes, bad rows and splits are worked out after it, by `lib/dataset`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location

if TYPE_CHECKING:
    # A run that reuses every step should start without importing Arrow.
    from .batch import Batch


@dataclass(frozen=True)
class Partition:
    """One file, frame or query of a source. Its rows are numbered from 1, and their cells share one format."""

    name: str
    """As messages show it."""
    unit: str = "row"
    """What `Batch.rows` counts: `line`, `row` or `record`."""
    notes: tuple[str, ...] = ()
    """What was skipped or assumed in opening it."""
    decimal: str | None = None
    """The decimal mark that its format suggests, for numbers that could be parsed either way."""
    may_group_with_points: bool = False
    """Whether `1.234` may well be over a thousand, as in the countries whose CSV files have semicolons."""
    omits_missing: bool = False
    """Whether its format leaves missing values out, so that a few rows may lack a column altogether."""
    json_columns: tuple[str, ...] = ()
    """The columns that may hold objects, so that the same is true of the columns `name.key` alone."""
    untyped: bool = False
    """Whether its numbers have no set width, as in JSON, so that they may be narrowed to float32."""
    features: Mapping[str, Feature] = field(default_factory=dict)
    """The features that it describes itself, which are then not inferred."""
    folder: Location | None = None
    """Where its relative paths of images start; by default the working folder."""
    image_column: str | None = None
    """A column that is known to hold the paths of images without being declared."""
    is_ordered: bool = True
    """False where a database or a table's upkeep decides the order of the rows, and an update may move old ones."""
    stored_bytes: int | None = None
    """Set only for a small file, which is read whole and together with its neighbours."""

    def may_omit(self, column: str) -> bool:
        return self.omits_missing or column.startswith(tuple(f"{name}." for name in self.json_columns))


@dataclass(frozen=True)
class Reader:
    """Reads one partition. It is pickled for Beam's workers and shared by threads, so it holds nothing open."""

    partition: Partition

    def spans(self) -> Sequence[Any]:
        """Cut the rows into parts that workers can read by themselves. A span is any small value that pickles."""
        return [None]

    def read(self, span: Any) -> "Iterator[Batch]":
        """Read one span, or all of the rows for None, as often as asked. Raise DataError if they cannot be read."""
        raise NotImplementedError


class Source(Protocol):
    def open(self) -> tuple[Sequence[Reader], Sequence[str]]:
        """Give a reader for each partition, in order, and notes on what was left out, such as hidden files."""
