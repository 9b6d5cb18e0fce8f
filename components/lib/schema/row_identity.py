"""What makes two rows the same row, within one file and from one week's file to the next.

Rows are compared by their *codes*: a table of hashes, with a column for each *band* (a group of inputs) and for each
role (label, id, key, time). A narrow table has a band for each column, so that a column which was recomputed can be
left out of a comparison. A *stamp* is a column that an export may have added, such as its date or a row counter.
Rows that are duplicates of each other are one *record*.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from shapeline.components.lib.columns.cells import nfc_strings
from shapeline.components.lib.columns.dates import ISO
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.columns.numbers import PLAIN
from shapeline.components.lib.columns.row_hash import hash_rows, mix, value_codes
from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Feature, Kind

from .kinds import guess_kinds, is_named_id

LABEL, ID, KEY, TIME = "label", "id", "key", "time"
_SAMPLE_ROWS = 50_000
"""How many rows' codes are enough to learn how a table's rows repeat."""
ROWS_TO_CHOOSE_COLUMNS = 5000

_MAX_VALUE_BANDS, _MAX_STAMP_BANDS = 20, 4
_MAX_DUPLICATES = 10
"""Where the average row is there this often, equal rows are different cases."""
_MAX_MIXED_LABEL_SHARE = 0.2
_MIN_DUPLICATES = 10
_TYPED_TEXT = rf"(?i)^(?:{PLAIN}|true|false|{ISO})$"


class RowIdentity(BaseModel):
    """The data's columns that each column of the codes hashes."""

    columns: dict[str, list[str]]

    @classmethod
    def infer(
        cls,
        features: Sequence[Feature],
        sample: pa.Table,
        kinds: Mapping[str, Kind],
        labels: Sequence[str],
        *,
        id: str | None,
        key: str | None,
        time: str | None,
    ) -> Self:
        """`kinds` are those that are known already. Of the other columns, those that look like ids are no inputs."""
        others = [feature for feature in features if feature.name not in labels]
        ids = [each for each in others if each.name == id or _looks_like_an_id(each, sample)]
        inputs = [each for each in others if kinds.get(each.name, "ignore" if each in ids else "number") != "ignore"]
        inputs = sorted(inputs or others, key=lambda feature: feature.name)
        stamps = [each.name for each in inputs if _may_be_a_stamp(each, sample)]
        values = [each.name for each in inputs if each.name not in stamps]
        id = id or _row_id([each for each in ids if each not in inputs], sample)
        roles = {role: [name] for role, name in ((ID, id), (KEY, key), (TIME, time)) if name}
        columns = _bands("value", values, _MAX_VALUE_BANDS) | _bands("stamp", stamps, _MAX_STAMP_BANDS)
        return cls(columns=columns | roles | ({LABEL: list(labels)} if labels else {}))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.columns.values() for name in names))

    def codes(self, rows: pa.Table) -> pa.Table:
        """Hash some rows. A band or role is left out if the rows lack one of its columns."""
        found, codes = match_names(self.names, rows.column_names), {}
        for band, names in self.columns.items():
            if all(name in found for name in names):
                hashes = hash_rows(rows, [found[name] for name in names], _untyped_hashes)
                codes[band] = hashes if band in (ID, KEY, TIME) else hashes.astype(np.uint32)
        return pa.table(codes)


def _bands(prefix: str, names: Sequence[str], limit: int) -> dict[str, list[str]]:
    return {f"{prefix}{number}": list(names[number::limit]) for number in range(min(limit, len(names)))}


def _looks_like_an_id(feature: Feature, sample: pa.Table) -> bool:
    if feature.shape or feature.kind in ("datetime", "image") or not (feature.is_integer or feature.dtype == "string"):
        return False
    undeclared = feature.model_copy(update={"kind": "category" if feature.is_textual else "number"})
    return len(sample) > 0 and guess_kinds([undeclared], sample, len(sample), set())[feature.name].reason == "id"


def _is_unique(column: pa.ChunkedArray) -> bool:
    return len(pc.unique(column)) >= 0.99 * len(column)


def _may_be_a_stamp(feature: Feature, sample: pa.Table) -> bool:
    """Tell whether an export could have added a column: a date, or a counter by any name."""
    is_date = feature.is_timestamp or feature.kind == "datetime"
    return not feature.shape and (is_date or (feature.is_integer and _is_unique(sample[feature.name])))


def _row_id(candidates: Sequence[Feature], sample: pa.Table) -> str | None:
    """Choose the id that names rows. Counters such as `index` and `Unnamed: 0` start again in each export."""
    stable = [each for each in candidates if is_named_id(each.name) or each.is_textual]
    names = [each.name for each in stable if _is_unique(sample[each.name])]
    return min(names, key=lambda name: (not is_named_id(name), name), default=None)


