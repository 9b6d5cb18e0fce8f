"""Serialized Examples and SequenceExamples to columns, without TensorFlow.

Protobuf's parser gives one Python object per feature per record. Here NumPy reads the first field of every record in a
block, then the second, and so on, which is several times faster and gives Arrow arrays directly.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.manifest import ListKind
from shapeline.components.lib.core.errors import DataError

from .container import RecordBlock

LIST_FIELDS: dict[ListKind, int] = {"bytes_list": 1, "float_list": 2, "int64_list": 3}
"""The field of tf.train.Feature that holds each kind of list."""

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_MAX_VARINT_BYTES = 10
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1f]")
_FEW_MESSAGES = 24
"""For fewer messages than this, a Python loop is quicker than NumPy's calls."""


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Turn lengths into offsets: [2, 3] gives [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def byte_strings(data: pa.Buffer, offsets: np.ndarray) -> pa.Array:
    """View a buffer as the strings between consecutive offsets."""
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), data])


class MalformedError(ValueError):
    """The bytes at `position` are not the protobuf message that they should be."""

    def __init__(self, position: int) -> None:
        self.position = int(position)


def _require(valid: np.ndarray, positions: np.ndarray) -> None:
    if not valid.all():
        raise MalformedError(positions[~valid][0])


class Fields(NamedTuple):
    """Fields of many messages, in the order of their bytes. `starts` and `ends` enclose each one's value."""

    owners: np.ndarray
    """The index of the message that each field is in."""
    tags: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def where(self, chosen: np.ndarray) -> "Fields":
        return self if chosen.dtype == bool and chosen.all() else Fields(*(array[chosen] for array in self))

    def numbered(self, number: int, *wire_types: int) -> "Fields":
        """Keep the fields of one number. Like protobuf, skip any of a wire type that the field cannot have."""
        return self.where(np.any([self.tags == number << 3 | wire for wire in wire_types or [DELIMITED]], axis=0))

    def last_of_each_owner(self) -> "Fields":
        return self.where(np.diff(self.owners, append=-1) != 0)


