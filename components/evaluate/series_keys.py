"""Finding the columns that name a series, such as a store and an item, in a table that is split by time."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.columns.row_hash import hash_rows, mix
from shapeline.components.lib.core.contract import Contract, Feature

from .recurring_ids import id_columns

Key = tuple[str, ...]
"""The columns that name a row's series. With none, the whole table is one series."""

_MAX_COLUMNS, _MAX_PANEL_KEYS, _MAX_ID_COLUMNS = 12, 3, 2
_MIN_UNIQUE_SHARE = 0.98
_MIN_FILLED_SHARE = 0.5


def key_columns(contract: Contract) -> list[Feature]:
    """List the columns that may be part of a key, the likeliest first."""
    if contract.split_key:
        return [contract.feature(contract.split_key)]
    declared = [contract.feature(contract.id)] if contract.id else []
    categories = [each for each in contract.inputs if each.kind == "category"]
    integers = [each for each in contract.inputs if each.kind == "number" and each.is_integer]
    by_name = {each.name: each for each in (*declared, *id_columns(contract), *categories, *integers)}
    return [each for name, each in by_name.items() if name != contract.split_time and not (each.derived or each.shape)]


def candidate_keys(contract: Contract, sample: pa.Table, times: np.ndarray, split_rows: int) -> list[Key]:
    """List the keys to try, the likeliest first. `sample` and `times` are of some of a split's `split_rows` rows."""
    if contract.split_key:
        return [(contract.split_key,), ()]
    names = [each.name for each in key_columns(contract)]
    declared: list[Key] = [(contract.id,)] if contract.id in names else []
    named: list[Key] = [(each.name,) for each in id_columns(contract) if each.name in names]
    panels = _panel_keys(names, sample, times, split_rows)
    return list(dict.fromkeys([*declared, *panels[:_MAX_PANEL_KEYS], *named[:_MAX_ID_COLUMNS], ()]))


def _distinct(values: np.ndarray) -> int:
    return len(pc.unique(pa.array(values)))


def _panel_keys(names: list[str], sample: pa.Table, times: np.ndarray, split_rows: int) -> list[Key]:
    """Find one or two columns of whose values most times have one row each, and hardly any has two."""
    time_count = _distinct(times)
    if time_count >= _MIN_UNIQUE_SHARE * len(times):
        return []
    max_series = split_rows / time_count / _MIN_FILLED_SHARE
    possible = (name for name in names if 1 < pc.count_distinct(sample[name]).as_py() <= max_series)
    hashes = {name: hash_rows(sample, [name]) for name in itertools.islice(possible, _MAX_COLUMNS)}
    time_hashes = mix(times.view(np.uint64))

    def is_panel(key: Key) -> bool:
        series = np.sum([hashes[name] for name in key], axis=0)
        return _distinct(series) <= max_series and _distinct(series + time_hashes) >= _MIN_UNIQUE_SHARE * len(times)

    return [key for size in (1, 2) for key in itertools.combinations(hashes, size) if is_panel(key)]
