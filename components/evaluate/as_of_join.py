"""An as-of join in bounded memory: for some rows, the latest earlier label of their key, from a stream of any order."""

import numpy as np


class LatestLabels:
    """Holds one slot for each distinct key and time of the rows that are asked about.

    A streamed row goes to its key's first slot with a later time. Each slot keeps only the latest time that it is
    given, and one that gets no row takes the value of the slot before it.
    """

    def __init__(self, keys: np.ndarray, times: np.ndarray, width: int) -> None:
        """`width` is the number of classes or targets."""
        self._keys, key_ranks = np.unique(keys, return_inverse=True)
        self._times, time_ranks = np.unique(times, return_inverse=True)
        self._stride = len(self._times) + 1
        self._slots, self._slot_of_row = np.unique(key_ranks * self._stride + time_ranks, return_inverse=True)
        self._slot_keys = self._keys[self._slots // self._stride]
        self._latest = np.full(len(self._slots), -np.inf)
        self._weights, self._sums = np.zeros(len(self._slots)), np.zeros((len(self._slots), width))

    def add(self, keys: np.ndarray, times: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """`labels` are class indices [rows], or [rows, width]. A row with no time or no weight is skipped."""
        codes = np.searchsorted(self._keys, keys) * self._stride + np.searchsorted(self._times, times, side="right")
        slots = np.searchsorted(self._slots, codes).clip(max=len(self._slots) - 1)
        has_slot = (self._slot_keys[slots] == keys) & (self._slots[slots] >= codes)
        rows = np.flatnonzero(has_slot & np.isfinite(times) & (weights > 0))

        outdated = slots[rows][times[rows] > self._latest[slots[rows]]]
        self._weights[outdated], self._sums[outdated] = 0, 0
        np.maximum.at(self._latest, slots[rows], times[rows])

        rows = rows[times[rows] == self._latest[slots[rows]]]
        np.add.at(self._weights, slots[rows], weights[rows])
        if labels.ndim == 1:
            np.add.at(self._sums, (slots[rows], labels[rows]), weights[rows])
        else:
            np.add.at(self._sums, slots[rows], weights[rows, None] * labels[rows])

    def _source_slots(self) -> np.ndarray:
        """Give the slot that holds each row's value, or -1."""
        last_filled = np.maximum.accumulate(np.where(self._weights > 0, np.arange(len(self._slots)), -1))
        return np.where(self._slot_keys[last_filled] == self._slot_keys, last_filled, -1)[self._slot_of_row]

    def known_rows(self) -> np.ndarray:
        """List the rows whose key has an earlier label."""
        return np.flatnonzero(self._source_slots() >= 0)

    def values(self) -> np.ndarray:
        """Give [known rows, width]: the weighted mean label, or the class shares, at the latest earlier time."""
        slots = self._source_slots()[self.known_rows()]
        return self._sums[slots] / self._weights[slots, None]
