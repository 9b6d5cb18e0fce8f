"""The driver that reads rows for ingest, `inspect`, data in memory and trained models, in three stages.

1. Survey: read every piece of the sources, and count what its columns hold.
2. Plan: a `Planner` chooses the features, and each file's parsers, from the counts.
3. Convert: read each chunk again, and parse it. `open_dataset` does the first two, and `Dataset.batches` this one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.query_result import data_origin
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.columns.counts import add_all
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.batch import (
    BATCH_ROWS,
    Batch,
    concat_batches,
    load_batch,
    save_batch,
    split_batch,
)
from shapeline.components.lib.sources.images.columns import with_images
from shapeline.components.lib.sources.source import Partition, Reader, Source

from .convert import Converted, parse_batch, whole_tables
from .joining import FILE_STEP, Piece, Run, bundles, joinable_runs
from .plan import Planner
from .survey import FileGroup, FileSummary, Survey, file_notes, kept_type, merge_surveys, survey_batch

MapPieces = Callable[[str, Callable[[Any], Any], Sequence[Any], type], list[Any]]
"""`core.beam.map_pieces` with its scratch folder and settings given, or `in_this_process`."""


def in_this_process(_activity: str, work: Callable[[Any], Any], pieces: Sequence[Any], _result: type) -> list[Any]:
    return [work(piece) for piece in pieces]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one group of files, which a worker can convert by itself."""

    group: int
    pieces: Sequence[Piece] = ()
    cached: str = ""
    """The name of a batch in the cache, in place of pieces."""


@dataclass(frozen=True)
class _Scanner:
    """Reads pieces into the batches that are counted and parsed, in the same way on both passes."""

    readers: Sequence[Reader]
    partitions: Sequence[Partition]
    planner: Planner
    cache: Location | None

    def runs(self, pieces: Sequence[Piece]) -> Iterator[Run]:
        def read(file: int, span: Any) -> Iterator[Batch]:
            for batch in self.readers[file].read(span):
                yield self.planner.expand_vectors(batch).renumbered(file * FILE_STEP)

        files = ((file, self.partitions[file], read(file, span)) for file, span in pieces)
        return joinable_runs(files, self.planner.options)

    def prepared(self, run: Run) -> Iterator[tuple[Batch, Batch]]:
        """Join a run, load its images and cut it to a bounded size. Give each batch with the one that it came from."""
        partition, options, batches = self.partitions[min(run)], self.planner.options, list(run.values())
        for part in split_batch(batches[0] if len(batches) == 1 else concat_batches(batches), BATCH_ROWS):
            as_read = _with_kept(part, options.keep)
            for batch in with_images(self.planner.prepare(as_read, partition), partition, options):
                yield batch, as_read

    def survey(self, numbered: tuple[int, Sequence[Piece]]) -> list[Survey]:
        """Survey one bundle of pieces, and cache its batches if there is a cache."""
        number, pieces = numbered

        def surveys() -> Iterator[Survey]:
            surveyed = (each for run in self.runs(pieces) for each in self._survey_run(run))
            for count, (survey, batch) in enumerate(surveyed):
                if self.cache:
                    survey.cached = [f"{number:05}-{count:04}"]
                    save_batch(batch, self.cache / survey.cached[0])
                yield survey

        return merge_surveys(surveys())

    def _survey_run(self, run: Run) -> Iterator[tuple[Survey, Batch]]:
        """Survey files together, unless the result shows that they may differ in their formats."""
        if len(run) > 1:
            together = list(self._survey_joined(run))
            total = add_all(Survey(), (survey for survey, _ in together))
            if not self.planner.must_plan_apart(total, self.partitions[min(run)]):
                return iter(together)
        return (surveyed for file, batch in run.items() for surveyed in self._survey_joined({file: batch}))

    def _survey_joined(self, run: Run) -> Iterator[tuple[Survey, Batch]]:
        for number, (batch, _) in enumerate(self.prepared(run)):
            files = {}
            for file, own in run.items():
                notes = dict.fromkeys([*own.notes, *batch.notes], True)
                files[file] = FileSummary(notes=notes) if number else FileSummary(own.row_count, own.skipped, notes)
            to_count, markers = self.planner.columns_to_count(batch), self.planner.options.missing
            yield survey_batch(batch, files, to_count, self.partitions, markers), batch


def _with_kept(batch: Batch, keep: Sequence[str]) -> Batch:
    kept = {name: batch.unwrapped(column) for name, column in match_names(keep, batch.columns).items()} | batch.kept
    decoded = {name: each.dictionary_decode() for name, each in kept.items() if pa.types.is_dictionary(each.type)}
    return replace(batch, kept=kept | decoded)


