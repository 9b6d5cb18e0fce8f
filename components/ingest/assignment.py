"""Assigning splits from a few bytes of each row: its codes, its time and its label."""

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
from shapeline.components.lib.models.data.seen_rows import SeenRows, judged_fit
from shapeline.components.lib.schema.row_identity import (
    KEY,
    TIME,
    Groups,
    Records,
    RowIdentity,
    find_records,
    keys_or,
)
from shapeline.components.lib.schema.task import MAX_CLASSES, Label, holds_classes
from shapeline.components.lib.sources.options import IngestSettings

from .splits import EVAL, TRAIN, Splitter, moments_of_keys


@dataclass(frozen=True)
class Summarizer:
    """Stages what the assignment needs of each batch."""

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


class Summary(NamedTuple):
    """What a Summarizer staged of one batch."""

    folder: Location
    rows: int


@dataclass(frozen=True)
class _Staged:
    """One table of each summary, read anew on each pass."""

    summaries: Sequence[Summary]
    name: str

    def __iter__(self) -> Iterator[pa.Table]:
        return (load_table(summary.folder / self.name) for summary in self.summaries)


def open_champions(model: Location | None) -> list[SeenRows]:
    """List the champion's rows and then, if it was refitted, those of the fit that it was judged by."""
    folders = filter(None, [model, judged_fit(model)] if model else [])
    return [seen for folder in folders if (seen := SeenRows.of(folder))]


class Assignment(NamedTuple):
    splits: np.ndarray
    """Of the rows of data.train, and then of data.eval."""
    keeps_eval: bool
    """Whether the eval split is that of data.eval."""
    notes: list[str]


def assign_splits(
    train: Sequence[Summary],
    eval_: Sequence[Summary],
    summarizer: Summarizer,
    champions: Sequence[SeenRows],
    settings: IngestSettings,
    given: set[str],
) -> Assignment:
    """`given` are the splits that have files of their own."""
    count, total = (sum(summary.rows for summary in each) for each in (train, [*train, *eval_]))
    records = find_records(_Staged([*train, *eval_], "codes"), total, has_declared_id=settings.id is not None)
    originals = _originals(records, count, settings.id is not None)
    is_moved, options, notes = originals >= 0, settings.split, []
    keeps_eval = "eval" in given and not (len(is_moved) and is_moved.all())
    shares = 0 if keeps_eval else options.eval, 0 if "test" in given else options.test
    if is_moved.any():
        shared = counted(is_moved.sum(), "row")
        notes.append(f"data.eval shares {shared} with data.train. Each such row went to the split of its copy.")
    splits = np.full(count, TRAIN, np.int8)
    if any(shares):
        splitter = Splitter(*shares, *_groups_and_moments(train, records.names[:count], summarizer))
        splits, seen = _around_champion(splitter, train, summarizer.identity, records.are_common[:count], champions)
        if splitter.moments is None:
            classes = _class_rows(train, splits, summarizer.label, settings)
            splitter.fill(splits, seen, classes)
        if records.are_common.all() and not (options.key or options.time):
            notes.append("So many rows are alike that equal rows were taken for different cases, and split apart.")
    return Assignment(np.append(splits, np.where(is_moved, splits[originals], np.int8(EVAL))), keeps_eval, notes)


def _originals(records: Records, count: int, has_declared_id: bool) -> np.ndarray:
    """Give, for each row after the first `count`, one of those that it is a copy of, or -1."""
    if count == len(records.hashes):
        return np.empty(0, int)
    # An id that was only inferred may start again in each file.
    groups = Groups.of(records.names if has_declared_id else records.hashes)
    first = groups.first_rows[groups.of_row[count:]]
    return np.where(first < count, first, -1)


def _groups_and_moments(
    summaries: Sequence[Summary], names: np.ndarray, summarizer: Summarizer
) -> tuple[np.ndarray, np.ndarray | None]:
    has_key = KEY in summarizer.identity.columns
    if has_key:
        names = keys_or(_Staged(summaries, "codes"), names)
    if not summarizer.time:
        return names, None
    times = pa.concat_tables(_Staged(summaries, "times"))["time"].to_numpy()
    return names, moments_of_keys(names, times) if has_key else times


def _time_alone(identity: RowIdentity) -> list[str] | None:
    return None if KEY in identity.columns else identity.columns.get(TIME)


def _around_champion(
    splitter: Splitter,
    summaries: Sequence[Summary],
    identity: RowIdentity,
    are_common: np.ndarray,
    champions: Sequence[SeenRows],
) -> tuple[np.ndarray, np.ndarray]:
    """Split so that test has no row that the champion learnt from. Give the splits, and mark those rows.

    What is said here stays out of the table, so that a rerun after a push makes the same table.
    """
    for number, champion in enumerate(champions if splitter.test else ()):
        codes = _Staged(summaries, f"champion{number}")
        if _time_alone(identity) and _time_alone(identity) == _time_alone(champion.identity):
            seen = splitter.with_older_new_rows(champion.at_known_moments(codes), champion.tested_rows)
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
    summaries: Sequence[Summary], splits: np.ndarray, label: Feature | None, settings: IngestSettings
) -> list[np.ndarray]:
    """List the rows of each class, or nothing if the label is a quantity."""
    if label is None or label.is_timestamp:
        return []
    parts, starts = list(_Staged(summaries, "labels")), np.cumsum([0, *(each.rows for each in summaries)])
    rows = np.concatenate([part["row"].to_numpy() + start for part, start in zip(parts, starts, strict=False)])
    values = pa.concat_tables(parts)["value"].combine_chunks().dictionary_encode()
    if not 0 < len(values.dictionary) <= MAX_CLASSES:
        return []
    names, numbers = values.dictionary.to_pylist(), values.indices.to_numpy()
    kind = settings.features.get(label.name, FeatureSettings()).kind

    def look_like_classes(chosen: np.ndarray) -> bool:
        counts = Counter({name: size for name, size in zip(names, np.bincount(chosen), strict=False) if size})
        return bool(counts) and holds_classes(Label(label, kind, counts))

    # infer_schema judges by the train split alone.
    if not (settings.task or look_like_classes(numbers) or look_like_classes(numbers[splits[rows] == TRAIN])):
        return []
    return np.split(rows[np.argsort(numbers, kind="stable")], np.cumsum(np.bincount(numbers))[:-1])
