"""Assigning every row to a split, from a few bytes of each: the hashes that identify it, its time and its label."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapeline.components.lib.columns.dates import as_times
from shapeline.components.lib.columns.nested import Nested, is_present
from shapeline.components.lib.core import arrow, progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted
from shapeline.components.lib.dataset.cache import load_table, save_table
from shapeline.components.lib.models.seen_rows import SeenRows, judged_fit
from shapeline.components.lib.schema.row_identity import (
    KEY,
    TIME,
    Groups,
    Records,
    RowIdentity,
    find_records,
    keys_or,
)
from shapeline.components.lib.schema.task import holds_classes
from shapeline.components.lib.sources.options import IngestSettings
from shapeline.components.lib.tasks.labels import MAX_CLASSES, LabelCounts

from .splits import EVAL, TRAIN, Splitter, first_times_of_groups


@dataclass(frozen=True)
class SplitKeys:
    """The columns that decide a row's split."""

    identity: RowIdentity
    champions: Sequence[RowIdentity]
    time: str | None
    label: Feature | None
    """The column whose values may be classes."""

    def stage(self, rows: pa.Table, folder: Location) -> None:
        codes = self.identity.codes(rows)
        save_table(codes, folder / "codes")
        for number, champion in enumerate(self.champions):
            save_table(codes if champion == self.identity else champion.codes(rows), folder / f"champion{number}")
        if self.time:
            save_table(pa.table({"time": as_times(rows[self.time])}), folder / "times")
        if self.label:
            nested = Nested.of(arrow.whole(rows[self.label.name]))
            leaves = np.flatnonzero(is_present(nested.leaves))
            labels = {"row": nested.rows_of(leaves), "value": nested.leaves.take(leaves)}
            save_table(pa.table(labels), folder / "labels")


class StagedKeys(NamedTuple):
    """Where `SplitKeys.stage` wrote those columns of one batch."""

    folder: Location
    rows: int


@dataclass(frozen=True)
class _StagedTables:
    """One staged table of each batch, read again on each pass."""

    batches: Sequence[StagedKeys]
    name: str

    def __iter__(self) -> Iterator[pa.Table]:
        return (load_table(batch.folder / self.name) for batch in self.batches)


def open_champions(model: Location | None) -> list[SeenRows]:
    """List the champion's training rows and then, if it was refitted, those of the fit that was evaluated."""
    folders = filter(None, [model, judged_fit(model)] if model else [])
    return [seen for folder in folders if (seen := SeenRows.of(folder))]


class Assignment(NamedTuple):
    splits: np.ndarray
    """Of the rows of data.train, and then of data.eval."""
    keeps_eval: bool
    """Whether the eval split is that of data.eval."""
    notes: list[str]


def assign_splits(
    train: Sequence[StagedKeys],
    eval_: Sequence[StagedKeys],
    keys: SplitKeys,
    champions: Sequence[SeenRows],
    settings: IngestSettings,
    given: set[str],
) -> Assignment:
    """`given` are the splits that have files of their own."""
    count, total = (sum(batch.rows for batch in each) for each in (train, [*train, *eval_]))
    records = find_records(_StagedTables([*train, *eval_], "codes"), total, has_declared_id=settings.id is not None)
    originals = _duplicates_in_train(records, count, settings.id is not None)
    is_duplicate, options, notes = originals >= 0, settings.split, []
    keeps_eval = "eval" in given and not (len(is_duplicate) and is_duplicate.all())
    fractions = 0 if keeps_eval else options.eval, 0 if "test" in given else options.test
    if is_duplicate.any():
        shared = counted(is_duplicate.sum(), "row")
        notes.append(f"data.eval shares {shared} with data.train. Each such row went to the split of its copy.")
    splits = np.full(count, TRAIN, np.int8)
    if any(fractions):
        splitter = Splitter(*fractions, *_groups_and_times(train, records.names[:count], keys))
        splits, seen = _split_around_champion(splitter, train, keys.identity, records.are_common[:count], champions)
        if splitter.times is None:
            classes = _class_rows(train, splits, keys.label, settings)
            splitter.cover_classes_and_splits(splits, seen, classes)
        if records.are_common.all() and not (options.key or options.time):
            notes.append("So many rows are alike that equal rows were taken for different cases, and split apart.")
    return Assignment(np.append(splits, np.where(is_duplicate, splits[originals], np.int8(EVAL))), keeps_eval, notes)


