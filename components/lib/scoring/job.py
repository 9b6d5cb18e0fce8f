"""The one driver that scores new rows into a file, with one row for each row read: here, or on Beam's workers."""

import functools
import itertools
import posixpath
import tempfile
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import OutputSummary, Scoring
from shapeline.components.lib.artifacts.query_result import data_origin
from shapeline.components.lib.checks.new_data import NewDataCheck
from shapeline.components.lib.columns.cells import cell_text
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.compat.reading import reading_options_for
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import class_name
from shapeline.components.lib.core.disk import full_disk_explained
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.faults import Fault, Place, merge_faults
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.dataset.convert import Converted
from shapeline.components.lib.dataset.dataset import Chunk
from shapeline.components.lib.dataset.for_model import open_for_model
from shapeline.components.lib.sources.batch import BadRow
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.lib.tasks import Task, task_of

from .formats import PREDICTION_COLUMN, REASON_COLUMN, python_values
from .target import Target, file_target, refuse_training_data

if TYPE_CHECKING:
    from shapeline.components.lib.models.load import TrainedModel

CELLS_PER_TABLE = 1 << 19

_LOADING = threading.Lock()


@functools.lru_cache(maxsize=1)
def _loaded(model: Location, _job: str) -> "TrainedModel":
    """A worker outlives a job, and by the next one the folder may hold another model."""
    from shapeline.components.lib.models.load import TrainedModel

    return TrainedModel(model)


@dataclass
class PredictionCounts:
    """Totals over the rows that were scored."""

    rows: int = 0
    blank_rows: int = 0
    faults: list[Fault] = field(default_factory=list)
    predicted: Counter[str] = field(default_factory=Counter)
    sums: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray], task: Task) -> Self:
        numbers = dict(columns)
        classes = numbers.pop(PREDICTION_COLUMN).tolist() if task.is_classification else []
        return cls(
            predicted=Counter(map(class_name, classes if task.is_single_label else ())),
            sums={name: float(values.sum()) for name, values in numbers.items()},
        )

    def add(self, other: "PredictionCounts") -> None:
        self.rows += other.rows
        self.blank_rows += other.blank_rows
        self.faults = merge_faults([*self.faults, *other.faults])
        self.predicted.update(other.predicted)
        self.sums |= {name: self.sums.get(name, 0) + total for name, total in other.sums.items()}


