"""The rows that a model trained on, as hashes. Those could be inverted, so they are kept apart from the model."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.versions import private_folder
from shapeline.components.lib.compat.seen_rows import read_version_1
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.recomputed import unchanged_bands
from shapeline.components.lib.schema.row_identity import (
    ID,
    KEY,
    LABEL,
    TIME,
    Groups,
    RowIdentity,
    are_duplicates,
    combine_hashes,
    hides_duplicates,
    sample_codes,
    stamp_bands,
    value_bands,
)
from shapeline.components.lib.training.folds import read_codes

_FILE = "rows.parquet"
_FORMAT_VERSION = 2
_TRAINED_SPLITS = ("train", "eval")
_ROW_GROUP_SIZE = 1 << 17
_ROWS_TO_COMPARE = 10_000
_NEGLIGIBLE_CHANCE = 1e-4


class _Header(BaseModel):
    format_version: int = _FORMAT_VERSION
    identity: RowIdentity
    has_declared_id: bool = False
    tested_rows: int = 0
    """For a refitted model: how many of the rows were test rows before the refit."""
    source: str = ""
    """The fingerprint of the records."""


def _write(records: Location, splits: Sequence[str], stream: IO[bytes]) -> None:
    manifest, (identity, parts) = Manifest.read(records), read_codes(records, splits)
    header = _Header(identity=identity, has_declared_id=bool(manifest.contract.id), source=manifest.fingerprint)
    header.tested_rows = manifest.rows("test") if "test" in splits else 0
    buffered = [next(parts)]
    schema = buffered[0].schema.with_metadata({"header": header.model_dump_json()})
    with pq.ParquetWriter(stream, schema, version="2.6", compression="none", write_statistics=False) as writer:
        for part in parts:
            if sum(map(len, buffered)) >= _ROW_GROUP_SIZE:
                writer.write_table(pa.concat_tables(buffered))
                buffered = []
            buffered.append(part)
        writer.write_table(pa.concat_tables(buffered))


class _StoredCodes:
    """A file of codes, read one row group at a time."""

    def __init__(self, file: Location) -> None:
        self._file = file
        try:
            with file.open_read() as stream:
                stored = pq.ParquetFile(stream)
                self.header = _Header.model_validate_json(stored.schema_arrow.metadata[b"header"])
                self.rows = stored.metadata.num_rows
        except (ValueError, KeyError, TypeError) as error:
            fix = "restore it, or delete it to go on without knowing which rows that model trained on"
            raise DataError(f"{file} is damaged.", found=str(error).partition("\n")[0], fix=fix) from error
        if self.header.format_version > _FORMAT_VERSION:
            raise SpecError(f"{file} was written by a newer Shapeline.", fix="upgrade Shapeline")

    def __iter__(self) -> Iterator[pa.Table]:
        with self._file.open_read() as stream:
            stored = pq.ParquetFile(stream)
            yield from (stored.read_row_group(group, use_threads=False) for group in range(stored.num_row_groups))


def write_seen_rows(
    records: Location, model: Location, splits: Sequence[str] = _TRAINED_SPLITS, known: Location | None = None
) -> None:
    """`known` is a model that has the hashes already, if it trained on the same records."""
    file, earlier = private_folder(model) / _FILE, private_folder(known) / _FILE if known else None
    if earlier and earlier.is_file() and _StoredCodes(earlier).header.source == Manifest.read(records).fingerprint:
        earlier.copy_to(file)
        return
    with file.open_write() as stream:
        _write(records, splits, stream)


def judged_folder(model: Location) -> Location:
    return private_folder(model) / "judged"


def judged_fit(model: Location) -> Location | None:
    """Locate a refitted model's earlier fit, which gave its metrics and has not trained on that run's test rows."""
    return judged_folder(model) if ModelCard.is_in(judged_folder(model)) else None


def _is_in_sorted(hashes: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return ordered[np.searchsorted(ordered, hashes).clip(max=len(ordered) - 1)] == hashes


def _beats_chance(found: int, rows: int, chance: float) -> bool:
    """Leave a margin, since new rows may be more similar than the rows that gave the chance."""
    return found > 1.5 * rows * chance + 3 * math.sqrt(rows * chance)


class SeenRows:
    """Finds the rows that a model trained on: by their id, by their values, or by the values that have not changed.

    Rows of another `data.split.key` or `data.split.time` are never the same row.
    """

    def __init__(self, header: _Header, codes: Iterable[pa.Table], rows: int) -> None:
        self.identity, self.tested_rows = header.identity, header.tested_rows
        self._codes, self._rows = codes, rows
        self._hashes: dict[tuple[str, ...], np.ndarray] = {}
        self._unchanged: list[list[str]] = []
        """Sets of bands in which rows have been seen to keep their values, while the others changed."""
        self._trusts_id = header.has_declared_id
        self._rows_queried = self._rows_at_last_search = 0

    @classmethod
    def of(cls, model: Location) -> Self | None:
        """Read a model's hashes, or make them from the records that it was trained on. None if there are neither."""
        if (file := private_folder(model) / _FILE).is_file():
            stored = _StoredCodes(file)
            return cls(stored.header, stored, stored.rows)
        if model.name == "model" and Manifest.is_in(records := model.parent / "records"):
            identity, parts = read_codes(records, _TRAINED_SPLITS)
            codes = list(parts)
            header = _Header(identity=identity, has_declared_id=bool(Manifest.read(records).contract.id))
            return cls(header, codes, sum(map(len, codes)))
        if older := read_version_1(model):
            identity, table = older
            return cls(_Header(identity=identity), [table], len(table))
        return None

    @property
    def columns(self) -> list[str]:
        """The columns that `contains` reads, if the rows have them."""
        return self.identity.names

    def contains(self, rows: pa.Table) -> np.ndarray:
        """Mark the rows that the model trained on. None are marked if no more match than chance explains."""
        return self.among([self.identity.codes(rows)], len(rows))

    def among(self, parts: Iterable[pa.Table], rows: int, are_common: np.ndarray | None = None) -> np.ndarray:
        """Do as `contains` does, for the codes that `identity` made. Rows that `are_common` are known only by id."""

        def matches(bands: Sequence[str]) -> np.ndarray:
            known = self._hashes_of(bands)
            return np.concatenate([_is_in_sorted(combine_hashes(part, bands), known) for part in parts])

        first, seen = next(iter(parts)), np.zeros(rows, bool)
        if not len(first):
            return seen
        fixed = [role for role in (KEY, TIME) if role in first.column_names]
        bands = [band for band in self._bands if band in first.column_names]
        self._rows_queried += rows
        # The search is slow, and what it finds holds for later batches too.
        if self._rows_queried >= 2 * self._rows_at_last_search:
            self._rows_at_last_search, sample = self._rows_queried, sample_codes(parts, rows, _ROWS_TO_COMPARE)
            self._trusts_id = self._trusts_id or self._ids_are_stable(sample, bands)
            self._unchanged = self._find_unchanged(sample, bands, fixed) or self._unchanged
        if 2 * len(bands) >= len(self._bands):
            equal = matches([*bands, *fixed])
            if equal.any() and _beats_chance(equal.sum(), rows, self._chance_of_equal_rows([*bands, *fixed])):
                seen |= equal
        for unchanged in self._unchanged:
            seen |= matches(unchanged)
        if are_common is not None:
            seen &= ~are_common
        if self._trusts_id and ID in first.column_names:
            has_id = np.concatenate([combine_hashes(part, [ID]) != 0 for part in parts])
            seen |= has_id & matches([ID, TIME] if TIME in fixed else [ID])
        return seen

    def at_known_moments(self, parts: Iterable[pa.Table]) -> np.ndarray:
        """Mark the rows of each timestamp that the model trained on, whatever their other values."""
        return np.concatenate([_is_in_sorted(combine_hashes(part, [TIME]), self._hashes_of([TIME])) for part in parts])

    @functools.cached_property
    def _sample(self) -> pa.Table:
        return sample_codes(self._codes, self._rows)

    @functools.cached_property
    def _bands(self) -> list[str]:
        """The bands in which the duplicates of a row agree."""
        sample = self._sample
        values, stamps = value_bands(sample), stamp_bands(sample)
        is_stamped = bool(stamps) and hides_duplicates(sample, [*values, *stamps, TIME], stamps)
        return [*values, *([] if is_stamped else stamps), *([LABEL] if LABEL in sample.column_names else [])]

    def _hashes_of(self, bands: Sequence[str]) -> np.ndarray:
        if (key := tuple(bands)) not in self._hashes:
            self._hashes[key] = np.sort(np.concatenate([combine_hashes(part, bands) for part in self._codes]))
        return self._hashes[key]

    def _chance_of_equal_rows(self, bands: Sequence[str]) -> float:
        """Estimate the share of new cases that equal a row which the model trained on."""
        sample, inputs = self._sample, [band for band in bands if band != LABEL]
        alike = [np.sum((Groups.of(combine_hashes(sample, [band])).sizes / len(sample)) ** 2) for band in bands]
        has_duplicates = are_duplicates(Groups.of(combine_hashes(sample, inputs)), combine_hashes(sample, [LABEL]))
        if has_duplicates and self._rows * np.prod(alike) < _NEGLIGIBLE_CHANCE:
            return 0.0
        # A new row matches about as often as a known row matches another, but for the duplicates that every row has.
        counts = np.bincount(Groups.of(self._hashes_of(bands)).sizes)
        duplicates = int(counts.argmax()) if has_duplicates and 2 * counts.max() > counts.sum() else 1
        unmatched = duplicates * (counts[duplicates] if duplicates < len(counts) else 0)
        return (self._rows - unmatched + 1) / (self._rows + 2)

    def _ids_are_stable(self, rows: pa.Table, bands: Sequence[str]) -> bool:
        """Tell whether rows with the same id mostly agree, as they would not if each export renumbered them."""
        if ID not in rows.column_names:
            return False
        _, old, new = np.intersect1d(
            combine_hashes(self._sample, [ID]), combine_hashes(rows, [ID]), return_indices=True
        )
        agreements = []
        for band in bands if len(old) >= 10 else ():
            before, after = combine_hashes(self._sample, [band])[old], combine_hashes(rows, [band])[new]
            # Pairs are in the order of a hash, so the next row is a random one.
            if (by_chance := np.mean(before == np.roll(after, 1))) < 0.9:
                agreements.append((np.mean(before == after) - by_chance) / (1 - by_chance))
        return bool(agreements) and 2 * np.count_nonzero(np.array(agreements) > 0.9) >= len(agreements)

    def _find_unchanged(self, rows: pa.Table, bands: Sequence[str], fixed: Sequence[str]) -> list[list[str]]:
        whole = [*bands, *fixed]
        known = self._sample.take(Groups.of(combine_hashes(self._sample, whole)).first_rows)
        rows = rows.take(Groups.of(combine_hashes(rows, whole)).first_rows)
        rows = rows.take(np.flatnonzero(~_is_in_sorted(combine_hashes(rows, whole), self._hashes_of(whole))))
        return unchanged_bands(known, rows, bands, fixed, self._rows / len(self._sample))
