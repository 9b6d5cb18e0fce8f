"""TFRecord files: Shapeline's own by their manifest, and anyone else's by what the Examples hold."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import xxhash

from ..core.errors import DataError
from ..core.manifest import UNFINISHED_MARKER, Manifest, Shard
from ..core.storage import Location
from .example_columns import described_table
from .example_foreign import ForeignDecoder
from .example_wire import Examples
from .formats import Batch, Reader
from .limits import check_columns
from .tfrecord_file import RecordBatch, Span, cut_into_spans, is_tfrecord, read_batches

__all__ = ["TFRecordReader", "is_tfrecord", "own_manifest", "verify_shard"]

_SPAN_BYTES = 64 << 20
_CELLS_AT_ONCE = 1 << 23


class TFRecordReader(Reader):
    unit = "record"

    def spans(self) -> list[Span | None]:
        # Our own shards are small already, and each is verified whole.
        return [None] if _described(self.file) else list(cut_into_spans(self.file, _SPAN_BYTES))

    def read(self, span: Span | None) -> Iterator[Batch]:
        if described := _described(self.file):
            yield from self._read_own(*described)
            return
        decoder = ForeignDecoder()
        for records in read_batches(self.file, span):
            yield from map(decoder.decode, self._in_bounded_batches(records))

    def _read_own(self, manifest: Manifest, shard: Shard) -> Iterator[Batch]:
        verify_shard(shard, self.file, self.file)
        known = {feature.name: feature for feature in manifest.contract.features}
        for records in read_batches(self.file, trusted=True):
            table = described_table(records, manifest)
            columns = {name: table[name].chunk(0) for name in known}
            yield Batch(columns, records.first_record + np.arange(len(records)), known=known)

    def _in_bounded_batches(self, records: RecordBatch) -> Iterator[Examples]:
        """Every key becomes a column of every row, so sparse records take far more room than their bytes."""
        examples = Examples(records)
        columns = len(examples.keys()) + len(examples.keys(sequential=True))
        check_columns(columns, self.file)
        if columns * len(records) <= _CELLS_AT_ONCE:
            yield examples
        else:
            yield from chain.from_iterable(map(self._in_bounded_batches, records.halves()))


def verify_shard(shard: Shard, file: Location, original: Location) -> None:
    """Check that `file`, which is the original or a copy of it, is the shard that a manifest lists."""
    if not file.is_file():
        expected, found = f"a file of {shard.rows:,} rows", "no such file"
    elif (size := file.size()) != shard.bytes:
        expected, found = f"{shard.bytes:,} bytes", f"{size:,} bytes"
    elif (digest := _checksum(file)) != shard.xxh128:
        expected, found = f"checksum {shard.xxh128}", f"checksum {digest}"
    else:
        return
    # If a record is damaged, reading it gives the more exact message: which one, where, and how.
    for _ in read_batches(original) if original.is_file() else ():
        pass
    raise DataError(
        f"{original} does not match its manifest.",
        expected=expected,
        found=found,
        fix="copy the shard again, or write the records again",
    )


def _checksum(file: Location) -> str:
    digest = xxhash.xxh3_128()
    with file.open_read() as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _refuse_unfinished(folder: Location) -> None:
    if (folder / UNFINISHED_MARKER).is_file() and not Manifest.is_in(folder):
        raise DataError(
            f"The records in {folder} are not complete.",
            found=f"{UNFINISHED_MARKER} and no {Manifest.file_name}: their writer was stopped, or is still at work",
            fix="write them again",
        )


def own_manifest(folder: Location) -> Manifest | None:
    """Read a folder's manifest, unless it has none or that of some other tool."""
    _refuse_unfinished(folder)
    file = folder / Manifest.file_name
    if file.is_file() and b'"format_version"' in (content := file.read_bytes()) and b'"contract"' in content:
        return Manifest.read(folder)
    return None


def _described(file: Location) -> tuple[Manifest, Shard] | None:
    if manifest := own_manifest(file.parent):
        for shard in chain.from_iterable(manifest.splits.values()):
            if shard.path == file.name:
                return manifest, shard
    return None
