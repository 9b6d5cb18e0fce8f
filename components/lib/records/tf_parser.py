"""Serialized tf.Examples to tensors, in TensorFlow ops alone, so that a SavedModel can carry the parser."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from shapeline.components.lib.artifacts.manifest import Manifest, fixed_size, stored_shape
from shapeline.components.lib.core.contract import Feature, Shape, format_shape
from shapeline.components.lib.core.frameworks import tf

_LIST_DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
_FILLS: dict[str, bytes | float] = {"bytes_list": b"", "float_list": math.nan, "int64_list": 0}

_ValuesAndMissing = tuple[tf.Tensor | tf.RaggedTensor, tf.Tensor]


class _InStack(NamedTuple):
    stack: tf.Tensor
    position: int


class TensorColumns(MutableMapping[str, tf.Tensor]):
    """Tensors by name. Similar ones stay stacked, so that the graph of a wide table has few operations.

    A column is sliced out of its stack only when it is asked for by name.
    """

    def __init__(self, tensors: Mapping[str, tf.Tensor] | None = None) -> None:
        self._columns: dict[str, tf.Tensor | _InStack] = (
            tensors._columns.copy() if isinstance(tensors, TensorColumns) else dict(tensors or {})
        )

    def __getitem__(self, name: str) -> tf.Tensor:
        column = self._columns[name]
        if not isinstance(column, _InStack):
            return column
        stack, position = column
        # Unlike gathering, dropping an axis copies nothing.
        return tf.squeeze(stack, 0) if stack.shape[0] == 1 else tf.gather(stack, position)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __setitem__(self, name: str, tensor: tf.Tensor) -> None:
        self._columns[name] = tensor

    def __delitem__(self, name: str) -> None:
        del self._columns[name]

    def set_stacked(self, names: Sequence[str], stack: tf.Tensor) -> None:
        """Set some columns from a tensor of [names, rows, ...]."""
        self._columns |= {name: _InStack(stack, position) for position, name in enumerate(names)}

    def stacked(self, names: Sequence[str]) -> tf.Tensor:
        """Return columns of one dtype and shape as [names, rows, ...]."""
        columns = [self._columns[name] for name in names]
        by_stack: dict[int | None, list[int]] = defaultdict(list)
        for index, column in enumerate(columns):
            by_stack[id(column.stack) if isinstance(column, _InStack) else None].append(index)
        parts = [_stack_of([columns[index] for index in indices]) for indices in by_stack.values()]
        joined = tf.concat(parts, axis=0) if len(parts) > 1 else parts[0]
        return take(joined, np.argsort(np.concatenate(list(by_stack.values()))).tolist())


def _stack_of(columns: Sequence[tf.Tensor | _InStack]) -> tf.Tensor:
    if isinstance(columns[0], _InStack):
        return take(columns[0].stack, [column.position for column in columns])
    return tf.stack(columns)


def take(stack: tf.Tensor, positions: list[int], axis: int = 0) -> tf.Tensor:
    """Gather, with no operation if that would change nothing."""
    is_whole = positions == list(range(stack.shape[axis]))
    return stack if is_whole else tf.gather(stack, np.array(positions, np.int32), axis=axis)


class Level(NamedTuple):
    """All of a batch's lists at one depth."""

    lengths: tf.Tensor | None
    """None where they do not vary."""
    lists: tf.Tensor
    """How many there are."""


class _Flat(NamedTuple):
    """The values of many rows end to end, and how many each row has."""

    values: tf.Tensor
    counts: tf.Tensor


def key_dtypes(manifest: Manifest, names: Iterable[str]) -> dict[str, tf.DType]:
    """Return the keys in which an Example holds these features, each with the dtype of its list."""
    dtypes = {}
    for name in names:
        encoding = manifest.encodings[name]
        dtypes[name] = _LIST_DTYPES[encoding.kind]
        dtypes.update(dict.fromkeys(encoding.length_keys.values(), tf.int64))
        if encoding.exact_key:
            dtypes[encoding.exact_key] = tf.string
    return dtypes


