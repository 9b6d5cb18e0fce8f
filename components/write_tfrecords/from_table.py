"""The Table artifact's accepted rows to shards, which are written in parallel."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from shapeline.components.lib.artifacts.findings import FindingsIndex, accepted_rows
from shapeline.components.lib.artifacts.manifest import Manifest, Shard
from shapeline.components.lib.artifacts.table import TRANSFORM_FOLDER, TableIndex
from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.contract import SPLITS, Contract
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records.encoder import encode_examples
from shapeline.components.lib.records.shards import plan_shards, write_shard, writing_records

from .settings import RecordSettings


class _PlannedShard(NamedTuple):
    name: str
    split: str
    rows: range
    """Counted through the split's parts, before any row is rejected."""


def write_accepted_rows(
    table: Location, contract: Contract, findings: Location, records: Location, settings: RecordSettings
) -> Manifest:
    index = TableIndex.read(table)
    rejected = FindingsIndex.read(findings).rows_rejected
    manifest = Manifest.plan(contract, settings.compression)
    manifest.eval_split = index.eval_split
    pieces = []
    for split in SPLITS:
        size = sum(part.bytes for part in index.parts_of(split))
        shards = plan_shards(manifest, split, index.rows_of(split), size, settings.shard_megabytes)
        pieces += [_PlannedShard(name, split, span) for name, span in shards.items()]

    work = functools.partial(_write_planned, table, index, findings, records, manifest)
    with writing_records(records, manifest):
        (table / TRANSFORM_FOLDER).copy_to(records / TRANSFORM_FOLDER)
        written = map_pieces("writing records", work, pieces, Shard, records, settings.beam)
        for piece, shard in zip(pieces, written, strict=True):
            manifest.splits.setdefault(piece.split, []).append(shard)
        for split, read in index.rows_read.items():
            _check_count(split, read, manifest.rows(split), rejected.get(split, 0))
    return manifest


def _write_planned(
    table: Location, index: TableIndex, findings: Location, records: Location, manifest: Manifest, piece: _PlannedShard
) -> Shard:
    def batches() -> Iterator[list[bytes]]:
        first = 0
        for part in index.parts_of(piece.split):
            start, stop = max(piece.rows.start - first, 0), min(piece.rows.stop - first, part.rows)
            if start < stop:
                yield from encode_examples(accepted_rows(findings, table, index, part)[start:stop], manifest)
            first += part.rows

    return write_shard(records / piece.name, batches(), manifest.compression)


def _check_count(split: str, read: int, written: int, rejected: int) -> None:
    if read != written + rejected:
        raise DataError(
            f"The rows of the {split} split do not add up, so no records were kept.",
            expected=f"{read - rejected:,} records: {read:,} rows were read and {rejected:,} rejected",
            found=f"{written:,} records",
            fix="give this step the table and the findings of one run",
        )
