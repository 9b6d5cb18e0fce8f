"""Writing the Table artifact: the sources are surveyed, each batch is converted, and its rows are split and written."""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.table import (
    FILE_COLUMN,
    ROW_COLUMN,
    Part,
    SourceFile,
    TableIndex,
    write_parquet,
)
from shapeline.components.lib.columns.cells import MARKERS
from shapeline.components.lib.columns.names import require_columns
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS, ColumnReading, EvalSplit, Reading
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.convert import (
    Converted,
    columns_with_long_integers,
    columns_with_missing,
    raise_faults,
    with_flag,
)
from shapeline.components.lib.dataset.dataset import Chunk, Dataset, open_dataset
from shapeline.components.lib.dataset.fit import format_to_store
from shapeline.components.lib.dataset.joining import FILE_STEP
from shapeline.components.lib.dataset.plan import InferencePlanner
from shapeline.components.lib.schema.row_identity import ROWS_TO_CHOOSE_COLUMNS, RowIdentity
from shapeline.components.lib.sources.batch import load_table, save_table
from shapeline.components.lib.sources.options import DataOptions, IngestSettings, ReadOptions
from shapeline.components.lib.sources.registry import open_source
from shapeline.components.lib.tasks import TASKS

from .splits import SplitKeys, StagedKeys, assign_splits, check_time_feature, open_champions

Declared = Mapping[str, FeatureSettings]

_STAGING = ".staging"
_OPTIONS_NOT_STORED = {"database", "split", "keep_all_rows", "missing", "decimal", "date_order"}
"""The first three do not apply to new data, and the others are stored by column."""


@dataclass(frozen=True)
class _Piece:
    chunk: Chunk
    split: str
    """The split that its files were given as."""

    @property
    def name(self) -> str:
        return self.chunk.cached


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


def write_table(
    table: Location,
    locations: Mapping[str, str],
    settings: IngestSettings,
    curated_schema: str,
    champion: Location | None,
) -> TableIndex:
    """`locations` gives the data of each split. A split that has none is taken from train."""
    declared = _declared_features(settings, curated_schema)
    given = {split: location for split, location in locations.items() if location or split == "train"}
    try:
        dataset, declared = _open_for_transform(table, list(given.values()), settings, declared)
        _check_columns(dataset, settings)
        pieces = [_Piece(chunk, list(given)[dataset.groups[chunk.group].source]) for chunk in dataset.chunks]
        written, eval_split, split_notes = _write_splits(table, dataset, pieces, settings, declared, champion)
    finally:
        (table / _STAGING).remove()
    index = _index(dataset, pieces, written, settings, eval_split, [*dataset.notes, *split_notes])
    if sum(index.rows_read.values()) != dataset.rows:
        raise RuntimeError(f"{dataset.rows} rows were read, but ingest accounts for {index.rows_read}")
    if not index.parts_of("train"):
        raise_faults(index.faults, dataset.rows)
    index.write(table)
    return index


def _declared_features(settings: IngestSettings, curated_schema: str) -> Declared:
    declared: dict[str, FeatureSettings] = {}
    if curated_schema:
        from shapeline.components.lib.schema.pbtxt import read_declared

        declared = read_declared(Location(curated_schema))
    for name, feature in settings.features.items():
        declared[name] = declared.get(name, feature).model_copy(update=feature.model_dump(exclude_none=True))
    for name, feature in declared.items():
        limits.check_shape(name, feature.shape or (), SpecError)
    # The model may ignore the split's time, but its dates must still be parsed.
    return _not_ignoring(declared, [settings.split.time])


def _not_ignoring(declared: Declared, names: Collection[str | None]) -> Declared:
    return {
        name: feature.model_copy(update={"kind": None}) if feature.kind == "ignore" and name in names else feature
        for name, feature in declared.items()
    }


def _open_for_transform(
    table: Location, locations: Sequence[str], settings: IngestSettings, declared: Declared
) -> tuple[Dataset, Declared]:
    """Open the data. An ignored column that the transform reads is parsed, and tells rows apart, as an input does."""
    ignored = {name for name, feature in declared.items() if feature.kind == "ignore"}
    if settings.transform and ignored:
        from shapeline.components.lib.transform.tracing import Tracer

        # Only tracing shows which columns the function reads, and that takes their types.
        parsed = _not_ignoring(declared, ignored)
        dataset = _open(table, locations, settings, parsed)
        read = Tracer(settings.transform, dataset.features, roles={}).columns_read()
        if ignored.isdisjoint(feature.name for feature in dataset.features if feature.name not in read):
            return dataset, parsed
        (table / _STAGING).remove()
        declared = _not_ignoring(declared, read)
    return _open(table, locations, settings, declared), declared


