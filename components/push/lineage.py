"""Completing a version's lineage with what is known only at run time: its data, and its champion."""

import json
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.lineage import DataLineage, DateRange, Lineage, Origin, SourceHashes
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.columns.row_hash import hash_rows
from shapeline.components.lib.core.arrow import min_max
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.user_code import code_hashes

_MAX_FILE_NAMES = 20
_MAX_DATE_COLUMNS = 8


def lineage_of(
    origin: Origin, card: ModelCard, metrics: Metrics, statistics: Location, table: Location | None
) -> Lineage:
    code = {reference: hashes or code_hashes(reference) for reference, hashes in origin.code.items()}
    data = _data_lineage(table, card.contract) if table else DataLineage.from_statistics(statistics)
    # A curated schema or an encoder shapes the model by its content, which the contract reflects.
    inputs = [(each.name, each.kind, each.pretrained and each.pretrained.digest) for each in card.contract.inputs]
    recipe = digest(data.rows_hash, origin.training_hash, json.dumps(list(code.values())), sorted(inputs))
    return Lineage(
        **origin.model_dump(exclude={"code"}),
        code=code,
        data=data,
        shapeline=version("shapeline"),
        champion=metrics.champion.location if metrics.champion else None,
        refit=card.refit,
        recipe_hash=recipe if data.rows_hash else None,
    )


def _data_lineage(table: Location, contract: Contract) -> DataLineage:
    index = TableIndex.read(table)
    sources = SourceHashes.read(table).sources if SourceHashes.is_in(table) else {}
    used = [*(feature.name for feature in contract.inputs), *contract.labels, *filter(None, [contract.weight])]
    date_columns = _date_columns(index, contract)
    hashes = []
    extremes: dict[str, list[Any]] = {name: [] for name in date_columns}
    for part in index.parts:
        rows = index.read_part(table, part, list(dict.fromkeys([*used, *date_columns])))
        if part.split != "test" or "test" not in sources:
            hashes.append(hash_rows(rows, used).sum(keepdims=True))
        for name in date_columns:
            extremes[name] += _extremes(rows[name])
    return DataLineage(
        rows={split: index.rows_of(split) for split in index.rows_read},
        files=[source.name for source in index.sources[:_MAX_FILE_NAMES]],
        sources=sources,
        rows_hash=f"{np.concatenate(hashes).sum():016x}",
        dates={name: _date_range(values) for name, values in extremes.items() if values},
    )


def _date_columns(index: TableIndex, contract: Contract) -> list[str]:
    """Name the column that orders the rows, and the dates that the model reads. Another could be a date of birth."""
    read = [feature.name for feature in contract.inputs if feature.kind == "datetime" and not feature.shape]
    return list(dict.fromkeys(filter(None, [index.split_time, *read])))[:_MAX_DATE_COLUMNS]


def _extremes(column: pa.ChunkedArray) -> list[Any]:
    """Give the least and the greatest value, or nothing if all are missing. A time becomes ISO 8601 text."""
    ends = min_max(column)
    if pa.types.is_timestamp(ends.type):
        return [str(time) for time in ends.to_numpy().astype("datetime64[s]")]
    return ends.to_pylist()


def _date_range(values: list[Any]) -> DateRange:
    first, last = (str(value).removesuffix("T00:00:00") for value in (min(values), max(values)))
    return DateRange(first=first, last=last)