def _untyped_hashes(column: pa.Array) -> np.ndarray:
    """Give a value one hash whether it was read as a number, a boolean, a time, or the text of one, in any form."""
    if pa.types.is_timestamp(column.type):
        return value_codes(column.cast(pa.timestamp("ns"), safe=False))
    if column.type != pa.string():
        return value_codes(column)
    encoded = column.fill_null("").dictionary_encode()
    texts, codes = encoded.dictionary, np.zeros(len(encoded.dictionary), np.uint64)
    is_text = np.ones(len(texts), bool)
    typed = np.flatnonzero(_matches(texts, _TYPED_TEXT))
    for positions, values in _parsed(texts.take(typed)):
        codes[typed[positions]], is_text[typed[positions]] = value_codes(values), False
    codes[is_text] = value_codes(nfc_strings(texts.filter(pa.array(is_text))))
    return codes[encoded.indices.to_numpy()]


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _parsed(texts: pa.Array) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Parse the texts as each type in turn, and yield their positions and values."""
    left = np.arange(len(texts))
    for pattern, value_type in (
        (r"^-?\d{1,18}$", pa.int64()),
        (rf"^{PLAIN}$", pa.float64()),
        (r"(?i)^(?:true|false)$", pa.bool_()),
        (r":\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::?\d\d)?)$", pa.timestamp("ns", "UTC")),
        ("", pa.timestamp("ns")),
    ):
        if not len(left):
            return
        fits = _matches(texts.take(left), pattern)
        # Such as the 31st of February, which stays text.
        with contextlib.suppress(pa.ArrowInvalid):
            yield left[fits], texts.take(left[fits]).cast(value_type)
        left = left[~fits]


def value_bands(codes: pa.Table) -> list[str]:
    return [name for name in codes.column_names if name.startswith("value")]


def stamp_bands(codes: pa.Table) -> list[str]:
    return [name for name in codes.column_names if name.startswith("stamp")]


def combine_hashes(codes: pa.Table, bands: Iterable[str]) -> np.ndarray:
    """Combine some bands into one uint64 hash for each row. Bands that the codes lack are skipped."""
    total, present = np.zeros(len(codes), np.uint64), set(codes.column_names)
    for band in bands:
        if band in present:
            total += mix(arrow.whole(codes[band]).to_numpy().astype(np.uint64))
    return total


def sample_codes(parts: Iterable[pa.Table], rows: int, limit: int = _SAMPLE_ROWS) -> pa.Table:
    """Draw about `limit` of some rows' codes. A regular stride would never draw a row and its duplicate beside it."""
    random = np.random.default_rng(0)
    if rows > limit:
        parts = (part.take(np.flatnonzero(random.random(len(part)) < limit / rows)) for part in parts)
    return pa.concat_tables(parts).combine_chunks()


class Groups(NamedTuple):
    """The rows that share a hash. Groups are numbered in the order of their first rows."""

    of_row: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray) -> Self:
        of_row = pa.array(hashes).dictionary_encode().indices.to_numpy()
        return cls(of_row, np.bincount(of_row))

    @property
    def first_rows(self) -> np.ndarray:
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.of_row), prepend=-1))

    def having(self, flags: np.ndarray) -> np.ndarray:
        """Mark every row of each group that has a flagged row."""
        return np.bincount(self.of_row[flags], minlength=len(self.sizes)).astype(bool)[self.of_row]


def _are_in_huge_groups(groups: Groups) -> np.ndarray:
    """Mark the rows of a common case, such as a form that was left blank."""
    return (groups.sizes > max(2 * _MAX_DUPLICATES, 0.01 * len(groups.of_row)))[groups.of_row]


def are_duplicates(groups: Groups, labels: np.ndarray) -> bool:
    """Tell whether equal rows are duplicates of one record. If they are different cases, their labels often differ."""
    usual = ~_are_in_huge_groups(groups)
    is_mixed = groups.having(labels != labels[groups.first_rows][groups.of_row])[usual]
    records = np.count_nonzero(usual[groups.first_rows])
    return len(is_mixed) < _MAX_DUPLICATES * records and is_mixed.mean() <= _MAX_MIXED_LABEL_SHARE


def hides_duplicates(sample: pa.Table, bands: Sequence[str], stamps: Sequence[str]) -> bool:
    """Tell whether many rows differ only in some of the bands, and agree in their labels far beyond chance."""
    labels, rest = combine_hashes(sample, [LABEL]), combine_hashes(sample, set(bands) - set(stamps))
    records = len(Groups.of(rest).sizes)
    if (merged := len(Groups.of(combine_hashes(sample, bands)).sizes) - records) < _MIN_DUPLICATES:
        return False
    by_chance = merged * (1 - np.sum((Groups.of(labels).sizes / len(labels)) ** 2))
    differing = len(Groups.of(rest + labels).sizes) - records
    return by_chance >= 5 and differing <= 0.02 * by_chance and are_duplicates(Groups.of(rest), labels)


