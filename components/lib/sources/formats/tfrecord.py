"""TFRecord files: Shapeline's own by their manifest, and anyone else's by what the Examples hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from shapeline.components.lib.artifacts.manifest import Manifest, Shard
from shapeline.components.lib.core.limits import check_columns
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records.container import RecordBlock, Span, cut_into_spans, is_tfrecord, read_blocks
from shapeline.components.lib.records.decoder import Examples
from shapeline.components.lib.records.shards import own_manifest, verify_shard
from shapeline.components.lib.records.to_arrow import described_table
from shapeline.components.lib.sources.batch import Batch
from shapeline.components.lib.sources.options import ReadOptions

from .base import DataFile, FileFormat, Reader
from .tf_examples import ForeignDecoder

_SPAN_BYTES = 64 << 20
_CELLS_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class OwnShardReader(Reader):
    """A shard is small, and is verified whole, so it is one span."""

    manifest: Manifest
    shard: Shard

    def read(self, span: None) -> Iterator[Batch]:
        verify_shard(self.shard, self.file, self.file)
        for records in read_blocks(self.file, trusted=True):
            table = described_table(records, self.manifest)
            columns = {name: table[name].chunk(0) for name in self.partition.features}
            yield Batch(columns, records.first_record + np.arange(len(records)))


class ForeignRecordsReader(Reader):
    def spans(self) -> list[Span | None]:
        return list(cut_into_spans(self.file, _SPAN_BYTES))

    def read(self, span: Span | None) -> Iterator[Batch]:
        decoder = ForeignDecoder()
        for records in read_blocks(self.file, span):
            yield from map(decoder.decode, self._in_bounded_batches(records))

    def _in_bounded_batches(self, records: RecordBlock) -> Iterator[Examples]:
        """Every key becomes a column of every row, so sparse records take far more room than their bytes."""
        examples = Examples(records)
        columns = len(examples.keys()) + len(examples.keys(sequential=True))
        check_columns(columns, self.file)
        if columns * len(records) <= _CELLS_AT_ONCE:
            yield examples
        else:
            yield from chain.from_iterable(map(self._in_bounded_batches, records.halves()))


def _open_shard(file: DataFile, manifest: Manifest, shard: Shard) -> Reader:
    partition = file.partition(
        unit="record", features={feature.name: feature for feature in manifest.contract.features}
    )
    return OwnShardReader(partition, file.location, file.options, manifest, shard)


def _open(file: DataFile) -> Reader:
    if manifest := own_manifest(file.location.parent):
        for shard in chain.from_iterable(manifest.splits.values()):
            if shard.path == file.location.name:
                return _open_shard(file, manifest, shard)
    return ForeignRecordsReader(file.partition(unit="record"), file.location, file.options)


def open_own_records(folder: Location, options: ReadOptions) -> list[Reader] | None:
    """Open a folder that Shapeline wrote, in the order of its manifest. For any other folder, give None."""
    if not (manifest := own_manifest(folder)):
        return None
    shards = chain.from_iterable(manifest.splits.values())
    return [_open_shard(DataFile(folder / shard.path, folder, options), manifest, shard) for shard in shards]


FORMAT = FileFormat(
    name="TFRecord",
    suffixes=("tfrecord", "tfrecords"),
    # By name too, so that a file whose first record is damaged is said to be so.
    matches=lambda file: is_tfrecord(file.location) or ".tfrecord" in file.location.name.lower(),
    open=_open,
)
