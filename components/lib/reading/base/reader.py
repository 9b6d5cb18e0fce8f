"""What the reader of a file format provides. Types, shapes, faults and splits are worked out after it, once for all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location

from .options import DataOptions
from .sources import shown_name

Span = TypeVar("Span")

BATCH_ROWS = 96_000
BATCH_BYTES = 32 << 20
"""A batch stays within about this many rows and bytes, which bounds the memory of every data step."""
FILE_STEP = 1 << 40
"""In a batch of joined files, a row's number is its own plus this for each file that its file comes after the first."""
_SMALL_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class BadRow:
    """A row that could not be read. `problem`, `expected` and `fix` are those of `core.faults.Fault`."""

    row: int
    problem: str
    expected: str
    found: str
    fix: str
    column: str | None = None
    values: dict[str, str] = field(default_factory=dict)


@dataclass
class Batch:
    """Consecutive rows of one file.

    A column is an Arrow array of numbers, booleans, strings, bytes or timestamps, inside one `pa.list_` per dimension;
    null is missing. Batches may differ in their columns and in those columns' types. Bytes that are image files are
    recognised later.
    """

    columns: dict[str, pa.Array]
    rows: np.ndarray
    """int64: each row's line or place in its file, from 1."""
    written: frozenset[str] = frozenset()
    """The columns that hold cells as a person typed them, to be read as numbers, dates, lists or text."""
    typed_rows: dict[str, np.ndarray] = field(default_factory=dict)
    """By written column: those of `rows` whose cell was a number, a boolean or a date until it was made text."""
    wrapped: frozenset[str] = frozenset()
    """The columns of a format that has only lists. If their innermost lists are all 1 long, they are single values."""
    untyped: bool = False
    """Whether the format has numbers of no set width, as JSON does, so that float64 may narrow to float32."""
    known: dict[str, Feature] = field(default_factory=dict)
    """Features that the file itself describes. Their dtype, shape and kind are taken, not inferred."""
    bad_rows: list[BadRow] = field(default_factory=list)
    """The rows that are not in `columns`."""
    skipped: dict[str, int] = field(default_factory=dict)
    """How many lines held no row, by what they were: `{"empty row": 2}`."""
    notes: list[str] = field(default_factory=list)
    vector_fields: dict[str, pa.Array] = field(default_factory=dict)
    """The fields of Spark's vectors, which models in format version 1 read as features of their own."""
    kept: dict[str, pa.Array] = field(default_factory=dict)
    """The reader's `kept_columns`, as the file has them. A reader fills in only those that `columns` has altered."""
    warnings: dict[str, str] = field(default_factory=dict)
    """When reading for a model: what the user should know of its values, by a key that names the feature and cause."""

    def was_typed(self, name: str) -> np.ndarray:
        """Mark the cells of a column that `typed_rows` lists."""
        return np.isin(self.rows, self.typed_rows.get(name, []))


class Reader(Generic[Span]):
    """Rows from one place. It travels to Beam's workers, so it holds nothing open. Unreadable data is a DataError."""

    unit = "row"
    """What `Batch.rows` counts: `line`, `row`, `record`."""
    decimal: str | None = None
    """The decimal mark that the format suggests, for numbers that could be read either way."""
    may_omit_columns = False
    """Whether the format leaves a missing value out, so that a few rows may show no trace of a column."""
    image_columns: tuple[str, ...] = ()
    """The features whose cells are image files or their paths. Whoever knows the features sets it before reading."""
    kept_columns: tuple[str, ...] = ()
    """The columns that are to be copied beside predictions."""
    as_trained: Callable[[Batch], Batch] | None = None
    """When reading for a model: what gives a batch's values the form that they had in training."""
    stored_bytes: int | None = None
    """The size of its file, if it reads one of a folder's tables."""

    def __init__(self, name: str, options: DataOptions) -> None:
        self.name = name
        self.options = options
        self.notes: list[str] = []
        """What was skipped or assumed in opening the file, as sentences that need not name it."""

    @property
    def is_small(self) -> bool:
        """Whether it is worth reading together with its neighbours."""
        return self.stored_bytes is not None and self.stored_bytes <= _SMALL_FILE_BYTES

    def spans(self) -> Sequence[Span | None]:
        """Cut the rows into consecutive parts that workers can read apart. A span is any small value that pickles."""
        return [None]

    def read(self, span: Span | None) -> Iterator[Batch]:
        """Read one span, or all of the rows for None."""
        raise NotImplementedError


class FileSpan(NamedTuple):
    """Consecutive rows that a worker can read apart from the others."""

    file: int
    span: object


class FileReader(Reader[Span]):
    def __init__(self, file: Location, options: DataOptions) -> None:
        super().__init__(shown_name(file), options)
        self.file = file


def split_batch(batch: Batch, limit: int) -> list[Batch]:
    """Cut a batch into even ones of at most `limit` rows. Each gets the bad rows that lie among its own."""
    count = -(-len(batch.rows) // limit)
    if count < 2:
        return [batch]
    bounds = np.linspace(0, len(batch.rows), count + 1).astype(int)
    bad_parts = np.searchsorted(batch.rows[bounds[1:-1]], [bad.row for bad in batch.bad_rows])
    batches = []
    for number, (start, end) in enumerate(pairwise(bounds)):
        columns = {name: _own_cells(column[start:end]) for name, column in batch.columns.items()}
        fields = {name: column[start:end] for name, column in batch.vector_fields.items()}
        kept = {name: column[start:end] for name, column in batch.kept.items()}
        bad_rows = [batch.bad_rows[index] for index in np.flatnonzero(bad_parts == number)]
        part = replace(batch, columns=columns, rows=batch.rows[start:end], vector_fields=fields, kept=kept)
        batches.append(replace(part, bad_rows=bad_rows, skipped={} if start else batch.skipped))
    return batches


def _own_cells(column: pa.Array) -> pa.Array:
    is_shared = pa.types.is_dictionary(column.type) and len(column.dictionary) > len(column)
    return column.dictionary_decode() if is_shared else column
