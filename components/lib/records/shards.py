"""Reading a split's shards, checked against their manifest."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from shapeline.components.lib.artifacts.manifest import UNFINISHED_MARKER, Manifest, Shard
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location

from .container import read_blocks

if TYPE_CHECKING:
    import tensorflow as tf

_READ_BUFFER_BYTES = 1 << 20


@contextmanager
def serialized_batches(
    records: Location, manifest: Manifest, split: str, batch_size: int
) -> Iterator["tf.data.Dataset"]:
    """Give a tf.data.Dataset of batches of a split's serialized Examples, in order. Read it inside the block."""
    from shapeline.components.lib.core.frameworks import tf

    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        paths = []
        for shard in manifest.splits.get(split, ()):
            file = original = records / shard.path
            if original.is_remote:
                # tf.data cannot read S3.
                file = Location(scratch) / shard.path
                original.copy_to(file)
            verify_shard(shard, file, original)
            paths.append(file.uri)
        compression = "GZIP" if manifest.compression == "gzip" else ""
        examples = tf.data.TFRecordDataset(tf.constant(paths, tf.string), compression, _READ_BUFFER_BYTES)
        batches = math.ceil(manifest.rows(split) / batch_size)
        yield examples.batch(batch_size).apply(tf.data.experimental.assert_cardinality(batches))


def verify_splits(records: Location, manifest: Manifest, splits: Iterable[str]) -> None:
    for split in splits:
        for shard in manifest.splits.get(split, ()):
            verify_shard(shard, records / shard.path, records / shard.path)


def verify_shard(shard: Shard, file: Location, original: Location) -> None:
    """Check that `file`, which is the original or a copy of it, is the shard that a manifest lists."""
    if not file.is_file():
        expected, found = f"a file of {shard.rows:,} rows", "no such file"
    elif (size := file.size()) != shard.bytes:
        expected, found = f"{shard.bytes:,} bytes", f"{size:,} bytes"
    elif (digest := file.xxh128()) != shard.xxh128:
        expected, found = f"checksum {shard.xxh128}", f"checksum {digest}"
    else:
        return
    # If a record is damaged, reading it gives the more exact message: which one, where, and how.
    for _ in read_blocks(original) if original.is_file() else ():
        pass
    raise DataError(
        f"{original} does not match its manifest.",
        expected=expected,
        found=found,
        fix="copy the shard again, or write the records again",
    )


def own_manifest(folder: Location) -> Manifest | None:
    """Read a folder's manifest; None if it has none, or that of some other tool. Unfinished records are refused."""
    if Manifest.is_in(folder):
        content = (folder / Manifest.file_name).read_bytes()
        return Manifest.read(folder) if b'"format_version"' in content and b'"contract"' in content else None
    if (folder / UNFINISHED_MARKER).is_file():
        raise DataError(
            f"The records in {folder} are not complete.",
            found=f"{UNFINISHED_MARKER} and no {Manifest.file_name}: their writer was stopped, or is still at work",
            fix="write them again",
        )
    return None
