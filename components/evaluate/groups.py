"""Groups of rows that are not independent: those of one `split.key`, or of one block of `split.time`."""

import numpy as np
import pyarrow as pa
from scipy import signal

from shapeline.components.lib.core import arrow
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.reading.base.row_hash import hash_rows
from shapeline.components.lib.reading.cells.dates import as_times

from .scoring import ScoredRows

_MOST_GROUPS = 1_000
"""More keys are pooled at random, which leaves the groups independent and bounds the work."""
_BLOCKS_RANGE = (10, 30)
_FEWEST_BLOCKS = 5
_MOST_COLUMNS = 10


def keys_of(table: pa.Table, contract: Contract) -> np.ndarray | None:
    if (key := contract.split_key) not in table.column_names or key is None:
        return None
    keys, is_blank = hash_rows(table, [key]), arrow.is_missing(arrow.whole(table[key]))
    # As in the split, a row with no key stands alone.
    return np.where(is_blank, hash_rows(table, table.column_names), keys) if is_blank.any() else keys


def times_of(table: pa.Table, contract: Contract) -> np.ndarray | None:
    if contract.split_time not in table.column_names:
        return None
    return np.nan_to_num(as_times(table[contract.split_time]), nan=-np.inf)


def _key_groups(keys: np.ndarray) -> np.ndarray | None:
    distinct, groups = np.unique(keys, return_inverse=True)
    return groups % _MOST_GROUPS if 1 < len(distinct) < len(keys) else None


def _time_blocks(times: np.ndarray) -> np.ndarray | None:
    """Cut the rows into blocks of about equal size. Rows of one moment stay together."""
    wanted = int(np.clip(np.sqrt(len(times)) / 2, *_BLOCKS_RANGE))
    _, moments, sizes = np.unique(times, return_inverse=True, return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    distinct, blocks = np.unique((middles * wanted).astype(int), return_inverse=True)
    return blocks[moments] if _FEWEST_BLOCKS <= len(distinct) < len(times) else None


def groupings(rows: ScoredRows) -> dict[str, np.ndarray]:
    """Number each row's group from 0, by `key` and by `time`, where the rows have enough of them."""
    found = {
        "key": None if rows.keys is None else _key_groups(rows.keys),
        "time": None if rows.times is None else _time_blocks(rows.times),
    }
    return {name: groups for name, groups in found.items() if groups is not None}


def _intraclass_correlation(values: np.ndarray, groups: np.ndarray) -> float:
    """Estimate by analysis of variance how alike the rows of a group are, pooled over the columns of `values`."""
    sizes, values = np.bincount(groups), values - values.mean(axis=0)
    between = sum(float(np.sum(np.bincount(groups, column) ** 2 / sizes)) for column in values.T)
    within = (np.square(values).sum() - between) / (len(groups) - len(sizes))
    between /= len(sizes) - 1
    typical_size = (len(groups) - sizes @ sizes / len(groups)) / (len(sizes) - 1)
    total = between + (typical_size - 1) * within
    return max(0.0, (between - within) / total) if total > 0 else 0.0


def _autocorrelation(values: np.ndarray, lags: int) -> np.ndarray:
    """Give it for each lag from 1, pooled over the first few columns of `values`."""
    values = values[:, :_MOST_COLUMNS] - values[:, :_MOST_COLUMNS].mean(axis=0)
    sums = signal.fftconvolve(values, values[::-1], axes=0).sum(axis=1)[len(values) - 1 :]
    return sums[1 : lags + 1] / (sums[0] or 1)


def design_effect(rows: ScoredRows, *factors: np.ndarray) -> float:
    """Give how many times keys or time raise the variance of a sum over rows of independent factors' product."""
    columns, found, effects = [each.reshape(len(rows), -1) for each in factors], groupings(rows), [1.0]
    if "key" in found:
        # Moulton's factor.
        sizes = np.bincount(found["key"])
        correlation = np.prod([_intraclass_correlation(each, found["key"]) for each in columns])
        effects.append(float(1 + (sizes @ sizes / len(rows) - 1) * correlation))
    if "time" in found and rows.times is not None:
        # Bartlett's formula, over the length of a block.
        order, lags = np.argsort(rows.times, kind="stable"), len(rows) // (found["time"].max() + 1)
        effects.append(1 + 2 * np.prod([_autocorrelation(each[order], lags) for each in columns], axis=0).sum())
    return float(max(effects))
