"""Reading the rows of many requests at once, with the result that each request would have alone.

They are read together. If anything shows that one may have touched another, each half is read by itself.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.sources.batch import BadRow
from shapeline.components.lib.sources.feature_finder import FeatureFinder
from shapeline.components.lib.sources.frames import FrameSource

from .conflicts import AmbiguousCell, require_features
from .convert import Converted
from .dataset import Dataset, open_dataset
from .plan import Planner

Request = Sequence[Mapping[str, Any]]


class ParsedRequests(NamedTuple):
    table: pa.Table
    """The features of the requests that have no bad row, in order."""
    bad_rows: list[list[BadRow]]
    """For each request. `row` is the position in it, from 0."""


@dataclass(frozen=True)
class RequestReader:
    finder: FeatureFinder
    planner: Planner
    has_stored_formats: bool
    """Without them, the formats are inferred from the rows that are read together."""

    def parse(self, requests: Sequence[Request]) -> ParsedRequests:
        tables, bad_rows = self._parse(requests)
        return ParsedRequests(pa.concat_tables(tables or [self._read([])[0].empty_table()]), bad_rows)

    def _parse(self, requests: Sequence[Request]) -> tuple[list[pa.Table], list[list[BadRow]]]:
        if len(requests) == 1:
            tables, bad_rows = self._alone(requests[0])
            return tables, [bad_rows]
        if (together := self._together(requests)) is not None:
            return together, [[] for _ in requests]
        first, second = self._parse(requests[: len(requests) // 2]), self._parse(requests[len(requests) // 2 :])
        return first[0] + second[0], first[1] + second[1]

    def _read(self, rows: Request) -> tuple[Dataset, list[Converted]]:
        dataset = open_dataset([FrameSource.of_features(list(rows), self.finder)], self.planner)
        for group in dataset.groups:
            require_features(group)
        return dataset, list(dataset.batches())

    def _together(self, requests: Sequence[Request]) -> list[pa.Table] | None:
        if requests and not self.has_stored_formats:
            return None
        try:
            dataset, batches = self._read(list(itertools.chain(*requests)))
        except DataError:
            return None
        # `typed_rows` lists the columns of mixed types, whose cells were all made text.
        if any(batch.bad_rows or batch.as_read.typed_rows for batch in batches):
            return None
        if any(self.planner.must_plan_apart(group.survey, group.partition) for group in dataset.groups):
            return None
        return [batch.table for batch in batches]

    def _alone(self, rows: Request) -> tuple[list[pa.Table], list[BadRow]]:
        try:
            dataset, batches = self._read(rows)
        except DataError as error:
            return [], [_unreadable(self._first_unreadable(rows), error)]
        bad_rows = [replace(bad, row=bad.row - 1) for batch in batches for bad in batch.bad_rows]
        bad_rows += [_ambiguous(error, batches) for error in dataset.ambiguities]
        return [] if bad_rows else [batch.table for batch in batches], sorted(bad_rows, key=lambda bad: bad.row)

    def _first_unreadable(self, rows: Request) -> int:
        if not (half := len(rows) // 2):
            return 0
        try:
            self._read(rows[:half])
        except DataError:
            return self._first_unreadable(rows[:half])
        return half + self._first_unreadable(rows[half:])


def _unreadable(row: int, error: DataError) -> BadRow:
    return BadRow(row, "unreadable", "cannot be read", "", str(error), "correct the row")


def _ambiguous(error: DataError, batches: Sequence[Converted]) -> BadRow:
    if not isinstance(error, AmbiguousCell):
        return _unreadable(0, error)
    rows = (
        int(row) - 1
        for batch in batches
        for row, cell in zip(batch.as_read.rows, batch.as_read.columns[error.feature].to_pylist(), strict=True)
        if error.cell in str(cell)
    )
    expected, fix = "a value with one meaning", "send a number as a number, and a date as 2021-03-04"
    return BadRow(next(rows, 0), "ambiguous", "can be read in two ways", expected, repr(error.cell), fix, error.feature)