class ScoringJob:
    """A model and the rows to score. It travels to Beam's workers, each of which loads the model once."""

    def __init__(
        self,
        model: Location,
        data: str,
        target: Target,
        overrides: DataOptions,
        keep: Sequence[str],
        allow_bad_rows: bool,
        scratch: Location,
        beam: BeamSettings,
        explain: int = 0,
        explain_output: str | float | None = None,
    ) -> None:
        """Find and check the data's columns. `scratch` is a folder that the workers can write."""
        if explain_output is not None and not explain:
            raise SpecError("There is an output to explain, but no number of features.", fix="add explain, such as 3")
        self._explain, self._explain_output = explain, explain_output
        self.model, self.data, self.target, self.allow_bad_rows = model, data, target, allow_bad_rows
        self._id = uuid.uuid4().hex
        self._staging = scratch / f".parts-{self._id}"
        self._map = functools.partial(map_pieces, scratch=scratch, settings=beam)
        card = ModelCard.read(model)
        refuse_training_data(target, card.contract)
        options, keep = reading_options_for(model, overrides), list(dict.fromkeys(keep))
        self.opened = open_for_model(card, data, options, keep=keep, map_pieces=self._map)

    def run(self, how_to_allow: str, on_batch: Callable[[Converted], None] | None = None) -> Scoring:
        """Score each chunk into a part, and join the parts. The target changes only once every row is done.

        `how_to_allow` tells the user how to allow bad rows.
        """
        schema, counts = self.schema, PredictionCounts()
        pieces = [(chunk, self._staging / f"{number:06}") for number, chunk in enumerate(self.opened.chunks)]
        write_part = functools.partial(self._write_part, on_batch)
        try:
            # TensorFlow spreads one batch over the cores by itself.
            for each in self._map("predicting", write_part, pieces, PredictionCounts, threads=1):
                counts.add(each)
            self._check(counts, how_to_allow)
            with full_disk_explained(self.target.file.parent), self.target.file.open_write() as stream:
                self.target.format.join(stream, schema, _consumed(part for _, part in pieces))
            return self._summary(counts)
        finally:
            self._staging.remove()
            _loaded.cache_clear()

    def _write_part(
        self, on_batch: Callable[[Converted], None] | None, piece: tuple[Chunk, Location]
    ) -> PredictionCounts:
        (chunk, part), counts = piece, PredictionCounts()

        def tables() -> Iterator[pa.Table]:
            for batch in self.opened.batches(chunk):
                if on_batch:
                    on_batch(batch)
                yield from self._tables(batch, counts)

        with part.open_write() as stream:
            self.target.format.write_part(stream, self.schema, tables())
        return counts

    @property
    def _trained(self) -> "TrainedModel":
        with _LOADING:
            return _loaded(self.model, self._id)

    @functools.cached_property
    def schema(self) -> pa.Schema:
        contract = self._trained.card.contract
        own = dict.fromkeys(self._trained.prediction_columns(self.opened.empty_table()), pa.float64())
        if PREDICTION_COLUMN in own:
            own[PREDICTION_COLUMN] = task_of(contract).prediction_type(contract)
        for name, values in self._explanation_columns(self.opened.empty_table()).items():
            own[name] = pa.string() if values.dtype == object else pa.float64()
        if self.allow_bad_rows:
            own[REASON_COLUMN] = pa.string()
        if taken := [name for name in self.opened.kept.names if name in own]:
            raise SpecError(
                f"Cannot keep {listed(taken)}: the predictions have a column of that name.", fix="rename it in the data"
            )
        return pa.schema([*self.opened.kept, *own.items()])

    def _explanation_columns(self, rows: pa.Table) -> dict[str, np.ndarray]:
        if not self._explain:
            return {}
        return self._trained.explainer.explain(rows, self._explain_output).strongest_columns(self._explain)

    def _tables(self, batch: Converted, counts: PredictionCounts) -> Iterator[pa.Table]:
        """Score a batch, and count it. After a fault that is not allowed, only count the other faults."""
        bad = {row: list(own) for row, own in itertools.groupby(batch.bad_rows, lambda each: each.row)}
        rows = np.union1d(batch.rows, np.array(list(bad), np.int64))
        counts.add(PredictionCounts(len(rows), len(bad), batch.faults))
        if self.allow_bad_rows or not counts.faults:
            size = max(1, CELLS_PER_TABLE // len(self.schema))
            for start in range(0, len(rows), size):
                yield self._table(batch, rows[start : start + size], bad, counts)

    def _table(
        self, batch: Converted, rows: np.ndarray, bad: Mapping[int, list[BadRow]], counts: PredictionCounts
    ) -> pa.Table:
        first, end = np.searchsorted(batch.rows, [rows[0], rows[-1] + 1])
        features = batch.table.slice(first, end - first)
        predicted = self._trained.prediction_columns(features)
        counts.add(PredictionCounts.of(predicted, task_of(self._trained.card.contract)))
        predicted |= self._explanation_columns(features)
        places = _places_in(batch.rows[first:end], rows)
        columns = _kept_columns(self.opened.kept, batch, rows, bad)
        columns += [pa.array(values, self.schema.field(name).type).take(places) for name, values in predicted.items()]
        if self.allow_bad_rows:
            reasons = [_reason(batch.place(row), bad[row]) if row in bad else None for row in rows.tolist()]
            columns.append(pa.array(reasons, pa.string()))
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _check(self, counts: PredictionCounts, how_to_allow: str) -> None:
        """Raise unless every row that was found has been scored, or may be blank."""
        if counts.rows != self.opened.rows:
            raise DataError(
                f"{self.data} changed while it was scored.",
                expected=counted(self.opened.rows, "row"),
                found=f"{counts.rows:,}",
                fix="run again once the writing has ended",
            )
        if counts.faults and not self.allow_bad_rows:
            advice = f"Nothing was written. To give such rows a blank prediction and a reason, {how_to_allow}."
            raise DataError("\n".join([*(fault.describe(counts.rows) for fault in counts.faults), advice]))

    def _summary(self, counts: PredictionCounts) -> Scoring:
        if counts.blank_rows:
            summaries = "".join(f"\n  {fault.summary(counts.rows)}" for fault in counts.faults)
            progress.warn(
                f"There is no prediction for {counts.blank_rows:,} of {counted(counts.rows, 'row')}; "
                f"the column {REASON_COLUMN} says why.{summaries}"
            )
        return Scoring(
            model=self.model.uri,
            data=data_origin(self.data),
            location=self.target.file.uri,
            rows=counts.rows,
            blank_rows=counts.blank_rows,
            faults=counts.faults,
            task=self._trained.card.contract.task,
            outputs=self._output_summaries(counts),
            notes=self.opened.notes,
            warnings=self.opened.warnings,
        )

    def _output_summaries(self, counts: PredictionCounts) -> list[OutputSummary]:
        if not (scored := counts.rows - counts.blank_rows):
            return []
        # The first columns of numbers are the outputs' own. An interval's bounds follow them.
        outputs = zip(self._trained.output_names, self._trained.card.label_means, counts.sums.values(), strict=False)
        return [
            OutputSummary(
                name=name,
                rows=counts.predicted.get(name, 0) if counts.predicted else None,
                mean=total / scored,
                mean_in_training=trained,
            )
            for name, trained, total in outputs
        ]


def write_predictions(
    model: Location,
    data: str,
    out: Location,
    overrides: DataOptions,
    keep: Sequence[str] = (),
    allow_bad_rows: bool = False,
    explain: int = 0,
    explain_output: str | None = None,
) -> int:
    """Run a job in this process, as `shapeline predict` does, warn of changes in the data, and count the rows."""
    target = file_target(out, data)
    with tempfile.TemporaryDirectory(prefix="shapeline-") as temporary:
        # The temporary folder is often small, or held in memory.
        scratch = Location(temporary) if target.file.is_remote else target.file.parent
        job = ScoringJob(
            model, data, target, overrides, keep, allow_bad_rows, scratch, BeamSettings(), explain, explain_output
        )
        job.opened.announce()
        check = NewDataCheck(model, for_report=False)
        scoring = job.run("add --allow-bad-rows", on_batch=check.observe)
    check.warn_of_changes()
    return scoring.rows


def _consumed(parts: Iterable[Location]) -> Iterator[IO[bytes]]:
    """Open each part and then delete it, so that the predictions never take their room twice."""
    for part in parts:
        with part.open_read() as stream:
            yield stream
        part.remove()


def _reason(place: Place, found: Sequence[BadRow]) -> str:
    problems = (f"{'the row' if bad.column is None else repr(bad.column)} {bad.problem}: {bad.found}" for bad in found)
    # The file's own name, since its path depends on where the job runs.
    text = f"{posixpath.basename(place.file)}, {place.unit} {place.row}: {', and '.join(problems)}"
    return text.encode(errors="replace").decode()


def _places_in(known: np.ndarray, rows: np.ndarray) -> pa.Array:
    """Give the index of each row among the sorted `known` ones, or null."""
    return pa.array(np.searchsorted(known, rows), mask=~np.isin(rows, known))


def _kept_columns(
    schema: pa.Schema, batch: Converted, rows: np.ndarray, bad: Mapping[int, Sequence[BadRow]]
) -> list[pa.Array]:
    """Give the columns that are copied beside the predictions. They stay as written, unparsed."""
    as_read = batch.as_read
    places = _places_in(as_read.rows, rows)
    unparsed = {at: bad[int(rows[at])][0].values for at in np.flatnonzero(~np.isin(rows, as_read.rows))}
    columns = []
    for kept in schema:
        column = _as_type(as_read.kept.get(kept.name, pa.nulls(len(as_read.rows))).take(places), kept.type)
        columns.append(_with_unparsed_cells(column, kept.name, unparsed) if unparsed else column)
    return columns


def _as_type(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    if column.type == wanted:
        return column
    if column.type == pa.null():
        return pa.nulls(len(column), wanted)
    return pa.array([cell_text(value) for value in python_values(column)], pa.string())


def _with_unparsed_cells(column: pa.Array, name: str, unparsed: Mapping[int, Mapping[str, str]]) -> pa.Array:
    """Fill in the cells that could be recovered from lines that failed to parse."""
    if column.type != pa.string():
        return column
    cells = column.to_pylist()
    for index, values in unparsed.items():
        if found := match_names([name], values):
            cells[index] = cell_text(values[found[name]])
    return pa.array(cells, pa.string())
