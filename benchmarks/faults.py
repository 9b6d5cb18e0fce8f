"""What a faulty export or join does to one period's rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

Change = Callable[[pd.Series, np.random.Generator], pd.Series]


class Broken(NamedTuple):
    fault: str
    columns: tuple[str, ...]
    rows: pd.DataFrame


def _in_some_rows(share: float, change: Change) -> Change:
    def changed(column: pd.Series, random: np.random.Generator) -> pd.Series:
        chosen = random.permutation(len(column)) < round(share * len(column))
        return column.mask(chosen, change(column, random))

    return changed


def _sentinel(column: pd.Series, _random: np.random.Generator) -> pd.Series:
    return pd.Series(-999 if _is_numbers(column) else "UNKNOWN", column.index)


def _recoded(column: pd.Series, _random: np.random.Generator) -> pd.Series:
    if _is_numbers(column):
        return column + 100
    return column.map({value: f"k{number}" for number, value in enumerate(column.dropna().unique())})


def _is_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def _is_codes(column: pd.Series) -> bool:
    return not _is_numbers(column) or (pd.api.types.is_integer_dtype(column) and column.nunique() <= 12)


GROSS: dict[str, tuple[Callable[[pd.Series], bool], Change]] = {
    "unit off by 100": (_is_numbers, lambda column, random: column * random.choice([100, 0.01])),
    "blank": (lambda column: True, lambda column, random: column.mask(column.notna())),
    "stuck": (lambda column: True, lambda column, random: pd.Series(column.dropna().iloc[0], column.index)),
    "sentinel in a fifth": (lambda column: True, _in_some_rows(0.2, _sentinel)),
    "recoded": (_is_codes, _recoded),
}
SUBTLE: dict[str, tuple[Callable[[pd.Series], bool], Change]] = {
    "miles to kilometres": (_is_numbers, lambda column, random: column * 1.609344),
    "unit off by 100 in 5%": (_is_numbers, _in_some_rows(0.05, lambda column, random: column * 100)),
    "sentinel in 5%": (lambda column: True, _in_some_rows(0.05, _sentinel)),
    "blank in 5%": (lambda column: True, _in_some_rows(0.05, lambda column, random: column.mask(column.notna()))),
}
SWAPPED = "swapped"


def _changed_share(before: pd.Series, after: pd.Series) -> float:
    return float(((before != after) & (before.notna() | after.notna())).mean())


def each_fault(rows: pd.DataFrame, columns: list[str], random: np.random.Generator) -> Iterator[Broken]:
    """Break a period in each way, in a column that is drawn at random.

    A column is drawn only if the fault changes a fifth of its cells, or all that a fault of a few rows touches: a dry
    week's rain is the same in any unit, and no different when it is stuck.
    """
    for fault, (suits, change) in (GROSS | SUBTLE).items():
        for name in random.permutation([name for name in columns if rows[name].notna().any() and suits(rows[name])]):
            changed = change(rows[name], random)
            if _changed_share(rows[name], changed) >= (0.03 if "5%" in fault else 0.19):
                yield Broken(fault, (name,), rows.assign(**{name: changed}))
                break
    for _ in range(100):
        first, second = random.choice(columns, 2, replace=False)
        if _is_numbers(rows[first]) == _is_numbers(rows[second]) and _changed_share(rows[first], rows[second]) >= 0.19:
            yield Broken(SWAPPED, (first, second), rows.assign(**{first: rows[second], second: rows[first]}))
            break
