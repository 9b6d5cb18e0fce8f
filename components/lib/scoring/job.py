"""Turning batches of new rows into tables of predictions, with one row for each row read."""

import atexit
import functools
import itertools
import posixpath
import threading
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.predictions import OutputSummary, Scoring
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.faults import Fault, Place, merge_faults
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.reading.base.options import DataOptions
from shapeline.components.lib.reading.base.reader import BadRow
from shapeline.components.lib.reading.for_model import (
    MapSpans,
    ModelInput,
    in_this_process,
    open_for_model,
    reading_options_for,
)
from shapeline.components.lib.reading.types.convert import Converted

from .kept import kept_columns, places_in

if TYPE_CHECKING:
    from shapeline.components.lib.models.load import TrainedModel

REASON_COLUMN = "no_prediction_reason"
CELLS_PER_TABLE = 1 << 19

_LOADING = threading.Lock()


@functools.lru_cache(maxsize=1)
def _loaded(model: Location, _job: str) -> "TrainedModel":
    """A worker outlives a job, and by the next one the folder may hold another model."""
    from shapeline.components.lib.models.load import TrainedModel

    return TrainedModel(model)


# TensorFlow prints a traceback for a model that outlives its own modules.
atexit.register(_loaded.cache_clear)


@dataclass
class Tally:
    """What some rows came to."""

    rows: int = 0
    blank_rows: int = 0
    faults: list[Fault] = field(default_factory=list)
    predicted: Counter[str] = field(default_factory=Counter)
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.blank_rows += other.blank_rows
        self.faults = merge_faults([*self.faults, *other.faults])
        self.predicted.update(other.predicted)
        self.sums |= {name: self.sums.get(name, 0) + total for name, total in other.sums.items()}


@dataclass
class ScoringJob:
    """A model and the rows to score. It travels to Beam's workers, each of which loads the model once."""

    model: Location
    data: str
    opened: ModelInput
    allow_bad_rows: bool
    _id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def open(
        cls,
        model: Location,
        data: str,
        overrides: DataOptions,
        keep: Sequence[str],
        allow_bad_rows: bool,
        map_spans: MapSpans = in_this_process,
    ) -> Self:
        options, keep = reading_options_for(model, overrides), list(dict.fromkeys(keep))
        opened = open_for_model(ModelCard.read(model), data, options, keep=keep, map_spans=map_spans)
        return cls(model, data, opened, allow_bad_rows)

    @property
    def _trained(self) -> "TrainedModel":
        with _LOADING:
            return _loaded(self.model, self._id)

    @functools.cached_property
    def schema(self) -> pa.Schema:
        columns = self._trained.prediction_columns(self.opened.empty_table())
        own = {name: _arrow_type(values) for name, values in columns.items()}
        if self.allow_bad_rows:
            own[REASON_COLUMN] = pa.string()
        if taken := [name for name in self.opened.kept.names if name in own]:
            raise SpecError(
                f"Cannot keep {listed(taken)}: the predictions have a column of that name.", fix="rename it in the data"
            )
        return pa.schema([*self.opened.kept, *own.items()])

    def tables(self, batches: Iterable[Converted], tally: Tally) -> Iterator[pa.Table]:
        """Score rows, and add them to a tally. After a fault that is not allowed, only read on for the others."""
        size = max(1, CELLS_PER_TABLE // len(self.schema))
        for batch in batches:
            bad = {row: list(own) for row, own in itertools.groupby(batch.bad_rows, lambda each: each.row)}
            rows = np.union1d(batch.rows, np.array(list(bad), np.int64))
            tally.add(Tally(len(rows), len(bad), batch.faults))
            if self.allow_bad_rows or not tally.faults:
                for start in range(0, len(rows), size):
                    yield self._table(batch, rows[start : start + size], bad, tally)

    def _table(self, batch: Converted, rows: np.ndarray, bad: Mapping[int, list[BadRow]], tally: Tally) -> pa.Table:
        first, end = np.searchsorted(batch.rows, [rows[0], rows[-1] + 1])
        predicted = self._trained.prediction_columns(batch.table.slice(first, end - first))
        tally.add(self._tally_of(predicted))
        places = places_in(batch.rows[first:end], rows)
        columns = kept_columns(self.opened.kept, batch, rows, bad)
        columns += [pa.array(values, _arrow_type(values)).take(places) for values in predicted.values()]
        if self.allow_bad_rows:
            reasons = [_reason(batch.place(row), bad[row]) if row in bad else None for row in rows.tolist()]
            columns.append(pa.array(reasons, pa.string()))
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _tally_of(self, predicted: Mapping[str, np.ndarray]) -> Tally:
        has_one_class = self._trained.card.contract.task in ("binary", "multiclass")
        return Tally(
            predicted=Counter(predicted["prediction"] if has_one_class else ()),
            sums={name: float(values.sum()) for name, values in predicted.items() if values.dtype != object},
        )

    def check(self, tally: Tally, how_to_allow: str) -> None:
        """Raise unless every row that was found has been scored, or may be blank."""
        if tally.rows != self.opened.rows:
            raise DataError(
                f"{self.data} changed while it was scored.",
                expected=counted(self.opened.rows, "row"),
                found=f"{tally.rows:,}",
                fix="run again once the writing has ended",
            )
        if tally.faults and not self.allow_bad_rows:
            advice = f"Nothing was written. To give such rows a blank prediction and a reason, {how_to_allow}."
            raise DataError("\n".join([*(fault.describe(tally.rows) for fault in tally.faults), advice]))

    def finish(self, tally: Tally, file: Location) -> Scoring:
        task, outputs = self._trained.card.contract.task, self._summaries(tally)
        _loaded.cache_clear()
        if tally.blank_rows:
            summaries = "".join(f"\n  {fault.summary(tally.rows)}" for fault in tally.faults)
            progress.warn(
                f"There is no prediction for {tally.blank_rows:,} of {counted(tally.rows, 'row')}; "
                f"the column {REASON_COLUMN} says why.{summaries}"
            )
        return Scoring(
            model=self.model.uri,
            data=self.data,
            location=file.uri,
            rows=tally.rows,
            blank_rows=tally.blank_rows,
            faults=tally.faults,
            task=task,
            outputs=outputs,
            notes=self.opened.notes,
            warnings=self.opened.warnings,
        )

    def _summaries(self, tally: Tally) -> list[OutputSummary]:
        if not (scored := tally.rows - tally.blank_rows):
            return []
        # The first columns of numbers are the outputs' own. An interval's bounds follow them.
        outputs = zip(
            self._trained.output_names, self._trained.card.baseline_outputs, tally.sums.values(), strict=False
        )
        return [
            OutputSummary(
                name=name,
                rows=tally.predicted.get(name, 0) if tally.predicted else None,
                mean=total / scored,
                mean_in_training=trained,
            )
            for name, trained, total in outputs
        ]


def _arrow_type(values: np.ndarray) -> pa.DataType:
    return pa.string() if values.dtype == object else pa.float64()


def _reason(place: Place, found: Sequence[BadRow]) -> str:
    problems = (f"{'the row' if bad.column is None else repr(bad.column)} {bad.problem}: {bad.found}" for bad in found)
    # The file's own name, since its path depends on where the job runs.
    text = f"{posixpath.basename(place.file)}, {place.unit} {place.row}: {', and '.join(problems)}"
    return text.encode(errors="replace").decode()