def _open(table: Location, locations: Sequence[str], settings: IngestSettings, declared: Declared) -> Dataset:
    images = [name for name, feature in declared.items() if feature.kind == "image"]
    options = ReadOptions.of(settings, image_columns=images, declared_columns=settings.features, label=settings.label)
    others = [name for name in (settings.id, settings.split.key, settings.split.time) if name]
    planner = InferencePlanner(options, declared, _is_classification(settings) is True, others)
    (table / TableIndex.file_name).remove()
    on_workers = functools.partial(map_pieces, scratch=table / _STAGING, settings=settings.beam)
    dataset = open_dataset([open_source(each, options) for each in locations], planner, on_workers, table / _STAGING)
    for number, location in enumerate(locations):
        dataset.require_rows(number, location)
    return dataset


def _check_columns(dataset: Dataset, settings: IngestSettings) -> None:
    if names := [feature.name for feature in dataset.features]:
        require_columns("label", settings.label, names)
        # With a transform they may be derived columns, and the next step checks them.
        require_columns("features", () if settings.transform else settings.features, names)
        require_columns("data.id", [settings.id], names)
        require_columns("data.split", [settings.split.key, settings.split.time], names)
    dataset.raise_ambiguities()


def _is_classification(settings: IngestSettings) -> bool | None:
    """None if the spec leaves the task to be inferred."""
    return None if settings.task is None else TASKS[settings.task].is_classification


def _write_splits(
    table: Location,
    dataset: Dataset,
    pieces: Sequence[_Piece],
    settings: IngestSettings,
    declared: Declared,
    champion: Location | None,
) -> tuple[list[_Written], EvalSplit, list[str]]:
    """Convert and write every piece. Also give how the eval split was made, and notes."""
    options, given = settings.split, {piece.split for piece in pieces}
    may_move = "eval" in given or options.eval or (options.test and "test" not in given)
    to_split = [piece for piece in pieces if may_move and piece.split == "train"]
    champions = open_champions(None if "test" in given else champion)
    keys = _split_keys(dataset, to_split, settings, declared, [each.identity for each in champions])
    work = functools.partial(_convert_piece, table, dataset, keys)
    written = map_pieces("converting", work, pieces, _Written, table, settings.beam)
    if keys is None:
        return written, None if "eval" in given else options.method, []
    to_assign = [(piece, each) for piece, each in zip(pieces, written, strict=True) if each.rows and not each.parts]
    train, eval_ = (
        [StagedKeys(_folder_of(table, piece), result.rows) for piece, result in to_assign if piece.split == split]
        for split in ("train", "eval")
    )
    assignment = assign_splits(train, eval_, keys, champions, settings, given)
    ends = np.cumsum([result.rows for _, result in to_assign])
    for (piece, _), splits in zip(to_assign, np.split(assignment.splits, ends[:-1]), strict=True):
        (_folder_of(table, piece) / "splits").write_bytes(splits.tobytes())
    split_piece = functools.partial(_split_piece, table)
    parts = map_pieces("splitting", split_piece, [piece for piece, _ in to_assign], list[Part], table, settings.beam)
    for (_, result), own in zip(to_assign, parts, strict=True):
        result.parts = own
    return written, None if assignment.keeps_eval else options.method, assignment.notes


def _split_keys(
    dataset: Dataset,
    pieces: Sequence[_Piece],
    settings: IngestSettings,
    declared: Declared,
    champions: Sequence[RowIdentity],
) -> SplitKeys | None:
    """Choose the columns that identify a row, from the first rows. Give None if no rows are to be split."""
    features, options = {feature.name: feature for feature in dataset.features}, settings.split
    if options.time in features:
        check_time_feature(features[options.time])
    first: list[pa.Table] = []
    for piece in pieces:
        if sum(map(len, first)) < ROWS_TO_CHOOSE_COLUMNS:
            first.append(_converted(dataset, piece).table[:ROWS_TO_CHOOSE_COLUMNS])
    if not any(map(len, first)):
        return None
    sample = pa.concat_tables(filter(len, first))[:ROWS_TO_CHOOSE_COLUMNS]
    kinds = {name: feature.kind for name, feature in declared.items() if feature.kind}
    roles = {"id": settings.id, "key": options.key, "time": options.time}
    identity = RowIdentity.infer(dataset.features, sample, kinds, settings.label, **roles)
    is_single_label = len(settings.label) == 1
    label = features.get(settings.label[0]) if is_single_label and _is_classification(settings) is not False else None
    may_hold_classes = label and (label.is_textual or label.shape in ((), (1,)))
    return SplitKeys(identity, champions, options.time, label if may_hold_classes else None)


def _folder_of(table: Location, piece: _Piece) -> Location:
    return table / _STAGING / "converted" / piece.name


