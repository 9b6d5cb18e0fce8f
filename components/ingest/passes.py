"""Ingest's two passes: `parsing` counts what the files hold, and then each batch is converted, split and written."""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.names import require_columns
from shapeline.components.lib.reading.base.options import IngestSettings
from shapeline.components.lib.reading.base.reader import FILE_STEP
from shapeline.components.lib.reading.cells.distinct import MARKERS
from shapeline.components.lib.reading.conversion import (
    count_rows,
    file_notes,
    long_integer_columns,
    raise_faults,
    require_rows,
    with_long_integers,
    with_missing,
)
from shapeline.components.lib.reading.file_groups import FileGroup, each_file
from shapeline.components.lib.reading.formats.registry import open_source
from shapeline.components.lib.reading.types.convert import Converted, convert
from shapeline.components.lib.reading.types.plan import FilePlan, Plan, SurveyedFile, all_names, infer_plan
from shapeline.components.lib.reading.types.settled import settled_reading

from .parsing import parse
from .splits import (
    SplitStats,
    Splitter,
    as_times,
    check_time_feature,
    has_recurring_values,
    time_cutoffs,
    train_lacks_a_class,
)
from .spool import restore

_STAGING = ".staging"


@dataclass(frozen=True)
class _StagedBatch:
    """A parsed batch that waits in the staging folder."""

    name: str
    file: int
    """The number of its first file."""
    split: str
    """The split that its files were given as."""
    plan: FilePlan


@dataclass
class _Written:
    parts: list[Part]
    unreadable: int
    faults: list[Fault]
    missing: list[str]
    stats: SplitStats
    long_integers: list[str]
    kept_markers: dict[str, list[str]]
    """By column: the strings such as `NA` that are values there."""


def declared_by(curated_schema: str) -> dict[str, FeatureSettings]:
    if not curated_schema:
        return {}
    from shapeline.components.lib.schema.pbtxt import read_declared

    return read_declared(Location(curated_schema))


def write_table(
    table: Location, sources: Mapping[str, str], settings: IngestSettings, curated: Mapping[str, FeatureSettings]
) -> TableIndex:
    """Write the Table artifact from the source of each split; an empty source is taken from train."""
    declared = dict(curated)
    for name, feature in settings.features.items():
        declared[name] = declared.get(name, feature).model_copy(update=feature.model_dump(exclude_none=True))
    for name, feature in declared.items():
        limits.check_shape(name, feature.shape or (), SpecError)
    opened = {split: open_source(source, settings) for split, source in sources.items() if source or split == "train"}
    readers = [reader for own, _ in opened.values() for reader in own]
    for reader in readers:
        reader.image_columns = tuple(name for name, feature in declared.items() if feature.kind == "image")
    splits = [split for split, (own, _) in opened.items() for _ in own]
    notes = [note for _, skipped in opened.values() for note in skipped]
    (table / TableIndex.file_name).remove()
    try:
        groups = parse(table / _STAGING, readers, splits, settings.beam)
        files = each_file(readers, groups)
        for split in opened:
            require_rows(sources[split], [file for file, at in zip(files, splits, strict=True) if at == split])
        plan = _plan([group.as_one_file(readers) for group in groups], settings, declared)
        pieces = list(_staged_batches(groups, splits, plan))
        written, split_notes = _write_splits(table, pieces, plan, settings, set(opened))
    finally:
        (table / _STAGING).remove()
    notes += [*file_notes(files), *plan.notes, *split_notes]
    index = _index(files, pieces, written, plan, settings, notes)
    rows = count_rows(files)
    if sum(index.rows_read.values()) != rows:
        raise RuntimeError(f"{rows} rows were read, but ingest accounts for {index.rows_read}")
    if not index.parts_of("train"):
        raise_faults(index.faults, rows)
    index.write(table)
    return index


def _staged_batches(groups: Sequence[FileGroup], splits: Sequence[str], plan: Plan) -> Iterator[_StagedBatch]:
    for group, file_plan in zip(groups, plan.files, strict=True):
        yield from (_StagedBatch(name, group.first_file, splits[group.first_file], file_plan) for name in group.staged)


def _plan(files: Sequence[SurveyedFile], settings: IngestSettings, declared: Mapping[str, FeatureSettings]) -> Plan:
    names = all_names(files)
    if names:
        require_columns("label", settings.label, names)
        require_columns("features", settings.features, names)
        require_columns("data.split", [settings.split.key, settings.split.time], names)
    plan = infer_plan(files, settings, declared, settings)
    plan.raise_ambiguities()
    return plan


def _write_splits(
    table: Location, pieces: Sequence[_StagedBatch], plan: Plan, settings: IngestSettings, given: set[str]
) -> tuple[list[_Written], list[str]]:
    """Write every piece, and write train's again in the rare case that the plain hash gives a poor split."""
    features = {feature.name: feature for feature in plan.features}
    options = settings.split
    splitter = Splitter(0 if "eval" in given else options.eval, 0 if "test" in given else options.test, options.key)
    label = features.get(settings.label[0]) if len(settings.label) == 1 and settings.task != "regression" else None
    if label and (label.is_textual or label.shape in ((), (1,))):
        splitter = replace(splitter, label=label.name)
    train = [piece for piece in pieces if piece.split == "train"]

    def write(chosen: Sequence[_StagedBatch]) -> list[_Written]:
        work = functools.partial(_write_piece, table, splitter)
        return map_pieces("splitting", work, chosen, _Written, table, settings.beam)

    if options.time in features:
        check_time_feature(features[options.time])
        times = [_times(table, piece, options.time) for piece in train]
        splitter = replace(splitter, time=options.time, cutoffs=time_cutoffs(times, splitter.eval, splitter.test))
    written = write(pieces)
    notes: list[str] = []
    if splitter.time is not None or not (splitter.eval or splitter.test):
        return written, notes
    if splitter.repeats_too_much(SplitStats.total(piece.stats for piece in written)):
        splitter = replace(splitter, by_place=True)
        written[: len(train)] = write(train)
        notes.append("So many rows are alike that they were split by their place in the file as well as their content.")
    stats = SplitStats.total(piece.stats for piece in written)
    keeps_values = label is not None and (settings.task is not None or has_recurring_values(label, stats))
    splitter = splitter.with_moves(stats, keeps_values)
    if splitter.moves:
        written[: len(train)] = write(train)
    if label is not None and not keeps_values:
        kind = settings.features.get(label.name, FeatureSettings()).kind
        if train_lacks_a_class(label, kind, SplitStats.total(piece.stats for piece in written)):
            splitter = splitter.with_moves(stats, True)
            written[: len(train)] = write(train)
    return written, notes