class ParsedKeys:
    """What each key holds in a batch of Examples."""

    def __init__(self, serialized: tf.Tensor, dtypes: dict[str, tf.DType]) -> None:
        # tf.io.parse_example would add a RaggedTensor, and its ops, for each key, and refuses some column names.
        parsed = tf.raw_ops.ParseExampleV2(
            serialized=serialized,
            names=tf.constant([], tf.string),
            sparse_keys=tf.constant([], tf.string),
            dense_keys=tf.constant([], tf.string),
            ragged_keys=list(dtypes),
            dense_defaults=[],
            num_sparse=0,
            sparse_types=[],
            ragged_value_types=list(dtypes.values()),
            ragged_split_types=[tf.int64] * len(dtypes),
            dense_shapes=[],
        )
        self.values = dict(zip(dtypes, parsed.ragged_values, strict=True))
        self.splits = dict(zip(dtypes, parsed.ragged_row_splits, strict=True))

    def flat(self, keys: Sequence[str]) -> _Flat:
        """Return the rows of the first key, then the rows of the second, and so on."""
        splits = tf.stack([self.splits[key] for key in keys])
        counts = tf.reshape(splits[:, 1:] - splits[:, :-1], [-1])
        return _Flat(tf.concat([self.values[key] for key in keys], 0), counts)


class ExampleParser:
    """Parses the named features, or all, from a batch of Examples. Any of them may be absent from any Example."""

    def __init__(self, manifest: Manifest, names: Sequence[str] | None = None) -> None:
        features = {feature.name: feature for feature in manifest.contract.features}
        names = list(features if names is None else dict.fromkeys(names))
        self._encodings = manifest.encodings
        self._dtypes = key_dtypes(manifest, names)
        # Features of one dtype and fixed shape share their ops, so the graph of a wide table stays small.
        groups: dict[object, list[Feature]] = defaultdict(list)
        for name in names:
            feature, encoding = features[name], manifest.encodings[name]
            groups[name if encoding.length_keys else (_tensor_dtype(feature), stored_shape(feature))].append(feature)
        self._groups = list(groups.values())

    # AutoGraph has nothing to convert here, and would take seconds to find that out.
    @tf.autograph.experimental.do_not_convert
    def columns(self, serialized: tf.Tensor) -> tuple[TensorColumns, TensorColumns]:
        """Return each feature's values, of shape [batch, *shape], and whether it is missing, as bool [batch].

        Where a feature is missing, its values are NaN, 0, "" or empty lists.
        """
        values, missing = TensorColumns(), TensorColumns()
        if not self._groups:
            return values, missing
        serialized = tf.convert_to_tensor(serialized, tf.string)
        lists = ParsedKeys(serialized, self._dtypes)
        batch = tf.size(serialized, tf.int64)
        for group in self._groups:
            flat, names = self._flat_values(lists, group), [feature.name for feature in group]
            encoding = self._encodings[names[0]]
            lengths = {dimension: lists.flat([key]) for dimension, key in encoding.length_keys.items()}
            if None in stored_shape(group[0]):
                values[names[0]], missing[names[0]] = _ragged(flat, lengths, group[0], batch)
            else:
                dense, is_missing = _dense(flat, lengths.get(0), group, _FILLS[encoding.kind], batch)
                values.set_stacked(names, dense)
                missing.set_stacked(names, is_missing)
        return values, missing

    def _flat_values(self, lists: ParsedKeys, group: Sequence[Feature]) -> _Flat:
        flat = lists.flat([feature.name for feature in group])
        if exact_keys := [key for feature in group if (key := self._encodings[feature.name].exact_key)]:
            exact = lists.flat(exact_keys)
            # An Example made by hand may have the float_list alone.
            has_exact = tf.repeat(exact.counts > 0, flat.counts)
            doubles = tf.io.decode_raw(tf.strings.reduce_join(exact.values), tf.float64)
            widened = tf.cast(flat.values, tf.float64)
            return _Flat(tf.tensor_scatter_nd_update(widened, tf.where(has_exact), doubles), flat.counts)
        return flat


