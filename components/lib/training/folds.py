"""Which rows are the same record, and the stratified folds that keep those together or follow the split's time."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.columns.dates import as_times
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.row_identity import (
    ROWS_TO_CHOOSE_COLUMNS,
    Groups,
    RowIdentity,
    find_records,
    keys_or,
)


class Fold(NamedTuple):
    """The fit that holds out part `number`, from 1, of the train split's `total` parts."""

    number: int
    total: int
    trains_on_eval: bool
    """Whether it trains on the eval split too, which is then just one more fold."""


Rows = Fold | Literal["all"] | None
"""What a fit trains on: all but a fold, all of train and eval, or with None the train split."""


def _tables(records: Location, splits: Sequence[str]) -> Iterator[pa.Table]:
    # Ingest reads a champion's codes, and has no other use for TensorFlow.
    from shapeline.components.lib.records.tf_reader import read_tables

    return (table for split in splits for table in read_tables(records, split))


def read_codes(records: Location, splits: Sequence[str]) -> tuple[RowIdentity, Iterator[pa.Table]]:
    """Give the codes that identify some splits' rows, in order."""
    contract = Manifest.read(records).contract
    tables = _tables(records, splits)
    first = next(tables)
    identity = RowIdentity.infer(
        contract.raw_features,
        first[:ROWS_TO_CHOOSE_COLUMNS],
        {feature.name: feature.kind for feature in contract.features if not contract.only_feeds_transform(feature)},
        contract.labels,
        id=contract.id,
        key=contract.split_key,
        time=contract.split_time,
    )
    return identity, map(identity.codes, itertools.chain([first], tables))


def stratified_order(groups: Groups, hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Order groups of rows so that assigning them to folds in turn balances the folds' sizes and labels."""
    return np.lexsort((hashes[groups.first_rows], labels[groups.first_rows], groups.sizes))


@dataclass(frozen=True)
class FoldGroups:
    """The train rows that must share a fold: those of one key, the copies of one record, or those of one time."""

    ranks: np.ndarray
    """For each train row, the rank of its group, from 0."""
    is_by_time: bool

    @classmethod
    def of(cls, records: Location, contract: Contract, positions: np.ndarray, labels: np.ndarray) -> Self:
        """`positions` and `labels` are those of the prepared rows."""
        if contract.split_time and not contract.split_key:
            times = np.concatenate([as_times(table[contract.split_time]) for table in _tables(records, ["train"])])
            return cls(np.unique(np.nan_to_num(times[positions], nan=-np.inf), return_inverse=True)[1], True)
        codes = list(read_codes(records, ["train"])[1])
        hashes = keys_or(codes, find_records(codes, len(positions), contract.id is not None).names)[positions]
        groups = Groups.of(hashes)
        return cls(np.argsort(stratified_order(groups, hashes, labels))[groups.of_row], False)

    @property
    def count(self) -> int:
        return int(self.ranks.max()) + 1

    def held_out_rows(self, fold: Fold) -> np.ndarray:
        """List a fold's rows of the train split. Under a split by time, they are one period."""
        parts = self.ranks * fold.total // self.count if self.is_by_time else self.ranks % fold.total
        return np.flatnonzero(parts == fold.number - 1)
