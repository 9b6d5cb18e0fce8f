"""Ingest's passes: `parsing` counts what the files hold, each batch is converted, and then split and written."""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapeline.components.lib.artifacts.table import FILE_COLUMN, ROW_COLUMN, Part, TableIndex
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS, EvalSplit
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
from shapeline.components.lib.schema.row_identity import ROWS_TO_CHOOSE_COLUMNS, RowIdentity

from .assignment import Summarizer, Summary, assign_splits, open_champions
from .parsing import parse
from .splits import check_time_feature
from .spool import restore, restore_table, stage_table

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
    rows: int
    parts: list[Part]
    unreadable: int
    faults: list[Fault]
    missing: list[str]
    long_integers: list[str]
    kept_markers: dict[str, list[str]]
    """By column: the strings such as `NA` that are values there."""


def declared_by(curated_schema: str) -> dict[str, FeatureSettings]:
    if not curated_schema:
        return {}
    from shapeline.components.lib.schema.pbtxt import read_declared

    return read_declared(Location(curated_schema))


def write_table(
    table: Location,
    sources: Mapping[str, str],
    settings: IngestSettings,
    curated: Mapping[str, FeatureSettings],
    champion: Location | None = None,
) -> TableIndex:
    """Write the Table artifact from the source of each split; an empty source is taken from train."""
    declared = dict(curated)
    for name, feature in settings.features.items():
        declared[name] = declared.get(name, feature).model_copy(update=feature.model_dump(exclude_none=True))
    if (time := settings.split.time) in declared and declared[time].kind == "ignore":
        # The model will not read it, but its dates must still be parsed.
        declared[time] = declared[time].model_copy(update={"kind": None})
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
        written, eval_split, split_notes = _write_splits(table, pieces, plan, settings, declared, champion)
    finally:
        (table / _STAGING).remove()
    notes += [*file_notes(files), *plan.notes, *split_notes]
    index = _index(files, pieces, written, plan, settings, eval_split, notes)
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
        require_columns("data.id", [settings.id], names)
        require_columns("data.split", [settings.split.key, settings.split.time], names)
    plan = infer_plan(files, settings, declared, settings)
    plan.raise_ambiguities()
    return plan


def _write_splits(
    table: Location,
    pieces: Sequence[_StagedBatch],
    plan: Plan,
    settings: IngestSettings,
    declared: Mapping[str, FeatureSettings],
    champion: Location | None,
) -> tuple[list[_Written], EvalSplit, list[str]]:
    """Convert and write every piece. Also give how the eval split was made, and notes."""
    options, given = settings.split, {piece.split for piece in pieces}
    may_move = "eval" in given or options.eval or (options.test and "test" not in given)
    to_split = [piece for piece in pieces if may_move and piece.split != "test"]
    champions = open_champions(None if "test" in given else champion)
    summarizer = _summarizer(table, to_split, plan, settings, declared, [each.identity for each in champions])
    work = functools.partial(_convert_piece, table, summarizer)
    written = map_pieces("converting", work, pieces, _Written, table, settings.beam)
    waiting = [
        (piece, result) for piece, result in zip(pieces, written, strict=True) if result.rows and not result.parts
    ]
    if summarizer is None:
        return written, None if "eval" in given else options.method, []
    train, eval_ = (
        [Summary(_folder_of(table, piece), result.rows) for piece, result in waiting if piece.split == split]
        for split in ("train", "eval")
    )
    assignment = assign_splits(train, eval_, summarizer, champions, settings, given)
    ends = np.cumsum([result.rows for _, result in waiting])
    for (piece, _), splits in zip(waiting, np.split(assignment.splits, ends[:-1]), strict=True):
        (_folder_of(table, piece) / "splits").write_bytes(splits.tobytes())
    split_piece = functools.partial(_split_piece, table)
    parts = map_pieces("splitting", split_piece, [piece for piece, _ in waiting], list[Part], table, settings.beam)
    for (_, result), own in zip(waiting, parts, strict=True):
        result.parts = own
    return written, None if assignment.keeps_eval else options.method, assignment.notes


