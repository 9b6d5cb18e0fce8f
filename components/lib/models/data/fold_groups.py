"""How the train rows are divided into folds: as the split was, by key, by time, or with copies together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.cells.dates import as_times
from shapeline.components.lib.records.tables import read_tables
from shapeline.components.lib.schema.row_identity import Groups, find_records, keys_or

from .row_codes import read_codes


@dataclass(frozen=True)
class FoldGroups:
    ranks: np.ndarray
    """For each train row, the place of its group, from 0."""
    are_moments: bool

    @classmethod
    def of(cls, records: Location, contract: Contract, positions: np.ndarray, labels: np.ndarray) -> Self:
        """`positions` and `labels` are those of the prepared rows."""
        if contract.split_time and not contract.split_key:
            times = np.concatenate([as_times(table[contract.split_time]) for table in read_tables(records, "train")])
            return cls(np.unique(np.nan_to_num(times[positions], nan=-np.inf), return_inverse=True)[1], True)
        codes = list(read_codes(records, ["train"])[1])
        hashes = keys_or(codes, find_records(codes, len(positions), contract.id is not None).names)[positions]
        groups = Groups.of(hashes)
        first = groups.first_rows
        # Dealt out in this order, the folds get about equal sizes and like labels.
        return cls(np.argsort(np.lexsort((hashes[first], labels[first], groups.sizes)))[groups.of_row], False)

    @property
    def count(self) -> int:
        return int(self.ranks.max()) + 1

    def fold_of_row(self, folds: int) -> np.ndarray:
        """Give each row's fold, from 0. Under a split by time, a fold is one stretch of time."""
        return self.ranks * folds // self.count if self.are_moments else self.ranks % folds
