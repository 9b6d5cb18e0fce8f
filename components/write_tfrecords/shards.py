"""Reading a split's shards, checked against their manifest."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from ..core.manifest import Manifest
from ..core.quiet import import_quietly
from ..core.storage import Location
from ..ingest.example_columns import described_table
from ..ingest.tfrecord_file import read_batches
from ..ingest.tfrecord_reader import verify_shard

_READ_BUFFER_BYTES = 1 << 20


@contextmanager
def serialized_batches(records: Location, manifest: Manifest, split: str, batch_size: int) -> Iterator[Any]:
    """Give a tf.data.Dataset of batches of a split's serialized Examples, in order. Read it inside the block."""
    tf = import_quietly("tensorflow")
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
        batches = -(-manifest.rows(split) // batch_size)
        yield examples.batch(batch_size).apply(tf.data.experimental.assert_cardinality(batches))


def read_tables(records: Location, split: str) -> Iterator[pa.Table]:
    """Read a split as feature tables, in order, without TensorFlow."""
    manifest = Manifest.read(records)
    for shard in manifest.splits.get(split, ()):
        file = records / shard.path
        verify_shard(shard, file, file)
        for batch in read_batches(file, trusted=True):
            yield described_table(batch, manifest)
