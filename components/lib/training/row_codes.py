"""The identity of the rows in a folder of records."""

import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.row_identity import ROWS_TO_CHOOSE_COLUMNS, RowIdentity


def read_codes(records: Location, splits: Sequence[str]) -> tuple[RowIdentity, Iterator[pa.Table]]:
    """Give the codes of some splits' rows, in order."""
    # Ingest reads a champion's codes, and has no other use for TensorFlow.
    from shapeline.components.lib.records.tf_reader import read_tables

    contract = Manifest.read(records).contract
    tables = (table for split in splits for table in read_tables(records, split))
    first = next(tables)
    identity = RowIdentity.infer(
        contract.features,
        first[:ROWS_TO_CHOOSE_COLUMNS],
        {feature.name: feature.kind for feature in contract.features},
        contract.labels,
        id=contract.id,
        key=contract.split_key,
        time=contract.split_time,
    )
    return identity, map(identity.codes, itertools.chain([first], tables))
