"""The statistics of each split: each part is summarized by itself, and the results are merged."""

import functools
import pickle

from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.table import Part, TableIndex
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.generators import accumulate, load_generators, merge_statistics


def split_rows(index: TableIndex) -> dict[str, int]:
    """Count the rows of each split that has any."""
    return {split: rows for split in SPLITS if (rows := index.rows_of(split))}


def split_statistics(
    table: Location, index: TableIndex, scratch: Location, beam: BeamSettings
) -> dict[str, DatasetFeatureStatistics]:
    """Compute the statistics of each split that has rows."""
    parts = [part for part in index.parts if part.rows]
    partials = scratch / ".partials"
    work = functools.partial(_accumulate_part, table, index, partials)
    statistics = {}
    load_generators(index.features)
    try:
        map_pieces("computing statistics", work, parts, type(None), scratch, beam)
        # Merged here and in order, rather than by Beam, so that every runner gives the same bytes.
        for split, rows in split_rows(index).items():
            accumulators = (pickle.loads((partials / part.path).read_bytes()) for part in parts if part.split == split)
            statistics[split] = merge_statistics(accumulators, index.features)
            if statistics[split].num_examples != rows:
                raise DataError(
                    f"The statistics of the {split} split do not cover its rows.",
                    expected=f"{rows:,} rows, as ingest wrote",
                    found=f"{statistics[split].num_examples:,}",
                    fix=f"{table} has changed since it was written: run ingest again",
                )
    finally:
        partials.remove()
    return statistics


def _accumulate_part(table: Location, index: TableIndex, partials: Location, part: Part) -> None:
    (partials / part.path).write_bytes(pickle.dumps(accumulate(index.read_part(table, part), index.features)))
