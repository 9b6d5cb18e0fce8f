"""Hashes of the rows that a model trained on, to tell later whether rows that judge it are new to it."""

import io
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.artifacts.versions import private_folder
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.row_hash import hash_rows
from shapeline.components.lib.records.tables import read_tables

_FILE = "seen_rows.v1.npy"
_MOST_HASHES = 500_000
"""Of more rows, only the lowest hashes are kept. They are a uniform sample, and pick the same rows in any data."""


def _hashes(rows: pa.Table, features: Sequence[Feature]) -> np.ndarray:
    columns = {feature.name: rows[feature.name].cast(arrow_type(feature), safe=False) for feature in features}
    return hash_rows(pa.table(columns), columns)


def _lowest_hashes(records: Location, card: ModelCard) -> np.ndarray:
    kept = np.zeros(0, np.uint64)
    for split in ("train", "eval"):
        for table in read_tables(records, split):
            kept = np.concatenate([kept, _hashes(table, card.features_to_read)])
            if len(kept) > 2 * _MOST_HASHES:
                kept = np.sort(kept)[:_MOST_HASHES]
    return np.sort(kept)[:_MOST_HASHES]


def write_seen_rows(records: Location, model: Location) -> None:
    with (model / _FILE).open_write() as stream:
        np.save(stream, _lowest_hashes(records, ModelCard.read(model)))


def judged_fit(model: Location) -> Location | None:
    """Locate the fit that a refitted model's metrics are of, which has not learnt from that run's test rows."""
    folder = private_folder(model) / "judged"
    return folder if ModelCard.is_in(folder) else None


class SeenRows:
    """Counts, batch by batch, the rows whose inputs equal those of a row that a model trained on."""

    def __init__(self, hashes: np.ndarray, features: Sequence[Feature]) -> None:
        self._distinct, copies = np.unique(hashes, return_counts=True)
        self._features = features
        self._highest = hashes[-1] if len(hashes) == _MOST_HASHES else np.iinfo(np.uint64).max
        # Where different cases can have equal rows, a new row matches as often as a train row matches another.
        self._chance = (copies[copies > 1].sum() + 1) / (len(hashes) + 2)
        self._rows = self._checked = self._found = 0

    @classmethod
    def of(cls, model: Location) -> Self | None:
        """Read a model's hashes, or make them from the records of the run around it. None if it has neither."""
        card = ModelCard.read(model)
        if (model / _FILE).is_file():
            return cls(np.load(io.BytesIO((model / _FILE).read_bytes()), allow_pickle=False), card.features_to_read)
        if model.name == "model" and Manifest.is_in(model.parent / "records"):
            return cls(_lowest_hashes(model.parent / "records", card), card.features_to_read)
        return None

    @property
    def columns(self) -> list[str]:
        """The columns that `contains` reads."""
        return [feature.name for feature in self._features]

    def contains(self, rows: pa.Table) -> np.ndarray:
        """Mark the rows that the model learnt from."""
        return np.isin(_hashes(rows, self._features), self._distinct)

    def add(self, rows: pa.Table) -> None:
        hashes = _hashes(rows, self._features)
        hashes = hashes[hashes <= self._highest]
        nearest = np.searchsorted(self._distinct, hashes).clip(max=len(self._distinct) - 1)
        self._rows += len(rows)
        self._checked += len(hashes)
        self._found += int(np.count_nonzero(self._distinct[nearest] == hashes))

    @property
    def count(self) -> int:
        """How many of the rows it trained on, or 0 if no more match than chance explains."""
        expected = self._checked * self._chance
        if self._found <= expected + 3 * math.sqrt(expected * (1 - self._chance)):
            return 0
        return round(self._found * self._rows / self._checked)