def _summarizer(
    table: Location,
    pieces: Sequence[_StagedBatch],
    plan: Plan,
    settings: IngestSettings,
    declared: Mapping[str, FeatureSettings],
    champions: Sequence[RowIdentity],
) -> Summarizer | None:
    """Choose, from the first rows, the columns that identify a row. None if no rows are to be split."""
    features, options = {feature.name: feature for feature in plan.features}, settings.split
    if options.time in features:
        check_time_feature(features[options.time])
    first: list[pa.Table] = []
    for piece in pieces:
        if piece.split == "train" and sum(map(len, first)) < ROWS_TO_CHOOSE_COLUMNS:
            batch = restore(table / _STAGING / piece.name)
            first.append(convert(batch, piece.plan, check_lengths=False).table[:ROWS_TO_CHOOSE_COLUMNS])
    if not any(map(len, first)):
        return None
    sample = pa.concat_tables(filter(len, first))[:ROWS_TO_CHOOSE_COLUMNS]
    kinds = {name: feature.kind for name, feature in declared.items() if feature.kind}
    roles = {"id": settings.id, "key": options.key, "time": options.time}
    identity = RowIdentity.infer(plan.features, sample, kinds, settings.label, **roles)
    label = features.get(settings.label[0]) if len(settings.label) == 1 and settings.task != "regression" else None
    may_hold_classes = label and (label.is_textual or label.shape in ((), (1,)))
    return Summarizer(identity, champions, options.time, label if may_hold_classes else None)


def _folder_of(table: Location, piece: _StagedBatch) -> Location:
    return table / _STAGING / "converted" / piece.name


def _convert_piece(table: Location, summarizer: Summarizer | None, piece: _StagedBatch) -> _Written:
    """Convert a piece. Write it if its split is settled, and otherwise stage it."""
    converted = convert(restore(table / _STAGING / piece.name), piece.plan, check_lengths=False)
    rows, count, parts = converted.table, len(converted.rows), []
    missing = [name for name, column in zip(rows.column_names, rows.columns, strict=True) if column.null_count]
    if count:
        files, places = np.divmod(converted.rows, FILE_STEP)
        rows = rows.append_column(FILE_COLUMN, pa.array((piece.file + files).astype(np.int32)))
        rows = rows.append_column(ROW_COLUMN, pa.array(places))
        if summarizer and piece.split != "test":
            summarizer.stage(rows, _folder_of(table, piece))
            stage_table(rows, _folder_of(table, piece) / "rows")
        else:
            parts = [_write_part(table, piece, piece.split, rows)]
    unreadable = _write_unreadable(table, piece, converted)
    long_integers = sorted(long_integer_columns(converted.table))
    return _Written(count, parts, unreadable, converted.faults, missing, long_integers, _kept_markers(converted.table))


def _split_piece(table: Location, piece: _StagedBatch) -> list[Part]:
    rows = restore_table(_folder_of(table, piece) / "rows")
    splits = np.frombuffer((_folder_of(table, piece) / "splits").read_bytes(), np.int8)
    chosen = {split: np.flatnonzero(splits == number) for number, split in enumerate(SPLITS)}
    return [_write_part(table, piece, split, rows.take(each)) for split, each in chosen.items() if len(each)]


def _write_part(table: Location, piece: _StagedBatch, split: str, rows: pa.Table) -> Part:
    path = f"{split}/{piece.name}.parquet"
    _write_parquet(rows, table / path)
    return Part(path=path, split=split, rows=len(rows), bytes=rows.nbytes)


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
    eval_split: EvalSplit,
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
        eval_split=eval_split,
        id=settings.id,
        split_key=settings.split.key,
        split_time=settings.split.time,
    )