def _tensor_dtype(feature: Feature) -> tf.DType:
    if feature.is_textual or feature.encoded_image:
        return tf.string
    return tf.int64 if feature.is_timestamp else tf.as_dtype(feature.dtype)


def _cast(values: tf.Tensor, feature: Feature) -> tf.Tensor:
    dtype = _tensor_dtype(feature)
    return tf.bitcast(values, dtype) if dtype == tf.uint64 else tf.cast(values, dtype)


def _checked(flat: _Flat, fits: tf.Tensor, group: Sequence[Feature], batch: tf.Tensor) -> tf.Tensor:
    """Return the values, once every row is known to have as many as its shape needs."""
    first = tf.argmin(tf.concat([tf.cast(fits, tf.int32), [1]], 0))
    name = tf.gather([feature.name for feature in group], first // tf.maximum(batch, 1))
    count = tf.gather(tf.pad(flat.counts, [[0, 1]]), first)
    message = [f"An Example does not fit the shape {format_shape(stored_shape(group[0]))} of feature", name]
    with tf.control_dependencies([tf.Assert(tf.reduce_all(fits), [*message, "values found:", count])]):
        return tf.identity(flat.values)


def _dense(
    flat: _Flat, lengths: _Flat | None, group: Sequence[Feature], fill: bytes | float, batch: tf.Tensor
) -> _ValuesAndMissing:
    """Parse features of one fixed shape, with a first axis for the feature."""
    shape, size = stored_shape(group[0]), fixed_size(group[0])
    present = (lengths or flat).counts > 0
    values = _checked(flat, tf.equal(flat.counts, 0) | tf.equal(flat.counts, size), group, batch)
    if size:
        values = tf.concat([tf.fill([1, size], tf.constant(fill, values.dtype)), tf.reshape(values, [-1, size])], 0)
        ones = tf.cast(present, tf.int64)
        values = tf.gather(values, tf.cumsum(ones) * ones)
    values = tf.reshape(_cast(values, group[0]), [len(group), batch, *shape])
    return values, tf.reshape(~present, [len(group), batch])


def _ragged(flat: _Flat, lengths: dict[int, _Flat], feature: Feature, batch: tf.Tensor) -> _ValuesAndMissing:
    shape = feature.shape
    # With one varying dimension and no key for it, the number of values gives the length.
    implied_length = tf.zeros_like(flat.counts)
    if shape.count(None) == 1 and fixed_size(feature):
        implied_length = flat.counts // fixed_size(feature)

    items = tf.ones_like(flat.counts)
    levels = []
    for dimension, size in enumerate(shape):
        if size is None:
            given = lengths[dimension]
            row = tf.repeat(tf.range(batch), items)
            has_key = tf.gather(given.counts > 0, row)
            level = tf.tensor_scatter_nd_update(tf.gather(implied_length, row), tf.where(has_key), given.values)
            levels.append(Level(level, tf.reduce_sum(items)))
            items = tf.math.unsorted_segment_sum(level, row, batch)
        else:
            levels.append(Level(None, tf.reduce_sum(items)))
            items *= size

    values = _cast(_checked(flat, tf.equal(items, flat.counts), [feature], batch), feature)
    return to_ragged(values, shape, levels), tf.equal(flat.counts + lengths[0].counts, 0)


def to_ragged(values: tf.Tensor, shape: Shape, levels: Sequence[Level]) -> tf.RaggedTensor:
    """Nest flat values in a RaggedTensor of shape [batch, *shape], dense after the last dimension that varies."""
    last = max(dimension for dimension, size in enumerate(shape) if size is None)
    values = tf.reshape(values, [tf.reduce_sum(levels[last].lengths), *shape[last + 1 :]])
    for dimension in reversed(range(last + 1)):
        if (size := shape[dimension]) is None:
            values = tf.RaggedTensor.from_row_lengths(values, levels[dimension].lengths, validate=False)
        else:
            length = tf.constant(size, tf.int64)
            values = tf.RaggedTensor.from_uniform_row_length(values, length, levels[dimension].lists, validate=False)
    return values
