"""TFRecord files: Shapeline's own by their manifest, and anyone else's by what the Examples hold."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError

from shapeline.components.lib.artifacts.manifest import ListKind, Manifest, Shard, unused_key
from shapeline.components.lib.columns.numbers import EXACT_IN_FLOAT64
from shapeline.components.lib.core.limits import MAX_CELL_BYTES, check_columns, check_shape, row_too_large
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records.container import RecordBlock, Span, cut_into_spans, is_tfrecord, read_blocks
from shapeline.components.lib.records.decoder import LIST_FIELDS, Examples, FeatureValues
from shapeline.components.lib.records.shards import own_manifest, verify_shard
from shapeline.components.lib.records.to_arrow import described_table, nest, text_if_possible, values_of, with_nulls
from shapeline.components.lib.sources.batch import BadRow, Batch
from shapeline.components.lib.sources.options import ReadOptions

from .base import DataFile, FileFormat, FileReader

_SPAN_BYTES = 64 << 20
_CELLS_AT_ONCE = 1 << 23
_KINDS = {number: kind for kind, number in LIST_FIELDS.items()}
# A TensorProto starts with its dtype and its shape. Other bytes are turned away without importing TensorFlow.
_TENSOR_START = re.compile(rb"\x08[\x01-\x07\x09\x0a\x0e\x11\x13\x16\x17]\x12")


@dataclass(frozen=True)
class OwnShardReader(FileReader):
    """A shard is small, and is verified whole, so it is one span."""

    manifest: Manifest
    shard: Shard

    def read(self, span: None) -> Iterator[Batch]:
        verify_shard(self.shard, self.file, self.file)
        for records in read_blocks(self.file, trusted=True):
            table = described_table(records, self.manifest)
            columns = {name: table[name].chunk(0) for name in self.partition.features}
            yield Batch(columns, records.first_record + np.arange(len(records)))


class ForeignRecordsReader(FileReader):
    def spans(self) -> list[Span | None]:
        return list(cut_into_spans(self.file, _SPAN_BYTES))

    def read(self, span: Span | None) -> Iterator[Batch]:
        decoder = _ForeignDecoder()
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


class _ForeignDecoder:
    """Decodes Examples and SequenceExamples into list columns, remembering which features hold serialized tensors."""

    def __init__(self) -> None:
        self._tensor_layouts: dict[str, str | None] = {}

    def decode(self, examples: Examples) -> Batch:
        records = examples.block
        rows = records.first_record + np.arange(len(records))
        columns, wrapped = {}, set()
        bad_rows: list[BadRow] = []
        taken = set(examples.keys())
        keys = [(key, key, False) for key in examples.keys(sequential=False)]
        keys += [(_list_name(key, taken), key, True) for key in examples.keys(sequential=True)]
        # Protobuf writes a map's keys in no set order.
        for name, key, sequential in sorted(keys):
            lists = examples.lists(key, sequential)
            step_rows = rows if lists.steps is None else np.repeat(rows, lists.steps.clip(0))
            _check_cell_sizes(lists, step_rows, examples)
            if self._holds_tensors(name, lists):
                column = self._tensors(name, lists, step_rows, bad_rows)
            else:
                column = _plain_lists(name, lists, step_rows, bad_rows)
                wrapped.add(name)
            if lists.steps is not None:
                present = lists.steps >= 0
                column = with_nulls(nest(column, int(present.sum()), (None,), {0: lists.steps[present]}), present)
            columns[name] = column
        if bad_rows:
            is_valid = ~np.isin(rows, [bad.row for bad in bad_rows])
            columns = {name: column.filter(pa.array(is_valid)) for name, column in columns.items()}
            rows = rows[is_valid]
        return Batch(columns, rows, wrapped=frozenset(wrapped), bad_rows=bad_rows)

    def _holds_tensors(self, name: str, lists: FeatureValues) -> bool:
        if name not in self._tensor_layouts and len(strings := values_of(lists, "bytes_list")):
            tensor = parse_tensor(name, strings[0].as_py()) if lists.counts.max() == 1 else None
            self._tensor_layouts[name] = None if tensor is None else _layout_of(tensor)
        return bool(self._tensor_layouts.get(name))

    def _tensors(self, name: str, lists: FeatureValues, rows: np.ndarray, bad_rows: list[BadRow]) -> pa.Array:
        layout = str(self._tensor_layouts[name])
        is_bytes = lists.kinds == LIST_FIELDS["bytes_list"]
        strings = values_of(lists, "bytes_list").to_numpy(zero_copy_only=False)
        ends = np.cumsum(lists.counts * is_bytes)
        tensors, present = [], np.zeros(len(rows), bool)
        for index in np.flatnonzero(lists.counts):
            tensor = (
                parse_tensor(name, strings[ends[index] - 1]) if is_bytes[index] and lists.counts[index] == 1 else None
            )
            if tensor is not None and _layout_of(tensor) == layout:
                tensors.append(tensor)
                present[index] = True
            else:
                found = _layout_of(tensor) if tensor is not None else f"{_list_of(lists, index)} that is not one tensor"
                fix = "write the feature in the same way in every record"
                expected = f"{layout}, as in its first record"
                problem = "holds another kind of value"
                bad_rows.append(BadRow(int(rows[index]), "other_tensor_type", problem, expected, found, fix, name))
        return with_nulls(_tensor_column(tensors), present) if tensors else pa.nulls(len(rows))


def _list_name(key: str, taken: set[str]) -> str:
    """Name a feature list, which may share its key with a feature of the context."""
    return unused_key(f"{key}:sequence" if key in taken else key, taken)


def _list_of(lists: FeatureValues, index: int) -> str:
    return f"a {_KINDS[lists.kinds[index]]} of {lists.counts[index]:,}".replace("a int", "an int")


def _check_cell_sizes(lists: FeatureValues, rows: np.ndarray, examples: Examples) -> None:
    strings = values_of(lists, "bytes_list")
    if strings.nbytes > MAX_CELL_BYTES:
        sizes = pc.binary_length(strings).to_numpy()
        if sizes.max() > MAX_CELL_BYTES:
            owners = np.repeat(rows, lists.counts * (lists.kinds == LIST_FIELDS["bytes_list"]))
            raise row_too_large(examples.block.place(owners[sizes.argmax()] - examples.block.first_record))


def _plain_lists(name: str, lists: FeatureValues, rows: np.ndarray, bad_rows: list[BadRow]) -> pa.Array:
    """Give one list for each Feature. One with no kind is missing, or as a step of a sequence, empty."""
    users = {kind: (lists.kinds == number) & (lists.counts > 0) for kind, number in LIST_FIELDS.items()}
    texts, numbers = users["bytes_list"], users["float_list"] | users["int64_list"]
    if texts.sum() > numbers.sum() or list(lists.values) == ["bytes_list"]:
        values, strays, expected = text_if_possible(lists.values["bytes_list"]), numbers, "a bytes_list"
    elif lists.values:
        values, strays = _numbers(lists, users)
        strays, expected = strays | texts, "numbers of one kind"
    elif lists.steps is None:
        return pa.nulls(len(rows))
    else:
        values, strays, expected = pa.nulls(0), numbers, ""
    for index in np.flatnonzero(strays):
        fix = "write the feature as the same kind of list in every record"
        problem, found = "is another kind of list", _list_of(lists, index)
        bad_rows.append(BadRow(int(rows[index]), "other_list_type", problem, expected, found, fix, name))

    present = (lists.kinds != 0) | (lists.steps is not None)
    counts = lists.counts * (numbers if pa.types.is_primitive(values.type) else texts)
    return with_nulls(nest(values, int(present.sum()), (None,), {0: counts[present]}), present)


def _numbers(lists: FeatureValues, users: dict[ListKind, np.ndarray]) -> tuple[pa.Array, np.ndarray]:
    """Give the numbers, as float64 if there are both kinds, and the lists whose integers that would round."""
    rounded = np.zeros(len(lists.kinds), bool)
    if not users["float_list"].any() and "int64_list" in lists.values:
        return lists.values["int64_list"], rounded
    if not users["int64_list"].any():
        return values_of(lists, "float_list"), rounded
    owners = np.repeat(np.arange(len(lists.kinds)), lists.counts * (users["float_list"] | users["int64_list"]))
    is_integer, integers = users["int64_list"][owners], lists.values["int64_list"].to_numpy()
    merged = np.empty(len(owners))
    merged[is_integer], merged[~is_integer] = integers, lists.values["float_list"].to_numpy()
    rounded[owners[is_integer][(integers > EXACT_IN_FLOAT64) | (integers < -EXACT_IN_FLOAT64)]] = True
    return pa.array(merged), rounded


def parse_tensor(name: str, data: bytes) -> np.ndarray | None:
    """Parse what `tf.io.serialize_tensor` wrote. Other bytes, or content that does not fill the shape, give None."""
    if not _TENSOR_START.match(data):
        return None
    from shapeline.components.lib.core.frameworks import tf

    # isort: split
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    try:
        proto = TensorProto.FromString(data)
    except DecodeError:
        return None
    dtype, shape = tf.as_dtype(proto.dtype), tuple(axis.size for axis in proto.tensor_shape.dim)
    content = "string_val" if dtype == tf.string else "tensor_content"
    bare = TensorProto(dtype=proto.dtype, tensor_shape=proto.tensor_shape, **{content: getattr(proto, content)})
    # TensorFlow would fill a tensor that has too few values.
    size = math.prod(shape) * (1 if dtype == tf.string else dtype.size)
    if bare.ByteSize() != proto.ByteSize() or len(getattr(bare, content)) != size or min(shape, default=0) < 0:
        return None
    # A dimension of 0 lets a few bytes claim any number of empty lists.
    check_shape(name, shape)
    return tf.make_ndarray(proto)


def _layout_of(tensor: np.ndarray) -> str:
    return f"a serialized {'string' if tensor.dtype == object else tensor.dtype.name} tensor of rank {tensor.ndim}"


def _tensor_column(tensors: Sequence[np.ndarray]) -> pa.Array:
    """Give one nested list for each of some tensors of one dtype and rank."""
    flat, rank = np.concatenate([tensor.ravel() for tensor in tensors]), tensors[0].ndim
    if flat.dtype == object:
        values = text_if_possible(pa.array(flat, pa.binary()))
    else:
        values = pa.array(flat.astype(np.float32) if flat.dtype.name == "bfloat16" else flat)
    shapes = np.array([tensor.shape for tensor in tensors], np.int64)
    lengths = {axis: np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)) for axis in range(rank)}
    return nest(values, len(tensors), (None,) * rank, lengths)


def _open_shard(file: DataFile, manifest: Manifest, shard: Shard) -> FileReader:
    partition = file.partition(
        unit="record", features={feature.name: feature for feature in manifest.contract.features}
    )
    return OwnShardReader(partition, file.location, file.options, manifest, shard)


def _open(file: DataFile) -> FileReader:
    if manifest := own_manifest(file.location.parent):
        for shard in chain.from_iterable(manifest.splits.values()):
            if shard.path == file.location.name:
                return _open_shard(file, manifest, shard)
    return ForeignRecordsReader(file.partition(unit="record"), file.location, file.options)


def open_own_records(folder: Location, options: ReadOptions) -> list[FileReader] | None:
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
