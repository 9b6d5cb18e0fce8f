"""Inferring features in this process: of files, for `inspect`, `init` and `load_dataset`, and of data in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.faults import Fault, merge_faults
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.sources.frames import FrameSource
from shapeline.components.lib.sources.options import DataOptions, ReadOptions
from shapeline.components.lib.sources.registry import open_source

from .convert import columns_with_long_integers, columns_with_missing, whole_tables, with_flag
from .dataset import Dataset, open_dataset
from .plan import InferencePlanner

_DEFAULTS = DataOptions()


@dataclass(frozen=True)
class Description:
    rows: int
    """Bad rows too."""
    features: list[Feature]
    missing: dict[str, int]
    notes: list[str]
    faults: list[Fault]
    dataset: Dataset

    def valid_rows(self) -> Iterator[pa.Table]:
        """Read the rows again, without the bad ones."""
        return (batch.table for batch in self.dataset.batches() if len(batch.rows))


def describe(location: str, options: DataOptions = _DEFAULTS) -> Description:
    """Infer the features from all of the rows, and find the rows that do not fit them."""
    read_options = ReadOptions.of(options)
    dataset = open_dataset([open_source(location, read_options)], InferencePlanner(read_options))
    dataset.require_rows(0, location)
    missing = dict.fromkeys((feature.name for feature in dataset.features), 0)
    faults: list[Fault] = []
    for batch in dataset.batches():
        faults = merge_faults([*faults, *batch.faults])
        for name, column in zip(batch.table.column_names, batch.table.columns, strict=True):
            missing[name] += column.null_count
    features = with_flag(dataset.features, "has_missing", (name for name, count in missing.items() if count))
    notes = [*dataset.notes, *map(str, dataset.ambiguities)]
    return Description(dataset.rows, features, missing, notes, faults, dataset)


def to_table(data: object, declared: Mapping[str, FeatureSettings] | None = None) -> tuple[pa.Table, list[Feature]]:
    """Convert data in memory, keeping the types that it has. Raise DataError if any row is bad."""
    source, options = FrameSource.of_all_columns(data), ReadOptions(missing=())
    dataset = open_dataset([source], InferencePlanner(options, declared or {}))
    batches = list(dataset.batches())
    mixed = {name for batch in source.batches for name in batch.raw}
    if unparsed := mixed & {fault.column for batch in batches for fault in batch.faults}:
        as_text = dict.fromkeys(unparsed, FeatureSettings(dtype="string", shape=()))
        dataset = open_dataset([source], InferencePlanner(options, {**as_text, **(declared or {})}))
        batches = list(dataset.batches())
    table = pa.concat_tables(list(whole_tables(batches, dataset.rows)) or [dataset.empty_table()])
    for feature in dataset.features:
        if feature.name in mixed:
            progress.warn(f"Column {feature.name!r} holds objects of no one type; it is stored as {feature.dtype}.")
    features = with_flag(dataset.features, "has_missing", columns_with_missing(table))
    return table, with_flag(features, "has_long_integers", columns_with_long_integers(table))
