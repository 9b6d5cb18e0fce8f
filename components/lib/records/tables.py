"""A split as Arrow tables, through TensorFlow's parser. On a wide table it is many times quicker than our decoder."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import ListKind, Manifest
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location

from .container import RecordBlock, read_blocks
from .decoder import LIST_FIELDS, FeatureValues
from .shards import verify_shard
from .tf_parser import ParsedKeys, key_dtypes
from .to_arrow import LIST_TYPES, table_of

_KINDS: dict[tf.DType, ListKind] = {tf.string: "bytes_list", tf.float32: "float_list", tf.int64: "int64_list"}
_BYTES_FOR_A_FEATURE, _MOST_BYTES = 32 << 10, 32 << 20
"""A table costs Python time for each of its columns, which its rows must outweigh."""


def _table(serialized: list[bytes], manifest: Manifest, file: Location) -> pa.Table:
    with tf.device("CPU:0"):
        parsed = ParsedKeys(tf.constant(serialized, tf.string), key_dtypes(manifest, manifest.encodings))

    def lists_of(key: str) -> FeatureValues:
        kind, counts = _KINDS[parsed.values[key].dtype], np.diff(parsed.splits[key].numpy())
        values = pa.array(parsed.values[key].numpy(), LIST_TYPES[kind])
        return FeatureValues(LIST_FIELDS[kind] * (counts > 0), counts, {kind: values})

    return table_of(lists_of, manifest, f"in {file}")


def _joined(blocks: Iterator[RecordBlock], least_bytes: int) -> Iterator[list[bytes]]:
    serialized, size = [], 0
    for block in blocks:
        serialized += [block.data[start:end] for start, end in zip(block.starts, block.ends, strict=True)]
        if (size := size + len(block.data)) >= least_bytes:
            yield serialized
            serialized, size = [], 0
    if serialized:
        yield serialized


def read_tables(records: Location, split: str) -> Iterator[pa.Table]:
    """Read a split as feature tables, in order."""
    manifest = Manifest.read(records)
    least_bytes = min(_MOST_BYTES, _BYTES_FOR_A_FEATURE * len(manifest.encodings))
    for shard in manifest.splits.get(split, ()):
        file = records / shard.path
        verify_shard(shard, file, file)
        for serialized in _joined(read_blocks(file, trusted=True), least_bytes):
            yield _table(serialized, manifest, file)