@dataclass(frozen=True)
class Dataset:
    """Rows that have been surveyed and planned. They can be read any number of times, by any worker."""

    features: list[Feature]
    groups: list[FileGroup]
    chunks: list[Chunk]
    notes: list[str]
    warnings: list[str]
    ambiguities: list[DataError]
    """The columns that can be parsed in two ways."""
    kept: pa.Schema
    """The columns of `ReadOptions.keep`."""
    _scanner: _Scanner

    @property
    def rows(self) -> int:
        """Bad rows too."""
        return sum(group.survey.rows for group in self.groups)

    @property
    def partitions(self) -> Sequence[Partition]:
        return self._scanner.partitions

    def batches(self, only: Chunk | None = None, *, check_lengths: bool = True) -> Iterator[Converted]:
        """Give the rows in order. Without `check_lengths`, a list of the wrong length does not make a bad row."""
        scanner = self._scanner
        for chunk in [only] if only else self.chunks:
            group = self.groups[chunk.group]
            if scanner.cache:
                batch = load_batch(scanner.cache / chunk.cached)
                yield self._convert(batch, batch, group, check_lengths)
            for run in scanner.runs(chunk.pieces):
                for batch, as_read in scanner.prepared(run):
                    yield self._convert(batch, as_read, group, check_lengths)

    def _convert(self, batch: Batch, as_read: Batch, group: FileGroup, check_lengths: bool) -> Converted:
        whole, invalid = parse_batch(batch, group, check_lengths, self._scanner.planner.has_fixed_features)
        table, rows = whole, batch.rows
        if invalid:
            valid = np.flatnonzero(~np.isin(rows, [bad.row for bad in invalid]))
            table, rows = whole.take(valid), rows[valid]
        bad_rows = sorted([*batch.bad_rows, *invalid], key=lambda bad: bad.row)
        return Converted(table, rows, whole, batch.rows, bad_rows, group.absent, as_read, self.partitions)

    def announce(self) -> None:
        for note in self.notes:
            progress.say(note)
        for warning in self.warnings:
            progress.warn(warning)

    def tables(self) -> Iterator[pa.Table]:
        """Say the notes and warnings, and give every row in order. Raise DataError if any row is bad."""
        self.announce()
        return whole_tables(self.batches(), self.rows)

    def empty_table(self) -> pa.Table:
        return pa.table({feature.name: pa.array([], arrow_type(feature)) for feature in self.features})

    def require_rows(self, source: int, location: str) -> None:
        if not any(group.survey.rows for group in self.groups if group.source == source):
            raise DataError(
                f"{data_origin(location)} has no rows.",
                expected="at least one row of data",
                fix="check how it was exported or selected",
            )

    def raise_ambiguities(self) -> None:
        if self.ambiguities:
            raise DataError("\n".join(map(str, self.ambiguities)))


def open_dataset(
    sources: Sequence[Source], planner: Planner, map_pieces: MapPieces = in_this_process, cache: Location | None = None
) -> Dataset:
    """Survey and plan the sources as one table. With a `cache` folder, they are read only this once."""
    readers: list[Reader] = []
    source_of: list[int] = []
    to_survey: list[list[Piece]] = []
    notes: list[str] = []
    for number, source in enumerate(sources):
        own, source_notes = source.open()
        readers += own
        source_of += [number] * len(own)
        to_survey += bundles(readers, range(len(readers) - len(own), len(readers)))
        notes += source_notes
    partitions = [reader.partition for reader in readers]
    scanner = _Scanner(readers, partitions, planner, cache)

    by_bundle = map_pieces("reading", scanner.survey, list(enumerate(to_survey)), list[Survey])
    surveys = merge_surveys(survey for surveys in by_bundle for survey in surveys)
    without_batches = set(range(len(readers))).difference(*(survey.files for survey in surveys))
    surveys += [Survey({file: FileSummary()}) for file in without_batches]
    by_first_file = sorted((min(survey.files), survey) for survey in surveys)
    plan = planner.plan([FileGroup(source_of[file], partitions[file], survey) for file, survey in by_first_file])

    return Dataset(
        plan.features,
        plan.groups,
        _cached_chunks(plan.groups) if cache else _chunks_to_read(plan.groups, to_survey),
        notes=[*notes, *file_notes(plan.groups, partitions), *plan.notes],
        warnings=list(add_all({}, (group.survey.warnings for group in plan.groups)).values()),
        ambiguities=plan.ambiguities,
        kept=pa.schema((name, kept_type(name, plan.groups)) for name in planner.options.keep),
        _scanner=scanner,
    )


def _cached_chunks(groups: Sequence[FileGroup]) -> list[Chunk]:
    return [Chunk(number, cached=name) for number, group in enumerate(groups) for name in group.survey.cached]


def _chunks_to_read(groups: Sequence[FileGroup], surveyed: Sequence[Sequence[Piece]]) -> list[Chunk]:
    """Divide each bundle that was surveyed by the groups that its files fell into."""
    group_of = {file: number for number, group in enumerate(groups) for file in group.survey.files}
    chunks: dict[tuple[int, int], list[Piece]] = {}
    for number, bundle in enumerate(surveyed):
        for piece in bundle:
            chunks.setdefault((number, group_of[piece.file]), []).append(piece)
    return [Chunk(group, pieces) for (_, group), pieces in chunks.items()]