class Records(NamedTuple):
    """Which record each row is."""

    hashes: np.ndarray
    """Of its values. Duplicates of a record have one hash."""
    names: np.ndarray
    """Likewise, but of the first duplicate's id if there is one, since that outlives the values."""
    are_common: np.ndarray
    """Marks the rows whose values say nothing of which record they are, so that each is a record of its own."""


def _never_recurs(hashes: np.ndarray) -> bool:
    """Tell whether no value comes back once it has changed, as with the name or the number of an export."""
    return np.count_nonzero(np.diff(hashes)) + 1 == len(Groups.of(hashes).sizes)


def _identifying_bands(sample: pa.Table) -> tuple[list[str], list[str]]:
    """Give the bands of values, and those that may be stamps. What is the same in all rows may differ next week."""
    varied = [band for band in sample.column_names if np.ptp(combine_hashes(sample, [band]))]
    values, stamps = value_bands(sample.select(varied)), stamp_bands(sample.select(varied))
    trials = [*([band] for band in values), [band for band in values if _never_recurs(combine_hashes(sample, [band]))]]
    whole = combine_hashes(sample, values)
    records = [len(Groups.of(whole - combine_hashes(sample, bands)).sizes) for bands in trials]
    merged = len(Groups.of(whole).sizes) - np.array(records)
    # Where rows lie close together, leaving any column out makes some equal. A stamp stands out from the rest.
    least = _MIN_DUPLICATES + 5 * np.sort(merged)[(len(merged) - 2) // 2]
    merging = (trials[number] for number in np.argsort(-merged, kind="stable") if merged[number] >= least)
    found = next((bands for bands in merging if hides_duplicates(sample, values, bands)), [])
    return [band for band in values if band not in found], [*stamps, *found]


def find_records(parts: Iterable[pa.Table], rows: int, has_declared_id: bool = False) -> Records:
    """Group the duplicates among some rows, whatever their ids, counters and export stamps. `parts` are read twice."""
    values, stamps = _identifying_bands(sample_codes(parts, rows))
    by_part = ([combine_hashes(part, bands) for bands in ([*values, TIME], stamps, [LABEL], [ID])] for part in parts)
    hashes, stamped, labels, ids = map(np.concatenate, zip(*by_part, strict=True))
    are_common, groups = np.zeros(rows, bool), Groups.of(hashes)
    if not values or not are_duplicates(groups, labels):
        hashes += stamped
        if not are_duplicates(groups := Groups.of(hashes), labels):
            hashes += labels
            groups = Groups.of(hashes)
            # Equal values with an equal class are to be expected, but not with an equal measurement.
            is_measured = len(Groups.of(labels).sizes) > math.sqrt(rows)
            are_common[:] = not (is_measured and are_duplicates(groups, labels))
    if (are_common := are_common | _are_in_huge_groups(groups)).any():
        hashes = np.where(are_common, mix(hashes + labels + _occurrences(groups)), hashes)
        groups = Groups.of(hashes)
    names = np.where(ids != 0, ids, hashes)
    if has_declared_id:
        groups = _connected(groups, Groups.of(names))
    return Records(hashes, mix(names[groups.first_rows][groups.of_row]), are_common)


def _occurrences(groups: Groups) -> np.ndarray:
    """Count, for each row, the earlier rows of its group."""
    order, counts = np.argsort(groups.of_row, kind="stable"), np.empty(len(groups.of_row), np.uint64)
    counts[order] = np.arange(len(order)) - np.repeat(np.cumsum(groups.sizes) - groups.sizes, groups.sizes)
    return counts


def _connected(one: Groups, other: Groups) -> Groups:
    """Join the groups that share a row."""
    if len(other.sizes) == len(other.of_row):
        return one
    from scipy.sparse import coo_array, csgraph

    size = len(one.sizes) + len(other.sizes)
    links = np.ones(len(one.of_row), bool), (one.of_row, len(one.sizes) + other.of_row)
    return Groups.of(csgraph.connected_components(coo_array(links, (size, size)))[1][one.of_row])


def keys_or(parts: Iterable[pa.Table], names: np.ndarray) -> np.ndarray:
    """Give the hash of each row's key, or else the name of its record."""
    keys = np.concatenate([combine_hashes(part, [KEY]) for part in parts])
    return np.where(keys != 0, keys, names)
