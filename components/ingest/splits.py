"""Assigning every row to a split, by hash or by time, from a few bytes of each: its identity, time and label.

A group stays together: a row's duplicates, or the rows that share a key.
"""

import math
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
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted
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
from shapeline.components.lib.sources.batch import load_table, save_table
from shapeline.components.lib.sources.options import IngestSettings
from shapeline.components.lib.tasks.labels import MAX_CLASSES, LabelCounts

TRAIN, EVAL, TEST = range(3)
_FEWEST_NEW_ROWS = 20
_LEAST_TEST_FILL = 0.8


@dataclass(frozen=True)
class _Splitter:
    eval: float
    test: float
    hashes: np.ndarray
    """Of each row's group."""
    times: np.ndarray | None
    """For a split by time: numbers that put the rows in order, with NaN for a row that has no time."""

    def split(self, seen: np.ndarray) -> np.ndarray:
        """Give each row's split. No row that is marked as `seen` goes to test."""
        return self._by_hash(seen) if self.times is None else self._by_time(self.times, seen)

    def has_enough_test_rows(self, splits: np.ndarray) -> bool:
        return np.count_nonzero(splits == TEST) >= min(_FEWEST_NEW_ROWS, self.test * len(splits) / 2)

    def with_older_half_of_new_rows(self, seen: np.ndarray, usual: int) -> np.ndarray:
        """Also keep the older half of the new rows out of test, if they are far more than its `usual` size.

        After a model was rejected, each later one would otherwise train on the same rows, and be rejected too.
        """
        assert self.times is not None
        new = np.sort(self.times[~seen & ~np.isnan(self.times)])
        least = max(usual, _FEWEST_NEW_ROWS)
        if not usual or len(new) < 1.5 * least:
            return seen
        return seen | (self.times < new[-max(least, len(new) // 2)])

    def _by_hash(self, seen: np.ndarray) -> np.ndarray:
        # Eval and test grow from opposite ends, so that changing one fraction leaves the other split as it was.
        positions, test_from = _unit_interval(self.hashes), 1 - self.test
        wanted = round(self.test * len(positions))
        if seen.any() and np.count_nonzero(positions[~seen] >= test_from) < _LEAST_TEST_FILL * wanted:
            # Hashes change with the columns. Test would then shrink every week, unless it took more of the unseen rows.
            test_from = np.sort(positions[~seen])[-wanted:].min(initial=test_from)
        return _split_numbers(positions < self.eval, (positions >= test_from) & ~seen)

    def _by_time(self, times: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Rows of equal time stay together, and each split gets at least one time if it can."""
        has_time = ~np.isnan(times)
        distinct, time_of_row, counts = np.unique(times[has_time], return_inverse=True, return_counts=True)
        fraction_from = np.append(np.cumsum(counts[::-1])[::-1], 0) / max(1, counts.sum())
        test = len(distinct)
        if self.test and len(distinct):
            test = min(max(int(np.abs(fraction_from[:-1] - self.test).argmin()), 1 + bool(self.eval)), len(distinct))
            # Test begins where the seen rows end: at the time that leaves the fewest rows on the wrong side.
            surplus = np.bincount(time_of_row, np.where(seen[has_time], 1, -1))[test:]
            test += int(np.append(0, np.cumsum(surplus)).argmax())
        eval_ = int(np.abs(fraction_from - fraction_from[test] - self.eval).argmin())
        eval_ = min(max(1, min(eval_, test - 1)), test) if self.eval else test
        starts = np.append(distinct, math.inf)
        is_test = (times >= starts[test]) & ~seen
        return _split_numbers(times >= starts[eval_] if self.eval else np.zeros(len(seen), bool), is_test)

    def cover_classes_and_splits(self, splits: np.ndarray, seen: np.ndarray, classes: Sequence[np.ndarray]) -> None:
        """Move groups, so that train has every class and no split is empty. `classes` lists each one's rows."""
        fractions = {TRAIN: 1.0, TEST: self.test, EVAL: self.eval}
        is_filled = all((splits == split).any() for split, fraction in fractions.items() if fraction)
        if is_filled and all((splits[rows] == TRAIN).any() for rows in classes):
            return
        groups = Groups.of(self.hashes)
        first = groups.first_rows
        hashes, of_group, is_pinned = self.hashes[first], splits[first], np.zeros(len(first), bool)
        for rows in classes:
            having = groups.of_row[rows]
            in_train = having[of_group[having] == TRAIN]
            chosen = in_train if len(in_train) else having
            group = chosen[hashes[chosen].argmin()]
            of_group[group], is_pinned[group] = TRAIN, True
        for split, fraction in fractions.items():
            sizes = np.bincount(of_group, minlength=3)
            if fraction and not sizes[split]:
                is_spare = ~is_pinned & ((sizes[of_group] > 1) | (split < of_group)) & ~(seen[first] & (split == TEST))
                if len(spare := np.flatnonzero(is_spare)):
                    of_group[spare[np.lexsort((hashes[spare], -sizes[of_group[spare]]))[0]]] = split
        splits[:] = of_group[groups.of_row]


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
        splitter = _Splitter(*fractions, *_groups_and_times(train, records.names[:count], keys))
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
    return names, _first_times_of_groups(names, times) if has_key else times


def _time_columns_without_key(identity: RowIdentity) -> list[str] | None:
    return None if KEY in identity.columns else identity.columns.get(TIME)


def _split_around_champion(
    splitter: _Splitter,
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
                progress.say("Too few rows are newer than the champion, so its test rows are used again.")
            elif seen.any():
                progress.say("The rows that the champion trained on stay out of test.")
            return splits, seen
    if champions and splitter.test:
        progress.warn("The champion trained on nearly all the rows that test could take, so few can compare the two.")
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


def _split_numbers(is_eval: np.ndarray, is_test: np.ndarray) -> np.ndarray:
    return np.where(is_test, np.int8(TEST), np.where(is_eval, np.int8(EVAL), np.int8(TRAIN)))


def _unit_interval(hashes: np.ndarray) -> np.ndarray:
    """Map hashes to numbers between 0 and 1."""
    return (hashes & np.uint64(0xFFFFFFFF)) / 2**32


def _first_times_of_groups(hashes: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Order whole groups by when they first appear, and those that appear together by their hash."""
    groups = Groups.of(hashes)
    first_times = np.full(len(groups.sizes), np.nan)
    np.fmin.at(first_times, groups.of_row, times)
    ranks = np.argsort(np.lexsort((_unit_interval(hashes[groups.first_rows]), first_times)))
    return np.where(np.isnan(first_times), np.nan, ranks)[groups.of_row]


def check_time_feature(feature: Feature) -> None:
    if feature.shape or (feature.is_textual and feature.kind != "datetime"):
        raise SpecError(
            f"`data.split.time` names {feature.name!r}, which cannot put rows in order.",
            expected="a date or a number in each row",
            found="lists" if feature.shape else "text that is not all dates",
            fix=f"name another column, or declare features.{feature.name}.kind: datetime to see the cells that are not",
        )