def _duplicates_in_train(records: Records, count: int, has_declared_id: bool) -> np.ndarray:
    """Give, for each row after the first `count`, one of those that it is a copy of, or -1."""
    if count == len(records.hashes):
        return np.empty(0, int)
    # An id that was only inferred may start again in each file.
    groups = Groups.of(records.names if has_declared_id else records.hashes)
    first = groups.first_rows[groups.of_row[count:]]
    return np.where(first < count, first, -1)


def _groups_and_times(
    batches: Sequence[StagedKeys], names: np.ndarray, keys: SplitKeys
) -> tuple[np.ndarray, np.ndarray | None]:
    has_key = KEY in keys.identity.columns
    if has_key:
        names = keys_or(_StagedTables(batches, "codes"), names)
    if not keys.time:
        return names, None
    times = pa.concat_tables(_StagedTables(batches, "times"))["time"].to_numpy()
    return names, first_times_of_groups(names, times) if has_key else times


def _time_columns_without_key(identity: RowIdentity) -> list[str] | None:
    return None if KEY in identity.columns else identity.columns.get(TIME)


def _split_around_champion(
    splitter: Splitter,
    batches: Sequence[StagedKeys],
    identity: RowIdentity,
    are_common: np.ndarray,
    champions: Sequence[SeenRows],
) -> tuple[np.ndarray, np.ndarray]:
    """Split so that test has no row that the champion trained on. Give the splits, and mark those rows.

    These messages are not stored as the table's notes, so that a rerun after a push writes the same table.
    """
    time = _time_columns_without_key(identity)
    for number, champion in enumerate(champions if splitter.test else ()):
        codes = _StagedTables(batches, f"champion{number}")
        if time and time == _time_columns_without_key(champion.identity):
            seen = splitter.with_older_half_of_new_rows(champion.at_known_moments(codes), champion.tested_rows)
        else:
            seen = Groups.of(splitter.hashes).having(champion.among(codes, len(are_common), are_common))
        splits = splitter.split(seen)
        if splitter.has_enough_test_rows(splits) or not seen.any():
            if number:
                progress.say("Too few rows are newer than the champion, so test has the rows that judged it too.")
            elif seen.any():
                progress.say("The rows that the champion learnt from stay out of test.")
            return splits, seen
    if champions and splitter.test:
        progress.warn("The champion learnt from nearly all the rows that test could take, so few can compare the two.")
    seen = np.zeros(len(are_common), bool)
    return splitter.split(seen), seen


def _class_rows(
    batches: Sequence[StagedKeys], splits: np.ndarray, label: Feature | None, settings: IngestSettings
) -> list[np.ndarray]:
    """List the rows of each class, or nothing if the label is continuous."""
    if label is None or label.is_timestamp:
        return []
    parts, starts = list(_StagedTables(batches, "labels")), np.cumsum([0, *(each.rows for each in batches)])
    rows = np.concatenate([part["row"].to_numpy() + start for part, start in zip(parts, starts, strict=False)])
    values = pa.concat_tables(parts)["value"].combine_chunks().dictionary_encode()
    if not 0 < len(values.dictionary) <= MAX_CLASSES:
        return []
    names, numbers = values.dictionary.to_pylist(), values.indices.to_numpy()
    kind = settings.features.get(label.name, FeatureSettings()).kind

    def look_like_classes(chosen: np.ndarray) -> bool:
        counts = Counter({name: size for name, size in zip(names, np.bincount(chosen), strict=False) if size})
        return bool(counts) and holds_classes(LabelCounts(label, kind, counts))

    # infer_schema decides by the train split alone.
    if not (settings.task or look_like_classes(numbers) or look_like_classes(numbers[splits[rows] == TRAIN])):
        return []
    return np.split(rows[np.argsort(numbers, kind="stable")], np.cumsum(np.bincount(numbers))[:-1])
