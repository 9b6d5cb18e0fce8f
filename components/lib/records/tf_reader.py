"""Reading a split with TensorFlow: as batches of serialized Examples, or as Arrow tables."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import ListKind, Manifest
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location

from .container import RecordBlock, read_blocks
from .decoder import LIST_FIELDS, FeatureValues
from .shards import verify_shard
from .tf_parser import ParsedKeys, key_dtypes
from .to_arrow import LIST_TYPES, table_of

_KINDS: dict[tf.DType, ListKind] = {tf.string: "bytes_list", tf.float32: "float_list", tf.int64: "int64_list"}
_READ_BUFFER_BYTES = 1 << 20
_BYTES_PER_FEATURE, _MAX_BYTES = 64 << 10, 96 << 20
"""A table costs Python time for each of its columns, so a wide one gets more rows."""


@contextmanager
def serialized_batches(records: Location, manifest: Manifest, split: str, batch_size: int) -> Iterator[tf.data.Dataset]:
    """Yield a tf.data.Dataset of batches of a split's serialized Examples, in order. Read it inside the block."""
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


def _table(serialized: list[bytes], manifest: Manifest, features: Sequence[Feature], file: Location) -> pa.Table:
    with tf.device("CPU:0"):
        parsed = ParsedKeys(tf.constant(serialized, tf.string), key_dtypes(manifest, (each.name for each in features)))

    def lists_of(key: str) -> FeatureValues:
        kind, counts = _KINDS[parsed.values[key].dtype], np.diff(parsed.splits[key].numpy())
        values = pa.array(parsed.values[key].numpy(), LIST_TYPES[kind])
        return FeatureValues(LIST_FIELDS[kind] * (counts > 0), counts, {kind: values})

    return table_of(lists_of, manifest, features, f"in {file}")


def _joined(blocks: Iterator[RecordBlock], min_bytes: int) -> Iterator[list[bytes]]:
    serialized, size = [], 0
    for block in blocks:
        serialized += [block.data[start:end] for start, end in zip(block.starts, block.ends, strict=True)]
        if (size := size + len(block.data)) >= min_bytes:
            yield serialized
            serialized, size = [], 0
    if serialized:
        yield serialized


def read_tables(records: Location, split: str, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Read a split as feature tables, in order. On a wide table TensorFlow's parser is far faster than our decoder."""
    manifest = Manifest.read(records)
    features = manifest.contract.features if names is None else list(map(manifest.contract.feature, names))
    min_bytes = min(_MAX_BYTES, _BYTES_PER_FEATURE * len(manifest.encodings))
    for shard in manifest.splits.get(split, ()):
        file = records / shard.path
        verify_shard(shard, file, file)
        for serialized in _joined(read_blocks(file, trusted=True), min_bytes):
            yield _table(serialized, manifest, features, file)