class Wire:
    """A buffer that holds protobuf messages."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._bytes = np.frombuffer(data, np.uint8)

    def fields(self, starts: np.ndarray, ends: np.ndarray) -> Fields:
        """Split the messages between each start and end. A field's owner is the index of its message."""
        owners = np.flatnonzero(starts < ends)
        at, ends = starts[owners], ends[owners]
        rounds = []
        while len(owners) >= _FEW_MESSAGES:
            tags, after_tag = self._varints_at(at)
            wire = tags & 7
            number, after_number = self._varints_at(after_tag, ignored=(wire != DELIMITED) & (wire != VARINT))
            start, end = after_number, after_number + number
            if (wire != DELIMITED).any():
                kinds = [wire == DELIMITED, wire == VARINT, wire == FIXED32, wire == FIXED64]
                start = np.where(kinds[0], after_number, after_tag)
                end = np.select(kinds, [end, after_number, start + 4, start + 8], -1)
            _require((tags >= 8) & (start <= end) & (end <= ends), at)
            rounds.append(Fields(owners, tags, start, end))
            more = end < ends
            owners, at, ends = owners[more], end[more], ends[more]
        if len(rounds) == 1 and not len(owners):
            return rounds[0]
        few = zip(owners.tolist(), at.tolist(), ends.tolist(), strict=True)
        one_by_one = ((owner, *field) for owner, start, end in few for field in self.fields_between(start, end))
        rest = np.fromiter(one_by_one, np.dtype((np.int64, 4)))
        found = Fields(*map(np.concatenate, zip(*rounds, rest.T, strict=True)))
        return found.where(np.argsort(found.owners, kind="stable")) if rounds else found

    def inside(self, outer: Fields) -> Fields:
        """Split fields that are messages. The owners stay those of the outer fields, as repeated messages merge."""
        inner = self.fields(outer.starts, outer.ends)
        return inner._replace(owners=outer.owners[inner.owners])

    def _varints_at(self, at: np.ndarray, ignored: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        first = self._bytes.take(at, mode="clip")
        values, after = (first & 0x7F).astype(np.int64), at + 1
        longer = np.flatnonzero(first > 0x7F if ignored is None else (first > 0x7F) & ~ignored)
        for shift in range(7, 7 * _MAX_VARINT_BYTES, 7):
            if not len(longer):
                return values, after
            byte = self._bytes.take(after[longer], mode="clip")
            values[longer] |= (byte & 0x7F).astype(np.int64) << shift
            after[longer] += 1
            longer = longer[byte > 0x7F]
        if len(longer):
            raise MalformedError(at[longer[0]])
        return values, after

    def fields_between(self, at: int, limit: int) -> Iterator[tuple[int, int, int]]:
        """Split one message. Yields each field's tag, and the start and end of its value."""
        while at < limit:
            tag, start = self.varint_at(at, limit)
            wire = tag & 7
            if wire == DELIMITED:
                length, start = self.varint_at(start, limit)
                end = start + length
            elif wire == VARINT:
                end = self.varint_at(start, limit)[1]
            else:
                end = start + {FIXED32: 4, FIXED64: 8}.get(wire, limit)
            if end > limit or not 8 <= tag < 1 << 32:
                raise MalformedError(at)
            yield tag, start, end
            at = end

    def varint_at(self, start: int, limit: int) -> tuple[int, int]:
        value = 0
        for at in range(start, min(limit, start + _MAX_VARINT_BYTES)):
            value |= (self._data[at] & 0x7F) << 7 * (at - start)
            if self._data[at] < 0x80:
                return value, at + 1
        raise MalformedError(start - 1)

    def strings(self, fields: Fields) -> pa.Array:
        """Copy the fields' values into one array."""
        edges = np.append(np.column_stack([fields.starts, fields.ends]), len(self._data))
        return byte_strings(pa.py_buffer(self._data), edges).take(np.arange(0, len(edges) - 1, 2))

    def _joined(self, fields: Fields) -> np.ndarray:
        size = int((fields.ends - fields.starts).sum())
        return np.frombuffer(self.strings(fields).buffers()[2], np.uint8, size) if size else np.empty(0, np.uint8)

    def floats(self, fields: Fields) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 values of packed or single fields, and how many each field has."""
        sizes = fields.ends - fields.starts
        _require(sizes % 4 == 0, fields.starts)
        return self._joined(fields).view("<f4"), sizes // 4

    def integers(self, fields: Fields) -> tuple[np.ndarray, np.ndarray]:
        """Return the int64 values of packed or single fields, and how many each field has."""
        sizes = fields.ends - fields.starts
        _require((sizes == 0) | (self._bytes[fields.ends - 1] < 0x80), fields.starts)
        data = self._joined(fields)
        lasts = np.flatnonzero(data < 0x80)
        values = data[lasts].astype(np.int64)
        if len(lasts) == len(data):
            return values, sizes
        offsets, widths = offsets_of(sizes), np.diff(lasts, prepend=-1)
        if widths.max() > _MAX_VARINT_BYTES:
            raise MalformedError(fields.starts[np.searchsorted(offsets, lasts[widths.argmax()], "right") - 1])
        for back in range(1, widths.max()):
            longer = np.flatnonzero(widths > back)
            values[longer] = values[longer] << 7 | data[lasts[longer] - back] & 0x7F
        return values, np.diff(np.searchsorted(lasts, offsets))


@dataclass(frozen=True)
class FeatureValues:
    """The tf.train.Features of one key: one for each record, or in a feature list, one for each step."""

    kinds: np.ndarray
    """Each one's number in LIST_FIELDS; 0 where it is absent or has no kind."""
    counts: np.ndarray
    values: dict[ListKind, pa.Array]
    """The values of all the lists of each kind, end to end."""
    steps: np.ndarray | None = None
    """For a feature list: each record's number of steps, or -1 where it lacks the key."""


class Examples:
    """A block of records, by key. A SequenceExample's context is where an Example's features are."""

    def __init__(self, block: RecordBlock) -> None:
        self.block = block
        self._wire = Wire(block.data)
        try:
            top = self._wire.fields(block.starts, block.ends)
            # Protobuf would skip such fields, and some other kind of message would read as rows of nothing.
            _require((top.tags == 1 << 3 | DELIMITED) | (top.tags == 2 << 3 | DELIMITED), top.starts - 1)
            self._entries = [self._by_key(top.numbered(number)) for number in (1, 2)]
        except MalformedError as error:
            raise self._not_an_example(error) from None

    def keys(self, sequential: bool = False) -> list[str]:
        """List the keys of the features, or of the feature lists."""
        return list(self._entries[sequential])

    def lists(self, key: str, sequential: bool = False) -> FeatureValues:
        nothing = np.empty(0, np.int64)
        entries = self._entries[sequential].get(key, Fields(nothing, nothing, nothing, nothing))
        try:
            if not sequential:
                return self._lists(entries, len(self.block))
            each_step = self._wire.inside(entries).numbered(1)
            steps = np.full(len(self.block), -1)
            steps[entries.owners] = np.bincount(each_step.owners, minlength=len(steps))[entries.owners]
            total = len(each_step.owners)
            return self._lists(each_step._replace(owners=np.arange(total)), total, steps)
        except MalformedError as error:
            raise self._not_an_example(error) from None

    def _by_key(self, maps: Fields) -> dict[str, Fields]:
        """Find each key's value in each record that has it."""
        entries = self._wire.inside(maps).numbered(1)
        if not len(entries.owners):
            return {}
        inner = self._wire.fields(entries.starts, entries.ends)
        keys, values = (_or_empty(inner.numbered(number).last_of_each_owner(), entries) for number in (1, 2))
        has_value = values.starts < values.ends
        encoded = self._wire.strings(keys).dictionary_encode()
        codes = encoded.indices.to_numpy()
        order = pc.sort_indices(encoded.indices).to_numpy().view(np.int64)
        found = {}
        for key, chosen in zip(encoded.dictionary, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True):
            try:
                name = key.as_py().decode()
            except UnicodeDecodeError:
                raise MalformedError(keys.starts[chosen[0]]) from None
            # A message that holds Examples, as TF-Ranking's lists do, parses as keys that are messages, with no values.
            if _BINARY.search(name) and not has_value[chosen].any():
                raise MalformedError(keys.starts[chosen[0]])
            found[name] = values.where(chosen).last_of_each_owner()
        return found

    def _lists(self, features: Fields, total: int, steps: np.ndarray | None = None) -> FeatureValues:
        lists = self._wire.inside(features)
        lists = lists.where((lists.tags & 7 == DELIMITED) & (lists.tags >> 3 <= max(LIST_FIELDS.values())))
        last = lists.last_of_each_owner()
        kinds, counts = np.zeros(total, np.int8), np.zeros(total, np.int64)
        kinds[last.owners] = last.tags >> 3
        values: dict[ListKind, pa.Array] = {}
        for kind, number in LIST_FIELDS.items():
            if not (kinds == number).any():
                continue
            inner = self._wire.inside(lists.where(kinds[lists.owners] == number).numbered(number))
            if kind == "bytes_list":
                inner = inner.numbered(1)
                values[kind], sizes = self._wire.strings(inner), None
            else:
                inner = inner.numbered(1, DELIMITED, FIXED32 if kind == "float_list" else VARINT)
                numbers, sizes = self._wire.floats(inner) if kind == "float_list" else self._wire.integers(inner)
                values[kind] = pa.array(numbers)
            counts += np.bincount(inner.owners, sizes, total).astype(np.int64)
        return FeatureValues(kinds, counts, values, steps)

    def _not_an_example(self, error: MalformedError) -> DataError:
        index = max(int(np.searchsorted(self.block.starts, error.position, "right")) - 1, 0)
        start = self.block.starts[index]
        return DataError(
            "A TFRecord file holds something other than Examples.",
            expected="a serialized tf.train.Example or tf.train.SequenceExample",
            found=f"{self.block.data[start : min(start + 24, self.block.ends[index])]!r} at {self.block.place(index)}",
            fix="wrap each record's values in a tf.train.Example; of a list of Examples, write each as a record",
        )


def _or_empty(fields: Fields, entries: Fields) -> Fields:
    """Return one field for each map entry: protobuf may leave out a key or a value that is empty."""
    starts, ends = entries.ends.copy(), entries.ends.copy()
    starts[fields.owners], ends[fields.owners] = fields.starts, fields.ends
    return Fields(entries.owners, entries.tags, starts, ends)
