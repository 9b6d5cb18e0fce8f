"""Splitting rows by hash or by time. A group stays together: a row's duplicates, or the rows that share a key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.schema.row_identity import Groups

TRAIN, EVAL, TEST = range(3)
_FEWEST_NEW_ROWS = 20
_LEAST_TEST_FILL = 0.8


@dataclass(frozen=True)
class Splitter:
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


def _split_numbers(is_eval: np.ndarray, is_test: np.ndarray) -> np.ndarray:
    return np.where(is_test, np.int8(TEST), np.where(is_eval, np.int8(EVAL), np.int8(TRAIN)))


def _unit_interval(hashes: np.ndarray) -> np.ndarray:
    """Map hashes to numbers between 0 and 1."""
    return (hashes & np.uint64(0xFFFFFFFF)) / 2**32


def first_times_of_groups(hashes: np.ndarray, times: np.ndarray) -> np.ndarray:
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
