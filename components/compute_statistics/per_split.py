"""One pass over a table: each part is summarized and sampled by itself, and the results are merged."""

import functools
import pickle

from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from shapeline.components.lib.artifacts.table import Part, TableIndex
from shapeline.components.lib.checks.sample import Sample, TableSampler
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema import tfdv
from shapeline.components.lib.schema.statistics import Accumulator, load_generators


def summarize(
    table: Location, index: TableIndex, scratch: Location, beam: BeamSettings
) -> tuple[list[DatasetFeatureStatistics], Sample]:
    """Give the statistics of each split that has rows, if TFDV is installed, and a sample of all rows."""
    parts, partials, with_tfdv = [part for part in index.parts if part.rows], scratch / ".partials", tfdv.is_available()
    sampler = TableSampler(index, partials / "sample")
    if with_tfdv:
        load_generators(index.features)
    try:
        work = functools.partial(_summarize_part, table, sampler, partials if with_tfdv else None)
        map_pieces("computing statistics", work, parts, type(None), scratch, beam)
        splits = [split for split in SPLITS if with_tfdv and index.rows_of(split)]
        return [_merged(table, index, partials, split) for split in splits], sampler.sample()
    finally:
        partials.remove()


def _summarize_part(table: Location, sampler: TableSampler, partials: Location | None, part: Part) -> None:
    rows = sampler.index.read_part(table, part)
    sampler.add(part, rows)
    if partials:
        (partials / part.path).write_bytes(pickle.dumps(Accumulator.of(rows, sampler.index.features)))


def _merged(table: Location, index: TableIndex, partials: Location, split: str) -> DatasetFeatureStatistics:
    """Merge here and in order, rather than on Beam, so that every runner gives the same bytes."""
    accumulators = (pickle.loads((partials / part.path).read_bytes()) for part in index.parts_of(split) if part.rows)
    statistics = functools.reduce(Accumulator.add, accumulators).statistics(split)
    if statistics.num_examples != index.rows_of(split):
        raise DataError(
            f"The statistics of the {split} split do not cover its rows.",
            expected=f"{index.rows_of(split):,} rows, as ingest wrote",
            found=f"{statistics.num_examples:,}",
            fix=f"{table} has changed since it was written: run ingest again",
        )
    return statistics