def _converted(dataset: Dataset, piece: _Piece) -> Converted:
    # A list of the wrong length stays in the table, for validate_data to find.
    (converted,) = dataset.batches(piece.chunk, check_lengths=False)
    return converted


def _convert_piece(table: Location, dataset: Dataset, keys: SplitKeys | None, piece: _Piece) -> _Written:
    """Convert a piece. Write it if its split is known, and otherwise stage it."""
    converted = _converted(dataset, piece)
    rows, count, parts = converted.table, len(converted.rows), []
    if count:
        files, places = np.divmod(converted.rows, FILE_STEP)
        rows = rows.append_column(FILE_COLUMN, pa.array(files.astype(np.int32)))
        rows = rows.append_column(ROW_COLUMN, pa.array(places))
        if keys and piece.split != "test":
            keys.stage(rows, _folder_of(table, piece))
            save_table(rows, _folder_of(table, piece) / "rows")
        else:
            parts = [_write_part(table, piece, piece.split, rows)]
    unreadable = _write_unreadable(table, piece, converted)
    missing, long_integers = columns_with_missing(converted.table), columns_with_long_integers(converted.table)
    return _Written(count, parts, unreadable, converted.faults, missing, long_integers, _kept_markers(converted.table))


def _split_piece(table: Location, piece: _Piece) -> list[Part]:
    rows = load_table(_folder_of(table, piece) / "rows")
    splits = np.frombuffer((_folder_of(table, piece) / "splits").read_bytes(), np.int8)
    chosen = {split: np.flatnonzero(splits == number) for number, split in enumerate(SPLITS)}
    return [_write_part(table, piece, split, rows.take(each)) for split, each in chosen.items() if len(each)]


def _write_part(table: Location, piece: _Piece, split: str, rows: pa.Table) -> Part:
    path = f"{split}/{piece.name}.parquet"
    write_parquet(rows, table / path)
    return Part(path=path, split=split, rows=len(rows), bytes=rows.nbytes)


def _kept_markers(rows: pa.Table) -> dict[str, list[str]]:
    kept, markers = {}, pa.array(MARKERS)
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.type == pa.string() and len(found := column.filter(pc.is_in(column, markers))):
            kept[name] = found.unique().to_pylist()
    return kept


def _unreadable_path(piece: _Piece) -> str:
    return f"unreadable/{piece.name}.jsonl"


def _write_unreadable(table: Location, piece: _Piece, converted: Converted) -> int:
    lines = []
    for row, group in itertools.groupby(converted.bad_rows, lambda bad: bad.row):
        found, place = list(group), converted.place(row)
        reasons = [f"{'The row' if b.column is None else repr(b.column)} {b.problem}: {b.found}" for b in found]
        entry = {"split": piece.split, "file": place.file, "row": place.row, "reasons": reasons}
        lines.append(json.dumps(entry | {"values": found[0].values}) + "\n")
    if lines:
        (table / _unreadable_path(piece)).write_text("".join(lines))
    return len(lines)


def _stored_reading(dataset: Dataset, written: Sequence[_Written], options: DataOptions) -> Reading:
    """Record how the data was parsed, so that the model can parse new data in the same way."""
    columns = {}
    for index, feature in enumerate(dataset.features):
        having = [group for group in dataset.groups if feature.name in group.column_of]
        by_file = [group.parsers[index].format for group in having for _ in range(group.file_count)]
        markers_kept = {marker for result in written for marker in result.kept_markers.get(feature.name, ())}
        if (column := format_to_store(feature, by_file, options.missing, markers_kept)) != ColumnReading():
            columns[feature.name] = column
    keys = DataOptions.model_fields.keys() - _OPTIONS_NOT_STORED
    return Reading(options=options.model_dump(mode="json", include=keys, exclude_defaults=True), columns=columns)


def _index(
    dataset: Dataset,
    pieces: Sequence[_Piece],
    written: Sequence[_Written],
    settings: IngestSettings,
    eval_split: EvalSplit,
    notes: list[str],
) -> TableIndex:
    parts = [part for result in written for part in result.parts]
    unreadable: Counter[str] = Counter()
    for piece, result in zip(pieces, written, strict=True):
        unreadable[piece.split] += result.unreadable
    rows = {split: unreadable[split] + sum(part.rows for part in parts if part.split == split) for split in SPLITS}
    # Records that are read as data describe their columns as the run that wrote them had them.
    raw = (each.model_copy(update={"derived": None, "transform_reads_as": None}) for each in dataset.features)
    features = with_flag(raw, "has_missing", (name for each in written for name in each.missing))
    return TableIndex(
        features=with_flag(features, "has_long_integers", (name for each in written for name in each.long_integers)),
        reading=_stored_reading(dataset, written, settings),
        sources=[SourceFile(name=each.name, unit=each.unit, is_ordered=each.is_ordered) for each in dataset.partitions],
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