def _times(table: Location, piece: _StagedBatch, time: str) -> np.ndarray:
    plan = replace(piece.plan, rules=[rule for rule in piece.plan.rules if rule.feature.name == time])
    return as_times(convert(restore(table / _STAGING / piece.name), plan, check_lengths=False).table[time])


def _write_piece(table: Location, splitter: Splitter, piece: _StagedBatch) -> _Written:
    converted = convert(restore(table / _STAGING / piece.name), piece.plan, check_lengths=False)
    rows, count = converted.table, len(converted.rows)
    missing = [name for name, column in zip(rows.column_names, rows.columns, strict=True) if column.null_count]
    splits, stats = np.full(count, SPLITS.index(piece.split)), SplitStats()
    if count and piece.split == "train" and (splitter.eval or splitter.test):
        splits, stats = splitter.assign(rows, piece.file, converted.rows)
    if count:
        files, places = np.divmod(converted.rows, FILE_STEP)
        rows = rows.append_column(FILE_COLUMN, pa.array((piece.file + files).astype(np.int32)))
        rows = rows.append_column(ROW_COLUMN, pa.array(places))
    parts = []
    for number, split in enumerate(SPLITS):
        path, chosen = f"{split}/{piece.name}.parquet", np.flatnonzero(splits == number)
        if len(chosen):
            part = rows if len(chosen) == count else rows.take(chosen)
            _write_parquet(part, table / path)
            parts.append(Part(path=path, split=split, rows=len(chosen), bytes=part.nbytes))
        elif splitter.moves or splitter.by_place:
            (table / path).remove()
    unreadable = _write_unreadable(table, piece, converted)
    long_integers = sorted(long_integer_columns(converted.table))
    return _Written(parts, unreadable, converted.faults, missing, stats, long_integers, _kept_markers(converted.table))


def _kept_markers(rows: pa.Table) -> dict[str, list[str]]:
    kept, markers = {}, pa.array(MARKERS)
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.type == pa.string() and len(found := column.filter(pc.is_in(column, markers))):
            kept[name] = found.unique().to_pylist()
    return kept


def _write_parquet(rows: pa.Table, file: Location) -> None:
    # Bytes are most often image files, which are compressed already.
    compression = "none" if pa.binary() in rows.schema.types else "snappy"
    with file.open_write() as sink:
        pq.write_table(rows, sink, version="2.6", compression=compression, use_dictionary=False, write_statistics=False)


def _unreadable_path(piece: _StagedBatch) -> str:
    return f"unreadable/{piece.name}.jsonl"


def _write_unreadable(table: Location, piece: _StagedBatch, converted: Converted) -> int:
    lines = []
    for row, group in itertools.groupby(converted.bad_rows, lambda bad: bad.row):
        found, place = list(group), converted.place(row)
        reasons = [f"{'The row' if b.column is None else repr(b.column)} {b.problem}: {b.found}" for b in found]
        entry = {"split": piece.split, "file": place.file, "row": place.row, "reasons": reasons}
        lines.append(json.dumps(entry | {"values": found[0].values}) + "\n")
    if lines:
        (table / _unreadable_path(piece)).write_text("".join(lines))
    return len(lines)


def _index(
    files: Sequence[SurveyedFile],
    pieces: Sequence[_StagedBatch],
    written: Sequence[_Written],
    plan: Plan,
    settings: IngestSettings,
    notes: list[str],
) -> TableIndex:
    parts = [part for result in written for part in result.parts]
    unreadable: Counter[str] = Counter()
    for piece, result in zip(pieces, written, strict=True):
        unreadable[piece.split] += result.unreadable
    rows = {split: unreadable[split] + sum(part.rows for part in parts if part.split == split) for split in SPLITS}
    features = with_missing(plan.features, {name for result in written for name in result.missing})
    kept_markers: dict[str, set[str]] = {}
    for result in written:
        for name, markers in result.kept_markers.items():
            kept_markers.setdefault(name, set()).update(markers)
    return TableIndex(
        features=with_long_integers(features, {name for result in written for name in result.long_integers}),
        reading=settled_reading(plan, settings, kept_markers),
        sources=[source for file in files for source in file.sources],
        parts=parts,
        rows_read={split: count for split, count in rows.items() if count},
        unreadable_rows={split: unreadable[split] for split, count in rows.items() if count},
        unreadable_files=[_unreadable_path(p) for p, result in zip(pieces, written, strict=True) if result.unreadable],
        faults=merge_faults(fault for result in written for fault in result.faults),
        notes=notes,
        eval_split=None if any(piece.split == "eval" for piece in pieces) else settings.split.method,
        id=settings.id,
        split_key=settings.split.key,
        split_time=settings.split.time,
    )
